"""Astropy's units, dates and pandas indexes at every door: converted or refused, and never dropped."""

import subprocess
import sys

import astropy.units as u
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from astropy.table import Column, MaskedColumn, QTable, Table
from astropy.time import Time, TimeDelta
from scipy import stats

import bayes_esr as esr
from bayes_esr import astro
from bayes_esr.likelihoods import Function

X = np.arange(1.0, 6)
Y = 1 + 2 * X
Z = X / 10
RATE = u.km / u.s / u.Mpc
LINE = Function(lambda x: 1.1 + 2 * x, ("x",))
WRAPPERS = {
    "quantity": lambda values, unit: values * unit,
    "column": lambda values, unit: Column(values, unit=unit),
    "masked column": lambda values, unit: MaskedColumn(values, unit=unit),
    "list": lambda values, unit: [value * unit for value in values],
    "table": lambda values, unit: Table({"x": Column(values, unit=unit)}),
}


def log_prob(likelihood, f=LINE, **nuisance):
    with jax.enable_x64(True):
        return float(likelihood.log_prob(f, **nuisance))


@pytest.fixture(scope="module")
def model():
    return esr.fit("a0 + a1*r", esr.Gaussian({"r": X * u.kpc}, Y * u.Jy, 500 * u.mJy))


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_errors_are_converted_to_the_unit_of_their_values(wrap):
    ones = np.ones(5)
    ours = esr.Gaussian(wrap(X, u.kpc), wrap(Y, u.Jy), wrap(500 * ones, u.mJy), x_sigma=wrap(100 * ones, u.pc))
    assert (ours.units, ours.y_unit) == (("kpc",), "Jy")
    np.testing.assert_allclose([ours.x[:, 0], ours.y, ours.sigma, ours.x_sigma[:, 0]], [X, Y, ones / 2, ones / 10])


@pytest.mark.parametrize(
    ("y", "sigma", "factor", "expected"),
    [
        (Y * u.Jy, 0.5, 1, 0.5),
        (Y * u.deg, 0.5, np.pi / 180, np.pi / 360),
        (Y * u.deg, 30 * u.arcmin, np.pi / 180, np.pi / 360),
        (Y * u.percent, 0.5, 0.01, 0.005),
        (Y * u.mag, 500 * u.mmag, 1, 0.5),
        (Y * u.ABmag, 500 * u.mmag, 1, 0.5),
        (Y * u.ABmag, 0.5, 1, 0.5),
        (Y * u.mag, 0.2 * u.dex, 1, 0.5),
        (Y * u.dex(u.solMass), 0.5 * u.dex, 1, 0.5),
        (Y, 0.5 * u.mag, 1, 0.5),
        (Y * u.def_unit("widget"), 0.5, 1, 0.5),
        (Column(Y, unit="furlongs/week"), 0.5, 1, 0.5),
    ],
)
def test_error_bars_and_covariances_scale_alike(y, sigma, factor, expected):
    density = stats.norm(1.1 + 2 * X, expected).logpdf(factor * Y).sum()
    assert log_prob(esr.Gaussian(X, y, sigma)) == pytest.approx(density)
    assert log_prob(esr.Gaussian(X, y, cov=np.eye(5) * sigma**2)) == pytest.approx(density)


