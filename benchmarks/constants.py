"""The inverse solver and snapping, each figure beside its target.

python benchmarks/constants.py [identify] [laws] [numerology] [cost]
"""

import argparse
import math
import random
import time
from dataclasses import replace
from fractions import Fraction

import numpy as np

import bayes_esr as esr
from bayes_esr.expressions import CONSTANTS, OPERATORS, Call, Constant, Number, evaluate
from bayes_esr.searching.snapping import propose, snap_constants


def random_form(size, draw):
    """A tree of `size` symbols: the digits 1 to 9, the named constants, + - * / pow sqrt exp log."""
    if size == 1:
        return draw.choice([*(Number(Fraction(n)) for n in range(1, 10)), *(Constant(*c) for c in CONSTANTS.items())])
    if size == 2 or draw.random() < 0.3:
        return Call(OPERATORS[draw.choice(["sqrt", "exp", "log"])], (random_form(size - 1, draw),))
    left = draw.randint(1, size - 2)
    args = random_form(left, draw), random_form(size - 1 - left, draw)
    return Call(OPERATORS[draw.choice(["+", "-", "*", "/", "pow"])], args)


def identify():
    print(f"1096.6331584 is {esr.identify(1096.6331584)} (target: exp(7))")
    draw = random.Random(1)
    for label, sizes in (("up to 7", range(3, 8)), ("exactly 7", [7])):
        recovered, times = 0, []
        while len(times) < 100:
            value = float(evaluate(random_form(draw.choice(sizes), draw), {}))
            if 1e-6 < abs(value) < 1e6:
                began = time.process_time()
                forms = esr.identify(f"{value:.9e}")
                times.append(time.process_time() - began)
                recovered += bool(forms) and math.isclose(float(forms[0]), value, rel_tol=1e-13)
        target = " (targets: 95; 2 s)" * (len(sizes) > 1)
        print(f"Forms of {label} symbols: {recovered} of 100 recovered, the slowest in {max(times):.2f} CPU s{target}")
    offered = sum(bool(esr.identify(f"{10 ** draw.uniform(-1, 2):.9e}")) for _ in range(50))
    print(f"Random numbers of 10 digits for which any form is offered: {offered} of 50")


def laws():
    noise = np.random.default_rng(0)
    x = noise.uniform(1, 3, 100_000)
    best = esr.search(esr.Gaussian(x, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)), max_complexity=7, progress=False).best
    print(f"feynman_I_6_2a: {best.formula}, {len(best.parameters)} parameters (target: the normal density, 0)")
    axis = np.array([0.3871, 0.7233, 1.0, 1.5237, 5.2029, 9.5367])  # AU
    period = np.array([87.969, 224.701, 365.256, 686.980, 4332.59, 10759.2])  # days
    best = esr.search(esr.Gaussian(axis, period, 0.005 * period), max_complexity=7, progress=False).best
    print(f"Kepler: {best.formula} (target: the exponent 3/2)")
    x = np.linspace(1, 3, 32)
    square = 4900 * (0.69 + 0.31 * x**3) * (1 + 1e-3 * noise.standard_normal(32))
    model = esr.fit("a0 + a1*x**a2", esr.Gaussian(x, square, 1e-3 * square), snap=True)
    print(f"Mock LCDM: {model.formula} (target: the exponent 3)")


def numerology(draws=1000):
    """Fits of a0*x*x, with the amplitude moved to a random value and its error set to each precision in turn."""
    x, noise = np.linspace(1, 3, 32), np.random.default_rng(0)
    model = esr.fit("a0*x*x", esr.Gaussian(x, 2 * x * x, 0.1), start=[2])
    for precision in (1e-2, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6, 1e-8, 1e-10, 1e-12):
        rates = []
        for amplitudes in (noise.uniform(1, 10, draws), 10 ** noise.uniform(-2, 2, draws)):
            # With a boundless saving every form that the rule allows is taken, so no criterion could snap more.
            rows = [
                replace(model.candidate, theta=np.array([a]), errors=np.array([a * precision]), parameter_cost=1e3)
                for a in amplitudes[: draws if precision > 1e-7 else draws // 5]
            ]
            rates.append(np.mean([any(propose(row, model.analysis)) for row in rows]))
        print(f"Precision {precision:.0e}: {rates[0]:.1%} of U(1, 10), {rates[1]:.1%} of log U(0.01, 100) (target: 2%)")


def cost():
    likelihood = esr.astro.chronometers()
    esr.search(likelihood, max_complexity=10, progress=False)  # compiles, and builds the library
    began = time.process_time()
    plain = esr.search(likelihood, max_complexity=10, snap=False, progress=False)
    searched = time.process_time()
    results = plain.including(snap_constants(plain.ranking.leaders, plain.analysis))
    share = (time.process_time() - searched) / (searched - began)
    print(f"Snapping adds {share:.1%} to {searched - began:.1f} CPU s at complexity 10 (target: 15%)")
    print(f"The chronometers' winner: {results.best.formula} (target: a0*x*x)")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (identify, laws, numerology, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    for name in parser.parse_args().parts or parts:
        parts[name]()
