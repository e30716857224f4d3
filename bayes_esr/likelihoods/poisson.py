"""The Poisson likelihood of counts."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from bayes_esr.expressions.elementary import log_abs
from bayes_esr.likelihoods.arrays import Points, as_vector, check_aligned
from bayes_esr.likelihoods.binning import MOST_UNBINNED, bin_rows
from bayes_esr.likelihoods.deviance import calibrated_deviance
from bayes_esr.likelihoods.function import Function
from bayes_esr.likelihoods.nuisance import Priors
from bayes_esr.likelihoods.prediction import Tabular
from bayes_esr.likelihoods.protocol import Likelihood, Panel, Residuals
from bayes_esr.likelihoods.units import standard_unit

_COUNTED = ("ct", "count", "counts", "ph", "photon", "photons", "electron", "electrons")


class Poisson(Tabular):
    """Counts whose expected values are f(x), or ``predict(f, **nuisance)``.

    With counts n and expected values mu, log L = sum(n log(mu) - mu - log(n!)).
    A function that expects a negative count anywhere has no likelihood.
    """

    data_fields = row_arrays = ("counts", "saturated")

    def __init__(
        self,
        x: Points,
        counts: ArrayLike,
        *,
        predict: Callable[..., Array] | None = None,
        nuisance: Priors | None = None,
    ) -> None:
        super().__init__(x, predict, nuisance)
        check_aligned(x=x, counts=counts)
        unit = standard_unit(counts)
        if unit is not None and unit not in _COUNTED:
            raise ValueError(
                f"counts must be numbers of events, but they are in {unit}. Give the raw counts, and put any "
                "exposure or gain in predict."
            )
        values = as_vector("counts", counts, len(self.x), unit)
        bad = np.flatnonzero((values < 0) | (values != np.rint(values)))
        if len(bad):
            raise ValueError(f"counts must be whole and not negative, got {values[bad[0]]:g} in row {bad[0]}.")
        self.counts, self.saturated = values, _saturated(values)

    def replace(self, **changes: Any) -> Self:
        if "counts" in changes and "saturated" not in changes:
            changes["saturated"] = _saturated(changes["counts"])
        return super().replace(**changes)

    def _half_deviance(self, rate: Array) -> Array:
        """Return mu - n + n log(n / mu) for each row."""
        counts = jnp.asarray(self.counts)
        seen = counts > 0
        half = rate - counts - counts * log_abs(jnp.where(seen, rate / jnp.where(seen, counts, 1), 1))
        return jnp.where(rate < 0, jnp.nan, half)

    def residuals(self, f: Function, **nuisance: Array) -> Residuals:
        """Return residuals that are zero, but whose slopes give the optimiser its Gauss-Newton matrix."""
        rate, multiplicity = self.expected(f, nuisance), jnp.asarray(self.multiplicity)
        held = lax.stop_gradient(rate)
        # Where the rate is far below the count, the likelihood's own curvature is the better guide.
        variance = jnp.maximum(held * held / jnp.maximum(jnp.maximum(held, self.counts), 1e-30), 1e-30)
        whitened = jnp.sqrt(multiplicity / variance) * (rate - held)
        return Residuals(
            whitened, jnp.sum(multiplicity * (self.saturated - self._half_deviance(rate))) + jnp.sum(whitened**2) / 2
        )

    def pointwise_log_prob(self, f: Function, **nuisance: Array) -> Array:
        return self.saturated - self._half_deviance(self.expected(f, nuisance))

    def chi_squared(self, f: Function, **nuisance: Array) -> Array:
        """Return the deviance, calibrated so that it follows a chi-squared law at low counts too."""
        rate = self.expected(f, nuisance)
        return calibrated_deviance(2 * self._half_deviance(rate), rate, jnp.asarray(self.multiplicity))

    def sketch(self) -> tuple[np.ndarray, np.ndarray] | None:
        return (self.x, self.counts + 0.3) if self.predict is None else None

    def sketch_errors(self) -> np.ndarray | None:
        return np.sqrt(np.maximum(self.counts, 1)) if self.predict is None else None

    def panels(self) -> list[Panel]:
        return [self._panel(self.counts, np.sqrt(self.counts))._replace(y_label="counts")]

    def stand_in(self) -> Likelihood | None:
        """Return a surrogate on the nodes of the bins, each of which has a smoothed count and stands for many rows."""
        if len(self.x) <= MOST_UNBINNED or (points := self.points) is None:
            return None
        bins = bin_rows(points, self.counts, self.multiplicity)
        nodes = np.concatenate([each.nodes for each in bins])
        counts = np.concatenate([each.values for each in bins]).clip(min=0)
        multiplicity = np.concatenate([each.weights for each in bins])
        return self.replace(x=nodes, _points=nodes, multiplicity=multiplicity, counts=counts)

    def simulate(self, f: Function, random: np.random.Generator, **nuisance: float) -> Likelihood:
        counts = random.poisson(np.asarray(self.expected(f, nuisance))).astype(float)
        return self.replace(counts=counts, sources=frozenset())


def _saturated(counts: np.ndarray | Array) -> np.ndarray | Array:
    """Return each row's log L if its expected value were its count: n log(n) - n - log(n!)."""
    special = import_module("jax.scipy.special" if isinstance(counts, Array) else "scipy.special")
    return special.xlogy(counts, counts) - counts - special.gammaln(counts + 1)
