"""A cheap fit of every class, then further heats for those that might yet matter.

Nothing here depends on the criterion or the priors, so one screening serves every ranking.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayes_esr.fitting import Fitter, Rough, Source
from bayes_esr.fitting.engine import Engine, Heat
from bayes_esr.library import Library
from bayes_esr.progress import Progress
from bayes_esr.scoring.criteria import DescriptionLength
from bayes_esr.scoring.priors import NodeCount

# Each heat after the first takes the leading classes: this share of those with parameters, but at least and at most so many.
_HEATS = ((0.2, 2000, 200_000), (0.05, 1500, 40_000), (0.02, 1000, 10_000), (0.01, 500, 3000))
_BY_FIT_ALONE = 0.2  # of those places go by -log L, for the sake of other criteria and priors
_CHUNK = 8192  # classes in one job, at most
_CHUNK_WORK = 2**19  # and their number times the work of one evaluation
_LONG = 8000  # classes, from which a screening repays compiling more kernels


class Job(NamedTuple):
    """One heat for some of the classes."""

    number: int
    heat: Heat
    heads: np.ndarray
    source: Source
    incumbents: np.ndarray

    def take(self, index: np.ndarray) -> "Job":
        return self._replace(heads=self.heads[index], source=self.source.take(index), incumbents=self.incumbents[index])

    def blank(self, engine: Engine) -> Rough:
        return Rough.blank(len(self.heads), self.incumbents.shape[1], len(engine.objective.free))

    def run(self, engine: Engine) -> Rough:
        return engine.race(self.source, self.heat, self.incumbents)


Runner = Callable[[Engine, Iterator[Job]], Iterator[Rough]]  # yields each job's fits, in order


@dataclass(frozen=True)
class Screening:
    """The rough fit of each class in `heads`."""

    library: Library
    heads: np.ndarray
    fits: Rough

    @property
    def counts(self) -> np.ndarray:
        """Of parameters."""
        return self.library.forms["parameters"][self.heads].astype(int)


def run_here(engine: Engine, jobs: Iterator[Job]) -> Iterator[Rough]:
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
    """`effort` repeats every heat that many times, with other starts."""
    counts = library.forms["parameters"][heads].astype(int)
    fits = Rough.blank(len(heads), int(counts.max()), len(fitter.rough.objective.free))
    function_costs = NodeCount().estimate(library, heads)
    places = [
        len(heads),
        *(int(np.clip(share * np.count_nonzero(counts), least, most)) for share, least, most in _HEATS),
    ]
    advance = progress.stage("Fitting every function", effort * sum(min(count, len(heads)) for count in places))

    def jobs(number: int, heat: Heat, chunks: Sequence[np.ndarray]) -> Iterator[Job]:
        for chunk in chunks:
            codes = library.alphabet.translate(library.codes(heads[chunk]), fitter.alphabet)
            yield Job(number, heat, heads[chunk], Source(codes), fits.take(chunk).incumbents())

    for number, count in enumerate(np.repeat(places, effort).tolist()):
        chosen = np.arange(len(heads))
        if number:
            scores = fits.cost + function_costs + DescriptionLength().estimate(fits, counts)
            chosen = np.union1d(leading(scores, count), leading(fits.cost, int(_BY_FIT_ALONE * count)))
            chosen = chosen[(counts[chosen] > 0) & ~fits.settled[chosen]]
        size = int(np.clip(_CHUNK_WORK / fitter.rough.work, 64, _CHUNK))
        chunks = [chosen[start : start + size] for start in range(0, len(chosen), size)]
        heat = fitter.heat(seed, 0, number, length=1 if number < effort else 1.5)._replace(is_long=len(heads) > _LONG)
        for chunk, found in zip(chunks, runner(fitter.rough, jobs(number, heat, chunks))):
            fits.improve(chunk, found)
            advance(len(chunk))
        advance(min(count, len(heads)) - len(chosen))
    return Screening(library, heads, fits)


def leading(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the lowest scores, in order, with ties by index."""
    if count >= len(scores):
        return np.argsort(scores, kind="stable")
    index = np.flatnonzero(scores <= np.partition(scores, count)[count])
    return index[np.argsort(scores[index], kind="stable")[:count]]
