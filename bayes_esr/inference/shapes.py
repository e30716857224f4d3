"""Finds whether a likelihood leaves a factor or an added constant of f free, and takes those out of an average."""

from collections.abc import Iterator, Sequence
from itertools import combinations, groupby, islice
from typing import Any, NamedTuple

import numpy as np

from bayes_esr.expressions import Call, Constant, Domain, Tree, evaluate, nodes, parameter_names, substitute
from bayes_esr.expressions.operators import ADD, BUILT_IN, MULTIPLY
from bayes_esr.fitting.optimum import curves
from bayes_esr.fitting.polishing import descend
from bayes_esr.scoring import Analysis, Candidate

Point = tuple[float, ...]
Ranges = Sequence[Sequence[float]]

_TRIED, _COMPARED = 5, 200  # leading rows, with the likelihood and without it
_UNCHANGED = 1e-3  # nats
_ROUNDING = 1e-6
_NEAR = 3  # the factor by which x = 1 may lie outside the data, and still be the reference
_PLACES = (0.5, 0.25, 0.75, 0.0, 1.0)  # in the variables' ranges, which are tried in turn where x = 1 will not do


class Normalisation(NamedTuple):
    """An average is of (f - f(zero)) / (f(one) - f(zero)). Each point has a value for every variable.

    Attributes:
        zero: where that is 0; None if the data fix the added constant, which is then not subtracted.
        one: where that is 1; None if the data fix the factor, which is then not divided out.
    """

    zero: Point | None = None
    one: Point | None = None

    @property
    def points(self) -> list[Point]:
        return [point for point in self if point is not None]

    def applied(self, curve: Sequence[Any], references: Sequence[Sequence[Any]]) -> tuple[Any, Any]:
        """Normalise a curve's values and their first-order change, given the same pair at each of `points`."""
        (value, change), (at_one, change_at_one) = curve, references[-1] if references else (1, 0)
        if self.zero is not None:
            level, shift = references[0]
            value, change, at_one, change_at_one = value - level, change - shift, at_one - level, change_at_one - shift
        if self.one is not None:
            value = value / at_one
            change = change / at_one - value * (change_at_one / at_one)
        return value, change

    def undone(self, shape: Any, references: Sequence[float]) -> Any:
        """Return the curve of that shape which has these values at `points`."""
        level = 0 if self.zero is None else references[0]
        return level + shape * (1 if self.one is None else references[-1] - level)


