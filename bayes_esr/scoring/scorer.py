"""The one scorer: from trees to scored fits."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from bayes_esr.expressions import Alphabet, Call, Operator, Tree, complexity, nodes, parameter_names
from bayes_esr.expressions.operators import NEGATE, check_constants
from bayes_esr.fitting import fitter_for
from bayes_esr.fitting.engine import Round
from bayes_esr.fitting.optimum import POLISH_STEPS, Optimum, Spread, polish_trees, spreads, stacked
from bayes_esr.likelihoods import Likelihood
from bayes_esr.scoring.criteria import Criterion, DescriptionLength, FractionalBayesFactor
from bayes_esr.scoring.laplace import Laplace
from bayes_esr.scoring.priors import FunctionPrior, NodeCount

CRITERIA = ("mdl", "laplace", "fbf")
Status = Literal["ok", "singular", "duplicate", "screened", "undefined"]
_THOROUGH_HEATS, _THOROUGH_STEPS = 6, 3000
RUGGED_GAIN = 0.1  # nats gained on all the data, which show that they hold optima that the stand-in lacks
_RUGGED_STREAMS = 4
_MOST_CHALLENGED = 20_000  # work of one evaluation, beyond which a race on all the data takes too long
Origin = Literal["exhaustive", "snapped", "evolved", "typed"]


@dataclass(frozen=True)
class Candidate:
    """A function with its best parameters and its score. Plain data.

    Attributes:
        theta: in the order of `parameter_names(tree)`.
        refined: fitted on all the data with an exact Hessian, rather than only screened.
        head: its class in the library, if it is the row of one.
        shorter: the shortest spelling met of the same fitted function, if that has fewer nodes.
    """

    tree: Tree
    theta: np.ndarray
    errors: np.ndarray
    covariance: np.ndarray
    neg_log_likelihood: float
    function_cost: float
    parameter_cost: float
    score: float
    status: Status
    nuisance: dict[str, float] = field(default_factory=dict)
    origin: Origin = "typed"
    refined: bool = True
    head: int | None = None
    shorter: "Candidate | None" = None

    def standing_for(self, spellings: Iterable["Candidate"]) -> "Candidate":
        """This row, with a note of the shortest of these other spellings of its fitted function."""
        every = (each.shorter or each for each in (self, *spellings))
        shortest = min(every, key=lambda each: (complexity(each.tree), each.score))
        is_shorter = complexity(shortest.tree) < complexity(self.tree)
        return replace(self, shorter=replace(shortest, head=None)) if is_shorter else self


def make_criterion(name: str, parameter_prior: Any, n_data: int) -> Criterion:
    if name not in CRITERIA:
        raise ValueError(f"criterion must be one of {', '.join(CRITERIA)}, got {name!r}.")
    laplace = Laplace(parameter_prior)  # checks the prior, which the samplers use under any criterion
    return {"mdl": DescriptionLength(), "laplace": laplace, "fbf": FractionalBayesFactor(n_data)}[name]


class Scorer:
    """Fits and scores trees under one likelihood, criterion and pair of priors.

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
        seed: int = 0,
        in_search: bool = True,
        constants: Mapping[str, float] | None = None,
    ) -> None:
        if function_prior is not None and not isinstance(function_prior, FunctionPrior):
            raise ValueError(f"function_prior must be None, for the node count, or Katz(...), got {function_prior!r}.")
        self.fitter = fitter_for(likelihood, operators)
        self.likelihood, self.operators, self.parameter_prior, self.seed = (
            likelihood,
            operators,
            parameter_prior,
            seed,
        )
        self.constants = check_constants(constants, likelihood.variables)
        self.criterion = make_criterion(criterion, parameter_prior, likelihood.n_data)
        self.given_prior = function_prior or NodeCount()
        self.function_prior = self.given_prior.within(
            Alphabet(likelihood.variables, operators if in_search else ()), self.constants
        )

    def including(self, trees: Sequence[Tree]) -> "Scorer":
        """The same scorer, able to fit these trees whatever their operators."""
        scorer = copy(self)
        used = [node.operator for tree in trees for node in nodes(tree) if isinstance(node, Call)]
        if any(op not in self.fitter.alphabet.operators and op is not NEGATE for op in used):
            scorer.fitter = fitter_for(self.likelihood, [*self.fitter.alphabet.operators, *used])
        return scorer

    def fit(
        self,
        trees: Sequence[Tree],
        starts: Sequence[np.ndarray | None] | None = None,
        rounds: int = 2,
        steps: int = POLISH_STEPS,
        stream: int = 0,
    ) -> list[Optimum]:
        """The best fit of each tree on all the data: races from fresh starts, then a polish.

        `starts`, where given, race too. With no `rounds` they are only polished. Another `stream` has
        other random starts.
        """
        if not trees:
            return []
        fitter, counts = self.fitter, [len(parameter_names(tree)) for tree in trees]
        given = [
            np.full(count, np.nan) if start is None else start
            for start, count in zip(starts or [None] * len(trees), counts)
        ]
        source, theta = fitter.source(trees), stacked(given, 1)
        nuisance = np.tile(fitter.round(full=True).nuisance, (len(trees), 1))
        if rounds:
            fits = fitter.multistart(source, (self.seed, 1, stream), rounds, theta)
            theta, nuisance = fits.theta, fitter.full_nuisance(fits.nuisance)
        return self.polish(trees, [row[:count] for row, count in zip(theta, counts)], nuisance, steps)

    def polish(
        self,
        trees: Sequence[Tree],
        starts: Sequence[np.ndarray],
        nuisance: np.ndarray,
        steps: int = POLISH_STEPS,
    ) -> list[Optimum]:
        return polish_trees(self.fitter, trees, starts, nuisance, steps)

    def challenge(
        self, optima: Sequence[Optimum], rounds: int, steps: int = POLISH_STEPS, stream: int = 0
    ) -> list[Optimum]:
        """Races afresh on all the data, which has optima that a stand-in smooths away. Each fit stays or improves.

        The old fit stays out of the race: on rugged ground, a better basin would lose to it before reaching its floor.
        """
        numbers = range(stream * rounds, (stream + 1) * rounds)
        fresh = self._raced(optima, [self.fitter.round(self.seed, 2, n, full=True) for n in numbers], steps)
        both = self.hop([*optima, *fresh], rounds, steps)
        return list(map(_better, both[: len(optima)], both[len(optima) :]))

    def hop(self, optima: Sequence[Optimum], rounds: int, steps: int = POLISH_STEPS) -> list[Optimum]:
        """Races from starts close around each fit, to find better neighbours of a local optimum."""
        local = [self.fitter.round(self.seed, 3, n, full=True)._replace(is_local=True) for n in range(rounds)]
        return list(map(_better, optima, self._raced(optima, local, steps)))

    def _raced(self, optima: Sequence[Optimum], rounds: Sequence[Round], steps: int) -> list[Optimum]:
        fitter, trees = self.fitter, [each.tree for each in optima]
        if not optima or fitter.full.work > _MOST_CHALLENGED:
            return list(optima)
        source = fitter.source(trees)
        theta = stacked([each.theta * (1 if each.is_defined and rounds[0].is_local else np.nan) for each in optima], 1)
        for round_ in rounds:
            fits = fitter.full.multistart(source, round_, theta)
            theta = fits.incumbents()
        return self.polish(trees, [row[: each.count] for row, each in zip(fits.theta, optima)], fits.nuisance, steps)

    def exact(self, candidate: Candidate) -> Candidate:
        """The candidate itself if it was refined, and otherwise its function polished on all the data."""
        if candidate.refined:
            return candidate
        return self.score(self.fit([candidate.tree], [candidate.theta], rounds=0), candidate.origin)[0]

    def fit_thoroughly(self, tree: Tree, start: np.ndarray | None = None) -> Candidate:
        """One function, with a budget that a search could not give to each. A `start` is only polished."""
        if start is None:
            # Separate races, since one winner that drifts off to infinity would lead every later round astray.
            runs = range(max(1, 2 * len(parameter_names(tree))))
            optima = [self.fit([tree], rounds=_THOROUGH_HEATS, steps=_THOROUGH_STEPS, stream=run)[0] for run in runs]
        else:
            polish = partial(polish_trees, self.fitter, [tree], [start], self.fitter.round(full=True).nuisance[None])
            optima = [polish(_THOROUGH_STEPS, additive=additive)[0] for additive in (False, True)]
        best = min(optima, key=lambda each: each.fit.cost if each.is_defined else math.inf)
        if start is not None:
            return self.score([best])[0]
        if not self.fitter.has_surrogate:
            return self.score(self.hop([best], _THOROUGH_HEATS, _THOROUGH_STEPS))[0]
        found = self.challenge([best], _THOROUGH_HEATS, _THOROUGH_STEPS)
        is_rugged = found[0].fit.cost < best.fit.cost - RUGGED_GAIN
        for stream in range(1, _RUGGED_STREAMS if is_rugged else 0):
            found = self.challenge(found, _THOROUGH_HEATS, _THOROUGH_STEPS, stream)
        return self.score(found)[0]

    def score(self, optima: Sequence[Optimum], origin: Origin = "typed") -> list[Candidate]:
        """Of a fit's mirror images, the one with the most positive parameters is shown."""
        shown = [
            each.mirrored(each.mirrors[np.argmax((each.mirrors * each.theta > 0).sum(axis=1))])
            if (each.theta < 0).any()
            else each
            for each in optima
        ]
        costed = self.criterion.costs([each for each in shown if each.is_defined], self.fitter)
        rows = (self._row(*pair, spread, origin) for pair, spread in zip(costed, spreads([fit for _, fit in costed])))
        return [next(rows) if each.is_defined else self._undefined(each, origin) for each in shown]

    def _row(self, parameter_cost: float, optimum: Optimum, spread: Spread, origin: Origin) -> Candidate:
        function_cost = self.function_prior.tree_cost(optimum.tree)
        score = self.criterion.weight * optimum.fit.cost + function_cost + parameter_cost
        costs = (optimum.fit.cost, function_cost, parameter_cost, score)
        status: Status = "ok" if spread.is_regular else "singular"
        fit = (optimum.theta, spread.errors, spread.covariance)
        return Candidate(optimum.tree, *fit, *costs, status, optimum.nuisance, origin)

    def _undefined(self, optimum: Optimum, origin: Origin) -> Candidate:
        tree, unknown = optimum.tree, optimum.theta * np.nan
        costs = (math.inf, self.function_prior.tree_cost(tree), math.nan, math.inf)
        return Candidate(tree, unknown, unknown, np.outer(unknown, unknown), *costs, "undefined", origin=origin)


def _better(old: Optimum, new: Optimum) -> Optimum:
    return new if new.is_defined and not new.fit.cost >= old.fit.cost - 1e-6 else old
