"""Searches and fits from end to end."""

import math
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from itertools import cycle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import sympy
from brute_force import all_trees

import bayes_esr as esr
from bayes_esr.expressions import evaluate, parameter_names, parse, resolve_operators, to_text
from bayes_esr.fitting.restarts import best_starts
from bayes_esr.fitting.schedule import Schedule
from bayes_esr.library import load_library
from bayes_esr.searching.refining import Proposal, refine

CHRONOMETER_NORM = 121.2163  # the papers quote chi-squared / 2
X = np.arange(1.0, 6)


def search(likelihood, max_complexity=5, operators="core", **options):
    return esr.search(likelihood, operators, max_complexity, progress=False, **options)


@pytest.mark.parametrize(
    ("formula", "parameters", "half_chi_squared", "function_cost", "parameter_cost"),
    [
        ("a0*x*x", [3883.44], 8.3637, 5.4931, 2.5334),
        ("a0*x**a1", [3834.51, 2.0299], 8.3487, 6.9315, 5.0847),
        ("a0 + a1*x**3", [3164.02, 1481.71], 7.2771, 12.3647, 3.7580),
        ("a0 + a1*x*x*x", [3164.02, 1481.71], 7.2771, 12.4766, 3.7580),
        ("a0 + a1*x**a2", [3322.97, 1374.96, 3.0819], 7.2709, 11.2661, 6.5249),
    ],
)
def test_published_chronometer_values(
    chronometers, formula, parameters, half_chi_squared, function_cost, parameter_cost
):
    model = esr.fit(formula, chronometers, criterion="esr")
    np.testing.assert_allclose(list(model.parameters.values()), parameters, rtol=1e-4)
    ours = model.neg_log_likelihood - CHRONOMETER_NORM, model.function_cost, model.parameter_cost
    np.testing.assert_allclose(ours, [half_chi_squared, function_cost, parameter_cost], atol=0.005)
    assert model.score - CHRONOMETER_NORM == pytest.approx(half_chi_squared + function_cost + parameter_cost, abs=0.005)


def test_the_chronometer_ranking_starts_as_published(chronometer_results):
    assert chronometer_results.best.formula == "a0*x*x"
    rows = [model for model in chronometer_results.rerank(criterion="esr")[:10] if model.origin == "exhaustive"][:4]
    assert [model.formula for model in rows] == ["a0*x*x", "abs(a0)**(x**a1)", "a0*abs(a1)**x", "a0*x**a1"]
    np.testing.assert_allclose([m.score - CHRONOMETER_NORM for m in rows], [16.39, 18.70, 20.08, 20.36], atol=0.01)


def test_no_witness_up_to_complexity_7_is_missed(chronometer_results, data_folder):
    witnesses = pd.read_csv(data_folder / "../reference/chronometer_witnesses.csv").query("complexity <= 7")
    assert len(witnesses) > 30
    results = chronometer_results.rerank(criterion="esr")
    for witness in witnesses.itertuples():
        row = results[results._search.position(parse(witness.formula))]
        assert row.neg_log_likelihood < witness.neg_log_likelihood + 0.1
        assert row.score < witness.score + 0.05 or row.neg_log_likelihood < witness.neg_log_likelihood - 0.1


@pytest.mark.parametrize(("operators", "low"), [("core", 0.3), ("core", -2), ("exp_log", 0.3)])
def test_each_leading_row_has_the_best_score_of_its_members(operators, low):
    x = np.linspace(low, 2.5, 40)
    likelihood = esr.Gaussian(x, 1.02 * np.exp(0.9 * x) + 0.1 * np.random.default_rng(0).standard_normal(40), 0.1)
    results = search(likelihood, 6, operators, snap=False)
    library = load_library(resolve_operators(operators), 6, results.domain)
    members = defaultdict(list)
    for tree in all_trees(results.settings.operators, "x", 6):
        head = library.classify(tree)
        if head is not None and len(parameter_names(tree)) == library.forms["parameters"][head]:
            members[results.ranking.position_of_class(head)].append(tree)
    for position, row in enumerate(results[:20]):
        trees = members[position]
        starts = best_starts(results.analysis.fitter, trees, Schedule(), 3)
        fits = results.analysis.score(
            refine([Proposal(tree, *start) for tree, start in zip(trees, starts)], results.analysis)
        )
        assert min(fit.neg_log_likelihood for fit in fits) > row.neg_log_likelihood - 1e-3
        same_curve = [fit for fit in fits if fit.neg_log_likelihood < row.neg_log_likelihood + 1e-6]
        best = min(same_curve, key=lambda fit: fit.score)
        assert row.score < best.score + 1e-3, (row, to_text(best.tree, results.domain))


