"""Takes fits to their nearest optimum on all the data, however strongly their parameters are correlated."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayes_esr.expressions import Tree
from bayes_esr.fitting import curvature
from bayes_esr.fitting.fitter import Fitter
from bayes_esr.fitting.kernels import NORMAL_PENALTY, Penalty
from bayes_esr.fitting.optimum import Optimum, stacked
from bayes_esr.fitting.uncertainty import by_group

POLISH_STEPS = 150
_ILL_CONDITIONED = 1e-10  # an eigenvalue of the correlation matrix, below which too few of its digits are right
_MOST_PRECONDITIONINGS, _PRECONDITIONED_STEPS = 4, 30
_GAIN = 0.01  # nats, for which a preconditioned fit is worth moving


def descend(
    fitter: Fitter,
    trees: Sequence[Tree],
    starts: Sequence[np.ndarray],
    nuisance: np.ndarray,
    steps: int = POLISH_STEPS,
    widths: Sequence[np.ndarray] | None = None,
    penalty: Penalty = NORMAL_PENALTY,
    additive: bool = False,
) -> list[Optimum]:
    """Run Levenberg-Marquardt from each start, in the parameters as they are. `Engine.polish` gives the options."""
    if not trees:
        return []
    prior_widths = None if widths is None else stacked(widths, np.inf)
    fits = fitter.full.polish(
        fitter.source(trees), stacked(starts, 1), nuisance, steps, prior_widths, penalty, additive
    )
    return [Optimum(tree, fit, fitter) for tree, fit in zip(trees, fits)]


def polish(
    fitter: Fitter,
    trees: Sequence[Tree],
    starts: Sequence[np.ndarray],
    nuisance: np.ndarray,
    steps: int = POLISH_STEPS,
    additive: bool = False,
) -> list[Optimum]:
    """Return the likelihood's optimum that lies nearest each start.

    The normal equations square the condition number, so they lose a parabola in Julian dates. Such a fit is measured
    again along its own principal axes, where nothing cancels, and then descends along those that are not null.
    """
    optima = descend(fitter, trees, starts, nuisance, steps, additive=additive)
    pending = np.flatnonzero(_are_ill_conditioned(optima)).tolist()
    for attempt in range(_MOST_PRECONDITIONINGS + 1):
        for index, measured in zip(pending, _along_principal_axes([optima[i] for i in pending], 1)):
            if measured.is_defined and np.isfinite(np.linalg.slogdet(measured.fit.basis)[1]):
                optima[index] = _reached_by(measured, optima[index])
        if attempt == _MOST_PRECONDITIONINGS or steps == 1:
            break
        moved = zip(pending, _along_principal_axes([optima[i] for i in pending], _PRECONDITIONED_STEPS))
        gains = {i: new for i, new in moved if new.is_defined and new.fit.cost < optima[i].fit.cost - _GAIN}
        pending, starts = list(gains), [new.theta for new in gains.values()]
        nuisance = np.array([new.free_nuisance for new in gains.values()])
        for index, new in zip(pending, descend(fitter, [trees[i] for i in pending], starts, nuisance, 1)):
            optima[index] = _reached_by(new, gains[index])
    return optima


def _reached_by(measured: Optimum, descent: Optimum) -> Optimum:
    """Return a measurement of a fit, with the record of whether the descent to it converged."""
    return replace(measured, fit=measured.fit._replace(decrease=descent.fit.decrease))


def _are_ill_conditioned(optima: Sequence[Optimum]) -> list[bool]:
    def test(indices: list[int]) -> list[bool]:
        count = optima[indices[0]].count
        matrices = np.array([optima[index].fit.gauss_newton[:count, :count] for index in indices])
        least = np.abs(np.linalg.eigvalsh(curvature.correlation(matrices)[0])).min(axis=1, initial=1)
        return [is_weak and optima[i].is_defined for i, is_weak in zip(indices, (least < _ILL_CONDITIONED).tolist())]

    return by_group([each.count for each in optima], test)


def _along_principal_axes(optima: Sequence[Optimum], steps: int) -> list[Optimum]:
    """Polish along the principal axes of each fit. One step only measures the curvature, and keeps the null axes."""
    if not optima:
        return []

    def axes(indices: list[int]) -> list[np.ndarray]:
        count, fits = optima[indices[0]].count, [optima[index].fit for index in indices]
        root = curvature.root(np.array([fit.gauss_newton[:count, :count] for fit in fits]), count)[0]
        norms, values, vectors = curvature.decompose(root @ np.linalg.inv([fit.basis for fit in fits]))
        lengths = (1 if steps == 1 else values > curvature.NULL) / values.clip(min=curvature.NULL)
        relative = vectors.mT * lengths[:, None] / np.where(norms > 0, norms, 1)[:, :, None]
        # An axis's length is immaterial, and one that no more than doubles a parameter cannot overflow.
        relative /= np.abs(relative).max(axis=1, keepdims=True).clip(min=1)
        return list(relative)

    fitter, trees, width = optima[0].fitter, [each.tree for each in optima], max(each.count for each in optima)
    matrices = np.tile(np.eye(width), (len(optima), 1, 1))
    with np.errstate(all="ignore"):
        for matrix, own in zip(matrices, by_group([each.count for each in optima], axes)):
            matrix[: len(own), : len(own)] = own
    theta, nuisance = stacked([each.theta for each in optima], 1), np.array([each.free_nuisance for each in optima])
    fits = fitter.full.polish(fitter.source(trees), theta, nuisance, steps, matrices=matrices)
    return [Optimum(tree, fit, fitter) for tree, fit in zip(trees, fits)]
