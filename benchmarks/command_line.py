"""The command line's speed: python benchmarks/command_line.py [help] [read]"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

READ = """
import sys, pathlib
from bayes_esr.cli.readers import read_table
table = read_table(pathlib.Path(sys.argv[1]))
assert len(table.numbers([table.find(name) for name in ("x", "y", "sigma")])[0]) == 1_000_000
"""


def measure(label, target, arguments, repeats):
    """The best of a few fresh processes, imports included."""
    times = []
    for _ in range(repeats):
        start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append((time.perf_counter() - start, sum(after[:2]) - sum(before[:2])))
    print(f"{label}: {min(times)[0]:.2f} s, {min(cpu for _, cpu in times):.2f} CPU s (target: under {target} s)")


def help_pages():
    for words in (["--help"], ["search", "--help"]):
        measure(f"bayes-esr {' '.join(words)}", 0.5, ["-m", "bayes_esr.cli", *words], repeats=3)


def reading():
    rows = np.random.default_rng(0).uniform(1, 3, (10_000, 3)).tolist()
    text = "x,y,sigma\n" + "".join(",".join(map(repr, row)) + "\n" for row in rows) * 100
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "million.csv"
        for label, content in [("CSV", text), ("CSV with decimal commas", text.replace(",", ";").replace(".", ","))]:
            path.write_text(content)
            measure(f"A million rows of {label}, 17 digits", 5, ["-c", READ, str(path)], repeats=1)


if __name__ == "__main__":
    parts = {"help": help_pages, "read": reading}
    for name in sys.argv[1:] or parts:
        parts[name]()
