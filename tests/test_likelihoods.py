"""Each likelihood against an independent calculation."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from astropy.table import MaskedColumn, Table
from scipy import integrate, optimize, stats

import bayes_esr as esr
from bayes_esr.expressions import parse
from bayes_esr.likelihoods import Function

X = np.arange(1.0, 6)
Y = 1 + 2 * X
LINE = "a0 + a1*x"


def log_prob(likelihood, formula, nuisance=None, **parameters):
    f = Function.of(parse(formula, likelihood.variables), likelihood.variables, parameters)
    with jax.enable_x64(True):
        return float(likelihood.log_prob(f, **(nuisance or {})))


def correlated(rows, seed=0):
    random = np.random.default_rng(seed)
    x = np.sort(random.uniform(1, 3, rows))
    cov = 0.02 * np.exp(-np.abs(x[:, None] - x)) + np.diag(random.uniform(0.01, 0.03, rows))
    return x, random.multivariate_normal(1 + 2 * x, cov), cov


def values(model):
    return np.array(list(model.parameters.values()))


@pytest.mark.parametrize("rows", [12, 150], ids=["whole", "with a stand-in"])
def test_a_covariance_fit_is_generalised_least_squares(rows):
    x, y, cov = correlated(rows)
    design = np.stack([np.ones(rows), x], axis=1)
    expected_cov = np.linalg.inv(design.T @ np.linalg.solve(cov, design))
    expected = expected_cov @ design.T @ np.linalg.solve(cov, y)
    model = esr.fit(LINE, esr.Gaussian(x, y, cov=cov))
    np.testing.assert_allclose(values(model), expected, rtol=1e-6)
    np.testing.assert_allclose(model.covariance, expected_cov, rtol=1e-8)
    assert model.neg_log_likelihood == pytest.approx(-stats.multivariate_normal(design @ expected, cov).logpdf(y))


def test_scatter_adds_to_a_covariance():
    x, y, cov = correlated(12)
    ours = log_prob(esr.Gaussian(x, y, cov=cov, scatter=True), "1 + 2*x", {"scatter": 0.3})
    assert ours == pytest.approx(stats.multivariate_normal(1 + 2 * x, cov + 0.09 * np.eye(12)).logpdf(y))


def test_fitted_scatter_is_the_maximum_found_by_scipy(quad_data):
    x, y = quad_data
    sigma = np.linspace(0.01, 0.09, 40)
    best = optimize.minimize(
        lambda p: -stats.norm(p[0] * x**2, np.hypot(sigma, p[1])).logpdf(y).sum(),
        [3, 0.1],
        method="Nelder-Mead",
        tol=1e-10,
    )
    model = esr.fit("a0*x*x", esr.Gaussian(x, y, sigma, scatter=True), start=[2.0])
    assert model.neg_log_likelihood == pytest.approx(best.fun, abs=1e-5)
    assert model.nuisance["scatter"] == pytest.approx(abs(best.x[1]), rel=1e-2)


def test_errors_in_x_marginalise_the_true_x():
    x, y, sigma, x_sigma = np.array([1.0, 2.5]), np.array([3.4, 5.5]), 0.3, np.array([0.4, 0.2])
    nuisance = {"x_mean": 1.8, "x_width": 0.9, "scatter": 0.25}

    def density(true, i):
        of_y = stats.norm(1 + 2 * true, np.hypot(sigma, 0.25)).pdf(y[i])
        return of_y * stats.norm(true, x_sigma[i]).pdf(x[i]) * stats.norm(1.8, 0.9).pdf(true)

    expected = sum(np.log(integrate.quad(density, -3, 6, args=(i,), points=[x[i]])[0]) for i in range(2))
    assert log_prob(esr.Gaussian(x, y, sigma, x_sigma=x_sigma, scatter=True), "1 + 2*x", nuisance) == pytest.approx(
        expected
    )


def test_with_errors_in_x_the_slope_has_no_bias():
    random = np.random.default_rng(0)
    true = random.normal(3, 1, 20_000)
    x, y = true + 0.5 * random.standard_normal(len(true)), 1 + 2 * true + 0.3 * random.standard_normal(len(true))
    model = esr.fit(LINE, esr.Gaussian(x, y, 0.3, x_sigma=0.5), start=[0.5, 1])
    assert np.polyfit(x, y, 1)[0] < 1.7
    assert abs(model.parameters["a1"] - 2) < 3 * model.errors["a1"] < 0.03


def test_poisson_matches_scipy_and_its_closed_form_estimate():
    x, counts = np.arange(6.0), np.array([0, 0, 1, 3, 7, 12])
    model = esr.fit("a0*x*x", esr.Poisson(x, counts))
    best = counts.sum() / (x**2).sum()
    assert model.parameters["a0"] == pytest.approx(best, rel=1e-6)
    assert model.errors["a0"] == pytest.approx(best / np.sqrt(counts.sum()), rel=1e-5)
    assert model.neg_log_likelihood == pytest.approx(-stats.poisson(best * x**2).logpmf(counts).sum())
    assert np.isnan(log_prob(esr.Poisson(x, counts), "x - 1"))


def test_a_custom_student_t_finds_scipys_optimum_despite_an_outlier(quad_data):
    x, y = quad_data[0], quad_data[1] + 30 * (np.arange(40) == 7)
    likelihood = esr.Custom(
        lambda f, width: dist.StudentT(4, f(x), width).log_prob(y).sum(),
        x,
        nuisance={"width": dist.LogUniform(1e-3, 10)},
    )
    best = optimize.minimize(
        lambda p: -stats.t(4, p[0] * x ** p[1], abs(p[2])).logpdf(y).sum(), [3, 2, 0.1], method="Nelder-Mead", tol=1e-10
    )
    model = esr.fit("a0*x**a1", likelihood)
    assert model.neg_log_likelihood == pytest.approx(best.fun, abs=1e-6)
    np.testing.assert_allclose([*values(model), model.nuisance["width"]], np.abs(best.x), rtol=1e-4)


def test_a_joint_fit_shares_a_measured_nuisance_and_uses_derivatives():
    offset = {"offset": dist.Normal(0.5, 0.2)}
    heights = esr.Gaussian(X, X**2 + 1, 0.5, predict=lambda f, offset: f(X) + offset, nuisance=offset)
    slopes = esr.Gaussian(X, 2.2 * X, 0.5, predict=lambda f, offset: jax.vmap(jax.grad(f))(X) - offset, nuisance=offset)
    design = np.vstack([np.c_[X**2, np.ones(5)] / 0.5, np.c_[2 * X, -np.ones(5)] / 0.5, [0, 1 / 0.2]])
    expected = np.linalg.lstsq(design, np.r_[(X**2 + 1) / 0.5, 2.2 * X / 0.5, 0.5 / 0.2])[0]
    model = esr.fit("a0*x*x", heights + slopes, start=[2.0])
    np.testing.assert_allclose([model.parameters["a0"], model.nuisance["offset"]], expected, rtol=1e-5)
    assert model.errors["a0"] == pytest.approx(np.sqrt(np.linalg.inv(design.T @ design)[0, 0]))


def test_derivatives_of_any_order_and_variable():
    f = Function.of(parse("u**3*exp(v)", "uv"), "uv", {})
    with jax.enable_x64(True):
        assert f.derivative({"v": 0.5, "u": 2.0}, order=2, variable="u") == pytest.approx(12 * np.exp(0.5))


@pytest.mark.parametrize("variables", [1, 2])
@pytest.mark.parametrize("kind", ["error bars", "no error bars", "predict", "counts"])
def test_a_stand_in_ranks_smooth_functions_as_all_the_data_do(kind, variables):
    random = np.random.default_rng(0)
    x = dict(zip("uv", random.uniform(1, 3, (variables, 3000))))
    truth, noise = "u**2 + 1/v" if variables == 2 else "u**2", 0.1 * random.standard_normal(3000)
    y = x["u"] ** 2 + (1 / x["v"] if variables == 2 else 0)
    likelihood = {
        "error bars": lambda: esr.Gaussian(x, y + noise, 0.1),
        "no error bars": lambda: esr.Gaussian(x, y + noise),
        "predict": lambda: esr.Gaussian(x, np.log(y) + noise, 0.1, predict=lambda f: jnp.log(f(x))),
        "counts": lambda: esr.Poisson(x, random.poisson(10 * y), predict=lambda f: 10 * f(x)),
    }[kind]()
    small = likelihood.stand_in()
    assert len(small.x) <= 64
    whole, rough = (log_prob(each, truth) - log_prob(each, f"{truth} + exp(u)/30") for each in (likelihood, small))
    assert rough == pytest.approx(whole, rel=1e-4 if variables == 1 else 0.1)


def test_a_predict_that_treats_rows_differently_is_neither_binned_nor_padded():
    x = np.linspace(1, 2, 100)
    for predict in (lambda f: x * f(x), lambda f: jnp.cumsum(f(x)), lambda f: f(x) / f(1.0), lambda f: f.derivative(x)):
        likelihood = esr.Gaussian(x, x, 0.1, predict=predict)
        assert likelihood.stand_in() is None and likelihood.padded() is likelihood
    shifted = esr.Gaussian(x, x, 0.1, predict=lambda f, shift: f(x + shift), nuisance={"shift": dist.Uniform(-1, 1)})
    assert shifted.stand_in() is None


@pytest.mark.parametrize(
    "convert",
    [lambda a: a[:, None], list, lambda a: a.astype(np.int64), np.float32, pd.Series, lambda a: Table({"c": a})["c"]],
    ids=["column", "list", "int64", "float32", "pandas", "astropy"],
)
def test_every_kind_of_array_gives_the_same_line(convert):
    assert not jax.config.jax_enable_x64
    model = esr.fit(LINE, esr.Gaussian(convert(X), convert(Y), 0.5))
    np.testing.assert_allclose(values(model), [1, 2], rtol=1e-6)
    np.testing.assert_allclose(list(model.errors.values()), [0.5244, 0.1581], atol=1e-4)


def test_a_diagonal_covariance_equals_error_bars():
    nearly = 0.25 * np.eye(5) + 1e-9 * np.eye(5, k=1)
    for cov in (0.25 * np.eye(5), nearly):
        assert log_prob(esr.Gaussian(X, Y, cov=cov), "2*x") == pytest.approx(stats.norm(2 * X, 0.5).logpdf(Y).sum())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [1, 2, np.nan, 4, 5]}, "y is nan in row 2"),
        ({"x": [1, np.inf, 3, 4, 5]}, "x is inf in row 1"),
        ({"y": MaskedColumn(Y, mask=X == 4)}, "y is masked in row 3"),
        ({"y": list("abcde")}, "y must be an array of real numbers"),
        ({"y": Y * 1j}, "y must hold real numbers"),
        ({"y": Y[:4]}, "y must have 5 rows"),
        ({"x": [], "y": []}, "x has no rows"),
        ({"x": {"a0": X}}, "cannot be called 'a0'"),
        ({"x": {"exp": X}}, "cannot be called 'exp'"),
        ({"x": np.ones((5, 21))}, "20 variables"),
        ({"sigma": [1, 1, 0, 1, 1]}, "sigma must be positive, got 0 in row 2"),
        ({"sigma": -1}, "sigma must be positive"),
        ({"sigma": np.eye(5)}, "cov="),
        ({"cov": np.eye(4)}, r"cov must be \(5, 5\)"),
        ({"cov": np.eye(5) + 0.3 * np.eye(5, k=1)}, "not symmetric"),
        ({"cov": 2 * np.ones((5, 5)) - np.eye(5)}, "not positive definite"),
        ({"cov": np.eye(5), "sigma": 1}, "cannot be combined"),
        ({"nuisance": {"b": 3.0}, "predict": lambda f, b: f(X)}, "NumPyro distribution"),
    ],
)
def test_bad_arrays_are_refused_by_name_and_row(changes, message):
    with pytest.raises(ValueError, match=message):
        esr.Gaussian(**{"x": X, "y": Y} | changes)


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        (lambda: esr.Gaussian(X, Y, 1, predict=lambda f: np.sqrt(f(X))), "jax.numpy"),
        (lambda: esr.Gaussian(X, Y, 1, predict=lambda f: jnp.sqrt(f)), r"f\(x\)"),
        (lambda: esr.Gaussian(X, Y, 1, predict=lambda f: f(X[:3])), "one value a row"),
        (lambda: esr.Custom(lambda f: -((f(X) - Y) ** 2), X), r"\.sum\(\)"),
        (lambda: esr.Custom(lambda f: f(X).sum() if f(1.0) > 0 else 0.0, X), "jnp.where"),
        (lambda: esr.Custom(lambda f, width: f(X).sum(), X), "nuisances"),
        (lambda: esr.Custom(lambda f: jnp.zeros(()), X), "never calls f"),
        (lambda: esr.Poisson(X, Y / 2), "whole"),
        (lambda: esr.Gaussian(X, Y, 1) + esr.Gaussian({"z": X}, Y, 1), "same variables"),
        (lambda: (X, Y), "Expected a likelihood"),
    ],
)
def test_a_faulty_plug_in_fails_before_the_search_and_names_the_fix(likelihood, message):
    with pytest.raises(ValueError, match=message):
        esr.search(likelihood(), max_complexity=12)


def test_mock_data_scatter_about_the_model_with_the_given_covariance():
    x, y, cov = correlated(12)
    model = esr.fit(LINE, esr.Gaussian(x, y, cov=cov))
    mocks = np.array([model.simulate(seed).y for seed in range(400)]) - model.predict(x)
    whitened = np.linalg.solve(np.linalg.cholesky(cov), mocks.T)
    np.testing.assert_allclose(whitened @ whitened.T / 400, np.eye(12), atol=0.25)
    np.testing.assert_array_equal(model.likelihood.y, y)
