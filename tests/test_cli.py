import csv
import io
import json
import re
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from astropy import units as u
from astropy.table import QTable, Table
from scipy import stats

import bayes_esr as esr
from bayes_esr.cli import main
from bayes_esr.results.function import FIELDS

LINE = "line.csv --x t --y v --sigma err"
CHRONOMETERS = "search --dataset chronometers --max-complexity 5"
PLUGIN = """
import numpy as np
import bayes_esr as esr

print("loading")
x = np.arange(1.0, 6)
line = esr.Gaussian(x, 1 + 2 * x, 0.5)
numeric = esr.Custom(lambda f: np.sum(np.sqrt(f(x))), x)

def make():
    return line

def slip():
    return undefined
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds y = 1 + 2x, with error bars of 0.5."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "line.csv").write_text("t,v,err,e\n" + "".join(f"{x},{1 + 2 * x},0.5,{x % 2}\n" for x in range(1, 6)))
    (tmp_path / "mine.py").write_text(PLUGIN)

    def run(command, code=0):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        out, err = capsys.readouterr()
        assert stop.value.code == code, err
        return SimpleNamespace(out=out, err=err)

    return run


def rows(run, command):
    return json.loads(run(f"{command} --format json").out)


@pytest.fixture
def likelihood_of(run, monkeypatch):
    """What `fit` would be given, for the tests that concern only the options."""

    def likelihood_of(options):
        seen = []

        def record(formula, likelihood, **_):
            seen.append(likelihood)
            raise ValueError("recorded")

        monkeypatch.setattr(esr, "fit", record)
        assert "recorded" in run(f"fit a0 {options}", code=1).err
        return seen[0]

    return likelihood_of


def test_help_loads_nothing_numerical():
    script = """
import sys
from bayes_esr.cli import main
try:
    main(["search", "--help"])
except SystemExit:
    print("loaded:", *{"numpy", "jax", "astropy", "pandas", "rich"} & set(sys.modules))
"""
    text = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert text.endswith("loaded:\n")
    assert all(name in re.sub(r"\s", "", text) for name in ["--max-complexity", *esr.astro.DATASETS])


def test_built_in_data_need_no_table_library():
    script = """
import sys
from bayes_esr.cli import main
try:
    main("search --dataset chronometers --max-complexity 3".split())
except SystemExit as stop:
    print("loaded:", stop.code, *{"astropy", "pandas"} & set(sys.modules))
