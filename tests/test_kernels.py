"""Kernels are shared between likelihoods and runs. None may ever compute with another's data."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import bayes_esr as esr
from bayes_esr.backend import fusion, kernel_cache
from bayes_esr.backend.cache_keys import cache_key
from bayes_esr.expressions import Alphabet, evaluate, parse
from bayes_esr.fitting import fitter_for
from bayes_esr.fitting.checks import check_likelihood
from bayes_esr.fitting.kernel_keys import objective_key
from bayes_esr.fitting.objective import Objective
from bayes_esr.likelihoods.nuisance import Nuisance

X = np.linspace(1, 2, 12)


@pytest.fixture
def traced(monkeypatch):
    """A list that grows whenever a shared kernel has to be traced."""
    calls, opened = [], kernel_cache.opened
    monkeypatch.setattr(kernel_cache, "opened", lambda *args: calls.append(1) or opened(*args))
    return calls


def slope(likelihood):
    return esr.fit("a*x", likelihood).parameters["a"]


class Misfit(esr.Likelihood):
    def __init__(self, of_values):
        super().__init__(X)
        self.of_values = of_values

    def residuals(self, f):
        return esr.Residuals(self.of_values(f(X)))

    def sketch(self):
        return self.x, X


def in_arrays(k):
    return lambda values: values - k * X


def in_a_number(k):
    return lambda values: values / k - X


def in_an_inner_jit(k):
    y = k * X
    return jax.jit(lambda values: values - y)


def in_a_callback(k):
    shape = jax.ShapeDtypeStruct((), np.float32)
    return lambda values: values - X * jax.pure_callback(lambda: np.float32(k), shape, vmap_method="broadcast_all")


@pytest.mark.parametrize("holding", [in_arrays, in_a_number, in_an_inner_jit, in_a_callback])
def test_likelihoods_that_differ_only_in_their_data_get_their_own_fits(holding):
    # With k = 1 the data equal x, and a kernel that took one array for both would fail on the next.
    for k in (1.0, 1 + 2**-20):
        assert esr.fit("a*x", Misfit(holding(k)), start=[3]).parameters["a"] == pytest.approx(k, rel=1e-8)


def test_new_data_of_the_same_form_trace_nothing(traced):
    assert slope(esr.Gaussian(X, 2 * X, 0.1)) == pytest.approx(2)
    traced.clear()
    assert slope(esr.Gaussian(X[:9], 3 * X[:9], 0.2)) == pytest.approx(3)
    assert not traced


@pytest.mark.skipif(not fusion.is_available(), reason="kernel fusion is off on this JAX")
def test_every_kernel_of_a_plain_fit_is_fused(empty_cache, monkeypatch):
    verdicts, can_fuse = [], fusion.can_fuse
    monkeypatch.setattr(fusion, "can_fuse", lambda *args: verdicts.append(can_fuse(*args)) or verdicts[-1])
    assert slope(esr.Gaussian(X, 2 * X, 0.1)) == pytest.approx(2)
    assert len(verdicts) >= 3 and all(verdicts)


def test_derivatives_by_different_variables_get_their_own_fits():
    t, s = X, X[::-1] ** 2
    for variable, y in [("t", 6 * t * s), ("s", 3 * t * t)]:
        data = esr.Gaussian(
            {"t": t, "s": s}, y, 0.1, predict=lambda f, v=variable: f.derivative({"t": t, "s": s}, 1, v)
        )
        assert esr.fit("a0*t*t*s", data, start=[1]).parameters["a0"] == pytest.approx(3)


def with_slope(slope_):
    """The square, with this function given as its derivative."""
    square = jax.custom_jvp(jnp.square)
    square.defjvp(lambda u, du: (square(u[0]), slope_(u[0]) * du[0]))
    return square


def doubling(curvature):
    double = jax.custom_jvp(lambda u: 2 * u)
    double.defjvp(lambda u, du: (double(u[0]), curvature * du[0]))
    return double


T, S = X, X[::-1] ** 2
POINTS = {"t": T, "s": S}
USES = [
    lambda f: f(T, S),
    lambda f: f(S, T),
    lambda f: f(T, T),
    lambda f: f(T, S) - f(S, T),
    lambda f: f(S, T) - f(T, S) * 1,
    lambda f: f(T + 1, S),
    lambda f: f(T, S + 1),
    lambda f: f.derivative(POINTS, 1, "t"),
    lambda f: f.derivative(POINTS, 1, "s"),
    lambda f: f.derivative(POINTS, 2, "t"),
    lambda f: f.derivative(POINTS, 2, "s"),
    lambda f: f.derivative(POINTS, 4, "t"),
    lambda f: jax.vmap(jax.grad(f, 0))(T, S),
    lambda f: jax.vmap(jax.grad(f, 1))(T, S),
    lambda f: jax.vmap(jax.grad(jax.grad(f, 0), 1))(T, S),
    lambda f: jax.lax.map(lambda point: f(point[0], point[1]), (T, S)),
    lambda f: jax.lax.map(lambda point: f(point[1], point[0]), (T, S)),
    lambda f: f(T, S) * f(T, S),
    lambda f: f(T, S) * jax.lax.stop_gradient(f(T, S)),
    lambda f: with_slope(doubling(4.0))(f(T, S)),
    lambda f: with_slope(doubling(3.0))(f(T, S)),
    lambda f: with_slope(lambda u: 2 * u)(f(T, S)),
    lambda f: with_slope(lambda u: 2 * jax.lax.stop_gradient(u))(f(T, S)),
]


def keys(likelihood, operators=()):
    """The likelihood's signature, and the code and data of its kernels."""
    key = objective_key(Objective(likelihood), Alphabet(likelihood.variables, operators), has_parameters=True)
    return check_likelihood(likelihood).signature, (key.code, *key.arrays)


