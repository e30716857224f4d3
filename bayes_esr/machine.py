"""What this machine offers, and how to get it."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 100_000  # between two collections


def cores() -> int:
    """The processor cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Trees and traces are many small objects, and Python's usual hunt for cycles among them adds a third."""
    before = gc.get_threshold()
    if not 0 < before[0] < _ALLOCATIONS:
        yield
        return
    gc.set_threshold(_ALLOCATIONS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