def test_rows_are_ordered_and_probabilities_sum_to_one(chronometer_results):
    table = chronometer_results.to_dataframe()
    assert list(table["rank"]) == list(range(1, len(chronometer_results) + 1))
    assert (np.diff(table["score"][np.isfinite(table["score"])]) > -1e-5).all()
    assert table["probability"].sum() == pytest.approx(1)
    assert (table.query("status in ('duplicate', 'undefined')")["probability"] == 0).all()
    assert table["status"].value_counts().to_dict() == chronometer_results.status_counts()
    assert chronometer_results[-1].rank == len(table)
    assert chronometer_results.probability(lambda m: m.complexity <= 5, weights="score") == pytest.approx(
        table.query("complexity <= 5")["probability"].sum(), abs=2e-3
    )


def test_the_pareto_front_holds_each_row_that_beats_all_simpler_ones(chronometer_results):
    table = chronometer_results.to_dataframe()
    for by in ("score", "neg_log_likelihood"):
        best = table.groupby("complexity")[by].min()
        expected = best[best < best.cummin().shift(fill_value=np.inf) - 1e-5]
        assert {m.complexity: getattr(m, by) for m in chronometer_results.pareto_front(by)} == pytest.approx(
            dict(expected)
        )


def test_find_reads_any_spelling(chronometer_results):
    for formula in ("a0*x**2", "x/(b/x)", "3*c*x^2", "a0*a1*square(x)"):
        assert chronometer_results.find(formula).rank == 1
    outside = chronometer_results.find("a0*exp(a1*x) + a2*sin(x)")
    assert chronometer_results[outside.rank - 2].score <= outside.score <= chronometer_results[outside.rank - 1].score


def test_the_summary_warns_of_the_complexity_limit_and_a_bad_fit(quad, chronometer_results):
    assert "limit" not in str(chronometer_results) and "16.73" in str(chronometer_results)
    summary = str(search(quad, 3))
    assert "complexity limit" in summary and "badly" in summary


@pytest.mark.parametrize("name", ["lambda", "E", "I", "S", "N", "beta", "mass (kg)"])
def test_a_variable_may_have_any_name(name, quad_data, quad):
    frame = pd.DataFrame({name: quad_data[0]})
    quoted = f"`{name}`"
    model = esr.fit(f"a0*{quoted}*{quoted}", esr.Gaussian(frame, quad_data[1], 0.1), start=[1.0])
    assert model.score == pytest.approx(esr.fit("a0*x*x", quad, start=[1.0]).score)
    assert model.to_sympy().free_symbols == {sympy.Symbol(name)}
    assert list(frame.columns) == [name]


def test_two_variables_and_reordered_columns():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.uniform(1, 3, (40, 2)), columns=["m", "r"])
    y = 6.7 * frame["m"] / frame["r"] + 0.05 * random.standard_normal(40)
    results = search(esr.Gaussian(frame, y, 0.05))
    assert results.find("G*m/r").rank == 1
    np.testing.assert_array_equal(results.best.predict(frame[["r", "m"]]), results.best.predict(frame.to_numpy()))


@pytest.mark.parametrize("factor", [1, 1000])
def test_noise_is_fitted_without_error_bars(quad_data, factor):
    best = search(esr.Gaussian(quad_data[0], factor * quad_data[1]), snap=False).best
    assert best.formula == "a0*x*x"
    assert best.nuisance["noise"] == pytest.approx(np.std(factor * quad_data[1] - best.predict(quad_data[0])), rel=0.02)


def test_exact_data_tie_at_the_noise_floor_and_the_simplest_wins():
    x = np.linspace(1, 5, 40)
    best = search(esr.Gaussian(x, 1.3 + 2.7 * x), 7, snap=False).best
    assert best.complexity == 5 and math.isfinite(best.score)
    np.testing.assert_allclose(best.predict([0, 1]), [1.3, 4], rtol=1e-9)


