"""The Katz prior: its probabilities, its corpora, and its use in a search."""

import json
import math
import pickle
from collections import defaultdict

import numpy as np
import pytest
from brute_force import all_trees
from hypothesis import given
from hypothesis import strategies as st

import bayes_esr as esr
from bayes_esr.expressions import (
    OPERATOR_SETS,
    OPERATORS,
    Alphabet,
    Call,
    Domain,
    complexity,
    evaluate,
    nodes,
    parameter_names,
    parse,
    resolve_operators,
)
from bayes_esr.expressions.rewriting import in_operators
from bayes_esr.library import load_library
from bayes_esr.scoring.backoff import NUMBER, ROOT, VARIABLE, _discounting, context_of
from bayes_esr.scoring.corpus import read_corpus, read_formula
from bayes_esr.scoring.priors import NodeCount

OSCILLATIONS = ["A*sin(w*t + p)", "A*sin(w*t) + B*sin(v*t)", "A*exp(-g*t)*sin(w*t)", "sin(x) + cos(y)", "x*sin(t)"]


@pytest.fixture(scope="module")
def physics():
    return esr.Katz("physics")


def alphabet(operators, variables=("x",)):
    return Alphabet(variables, resolve_operators(operators) if operators else ())


formulas = st.recursive(
    st.sampled_from(["x", "y", "a0"]),
    lambda inner: (
        st.builds("{}({})".format, st.sampled_from(["sin", "exp", "sqrt", "arctan", "-"]), inner)
        | st.builds("({}){}({})".format, inner, st.sampled_from(["+", "-", "*", "/", "**"]), inner)
    ),
    max_leaves=6,
)
symbols = st.sampled_from([*OPERATORS, ROOT, NUMBER, VARIABLE, "never seen"])


@given(
    st.lists(formulas, min_size=1, max_size=20),
    st.integers(1, 5),
    st.integers(0, 3),
    st.sampled_from([None, "+", *OPERATOR_SETS]),
    st.lists(symbols, max_size=4),
    st.none() | symbols,
)
def test_every_context_sums_to_one(corpus, order, min_count, operators, line, sibling):
    model = esr.Katz(corpus, order, min_count).within(alphabet(operators)).model
    seen = [context for length in range(2, order + 2) for context in model.counts[length].conditions()]
    for context in [(), context_of(tuple(line), sibling), *seen]:
        probabilities = [model.score(symbol, context) for symbol in model.symbols]
        assert sum(probabilities) == pytest.approx(1, abs=1e-12)
        assert min(probabilities) > 0


def test_probabilities_match_a_calculation_by_hand():
    prior = esr.Katz(["x + x", "x + a0"], order=2).within(alphabet("+ *"))
    # Each bigram was seen twice (root +, + variable) or once (either second child): D = 2/(2 + 2*2).
    assert prior.model.score("+", (ROOT,)) == pytest.approx((2 - 1 / 3) / 2)
    # The two with a sibling were seen once each, and are discounted by a half.
    assert prior.cost("x + a0") == pytest.approx(-math.log((5 / 6) * (5 / 6) * (1 / 4)))
    # The rest of a context is shared as the unigrams are.
    ratio = prior.model.score(VARIABLE, (ROOT,)) / prior.model.score(NUMBER, (ROOT,))
    assert ratio == pytest.approx(prior.model.score(VARIABLE) / prior.model.score(NUMBER))


