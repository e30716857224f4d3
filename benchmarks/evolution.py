"""`evolve` against Operon at equal CPU time, both scored by our description length.

    python benchmarks/evolution.py operon [--seconds 20] [--seed 0] [NAME ...]
    python benchmarks/evolution.py tuning      # the problems on which the settings were chosen
    python benchmarks/evolution.py snapping    # Buffon's needle and Fibonacci ratios, with and without snapping

Needs pyoperon, and $BAYES_ESR_DATA for the Nikuradse tables. Run it on one core (taskset -c 0), as Operon is.
Kernels are compiled before the clock starts; the exhaustive search that seeds the evolution is on the clock.
"""

import argparse
import math
import os
import re
import time
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

import bayes_esr as esr
from bayes_esr.evolution.algebra import respellings, simplify
from bayes_esr.evolution.evolving import Evolution
from bayes_esr.evolution.genes import from_tree, to_tree, values
from bayes_esr.expressions import Number, Parameter, complexity, evaluate, parameter_names, parse, to_text
from bayes_esr.expressions.tree import map_leaves
from bayes_esr.progress import Progress
from bayes_esr.scoring import NodeCount
from bayes_esr.scoring.criteria import description_cost

OPERATORS, OPERON_SYMBOLS = "core exp sin", "add,sub,mul,div,pow,exp,sin,constant,variable"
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
    """The points, the values, and the true formula's tree if there is one."""
    if name.startswith("nikuradse"):
        table = np.loadtxt(Path(os.environ["BAYES_ESR_DATA"]) / "other" / f"{name}.csv", delimiter=",", skiprows=1)
        return table[:, :-1], table[:, -1], None
    formula, limits = (TUNING | HELD_OUT)[name]
    names, random = sorted({*re.findall(r"\bx\d?\b", formula)}), np.random.default_rng(list(name.encode()))
    x, tree = random.uniform(*limits, (ROWS, len(names))), parse(formula, names)
    y = evaluate(tree, dict(zip(names, x.T)))
    return x, y + NOISE * y.std() * random.standard_normal(ROWS), tree


def freed(tree):
    """The tree with its numbers as parameters, except for squares, in the simplest spellings that we can find."""
    theta = []

    def free(leaf):
        if not isinstance(leaf, Number) or leaf.value == 2:
            return leaf
        theta.append(float(leaf.value))
        return Parameter(f"a{len(theta) - 1}")

    with np.errstate(all="ignore"):
        gene = simplify(from_tree(map_leaves(tree, free), np.array(theta)))
    return {each.key: each for each in respellings(gene)}.values()


def long_score(gene, likelihood):
    """The description length with J^T J as the Hessian. Exact ones of over 8 parameters take minutes to compile."""
    tree, columns = to_tree(gene), dict(zip(likelihood.variables, likelihood.x.T))
    names = parameter_names(tree)

    def residuals(theta):
        return np.nan_to_num(evaluate(tree, columns | dict(zip(names, theta))) - likelihood.y, nan=1e9).clip(-1e9, 1e9)

    fit = least_squares(residuals, values(gene), method="lm", x_scale="jac", max_nfev=100 * len(names))
    variance = np.mean(fit.fun**2)
    information = fit.jac.T @ fit.jac * np.outer(fit.x, fit.x) / variance
    costs = NodeCount().tree_cost(tree) + len(names) * math.log(2) + description_cost(information)
    return len(fit.fun) / 2 * math.log(2 * math.pi * math.e * variance) + costs


def best_scores(trees, scorer):
    """Each tree's score after refitting, with the tree, best first."""
    genes = [min(freed(tree), key=lambda gene: NodeCount().tree_cost(to_tree(gene))) for tree in trees]
    short = [gene for gene in genes if gene.parameters <= 8]
    fitted = scorer.fit([to_tree(gene) for gene in short], [np.array(values(gene)) for gene in short], heats=0)
    scores = [(row.score, row.tree) for row in scorer.score(fitted)]
    scores += [(long_score(gene, scorer.likelihood), to_tree(gene)) for gene in genes if gene.parameters > 8]
    return sorted(scores, key=lambda pair: pair[0])


def run_ours(likelihood, seconds, seed):
    began = time.process_time()
    results = esr.search(likelihood, OPERATORS, SEEDED, seed=seed, progress=False)
    evolution = Evolution(results, MAX_COMPLEXITY, seed, snap=True, simplify=True)
    left = seconds - (time.process_time() - began)
    results = evolution.run(max(left, 0.1), None, Progress(), time.process_time)
    return results, evolution, time.process_time() - began


def run_operon(x, y, names, seconds, seed):
    """The trees of its Pareto front. Its own limit is on wall time, so it is resumed until the CPU time is up."""
    from pyoperon.sklearn import SymbolicRegressor

    model = SymbolicRegressor(
        allowed_symbols=OPERON_SYMBOLS,
        objectives=["r2", "length"],
        optimizer_iterations=10,
        max_length=MAX_COMPLEXITY,
        generations=10,
        max_evaluations=10**9,
        warm_start=True,
    )
    began, rounds = time.process_time(), 0
    while time.process_time() - began < seconds:
        rounds += 1
        model.set_params(random_state=1000 * seed + rounds).fit(np.asfortranarray(x), y)
    spent = time.process_time() - began
    texts = {model.get_model_string(each["tree"], 20, list(names)) for each in model.pareto_front_}
    return [parse(text, names) for text in sorted(texts) if "nan" not in text and "inf" not in text], spent


def warm_up(likelihood):
    """Compile every kernel that a run on this likelihood will need."""
    results = esr.search(likelihood, OPERATORS, SEEDED, progress=False)
    esr.evolve(results, generations=1, snap=False, progress=False)
    tree = parse(" + ".join(f"a{i}" for i in range(8)), likelihood.variables)
    results.scorer.fit([tree], [np.ones(8)], heats=0, steps=1)


def compare(names, seconds, seed, against_operon):
    outcomes = []
    for name in names:
        x, y, truth = problem(name)
        likelihood = esr.Gaussian(x[:, 0] if x.shape[1] == 1 else x, y)
        warm_up(likelihood)
        results, evolution, spent = run_ours(likelihood, seconds, seed)
        best, scorer = results.best, results.scorer
        true = "" if truth is None else f", true formula {best_scores([truth], scorer)[0][0]:.1f} ({complexity(truth)})"
        print(f"{name}: ours {best.score:.1f} ({best.complexity} nodes, {spent:.1f} s, {evolution.fitted} fits){true}")
        print(f"    {best.formula}", flush=True)
        if against_operon:
            trees, spent = run_operon(x, y, likelihood.variables, seconds, seed)
            theirs, tree = best_scores(trees, scorer)[0]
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
