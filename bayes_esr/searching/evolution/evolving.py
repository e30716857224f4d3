"""The genetic search: breed, fit cheaply, refine the promising, and start afresh when progress stops."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from bayes_esr import limits
from bayes_esr.backend.programs import Shape
from bayes_esr.expressions import Tree, complexity, number_parameters, parameter_names, substitute
from bayes_esr.expressions.editing import branches, parameter, parameter_values, subtrees, value_of, with_values
from bayes_esr.expressions.operators import INTEGER_POWER
from bayes_esr.expressions.rewriting.absorbing import respellings, simplify
from bayes_esr.fitting import Fits
from bayes_esr.fitting.polishing import POLISH_STEPS
from bayes_esr.machine import double_precision, seldom_collecting
from bayes_esr.progress import Progress
from bayes_esr.scoring import Analysis, Candidate
from bayes_esr.searching.evolution.descent import Descent
from bayes_esr.searching.evolution.guidance import Guide, Linearisation
from bayes_esr.searching.evolution.population import Individual, Population
from bayes_esr.searching.evolution.variation import Variation
from bayes_esr.searching.ranking import Ranking
from bayes_esr.searching.refining import Proposal, refine
from bayes_esr.searching.settings import Settings
from bayes_esr.searching.snapping import simplify_leaders, snap_constants
from bayes_esr.searching.strategy import Findings

_MOST_CHILDREN, _FEWEST_CHILDREN = 128, 32  # in a generation
_GENERATION_WORK = 3e5  # the number of children times the work of one evaluation
_FULL_DATA_WORK = 2048  # of one evaluation, up to which children may be fitted on all the data
_FIRST_STEPS, _FURTHER_STEPS, _LAST_STEPS = 8, 40, 1500
_FURTHER = 0.2  # the share of a generation that gets the further steps
_PLACES, _KEPT = 4, 8  # of each size: in the population, and in the record of the whole run
_SPARE_NODES = 4  # by which a parent may exceed the limit, on the way to a shorter child
_PATIENCE = 6  # generations without a real gain, after which the population starts afresh
_GAIN_PER_ROW, _CATCHING_UP = 0.02, 0.1  # a real gain: in nats, and as a share of the distance to the record
_SEEDS = 40  # of each size
_MOST_ROWS, _FEWEST_ROWS, _ROWS_WORK = 40, 10, 2e5
_SNAPPED_SEEDS = 3  # later, only each new leader is snapped
_FINISH = 0.06  # the share of the time that is kept for the exact scores


@dataclass(frozen=True)
class Evolving:
    """The strategy of genetic search. `evolve` describes the fields; `settings` are the exhaustive search's."""

    settings: Settings
    max_complexity: int
    time_limit: float
    generations: int | None = None
    seed: int = 0
    snap: bool = True
    simplify: bool = True

    def search(self, analysis: Analysis, known: Ranking, progress: Progress) -> Findings:
        evolution = Evolution(known, self.settings, analysis, self.max_complexity, self.seed, self.snap, self.simplify)
        return Findings(evolution.run(self.time_limit, self.generations, progress))


