"""A cheap fit of every class, then further rounds for those that might yet matter.

Nothing here depends on the criterion or the priors, so one screening serves every ranking.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayes_esr.fitting import Fits, Fitter, Source
from bayes_esr.fitting.engine import Engine, Round
from bayes_esr.fitting.schedule import Schedule
from bayes_esr.library import Library
from bayes_esr.progress import Progress
from bayes_esr.scoring.criteria import Criterion, DescriptionLength, PublishedDescriptionLength
from bayes_esr.scoring.priors import NodeCount

_CHUNK = 8192  # classes in one job, at most
_CHUNK_WORK = 2**21  # and their number times the work of one evaluation
_ESTIMATED = 2**16  # classes whose costs are estimated at once
_LONG = 8000  # classes, from which a screening repays compiling more kernels


class Job(NamedTuple):
    """One round for some of the classes."""

    number: int
    round_: Round
    heads: np.ndarray
    source: Source
    incumbents: np.ndarray

    def take(self, index: np.ndarray) -> "Job":
        return self._replace(heads=self.heads[index], source=self.source.take(index), incumbents=self.incumbents[index])

    def blank(self, engine: Engine) -> Fits:
        return Fits.blank(len(self.heads), self.incumbents.shape[1], len(engine.objective.free))

    def run(self, engine: Engine) -> Fits:
        return engine.multistart(self.source, self.round_, self.incumbents)


Runner = Callable[[Engine, Iterator[Job]], Iterator[Fits]]  # yields each job's fits, in order


@dataclass(frozen=True)
class Screening:
    """The rough fit of each class in `heads`."""

    library: Library
    heads: np.ndarray
    fits: Fits

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of parameters of each class."""
        return self.library.forms["parameters"][self.heads].astype(int)

    @cached_property
    def _logarithmic(self) -> np.ndarray:
        return Source(self.library.codes(self.heads)).logarithmic(self.library.alphabet)

    def parameter_costs(self, criterion: Criterion, index: np.ndarray | None = None) -> np.ndarray:
        """Estimate the parameter costs of the classes at `index`, or of all."""
        index = np.arange(len(self.heads)) if index is None else index
        chunks = np.split(index, range(_ESTIMATED, len(index), _ESTIMATED))
        return np.concatenate(
            [criterion.estimate(self.fits.take(i), self.counts[i], self._logarithmic[i]) for i in chunks]
        )


def run_here(engine: Engine, jobs: Iterator[Job]) -> Iterator[Fits]:
    """The default runner: this process, on all its cores."""
    return (job.run(engine) for job in jobs)


def screen(
    library: Library,
    heads: np.ndarray,
    fitter: Fitter,
    schedule: Schedule,
    progress: Progress,
    runner: Runner = run_here,
) -> Screening:
    """One round for every class, then ever narrower rounds for the leading ones.

    A round that finds a better optimum among the leaders shows that others may be missing. It is followed by one
    wide enough to hold several times the rank from which that class came. So hard data get more work than easy
    data do.
    """
    counts = library.forms["parameters"][heads].astype(int)
    fits = Fits.blank(len(heads), int(counts.max()), len(fitter.surrogate.objective.free))
    screening, seed, effort = Screening(library, heads, fits), schedule.seed, schedule.effort
    scores = np.full(len(heads), np.inf)
    function_costs, fitted = NodeCount().estimate(library, heads), int(np.count_nonzero(counts))
    widths = [min(len(heads), int(np.clip(share * fitted, least, most))) for share, least, most in schedule.widths]
    size = int(np.clip(_CHUNK_WORK / fitter.surrogate.work, 64, _CHUNK))
    numbers = itertools.count()

    def job(number: int, round_: Round, chunk: np.ndarray) -> Job:
        codes = library.alphabet.translate(library.codes(heads[chunk]), fitter.alphabet)
        return Job(number, round_, heads[chunk], Source(codes), fits.take(chunk).incumbents())

    def multistart(chosen: np.ndarray, description: str, length: float, is_local: bool = False) -> None:
        advance = progress.stage(description, effort * len(chosen))
        chunks = [chosen[start : start + size] for start in range(0, len(chosen), size)]
        for number in itertools.islice(numbers, effort):
            round_ = fitter.round(seed, 0, number, length=length)._replace(
                is_long=len(heads) > _LONG, is_local=is_local
            )
            for chunk, found in zip(chunks, runner(fitter.surrogate, (job(number, round_, chunk) for chunk in chunks))):
                fits.improve(chunk, found)
                advance(len(chunk))
        # A class leads if it would under either description length, so that one screening serves both.
        costs = [
            screening.parameter_costs(each, chosen) for each in (DescriptionLength(), PublishedDescriptionLength())
        ]
        scores[chosen] = fits.cost[chosen] + function_costs[chosen] + np.minimum(*costs)

    multistart(np.arange(len(heads)), "Fitting every function", length=1)
    level, order = 1, leading(scores, len(scores))
    budget = min(schedule.follow_up * max(fitted, widths[1]), schedule.follow_up_budget / fitter.surrogate.work)
    for rounds in itertools.count(1):
        before, ranks = fits.cost.copy(), np.argsort(order)
        chosen = np.union1d(order[: widths[level]], leading(fits.cost, int(schedule.by_fit_alone * widths[level])))
        # A lone parameter is seldom missed, nor is an optimum on which many starts agreed.
        wanted = counts[chosen] > (level == 0)
        chosen = chosen[wanted & ~fits.settled[chosen] if level < 2 else wanted]
        multistart(chosen, f"Fitting the best {len(chosen):,} again", length=1.5)
        order, budget = leading(scores, len(scores)), budget - len(chosen)
        leaders = order[: schedule.watched]
        # A fit that only creeps along a valley is left to the polish.
        creep = 0.01 * (fits.cost[leaders] - fits.cost.min()) if np.isfinite(fits.cost.min()) else 0
        found = leaders[fits.cost[leaders] + creep + 0.1 < before[leaders]]
        level += 1
        if len(found) and budget > 0 and rounds < schedule.most_rounds:
            affordable = [n for n, width in enumerate(widths) if width / 2 <= budget or n == len(widths) - 1]
            wide_enough = [n for n, width in enumerate(widths) if width >= 5 * ranks[found].max()]
            level = min(level, max(affordable[0], max(wide_enough, default=0)))
        if level == len(widths):
            break
    # The narrowest optima are those of three or more parameters, and few such classes are among the leaders.
    # The simplest classes join them, since the prior would put any good optimum of theirs near the top.
    leaders, simplest = (
        order[: schedule.watched],
        leading(np.where(counts, function_costs, np.inf), int(schedule.simplest * fitted)),
    )
    hard = np.union1d(leaders[counts[leaders] >= 3], simplest)
    for _ in range(schedule.hard_rounds if len(hard) else 0):
        multistart(hard, "Fitting the hardest and the simplest again", length=1.5)
    # A cusp or a pole that lies among the data has a local optimum between every two rows.
    for _ in range(schedule.local_rounds):
        leaders = leading(scores, widths[-1])
        multistart(leaders[counts[leaders] > 0], "Searching around the best", length=1.5, is_local=True)
    return screening


def leading(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the lowest scores, in order, with ties by index."""
    if count >= len(scores):
        return np.argsort(scores, kind="stable")
    index = np.flatnonzero(scores <= np.partition(scores, count)[count])
    return index[np.argsort(scores[index], kind="stable")[:count]]
