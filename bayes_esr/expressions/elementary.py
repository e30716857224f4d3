"""Logarithm and power of an absolute value, on NumPy or JAX arrays.

A search spends most of its time here. XLA's CPU backend takes a float64 logarithm or power one element at a
time, which also stops the loop around it from being vectorised; these forms are plain arithmetic.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_MANTISSA_BITS = 52


def namespace(*arrays: Any) -> Any:
    """jax.numpy if any argument is a JAX array, and otherwise NumPy, which needs no compiling."""
    return jnp if any(isinstance(array, Array) for array in arrays) else np


@jax.custom_jvp
def _log_abs(u: Array) -> Array:
    """With |u| = m 2^e and m within a factor sqrt(2) of 1, log m = 2 artanh((m - 1) / (m + 1))."""
    size = jnp.abs(u)
    if size.dtype != jnp.float64:
        return jnp.log(size)
    bits = lax.bitcast_convert_type(size, jnp.int64) - _SQRT_HALF_BITS
    exponent = (bits >> _MANTISSA_BITS).astype(jnp.int32).astype(jnp.float64)
    mantissa = lax.bitcast_convert_type((bits & (2**_MANTISSA_BITS - 1)) + _SQRT_HALF_BITS, jnp.float64)
    s = (mantissa - 1) / (mantissa + 1)
    square = s * s
    series: Any = 2 / 19
    for n in range(17, 0, -2):
        series = lax.add(lax.mul(series, square), 2 / n)
    regular = exponent * math.log(2) + s * series
    return jnp.where(size == 0, -jnp.inf, jnp.where(size < jnp.inf, regular, size))


@_log_abs.defjvp
def _log_abs_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _log_abs(primals[0]), tangents[0] / primals[0]


@jax.custom_jvp
def _power(u: Array, v: Array) -> Array:
    return jnp.where(v == 0, 1, jnp.exp(v * _log_abs(u)))


@_power.defjvp
def _power_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    u, v = primals
    value = _power(u, v)
    # At u = 0 both slopes are taken as 0, so that x**a has a gradient on data that include the origin.
    safe = jnp.where(u == 0, 1, u)
    return value, v * value / safe * tangents[0] + value * _log_abs(safe) * tangents[1]


def log_abs(u: Any) -> Any:
    """log|u|"""
    return np.log(np.abs(u)) if namespace(u) is np else _log_abs(u)


def power(u: Any, v: Any) -> Any:
    """|u|^v"""
    return np.power(np.abs(u), v) if namespace(u, v) is np else _power(*jnp.broadcast_arrays(u, v))
