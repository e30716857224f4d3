"""The radial acceleration relation of galaxies: f is g_obs and x is g_bar, both in 1e-10 m/s^2.

The likelihood is that of Desmond, Bartlett & Ferreira (arXiv 2301.04368).
"""

from os import PathLike
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from bayes_esr.likelihoods import (
    Function,
    Likelihood,
    Panel,
    Residuals,
    Structure,
    as_errors,
    as_vector,
    check_aligned,
    given_unit,
    log_abs,
    standard_unit,
)

SIMPLE = "x/2 + sqrt(x**2/4 + x*g0)"
RAR = "x/(1 - exp(-sqrt(x/g0)))"
DOUBLE_POWER_LAW = "g1*pow(1 + x/g0, alpha - beta)*pow(x/g0, beta)"

_LN10 = np.log(10)
_BINS = 40
_UNIT = "1e-10 m / s2"
_COLUMNS = ("gbar", "gobs", "e_gbar", "e_gobs")


def radial_acceleration(path: str | PathLike[str]) -> "Accelerations":
    """Return the likelihood for a table of accelerations, in either of two formats.

    A file named ``*.mrt`` is SPARC's public table (Lelli et al. 2017), in log10 of m/s^2. Any other holds four
    columns in 1e-10 m/s^2: g_bar, g_obs, and their errors in that order.
    """
    path = Path(path)
    if not path.is_file():
        raise ValueError(f"There is no file {str(path)!r}. SPARC's RAR.mrt is at astroweb.cwru.edu/SPARC.")
    if path.suffix.lower() == ".mrt":
        return _read_public_table(path)
    expected = f"{path.name} must hold four columns of numbers (g_bar, g_obs and their errors), or be named *.mrt"
    try:
        table = np.loadtxt(path, ndmin=2)
    except ValueError as error:
        raise ValueError(f"{expected}: {error}") from error
    if table.shape[1] != 4:
        raise ValueError(f"{expected}; it has {table.shape[1]}.")
    return _in_its_unit(Accelerations(*table.T))


def _read_public_table(path: Path) -> "Accelerations":
    from astropy.io import ascii

    try:
        table = ascii.read(path, format="mrt", guess=False)
    except ValueError as error:
        raise ValueError(f"{path.name} is not a machine-readable table with its header: {error}") from error
    if not set(_COLUMNS) <= set(table.colnames):
        raise ValueError(f"{path.name} must have the columns {_COLUMNS}, as RAR.mrt does. It has {table.colnames}.")
    log_bar, log_obs, bar_dex, obs_dex = (as_vector(name, np.ma.array(table[name].data)) for name in _COLUMNS)
    return _in_its_unit(Accelerations.from_dex(10 ** (log_bar + 10), 10 ** (log_obs + 10), bar_dex, obs_dex))


def _in_its_unit(likelihood: "Accelerations") -> "Accelerations":
    likelihood.units, likelihood.y_unit = (_UNIT,), _UNIT
    return likelihood


def _positive(name: str, values: ArrayLike, rows: int | None = None) -> np.ndarray:
    vector = as_vector(name, values, rows, _UNIT)
    return as_errors(name, vector, len(vector))


def _has_unit(g_bar: ArrayLike, g_obs: ArrayLike) -> bool:
    if (standard_unit(g_bar) is None) != (standard_unit(g_obs) is None):
        raise ValueError("Only one of g_bar and g_obs has a unit. Give both their units, or neither.")
    return standard_unit(g_bar) is not None


def _dex(name: str, errors: ArrayLike, rows: int, allow_zero: bool = False) -> np.ndarray:
    return as_errors(name, errors, rows, allow_zero, unit="dex")


def _level_and_slope(f: Function, x: np.ndarray) -> tuple[Array, Array]:
    """Return log10 f, which is undefined unless f is positive, and d log f / d log x."""
    value = f(x)
    return jnp.where(value > 0, log_abs(value) / _LN10, jnp.nan), x * f.derivative(x) / value


