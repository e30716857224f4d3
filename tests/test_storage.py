"""Saved results come back whole, in this release and in later ones."""

import hashlib
import json
import subprocess
import sys
import zipfile
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayes_esr as esr
from bayes_esr.display.tables import json_table
from bayes_esr.expressions import Call, Constant, Number, Parameter, Variable, parameter_names, parse
from bayes_esr.expressions.operators import BUILT_IN
from bayes_esr.io import encoding, saving
from bayes_esr.scoring.priors import NodeCount
from bayes_esr.searching.renumbering import renumbered

VERSION_1 = Path(__file__).parent / "fixtures" / "version1.esr"


@pytest.fixture(scope="module")
def saved(quad_results, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "quad.esr"
    quad_results.save(path)
    return path


def rewrite(source, target, change):
    """A copy of a file, after ``change(header, arrays)``."""
    with zipfile.ZipFile(source) as archive:
        header = json.loads(archive.read("header.json"))
        arrays = {name[:-4]: np.load(archive.open(name)) for name in archive.namelist() if name.endswith(".npy")}
    change(header, arrays)
    with target.open("wb") as file:
        np.savez(file, **arrays)
    with zipfile.ZipFile(target, "a") as archive:
        archive.writestr("header.json", json.dumps(header))
    return target


def test_loaded_results_show_predict_and_export_alone(quad_results, saved, tmp_path):
    esr.load(saved).save(tmp_path / "again.esr")
    loaded, x = esr.load(tmp_path / "again.esr"), np.array([1.5, 4.0])
    assert json_table(loaded) == json_table(quad_results) and repr(loaded) == repr(quad_results)
    assert loaded.settings == quad_results.settings and loaded.to_latex() == quad_results.to_latex()
    assert loaded.find("a0*x**a1").rank == quad_results.find("a0*x**a1").rank
    np.testing.assert_array_equal(loaded.predict(x).upper, quad_results.predict(x).upper)
    with pytest.raises(ValueError, match=r"load\(path, likelihood\)"):
        loaded.rerank(criterion="fbf")


def test_with_its_likelihood_it_reranks_as_before(quad_results, saved, quad_data):
    x, y = quad_data
    loaded = esr.load(saved, esr.Gaussian(x, y * (1 + 1e-15), 0.1))
    ours, theirs = (each.rerank(criterion="fbf")[:10] for each in (loaded, quad_results))
    assert [model.score for model in ours] == pytest.approx([model.score for model in theirs])


def test_other_data_are_refused(saved, quad_data):
    x, y = quad_data
    others = [
        esr.Gaussian(x, y + 0.001 * (np.arange(40) == 3), 0.1),
        esr.Gaussian(x, y, 0.1001),
        esr.Gaussian(x + 1e-4, y, 0.1),
        esr.Gaussian(x[1:], y[1:], 0.1),
        esr.Gaussian({"t": x}, y, 0.1),
        esr.Gaussian(x, y),
        esr.Gaussian(x, y, 0.1, predict=lambda f: 2 * f(x)),
    ]
    for other in others:
        with pytest.raises(ValueError, match="other data"):
            esr.load(saved, other)


def test_a_lambda_likelihood_opens_in_a_new_process(quad_data, tmp_path):
    x, y = quad_data
    results = esr.search(esr.Gaussian(x, y, 0.1, predict=lambda f: f(x)), max_complexity=3, progress=False)
    results.save(tmp_path / "a.esr")
    script = "import sys, bayes_esr as esr; r = esr.load(sys.argv[1]); print(ascii([repr(r), str(r.best.to_sympy())]))"
    shown = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "a.esr"], capture_output=True, text=True, check=True
    )
    assert shown.stdout.strip() == ascii([repr(results), str(results.best.to_sympy())])


def test_a_failed_save_leaves_the_old_file_whole(quad_results, tmp_path, monkeypatch):
    path = tmp_path / "a.esr"
    path.write_bytes(b"old")

    def full(*args, **options):
        raise OSError("No space left on device")

    monkeypatch.setattr(saving.np, "save", full)
    with pytest.raises(OSError, match="No space"):
        quad_results.save(path)
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]
    with pytest.raises(ValueError, match="folder is missing"):
        quad_results.save(tmp_path / "absent" / "a.esr")


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_a_damaged_file_is_refused_or_unharmed(quad_results, saved, place, flip):
    """A flip of 0 stands for a cut. Some bytes, such as a member's date, do not matter."""
    content = bytearray(saved.read_bytes())
    index = int(place * len(content))
    content[index] ^= flip
    path = saved.with_name("damaged.esr")
    path.write_bytes(content if flip else content[:index])
    try:
        loaded = esr.load(path)
    except ValueError as error:
        assert "is damaged" in str(error)
    else:
        assert json_table(loaded) == json_table(quad_results)


