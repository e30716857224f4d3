"""Tables for performance.py: our speed beside the baseline's, and through each interface."""

import json
import tempfile
import time
import timeit
import warnings
from pathlib import Path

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


def headline():
    each, classes = baseline_seconds()
    cold, (warm, gigabytes, _) = common.cold_and_warm(CHRONOMETERS.format(10), repeats=3)
    yield "", "Measured", "Target"
    yield "baseline, for one function", f"{each:.2f} CPU s", ""
    yield "our whole search, warm caches", f"{warm:.1f} s, {gigabytes:.1f} GB", "3 GB"
    yield "the same with empty caches", f"{cold[0]:.1f} s", "150 s"
    yield "**speed-up**", f"**{each * BASELINE_FUNCTIONS / cores() / warm:,.0f} times**", "1,000; the aim is 2,000"
    yield f"were the baseline given our {classes:,} classes", f"{each * classes / cores() / warm:,.0f} times", ""


def _command(words):
    return f"from bayes_esr.cli import main; main({words.split()!r})"


def _search(likelihood, complexity):
    return (
        f"import common, numpy as np; results = esr.search({likelihood}, max_complexity={complexity}, progress=False)"
    )


TABLE = "import common, numpy as np; x, y = common.mock_table({}); "
STUDENT = (
    "esr.Custom(lambda f, w: dist.StudentT(4, f(x), w).log_prob(y).sum(), x, nuisance={'w': dist.LogUniform(1e-3, 1)})"
)
RUNS = {
    "`bayes-esr --help`": (_command("--help"), "0.5 s"),
    "importing `search`": ("esr.search", ""),
    "a first `fit`": ("esr.fit('a0 + a1*x**3', esr.astro.chronometers())", "3 s"),
    "`bayes-esr fit`": (_command("fit a0+a1*x**3 --dataset chronometers"), ""),
    "`search` to 7": (CHRONOMETERS.format(7), "4 s"),
    "`bayes-esr search` to 7": (_command("search --dataset chronometers --max-complexity 7 --quiet"), ""),
    "to 7, 40 new rows in each run": (TABLE.format("40, seed=None") + _search("esr.Gaussian(x, y, 0.01)", 7), ""),
    "`SymbolicRegressor` to 7, 1,000 rows of 2 variables": (
        TABLE.format("1000, 2") + "esr.SymbolicRegressor().fit(x, y).predict(x)",
        "",
    ),
    "to 7, a covariance matrix of 1,000 rows": (
        TABLE.format(1000) + _search("esr.Gaussian(x, y, cov=1e-4 * (np.eye(1000) + 0.3 * np.exp(-abs(x - x.T))))", 7),
        "",
    ),
    "to 7, 100,000 exact rows": (_search("common.feynman()", 7), "60 s"),
    "to 7, 1,000,000 exact rows": (_search("common.feynman(10**6)", 7), "ten times that, 4 GB"),
    "to 9, `Gaussian`, 48 rows": (TABLE.format(48) + _search("esr.Gaussian(x, y, 0.01)", 9), ""),
    "the same under a `Custom` Student's t": (
        TABLE.format(48) + "import numpyro.distributions as dist; " + _search(STUDENT, 9),
        "five times that",
    ),
    "to 10, Pantheon+": (
        _search("esr.astro.pantheon_plus(common.data_path('pantheon_plus'))", 10),
        "three times the chronometers",
    ),
    "to 5, then 20 generations of `evolve`": (
        CHRONOMETERS.format(5) + "; esr.evolve(results, generations=20, progress=False)",
        "",
    ),
}


def runs():
    yield "", "Warm caches", "Empty caches", "Memory", "Target, warm"
    for label, (code, target) in RUNS.items():
        cold, (seconds, gigabytes, _) = common.cold_and_warm(code, repeats=3 if target in ("3 s", "4 s") else 1)
        yield label, f"{seconds:.1f} s", f"{cold[0]:.1f} s", f"{gigabytes:.1f} GB", target


def time_calls(likelihood, complexity):
    """Prints, as JSON, the seconds of each call on a fresh search's results."""
    results = esr.search(likelihood, max_complexity=complexity, progress=False)
    with tempfile.TemporaryDirectory() as folder:
        saved, page = Path(folder) / "run.esr", Path(folder) / "run.html"
        calls = {
            "printing": lambda: str(results),
            "`find`, in the library": lambda: results.find("a0 + a1*x**3"),
            "`find`, outside it": lambda: results.find("a0 + a1*x + a2*x**2 + x**3"),
            "`to_dataframe()` of every row": results.to_dataframe,
            "averaged `predict` at 200 points": lambda: results.predict(np.linspace(1, 3, 200)),
            "`rerank` to `laplace`": lambda: results.rerank("laplace"),
            "`rerank` to a Katz prior": lambda: results.rerank(function_prior=esr.Katz("physics")),
            "`verify(top=10)`": lambda: results.verify(top=10),
            "`posterior()`": next(model for model in results if model.parameters).posterior,
            "`plot_fits()`": results.plot_fits,
            "`plot_pareto()`": results.plot_pareto,
            "`plot_band()`": results.plot_band,
            "`report`": lambda: results.report(page),
            "`save`": lambda: results.save(saved),
            "`load`": lambda: esr.load(saved),
            "`load`, with the likelihood": lambda: esr.load(saved, likelihood),
            "`identify`, 10 digits": lambda: esr.identify(0.3989422804),
        }
        print(json.dumps({label: timeit.timeit(call, number=1) for label, call in calls.items()}))


def calls():
    yield "", "Chronometers, to 10", "with empty caches", "5,000 rows, to 8", "with empty caches"
    columns = []
    for arguments in ("esr.astro.chronometers(), 10", "esr.Gaussian(*common.mock_table(5000), 0.01), 8"):
        both = common.cold_and_warm(f"import common, speed; speed.time_calls({arguments})")
        columns += [json.loads(output) for *_, output in both[::-1]]
    for label in columns[0]:
        yield label, *(f"{column[label]:.1f} s" for column in columns)
