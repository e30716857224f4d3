"""The inverse solver, and snapping."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import sympy
from scipy.optimize import curve_fit

import bayes_esr as esr
from bayes_esr.constants.forms import forms_for
from bayes_esr.expressions import evaluate, parse
from bayes_esr.expressions.rewriting import negative, reciprocal
from bayes_esr.searching.snapping import propose

X = np.linspace(1, 3, 40)
NOISE = np.random.default_rng(0).standard_normal(40)
GOLDEN = (1 + math.sqrt(5)) / 2


def snapped(formula, start, y, sigma, x=X, **options):
    return esr.fit(formula, esr.Gaussian(x, y + sigma * NOISE, sigma), start=start, snap=True, **options)


@pytest.mark.parametrize(
    "form",
    ["exp(7)", "1/sqrt(2*pi)", "-pi**2/6", "GoldenRatio", "355/113", "log(3) + sqrt(5)", "(E + 2)**(1/pi)", "7 - 4/E"],
)
def test_identify_recovers_a_form_from_ten_digits(form):
    exact = sympy.sympify(form)
    assert abs((esr.identify(f"{float(exact):.9e}")[0] - exact).evalf(30)) < 1e-25


def test_the_digits_given_set_the_tolerance():
    assert esr.identify(3.14)[0] == sympy.pi
    assert sympy.pi not in esr.identify("3.1400000")
    assert esr.identify("3.1400000", tolerance=1e-3)[0] == sympy.pi
    assert [esr.identify(value)[0] for value in (0, 7, 0.5)] == [0, 7, sympy.Rational(1, 2)]


def test_identify_offers_nothing_for_most_random_numbers():
    values = np.random.default_rng(0).uniform(1, 10, 40)
    assert sum(bool(esr.identify(f"{value:.6f}")) for value in values) <= 8


def test_identify_uses_named_constants():
    assert esr.identify("4.493775894e16", constants={"c": 299792458})[0] == sympy.Symbol("c") ** 2 / 2


@pytest.mark.parametrize(
    ("args", "message"),
    [(("pi",), "one number"), ((math.nan,), "finite"), (("1e999",), "finite"), ((1.5, -1), "tolerance")],
)
def test_identify_refuses_bad_input(args, message):
    with pytest.raises(ValueError, match=message):
        esr.identify(*args)


@pytest.mark.parametrize("formula", ["(2/3)", "pi - 1", "2*pi", "pi/e", "exp(2)", "inv(pi)", "-pi", "pi**3", "sqrt(2)"])
def test_negatives_and_reciprocals_keep_their_values(formula):
    tree = parse(formula)
    assert evaluate(negative(tree), {}) == pytest.approx(-evaluate(tree, {}), rel=1e-14)
    assert evaluate(reciprocal(tree), {}) == pytest.approx(1 / evaluate(tree, {}), rel=1e-14)


def test_the_stated_chance_is_the_rate_of_coincidences():
    forms, values = forms_for({}), np.exp(np.random.default_rng(0).uniform(0, 2, 500))
    hits = [any(match.length <= 7 for match in forms.matches(value, 2e-4)) for value in values]
    stated = np.mean([forms.chance(value, 2e-4, 7) for value in values])
    assert 0.4 * stated < np.mean(hits) < 1.3 * stated


def test_an_exponent_becomes_a_whole_number_and_the_rest_is_refitted():
    y = 3400 + 1500 * X**3
    model = snapped("a0 + a1*x**a2", [3000, 1000, 2.5], y, 5.0)
    assert (model.formula, model.origin) == ("a0 + a1*x**3", "snapped")
    assert list(model.parameters.values()) == pytest.approx(np.polyfit(X**3, y + 5 * NOISE, 1)[::-1])


@pytest.mark.parametrize(("formula", "power"), [("k*x**n", 1.4), ("k*x**inv(n)", 0.7), ("k/x**n", -1.4)])
def test_an_exponent_is_found_in_any_spelling(formula, power):
    model = snapped(formula, [7, power], 7.3 * X**1.5, 0.1)
    assert list(model.parameters) == ["k"]
    assert model.to_sympy(values=False, as_printed=True) == sympy.Symbol("k") * sympy.Symbol("x") ** sympy.Rational(
        3, 2
    )


def test_a_precise_exponent_that_is_no_simple_fraction_stays():
    assert snapped("a0*x**a1", [7, 1.4], 7.3 * X**1.437, 0.01).formula == "a0*x**a1"


def test_an_odd_power_keeps_its_absolute_value():
    x = np.linspace(-2, 2, 40)
    model = snapped("a0*x**a1", [1, 2.5], 1.37 * np.abs(x) ** 3, 0.02, x)
    assert model.formula == "a0*abs(x)**3"
    assert model.predict(-2.0) == pytest.approx(1.37 * 8, rel=0.01)


def test_an_amplitude_is_snapped_only_if_it_is_precise():
    assert snapped("a0*x", [3], math.pi * X, 0.3).formula == "a0*x"
    assert snapped("a0*x", [3], math.pi * X, 0.003).formula == "pi*x"
    assert snapped("x/a0", [0.6], GOLDEN * X, 0.001).formula == "golden*x"


def test_terms_that_a_constant_lets_merge_are_merged():
    model = snapped("inv(a0 + inv(x) + inv(x))", [1.1], X / (X + 2), 1e-5)
    assert model.complexity == 5
    assert model.predict(X) == pytest.approx(X / (X + 2))


def test_snapping_uses_named_constants():
    assert snapped("a0*x", [3e8], 299792458 * X, 1e4, constants={"c": 299792458}).formula == "c*x"


def test_two_constants_give_the_normal_density():
    model = snapped("a0*a1**(x*x)", [0.4, 0.6], np.exp(-(X**2) / 2) / math.sqrt(2 * math.pi), 1e-8)
    x = sympy.Symbol("x")
    assert model.to_sympy() == sympy.exp(-(x**2) / 2) / sympy.sqrt(2 * sympy.pi)
    assert model.score == pytest.approx(model.neg_log_likelihood + model.function_cost)


@pytest.mark.parametrize("precision", [1e-3, 1e-4, 1e-5, 1e-6])
def test_random_amplitudes_are_left_alone(quad, precision):
    model = esr.fit("a0*x*x", quad, start=[3])
    rows = [
        replace(model.candidate, theta=np.array([a]), errors=np.array([a * precision]), parameter_cost=1e3)
        for a in np.random.default_rng(1).uniform(1, 10, 500)
    ]
    assert np.mean([any(propose(row, model.analysis)) for row in rows]) <= 0.02


def test_a_search_adds_snapped_rows_and_keeps_the_others(chronometer_results):
    results = esr.search(esr.Gaussian(X, 3400 + 1500 * X**3 + 5 * NOISE, 5), max_complexity=7, progress=False)
    assert (results.best.formula, results.best.origin) == ("a0 + a1*x**3", "snapped")
    assert results.find("a0 + a1*x**a2").origin == "exhaustive"
    assert chronometer_results.probability(lambda model: model.origin == "snapped") < 0.01


def test_a_fraction_is_read_as_a_number():
    assert esr.identify(Fraction(22, 7))[0] == sympy.Rational(22, 7)


def test_a_detour_is_shown_beside_its_plain_spelling(tmp_path):
    y = 7.3 * np.exp(-0.62 * X) + 0.01 * NOISE
    results = esr.search(esr.Gaussian(X, y, 0.01), "exp_log", 6, criterion="esr", progress=False)
    results.save(tmp_path / "decay.esr")
    for each in (results, esr.load(tmp_path / "decay.esr")):
        best, plain = each.best, each.best.plainest
        assert (best.complexity, plain.formula) == (6, "a0*abs(a1)**x") and plain.plainest is plain
        assert list(plain.parameters.values()) == pytest.approx(
            curve_fit(lambda x, a, b: a * b**x, X, y, (7, 0.5))[0], rel=1e-5
        )
        assert plain.score > best.score and f"plainly written {plain.formula}" in repr(each)


def test_constants_are_sought_in_the_plain_spelling():
    likelihood = esr.Gaussian(X, math.sqrt(30) * X + 1e-4 * NOISE, 1e-4)
    assert esr.search(likelihood, "exp_log", 6, criterion="esr", progress=False).best.formula == "sqrt(30)*x"
