"""The size and duration of a search, before it starts."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayes_esr import limits
from bayes_esr.expressions import Domain, Operator
from bayes_esr.fitting import Fits, Fitter, Source
from bayes_esr.library import count_classes, count_trees, load_library

_LONG = 5e6  # fits times the work of one evaluation: about half a minute on two cores
_SAMPLED_CLASSES = 20_000  # in the library from which the timed sample is drawn
_SAMPLE_WORK = 2**17  # the sample's size times the work of one evaluation
_PER_LEVEL = 1.1  # a function one node longer costs this much more
# What a search typically does after its first round. Hard data get more, and easy data less.
_LATER_SHARE, _LATER_FITS = 0.25, 3500  # further fits of leading classes: this share of all, and so many more
_LATER_LENGTH = 1.5  # of such a fit, in units of the first
_HARD_CLASSES, _HARD_ROUNDS = 60, 16  # the leaders that have three or more parameters, and the rounds that they get
_REFINED_WORK, _FEWEST_REFINED, _MOST_REFINED = 1.5e6, 60, 1000  # classes that are polished on all the data
_POLISHES, _POLISH_STEPS = 2, 150  # for each of those, since its other members are polished too
_SCORING = 1e-3  # seconds, to list and score the members of a refined class


class Estimate(NamedTuple):
    """The size of a search, good to about 10%, and its duration without compiling, good to about a factor of two."""

    functions: int
    seconds: float

    def __str__(self) -> str:
        unit, size = next(
            pair
            for pair in (("hours", 3600), ("minutes", 60), ("seconds", 1))
            if self.seconds >= 2 * pair[1] or pair[1] == 1
        )
        return (
            f"About {self.functions:,} functions, which will take about {max(2, self.seconds / size):.0f} {unit} here."
        )


def check_size(operators: tuple[Operator, ...], domain: Domain, max_complexity: int) -> None:
    """Refuse a search that could not finish."""
    if max_complexity > limits.MAX_COMPLEXITY:
        raise ValueError(
            f"max_complexity may be at most {limits.MAX_COMPLEXITY}, got {max_complexity}. Try 10, then evolve."
        )
    trees = count_trees(operators, len(domain.names), max_complexity)
    if (
        trees > limits.MAX_FUNCTIONS
        and (count := count_classes(operators, domain, max_complexity)) > limits.MAX_FUNCTIONS
    ):
        raise ValueError(
            f"max_complexity={max_complexity} means {trees:,} trees and about {count:,.0f} distinct functions; the "
            f"limit is {limits.MAX_FUNCTIONS:,}. Lower it or use fewer operators, then go further with evolve."
        )


def is_long(operators: tuple[Operator, ...], fitter: Fitter, max_complexity: int) -> bool:
    """Return whether a search is long enough for a forecast to be worth its own time."""
    work = fitter.surrogate.work
    if count_trees(operators, len(fitter.domain.names), max_complexity) * work < 15 * _LONG:
        return False
    functions = count_classes(operators, fitter.domain, max_complexity)
    return (functions + _LATER_LENGTH * _later_fits(functions)) * work > _LONG


def _later_fits(functions: float) -> float:
    return min(_LATER_SHARE * functions + _LATER_FITS, 2 * functions)


def forecast(operators: tuple[Operator, ...], fitter: Fitter, max_complexity: int, effort: int = 1) -> Estimate:
    """Time each stage of a search on a sample of a smaller library, and scale up.

    The later stages are timed on the sample's leaders, which have more parameters than most functions and can cost
    ten times as much.
    """
    check_size(operators, fitter.domain, max_complexity)
    functions = count_classes(operators, fitter.domain, max_complexity)
    level = max_complexity
    while count_classes(operators, fitter.domain, level) > _SAMPLED_CLASSES:
        level -= 1
    library, engine = load_library(operators, level, fitter.domain), fitter.surrogate
    classes = np.random.default_rng(0).permutation(library.classes())
    source = Source(library.alphabet.translate(library.codes(classes), fitter.alphabet))
    first = fitter.round(0)._replace(is_long=functions > _SAMPLED_CLASSES)
    later = first._replace(length=_LATER_LENGTH)

    def seconds_each(run: Callable[[np.ndarray], object], index: np.ndarray) -> float:
        if not len(index):
            return 0
        run(index[np.unique(source.take(index).slots(), return_index=True)[1]])  # which compiles every kernel
        start = time.perf_counter()
        run(index)
        return (time.perf_counter() - start) / len(index)

    sample = np.arange(len(classes))[: int(np.clip(_SAMPLE_WORK / engine.work, 32, 1024))]
    fits = Fits.blank(len(sample), int(source.slots().max()), len(engine.objective.free))
    screening = functions * seconds_each(lambda i: fits.improve(i, engine.multistart(source.take(i), first)), sample)

    def refit(index: np.ndarray) -> None:
        engine.multistart(source.take(index), later)

    leaders = np.argsort(fits.cost, kind="stable")[: 1 + len(sample) // 4]
    hard = np.flatnonzero(source.parameters() >= 3)[:_HARD_CLASSES]
    screening += _later_fits(functions) * seconds_each(refit, leaders)
    screening += len(hard) * _HARD_ROUNDS * seconds_each(refit, hard[: len(leaders) // 2])

    def polish(index: np.ndarray) -> None:
        nuisance = fitter.full_nuisance(fits.nuisance[index])
        fitter.full.polish(source.take(index), fits.theta[index], nuisance, _POLISH_STEPS)

    refined = min(functions, np.clip(_REFINED_WORK / fitter.full.work, _FEWEST_REFINED, _MOST_REFINED))
    polished = leaders[: max(4, int(_SAMPLE_WORK / fitter.full.work))]
    refining = refined * (_POLISHES * seconds_each(polish, polished) + _SCORING)
    return Estimate(round(functions), float(screening * effort * _PER_LEVEL ** (max_complexity - level) + refining))
