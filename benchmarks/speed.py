"""The search's speed beside the baseline's. Each search runs in a new process, imports included."""

import time
import warnings

import common
import numpy as np
import sympy
from scipy.optimize import minimize

import bayes_esr as esr
from bayes_esr.expressions import Domain, parameter_names, resolve_operators
from bayes_esr.expressions.symbolic import to_sympy
from bayes_esr.library import load_library
from bayes_esr.machine import cores

BASELINE_FUNCTIONS = 100_000  # about how many distinct functions ESR fits at complexity 10
CHRONOMETERS = "results = esr.search(esr.astro.chronometers(), max_complexity={}, progress=False)"


def baseline_fit(tree, domain, likelihood, random):
    """ESR's published protocol: lambdify, then BFGS from starts uniform in (0, 3) until enough agree."""
    names, deadline = parameter_names(tree), time.perf_counter() + 5
    f = sympy.lambdify(sympy.symbols(["x", *names]), to_sympy(tree, domain), "numpy")

    def cost(theta):
        value = np.sum(((np.sqrt(f(likelihood.x[:, 0], *theta)) - likelihood.y) / likelihood.sigma) ** 2) / 2
        return value if np.isfinite(value) else np.inf

    if not names:
        return cost(())
    costs = []
    while len(costs) < 40 + 60 * len(names) and time.perf_counter() < deadline:
        costs.append(minimize(cost, random.uniform(0, 3, len(names)), method="BFGS").fun)
        if np.sum(np.array(costs) < min(costs) + 0.5) >= 5 + 20 * len(names):
            break
    return min(costs)


def baseline_seconds(sample=100):
    """CPU seconds for one function, on a random sample of the library."""
    domain, likelihood, random = Domain(("x",)), esr.astro.chronometers(), np.random.default_rng(0)
    library = load_library(resolve_operators("core"), 10, domain)
    trees = [library.alphabet.tree(codes) for codes in library.codes(random.choice(library.classes(), sample))]
    trees = [tree for tree in trees if not to_sympy(tree, domain).has(sympy.zoo, sympy.nan)]
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        for tree in trees:
            baseline_fit(tree, domain, likelihood, random)
    return (time.process_time() - start) / len(trees), len(library.classes())


def timed(code, label, target, empty_caches=False, repeats=3):
    """Prints and returns the median time. With warm caches, an untimed run fills them first."""
    if not empty_caches:
        common.in_new_process(code)
    runs = sorted(common.in_new_process(code, empty_caches) for _ in range(repeats))
    seconds, gigabytes, output = runs[repeats // 2]
    print(f"{label}: {seconds:.1f} s, {gigabytes:.2f} GB (target {target}) {output}", flush=True)
    return seconds


def headline():
    each, classes = baseline_seconds()
    print(f"baseline: {each:.3f} CPU s a function")
    warm = timed(CHRONOMETERS.format(10), "complexity 10", "30 s, 3 GB")
    timed(CHRONOMETERS.format(10), "complexity 10, empty caches", "150 s", empty_caches=True, repeats=1)
    print(f"speed-up: {each * BASELINE_FUNCTIONS / cores() / warm:,.0f} times (target 1,000)")
    print(f"were the baseline given our {classes:,} classes: {each * classes / cores() / warm:,.0f} times")


def small():
    timed(CHRONOMETERS.format(7), "complexity 7", "4 s")
    timed(CHRONOMETERS.format(7), "complexity 7, empty caches", "30 s", empty_caches=True, repeats=1)
    fresh = (
        "import numpy as np; random = np.random.default_rng(); x = random.uniform(1, 9, random.integers(33, 49))\n"
        "data = esr.Gaussian(x, x / (2 + x) + random.normal(0, 0.01, len(x)), 0.01)\n"
        "esr.search(data, max_complexity=7, progress=False)"
    )
    timed(fresh, "complexity 7, a new data set each time", "8 s")
    timed("esr.fit('a0 + a1*x**3', esr.astro.chronometers())", "a first fit", "3 s")


def large_data():
    code = (
        "import common, numpy as np; data = common.feynman({})\n"
        "best = esr.search(data, max_complexity=7, progress=False).best\n"
        "print(best.formula, 'MSE', np.mean((best.predict(data.x) - data.y) ** 2))"
    )
    timed(code.format(100_000), "100,000 exact rows", "60 s, MSE 1e-24", repeats=1)
    timed(code.format(1_000_000), "1,000,000 exact rows", "ten times that, 4 GB", repeats=1)


def custom_likelihood():
    code = (
        "import numpy as np, numpyro.distributions as dist; x = np.linspace(1, 3, 48)\n"
        "y = 3 * x**2 + 0.1 * np.random.default_rng(0).standard_t(4, 48)\n"
        "print(esr.search({}, max_complexity=9, progress=False).best.formula)"
    )
    student = "esr.Custom(lambda f, w: dist.StudentT(4, f(x), w).log_prob(y).sum(), x, "
    student += "nuisance={'w': dist.LogUniform(1e-3, 10)})"
    timed(code.format("esr.Gaussian(x, y, 0.1)"), "Gaussian, complexity 9", "none", repeats=1)
    timed(code.format(student), "Student's t", "five times that", repeats=1)


def interface():
    results = esr.search(esr.astro.chronometers(), max_complexity=10, progress=False)
    calls = {
        "find, in the library": lambda: results.find("a0 + a1*x**3"),
        "find, outside it": lambda: results.find("a0 + a1*x + a2*x**2 + x**3"),
        "to_dataframe": results.to_dataframe,
        "pareto_front": results.pareto_front,
        "print": lambda: str(results),
        "averaged prediction at 200 points": lambda: results.predict(np.linspace(1, 3, 200)),
        "rerank": lambda: results.rerank("laplace"),
        "plot_fits": results.plot_fits,
    }
    for label, call in calls.items():
        start = time.perf_counter()
        call()
        print(f"{label}: {time.perf_counter() - start:.2f} s", flush=True)


def twenty_searches():
    code = (
        "import resource, numpy as np; x = np.linspace(1, 3, 40)\n"
        "for seed in range(20):\n"
        "    y = 3 * x**2 + np.random.default_rng(seed).normal(0, 0.1, 40)\n"
        "    esr.search(esr.Gaussian(x, y, 0.1), max_complexity=5, progress=False)\n"
        "    seed % 5 == 4 and print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024, 'MB', end='; ')\n"
        "print()"
    )
    seconds, _, output = common.in_new_process(code)
    print(f"twenty searches at complexity 5: {seconds:.0f} s; peak memory after every fifth: {output}")


if __name__ == "__main__":
    common.run_parts(headline, small, large_data, custom_likelihood, interface, twenty_searches)
