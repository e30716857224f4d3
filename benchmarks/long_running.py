"""Measures long-running use: python benchmarks/long_running.py [memory] [interrupts] [estimates]"""

import os
import signal
import subprocess
import sys
import tempfile
import time

import common
import jax.scipy.stats
import numpy as np

import bayes_esr as esr
from bayes_esr.expressions import Domain, resolve_operators
from bayes_esr.library import count_classes, load_library

# Each likelihood has its own number in its code, so none can share another's kernels.
LIKELIHOODS = """
import gc, numpy as np
x = np.linspace(1, 10, 30)
for number in range(1, 31):
    likelihood = esr.Gaussian(x, 3 * x, 0.1, predict=lambda f, k=1 + number / 100: k * f(x))
    esr.fit("a0*x**a1", likelihood)
    del likelihood
    gc.collect()
    if number in (1, 10, 20, 30):
        print(f"{int(open('/proc/self/status').read().split('VmRSS:')[1].split()[0]) / 2**20:.2f}", end=" ")
print()
"""
SEARCH = "import bayes_esr as esr; data = esr.astro.chronometers(); print(flush=True); esr.search(data)"


def memory():
    with tempfile.TemporaryDirectory() as cache:
        sizes = common.in_new_process(LIKELIHOODS, cache)[2]
    print(f"GB after 1, 10, 20 and 30 likelihoods: {sizes}(target: level)")


def interrupts():
    """Ctrl-C at several moments of a search with empty caches, which is then mostly compiling."""
    waits, codes = [], set()
    for delay in np.linspace(0.5, 4, 12):
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"BAYES_ESR_CACHE": cache}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            with subprocess.Popen([sys.executable, "-c", SEARCH], env=environment, **pipes) as process:
                process.stdout.readline()
                time.sleep(delay)
                process.send_signal(signal.SIGINT)
                start = time.perf_counter()
                codes.add(process.wait())
                waits.append(time.perf_counter() - start)
    print(f"Seconds from Ctrl-C to exit: median {np.median(waits):.1f}, most {max(waits):.1f}; exit codes {codes}")


def student_t(rows):
    x, y = common.mock_table(rows)
    return esr.Custom(lambda f: jax.scipy.stats.t.logpdf(y, 4, f(x), 0.01).sum(), x)


def estimates():
    for label, likelihood, complexity in [
        ("Student-t on 1,000 rows", student_t(1000), 8),
        ("Chronometers", esr.astro.chronometers(), 10),
        ("Gaussian on 100,000 rows", esr.Gaussian(*common.mock_table(100_000), 0.01), 8),
    ]:
        estimate, start = esr.estimate(likelihood, "core", complexity), time.perf_counter()
        esr.search(likelihood, "core", complexity, progress=False)
        seconds = time.perf_counter() - start
        print(f"{label}: {estimate.seconds:.0f} s estimated for {seconds:.0f} (target: within a factor of two)")
    for variables, complexity in [(1, 12), (3, 9), (8, 8)]:
        names = tuple(f"x{index}" for index in range(variables))
        operators, domain = resolve_operators("core"), Domain.of(names, np.ones((1, variables)), ())
        estimate = count_classes(operators, domain, complexity)
        count = len(load_library(operators, complexity, domain).classes())
        print(f"{variables} variables: {estimate:,.0f} functions estimated for {count:,} (target: within 30%)")


if __name__ == "__main__":
    every = {each.__name__: each for each in (memory, interrupts, estimates)}
    for name in sys.argv[1:] or every:
        every[name]()