def test_newer_foreign_and_pickled_files_are_refused(saved, tmp_path):
    path = tmp_path / "a.esr"
    with pytest.raises(ValueError, match="newer release"):
        esr.load(rewrite(saved, path, lambda header, _: header.update(version=saving.VERSION + 1)))
    with pytest.raises(ValueError, match="damaged"):
        esr.load(rewrite(saved, path, lambda _, arrays: arrays.update(score=arrays["score"].astype(object))))
    path.write_text("x,y\n1,2\n")
    with pytest.raises(ValueError, match="not written by Results.save"):
        esr.load(path)


LEAVES = st.one_of(
    st.sampled_from([Variable("x"), Parameter("a0"), Parameter("Ω m"), Constant("pi", np.pi), Constant("c", 3e8)]),
    st.builds(lambda p, q: Number(Fraction(p, q)), st.integers(-(10**30), 10**30), st.integers(1, 10**20)),
)
TREES = st.recursive(
    LEAVES,
    lambda inner: st.builds(
        lambda op, *args: Call(op, args[: op.arity]), st.sampled_from([*BUILT_IN.values()]), inner, inner
    ),
    max_leaves=8,
)


@given(tree=TREES, data=st.data())
def test_any_row_survives(saved, tree, data):
    results, count = esr.load(saved), len(parameter_names(tree))
    numbers = np.array(
        data.draw(st.lists(st.floats(), min_size=count * (count + 2) + 1, max_size=count * (count + 2) + 1))
    )
    table = numbers[1:].reshape(count + 2, count)
    *others, last = results.ranking.leaders
    row = replace(
        last,
        tree=tree,
        theta=table[0],
        errors=table[1],
        covariance=table[2:],
        axes=table[2:].T,
        parameter_cost=numbers[0],
    )
    results.ranking = replace(results.ranking, leaders=(*others, row))
    results.save(saved.with_name("any.esr"))
    np.testing.assert_equal(vars(esr.load(saved.with_name("any.esr")).ranking.leaders[-1]), vars(row))


def test_own_operators_show_without_their_code(quad, tmp_path):
    sinh, path = esr.Operator("sinh", 1, jnp.sinh), tmp_path / "a.esr"
    results = esr.search(quad, ["*", "pow", sinh], max_complexity=4, progress=False)
    results.save(path)
    esr.load(path).save(path)
    bare, row = esr.load(path), results.find("a0*sinh(x)")
    assert json_table(bare) == json_table(results) and r"\sinh" in bare.to_latex(len(bare))
    with pytest.raises(ValueError, match="operators="):
        bare[row.rank - 1].predict([1.0])
    with pytest.raises(ValueError, match="operators="):
        esr.load(path, quad)
    with pytest.raises(ValueError, match="other values"):
        esr.load(path, operators=[esr.Operator("sinh", 1, jnp.cosh)])
    whole = esr.load(path, quad, operators=[sinh]).find("a0*sinh(x)")
    assert whole.predict([1.0]) == pytest.approx(row.parameters["a0"] * np.sinh(1), rel=1e-12)


@pytest.mark.parametrize(
    "make",
    [
        lambda: dist.Normal(0.1, 30),
        lambda: dist.Uniform(0, 1e4),
        lambda: dist.LogUniform(1e-3, 10),
        lambda: dist.StudentT(3, 0, 5),
        lambda: dist.TruncatedNormal(1, 2, low=0),
    ],
)
def test_parameter_priors_survive(make):
    with jax.enable_x64(True):
        prior = make()
        again = encoding.decode_parameter_prior(json.loads(json.dumps(encoding.encode_parameter_prior(prior))))
        assert type(again) is type(prior) and float(again.log_prob(0.7)) == pytest.approx(float(prior.log_prob(0.7)))


def test_a_katz_prior_survives_and_an_own_prior_is_asked_for(quad_results, quad, tmp_path):
    path = tmp_path / "a.esr"
    results = quad_results.rerank(function_prior=esr.Katz(["a0*x", "a0 + x*x", "a0/x"], order=2))
    results.save(path)
    tree = results.best.tree
    assert esr.load(path, quad).analysis.function_prior.tree_cost(tree) == pytest.approx(results.best.function_cost)

    class Own(NodeCount):
        pass

    quad_results.rerank(function_prior=Own()).save(path)
    assert esr.load(path).best.formula == quad_results.best.formula
    with pytest.raises(ValueError, match="function_prior="):
        esr.load(path, quad)
    assert isinstance(esr.load(path, quad, function_prior=Own()).analysis.given_prior, Own)