def test_each_variable_has_its_own_unit():
    table = QTable({"m": X * u.kg, "angle": X * u.deg, "n": X})
    for x_sigma in ({"m": 100 * u.g, "angle": 6 * u.arcmin}, [100 * u.g, 0.1, 0], [0.1, 0.1, 0]):
        likelihood = esr.Gaussian(table, Y, 1, x_sigma=x_sigma)
        assert likelihood.units == ("kg", "rad", None)
        np.testing.assert_allclose([likelihood.x[0], 10 * likelihood.x_sigma[0] + [0, 0, 1]], [[1, np.pi / 180, 1]] * 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: esr.Gaussian(X, Y * u.Jy, 1 * u.K), "sigma is in K"),
        (lambda: esr.Gaussian(X, Y * u.Jy, 1 * u.ABmag), "by a factor"),
        (lambda: esr.Gaussian(X, Y * u.ABmag, 1 * u.Jy), "by a factor"),
        (lambda: esr.Gaussian(X, Y * u.Jy, 5 * u.percent), "sigma is in %"),
        (lambda: esr.Gaussian(X, Y, 1 * u.mJy), "have no unit"),
        (lambda: esr.Gaussian(X, Y, 1 * u.deg), "have no unit"),
        (lambda: esr.Gaussian(X, Y * u.Jy, cov=np.eye(5) * u.Jy), "cov is in Jy.*Jy2"),
        (lambda: esr.Gaussian(X * u.m, Y, 1, x_sigma=1 * u.s), "x_sigma is in s"),
        (lambda: esr.Gaussian([1 * u.m, 2 * u.s], [1, 2]), "x is in s"),
        (lambda: esr.Gaussian([1 * u.m, 2], [1, 2]), "mixes plain numbers"),
        (lambda: esr.Poisson(X, Y * u.ct / u.s), "numbers of events"),
        (lambda: esr.Gaussian(X * u.kpc, Y, 1) + esr.Gaussian(X, Y, 1) + esr.Poisson(X * u.pc, Y), "x in kpc"),
        (lambda: esr.Gaussian(X, Y * u.Jy, 1) + esr.Gaussian(X, Y * u.mJy, 1), "y in Jy and another in mJy"),
        (lambda: esr.Gaussian(X, Y * u.Jy, 1) + esr.Gaussian(X, Y * u.K, 1), "y in Jy and another in K"),
        (lambda: astro.chronometers() + esr.Gaussian(X, Y / u.Gyr, 1, predict=lambda f: f(X) ** 0.5), "1 / Gyr"),
        (lambda: astro.hubble_rates(Z, Y * u.km / u.s, 1), "hubble is in km / s"),
        (lambda: astro.hubble_rates(Z * u.km / u.s, Y, 1), "z is in km / s"),
        (lambda: astro.supernovae(Z, Y * u.Mpc, 1), "mu is in Mpc"),
        (lambda: astro.bao(Z, Y * u.Mpc, ["DM"] * 5, 1), "ratios is in Mpc"),
        (lambda: astro.comoving_distance(LINE, [1 * u.m]), "z is in m"),
        (lambda: astro.Om(1 * u.m), "z is in m"),
        (lambda: astro.Accelerations(X * u.m / u.s**2, Y, 1, 1), "Only one of"),
        (lambda: astro.Accelerations(X * u.m, Y * u.m, 1, 1), "g_bar is in m"),
        (lambda: esr.fit("a0*x", esr.Gaussian(X, Y, 1), start=[2 * u.m]), "start is in m"),
        (lambda: esr.fit("c*x", esr.Gaussian(X, Y, 1), constants={"c": 2 * u.m}), "must be a finite number"),
        (lambda: esr.Custom(sum, X, nuisance={"b": dist.Uniform(1 * u.m, 2 * u.m)}), "has its low in m"),
        (lambda: LINE(X * u.m), "x is in m"),
    ],
)
def test_a_unit_that_cannot_be_converted_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_sums_in_one_unit_and_counts_are_accepted():
    joint = esr.Gaussian(X, Y * u.Jy, 1) + esr.Gaussian(X * u.Hz, Y, 1) + esr.Poisson(X / u.s, Y * u.ct)
    assert joint.units == ("Hz",)


def test_astro_converts_to_its_own_units():
    from astropy.cosmology.units import redshift

    rates = astro.hubble_rates(Z * redshift, (Y * RATE).to(1 / u.Gyr), 500 * u.m / u.s / u.Mpc)
    assert log_prob(rates) == pytest.approx(log_prob(astro.hubble_rates(Z, Y, 0.5)))
    np.testing.assert_allclose(astro.hubble_rates(Z, Y, cov=np.eye(5) * (1e3 * RATE / 1e3) ** 2).sigma, 1)
    candles = astro.supernovae(Z, Y * u.ABmag, cov=1e4 * np.eye(5) * u.mmag**2)
    np.testing.assert_allclose([candles.table.y, candles.error_bars], [Y, np.full(5, 0.1)])
    g = 1e-8 * u.cm / u.s**2
    for galaxies, plain in (
        (astro.Accelerations(X * g, Y * g.si, 0.1 * g, 0.2 * g), astro.Accelerations(X, Y, 0.1, 0.2)),
        (astro.Accelerations.from_dex(X * g, Y * g, 0.1 * u.dex, 0.2), astro.Accelerations.from_dex(X, Y, 0.1, 0.2)),
    ):
        assert log_prob(galaxies) == pytest.approx(log_prob(plain))
        assert u.Unit(galaxies.units[0]) == u.Unit(g)


def test_a_model_converts_the_points_that_it_is_given(model):
    assert model.errors["a1"] == pytest.approx(0.5 / np.sqrt(10))
    for f in (model.predict, model.to_numpy(), model.to_jax()):
        for points in (4, 4000 * u.pc, [4000 * u.pc], {"r": 4000 * u.pc}, Table({"r": [4000] * u.pc})):
            np.testing.assert_allclose(f(points), 9, rtol=1e-6)
        with pytest.raises(ValueError, match="r is in s, which cannot be converted to kpc"):
            f(4 * u.s)
    assert model.derived(lambda f: f(4000 * u.pc), draws=500).mean() == pytest.approx(9, abs=0.05)
    assert model.asymptotes(edges=[1000, 4000] * u.pc).highest.limit == pytest.approx(9, rel=1e-6)
    assert model.simulate().units == ("kpc",)


