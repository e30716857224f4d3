"""Nested sampling against quadrature. One likelihood serves, since each compiles the sampler afresh."""

import importlib.util
import math

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer.util import log_density
from scipy import special, stats

import bayes_esr as esr
from bayes_esr.inference import Sampling, nested, verify
from bayes_esr.inference.density import Density

X = np.linspace(1, 3, 12)
Y = 2 * X + 0.3 * np.random.default_rng(0).standard_normal(12)


@pytest.fixture(scope="module")
def roots():
    """y = sqrt(f), which is undefined wherever f is negative."""
    return esr.Gaussian(X, Y, 0.3, predict=lambda f: jax.numpy.sqrt(f(X)))


def by_quadrature(model, curve):
    widths = [3 * max(abs(value), model.errors[name]) for name, value in model.parameters.items()]
    axes = [np.linspace(-2 * width, 2 * width, 20000 if len(widths) == 1 else 600) for width in widths]
    theta = np.meshgrid(*axes)
    with np.errstate(invalid="ignore"):
        heights = stats.norm.logpdf(Y, np.sqrt(curve(*(a[..., None] for a in theta))), 0.3).sum(axis=-1)
    heights += sum(stats.norm.logpdf(a, 0, width) for a, width in zip(theta, widths))
    return math.log(np.nansum(np.exp(heights)) * math.prod(axis[1] - axis[0] for axis in axes))


@pytest.mark.parametrize(
    ("formula", "start", "curve"),
    [
        ("a0*x*x", [4], lambda a: a * X**2),  # undefined on half of the prior
        ("a0*a0*x*x", [2], lambda a: a**2 * X**2),  # two mirror modes
        ("a0*x**a1", [4, 2], lambda a, b: a * X**b),
        ("abs(a0*x + a1)**2", [2, 0.1], lambda a, b: (a * X + b) ** 2),
    ],
)
def test_nested_sampling_matches_quadrature(roots, formula, start, curve):
    model = esr.fit(formula, roots, start=start)
    log_z, error = model.evidence()
    assert abs(log_z - by_quadrature(model, curve)) < 3 * error < 0.3


def test_the_stated_error_is_the_scatter_between_seeds(roots):
    model = esr.fit("a0*x*x", roots, start=[4])
    log_z, errors = np.array([model.evidence(runs=1, seed=seed) for seed in range(16)]).T
    assert 0.6 < log_z.std(ddof=1) / errors.mean() < 1.5
    assert model.evidence(runs=1, seed=3).log_z == log_z[3]


def test_a_function_without_parameters_has_its_likelihood_as_evidence(roots):
    evidence = esr.fit("4*x*x", roots, start=[]).evidence()
    assert evidence == pytest.approx((stats.norm.logpdf(Y, 2 * X, 0.3).sum(), 0))


def test_verify_flags_where_laplace_fails(roots):
    # The last has a second mode, at a0 = -2 - 1, that is no mirror image.
    formulas = {"a0*x*x": [4], "a0*a0*x*x": [2], "(a0 + 1)**2*x*x": [1]}
    models = [esr.fit(formula, roots, start=start, criterion="laplace") for formula, start in formulas.items()]
    table = verify([model.candidate for model in models], models[0].analysis, 0.25, Sampling())
    assert list(table.verdict) == ["agree", "agree", "disagree"]
    assert list(table.laplace_log_z) == pytest.approx([model.function_cost - model.score for model in models])
    assert list(table.difference) == pytest.approx(list(table.laplace_log_z - table.nested_log_z))
    unsure = verify([models[0].candidate], models[0].analysis, 0.01, Sampling())
    assert list(unsure.verdict) == ["inconclusive"]


def test_the_numpyro_model_has_the_samplers_default_prior(roots):
    model, normal = esr.fit("a0*a1**x", roots), np.array([0.3, -0.2, 0, 0])
    density = Density([model.candidate], model.analysis)
    member = density.members[0]
    with jax.enable_x64(True):
        theta, jacobian = density.values(member, normal)[:2], jax.jacfwd(density.values, 1)(member, normal)[:2, :2]
        joint = float(log_density(model.to_numpyro(), (), {}, dict(zip(model.parameters, theta)))[0])
    prior = stats.norm.logpdf(normal[:2]).sum() - np.linalg.slogdet(jacobian)[1]
    assert joint == pytest.approx(
        prior + stats.norm.logpdf(Y, np.sqrt(float(theta[0]) * float(theta[1]) ** X), 0.3).sum()
    )


