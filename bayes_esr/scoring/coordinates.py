"""Natural coordinates for a fit's parameters, which do not depend on how its formula is spelled.

They are the free coefficients of the tree's normal form. Each is measured in units of its *range*:

* ordinarily its own size, as in Bartlett, Desmond & Ferreira (arXiv:2211.11461);
* half a turn, for a phase;
* for a term that a change of units adds to, as a0 in a0 + a1*log(x), the size at which it would match its whole sum;
* and at most ten times that size, so that terms which cancel, as a polynomial's do far from x = 0, are not charged
  for the distance to the origin.

A change of units or origin moves an amplitude or a phase by a multiple of an exponent or a frequency. The coordinates
are therefore ordered from the outermost inwards, and each is taken at fixed values of those further in.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayes_esr.expressions import parameter_names
from bayes_esr.expressions.normal_form import Basis, Sum, Term, normal_form, total, without_logarithms
from bayes_esr.expressions.operators import EXP
from bayes_esr.fitting.optimum import Optimum
from bayes_esr.fitting.uncertainty import Uncertainty, by_group

UNRESOLVED = 12  # the curvature at which the optimal precision, sqrt(12 / curvature), equals the range
_MOST_CANCELLING = 10  # the greatest range, in units of the size at which a term would match its sum
_ROUNDING = 1e-10
_SPARE = (-1, 0)  # the level of a redundant parameter


class Coordinates(NamedTuple):
    """The natural coordinates of one fit.

    Attributes:
        matrix: takes relative changes of the parameters to changes of the coordinates, in units of their ranges.
        is_phase, is_spare: by coordinate. A spare one stands for a redundant parameter, and does not move the curve.
        curvatures: of each coordinate while the earlier ones follow, and at least `UNRESOLVED`. Where that floor is
            not reached, their product is the determinant of the Fisher information.
    """

    matrix: np.ndarray
    is_phase: np.ndarray
    is_spare: np.ndarray
    curvatures: np.ndarray


class _Coordinate(NamedTuple):
    level: tuple[int, int]  # its depth in the normal form, and its place in a sum whose order matters
    size: float  # of its term, which orders the coordinates of one level
    gradient: list[float]
    is_phase: bool = False


def natural_coordinates(optima: Sequence[Optimum], spreads: Sequence[Uncertainty]) -> list[Coordinates]:
    """Return the coordinates of each fit."""
    with np.errstate(all="ignore"):
        chosen = list(map(_choose, optima))
        return by_group(
            [each.count for each in optima],
            lambda rows: _measure([chosen[row] for row in rows], np.array([spreads[row].fisher for row in rows])),
        )


def _choose(optimum: Optimum) -> list[_Coordinate]:
    """Pick independent coefficients, outermost first. A redundant parameter adds its own relative change."""
    count, found = optimum.count, []
    if count:
        parameters = dict(zip(parameter_names(optimum.tree), optimum.theta.tolist()))
        try:
            found = list(_coefficients(normal_form(optimum.tree, parameters, optimum.fitter.few_points), 0))
        except ArithmeticError:  # a constant part of the tree is zero in a divisor, or beyond float64
            found = []
    chosen, reduced = [], dict[int, list[float]]()
    for each in sorted(found, key=lambda each: (each.level, -each.size)):
        row = each.gradient
        for column, earlier in reduced.items():
            ratio = row[column] / earlier[column]
            row = [0.0 if abs(a - ratio * b) <= _ROUNDING * abs(a) else a - ratio * b for a, b in zip(row, earlier)]
        if 1e-200 < (largest := max(map(abs, row))) < 1e200 and math.isfinite(sum(row)):
            reduced[[abs(entry) for entry in row].index(largest)] = row
            chosen.append(each)
    spare = [column for column in range(count) if column not in reduced]
    return chosen + [_Coordinate(_SPARE, 0, [float(i == column) for i in range(count)]) for column in spare]


def _coefficients(terms: Sum, depth: int, within: Basis | None = None) -> Iterator[_Coordinate]:
    """Yield the free coefficients of a sum and of all the sums inside it. It is an argument of `within`."""
    op = within.operator if within else None
    if op and op.period and () in terms:
        constant = terms[()].coefficient
        if constant.gradient:
            yield _Coordinate((depth, -1), 0, [g * constant.value / (op.period / 2) for g in constant.gradient], True)
        terms = {key: term for key, term in terms.items() if key != ()}
    free = [term for term in terms.values() if term.coefficient.gradient]
    if len(terms) > 1 and free:
        yield from _ranged(terms, free, depth, centred=bool(op and (op.period or op is EXP)))
    elif free:
        yield _Coordinate((depth, 0), 0, list(free[0].coefficient.gradient or ()))
    for term in terms.values():
        for arg in term.basis.args:
            yield from _coefficients(arg, depth + 1, term.basis)


def _ranged(terms: Sum, free: list[Term], depth: int, centred: bool) -> list[_Coordinate]:
    """Give the free coefficients of a longer sum their ranges. With `centred`, a constant part is immaterial."""
    whole = np.asarray(total(terms))
    shifted = {key for term in terms.values() for key in without_logarithms(term)}
    tied: dict[tuple[float, ...], tuple[np.ndarray, bool]] = {}  # terms with one gradient move as one
    for term in free:
        gradient, values = term.coefficient.gradient or (), term.values + 0 * whole
        tied[gradient] = (
            (tied[gradient][0] + values, False) if gradient in tied else (values, term.basis.key in shifted)
        )
    columns = np.array([whole, *(values for values, _ in tied.values())]).reshape(1 + len(tied), -1)
    columns /= np.abs(columns).max()
    if centred:
        columns -= columns.mean(axis=1, keepdims=True)
    matching, *sizes = np.sqrt((columns * columns).sum(axis=1)).tolist()
    gradients, is_shifted = list(tied), [flag for _, flag in tied.values()]
    if not matching > 0 or not (any(is_shifted) or max(sizes) > _MOST_CANCELLING * matching):
        return [_Coordinate((depth, 0), size, list(gradient)) for size, gradient in zip(sizes, gradients)]
    order = sorted(range(len(tied)), key=lambda i: (not is_shifted[i], -sizes[i]))
    own = np.resize(np.abs(np.diagonal(np.linalg.qr(columns[1:][order].T).R)), len(order)) / matching
    ratios = [ratio if is_shifted[i] else max(1, ratio / _MOST_CANCELLING) for i, ratio in zip(order, own.tolist())]
    return [
        _Coordinate((depth, place), sizes[i], [ratio * g for g in gradients[i]])
        for place, (i, ratio) in enumerate(zip(order, ratios))
    ]


def _measure(chosen: list[list[_Coordinate]], fisher: np.ndarray) -> list[Coordinates]:
    """Orthogonalise the coordinates of fits of one size by Gram and Schmidt's method, with the floor on each."""
    shape = fisher.shape
    count = shape[1]
    matrix = np.array([[each.gradient for each in fit] for fit in chosen], float).reshape(shape)
    columns = np.linalg.solve(matrix.mT, fisher.mT).mT
    columns = np.concatenate([np.nan_to_num(columns).clip(-1e150, 1e150), np.zeros(shape)], axis=1)
    curvatures, shears = np.empty(shape[:2]), np.tile(np.eye(count), (len(chosen), 1, 1))
    for j in range(count):
        column = columns[:, :, j]
        own = (column * column).sum(axis=1)
        # The floor acts as a prior, so that an unresolved coordinate cannot take over a later one's work for nothing.
        curvatures[:, j] = np.maximum(own, UNRESOLVED)
        column[:, count + j] = np.sqrt(curvatures[:, j] - own)
        shears[:, j, j + 1 :] = (column[:, None] @ columns[:, :, j + 1 :])[:, 0] / curvatures[:, j, None]
        columns[:, :, j + 1 :] -= column[:, :, None] * shears[:, j, None, j + 1 :]
    # Coordinates of one level stay as they are, so those of a linear model are its coefficients.
    same_level = np.array([[[a.level == b.level for b in fit] for a in fit] for fit in chosen], bool).reshape(shape)
    matrix = np.linalg.solve(shears * same_level, shears) @ matrix
    is_phase = np.array([[each.is_phase for each in fit] for fit in chosen], bool).reshape(shape[:2])
    is_spare = np.array([[each.level == _SPARE for each in fit] for fit in chosen], bool).reshape(shape[:2])
    return list(map(Coordinates, matrix, is_phase, is_spare, curvatures))


def estimated_curvatures(curvature: np.ndarray, theta: np.ndarray, logarithmic: np.ndarray) -> np.ndarray:
    """Estimate `Coordinates.curvatures` for many screened fits, from their Gauss-Newton matrices.

    The coordinates are the parameters, in order, and the logarithms of those that are flagged as `logarithmic`.
    """
    with np.errstate(all="ignore"):
        logarithmic = np.pad(logarithmic, ((0, 0), (0, theta.shape[1] - logarithmic.shape[1])))
        ranges = np.where(logarithmic & (theta != 0), np.abs(np.log(np.abs(theta))), 1)
        matrix = curvature * ranges[:, :, None] * ranges[:, None]
        pivots = np.empty(theta.shape)
        for j in range(theta.shape[1]):
            pivots[:, j] = np.fmax(np.abs(matrix[:, j, j]), UNRESOLVED)
            below = matrix[:, j + 1 :, j]
            matrix[:, j + 1 :, j + 1 :] -= below[:, :, None] * (below / pivots[:, j, None])[:, None]
    return pivots
