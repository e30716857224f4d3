"""Runs us, Operon and eggp for a given CPU time, and scores what each finds by our description length."""

import json
import math
import re
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
from scipy.optimize import least_squares

import bayes_esr as esr
from bayes_esr.backend.programs import to_source
from bayes_esr.expressions import Alphabet, Number, evaluate, number_parameters, parameter_names, parse
from bayes_esr.expressions.editing import parameter, parameter_values
from bayes_esr.expressions.operators import BUILT_IN
from bayes_esr.expressions.rewriting.absorbing import respellings, simplify
from bayes_esr.expressions.tree import map_leaves
from bayes_esr.fitting.restarts import fit_from
from bayes_esr.progress import Progress
from bayes_esr.scoring import NodeCount
from bayes_esr.scoring.criteria import DescriptionLength
from bayes_esr.searching.evolution.evolving import Evolution

_EGGP = {"exp": "exp", "sin": "sin", "sqrt": "sqrtabs", "log": "logabs"}
_EGGP_MARGIN = 5  # seconds by which eggp stops short of its max_time
_RUN_EGGP = """
import json, sys, time, eggp, numpy
settings, x, y = json.load(sys.stdin)
began = time.process_time()
texts = list(eggp.EGGP(**settings).fit(numpy.array(x), numpy.array(y)).results["Expression"])
print(json.dumps([texts, time.process_time() - began]))
"""


def mock(formula, limits, rows, noise, seed):
    """Points, values with Gaussian noise of that share of their spread, and the formula's tree."""
    names, random = sorted({*re.findall(r"\bx\d?\b", formula)}), np.random.default_rng(list(seed.encode()))
    x, tree = random.uniform(*limits, (rows, len(names))), parse(formula, names)
    y = evaluate(tree, dict(zip(names, x.T)))
    return x, y + noise * y.std() * random.standard_normal(rows), tree


def warm_up(likelihood, unary, seeded, longest):
    """Compile every kernel that a run on this likelihood will need."""
    results = esr.search(likelihood, ["core", *unary], seeded, progress=False)
    esr.evolve(results, max_complexity=longest, generations=1, snap=False, progress=False)
    tree = parse(" + ".join(f"a{i}" for i in range(8)), likelihood.variables)
    fit_from(results.analysis.fitter, [tree], [np.ones(8)])


def run_ours(likelihood, unary, seeded, longest, seconds, seed=0):
    """An exhaustive search to `seeded` nodes, then evolution to `longest` for the rest of the time."""
    began = time.process_time()
    results = esr.search(likelihood, ["core", *unary], seeded, seed=seed, progress=False)
    evolution = Evolution(results.ranking, results.settings, results.analysis, longest, seed, snap=True, simplify=True)
    left = seconds - (time.process_time() - began)
    results = results.including(evolution.run(max(left, 0.1), None, Progress(), time.process_time))
    return results, time.process_time() - began


def run_operon(likelihood, unary, longest, seconds, seed=0):
    """The trees of its Pareto front. Its own limit is on wall time, so it is resumed until the CPU time is up."""
    from pyoperon.sklearn import SymbolicRegressor

    model = SymbolicRegressor(
        allowed_symbols=",".join(["add,sub,mul,div,pow,constant,variable", *unary]),
        objectives=["r2", "length"],
        optimizer_iterations=10,
        max_length=longest,
        generations=10,
        max_evaluations=10**9,
        warm_start=True,
    )
    began, rounds, names = time.process_time(), 0, list(likelihood.variables)
    while time.process_time() - began < seconds:
        rounds += 1
        model.set_params(random_state=1000 * seed + rounds).fit(np.asfortranarray(likelihood.x), likelihood.y)
    spent = time.process_time() - began
    return _trees([model.get_model_string(each["tree"], 20, names) for each in model.pareto_front_], names), spent


def run_eggp(likelihood, unary, longest, seconds):
    """The trees of its Pareto front. Its limit is on wall time, so give it a core to itself. It takes no seed."""
    symbols = ",".join(["add,sub,mul,div,powerabs,recip", *(_EGGP[name] for name in unary)])
    settings = {"gen": 10**6, "maxSize": longest, "nonterminals": symbols, "max_time": round(seconds) + _EGGP_MARGIN}
    job, names = json.dumps([settings, likelihood.x.tolist(), likelihood.y.tolist()]), likelihood.variables
    try:  # now and then it never returns, so it has a process of its own
        done = subprocess.run(
            [sys.executable, "-c", _RUN_EGGP],
            input=job,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
            timeout=10 * seconds,
        )
    except subprocess.TimeoutExpired:
        return _trees(["1"], names), 10 * seconds
    texts, spent = json.loads(done.stdout.splitlines()[-1].lower().replace("recip", "inv"))
    return _trees([re.sub(r"x(\d)", lambda x: names[int(x[1])], text) for text in texts], names), spent


def _trees(texts, names):
    return [parse(text, names) for text in sorted(set(texts)) if "nan" not in text and "inf" not in text]


def freed(tree):
    """The tree's simplest spellings with its numbers, except squares, as parameters: each with their values."""

    def free(leaf):
        return parameter(float(leaf.value)) if isinstance(leaf, Number) and leaf.value != 2 else leaf

    spellings = {each.key: each for each in respellings(simplify(map_leaves(tree, free)))}
    return [(number_parameters(each), np.array(parameter_values(each))) for each in spellings.values()]


def long_score(tree, theta, analysis):
    """The description length as screening estimates it. Exact Hessians of over 8 parameters are slow to compile."""
    likelihood, alphabet = analysis.likelihood, Alphabet(analysis.domain.names, tuple(BUILT_IN.values()))
    columns = dict(zip(likelihood.variables, likelihood.x.T))
    names = parameter_names(tree)

    def residuals(theta):
        return np.nan_to_num(evaluate(tree, columns | dict(zip(names, theta))) - likelihood.y, nan=1e9).clip(-1e9, 1e9)

    fit = least_squares(residuals, theta, method="lm", x_scale="jac", max_nfev=100 * len(names))
    variance = np.mean(fit.fun**2)
    information = fit.jac.T @ fit.jac * np.outer(fit.x, fit.x) / variance
    fits = SimpleNamespace(curvature=information[None], theta=fit.x[None])
    (cost,) = DescriptionLength().estimate(
        fits, np.array([len(names)]), to_source([tree], alphabet).logarithmic(alphabet)
    )
    costs = NodeCount().tree_cost(tree) + cost
    return len(fit.fun) / 2 * math.log(2 * math.pi * math.e * variance) + costs


def best_scores(trees, analysis):
    """Each tree's score after refitting, with the tree and its parameters, best first."""
    starts = [min(freed(tree), key=lambda start: NodeCount().tree_cost(start[0])) for tree in trees]
    short = [(tree, theta) for tree, theta in starts if len(theta) <= 8]
    fitted = fit_from(analysis.fitter, [tree for tree, _ in short], [theta for _, theta in short])
    scores = [(row.score, row.tree, row.theta) for row in analysis.score(fitted)]
    scores += [(long_score(tree, theta, analysis), tree, theta) for tree, theta in starts if len(theta) > 8]
    return sorted(scores, key=lambda row: row[0])
