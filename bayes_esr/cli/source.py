"""From the data options to a likelihood."""

import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bayes_esr as esr

if TYPE_CHECKING:
    from bayes_esr.cli.table import Table
    from bayes_esr.likelihoods import Likelihood

_TABLE_OPTIONS = ("x", "y", "sigma", "cov", "x_sigma", "scatter", "poisson", "sheet", "header", "decimal")
_SLIPS = (ArithmeticError, AssertionError, AttributeError, ImportError, LookupError, NameError, SyntaxError, TypeError)


@dataclass(frozen=True)
class Source:
    """The data options, as typed. Data sets, plug-ins and a table are joined into one likelihood."""

    data: str | None
    dataset: Sequence[str] | None
    plugin: Sequence[str] | None
    x: Sequence[str] | None
    y: str | None
    sigma: str | None
    cov: str | Path | None
    x_sigma: Sequence[str] | None
    scatter: bool
    poisson: bool
    sheet: str | None
    header: int | None
    decimal: str | None
    quiet: bool

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> "Source":
        return cls(**{field.name: parameters[field.name] for field in fields(cls)})

    @property
    def _path(self) -> str | None:
        """The argument, unless it names a plug-in."""
        return None if self.data is None or re.search(r"\.py(:\w*)?$", self.data) else self.data

    @property
    def _plugins(self) -> list[str]:
        return [*([self.data] if self.data and self._path is None else []), *(self.plugin or [])]

    def files(self) -> list[Path]:
        """What will be read, and so must not be written over."""
        return [Path(name) for name in (self._path, self.cov, *(_split(each)[0] for each in self._plugins)) if name]

    def likelihood(self, formula: str = "") -> "Likelihood":
        """`formula` is the one to be fitted, which may call a lone variable by its column's name."""
        typed = [name for name in _TABLE_OPTIONS if getattr(self, name) or (name == "header" and self.header == 0)]
        is_table = self._path is not None and (not self.dataset or "y" in typed)
        if typed and not is_table:
            raise ValueError(f"--{typed[0].replace('_', '-')} describes a table of your own, and none was given.")
        parts = [self._tabulated(formula)] if is_table else []
        parts += _datasets(self.dataset, None if is_table else self._path) if self.dataset else []
        parts += map(load_plugin, self._plugins)
        if not parts:
            raise ValueError("No data. Give a table (data.csv --x z --y H), --dataset chronometers, or file.py:name.")
        return sum(parts[1:], parts[0])

    def _tabulated(self, formula: str) -> "Likelihood":
        from bayes_esr.cli.readers import read_covariance, read_table

        if self.poisson and (self.sigma or self.cov or self.x_sigma or self.scatter):
            raise ValueError("Counts have no error bars: --poisson excludes --sigma, --cov, --x-sigma and --scatter.")
        if self.cov and (self.sigma or self.x_sigma):
            raise ValueError("--cov must hold all the errors: it excludes --sigma and --x-sigma.")
        table = read_table(Path(str(self._path)), self.sheet, self.header, self.decimal, self.y)
        variables, y = self._roles(table, formula)
        x_sigma = [each for item in self.x_sigma or [] for each in _listed(table, item)]
        if x_sigma and len(x_sigma) != len(variables):
            raise ValueError(f"Give one --x-sigma for each --x, with 0.0 for an exact one: {len(variables)} in all.")
        roles: dict[str, int | float] = {f"x {name}": column for name, column in variables.items()} | {"y": y}
        roles |= {"sigma": _column_or_number(table, self.sigma)} if self.sigma else {}
        roles |= {f"x-sigma {name}": _column_or_number(table, each) for name, each in zip(variables, x_sigma)}
        wanted = [column for column in roles.values() if isinstance(column, int)]
        columns = dict(zip(wanted, table.numbers(wanted)))
        values = {role: columns[each] if isinstance(each, int) else each for role, each in roles.items()}
        if not self.quiet:
            print(_describe(table, roles, len(columns[y])), *table.remarks, sep="\n", file=sys.stderr)
        x = {name: values[f"x {name}"] for name in variables}
        cov = read_covariance(Path(self.cov), len(columns[y]), self.decimal) if self.cov else None
        x_errors = {name: values[f"x-sigma {name}"] for name in variables} if x_sigma else None
        try:
            if self.poisson:
                return esr.Poisson(x, values["y"])
            return esr.Gaussian(x, values["y"], values.get("sigma"), cov=cov, x_sigma=x_errors, scatter=self.scatter)
        except ValueError as error:
            # The likelihood counts rows from 0; the user has a file open.
            message = re.sub(r"(?<=\d in )row (\d+)", lambda row: table.place(int(row[1])), str(error))
            raise ValueError(message.replace("Rename the column", "Rename it with --x NAME=COLUMN")) from error

    def _roles(self, table: "Table", formula: str) -> tuple[dict[str, int], int]:
        """Each variable's column, by the name that formulas give it, and y's column."""
        xs, y = [each for item in self.x or [] for each in _listed(table, item)], self.y
        if not xs and not y and table.width == 2 and not (table.has("x") or table.has("y")):
            xs, y = ["1"], "2"
        if not (xs or table.has("x")) or not (y or table.has("y")):
            raise ValueError(f"Say which columns to use, with --x and --y. {table.contents()}")
        y_column = table.find(y or "y")
        variables: dict[str, int] = {}
        for position, item in enumerate(xs or ["x"]):
            name, _, column = item.partition("=") if "=" in item and not table.has(item) else ("", "", item)
            index = table.find(column)
            if not name and len(xs) > 1:
                name = table.name(index) or f"x{position}"
            name = name.strip() or _lone_name(formula, [column, table.name(index)])
            if index in (y_column, *variables.values()) or name in variables:
                raise ValueError(f"{table.label(index).capitalize()} or its name is given twice among --x and --y.")
            variables[name] = index
        return variables, y_column


