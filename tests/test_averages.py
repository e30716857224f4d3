"""Averages over functions cover the truth, are of the shape where the data fix no more, and are finite."""

import json
import zipfile
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from matplotlib.figure import Figure
from scipy import stats

import bayes_esr as esr
from bayes_esr.display.digits import shown_parameters
from bayes_esr.expressions import parse
from bayes_esr.inference import derived, predict
from bayes_esr.inference.mixtures import summarise
from bayes_esr.inference.shapes import from_likelihood
from bayes_esr.inference.weights import function_weights, representatives

X = np.linspace(1, 3, 40)
NOISE = np.random.default_rng(1).standard_normal(40)


def searched(likelihood, complexity=5):
    return esr.search(likelihood, max_complexity=complexity, progress=False)


def mixture(models, weights):
    return [model.candidate for model in models], np.array(weights), models[0].domain, None


def test_the_weights_are_the_documented_ones(chronometer_results):
    models = list(chronometer_results)
    extra = np.array([m.function_cost + m.parameter_cost if m.probability else 0 for m in models])
    tempered = [m.probability for m in models] * np.exp(np.clip(2 / 3 * (extra - extra[0]), -6, 6))
    is_long = [m.complexity > 5 for m in models]
    for name, weights in (("tempered", tempered), ("score", [m.probability for m in models])):
        found = chronometer_results.probability(lambda m: m.complexity > 5, weights=name)
        assert found == pytest.approx(np.average(is_long, weights=weights), abs=1e-3)
        mean = np.average([m.predict(2.0) for m, w in zip(models, weights) if w], weights=[w for w in weights if w])
        assert chronometer_results.predict(2.0, weights=name).mean == pytest.approx(mean, rel=1e-3)
    with pytest.raises(ValueError, match='"tempered" or "score"'):
        chronometer_results.predict(2.0, weights="flat")


def test_bands_hold_the_truth_about_as_often_as_they_say():
    true, held = 0.5 + 2 * X, []
    for seed in range(24):
        band = searched(esr.Gaussian(X, true + 0.5 * np.random.default_rng(seed).standard_normal(40), 0.5)).predict(X)
        held.append((band.lower <= true) & (true <= band.upper))
    assert np.mean(held, axis=0).min() >= 0.8 and np.mean(held) < 0.99


def test_a_truth_that_a_simpler_function_mimics_is_inside_the_band(chronometers):
    """a0*x*x wins on the expected data of LCDM, and its H0 is far too low."""
    x = chronometers.x[:, 0]
    results = searched(esr.astro.hubble_rates(x - 1, 68.2 * np.sqrt(0.68 + 0.32 * x**3), chronometers.sigma), 7)
    tempered, score = (np.mean(results.derived(esr.astro.H0, weights=name) < 68.2) for name in ("tempered", "score"))
    assert results.best.formula == "a0*x*x"
    assert 0.2 < tempered < 0.8 and score > 0.9


def test_a_function_that_the_data_single_out_keeps_its_band(quad_results, quad_data):
    x, band = quad_data[0], quad_results.predict(quad_data[0])
    own = 2 * stats.norm.ppf(0.95) * 0.1 * x**2 / np.sqrt(np.sum(x**4))
    assert np.median((band.upper - band.lower) / own) < 1.3


@pytest.mark.parametrize("criterion", ["laplace", "fbf", "esr"])
def test_every_criterion_averages_alike_without_its_data(quad_results, criterion, tmp_path):
    results = quad_results.rerank(criterion=criterion)
    results.save(tmp_path / "saved.esr")
    band, loaded = results.predict(X), esr.load(tmp_path / "saved.esr").predict(X)
    assert band.mean == pytest.approx(3 * X**2, rel=0.01)
    assert np.array([loaded.lower, loaded.upper]) == pytest.approx(np.array([band.lower, band.upper]), rel=1e-9)


