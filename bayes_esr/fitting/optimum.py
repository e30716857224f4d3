"""A polished fit, read as a statement about its parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from bayes_esr.expressions import Tree, evaluate, parameter_names
from bayes_esr.fitting import Fitter
from bayes_esr.fitting.kernels import Polished

_MOST_MIRRORED = 8  # parameters


@dataclass(frozen=True)
class Optimum:
    """The best fit of a tree. Its curvatures are in the coordinates that `Polished` describes."""

    tree: Tree
    fit: Polished
    fitter: Fitter

    @property
    def count(self) -> int:
        return len(self.fit.penalty_curvature)

    @property
    def theta(self) -> np.ndarray:
        return self.fit.position[: self.count]

    @property
    def free_nuisance(self) -> list[float]:
        """The coordinates of the nuisances that the optimiser moves."""
        return [self.coordinates[name] for name in self.fitter.full.objective.free]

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
        """Return the same fit at one of its `mirrors`."""
        if (signs > 0).all():
            return self
        position = np.concatenate([signs * self.theta, self.fit.position[self.count :]])
        fit = self.fit._replace(position=position, basis=signs[:, None] * self.fit.basis)
        return Optimum(self.tree, fit, self.fitter)


def better(old: Optimum, new: Optimum) -> Optimum:
    """Return the new fit if it lowers the cost by more than rounding error, and otherwise the old one."""
    return new if new.is_defined and not (old.is_defined and new.fit.cost >= old.fit.cost - 1e-6) else old


def stacked(vectors: Sequence[np.ndarray], fill: float) -> np.ndarray:
    """Stack vectors of different lengths as the rows of one array."""
    table = np.full((len(vectors), max(map(len, vectors), default=0)), fill, float)
    for row, vector in zip(table, vectors):
        row[: len(vector)] = vector
    return table


def curves(tree: Tree, theta: np.ndarray, fitter: Fitter) -> np.ndarray:
    """Evaluate the function at a sample of the data's points, for parameters of shape (..., parameters)."""
    values = dict(zip(fitter.domain.names, fitter.sample.T))
    values.update(zip(parameter_names(tree), np.moveaxis(theta, -1, 0)[..., None]))
    return np.broadcast_to(evaluate(tree, values), (*theta.shape[:-1], len(fitter.sample)))