def _lone_name(formula: str, names: list[str]) -> str:
    """x, unless the formula calls the variable after its column."""
    from bayes_esr.expressions.operators import is_reserved

    words = {word.strip("`") for word in re.findall(r"`[^`]*`|(?<![\w.])[^\W\d]\w*", formula)}
    used = sorted(word for word in words & {"x", *names} if not is_reserved(word))
    if len(used) > 1:
        raise ValueError(f"The formula uses both {used[0]} and {used[1]}, which name the same variable. Keep one.")
    return used[0] if used else "x"


def _listed(table: "Table", item: str) -> list[str]:
    return [item] if table.has(item) else item.split(",")


def _column_or_number(table: "Table", text: str) -> int | float:
    """A column's index, or an error bar for all rows. A bare whole number is a column."""
    if text.isdigit() and table.has(text) and table.name(table.find(text)) not in ("", text):
        raise ValueError(
            f"An error bar of {text} could mean {table.label(table.find(text))} or the value. Give the column's "
            f"name, or write {text}.0."
        )
    if not table.has(text) and re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text):
        return float(text)
    return table.find(text)


def _describe(table: "Table", roles: Mapping[str, int | float], rows: int) -> str:
    uses = [
        f"{role.removeprefix('x ')} is {table.label(each) if isinstance(each, int) else each}"
        for role, each in roles.items()
    ]
    return f"{table.source}: {rows:,} rows from {table.place(0)} on; {'; '.join(uses)}."


def _datasets(items: Sequence[str], path: str | None) -> list["Likelihood"]:
    known = esr.astro.DATASETS | {"radial-acceleration": esr.astro.radial_acceleration}
    names = [name.strip().lower().replace("_", "-") for item in items for name in re.split("[,+]", item)]
    for name in names:
        if name not in known:
            raise ValueError(f"Unknown data set {name!r}. Choose from {', '.join(known)}.")
        if sum(other.startswith(name) for other in names) > 1:
            raise ValueError(f"{name} is given twice, which would count its data twice.")
    # A data set reads a path if its factory's first parameter is one.
    firsts = {name: next(iter(inspect.signature(known[name]).parameters.values()), None) for name in names}
    readers = {name: first for name, first in firsts.items() if first and first.name in ("path", "folder")}
    if path is not None and not readers:
        raise ValueError(f"{names[0]} reads no file. To join {path} to it as a table, give --x and --y.")
    for name, first in readers.items():
        if path is None and first.default is first.empty:
            raise ValueError(f"{name} needs its data file: bayes-esr search FILE --dataset {name}.")
    return [known[name](path) if name in readers else known[name]() for name in names]


def _split(plugin: str) -> tuple[str, str]:
    file, separator, name = plugin.rpartition(".py:")
    return (f"{file}.py", name) if separator else (plugin, "")


def load_plugin(plugin: str) -> "Likelihood":
    """Runs the user's file, as Python would, and takes from it a likelihood or a function that returns one."""
    import cloudpickle
    import jax

    from bayes_esr.fitting.checks import check_likelihood

    file, name = _split(plugin)
    path = Path(file).resolve()
    spec = importlib.util.spec_from_file_location(f"bayes_esr_plugin_{path.stem}", path)
    if spec is None or spec.loader is None or not name:
        raise ValueError(f"A plug-in is named as file.py:name, got {plugin!r}.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    cloudpickle.register_pickle_by_value(module)  # a cluster's workers cannot import it
    sys.path.insert(0, str(path.parent))
    try:
        with jax.enable_x64(True), redirect_stdout(sys.stderr):
            spec.loader.exec_module(module)
            if not hasattr(module, name):
                found = [key for key, value in vars(module).items() if isinstance(value, esr.Likelihood)]
                raise ValueError(f"{file} defines no {name!r}. Its likelihoods are: {', '.join(found) or 'none'}.")
            likelihood = getattr(module, name)
            if callable(likelihood) and not isinstance(likelihood, esr.Likelihood):
                likelihood = likelihood()
            check_likelihood(likelihood)
    except _SLIPS as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{file}, line {lines[-1]}" if lines else plugin
        raise ValueError(f"{place}: {type(error).__name__}: {error}") from error
    return likelihood
