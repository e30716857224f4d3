"""The genetic search: breed, fit cheaply, refine the promising, and start afresh when progress stops."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random

import jax
import numpy as np

from bayes_esr import limits
from bayes_esr.backend.programs import Shape
from bayes_esr.expressions import complexity
from bayes_esr.expressions.operators import INTEGER_POWER
from bayes_esr.fitting import Fits
from bayes_esr.fitting.polishing import POLISH_STEPS
from bayes_esr.machine import seldom_collecting
from bayes_esr.progress import Progress
from bayes_esr.scoring import Candidate, Scorer
from bayes_esr.searching.evolution.algebra import respellings, simplify
from bayes_esr.searching.evolution.descent import Descent
from bayes_esr.searching.evolution.genes import Gene, from_tree, postfix, to_tree, values, with_values
from bayes_esr.searching.evolution.guidance import Anatomy, Guide
from bayes_esr.searching.evolution.population import Individual, Population
from bayes_esr.searching.evolution.variation import Variation
from bayes_esr.searching.ranking import Ranking
from bayes_esr.searching.refining import Proposal, refine
from bayes_esr.searching.settings import Settings
from bayes_esr.searching.snapping import simplify_leaders, snap_constants
from bayes_esr.searching.strategy import Findings

_BROOD, _FEWEST_BROOD, _BROOD_WORK = 128, 32, 3e5  # children in a generation; the last times the work of one evaluation
_WHOLE_WORK = 2048  # of one evaluation, up to which children may be fitted on all the data
_FIRST_STEPS, _FURTHER_STEPS, _LAST_STEPS = 8, 40, 1500
_FURTHER = 0.2  # the share of a brood that gets the further steps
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

    def search(self, scorer: Scorer, known: Ranking, progress: Progress) -> Findings:
        evolution = Evolution(known, self.settings, scorer, self.max_complexity, self.seed, self.snap, self.simplify)
        return Findings(evolution.run(self.time_limit, self.generations, progress))


class Evolution:
    """One run. `fitted` counts the functions that it has fitted, each of them once."""

    def __init__(
        self,
        ranking: Ranking,
        settings: Settings,
        scorer: Scorer,
        max_complexity: int,
        seed: int,
        snap: bool,
        simplify: bool,
    ) -> None:
        self.ranking, self.settings, self.scorer, self.max_complexity = ranking, settings, scorer, max_complexity
        self.snap, self.simplify, self.random = snap, simplify, Random(seed)
        self.limit = max_complexity + _SPARE_NODES
        self.most_parameters = min(2 * max(2, round(max_complexity / 6.5)), limits.MAX_FORMULA_PARAMETERS)
        fitter = self.scorer.fitter
        # In several variables, a stand-in for so few rows is too coarse to tell a good function from a perfect one.
        self._on_whole = len(fitter.domain.names) > 1 and fitter.full.work <= _WHOLE_WORK
        self.engine = fitter.full if self._on_whole else fitter.surrogate
        self.descent = Descent(self.engine, Shape(self.most_parameters, self.limit, 4 + self.limit // 12))
        if settings.max_parameters is not None:
            self.most_parameters = min(self.most_parameters, settings.max_parameters)
        self._allowed = {op.name for op in (*settings.operators, INTEGER_POWER)}
        self._brood = int(np.clip(_BROOD_WORK / self.engine.work, _FEWEST_BROOD, _BROOD))
        self._seen: dict[int, Individual | None] = {}  # by key; None for one that was never good enough to keep
        self._anatomies: dict[Individual, Anatomy] = {}
        self._exact: dict[Individual, Candidate] = {}
        self._snapped: list[Candidate] = []
        self.population, self.record = Population(_PLACES), Population(_KEPT)
        self.fitted = self.generation = self.epoch = 0
        self._mark = (math.inf, 0)  # the population's best score at its last real gain, and the generation then

    @seldom_collecting()
    def run(
        self, time_limit: float, generations: int | None, bar: Progress, clock: Callable[[], float] = time.monotonic
    ) -> list[Candidate]:
        began, shown = clock(), 0
        advance = bar.stage("Evolving", 100)
        with jax.enable_x64(True), np.errstate(all="ignore"):  # a user's own operator is written in JAX
            self._sow()
            done = 0.0
            while done < 1 and self._seeds:
                self._breed()
                done = self.generation / generations if generations else (clock() - began) / time_limit + _FINISH
                advance(int(100 * done) - shown)
                shown = int(100 * done)
        bar.stage("Scoring the survivors")
        return self._harvest()

    def _sow(self) -> None:
        """Start from the search's leading functions of every size."""
        ranking, fitter = self.ranking, self.scorer.fitter
        sizes, defined = ranking.column("complexity"), np.isfinite(ranking.scores)
        positions = [i for size in np.unique(sizes) for i in np.flatnonzero((sizes == size) & defined)[:_SEEDS]]
        rows = [ranking.candidate(position) for position in sorted(positions)]
        genes = {gene.key: gene for row in rows[::-1] if self._is_viable(gene := from_tree(row.tree, row.theta))}
        self._nuisance = fitter.round(full=self._on_whole).nuisance
        self._seeds = self._fit([(gene, self._nuisance) for gene in genes.values()], is_seed=True)
        self.guide = Guide(self.engine.likelihood, fitter.sample, self.settings.operators, self.random)
        self.variation = Variation(self.guide, self.settings.operators, self.random)
        self._review(self._seeds)

    def _is_viable(self, gene: Gene) -> bool:
        return (
            gene.size <= self.limit
            and gene.parameters <= self.most_parameters
            and gene.depth <= self.descent.shape.temporaries
            and all(node.op.name in self._allowed if node.op else abs(node.value) < 1e200 for node in postfix(gene))
        )

    def _is_in_library(self, gene: Gene) -> bool:
        settings = self.settings
        return gene.size <= settings.max_complexity and all(node.varies or not node.leaf for node in postfix(gene))

    def _breed(self) -> None:
        """One generation."""
        members = self.population.members()
        self._anatomies = {each: self._anatomies[each] for each in members if each in self._anatomies}
        if self.generation % 2 == 0:
            self.variation.offer([each.gene for each in members + self.record.front()])
        brood: dict[int, tuple[Gene, np.ndarray]] = {}
        for parent in self.population.parents(3 * self._brood, self.random):
            if parent not in self._anatomies:
                self._anatomies[parent] = self.guide.dissect(parent.gene)
            for child in self.variation.children(self._anatomies[parent], self.limit - parent.gene.size):
                gene = simplify(child) if self.simplify else child
                if gene.key in self._seen:
                    if known := self._seen[gene.key]:
                        self.population.admit(known)
                elif self._is_viable(gene) and not self._is_in_library(gene):
                    brood.setdefault(gene.key, (gene, parent.nuisance))
            if len(brood) >= self._brood:
                break
        self._review(self._fit(list(brood.values())))
        self.generation += 1
        best = min(each.score for each in self.population.front())
        behind = best - min((each.score for each in self.record.front()), default=best)
        if best < self._mark[0] - max(1, _GAIN_PER_ROW * self.engine.likelihood.n_data, _CATCHING_UP * behind):
            self._mark = (best, self.generation)
        elif self.generation - self._mark[1] >= _PATIENCE:
            self._restart()

    def _restart(self) -> None:
        """A few seeds found a new line. Every third time, the best of all earlier lines meet instead."""
        self.epoch += 1
        self.population, self._mark = Population(_PLACES), (math.inf, self.generation)
        seeds = self.random.sample(self._seeds, min(len(self._seeds), 4))
        for each in self.record.members() if self.epoch % 3 == 0 else []:
            self.population.admit(each)
        for each in seeds:
            self.population.admit(each)
        if self.epoch % 2 == 0:
            self.variation.restock()

    def _fit(self, brood: Sequence[tuple[Gene, np.ndarray]], is_seed: bool = False) -> list[Individual]:
        """A few steps for every gene, and more for those nearest to a place. Returns the ones worth keeping."""
        if not brood:
            return []
        genes = [gene for gene, _ in brood]
        counts, sizes = np.array([(gene.parameters, gene.size) for gene in genes]).T
        source, theta = self.descent.encode(genes)
        logarithmic = source.logarithmic(self.engine.alphabet)
        fits = self.descent.run(source, theta, np.array([nuisance for _, nuisance in brood]), _FIRST_STEPS)
        bars = np.array([self.population.bar(size) for size in sizes.tolist()])
        leader = min((each.score for each in self.population.front()), default=0)
        behind = self._estimates(fits, counts, logarithmic) + 2 * sizes - np.where(np.isfinite(bars), bars, leader)
        index = np.argsort(behind, kind="stable")[: math.ceil(_FURTHER * len(genes))]
        fits.improve(
            index, self.descent.run(source.take(index), fits.theta[index], fits.nuisance[index], _FURTHER_STEPS)
        )
        self.fitted += len(genes)
        kept = []
        for i, (gene, estimate) in enumerate(zip(genes, self._estimates(fits, counts, logarithmic).tolist())):
            self._seen[gene.key] = None
            # The function's own cost is slow to work out, and is seldom under a nat a node.
            if estimate + gene.size < (math.inf if is_seed else self.population.bar(gene.size)):
                score = estimate + self.scorer.function_prior.tree_cost(to_tree(gene))
                if is_seed or score < self.population.bar(gene.size):
                    fitted = with_values(gene, fits.theta[i].tolist())
                    new = self._seen[gene.key] = Individual(
                        fitted, fits.nuisance[i], float(fits.cost[i]), score, is_seed
                    )
                    self.population.admit(new)
                    kept.append(new)
        return kept

    def _estimates(self, fits: Fits, counts: np.ndarray, logarithmic: np.ndarray) -> np.ndarray:
        """The scores without the functions' own costs."""
        criterion = self.scorer.criterion
        return np.nan_to_num(
            criterion.weight * fits.cost + criterion.estimate(fits, counts, logarithmic), nan=np.inf, posinf=np.inf
        )

    def _review(self, newcomers: Sequence[Individual]) -> None:
        """Record those within the limit, and look for exact constants in the leader."""
        entered = [each for each in newcomers if each.gene.size <= self.max_complexity and self.record.admit(each)]
        leaders = self.record.members()[: _SNAPPED_SEEDS if any(each.is_seed for each in entered) else 1]
        if leaders:
            self.guide.follow(leaders[0].gene)
        # A leader that is overtaken within a generation would not repay its exact fit.
        settled = [each for each in leaders if each not in self._exact and (each.is_seed or each not in entered)]
        if self.snap and (fresh := [each for each in settled if each.gene.parameters]):
            rows = snap_constants(self._scored(fresh), self.scorer, simplify=False)
            self._snapped += rows
            genes = {gene.key: gene for row in rows if (gene := from_tree(row.tree, row.theta)).key not in self._seen}
            for each in self._fit([(gene, fresh[0].nuisance) for gene in genes.values() if self._is_viable(gene)]):
                if each.gene.size <= self.max_complexity:
                    self.record.admit(each)

    def _scored(self, individuals: Sequence[Individual], steps: int = POLISH_STEPS) -> list[Candidate]:
        """Polished on all the data, in their cheapest spellings, best first."""
        new = [each for each in individuals if each not in self._exact]
        if new:
            prior = self.scorer.function_prior
            options = [[each.gene, *filter(self._is_viable, respellings(each.gene))] for each in new]
            genes = [min(spellings, key=lambda gene: round(prior.tree_cost(to_tree(gene)), 9)) for spellings in options]
            nuisance = np.array([each.nuisance for each in new])
            nuisance = nuisance if self._on_whole else self.scorer.fitter.full_nuisance(nuisance)
            starts = [np.array(values(gene)) for gene in genes]
            optima = refine(list(map(Proposal, map(to_tree, genes), starts, nuisance)), self.scorer, steps=steps)
            self._exact.update(zip(new, self.scorer.score(optima, "evolved")))
        return sorted((self._exact[each] for each in individuals), key=lambda row: row.score)

    def _harvest(self) -> list[Candidate]:
        """The new rows: the leaders, and the best of each size."""
        count = int(np.clip(_ROWS_WORK / self.scorer.fitter.full.work, _FEWEST_ROWS, _MOST_ROWS))
        chosen = dict.fromkeys([*self.record.members()[:count], *self.record.front()])
        # Long functions lie in curved valleys, along which the leaders are given time to travel.
        self._scored([each for each in chosen if not each.is_seed][:_FEWEST_ROWS], _LAST_STEPS)
        rows = [row for row in self._scored([each for each in chosen if not each.is_seed]) if math.isfinite(row.score)]
        snapped = self._snapped + (
            snap_constants(rows[:_FEWEST_ROWS], self.scorer, simplify=False) if self.snap else []
        )
        snapped = sorted({row.tree: row for row in snapped}.values(), key=lambda row: row.score)
        if self.simplify:
            snapped = simplify_leaders(snapped, self.scorer, rows[0].score if rows else math.inf)
        within = [row for row in snapped if complexity(row.tree) <= self.max_complexity]
        return rows + [replace(row, origin="evolved") for row in within]