class Evolution:
    """Holds the state of one run. `fitted` counts the functions that it has fitted, each of them once."""

    def __init__(
        self,
        ranking: Ranking,
        settings: Settings,
        analysis: Analysis,
        max_complexity: int,
        seed: int,
        snap: bool,
        simplify: bool,
    ) -> None:
        self.ranking, self.settings, self.analysis, self.max_complexity = ranking, settings, analysis, max_complexity
        self.snap, self.simplify, self.random = snap, simplify, Random(seed)
        self.limit = max_complexity + _SPARE_NODES
        self.most_parameters = min(2 * max(2, round(max_complexity / 6.5)), limits.MAX_FORMULA_PARAMETERS)
        fitter = self.analysis.fitter
        # In several variables, a surrogate for so few rows is too coarse to tell a good function from a perfect one.
        self._on_full_data = len(fitter.domain.names) > 1 and fitter.full.work <= _FULL_DATA_WORK
        self.engine = fitter.full if self._on_full_data else fitter.surrogate
        self.descent = Descent(self.engine, Shape(self.most_parameters, self.limit, 4 + self.limit // 12))
        if settings.max_parameters is not None:
            self.most_parameters = min(self.most_parameters, settings.max_parameters)
        self._allowed = {op.name for op in (*settings.operators, INTEGER_POWER)}
        self._generation_size = int(np.clip(_GENERATION_WORK / self.engine.work, _FEWEST_CHILDREN, _MOST_CHILDREN))
        self._seen: dict[int, Individual | None] = {}  # by key; None for one that was never good enough to keep
        self._linearisations: dict[Individual, Linearisation] = {}
        self._exact: dict[Individual, Candidate] = {}
        self._snapped: list[Candidate] = []
        self.population, self.record = Population(_PLACES), Population(_KEPT)
        self.fitted = self.generation = self.restarts = 0
        self._last_gain = (math.inf, 0)  # the population's best score at its last real gain, and the generation then

    @seldom_collecting()
    def run(
        self,
        time_limit: float,
        generations: int | None,
        progress: Progress,
        clock: Callable[[], float] = time.monotonic,
    ) -> list[Candidate]:
        began, shown = clock(), 0
        advance = progress.stage("Evolving", 100)
        with double_precision(), np.errstate(all="ignore"):  # a user's own operator is written in JAX
            self._seed_population()
            done = 0.0
            while done < 1 and self._seeds:
                self._next_generation()
                done = self.generation / generations if generations else (clock() - began) / time_limit + _FINISH
                advance(int(100 * done) - shown)
                shown = int(100 * done)
        progress.stage("Scoring the survivors")
        return self._final_rows()

    def _seed_population(self) -> None:
        """Start from the search's leading functions of every size."""
        ranking, fitter = self.ranking, self.analysis.fitter
        sizes, defined = ranking.column("complexity"), np.isfinite(ranking.scores)
        positions = [i for size in np.unique(sizes) for i in np.flatnonzero((sizes == size) & defined)[:_SEEDS]]
        rows = [ranking.candidate(position) for position in sorted(positions)]
        trees = {tree.key: tree for row in rows[::-1] if self._is_viable(tree := _carrying_values(row))}
        self._nuisance = fitter.round(full=self._on_full_data).nuisance
        self._seeds = self._fit([(tree, self._nuisance) for tree in trees.values()], is_seed=True)
        self.guide = Guide(self.engine.likelihood, fitter.sample, self.settings.operators, self.random)
        self.variation = Variation(self.guide, self.settings.operators, self.random)
        self._record_and_snap(self._seeds)

    def _is_viable(self, tree: Tree) -> bool:
        return (
            tree.size <= self.limit
            and tree.parameters <= self.most_parameters
            and tree.depth <= self.descent.shape.temporaries
            and all(map(self._is_allowed, subtrees(tree)))
        )

    def _is_allowed(self, node: Tree) -> bool:
        if node.operator and branches(node):
            return node.operator.name in self._allowed
        return node.varies or abs(value_of(node)) < 1e200

    def _is_in_library(self, tree: Tree) -> bool:
        """Say whether the exhaustive search has covered the tree: it is short enough, and holds no exact number."""
        is_short = tree.size <= self.settings.max_complexity
        return is_short and all(node.varies or node.parameters for node in subtrees(tree))

    def _next_generation(self) -> None:
        """Make and fit one generation of children, and restart if the population has stopped improving."""
        members = self.population.members()
        self._linearisations = {each: self._linearisations[each] for each in members if each in self._linearisations}
        if self.generation % 2 == 0:
            self.variation.set_donors([each.tree for each in members + self.record.front()])
        children: dict[int, tuple[Tree, np.ndarray]] = {}
        for parent in self.population.parents(3 * self._generation_size, self.random):
            if parent not in self._linearisations:
                self._linearisations[parent] = self.guide.linearise(parent.tree)
            for child in self.variation.children(self._linearisations[parent], self.limit - parent.tree.size):
                tree = simplify(child) if self.simplify else child
                if tree.key in self._seen:
                    if known := self._seen[tree.key]:
                        self.population.admit(known)
                elif self._is_viable(tree) and not self._is_in_library(tree):
                    children.setdefault(tree.key, (tree, parent.nuisance))
            if len(children) >= self._generation_size:
                break
        self._record_and_snap(self._fit(list(children.values())))
        self.generation += 1
        best = min(each.score for each in self.population.front())
        behind = best - min((each.score for each in self.record.front()), default=best)
        if best < self._last_gain[0] - max(1, _GAIN_PER_ROW * self.engine.likelihood.n_data, _CATCHING_UP * behind):
            self._last_gain = (best, self.generation)
        elif self.generation - self._last_gain[1] >= _PATIENCE:
            self._restart()

    def _restart(self) -> None:
        """Begin a new population from a few seeds, joined every third time by the best of all earlier populations."""
        self.restarts += 1
        self.population, self._last_gain = Population(_PLACES), (math.inf, self.generation)
        seeds = self.random.sample(self._seeds, min(len(self._seeds), 4))
        for each in self.record.members() if self.restarts % 3 == 0 else []:
            self.population.admit(each)
        for each in seeds:
            self.population.admit(each)
        if self.restarts % 2 == 0:
            self.variation.redraw_pool()

    def _fit(self, children: Sequence[tuple[Tree, np.ndarray]], is_seed: bool = False) -> list[Individual]:
        """Give every tree a few steps, and more to those nearest to admission. Return the ones worth keeping."""
        if not children:
            return []
        trees = [tree for tree, _ in children]
        counts, sizes = np.array([(tree.parameters, tree.size) for tree in trees]).T
        source, theta = self.descent.encode(trees)
        logarithmic = source.logarithmic(self.engine.alphabet)
        fits = self.descent.run(source, theta, np.array([nuisance for _, nuisance in children]), _FIRST_STEPS)
        thresholds = np.array([self.population.threshold(size) for size in sizes.tolist()])
        leader = min((each.score for each in self.population.front()), default=0)
        behind = (
            self._estimates(fits, counts, logarithmic)
            + 2 * sizes
            - np.where(np.isfinite(thresholds), thresholds, leader)
        )
        index = np.argsort(behind, kind="stable")[: math.ceil(_FURTHER * len(trees))]
        fits.improve(
            index, self.descent.run(source.take(index), fits.theta[index], fits.nuisance[index], _FURTHER_STEPS)
        )
        self.fitted += len(trees)
        kept = []
        for i, (tree, estimate) in enumerate(zip(trees, self._estimates(fits, counts, logarithmic).tolist())):
            self._seen[tree.key] = None
            # The function's own cost is slow to work out, and is seldom under a nat a node.
            if estimate + tree.size < (math.inf if is_seed else self.population.threshold(tree.size)):
                score = estimate + self.analysis.function_prior.tree_cost(number_parameters(tree))
                if is_seed or score < self.population.threshold(tree.size):
                    fitted = with_values(tree, fits.theta[i].tolist())
                    new = self._seen[tree.key] = Individual(
                        fitted, fits.nuisance[i], float(fits.cost[i]), score, is_seed
                    )
                    self.population.admit(new)
                    kept.append(new)
        return kept

    def _estimates(self, fits: Fits, counts: np.ndarray, logarithmic: np.ndarray) -> np.ndarray:
        """Return the scores without the functions' own costs."""
        criterion = self.analysis.criterion
        return np.nan_to_num(
            criterion.weight * fits.cost + criterion.estimate(fits, counts, logarithmic), nan=np.inf, posinf=np.inf
        )

    def _record_and_snap(self, newcomers: Sequence[Individual]) -> None:
        """Record those within the limit, and look for exact constants in the leader."""
        entered = [each for each in newcomers if each.tree.size <= self.max_complexity and self.record.admit(each)]
        leaders = self.record.members()[: _SNAPPED_SEEDS if any(each.is_seed for each in entered) else 1]
        if leaders:
            self.guide.follow(leaders[0].tree)
        # A leader that is overtaken within a generation would not repay its exact fit.
        settled = [each for each in leaders if each not in self._exact and (each.is_seed or each not in entered)]
        if self.snap and (fresh := [each for each in settled if each.tree.parameters]):
            rows = snap_constants(self._scored(fresh), self.analysis, simplify=False)
            self._snapped += rows
            trees = {tree.key: tree for row in rows if (tree := _carrying_values(row)).key not in self._seen}
            for each in self._fit([(tree, fresh[0].nuisance) for tree in trees.values() if self._is_viable(tree)]):
                if each.tree.size <= self.max_complexity:
                    self.record.admit(each)

    def _scored(self, individuals: Sequence[Individual], steps: int = POLISH_STEPS) -> list[Candidate]:
        """Return their rows, polished on all the data and in their cheapest spellings, best first."""
        new = [each for each in individuals if each not in self._exact]
        if new:
            prior = self.analysis.function_prior
            options = [[each.tree, *filter(self._is_viable, respellings(each.tree))] for each in new]
            trees = [
                min(spellings, key=lambda tree: round(prior.tree_cost(number_parameters(tree)), 9))
                for spellings in options
            ]
            nuisance = np.array([each.nuisance for each in new])
            nuisance = nuisance if self._on_full_data else self.analysis.fitter.full_nuisance(nuisance)
            starts = [np.array(parameter_values(tree)) for tree in trees]
            optima = refine(
                list(map(Proposal, map(number_parameters, trees), starts, nuisance)), self.analysis, steps=steps
            )
            self._exact.update(zip(new, self.analysis.score(optima, "evolved")))
        return sorted((self._exact[each] for each in individuals), key=lambda row: row.score)

    def _final_rows(self) -> list[Candidate]:
        """Return the new rows: the leaders, the best of each size, and their snapped forms."""
        count = int(np.clip(_ROWS_WORK / self.analysis.fitter.full.work, _FEWEST_ROWS, _MOST_ROWS))
        chosen = dict.fromkeys([*self.record.members()[:count], *self.record.front()])
        # Long functions lie in curved valleys, along which the leaders are given time to travel.
        self._scored([each for each in chosen if not each.is_seed][:_FEWEST_ROWS], _LAST_STEPS)
        rows = [row for row in self._scored([each for each in chosen if not each.is_seed]) if math.isfinite(row.score)]
        snapped = self._snapped + (
            snap_constants(rows[:_FEWEST_ROWS], self.analysis, simplify=False) if self.snap else []
        )
        snapped = sorted({row.tree: row for row in snapped}.values(), key=lambda row: row.score)
        if self.simplify:
            snapped = simplify_leaders(snapped, self.analysis, rows[0].score if rows else math.inf)
        within = [row for row in snapped if complexity(row.tree) <= self.max_complexity]
        return rows + [replace(row, origin="evolved") for row in within]


def _carrying_values(row: Candidate) -> Tree:
    """Return the row's tree, with its fitted values in its parameters."""
    return substitute(row.tree, dict(zip(parameter_names(row.tree), map(parameter, row.theta.tolist()))))
