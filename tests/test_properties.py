"""What must hold on any problem, tried on random laws, operator sets, criteria and kinds of likelihood.

BAYES_ESR_PROBLEMS sets the number of problems, which is small by default.
"""

import math
import os
from itertools import islice

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import bayes_esr as esr
from bayes_esr.expressions import evaluate, parameter_names, parse

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS, DEPTH = 30, 6
KINDS = ("errors", "noise", "counts", "root", "covariance", "student", "scatter")
CRITERIA = ("mdl", "laplace", "esr", "mdl", "fbf")
OPERATORS = ("core", "exp_log", "oscillatory", "extended")
# Each can absorb a change in the units of x and of y. The first three can absorb an offset in x too.
LAWS = ("a + b*x", "a*b**x", "a/(b + x)", "a*x**b", "a*x/(b + x)", "a + b/x", "a*x*b**x", "a + b*x*x")


class Problem:
    """Data from a random law. `neg_log_likelihood` is written with SciPy, apart from the package."""

    def __init__(self, seed):
        random = np.random.default_rng(seed)
        self.kind, self.criterion, self.operators = (each[seed % len(each)] for each in (KINDS, CRITERIA, OPERATORS))
        self.law, tree = (law := LAWS[random.integers(len(LAWS))]), parse(law)
        self.x = np.sort(random.uniform(0.3, 5, ROWS))
        curve = evaluate(tree, dict(zip(parameter_names(tree), random.uniform(0.3, 2.5, 2))) | {"x": self.x})
        curve *= (300 if self.kind == "counts" else 10 ** random.uniform(-3, 4)) / curve.max()
        mean = np.sqrt(curve) if self.kind == "root" else curve
        self.sigma = mean.max() * 10 ** random.uniform(-3, -1.3) * random.uniform(0.5, 1.5, ROWS)
        self.correlation = (
            0.5 * np.eye(ROWS) + 0.5 * np.exp(-np.abs(self.x[:, None] - self.x))
            if self.kind == "covariance"
            else np.eye(ROWS)
        )
        errors = self.sigma * (np.linalg.cholesky(self.correlation) @ random.standard_normal(ROWS))
        self.y = random.poisson(curve) if self.kind == "counts" else mean + errors * (1 + (self.kind == "scatter"))

    def likelihood(self, x_unit=1, y_unit=1, offset=0, order=slice(None)):
        x, y, sigma = self.x[order] * x_unit + offset, self.y[order] * y_unit, self.sigma[order] * y_unit
        return {
            "errors": lambda: esr.Gaussian(x, y, sigma),
            "noise": lambda: esr.Gaussian(x, y),
            "scatter": lambda: esr.Gaussian(x, y, sigma, scatter=True),
            "counts": lambda: esr.Poisson(x, y),
            "root": lambda: esr.Gaussian(x, y, sigma, predict=lambda f: jnp.sqrt(f(x))),
            "covariance": lambda: esr.Gaussian(x, y, cov=self.correlation[order][:, order] * np.outer(sigma, sigma)),
            "student": lambda: esr.Custom(lambda f: dist.StudentT(4, f(x), sigma).log_prob(y).sum(), x, n_data=ROWS),
        }[self.kind]()

    def neg_log_likelihood(self, model):
        f = model.predict(self.x)
        if self.kind == "counts":
            return -stats.poisson.logpmf(self.y, f).sum()
        if self.kind == "student":
            return -stats.t.logpdf(self.y, 4, f, self.sigma).sum()
        sigma = np.hypot(self.sigma * (self.kind != "noise"), sum(model.nuisance.values()))
        whitened = (self.y - (np.sqrt(f) if self.kind == "root" else f)) / sigma
        return np.log(sigma).sum() - stats.multivariate_normal.logpdf(whitened, cov=self.correlation)

    def search(self, depth=DEPTH, **changes):
        return esr.search(self.likelihood(**changes), self.operators, depth, criterion=self.criterion, progress=False)

    def fit(self, formula, **changes):
        return esr.fit(formula, self.likelihood(**changes), criterion=self.criterion, operators=self.operators.split())


@pytest.fixture(scope="module", params=range(int(os.environ.get("BAYES_ESR_PROBLEMS", 3))))
def problem(request):
    return Problem(request.param)


@pytest.fixture(scope="module")
def results(problem):
    return problem.search()


def leading(results, count):
    return list(islice((model for model in results if model.status in ("ok", "singular")), count))


def test_scores_are_finite_or_undefined_and_probabilities_sum_to_one(results):
    table = results.to_dataframe()
    assert (np.isfinite(table["score"]) == (table["status"] != "undefined")).all()
    assert (table["probability"] >= 0).all() and table["probability"].sum() == pytest.approx(1)
    assert (table.query("status != 'undefined'")["parameter_cost"] > -1e-6).all()


def test_each_row_has_the_plain_likelihood(problem, results):
    for model in leading(results, 100):
        assert model.neg_log_likelihood == pytest.approx(problem.neg_log_likelihood(model), abs=0.01, rel=1e-6), model


def test_find_is_never_worse_than_fit(problem, results):
    for formula in (
        problem.law,
        "a*x**2",
        "1 + a*x",
        "a*(x + b)",
        *(model.formula for model in leading(results, 30)[::6]),
    ):
        assert results.find(formula).score < problem.fit(formula).score + 2e-3, formula


def test_no_leading_row_is_worse_than_its_own_fit(problem, results):
    for model in leading(results, 10):
        assert model.neg_log_likelihood < problem.fit(model.formula).neg_log_likelihood + 0.1, model


def test_a_deeper_search_scores_the_leading_rows_no_worse(problem, results):
    for model in leading(problem.search(DEPTH - 1), 100):
        position = results._search.position(model.tree) if model.origin == "exhaustive" else None
        if position is None or results[position].score > model.score + 0.05:
            assert results.find(model.formula).score < model.score + 0.05, model


def test_the_order_of_the_rows_changes_nothing(problem, results):
    shuffled = problem.search(order=np.random.default_rng(0).permutation(ROWS))
    assert [m.score for m in leading(shuffled, 5)] == pytest.approx([m.score for m in leading(results, 5)], abs=0.01)


def test_units_change_only_the_normalisation(problem):
    y_unit = 1 if problem.kind == "counts" else 1e-7
    plain, scaled = problem.fit(problem.law), problem.fit(problem.law, x_unit=3600, y_unit=y_unit)
    assert scaled.neg_log_likelihood - ROWS * math.log(y_unit) == pytest.approx(plain.neg_log_likelihood, abs=0.01)
    if problem.criterion != "esr":
        assert scaled.parameter_cost == pytest.approx(plain.parameter_cost, abs=0.05)


@pytest.mark.parametrize(("formula", "offset"), [(LAWS[0], 2460000), (LAWS[1], 200), (LAWS[2], 2460000)])
def test_an_offset_changes_no_fitted_curve(problem, formula, offset):
    plain, moved = problem.fit(formula), problem.fit(formula, offset=offset)
    assert moved.neg_log_likelihood == pytest.approx(plain.neg_log_likelihood, abs=0.02)


def test_averages_are_finite(problem, results):
    points = np.linspace(0.1, 8, 20)
    band = results.predict(points)
    assert np.isfinite([band.mean, band.lower, band.upper, band.std]).all() and (band.lower <= band.upper).all()
    assert np.isfinite(results.derived(lambda f: f(problem.x), draws=500)).all()
