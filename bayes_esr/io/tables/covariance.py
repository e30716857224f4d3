"""Reads a covariance matrix, or its inverse."""

import math
import re
from os import PathLike

import numpy as np

from bayes_esr.io.tables.columns import FileTable
from bayes_esr.io.tables.declared import declared_text
from bayes_esr.io.tables.lines import Lines, Row
from bayes_esr.io.tables.numerals import BadCell, decimal_mark, is_number, to_floats
from bayes_esr.io.tables.plain import PlainTable
from bayes_esr.io.tables.reading import FITS, ZIP, holds_arrays, parse_table, read_arrays, read_bytes, read_text

_INVERSE_NAME = re.compile(r".*(inv|icov|precision|fisher).*", re.IGNORECASE)
_COVARIANCE_NAME = re.compile(r".*cov.*|c|arr_0|", re.IGNORECASE)
_SAY_WHICH = "Say which it is, with --cov-inverse or --no-cov-inverse (in Python, inverse=True or False)."


def read_covariance(
    path: str | PathLike[str], size: int | None = None, *, inverse: bool | None = None, decimal: str | None = None
) -> np.ndarray:
    """Read a covariance matrix. It is a Quantity if the file declares a unit.

    The file holds a square table, the matrix's entries one a line (perhaps after its size), or NumPy arrays. An npz
    file may hold only the upper triangle, row by row, as SNANA writes it.

    Args:
        size: the number of rows that the matrix must have.
        inverse: whether the file holds the inverse of the covariance, which is then inverted. By default only an npz
            file can show that it does, and one that leaves it open is refused.
        decimal: "point" or "comma". By default the numbers show which.
    """
    source, content, mark = str(path), read_bytes(path), decimal_mark(decimal)
    if holds_arrays(content):
        matrix, inverse = _from_arrays(source, read_arrays(source, content), inverse)
    elif content.startswith((FITS, ZIP)):
        matrix = _square(parse_table(source, content, None, None, mark, ()), mark)
    else:
        text = read_text(source, content)
        declared = declared_text(source, text)
        matrix = _square(declared, mark) if declared else _from_text(Lines(source, text), size, mark)
    if size is not None and matrix.shape != (size, size):
        raise ValueError(f"{source} has shape {matrix.shape}, but {size} rows of data need ({size}, {size}).")
    if matrix.ndim != 2 or len(matrix) != len(matrix.T):
        raise ValueError(f"{source} has shape {matrix.shape}, but a covariance matrix is square.")
    return _invert(source, matrix) if inverse else matrix


def _from_arrays(source: str, arrays: dict[str, np.ndarray], inverse: bool | None) -> tuple[np.ndarray, bool]:
    """Return the matrix among NumPy's arrays, and whether it is an inverse."""
    inverses = [name for name in arrays if _INVERSE_NAME.fullmatch(name)]
    direct = [name for name in arrays if _COVARIANCE_NAME.fullmatch(name) and name not in inverses]
    named = (inverses or direct) if inverse else (direct or inverses)
    names = named or [name for name, array in arrays.items() if array.size > 1]
    if len(names) != 1 or arrays[names[0]].dtype.kind not in "iuf":
        raise ValueError(f"{source} must hold one matrix of numbers, or one called cov. It holds: {', '.join(arrays)}.")
    name, matrix = names[0], arrays[names[0]]
    is_packed = bool(name) and matrix.ndim == 1
    if is_packed:
        size = math.isqrt(2 * len(matrix))
        if len(matrix) != size * (size + 1) // 2 or np.any(arrays.get("nsn", size) != size):
            raise ValueError(f"{source}: the {len(matrix):,} entries of {name} are not the triangle of its matrix.")
        triangle, matrix = matrix, np.zeros((size, size), matrix.dtype)
        matrix[np.triu_indices(size)] = matrix.T[np.triu_indices(size)] = triangle
    if inverse is not None or name in inverses:
        return matrix, inverse is not False
    # SNANA calls both a covariance and its inverse "cov". But they are of distance moduli, and no sample of
    # supernovae has a typical variance above 1 mag^2, so a larger diagonal can only be the inverse's.
    if "nsn" in arrays and matrix.ndim == 2 and np.median(np.diag(matrix)) > 1:
        return matrix, True
    if is_packed or "nsn" in arrays or not named:
        raise ValueError(f"{source}: its array {name!r} could be a covariance or the inverse of one. {_SAY_WHICH}")
    return matrix, False


def _invert(source: str, matrix: np.ndarray) -> np.ndarray:
    matrix = matrix.astype(float)
    if not np.isfinite(matrix).all() or np.linalg.eigvalsh(np.asarray(matrix))[0] <= 0:
        raise ValueError(f"{source} is not positive definite, so it is not the inverse of a covariance.")
    return np.linalg.inv(matrix)


def _square(table: FileTable, mark: str | None) -> np.ndarray:
    """Return a table's numbers without any labels of rows and columns."""
    if not isinstance(table, PlainTable):
        columns = [index for index, column in enumerate(table.all_columns()) if column.dtype.kind in "iuf"]
        unit, *others = {table.units[index] for index in columns} or {None}
        if others or not columns:
            raise ValueError(f"{table.source} must hold a column of numbers for each row, all in one unit.")
        matrix = np.stack(table.numbers(columns), axis=1)
        return matrix if unit is None else matrix << unit
    line, cells = next(table.lines.rows(table.start - 1))
    labels, columns = [cell.strip() for cell in cells if cell.strip()], table.numeric
    if labels == [str(index) for index in range(len(labels))]:  # no covariance starts with 0, but pandas's labels do
        table, columns = PlainTable(table.lines, line, mark, ()), columns[-len(labels) :]
    return np.stack(table.numbers(columns), axis=1)


def _from_text(lines: Lines, size: int | None, mark: str | None) -> np.ndarray:
    first = next(lines.rows(), Row(0, [])).cells
    if lines.separator or len(first) != 1 or not is_number(first[0]):
        return _square(PlainTable(lines, None, mark, ()), mark)
    try:
        values = to_floats([[cell for _, row in lines.body(0) for cell in row]], mark)[0]
    except BadCell as error:
        line = [line for line, row in lines.body(0) for _ in row][error.row]
        raise ValueError(f"{lines.source}, line {line}: {error}") from None
    size = size or math.isqrt(len(values))
    if len(values) == size**2 or (len(values) == size**2 + 1 and values[0] == size):
        return values[-(size**2) :].reshape(size, size)
    raise ValueError(
        f"{lines.source} starts with {first[0]} and holds {len(values) - 1:,} more numbers, but {size} rows of data "
        f"need {size} and then {size**2:,} numbers."
    )
