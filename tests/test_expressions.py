import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import settings as budget
from hypothesis import strategies as st

import bayes_esr as esr
from bayes_esr.expressions import (
    CONSTANTS,
    OPERATORS,
    Call,
    Constant,
    Domain,
    Number,
    Parameter,
    Variable,
    complexity,
    evaluate,
    parameter_names,
    parse,
    resolve_operators,
    to_text,
)
from bayes_esr.expressions.elementary import exponential, log_abs, power
from bayes_esr.expressions.symbolic import to_latex, to_sympy
from bayes_esr.expressions.tree import is_constant
from bayes_esr.scoring import NodeCount

NAMES = ("x", "mass (kg)", "lambda", "a`b")
SIGNED = Domain(NAMES, frozenset(NAMES))
POSITIVE = Domain(NAMES)

leaves = st.one_of(
    st.sampled_from(NAMES).map(Variable),
    st.sampled_from(["a0", "a1", "a2"]).map(Parameter),
    st.fractions(-5, 5, max_denominator=20).map(Number),
    st.sampled_from(list(CONSTANTS.items())).map(lambda pair: Constant(*pair)),
)


def calls(below):
    operators = st.sampled_from([op for op in OPERATORS.values() if op.name != "abs"])
    built = st.builds(lambda op, *args: Call(op, args[: op.arity]), operators, below, below)
    return built.filter(lambda tree: not is_constant(tree))


trees = st.recursive(leaves, calls, max_leaves=8)


@budget(max_examples=300)
@given(trees, st.sampled_from([SIGNED, POSITIVE]))
def test_printed_text_reads_back_as_the_same_function_at_the_same_cost(tree, domain):
    again = parse(to_text(tree, domain), NAMES)
    x = np.linspace(-2 if domain.signed else 0.1, 2, 8)
    values = dict.fromkeys(NAMES, x) | {"a0": np.float64(-0.7), "a1": np.float64(1.3), "a2": np.float64(-2.1)}
    np.testing.assert_allclose(evaluate(again, values), evaluate(tree, values), rtol=1e-12)
    assert complexity(again) == complexity(tree)
    assert NodeCount().tree_cost(again) == pytest.approx(NodeCount().tree_cost(tree))


@budget(max_examples=1000)
@given(st.one_of(st.text(max_size=30), st.text("xa01.e+-*/^(), `powlg_[]'", max_size=30)))
def test_garbage_is_read_or_refused_with_a_value_error(text):
    try:
        tree = parse(text)
    except ValueError as error:
        assert "formula" in str(error) or "exponent" in str(error)
    else:
        assert complexity(parse(to_text(tree, Domain(("x",))))) == complexity(tree)


