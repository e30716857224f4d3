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
    """The best fit found for each class in `heads`."""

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
    """Run the jobs in this process, on all its cores."""
    return (job.run(engine) for job in jobs)


def screen(
    library: Library,
    heads: np.ndarray,
    fitter: Fitter,
    schedule: Schedule,
    progress: Progress,
    runner: Runner = run_here,
) -> Screening:
    """Give every class one round of starts, and the leading ones more, as the schedule says."""
    screener = _Screener(library, heads, fitter, schedule, progress, runner)
    screener.run(np.arange(len(heads)), "Fitting every function", length=1)
    screener.narrow()
    screener.search_around_the_best()
    return screener.screening


class _Screener:
    """The state of one screening. Later rounds choose their classes by the estimates in `scores`."""

    def __init__(
        self,
        library: Library,
        heads: np.ndarray,
        fitter: Fitter,
        schedule: Schedule,
        progress: Progress,
        runner: Runner,
    ) -> None:
        self.fitter, self.schedule, self.progress, self.runner = fitter, schedule, progress, runner
        self.counts = library.forms["parameters"][heads].astype(int)
        self.fits = Fits.blank(len(heads), int(self.counts.max()), len(fitter.surrogate.objective.free))
        self.screening, self.scores = Screening(library, heads, self.fits), np.full(len(heads), np.inf)
        self.function_costs, self.with_parameters = (
            NodeCount().estimate(library, heads),
            int(np.count_nonzero(self.counts)),
        )
        self.widths = [
            min(len(heads), int(np.clip(share * self.with_parameters, least, most)))
            for share, least, most in schedule.widths
        ]
        self._numbers = itertools.count()

    def run(self, chosen: np.ndarray, description: str, length: float = 1.5, is_local: bool = False) -> None:
        """Give the chosen classes one round for each unit of effort, and estimate their scores afresh."""
        engine, effort = self.fitter.surrogate, self.schedule.effort
        advance, size = (
            self.progress.stage(description, effort * len(chosen)),
            int(np.clip(_CHUNK_WORK / engine.work, 64, _CHUNK)),
        )
        chunks = [chosen[start : start + size] for start in range(0, len(chosen), size)]
        for number in itertools.islice(self._numbers, effort):
            round_ = self.fitter.round(self.schedule.seed, 0, number, length=length)
            round_ = round_._replace(is_long=len(self.scores) > _LONG, is_local=is_local)
            for chunk, found in zip(
                chunks, self.runner(engine, (self._job(number, round_, chunk) for chunk in chunks))
            ):
                self.fits.improve(chunk, found)
                advance(len(chunk))
        # A class leads if it would under either description length, so that one screening serves both.
        criteria = (DescriptionLength(), PublishedDescriptionLength())
        costs = np.minimum(*(self.screening.parameter_costs(each, chosen) for each in criteria))
        self.scores[chosen] = self.fits.cost[chosen] + self.function_costs[chosen] + costs

    def _job(self, number: int, round_: Round, chunk: np.ndarray) -> Job:
        library, heads = self.screening.library, self.screening.heads[chunk]
        codes = library.alphabet.translate(library.codes(heads), self.fitter.alphabet)
        return Job(number, round_, heads, Source(codes), self.fits.take(chunk).incumbents())

    def narrow(self) -> None:
        """Give the leading classes one round at each of the widths in turn, from the second widest to the narrowest.

        A round that finds a better optimum among the watched leaders shows that others may be missing. The sequence
        then goes back to a width that holds five times the rank from which that class came, while the budget lasts. So
        hard data get more work than easy data do.
        """
        schedule, fits, widths = self.schedule, self.fits, self.widths
        budget = schedule.follow_up * max(self.with_parameters, widths[1])
        budget = min(budget, schedule.follow_up_budget / self.fitter.surrogate.work)
        level, order = 1, leading(self.scores, len(self.scores))
        for done in itertools.count(1):
            before, ranks = fits.cost.copy(), np.argsort(order)
            chosen = np.sort(order[: widths[level]])
            # The wide rounds pass over what is seldom missed: a lone parameter, or an optimum on which many starts
            # agreed.
            wanted = self.counts[chosen] > (level == 0)
            chosen = chosen[wanted & ~fits.settled[chosen] if level < 2 else wanted]
            self.run(chosen, f"Fitting the best {len(chosen):,} again")
            order, budget, level = leading(self.scores, len(self.scores)), budget - len(chosen), level + 1
            leaders = order[: schedule.watched]
            # A fit that only creeps along a valley is no new optimum, and is left to the polish.
            creep = 0.01 * (fits.cost[leaders] - fits.cost.min()) if np.isfinite(fits.cost.min()) else 0
            improved = leaders[fits.cost[leaders] + creep + 0.1 < before[leaders]]
            if len(improved) and budget > 0 and done < schedule.most_rounds:
                affordable = [n for n, width in enumerate(widths) if width / 2 <= budget or n == len(widths) - 1]
                wide_enough = [n for n, width in enumerate(widths) if width >= 5 * ranks[improved].max()]
                level = min(level, max(affordable[0], max(wide_enough, default=0)))
            if level == len(widths):
                return

    def search_around_the_best(self) -> None:
        """Hop between basins: a cusp or a pole that lies among the data has a local optimum between every two rows."""
        for _ in range(self.schedule.local_rounds):
            leaders = leading(self.scores, self.widths[-1])
            self.run(leaders[self.counts[leaders] > 0], "Searching around the best", is_local=True)


def leading(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the lowest scores, in order, with ties by index."""
    if count >= len(scores):
        return np.argsort(scores, kind="stable")
    index = np.flatnonzero(scores <= np.partition(scores, count)[count])
    return index[np.argsort(scores[index], kind="stable")[:count]]
