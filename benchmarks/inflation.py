"""Inflation: python benchmarks/inflation.py [inflation_a] [exp_log] [--complexity 6] [--katz]"""

import argparse
import sys
from pathlib import Path

from common import timed

import bayes_esr as esr

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from slow_roll_reference import best_trajectory  # noqa: E402

# From Sousa, Bartlett, Desmond & Ferreira (arXiv 2310.16786).
WINNER = "inv(exp(exp(exp(exp(x)))))"
KATZ_WINNERS = {"inflation_a": "a0*(a1 + square(log(x)))", "exp_log": "a0*pow(x, a1/x)"}
STANDARD = (esr.astro.STAROBINSKY, esr.astro.QUADRATIC, esr.astro.QUARTIC)


def report(results, formulas):
    print(results)
    for model in results[:3]:
        check = best_trajectory(model.to_sympy())
        print(f"{model.formula}: -log L {model.neg_log_likelihood:.4f}; by SciPy {check and round(check[0], 4)}")
    print(esr.astro.observables(results.best))
    for formula in formulas:
        model = results.find(formula)
        print(f"{formula}: -log L {model.neg_log_likelihood:.2f}, {model}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", choices=[*KATZ_WINNERS, []])
    parser.add_argument("--complexity", type=int, default=6)
    parser.add_argument("--katz", action="store_true", help="also rank under a Katz prior of order 9")
    options = parser.parse_args()
    for name in options.sets or KATZ_WINNERS:
        with timed(f"## {name}, complexity {options.complexity}", "600 s at 8"):
            results = esr.search(esr.astro.inflation(), name, options.complexity, criterion="esr", progress=False)
        print(f"best score {results.best.score:.2f} (target: -6.06 or lower)")
        report(results, (WINNER, *STANDARD))
        print("### The default criterion")
        default = results.rerank(criterion="mdl")
        print(default, default.find(WINNER), sep="\n", flush=True)
        if options.katz:
            print("### Katz prior")
            report(results.rerank(function_prior=esr.Katz("inflation", order=9)), (KATZ_WINNERS[name], *STANDARD))
