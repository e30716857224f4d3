"""Turns the deviance of counts into a statistic that follows a chi-squared law, however low the counts are.

The deviance is D = 2 sum(mu - n + n log(n / mu)), for counts n with means mu. It follows a chi-squared law with one
degree of freedom for each row only if every mu is large: a row adds 1.15 on average at mu = 1, and 0.47 at mu = 0.1.

So the first three cumulants k1, k2, k3 of D are summed over the rows, and D is taken to be the shifted and scaled
chi-squared variable that has them. That has nu = 8 k2^3 / k3^2 degrees of freedom. The cube root of a chi-squared
variable over its nu is nearly normal, with variance v = 2 / (9 nu) and mean 1 - v (Wilson and Hilferty's
approximation). This gives a standard normal number, which the same rule takes back to one degree of freedom for each
row. For large counts the result is D itself.
"""

from functools import cache

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_esr.expressions.elementary import log_abs

_LOWEST, _HIGHEST, _STEPS = -20, 4, 32  # the range of log(mu) in the table, and its entries for each e-fold
_FEWEST_DEGREES = 2  # the least nu
_MOST_COUNTS = 128  # ten standard deviations above the highest mean in the table


@cache
def _table() -> np.ndarray:
    """Return the three cumulants of one row's deviance, as columns, for means that are evenly spaced in log(mu)."""
    log_mean = np.linspace(_LOWEST, _HIGHEST, (_HIGHEST - _LOWEST) * _STEPS + 1)[:, None]
    counts = np.arange(_MOST_COUNTS)
    log_counts = np.log(np.maximum(counts, 1))
    probability = np.exp(counts * log_mean - np.exp(log_mean) - np.cumsum(log_counts))
    deviance = 2 * (np.exp(log_mean) - counts + counts * (log_counts - log_mean))
    mean = np.sum(probability * deviance, axis=1)
    centred = deviance - mean[:, None]
    squares = probability * centred**2
    return np.stack([mean, squares.sum(axis=1), np.sum(squares * centred, axis=1)], axis=1)


def _cumulants(means: Array) -> Array:
    """Return each row's three cumulants. Beyond the table, its deviance is a chi-squared variable times a factor."""
    table, log_mean = jnp.asarray(_table()), log_abs(means)
    place = (jnp.clip(log_mean, _LOWEST, _HIGHEST) - _LOWEST) * _STEPS
    index = jnp.clip(place.astype(int), 0, len(table) - 2)
    tabulated = table[index] + (place - index)[:, None] * (table[index + 1] - table[index])
    factor = 1 + (1 + 1 / means) / (6 * means)
    return jnp.where((log_mean < _HIGHEST)[:, None], tabulated, jnp.stack([factor, 2 * factor**2, 8 * factor**3], 1))


def calibrated_deviance(deviances: Array, means: Array, weights: Array) -> Array:
    """Return the chi-squared, on sum(weights) degrees of freedom, that is as improbable as the rows' total deviance."""
    k1, k2, k3 = weights @ _cumulants(means)
    # With under one count expected in all, nu is too small for the approximation. A wider law errs on the safe side.
    k2 = jnp.maximum(k2, jnp.cbrt(_FEWEST_DEGREES * k3**2 / 8))
    rows = jnp.sum(weights)
    own, wanted = k3**2 / (36 * k2**3), 2 / (9 * rows)  # the variances v of the two cube roots
    normal = (jnp.cbrt(1 + (weights @ deviances - k1) * k3 / (2 * k2**2)) - 1 + own) / jnp.sqrt(own)
    return rows * jnp.maximum(1 - wanted + normal * jnp.sqrt(wanted), 0) ** 3
