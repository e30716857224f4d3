"""How well the data fix the parameters of polished fits."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from bayes_esr.expressions.elementary import magnitude
from bayes_esr.fitting import curvature
from bayes_esr.fitting.optimum import Optimum, curves

T = TypeVar("T")
_UNSEEN = 1e-7  # errors by which doubling a parameter moves the prediction, below which that may be rounding error


class Uncertainty(NamedTuple):
    """The curvature of one fit while its nuisances follow. Roots and axes are per relative change of a parameter.

    Attributes:
        is_regular: the data fix every parameter.
        fisher: a root of the Gauss-Newton matrix, which for Gaussian errors is the Fisher information.
        diagonal: of the exact Hessian.
        axes: independent moves by one error, as rows. They come from the exact Hessian if the fit is regular, and
            otherwise from `fisher`, with no move in the directions that the data leave free.
    """

    is_regular: bool
    fisher: np.ndarray
    diagonal: np.ndarray
    axes: np.ndarray
    errors: np.ndarray
    covariance: np.ndarray


def by_group(keys: Sequence[Hashable], work: Callable[[list[int]], Sequence[T]]) -> list[T]:
    """Call `work` on the indices of each key, and return its results in the keys' order.

    Small matrices of one size are handled many times more quickly together than in turn.
    """
    groups, found = defaultdict(list), dict[int, T]()
    for index, key in enumerate(keys):
        groups[key].append(index)
    for indices in groups.values():
        found.update(zip(indices, work(indices)))
    return [found[index] for index in range(len(keys))]


def uncertainties(optima: Sequence[Optimum]) -> list[Uncertainty]:
    """Return the uncertainty of each fit, all of which must be defined."""
    sizes = [(each.count, len(each.hessian), len(each.gauss_newton)) for each in optima]
    return by_group(sizes, lambda indices: _of_one_size([optima[index] for index in indices]))


def _of_one_size(optima: list[Optimum]) -> list[Uncertainty]:
    """Take the rank from the Gauss-Newton matrix: short of the very optimum, a Hessian is only nearly singular."""
    count, sizes = optima[0].count, magnitude(np.array([each.theta for each in optima]))
    hessians, inverse = np.array([each.hessian for each in optima]), np.linalg.inv([each.fit.basis for each in optima])
    exact, is_positive = curvature.root(hessians, count)
    with np.errstate(all="ignore"):
        fisher = curvature.root(np.array([each.gauss_newton for each in optima]), count)[0] @ inverse
        fisher, exact = (np.nan_to_num(each).clip(-1e150, 1e150) for each in (fisher, exact @ inverse))
        diagonals = (inverse * (curvature.marginalise(hessians, count) @ inverse)).sum(axis=1)
    for row, column in np.argwhere(np.abs(fisher).max(axis=1, initial=0) < _UNSEEN):
        if _moves_the_curve(optima[row], column):
            fisher[row, :, column] = 0
    axes, has_full_rank = curvature.error_axes(fisher)
    exact_axes, is_invertible = curvature.error_axes(exact)
    is_regular = has_full_rank & is_positive & is_invertible
    axes = np.where(is_regular[:, None, None], exact_axes, axes)
    parts = is_regular.tolist(), fisher, diagonals, axes, *curvature.errors_and_covariance(axes, sizes)
    return list(map(Uncertainty, *parts))


def _moves_the_curve(optimum: Optimum, index: int) -> bool:
    """Tell a parameter that the likelihood ignores, such as a shape's amplitude, from one that is nearly 0."""
    doubled = optimum.theta * (1 + (np.arange(optimum.count) == index))
    before, after = curves(optimum.tree, np.array([optimum.theta, doubled]), optimum.fitter)
    with np.errstate(all="ignore"):
        return bool(np.abs(after - before).max() > 1e-3 * np.abs(before).max())
