"""Data sets and timers that the benchmarks share. Real data are read from $BAYES_ESR_DATA."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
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


def mock_table(rows, variables=1, seed=0):
    """Points, and a smooth function of them with noise of 0.01."""
    random = np.random.default_rng(seed)
    x = random.uniform(1, 9, (rows, variables))
    return x, x[:, 0] / (2 + x.mean(axis=1)) + random.normal(0, 0.01, rows)


def radial_acceleration_table():
    """The 2,696 points as a plain table of logarithms, with error bars."""
    g_bar, g_obs, _, error = _table("sparc/RAR.dat")
    return esr.Gaussian(np.log10(g_bar), np.log10(g_obs), error / g_obs / np.log(10))


def in_new_process(code, cache=None):
    """Wall seconds, peak gigabytes and the printed output of Python code, imports included.

    `cache` is a folder for libraries and kernels, in place of the usual one.
    """
    # getrusage would give at least the parent's peak, which a child inherits.
    peak = "open('/proc/self/status').read().split('VmHWM:')[1].split()[0]"
    report = f"import atexit; atexit.register(lambda: print({peak}))"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | ({"BAYES_ESR_CACHE": cache} if cache else {})
    command = [sys.executable, "-c", f"{report}\nimport bayes_esr as esr\n{code}"]
    start = time.perf_counter()
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    *lines, kilobytes = output.splitlines()
    return time.perf_counter() - start, int(kilobytes) / 2**20, "\n".join(lines)


def cold_and_warm(code, repeats=1):
    """`in_new_process` with empty caches, and then the median run with the caches that the first has filled."""
    with tempfile.TemporaryDirectory() as cache:
        cold = in_new_process(code, cache)
        return cold, sorted(in_new_process(code, cache) for _ in range(repeats))[repeats // 2]


@contextmanager
def timed(label, target):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{label}: {wall:.1f} s, {cpu:.1f} CPU s (target: {target})", flush=True)
