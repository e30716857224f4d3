"""Evidence and posteriors on the cosmic chronometers, each figure beside its target.

python benchmarks/inference.py [quadrature] [verify] [posterior] [rerank] [--complexity N]
"""

import argparse
from functools import cache

from common import timed

import bayes_esr as esr

LCDM = "a0 + a1*x**3"


@cache
def searched(complexity):
    return esr.search(esr.astro.chronometers(), max_complexity=complexity, progress=False)


def quadrature(options):
    import numpyro.distributions as dist

    likelihood, prior = esr.astro.chronometers(), dist.Uniform(0, 1e4)
    for formula, start, exact in (("a0*x*x", [4000], -132.690), (LCDM, [3000, 1500], -134.104)):
        model = esr.fit(formula, likelihood, start=start, criterion="laplace", parameter_prior=prior)
        log_z, error = model.evidence(sampler=options.sampler)
        print(
            f"{formula}: quadrature {exact:.3f}, Laplace {model.function_cost - model.score:.3f}, nested sampling "
            f"{log_z:.3f} +- {error:.3f}, off by {abs(log_z - exact) / error:.1f} errors (target: 3)"
        )


def verify(options):
    results = searched(options.complexity)
    for name in ("mdl", "laplace"):
        ranked = results if name == "mdl" else results.rerank(criterion=name)
        with timed(f"verify(top=10), ranked by {name}", "90 s"):
            table = ranked.verify(top=10)
        print(table.round(3).to_string(index=False))
        print(f"within 0.5 nat: {(table.difference.abs() < 0.5).sum()} (target: 8)")


def posterior(options):
    results = searched(options.complexity)
    for model in (results.best, results.find(LCDM)):
        with timed(f"posterior() of {model.formula}", "20 s"):
            model.posterior()


def rerank(options):
    results = searched(options.complexity)
    for name in ("laplace", "fbf"):
        with timed(f"rerank to {name}", "20 s"):
            results.rerank(criterion=name)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (quadrature, verify, posterior, rerank)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--complexity", type=int, default=10)
    parser.add_argument("--sampler", choices=["blackjax", "numpyro"], default="blackjax", help="for quadrature")
    arguments = parser.parse_args()
    if not set(arguments.parts) <= set(parts):
        parser.error(f"the parts are {', '.join(parts)}")
    for part in arguments.parts or parts:
        parts[part](arguments)