class Accelerations(Likelihood):
    """A likelihood that is Gaussian in log10 g_obs, with variance obs_dex^2 + (bar_dex * d log f / d log x)^2.

    The four arguments share one unit, or are astropy quantities, which are converted to 1e-10 m/s^2. An error in dex
    is error / (g ln 10).
    """

    data_fields = ("g_bar", "g_obs", "bar_dex", "obs_dex")
    structure = Structure(least_squares=True, pointwise=True, independent_rows=True, counts_its_data=True)
    measures_f = True

    def __init__(self, g_bar: ArrayLike, g_obs: ArrayLike, g_bar_error: ArrayLike, g_obs_error: ArrayLike) -> None:
        check_aligned(g_bar=g_bar, g_obs=g_obs, g_bar_error=g_bar_error, g_obs_error=g_obs_error)
        unit = _UNIT if _has_unit(g_bar, g_obs) else None
        self.g_bar = _positive("g_bar", g_bar)
        super().__init__(self.g_bar)
        self.n_data = rows = len(self.g_bar)
        self.g_obs = _positive("g_obs", g_obs, rows)
        self.bar_dex = as_errors("g_bar_error", g_bar_error, rows, True, given_unit(g_bar), unit) / (self.g_bar * _LN10)
        self.obs_dex = as_errors("g_obs_error", g_obs_error, rows, False, given_unit(g_obs), unit) / (
            self.g_obs * _LN10
        )
        if unit:
            _in_its_unit(self)

    @classmethod
    def from_dex(cls, g_bar: ArrayLike, g_obs: ArrayLike, bar_dex: ArrayLike, obs_dex: ArrayLike) -> "Accelerations":
        """Return the likelihood for errors that are given in dex: one for each row, or one number for all."""
        check_aligned(g_bar=g_bar, g_obs=g_obs, bar_dex=bar_dex, obs_dex=obs_dex)
        has_unit, g_bar = _has_unit(g_bar, g_obs), _positive("g_bar", g_bar)
        g_obs = _positive("g_obs", g_obs, len(g_bar))
        bar_dex, obs_dex = _dex("bar_dex", bar_dex, len(g_bar), allow_zero=True), _dex("obs_dex", obs_dex, len(g_bar))
        likelihood = cls(g_bar, g_obs, bar_dex * g_bar * _LN10, obs_dex * g_obs * _LN10)
        return _in_its_unit(likelihood) if has_unit else likelihood

    def _terms(self, f: Function) -> tuple[Array, Array]:
        """Return each row's whitened residual, and the log of its normalisation."""
        level, slope = _level_and_slope(f, self.g_bar)
        variance = self.obs_dex**2 + (self.bar_dex * slope) ** 2
        observed = self.g_obs.__array_namespace__().log10(self.g_obs)  # in JAX if the data are traced
        return (level - observed) / jnp.sqrt(variance), -log_abs(2 * np.pi * variance) / 2

    def residuals(self, f: Function, **nuisance: Array) -> Residuals:
        whitened, log_norms = self._terms(f)
        return Residuals(whitened, jnp.sum(log_norms))

    def pointwise_log_prob(self, f: Function, **nuisance: Array) -> Array:
        whitened, log_norms = self._terms(f)
        return log_norms - whitened**2 / 2

    def chi_squared(self, f: Function, **nuisance: Array) -> Array:
        return jnp.sum(self._terms(f)[0] ** 2)

    def stand_in(self) -> Likelihood | None:
        return _BinnedAccelerations(self) if len(np.unique(self.g_bar)) > 2 * _BINS else None

    def sketch(self) -> tuple[np.ndarray, np.ndarray]:
        return self.x, self.g_obs

    def sketch_errors(self) -> np.ndarray:
        return self.obs_dex * self.g_obs * _LN10

    def simulate(self, f: Function, random: np.random.Generator, **nuisance: float) -> "Accelerations":
        """Return the paper's mocks, which scatter both coordinates of (g_bar, f(g_bar)) by their errors in dex."""
        bar_noise, obs_noise = 10 ** random.normal(0, [self.bar_dex, self.obs_dex])
        mock = self.from_dex(self.g_bar * bar_noise, np.asarray(f(self.g_bar)) * obs_noise, self.bar_dex, self.obs_dex)
        return _in_its_unit(mock) if self.units else mock

    def panels(self) -> list[Panel]:
        labels = "g_bar [1e-10 m/s²]", "g_obs [1e-10 m/s²]"
        errors = self.sketch_errors()
        return [Panel(self.g_bar, self.g_obs, errors, lambda f, x: f(x), *labels, log_axes="xy", x_unit=self.y_unit)]


