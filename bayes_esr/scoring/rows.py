"""Scoring, as a pure function from fits to rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayes_esr.expressions import Tree, evaluate, parameter_names
from bayes_esr.expressions.overflow import is_right_to_rounding
from bayes_esr.fitting.optimiser import LARGEST
from bayes_esr.fitting.optimum import Optimum
from bayes_esr.fitting.uncertainty import Uncertainty
from bayes_esr.scoring.candidate import Candidate, Origin
from bayes_esr.scoring.criteria import Criterion
from bayes_esr.scoring.priors import FunctionPrior

_LARGEST_CURVE = 1e100
_STILL_FALLING = 1e-4  # nats in one step


def is_sound(optimum: Optimum) -> bool:
    """Say whether a fit is defined, and owes nothing to overflow.

    Where the data do not show f itself, the likelihood may divide by it, and JAX's derivatives of a quotient hold the
    divisor's square and cube. A curve whose size is beyond their range would lose its curvature, and so its cost.
    """
    values = dict(zip(parameter_names(optimum.tree), optimum.theta)) | optimum.fitter.extremes
    if not (optimum.is_defined and is_right_to_rounding(optimum.tree, values)):
        return False
    if optimum.fitter.shows_the_function or not optimum.count:
        return True
    size = np.abs(np.nan_to_num(evaluate(optimum.tree, values), posinf=0, neginf=0)).max()
    return bool(size == 0 or 1 / _LARGEST_CURVE < size < _LARGEST_CURVE)


@dataclass(frozen=True)
class Scoring:
    """A criterion and a function prior.

    Attributes:
        most_parameters: where the noise is fitted, one fewer than the measurements. A function that can pass
            through them all says nothing about the noise, and has no score.
    """

    criterion: Criterion
    function_prior: FunctionPrior
    most_parameters: float = math.inf

    def rows(
        self, optima: Sequence[Optimum], spreads: Sequence[Uncertainty], modes: Sequence[Optimum], origin: Origin
    ) -> list[Candidate]:
        """Return a row for each sound fit. `Criterion.costs` describes the arguments."""
        costs = self.criterion.costs(optima, spreads, modes)
        return [self._row(*each, origin) for each in zip(optima, spreads, costs)]

    def _row(self, optimum: Optimum, spread: Uncertainty, parameter_cost: float, origin: Origin) -> Candidate:
        function_cost, theta = self.function_prior.tree_cost(optimum.tree), optimum.theta
        has_score = math.isfinite(parameter_cost) and optimum.count <= self.most_parameters
        score = self.criterion.weight * optimum.fit.cost + function_cost + parameter_cost
        is_at_limit = any(not 2 / LARGEST < abs(value) < LARGEST / 2 for value in theta.tolist() if value)
        return Candidate(
            optimum.tree,
            *(theta, spread.errors, spread.covariance, spread.axes),
            neg_log_likelihood=optimum.fit.cost,
            function_cost=function_cost,
            parameter_cost=parameter_cost if has_score else math.inf,
            score=score if has_score else math.inf,
            status="undefined" if not has_score else "ok" if spread.is_regular else "singular",
            nuisance=optimum.nuisance,
            origin=origin,
            converged=optimum.fit.decrease < _STILL_FALLING and not is_at_limit,
        )

    def undefined(self, tree: Tree, origin: Origin) -> Candidate:
        """Return the row of a function for which no parameters were found that give a finite likelihood."""
        vector = np.full(len(parameter_names(tree)), np.nan)
        matrix, costs = np.outer(vector, vector), (math.inf, self.function_prior.tree_cost(tree), math.nan, math.inf)
        return Candidate(tree, vector, vector, matrix, matrix, *costs, "undefined", origin=origin)
