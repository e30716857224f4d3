"""Tables: what they show is what was fitted, and users' text stays text."""

import csv
import io
import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayes_esr as esr
from bayes_esr.display import tables
from bayes_esr.display.digits import shown_parameters, significant
from bayes_esr.expressions import Domain, parse
from bayes_esr.interface import Model
from bayes_esr.results.function import FIELDS

NAMES = ["<b>x</b>", "=1+1", r"$\input{x}_&%#$", "a;=1\n\x1b[2J"]


class Page(HTMLParser):
    """The tags and the text of some HTML."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def named(name, quad_data):
    x, y = quad_data
    return esr.search(esr.Gaussian({name: x}, y, 0.1), max_complexity=3, progress=False)


def with_formula(model, formula, **changes):
    return Model(replace(model.candidate, tree=parse(formula), **changes), Domain(("x",)), None)


def test_the_terminal_table_is_aligned_and_shows_the_fit(quad_results, quad_data):
    head, *rows = repr(quad_results).split("\n\n")[0].splitlines()
    assert len(rows) == 10
    end = head.index("score") + len("score")
    assert [float(row[:end].split()[-1]) for row in rows] == pytest.approx(
        [m.score for m in quad_results[:10]], abs=0.01
    )
    x, y = quad_data
    fitted = tables.text_table([quad_results.find("a0*x*x")])
    value, error = map(float, re.search(r"a0 = (\S+) ± (\S+)", fitted).groups())
    assert value == pytest.approx(y @ x**2 / (x**4).sum(), abs=0.05 * error)
    assert error == pytest.approx(0.1 / np.sqrt((x**4).sum()), rel=0.05)


def test_a_lone_fit_has_no_rank_and_no_rows_is_no_error(quad_results):
    assert "rank" not in tables.text_table([with_formula(quad_results.find("a0*x*x"), "a0*x*x")])
    assert json.loads(tables.json_table([])) == []
    assert tables.csv_table([]).split(",") == list(FIELDS)
    with pytest.raises(ValueError, match="top must not be negative"):
        quad_results.to_latex(-1)


def test_shown_digits_keep_the_curve_far_from_the_origin():
    x = 2460000 + np.linspace(0, 1, 40)
    y = 5 * (x - 2460000) + 0.01 * np.random.default_rng(0).standard_normal(40)
    model = esr.fit("a0 + a1*x", esr.Gaussian(x, y, 0.01))
    a0, a1 = map(float, re.findall(r"a\d = (\S+)", tables.text_table([model])))
    assert np.abs(a0 + a1 * x - np.polyval(np.polyfit(x - 2460000, y, 1), x - 2460000)).max() < 0.1 * 0.01


@given(offset=st.floats(0, 6.5), scale=st.floats(-200, 200), seed=st.integers(0, 1000))
def test_shown_digits_keep_any_line(quad_results, offset, scale, seed):
    """The errors are those of least squares, in closed form: of the mean, and of the slope about it."""
    x, sigma = 10**offset + np.linspace(0, 1, 20), 10.0**scale
    slope = np.random.default_rng(seed).uniform(1, 1000)
    theta = sigma * np.array([-slope * x.mean(), slope])
    unit = np.array([[np.mean(x**2), -x.mean()], [-x.mean(), 1]]) / (20 * x.var())
    with np.errstate(all="ignore"):
        fit = {"theta": theta, "errors": sigma * np.sqrt(np.diag(unit)), "covariance": unit * sigma * sigma}
    fit["axes"] = sigma * np.array([[1, 0], [-x.mean() / x.std(), 1 / x.std()]]) / np.sqrt(20) / np.abs(theta)
    shown = shown_parameters(with_formula(quad_results.best, "a0 + a1*x", **fit))
    change = np.array([float(value) for value, _ in shown.values()]) - theta
    assert np.abs(change[0] + change[1] * x).max() < 0.1 * sigma


@given(st.floats(allow_nan=False))
def test_seventeen_digits_lose_nothing(value):
    assert float(significant(value, 17)) == value


def test_json_is_strict_and_has_every_digit(quad_results):
    undefined = quad_results[-1]
    assert undefined.status == "undefined"
    best, last = json.loads(tables.json_table([quad_results.best, undefined]), parse_constant=pytest.fail)
    assert best == quad_results.best.to_dict()
    assert last["score"] is None


def test_csv_has_every_digit(quad_results):
    models = quad_results[:5]
    rows = list(csv.DictReader(io.StringIO(tables.csv_table(models))))
    assert [(r["formula"], float(r["score"]), json.loads(r["parameters"])) for r in rows] == [
        (m.formula, m.score, m.parameters) for m in models
    ]


def test_a_leading_minus_is_not_a_spreadsheet_formula(quad_results):
    model = with_formula(quad_results.find("a0*x*x"), "-x + a0")
    (row,) = csv.DictReader(io.StringIO(tables.csv_table([model])))
    assert not row["formula"].startswith("-")
    assert parse(row["formula"]) == model.tree


@pytest.mark.parametrize("name", NAMES)
def test_a_name_stays_text(name, quad_data):
    results = named(name, quad_data)
    page = Page(results._repr_html_())
    assert name in page.text
    assert set(page.tags) <= {"div", "table", "thead", "tbody", "tr", "th", "td", "code", "p", "small", "br"}
    rows = list(csv.reader(io.StringIO(tables.csv_table(results))))
    assert len(rows) == len(results) + 1
    assert not any(cell.startswith(("=", "+", "-", "@")) for row in rows for cell in row if name in cell)
    assert parse(rows[1][1], [name]) == results.best.tree
    assert "\x1b" not in repr(results)
    latex = re.sub(r"\\[&%#$_{}]", "", results.to_latex(3))
    assert r"\input" not in latex and "%" not in latex and "#" not in latex
    assert latex.count("&") == 4 * 8 and latex.count("{") == latex.count("}")


@pytest.mark.parametrize("name", NAMES[:3])
def test_a_name_stays_text_in_the_report(name, quad_data, tmp_path):
    named(name, quad_data).report(tmp_path / "report.html", title="<script>1</script>", top=3)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert name in page.text
    assert "mtext" in page.tags and "b" not in page.tags and "script" not in page.tags


def test_the_report_stands_alone(quad_results, tmp_path):
    quad_results.report(tmp_path / "report.html", mark={"A line": "a0 + a1*x"})
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert page.tags.count("img") == 3 and all(link.startswith("data:") for link in page.links)
    assert "msup" in page.tags and "mfenced" not in page.tags  # which browsers do not show
    for text in ("A line", "SHA-256", "node count", *(model.formula for model in quad_results[:20])):
        assert text in page.text


def test_evolved_rows_are_marked(quad_results):
    leaders = quad_results.ranking.leaders
    ranking = replace(quad_results.ranking, leaders=(replace(leaders[0], origin="evolved"), *leaders[1:]))
    results = esr.Results(ranking, quad_results.settings, quad_results.domain, quad_results.goodness, None)
    for show in (repr, esr.Results._repr_html_, esr.Results.to_latex):
        assert "not exhaustive" in show(results) and "not exhaustive" not in show(quad_results)


def test_notes_warn_of_a_bad_fit_at_the_limit(quad_data):
    notes = " ".join(tables.notes(named("t", quad_data)))
    assert "fits badly" in notes and "complexity limit" in notes
