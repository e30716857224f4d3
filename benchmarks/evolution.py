"""`evolve` against Operon at equal CPU time, both scored by our description length.

    python benchmarks/evolution.py operon [--seconds 20] [--seed 0] [NAME ...]
    python benchmarks/evolution.py tuning      # the problems on which the settings were chosen
    python benchmarks/evolution.py snapping    # Buffon's needle and Fibonacci ratios, with and without snapping

Needs pyoperon, and $BAYES_ESR_DATA for the Nikuradse tables. Run it on one core (taskset -c 0), as Operon is.
Kernels are compiled before the clock starts; the exhaustive search that seeds the evolution is on the clock.
"""

import argparse
import math

import common
import numpy as np
import peers

import bayes_esr as esr
from bayes_esr.expressions import complexity, to_text

UNARY = ("exp", "sin")  # beside `core`
SEEDED, MAX_COMPLEXITY, TIE = 5, 25, 1.0  # nodes, nodes and nats
ROWS, NOISE = 362, 0.01  # of the mock data; the noise is a share of the formula's spread

# Each is a formula, and the range of its variables.
TUNING = {
    "rational": ("(2.1*x + 0.7)/(x*x - 1.3*x + 1.1) + 0.4*x", (0, 5)),
    "damped": ("1.7*exp(-0.45*x)*sin(2.9*x + 0.6) + 0.3", (0, 6)),
    "broken": ("3.2*x**1.4/(1 + (x/1.8)**3.3) + 0.25", (0.1, 6)),
    "mixed": ("1.3*x0*x0/(x1 + 0.6) + 2.2*exp(-0.8*x0*x1)", (0.2, 3)),
    "planck": ("4.3*x**3/(exp(1.6*x) - 1) + 0.12*x", (0.1, 7)),
    "line": ("2.4*exp(-1.9*(x - 2.6)**2) + 0.35*x + 1.2", (0, 5)),
    "morse": ("3.1*(1 - exp(-1.2*(x - 1.4)))**2 - 0.6/x", (0.8, 6)),
    "resonance": ("2.7/((x*x - 4.4)**2 + 0.9*x*x)**0.5", (0, 5)),
    "beats": ("1.4*sin(2.3*x) + 0.6*sin(5.2*x + 0.9)", (0, 6)),
    "halo": ("5.5*x0/((x1 + 0.3)*(1 + 0.7*x0*x1)**2)", (0.2, 3)),
    "gas": ("2.6*x0/(x1 + 0.15) - 1.8/(x1 + 0.5)**2 + 0.4*x0*x0", (0.2, 3)),
    "wave": ("1.9*sin(1.7*x0 - 2.4*x1)/(x0 + 0.8) + 0.5*x1", (0.2, 3)),
}
HELD_OUT = {
    "fermi": ("3.4/(exp(2.7*(x - 2.2)) + 1) + 0.21*x*x", (0, 5)),
    "chirp": ("1.6*sin(0.9*x*x + 0.4)/(x + 1.5)", (0, 4)),
    "yukawa": ("2.9*exp(-1.3*x)/x - 1.7/(x*x + 0.8) + 0.3", (0.3, 5)),
    "doublet": ("1.8/((x - 1.5)**2 + 0.2) + 2.6/((x - 3.4)**2 + 0.5)", (0, 5)),
    "afterglow": ("4.2*(exp(-0.35*x) - exp(-2.4*x)) + 0.15*x", (0, 7)),
    "disc": ("3.3*x0*x0/(x0*x0 + (x1 + 0.45)**2)**1.5 + 0.2", (0.2, 3)),
    "diffusion": ("2.2*exp(-0.7*x0*x0/(x1 + 0.3))/(x1 + 0.3)**0.5", (0.2, 3)),
    "standing": ("1.5*sin(2.1*x0)*exp(-0.6*x1) + 0.35*x0*x1", (0.2, 3)),
    "lens": ("2.4*x0*x1/(x0 + 1.7*x1 + 0.4) - 0.9/(x2 + 0.3)", (0.2, 3)),
    "arrhenius": ("5.1*x0**1.3*exp(-1.4*x1/(x2 + 0.6)) + 0.7*x2", (0.2, 3)),
}