def test_useless_and_redundant_parameters_gain_nothing():
    likelihood = esr.Gaussian(X, 2 * X, 0.5)
    plain, offset, redundant = (esr.fit(formula, likelihood) for formula in ("a0*x", "a0 + a1*x", "a0*a1*x"))
    assert (offset.status, redundant.status) == ("ok", "singular")
    assert offset.errors["a0"] == pytest.approx(0.5244, abs=1e-4)
    for model in (offset, redundant):
        assert np.isfinite(list(model.errors.values())).all() and model.parameter_cost > plain.parameter_cost


def test_constant_data_and_a_single_row():
    for rows in (5, 1):
        best = search(esr.Gaussian(X[:rows] + 1, np.full(rows, 7.3), 0.01), snap=False).best
        assert best.formula == "a0"
        np.testing.assert_allclose(best.predict(np.ones((2, 3))), np.full((2, 3), 7.3))


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_a_fit_is_the_same_in_any_units(line, factor):
    plain, scaled = esr.fit("a0 + a1*x", line), esr.fit("a0 + a1*x", esr.Gaussian(X * factor, 1 + 2 * X, 0.5))
    assert scaled.parameters["a1"] * factor == pytest.approx(2)
    assert scaled.score == pytest.approx(plain.score)


LAWS = {
    "a0*x**a1": lambda u: 1.3 * u**0.62,
    "a0/(a1 + x)": lambda u: 2 / (0.7 + u),
    "a0*x/(a1 + x)": lambda u: u / (1.5 + u),
    "a0 + a1/(x*x)": lambda u: 3 + 0.2 / u**2,
    "a0*pow(a1, x/a2)": lambda u: 4 * np.exp(-u / 1.7),
}


@pytest.mark.parametrize(("formula", "units"), list(zip(LAWS, cycle([(1e20, 1e-23), (1e-10, 1e-23), (1e-10, 1e40)]))))
def test_laws_in_si_units_are_fitted_as_well_as_near_one(formula, units):
    x_unit, y_unit = units
    u = np.geomspace(0.2, 8, 40)
    y = LAWS[formula](u) * (1 + 0.02 * np.random.default_rng(0).standard_normal(40))
    plain = esr.fit(formula, esr.Gaussian(u, y, 0.02 * y))
    results = search(esr.Gaussian(u * x_unit, y * y_unit, 0.02 * y * y_unit), 7, snap=False)
    row = results.find(formula)
    assert row.neg_log_likelihood - 40 * math.log(y_unit) == pytest.approx(plain.neg_log_likelihood, abs=0.01)
    assert row.rank <= 3 and row.formula == results[row.rank - 1].formula


def test_the_scale_is_found_behind_a_predict_function():
    x = np.geomspace(1e19, 1e21, 32)
    y = np.sqrt(3e-70 * x**1.2)
    assert esr.fit(
        "a0*x**a1", esr.Gaussian(x, y, 0.01 * y, predict=lambda f: jnp.sqrt(f(x)))
    ).parameters == pytest.approx({"a0": 3e-70, "a1": 1.2}, rel=1e-4, abs=0)


def test_a_power_law_through_the_origin():
    x = np.linspace(0, 4, 40)
    model = esr.fit("a0*x**a1", esr.Gaussian(x, 2 * x**1.5, 0.1))
    assert model.status == "ok" and model.parameters == pytest.approx({"a0": 2, "a1": 1.5})
    assert np.isfinite([model.score, *model.errors.values()]).all()


def test_counts_and_a_positive_log_likelihood(quad_data):
    x = quad_data[0]
    precise = esr.Gaussian(x, 3 * x**2 + 1e-4 * np.random.default_rng(0).standard_normal(40), 1e-4)
    for likelihood in (esr.Poisson(np.arange(6), [0, 0, 1, 3, 7, 12]), precise):
        results = search(likelihood)
        assert math.isfinite(results.best.score) and results.to_dataframe()["probability"].sum() == pytest.approx(1)
    assert results.best.neg_log_likelihood < 0


