"""The size and duration of a search, before it starts."""

import time
from typing import NamedTuple

import numpy as np

from bayes_esr import limits
from bayes_esr.expressions import Domain, Operator
from bayes_esr.fitting import Fitter, Source
from bayes_esr.library import count_classes, count_trees, load_library

_LONG = 5e6  # functions times the work of one evaluation: about half a minute on two cores
_SAMPLED_CLASSES = 20_000  # in the library from which the timed sample is drawn
_SAMPLE_WORK = 2**16
_AFTER_FIRST_HEAT = 1.6  # the whole search, in units of its first round
_PER_LEVEL = 1.1  # a function one node longer costs this much more


class Estimate(NamedTuple):
    """Good to about a factor of two."""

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
    """Refuses a search that could not finish."""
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
    if count_trees(operators, len(fitter.domain.names), max_complexity) * fitter.surrogate.work < 30 * _LONG:
        return False
    return count_classes(operators, fitter.domain, max_complexity) * fitter.surrogate.work > _LONG


def forecast(operators: tuple[Operator, ...], fitter: Fitter, max_complexity: int, effort: int = 1) -> Estimate:
    """Times one round on a sample of a smaller library, and scales up."""
    check_size(operators, fitter.domain, max_complexity)
    functions = count_classes(operators, fitter.domain, max_complexity)
    level = max_complexity
    while count_classes(operators, fitter.domain, level) > _SAMPLED_CLASSES:
        level -= 1
    library = load_library(operators, level, fitter.domain)
    sample = np.random.default_rng(0).choice(library.classes(), max(16, int(_SAMPLE_WORK / fitter.surrogate.work)))
    source = Source(library.alphabet.translate(library.codes(sample), fitter.alphabet))
    round_ = fitter.round(0)._replace(is_long=functions > _SAMPLED_CLASSES)
    fitter.surrogate.multistart(source.take(np.unique(source.slots(), return_index=True)[1]), round_)  # compiles
    start = time.perf_counter()
    fitter.surrogate.multistart(source, round_)
    each = (time.perf_counter() - start) / len(sample) * _PER_LEVEL ** (max_complexity - level)
    return Estimate(round(functions), functions * each * _AFTER_FIRST_HEAT * effort)
