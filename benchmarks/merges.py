"""Checks the library's merges by sampling, at complexities beyond the reach of brute force.

    python benchmarks/merges.py [--top 13] [--trees 1000] [--operators core] [--signed] [--seed 0]

Trees are drawn uniformly at each complexity from 7 to the top. Least squares, which knows nothing of the library's
fingerprints or identities, must then make the representative of each tree's class draw that tree's curve. A tree that
is listed is a false merge or a fit that was not found; its representative is printed beside it.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

from bayes_esr.expressions import Domain, resolve_operators, to_text
from bayes_esr.library import load_library

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from brute_force import lost_trees, random_trees  # noqa: E402


def check(library, count, seed):
    """Print each complexity's outcome, and return the number of trees that were not reproduced."""
    total = 0
    for size in range(7, library.max_complexity + 1):
        began, trees = time.process_time(), random_trees(library.alphabet.operators, ["x"], size, count, seed)
        lost = lost_trees(library, trees)
        total += len(lost)
        print(
            f"complexity {size}: {len(lost)} of {count} not reproduced (target: 0), {time.process_time() - began:.0f} s"
        )
        for text in lost:
            head = library.classify(next(tree for tree in trees if to_text(tree, library.domain) == text))
            representative = head is not None and library.alphabet.tree(library.codes(np.array([head]))[0])
            print(f"    {text}  ->  {to_text(representative, library.domain) if representative else 'no class'}")
        sys.stdout.flush()
    return total


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--top", type=int, default=13)
    parser.add_argument("--trees", type=int, default=1000, help="at each complexity")
    parser.add_argument("--operators", default="core")
    parser.add_argument("--signed", action="store_true", help="x takes both signs")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    domain = Domain(("x",), frozenset("x" * args.signed))
    sys.exit(check(load_library(resolve_operators(args.operators), args.top, domain), args.trees, args.seed) > 0)
