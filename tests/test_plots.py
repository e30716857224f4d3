"""Figures: the lines on the axes are the right numbers."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayes_esr as esr
from bayes_esr.expressions import parse
from bayes_esr.expressions.elementary import magnitude
from bayes_esr.scoring import Analysis, Candidate


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def model_of(formula, theta, likelihood, **nuisance):
    """With the parameters given rather than fitted, which needs no compiling."""
    analysis, ones = Analysis(likelihood, ()), np.ones(len(theta))
    tree = parse(formula, likelihood.variables)
    candidate = Candidate(
        tree,
        np.array(theta, float),
        ones,
        np.diag(ones),
        np.diag(ones / magnitude(np.array(theta, float))),
        0,
        0,
        0,
        0,
        "ok",
        nuisance,
    )
    return esr.Model(candidate, analysis.domain, analysis)


def dots(ax):
    return next(line for line in ax.lines if line.get_marker() in ("o", ".")).get_xydata().T


def test_a_model_is_drawn_in_the_space_of_its_data(chronometers):
    ax = model_of("a0*x*x", [3883], chronometers).plot()
    x, hubble = ax.lines[0].get_data()
    np.testing.assert_allclose(hubble, np.sqrt(3883) * x)
    np.testing.assert_allclose(dots(ax.figure.axes[1])[1], chronometers.y - np.sqrt(3883) * chronometers.x[:, 0])
    x, squared = model_of("a0*x*x", [3883], chronometers).plot(data=False, x=[1, 5]).lines[0].get_data()
    np.testing.assert_allclose(squared, [3883, 25 * 3883])


def test_fits_have_residuals_from_the_reference(quad_results, quad_data):
    x, y = quad_data
    ax = quad_results.plot_fits(top=5, reference="a0 + a1*x")
    np.testing.assert_allclose(dots(ax.figure.axes[1])[1], y - np.polyval(np.polyfit(x, y, 1), x), atol=1e-6)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), quad_results.best.predict(ax.lines[0].get_xdata()))
    assert [line.get_linestyle() for line in ax.lines[:6]] == ["-"] * 5 + ["--"]
    low, high = ax.get_ylim()
    assert low < y.min() < y.max() < high < low + 1.5 * np.ptp(y)


def test_given_axes_are_used(quad_results):
    figure, axes = plt.subplots(3)
    assert quad_results.plot_pareto(ax=axes[0]) is axes[0] and quad_results.best.plot(ax=axes[1]) is axes[1]
    assert plt.get_fignums() == [figure.number] and not axes[2].lines
    with pytest.raises(ValueError, match="got 3 axes"):
        quad_results.plot_fits(ax=axes)
    with pytest.raises(ValueError, match="top"):
        quad_results.plot_fits(top=0)


def test_the_pareto_front_marks_the_literature(quad_results):
    ax = quad_results.plot_pareto(mark={"a line": "a0 + a1*x"})
    lines = {line.get_label(): line.get_xydata() for line in ax.lines}
    table = quad_results.to_dataframe()
    lowest = table.groupby("complexity").score.min() - table.score.min()
    front = lowest[lowest == lowest.cummin()]
    np.testing.assert_allclose(lines["Pareto front"], np.column_stack([front.index, front]), atol=1e-4)
    np.testing.assert_allclose(lines["a line"], [[5, quad_results.find("a0 + a1*x").score - table.score.min()]])


def test_the_band_is_that_of_predict(quad_results):
    x = np.array([1.0, 3])
    corners = quad_results.plot_band(x=x, level=0.68).collections[0].get_paths()[0].vertices
    band, edge = quad_results.predict(x, level=0.68), corners[corners[:, 0] == 3, 1]
    assert [edge.min(), edge.max()] == pytest.approx([band.lower[1], band.upper[1]], abs=0.15 * band.std[1])


def test_slopes_of_a_square_are_two(quad_results):
    ax = quad_results.plot_slopes(top=3, expect=(0.5, None))
    for each in ax.figure.axes:
        assert dots(each)[0][0] == pytest.approx(2, abs=0.02)
    assert quad_results.best.formula in ax.get_yticklabels()[0].get_text()


def test_several_variables_are_set_against_the_prediction():
    points = np.random.default_rng(0).uniform(1, 2, (30, 2))
    model = model_of("a0*x0*x1", [2], esr.Gaussian(points, 2 * points.prod(axis=1) + 0.1, 0.1))
    predicted, measured = dots(model.plot())
    np.testing.assert_allclose([predicted, measured - 0.1], [2 * points.prod(axis=1)] * 2)
    assert [ax.get_xlabel() for ax in model.plot(data=False).figure.axes] == ["x0", "x1"]


def test_a_joint_likelihood_has_a_column_for_each_part(quad, line):
    axes = model_of("a0*x", [2], quad + line).plot().figure.axes
    assert [len(dots(ax)[0]) for ax in axes] == [40, 5, 40, 5]


def test_a_custom_likelihood_shows_the_function():
    x = np.linspace(1, 2, 5)
    ax = model_of("a0/x", [2], esr.Custom(lambda f: -jnp.sum((f(x) - 1) ** 2), x)).plot()
    np.testing.assert_allclose(ax.lines[0].get_xydata()[[0, -1]], [[1, 2], [2, 1]])


def test_many_points_over_decades_are_one_image_on_logarithmic_axes():
    x = np.geomspace(1e-3, 1e3, 100_000)
    ax = model_of("a0*x", [2], esr.Gaussian(x, 2.2 * x, 0.1 * x)).plot()
    assert (ax.get_xscale(), ax.get_yscale(), ax.lines[1].get_rasterized()) == ("log", "log", True)
    np.testing.assert_allclose(dots(ax.figure.axes[1])[1], 0.1)


def test_results_without_data_are_drawn_over_their_range(quad_results, tmp_path):
    quad_results.save(tmp_path / "a.esr")
    loaded = esr.load(tmp_path / "a.esr")
    for ax in (loaded.plot_fits(top=3), loaded.plot_band(), loaded.best.plot(x=[1, 3])):
        np.testing.assert_allclose(ax.lines[0].get_xydata()[[0, -1]], [[1, 3], [3, 27]], rtol=0.01)
    with pytest.raises(ValueError, match="Pass x="):
        loaded.best.plot()
