"""Rankings, fits and errors on problems that are awkward in their spelling, units, offset or sampling."""

import math
import warnings
from contextlib import suppress

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import bayes_esr as esr
from bayes_esr.expressions import Domain, evaluate, parameter_names, parse, resolve_operators
from bayes_esr.expressions.normal_form import normal_form, total
from bayes_esr.expressions.overflow import is_right_to_rounding
from bayes_esr.fitting import restarts
from bayes_esr.library import load_library
from bayes_esr.searching.refining import Proposal, refine

pytestmark = pytest.mark.filterwarnings("error:.*(fits badly|did not converge)")
X = np.linspace(1, 10, 30)
DAY = 86400


def noise(size=30, seed=0):
    return np.random.default_rng(seed).standard_normal(size)


def search(likelihood, max_complexity, operators="core", **options):
    return esr.search(likelihood, operators, max_complexity, progress=False, **options)


def chi_squared(model, x, y, sigma):
    return np.sum((model.predict(x) - y) ** 2 / sigma**2)


@pytest.fixture(scope="module")
def steep_line():
    return search(esr.Gaussian(X, 300 + 200 * X + 10 * noise(), 10), 7, "exp_log")


@pytest.mark.parametrize("criterion", ["mdl", "laplace"])
def test_a_line_wins_in_its_plain_spelling(steep_line, criterion):
    results = steep_line.rerank(criterion=criterion)
    assert results.best.complexity == 5 and results.find("a0 + a1*x").rank == 1
    np.testing.assert_allclose(results.best.predict(X), np.polyval(np.polyfit(X, results.likelihood.y, 1), X))
    table = results.to_dataframe()
    assert np.isfinite(table.query("status != 'undefined'")["score"]).all()
    assert table["probability"].sum() == pytest.approx(1)


FAMILIES = {
    "proportional": (lambda x: 3 * x, ["a*x", "x/a", "exp(a)*x", "log(a)*x", "sqrt(a*x*x)", "a*x + x", "log(a**x)"]),
    "line": (lambda x: 30 + 5 * x, ["a + b*x", "b*(x + a)", "log(a*b**x)", "c*(a*x + 1 - a)"]),
    "power": (lambda x: 2 * x**1.7, ["a*x**b", "(a*x)**b", "exp(a + b*log(x))", "a*x*x**b", "a/x**(1/b)"]),
    "decay": (lambda x: 90 * np.exp(-x / 4), ["a*b**x", "a*exp(-x/b)", "exp(a + b*x)", "b**(x + a)", "a*inv(b**x)"]),
    "logarithm": (lambda x: 20 + 9 * np.log(x), ["a + b*log(x)", "b*log(a*x)", "log(a*x**b)", "a + b*log10(x/3)"]),
}


@pytest.mark.parametrize("criterion", ["mdl", "laplace"])
@pytest.mark.parametrize("name", FAMILIES)
def test_spellings_of_one_family_differ_only_by_their_function_cost(name, criterion):
    law, spellings = FAMILIES[name]
    likelihood = esr.Gaussian(X, law(X) + 0.3 * noise(), 0.3)
    models = [
        esr.fit(each, likelihood, criterion=criterion, operators=["exp", "log", "log10", "sqrt"]) for each in spellings
    ]
    assert [m.score - m.function_cost for m in models] == pytest.approx(
        [models[0].score - models[0].function_cost] * len(models), abs=0.01
    )


@pytest.mark.parametrize("criterion", ["mdl", "laplace"])
@pytest.mark.parametrize(("name", "formula"), [("power", "a*x**b"), ("decay", "a*b**x"), ("logarithm", "a + b*log(x)")])
def test_a_family_that_absorbs_units_keeps_its_score(name, formula, criterion):
    y, scores = FAMILIES[name][0](X) + 3 * noise(), []
    for x_unit, y_unit in ((1, 1), (DAY, 1e-9), (1e20 if name != "decay" else 0.01, 1e12)):
        model = esr.fit(formula, esr.Gaussian(X * x_unit, y * y_unit, 3 * y_unit), criterion=criterion)
        scores.append(model.score - len(X) * math.log(y_unit))
    assert scores == pytest.approx([scores[0]] * 3, abs=0.01)