def test_a_prior_beyond_single_precision_is_used_and_an_improper_one_refused(quad):
    wide, narrow = (
        esr.fit("a*x*x", quad, criterion="laplace", parameter_prior=dist.LogUniform(1 / a, a)) for a in (1e50, 1e5)
    )
    assert wide.score - narrow.score == pytest.approx(math.log(10), abs=0.01)
    with pytest.raises(ValueError, match="improper"):
        esr.fit("a*x*x", quad, criterion="laplace", parameter_prior=dist.ImproperUniform(dist.constraints.real, (), ()))


def test_the_numpyro_model_is_the_samplers_density(roots):
    model = esr.fit("a0*x**a1", roots, start=[4, 2], parameter_prior="as-written")
    theta, widths = np.array([3.5, 2.2]), 3 * np.array([*model.parameters.values()])
    likelihood = stats.norm.logpdf(Y, np.sqrt(3.5 * X**2.2), 0.3).sum()
    density = Density([model.candidate], model.analysis)
    with jax.enable_x64(True):
        joint = float(log_density(model.to_numpyro(), (), {}, dict(zip(model.parameters, theta)))[0])
        undefined = float(log_density(model.to_numpyro(), (), {}, {"a0": -1.0, "a1": 2.0})[0])
    position = np.r_[theta / widths, 0, 0]
    assert joint == pytest.approx(likelihood + stats.norm.logpdf(theta, 0, widths).sum())
    assert undefined == -math.inf
    assert density.run(Density.log_likelihood, (), density.members[0], position) == pytest.approx(likelihood)


@pytest.mark.parametrize("options", [{"sampler": "dynesty"}, {"live_points": 3}, {"runs": 0}, {"steps": 0}])
def test_bad_options_are_refused(roots, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        esr.fit("a0*x*x", roots, start=[4]).evidence(**options)


def test_numpyros_own_sampler(roots):
    model = esr.fit("a0*x*x", roots, start=[4])
    if importlib.util.find_spec("jaxns") is None:
        with pytest.raises(ValueError, match="numpyro-sampler"):
            model.evidence(sampler="numpyro")
    else:
        log_z, error = model.evidence(sampler="numpyro")
        assert abs(log_z - by_quadrature(model, lambda a: a * X**2)) < 3 * error < 0.6
    assert not jax.config.jax_enable_x64


def conjugate_log_z(model, design, y, sigma):
    """Of a linear model, by completing the square."""
    widths = np.array([3 * max(abs(value), model.errors[name]) for name, value in model.parameters.items()])
    scaled, target = design * widths / sigma, y / sigma
    precision, pull = scaled.T @ scaled + np.eye(len(widths)), scaled.T @ target
    gain = pull @ np.linalg.solve(precision, pull) - np.linalg.slogdet(precision)[1]
    return stats.norm.logpdf(y, 0, sigma).sum() + gain / 2


def test_large_data_are_explored_on_the_stand_in_and_corrected_on_every_row(monkeypatch):
    random = np.random.default_rng(1)
    x = random.uniform(1, 3, (3000, 2))
    y = x @ [2, -0.5] + 0.1 * random.standard_normal(3000)
    model = esr.fit("a0*x0 + a1*x1", esr.Gaussian(x, y), start=[2, -0.5])
    explored, run = [], nested.run
    monkeypatch.setattr(nested, "run", lambda density, *args: explored.append(type(density)) or run(density, *args))
    log_z, error = model.evidence()

    low, high = model.likelihood.nuisance["noise"].bounds
    logs = np.log(model.nuisance["noise"]) + np.linspace(-0.1, 0.1, 101)
    exact = special.logsumexp([conjugate_log_z(model, x, y, np.exp(u)) for u in logs], b=0.002 / (high - low))
    assert abs(log_z - exact) < 3 * error < 0.5
    assert explored and Density not in explored


def test_a_misleading_stand_in_does_not_bend_the_evidence():
    x = np.linspace(1, 3, 60)
    y = 2 * x + 0.3 * np.random.default_rng(2).standard_normal(60)
    likelihood = esr.Gaussian(x, y, 0.3)
    likelihood.stand_in = lambda: esr.Gaussian(x[:4], y[:4], 0.003)
    model = esr.fit("a0*x", likelihood, start=[2])
    log_z, error = model.evidence()
    assert abs(log_z - conjugate_log_z(model, x[:, None], y, 0.3)) < 3 * error < 0.3
