"""Short constant expressions, sorted by value, and a meet-in-the-middle search of them from a target.

Every value here is positive: a sign is put back at the end, and exp(-u) is spelled inv(exp(u)). A form's
*length*, in nats, is the sum of its symbols' lengths. They are set so that each further nat brings about e
times as many distinct values.
"""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayes_esr.expressions import CONSTANTS, Call, Constant, Number, Operator, Tree, evaluate
from bayes_esr.expressions.operators import ADD, DIVIDE, EXP, INVERSE, LOG, MULTIPLY, POWER, SQRT, SUBTRACT
from bayes_esr.expressions.rewriting import negative, reciprocal

# The grammar of closed forms. Its lengths are calibrated together, so it does not grow with the operator table.
_LENGTHS = {ADD: 3.6, SUBTRACT: 3.8, MULTIPLY: 2.9, DIVIDE: 3.0, POWER: 3.9, INVERSE: 1.0}
_LENGTHS |= {SQRT: 2.0, EXP: 2.4, LOG: 2.6}
_STEPS = tuple(_LENGTHS.items())
_NAMED = 0.6  # the length of pi: between those of 1 and 2
_BAND = min(_LENGTHS.values())  # forms within this of each other in length cannot be parts of one another
_GROWTH = 1.13  # of the logarithm of the number of forms with their length, measured at lengths 12 to 15
_LEAF = -1
_RANGE = 1e150
ROUNDING = 2e-15  # relative, of a form's value

# A row is `step` applied to the rows `left` and `right`. Going backwards from a target, `left` is the row
# that is undone, `right` is a form, and `side` says which argument remains to be found.
_ROW = np.dtype(
    [("value", float), ("length", float), ("step", np.int8), ("side", np.int8), ("left", int), ("right", int)]
    + [("shifted", float)]  # the value when the target moves by its tolerance
)


class Match(NamedTuple):
    """A closed form for a number. `chance` is that of a random number lying as near to some form as short."""

    tree: Tree
    length: float
    chance: float


def _rational_length(number: Fraction) -> float:
    """Return the function prior's cost, plus more for fractions and large integers, of which there are so many."""
    size = number.numerator * number.denominator
    return math.log(size) + 0.4 * max(0, math.log(size / 12)) + 0.8 * (min(number.as_integer_ratio()) > 1)


def _call(op: Operator, *args: Tree) -> Tree:
    if op is INVERSE:
        return reciprocal(args[0])
    return Call(op, args[::-1] if op.commutative and isinstance(args[1], Number) else args)


def _rows(value: np.ndarray, length: np.ndarray, **columns: np.ndarray | int) -> np.ndarray:
    rows = np.zeros(len(value), _ROW)
    for name, column in {"value": value, "length": length, **columns}.items():
        rows[name] = column
    return rows[(value > 1 / _RANGE) & (value < _RANGE)]