"""
    text = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert text.endswith("loaded: 0\n")


def test_the_chronometers_give_the_published_winner(run):
    found = rows(run, f"{CHRONOMETERS} --top 3")
    assert [tuple(row) for row in found] == [FIELDS] * 3
    assert found[0]["formula"] == "a0*x*x"
    assert found[0]["score"] == pytest.approx(16.390 + 121.2163, abs=0.005)


def test_show_opens_whatever_output_writes(run, tmp_path):
    printed = run(f"{CHRONOMETERS} --no-snap --output run.esr").out
    assert run("show run.esr").out == printed
    expected = rows(run, "show run.esr --top 4")
    for name in ("rows.csv", "rows.json"):
        run(f"show run.esr --output {name}")
        assert rows(run, f"show {name} --top 4") == expected
        assert run(f"show {name} --format csv").out == run("show run.esr --format csv").out
        assert "a0*x*x" in run(f"show {name}").out
    for name in ("rows.txt", "rows.tex"):
        run(f"show run.esr --output {name}")
        assert run(f"show {name}").out == (tmp_path / name).read_text()
    assert rows(run, "show run.esr --find x**2/a0") == expected[:1]
    assert [row["formula"] for row in rows(run, "show run.esr --pareto")] == ["a0", "a0*x", "a0*x*x"]
    assert len(rows(run, "show run.esr --top 0")) == len(esr.load("run.esr"))
    assert "whole result" in run("show rows.csv --pareto", code=1).err


def test_a_later_failure_loses_nothing(run, monkeypatch):
    def interrupt(*_, progress, **__):
        assert not progress
        raise KeyboardInterrupt

    monkeypatch.setattr(esr.Results, "verify", interrupt)
    assert "a0*x*x" in run(f"{CHRONOMETERS} --no-snap --quiet --verify 1 --save run.esr", code=130).out
    assert esr.load("run.esr").best.formula == "a0*x*x"


@pytest.mark.parametrize(
    "data", [LINE, "line.csv --x 1 --y V --sigma 0.5", "mine.py:line", "--likelihood mine.py:make"]
)
def test_a_line_is_fitted_as_the_textbook_says(run, data):
    (row,) = rows(run, f"fit a0+a1*x {data}")
    assert row["parameters"] == pytest.approx({"a0": 1, "a1": 2})
    assert row["errors"] == pytest.approx({"a0": 0.5244, "a1": 0.1581}, abs=1e-4)
    assert row["neg_log_likelihood"] == pytest.approx(-5 * stats.norm(0, 0.5).logpdf(0))


def test_a_formula_may_start_with_a_minus_and_name_the_column(run):
    (row,) = csv.DictReader(io.StringIO(run(f"fit -b+m*t {LINE} --start b=0,m=1 --format csv").out))
    assert json.loads(row["parameters"]) == pytest.approx({"b": -1, "m": 2}, abs=1e-4)


def test_options_reach_the_likelihood(likelihood_of):
    both = likelihood_of("line.csv --x t --x odd=e --y v --x-sigma err,0.0 --sigma err --scatter")
    assert both.variables == ("t", "odd")
    assert both.x_sigma.tolist() == [[0.5, 0]] * 5
    assert "scatter" in both.nuisance
    assert likelihood_of("line.csv --x t --y v --poisson").counts.tolist() == [3, 5, 7, 9, 11]
    assert "noise" in likelihood_of("line.csv --x t --y v").nuisance
    np.savetxt("cov.txt", np.eye(5) + 0.1)
    assert np.array_equal(likelihood_of("line.csv --x t --y v --cov cov.txt").cov, np.eye(5) + 0.1)
    assert likelihood_of("--dataset chronometers+union3 --dataset desi-bao").n_data == 32 + 22 + 13


def write_fluxes(kind, y_unit, sigma_unit):
    """The line again, with error bars of 500 in y and of 100 pc in x."""
    x = np.arange(1.0, 6)
    table = Table([x, 1 + 2 * x, [500.0] * 5, [100.0] * 5], names=["r", "f", "e_f", "e_r"])
    for name, unit in zip(table.colnames, ["kpc", y_unit, sigma_unit, "pc"]):
        table[name].unit = u.Unit(unit, parse_strict="silent")
    with warnings.catch_warnings(action="ignore"):  # about units that astropy does not know
        table.write("fluxes", format=kind, overwrite=True)
    return "fluxes --x r --y f --sigma e_f"


@pytest.mark.parametrize("kind", ["ascii.ecsv", "ascii.mrt", "ascii.ipac", "fits", "votable"])
def test_a_file_s_units_reach_the_likelihood(run, likelihood_of, kind):
    options = write_fluxes(kind, "Jy", "mJy")
    (row,) = rows(run, f"fit a0+a1*x {options}")
    assert row["errors"] == pytest.approx({"a0": 0.5244, "a1": 0.1581}, abs=1e-4)
    assert likelihood_of(f"{options} --x-sigma e_r").x_sigma == pytest.approx(0.1)
    assert "cannot be converted" in run(f"fit a0 {write_fluxes(kind, 'Jy', 'km')}", code=1).err


@pytest.mark.parametrize("kind", ["ascii.ecsv", "ascii.ipac", "fits", "votable"])
@pytest.mark.parametrize("cov", ["", "--cov cov.txt"])
def test_an_unknown_unit_matches_only_itself(run, likelihood_of, kind, cov):
    np.savetxt("cov.txt", np.zeros((5, 5)))
    assert likelihood_of(f"{write_fluxes(kind, 'widgets', 'widgets')} {cov}").sigma == pytest.approx(500)
    for units in [("widgets", "sprockets"), ("Jy", "widgets"), ("widgets", "Jy")]:
        assert "cannot be converted" in run(f"fit a0 {write_fluxes(kind, *units)} {cov}", code=1).err


@pytest.mark.parametrize("names", ["r,f [Jy],err (mJy)", "r,f,err\nkpc,Jy,mJy"])
def test_labels_of_one_kind_convert_the_error_bars(likelihood_of, names):
    Path("labelled.csv").write_text(f"{names}\n1,3,500\n2,5,500\n")
    assert likelihood_of("labelled.csv --x r --y f --sigma err").sigma == pytest.approx(0.5)


def test_cov_and_sigma_are_added(likelihood_of):
    systematic = np.full((5, 5), 0.04)  # which is singular
    total = systematic + 0.25 * np.eye(5)
    np.savetxt("cov.txt", systematic)
    QTable(list((systematic * u.Jy**2).to(u.mJy**2))).write("cov.ecsv")
    fluxes = write_fluxes("fits", "Jy", "mJy")
    for options in [LINE, "line.csv --x t --y v --sigma 0.5", fluxes]:
        assert likelihood_of(f"{options} --cov cov.txt").cov == pytest.approx(total)
    assert likelihood_of(f"{fluxes} --cov cov.ecsv").cov == pytest.approx(total)
    angles = write_fluxes("ascii.ecsv", "arcsec", "mas")
    assert likelihood_of(f"{angles} --cov cov.txt").cov / u.arcsec.to(u.rad) ** 2 == pytest.approx(total)
    for logarithms in [("mag(AB)", "mmag"), ("dex(m / s2)", "0.001 dex")]:
        assert likelihood_of(f"{write_fluxes('ascii.ecsv', *logarithms)} --cov cov.txt").cov == pytest.approx(total)
    np.savetxt("inverse.txt", np.linalg.inv(total))
    assert likelihood_of("line.csv --x t --y v --cov inverse.txt --cov-inverse").cov == pytest.approx(total)


def test_a_whole_number_is_a_column(likelihood_of):
    assert likelihood_of("line.csv --x t --y v --sigma 3").sigma.tolist() == [0.5] * 5
    assert likelihood_of("line.csv --x t --y v --sigma 3.0").sigma.tolist() == [3] * 5
    Path("titled.txt").write_text("# Table 3 data\n1 2 3\n4 5 6\n")
    assert likelihood_of("titled.txt --x 1 --y 3").y.tolist() == [3, 6]


def test_a_warning_is_one_line_even_when_quiet(run, monkeypatch):
    def fit(*arguments, real=esr.fit, **options):
        warnings.warn("It fits\nbadly.", stacklevel=1)
        return real(*arguments, **options)

    monkeypatch.setattr(esr, "fit", fit)
    assert run(f"fit a0+a1*x {LINE} --quiet").err == "Warning: It fits badly.\n"


def test_real_tables_reach_the_likelihood(likelihood_of, data_folder):
    des = f"{data_folder}/des/DES-Dovekie_HD.csv --x zHD --y MU"
    errors = likelihood_of(f"{des} --sigma MUERR").sigma
    assert likelihood_of(f"{des} --cov {data_folder}/des/STATONLY.npz").sigma == pytest.approx(errors, rel=1e-6)
    rar = likelihood_of(f"{data_folder}/sparc/RAR.mrt --x gbar --y gobs --sigma e_gobs --x-sigma e_gbar")
    expected = np.loadtxt(data_folder / "sparc/RAR.mrt", skiprows=13)
    assert np.column_stack([rar.x, rar.x_sigma, rar.y, rar.sigma]) == pytest.approx(expected)


def test_a_data_set_reads_the_path(likelihood_of, data_folder):
    assert likelihood_of(f"{data_folder}/pantheon_plus --dataset pantheon-plus-paper").n_data == 1590
    assert likelihood_of(f"{data_folder}/sparc/RAR.dat --dataset radial-acceleration").n_data == 2696


def test_options_reach_the_search_and_evolution(run, monkeypatch, quad_results):
    calls = {}

    def spy(name):
        def record(*arguments, **options):
            calls[name] = (arguments[1:], options)
            return quad_results

        monkeypatch.setattr(esr, name, record)

    spy("search"), spy("evolve")
    run(
        f"search {LINE} --operators core --operators sin --criterion fbf --function-prior astro --katz-order 2 "
        "--no-snap --constant c=3e8 --seed 4 --checkpoint c.bin --generations 2 --evolve-complexity 9"
    )
    arguments, options = calls["search"]
    assert arguments == ("core sin", 8)
    assert options["function_prior"].cost("a0*x") == esr.Katz("astro", order=2).cost("a0*x")
    assert [options[name] for name in ("criterion", "snap", "constants", "seed")] == ["fbf", False, {"c": 3e8}, 4]
    assert options["checkpoint"].name == "c.bin"
    assert calls["evolve"] == ((), {"seed": 4, "snap": False, "progress": True, "max_complexity": 9, "generations": 2})


def test_identify(run):
    assert run("identify 1096.6331584").out.splitlines()[0] == "exp(7)"
    assert run("identify -3.14159265").out.splitlines()[0] == "-pi"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("search", "No data"),
        ("search absent.csv", "absent.csv: No such file"),
        ("search line.csv", "--x and --y. Its columns are: 1 't'"),
        ("search line.csv --x t --y w", "no column 'w'"),
        ("search line.csv --x t --y t", "given twice"),
        ("search line.csv --x t --y v --sigma e", "sigma must be positive, got 0 in line 3"),
        ("search line.csv --x t,e --y v", "'e'.*--x NAME=COLUMN"),
        ("search line.csv --x t --y err --poisson", "whole .* line 2"),
        (f"search {LINE} --poisson", "no error bars"),
        (f"search {LINE} --cov line.csv --x-sigma 0.1", "excludes --x-sigma"),
        (f"search {LINE} --cov-inverse", "file of --cov"),
        (f"search {LINE} --operators cor", "Unknown operator"),
        (f"search {LINE} --criterion aic", "criterion must be"),
        (f"search {LINE} --katz-order 2", "needs a corpus"),
        (f"search {LINE} --constant c", "a name and a number"),
        (f"search {LINE} --max-complexity 20", "max_complexity"),
        (f"search {LINE} --output absent/run.esr", "does not exist"),
        (f"search {LINE} --output line.csv", "is an input"),
        (f"search {LINE} --output run.html", "--report"),
        (f"search {LINE} --report .", "is a folder"),
        (f"search {LINE} --save same --report same", "also given to --save"),
        ("search --dataset clocks", "Choose from chronometers"),
        ("search --dataset chronometers+chronometers-systematics", "twice"),
        ("search --dataset union3+union3", "twice"),
        ("search --dataset pantheon-plus+union3", "share supernovae"),
        ("search --dataset chronometers --sigma 0.5", "--sigma describes a table"),
        ("search line.csv --dataset chronometers", "reads no file"),
        ("search --dataset radial-acceleration", "needs its data file"),
        ("search mine.py", "file.py:name"),
        ("search absent.py:line", "No such file"),
        ("search mine.py:lime", "likelihoods are: line, numeric"),
        ("search mine.py:x", "Expected a likelihood"),
        ("search mine.py:numeric", "jax.numpy"),
        ("search mine.py:slip", "mine.py, line 14: NameError"),
        (f"fit a0*x*t {LINE}", "both t and x"),
        (f"fit a0*(x {LINE}", r"a0\*\(x|formula"),
        (f"fit a0*x {LINE} --output run.esr", "not a whole result"),
        ("show line.csv", "damaged, or was not written"),
        ("identify seven", "seven"),
    ],
)
def test_a_mistake_gets_one_line_and_no_search(run, monkeypatch, command, message):
    monkeypatch.setattr("bayes_esr.verbs.screen", lambda *_, **__: pytest.fail("the search began"))
    monkeypatch.setattr("pooch.retrieve", lambda *_, **__: pytest.fail("a download began"))
    printed = run(command, code=1)
    assert not printed.out
    assert re.fullmatch(f"Error: .*({message}).*", printed.err.splitlines()[-1])


def test_a_search_on_a_dask_scheduler_evolves_to_the_plain_table(run):
    distributed = pytest.importorskip("dask.distributed")
    command = f"search {LINE} --max-complexity 3 --evolve-complexity 7 --generations 2"
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        remote = rows(run, f"{command} --scheduler {cluster.scheduler_address}")
        assert sum(worker.state.executed_count for worker in cluster.workers.values()) > 0
    assert remote == rows(run, command)
    assert any(row["origin"] == "evolved" and not row["exhaustive"] for row in remote)
