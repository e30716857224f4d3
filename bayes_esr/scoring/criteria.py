"""Criteria: score = weight * (-log L) + function cost + parameter cost, in nats. Lower is better."""

import math
from collections.abc import Sequence

import numpy as np

from bayes_esr.fitting import Fits, Fitter
from bayes_esr.fitting.optimum import Optimum


class Criterion:
    """Attributes:
    weight: of -log L in the score.
    by_spelling: whether the cost changes when a parameter is replaced by its negative or reciprocal.
    """

    name: str
    weight = 1.0
    by_spelling = False

    def costs(self, optima: Sequence[Optimum], fitter: Fitter) -> list[tuple[float, Optimum]]:
        """Each fit's parameter cost, and the fit as its row should show it."""
        raise NotImplementedError

    def estimate(self, fits: Fits, counts: np.ndarray) -> np.ndarray:
        """Roughly the parameter costs of screened fits that have `counts` parameters."""
        raise NotImplementedError


def description_cost(information: np.ndarray) -> np.ndarray:
    """Nats to send each parameter at its optimal precision, sqrt(12 / curvature), beyond log 2 for its sign.

    `information` is per relative change. Under one step a parameter still costs its sign; otherwise useless
    ones would be rewarded.
    """
    return np.log(np.fmax(np.abs(information.diagonal(0, -2, -1)) / 12, 1), dtype=float).sum(axis=-1) / 2


class DescriptionLength(Criterion):
    """Minimum description length (Bartlett, Desmond & Ferreira 2022, arXiv:2211.11461)."""

    name = "mdl"

    def costs(self, optima: Sequence[Optimum], fitter: Fitter) -> list[tuple[float, Optimum]]:
        return [(each.count * math.log(2) + float(description_cost(each.information)), each) for each in optima]

    def estimate(self, fits: Fits, counts: np.ndarray) -> np.ndarray:
        return counts * math.log(2) + description_cost(fits.curvature)


class FractionalBayesFactor(Criterion):
    """A fraction b = N^-1/2 of the likelihood serves as the prior (O'Hagan 1995; arXiv:2304.06333)."""

    name = "fbf"

    def __init__(self, n_data: int) -> None:
        self.weight, self._each = 1 - n_data**-0.5, math.log(n_data) / 4

    def costs(self, optima: Sequence[Optimum], fitter: Fitter) -> list[tuple[float, Optimum]]:
        return [(each.count * self._each, each) for each in optima]

    def estimate(self, fits: Fits, counts: np.ndarray) -> np.ndarray:
        return counts * self._each
