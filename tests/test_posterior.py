"""NUTS, and answers over all functions, against closed forms."""

import subprocess
import sys

import arviz as az
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bayes_esr as esr
from bayes_esr.inference import derived, predict

U = np.linspace(1, 3, 40)
Y = 2 * U + 3 / U + 0.07 * np.random.default_rng(0).standard_normal(40)
FORMULA = "a0*x + a1/x"


@pytest.fixture(scope="module")
def extreme():
    """Parameters of 2e-23 and 3e23, and a scatter whose best value is 0."""
    return esr.Gaussian(1e23 * U, Y, 0.1, scatter=True)


@pytest.fixture(scope="module")
def samples(extreme):
    return esr.fit(FORMULA, extreme, start=[1e-23, 1e23]).posterior()


def test_nuts_matches_the_closed_form_at_any_scale(samples):
    design, scatter = np.stack([U, 1 / U], axis=1), np.linspace(0, 0.2, 2001)
    best, [misfit], *_ = np.linalg.lstsq(design, Y)
    variance = 0.1**2 + scatter**2
    weights = variance ** (-(len(Y) - 2) / 2) * np.exp(-misfit / variance / 2)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * np.average(variance, weights=weights))
    for name, unit, mean, error in zip(("a0", "a1"), (1e-23, 1e23), best, errors):
        draws = samples.posterior[name].values / unit
        assert draws.shape == (4, 1000)
        assert draws.mean() == pytest.approx(mean, abs=0.1 * error)
        assert draws.std() == pytest.approx(error, rel=0.06)
    assert samples.posterior["scatter"].values.mean() == pytest.approx(np.average(scatter, weights=weights), rel=0.08)


def test_arviz_reads_the_samples(samples):
    summary = az.summary(samples, round_to="none")
    assert list(summary.index) == ["a0", "a1", "scatter"]
    assert (summary.r_hat < 1.02).all() and (summary.ess_bulk > 400).all()
    assert samples.sample_stats["diverging"].values.mean() < 0.01
    a0, a1, scatter = (samples.posterior[name].values[2, 7] for name in summary.index)
    expected = stats.norm.logpdf(Y, a0 * 1e23 * U + a1 / 1e23 / U, np.hypot(0.1, scatter))
    assert samples.log_likelihood["data"].values[2, 7] == pytest.approx(expected)
    assert (az.loo(samples, pointwise=True).pareto_k.values < 0.7).all()


def test_mirror_modes_that_touch_are_folded_into_one(extreme):
    model = esr.fit("2e-23*x + 3e23/x - a0*a0", extreme, start=[0.1])
    samples = model.posterior(pointwise=False)
    assert len(np.unique(np.sign(samples.posterior["a0"].values))) == 1
    assert (az.summary(samples, round_to="none").r_hat < 1.05).all()


def test_samples_that_cannot_be_trusted_come_with_a_warning(extreme):
    with pytest.warns(UserWarning, match="cannot be trusted"):
        esr.fit("a0*a1*x", extreme, start=[1e-23, 1]).posterior(draws=4, pointwise=False)


def test_derived_by_nuts_agrees_with_the_posterior(extreme, samples):
    draws = esr.fit(FORMULA, extreme, start=[1e-23, 1e23]).derived(lambda f: f(1e23), method="nuts")
    expected = samples.posterior["a0"].values * 1e23 + samples.posterior["a1"].values / 1e23
    assert draws.mean() == pytest.approx(expected.mean(), abs=0.1 * expected.std())
    assert draws.std() == pytest.approx(expected.std(), rel=0.08)


def test_the_band_of_a_line_is_the_textbook_one(line):
    model, x = esr.fit("a0 + a1*x", line, start=[0, 1]), np.linspace(-2, 9, 700)
    band = predict([model.candidate], np.ones(1), model.domain, None, x)
    error = 0.5 * np.sqrt(1 / 5 + (x - 3) ** 2 / 10)
    assert band.mean == pytest.approx(1 + 2 * x, abs=1e-4)
    assert band.std == pytest.approx(error)
    assert np.array([band.lower, band.upper]) == pytest.approx(
        np.array(stats.norm.interval(0.9, 1 + 2 * x, error)), abs=1e-4
    )


def test_the_band_is_that_of_the_mixture(line):
    models = [esr.fit(formula, line, start=[1]) for formula in ("a0*x", "a0/x")]
    mixture = ([model.candidate for model in models], np.array([0.7, 0.3]), models[0].domain, None)
    parts = [stats.norm(m.parameters["a0"] * k, m.errors["a0"] * k) for m, k in zip(models, (2, 0.5))]
    band = predict(*mixture, [2.0, 0.0], level=0.8)
    for edge, share in ((band.lower[0], 0.1), (band.upper[0], 0.9)):
        assert 0.7 * parts[0].cdf(edge) + 0.3 * parts[1].cdf(edge) == pytest.approx(share, abs=1e-4)
    assert band.mean == pytest.approx([0.7 * parts[0].mean() + 0.3 * parts[1].mean(), 0])  # a0/0 is left out
    draws = derived(*mixture, lambda f: f(2.0))
    assert stats.kstest(draws, lambda v: 0.7 * parts[0].cdf(v) + 0.3 * parts[1].cdf(v)).pvalue > 0.01


def test_results_average_over_all_functions(quad_results):
    x = np.array([1.0, 2.0, 3.0])
    band, draws = quad_results.predict(x), quad_results.derived(lambda f: jnp.stack([f(x), f.derivative(x)]))
    assert draws.shape == (4000, 2, 3)
    by_score = quad_results.predict(x, weights="score").mean
    assert by_score == pytest.approx(sum(m.probability * m.predict(x) for m in quad_results[:10]), rel=1e-4)
    assert draws.mean(axis=0) == pytest.approx(np.array([3 * x**2, 6 * x]), rel=0.01)
    assert ((band.lower <= draws[:, 0]) & (draws[:, 0] <= band.upper)).mean(axis=0) == pytest.approx(0.9, abs=0.02)


def test_derived_takes_plain_numpy_too(line):
    model = esr.fit("a0 + a1*x", line, start=[0, 1])
    plain = model.derived(lambda f: np.sqrt(float(f(3.0))), draws=50)
    assert plain == pytest.approx(model.derived(lambda f: jnp.sqrt(f(3.0)), draws=50), rel=1e-12)


def test_bad_requests_are_refused(line, quad_results):
    with pytest.raises(ValueError, match="level"):
        quad_results.predict([1.0], level=90)
    with pytest.raises(ValueError, match="function of f"):
        quad_results.derived("H0")
    with pytest.raises(ValueError, match="nothing to sample"):
        esr.fit("2*x", line, start=[]).posterior()
    with pytest.raises(ValueError, match="undefined"):
        esr.fit("a0/(x - 1)", line, start=[1]).posterior()


def test_the_samplers_load_only_when_called_for():
    heavy = {"numpyro", "blackjax", "arviz", "pandas"}
    code = f"import sys, bayes_esr.inference; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
