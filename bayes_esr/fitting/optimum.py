"""A polished fit, read as a statement about its parameters."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from bayes_esr.expressions import Tree, evaluate, parameter_names
from bayes_esr.expressions.elementary import magnitude
from bayes_esr.fitting import Fitter, curvature
from bayes_esr.fitting.kernels import NORMAL_PENALTY, Penalty, Polished

_MOST_MIRRORED = 8  # parameters
POLISH_STEPS = 150


@dataclass(frozen=True)
class Optimum:
    """Curvatures here are per relative change of each parameter, and per unit of each nuisance's coordinate."""

    tree: Tree
    fit: Polished
    fitter: Fitter

    @property
    def count(self) -> int:
        return len(self.fit.penalty_curvature)

    @property
    def theta(self) -> np.ndarray:
        return self.fit.position[: self.count]

    @cached_property
    def is_defined(self) -> bool:
        return math.isfinite(self.fit.cost + self.fit.hessian[: self.count, : self.count].trace())

    @cached_property
    def coordinates(self) -> dict[str, float]:
        """Of the nuisances."""
        return dict(zip(self.fitter.likelihood.nuisance, self.fit.position[self.count :].tolist()))

    @property
    def nuisance(self) -> dict[str, float]:
        specs = self.fitter.likelihood.nuisance
        return {name: float(np.exp(u)) if specs[name].logarithmic else u for name, u in self.coordinates.items()}

    @cached_property
    def loose(self) -> list[str]:
        """The nuisances that are not at a bound. The others are held there, and left out of the Hessian."""
        bounds = {name: spec.bounds for name, spec in self.fitter.likelihood.nuisance.items()}
        return [n for n, u in self.coordinates.items() if all(abs(u - bound) > 1e-12 * abs(u) for bound in bounds[n])]

    def _without_held(self, matrix: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
        kept = [True] * self.count + [name in self.loose for name in names]
        return matrix if all(kept) else matrix[np.ix_(kept, kept)]

    @cached_property
    def hessian(self) -> np.ndarray:
        """Of the parameters and the loose nuisances."""
        return self._without_held(self.fit.hessian, tuple(self.coordinates))

    @cached_property
    def information(self) -> np.ndarray:
        """Of the parameters, while the nuisances follow."""
        return curvature.marginalise(self.hessian, self.count)

    @cached_property
    def gauss_newton(self) -> np.ndarray:
        """The Gauss-Newton matrix, likewise without the nuisances that are held."""
        return self._without_held(self.fit.gauss_newton, self.fitter.full.objective.free)

    @cached_property
    def mirrors(self) -> np.ndarray:
        """The patterns of signs on the parameters that leave the curve exactly as it is, all ones first."""
        if not 0 < self.count <= _MOST_MIRRORED:
            return np.ones((1, self.count))
        signs = np.array(list(product((1.0, -1.0), repeat=self.count)))
        drawn = curves(self.tree, signs * self.theta, self.fitter)
        same = (drawn == drawn[0]).all(axis=1)
        same[0] = True
        return signs[same]

    def mirrored(self, signs: np.ndarray) -> "Optimum":
        """The same fit at one of its `mirrors`."""
        if (signs > 0).all():
            return self
        every, free = (np.pad(signs, (0, len(m) - self.count), constant_values=1) for m in self.fit[2:4])
        hessian, gauss_newton = (
            self.fit.hessian * np.outer(every, every),
            self.fit.gauss_newton * np.outer(free, free),
        )
        fit = self.fit._replace(position=self.fit.position * every, hessian=hessian, gauss_newton=gauss_newton)
        return Optimum(self.tree, fit, self.fitter)


class Spread(NamedTuple):
    """How well the data fix a fit's parameters. It `is_regular` if they fix every one."""

    is_regular: bool
    errors: np.ndarray
    covariance: np.ndarray


def spreads(optima: Sequence[Optimum]) -> list[Spread]:
    """Those of one size are worked out together, which is many times quicker.

    Away from the very optimum the exact Hessian of a redundant pair is only nearly singular, so the
    Gauss-Newton matrix, which is singular to rounding error, is tested too.
    """
    groups = defaultdict(list)
    found: dict[int, Spread] = {}
    for index, each in enumerate(optima):
        groups[each.count, len(each.gauss_newton)].append(
            (index, each.information, each.gauss_newton, magnitude(each.theta))
        )
    for (count, _), group in groups.items():
        rows, information, gauss_newton, units = map(np.array, zip(*group))
        is_regular = (
            (gauss_newton.diagonal(0, 1, 2)[:, :count] != 0).all(axis=1)
            & (information.diagonal(0, 1, 2) > 0).all(axis=1)
            & curvature.has_full_rank(gauss_newton)
            & curvature.is_definite(information, rounding=1e-16)
        )
        parts = is_regular.tolist(), *curvature.errors_and_covariance(information, is_regular, units)
        found.update(zip(rows.tolist(), map(Spread, *parts)))
    return [found[index] for index in range(len(optima))]


def polish_trees(
    fitter: Fitter,
    trees: Sequence[Tree],
    starts: Sequence[np.ndarray],
    nuisance: np.ndarray,
    steps: int = POLISH_STEPS,
    widths: Sequence[np.ndarray] | None = None,
    penalty: Penalty = NORMAL_PENALTY,
    additive: bool = False,
) -> list[Optimum]:
    """The optimum on all the data that lies nearest each start. See `Engine.polish`."""
    if not trees:
        return []
    prior_widths = None if widths is None else stacked(widths, np.inf)
    fits = fitter.full.polish(
        fitter.source(trees), stacked(starts, 1), nuisance, steps, prior_widths, penalty, additive
    )
    return [Optimum(tree, fit, fitter) for tree, fit in zip(trees, fits)]


def stacked(vectors: Sequence[np.ndarray], fill: float) -> np.ndarray:
    """Vectors of different lengths as the rows of one array."""
    table = np.full((len(vectors), max(map(len, vectors), default=0)), fill, float)
    for row, vector in zip(table, vectors):
        row[: len(vector)] = vector
    return table


def curves(tree: Tree, theta: np.ndarray, fitter: Fitter) -> np.ndarray:
    """The function at a sample of the data's points, for parameters of shape (..., parameters)."""
    values = dict(zip(fitter.domain.names, fitter.sample.T))
    values.update(zip(parameter_names(tree), np.moveaxis(theta, -1, 0)[..., None]))
    return np.broadcast_to(evaluate(tree, values), (*theta.shape[:-1], len(fitter.sample)))
