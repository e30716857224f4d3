"""Tables for performance.py: how often a default search misses an optimum.

A row is missed if its class comes out worse by over 0.1 nat in -log L, or equal in that and worse by over
0.05 in score.
"""

import csv
import re

import common
import numpy as np

import bayes_esr as esr
from bayes_esr.expressions import parse


def row_of(results, formula):
    """The class's row as the search left it; `find` would give a screened one a second chance."""
    head = results._search.library.classify(parse(formula, results.domain.names))
    return results[results.ranking.position_of_class(head)]


def count_misses(results, references):
    """In -log L, and in score alone, which is usually a fit that stopped elsewhere on a ridge of equal likelihood."""
    in_fit = in_score = 0
    for rank, (formula, cost, score) in enumerate(references, 1):
        row = row_of(results, formula)
        is_worse = row.neg_log_likelihood > cost + 0.1
        costs_more = abs(row.neg_log_likelihood - cost) <= 0.1 and row.score > score + 0.05
        in_fit, in_score = in_fit + is_worse, in_score + costs_more
        if is_worse or costs_more:
            print(f"  missed {rank}, {formula}: -log L {cost:.3f}; found {row.neg_log_likelihood:.3f}, {row}")
    return str(in_fit), str(in_score)


def leading(results, top):
    return [(model.formula, model.neg_log_likelihood, model.score) for model in results[:top]]


def search(likelihood, max_complexity=10, **options):
    return esr.search(likelihood, max_complexity=max_complexity, snap=False, progress=False, **options)


def witnesses():
    with common.data_path("../reference/chronometer_witnesses.csv").open() as file:
        rows = [(row["formula"], float(row["neg_log_likelihood"]), float(row["score"])) for row in csv.DictReader(file)]
    results = esr.search(esr.astro.chronometers(), max_complexity=10, criterion="esr", progress=False)
    yield "chronometers, to 10", f"{len(rows)} optima found independently", *count_misses(results, rows)


def tenfold_budget():
    sets = {
        "luminosity function": (common.luminosity_function(), 10),
        "FIRAS": (common.firas(), 10),
        "Nikuradse 2": (common.from_csv("nikuradse_2"), 9),
    }
    for name, (likelihood, top) in sets.items():
        reference = leading(search(likelihood, top, effort=10, seed=1), 100)
        missed = count_misses(search(likelihood, top), reference)
        yield f"{name}, to {top}", "the leading 100 at `effort=10`, with another seed", *missed


def stand_in():
    """Screening on the stand-in, against screening on all the data. Smaller tables have no stand-in."""
    sets = {
        "Nikuradse 1": (lambda: common.from_csv("nikuradse_1"), 8),
        "Nikuradse 2": (lambda: common.from_csv("nikuradse_2"), 9),
        "radial acceleration as a table of logarithms": (common.radial_acceleration_table, 8),
    }
    for name, (make, top) in sets.items():
        whole = make()
        whole.stand_in = lambda: None
        lost = count_misses(search(make(), top), leading(search(whole, top), 50))
        yield f"{name}, to {top}", "the leading 50 when screened on all the data", *lost


def misses():
    yield "Data", "Reference", "Missed in −log L", "In score alone"
    for part in (witnesses, tenfold_budget, stand_in):
        yield from part()


NIST = {
    "Bennett5": "b1*(b2 + x)**(-1/b3)",
    "Chwirut1": "exp(-b1*x)/(b2 + b3*x)",
    "DanWood": "b1*x**b2",
    "Eckerle4": "b1/b2*exp(-0.5*((x - b3)/b2)**2)",
    "Gauss2": "b1*exp(-b2*x) + b3*exp(-(x - b4)**2/b5**2) + b6*exp(-(x - b7)**2/b8**2)",
    "Hahn1": "(b1 + b2*x + b3*x**2 + b4*x**3)/(1 + b5*x + b6*x**2 + b7*x**3)",
    "Lanczos1": "b1*exp(-b2*x) + b3*exp(-b4*x) + b5*exp(-b6*x)",
    "Lanczos3": "b1*exp(-b2*x) + b3*exp(-b4*x) + b5*exp(-b6*x)",
    "MGH10": "b1*exp(b2/(x + b3))",
    "Misra1a": "b1*(1 - exp(-b2*x))",
    "Misra1c": "b1*(1 - (1 + 2*b2*x)**(-0.5))",
    "Nelson": "b1 - b2*x0*exp(-b3*x1)",
    "Rat43": "b1/(1 + exp(b2 - b3*x))**(1/b4)",
    "Thurber": "(b1 + b2*x + b3*x**2 + b4*x**3)/(1 + b5*x + b6*x**2 + b7*x**3)",
}


def nist():
    ratios = []
    for name, formula in NIST.items():
        path = common.data_path(f"nist/{name}.dat")
        text = path.read_text()
        start = {key: float(value) for key, value in re.findall(r"(b\d) =\s+\S+\s+(\S+)", text)}
        certified = float(re.search(r"Residual Sum of Squares:\s+(\S+)", text)[1])
        y, *x = np.loadtxt(path, skiprows=60).T
        y, x = np.log(y) if name == "Nelson" else y, np.transpose(x)
        likelihood = esr.Gaussian(x, y)
        models = (esr.fit(formula, likelihood, start=each) for each in (start, None))
        ratios.append([np.sum((model.predict(x) - y) ** 2) / certified for model in models])
    yield "Start", "Certified residual reached"
    for label, column in zip(("NIST's second", "none"), np.transpose(ratios)):
        yield label, f"{np.sum(column < 1.001)} of {len(column)}"