def from_likelihood(leaders: Sequence[Candidate], analysis: Analysis, ranges: Ranges) -> Normalisation:
    """Test whether the leading functions fit as well when doubled or halved, or shifted by their own spread.

    The nuisances are fitted again, so one that absorbs the change counts, unless its prior resists.
    """
    fitter = analysis.fitter
    varying = ((row, _spread(curves(row.tree, row.theta, fitter))) for row in leaders if row.status != "undefined")
    rows = list(islice((each for each in varying if each[1]), _TRIED))
    if not rows:
        return Normalisation()
    trees = [tree for row, spread in rows for tree in _changed(row, spread)]
    fitter = analysis.including(trees).fitter
    specs, free = analysis.likelihood.nuisance, fitter.full.objective.free
    starts = [[np.log(row.nuisance[n]) if specs[n].logarithmic else row.nuisance[n] for n in free] for row, _ in rows]
    optima = descend(fitter, trees, [np.empty(0)] * len(trees), np.repeat(starts, len(trees) // len(rows), axis=0))
    costs = np.array([each.fit.cost for each in optima]).reshape(len(rows), -1)
    with np.errstate(invalid="ignore"):
        unchanged = np.abs(costs[:, 1:] - costs[:, :1]) < _UNCHANGED
    # A nuisance at a bound can follow in one direction only, and for a few functions in neither.
    factor, constant = unchanged.reshape(len(rows), 2, 2).any(axis=2).mean(axis=0) > 0.5
    return _placed(factor, constant, rows[0][0], fitter.domain, ranges)


def _changed(row: Candidate, spread: float) -> Iterator[Tree]:
    """Yield the fitted function without parameters, then doubled and halved, and then raised and lowered."""
    values = zip(parameter_names(row.tree), row.theta.tolist())
    fixed = substitute(row.tree, {name: Constant(name, value) for name, value in values})
    yield fixed
    for op, value in ((MULTIPLY, 2.0), (MULTIPLY, 0.5), (ADD, spread), (ADD, -spread)):
        yield Call(op, (fixed, Constant("change", value)))


def from_table(leaders: Sequence[Candidate], domain: Domain, ranges: Ranges) -> Normalisation:
    """Without the likelihood, look for rows of equal -log L whose curves differ by a factor or an added constant.

    A search meets many such pairs, as x and a0*x, if the likelihood cannot tell them apart.
    """
    low, high = np.array(ranges).T
    points = np.random.default_rng(0).uniform(low, high, (32, len(low)))
    drawn = ((row, _values(row, domain, points)) for row in leaders[:_COMPARED] if _can_be_drawn(row))
    rows = [(row, curve) for row, curve in drawn if _spread(curve)]
    votes = np.zeros(2, int)
    by_level = sorted(rows, key=lambda each: each[0].neg_log_likelihood)
    for _, level in groupby(by_level, key=lambda each: round(each[0].neg_log_likelihood, 5)):
        found = [_differences(one, other) for (_, one), (_, other) in combinations(islice(level, 12), 2)]
        votes += np.any([(False, False), *found], axis=0)
    # Curves that all but vanish are alike to any likelihood, so one level proves nothing.
    factor, constant = votes > 1
    return _placed(factor, constant, rows[0][0], domain, ranges) if rows else Normalisation()


def _can_be_drawn(row: Candidate) -> bool:
    """Say whether a row is defined, and holds no operator of the user's, whose code a file lacks."""
    operators = (node.operator for node in nodes(row.tree) if isinstance(node, Call))
    return row.status != "undefined" and all(BUILT_IN.get(op.name) is op for op in operators)


def _differences(one: np.ndarray, other: np.ndarray) -> tuple[bool, bool]:
    """Say whether two curves of one shape differ by a factor of about 2 or more, and by a constant of their spread."""
    spreads = _spread(one), _spread(other)
    one, other = one / spreads[0], other / spreads[1]
    for sign in (1, -1):
        if np.ptp(one - sign * other) < 100 * _ROUNDING:
            return min(spreads) < max(spreads) / 1.9, bool(abs(one[0] - sign * other[0]) > 0.9)
    return False, False


def _spread(curve: np.ndarray) -> float:
    """Return the standard deviation of a curve, or 0 if it is constant or anywhere undefined."""
    size = np.abs(curve).max()
    relative = float(np.std(curve / size)) if 0 < size < np.inf else 0
    return float(relative * size) if relative > _ROUNDING else 0.0


def _values(row: Candidate, domain: Domain, points: np.ndarray) -> np.ndarray:
    values = dict(zip(parameter_names(row.tree), row.theta)) | dict(zip(domain.names, points.T))
    return np.broadcast_to(evaluate(row.tree, values), len(points))


def _placed(factor: bool, constant: bool, best: Candidate, domain: Domain, ranges: Ranges) -> Normalisation:
    """Choose reference points near the data, at which the best function is defined and its divisor is clear of 0."""
    if not (factor or constant):
        return Normalisation()
    low, high = np.array(ranges).T
    places = np.array(_PLACES)[:, None]
    # Off the diagonal too, on which a function such as u - v may vanish.
    places = np.concatenate([places + 0 * low, np.where(np.arange(len(low)) % 2, 1 - places, places)])
    points = low + places * (high - low)
    if ((low <= _NEAR) & (high >= 1 / _NEAR)).all():
        points = np.concatenate([np.ones((1, len(low))), points])
    values = _values(best, domain, points)
    steps = np.minimum(0.05 * (high - low), 0.1 * np.where(points == 0, np.inf, np.abs(points)))
    around = np.array([_values(best, domain, points + sign * steps) for sign in (1, -1)])
    with np.errstate(all="ignore"):
        if constant:
            zero = int(np.argmax(np.isfinite(values)))
            one = int(np.argmax(np.nan_to_num(np.abs(values - values[zero]), posinf=0)))
            return Normalisation(tuple(points[zero].tolist()), tuple(points[one].tolist()) if factor else None)
        ratios = around / values
        is_clear = ((ratios > 1 / 4) & (ratios < 4)).all(axis=0)
        one = int(np.argmax(is_clear if is_clear.any() else np.nan_to_num(np.abs(values), posinf=0)))
        return Normalisation(None, tuple(points[one].tolist()))