class _BinnedAccelerations(Likelihood):
    """The surrogate, which takes f to be a power law within each bin, with its value and slope s at one node.

    With the variances that a reference slope s0 gives, a bin's chi-squared is a quadratic in that value and slope.
    A row's variance then changes by the factor 1 + k (s^2 - s0^2). One k for the bin's chi-squared and another for
    its normalisation make the sum right to first order in s^2 - s0^2.
    """

    data_fields = (
        *("counts", "reference", "levels", "slopes", "level_weights", "slope_weights"),
        *("rest", "k_misfit", "k_norm", "log_norm"),
    )
    structure = Structure(least_squares=True, pointwise=True, counts_its_data=True)

    def __init__(self, data: Accelerations) -> None:
        t, y = np.log10(data.g_bar), np.log10(data.g_obs)
        trend = np.polynomial.Polynomial.fit(t, y, 3, w=1 / np.hypot(data.obs_dex, data.bar_dex))
        bins = _bin_numbers(t)

        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(bins, values)

        def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return total(weights * values) / np.maximum(total(weights), 1e-300)

        self.counts = total(np.ones(len(t)))
        self.reference = trend.deriv()(total(t) / self.counts)
        weights = 1 / (data.obs_dex**2 + (data.bar_dex * self.reference[bins]) ** 2)
        centres, self.levels = mean(t, weights), mean(y, weights)
        dt, dy = t - centres[bins], y - self.levels[bins]
        self.level_weights, self.slope_weights = total(weights), total(weights * dt**2)
        self.slopes = total(weights * dt * dy) / np.maximum(self.slope_weights, 1e-300)
        self.rest = total(weights * (dy - self.slopes[bins] * dt) ** 2)
        k = data.bar_dex**2 * weights
        self.k_misfit, self.k_norm = mean(k, weights * (y - trend(t)) ** 2), total(k) / self.counts
        self.log_norm = np.array([np.sum(np.log(weights / (2 * np.pi))) / 2])
        super().__init__(10**centres)
        self.n_data = data.n_data

    def residuals(self, f: Function, **nuisance: Array) -> Residuals:
        level, slope = _level_and_slope(f, self.x[:, 0])
        change = slope**2 - self.reference**2
        precision = 1 / (1 + self.k_misfit * change)
        misfits = jnp.stack(
            [self.level_weights**0.5 * (level - self.levels), self.slope_weights**0.5 * (slope - self.slopes)]
        )
        rest = self.rest * precision + self.counts * log_abs(1 + self.k_norm * change)
        return Residuals((misfits * jnp.sqrt(precision)).reshape(-1), jnp.sum(self.log_norm) - jnp.sum(rest) / 2)

    def sketch(self) -> tuple[np.ndarray, np.ndarray]:
        return self.x, 10**self.levels


def _bin_numbers(t: np.ndarray) -> np.ndarray:
    """Return each row's bin. Edges are even in a mean of t and its rank, to resolve both crowds and sparse tails."""
    distinct, index = np.unique(t, return_inverse=True)
    order = np.arange(len(distinct))
    position = (order / order[-1] + (distinct - distinct[0]) / np.ptp(distinct)) / 2
    # A gap in the data leaves no bin empty: the number of bins stays fixed, so compiled code serves mocks too.
    steps = np.arange(_BINS)
    firsts = np.maximum.accumulate(np.searchsorted(position, steps / _BINS) - steps).clip(0, len(distinct) - _BINS)
    return np.searchsorted(firsts + steps, index, side="right") - 1