def test_a_file_from_another_library_is_renumbered(quad_results, saved, quad, tmp_path):
    """That library had other codes and heads, lacked one of today's classes, and kept a*x apart from x/a."""
    library, screened = quad_results._search.library, quad_results.ranking.screened
    lacking, split = (
        int(np.flatnonzero(screened.heads == quad_results.find(formula).candidate.head)[0])
        for formula in ("a0*x*x", "a0*x")
    )

    def change(header, arrays):
        names, parameter = header["codes"]["names"], header["codes"]["parameter"]
        for array in arrays.values():
            array[lacking] = array[split]
        arrays["heads"] = screened.heads[::-1] + 3
        arrays["codes"][lacking] = [names["x"], parameter, names["/"], 0, 0]
        arrays["codes"] = np.where(arrays["codes"] > parameter, 50 - arrays["codes"], arrays["codes"])
        names.update({name: 50 - code for name, code in names.items()})
        new = dict(zip(screened.heads.tolist(), arrays["heads"].tolist()))
        del new[screened.heads[lacking]]
        header["row_of_class"] = [[new[head], row] for head, row in header["row_of_class"] if head in new]
        for row in header["leaders"]:
            row["head"] = new.get(row["head"])

    loaded = esr.load(rewrite(saved, tmp_path / "old.esr", change), quad)
    before = json_table(loaded)
    assert np.count_nonzero(renumbered(loaded.ranking, library).screened.heads != screened.heads) == 1
    for formula in ("a0*x", "a0*x**a1", "a0 + a1*x", "x*x"):
        assert loaded.find(formula).score == quad_results.find(formula).score
    assert json_table(loaded) == before
    ours, theirs = (each.rerank()[:10] for each in (loaded, quad_results))
    assert [model.score for model in ours] == pytest.approx([model.score for model in theirs])


def test_version_1_opens_whole():
    """Never regenerate this file. It holds a search of y = 1 + 2x, up to complexity 5."""
    x = np.arange(1.0, 6)
    for results in (esr.load(VERSION_1), esr.load(VERSION_1, esr.Gaussian(x, 1 + 2 * x, 0.5))):
        line = results.find("a0 + a1*x")
        assert line.parameters == pytest.approx({"a0": 1, "a1": 2})
        assert line.errors == pytest.approx({"a0": 0.5244, "a1": 0.1581}, abs=1e-4)
        assert results.find("a0*x").predict([1.0]) == pytest.approx(125 / 55)
        assert len(json.loads(json_table(results))) == 110
    assert results.rerank(criterion="fbf").find("a0 + a1*x").parameters == pytest.approx(line.parameters)


def correlated_data():
    random = np.random.default_rng(0)
    u, v = random.multivariate_normal([3, 3], [[1, 0.8], [0.8, 1]], 30).T
    return {"u": u + 0.3 * random.standard_normal(30), "v": v}, 2 * u + 0.2 * random.standard_normal(30)


def test_version_1_keeps_its_criterion_and_priors():
    """Never regenerate these files. The second holds a search of y = 2**x under laplace and a shipped Katz prior."""
    x = np.arange(1.0, 6)
    line = esr.load(VERSION_1, esr.Gaussian(x, 1 + 2 * x, 0.5))
    growth = esr.load(VERSION_1.with_name("version1_laplace.esr"), esr.Gaussian(x, 2**x, 0.5))
    assert (line.settings.criterion, growth.settings.parameter_prior) == ("esr", "as-written")
    for results in (line, growth):
        again = results.rerank()
        for formula in ("a0*x", "a0*x**a1", "a0*a1**x", "a0 + a1*x"):
            saved = results[results._search.position(parse(formula))]
            assert again.find(formula).score == pytest.approx(saved.score, abs=1e-3)


def test_the_corpora_that_version_1_names_are_unchanged():
    """Those files hold a shipped corpus by name alone. To change one, keep its old formulas for them."""
    formulas = [each for name in ("physics", "astro", "inflation") for each in esr.Katz(name).formulas]
    assert hashlib.sha256("\n".join(formulas).encode()).hexdigest().startswith("0ef7f49df3790041")


def test_a_changed_default_is_named_in_the_refusal():
    path, data = VERSION_1.with_name("version1_x_errors.esr"), (*correlated_data(), 0.2)
    with pytest.raises(ValueError, match="independent_x=True"):
        esr.load(path, esr.Gaussian(*data, x_sigma={"u": 0.3}))
    assert esr.load(path, esr.Gaussian(*data, x_sigma={"u": 0.3}, independent_x=True)).has_likelihood


def test_version_1_of_pantheon_plus_takes_the_papers_convention(data_folder):
    path, folder = VERSION_1.with_name("version1_pantheon.esr"), data_folder / "pantheon_plus"
    with pytest.raises(ValueError, match='convention="paper"'):
        esr.load(path, esr.astro.pantheon_plus(folder))
    assert esr.load(path, esr.astro.pantheon_plus(folder, convention="paper")).has_likelihood
