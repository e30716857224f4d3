"""A table for performance.py: how often we, Operon and eggp recover a known law, at equal CPU time.

A method's answer is its function of least description length, after a refit. It recovers the law if, with at most two
spare parameters, it can fit noise-free values exactly. The data favour the law unless some method's answer is another
function with a better score. Needs pyoperon and eggp. Each core takes one problem at a time.
"""

import itertools
import multiprocessing
import os
import re

import numpy as np
import peers
from scipy.optimize import least_squares

import bayes_esr as esr
from bayes_esr.expressions import complexity, evaluate, parameter_names, parse, to_text
from bayes_esr.fitting.restarts import fit_from
from bayes_esr.searching.snapping import snap_constants

UNARY = ("sqrt", "exp", "log")  # beside `core`
SEEDED = {1: 7, 2: 6, 3: 6}  # by the number of variables: the deepest library of under 30,000 classes
LONGEST, ROWS, NOISES = 15, 200, (0.001, 0.01, 0.1)  # the noise is a share of the law's spread
SECONDS, SPARE = 10, 2

# Each is a formula and the range of its variables.
TUNING = {
    "Kepler's third": ("0.98*x**1.5", (0.4, 30)),
    "Stefan-Boltzmann": ("5.67*x**4", (0.3, 3)),
    "Wien's displacement": ("2.898/x", (0.5, 9)),
    "radioactive decay": ("7.3*exp(-0.62*x)", (0, 6)),
    "Michaelis-Menten": ("3.1*x/(0.8 + x)", (0.1, 8)),
    "Arrhenius": ("12.4*exp(-2.4/x)", (0.4, 6)),
    "Lorentz factor": ("inv(sqrt(1.0 - 0.09*x*x))", (0.1, 3.2)),
    "distance modulus": ("2.17*log(x) + 10.5", (0.1, 9)),
    "flat LCDM": ("sqrt(0.7 + 0.3*x**3)", (1, 4)),
    "NFW density": ("4.2/(x*(1.3 + x)**2)", (0.3, 6)),
    "Plummer potential": ("-3.3/sqrt(x*x + 0.7)", (0.1, 6)),
    "Schechter": ("2.1*x**-0.7*exp(-0.55*x)", (0.2, 6)),
    "Sersic": ("6.5*exp(-2.2*x**0.4)", (0.05, 6)),
    "Planck": ("2.3*x**3/(exp(1.4*x) - 1.0)", (0.1, 7)),
    "Lennard-Jones": ("4.1/x**12 - 3.8/x**6", (0.98, 2.2)),
    "Yukawa": ("2.6*exp(-0.7*x)/x", (0.4, 5)),
    "Fermi-Dirac": ("inv(exp(2.3*x - 4.1) + 1.0)", (0.1, 4)),
    "Maxwell's speeds": ("1.9*x*x*exp(-0.45*x*x)", (0.1, 4.5)),
    "pendulum": ("6.283*sqrt(x0/x1)", (0.5, 5)),
    "reduced mass": ("x0*x1/(x0 + x1)", (0.5, 5)),
    "flux": ("0.0796*x0/(x1*x1)", (0.8, 5)),
    "Jeans mass": ("2.9*x0**1.5/sqrt(x1)", (0.5, 5)),
    "adding velocities": ("(x0 + x1)/(1.0 + 0.11*x0*x1)", (0.1, 2.9)),
    "relativistic energy": ("sqrt(x0*x0 + 2.3*x1*x1)", (0.2, 5)),
    "rocket": ("3.1*log(x0/x1)", (0.5, 5)),
    "barometric": ("1.3*exp(-0.9*x0/x1)", (0.5, 4)),
    "gravitation": ("6.674*x0*x1/(x2*x2)", (1, 4)),
    "ideal gas": ("8.314*x0*x1/x2", (1, 4)),
    "discharge": ("x0*exp(-0.8*x1/x2)", (0.5, 4)),
    "Bernoulli": ("x0 + 0.5*x1*x2*x2", (0.5, 3)),
}
HELD_OUT = {
    "mass and luminosity": ("1.4*x**3.5", (0.4, 4)),
    "Curie-Weiss": ("2.7/(x - 0.6)", (1, 6)),
    "charging capacitor": ("4.4*(1.0 - exp(-0.8*x))", (0.1, 6)),
    "Hernquist mass": ("5.2*x*x/(x + 1.4)**2", (0.1, 9)),
    "Wien's spectrum": ("1.8*x**3*exp(-1.2*x)", (0.1, 8)),
    "Bose-Einstein": ("inv(exp(0.9*x) - 1.0)", (0.3, 4)),
    "Breit-Wigner": ("1.7/((x - 2.4)**2 + 0.3)", (0.1, 5)),
    "Saha": ("3.6*x**1.5*exp(-2.1/x)", (0.3, 4)),
    "relativistic Doppler": ("sqrt((2.9 + x)/(2.9 - x))", (0.1, 2.7)),
    "effective potential": ("1.6/(x*x) - 2.9/x", (0.45, 6)),
    "vis-viva": ("sqrt(2.6/x0 - 1.3/x1)", (1, 1.9)),
    "van der Waals": ("x0/(x1 - 0.3) - 1.2/(x1*x1)", (0.8, 4)),
    "Richardson": ("x0*x0*exp(-1.3*x1/x0)", (0.5, 4)),
    "drag": ("0.6*x0*x1*x2*x2", (0.5, 3)),
    "Nernst": ("x0 - 0.4*x1*log(x2)", (0.5, 4)),
}
LAWS = TUNING | HELD_OUT
_NUMBER = re.compile(r"(?:(?<=[(*])-|^-)?(?<!x)\b\d+\.?\d*")
_WARM = set()