def test_every_use_of_the_function_has_its_own_keys():
    def likelihood(use):
        return esr.Custom(lambda f: -jnp.sum(use(f) ** 2), POINTS)

    signatures, kernels = zip(*(keys(likelihood(use)) for use in USES))
    assert len(set(signatures)) == len(set(kernels)) == len(USES)
    assert keys(likelihood(USES[7])) == (signatures[7], kernels[7])


def test_every_prior_of_a_nuisance_has_its_own_keys():
    specs = [Nuisance(-1, 1, 0), Nuisance(-2, 2, 0), Nuisance(1, 3, 2), Nuisance(1, 3, 2, logarithmic=True)]
    specs += [Nuisance(-1, 1, 0, measurement=p) for p in (dist.Normal(0, 1), dist.Normal(0, 2), dist.Laplace(0, 1))]
    each = [keys(esr.Custom(lambda f, b: -jnp.sum((f(X) - b) ** 2), X, nuisance={"b": spec})) for spec in specs]
    assert [len(set(column)) for column in zip(*each)] == [len(specs)] * 2


def test_an_operator_is_keyed_by_every_derivative_that_a_likelihood_can_reach():
    def cube(third):
        """Its rule for the third derivative is the first to differ."""
        power = jax.custom_jvp(lambda u: u**3)
        power.defjvp(lambda u, du: (power(u[0]), 3 * with_slope(doubling(third))(u[0]) * du[0]))
        return esr.Operator("cubed", 1, power)

    likelihood = esr.Custom(lambda f: -jnp.sum(f.derivative(X) ** 2), X)
    assert keys(likelihood, (cube(2.0),)) == keys(likelihood, (cube(2.0),)) != keys(likelihood, (cube(3.0),))


def test_a_likelihood_may_close_over_a_random_key():
    for seed in (0, 1):
        key = jax.random.key(seed)
        likelihood = Misfit(lambda values, key=key: values - X * jax.random.uniform(key, (), np.float32))
        assert esr.fit("a*x", likelihood, start=[3]).parameters["a"] == pytest.approx(float(jax.random.uniform(key)))


def test_every_multistart_sees_its_own_data(traced):
    """A polish would hide a multistart on stale data, so that is checked alone, with and without parameters."""
    rows, trees = 20, [parse(text, ("x0", "x1")) for text in ("x0/x1", "a*x0 + x1", "a*x0**b + c*x1")]
    for seed in range(2):
        random = np.random.default_rng(seed)
        x = random.uniform(1, 3, (rows, 2))
        y = x[:, 0] / x[:, 1] + random.normal(0, 0.1, rows)
        fitter = fitter_for(esr.Gaussian(x, y))
        traced.clear()
        fits = fitter.full.multistart(fitter.source(trees), fitter.round(0))
        for tree, theta, cost in zip(trees, fits.theta, fits.cost):
            curve = evaluate(tree, dict(zip(("x0", "x1"), x.T)) | dict(zip("abc", theta)))
            assert cost == pytest.approx(rows / 2 * np.log(2 * np.pi * np.e * np.mean((curve - y) ** 2)))
    assert not traced


def test_a_kernel_that_has_data_written_into_it_is_not_shared():
    def kernel_for(y):
        kernels = kernel_cache.SharedKernels(lambda: cache_key(lambda u: u * y, X))
        return kernels.call("product", jax.jit(lambda u: u * y), X)

    for k in (2, 3):
        np.testing.assert_allclose(kernel_for(k * X), k * X**2)


def test_an_operator_redefined_under_the_same_name_gets_a_new_kernel():
    data = esr.Gaussian(X, 6 * X, 0.1)
    for k in (2.0, 3.0):
        scale = esr.Operator("scale", 1, lambda u, k=k: k * u)
        assert esr.fit("a*scale(x)", data, operators=[scale], start=[1]).parameters["a"] == pytest.approx(6 / k)


def test_a_fit_leaves_the_garbage_collector_as_it_was(line):
    before = gc.get_threshold()
    with pytest.raises(ValueError, match="bracket|never closed"):
        esr.fit("a*(x", line)
    assert gc.get_threshold() == before
