"""A table for performance.py: the optima that are missed when each part of the schedule of starts is left out.

The reference for each class is its best fit in any run. Misses are counted among the reference's leading 300.
"""

import time
from dataclasses import replace

import common

import bayes_esr as esr
from bayes_esr.expressions import resolve_operators
from bayes_esr.fitting.schedule import Schedule
from bayes_esr.library import load_library
from bayes_esr.progress import Progress
from bayes_esr.scoring import Analysis
from bayes_esr.searching.leaders import Exhaustive
from bayes_esr.searching.ranking import Ranking
from bayes_esr.searching.screening import screen

LEADERS = 300
WITHOUT = {
    "nothing": {},
    "`follow_up`": {"follow_up": 0},
    "`local_rounds`": {"local_rounds": 0},
    "`restart_rounds`": {"restarted": 0},
}


def run(likelihood, max_complexity, schedule):
    """The -log L and the score of each class that is refined, and the CPU seconds."""
    operators, began = resolve_operators("core"), time.process_time()
    analysis = Analysis(likelihood, operators, schedule=schedule)
    library = load_library(operators, max_complexity, analysis.domain)
    screening = screen(library, library.classes(), analysis.fitter, schedule, Progress())
    rows = Exhaustive(screening).search(analysis, Ranking(), Progress()).rows
    return {row.head: (row.score, row.neg_log_likelihood) for row in rows}, time.process_time() - began


def count_misses(likelihood, max_complexity):
    run(likelihood, 5, Schedule())  # compiles
    runs = {
        (name, seed): run(likelihood, max_complexity, replace(Schedule(seed), **changes))
        for name, changes in WITHOUT.items()
        for seed in (0, 1)
    }
    best = {}
    for rows, _ in runs.values():
        best.update({head: min(row, best.get(head, row)) for head, row in rows.items()})
    leaders = sorted(best, key=best.get)[:LEADERS]
    for name in WITHOUT:
        own = [runs[name, seed] for seed in (0, 1)]
        missed = sum(head not in rows or rows[head][1] > best[head][1] + 0.1 for rows, _ in own for head in leaders)
        yield f"{missed} in {min(seconds for _, seconds in own):.0f} s"


def ablation():
    sets = {
        "chronometers, to 10": (esr.astro.chronometers(), 10),
        "luminosity function, to 9": (common.luminosity_function(), 9),
        "FIRAS, to 9": (common.firas(), 9),
        "radial acceleration, to 7": (esr.astro.radial_acceleration(common.data_path("sparc/RAR.dat")), 7),
    }
    yield "Without", *sets
    yield from zip(WITHOUT, *(list(count_misses(*each)) for each in sets.values()))


if __name__ == "__main__":
    for line in ablation():
        print(*line, sep=" | ")