def test_a_few_rows_stand_for_a_long_tail(chronometer_results):
    weights = 1 / np.arange(1, 50_001)
    weights /= weights.sum()
    index, shares = representatives(weights, 500)
    assert len(set(index)) == len(index) == 500 and shares.sum() == pytest.approx(1)
    assert shares @ np.log1p(index) == pytest.approx(weights @ np.log1p(np.arange(50_000)), rel=1e-3)
    asked, sizes = [], chronometer_results.ranking.column("complexity")
    found = chronometer_results.probability(lambda m: asked.append(m) or m.complexity < 7, tolerance=0.02)
    assert len(asked) <= 50
    assert found == pytest.approx(function_weights(chronometer_results.ranking, "tempered") @ (sizes < 7), abs=0.1)


def ratios():
    return esr.Gaussian(X, 2**1.7 + 0.05 * NOISE, 0.05, predict=lambda f: f(2 * X) / f(X))


def with_amplitude(prior):
    return esr.Gaussian(X, 3 * X**1.7 + 0.1 * NOISE, 0.1, predict=lambda f, A: A * f(X), nuisance={"A": prior})


def slopes():
    return esr.Gaussian(X, 1.7 * X**0.7 + 0.05 * NOISE, 0.05, predict=lambda f: f.derivative(X))


SHAPES = {
    "ratios": (ratios, X**1.7),
    "amplitude": (lambda: with_amplitude(dist.LogUniform(1e-3, 1e3)), X**1.7),
    "slopes": (slopes, X**1.7 - 1),
}


def as_version_1(source, target):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        header = json.loads(old.read("header.json"))
        del header["normalisation"]
        new.writestr("header.json", json.dumps(header | {"version": 1}))
        for name in set(old.namelist()) - {"header.json"}:
            new.writestr(name, old.read(name))
    return target


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_is_averaged_as_a_shape(name, tmp_path):
    likelihood, shape = SHAPES[name][0](), SHAPES[name][1]
    results = searched(likelihood)
    band, draws = results.predict(X), results.derived(lambda f: f(X))
    assert band.mean == pytest.approx(shape, rel=0.02, abs=1e-9)
    assert band.std[0] < 1e-9 < band.std[-1] < 0.03 * shape[-1]
    assert draws.std(axis=0) == pytest.approx(band.std, rel=0.1, abs=1e-9)
    assert results.derived(lambda f: f.derivative(2.0)).mean() == pytest.approx(1.7 * 2**0.7, rel=0.02)

    results.save(tmp_path / "new.esr")
    old = as_version_1(tmp_path / "new.esr", tmp_path / "old.esr")
    esr.load(old).save(tmp_path / "again.esr")
    assert esr.load(tmp_path / "again.esr").saved.normalisation is None
    for loaded in (esr.load(tmp_path / "new.esr"), esr.load(old), esr.load(old, likelihood)):
        assert loaded.predict(X).mean == pytest.approx(band.mean)

    line = results.plot_band(ax=Figure()).lines[0]
    panel = likelihood.panels()[0]
    assert np.abs(np.interp(X, *line.get_data()) - panel.y).max() < 4 * panel.errors.max()
    assert results.plot_band(data=False, ax=Figure()).get_ylabel() in ("f / f(1)", "f − f(1)")


def normalisation_of(formula, likelihood, start):
    model = esr.fit(formula, likelihood, start=start)
    ranges = np.stack([likelihood.x.min(axis=0), likelihood.x.max(axis=0)], axis=1)
    return model, from_likelihood([model.candidate], model.analysis, ranges)


