"""Data sets and timers that the benchmarks share. Real data are read from $BAYES_ESR_DATA."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import bayes_esr as esr


def data_path(name):
    if "BAYES_ESR_DATA" not in os.environ:
        sys.exit("Set BAYES_ESR_DATA to the folder of real data sets (see docs/performance.md).")
    return Path(os.environ["BAYES_ESR_DATA"]) / name


def _table(name, **options):
    return np.loadtxt(data_path(name), **options).T


def luminosity_function():
    x, y, sigma, _ = _table("other/luminosity_function.txt")
    return esr.Gaussian(x, y, sigma)


def firas():
    frequency, intensity, _, sigma, _ = _table("other/firas_monopole_spec_v1.txt")
    return esr.Gaussian(frequency, intensity, sigma / 1000)


def from_csv(name):
    *x, y = _table(f"other/{name}.csv", delimiter=",", skiprows=1)
    return esr.Gaussian(np.transpose(x), y)


def feynman(rows=100_000):
    x = np.random.default_rng(0).uniform(1, 3, rows)
    return esr.Gaussian(x, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi))


def radial_acceleration_table():
    """The 2,696 points as a plain table of logarithms, with error bars."""
    g_bar, g_obs, _, error = _table("sparc/RAR.dat")
    return esr.Gaussian(np.log10(g_bar), np.log10(g_obs), error / g_obs / np.log(10))


def in_new_process(code, empty_caches=False):
    """Wall seconds, peak gigabytes and the printed output of Python code, imports included."""
    report = "import resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        environment |= {"BAYES_ESR_CACHE": folder} if empty_caches else {}
        command = [sys.executable, "-c", f"import bayes_esr as esr\n{code}\n{report}"]
        start = time.perf_counter()
        output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
        *lines, kilobytes = output.splitlines()
        return time.perf_counter() - start, int(kilobytes) / 2**20, "\n".join(lines)


def run_parts(*parts):
    """Runs the functions named on the command line, or all of them."""
    by_name = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or by_name:
        if name not in by_name:
            sys.exit(f"The parts are: {', '.join(by_name)}")
        print(f"## {name}", flush=True)
        by_name[name]()
