"""Measures every figure in docs/performance.md, and writes it there: python benchmarks/performance.py [TABLE ...]

It takes about 80 minutes on two cores, which must be otherwise idle. It needs pyoperon, eggp and $BAYES_ESR_DATA.
"""

import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path

import ablation
import command_line
import depth
import misses
import recovery
import speed

from bayes_esr.machine import cores

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    yield "Processor", "Cores", "Python", "JAX", "pyoperon", "eggp"
    yield processor, str(cores()), platform.python_version(), *map(version, ("jax", "pyoperon", "eggp"))


def publish(table):
    """Prints the rows as they come, and then puts them between the table's two marks in the page."""
    lines = []
    for row in table():
        lines.append(f"| {' | '.join(row)} |".replace("  ", " "))
        print(lines[-1], flush=True)
    lines.insert(1, "|---" * (lines[0].count("|") - 1) + "|")
    before, mark, rest = PAGE.read_text("utf-8").partition(f"<!-- {table.__name__} -->\n")
    PAGE.write_text(before + mark + "\n".join(lines) + "\n" + rest[rest.index("<!-- end -->") :], "utf-8")


if __name__ == "__main__":
    every = (machine, speed.headline, speed.runs, command_line.reading, speed.calls, depth.depth, depth.variables)
    tables = {
        table.__name__: table for table in (*every, misses.misses, misses.nist, ablation.ablation, recovery.recovery)
    }
    if not set(sys.argv[1:]) <= set(tables):
        sys.exit(f"The tables are: {', '.join(tables)}")
    for name in sys.argv[1:] or tables:
        publish(tables[name])
