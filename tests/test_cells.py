"""The surrogate in several variables, against least squares on all the rows."""

import jax
import numpy as np
import pytest

import bayes_esr as esr

RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.uniform(1, 5, (4000, 2)), RANDOM.standard_normal(4000)
NARROW = {
    "ridge": lambda u, v: 1 / (0.003 + (u - v) ** 2),
    "curved ridge": lambda u, v: 1 / (0.01 + (u * v - 7) ** 2),
    "peak": lambda u, v: 1 / (0.003 + (u - 2.7) ** 2 + (v - 3.3) ** 2),
}


@pytest.mark.parametrize("name", NARROW)
def test_the_true_law_of_a_narrow_feature_keeps_its_lead(name):
    law = NARROW[name]
    y = law(*X.T) + 0.5 * NOISE
    surrogate = esr.Gaussian(X, y, 0.5).stand_in()
    with jax.enable_x64(True):
        true, flat = (surrogate.log_prob(esr.Function(f, ("x0", "x1"))) for f in (law, lambda u, v: 0 * u + y.mean()))
    assert len(surrogate.x) <= 256
    assert true - flat == pytest.approx((np.sum((y - y.mean()) ** 2) / 0.25 - np.sum(NOISE**2)) / 2, rel=0.35)


@pytest.mark.parametrize("noise", [0 * NOISE, NOISE, RANDOM.standard_t(2, 4000), NOISE * X[:, 0] ** 2])
def test_smooth_data_keep_their_64_cells(noise):
    u, v = X.T
    for y in (u * v, u / v**2, np.exp(u * v / 3), u * np.sin(u * v / 2) ** 2):
        assert len(esr.Gaussian(X, y + 0.05 * y.std() * noise).stand_in().x) == 64


def test_repeated_points_and_a_constant_column_are_binned():
    grid = np.column_stack([np.round(X * 5) / 5, np.ones(4000)])
    surrogate = esr.Gaussian(grid, NARROW["ridge"](*grid.T[:2]) + NOISE, 1).stand_in()
    assert 64 < len(surrogate.x) <= 256 and np.isfinite(surrogate.values).all()
