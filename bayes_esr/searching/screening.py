"""A cheap fit of every class, then further rounds for those that might yet matter.

Nothing here depends on the criterion or the priors, so one screening serves every ranking.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayes_esr.fitting import Fits, Fitter, Source
from bayes_esr.fitting.engine import Engine, Round
from bayes_esr.library import Library
from bayes_esr.progress import Progress
from bayes_esr.scoring.criteria import DescriptionLength
from bayes_esr.scoring.priors import NodeCount

# The widths of later rounds, which take the leading classes: this share of those with parameters, but at least and at
# most so many.
_WIDTHS = ((2, 0, 600_000), (0.2, 1000, 200_000), (0.05, 400, 40_000), (0.01, 200, 5000))
_WATCHED = 150  # leading classes, among which a better optimum is a discovery
_BUDGET = 4  # for rounds that follow up discoveries, in fits per class with parameters
_BUDGET_WORK = 1e8  # and at most, in fits times the work of one evaluation
_MOST_HEATS = 20
_LAST_HEATS, _LOCAL_HEATS = 16, 2
_SIMPLEST = 0.004  # the share of the classes with parameters that gets those rounds, however they have fared
_BY_FIT_ALONE = 0.2  # of a round's places go by -log L, for the sake of other criteria and priors
_CHUNK = 8192  # classes in one job, at most
_CHUNK_WORK = 2**21  # and their number times the work of one evaluation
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

    @property
    def counts(self) -> np.ndarray:
        """Of parameters."""
        return self.library.forms["parameters"][self.heads].astype(int)


def run_here(engine: Engine, jobs: Iterator[Job]) -> Iterator[Fits]:
    """The default runner: this process, on all its cores."""
    return (job.run(engine) for job in jobs)


def screen(
    library: Library,
    heads: np.ndarray,
    fitter: Fitter,
    seed: int,
    progress: Progress,
    runner: Runner = run_here,
    effort: int = 1,
) -> Screening:
    """One round for every class, then ever narrower rounds for the leading ones.

    A round that finds a better optimum among the leaders shows that others may be missing. It is followed by one
    wide enough to hold several times the rank from which that class came. So hard data get more work than easy
    data do. `effort` repeats every round that many times, with other starts.
    """
    counts = library.forms["parameters"][heads].astype(int)
    fits = Fits.blank(len(heads), int(counts.max()), len(fitter.surrogate.objective.free))
    function_costs, fitted = NodeCount().estimate(library, heads), int(np.count_nonzero(counts))
    widths = [min(len(heads), int(np.clip(share * fitted, least, most))) for share, least, most in _WIDTHS]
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

    def ranking() -> np.ndarray:
        return np.argsort(fits.cost + function_costs + DescriptionLength().estimate(fits, counts), kind="stable")

    multistart(np.arange(len(heads)), "Fitting every function", length=1)
    level, order = 1, ranking()
    budget = min(_BUDGET * max(fitted, widths[1]), _BUDGET_WORK / fitter.surrogate.work)
    for rounds in itertools.count(1):
        before, ranks = fits.cost.copy(), np.argsort(order)
        chosen = np.union1d(order[: widths[level]], leading(fits.cost, int(_BY_FIT_ALONE * widths[level])))
        # A lone parameter is seldom missed, nor is an optimum on which many starts agreed.
        wanted = counts[chosen] > (level == 0)
        chosen = chosen[wanted & ~fits.settled[chosen] if level < 2 else wanted]
        multistart(chosen, f"Racing the best {len(chosen):,} again", length=1.5)
        order, budget = ranking(), budget - len(chosen)
        leaders = order[:_WATCHED]
        # A fit that only creeps along a valley is left to the polish.
        creep = 0.01 * (fits.cost[leaders] - fits.cost.min()) if np.isfinite(fits.cost.min()) else 0
        found = leaders[fits.cost[leaders] + creep + 0.1 < before[leaders]]
        level += 1
        if len(found) and budget > 0 and rounds < _MOST_HEATS:
            affordable = [n for n, width in enumerate(widths) if width / 2 <= budget or n == len(widths) - 1]
            wide_enough = [n for n, width in enumerate(widths) if width >= 5 * ranks[found].max()]
            level = min(level, max(affordable[0], max(wide_enough, default=0)))
        if level == len(widths):
            break
    # The narrowest optima are those of three or more parameters, and few such classes are among the leaders.
    # The simplest classes join them, since the prior would put any good optimum of theirs near the top.
    leaders, simplest = order[:_WATCHED], leading(np.where(counts, function_costs, np.inf), int(_SIMPLEST * fitted))
    hard = np.union1d(leaders[counts[leaders] >= 3], simplest)
    for _ in range(_LAST_HEATS if len(hard) else 0):
        multistart(hard, "Racing the hardest and the simplest again", length=1.5)
    # A cusp or a pole that lies among the data has a local optimum between every two rows.
    for _ in range(_LOCAL_HEATS):
        leaders = ranking()[: widths[-1]]
        multistart(leaders[counts[leaders] > 0], "Searching around the best", length=1.5, is_local=True)
    return Screening(library, heads, fits)


def leading(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the lowest scores, in order, with ties by index."""
    if count >= len(scores):
        return np.argsort(scores, kind="stable")
    index = np.flatnonzero(scores <= np.partition(scores, count)[count])
    return index[np.argsort(scores[index], kind="stable")[:count]]
