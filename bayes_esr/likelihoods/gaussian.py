"""Gaussian errors: error bars or a covariance matrix, fitted noise or scatter, and errors in x."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from bayes_esr.expressions.elementary import log_abs
from bayes_esr.likelihoods.arrays import (
    Points,
    as_errors,
    as_floats,
    as_vector,
    check_aligned,
    column_names,
    named_values,
)
from bayes_esr.likelihoods.binning import MOST_UNBINNED, bin_rows, misfit
from bayes_esr.likelihoods.covariance import as_covariance, decorrelate, precision_of
from bayes_esr.likelihoods.function import Function
from bayes_esr.likelihoods.nuisance import Nuisance, Priors
from bayes_esr.likelihoods.prediction import Tabular
from bayes_esr.likelihoods.protocol import Likelihood, Panel, Residuals
from bayes_esr.likelihoods.structure import Structure
from bayes_esr.likelihoods.surrogates import Binned
from bayes_esr.likelihoods.true_x import TrueX
from bayes_esr.likelihoods.units import given_unit, standard_unit

NOISE_FLOOR = 1e-10  # of rms(y). Below it, rounding error would choose among exact formulas.
_SCATTER_ITERATIONS = 8


class Gaussian(Tabular):
    """Measurements `y` with Gaussian errors about f(x), or about ``predict(f)``.

    With d the deviations and C their covariance, log L = -(d^T C^-1 d + log det(2 pi C)) / 2.
    Astropy units are converted: errors to the unit of their values, and angles to radians.

    Args:
        x: a vector, an (N, d) array, a dict of named columns, a DataFrame or an astropy table.
        sigma: error bars, or one for all rows. With neither this nor `cov`, the nuisance "noise" is fitted.
        cov: the covariance matrix of y.
        x_sigma: error bars on x, shaped like it. The true x is marginalised under a fitted Gaussian, with
            nuisances "x_mean" and "x_width" (Bartlett & Desmond 2023, arXiv:2309.00948). With several variables
            it is one Gaussian over them all, and a nuisance such as "u_on_v" is the slope of the true u against v.
        independent_x: take the true values of the variables to be uncorrelated, and fit no such slopes.
        scatter: add a fitted intrinsic scatter, the nuisance "scatter", in quadrature.
        predict: takes f and the nuisances as keywords, and returns the expected y, in JAX.
        nuisance: NumPyro priors for the keywords of `predict`, by name.
    """

    data_fields: ClassVar[tuple[str, ...]] = ("y", "sigma", "x_sigma", "cov", "rotation")
    row_arrays: ClassVar[tuple[str, ...]] = ("y", "sigma", "x_sigma")

    def __init__(
        self,
        x: Points,
        y: ArrayLike,
        sigma: ArrayLike | None = None,
        *,
        cov: ArrayLike | None = None,
        x_sigma: Points | None = None,
        independent_x: bool = False,
        scatter: bool = False,
        predict: Callable[..., Array] | None = None,
        nuisance: Priors | None = None,
    ) -> None:
        super().__init__(x, predict, nuisance)
        rows = len(self.x)
        check_aligned(x=x, y=y, sigma=sigma, cov=cov, x_sigma=x_sigma)
        given, self.y_unit = given_unit(y), standard_unit(y)
        self.y = as_vector("y", y, rows, self.y_unit)
        if cov is not None and (sigma is not None or x_sigma is not None):
            raise ValueError("cov cannot be combined with sigma or x_sigma. Add sigma**2 to its diagonal.")
        if sigma is not None and getattr(sigma, "shape", None) == (rows, rows) and rows > 1:
            raise ValueError("sigma is a square matrix. Pass a covariance matrix as cov=.")
        # The errors of rotation @ y are independent, with sizes sigma.
        self.rotation: np.ndarray | None = None
        self.sigma = np.zeros(rows) if sigma is None else as_errors("sigma", sigma, rows, of=given, unit=self.y_unit)
        self.cov = None if cov is None else as_covariance(cov, rows, given, self.y_unit)
        if self.cov is not None:
            self.rotation, self.sigma = decorrelate(self.cov, scatter, precision_of(cov))
            if not (self.cov - np.diag(np.diag(self.cov))).any():
                self.rotation, self.sigma = None, np.sqrt(np.diag(self.cov))
        self.x_sigma = None if x_sigma is None else self._x_errors(x_sigma, x)

        rms = float(np.sqrt(np.mean(self.y**2))) or 1.0
        self.extra: str | None = None  # the nuisance that is added to sigma in quadrature
        if sigma is None and cov is None:
            self.extra = "noise"
            self._own("noise", Nuisance(NOISE_FLOOR * rms, 10 * rms, rms, logarithmic=True, profiled=True))
        elif scatter:
            self.extra, widest = "scatter", 3 * (rms + float(self.sigma.max()))
            self._own("scatter", Nuisance(0, widest, float(np.median(self.sigma)), profiled=True))
        self.true_x: TrueX | None = None
        if self.x_sigma is not None and self.x_sigma.any():
            self.true_x = TrueX(self.variables, self.x, self.x_sigma, independent_x)
            for name, spec in self.true_x.nuisance.items():
                self._own(name, spec)

    def _find_structure(self) -> Structure:
        return replace(super()._find_structure(), independent_rows=self.rotation is None)

    def replace(self, **changes: Any) -> Self:
        if "cov" in changes or ("sigma" in changes and self.cov is not None):
            raise ValueError("A covariance is factorised when the likelihood is made. Make a new Gaussian with it.")
        return super().replace(**changes)

    def _own(self, name: str, spec: Nuisance) -> None:
        if self.nuisance.setdefault(name, spec) is not spec:
            raise ValueError(f"This likelihood fits its own {name!r}. Give your nuisance another name.")

    def _x_errors(self, x_sigma: Any, x: Any) -> np.ndarray:
        """Return the errors with the shape of `self.x`, and in its units. `x` is as the user gave it."""
        self._check_smooth()
        count, keys = len(self.variables), named_values(x_sigma, self.variables)
        if keys is not None and keys != list(range(count)):
            if not set(keys) <= set(self.variables):
                raise ValueError(f"x_sigma names {keys}, but the variables are {list(self.variables)}.")
            columns = [x_sigma[name] if name in keys else 0 for name in self.variables]
        elif count == 1:
            columns = [x_sigma]
        elif isinstance(x_sigma, list | tuple) and len(x_sigma) == count and not any(map(np.ndim, x_sigma)):
            columns = list(x_sigma)  # each of which may have its own unit
        else:
            unit = given_unit(x_sigma)
            array = as_floats("x_sigma", x_sigma, unit)
            if array.shape not in ((), self.x.shape, (count,)):
                raise ValueError(f"x_sigma must have the shape of x, {self.x.shape}, got {array.shape}.")
            columns = [each if unit is None else each * unit for each in np.broadcast_to(array, self.x.shape).T]
        names = column_names(x)
        given = [given_unit(x)] * count if names is None else [given_unit(x[name]) for name in names]
        each = zip(columns, given, self.units or [None] * count)
        return np.stack([as_errors("x_sigma", c, len(self.x), True, of, unit) for c, of, unit in each], axis=1)

    def _check_smooth(self) -> None:
        if not self._is_smooth():
            raise ValueError("With x_sigma, predict may use x only through f(x), as in lambda f: jnp.log10(f(x)).")

    def _deviations(self, f: Function, nuisance: Mapping[str, Any]) -> tuple[list[tuple[Array, Any]], dict[str, Array]]:
        """Return independent deviations with their standard errors, those of y first, and the profiled nuisance."""
        deviation, sigma = self.expected(f, nuisance) - self.y, jnp.asarray(self.sigma)
        if self.rotation is not None:
            deviation = self.rotation @ deviation
        of_x: list[tuple[Array, Any]] = []
        if self.true_x is not None and self.x_sigma is not None:
            # p(x, y) = p(x) p(y | x), with f taken as linear between the measured x and the true one.
            self._check_smooth()
            shift, covariance, of_x = self.true_x.condition(self.x, self.x_sigma, nuisance)
            slopes = [self._slope(f, nuisance, index) for index in self.true_x.uncertain]
            deviation += sum(slope * each for slope, each in zip(slopes, shift))
            variance = sum((1 + (a != b)) * slopes[a] * entry * slopes[b] for (a, b), entry in covariance.items())
            # The last term keeps the root differentiable for a flat function with no error bars.
            sigma = jnp.sqrt(sigma**2 + variance + 1e-290)
        if self.extra is None:
            return [(deviation, sigma), *of_x], {}
        extra = nuisance[self.extra] if self.extra in nuisance else self._best_extra(deviation, sigma)
        only_noise = self.extra == "noise" and not of_x
        return [(deviation, extra if only_noise else jnp.sqrt(sigma**2 + extra**2)), *of_x], {self.extra: extra}

    def _slope(self, f: Function, nuisance: Mapping[str, Any], index: int) -> Array:
        """Return each row's slope of the prediction along one variable."""
        direction = np.broadcast_to(np.arange(len(self.variables)) == index, self.x.shape).astype(float)
        return jax.jvp(lambda x: self.expected(f, nuisance, x), (self.x,), (direction,))[1]

    def _best_extra(self, deviation: Array, sigma: Array) -> Array:
        """Return the noise or scatter s of highest likelihood, given the deviations d.

        Fisher scoring repeats s^2 = sum(w (d^2 - sigma^2)) / sum(w), with weights w = 1 / (sigma^2 + s^2)^2.
        """
        spec = self.nuisance[str(self.extra)]
        low, high = jnp.asarray(np.array([spec.low, spec.high]))
        deviation, sigma, multiplicity = (
            lax.stop_gradient(deviation / high),
            lax.stop_gradient(sigma / high),
            jnp.asarray(self.multiplicity),
        )

        def improve(_: int, variance: Array) -> Array:
            weights = multiplicity / (sigma**2 + variance) ** 2
            return jnp.clip(jnp.sum(weights * (deviation**2 - sigma**2)) / jnp.sum(weights), (low / high) ** 2, 1)

        variance = jnp.clip(jnp.sum(multiplicity * deviation**2) / jnp.sum(multiplicity), (low / high) ** 2, 1)
        if self.extra == "scatter" or self.x_sigma is not None:
            variance = lax.fori_loop(0, _SCATTER_ITERATIONS, improve, variance)
        return high * jnp.sqrt(variance)

    def residuals(self, f: Function, **nuisance: Array) -> Residuals:
        parts, profile = self._deviations(f, nuisance)
        multiplicity = jnp.asarray(self.multiplicity)
        whitened = jnp.concatenate([deviation * (multiplicity / sigma) for deviation, sigma in parts])
        return Residuals(whitened, sum(jnp.sum(multiplicity * _log_norm(sigma)) for _, sigma in parts), profile)

    def pointwise_log_prob(self, f: Function, **nuisance: Array) -> Array | None:
        if self.rotation is not None:
            return None
        parts = self._deviations(f, nuisance)[0]
        return jnp.sum(jnp.stack([_log_norm(sigma) - (deviation / sigma) ** 2 / 2 for deviation, sigma in parts]), 0)

    def chi_squared(self, f: Function, **nuisance: Array) -> Array | None:
        deviation, sigma = self._deviations(f, nuisance)[0][0]
        return None if self.extra else jnp.sum((deviation / sigma) ** 2)

    def padded(self) -> Self:
        padded = super().padded()
        if padded is self or self.rotation is None:
            return padded
        return padded.replace(rotation=np.pad(self.rotation, (0, len(padded.x) - len(self.x))))

    def sketch(self) -> tuple[np.ndarray, np.ndarray] | None:
        return (self.x, self.y) if self.predict is None else None

    def sketch_errors(self) -> np.ndarray | None:
        return self._error_bars() if self.predict is None else None

    def _error_bars(self) -> np.ndarray | None:
        errors = self.sigma if self.cov is None else np.sqrt(np.diag(self.cov))
        return errors if errors.any() else None

    def panels(self) -> list[Panel]:
        return [self._panel(self.y, self._error_bars())]

    def stand_in(self) -> Likelihood | None:
        if len(self.x) <= MOST_UNBINNED or (points := self.points) is None:
            return None
        if self.true_x is not None and self.x_sigma is not None:
            # Each x moves to the expected true x, which undoes the flattening that errors in x cause.
            points = self.true_x.expected(points, self.x_sigma, self.true_x.estimate(points, self.x_sigma))
        variance = self.sigma**2 if self.cov is None else np.diag(self.cov)
        extra, floor = 0.0, None
        if self.extra == "noise":
            extra, floor = self.nuisance["noise"].start ** 2, NOISE_FLOOR
        elif self.extra or self.x_sigma is not None:
            # What the bins leave unexplained stands for the scatter that a good function will need.
            ones = np.ones(len(self.y))
            left = misfit(bin_rows(points, self.y, ones), self.y, ones) / len(ones)
            extra = max(0.0, left - float(variance.mean()))
            floor = float(np.sqrt(variance.mean() / (variance.mean() + extra)))
        weights = 1 / (variance + extra)
        whitening = None if self.rotation is None else self.rotation / np.sqrt(self.sigma**2 + extra)[:, None]
        return Binned(self, bin_rows(points, self.y, weights), self.y, weights, whitening, floor)

    def simulate(self, f: Function, random: np.random.Generator, **nuisance: float) -> Likelihood:
        """Return the likelihood with mock data.

        With errors in x, the measured x are taken as the true ones, and are scattered afresh. That would weaken a
        correlation between variables, so where one is fitted the true x are drawn from it.
        """
        true = None if self.x_sigma is None else self.x
        if self.true_x is not None and self.x_sigma is not None and self.true_x.slopes:
            true = self.true_x.draw(self.x, self.x_sigma, nuisance, random)
        extra = nuisance[self.extra] if self.extra else 0
        errors = np.hypot(self.sigma, extra) * random.standard_normal(len(self.y))
        y = as_vector("The model's prediction", self.expected(f, nuisance, true))
        y += errors if self.rotation is None else np.linalg.solve(self.rotation, errors)
        if self.x_sigma is None:
            return self.replace(y=y, sources=frozenset())
        x = true + self.x_sigma * random.standard_normal(self.x.shape)
        return self.replace(x=x, _points=x, y=y, sources=frozenset())


def _log_norm(sigma: Array) -> Array:
    return -log_abs(sigma) - np.log(2 * np.pi) / 2
