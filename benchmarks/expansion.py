"""Searches of the expansion rate: the cost of Pantheon+ against the chronometers, and the published rankings.

    python benchmarks/expansion.py [chronometers] [pantheon-plus] [--max-complexity 10]

Pantheon+ is read from $BAYES_ESR_DATA/pantheon_plus. A small search comes first, so that the times leave out
most of the compiling.
"""

import argparse
import os
import time
from pathlib import Path

import bayes_esr as esr
from bayes_esr import astro
from bayes_esr.expressions import resolve_operators
from bayes_esr.library import load_library

# Bartlett, Desmond & Ferreira, arXiv:2211.11461: the rank and description length at complexity 10 of the best
# function, of LCDM and of the fluid. The paper leaves out the likelihood's normalisation.
PUBLISHED = {
    "chronometers": (121.2163, {"a0*x*x": (1, 16.39), astro.LCDM: (39, 23.51), astro.LAMBDA_FLUID: (84, 25.06)}),
    "pantheon-plus": (-1547.2550, {"a0*x**x": (1, 718.22), astro.LCDM: (37, 723.13), astro.LAMBDA_FLUID: (96, 725.10)}),
}
MOST_RATIO = 3


def timed_search(name, max_complexity):
    """The results, and the wall and CPU seconds."""
    if name == "chronometers":
        likelihood = astro.chronometers()
    else:
        likelihood = astro.pantheon_plus(Path(os.environ["BAYES_ESR_DATA"]) / "pantheon_plus", convention="paper")
    small = esr.search(likelihood, max_complexity=min(7, max_complexity), progress=False)
    load_library(resolve_operators("core"), max_complexity, small.domain)
    wall, cpu = time.perf_counter(), time.process_time()
    results = esr.search(likelihood, max_complexity=max_complexity, criterion="esr", progress=False)
    return results, time.perf_counter() - wall, time.process_time() - cpu


def compare(results, normalisation, published):
    print("  Scores, less the normalisation:")
    for model in results[:10]:
        print(f"  {model.rank:4} {model.score - normalisation:8.2f}  {model.formula}")
    for formula, (rank, score) in published.items():
        row = results.find(formula)
        print(
            f"  {formula}: rank {row.rank} (published {rank}), score {row.score - normalisation:.2f} "
            f"(published {score:.2f}), as {row.formula}"
        )
    (_, target), (_, lcdm), _ = published.values()
    print(f"  best score {results.best.score - normalisation:.2f} (target: at most {target:.2f})")
    margin = results.find(astro.LCDM).score - results.best.score
    print(f"  margin over LCDM {margin:.2f} nats (published {lcdm - target:.2f})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PUBLISHED)}; by default both")
    parser.add_argument("--max-complexity", type=int, default=10)
    arguments, times = parser.parse_args(), {}
    if not set(arguments.parts) <= set(PUBLISHED):
        parser.error(f"the parts are {', '.join(PUBLISHED)}")
    for name in arguments.parts or PUBLISHED:
        results, *times[name] = timed_search(name, arguments.max_complexity)
        print(f"{name}: {len(results):,} functions in {times[name][0]:.1f} s ({times[name][1]:.1f} CPU s)")
        compare(results, *PUBLISHED[name])
        default = results.rerank(criterion="mdl")
        print("  Under the default criterion:", *default[:3], *map(default.find, PUBLISHED[name][1]), sep="\n  ")
    if len(times) == len(PUBLISHED):
        wall, cpu = (ours / base for ours, base in zip(times["pantheon-plus"], times["chronometers"]))
        print(f"Pantheon+ over the chronometers: {wall:.2f} in wall time, {cpu:.2f} in CPU (target: {MOST_RATIO})")


if __name__ == "__main__":
    main()
