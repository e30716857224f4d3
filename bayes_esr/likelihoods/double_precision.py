"""A fitted function for use in JAX's 32-bit mode, in which its parameters and its terms could overflow."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_esr.likelihoods.arrays import Points
from bayes_esr.likelihoods.function import Function, split_columns
from bayes_esr.machine import double_precision


class DoublePrecision(Function):
    """A function whose values and derivatives are found in 64 bits, and then rounded to the caller's precision."""

    def __call__(self, *points: Points) -> Array:
        return _in_64_bits(super().__call__, split_columns(self.variables, points, self.units))

    def derivative(self, x: Points, order: int = 1, variable: str | None = None) -> Array:
        def compute(*columns: Any) -> Array:
            return Function.derivative(self, dict(zip(self.variables, columns)), order, variable)

        return _in_64_bits(compute, split_columns(self.variables, (x,), self.units))


def _in_64_bits(compute: Callable[..., Array], columns: Sequence[Any]) -> Array:
    """Return ``compute(*columns)``. Only JAX arrays are passed through JAX, so that NumPy's keep their digits."""
    if jnp.result_type(float) == np.float64:
        return compute(*columns)
    moving = {index: jnp.asarray(column, float) for index, column in enumerate(columns) if isinstance(column, Array)}

    def of_moving(*values: Array) -> Array:
        given = dict(zip(moving, values))
        return compute(*(given.get(index, column) for index, column in enumerate(columns)))

    return _rounded(of_moving)(*moving.values())


def _rounded(compute: Callable[..., Array]) -> Callable[..., Array]:
    """Wrap a function that acts point by point, so that it takes and returns 32 bits and works in 64.

    Reverse mode runs after the 64-bit context has closed. So each slope is rounded too, and the linear part of the
    derivative, which is all that reverse mode transposes, is in 32 bits.
    """

    @jax.custom_jvp
    def rounded(*columns: Array) -> Array:
        with double_precision():
            values = compute(*(jnp.asarray(column, jnp.float64) for column in columns))
            if not isinstance(values, jax.core.Tracer):
                _check_range(np.asarray(values))
            return values.astype(jnp.float32)

    def slope(index: int) -> Callable[..., Array]:
        def along(*columns: Array) -> Array:
            before, own, after = columns[:index], columns[index], columns[index + 1 :]
            return jax.jvp(lambda column: compute(*before, column, *after), (own,), (jnp.ones_like(own),))[1]

        return _rounded(along)

    @rounded.defjvp
    def _(columns: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Any]:
        return rounded(*columns), sum(slope(index)(*columns) * tangent for index, tangent in enumerate(tangents))

    return rounded


def _check_range(values: np.ndarray) -> None:
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    if largest > np.finfo(np.float32).max:
        raise ValueError(
            f"The function reaches {largest:.3g}, which JAX's 32-bit numbers cannot hold. Turn on 64 bits with "
            'jax.config.update("jax_enable_x64", True).'
        )
