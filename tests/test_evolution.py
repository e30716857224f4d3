"""The genetic search, and the algebra on which it relies."""

from random import Random

import jax.numpy as jnp
import numpy as np
import pytest

import bayes_esr as esr
from bayes_esr.expressions import OPERATORS, Variable, evaluate, number_parameters, parameter_names, parse
from bayes_esr.expressions.editing import join, parameter, parameter_values, with_values
from bayes_esr.expressions.rewriting.absorbing import respellings, scaled, simplify
from bayes_esr.searching.evolution.descent import Descent
from bayes_esr.searching.evolution.guidance import Guide
from bayes_esr.searching.evolution.population import Individual, Population

X = np.linspace(1, 3, 40)
SMALL = {"max_complexity": 11, "progress": False}


def valued(formula):
    tree = parse(formula)
    return with_values(tree, 1.3 + 0.4 * np.arange(len(parameter_names(tree))))


def curve(tree):
    named, theta = number_parameters(tree), np.array(parameter_values(tree))
    return evaluate(named, {"x": X - 2.01} | dict(zip(parameter_names(named), theta))) + 0 * X


def random_tree(random, size):
    if size < 2:
        return parameter(random.uniform(-2, 2)) if random.random() < 0.6 else Variable("x")
    op = OPERATORS[random.choice([*"+-*/" * 3, "pow", "pow", "inv", "exp", "log", "sqrt", "square", "cube"])]
    left = random.randint(1, max(1, size - 2))
    return join(op, *(random_tree(random, n) for n in ((size - 1,) if op.arity == 1 else (left, size - 1 - left))))


def test_rewrites_keep_the_curve():
    random, checked = Random(0), 0
    with np.errstate(all="ignore"):
        for _ in range(1500):
            tree = random_tree(random, random.randint(3, 13))
            before = curve(tree)
            if (np.abs(before) < 1e6).all():
                checked += 1
                plain = simplify(tree)
                assert plain.size <= tree.size
                for each in (plain, *respellings(plain)):
                    np.testing.assert_allclose(curve(each), before, rtol=1e-6, atol=1e-9)
                np.testing.assert_allclose(curve(scaled(tree, -1.7, force=True)), -1.7 * before, rtol=1e-6, atol=1e-9)
    assert checked > 1000


@pytest.mark.parametrize(
    ("formula", "plain"),
    [
        ("a0*(a1*x + a2)", "a0 + x*a1"),
        ("(a0*x)*(a1*sin(x))", "a0*x*sin(x)"),
        ("a0*exp(x + a1)", "exp(x + a0)"),
        ("(a0 + x) - (a1 + a2*x*x)", "(a0 + x) + a1*x*x"),
        ("x/a0 + a1**a2", "a0*x + a1"),
        ("a0/(a1/x + a2 + x/a3)", "a0/(a1/x + a2 + x)"),
        ("(a0*x + a1)*(a2*sin(x) + a3)", "(a0*x + a1)*(sin(x) + a2)"),
        ("a0/sqrt(a1*(x*x) + a2)", "a0/sqrt(x*x + a1)"),
    ],
)
def test_redundant_parameters_go(formula, plain):
    assert simplify(valued(formula)).key == valued(plain).key


def test_a_carried_value_is_used_by_evaluation_alone():
    plain, carrying = parse("a*x"), with_values(parse("a*x"), [2.0])
    assert (carrying, hash(carrying), repr(carrying)) == (plain, hash(plain), repr(plain))
    assert (evaluate(carrying, {"x": 3.0}), evaluate(carrying, {"x": 3.0, "a": 5.0})) == (6, 15)


