"""The one scorer: from fits to rows."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from bayes_esr.expressions import Alphabet, Call, Operator, Tree, nodes, parameter_names
from bayes_esr.expressions.operators import NEGATE, check_constants
from bayes_esr.expressions.overflow import is_right_to_rounding
from bayes_esr.fitting import fitter_for
from bayes_esr.fitting.optimiser import LARGEST
from bayes_esr.fitting.optimum import Optimum
from bayes_esr.fitting.restarts import fit_from
from bayes_esr.fitting.schedule import Schedule
from bayes_esr.fitting.uncertainty import Uncertainty, uncertainties
from bayes_esr.likelihoods import Likelihood
from bayes_esr.likelihoods.nuisance import checked_prior
from bayes_esr.scoring.candidate import Candidate, Origin
from bayes_esr.scoring.criteria import Criterion, DescriptionLength, FractionalBayesFactor, PublishedDescriptionLength
from bayes_esr.scoring.laplace import laplace_for
from bayes_esr.scoring.parameter_priors import AS_WRITTEN
from bayes_esr.scoring.priors import FunctionPrior, NodeCount

# Each is made from the likelihood and the parameters' prior.
CRITERIA: dict[str, Callable[[Likelihood, Any], Criterion]] = {
    "mdl": lambda likelihood, prior: DescriptionLength(),
    "laplace": lambda likelihood, prior: laplace_for(prior),
    "fbf": lambda likelihood, prior: FractionalBayesFactor(likelihood),
    "esr": lambda likelihood, prior: PublishedDescriptionLength(),
}
_STILL_FALLING = 1e-4  # nats in one step


class Scorer:
    """Scores fits under one likelihood, criterion and pair of priors.

    `operators` are those that the trees may hold, beside `core` and integer powers. In a search they also
    set the function prior's symbols. `constants` are the user's named numbers.

    Attributes:
        most_parameters: where the noise is fitted, one fewer than the measurements. A function that can pass
            through them all says nothing about the noise, and has no score.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        operators: tuple[Operator, ...],
        criterion: str = "mdl",
        function_prior: FunctionPrior | None = None,
        parameter_prior: Any = None,
        schedule: Schedule | None = None,
        in_search: bool = True,
        constants: Mapping[str, float] | None = None,
    ) -> None:
        if function_prior is not None and not isinstance(function_prior, FunctionPrior):
            raise ValueError(f"function_prior must be None, for the node count, or Katz(...), got {function_prior!r}.")
        if not isinstance(criterion, str) or criterion not in CRITERIA:
            raise ValueError(f"criterion must be one of {', '.join(CRITERIA)}, got {criterion!r}.")
        if parameter_prior is not None and not (isinstance(parameter_prior, str) and parameter_prior == AS_WRITTEN):
            parameter_prior = checked_prior("parameter_prior", parameter_prior)
        self.fitter, self.schedule = fitter_for(likelihood, operators), schedule or Schedule()
        self.likelihood, self.operators, self.parameter_prior = likelihood, operators, parameter_prior
        self.constants = check_constants(constants, likelihood.variables)
        self.laplace = laplace_for(parameter_prior)  # The samplers use its prior under any criterion.
        self.criterion = CRITERIA[criterion](likelihood, parameter_prior)
        self.given_prior = function_prior or NodeCount()
        self.function_prior = self.given_prior.within(
            Alphabet(likelihood.variables, operators if in_search else ()), self.constants
        )
        fits_noise = any(spec.logarithmic and spec.measurement is None for spec in likelihood.nuisance.values())
        self.most_parameters = likelihood.n_data - 1 if fits_noise and likelihood.counts_its_data else math.inf

    def including(self, trees: Sequence[Tree]) -> "Scorer":
        """Return the same scorer, able to fit these trees whatever their operators."""
        scorer = copy(self)
        used = [node.operator for tree in trees for node in nodes(tree) if isinstance(node, Call)]
        if any(op not in self.fitter.alphabet.operators and op is not NEGATE for op in used):
            scorer.fitter = fitter_for(self.likelihood, [*self.fitter.alphabet.operators, *used])
        return scorer

    def exact(self, candidate: Candidate) -> Candidate:
        """Return the candidate itself if it was refined, and otherwise its function polished on all the data."""
        if candidate.refined:
            return candidate
        return self.score(fit_from(self.fitter, [candidate.tree], [candidate.theta]), candidate.origin)[0]

    def score(self, optima: Sequence[Optimum], origin: Origin = "typed") -> list[Candidate]:
        """Return a row for each fit. Its score is finite unless its status is "undefined"."""
        sound = {i: self.criterion.preferred_mirror(each) for i, each in enumerate(optima) if _is_sound(each)}
        fits = list(sound.values())
        spreads = uncertainties(fits)
        rows = dict(zip(sound, zip(fits, spreads, self.criterion.costs(fits, spreads))))
        return [
            self._row(*rows[i], origin) if i in rows else self.undefined(each.tree, origin)
            for i, each in enumerate(optima)
        ]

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


def _is_sound(optimum: Optimum) -> bool:
    """Say whether a fit is defined, and owes nothing to overflow."""
    values = dict(zip(parameter_names(optimum.tree), optimum.theta))
    return optimum.is_defined and is_right_to_rounding(optimum.tree, values | optimum.fitter.extremes)
