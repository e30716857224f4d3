"""The radial acceleration relation, against the published fits and a likelihood written out with SciPy."""

import jax
import numpy as np
import pytest
from scipy.stats import norm

import bayes_esr as esr
from bayes_esr.astro import DOUBLE_POWER_LAW, RAR, SIMPLE, radial_acceleration
from bayes_esr.astro.acceleration import Accelerations
from bayes_esr.expressions import parse, resolve_operators
from bayes_esr.likelihoods import Function

WINNER = "a0*(x + pow(a1 + x, a2))"
EXTENDED = resolve_operators("extended")  # one alphabet, so that every fit shares its kernels


def function(formula, **parameters):
    return Function.of(parse(formula, ("x",), EXTENDED), ("x",), parameters)


def cost(likelihood, formula, **parameters):
    with jax.enable_x64(True):
        return -float(jax.jit(lambda: likelihood.log_prob(function(formula, **parameters)))())


@pytest.fixture(scope="module")
def sparc(data_folder):
    return radial_acceleration(data_folder / "sparc/RAR.dat")


@pytest.fixture(scope="module")
def mock():
    """As many rows as SPARC has, so that one compiled kernel serves both."""
    random = np.random.default_rng(0)
    g_bar = 10 ** random.normal(-0.4, 0.6, 2696)
    plan = Accelerations.from_dex(g_bar, g_bar, random.uniform(0.01, 0.04, 2696), random.uniform(0.05, 0.2, 2696))
    with jax.enable_x64(True):
        return plan.simulate(function(RAR, g0=1.2), random)


@pytest.mark.parametrize(
    ("formula", "start", "wanted", "neg_log_likelihood"),
    [
        (WINNER, [0.83, -0.0221, 0.38], [0.8396, -0.0222, 0.3809], -1279.07),
        (SIMPLE, [1], [1.1056], -1217.34),
        (RAR, [1], [1.1274], -1212.78),
    ],
)
def test_published_fits(sparc, formula, start, wanted, neg_log_likelihood):
    with pytest.warns(UserWarning, match="the errors are too small"):
        model = esr.fit(formula, sparc, start=start, operators=EXTENDED, criterion="esr")
    assert list(model.parameters.values()) == pytest.approx(wanted, abs=2e-4)
    assert model.neg_log_likelihood == pytest.approx(neg_log_likelihood, abs=0.01)
    if formula == WINNER:
        assert model.score == pytest.approx(-1250.6, abs=0.06)
        assert model.asymptotes().zero.behaviour == "constant"


@pytest.mark.parametrize(
    ("formula", "published"), [("x + pow(a0*(a1 + x), a2)", -1268.9), ("pow(a0 - pow(a1 - x, a2), a3)", -1271.1)]
)
def test_a_cusp_among_the_data_finds_its_published_place_unaided(sparc, formula, published):
    with pytest.warns(UserWarning, match="the errors are too small"):
        model = esr.fit(formula, sparc, operators=EXTENDED)
    assert model.neg_log_likelihood == pytest.approx(published, abs=0.06)


def test_the_public_table_holds_the_same_galaxies(data_folder, sparc):
    public = radial_acceleration(data_folder / "sparc/RAR.mrt")
    assert public.n_data == 2693
    assert (public.g_bar[0], public.g_obs[0]) == pytest.approx((10**-1.23, 10**-0.68))
    assert cost(public, RAR, g0=1.1274) - cost(sparc, RAR, g0=1.1274) == pytest.approx(10, abs=1)


def test_the_likelihood_row_by_row(mock):
    """The double power law has the slope beta + (alpha - beta) x / (x + g0)."""
    x = mock.g_bar
    expected, slope = 1.5 * (1 + x / 2) ** 0.4 * (x / 2) ** 0.5, 0.5 + 0.4 * x / (x + 2)
    wanted = norm.logpdf(np.log10(mock.g_obs), np.log10(expected), np.hypot(mock.obs_dex, mock.bar_dex * slope))
    parameters = {"g1": 1.5, "g0": 2, "alpha": 0.9, "beta": 0.5}
    with jax.enable_x64(True):
        found = jax.jit(lambda: mock.pointwise_log_prob(function(DOUBLE_POWER_LAW, **parameters)))()
    np.testing.assert_allclose(found, wanted, atol=1e-10)
    assert cost(mock, DOUBLE_POWER_LAW, **parameters) == pytest.approx(-wanted.sum())


def test_a_negative_acceleration_is_undefined(mock):
    assert np.isnan(cost(mock, "x - 1"))


def test_a_fit_recovers_the_mock(mock):
    model = esr.fit(RAR, mock, start=[1], operators=EXTENDED)
    assert abs(model.parameters["g0"] - 1.2) < 3 * model.errors["g0"]
    with jax.enable_x64(True):
        assert float(jax.jit(lambda: mock.chi_squared(model.to_jax()))()) == pytest.approx(2696, abs=3 * 73)


@pytest.mark.parametrize("formula", ["x/(1 - exp(-sqrt(x/1.2)))", "x/2 + sqrt(x**2/4 + x)", "0.7*x + sqrt(x)"])
@pytest.mark.parametrize("name", ["mock", "sparc"])
def test_the_stand_in_is_close_for_good_functions(request, name, formula):
    likelihood = request.getfixturevalue(name)
    assert cost(likelihood.stand_in(), formula) == pytest.approx(cost(likelihood, formula), abs=1)


def test_the_stand_in_copes_with_gaps_and_repeats():
    g_bar = np.concatenate([np.repeat(np.linspace(0.01, 0.011, 100), 3), [5, 500]])
    likelihood = Accelerations.from_dex(g_bar, np.sqrt(g_bar), 0, 0.1)
    assert cost(likelihood.stand_in(), "1.1*sqrt(x)") == pytest.approx(cost(likelihood, "1.1*sqrt(x)"))
    assert Accelerations([1, 2], [1, 2], 0.1, 0.1).stand_in() is None


def test_a_text_table_is_read_in_column_order(tmp_path):
    (tmp_path / "g.dat").write_text("# a comment\n1 2 0.1 0.4\n3 4 0.6 0.2\n")
    (panel,) = radial_acceleration(tmp_path / "g.dat").panels()
    np.testing.assert_allclose([panel.x, panel.y, panel.errors], [[1, 3], [2, 4], [0.4, 0.2]])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.dat", None, "no file"),
        ("g.dat", "1 2 3\n", "four columns"),
        ("g.dat", "Title: no table\n", "four columns"),
        ("g.dat", "-11.2 0.04 -10.6 0.08\n", "g_bar must be positive"),
        ("g.dat", "1 2 0.1 0\n", "g_obs_error must be positive"),
        ("g.mrt", "1 2 3 4\n", "machine-readable"),
    ],
)
def test_bad_files_are_refused(tmp_path, name, text, message):
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        radial_acceleration(tmp_path / name)