def test_a_figure_converts_its_positions(model):
    from bayes_esr.display.views import data_views, function_views

    x = [1000, 4000] * u.pc
    for (view,) in (data_views(model.likelihood.panels(), model, x), function_views(model, None, x)):
        np.testing.assert_allclose(view.grid, [1, 4])
        assert view.x_label == "r [kpc]"


def test_a_plug_in_may_call_f_on_quantities():
    r = 1000 * X * u.pc

    class Own(esr.Likelihood):
        def log_prob(self, f):
            return -jnp.sum((f(r) - Y) ** 2) / 2

    expected = -np.sum(np.full(5, 0.1) ** 2) / 2
    assert log_prob(Own(X * u.kpc)) == pytest.approx(expected)
    assert log_prob(esr.Custom(lambda f: -jnp.sum((f(r) - Y) ** 2) / 2, X * u.kpc)) == pytest.approx(expected)
    model = esr.fit("a0 + a1*x", esr.Gaussian(X * u.kpc, np.log(Y), 0.1, predict=lambda f: jnp.log(f(r))))
    assert list(model.parameters.values()) == pytest.approx([1, 2], rel=1e-5)


def test_the_regressor_converts_too():
    table = QTable({"r": X * u.kpc})
    regressor = esr.SymbolicRegressor(max_complexity=3, snap=False).fit(table, 2.3 * X * u.Jy, sigma=10 * u.mJy)
    np.testing.assert_allclose(regressor.model_.likelihood.sigma, 0.01)
    other = QTable({"r": 1000 * X * u.pc})
    np.testing.assert_allclose(regressor.predict(other), 2.3 * X, rtol=1e-5)
    np.testing.assert_allclose(regressor.predict(other, return_std=True)[1], 0.01 * X / np.sqrt(55), rtol=0.01)
    assert regressor.score(other, 2300 * X * u.mJy) == pytest.approx(1)


DAYS = pd.date_range("2020-01-01", periods=5)
DATES = {
    "naive": DAYS,
    "zoned": pd.Series(DAYS.tz_localize("UTC")),
    "zoned frame": pd.DataFrame({"t": DAYS.tz_localize("UTC")}),
    "durations": pd.Series(DAYS - DAYS[0]),
    "periods": DAYS.to_period("D"),
    "categories": pd.Series(DAYS.tz_localize("UTC"), dtype="category"),
    "objects": list(DAYS.date),
    "numpy scalars": list(DAYS.to_numpy()),
    "astropy": Time(59000 + X, format="mjd"),
    "astropy durations": TimeDelta(X * u.day),
}


@pytest.mark.parametrize("dates", DATES.values(), ids=DATES)
def test_dates_and_durations_are_refused(dates):
    for door in (lambda: esr.Gaussian(dates, Y), lambda: LINE(dates), lambda: esr.SymbolicRegressor().fit(dates, Y)):
        with pytest.raises(ValueError, match="dates or durations"):
            door()


def test_one_index_in_two_orders_is_refused():
    x, y, cov = pd.Series(X), pd.Series(Y), pd.DataFrame(np.diag(X))
    for door in (
        lambda: esr.Gaussian(x, y[::-1]),
        lambda: esr.Gaussian({"u": x, "v": x[::-1]}, Y),
        lambda: esr.Gaussian(x.to_frame("t"), Y, y[::-1]),
        lambda: esr.Gaussian(X, y, 1, x_sigma={"x": x[::-1]}),
        lambda: esr.Gaussian(X, y[::-1], cov=cov),
        lambda: esr.Gaussian(X, Y, cov=cov[::-1]),
        lambda: esr.Poisson(x, y[::-1]),
        lambda: astro.hubble_rates(x, y[::-1], 1),
        lambda: astro.supernovae(x, y, 1, z_helio=x[::-1]),
        lambda: astro.bao(x, y, pd.Series(["DM"] * 5)[::-1], 1),
        lambda: astro.Accelerations(x, y, 1, y[::-1]),
        lambda: esr.SymbolicRegressor().fit(x.to_frame("t"), y[::-1]),
        lambda: Function(jnp.add, "uv")(x, y[::-1]),
    ):
        with pytest.raises(ValueError, match="same pandas index in different orders"):
            door()
    np.testing.assert_array_equal(esr.Gaussian(x[:-1], y[1:]).y, Y[1:])  # a lag, whose labels differ
    assert Function(jnp.subtract, "uv")(pd.Series({"v": 1, "u": 3})) == 2


def test_plain_numbers_import_neither_astropy_nor_pandas():
    script = (
        "import sys, bayes_esr as esr; esr.astro.chronometers() + esr.Gaussian([1, 2], [1, 2], 1);"
        "print({'astropy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.strip() == "set()"
