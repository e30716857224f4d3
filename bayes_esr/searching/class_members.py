"""Refines classes of the library, and finds the member of each that scores best."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayes_esr.expressions import Call, Operator, Parameter, Tree, complexity, parameter_names, substitute
from bayes_esr.expressions.operators import ABS, INVERSE
from bayes_esr.expressions.rewriting import with_numbers
from bayes_esr.fitting.optimum import Optimum
from bayes_esr.fitting.restarts import best_starts, hop_basins
from bayes_esr.library import Members
from bayes_esr.scoring import Analysis, Candidate
from bayes_esr.scoring.priors import form_costs
from bayes_esr.searching.refining import Proposal, refine
from bayes_esr.searching.screening import Screening

_SPELLINGS_SCORED = 8  # of one form, where the criterion tells them apart


class ClassMembers:
    """Turns screened classes into rows."""

    def __init__(self, screening: Screening, analysis: Analysis) -> None:
        self.screening, self.analysis, self.library = screening, analysis, screening.library
        self.prior, self.criterion = analysis.function_prior, analysis.criterion
        self.members = Members(self.library, self.prior.by_shape or self.criterion.by_sign)
        self._spelled: dict[int, list[Tree]] = {}
        self._form_costs = None if self.members.by_shape or self.criterion.by_spelling else form_costs(self.library)
        # These are the operators g for which g(a) is more than a reciprocal or a change of sign.
        unary = [op for op in self.library.alphabet.operators if op.arity == 1 and op.inverses]
        self._wrappers = [op for op in unary if op is not INVERSE and op is not ABS]

    def rows(self, index: np.ndarray, restarts: int = 0, in_full: float = math.inf) -> list[Candidate]:
        """Return the best member of each class at `index` of the screening, after that many rounds on all the data.

        Beyond the first `in_full` classes, a form is left out unless the prior or the criterion may prefer it to the
        head.
        """
        if not len(index):
            return []
        heads = self.screening.heads[index].tolist()
        optima = refine(self._proposals(index), self.analysis, restarts)
        others = [
            (row, form)
            for row, head in enumerate(heads)
            if optima[row].is_defined
            for form in self._other_forms(head, row < in_full)
        ]
        optima += self._fitted_afresh([form for _, form in others], [optima[row] for row, _ in others], restarts)
        owners = [*enumerate(heads), *others]
        respelled = [
            (row, Proposal(tree, theta, np.array(optimum.free_nuisance)))
            for (row, form), optimum in zip(owners, optima)
            for tree, theta in self._respellings(form, optimum)
        ]
        optima += refine([proposal for _, proposal in respelled], self.analysis)
        scored: list[list[Candidate]] = [[] for _ in heads]
        for (row, _), candidate in zip([*owners, *respelled], self.analysis.score(optima, "exhaustive")):
            scored[row].append(candidate)
        return [replace(self._with_numbers(_best(members)), head=head) for members, head in zip(scored, heads)]

    def _proposals(self, index: np.ndarray) -> list[Proposal]:
        """Move each screened fit to the cheapest spelling of its form."""
        library, heads, fits = self.library, self.screening.heads[index], self.screening.fits.take(index)
        nuisances, proposals = self.analysis.fitter.full_nuisance(fits.nuisance), []
        for head, codes, theta, nuisance in zip(heads.tolist(), library.codes(heads), fits.theta, nuisances):
            plain, theta = library.alphabet.tree(codes), theta[: library.forms["parameters"][head]]
            moved = self._transfer(plain, theta, cheapest := self._cheapest(head))
            proposals.append(Proposal(plain, theta, nuisance) if moved is None else Proposal(cheapest, moved, nuisance))
        return proposals

    def _other_forms(self, head: int, every_form: bool) -> list[int]:
        costs = None if every_form else self._form_costs
        return [form for form in self.members.forms(head)[1:] if costs is None or costs[form] < costs[head]]

    def _fitted_afresh(self, forms: list[int], heads: list[Optimum], restarts: int) -> list[Optimum]:
        """Fit a class's other forms, which hold other parameters, with those of its head as a hint."""
        analysis, trees = self.analysis, [self._cheapest(form) for form in forms]
        hints = [np.resize(head.theta, self.library.forms["parameters"][form]) for form, head in zip(forms, heads)]
        starts = best_starts(analysis.fitter, trees, analysis.schedule, analysis.schedule.member_rounds, hints)
        optima = refine([Proposal(tree, *start) for tree, start in zip(trees, starts)], analysis)
        return hop_basins(optima, analysis.schedule, restarts) if restarts else optima

    def _with_numbers(self, row: Candidate) -> Candidate:
        """Return the row with numbers in its formula, such as 1 for x/x, if the function prior finds that cheaper."""
        prior, names = self.prior, parameter_names(row.tree)
        for tree in with_numbers(row.tree, self.library.probe.variables):
            saving = row.function_cost - prior.tree_cost(tree)
            if saving > 1e-9 and parameter_names(tree) == names:
                row = replace(row, tree=tree, function_cost=row.function_cost - saving, score=row.score - saving)
        return row

    def _cheapest(self, form: int) -> Tree:
        if not self.prior.by_shape:
            return self.members.cheapest(form)
        return self.prior.cheapest(self.library, form) or self._spellings(form)[0]

    def _spellings(self, form: int) -> list[Tree]:
        """Return the form's cheapest few spellings under the function prior, cheapest first."""
        if form not in self._spelled:
            trees = self.members.spellings(form)
            if len(trees) > 1:
                trees.sort(key=lambda tree: round(self.prior.tree_cost(tree), 9))
            self._spelled[form] = trees[:_SPELLINGS_SCORED]
        return self._spelled[form]

    def _transfer(self, source: Tree, theta: np.ndarray, target: Tree) -> np.ndarray | None:
        moved = self.library.probe.transfer(source, theta, target)
        return moved if moved is not None and np.isfinite(moved).all() else None

    def _respellings(self, form: int, optimum: Optimum) -> list[tuple[Tree, np.ndarray]]:
        """Return other members that draw the fitted curve, if any could score better, with their parameters."""
        by_sign, wrap = self.criterion.by_sign, self._wrapping_may_pay(optimum)
        found = []
        may_differ = optimum.is_defined and (wrap or by_sign)
        for tree in dict.fromkeys([optimum.tree, *self._spellings(form)]) if may_differ else ():
            theta = self._transfer(optimum.tree, optimum.theta, tree)
            if theta is not None:
                found += [(tree, theta)] * (by_sign and tree != optimum.tree)
                found += self._wrapped(tree, theta) if wrap else []
        return found

    def _wrappings(self, value: float) -> list[tuple[Operator, float]]:
        """Return the ways to write a parameter as g(b) in which b needs much less relative precision."""
        ways = []
        for op in self._wrappers:
            with np.errstate(all="ignore"):
                inner = op.inverses[0](np.float64(value))
                slope = (op(inner * (1 + 1e-6)) - op(inner)) / (1e-6 * value)
            if 0 < abs(slope) < 1 / 3:  # a node costs at least log 3
                ways.append((op, float(inner)))
        return ways

    def _wrapping_may_pay(self, optimum: Optimum) -> bool:
        """Say whether exp(a) or the like, which the library leaves out, could send a parameter more cheaply."""
        full = complexity(optimum.tree) >= self.library.max_complexity
        if full or not self._wrappers or not self.criterion.by_spelling:
            return False
        orbit = (sign * value**power for value in optimum.theta if value for sign in (1, -1) for power in (1, -1))
        return any(self._wrappings(value) for value in orbit)

    def _wrapped(self, tree: Tree, theta: np.ndarray) -> list[tuple[Tree, np.ndarray]]:
        """Return the tree with each choice of its parameters wrapped, within the complexity limit."""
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
    """Return the first of those that tie for the lowest score."""
    lowest = min(candidate.score for candidate in members)
    best = next(candidate for candidate in members if candidate.score <= lowest + 1e-5)
    return best.standing_for(each for each in members if abs(each.neg_log_likelihood - best.neg_log_likelihood) < 1e-6)
