"""Kernels are shared between likelihoods and runs. None may ever compute with another's data."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bayes_esr as esr
from bayes_esr.backend import fusion, kernel_cache
from bayes_esr.backend.cache_keys import cache_key
from bayes_esr.expressions import evaluate, parse
from bayes_esr.fitting import fitter_for

X = np.linspace(1, 2, 12)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty folder of traced kernels."""
    monkeypatch.setattr(kernel_cache, "cache_folder", lambda part: tmp_path / part)
    return tmp_path / "traced"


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


def test_new_data_of_the_same_form_trace_nothing_and_a_damaged_cache_is_replaced(cache):
    assert slope(esr.Gaussian(X, 2 * X, 0.1)) == pytest.approx(2)
    traced = {path: path.read_bytes() for path in cache.iterdir()}
    assert len(traced) == 3  # starts, race and polish
    assert slope(esr.Gaussian(X[:9], 3 * X[:9], 0.2)) == pytest.approx(3)
    assert set(cache.iterdir()) == set(traced)
    damaged = min(traced, key=lambda path: len(traced[path]))
    damaged.write_bytes(traced[damaged][:-100])
    assert slope(esr.Gaussian(X, 4 * X, 0.1)) == pytest.approx(4)
    assert damaged.stat().st_size > len(traced[damaged]) - 100


def test_every_race_sees_its_own_data(cache):
    """A polish would hide a race on stale data, so the races are checked alone, with and without parameters."""
    rows, trees = 20, [parse(text, ("x0", "x1")) for text in ("x0/x1", "a*x0 + x1", "a*x0**b + c*x1")]
    for seed in range(2):
        random = np.random.default_rng(seed)
        x = random.uniform(1, 3, (rows, 2))
        y = x[:, 0] / x[:, 1] + random.normal(0, 0.1, rows)
        fitter, before = fitter_for(esr.Gaussian(x, y)), set(cache.glob("*"))
        fits = fitter.full.multistart(fitter.source(trees), fitter.round(0))
        for tree, theta, cost in zip(trees, fits.theta, fits.cost):
            curve = evaluate(tree, dict(zip(("x0", "x1"), x.T)) | dict(zip("abc", theta)))
            assert cost == pytest.approx(rows / 2 * np.log(2 * np.pi * np.e * np.mean((curve - y) ** 2)))
        assert len(set(cache.glob("*")) - before) == (0 if seed else 4)


def test_a_kernel_that_has_data_written_into_it_is_not_shared(cache):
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


def test_a_likelihood_that_sorts_is_fitted_without_welding():
    y = 2 * X[::-1]
    assert slope(Misfit(lambda values: jnp.sort(values) - np.sort(y))) == pytest.approx(2)


def test_a_welded_kernel_may_ignore_its_arguments():
    args = [np.ones(3, np.float32), np.zeros((2, 0), np.float32)], np.int32(3), np.ones(2, bool)
    kernel = fusion.compile_fused(lambda arrays, count, unused: count + 1, args[0], args[1:], may_reorder=False)
    assert kernel(*args) == 4


def test_a_fit_leaves_the_garbage_collector_as_it_was(line):
    before = gc.get_threshold()
    with pytest.raises(ValueError, match="bracket|never closed"):
        esr.fit("a*(x", line)
    assert gc.get_threshold() == before
