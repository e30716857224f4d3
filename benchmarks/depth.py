"""Tables for performance.py: the count, time and memory of long searches, each run once in a new process."""

import tempfile

import common

from bayes_esr.expressions import resolve_operators
from bayes_esr.library import count_trees

DEPTHS = {1: 10, 2: 8, 3: 8, 4: 7, 5: 7}  # by the number of variables
TARGETS = {12: "900 s, 6 GB", 13: "3,600 s, 12 GB"}


def run(likelihood, complexity, cache):
    """Seconds, gigabytes, the number of classes, and the number of those that have parameters."""
    code = (
        f"import common; results = esr.search({likelihood}, max_complexity={complexity}, progress=False)\n"
        "counts = results._screening.counts; print(len(counts), (counts > 0).sum())"
    )
    seconds, gigabytes, output = common.in_new_process(code, cache)
    return seconds, gigabytes, *map(int, output.split())


def depth():
    yield "Complexity", "Trees", "Classes", "Time", "Memory", "Target"
    for complexity in (8, 9, 11, 12, 13):
        with tempfile.TemporaryDirectory() as cache:
            seconds, gigabytes, classes, _ = run("esr.astro.chronometers()", complexity, cache)
        counts = (f"{count:,}" for count in (count_trees(resolve_operators("core"), 1, complexity), classes))
        yield str(complexity), *counts, f"{seconds:,.0f} s", f"{gigabytes:.1f} GB", TARGETS.get(complexity, "")


def variables():
    yield "Data", "Variables", "Complexity", "Classes", "with parameters", "Time", "For each of those"
    mocks = [("48 mock rows", f"esr.Gaussian(*common.mock_table(48, {n}), 0.01)", n, top) for n, top in DEPTHS.items()]
    for label, likelihood, count, complexity in [*mocks, ("Nikuradse 1", "common.from_csv('nikuradse_1')", 2, 9)]:
        run(likelihood, complexity, None)  # fills the caches
        seconds, _, classes, fitted = run(likelihood, complexity, None)
        sizes = (f"{number:,}" for number in (count, complexity, classes, fitted))
        yield label, *sizes, f"{seconds:.0f} s", f"{1e3 * seconds / fitted:.2f} ms"
