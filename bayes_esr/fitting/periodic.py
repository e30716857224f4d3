"""Fits of periodic functions: starts from a periodogram, the lowest alias, and phases within a turn."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from bayes_esr.expressions import Call, Tree, complexity, evaluate, nodes, parameter_names
from bayes_esr.fitting.fitter import Fitter
from bayes_esr.fitting.optimum import Optimum, better, curves, stacked
from bayes_esr.fitting.periodogram import Peaks
from bayes_esr.fitting.polishing import polish
from bayes_esr.fitting.schedule import Schedule

_LONGEST_COORDINATE = 3  # nodes, as in x*x, in a search: each such coordinate takes a periodogram of its own
_WEAKEST = 0.5  # of the highest peak in any coordinate, for a peak to be worth a fit
_MOST_FLIPPED = 8  # parameters
_CLOSE = 1e-6


class _Frequency(NamedTuple):
    """A parameter that stretches an argument: by its own `power` or, if that is None, linearly with this `slope`."""

    name: str
    power: float | None
    slope: float

    def factor(self, stretch: float) -> float:
        """Return the factor on the parameter that stretches the argument that much."""
        if self.power is None:
            return 1 + (stretch - 1) / self.slope
        with np.errstate(all="ignore"):
            return math.copysign(np.abs(stretch) ** (1 / self.power), stretch)


def _arguments(tree: Tree) -> Iterator[tuple[Tree, float]]:
    """Yield each periodic operator's argument, with the period."""
    for node in nodes(tree):
        if isinstance(node, Call) and node.operator.period and parameter_names(node):
            yield node.args[0], node.operator.period


def _roles(argument: Tree, values: Mapping[str, float], fitter: Fitter) -> tuple[_Frequency | None, list[str]]:
    """Find by trial a parameter that stretches the argument, and those that only shift it."""
    frequency, phases = None, []
    for name in parameter_names(argument):
        trials = evaluate(argument, {**values, **fitter.few_points, name: values[name] * np.array([[1], [2], [4]])})
        with np.errstate(all="ignore"):
            u = trials - trials.mean(axis=1, keepdims=True)
            stretches = u @ u[0] / (u[0] @ u[0])
            if not np.abs(u - stretches[:, None] * u[0]).max() < _CLOSE * np.abs(u).max():
                continue
        _, twice, fourfold = stretches.tolist()
        if abs(twice - 1) < _CLOSE:
            phases.append(name)
        elif twice > 0 and math.isclose(fourfold, twice**2, rel_tol=_CLOSE):
            frequency = frequency or _Frequency(name, math.log2(twice), 0)
        elif math.isclose(fourfold - 1, 3 * (twice - 1), rel_tol=_CLOSE):
            frequency = frequency or _Frequency(name, None, twice - 1)
    return frequency, phases


def _at_all_points(argument: Tree, values: Mapping[str, float], fitter: Fitter) -> np.ndarray:
    return evaluate(argument, {**values, **dict(zip(fitter.domain.names, fitter.periodogram.points.T))})