@pytest.mark.parametrize(
    "formula",
    [f"a0*{name}(a1*x - a2)" for name, op in OPERATORS.items() if op.arity == 1]
    + ["(a0 - x)**3/(a1 + x)", "-(a0 - x)**(a1*x)", "sqrt(2)*hypot(a0*x, a1)"],
)
def test_guidance_has_the_slopes_of_central_differences(formula):
    tree = parse(formula, operators=[esr.Operator("hypot", 2, jnp.hypot)])
    theta, sigma = np.array([1.33, 1.7, 2.9])[: tree.parameters], 0.1 * X
    guide = Guide(esr.Gaussian(X, X, sigma), X[:, None], (), Random(0))
    ahead, behind = (
        np.array([evaluate(with_values(tree, theta + step), {"x": X}) for step in size * np.eye(len(theta))])
        for size in (1e-7, -1e-7)
    )
    jacobian = guide.linearise(with_values(tree, theta)).jacobian
    np.testing.assert_allclose(jacobian, (ahead - behind) / 2e-7 / sigma, rtol=1e-5, atol=1e-5)


def test_a_long_function_does_not_displace_short_ones():
    population = Population(places=1)
    short, long, better, padded = (
        Individual(valued(formula), np.zeros(0), cost, score)
        for formula, cost, score in [("a0*x", 90, 99), ("a0*x*x", 40, 50), ("a0*x + x", 20, 30), ("x*x*x*a0", 20, 35)]
    )
    assert [population.admit(each) for each in (short, long, better, padded)] == [True, True, True, False]
    assert population.front() == [short, better]


@pytest.fixture(scope="module")
def seeded():
    """A law of eleven nodes, and a search that stops at five."""
    y = 2.3 * X / (0.37 + (X - 1.9) ** 2) + 0.02 * np.random.default_rng(0).standard_normal(40)
    return esr.search(esr.Gaussian(X, y, 0.02), max_complexity=5, progress=False)


@pytest.fixture(scope="module")
def evolved(seeded):
    return esr.evolve(seeded, generations=15, **SMALL)


def test_most_seeds_match_the_true_law(seeded, evolved):
    """About one short run in fifteen fails, and rounding, which differs between processors, decides which."""
    others = [esr.evolve(seeded, generations=15, seed=seed, **SMALL) for seed in range(1, 7)]
    truth = esr.fit("a0*x/(a1 + (x - a2)**2)", seeded.likelihood, start=[2.3, 0.37, 1.9])
    assert seeded.best.score > truth.score + 100
    assert np.median([each.best.score for each in (evolved, *others)]) < truth.score + 2
    assert (evolved.best.origin, evolved.best.exhaustive) == ("evolved", False)


def test_evolved_rows_score_as_their_formulas_do(seeded, evolved):
    rows = [model for model in evolved[:100] if model.origin == "evolved"]
    assert len(evolved) > len(seeded) and max(model.complexity for model in rows) <= 11
    for model in rows[:5]:
        again = esr.fit(model.formula, seeded.likelihood, start=model.parameters)
        assert again.score == pytest.approx(model.score, abs=1e-2)


def test_generations_and_a_seed_fix_the_result(seeded):
    first, second, other = (
        [(model.formula, model.score) for model in esr.evolve(seeded, generations=3, seed=seed, **SMALL)[:30]]
        for seed in (1, 1, 2)
    )
    assert first == second != other


def test_no_function_is_fitted_twice(seeded, monkeypatch):
    keys, encode = [], Descent.encode
    monkeypatch.setattr(Descent, "encode", lambda self, trees: keys.extend(g.key for g in trees) or encode(self, trees))
    esr.evolve(seeded, generations=4, **SMALL)
    assert len(keys) == len(set(keys)) > 400


def test_snapping_can_be_switched_off():
    y = np.pi * X + 1e-3 * np.random.default_rng(0).standard_normal(40)
    results = esr.search(esr.Gaussian(X, y, 1e-3), max_complexity=3, snap=False, progress=False)
    assert not esr.evolve(results, generations=1, **SMALL).best.parameters
    assert esr.evolve(results, generations=1, snap=False, simplify=False, **SMALL).best.parameters


@pytest.mark.parametrize(
    "options", [{"max_complexity": 2}, {"max_complexity": 999}, {"time_limit": 0}, {"generations": 0}, {"seed": 0.5}]
)
def test_bad_settings_are_refused(seeded, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        esr.evolve(seeded, **options)
