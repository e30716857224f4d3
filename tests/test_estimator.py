import os
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayes_esr as esr
from bayes_esr.estimator import INAPPLICABLE_CHECKS, SymbolicRegressor, WeightedGaussian


@pytest.fixture(scope="module")
def table():
    """y = 3 * mass, with noise of 0.1, and a column that does not matter."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.uniform(1, 3, (30, 2)), columns=["other", "mass (kg)"])
    return frame, 3 * frame["mass (kg)"].to_numpy() + 0.1 * random.standard_normal(30)


@pytest.fixture(scope="module")
def fitted(table):
    return esr.SymbolicRegressor(max_complexity=3, snap=False).fit(*table)


def test_the_fit_is_least_squares_in_the_named_column(table, fitted):
    frame, y = table
    mass = frame["mass (kg)"].to_numpy()
    expected = mass * (mass @ y) / (mass @ mass)
    assert fitted.formula_ == "a0*`mass (kg)`"
    assert fitted.predict(frame) == pytest.approx(expected, rel=1e-6)
    assert fitted.noise_ == pytest.approx(np.sqrt(np.mean((y - expected) ** 2)), rel=1e-4)


def test_columns_may_be_reordered_but_not_renamed(table, fitted):
    frame = table[0]
    assert np.array_equal(fitted.predict(frame.iloc[:, ::-1]), fitted.predict(frame))
    with pytest.raises(ValueError, match="feature names"):
        fitted.predict(frame.rename(columns={"other": "another"}))


def test_the_std_of_a_sure_line_is_that_of_its_slope(table, fitted):
    frame = table[0]
    mass = frame["mass (kg)"].to_numpy()
    centre, std = fitted.predict(frame, return_std=True)
    assert np.array_equal(centre, fitted.predict(frame))
    assert std == pytest.approx(mass * fitted.noise_ / np.linalg.norm(mass), rel=1e-3)


def test_a_pickled_regressor_predicts_the_same(table, fitted):
    twin = pickle.loads(pickle.dumps(fitted))
    assert np.array_equal(twin.predict(table[0], return_std=True), fitted.predict(table[0], return_std=True))


def test_weights_are_relative_precisions_and_zero_leaves_a_row_out(table, fitted):
    frame, y = table
    mass, weights = frame["mass (kg)"].to_numpy(), np.arange(30.0) % 10
    y = np.where(weights == 0, 1e6, y)
    slope = (weights * mass) @ y / ((weights * mass) @ mass)
    one, other = (clone(fitted).fit(frame, y, sample_weight=factor * weights) for factor in (1, 1e8))
    assert one.predict(frame) == pytest.approx(slope * mass, rel=1e-6)
    assert other.model_.score == pytest.approx(one.model_.score, abs=1e-3)
    kept = weights > 0
    errors = one.noise_ * np.sqrt(weights[kept].mean() / weights[kept])
    log_likelihood = stats.norm(slope * mass[kept], errors).logpdf(y[kept]).sum()
    assert one.model_.neg_log_likelihood == pytest.approx(-log_likelihood, abs=1e-3)


def test_the_weighted_stand_in_follows_the_likelihood():
    import jax

    from bayes_esr.likelihoods import Function

    random = np.random.default_rng(1)
    x, weights = np.linspace(1, 3, 300), random.uniform(0.1, 10, 300)
    likelihood = WeightedGaussian(x, x**2 + 0.1 * random.standard_normal(300) / np.sqrt(weights), weights)
    with jax.enable_x64(True):
        for f in (Function(lambda x: x**2, ("x",)), Function(lambda x: 2 * x, ("x",))):
            assert float(likelihood.stand_in().log_prob(f)) == pytest.approx(float(likelihood.log_prob(f)), abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": -np.ones(30)}, "sample_weight must be positive"),
        ({"sample_weight": np.ones(30), "sigma": 0.1}, "not both"),
        ({"sigma": np.ones(3)}, "30 rows"),
    ],
)
def test_bad_weights_are_refused(table, options, message):
    with pytest.raises(ValueError, match=message):
        SymbolicRegressor().fit(*table, **options)


def test_a_reserved_column_name_is_refused(table):
    with pytest.raises(ValueError, match="'a0'"):
        SymbolicRegressor().fit(table[0].rename(columns={"other": "a0"}), table[1])


@pytest.mark.skipif(
    not os.environ.get("BAYES_ESR_SLOW"), reason="compiles kernels for many shapes of data; set BAYES_ESR_SLOW=1"
)
@parametrize_with_checks(
    [SymbolicRegressor(max_complexity=1, snap=False)],
    expected_failed_checks=lambda _: INAPPLICABLE_CHECKS,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
