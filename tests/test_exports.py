"""Every export of a model agrees with `predict`, and no slip in a variable's name is fitted as a parameter."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy

import bayes_esr as esr
from bayes_esr.expressions import parse
from bayes_esr.likelihoods.double_precision import DoublePrecision

X = np.array([88.0, 90.0])
STEEP = DoublePrecision.of(parse("a0*x**a1"), ("x",), {"a0": 1e-194, "a1": 100.0})


@pytest.mark.parametrize(
    ("transform", "order"),
    [
        (lambda f: f, 0),
        (jax.jit, 0),
        (lambda f: jax.jit(lambda _: f(X)), 0),
        (lambda f: jax.vmap(jax.jit(f)), 0),
        (lambda f: f.derivative, 1),
        (lambda f: jax.jit(f.derivative), 1),
        (lambda f: jax.jit(jax.vmap(jax.grad(f))), 1),
        (lambda f: jax.grad(lambda x: jax.lax.map(f, x).sum()), 1),
        (lambda f: jax.vmap(jax.grad(jax.grad(jax.jit(f)))), 2),
    ],
)
def test_extreme_parameters_survive_32_bit_mode(transform, order):
    assert not jax.config.jax_enable_x64
    values = transform(STEEP)(jnp.asarray(X))
    assert values.dtype == np.float32
    np.testing.assert_allclose(values, 1e-194 * X ** (100 - order) * [1, 100, 9900][order], rtol=1e-6)


def test_points_keep_their_digits_and_a_result_too_large_is_an_error():
    f = DoublePrecision.of(parse("(t - 2459000)*m/1e45", "tm"), "tm", {})
    np.testing.assert_allclose(f(2459000.01, 2e45), 0.02, rtol=1e-6)
    np.testing.assert_allclose(jax.jit(jax.grad(lambda t: f(t, 2e45)))(2459001.0), 2, rtol=1e-6)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        STEEP(1000.0)


@pytest.mark.parametrize("formula", ["a0*x**a1", "a0*log(x) + a1*sqrt(x)"])
def test_exports_agree_beyond_the_signs_of_the_data(formula):
    x = np.arange(1.0, 6)
    model = esr.fit(formula, esr.Gaussian(x, 2 * x**1.7, 0.1), start=[2, 1.7])
    expected = float(model.predict(-2.0))
    assert model.formula == formula and "|" not in model.to_latex()
    assert complex(model.to_sympy().subs("x", -2)) == pytest.approx(expected, rel=1e-12)
    assert sympy.lambdify("x", model.to_sympy())(-2.0) == pytest.approx(expected, rel=1e-12)
    assert [model.to_numpy()(-2.0), model.to_jax()(-2.0)] == pytest.approx([expected] * 2, rel=1e-6)


@pytest.mark.parametrize(
    ("formula", "variables"),
    [
        ("a0*x1 + x2", ("x0", "x1")),
        ("x0*x1 + x", ("x0", "x1")),
        ("x0*X1", ("x0", "x1")),
        ("x0*x_1", ("x0", "x1")),
        ("x0*x1", ("x1", "x2")),
        ("m1*m2*m3", ("m1", "m2")),
        ("mass/Radius", ("mass", "radius")),
        ("T_eff*L", ("Teff", "L")),
        ("t*x", ("t", "s")),
    ],
)
def test_a_name_that_looks_like_a_variable_is_refused(formula, variables):
    with pytest.raises(ValueError, match="looks like a variable"):
        parse(formula, variables)
    parse(formula, variables, any_names=True)


@pytest.mark.parametrize(
    ("formula", "variables"),
    [
        ("(x - x0)/x1", ("x",)),
        ("exp(-r/R)*t/t0", ("r", "t")),
        ("m1*m2/m0/M", ("m1", "m2")),
        ("(x - x0)*(y - y0)", ("x", "y")),
        ("a0*x0 + a1", ("x0", "x1", "A1")),
    ],
)
def test_the_usual_names_of_centres_and_scales_are_parameters(formula, variables):
    parse(formula, variables)
