"""The frequencies that the data hold, under any likelihood.

The signal is the derivative of log L by the function's value at each point, about a smooth trend. For Gaussian errors
that is the weighted residual, so its periodogram is Lomb and Scargle's.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_esr.backend.compiling import compile_kernel
from bayes_esr.likelihoods import Function, Likelihood
from bayes_esr.machine import double_precision

_TREND_DEGREE = 3
_OVERSAMPLING = 5  # frequencies across one peak
_MOST_CYCLES = 100_000  # across the data
_FALSE_ALARM = 0.1
_SINUSOIDS, _ALIASES = 3, 2  # the peaks taken: by subtracting one sinusoid after another, and beside the highest


class Peaks(NamedTuple):
    """The likeliest numbers of cycles across the data, and the share of the signal that the first explains."""

    cycles: tuple[float, ...] = ()
    power: float = 0.0
    is_significant: bool = False


class Periodogram:
    """Finds the peaks of one likelihood. `level` is a typical value of the function."""

    def __init__(self, likelihood: Likelihood, level: float, nuisance: Mapping[str, Any]) -> None:
        self._likelihood, self._level, self._nuisance = likelihood, level, nuisance
        self.points = np.unique(likelihood.x, axis=0)

    @cached_property
    def _signals(self) -> list[np.ndarray]:
        """The slope of log L by the value at each of `points`, after one Newton step in the trend's coefficients.

        A robust likelihood's slope falls again for large residuals, so its mere sign is offered too.
        """
        points, likelihood = self.points, self._likelihood
        scaled = 2 * (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(min=1e-300) - 1
        trend = np.column_stack([np.ones(len(points)), *(scaled**n for n in range(1, _TREND_DEGREE + 1))])
        # One number for each point lets the function look up its value at the nearest one.
        weights = np.sqrt(np.arange(2.0, 2 + points.shape[1])) / np.ptp(points, axis=0).clip(min=1e-300)
        order = np.argsort(points @ weights)
        edges = np.convolve((points @ weights)[order], [0.5, 0.5], "valid")

        def log_prob(values: Array) -> Array:
            def look_up(*columns: Array) -> Array:
                return values[order][jnp.searchsorted(edges, sum(w * c for w, c in zip(weights, columns)))]

            return likelihood.log_prob(Function(look_up, likelihood.variables), **self._nuisance)

        def derivatives(values: Array, trend: Array) -> tuple[Array, Array]:
            slope, linear = jax.linearize(jax.grad(log_prob), values)
            return slope, jax.vmap(linear, 1, 1)(trend)

        with double_precision():
            args = np.full(len(points), self._level), trend
            found = compile_kernel(derivatives, *args)(*args)
        slope, change = (np.nan_to_num(np.asarray(each), posinf=0, neginf=0) for each in found)
        signal = slope - change @ np.linalg.lstsq(trend.T @ change, trend.T @ slope)[0]
        return [each / np.abs(each).max() for each in (signal, np.sign(slope)) if np.ptp(each)]

    def peaks(self, position: np.ndarray) -> Peaks:
        """Search along a coordinate that runs from 0 to 1 over `points`."""
        gaps = np.diff(np.unique(position.round(12)))
        if len(gaps) <= _TREND_DEGREE + 3:
            return Peaks()
        # Evenly spaced data end at Nyquist's frequency. Uneven ones reach that of their closer pairs.
        highest = min(0.5 / np.quantile(gaps, 0.1), max(_MOST_CYCLES / 10, 5 * len(gaps)), _MOST_CYCLES)
        grid = np.arange(0.5, highest - 0.1, 1 / _OVERSAMPLING)
        return max((_peaks(position, each, grid) for each in self._signals), key=lambda p: p.power, default=Peaks())


def _peaks(position: np.ndarray, signal: np.ndarray, grid: np.ndarray) -> Peaks:
    from astropy.timeseries import LombScargle

    cycles, spectra = list[float](), list[np.ndarray]()
    for _ in range(_SINUSOIDS):
        periodogram = LombScargle(position, signal)
        with np.errstate(all="ignore"):
            spectra.append(np.nan_to_num(periodogram.power(grid, assume_regular_frequency=True), posinf=0).clip(0, 1))
        cycles.append(float(grid[spectra[-1].argmax()]))
        signal = signal - periodogram.model(position, cycles[-1])
    power = spectra[0]
    maxima = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    beside = grid[maxima[np.argsort(-power[maxima])][1 : 1 + _ALIASES]].tolist()
    false_alarm = 2 * grid[-1] * (1 - power.max()) ** ((len(position) - 3) / 2)
    # The square or the size of a sinusoid repeats twice in each of its cycles.
    return Peaks((*cycles, cycles[0] / 2, *beside), float(power.max()), bool(false_alarm < _FALSE_ALARM))