def test_description_length_is_the_determinant_of_a_linear_model():
    model = esr.fit("a + b*x", esr.Gaussian(X, 30 + 5 * X, 0.3))
    design = np.vander(X, 2, increasing=True) * [30, 5] / 0.3
    assert model.parameter_cost == pytest.approx(np.linalg.slogdet(4 * design.T @ design / 12)[1] / 2)


def test_a_huge_parameter_hides_no_digits_in_a_logarithm():
    assert search(esr.Gaussian(X, 700 + 3 * noise(), 3), 7, "exp_log").best.formula == "a0"


@pytest.mark.parametrize(("operators", "low"), [("extended", 0.5), ("exp_log,sin,abs,tanh", -2)])
def test_the_normal_form_has_the_values_of_its_tree(operators, low):
    random, x = np.random.default_rng(0), np.linspace(low, 3, 7) + 0.1
    library = load_library(resolve_operators(operators), 7, Domain.of(("x",), x[:, None]))
    agreeing = []
    for codes in library.codes(random.choice(len(library.forms), 1500)):
        tree = library.alphabet.tree(codes)
        values = {name: np.float64(random.normal()) for name in parameter_names(tree)}
        expected = evaluate(tree, {"x": x} | values)
        if (np.abs(expected) < 1e6).all() and is_right_to_rounding(tree, {"x": x} | values):
            with np.errstate(all="ignore"), suppress(ArithmeticError):
                agreeing.append(np.allclose(np.abs(total(normal_form(tree, values, {"x": x}))), np.abs(expected)))
    assert len(agreeing) > 1000 and np.mean(agreeing) > 0.97  # the others lose the sign under a root or a logarithm


def test_a_redundant_sum_has_one_score():
    likelihood = esr.Gaussian(X, 300 + 200 * X + 10 * noise(), 10)
    costs = [esr.fit("a0 + a1*x + a2", likelihood, seed=seed).parameter_cost for seed in range(4)]
    assert costs == pytest.approx([esr.fit("a0 + a1*x", likelihood).parameter_cost + math.log(2)] * 4)


def test_a_constant_is_written_as_a_number():
    results = search(esr.Gaussian({"a": X}, -1 + 0.1 * noise(), 0.1), 7)
    for each in (results, results.rerank(criterion="laplace")):
        assert each.best.formula == "-1" and each.best.probability > 0.9
        assert (each.find("-1").rank, each.find("a/a").formula) == (1, "1")
    assert results.best.score == pytest.approx(esr.fit("-1", results.likelihood).score)


def test_a_decay_wins_in_days_and_in_seconds():
    t = np.linspace(0.5, 30, 30)
    y = 100 * np.exp(-t / 8) + 2 * noise()
    days, seconds = (search(esr.Gaussian(t * unit, y, 2), 7).find("a0*a1**x") for unit in (1, DAY))
    assert (days.rank, seconds.rank) == (1, 1) and seconds.score == pytest.approx(days.score, abs=0.01)


@pytest.mark.parametrize("first", [1, 1e6])
def test_growth_over_calendar_years_wins(first):
    years = np.arange(1991.0, 2021)
    law = first * 2 ** ((years - 1991) / 2)
    results = search(esr.Gaussian(years, law * (1 + 0.05 * noise()), 0.05 * law), 7)
    assert results.find("a0*a1**x").rank == 1
    np.testing.assert_allclose(results.best.predict(years), law, rtol=0.05)


