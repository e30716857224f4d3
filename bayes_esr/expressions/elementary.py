"""The quotient, the exponential, and the logarithm and power of an absolute value, on NumPy or JAX arrays.

A search spends most of its time here. XLA's CPU backend takes these in float64 one element at a
time, which also stops the loop around it from being vectorised; these forms are plain arithmetic.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
_LOG_2_PARTS = (0.6931471803691238, 1.9082149292705877e-10)  # the first has so few bits that its multiples are exact


def namespace(*arrays: Any) -> Any:
    """Return jax.numpy if any argument is a JAX array, and otherwise NumPy, which needs no compiling."""
    return jnp if any(isinstance(array, Array) for array in arrays) else np


def _polynomial(coefficients: list[Any], x: Array) -> Array:
    """Evaluate by Estrin's scheme, whose steps depend less on each other than Horner's. The constant comes first."""
    pairs = [coefficients[i : i + 2] for i in range(0, len(coefficients), 2)]
    halved = [lax.add(pair[0], lax.mul(pair[1], x)) if len(pair) == 2 else pair[0] for pair in pairs]
    return halved[0] if len(halved) == 1 else _polynomial(halved, lax.mul(x, x))


@jax.custom_jvp
def _quotient(u: Array, v: Array) -> Array:
    return u / v


@_quotient.defjvp
def _quotient_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """JAX's own rule squares the divisor, which overflows beyond 1e154 and gives a slope of 0."""
    value, reciprocal = _quotient(*primals), _quotient(jnp.ones_like(primals[1]), primals[1])
    return value, reciprocal * tangents[0] - value * (reciprocal * tangents[1])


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
    regular = exponent * math.log(2) + s * _polynomial([2 / n for n in range(1, 20, 2)], s * s)
    return jnp.where(size == 0, -jnp.inf, jnp.where(size < jnp.inf, regular, size))


@_log_abs.defjvp
def _log_abs_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _log_abs(primals[0]), tangents[0] * quotient(1, primals[0])


@jax.custom_jvp
def _exp(u: Array) -> Array:
    """With u = k log 2 + r and |r| under half of log 2, exp(u) = 2^k exp(r), and the series in r is short."""
    if u.dtype != jnp.float64:
        return jnp.exp(u)
    within = lax.clamp(-746.0, u, 710.0)
    k = lax.floor(within * math.log2(math.e) + 0.5)
    r = within - k * _LOG_2_PARTS[0] - k * _LOG_2_PARTS[1]
    series = 1 + r * _polynomial([1 / math.factorial(n) for n in range(1, 14)], r)
    whole = k.astype(jnp.int32).astype(jnp.int64)
    for half in (whole >> 1, whole - (whole >> 1)):  # 2^k itself can overflow where the result does not
        series *= lax.bitcast_convert_type((half + _EXPONENT_BIAS) << _MANTISSA_BITS, jnp.float64)
    return series


@_exp.defjvp
def _exp_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value = _exp(primals[0])
    return value, value * tangents[0]


@jax.custom_jvp
def _power(u: Array, v: Array) -> Array:
    return _exp(jnp.where(v == 0, 0, v * _log_abs(u)))


@_power.defjvp
def _power_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    u, v = primals
    value = _power(u, v)
    # At u = 0 both slopes are taken as 0, so that x**a has a gradient on data that include the origin.
    safe = jnp.where(u == 0, 1, u)
    relative = v * (_quotient(jnp.ones_like(u), safe) * tangents[0]) + jnp.where(u == 0, 0, _log_abs(u)) * tangents[1]
    return value, value * relative


def quotient(u: Any, v: Any) -> Any:
    return u / v if namespace(u, v) is np else _quotient(*jnp.broadcast_arrays(1.0 * u, 1.0 * v))


def exponential(u: Any) -> Any:
    return np.exp(u) if namespace(u) is np else _exp(u)


def log_abs(u: Any) -> Any:
    """Return log|u|."""
    return np.log(np.abs(u)) if namespace(u) is np else _log_abs(u)


def power(u: Any, v: Any) -> Any:
    """Return |u|^v."""
    return np.power(np.abs(u), v) if namespace(u, v) is np else _power(*jnp.broadcast_arrays(u, v))


def magnitude(theta: Any) -> Any:
    """Return the size of each parameter, which makes steps and curvatures independent of the data's units."""
    return abs(theta) + (theta == 0)


def binary_scale(u: Array) -> tuple[Array, Array]:
    """Return the power of two next below |u|, or 1 for zero, and its reciprocal. Multiplying by either is exact."""
    if u.dtype != jnp.float64:
        return jnp.ones_like(u), jnp.ones_like(u)
    exponent = lax.bitcast_convert_type(lax.stop_gradient(jnp.abs(u)), jnp.int64) >> _MANTISSA_BITS
    exponent = jnp.where(exponent == 0, _EXPONENT_BIAS, jnp.minimum(exponent, 2 * _EXPONENT_BIAS - 1))
    scale, reciprocal = (
        lax.bitcast_convert_type(each << _MANTISSA_BITS, jnp.float64)
        for each in (exponent, 2 * _EXPONENT_BIAS - exponent)
    )
    return scale, reciprocal
