"""Priors on a function's parameters: the default one in natural coordinates, and those on the parameters as written."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayes_esr.expressions.elementary import magnitude
from bayes_esr.fitting.kernels import NORMAL_PENALTY, Penalty
from bayes_esr.fitting.optimum import Optimum
from bayes_esr.fitting.uncertainty import Uncertainty
from bayes_esr.likelihoods.nuisance import Nuisance, prior_range
from bayes_esr.machine import double_precision
from bayes_esr.scoring.coordinates import natural_coordinates

WIDTH = 3  # of a default prior, in units of the parameter or its error, whichever is larger
AS_WRITTEN = "as-written"
_PHASE_WIDTH = (
    math.sqrt(2 * math.pi) / math.pi
)  # in half turns: the normal whose peak is as high as a flat prior on the circle


class NaturalPrior(NamedTuple):
    """The default prior of one fit: ``centre + whitening @ d`` is standard normal, for relative changes d from the fit.

    Each natural coordinate has a normal prior at zero, three times as wide as its range or its error.
    """

    centre: np.ndarray
    whitening: np.ndarray


def natural_priors(optima: Sequence[Optimum], spreads: Sequence[Uncertainty]) -> list[NaturalPrior]:
    """Return the default prior of each fit."""
    priors = []
    for (matrix, is_phase, is_spare, _), spread in zip(natural_coordinates(optima, spreads), spreads):
        with np.errstate(over="ignore", invalid="ignore"):
            errors = np.hypot.reduce(spread.axes @ matrix.T, axis=0, initial=0) * ~is_spare
        widths = np.where(is_phase, _PHASE_WIDTH, WIDTH * np.fmax(errors, 1))
        priors.append(NaturalPrior(~(is_phase | is_spare) / widths, matrix / widths[:, None]))
    return priors


class WrittenPrior:
    """One distribution for every parameter as it is written.

    That is a user's NumPyro distribution or, for `AS_WRITTEN`, a normal at zero that is scaled to each fit.

    Attributes:
        distribution: the user's, or None.
        penalty: the prior of each parameter divided by its width.
    """

    def __init__(self, prior: Any) -> None:
        self.distribution, self.penalty = None, NORMAL_PENALTY
        if not (isinstance(prior, str) and prior == AS_WRITTEN):
            low, high = prior_range("parameter_prior", prior)
            self.distribution, self.penalty = prior, Penalty(prior.log_prob, low, high)

    def widths(self, theta: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Return the width of each parameter. One with no finite error goes by its size alone."""
        if self.distribution is not None:
            return np.ones_like(theta)
        return WIDTH * np.where(np.isfinite(errors) & (errors > 0), np.maximum(np.abs(theta), errors), magnitude(theta))

    def log_density(self, theta: np.ndarray) -> np.ndarray:
        """Return the log density of each element under the user's distribution."""
        assert self.distribution is not None
        inside = (theta > self.penalty.low) & (theta < self.penalty.high)
        size = 2 ** theta.size.bit_length()  # few shapes, since JAX compiles for each
        with double_precision():
            values = np.asarray(self.distribution.log_prob(np.resize(np.where(inside, theta, self._typical), size)))
        return np.where(inside, values[: theta.size].reshape(theta.shape), -np.inf)

    @cached_property
    def _typical(self) -> float:
        return Nuisance.of("parameter_prior", self.distribution).start

    def inside(self, theta: np.ndarray) -> np.ndarray:
        """Return the nearest point a little way inside the support."""
        if self.distribution is None:
            return theta
        low, high = (
            bound + 1e-3 * (self._typical - bound) if math.isfinite(bound) else bound for bound in self.penalty[1:]
        )
        return np.where(np.isfinite(self.log_density(theta)), theta, theta.clip(low, high))