@pytest.mark.parametrize("criterion", ["mdl", "esr"])
def test_no_slope_is_lost_beside_a_huge_subtree(criterion):
    years = np.arange(1991.0, 2021)
    likelihood = esr.Gaussian(years, 100 * np.exp((1991 - years) / 4) + noise(), 1)
    inverse, quotient = (esr.fit(each, likelihood, criterion=criterion) for each in ("a0*inv(a1**x)", "a0/a1**x"))
    assert inverse.score - inverse.function_cost == pytest.approx(quotient.score - quotient.function_cost, abs=1e-3)


def test_overflow_never_improves_a_score():
    likelihood = esr.astro.union3()
    results, plain = search(likelihood, 5), esr.fit("x**a0", likelihood)
    for row in (results.find("abs(a0*x)**a1"), esr.fit("abs(a0*x)**a1", likelihood)):
        assert row.neg_log_likelihood > plain.neg_log_likelihood - 1e-6 and row.score > plain.score


def test_a_free_amplitude_does_not_drift_to_where_slopes_overflow():
    likelihood = esr.Gaussian(X, 2**1.7 + 0.1 * noise(), 0.1, predict=lambda f: f(2 * X) / f(X))
    best, redundant = search(likelihood, 5).best, esr.fit("a0*x**a1", likelihood, start=[1, 1.7])
    assert best.formula == "x**a0" and best.errors["a0"] == pytest.approx(
        0.1 / 30**0.5 / 2**1.7 / math.log(2), rel=0.02
    )
    assert redundant.errors["a1"] == pytest.approx(best.errors["a0"], rel=1e-3)


def test_underflow_counts_only_where_it_is_right():
    x = np.geomspace(0.1, 2000, 30)
    with np.errstate(over="ignore"):
        tail = esr.Gaussian(x, 2 * x**3 / np.expm1(x), 0.01)
    assert esr.fit("a*x**3/(exp(x) - 1)", tail).parameters["a"] == pytest.approx(2)
    assert esr.fit("a*exp(-x)**0.001", tail, start=[1]).status == "undefined"


def test_a_narrow_feature_in_large_data_wins():
    x = np.linspace(1, 5, 4000)
    likelihood = esr.Gaussian(x, 1e-4 / ((x - 3.21) ** 2 + 1e-4) + 0.1 * noise(4000), 0.1)
    results = search(likelihood, 8, "+ - * / abs square inv", snap=False)
    assert results.find("a0/(square(x - a1) + a2)").formula == results.best.formula
    assert results.best.predict([3.21, 3.22]) == pytest.approx([1, 0.5], abs=0.1)


@pytest.mark.parametrize("criterion", ["mdl", "laplace", "fbf"])
def test_an_interpolant_cannot_win(criterion):
    likelihood = esr.Gaussian([1, 2, 4], [2.1, 3.7, 8.6])
    results = search(likelihood, 7, criterion=criterion)
    assert results.probability(lambda model: len(model.parameters) >= 3) == 0
    with pytest.warns(UserWarning, match="no degree of freedom"):
        assert esr.fit("a + b*x**c", likelihood, criterion=criterion).status == "undefined"


def test_the_fractional_bayes_factor_needs_the_number_of_measurements():
    def log_prob(f):
        return dist.Normal(f(X), 0.1).log_prob(2 * X).sum()

    with pytest.raises(ValueError, match="n_data"):
        esr.fit("a*x", esr.Custom(log_prob, X[[0, -1]]), criterion="fbf")
    stated = esr.fit("a*x", esr.Custom(log_prob, X[[0, -1]], n_data=30), criterion="fbf")
    assert stated.parameter_cost == pytest.approx(math.log(30) / 4)


def test_an_exponent_is_snapped_only_if_the_data_single_it_out():
    x = np.linspace(1, 1.5, 30)
    vague, sharp = (search(esr.Gaussian(x, 7 * x**n, error * x**n), 5) for n, error in ((-5.39, 0.7), (-5.5, 0.02)))
    assert vague.find("a0*x**a1").errors["a1"] == pytest.approx(0.15, rel=0.1)
    assert vague.probability(lambda model: model.origin == "snapped") < 0.01
    assert sharp.best.formula == "a0*x**(-11/2)"


