"""The library against plain brute force, and its cache."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import jax.numpy as jnp
import numpy as np
import pytest
from brute_force import all_trees, curve, lost_trees, random_trees, reproduces

import bayes_esr as esr
from bayes_esr.expressions import Domain, parameter_names, parse, resolve_operators
from bayes_esr.library import Members, count_classes, count_trees, enumeration, load_library
from bayes_esr.library.identities import IDENTITIES
from bayes_esr.scoring import NodeCount

POSITIVE = Domain(("x",))
SIGNED = Domain(("x",), frozenset("x"))
CORE = resolve_operators("core")


@pytest.mark.parametrize(
    ("operators", "domain", "top"),
    [
        ("core", POSITIVE, 6),
        ("core", SIGNED, 6),
        ("oscillatory", SIGNED, 6),
        ("exp_log", POSITIVE, 6),
        ("extended", SIGNED, 5),
        ("core", Domain(("x", "y"), frozenset("y")), 5),
    ],
    ids=lambda value: "-".join(sorted(value.signed)) or "positive" if isinstance(value, Domain) else None,
)
def test_every_tree_belongs_to_a_class_that_reproduces_it(operators, domain, top):
    operators = resolve_operators(operators)
    library = load_library(operators, top, domain)
    trees = all_trees(operators, domain.names, top)
    assert len(trees) == count_trees(operators, len(domain.names), top)
    assert lost_trees(library, trees) == []


@pytest.mark.parametrize(
    ("operators", "domain", "top"),
    [("core", POSITIVE, 10), ("core", SIGNED, 9), ("exp_log", POSITIVE, 8), ("oscillatory", SIGNED, 8)],
)
def test_long_random_trees_belong_to_classes_that_reproduce_them(operators, domain, top):
    operators = resolve_operators(operators)
    library = load_library(operators, top, domain)
    for size in range(7, top + 1):
        assert lost_trees(library, random_trees(operators, domain.names, size, count=60, seed=0)) == []


def test_the_sampled_check_finds_a_false_merge():
    library, tree = load_library(CORE, 7, POSITIVE), parse("a0*x**a1 + a2")
    library.forms["head"][library.classify(tree)] = library.classify(parse("a0*a1**x + a2"))
    assert lost_trees(library, [tree]) == ["a0*x**a1 + a2"]


@pytest.mark.parametrize("line", IDENTITIES.strip().splitlines(), ids=str.strip)
def test_each_identity_joins_two_sides_that_reproduce_each_other(line):
    for name, text in {"F": "(x*x)", "G": "(x**x)", "U": "(x*x)", "P": "(x*x)"}.items():
        line = line.replace(name, text)
    sides = [esr.expressions.number_parameters(parse(side.strip())) for side in line.split("=")]
    points = {"x": np.linspace(0.3, 1.6, 12)}
    for ours, theirs in permutations(sides):
        theta = [1.31, 0.73, 0.57, 0.9][: len(parameter_names(ours))]
        assert reproduces(theirs, curve(ours, theta, points), theta, points)


def test_members_hold_the_cheapest_spelling_of_every_class():
    library = load_library(CORE, 7, POSITIVE)
    members, prior = Members(library, by_shape=False), NodeCount()
    cheapest = defaultdict(lambda: np.inf)
    for tree in all_trees(CORE, "x", 7):
        head = library.classify(tree)
        if head is not None and len(parameter_names(tree)) == library.forms["parameters"][head]:
            cheapest[head] = min(cheapest[head], prior.tree_cost(tree))
    for head in library.classes().tolist():
        ours = min(prior.tree_cost(tree) for form in members.forms(head) for tree in members.spellings(form))
        assert ours == pytest.approx(cheapest[head])


@pytest.mark.parametrize(
    ("one", "other", "same_if_positive", "same_if_signed"),
    [
        ("a0*x", "x/a0", True, True),
        ("a0*(x + a1)", "a0 + a1*x", True, True),
        ("a0*a1*x", "x*inv(a0)", True, True),
        ("a0 + a1*x**3", "a0 - x*x*x/a1", True, True),
        ("pow(x, x/x)", "x", True, False),
        ("pow(x, a0)*x", "pow(x, a0)", True, False),
        ("pow(a0, x)", "a0*pow(a1, x)", False, False),
    ],
)
def test_merges_respect_the_sign_of_the_data(one, other, same_if_positive, same_if_signed):
    for domain, same in ((POSITIVE, same_if_positive), (SIGNED, same_if_signed)):
        library = load_library(CORE, 9, domain)
        heads = [library.classify(parse(formula)) for formula in (one, other)]
        assert None not in heads and (heads[0] == heads[1]) == same


def test_tree_counts_match_the_published_ones():
    assert [count_trees(CORE, 1, top) for top in (7, 10, 12)] == [19_114, 4_103_220, 170_641_224]


def test_extrapolated_count_is_close():
    assert count_classes(CORE, POSITIVE, 10) == pytest.approx(len(load_library(CORE, 10, POSITIVE).classes()), rel=0.2)


def test_values_recomputed_to_save_memory_give_the_same_library(tmp_path, monkeypatch):
    kept = load_library(CORE, 8, POSITIVE)
    monkeypatch.setenv("BAYES_ESR_CACHE", str(tmp_path))
    monkeypatch.setattr(enumeration, "_KEPT_BYTES", 2000)
    np.testing.assert_array_equal(load_library(CORE, 8, POSITIVE).forms, kept.forms)


def test_a_truncated_cache_file_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("BAYES_ESR_CACHE", str(tmp_path))
    with ThreadPoolExecutor(2) as pool:  # two writers at once
        first, _ = pool.map(lambda _: load_library(CORE, 5, POSITIVE), range(2))
    (path,) = tmp_path.rglob("*.npz")
    whole = path.read_bytes()
    for length in (0, 100, len(whole) // 2):
        path.write_bytes(whole[:length])
        np.testing.assert_array_equal(load_library(CORE, 5, POSITIVE).forms, first.forms)
        assert path.stat().st_size == len(whole)


def test_a_cache_folder_that_cannot_be_written_is_no_obstacle(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BAYES_ESR_CACHE", str(tmp_path / "file" / "cache"))
    assert len(load_library(CORE, 2, POSITIVE).classes()) == 3  # a0, x and inv(x)


def test_an_operator_redefined_under_its_old_name_gets_a_new_library(tmp_path, monkeypatch):
    monkeypatch.setenv("BAYES_ESR_CACHE", str(tmp_path))
    sizes = [
        len(load_library(resolve_operators(["+", esr.Operator("g", 1, apply)]), 3, POSITIVE).classes())
        for apply in (jnp.sinh, jnp.negative)
    ]
    assert sizes == [6, 5]  # a0, x, x + x, a0 + x, g(x), and g(g(x)) unless that is x


@pytest.mark.parametrize(("operators", "complexity"), [("- * pow log", 11), ("core log", 10)])
def test_a_deep_library_keeps_different_short_families_apart(operators, complexity):
    """Long trees such as a*(x - x) and log(a**x)/log(b**x) are where false equalities start, and they spread."""
    library = load_library(resolve_operators(operators), complexity, POSITIVE)
    families = ["a", "a*x", "a - x", "a**x", "x**a", "a*x**b", "a*log(x)", "a - b*log(x)", "a - x**b", "a - b*x"]
    heads = [library.classify(parse(text.replace("a", "a0").replace("b", "a1"))) for text in families]
    assert None not in heads
    assert len(set(heads)) == len(families)


@pytest.mark.parametrize(
    ("operators", "pairs"),
    [
        ("exp_log", [("a0*exp(x)", "exp(a0 + x)"), ("exp(a0*x)", "a0**x"), ("a0*x**a1", "pow(a0*x, a1)")]),
        ("extended", [("a0*sqrt(x)", "sqrt(a0*x)"), ("a0*square(x)", "square(a0*x)")]),
    ],
)
def test_a_deep_library_keeps_the_sign_of_an_amplitude_and_the_range_of_a_rate(operators, pairs):
    """sqrt(square(a*x + x + x)) looks like its argument unless some probe has a below -2."""
    library = load_library(resolve_operators(operators), 9, POSITIVE)
    for pair in pairs:
        assert len({None, *(library.classify(parse(text)) for text in pair)}) == 3, pair
