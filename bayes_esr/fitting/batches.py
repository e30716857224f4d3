"""Splits programs into batches of one shape, and runs the batches on every core."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayes_esr.backend import compiling
from bayes_esr.backend.programs import Programs, Shape, Source, assemble, size_factors
from bayes_esr.expressions import Alphabet
from bayes_esr.machine import parallel_map

_CPU_BATCH = 256  # programs in one call
_LOCKSTEP_VALUES = 2**21  # of f in one step of a batch on a GPU
_MOST_IN_LOCKSTEP = 2048
_WORK_PER_CALL = 2e7  # values of f; keeps a call well under a second, so that Ctrl-C is prompt


class Plan(NamedTuple):
    """How programs with a given number of slots and size factor are run."""

    width: int  # the slots that the kernel has, which may be more
    size_factor: int  # likewise: see `size_factors`
    lanes: int
    steps: int


class Batch(NamedTuple):
    plan: Plan
    shape: Shape
    members: np.ndarray  # the indices of its programs
    filled: np.ndarray  # the same, repeated up to the size for which the kernel is compiled

    def programs(self, source: Source, alphabet: Alphabet, shape: Shape) -> Programs:
        """One for each of `filled`."""
        index = np.arange(len(self.filled)) % len(self.members)
        return Programs(*(part[index] for part in assemble(source.take(self.members), alphabet, shape)))


def run_batches(
    run: Callable[[Batch], None],
    source: Source,
    alphabet: Alphabet,
    plan_for: Callable[[int, int], Plan],
    work: float,
    threads: int,
) -> None:
    """Calls `run` on batches that together hold every program. `work` is that of one evaluation."""
    slots, factors, standard = source.slots(), size_factors(source, alphabet), Shape(0)
    first: list[Batch] = []
    later: list[Batch] = []
    for count, size_factor in sorted({*zip(slots.tolist(), factors.tolist())}, reverse=True):
        plan, index = plan_for(count, size_factor), np.flatnonzero((slots == count) & (factors == size_factor))
        shape = Shape(plan.width, standard.rows * plan.size_factor, standard.temporaries * plan.size_factor)
        if compiling.in_lockstep():
            size = step = int(
                np.clip(2 ** np.floor(np.log2(_LOCKSTEP_VALUES / (plan.lanes * work))), 1, _MOST_IN_LOCKSTEP)
            )
        else:
            affordable = _WORK_PER_CALL / (plan.lanes * min(plan.steps, 100) * work)
            size, step = _CPU_BATCH, int(np.clip(min(affordable, np.ceil(len(index) / threads)), 1, _CPU_BATCH))
        parts = [index[start : start + step] for start in range(0, len(index), step)]
        batches = [Batch(plan, shape, part, np.resize(part, size)) for part in parts]
        # A batch of each shape goes first, so that the threads compile different kernels at once.
        is_new = all(batch.shape != shape for batch in first)
        first, later = first + batches[:is_new], later + batches[is_new:]
    parallel_map(run, first + later, threads)
