"""Criteria: score = weight * (-log L) + function cost + parameter cost, in nats. Lower is better."""

import math
from collections.abc import Sequence

import numpy as np

from bayes_esr.fitting import Fits
from bayes_esr.fitting.optimum import Optimum
from bayes_esr.fitting.uncertainty import Uncertainty
from bayes_esr.likelihoods import Likelihood
from bayes_esr.scoring.coordinates import UNRESOLVED, estimated_curvatures, natural_coordinates
from bayes_esr.scoring.parameter_priors import WrittenPrior


class Criterion:
    """The cost of a fit's parameters.

    Attributes:
        weight: of -log L in the score.
        prior: on the parameters, if the cost needs the posterior's mode under it.
        by_sign: whether the cost changes when a parameter is replaced by its negative or its reciprocal.
        by_spelling: whether it changes when a parameter is written as exp(a) or the like.
    """

    name: str
    weight = 1.0
    prior: WrittenPrior | None = None
    by_sign = False
    by_spelling = False

    def preferred_mirror(self, optimum: Optimum) -> Optimum:
        """Return the mirror image of a fit that its row should show: by default the most positive."""
        if (optimum.theta >= 0).all():
            return optimum
        return optimum.mirrored(optimum.mirrors[np.argmax((optimum.mirrors * optimum.theta > 0).sum(axis=1))])

    def costs(self, optima: Sequence[Optimum], spreads: Sequence[Uncertainty], modes: Sequence[Optimum]) -> list[float]:
        """Return the parameter cost of each maximum of the likelihood. `modes` are the maxima of L times `prior`."""
        raise NotImplementedError

    def estimate(self, fits: Fits, counts: np.ndarray, logarithmic: np.ndarray) -> np.ndarray:
        """Estimate the costs of screened fits, which have `counts` parameters flagged as by `Source.logarithmic`."""
        raise NotImplementedError


def _digits(curvatures: np.ndarray) -> np.ndarray:
    """Return the nats that send each number at its optimal precision, sqrt(12 / curvature), beyond log 2 for its sign.

    Under one step a number still costs its sign; otherwise useless ones would be rewarded.
    """
    return np.log(np.fmax(np.abs(curvatures) / UNRESOLVED, 1), dtype=float).sum(axis=-1) / 2


class DescriptionLength(Criterion):
    """Minimum description length, by the determinant of the Fisher information in natural coordinates."""

    name = "mdl"

    def costs(self, optima: Sequence[Optimum], spreads: Sequence[Uncertainty], modes: Sequence[Optimum]) -> list[float]:
        curvatures = (each.curvatures.tolist() for each in natural_coordinates(optima, spreads))
        return [sum(math.log(4 * each / UNRESOLVED) for each in row) / 2 for row in curvatures]

    def estimate(self, fits: Fits, counts: np.ndarray, logarithmic: np.ndarray) -> np.ndarray:
        return counts * math.log(2) + _digits(estimated_curvatures(fits.curvature, fits.theta, logarithmic))


class PublishedDescriptionLength(Criterion):
    """The papers' formula (arXiv:2211.11461): the Hessian's diagonal, in the parameters as written."""

    name, by_spelling = "esr", True

    def costs(self, optima: Sequence[Optimum], spreads: Sequence[Uncertainty], modes: Sequence[Optimum]) -> list[float]:
        return [len(each.diagonal) * math.log(2) + float(_digits(each.diagonal)) for each in spreads]

    def estimate(self, fits: Fits, counts: np.ndarray, logarithmic: np.ndarray) -> np.ndarray:
        return counts * math.log(2) + _digits(fits.curvature.diagonal(0, -2, -1))


class FractionalBayesFactor(Criterion):
    """A fraction b = N^-1/2 of the likelihood serves as the prior (O'Hagan 1995; arXiv:2304.06333)."""

    name = "fbf"

    def __init__(self, likelihood: Likelihood) -> None:
        if not likelihood.counts_its_data:
            raise ValueError(
                'criterion="fbf" needs the number of measurements, and this likelihood does not state it. Give it, '
                "as in Custom(log_prob, x, n_data=N), or choose another criterion."
            )
        self.weight, self._each = 1 - likelihood.n_data**-0.5, math.log(likelihood.n_data) / 4

    def costs(self, optima: Sequence[Optimum], spreads: Sequence[Uncertainty], modes: Sequence[Optimum]) -> list[float]:
        return [each.count * self._each for each in optima]

    def estimate(self, fits: Fits, counts: np.ndarray, logarithmic: np.ndarray) -> np.ndarray:
        return counts * self._each