@pytest.mark.parametrize(
    ("formula", "expected", "nodes"),
    [
        ("-x**2", -9, 4),
        ("x**-a0", 3**-2, 4),
        ("x**x**x", 3**27, 5),
        ("x^2", 9, 3),
        ("2e-3*x", 0.006, 3),
        ("(a0 - x)**3", -1, 5),
        ("abs(a0 - x)**3", 1, 5),
        ("pow(a0 - x, 3)", 1, 5),
        ("sqrt(abs(a0 - x))", 1, 4),
        ("x**(3/2)", 3**1.5, 3),
        ("x*3/2", 4.5, 5),
        ("-2*pi*x", -6 * math.pi, 5),
    ],
)
def test_formulas_are_read_as_a_physicist_means_them(formula, expected, nodes):
    tree = parse(formula)
    assert evaluate(tree, {"x": np.float64(3), "a0": np.float64(2)}) == pytest.approx(expected)
    assert complexity(tree) == nodes


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("__import__('os').getcwd()", "no meaning"),
        ("x.real", "no meaning"),
        ("sinh(x)", "sinh is not an operator"),
        ("exp(x, 2)", "takes 1"),
        ("2 x", "every product"),
        ("", "Cannot read"),
        ("a0*z**2", "variables are: x"),
        ("x + 9**9**9**9", "too large|exponent"),
        ("x/(1/0)", "divides by zero"),
        ("(" * 10_000 + "x" + ")" * 10_000, "characters"),
        ("-" * 5000 + "x", "limit"),
        ("+".join("x" * 150), "limit"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_formulas_are_refused_by_cause(formula, message):
    with pytest.raises(ValueError, match=message):
        parse(formula)


@pytest.mark.parametrize("op", OPERATORS.values(), ids=lambda op: op.name)
def test_numpy_jax_and_sympy_agree_on_signed_arguments(op):
    tree = Call(op, (Variable("x"), Variable("lambda"))[: op.arity])
    values = {"x": np.array([-1.7, -0.2, 0.4, 2.5]), "lambda": np.array([0.6, -1.5, 2.2, -0.3])}
    expression = to_sympy(tree, SIGNED)
    expected = [float(expression.subs({sympy.Symbol(n): v[i] for n, v in values.items()})) for i in range(4)]
    np.testing.assert_allclose(evaluate(tree, values), expected, rtol=1e-13)
    with jax.enable_x64(True):
        np.testing.assert_allclose(evaluate(tree, jax.tree.map(jnp.asarray, values)), expected, rtol=1e-13)


def test_the_vectorised_logarithm_matches_libm():
    random = np.random.default_rng(0)
    u = np.concatenate([10 ** random.uniform(-300, 300, 2000), random.uniform(-2, 2, 2000), [0, 1, np.inf, np.nan]])
    with jax.enable_x64(True), np.errstate(divide="ignore"):
        np.testing.assert_allclose(jax.jit(log_abs)(u), np.log(np.abs(u)), rtol=1e-15)
        v = np.r_[np.linspace(-708, 709.78, 2001), 0, 1e-20, 709.79, 1e300, -800, np.inf, -np.inf, np.nan]
        with np.errstate(over="ignore"):
            np.testing.assert_allclose(jax.jit(exponential)(v), np.exp(v), rtol=5e-16)
        np.testing.assert_allclose(jax.jit(power)(jnp.zeros(3), jnp.array([0.0, 2, -1])), [1, 0, np.inf])


def test_abs_is_written_only_where_the_argument_can_be_negative():
    tree = parse("pow(x, a0) + sqrt(x - a1)")
    assert to_text(tree, POSITIVE) == "x**a0 + sqrt(abs(x - a1))"
    assert to_text(tree, SIGNED) == "abs(x)**a0 + sqrt(abs(x - a1))"


def test_a_name_stays_text_in_latex():
    name = r"cost $ \input{x} 5%"
    latex = to_latex(to_sympy(Variable(name), Domain((name,))))
    assert latex == r"\text{cost \$ \textbackslash{}input\{x\} 5\%}"


def test_parameters_are_ordered_by_first_appearance():
    assert parameter_names(parse("b*x + a/(x + b)")) == ("b", "a")


def test_operator_lists_may_mix_sets_names_and_operators():
    sinh = esr.Operator("sinh", 1, jnp.sinh)
    assert [op.name for op in resolve_operators([sinh, "cos", "core"])] == [*"+*-/", "pow", "inv", "cos", "sinh"]


@pytest.mark.parametrize(
    ("operators", "message"),
    [
        ("cor", "Unknown operator 'cor'"),
        ([], "empty"),
        (3, "set's name"),
        ([esr.Operator("exp", 1, jnp.sinh)], "already in use"),
        ([esr.Operator("sinh", 3, jnp.sinh)], "arity"),
        ([esr.Operator("sinh", 1, np.sinh)], "jax.numpy"),
        ([esr.Operator("total", 1, jnp.sum)], "elementwise"),
    ],
)
def test_bad_operators_are_refused_by_cause(operators, message):
    with pytest.raises(ValueError, match=message):
        resolve_operators(operators)
