"""Fits trees from scratch, and restarts fits in search of better optima."""

from collections.abc import Sequence

import numpy as np

from bayes_esr.expressions import Tree, parameter_names
from bayes_esr.fitting.engine import Round
from bayes_esr.fitting.fitter import Fitter
from bayes_esr.fitting.optimum import Optimum, better, stacked
from bayes_esr.fitting.periodic import from_periodogram, within_a_turn
from bayes_esr.fitting.polishing import POLISH_STEPS, polish
from bayes_esr.fitting.schedule import Schedule

MULTIMODAL_GAIN = 0.1  # nats gained on all the data, which show that they hold optima that the surrogate lacks
_THOROUGH_STEPS = 3000
_MULTIMODAL_RESTARTS = 3


def fit_from(fitter: Fitter, trees: Sequence[Tree], starts: Sequence[np.ndarray]) -> list[Optimum]:
    """Return the optimum that lies nearest each start, with the nuisances starting from their usual values."""
    return polish(fitter, trees, starts, np.tile(fitter.round(full=True).nuisance, (len(trees), 1)))


def best_starts(
    fitter: Fitter,
    trees: Sequence[Tree],
    schedule: Schedule,
    rounds: int,
    hints: Sequence[np.ndarray] | None = None,
    stream: int = 0,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Run that many rounds on the surrogate, and return each tree's best parameters and nuisance coordinates.

    `hints` are among the starts. Another `stream` has other random starts.
    """
    if not trees:
        return []
    counts = [len(parameter_names(tree)) for tree in trees]
    incumbents = stacked(hints or [np.full(count, np.nan) for count in counts], 1)
    fits = fitter.multistart(fitter.source(trees), (schedule.seed, 1, stream), rounds * schedule.effort, incumbents)
    starts = [row[:count] for row, count in zip(fits.theta, counts)]
    return list(zip(starts, fitter.full_nuisance(fits.nuisance)))


def restart(
    optima: Sequence[Optimum], schedule: Schedule, rounds: int, steps: int = POLISH_STEPS, stream: int = 0
) -> list[Optimum]:
    """Fit afresh on all the data, which have optima that a surrogate smooths away. Each fit stays or improves.

    The old fit is not among the starts, since a start in a better basin would be dropped for trailing it.
    """
    numbers = range(stream * rounds * schedule.effort, (stream + 1) * rounds * schedule.effort)
    fresh = _run(optima, [optima[0].fitter.round(schedule.seed, 2, n, full=True) for n in numbers], schedule, steps)
    both = hop_basins([*optima, *fresh], schedule, rounds, steps)
    return list(map(better, both[: len(optima)], both[len(optima) :]))


def hop_basins(optima: Sequence[Optimum], schedule: Schedule, rounds: int, steps: int = POLISH_STEPS) -> list[Optimum]:
    """Restart close around each fit: a cusp or a pole among the data has a local optimum between every two rows."""
    if not optima:
        return []
    local = [optima[0].fitter.round(schedule.seed, 3, n, full=True) for n in range(rounds * schedule.effort)]
    return list(map(better, optima, _run(optima, [each._replace(is_local=True) for each in local], schedule, steps)))


def _run(optima: Sequence[Optimum], rounds: Sequence[Round], schedule: Schedule, steps: int) -> list[Optimum]:
    fitter, trees = optima[0].fitter, [each.tree for each in optima]
    if fitter.full.work > schedule.most_work or not rounds:
        return list(optima)
    source = fitter.source(trees)
    theta = stacked([each.theta * (1 if each.is_defined and rounds[0].is_local else np.nan) for each in optima], 1)
    for round_ in rounds:
        fits = fitter.full.multistart(source, round_, theta)
        theta = fits.incumbents()
    return polish(fitter, trees, [row[: each.count] for row, each in zip(fits.theta, optima)], fits.nuisance, steps)


def fit_nearest(fitter: Fitter, tree: Tree, start: np.ndarray) -> Optimum:
    """Return the optimum nearest a user's start, by whichever kind of step ends lower."""
    nuisance = fitter.round(full=True).nuisance[None]
    return better(*(polish(fitter, [tree], [start], nuisance, _THOROUGH_STEPS, each)[0] for each in (False, True)))


def fit_thoroughly(fitter: Fitter, tree: Tree, schedule: Schedule) -> Optimum:
    """Fit one function, with a budget that a search could not give to each."""
    rounds, steps = schedule.thorough_rounds, _THOROUGH_STEPS
    # The streams are separate, since one winner that drifts off to infinity would lead every later round astray.
    streams = range(max(1, 2 * len(parameter_names(tree))))
    starts, nuisance = zip(*(best_starts(fitter, [tree], schedule, rounds // 2, None, each)[0] for each in streams))
    optima = polish(fitter, [tree] * len(starts), starts, np.array(nuisance), steps)
    best = from_periodogram(
        [min(optima, key=lambda each: each.fit.cost if each.is_defined else np.inf)], schedule, is_typed=True
    )
    if not fitter.has_surrogate:
        return within_a_turn(hop_basins(best, schedule, rounds, steps))[0]
    found = restart(best, schedule, rounds, steps)
    is_multimodal = found[0].fit.cost < best[0].fit.cost - MULTIMODAL_GAIN
    for stream in range(_MULTIMODAL_RESTARTS * is_multimodal):
        found = restart(found, schedule, rounds, steps, stream + 1)
    return within_a_turn(found)[0]