def _spans(first: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every (i, j) with first[i] <= j < end[i]."""
    counts = end - first
    i = np.repeat(np.arange(len(counts)), counts)
    return i, np.arange(len(i)) + (first - np.cumsum(counts) + counts)[i]


def _pairs(left: np.ndarray, right: np.ndarray, low: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs from two ascending lists of lengths whose sums lie in the band that starts at `low`."""
    left = left[: np.searchsorted(left, low + _BAND)]
    return _spans(np.searchsorted(right, low - left), np.searchsorted(right, low + _BAND - left))


def _shortest(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return for each distinct value the index of its shortest row, in the order of the values."""
    order = np.argsort(values)
    group = np.cumsum(np.diff(values[order], prepend=-np.inf) > 5 * ROUNDING * np.maximum(1, np.abs(values[order])))
    order = order[np.lexsort((order, rows["length"][order], group))]
    return order[np.diff(group, prepend=0) > 0]


def _extended(rows: np.ndarray, found: list[np.ndarray]) -> np.ndarray:
    """Return `rows`, followed by those of `found` that have new values, shortest first."""
    both = np.concatenate([rows, *found])
    kept = _shortest(both, np.log(both["value"]))
    new = both[np.sort(kept[kept >= len(rows)])]
    return np.concatenate([rows, new[np.argsort(new["length"], kind="stable")]])


def _bands(longest: float) -> Iterator[float]:
    # The small offset keeps sums of round lengths away from the edges, where rounding could lose them.
    return iter(np.arange(0, longest, _BAND) - 1e-6)


class Forms:
    """Tabulates every distinct positive value that has a closed form up to the length `longest`."""

    def __init__(self, constants: Mapping[str, float], longest: float) -> None:
        self.longest = longest
        numbers = {Fraction(p, q) for q in range(1, 13) for p in range(1, 1001 if q == 1 else 13)}
        leaves: list[tuple[Tree, float, float]] = [(Number(n), float(n), _rational_length(n)) for n in sorted(numbers)]
        for name, value in (CONSTANTS | dict(constants)).items():
            leaves.append((Constant(name, value) if value > 0 else negative(Constant(name, value)), abs(value), _NAMED))
        self._leaves, values, lengths = zip(*leaves)
        given = _rows(np.array(values), np.array(lengths), step=_LEAF, left=np.arange(len(leaves)))
        rows = given[:0]
        with np.errstate(all="ignore"):
            for low in _bands(longest):
                due = given[(given["length"] >= low) & (given["length"] < low + _BAND)]
                rows = _extended(rows, [due, *self._forwards(rows, low)])
        self._rows, self._by_value = rows, np.argsort(rows["value"])
        self._values = rows["value"][self._by_value]
        # A number is as simple as its reciprocal, since a formula may as well divide by it.
        distance = np.abs(np.log(rows["value"]))
        kept = _shortest(rows, distance)
        self._logs = np.concatenate([-distance[kept][:0:-1], distance[kept]])
        self._log_lengths = np.concatenate([rows["length"][kept][:0:-1], rows["length"][kept]])

    @staticmethod
    def _forwards(rows: np.ndarray, low: float) -> Iterator[np.ndarray]:
        values, lengths = rows["value"], rows["length"]
        for step, (op, length) in enumerate(_STEPS):
            others = lengths if op.arity == 2 else np.zeros(1)
            i, j = _pairs(lengths, others, low - length)
            if op.commutative:
                i, j = i[i <= j], j[i <= j]
            value = op.apply(*(values[i], values[j])[: op.arity])
            if op is SUBTRACT or op is LOG:  # what is left of an exact cancellation is rounding error
                value = np.where(value > 1e-3 * values[i] * (op.arity == 2) + 1e-3 * (op.arity == 1), value, np.nan)
            yield _rows(value, lengths[i] + others[j] + length, step=step, left=i, right=j)

    def _backwards(self, rows: np.ndarray, low: float) -> Iterator[np.ndarray]:
        for step, (op, length) in enumerate(_STEPS):
            others = self._rows["length"] if op.arity == 2 else np.zeros(1)
            i, j = _pairs(rows["length"], others, low - length)
            known = (self._rows["value"][j],)[: op.arity - 1]
            for side, inverse in enumerate(op.inverses[: 1 if op.commutative else 2]):
                value, shifted = (inverse(rows[name][i], *known) for name in ("value", "shifted"))
                # Where the target hardly depends on what remains, any form at all would match.
                value = np.where(np.abs(shifted - value) < 0.01 * value, value, np.nan)
                total = rows["length"][i] + others[j] + length
                yield _rows(value, total, step=step, side=side, left=i, right=j, shifted=shifted)

    def _tree(self, index: int) -> Tree:
        row = self._rows[index]
        if row["step"] == _LEAF:
            return self._leaves[row["left"]]
        op = _STEPS[row["step"]][0]
        args = tuple(self._tree(row[name]) for name in ("left", "right")[: op.arity])
        return _call(op, *args)

    def _unwound(self, undone: np.ndarray, index: int, tree: Tree) -> Tree:
        """Return the closed form of the target, given that of a row of `undone`."""
        while (row := undone[index])["step"] != _LEAF:
            op, index = _STEPS[row["step"]][0], row["left"]
            args = (tree, self._tree(row["right"]))[: op.arity]
            tree = _call(op, *(args[::-1] if row["side"] else args))
        return reciprocal(tree) if row["side"] else tree

    def chance(self, value: float, tolerance: float, length: float) -> float:
        """Return the chance that a random number near `value` is within a relative `tolerance` of a form this short.

        The forms are counted within an e-fold, and close by in case they crowd there. Beyond the table their
        number is extrapolated.
        """
        centre, densities = math.log(abs(value)), []
        for reach, itself in ((1.0, 0), (0.1, 1), (0.003, 2)):
            first, end = np.searchsorted(self._logs, (centre - reach, centre + reach))
            densities.append((np.count_nonzero(self._log_lengths[first:end] <= length + 1e-9) - itself) / (2 * reach))
        density = max(*densities, 0.5)
        if length > self.longest:  # far from 1 the table is sparse, but longer forms catch up
            density = max(density, len(self._logs) / 100) * math.exp(_GROWTH * (length - self.longest))
        return 2 * tolerance * density

    def matches(self, value: float, tolerance: float, reach: float = 0) -> Iterator[Match]:
        """Yield the forms within a relative `tolerance` of a non-zero `value`, shortest first, one for each value.

        Operators of a total length up to `reach` are undone on the target, and what remains is looked up.
        """
        size = abs(value)
        both = np.array([[size, size * (1 + tolerance)]]) ** np.array([[1], [-1]])
        undone = _rows(both[:, 0], np.zeros(2), step=_LEAF, side=np.arange(2), shifted=both[:, 1])
        with np.errstate(all="ignore"):
            for low in _bands(reach):
                undone = _extended(undone, list(self._backwards(undone, low)))
        width = np.abs(undone["shifted"] - undone["value"]) * (1 + 2 * tolerance) + ROUNDING * undone["value"]
        first, end = (np.searchsorted(self._values, undone["value"] + sign * width) for sign in (-1, 1))
        i, j = _spans(first, end)
        j = self._by_value[j]
        lengths = undone["length"][i] + self._rows["length"][j]
        seen: list[float] = []
        for place in np.argsort(lengths, kind="stable")[:200]:
            tree = self._unwound(undone, i[place], self._tree(j[place]))
            exact, length = float(evaluate(tree, {})), float(lengths[place])
            if abs(exact - size) <= (tolerance + ROUNDING) * size and not np.isclose(exact, seen, 1e-14, 0).any():
                seen.append(exact)
                yield Match(tree if value > 0 else negative(tree), length, self.chance(size, tolerance, length))


@lru_cache(maxsize=4)
def _forms(constants: tuple[tuple[str, float], ...], longest: float) -> Forms:
    return Forms(dict(constants), longest)


def forms_for(constants: Mapping[str, float], longest: float = 9) -> Forms:
    """Return the table for these named constants, which is built once."""
    return _forms(tuple(sorted(constants.items())), longest)
