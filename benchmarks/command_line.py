"""A table for performance.py: how quickly the command line reads a large file."""

import tempfile
from pathlib import Path

import common
import numpy as np

READ = """
assert len(esr.read_table({!r}, ["x", "y", "sigma"])) == 1_000_000
"""


def reading():
    yield "A million rows of three 17-digit numbers", "Time", "Target"
    rows = np.random.default_rng(0).uniform(1, 3, (10_000, 3)).tolist()
    text = "x,y,sigma\n" + "".join(",".join(map(repr, row)) + "\n" for row in rows) * 100
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "million.csv"
        for label, content in [("CSV", text), ("with decimal commas", text.replace(",", ";").replace(".", ","))]:
            path.write_text(content)
            yield label, f"{common.in_new_process(READ.format(str(path)))[0]:.1f} s", "5 s"
