"""The goodness of fit of counts, against mocks that are drawn and fitted in NumPy."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import bayes_esr as esr


def p_values(counts, means, parameters):
    """One for each mock, which is a row of `counts` and of `means`."""
    likelihood = esr.Poisson(np.arange(counts.shape[1]), counts[0])

    def chi_squared(counts, means):
        return likelihood.replace(counts=counts).chi_squared(esr.Function(lambda x: means, ("x",)))

    with jax.enable_x64(True):
        return stats.chi2(counts.shape[1] - parameters).sf(jax.jit(jax.vmap(chi_squared))(1.0 * counts, means))


@pytest.mark.parametrize("rows", [10, 200])
def test_true_models_are_seldom_flagged_at_any_level_of_counts(rows):
    shape, mocks = np.geomspace(0.05, 1, rows), 4000
    levels = np.repeat([0.003, 0.03, 0.3, 1, 3, 10, 300], mocks)[:, None]
    counts = np.random.default_rng(0).poisson(levels * shape)
    fitted = counts.sum(axis=1, keepdims=True) * shape / shape.sum()
    for means, parameters in ((levels * shape, 0), (fitted, 1)):
        found = p_values(counts, means, parameters).reshape(-1, mocks)
        assert np.mean(found < 1e-3, axis=1).max() < 3.5e-3
        assert np.mean(found[4:] < 0.05, axis=1) == pytest.approx(0.05, abs=0.02)


def test_it_is_the_deviance_if_counts_are_large():
    means = np.linspace(3000, 9000, 30)
    counts = np.random.default_rng(0).poisson(1.01 * means)
    expected = stats.chi2(30).sf(2 * special.kl_div(counts, means).sum())
    assert p_values(counts[None], means[None], 0) == pytest.approx(expected, rel=2e-3)


def test_a_terrible_fit_to_low_counts_is_flagged():
    x = np.linspace(1, 5, 60)
    data = esr.Poisson(x, np.random.default_rng(0).poisson(0.1 * x**3))
    with pytest.warns(UserWarning, match="fits badly"):
        esr.fit("a0", data)
    assert esr.fit("a0*x**3", data).goodness.p_value > 0.01