def periodic_cases():
    times = np.sort(np.random.default_rng(1).uniform(0, 1000, 300))
    yield "sin(a0*x)", np.linspace(0, 100, 300), 1.759, lambda x, w: np.sin(w * x), 4
    yield "x*sin(a0*x)", np.linspace(0, 1.03, 2000), 61, lambda x, w: x * np.sin(w * x), 6
    yield "sin(a0*x)", times, 2 * np.pi / 5.37, lambda x, w: np.sin(w * x), 5
    yield "a1*sin(a0*x)", np.arange(60.0), 0.9, lambda x, w: 2 * np.sin(w * x), 6


@pytest.mark.parametrize(("formula", "x", "frequency", "law", "size"), list(periodic_cases()))
def test_a_frequency_is_found_without_a_start(formula, x, frequency, law, size):
    likelihood = esr.Gaussian(x, law(x, frequency) + 0.05 * noise(len(x)), 0.05)
    assert esr.fit(formula, likelihood).parameters["a0"] == pytest.approx(frequency, rel=1e-3)
    between = x[:-1] + np.diff(x) / 3  # where an alias would differ
    np.testing.assert_allclose(
        search(likelihood, size, "oscillatory").best.predict(between), law(between, frequency), atol=0.1
    )


def test_a_phase_lies_within_a_turn_and_costs_the_same_anywhere():
    x, costs = np.linspace(0, 40, 60), []
    for phase in (0.7, -3.0, 0.01):
        model = esr.fit("A*sin(w*x + p) + c", esr.Gaussian(x, 2 * np.sin(1.3 * x + phase) + 1, 0.05))
        assert model.parameters == pytest.approx({"A": 2, "w": 1.3, "p": phase, "c": 1}, abs=1e-4)
        costs.append(model.parameter_cost)
    assert costs == pytest.approx([costs[0]] * 3, abs=0.1)


def test_a_phase_of_many_turns_is_reduced():
    x = np.linspace(0, 40, 60)
    analysis = esr.fit("sin(w*x + p)", esr.Gaussian(x, np.sin(1.3 * x + 0.7), 0.05)).analysis
    (optimum,) = refine([Proposal(parse("sin(w*x + p)"), np.array([1.3, 0.7 + 2e13 * np.pi]))], analysis)
    assert optimum.theta == pytest.approx([1.3, 0.7], abs=1e-4)


def test_a_period_in_julian_dates_under_a_plug_in():
    t = 2460000 + np.sort(np.random.default_rng(2).uniform(0, 400, 60))
    y = 12 + 0.3 * np.sin(2 * np.pi * (t - 2460001) / 3.217) + 0.03 * noise(60)
    likelihood = esr.Custom(lambda f: dist.StudentT(4, f(t), 0.03).log_prob(y).sum(), t)
    fitted = esr.fit("m + A*sin(2*pi*(x - epoch)/P)", likelihood).parameters
    assert (fitted["P"], fitted["A"]) == pytest.approx((3.217, 0.3), abs=0.02) and abs(fitted["epoch"] - t[0]) < 2


@pytest.mark.parametrize("criterion", ["mdl", "laplace"])
@pytest.mark.parametrize(("formula", "degree", "days"), [("a0 + a1*x", 1, 0.3), ("a0 + a1*x + a2*x*x", 2, 30)])
def test_polynomials_in_julian_dates_match_a_centred_fit(formula, degree, days, criterion):
    t = np.linspace(-0.5, 0.5, 30) * days
    y = 15 + np.polyval([2, 1, 0][-degree - 1 :], t / days) + 0.03 * noise()
    coefficients, covariance = np.polyfit(t, y, degree, w=np.full(30, 1 / 0.03), cov="unscaled")
    model = esr.fit(formula, esr.Gaussian(2460000 + t, y, 0.03), criterion=criterion)
    assert model.status == "ok"
    assert model.parameters[f"a{degree}"] == pytest.approx(coefficients[0], rel=1e-3)
    assert model.errors[f"a{degree}"] == pytest.approx(np.sqrt(covariance[0, 0]), rel=1e-3)
    assert chi_squared(model, 2460000 + t, y, 0.03) == pytest.approx(
        np.sum((np.polyval(coefficients, t) - y) ** 2) / 0.03**2, abs=0.02
    )
    assert abs(model.score - esr.fit(formula, esr.Gaussian(t, y, 0.03), criterion=criterion).score) < 4 * degree + 2


