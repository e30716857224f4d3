"""Gives the classes that could lead an exact fit on all the data, and finds the best member of each."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from bayes_esr.expressions import Call, Operator, Parameter, Tree, complexity, parameter_names, substitute
from bayes_esr.expressions.rewriting import with_numbers
from bayes_esr.fitting import curvature
from bayes_esr.fitting.optimum import Optimum
from bayes_esr.fitting.periodic import from_periodogram, with_strong_peaks, within_a_turn
from bayes_esr.fitting.polishing import polish
from bayes_esr.fitting.restarts import MULTIMODAL_GAIN, fit_trees, hop_basins, restart
from bayes_esr.library import Members
from bayes_esr.progress import Progress
from bayes_esr.scoring.candidate import Candidate
from bayes_esr.scoring.scorer import Scorer
from bayes_esr.searching.screening import Screening, leading

_MOST_LEADERS, _FEWEST_LEADERS = 1000, 60
_LEADERS_WORK = 1.5e6  # the number of leaders times the work of one evaluation
_MOST_RESTARTED_AGAIN = 10
_MOST_RECHECKED = 4000
_FAR = 10  # a variable's distance from 0 over its range, beyond which polynomials in it are ill-conditioned
_MOST_REFINED = 4  # times the number of leaders, for the sake of classes that merely might be among them
_MARGIN = 1.0  # nats by which a class may beat its estimate
_SPELLINGS_SCORED = 8  # of one form, where the criterion tells them apart


class Refiner:
    def __init__(self, screening: Screening, scorer: Scorer) -> None:
        self.screening, self.scorer, self.library = screening, scorer, screening.library
        self.members = Members(self.library, scorer.function_prior.by_shape or scorer.criterion.by_sign)
        self._spelled: dict[int, list[Tree]] = {}
        # The operators g for which g(a) is more than the reciprocal or a sign.
        self._wrappers = [
            op
            for op in self.library.alphabet.operators
            if op.arity == 1 and op.inverses and op.name not in ("inv", "abs")
        ]
        fits = screening.fits
        self.function_costs = scorer.function_prior.estimate(self.library, screening.heads)
        self.parameter_costs = screening.parameter_costs(scorer.criterion)
        self.estimates = scorer.criterion.weight * fits.cost + self.function_costs + self.parameter_costs
        self.estimates[np.isnan(self.estimates) | (screening.counts > scorer.most_parameters)] = np.inf
        self.offset = 0.0  # of the exact scores from the estimates, once `leaders` has measured it

    def leaders(self, progress: Progress) -> list[Candidate]:
        """Refines classes in the order of their estimates, until the next could not reach the leading ones."""
        work = self.scorer.fitter.full.work
        wanted = int(np.clip(_LEADERS_WORK / work, _FEWEST_LEADERS, _MOST_LEADERS))
        queue = np.argsort(self.estimates, kind="stable")[: np.isfinite(self.estimates).sum()]
        advance = progress.stage("Refining the leaders", wanted)
        done: list[Candidate] = []
        count = wanted
        while count > len(done) < len(queue):
            done += self.refine(queue[len(done) : count])
            advance(wanted // 2)
            # A stand-in has an offset and errors. The classes refined last show them for the next in line.
            scores = np.array([candidate.score for candidate in done])
            last = np.sort(scores)[min(wanted, len(scores)) - 1]
            offsets = (scores - self.estimates[queue[: len(done)]])[np.isfinite(scores)][-wanted // 2 :]
            optimism, typical = np.quantile(offsets, [0.02, 0.5]) if len(offsets) else (0, 0)
            self.offset = float(typical) * self.scorer.fitter.has_surrogate
            likely, possible = np.searchsorted(
                self.estimates[queue], last - np.array([self.offset, optimism - _MARGIN])
            )
            count = min(
                max(likely, min(possible, _MOST_REFINED * wanted)),
                len(done) + wanted,
                5 * _MOST_REFINED * wanted,
            )
        index = np.setdiff1d(self._misjudged(), queue[: len(done)])
        done, index = done + self.refine(index), np.concatenate([queue[: len(done)], index])
        return self._restarted(done, index) if self.scorer.fitter.has_surrogate else done

    def _misjudged(self) -> np.ndarray:
        """Return the simplest of the classes whose estimates may be far too high, which are therefore refined anyway.

        Those are constants such as x/x, whose rows are plain numbers; periodic functions, whose frequency no random
        start finds; and, on data far from the origin, functions whose normal equations are ill-conditioned.
        """
        fitter, screening, library = self.scorer.fitter, self.screening, self.library
        count = int(np.clip(self.scorer.schedule.recheck_budget / fitter.full.work, 8, _MOST_RECHECKED))

        def simplest(flags: np.ndarray) -> np.ndarray:
            index = np.flatnonzero(flags & (screening.counts <= self.scorer.most_parameters))
            return index[np.argsort(self.function_costs[index], kind="stable")]

        forms, is_defined = library.forms[screening.heads], np.isfinite(screening.fits.cost)
        found = [simplest(forms["constant"] & is_defined)[:count]]
        if fitter.is_periodic:
            periodic = sum(1 << library.alphabet.codes[op.name] for op in library.alphabet.operators if op.period)
            index = simplest((forms["symbols"] & periodic != 0) & (screening.counts > 0))[: 5 * count]
            trees = map(library.alphabet.tree, library.codes(screening.heads[index]))
            found.append(index[list(islice(with_strong_peaks(trees, fitter), count))])
        spans = np.ptp(fitter.sample, axis=0)
        if ((np.abs(fitter.sample).min(axis=0) > _FAR * spans) & (spans > 0)).any():
            index = simplest(is_defined & (screening.counts > 1))[: 5 * count]
            found.append(index[~curvature.is_definite(screening.fits.curvature[index], rounding=1e-4)][:count])
        return np.concatenate(found)

    def _restarted(self, rows: list[Candidate], index: np.ndarray) -> list[Candidate]:
        """Restart on all the data the leading rows, and those that led on the surrogate, which come first.

        A fit can hide a pole between a surrogate's points. A leader that its restart improves is multimodal, and is
        restarted again, more thoroughly.
        """
        schedule = self.scorer.schedule
        count = min(int(schedule.restart_budget / self.scorer.fitter.full.work), schedule.restarted)
        scores = np.array([row.score for row in rows])
        chosen = np.union1d(leading(scores, count), np.arange(min(count, len(rows))))
        for rounds in (schedule.restart_rounds, schedule.thorough_rounds):
            before = scores.copy()
            for place, row in zip(chosen, self.refine(index[chosen], rounds)):
                if row.score < scores[place]:
                    rows[place], scores[place] = row, row.score
            chosen = leading(scores, min(count, _MOST_RESTARTED_AGAIN))
            chosen = chosen[scores[chosen] < before[chosen] - MULTIMODAL_GAIN]
        return rows

    def refine(self, index: np.ndarray, rounds: int = 0) -> list[Candidate]:
        """The best member of each class at `index` of the screening, after that many `rounds` on all the data."""
        library, scorer, fitter, schedule = self.library, self.scorer, self.scorer.fitter, self.scorer.schedule
        if not len(index):
            return []
        heads, fits = self.screening.heads[index].tolist(), self.screening.fits.take(index)
        trees, starts = [], []
        for head, codes, theta in zip(heads, library.codes(np.array(heads, int)), fits.theta):
            plain, theta = library.alphabet.tree(codes), theta[: library.forms["parameters"][head]]
            cheapest = self._cheapest(head)
            moved = self._transfer(plain, theta, cheapest)
            trees.append(plain if moved is None else cheapest)
            starts.append(theta if moved is None else moved)
        optima = from_periodogram(polish(fitter, trees, starts, fitter.full_nuisance(fits.nuisance)), schedule)
        optima = restart(optima, schedule, rounds) if rounds else optima
        # A class's other forms hold other parameters, so they are fitted afresh, with the head's as a hint.
        others = [
            (row, form)
            for row, head in enumerate(heads)
            if optima[row].is_defined
            for form in self.members.forms(head)[1:]
        ]
        hints = [np.resize(optima[row].theta, library.forms["parameters"][form]) for row, form in others]
        fitted = fit_trees(
            fitter, [self._cheapest(form) for _, form in others], schedule, schedule.member_rounds, hints
        )
        fitted = from_periodogram(fitted, schedule)
        optima = within_a_turn(optima + (hop_basins(fitted, schedule, rounds) if rounds else fitted))
        owners = [*enumerate(heads), *others]

        respelled = [
            (row, tree, theta, optimum)
            for (row, form), optimum in zip(owners, optima)
            for tree, theta in self._respellings(form, optimum)
        ]
        nuisance = np.array([optimum.free_nuisance for *_, optimum in respelled])
        optima += polish(fitter, [each[1] for each in respelled], [each[2] for each in respelled], nuisance)

        scored: list[list[Candidate]] = [[] for _ in heads]
        rows = [row for row, _ in owners] + [each[0] for each in respelled]
        for row, candidate in zip(rows, scorer.score(optima, "exhaustive")):
            scored[row].append(candidate)
        return [
            replace(_best(list(map(self._with_numbers, members))), head=head) for members, head in zip(scored, heads)
        ]

    def _with_numbers(self, row: Candidate) -> Candidate:
        """Return the row with numbers in its formula, such as 1 for x/x, if the function prior finds that cheaper."""
        prior, names = self.scorer.function_prior, parameter_names(row.tree)
        for tree in with_numbers(row.tree, self.library.probe.variables):
            saving = row.function_cost - prior.tree_cost(tree)
            if saving > 1e-9 and parameter_names(tree) == names:
                row = replace(row, tree=tree, function_cost=row.function_cost - saving, score=row.score - saving)
        return row

    def _cheapest(self, form: int) -> Tree:
        if not self.scorer.function_prior.by_shape:
            return self.members.cheapest(form)
        return self.scorer.function_prior.cheapest(self.library, form) or self._spellings(form)[0]

    def _spellings(self, form: int) -> list[Tree]:
        """The cheapest few under the function prior, cheapest first."""
        if form not in self._spelled:
            trees = self.members.spellings(form)
            if len(trees) > 1:
                trees.sort(key=lambda tree: round(self.scorer.function_prior.tree_cost(tree), 9))
            self._spelled[form] = trees[:_SPELLINGS_SCORED]
        return self._spelled[form]

    def _transfer(self, source: Tree, theta: np.ndarray, target: Tree) -> np.ndarray | None:
        moved = self.library.probe.transfer(source, theta, target)
        return moved if moved is not None and np.isfinite(moved).all() else None

    def _respellings(self, form: int, optimum: Optimum) -> list[tuple[Tree, np.ndarray]]:
        """Other members that draw the fitted curve, if any could score better, with their parameters."""
        by_sign, wrap = self.scorer.criterion.by_sign, self._wrapping_may_pay(optimum)
        found = []
        may_differ = optimum.is_defined and (wrap or by_sign)
        for tree in dict.fromkeys([optimum.tree, *self._spellings(form)]) if may_differ else ():
            theta = self._transfer(optimum.tree, optimum.theta, tree)
            if theta is not None:
                found += [(tree, theta)] * (by_sign and tree != optimum.tree)
                found += self._wrapped(tree, theta) if wrap else []
        return found

    def _wrappings(self, value: float) -> list[tuple[Operator, float]]:
        """The ways to write a parameter as g(b) in which b needs much less relative precision."""
        ways = []
        for op in self._wrappers:
            with np.errstate(all="ignore"):
                inner = op.inverses[0](np.float64(value))
                slope = (op(inner * (1 + 1e-6)) - op(inner)) / (1e-6 * value)
            if 0 < abs(slope) < 1 / 3:  # a node costs at least log 3
                ways.append((op, float(inner)))
        return ways

    def _wrapping_may_pay(self, optimum: Optimum) -> bool:
        """The library leaves out subtrees without a variable, but exp(a) can be a cheaper way to send a ~ 1."""
        full = complexity(optimum.tree) >= self.library.max_complexity
        if full or not self._wrappers or not self.scorer.criterion.by_spelling:
            return False
        orbit = (sign * value**power for value in optimum.theta if value for sign in (1, -1) for power in (1, -1))
        return any(self._wrappings(value) for value in orbit)

    def _wrapped(self, tree: Tree, theta: np.ndarray) -> list[tuple[Tree, np.ndarray]]:
        """The tree with each choice of its parameters wrapped, within the complexity limit."""
        found = [(tree, theta)]
        for index, name in enumerate(parameter_names(tree)):
            found += [
                (
                    substitute(before, {name: Call(op, (Parameter(name),))}),
                    np.where(np.arange(len(theta)) == index, inner, values),
                )
                for op, inner in self._wrappings(theta[index])
                for before, values in found
                if complexity(before) < self.library.max_complexity
            ]
        return found[1:]


def _best(members: Sequence[Candidate]) -> Candidate:
    """The first of those that tie for the lowest score."""
    lowest = min(candidate.score for candidate in members)
    best = next(candidate for candidate in members if candidate.score <= lowest + 1e-5)
    return best.standing_for(each for each in members if abs(each.neg_log_likelihood - best.neg_log_likelihood) < 1e-6)