def with_parameters(formula, names):
    """The law's tree with every number a parameter, and their values."""
    index = itertools.count()
    tree = parse(_NUMBER.sub(lambda _: f"a{next(index)}", formula), names)
    return tree, np.array(_NUMBER.findall(formula), float)


def is_law(tree, theta, name, likelihood):
    formula, limits = LAWS[name]
    x, y, _ = peers.mock(formula, limits, ROWS, 0, seed="exact")
    columns, names = dict(zip(likelihood.variables, x.T)), parameter_names(tree)

    def residuals(theta):
        return np.nan_to_num((evaluate(tree, columns | dict(zip(names, theta))) - y) / y.std(), nan=1e9).clip(-1e9, 1e9)

    if len(names) > len(_NUMBER.findall(formula)) + SPARE:
        return False
    if names:  # in units of the fitted values, so that finite differences suit a parameter of any size
        units = np.where(np.equal(theta, 0), 1, theta)
        tight = {"method": "lm", "x_scale": "jac", "ftol": 1e-14, "xtol": 1e-14, "max_nfev": 2000}
        theta = units * least_squares(lambda ratios: residuals(units * ratios), theta / units, **tight).x
    return bool(np.sqrt(np.mean(residuals(theta) ** 2)) < 1e-9)


def contest(name, noise):
    """Whether the law is in our library, its own score, and each method's score, verdict and CPU time."""
    x, y, typed = peers.mock(*LAWS[name], ROWS, noise, seed=f"{name} {noise}")
    likelihood, seeded = esr.Gaussian(x, y), SEEDED[x.shape[1]]
    if (shape := (x.shape[1], len(likelihood.stand_in().x))) not in _WARM:
        peers.warm_up(likelihood, UNARY, seeded, LONGEST)
        _WARM.add(shape)
    results, spent = peers.run_ours(likelihood, UNARY, seeded, LONGEST, SECONDS)
    best, analysis = results.best.candidate, results.analysis
    answers = {"ours": (best.score, best.tree, best.theta, spent)}
    for method, run in (("Operon", peers.run_operon), ("eggp", peers.run_eggp)):
        trees, spent = run(likelihood, UNARY, LONGEST, SECONDS)
        answers[method] = (*peers.best_scores(trees, analysis)[0], spent)
    outcomes = {
        m: (score, is_law(tree, theta, name, likelihood), spent) for m, (score, tree, theta, spent) in answers.items()
    }

    law, theta = with_parameters(LAWS[name][0], likelihood.variables)
    _, *simplest = peers.best_scores([typed], analysis)[0]
    rows = analysis.score(fit_from(analysis.fitter, [law, simplest[0]], [theta, np.array(simplest[1])]))
    snapped = [each for row in rows for each in snap_constants([row], analysis)]
    rows += [each for each in snapped if is_law(each.tree, each.theta, name, likelihood)]
    own = min([row.score for row in rows] + [score for score, found, _ in outcomes.values() if found])
    inside = any(results._search.library.classify(tree) is not None for tree in (law, simplest[0]))
    verdicts = "; ".join(
        f"{m} {score - own:+.1f} {'yes' if found else 'no'}" for m, (score, found, _) in outcomes.items()
    )
    print(f"{name} ({complexity(typed)} nodes{', inside' * inside}), {noise}: {verdicts}", end="; ")
    print(to_text(best.tree, results.domain), flush=True)
    return inside, own, outcomes


def summary(label, records):
    favoured = [each for each in records if each[1] <= min(score for score, _, _ in each[2].values())]
    groups = (records, favoured, [each for each in favoured if each[0]])
    for method in records[0][2]:
        counts = [f"{sum(outcomes[method][1] for *_, outcomes in some)} of {len(some)}" for some in groups]
        behind = [outcomes[method][0] - min(each[0] for each in outcomes.values()) for *_, outcomes in records]
        spent = np.mean([outcomes[method][2] for *_, outcomes in records])
        yield label, method, *counts, str(np.sum(np.less(behind, 1))), f"{np.median(behind):.1f}", f"{spent:.1f}"


def take_core(free):
    os.sched_setaffinity(0, {free.get()})


def recovery():
    yield (
        *("Laws", "Method", "Recovered", "where the data favour the law", "and it is in our library"),
        *("Within a nat of the best score", "Median nats behind", "CPU s"),
    )
    context = multiprocessing.get_context("spawn")
    free = context.Queue()
    for core in os.sched_getaffinity(0):
        free.put(core)
    with context.Pool(len(os.sched_getaffinity(0)), take_core, (free,)) as pool:
        for label, names in (("tuning", TUNING), ("held out", HELD_OUT)):
            yield from summary(label, pool.starmap(contest, itertools.product(names, NOISES), chunksize=1))