@pytest.mark.parametrize(
    "law", [lambda x: np.abs(x) ** 1.5, lambda x: x**3, lambda x: np.abs(x) ** 3], ids=["1.5", "3", "abs"]
)
def test_exports_agree_on_signed_data(law):
    x = np.linspace(-2, 2, 40)
    results = search(esr.Gaussian(x, law(x), 0.01), 6)
    np.testing.assert_allclose(results.best.predict(x), law(x), atol=1e-3)
    for model in results[:100]:
        ours = model.predict(x)
        values = {name: np.float64(value) for name, value in model.parameters.items()} | {"x": x}
        tolerance = {"rtol": 1e-10, "atol": 1e-10, "err_msg": model.formula}
        np.testing.assert_allclose(evaluate(parse(model.formula), values), ours, **tolerance)
        exported = model.to_sympy()
        np.testing.assert_allclose([float(exported.subs("x", each)) for each in x[::13]], ours[::13], **tolerance)


def test_exported_digits_keep_a_curve_far_from_the_origin():
    x = 2460000 + np.linspace(0, 1, 40)
    model = esr.fit("a0 + a1*x", esr.Gaussian(x, 5 * (x - 2460000), 0.01))
    exported = sympy.sympify(str(model.to_sympy()))
    assert max(abs(float(exported.subs("x", each)) - 5 * (each - 2460000)) for each in x[::13]) < 0.001


def test_a_users_operator_is_searched_and_exported(quad_data):
    x = quad_data[0]
    sinh = esr.Operator("sinh", 1, jnp.sinh, symbolic=sympy.sinh)
    best = search(esr.Gaussian(x, 1.7 * np.sinh(x), 0.01), 4, ["core", sinh], snap=False).best
    assert best.formula == "a0*sinh(x)"
    assert float(best.to_sympy().subs("x", 2)) == pytest.approx(best.predict(2.0), rel=1e-14)


def test_nothing_is_stale_when_a_plug_ins_data_change():
    y = 1 + 2 * X
    likelihood = esr.Custom(lambda f: -jnp.sum((f(X) - y) ** 2), X)
    before = esr.fit("a0*x", likelihood, start=[1.0]).parameters["a0"]
    y = 2 * y
    assert esr.fit("a0*x", likelihood, start=[1.0]).parameters["a0"] == pytest.approx(2 * before)


def test_another_process_with_other_batches_gives_the_same_order(chronometer_results, monkeypatch):
    code = """
import bayes_esr as esr, bayes_esr.fitting.batches as batches, sys
batches._WORK_PER_CALL = 2e5
results = esr.search(esr.astro.chronometers(), max_complexity=7, progress=False)
assert not {"pandas", "numpyro", "arviz", "nltk", "astropy", "matplotlib"} & set(sys.modules)
print(*(model.formula for model in results), sep="\\n")
"""
    monkeypatch.setenv("PYTHONHASHSEED", "12345")
    output = subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE, text=True).stdout
    assert output.splitlines() == [model.formula for model in chronometer_results]


def test_max_parameters_is_respected(quad):
    assert {len(model.parameters) for model in search(quad, max_parameters=1)} == {0, 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_complexity": 20}, r"[\d,]{15,} trees"),
        ({"max_complexity": 10**6}, "at most 60"),
        ({"max_complexity": 0}, "max_complexity must be a whole number"),
        ({"max_complexity": 7.5}, "max_complexity must be a whole number"),
        ({"criterion": "bic"}, "criterion must be one of"),
        ({"function_prior": "katz"}, "function_prior"),
        ({"parameter_prior": (0, 1)}, "NumPyro distribution"),
        ({"operators": ["sine"]}, "Unknown operator"),
        ({"constants": {"pi": 3}}, "already in use"),
        ({"executor": 4}, "executor must be"),
    ],
)
def test_bad_settings_are_refused(quad, options, message):
    with pytest.raises(ValueError, match=message):
        esr.search(quad, **options)


def test_a_start_must_name_every_parameter(quad):
    with pytest.raises(ValueError, match=r"\['a0', 'a1'\]"):
        esr.fit("a0*x**a1", quad, start={"a0": 1})


def test_one_formula_takes_one_row_even_if_rounding_hides_its_parameter(quad_results):
    model = esr.fit("a0 + 3*x*x", quad_results.likelihood, start=[1])
    rows = [replace(model.candidate, theta=np.array([a]), errors=np.array([a])) for a in (1e-10, 1.3e-10)]
    assert len(quad_results.including(rows)) == len(quad_results.including(rows[:1]))
