"""Replaces fitted parameters by exact constants, one after another, where that is no coincidence."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bayes_esr.constants.forms import forms_for
from bayes_esr.expressions import (
    Call,
    Number,
    Parameter,
    Tree,
    Variable,
    evaluate,
    nodes,
    number_parameters,
    parameter_names,
)
from bayes_esr.expressions.operators import ADD, POWER, SUBTRACT
from bayes_esr.expressions.rewriting import ZERO, replaced, tidy
from bayes_esr.expressions.tree import is_constant
from bayes_esr.limits import MAX_EXPONENT
from bayes_esr.progress import Progress
from bayes_esr.scoring import Analysis, Candidate
from bayes_esr.searching.ranking import Ranking
from bayes_esr.searching.refining import Proposal, refine
from bayes_esr.searching.strategy import Findings

_ERRORS = 3  # within which a closed form must lie
_MOST_CHANCE = 0.01  # of a random value lying that near some form as cheap
_RESPELLED_CHANCE = _MOST_CHANCE / 50  # for a curve that a better row has already tried in other parameters
_FRACTIONS = {
    1: 1,
    2: 2,
    3: 4,
    4: 6,
}  # by an exponent's denominator, the fractions as simple that lie in a unit interval
_EXPONENT_CHANCE = 0.3  # of a random exponent lying within three errors of one of those
_MOST_ROWS, _FEWEST_ROWS, _ROWS_WORK = 400, 8, 2e5  # the last is the rows times the work of one evaluation
_WITHIN = 10.0  # nats from the best score, which a row must reach if its parameters cost nothing
_TRIALS = 3  # for one row in one round
_SOLVED_ROWS, _REACH = 3, 8  # the leaders for which forms beyond the table are sought, and how far
_SIMPLIFIED_ROWS = 3


class _Site(NamedTuple):
    """A place for a constant: a parameter, or a subtree such as inv(a0) that only disguises one."""

    subtree: Tree
    place: int  # of its parameter
    value: float
    slope: float  # of the value by the parameter
    is_exponent: bool


class _Trial(NamedTuple):
    tree: Tree
    start: np.ndarray
    change: float  # expected, of the score


class Snapping:
    """The strategy that tries exact constants in the leading rows."""

    def search(self, analysis: Analysis, known: Ranking, progress: Progress) -> Findings:
        progress.stage("Looking for exact constants")
        return Findings(snap_constants(known.leaders, analysis))


def snap_constants(candidates: Sequence[Candidate], analysis: Analysis, simplify: bool = True) -> list[Candidate]:
    """Return new rows, in which parameters of the leading `candidates` (given best first) have become constants.

    An exponent may become an integer, a half, a third or a quarter, if the data single it out. Any other parameter
    may become a closed form only if a random value would have under a 1% chance of lying within three errors of some
    form that cheap.
    Either way the other parameters are refitted, and the score must fall.
    """
    if not candidates:
        return []
    count = int(np.clip(_ROWS_WORK / analysis.fitter.full.work, _FEWEST_ROWS, _MOST_ROWS))
    best = candidates[0].score
    rows = [each for each in candidates if len(each.theta) and each.score - each.parameter_cost < best + _WITHIN]
    rows = [each for each in rows if each.status in ("ok", "duplicate")][:count]
    # A constant is shortest in the plainest spelling: pi in a*x, but exp(pi) in log(a**x).
    rows = [each for row in rows for each in (row.shorter, row) if each]
    # Each spelling of a curve would be another chance of a coincidence, so only the first has the full chance.
    first_at_level: dict[tuple[float, int], Candidate] = {}
    tried: set[Tree] = set()
    found: list[Candidate] = []
    while rows:
        trials = []
        for place, row in enumerate(rows):
            is_first = first_at_level.setdefault((round(row.neg_log_likelihood, 4), len(row.theta)), row) is row
            chance = _MOST_CHANCE if is_first else _RESPELLED_CHANCE
            proposed = sorted(propose(row, analysis, chance, place < _SOLVED_ROWS), key=lambda trial: trial.change)
            trials += [(place, trial) for trial in proposed[:_TRIALS] if trial.tree not in tried]
            tried.update(trial.tree for trial in proposed[:_TRIALS])
        winners: dict[int, Candidate] = {}
        for (place, _), new in zip(
            trials,
            analysis.score(refine([Proposal(trial.tree, trial.start) for _, trial in trials], analysis), "snapped"),
        ):
            if new.score < rows[place].score:
                found.append(new)
                winners[place] = min(winners.get(place, new), new, key=lambda each: each.score)
        rows = sorted((each for each in winners.values() if each.status == "ok"), key=lambda each: each.score)
    found.sort(key=lambda each: each.score)
    if simplify:
        found = simplify_leaders(found, analysis, best)
    if candidates[0].origin == "typed":  # the user's names stay
        return found
    return [replace(row, tree=number_parameters(row.tree)) for row in found]


def simplify_leaders(rows: Sequence[Candidate], analysis: Analysis, best: float) -> list[Candidate]:
    """Return the snapped `rows`, given best first, with the first few shortened by SymPy if they rival `best`."""
    shortened = list(rows)
    for place, row in enumerate(rows[:_SIMPLIFIED_ROWS]):
        if row.score < min(best, rows[0].score) + _WITHIN and _may_simplify(row.tree):
            from bayes_esr.searching.simplifying import simplified

            shortened[place] = simplified(row, analysis)
    return shortened


def _may_simplify(tree: Tree) -> bool:
    """Say whether the tree holds a constant that SymPy could merge, as a lone factor or an exponent cannot be."""
    calls = [node for node in nodes(tree) if isinstance(node, Call) and not is_constant(node)]
    places = [(call, arg) for call in calls for arg in call.args[: 1 if call.operator.is_power else 2]]
    constants = [(call, arg) for call, arg in places if is_constant(arg)]
    repeats = sum(isinstance(node, Variable) for node in nodes(tree)) > 1
    merging = (POWER, ADD, SUBTRACT) if repeats else (POWER,)
    return len(constants) > 1 or any(call.operator in merging or arg == ZERO for call, arg in constants)


def _sites(row: Candidate) -> Iterator[_Site]:
    every = list(nodes(row.tree))
    calls = [node for node in every if isinstance(node, Call)]
    exponents = [call.args[1] for call in calls if call.operator is POWER]
    for index, name in enumerate(parameter_names(row.tree)):
        subtree: Tree = Parameter(name)
        if every.count(subtree) == 1:
            for call in calls:  # inner ones come first
                if call.args == (subtree,) or (call in exponents and _depends_only_on(call, name)):
                    subtree = call
        theta = float(row.theta[index])
        value, slope = theta, 1.0
        if isinstance(subtree, Call):
            step = 1e-6 * (abs(theta) or 1)
            value, moved = np.asarray(evaluate(subtree, {name: np.array([theta, theta + step])})).tolist()
            slope = (moved - value) / step
        if 0 < abs(slope * row.errors[index]) < math.inf:
            yield _Site(subtree, index, value, slope, subtree in exponents)


def _depends_only_on(tree: Tree, name: str) -> bool:
    return {node for node in nodes(tree) if isinstance(node, Parameter | Variable)} == {Parameter(name)}


def propose(row: Candidate, analysis: Analysis, chance: float = _MOST_CHANCE, solve: bool = True) -> Iterator[_Trial]:
    """Yield the replacements that the rules allow and that might lower the score."""
    for site in _sites(row):
        error = abs(site.slope) * float(row.errors[site.place])
        # Roughly the most that any criterion saves with the parameter.
        saving = 2 + max(row.parameter_cost - (len(row.theta) - 1) * 0.5, 0)
        options = _exponents(site.value, error) if site.is_exponent and abs(site.value) < MAX_EXPONENT else []
        for constant in dict.fromkeys([*options, *_closed_forms(site, error, analysis, chance, solve)]):
            tree = tidy(replaced(row.tree, {site.subtree: constant}), analysis.domain)
            shift = float(evaluate(constant, {})) - site.value
            misfit = analysis.criterion.weight * (shift / error) ** 2 / 2
            change = misfit + analysis.function_prior.tree_cost(tree) - row.function_cost - saving
            if change < 0:
                yield _Trial(tree, _start(tree, row, site.place, shift / site.slope), change)


def _exponents(value: float, error: float) -> list[Tree]:
    """Return the simple fraction that lies within three errors, if those errors are small enough to single it out."""
    window = _ERRORS * error
    near = [Fraction(round(value * q), q) for q, count in _FRACTIONS.items() if 2 * window * count < _EXPONENT_CHANCE]
    return [Number(each) for each in dict.fromkeys(near) if each and abs(each - value) < window]


def _closed_forms(site: _Site, error: float, analysis: Analysis, chance: float, solve: bool) -> list[Tree]:
    window = _ERRORS * error
    if abs(site.value) < window:  # zero has no scale, so a random value is taken to be of order 1
        return [ZERO] if 2 * window < chance and not site.is_exponent else []
    tolerance = window / abs(site.value)
    if tolerance > chance:  # even the sparsest forms are too dense, so most searches never build the table
        return []
    forms = forms_for(analysis.constants)
    match = next(forms.matches(site.value, tolerance), None)
    if match is None and solve and forms.chance(site.value, tolerance, forms.longest) < chance:
        match = next(forms.matches(site.value, tolerance, _REACH), None)
    return [match.tree] if match and match.chance < chance else []


def _start(tree: Tree, row: Candidate, index: int, shift: float) -> np.ndarray:
    """Return the expected values of the tree's parameters once parameter `index` has moved by `shift`."""
    theta = row.theta
    with np.errstate(all="ignore"):
        move = np.nan_to_num(row.covariance[index] / row.covariance[index, index] * shift, posinf=0, neginf=0)
        # An amplitude follows an exponent in its logarithm, and must not overshoot through zero.
        moved = np.where(np.abs(theta) > 0, theta * np.exp(np.clip(move / theta, -30, 30)), move)
    moved = np.where(np.abs(theta) < row.errors, theta + move, moved)
    old, names = parameter_names(row.tree), parameter_names(tree)
    return moved[[old.index(name) for name in names]]