def test_counts_that_follow_a_power_law_get_the_good_turing_discount():
    number = {r: 3600 // r**2 for r in range(1, 7)}
    discounted = _discounting([r for r, times in number.items() for _ in range(times)])
    for r in range(1, 6):
        assert discounted(np.array(r)) == pytest.approx((r + 1) * number[r + 1] / number[r])


def test_the_probabilities_of_all_trees_sum_to_one():
    # Short formulas make long trees so rare that those up to 7 nodes hold nearly everything.
    prior = esr.Katz(["x", "a0", "x + a0", "x + y", "a0 + x", "1/x"] * 20).within(alphabet("+ inv", ("x", "y")))
    total = sum(math.exp(-prior.tree_cost(tree)) for tree in all_trees(resolve_operators("+ inv"), "xy", 7))
    assert 0.99 < total <= 1


@pytest.mark.parametrize("order", [2, 3, 9])
@pytest.mark.parametrize("operators", [None, "oscillatory"])
@pytest.mark.parametrize("corpus", [OSCILLATIONS, "physics"], ids=["oscillations", "physics"])
def test_a_sum_of_sines_beats_a_sine_of_a_sine(corpus, operators, order):
    plain, nested = "sin(x1) + sin(x2)", "sin(sin(x1 + x2))"
    assert NodeCount().tree_cost(parse(plain, ("x1", "x2"))) == NodeCount().tree_cost(parse(nested, ("x1", "x2")))
    prior = esr.Katz(corpus, order)
    assert prior.cost(plain, operators=operators) < prior.cost(nested, operators=operators)


def test_a_second_argument_depends_on_its_sibling():
    prior = esr.Katz(["a0*x", "x*a0"] * 3, order=2)
    assert prior.cost("a0*x") < prior.cost("x*x") - 1


def test_rare_ngrams_are_ignored_under_min_count():
    assert esr.Katz(["sin(x)"], min_count=1).cost("sin(x)") == pytest.approx(2 * math.log(len(OPERATORS) + 2))


def test_numbers_constants_and_variables_cost_their_choice(physics):
    base = physics.cost("a0*x")
    assert physics.cost("7*x") == pytest.approx(base + math.log(7))
    assert physics.cost("(2/3)*x") == pytest.approx(base + math.log(6))
    assert physics.cost("pi*x") == pytest.approx(base + math.log(3))
    assert physics.cost("a0*u", variables=["u", "v", "w", "s"]) == pytest.approx(base + math.log(4))
    assert physics.cost("x**3") == pytest.approx(physics.cost("x**a0") + math.log(3))
    with_c = physics.within(alphabet(None), ["c"])
    assert with_c.tree_cost(parse("c*x", constants={"c": 3e8})) == pytest.approx(base + math.log(4))


@pytest.mark.parametrize("formula", ["-x", "sqrt(2)*x", "a0*exp(-x)", "tanh(x)**-2", "erf(x)*a0"])
def test_what_a_search_cannot_spell_has_a_moderate_cost(physics, formula):
    own = [esr.Operator("erf", 1, abs)]
    tree = parse(formula, operators=own)
    for operators in (None, "core", "inflation_a"):
        assert 0.5 < physics.within(alphabet(operators)).tree_cost(tree) / complexity(tree) < 6


@pytest.mark.parametrize("operators", list(OPERATOR_SETS))
@pytest.mark.parametrize(
    "formula", ["x**2 + 1/x", "x**-1.5", "x**4 - x**x", "sqrt(x)*e**x", "cube(x)/square(x + 1)", "tanh(x)", "-x"]
)
def test_rewriting_keeps_the_curve_and_uses_the_search_s_operators(formula, operators):
    allowed = frozenset(OPERATOR_SETS[operators].split())
    tree, x = parse(formula), {"x": np.linspace(0.5, 2, 5)}
    rewritten = in_operators(tree, allowed)
    assert {node.operator.symbol for node in nodes(rewritten) if isinstance(node, Call)} <= allowed
    assert evaluate(rewritten, x) == pytest.approx(evaluate(tree, x))


def test_a_corpus_teaches_a_search_in_its_own_spelling():
    def gain(formula, corpus, operators):
        return esr.Katz(["x"]).cost(formula, operators=operators) - esr.Katz(corpus).cost(formula, operators=operators)

    assert gain("square(x)", ["x**2"], "extended") > 2
    assert gain("a0**x", ["exp(x)"], "core") > 2
    assert gain("sin(x + a0)", ["cos(x)"], "oscillatory") > 2


def test_only_the_ngrams_with_a_foreign_operator_are_dropped():
    counts = esr.Katz(["a0*arctan(x + x)"]).within(alphabet("core")).model.counts
    assert dict(counts.unigrams) == {"*": 1, "+": 1, NUMBER: 1, VARIABLE: 2}
    assert counts[["+"]][VARIABLE] == 1 and counts[["*", "+"]].N() == 0


@pytest.mark.parametrize(("name", "least"), [("physics", 150), ("astro", 40), ("inflation", 60)])
def test_shipped_corpora_are_named_distinct_and_declare_their_variables(name, least):
    lines = [text for text, _ in read_corpus(name)]
    assert len({line.split(":")[0] for line in lines}) == len(lines) >= least
    for line in lines:
        tree, variables = read_formula(line)
        assert {getattr(node, "name", None) for node in nodes(tree)} >= set(variables), line
        assert f"({', '.join(variables)}) = " in line


def test_inflation_corpus_holds_the_encyclopaedia_s_models(data_folder):
    path = data_folder / "inflation" / "encyclopaedia_potentials.csv"
    theirs = {line.split(";")[0] for line in path.read_text().splitlines()[1:]}
    ours = {line.split("):")[0].split("(")[-1] for line in esr.Katz("inflation").formulas}
    assert theirs <= ours
    assert len(esr.Katz(path).formulas) == len(theirs)


FILES = {
    "plain": b"a0*x**2\nsin(x) + log(x)",
    "windows": "\ufeff# mine\r\n\r\na0*x^2\r\nsin(x) + ln(x)  # see: notes\r\n".encode(),
    "utf16": "Böhm: y = a0·x²\r\nSin(x) + Log(x)\r\n".encode("utf-16"),
    "cp1252": "Ampère's law, #2: B(r) = k*r**2\rwave: sin(t) + log(t)\r".encode("cp1252"),
    "python": b'"a*x**2",\n"np.sin(x) + np.log(x)",\n',
    "csv": b'name,Formula,# variables\n"law, first","a0*pow(x, 2)",1\nsecond,sin(x) + log(x),1\n,,\n',
    "semicolons": b"Equation;note\na0*x**2;\nsin(x)+log(x);ok\n",
}


@pytest.mark.parametrize("kind", list(FILES))
def test_files_are_read_as_users_save_them(tmp_path, kind):
    path = tmp_path / "corpus.txt"
    path.write_bytes(FILES[kind])
    prior, expected = esr.Katz(path), esr.Katz(["a0*x**2", "sin(x) + log(x)"])
    path.unlink()
    rebuilt = esr.Katz.from_dict(json.loads(json.dumps(prior.to_dict())))
    for formula in ("a0*x**2", "sin(x) + log(x)", "x/a0"):
        assert prior.cost(formula) == rebuilt.cost(formula) == expected.cost(formula)


def test_a_description_or_a_pickle_rebuilds_the_prior():
    prior = esr.Katz("astro", order=2, min_count=1)
    assert prior.to_dict() == {"corpus": "astro", "order": 2, "min_count": 1}
    cost = prior.cost("a0/x**2")
    for other in (esr.Katz.from_dict(prior.to_dict()), pickle.loads(pickle.dumps(prior))):
        assert (other.name, other.cost("a0/x**2")) == (prior.name, cost)
    with pytest.raises(ValueError, match="list of formulas"):
        esr.Katz.from_dict(prior.to_dict() | {"corpus": __file__})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("phsyics",), "physics, astro, inflation"),
        ((None,), "list of formulas"),
        (([],), "no formula"),
        ((["x", 3],), "formula 2: a formula must be text"),
        ((["x", "2x"],), "formula 2: .* 2\\*x"),
        ((["a(1 + x)"],), "a is not an operator"),
        ((["x"], 0), "order"),
        ((["x"], 2.5), "order"),
        ((["x"], 3, -1), "min_count"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        esr.Katz(*arguments)


def test_a_bad_file_names_its_line(tmp_path):
    path = tmp_path / "corpus.txt"
    path.write_text("# mine\nx\nx +\n")
    with pytest.raises(ValueError, match="corpus.txt, line 3"):
        esr.Katz(path)
    path.write_bytes(b"PK\x03\x04\x00\x00")
    with pytest.raises(ValueError, match="not a text file"):
        esr.Katz(path)


@pytest.mark.parametrize(
    ("operators", "variables", "size", "order"),
    [("core", "x", 7, 3), ("extended", "x", 5, 9), ("core", "xy", 5, 2), ("inflation_a", "x", 4, 1)],
)
def test_class_costs_equal_brute_force_over_all_spellings(operators, variables, size, order):
    library = load_library(resolve_operators(operators), size, Domain(tuple(variables)))
    prior = esr.Katz("physics", order).within(library.alphabet)
    cheapest = defaultdict(lambda: math.inf)
    for tree in all_trees(library.alphabet.operators, variables, size):
        head = library.classify(tree)
        if head is not None and len(parameter_names(tree)) == library.forms["parameters"][head]:
            cheapest[head] = min(cheapest[head], prior.tree_cost(tree))
    heads = library.classes()
    estimates = prior.estimate(library, heads)
    assert estimates == pytest.approx([cheapest[head] for head in heads], abs=1e-4)
    for head, estimate in zip(heads, estimates):
        forms = np.flatnonzero((library.forms["head"] == head) & library.forms["irredundant"])
        trees = [prior.cheapest(library, form) for form in forms]
        assert {library.classify(tree) for tree in trees} == {head}
        assert min(map(prior.tree_cost, trees)) == pytest.approx(estimate, abs=1e-4)


def test_rerank_equals_a_fresh_search(quad, quad_results, physics):
    fresh = esr.search(quad, max_complexity=5, function_prior=physics, progress=False)
    reranked = quad_results.rerank(function_prior=physics)
    assert len(fresh) >= 100
    assert [model.formula for model in reranked[:100]] == [model.formula for model in fresh[:100]]
    assert [model.score for model in reranked[:100]] == pytest.approx([model.score for model in fresh[:100]])
    assert fresh.best.function_cost == pytest.approx(physics.cost(fresh.best.formula, operators="core"))
    assert fresh.best.function_cost != pytest.approx(quad_results.best.function_cost)