def test_a_search_finds_a_line_in_julian_dates():
    t = 2460000 + np.linspace(0, 0.3, 30)
    results = search(esr.Gaussian(t, 1 + 9 * (t - t[0]) + 0.05 * noise(), 0.05), 7)
    assert results.find("a0 + a1*x").score < results.best.score + 0.01  # a0 + a1/x is the same line here


def test_fit_says_when_it_fits_badly():
    with pytest.warns(UserWarning, match="fits badly"):
        model = esr.fit("a*x", esr.Gaussian(X, X**2, 0.1))
    assert model.goodness.chi_squared == pytest.approx(chi_squared(model, X, X**2, 0.1))


def test_fit_says_when_it_ran_out_of_steps(monkeypatch):
    monkeypatch.setattr(restarts, "_THOROUGH_STEPS", 3)
    with pytest.warns(UserWarning, match="did not converge"):
        assert not esr.fit("a*x**b", esr.Gaussian(X, X**2 + noise()), start=[50, -1]).converged


def test_a_kernel_that_disagrees_with_the_plain_likelihood_is_not_believed():
    class Mispadded(esr.Gaussian):
        def padded(self):
            return esr.Gaussian(self.x, self.y, 2.0)

    y = 2 * X + noise()
    best = search(Mispadded(X, y, 1), 3, snap=False).best
    assert best.neg_log_likelihood == pytest.approx(chi_squared(best, X, y, 1) / 2 + 15 * math.log(2 * math.pi))
    assert not best.converged


def test_a_redundant_amplitude_leaves_the_errors_of_a_shape_alone():
    bao = esr.astro.desi_bao()
    for formula in (esr.astro.LCDM, esr.astro.LCDM_SHAPE):
        assert esr.fit(formula, bao).derived(esr.astro.Om(1.0)).std() == pytest.approx(0.0086, rel=0.05)


def test_the_default_prior_does_not_cut_a_posterior_that_spans_decades():
    x = 1e20 * X
    model = esr.fit("a*x**b", esr.Gaussian(x, X**1.5 * (1 + 0.2 * noise()), 0.2 * X**1.5), criterion="laplace")
    assert model.errors["a"] > 2 * model.parameters["a"]
    assert float(model.posterior(draws=500).posterior["b"].std()) == pytest.approx(model.errors["b"], rel=0.1)
    assert model.evidence(runs=2).log_z == pytest.approx(model.function_cost - model.score, abs=0.4)


def test_the_luminosity_function_under_laplace(data_folder):
    x, y, sigma, _ = np.loadtxt(data_folder / "other/luminosity_function.txt").T
    likelihood = esr.Gaussian(x, y, sigma, predict=lambda f: jnp.log10(f(x)))
    results = search(likelihood, 8, criterion="laplace")
    best = results.best
    assert best.status == "ok" and best.parameter_cost > 0
    assert best.neg_log_likelihood < results.rerank(criterion="mdl").best.neg_log_likelihood + 5
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # ArviZ's
        samples = best.posterior().posterior
    for name, value in best.parameters.items():
        spread = (
            np.log(np.abs(samples[name])).std() * abs(value)
            if best.errors[name] > abs(value) / 3
            else samples[name].std()
        )
        assert float(spread) == pytest.approx(best.errors[name], rel=0.2)
