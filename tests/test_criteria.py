"""The criteria against closed forms and quadrature."""

import math

import jax.numpy as jnp
import mpmath
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import bayes_esr as esr
from bayes_esr.expressions import parse, resolve_operators
from bayes_esr.fitting.restarts import fit_from
from bayes_esr.scoring import CRITERIA, Analysis

CORE = resolve_operators("core")
BOX = dist.Uniform(0, 1e4)
POLYNOMIALS = ["a0 + 0*x", "a0 + a1*x", "a0 + a1*x + a2*x*x"]


def log_z(formula, likelihood, start, prior=None):
    model = esr.fit(formula, likelihood, start=start, criterion="laplace", parameter_prior=prior)
    return model.function_cost - model.score


def conjugate_log_z(design, y, sigma, widths):
    """Of a linear model under normal priors at zero, by Woodbury's identity."""
    basis, y = design * widths / sigma, y / sigma
    precision = basis.T @ basis + np.eye(len(widths))
    mean = np.linalg.solve(precision, basis.T @ y)
    misfit = np.sum((y - basis @ mean) ** 2) + mean @ mean
    return -(misfit + np.linalg.slogdet(precision)[1] + len(y) * math.log(2 * math.pi * sigma**2)) / 2


def default_widths(model):
    return 3 * np.maximum(np.abs([*model.parameters.values()]), [*model.errors.values()])


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_laplace_is_exact_for_linear_models(quad, quad_data, degree):
    x, y = quad_data
    model = esr.fit(POLYNOMIALS[degree], quad, start=np.ones(degree + 1), criterion="laplace")
    expected = conjugate_log_z(np.vander(x, degree + 1, increasing=True), y, 0.1, default_widths(model))
    assert model.function_cost - model.score == pytest.approx(expected, abs=1e-6)


def test_laplace_is_unchanged_by_units(quad, quad_data):
    x, y = quad_data
    scaled = esr.Gaussian(1e12 * x, 1e-20 * y, 1e-21)
    expected = log_z("a0 + a1*x*x", quad, [1, 1]) + len(x) * math.log(1e20)  # L is a density in y
    assert log_z("a0 + a1*x*x", scaled, [1e-20, 1e-44]) == pytest.approx(expected, abs=1e-6)


def test_mirror_modes_are_counted_under_a_prior_on_the_parameters_as_written(quad, quad_data):
    x, y = quad_data
    model = esr.fit("a0*a0*x*x", quad, start=[1], criterion="laplace", parameter_prior="as-written")
    grid = np.linspace(-2, 2, 40001)
    log_density = stats.norm.logpdf(y, grid[:, None] ** 2 * x**2, 0.1).sum(axis=1)
    exact = math.log(np.trapezoid(np.exp(log_density) * stats.norm.pdf(grid, 0, default_widths(model)), grid))
    assert model.function_cost - model.score == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize(
    ("formula", "start", "curve", "reach"),
    [
        ("a0*x*x", [3], lambda a, x: a * x**2, (2.9, 3.1)),
        ("a0*a0*x*x", [-1], lambda a, x: a**2 * x**2, (1.7, 1.8)),  # the fit's own mode is outside the prior
        ("3*x*x + a0", [0], lambda a, x: 3 * x**2 + a, (0, 0.2)),  # at the bound, or near it
        ("3*x*x - a0", [0], lambda a, x: 3 * x**2 - a, (0, 0.2)),
        ("3*x*x + 1 + a0", [0], lambda a, x: 3 * x**2 + 1 + a, (0, 0.01)),  # far outside
        ("3*x*x + 1e-9*a0", [1], lambda a, x: 3 * x**2 + 1e-9 * a, (0, 1e4)),  # not constrained
    ],
)
def test_a_bounded_prior_matches_quadrature(quad, quad_data, formula, start, curve, reach):
    x, y = quad_data
    grid = np.linspace(*reach, 20001)
    heights = stats.norm.logpdf(y, curve(grid[:, None], x), 0.1).sum(axis=1)
    exact = heights.max() + math.log(np.trapezoid(np.exp(heights - heights.max()), grid) / 1e4)
    assert log_z(formula, quad, start, BOX) == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("noise", [0, 0.1, 0.15, 0.5])
def test_a_scatter_is_integrated_at_near_and_far_from_its_bound(quad_data, noise):
    x = quad_data[0]
    y = 1 + 2 * x + noise * np.random.default_rng(1).standard_normal(len(x))
    likelihood = esr.Gaussian(x, y, 0.1, scatter=True)
    model = esr.fit("a0 + a1*x", likelihood, start=[1, 1], criterion="laplace")
    design, widest = np.vander(x, 2, increasing=True), likelihood.nuisance["scatter"].high
    total = integrate.quad(
        lambda s: math.exp(conjugate_log_z(design, y, math.hypot(0.1, s), default_widths(model))), 0, 2, epsabs=0
    )[0]
    assert model.function_cost - model.score == pytest.approx(math.log(total / widest), abs=0.1)


def test_fractional_bayes_factor(quad):
    model, b = esr.fit("a0 + a1*x*x", quad, start=[1, 1], criterion="fbf"), 40**-0.5
    assert model.score == pytest.approx((1 - b) * model.neg_log_likelihood - math.log(b) + model.function_cost)


