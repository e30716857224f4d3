"""Limits and slopes, against textbook limits and the closed-form errors of a line."""

import math
import random
from math import inf, nan

import jax.numpy as jnp
import numpy as np
import pytest

import bayes_esr as esr
from bayes_esr.expressions import OPERATORS, Call, Domain, Parameter, Variable, evaluate, parse
from bayes_esr.expressions.elementary import magnitude
from bayes_esr.expressions.series import limit
from bayes_esr.inference.asymptotes import asymptotes
from bayes_esr.scoring import Candidate

SINH = esr.Operator("sinh", 1, jnp.sinh)


def tree_of(formula, variables=("x",)):
    return parse(formula, variables, (*OPERATORS.values(), SINH))


def fitted(formula, theta=(), errors=(), variables=("x",)):
    theta, errors = np.array(theta, float), np.array(errors, float)
    return Candidate(
        tree_of(formula, variables),
        theta,
        errors,
        np.diag(errors**2),
        np.diag(errors / magnitude(theta)),
        0,
        0,
        0,
        0,
        "ok",
    )


@pytest.mark.parametrize(
    ("formula", "at_zero", "at_infinity"),
    [
        ("x/2 + sqrt(x**2/4 + 1.1*x)", (0, 0.5), (inf, 1)),
        ("x/(1 - exp(-sqrt(x/1.1)))", (0, 0.5), (inf, 1)),
        ("0.84*(x + pow(x - 0.02, 0.38))", (0.84 * 0.02**0.38, 0), (inf, 1)),
        ("1 + x**0.001", (1, 0), (inf, 0.001)),
        ("x**x", (1, 0), (inf, inf)),
        ("pow(1 + 1/x, x)", (1, 0), (math.e, 0)),
        ("x + pow(0.64**x - 1, 0.36)", (0, 0.36), (inf, 1)),
        ("(x - sin(x))/x**3", (1 / 6, 0), (0, -2)),
        ("(1 - cos(x))/x**2", (0.5, 0), (0, nan)),
        ("sqrt(x**2 + x) - x", (0, 0.5), (0.5, 0)),
        ("x*log(x)", (0, 1), (inf, 1)),
        ("log10(x)", (-inf, 0), (inf, 0)),
        ("1/log(log(x))", (0, 0), (0, 0)),
        ("exp(-1/x)", (0, inf), (1, 0)),
        ("-x**3/(exp(x) - 1)", (0, 2), (0, -inf)),
        ("exp(exp(exp(exp(x + 1/x))))", (inf, -inf), (inf, inf)),
        ("log(1 + exp(x))", (math.log(2), 0), (inf, 1)),
        ("tanh(-2*x)", (0, 1), (-1, 0)),
        ("cube(1 - x)/square(abs(x - 2))", (0.25, 0), (-inf, 1)),
        ("sin(x)", (0, 1), (nan, nan)),
        ("x*sin(1/x)", (0, nan), (1, 0)),
        ("x - x", (0, nan), (0, nan)),
        ("1/(x - x)", (nan, nan), (nan, nan)),
        ("sinh(2*x)/x", (2, 0), (nan, nan)),
    ],
)
def test_textbook_limits(formula, at_zero, at_infinity):
    found = asymptotes(fitted(formula), Domain(("x",)), None)
    assert (found.zero.limit, found.zero.slope) == pytest.approx(at_zero, nan_ok=True)
    assert (found.infinity.limit, found.infinity.slope) == pytest.approx(at_infinity, nan_ok=True)


def random_tree(generator, size, operators):
    if size <= 1:
        return generator.choice([Variable("x"), Variable("x"), Parameter("a0"), Parameter("a1")])
    operator, left = generator.choice(operators), generator.randint(1, max(1, size - 2))
    sizes = [size - 1] if operator.arity == 1 else [left, size - 1 - left]
    return Call(operator, tuple(random_tree(generator, each, operators) for each in sizes))


def test_finite_limits_of_random_trees_agree_with_their_values_far_out():
    generator, values, compared = random.Random(0), {"a0": 1.7, "a1": -0.8}, 0
    operators = [op for name, op in OPERATORS.items() if not name.startswith("log")]
    for _ in range(600):
        tree, at_infinity = random_tree(generator, 7, operators), generator.random() < 0.5
        found = limit(tree, values, "x", at_infinity)
        x = np.array([1e8, 1e10]) ** (1 if at_infinity else -1)
        near, far = np.broadcast_to(evaluate(tree, {n: np.float64(v) for n, v in values.items()} | {"x": x}), 2)
        if math.isfinite(found.value) and math.isfinite(far) and abs(near - far) < 1e-4:
            compared += 1
            assert found.value == pytest.approx(far, abs=1e-3), tree
    assert compared > 250


def test_monstrous_trees_end_with_an_answer_or_none():
    generator = random.Random(1)
    for _ in range(30):
        found = limit(random_tree(generator, 80, list(OPERATORS.values())), {"a0": 300.0, "a1": -1e-5}, "x", True)
        assert not (found.slope > 0 and math.isfinite(found.value))


def test_bands_of_a_line(line):
    found = esr.fit("a0 + a1*x", line).asymptotes(draws=4000)
    assert (found.zero.behaviour, found.infinity.behaviour) == ("constant", "infinite")
    assert found.zero.limit_band == pytest.approx((1 - 1.96 * 0.5244, 1 + 1.96 * 0.5244), abs=0.07)
    assert found.infinity.slope_band == (1, 1)
    assert (found.lowest.x, found.lowest.limit, found.lowest.slope) == pytest.approx((1, 3, 2 / 3))
    error = 0.5 * math.sqrt(1 / 5 + 4 / 10)
    assert found.highest.limit_band == pytest.approx((11 - 1.96 * error, 11 + 1.96 * error), abs=0.05)


def test_a_band_spans_the_behaviours_that_the_errors_allow():
    found = asymptotes(fitted("x**a0", [0.1], [0.1]), Domain(("x",)), None)
    assert (found.zero.behaviour, found.zero.limit_band, found.lowest) == ("zero", (0, inf), None)
    assert found.zero.slope_band == pytest.approx((0.1 - 0.196, 0.1 + 0.196), abs=0.025)


def test_what_is_undecided_says_so():
    found = asymptotes(fitted("a0*sin(x)", [2], [inf]), Domain(("x",)), None, edges=(1, 2))
    assert found.infinity.behaviour == "undecided"
    assert repr(found).splitlines()[-1] == "x -> inf: f undecided, slope undecided"
    assert "band undecided" in repr(found.lowest)


def test_other_variables_are_held():
    fit, domain = fitted("a0*u**v", [2], [0.1], ("u", "v")), Domain(("u", "v"))
    assert asymptotes(fit, domain, None, at={"v": 1.5}).infinity.slope == 1.5
    with pytest.raises(ValueError, match="all but one"):
        asymptotes(fit, domain, None)


@pytest.mark.parametrize("options", [{"level": 95}, {"draws": 0}, {"edges": (2, 1)}, {"edges": (1, nan)}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        asymptotes(fitted("x"), Domain(("x",)), None, **options)


def test_probability_of_a_slope(quad_results):
    assert quad_results.probability(lambda model: abs(model.asymptotes().infinity.slope - 2) < 0.05) > 0.99
