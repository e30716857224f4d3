"""Builds a likelihood from the columns of a user's table."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import bayes_esr as esr
from bayes_esr.cli import options

if TYPE_CHECKING:
    from bayes_esr.io.tables import FileTable
    from bayes_esr.likelihoods import Likelihood


@dataclass(frozen=True)
class TableOptions:
    """The options that describe a table, as typed."""

    x: options.X = None
    y: options.Y = None
    sigma: options.Sigma = None
    cov: options.Cov = None
    cov_inverse: options.CovInverse = None
    x_sigma: options.XSigma = None
    scatter: options.Scatter = False
    poisson: options.Poisson = False
    sheet: options.Sheet = None
    header: options.Header = None
    decimal: options.Decimal = None

    def tabulated(self, path: str, remark: Callable[[str], None], formula: str) -> "Likelihood":
        from bayes_esr.io.tables import open_table

        if self.poisson and (self.sigma or self.cov or self.x_sigma or self.scatter):
            raise ValueError("Counts have no error bars: --poisson excludes --sigma, --cov, --x-sigma and --scatter.")
        if self.cov and self.x_sigma:
            raise ValueError("Errors in x need independent rows: --cov excludes --x-sigma.")
        if self.cov_inverse is not None and not self.cov:
            raise ValueError("--cov-inverse describes the file of --cov, and none was given.")
        wanted = [*(self.x or ["x"]), self.y or "y", *filter(None, [self.sigma])]
        table = open_table(path, self.sheet, self.header, self.decimal, wanted)
        variables, y_column = self._roles(table, formula)
        x_sigma = [_column_or_number(table, each) for item in self.x_sigma or [] for each in _listed(table, item)]
        if x_sigma and len(x_sigma) != len(variables):
            raise ValueError(f"Give one --x-sigma for each --x, with 0.0 for an exact one: {len(variables)} in all.")
        roles: dict[str, int | float] = {f"x {name}": column for name, column in variables.items()} | {"y": y_column}
        roles |= {"sigma": _column_or_number(table, self.sigma)} if self.sigma else {}
        roles |= {f"x-sigma {name}": each for name, each in zip(variables, x_sigma)}
        columns = _quantities(table, [each for each in roles.values() if isinstance(each, int)])

        def errors(each: int | float, of: int) -> Any:
            if isinstance(each, float):
                return each
            scale = table.error_scale(each, of)
            return columns[each] if scale == 1 else columns[each] * scale

        x, y = {name: columns[column] for name, column in variables.items()}, columns[y_column]
        sigma = errors(roles["sigma"], y_column) if self.sigma else None
        x_errors = {name: errors(each, variables[name]) for name, each in zip(variables, x_sigma)} or None
        remark("\n".join([_describe(table, roles, len(y)), *table.remarks]))
        try:
            if self.poisson:
                return esr.Poisson(x, y)
            if self.cov:
                return esr.Gaussian(x, y, cov=self._covariance(y, sigma, remark), scatter=self.scatter)
            return esr.Gaussian(x, y, sigma, x_sigma=x_errors, scatter=self.scatter)
        except ValueError as error:
            # The likelihood counts rows from 0; the user has a file open.
            message = re.sub(r"(?<=\d in )row (\d+)", lambda row: table.place(int(row[1])), str(error))
            raise ValueError(message.replace("Rename the column", "Rename it with --x NAME=COLUMN")) from error

    def _covariance(self, y: Any, sigma: Any, remark: Callable[[str], None]) -> Any:
        """Return the matrix of --cov plus the variances of --sigma, in the square of y's unit."""
        import numpy as np

        from bayes_esr.likelihoods.arrays import as_errors
        from bayes_esr.likelihoods.units import errors_in_unit, given_unit

        cov = esr.read_covariance(self.cov, len(y), inverse=self.cov_inverse, decimal=self.decimal)
        unit = given_unit(y)
        spelled = None if unit is None else unit.to_string()
        cov = errors_in_unit("cov", cov, unit, spelled, power=2)
        if sigma is not None:
            cov = cov + np.diag(as_errors("sigma", sigma, len(y), allow_zero=True, of=unit, unit=spelled) ** 2)
        typical = np.sqrt(np.median(abs(np.diag(cov))))
        remark(f"{self.cov}{'' if sigma is None else ', with sigma added'}: the median error is {typical:.3g}.")
        return cov

    def _roles(self, table: "FileTable", formula: str) -> tuple[dict[str, int], int]:
        """Return each variable's column, by the name that formulas give it, and y's column."""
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
                name = table.names[index] or f"x{position}"
            name = name.strip() or _lone_name(formula, [column, table.names[index]])
            if index in (y_column, *variables.values()) or name in variables:
                raise ValueError(f"{table.label(index).capitalize()} or its name is given twice among --x and --y.")
            variables[name] = index
        return variables, y_column


def _lone_name(formula: str, names: list[str]) -> str:
    """Return x, unless the formula calls the variable after its column."""
    from bayes_esr.expressions.operators import is_reserved

    words = {word.strip("`") for word in re.findall(r"`[^`]*`|(?<![\w.])[^\W\d]\w*", formula)}
    used = sorted(word for word in words & {"x", *names} if not is_reserved(word))
    if len(used) > 1:
        raise ValueError(f"The formula uses both {used[0]} and {used[1]}, which name the same variable. Keep one.")
    return used[0] if used else "x"


def _listed(table: "FileTable", item: str) -> list[str]:
    return [item] if table.has(item) else item.split(",")


def _column_or_number(table: "FileTable", text: str) -> int | float:
    """Return a column's index, or an error bar for all rows. A bare whole number is a column, if there is one."""
    if not table.has(text) and re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text):
        return float(text)
    return table.find(text)


def _quantities(table: "FileTable", columns: list[int]) -> dict[int, Any]:
    """Return the numbers of these columns, each with the unit that the file declares for it."""
    found = zip(columns, table.numbers(columns))
    return {each: values if table.units[each] is None else values << table.units[each] for each, values in found}


def _describe(table: "FileTable", roles: Mapping[str, int | float], rows: int) -> str:
    uses = [
        f"{role.removeprefix('x ')} is {table.label(each) if isinstance(each, int) else each}"
        for role, each in roles.items()
    ]
    return f"{table.source}: {rows:,} rows from {table.place(0)} on; {'; '.join(uses)}."
