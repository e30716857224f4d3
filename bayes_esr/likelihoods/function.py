"""The candidate function, as a likelihood sees it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_esr.expressions import Tree, evaluate
from bayes_esr.likelihoods.arrays import column_names


def split_columns(variables: Sequence[str], points: tuple[Any, ...]) -> list[Any]:
    """An array for each variable, from any of the ways in which `Function` takes points."""
    keys = column_names(points[0]) if len(points) == 1 else None
    if keys is not None:
        if keys == list(range(len(variables))) or (len(keys) == 1 and tuple(variables) == ("x",)):
            return [_array(points[0][key]) for key in keys]
        missing = [name for name in variables if name not in keys]
        if missing:
            raise ValueError(f"The points lack the variable {missing[0]!r}. They have: {keys}.")
        return [_array(points[0][name]) for name in variables]
    arrays = [_array(array) for array in points]
    if len(arrays) == 1 and len(variables) == 1:
        return [arrays[0][:, 0] if arrays[0].shape[1:] == (1,) else arrays[0]]
    if len(arrays) == 1 and arrays[0].shape[-1:] == (len(variables),):
        return [arrays[0][..., index] for index in range(len(variables))]
    if len(arrays) != len(variables):
        raise ValueError(
            f"The variables are {', '.join(variables)}: give an array for each, named columns, or one "
            f"(N, {len(variables)}) array. Got shape {', '.join(str(array.shape) for array in arrays)}."
        )
    return arrays


def _array(values: Any) -> Any:
    return values if isinstance(values, Array) else np.array(values, float)


class Function:
    """A JAX-differentiable function of the variables, which acts point by point.

    Call it as ``f(x)``. With several variables, `x` is an (N, d) array or has named columns; ``f(x0, x1)``
    also works. With one variable the result has the shape of `x`, except that a column (N, 1) gives (N,).

    Without `has_parameters` it is evaluated only once in a search, so a stand-in can afford a closer look.
    """

    def __init__(self, apply: Callable[..., Array], variables: Sequence[str], has_parameters: bool = True) -> None:
        """`apply` takes an array for each variable, all of one shape, and returns one of that shape."""
        self._apply, self.variables, self.has_parameters = apply, tuple(variables), has_parameters

    @classmethod
    def of(cls, tree: Tree, variables: Sequence[str], parameters: Mapping[str, Any]) -> "Function":
        """The function that a tree describes. The parameters may be JAX tracers."""

        def apply(*columns: Array) -> Array:
            values = {name: jnp.asarray(value, float) for name, value in parameters.items()}
            return jnp.broadcast_to(evaluate(tree, values | dict(zip(variables, columns))), columns[0].shape)

        return cls(apply, variables)

    def __call__(self, *points: Any) -> Array:
        return self._apply(*self._columns(points))

    def derivative(self, x: Any, order: int = 1, variable: str | None = None) -> Array:
        """The derivative of that order at `x`. With several variables, name the one to vary."""
        if variable not in self.variables and (variable is not None or len(self.variables) > 1):
            raise ValueError(f"derivative needs variable= to be one of {self.variables}, got {variable!r}.")
        columns = self._columns((x,))
        index = 0 if variable is None else self.variables.index(variable)

        def nth(column: Array, order: int) -> Array:
            if order == 0:
                return self._apply(*columns[:index], column, *columns[index + 1 :])
            return jax.jvp(lambda c: nth(c, order - 1), (column,), (jnp.ones_like(column),))[1]

        return nth(columns[index], order)

    def _columns(self, points: tuple[Any, ...]) -> list[Array]:
        return jnp.broadcast_arrays(*(jnp.asarray(c, float) for c in split_columns(self.variables, points)))
