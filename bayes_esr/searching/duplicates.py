"""Finds rows that are the same fitted curve, so that each curve counts once."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayes_esr.expressions.elementary import magnitude
from bayes_esr.fitting import Fitter
from bayes_esr.fitting.optimum import curves
from bayes_esr.scoring.analysis import Candidate


class Duplicate(NamedTuple):
    """The better row that draws the same curve. Of the `same_family`, the two are really one function."""

    place: int
    same_family: bool


def find_duplicates(candidates: Sequence[Candidate], fitter: Fitter) -> list[Duplicate | None]:
    """Find for each candidate, given best first, the first earlier one with its curve."""
    costs = np.array([candidate.neg_log_likelihood for candidate in candidates])
    order = np.argsort(costs, kind="stable")[: np.isfinite(costs).sum()]
    gaps = np.diff(costs[order]) > 1e-8 + 1e-12 * np.abs(costs[order][1:])
    duplicates: list[Duplicate | None] = [None] * len(candidates)
    for level in np.split(order, np.flatnonzero(gaps) + 1):
        if len(level) > 1:
            distinct: list[_Shape] = []
            for index in np.sort(level).tolist():
                shape = _Shape(index, candidates[index], fitter)
                alike = [other for other in distinct if shape.same_curve(other)]
                family = next((other for other in alike if shape.same_family(other)), None)
                if alike:
                    duplicates[index] = Duplicate((family or alike[0]).index, family is not None)
                if family is None:
                    distinct.append(shape)
    return duplicates


class _Shape:
    """A fitted curve, and the directions in which its parameters can move it.

    Curves are compared up to a factor, which some likelihoods leave free; in any other, an equal likelihood
    has already shown that the factor is 1.
    """

    def __init__(self, index: int, candidate: Candidate, fitter: Fitter) -> None:
        self.index, self._candidate, self._fitter = index, candidate, fitter
        values = np.nan_to_num(curves(candidate.tree, candidate.theta, fitter), posinf=0, neginf=0)
        self.scale = values[np.argmax(np.abs(values) >= 0.7 * np.abs(values).max())] or 1
        self.curve = values / self.scale

    def same_curve(self, other: "_Shape") -> bool:
        return bool(np.abs(self.curve - other.curve).max() < 1e-5)

    @cached_property
    def tangents(self) -> np.ndarray:
        """An orthonormal basis, shape (directions, points)."""
        tree, theta = self._candidate.tree, self._candidate.theta
        errors = np.nan_to_num(self._candidate.errors, posinf=0)
        sizes, factors = np.maximum(magnitude(theta), errors), np.full(len(theta), 1e-5)
        with np.errstate(all="ignore"):
            for _ in range(4):  # The step in a base of 0.999999 must be smaller than most.
                ahead, behind = (
                    curves(tree, theta + sign * np.diag(factors * sizes), self._fitter) for sign in (1, -1)
                )
                moves = (ahead - behind) / self.scale
                is_long = ~(np.abs(moves).max(axis=1) < 1e-2)
                if not is_long.any():
                    break
                factors[is_long] /= 100
            moves = np.nan_to_num(moves / np.linalg.norm(moves, axis=1, keepdims=True), posinf=0, neginf=0)
        _, strengths, basis = np.linalg.svd(moves, full_matrices=False)
        # A parameter that has stopped mattering still tells its function from one without it.
        return basis[(strengths > 1e-6) | (not moves.any(axis=1).all())]

    def same_family(self, other: "_Shape") -> bool:
        if self._candidate.tree == other._candidate.tree:
            return True
        ours, theirs = self.tangents, other.tangents
        return ours.shape == theirs.shape and bool(np.abs(ours - ours @ theirs.T @ theirs).max(initial=0) < 1e-3)
