"""Joins a table, built-in data sets and plug-ins into one likelihood."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

import bayes_esr as esr
from bayes_esr.cli import options
from bayes_esr.cli.plugins import file_and_name, load_plugin
from bayes_esr.cli.tabulated import TableOptions

if TYPE_CHECKING:
    from bayes_esr.likelihoods import Likelihood

# Data sets that hold the same objects. Their likelihoods refuse to be added too, but only after a download.
_OVERLAPS = {
    "galaxies": ("chronometers", "chronometers-systematics"),
    "supernovae": ("pantheon-plus", "pantheon-plus-paper", "union3"),
}


@dataclass(frozen=True)
class Source(TableOptions):
    """All the data options, as typed."""

    data: options.Data = None
    dataset: options.Datasets = None
    plugin: options.Plugins = None

    @property
    def _path(self) -> str | None:
        """The argument, unless it names a plug-in."""
        return None if self.data is None or re.search(r"\.py(:\w*)?$", self.data) else self.data

    @property
    def _plugins(self) -> list[str]:
        return [*([self.data] if self.data and self._path is None else []), *(self.plugin or [])]

    def files(self) -> list[Path]:
        """Return the files that will be read, and so must not be written over."""
        return [
            Path(name) for name in (self._path, self.cov, *(file_and_name(each)[0] for each in self._plugins)) if name
        ]

    def likelihood(self, remark: Callable[[str], None], formula: str = "") -> "Likelihood":
        """Read the data. A `formula` that is to be fitted may call a lone variable by its column's name."""
        typed = [each.name for each in fields(TableOptions) if getattr(self, each.name) is not each.default]
        is_table = self._path is not None and (not self.dataset or "y" in typed)
        if typed and not is_table:
            raise ValueError(f"--{typed[0].replace('_', '-')} describes a table of your own, and none was given.")
        parts = [self.tabulated(str(self._path), remark, formula)] if is_table else []
        parts += _datasets(self.dataset, None if is_table else self._path) if self.dataset else []
        parts += map(load_plugin, self._plugins)
        if not parts:
            raise ValueError("No data. Give a table (data.csv --x z --y H), --dataset chronometers, or file.py:name.")
        return sum(parts[1:], parts[0])


def _datasets(items: Sequence[str], path: str | None) -> list["Likelihood"]:
    known = esr.astro.DATASETS | {"radial-acceleration": esr.astro.radial_acceleration}
    names = [name.strip().lower().replace("_", "-") for item in items for name in re.split("[,+]", item)]
    for name in names:
        if name not in known:
            raise ValueError(f"Unknown data set {name!r}. Choose from {', '.join(known)}.")
        if names.count(name) > 1:
            raise ValueError(f"{name} is given twice, which would count its data twice.")
    for objects, overlapping in _OVERLAPS.items():
        if len(both := [name for name in names if name in overlapping]) > 1:
            raise ValueError(f"{both[0]} and {both[1]} share {objects}, which would be counted twice. Keep one.")
    # A data set reads a path if its factory's first parameter is one.
    firsts = {name: next(iter(inspect.signature(known[name]).parameters.values()), None) for name in names}
    readers = {name: first for name, first in firsts.items() if first and first.name in ("path", "folder")}
    if path is not None and not readers:
        raise ValueError(f"{names[0]} reads no file. To join {path} to it as a table, give --x and --y.")
    for name, first in readers.items():
        if path is None and first.default is first.empty:
            raise ValueError(f"{name} needs its data file: bayes-esr search FILE --dataset {name}.")
    return [known[name](path) if name in readers else known[name]() for name in names]
