"""The hooks of a likelihood: what it declares about itself, and what `astro` may use."""

import ast
import re
from dataclasses import astuple
from functools import partial
from pathlib import Path

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bayes_esr as esr
from bayes_esr import Structure, astro, likelihoods

X = np.linspace(1, 2, 100)
F = esr.Function(lambda x: x**3, ("x",))


def test_sketch_errors_go_with_the_values_of_the_sketch():
    bars, noisy, counts = esr.Gaussian(X, X, 0.5), esr.Gaussian(X, X), esr.Poisson([1, 2, 3], [0, 4, 9])
    indirect = esr.Gaussian(X, X, 0.1, predict=lambda f: X * f(X))
    np.testing.assert_allclose(esr.Gaussian([1, 2], [1, 2], cov=[[4, 1], [1, 9]]).sketch_errors(), [2, 3])
    np.testing.assert_allclose(astro.Accelerations(X, X, 0.1, 0.2).sketch_errors(), 0.2)
    np.testing.assert_allclose((counts + indirect + bars).sketch_errors(), [1, 2, 3, *[0.5] * 100])
    for unknown in (noisy, indirect, noisy + bars, bars.stand_in(), indirect + indirect):
        assert unknown.sketch_errors() is None


def test_each_likelihood_declares_its_structure():
    class Own(esr.Likelihood):
        def residuals(self, f):
            return esr.Residuals(f(X) - X)

    class Declared(Own):
        structure = Structure(least_squares=True, pointwise=True)

    bars, correlated = esr.Gaussian(X, X, 1), esr.Gaussian(X, X, cov=np.eye(100) + 1)
    mixing = esr.Gaussian(X, X, 1, predict=lambda f: jnp.cumsum(f(X)))
    for likelihood, expected in (  # least squares, pointwise, independent rows, counts its data
        (bars, "1111"),
        (esr.Poisson([1, 2], [0, 4]), "1111"),
        (astro.chronometers(), "1111"),
        (correlated, "1101"),
        (mixing, "1011"),
        (correlated + mixing, "1001"),
        (astro.union3(), "1001"),
        (astro.inflation(), "1011"),
        (bars + esr.Custom(lambda f: -jnp.sum(f(X) ** 2), X), "0000"),
        (Own(X), "1001"),
        (Declared(X), "1100"),
    ):
        assert astuple(likelihood.structure) == tuple(digit == "1" for digit in expected)


def test_a_subclass_may_name_its_own_attributes_freely():
    class StructureFunction(esr.Likelihood):
        def __init__(self, lags, structure):
            super().__init__(lags)
            self.structure, self.notes = structure, {"band": ["g"]}

        def residuals(self, f):
            return esr.Residuals(f(self.x) - self.structure)

    own = StructureFunction(X, 2 * X)
    assert own.is_least_squares and own.counts_its_data and (own + own).structure.least_squares
    assert jax.tree.leaves(own) == [own]
    assert float(cloudpickle.loads(cloudpickle.dumps(own)).log_prob(F)) == pytest.approx(
        -np.sum((X**3 - 2 * X) ** 2) / 2
    )


def squares(y, f):
    return -jnp.sum((f(X) - y) ** 2)


BUILT_IN = {
    "error bars": lambda: esr.Gaussian(X, X, 0.5),
    "covariance and scatter": lambda: esr.Gaussian(X, X, cov=np.eye(100) + 1, scatter=True),
    "errors in x": lambda: esr.Gaussian(X, X, 0.5, x_sigma=0.1, predict=lambda f: jnp.sqrt(f(X))),
    "counts": lambda: esr.Poisson(X, np.arange(100) % 5),
    "custom": lambda: esr.Custom(jax.tree_util.Partial(squares, X), X),
    "chronometers and BAO": lambda: astro.chronometers() + astro.desi_bao(),
    "supernovae": astro.union3,
    "accelerations": lambda: astro.Accelerations(X, X, 0.1, 0.2),
}


def log_prob(likelihood):
    return likelihood.log_prob(F, **{name: spec.start for name, spec in likelihood.nuisance.items()})


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_likelihood_and_its_surrogate_pass_through_jit(name):
    whole = BUILT_IN[name]()
    with jax.enable_x64(True):
        for likelihood in filter(None, (whole, whole.stand_in())):
            assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(likelihood))
            travelled = cloudpickle.loads(cloudpickle.dumps(jax.tree.map(np.copy, likelihood)))
            np.testing.assert_allclose(
                jax.jit(log_prob)(travelled), jax.jit(partial(log_prob, likelihood))(), rtol=1e-10, equal_nan=False
            )


def test_the_data_of_inflation_are_its_leaves():
    coarse, f = astro.inflation().stand_in(), esr.Function(lambda x: 0.02 * x**2, ("x",))
    assert [leaf.shape for leaf in jax.tree.leaves(coarse)] == [(64, 1), (3,), (3,)]
    assert jax.eval_shape(lambda likelihood: likelihood.log_prob(f), coarse).shape == ()


def test_vmap_runs_over_mock_data():
    random, counts, bao = np.random.default_rng(0), BUILT_IN["counts"](), astro.desi_bao()
    with jax.enable_x64(True):
        mocks = [(esr.Gaussian(X, X, 0.5) + counts).simulate(F, random) for _ in range(3)]
        expected = [
            stats.norm(X**3, 0.5).logpdf(a.y).sum() + stats.poisson(X**3).logpmf(b.counts).sum()
            for a, b in (mock.parts for mock in mocks)
        ]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *mocks)
        np.testing.assert_allclose(jax.jit(jax.vmap(log_prob))(stacked), expected)
        draws = np.array([mock.parts[1].counts for mock in mocks])
        found = jax.jit(jax.vmap(lambda each: log_prob(counts.replace(counts=each))))(draws)
        np.testing.assert_allclose(found, stats.poisson(X**3).logpmf(draws).sum(axis=1))
    assert jax.tree.structure(bao) == jax.tree.structure(astro.desi_bao())


def test_jit_tells_apart_likelihoods_that_differ_only_in_their_code():
    compiled = jax.jit(log_prob)
    for gain in (1, 2):
        likelihood = esr.Gaussian(X, X, 1, predict=lambda f, gain=gain: gain * f(X))
        assert compiled(likelihood) == pytest.approx(stats.norm(gain * X**3).logpdf(X).sum(), rel=1e-5)


def test_replace_leaves_the_original_alone_and_refuses_what_it_cannot_do():
    original = esr.Gaussian(X, X, cov=np.eye(100) + 1)
    assert original.replace(y=2 * X).y[0] == 2 and original.y[0] == 1
    for changes, message in (({"why": X}, "no attribute 'why'"), ({"cov": np.eye(100)}, "Make a new Gaussian")):
        with pytest.raises(ValueError, match=message):
            original.replace(**changes)


def test_astro_imports_only_hooks_that_are_exported_and_documented():
    manual = (Path(__file__).parents[1] / "docs/likelihoods.md").read_text("utf-8")
    exported = {"bayes_esr": esr.__all__, "bayes_esr.likelihoods": likelihoods.__all__}
    private = set()
    for path in Path(astro.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                private |= {alias.name for alias in node.names if alias.name.startswith("bayes_esr")}
            elif isinstance(node, ast.ImportFrom) and re.match(r"bayes_esr(?!\.astro)", node.module):
                for name in (alias.name for alias in node.names):
                    if name not in exported.get(node.module, ()) or not re.search(rf"`(esr\.)?{name}\b", manual):
                        private.add(name)
    assert private == {"ProgramBatch"}  # with which `observables` compiles once for all the rows of a table
