"""The question that a search or a fit answers: a likelihood, a way of scoring, and a schedule of starts."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from bayes_esr.expressions import Alphabet, Call, Domain, Operator, Tree, nodes
from bayes_esr.expressions.operators import NEGATE, check_constants
from bayes_esr.fitting import fitter_for
from bayes_esr.fitting.optimum import Optimum
from bayes_esr.fitting.polishing import descend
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
from bayes_esr.scoring.rows import Scoring, is_sound

# Each is made from the likelihood and the parameters' prior.
CRITERIA: dict[str, Callable[[Likelihood, Any], Criterion]] = {
    "mdl": lambda likelihood, prior: DescriptionLength(),
    "laplace": lambda likelihood, prior: laplace_for(prior),
    "fbf": lambda likelihood, prior: FractionalBayesFactor(likelihood),
    "esr": lambda likelihood, prior: PublishedDescriptionLength(),
}


class Analysis:
    """Holds what every part of one search shares: the likelihood's `fitter`, the `scoring` and the `schedule`.

    `operators` are those that the trees may hold, beside `core` and integer powers. In a search they also
    set the function prior's symbols. `constants` are the user's named numbers.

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
        self.criterion, self.given_prior = (
            CRITERIA[criterion](likelihood, parameter_prior),
            function_prior or NodeCount(),
        )
        self.function_prior = self.given_prior.within(
            Alphabet(likelihood.variables, operators if in_search else ()), self.constants
        )
        fits_noise = any(spec.logarithmic and spec.measurement is None for spec in likelihood.nuisance.values())
        most_parameters = likelihood.n_data - 1 if fits_noise and likelihood.counts_its_data else math.inf
        self.scoring = Scoring(self.criterion, self.function_prior, most_parameters)

    @property
    def domain(self) -> Domain:
        return self.fitter.domain

    def including(self, trees: Sequence[Tree]) -> "Analysis":
        """Return the same analysis, able to fit these trees whatever their operators."""
        analysis = copy(self)
        used = [node.operator for tree in trees for node in nodes(tree) if isinstance(node, Call)]
        if any(op not in self.fitter.alphabet.operators and op is not NEGATE for op in used):
            analysis.fitter = fitter_for(self.likelihood, [*self.fitter.alphabet.operators, *used])
        return analysis

    def exact(self, candidate: Candidate) -> Candidate:
        """Return the candidate itself if it was refined, and otherwise its function polished on all the data."""
        if candidate.refined:
            return candidate
        return self.score(fit_from(self.fitter, [candidate.tree], [candidate.theta]), candidate.origin)[0]

    def score(self, optima: Sequence[Optimum], origin: Origin = "typed") -> list[Candidate]:
        """Return a row for each fit. Its score is finite unless its status is "undefined"."""
        sound = {i: self.criterion.preferred_mirror(each) for i, each in enumerate(optima) if is_sound(each)}
        fits = list(sound.values())
        spreads = uncertainties(fits)
        rows = dict(zip(sound, self.scoring.rows(fits, spreads, self.modes(fits, spreads, self.criterion), origin)))
        return [rows.get(i) or self.scoring.undefined(each.tree, origin) for i, each in enumerate(optima)]

    def modes(self, optima: list[Optimum], spreads: Sequence[Uncertainty], criterion: Criterion) -> list[Optimum]:
        """Return the posterior's maximum near each fit if the criterion needs it, and otherwise the fits themselves."""
        prior = criterion.prior
        if prior is None:
            return optima
        trees, starts = [each.tree for each in optima], [prior.inside(each.theta) for each in optima]
        widths = [prior.widths(each.theta, spread.errors) for each, spread in zip(optima, spreads)]
        nuisance = np.array([each.free_nuisance for each in optima])
        return descend(self.fitter, trees, starts, nuisance, widths=widths, penalty=prior.penalty)
