"""Gives the classes that could lead an exact fit on all the data, and finds the best member of each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayes_esr.expressions import Call, Operator, Parameter, Tree, complexity, parameter_names, substitute
from bayes_esr.fitting.optimum import Optimum
from bayes_esr.library import Members
from bayes_esr.progress import Progress
from bayes_esr.scoring.scorer import RUGGED_GAIN, Candidate, Scorer
from bayes_esr.searching.screening import Screening, leading

_MOST_LEADERS, _FEWEST_LEADERS = 1000, 60
_LEADERS_WORK = 1.5e6  # the number of leaders times the work of one evaluation
_CHALLENGE_WORK = 1.5e5  # likewise, for those that also race on all the data
_MOST_CHALLENGED, _MOST_RECHALLENGED = 60, 10
_FIRST_HEATS, THOROUGH_ROUNDS = 3, 12  # on all the data
_MOST_REFINED = 4  # times the number of leaders, for the sake of classes that merely might be among them
_MARGIN = 1.0  # nats by which a class may beat its estimate
_SPELLINGS_SCORED = 8  # of one form, where the criterion tells them apart


class Refiner:
    def __init__(self, screening: Screening, scorer: Scorer) -> None:
        self.screening, self.scorer, self.library = screening, scorer, screening.library
        self.members = Members(self.library, scorer.function_prior.by_shape or scorer.criterion.by_spelling)
        self._spelled: dict[int, list[Tree]] = {}
        # The operators g for which g(a) is more than the reciprocal or a sign.
        self._wrappers = [
            op
            for op in self.library.alphabet.operators
            if op.arity == 1 and op.inverses and op.name not in ("inv", "abs")
        ]
        fits = screening.fits
        self.function_costs = scorer.function_prior.estimate(self.library, screening.heads)
        self.parameter_costs = scorer.criterion.estimate(fits, screening.counts)
        self.estimates = scorer.criterion.weight * fits.cost + self.function_costs + self.parameter_costs
        self.estimates[np.isnan(self.estimates)] = np.inf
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
        return self._challenged(done, queue) if self.scorer.fitter.has_surrogate else done

    def _challenged(self, rows: list[Candidate], queue: np.ndarray) -> list[Candidate]:
        """The leaders race on all the data, and so do those that would lead had the stand-in not misled them.

        It does so when a fit hides a pole between its points. A leader that gains has rugged ground, and races again.
        """
        count = min(int(_CHALLENGE_WORK / self.scorer.fitter.full.work), _MOST_CHALLENGED)
        scores = np.array([row.score for row in rows])
        chosen = np.union1d(leading(scores, count), np.arange(min(count, len(rows))))
        for rounds in (_FIRST_HEATS, THOROUGH_ROUNDS):
            before = scores.copy()
            for place, row in zip(chosen, self.refine(queue[chosen], rounds) if len(chosen) else ()):
                if row.score < scores[place]:
                    rows[place], scores[place] = row, row.score
            chosen = leading(scores, min(count, _MOST_RECHALLENGED))
            chosen = chosen[scores[chosen] < before[chosen] - RUGGED_GAIN]
        return rows

    def refine(self, index: np.ndarray, rounds: int = 0) -> list[Candidate]:
        """The best member of each class at `index` of the screening, after that many `rounds` on all the data."""
        library, scorer = self.library, self.scorer
        heads, fits = self.screening.heads[index].tolist(), self.screening.fits.take(index)
        trees, starts = [], []
        for head, codes, theta in zip(heads, library.codes(np.array(heads, int)), fits.theta):
            plain, theta = library.alphabet.tree(codes), theta[: library.forms["parameters"][head]]
            cheapest = self._cheapest(head)
            moved = self._transfer(plain, theta, cheapest)
            trees.append(plain if moved is None else cheapest)
            starts.append(theta if moved is None else moved)
        optima = scorer.polish(trees, starts, scorer.fitter.full_nuisance(fits.nuisance))
        if rounds:
            optima = scorer.challenge(optima, rounds)

        # A class's other forms hold other parameters, so they are fitted afresh, with the head's as a hint.
        others = [
            (row, form)
            for row, head in enumerate(heads)
            if optima[row].is_defined
            for form in self.members.forms(head)[1:]
        ]
        hints = [np.resize(optima[row].theta, library.forms["parameters"][form]) for row, form in others]
        fitted = scorer.fit([self._cheapest(form) for _, form in others], hints)
        optima += scorer.hop(fitted, rounds) if rounds else fitted
        owners = [*enumerate(heads), *others]

        respelled = [
            (row, tree, theta, optimum)
            for (row, form), optimum in zip(owners, optima)
            for tree, theta in self._respellings(form, optimum)
        ]
        free = scorer.fitter.full.objective.free
        nuisance = np.array([[optimum.coordinates[name] for name in free] for *_, optimum in respelled])
        optima += scorer.polish([each[1] for each in respelled], [each[2] for each in respelled], nuisance)

        scored: list[list[Candidate]] = [[] for _ in heads]
        rows = [row for row, _ in owners] + [each[0] for each in respelled]
        for row, candidate in zip(rows, scorer.score(optima, "exhaustive")):
            scored[row].append(candidate)
        return [replace(_best(members), head=head) for members, head in zip(scored, heads)]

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
        by_spelling, wrap = self.scorer.criterion.by_spelling, self._wrapping_may_pay(optimum)
        found = []
        may_differ = optimum.is_defined and (wrap or by_spelling)
        for tree in dict.fromkeys([optimum.tree, *self._spellings(form)]) if may_differ else ():
            theta = self._transfer(optimum.tree, optimum.theta, tree)
            if theta is not None:
                found += [(tree, theta)] * (by_spelling and tree != optimum.tree)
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
        if full or not self._wrappers or self.scorer.criterion.name == "fbf":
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
