"""Slow roll, against closed forms, the published values and an independent integration."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from slow_roll_reference import best_trajectory

import bayes_esr as esr
from bayes_esr.astro import QUADRATIC, QUARTIC, STAROBINSKY, inflation, observables, plot_potential
from bayes_esr.expressions import OPERATORS, Domain, parse
from bayes_esr.expressions.symbolic import to_sympy
from bayes_esr.likelihoods import Function

# -log L, the field at the end and at the pivot, n_s and r (Sousa et al., arXiv 2310.16786, recomputed).
PUBLISHED = {
    "inv(exp(exp(exp(exp(x)))))": (-12.652, -1.263, -5.159, 0.96779, 0.0020),
    "exp(inv(sin(sqrt(x))))": (-12.393, 11.962, 19.332, 0.96345, 0.0122),
    STAROBINSKY: (-12.634, 0.940, 5.453, 0.96783, 0.0030),
    QUADRATIC: (31.824, 1.414, 15.556, 0.96694, 0.132),
    QUARTIC: (168.227, 2.828, 22.091, 0.95082, 0.262),
}
OTHERS = {
    "a0*(1 + cos(x/7))": 1.5,  # a hilltop
    "a0*(114 - log(x)**2)": 1.4e-5,  # small fields
    "a0*exp(-0.001/x)": 1e-3,  # smaller still
    "a0*(1 - (x - 30)**4/1e4)": 0.02,  # far from the origin
    "a0*(exp(-x/3) - 1)**2*(2 + tanh(x))": 0.2,  # rolls both ways, differently
    "a0*sin(sin(square(log(x))))": 1.0,  # many trajectories
    "a0*x*log(x)": 0.1,
}
WITHOUT_END = ["1 + 0*x", "exp(x/10)", "exp(3*x)", "-x**2", "100 + x**2", "1/x**2", "2 + sin(x)"]
FORMULAS = [*PUBLISHED, *OTHERS, *WITHOUT_END]


def tree_of(formula):
    return parse(formula, ("x",), tuple(OPERATORS.values()))


def function(formula, a0=1.0):
    return Function.of(tree_of(formula), ("x",), {"a0": a0})


def reference(formula, a0, **options):
    return best_trajectory(to_sympy(tree_of(formula), Domain(("x",), frozenset("x")), {"a0": a0}), **options)


@cache
def compiled(likelihood):
    """One kernel serves every formula."""

    def measure(index, a0):
        f = Function(lambda x: jax.lax.switch(index, [function(each, a0) for each in FORMULAS], x), ("x",))
        found = likelihood.observables(f)
        return -jax.scipy.stats.norm.logpdf(jnp.stack(found[:3]), likelihood.means, likelihood.errors).sum(), found

    return jax.jit(measure)


PLANCK = inflation()
STAND_IN = PLANCK.stand_in()


def measure(formula, a0=1.0, likelihood=PLANCK):
    with jax.enable_x64(True):
        return jax.tree.map(float, compiled(likelihood)(FORMULAS.index(formula), a0))


def best_scale(formula):
    """Only the amplitude depends on a factor in V, as its fourth root."""
    return (0.027 / measure(formula)[1].amplitude) ** 4


@pytest.mark.parametrize("formula", PUBLISHED)
def test_published_values(formula):
    cost, found = measure(formula, best_scale(formula))
    wanted = PUBLISHED[formula]
    assert (cost, found.phi_end, found.phi_pivot) == pytest.approx(wanted[:3], abs=1e-3)
    assert found.n_s == pytest.approx(wanted[3], abs=1e-5)
    assert found.r == pytest.approx(wanted[4], rel=0.015)
    assert measure(formula, best_scale(formula), STAND_IN)[0] == pytest.approx(cost, rel=0.1)


@pytest.mark.parametrize("formula", [*PUBLISHED, *OTHERS])
def test_an_independent_integration_agrees(formula):
    a0 = OTHERS.get(formula) or best_scale(formula)
    (cost, found), wanted = measure(formula, a0), reference(formula, a0)
    assert cost == pytest.approx(wanted[0], rel=1e-4)
    assert found[:3] == pytest.approx(wanted[1:4], rel=2e-5)
    assert found.field_range == pytest.approx(abs(wanted[4] - wanted[5]), rel=1e-5)


@pytest.mark.parametrize("formula", WITHOUT_END)
def test_a_potential_without_a_trajectory_is_undefined(formula):
    assert np.isnan(measure(formula)[0])
    assert np.isnan(measure(formula, likelihood=STAND_IN)[0])


def test_options_and_derivatives_against_the_closed_form_of_a_power():
    """V = a x^p has x^2 = 2 p N + p^2/2 at the pivot."""
    means, errors = np.array([0.03, 0.97, 0.01]), np.array([0.002, 0.01, 0.05])
    likelihood = inflation(50, **dict(zip(("amplitude", "n_s", "r"), zip(means, errors))))

    def closed_form(theta):
        a, p = theta
        square = 2 * p * 50 + p**2 / 2
        epsilon = p**2 / (2 * square)
        predicted = [(1e-9 * a * square ** (p / 2) / epsilon) ** 0.25, 1 - p * (p + 2) / square, 16 * epsilon]
        return jax.scipy.stats.norm.logpdf(jnp.stack(predicted), means, errors).sum()

    def ours(theta):
        return likelihood.log_prob(Function(lambda x: theta[0] * jnp.abs(x) ** theta[1], ("x",)))

    def to_second_order(log_prob):
        (value, gradient), (_, bend) = jax.jvp(jax.value_and_grad(log_prob), (np.array([0.1, 1.3]),), (np.ones(2),))
        return value, gradient, bend

    with jax.enable_x64(True):
        found, wanted = (jax.jit(to_second_order, static_argnums=0)(each) for each in (ours, closed_form))
    for ours_, theirs, tolerance in zip(found, wanted, (1e-6, 1e-4, 2e-3)):
        np.testing.assert_allclose(ours_, theirs, rtol=tolerance)


@pytest.mark.parametrize(
    "options", [{"e_folds": 0}, {"e_folds": "many"}, {"n_s": 0.96}, {"r": (0, 0)}, {"amplitude": (np.nan, 1)}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        inflation(**options)


@pytest.fixture(scope="module")
def results():
    return esr.search(PLANCK, "exp_log", 5, criterion="esr", snap=False, max_parameters=1, progress=False)


def test_a_search_finds_the_published_winner_of_complexity_five_or_a_confirmed_better_one(results):
    best, published = results.best, results.find("a0/exp(exp(x))")
    assert (published.neg_log_likelihood, published.score) == pytest.approx((-12.79, -5.16), abs=0.01)
    assert published.rank <= 3
    assert best.neg_log_likelihood == pytest.approx(best_trajectory(best.to_sympy())[0], abs=1e-3)
    assert observables(best)[:3] == pytest.approx(best_trajectory(best.to_sympy())[1:4], rel=2e-5)


def test_the_plot_marks_the_slow_roll_range(results):
    rolled = plot_potential(results.best).lines[1]
    assert rolled.get_xdata()[[0, -1]] == pytest.approx(best_trajectory(results.best.to_sympy())[4:], rel=1e-5)


def test_mocks_scatter_around_the_prediction(results):
    mock = results.best.simulate(seed=1)
    pulls = (mock.means - observables(results.best)[:3]) / mock.errors
    assert pulls == pytest.approx(np.random.default_rng(1).standard_normal(3))
    assert PLANCK.means.tolist() == [0.027, 0.9649, 0]


def test_observables_need_an_inflation_model(quad_results):
    with pytest.raises(ValueError, match="fitted to inflation"):
        observables(quad_results.best)