def problem(name):
    """The likelihood, and the true formula's tree if there is one."""
    if name.startswith("nikuradse"):
        return common.from_csv(name), None
    x, y, tree = peers.mock(*(TUNING | HELD_OUT)[name], ROWS, NOISE, seed=name)
    return esr.Gaussian(x, y), tree


def compare(names, seconds, seed, against_operon):
    outcomes = []
    for name in names:
        likelihood, truth = problem(name)
        peers.warm_up(likelihood, UNARY, SEEDED, MAX_COMPLEXITY)
        results, spent = peers.run_ours(likelihood, UNARY, SEEDED, MAX_COMPLEXITY, seconds, seed)
        best, analysis = results.best, results.analysis
        true = "" if truth is None else f"; true {peers.best_scores([truth], analysis)[0][0]:.1f} ({complexity(truth)})"
        print(f"{name}: ours {best.score:.1f} ({best.complexity} nodes, {spent:.1f} s){true}")
        print(f"    {best.formula}", flush=True)
        if against_operon:
            trees, spent = peers.run_operon(likelihood, UNARY, MAX_COMPLEXITY, seconds, seed)
            theirs, tree, _ = peers.best_scores(trees, analysis)[0]
            outcomes.append(best.score < theirs + TIE)
            print(f"    Operon {theirs:.1f} ({complexity(tree)} nodes, {spent:.1f} s)")
            print(f"    {to_text(tree, results.domain)}", flush=True)
    if outcomes:
        print(f"Won or tied on {sum(outcomes)} of {len(outcomes)} (target: 80%)")


def buffon(random):
    """The share of 1e9 needles of length x that cross a line, where lines are one unit apart: 2x/pi."""
    x, throws = np.linspace(0.1, 1, 20), 10**9
    share = random.binomial(throws, 2 * x / math.pi) / throws
    return esr.Gaussian(x, share, np.sqrt(share * (1 - share) / throws)), 2 * x / math.pi


def fibonacci(random):
    """F(n + 1)/F(n) for n from 20 to 39, with noise of 0.001."""
    numbers = [0, 1]
    while len(numbers) < 41:
        numbers.append(sum(numbers[-2:]))
    ratios = np.divide(numbers[21:], numbers[20:-1]) + 1e-3 * random.standard_normal(20)
    return esr.Gaussian(np.arange(20.0, 40), ratios, 1e-3), np.full(20, (1 + math.sqrt(5)) / 2)


def snapping(seeds):
    for make in (buffon, fibonacci):
        found = {True: [], False: []}
        for seed in range(seeds):
            likelihood, truth = make(np.random.default_rng(seed))
            results = esr.search(likelihood, max_complexity=3, snap=False, seed=seed, progress=False)
            for snap, rows in found.items():
                best = esr.evolve(results, max_complexity=9, generations=2, seed=seed, snap=snap, progress=False).best
                rows.append((best.score, np.abs(best.predict(likelihood.x[:, 0]) / truth - 1).max()))
        for snap, rows in found.items():
            scores, errors = np.transpose(rows)
            print(
                f"{make.__name__}, snap={snap}: exact in {np.sum(errors < 1e-14)} of {seeds}; median score "
                f"{np.median(scores):.1f}; median relative error {np.median(errors):.1e}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=("operon", "tuning", "snapping"))
    parser.add_argument("names", nargs="*", help="problems; by default all of the part's")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_intermixed_args()
    if args.part == "snapping":
        snapping(seeds=20)
    else:
        default = TUNING if args.part == "tuning" else ["nikuradse_1", "nikuradse_2", *HELD_OUT]
        compare(args.names or default, args.seconds, args.seed, args.part == "operon")