# A function, and the same family of curves with one parameter more.
REDUNDANT = [
    ("a0*x*x", "a0*a1*x*x"),
    ("a0*x*x", "(a0 + a1)*x*x"),
    ("a0*x*x", "abs(a0)**a1*x*x"),
    ("a0*x*x", "a0*x*x + a1 - a1"),
    ("a0 + a1*x", "a0 + a1*(x + a2)"),
    ("a0 + a1*x", "a0*(a1 + a2*x)"),
    ("a0*x**a1", "a0*abs(a2*x)**a1"),
]
NUMBERS = st.builds(lambda sign, decade: sign * 10**decade, st.sampled_from([1, -1]), st.floats(-3, 3))


@settings(max_examples=40)
@given(st.sampled_from(REDUNDANT), st.lists(NUMBERS, min_size=3, max_size=3))
def test_no_redundant_parameter_improves_a_score(analyses, pair, start):
    """Wherever on its ridge the fit happens to stop, and even before the longer function's own cost."""
    lean, padded = (parse(formula, ("x",), CORE) for formula in pair)
    counts = [sum(f"a{i}" in formula for i in range(3)) for formula in pair]
    starts = [np.ones(counts[0]), np.array(start[: counts[1]])]
    optima = fit_from(analyses[0].fitter, [lean, padded], starts)
    for analysis in analyses:
        plain, redundant = analysis.score(optima)
        assert redundant.score > plain.score
        assert redundant.score - redundant.function_cost > plain.score - plain.function_cost - 1e-4


@pytest.fixture(scope="module")
def analyses(quad):
    return [Analysis(quad, CORE, name) for name in CRITERIA]


@pytest.mark.parametrize("criterion", ["laplace", "fbf"])
def test_rerank_equals_a_fresh_search(quad, criterion):
    reranked = esr.search(quad, max_complexity=6, progress=False).rerank(criterion=criterion)[:100]
    fresh = esr.search(quad, max_complexity=6, criterion=criterion, progress=False)[:100]
    assert len(fresh) == 100
    assert [model.formula for model in reranked] == [model.formula for model in fresh]
    assert [model.score for model in reranked] == pytest.approx([model.score for model in fresh])


def test_the_noise_at_its_floor_is_integrated_too():
    x = np.arange(1.0, 6)
    likelihood = esr.Gaussian(x, 1 + 2 * x)
    model, spec = esr.fit("a0 + a1*x", likelihood, start=[2, 1], criterion="laplace"), likelihood.nuisance["noise"]
    # With an exact fit, Z at a fixed noise falls as noise^-(5 - 2), and the prior is flat in its logarithm.
    at_floor = conjugate_log_z(np.vander(x, 2, increasing=True), 1 + 2 * x, spec.low, default_widths(model))
    exact = at_floor - math.log(3 * math.log(spec.high / spec.low))
    assert model.function_cost - model.score == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("base", [1e-3, 1e-160, 1e-240, 1e240])
def test_a_parameter_near_the_limits_of_floating_point_costs_what_it_should(base):
    x = np.linspace(1, 2, 12)
    y = np.exp(-x)
    rate = -1 / np.log(base)
    # y = base**(rate*(x + 0)): the slopes by the logarithm of the base and by the offset are known.
    model = esr.fit(
        f"a**({rate:.17g}*(x + b))", esr.Gaussian(x, y * np.exp(-0.5), 1e-6), start=[base, 0.5], criterion="esr"
    )
    slopes = y * np.exp(-0.5) * np.array([rate * (x + 0.5), 0.5 * np.ones(12)]) / 1e-6
    assert model.parameter_cost == pytest.approx(np.log(2 * np.sqrt((slopes**2).sum(axis=1) / 12)).sum(), abs=1e-6)


def test_a_root_of_zero_in_the_likelihood_neither_stops_the_fit_nor_makes_it_free():
    x = np.arange(5.0)
    model = esr.fit("a*x", esr.Gaussian(x, np.sqrt(4 * x), 0.1, predict=lambda f: jnp.sqrt(f(x))), start=[1])
    assert model.parameters["a"] == pytest.approx(4)
    assert model.errors["a"] == pytest.approx(0.4 / np.sqrt(x.sum()))


@pytest.mark.parametrize(
    ("formula", "start", "curve"),
    [
        ("log(log(a0**x)**a1)", [2.6e-55, 2.17], lambda a, b, x: b * mpmath.log(-x * mpmath.log(a))),
        ("log(log(a0**x)**a1)", [3.8e54, 2.17], lambda a, b, x: b * mpmath.log(x * mpmath.log(a))),
        ("x*log(log(a0)) + a1", [3e232, 1.5], lambda a, b, x: b + x * mpmath.log(mpmath.log(a))),
        ("log(a0/a1**x)", [2e170, 1e60], lambda a, b, x: mpmath.log(a) - x * mpmath.log(b)),
    ],
)
def test_errors_are_exact_where_a_square_would_overflow(formula, start, curve):
    x = np.linspace(0.3, 3, 30)
    y = np.array([float(curve(*start, each)) for each in x]) + 0.01 * np.random.default_rng(0).standard_normal(30)
    model = esr.fit(formula, esr.Gaussian(x, y, 0.01), start=start)
    theta = np.array(list(model.parameters.values()))

    def cost(u, v):
        return sum((curve(u * theta[0], v * theta[1], mpmath.mpf(a)) - b) ** 2 for a, b in zip(x, y)) / 2e-4

    with mpmath.workdps(40):
        hessian = np.array([[float(mpmath.diff(cost, (1, 1), (2 - i - j, i + j))) for i in (0, 1)] for j in (0, 1)])
    assert model.status == "ok"
    assert list(model.errors.values()) / theta == pytest.approx(np.sqrt(np.linalg.inv(hessian).diagonal()), rel=1e-4)
