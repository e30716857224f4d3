"""Counts."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_esr.expressions.elementary import log_abs
from bayes_esr.likelihoods.arrays import as_vector, check_aligned
from bayes_esr.likelihoods.binning import MOST_UNBINNED, bin_rows
from bayes_esr.likelihoods.function import Function
from bayes_esr.likelihoods.prediction import Tabular
from bayes_esr.likelihoods.protocol import Likelihood, Panel, Residuals
from bayes_esr.likelihoods.units import standard_unit

_COUNTED = ("ct", "count", "counts", "ph", "photon", "photons", "electron", "electrons")


class Poisson(Tabular):
    """Counts whose expected values are f(x), or ``predict(f, **nuisance)``.

    A function that expects a negative count anywhere has no likelihood.
    """

    row_arrays = ("counts", "saturated")

    def __init__(
        self,
        x: Any,
        counts: Any,
        *,
        predict: Callable[..., Array] | None = None,
        nuisance: Mapping[str, Any] | None = None,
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
        self._set_counts(values)

    def _set_counts(self, counts: np.ndarray) -> None:
        from scipy.special import gammaln, xlogy

        self.counts = counts
        self.saturated = xlogy(counts, counts) - counts - gammaln(counts + 1)  # log L where the rate is the count

    def _half_deviance(self, rate: Array) -> Array:
        counts = jnp.asarray(self.counts)
        seen = counts > 0
        half = rate - counts - counts * log_abs(jnp.where(seen, rate / jnp.where(seen, counts, 1), 1))
        return jnp.where(rate < 0, jnp.nan, half)

    def residuals(self, f: Function, **nuisance: Array) -> Residuals:
        """The residuals are zero, and only their slopes matter: they give the optimiser a curvature."""
        rate, real = self.expected(f, nuisance), jnp.asarray(self.real)
        held = lax.stop_gradient(rate)
        # Where the rate is far below the count, the likelihood's own curvature is the better guide.
        variance = jnp.maximum(held * held / jnp.maximum(jnp.maximum(held, self.counts), 1e-30), 1e-30)
        steer = jnp.sqrt(real / variance) * (rate - held)
        return Residuals(steer, jnp.sum(real * (self.saturated - self._half_deviance(rate))) + jnp.sum(steer**2) / 2)

    def pointwise_log_prob(self, f: Function, **nuisance: Array) -> Array:
        return self.saturated - self._half_deviance(self.expected(f, nuisance))

    def sketch(self) -> tuple[np.ndarray, np.ndarray] | None:
        return (self.x, self.counts + 0.3) if self.predict is None else None

    def sketch_errors(self) -> np.ndarray | None:
        return np.sqrt(np.maximum(self.counts, 1)) if self.predict is None else None

    def panels(self) -> list[Panel]:
        return [self._panel(self.counts, np.sqrt(self.counts))._replace(y_label="counts")]

    def stand_in(self) -> Likelihood | None:
        """The binning's nodes, each with its smoothed count and standing for many rows."""
        if len(self.x) <= MOST_UNBINNED or (points := self.points) is None:
            return None
        bins = bin_rows(points, self.counts, self.real)
        twin = copy(self)
        twin.x = twin.points = np.concatenate([each.nodes for each in bins])
        twin.real = np.concatenate([each.weights for each in bins])
        twin._set_counts(np.concatenate([each.values for each in bins]).clip(min=0))
        return twin

    def simulate(self, f: Function, random: np.random.Generator, **nuisance: float) -> Likelihood:
        twin = copy(self)
        twin.sources = frozenset()
        twin._set_counts(random.poisson(np.asarray(self.expected(f, nuisance))).astype(float))
        return twin
