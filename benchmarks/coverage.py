"""How often the 90% band of `Results.predict` holds the true curve, on mocks of truths that the library holds.

python benchmarks/coverage.py [--mocks N] [--truths NAME ...] [--criterion NAME] [--keep FOLDER]

A band's width is given as a multiple of that of the truth's own row, at the median point and mock.
The targets are 80% for each truth, at the data's edges too, and 85% to 95% over all truths. None of these truths was
used to choose the default weights.
"""

import argparse
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import bayes_esr as esr
from bayes_esr.inference import predict
from bayes_esr.inference.shapes import Normalisation
from bayes_esr.results.table import Saved

CLOCKS = esr.astro.chronometers()
ROWS, POINTS = len(CLOCKS.x), 9


class Truth(NamedTuple):
    """A law, where it is measured and how well, and the search that holds it."""

    law: Callable
    formula: str
    x: np.ndarray
    sigma: Callable | None  # of the true values; None for the chronometers' own errors on sqrt(f)
    operators: str
    complexity: int

    def mock(self, random):
        true, noise = self.law(self.x), random.standard_normal(ROWS)
        if self.sigma is None:
            return esr.astro.hubble_rates(self.x - 1, np.sqrt(true) + CLOCKS.sigma * noise, CLOCKS.sigma)
        return esr.Gaussian(self.x, true + self.sigma(true) * noise, self.sigma(true))

    @property
    def points(self):
        """From edge to edge of the data, spaced as they are."""
        if self.sigma is None:
            return np.linspace(self.x[0], self.x[-1], POINTS)
        return np.interp(np.linspace(0, ROWS - 1, POINTS), np.arange(ROWS), self.x)


def lcdm(x):
    return 68.2**2 * (0.68 + 0.32 * x**3)


def nfw(r):
    return 100 / (r / 2 * (1 + r / 2) ** 2)


TRUTHS = {
    "lcdm": Truth(lcdm, "a0 + a1*x**a2", CLOCKS.x[:, 0], None, "core", 7),
    "nfw": Truth(nfw, "a0/(x*square(a1 + x))", np.geomspace(0.3, 20, ROWS), lambda y: 0.1 * y, "+ - * / pow square", 8),
    "decay": Truth(lambda t: 100 * np.exp(-t / 8), "a0*a1**x", np.linspace(1, 30, ROWS), lambda y: 2.0, "core exp", 6),
    "saturation": Truth(
        lambda x: 12 * x / (3.3 + x), "a0/(a1 + inv(x))", np.linspace(0.5, 10, ROWS), lambda y: 0.5, "core", 6
    ),
    "power-law": Truth(lambda x: 3.4 * x**0.7, "a0*x**a1", np.geomspace(1, 30, ROWS), lambda y: 0.15 * y, "core", 6),
    "line": Truth(lambda x: 1.3 + 0.6 * x, "a0 + a1*x", np.linspace(1, 10, ROWS), lambda y: 0.7, "core", 6),
    "lcdm-8": Truth(lcdm, "a0 + a1*x**a2", CLOCKS.x[:, 0], None, "core", 8),
}


def searched(name, seed, options):
    """The search of one mock. With --keep it is stored, without its data, and not run again."""
    path = options.keep and options.keep / f"{name}-{options.criterion}-{seed}.pickle"
    if path and path.exists():  # every likelihood here fixes the factor and the constant of f
        return esr.Results(*pickle.loads(path.read_bytes()), None, Saved({}, {}, False, Normalisation()))
    truth = TRUTHS[name]
    likelihood = truth.mock(np.random.default_rng([list(TRUTHS).index(name), seed]))
    found = esr.search(
        likelihood, truth.operators.split(), truth.complexity, criterion=options.criterion, progress=False
    )
    if path:
        path.write_bytes(pickle.dumps((found.ranking, found.settings, found.domain, found.goodness)))
    return found


def measured(name, options):
    """For each kind of weights, whether each mock's band holds each point, its widths, and whether it holds H0."""
    truth, found = TRUTHS[name], {"tempered": [], "score": []}
    true = truth.law(truth.points)
    for seed in range(options.mocks):
        results = searched(name, seed, options)
        own = predict([results.find(truth.formula).candidate], np.ones(1), results.domain, None, truth.points)
        for weights, rows in found.items():
            band, holds_h0 = results.predict(truth.points, weights=weights), np.nan
            if truth.law is lcdm:
                lower, upper = np.quantile(results.derived(esr.astro.H0, weights=weights), [0.05, 0.95])
                holds_h0 = lower <= np.sqrt(lcdm(1)) <= upper
            with np.errstate(divide="ignore"):
                widths = (band.upper - band.lower) / (own.upper - own.lower)
            rows.append(((band.lower <= true) & (true <= band.upper), widths, holds_h0))
    return {weights: [np.array(column) for column in zip(*rows)] for weights, rows in found.items()}


def main(options):
    pooled = {"tempered": [], "score": []}
    print(f"{'truth':12}{'weights':10}  all points   lowest x  highest x worst point         H0      width")
    for name in options.truths:
        for weights, (held, widths, holds_h0) in measured(name, options).items():
            by_point = held.mean(axis=0)
            shares = by_point.mean(), by_point[0], by_point[-1], by_point.min(), holds_h0.mean()
            cells = "".join(" " * 11 if np.isnan(share) else f"{share:11.0%}" for share in shares)
            print(f"{name:12}{weights:11}{cells}{np.median(widths):11.2f}", flush=True)
            pooled[weights].append(by_point.mean())
    for weights, shares in pooled.items():
        print(f"{'pooled':12}{weights:11}{np.mean(shares):11.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mocks", type=int, default=100)
    parser.add_argument("--truths", nargs="+", choices=list(TRUTHS), default=list(TRUTHS))
    parser.add_argument("--criterion", choices=["mdl", "laplace", "fbf", "esr"], default="mdl")
    parser.add_argument("--keep", type=Path, help="an existing folder in which to store the searches for another run")
    main(parser.parse_args())
