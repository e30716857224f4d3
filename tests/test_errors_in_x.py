"""Errors in x, where the true values of the variables are correlated."""

import jax
import numpy as np
import pytest
from scipy import optimize, stats

import bayes_esr as esr
from bayes_esr.likelihoods import Function

PLANE = "a0*u + a1*v"


def survey(rows, errors, seed=0):
    """y = 2u, with a correlation of 0.8 between every two of u, v and w."""
    random = np.random.default_rng(seed)
    true = random.multivariate_normal(np.zeros(len(errors)), 0.8 + 0.2 * np.eye(len(errors)), rows).T
    errors = np.array(errors)[:, None] * random.uniform(0.3, 1.7, true.shape)
    x = true + errors * random.standard_normal(true.shape)
    return dict(zip("uvw", x)), 2 * true[0] + 0.1 * random.standard_normal(rows), dict(zip("uvw", errors))


def log_prob(likelihood, f, nuisance):
    with jax.enable_x64(True):
        return float(jax.jit(lambda nuisance: likelihood.log_prob(f, **nuisance))(nuisance))


def test_the_likelihood_is_the_joint_normal_density_given_the_exact_variable():
    x, y, errors = survey(5, [0.5, 0, 0.3])
    errors["w"][2] = 0
    nuisance = {"u_mean": 0.1, "u_width": 0.7, "u_on_v": 0.6, "w_mean": -0.2, "w_width": 0.4}
    nuisance |= {"w_on_v": 0.3, "w_on_u": 0.5}
    factor, to_data = np.array([[0.7, 0], [0.5 * 0.7, 0.4]]), np.array([[1, 0], [0, 1], [2, -1]])
    expected = 0
    for u, v, w, value, s_u, s_w in zip(*x.values(), y, errors["u"], errors["w"]):
        shift = v - x["v"].mean()
        mean = to_data @ [0.1 + 0.6 * shift, -0.2 + (0.3 + 0.5 * 0.6) * shift] + [0, 0, 3 * v]
        cov = to_data @ factor @ factor.T @ to_data.T + np.diag([s_u, s_w, 0.1]) ** 2
        expected += stats.multivariate_normal(mean, cov).logpdf([u, w, value])
    likelihood, f = esr.Gaussian(x, y, 0.1, x_sigma=errors), Function(lambda u, v, w: 2 * u + 3 * v - w, "uvw")
    assert set(likelihood.nuisance) == set(nuisance)
    assert [log_prob(each, f, nuisance) for each in (likelihood, likelihood.padded())] == pytest.approx([expected] * 2)


@pytest.mark.parametrize("errors", [[0.5, 0], [0.5, 0.3]], ids=["v exact", "v uncertain"])
def test_a_correlated_variable_is_not_detected(errors):
    x, y, errors = survey(2000, errors)
    likelihood = esr.Gaussian(x, y, 0.1, x_sigma=errors)
    model = esr.fit(PLANE, likelihood, start=[1.6, 0.5])
    assert abs(model.parameters["a0"] - 2) < 3 * model.errors["a0"] < 0.12
    assert abs(model.parameters["a1"]) < 3 * model.errors["a1"] < 0.12

    small = likelihood.stand_in()
    with jax.enable_x64(True):
        cost = jax.jit(lambda a: -small.log_prob(Function(lambda u, v: a[0] * u + a[1] * v, "uv")))
        assert optimize.minimize(cost, [1.6, 0.5], method="Nelder-Mead").x == pytest.approx([2, 0], abs=0.12)

    mock = model.simulate()
    np.testing.assert_allclose(np.cov(np.c_[mock.x, mock.y].T), np.cov(np.c_[likelihood.x, y].T), rtol=0.08)


def test_independent_variables_are_an_option():
    x, y, errors = survey(5, [0.5, 0.3])
    nuisance = {"u_mean": 0.1, "u_width": 0.7, "v_mean": -0.2, "v_width": 0.4}
    both = esr.Gaussian(x, y, 0.1, x_sigma=errors, independent_x=True)
    alone = esr.Gaussian({"u": x["u"]}, y, 0.1, x_sigma=errors["u"])
    assert set(both.nuisance) == set(nuisance) and set(alone.nuisance) == {"u_mean", "u_width"}
    of_u = log_prob(alone, Function(lambda u: u * u, "u"), {"u_mean": 0.1, "u_width": 0.7})
    of_v = stats.norm(-0.2, np.hypot(0.4, errors["v"])).logpdf(x["v"]).sum()
    assert log_prob(both, Function(lambda u, v: u * u, "uv"), nuisance) == pytest.approx(of_u + of_v)


def test_few_slopes_are_fitted_however_many_variables_there_are():
    random = np.random.default_rng(0)
    true = random.multivariate_normal(np.zeros(6), 0.5 + 0.5 * np.eye(6), 4000) * 10.0 ** np.arange(0, 60, 10)
    errors = true.std(axis=0) * [0.1, 0.1, 0.1, 0.1, 0.1, 0.5]
    x = np.column_stack([true + errors * random.standard_normal(true.shape), np.ones(4000)])
    likelihood = esr.Gaussian(x, true[:, 0], 1, x_sigma=[*errors, 0])
    assert len(likelihood.nuisance) == 2 * 6 + 6 and all(f"x5_on_x{i}" in likelihood.nuisance for i in range(5))
    starts = {name: spec.start for name, spec in likelihood.nuisance.items()}
    slopes = np.linalg.lstsq(true[:, :2] / [1, 1e10], true[:, 2] / 1e20)[0]
    assert (starts | likelihood.true_x.held)["x2_on_x1"] / 1e10 == pytest.approx(slopes[1], abs=0.02)
