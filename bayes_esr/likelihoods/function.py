"""The candidate function, as a likelihood sees it."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_esr.expressions import Domain, Tree, evaluate
from bayes_esr.likelihoods.arrays import Points, as_numbers, check_aligned, named_values
from bayes_esr.likelihoods.units import given_unit


def split_columns(variables: Sequence[str], points: tuple[Any, ...], units: Sequence[str | None] = ()) -> list[Any]:
    """Return an array for each variable, in its unit, from any of the ways in which `Function` takes points."""
    keys = named_values(points[0], variables) if len(points) == 1 else None
    if keys is not None:
        if keys != list(range(len(variables))) and (len(keys) != 1 or tuple(variables) != ("x",)):
            missing = [name for name in variables if name not in keys]
            if missing:
                raise ValueError(f"The points lack the variable {missing[0]!r}. They have: {keys}.")
            keys = list(variables)
        points = tuple(points[0][key] for key in keys)
    each = list(zip(variables, units or [None] * len(variables)))
    if len(points) == len(variables):
        check_aligned(x=dict(zip(variables, points)))
        arrays = [_array(name, values, unit) for values, (name, unit) in zip(points, each)]
        is_column = keys is None and len(arrays) == 1 and arrays[0].shape[1:] == (1,)
        return [arrays[0][:, 0]] if is_column else arrays
    arrays = [_array("x", values, given_unit(values)) for values in points]
    if len(arrays) != 1 or arrays[0].shape[-1:] != (len(variables),):
        raise ValueError(
            f"The variables are {', '.join(variables)}: give an array for each, named columns, or one "
            f"(N, {len(variables)}) array. Got shape {', '.join(str(array.shape) for array in arrays)}."
        )
    if given_unit(points[0]) is None:
        return [arrays[0][..., index] for index in range(len(variables))]
    return [_array(name, points[0], unit)[..., index] for index, (name, unit) in enumerate(each)]


def columns_in(domain: Domain, *points: Any) -> list[np.ndarray]:
    """Return a float64 NumPy array for each variable, all of one shape and in the domain's units."""
    columns = split_columns(domain.names, points, domain.units)
    return list(np.broadcast_arrays(*(np.asarray(column, float) for column in columns)))


def _array(name: str, values: Any, unit: Any) -> Any:
    return values if isinstance(values, Array) else as_numbers(name, values, unit)


class Function:
    """A JAX-differentiable function of the variables, which acts point by point.

    Call it as ``f(x)``. With several variables, `x` is an (N, d) array or has named columns; ``f(x0, x1)``
    also works. With one variable the result has the shape of `x`, except that a column (N, 1) gives (N,).
    Points that have astropy units are converted to `units`, and plain numbers are taken to be in them.

    Without `has_parameters` it is evaluated only once in a search, so a surrogate can afford a closer look.
    """

    def __init__(
        self,
        apply: Callable[..., Array],
        variables: Sequence[str],
        has_parameters: bool = True,
        units: Sequence[str | None] = (),
    ) -> None:
        """Wrap `apply`, which takes an array for each variable, all of one shape, and returns one of that shape."""
        self._apply, self.variables, self.has_parameters = apply, tuple(variables), has_parameters
        self.units = tuple(units)

    @classmethod
    def of(
        cls, tree: Tree, variables: Sequence[str], parameters: Mapping[str, Any], units: Sequence[str | None] = ()
    ) -> Self:
        """Return the function that a tree describes. The parameters may be JAX tracers."""

        def apply(*columns: Array) -> Array:
            values = {name: jnp.asarray(value, float) for name, value in parameters.items()}
            return jnp.broadcast_to(evaluate(tree, values | dict(zip(variables, columns))), columns[0].shape)

        return cls(apply, variables, units=units)

    def with_units(self, units: Sequence[str | None]) -> Self:
        """Return the same function, told the units of its variables."""
        function = copy(self)
        function.units = tuple(units)
        return function

    def __call__(self, *points: Points) -> Array:
        return self._apply(*self._columns(self._plain(points)))

    def derivative(self, x: Points, order: int = 1, variable: str | None = None) -> Array:
        """Return the derivative of that order at `x`. With several variables, name the one to vary."""
        if variable not in self.variables and (variable is not None or len(self.variables) > 1):
            raise ValueError(f"derivative needs variable= to be one of {self.variables}, got {variable!r}.")
        columns = self._columns(self._plain((x,)))
        index = 0 if variable is None else self.variables.index(variable)

        def nth(column: Array, order: int) -> Array:
            if order == 0:
                return self._apply(*columns[:index], column, *columns[index + 1 :])
            return jax.jvp(lambda c: nth(c, order - 1), (column,), (jnp.ones_like(column),))[1]

        return nth(columns[index], order)

    def _plain(self, points: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(split_columns(self.variables, points, self.units)) if self.units else points

    def _columns(self, points: tuple[Any, ...]) -> list[Array]:
        return jnp.broadcast_arrays(*(jnp.asarray(c, float) for c in split_columns(self.variables, points)))