def _peaks(argument: Tree, values: Mapping[str, float], fitter: Fitter) -> tuple[Peaks, float]:
    """Return the peaks along an argument, and its range over the data."""
    u = _at_all_points(argument, values, fitter)
    if not (np.abs(u).max() < 1e150 and np.ptp(u)):
        return Peaks(), 1
    position = (u - u.min()) / np.ptp(u)
    key = (position if position[0] < position[-1] else 1 - position)[:: 1 + len(u) // 16].round(6).tobytes()
    if key not in fitter.peaks:
        fitter.peaks[key] = fitter.periodogram.peaks(position)
    return fitter.peaks[key], float(np.ptp(u))


def periodic_starts(tree: Tree, fitter: Fitter, is_typed: bool = False) -> tuple[list[np.ndarray], float]:
    """Return parameters that put the tree's frequencies on the data's peaks, likeliest first, with NaN for the others.

    The second result is the height of the highest of those peaks, or 0 if noise could explain it.
    """
    names, power = parameter_names(tree), 0.0
    ones, columns, fixed = dict.fromkeys(names, 1.0), dict[str, list[float]](), set[str]()
    for argument, period in _arguments(tree):
        if not is_typed and complexity(argument) - 2 * len(parameter_names(argument)) > _LONGEST_COORDINATE:
            continue
        frequency, phases = _roles(argument, ones, fitter)
        if frequency and frequency.name not in columns:
            peaks, span = _peaks(argument, ones, fitter)
            if peaks.cycles:  # A second sinusoid starts from the second peak, and so on.
                turns = np.roll(peaks.cycles, -len(columns)) * period
                columns[frequency.name] = [frequency.factor(each / span) for each in turns.tolist()]
                fixed |= set(parameter_names(argument)) - set(phases)
                power = max(power, peaks.power * peaks.is_significant)
    rows = [dict(zip(columns, values)) for values in zip(*columns.values())]
    return [np.array([row.get(name, 1 if name in fixed else np.nan) for name in names]) for row in rows], power


def with_strong_peaks(trees: Iterator[Tree], fitter: Fitter) -> Iterator[int]:
    """Yield the positions of the trees whose frequencies have about as high a peak as any earlier one's."""
    highest = 0.0
    for position, tree in enumerate(trees):
        power = periodic_starts(tree, fitter)[1]
        highest = max(highest, power)
        if power > _WEAKEST * highest:
            yield position


def from_periodogram(optima: Sequence[Optimum], schedule: Schedule, is_typed: bool = False) -> list[Optimum]:
    """Restart periodic functions from the highest peak, and the best of them from the other peaks.

    This runs on all the data, since a surrogate smooths many cycles away. A typed formula is restarted
    even from peaks that noise could explain.
    """
    optima = list(optima)
    if not optima or not optima[0].fitter.is_periodic:
        return optima
    fitter = optima[0].fitter
    starts, powers = zip(*(periodic_starts(each.tree, fitter, is_typed) for each in optima))
    chosen, peak = [i for i, power in enumerate(powers) if starts[i] and (power or is_typed)], 0
    while chosen:
        trees = [optima[index].tree for index in chosen]
        length = 0.5 if len(optima) > schedule.restarted else 1.5
        round_ = fitter.round(schedule.seed, 4, peak, length=length * schedule.effort, full=True)._replace(
            is_pinned=True
        )
        fits = fitter.full.multistart(fitter.source(trees), round_, stacked([starts[i][peak] for i in chosen], 1))
        gains = [row for row, i in enumerate(chosen) if not fits.cost[row] >= optima[i].fit.cost]
        theta = [fits.theta[row, : optima[chosen[row]].count] for row in gains]
        for row, new in zip(gains, polish(fitter, [trees[row] for row in gains], theta, fits.nuisance[gains])):
            optima[chosen[row]] = better(optima[chosen[row]], new)
        peak += 1
        count = int(np.clip(schedule.restart_budget / fitter.full.work, 1, schedule.restarted))
        chosen = sorted((i for i in chosen if peak < len(starts[i])), key=lambda i: optima[i].fit.cost)[:count]
    return optima


def within_a_turn(optima: Sequence[Optimum]) -> list[Optimum]:
    """Replace each frequency by its lowest alias and bring each phase within a turn, unless the fit is then worse."""
    optima = list(optima)
    if not optima or not optima[0].fitter.is_periodic:
        return optima
    with np.errstate(all="ignore"):
        folded = {index: _folded(each) for index, each in enumerate(optima) if each.is_defined}
    moved = [
        index for index, theta in folded.items() if np.isfinite(theta).all() and (theta != optima[index].theta).any()
    ]
    trees, nuisance = [optima[i].tree for i in moved], np.array([optima[i].free_nuisance for i in moved])
    for index, new in zip(moved, polish(optima[0].fitter, trees, [folded[i] for i in moved], nuisance)):
        if new.is_defined and new.fit.cost < optima[index].fit.cost + 1e-3:
            optima[index] = new
    return optima


def _folded(optimum: Optimum) -> np.ndarray:
    tree, fitter = optimum.tree, optimum.fitter
    values = dict(zip(parameter_names(tree), optimum.theta.tolist()))
    for argument, period in _arguments(tree):
        # A huge phase would drown the trials in rounding error, so it is found among ones, and is reduced first.
        phases = _roles(argument, dict.fromkeys(values, 1.0), fitter)[1]
        if phases:
            values = _with_phase(argument, values, phases[0], _at_first_point(argument, values, fitter), period, fitter)
        frequency, first = _roles(argument, values, fitter)[0], _at_first_point(argument, values, fitter)
        if frequency:
            values[frequency.name] *= frequency.factor(_alias(_at_all_points(argument, values, fitter), period))
        if phases:
            values = _with_phase(argument, values, phases[0], first, period, fitter)
            values = _most_positive(tree, argument, values, phases[0], period, fitter)
    return np.array(list(values.values()))


def _alias(u: np.ndarray, period: float) -> float:
    """Return the least stretch of an argument that leaves it the same, up to whole turns, at evenly spaced points."""
    distinct = np.unique(u)
    gaps = np.diff(distinct)
    for parts in (1, 2, 3) if len(gaps) > 1 and np.isfinite(gaps).all() else ():
        counts = np.round(gaps * parts / gaps.min())
        step = np.ptp(distinct) / counts.sum()
        if np.abs(gaps / step - counts).max() < 1e-3:
            return float(1 - np.round(step / period) * period / step) or 1
    return 1


def _at_first_point(argument: Tree, values: Mapping[str, float], fitter: Fitter) -> float:
    """Evaluate an argument at the point of the sample that lies nearest the origin."""
    point = fitter.sample[np.abs(fitter.sample).sum(axis=1).argmin()]
    return float(
        evaluate(argument, {name: np.float64(v) for name, v in (*values.items(), *zip(fitter.domain.names, point))})
    )


def _with_phase(
    argument: Tree, values: dict[str, float], phase: str, first: float, period: float, fitter: Fitter
) -> dict[str, float]:
    """Set a phase so that the argument is `first` at the first point, up to whole turns.

    A plain phase ends within half a turn of 0. An epoch, such as t0 in w*(t - t0), ends that near the first point.
    """
    step = abs(values[phase]) or 1
    here, there = (_at_first_point(argument, values | {phase: values[phase] + d}, fitter) for d in (0, step))
    slope = (there - here) / step
    if not (slope and math.isfinite(slope + first)):
        return values
    value = values[phase] + (first - here) / slope
    is_plain = any(math.isclose(abs(slope), each, rel_tol=_CLOSE) for each in (1, period))
    return values | {phase: value - float(np.round((value * slope if is_plain else first) / period)) * period / slope}


def _most_positive(
    tree: Tree, argument: Tree, values: dict[str, float], phase: str, period: float, fitter: Fitter
) -> dict[str, float]:
    """Use half turns and changes of sign that keep the curve to make amplitudes and frequencies positive."""
    negative = [name for name, value in values.items() if value < 0 and name != phase][:_MOST_FLIPPED]
    first, curve = _at_first_point(argument, values, fitter), curves(tree, np.array([*values.values()]), fitter)
    for signs in sorted(product((-1, 1), repeat=len(negative)), key=sum)[:-1]:
        flipped = values | {name: sign * values[name] for name, sign in zip(negative, signs)}
        for target in (first + period / 2, -first, period / 2 - first):
            trial = _with_phase(argument, flipped, phase, target, period, fitter)
            if np.abs(curves(tree, np.array([*trial.values()]), fitter) - curve).max() < _CLOSE * np.abs(curve).max():
                return trial
    return values