def test_errors_pass_through_the_normalisation():
    """The factor 2^p cancels with its error, and leaves the error of the exponent, which each ratio 2^p measures."""
    model, shape = normalisation_of("(x + x)**a0", ratios(), [1.7])
    power = np.log2(np.mean(2**1.7 + 0.05 * NOISE))
    error = 0.05 / np.sqrt(40) / (2**power * np.log(2))
    band = predict(*mixture([model], [1.0]), X, normalisation=shape)
    assert band.mean == pytest.approx(X**power, rel=1e-4)
    assert band.std == pytest.approx(X**power * np.log(X) * error, rel=1e-3, abs=1e-12)
    assert model.predict(1.0) == pytest.approx(2**power)
    huge = replace(model.candidate, tree=parse("1e250*(x + x)**a0")), model.candidate
    draws = derived(huge, np.array([0.5, 0.5]), model.domain, None, lambda f: f(3.0), normalisation=shape)
    assert (draws.mean(), draws.std()) == pytest.approx((band.mean[-1], band.std[-1]), rel=0.05)


def test_a_free_factor_and_constant_are_both_taken_out():
    def standardised(f):
        return (f(X) - f(X[0])) / (f(X[-1]) - f(X[0]))

    likelihood = esr.Gaussian(X, (X**1.7 - 1) / (3**1.7 - 1), 0.01, predict=standardised)
    model, shape = normalisation_of("5 - 7*x**a0", likelihood, [1.7])
    band = predict(*mixture([model], [1.0]), X, normalisation=shape)
    assert band.mean == pytest.approx((X**1.7 - 1) / (3**1.7 - 1), abs=2e-3)


@pytest.mark.parametrize("prior", [dist.Normal(1, 0.05), dist.Uniform(0.9, 1.1)])
def test_a_calibration_leaves_f_itself(prior):
    assert normalisation_of("a0*x**a1", with_amplitude(prior), [3, 1.7])[1] == (None, None)


def test_plain_data_leave_f_itself(quad_results, chronometer_results, tmp_path):
    for results in (quad_results, chronometer_results):
        results.save(tmp_path / "new.esr")
        assert results.normalisation == (None, None)
        assert esr.load(as_version_1(tmp_path / "new.esr", tmp_path / "old.esr")).normalisation == (None, None)


@pytest.mark.parametrize(
    ("formula", "x", "reference"), [("a0*x", 1000 * X, (2000,)), ("a0*(x - 1)", X, (2,))], ids=["far", "root"]
)
def test_the_reference_moves_where_1_will_not_do(formula, x, reference):
    shape = x / x[-1] if formula == "a0*x" else (x - 1) / 2
    likelihood = esr.Gaussian(x, shape, 0.01, predict=lambda f: f(x) / f(x[-1]))
    assert normalisation_of(formula, likelihood, [1])[1] == (None, reference)


@pytest.mark.filterwarnings("ignore:.*fits badly")
@pytest.mark.parametrize("weight", [9e-4, 4e-3, 0.015])
def test_light_rows_cannot_carry_off_an_average(line, weight):
    good, pole = esr.fit("a0 + a1*x", line, start=[0, 1]), esr.fit("a0/(x - 2.5)", line, start=[1])
    rows, weights, domain, _ = mixture([good, pole, good], [1 - weight, weight / 2, weight / 2])
    rows[2] = replace(good.candidate, axes=1e200 * good.candidate.axes)
    x = np.array([2.5 + 1e-13, 2.5])
    error = 0.5 * np.sqrt(1 / 5 + (x - 3) ** 2 / 10)
    band, draws = predict(rows, weights, domain, None, x), derived(rows, weights, domain, None, lambda f: f(x))
    slack = 1e-4 if weight < 1e-3 else 20 * weight
    assert band.mean == pytest.approx(1 + 2 * x, abs=slack * error[0])
    assert band.std == pytest.approx(error, rel=slack)
    assert band.upper == pytest.approx(1 + 2 * x + stats.norm.ppf(0.95) * error, abs=slack * error[0])
    assert draws.std(axis=0) == pytest.approx(error, rel=0.04)


@pytest.mark.filterwarnings("ignore:.*fits badly")
def test_a_result_is_undefined_only_where_every_function_is(line):
    models = [esr.fit(formula, line, start=[1]) for formula in ("a0/x", "a0*x + 1")]
    both = mixture(models, [1 - 1e-9, 1e-9])
    assert predict(*both, [0.0, 1.0]).mean == pytest.approx([1, models[0].parameters["a0"]])
    assert derived(*both, lambda f: f(0.0), draws=10) == pytest.approx(np.ones(10))
    assert np.isnan(predict(*mixture(models[:1], [1.0]), 0.0).mean)
    assert not np.isfinite(models[0].derived(lambda f: f(0.0), draws=10)).any()


