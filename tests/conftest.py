"""Fixtures that many tests share. Searches are slow, so each is run once."""

import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import bayes_esr as esr

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Keep the tests out of the user's own cache. The workers of xdist inherit the variable, and share the folder."""
    if not os.environ.get("BAYES_ESR_CACHE"):
        folder = tempfile.TemporaryDirectory(prefix="bayes_esr-tests-", ignore_cleanup_errors=True)
        os.environ["BAYES_ESR_CACHE"] = folder.name
        config.add_cleanup(folder.cleanup)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """A cache folder for one test alone."""
    monkeypatch.setenv("BAYES_ESR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def run_script(tmp_path):
    """Run Python source in a new process, with these variables added to its environment, and return its output."""

    def run(source, **variables):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source))
        path = os.pathsep.join([str(Path(esr.__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
        environment = os.environ | {"PYTHONPATH": path} | variables
        done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def data_folder():
    """Real data that the project may not redistribute."""
    folder = os.environ.get("BAYES_ESR_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("BAYES_ESR_DATA does not name a folder of real data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def chronometers():
    return esr.astro.chronometers()


@pytest.fixture(scope="session")
def chronometer_results(chronometers):
    return esr.search(chronometers, max_complexity=7, progress=False)


@pytest.fixture(scope="session")
def line():
    """y = 1 + 2x exactly, with error bars of 0.5."""
    x = np.arange(1.0, 6)
    return esr.Gaussian(x, 1 + 2 * x, 0.5)


@pytest.fixture(scope="session")
def quad_data():
    """x and y = 3x^2, with noise of 0.1."""
    x = np.linspace(1, 3, 40)
    return x, 3 * x**2 + 0.1 * np.random.default_rng(0).standard_normal(40)


@pytest.fixture(scope="session")
def quad(quad_data):
    return esr.Gaussian(*quad_data, 0.1)


@pytest.fixture(scope="session")
def quad_results(quad):
    return esr.search(quad, max_complexity=5, progress=False)
