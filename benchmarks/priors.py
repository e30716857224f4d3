"""The Katz prior: what each corpus predicts of unseen formulas, and what the prior costs in time.

python benchmarks/priors.py [held-out] [estimate] [rerank] [--complexity 10]
"""

import argparse

import numpy as np
from common import timed

import bayes_esr as esr
from bayes_esr.expressions import Alphabet, Domain, complexity, resolve_operators
from bayes_esr.library import load_library
from bayes_esr.scoring.corpus import SHIPPED, read_formula
from bayes_esr.scoring.priors import NodeCount

FOLDS, ORDERS = 10, (1, 2, 3, 4, 9)


def held_out(_):
    """Ten-fold cross-validation, with each formula scored as written."""
    print("Nats per node of held-out formulas")
    print(f"{'corpus':10} {'formulas':>8} {'nodes':>6} {'node count':>10}", *(f"order {order}" for order in ORDERS))
    for name in SHIPPED:
        formulas = esr.Katz(name).formulas
        read = [read_formula(text) for text in formulas]
        size = sum(complexity(tree) for tree, _ in read)
        folds = np.random.default_rng(0).permutation(len(formulas)) % FOLDS
        totals = np.zeros(len(ORDERS))
        for fold in range(FOLDS):
            seen = [text for text, own in zip(formulas, folds) if own != fold]
            unseen = [each for each, own in zip(read, folds) if own == fold]
            for column, order in enumerate(ORDERS):
                prior = esr.Katz(seen, order)
                totals[column] += sum(prior.within(Alphabet(names, ())).tree_cost(tree) for tree, names in unseen)
        count = sum(NodeCount().tree_cost(tree) for tree, _ in read) / size
        print(f"{name:10} {len(formulas):8} {size:6} {count:10.2f}", *(f"{each:7.2f}" for each in totals / size))


def estimate(max_complexity):
    """The prior's own part of a rerank: training, every class's cost, and 5,000 cheapest spellings."""
    library = load_library(resolve_operators("core"), max_complexity, Domain(("x",)))
    heads = library.classes()

    def work(order):
        prior = esr.Katz("physics", order).within(library.alphabet)
        prior.estimate(library, heads)
        return [prior.tree_cost(prior.cheapest(library, int(form))) for form in heads[:: max(1, len(heads) // 5000)]]

    for order in (3, 9):
        with timed(f"The prior of order {order} on {len(heads):,} classes", "5 s at complexity 10"):
            work(order)


def rerank(max_complexity):
    results = esr.search(esr.astro.chronometers(), max_complexity=max_complexity, progress=False)
    label = f"rerank of the chronometers at complexity {max_complexity}"
    with timed(label, "20 s at complexity 10"):
        reranked = results.rerank(function_prior=esr.Katz("physics"))
    for model in reranked[:5]:
        print(f"  {model.score:8.2f}  {model.formula}")


if __name__ == "__main__":
    parts = {"held-out": held_out, "estimate": estimate, "rerank": rerank}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--complexity", type=int, default=10)
    arguments = parser.parse_args()
    for part in arguments.parts or parts:
        parts[part](arguments.complexity)