@pytest.mark.parametrize("sqrt", [jnp.sqrt, np.sqrt])
def test_draws_under_a_square_root_follow_the_truncated_posterior(line, sqrt):
    draws = esr.fit("a0 + a1*x", line, start=[0, 1]).derived(lambda f: sqrt(f(-0.25)), draws=600)
    error = 0.5 * np.sqrt(1 / 5 + 3.25**2 / 10)
    assert stats.kstest(draws**2, stats.truncnorm(-0.5 / error, np.inf, 0.5, error).cdf).pvalue > 0.01


def test_the_ends_of_a_band_are_the_mixtures_quantiles():
    random = np.random.default_rng(0)
    values, weights = random.standard_cauchy((60, 50)), random.dirichlet(np.ones(60))
    errors = np.exp(3 * random.standard_normal((60, 50))) * (random.random((60, 1)) > 0.3)
    for end, share in zip(summarise(values, errors, weights, 0.9)[1:3], (0.05, 0.95)):
        below, above = (weights @ stats.norm.cdf(end + step, values, errors + 1e-99) for step in (-1e-3, 1e-3))
        assert (below < share + 1e-6).all() and (above > share - 1e-6).all()


@pytest.mark.parametrize(("formula", "days"), [("a0 + a1*x", 0.3), ("a0 + a1*x + a2*x*x", 30)])
def test_a_polynomial_in_julian_dates_has_the_band_of_a_centred_one(formula, days):
    t, degree = np.linspace(-days / 2, days / 2, 40), formula.count("+")
    y = 3 + t / days + (t / days) ** degree + 0.05 * NOISE
    model = esr.fit(formula, esr.Gaussian(2_460_000 + t, y, 0.05))
    best, covariance = np.polyfit(t, y, degree, w=np.full(40, 20), cov="unscaled")
    design = np.vander(t, degree + 1)
    error = np.sqrt(np.sum(design @ covariance * design, axis=1))
    band = predict(*mixture([model], [1.0]), 2_460_000 + t)
    assert band.mean == pytest.approx(design @ best, abs=0.1 * error.min())
    assert band.std == pytest.approx(error, rel=0.01)
    assert model.derived(lambda f: f(2_460_000 + t)).std(axis=0) == pytest.approx(error, rel=0.05)
    lower, upper = model.asymptotes(level=0.6827, draws=4000).lowest.limit_band
    assert (upper - lower) / 2 == pytest.approx(error[0], rel=0.08)
    shown = [np.longdouble(value) for value, _ in shown_parameters(model).values()]
    assert np.abs(np.polyval(shown[::-1], 2_460_000 + t) - band.mean).max() < 0.1 * error.min()


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_errors_survive_where_a_variance_leaves_float64(unit):
    model = esr.fit("a0*x", esr.Gaussian(unit * X, 2 * X, 0.1), start=[2 / unit])
    error = 0.1 / np.linalg.norm(X)
    assert predict(*mixture([model], [1.0]), unit).std == pytest.approx(error)
    assert model.derived(lambda f: f(unit)).std() == pytest.approx(error, rel=0.05)
    assert np.ptp(model.asymptotes(level=0.6827).lowest.limit_band) / 2 == pytest.approx(error, rel=0.15)


def test_distances_alone_give_the_expansion_rate_relative_to_todays():
    """The collaboration's fit has Omega_m = 0.2975."""
    results = searched(esr.astro.desi_bao())
    band = results.predict([1, 2])
    assert band.mean == pytest.approx([1, 0.7025 + 0.2975 * 8], rel=0.15)
    assert np.isfinite(results.derived(esr.astro.q0)).all()
