"""Opens a table or a covariance matrix, in the format that the file's content shows."""

import bz2
import gzip
import io
import lzma
import warnings
import zipfile
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bayes_esr.cli.grid import FoundTable, Grid, Row, shape
from bayes_esr.cli.numbers import BadCell, is_number, to_floats
from bayes_esr.cli.table import Table, TypedTable
from bayes_esr.cli.text import Text

_NPY, _FITS, _ZIP = b"\x93NUMPY", b"SIMPLE  =", b"PK\x03\x04"
_PACKINGS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b": gzip.decompress,
    b"BZh": bz2.decompress,
    b"\xfd7zXZ": lzma.decompress,
}
_ASTROPY_TEXT = {"# %ECSV": "ascii.ecsv", "Byte-by-byte Description": "ascii.mrt"}
_MARKS = {None: None, "point": ".", "dot": ".", ".": ".", "comma": ",", ",": ","}


def read_table(
    path: Path, sheet: str | None = None, header: int | None = None, decimal: str | None = None, hint: str | None = None
) -> Table:
    """Args:
    sheet: a worksheet's or FITS extension's name, or its number from 1.
    header: the line above the data, or 0 if there is none. By default it is found.
    decimal: "point" or "comma". By default the numbers show which.
    hint: a column that the table should have, which helps to choose the sheet and the header.
    """
    return _table(str(path), _content(path), sheet, header, _mark(decimal), hint)


def _mark(decimal: str | None) -> str | None:
    if decimal not in _MARKS:
        raise ValueError(f"--decimal takes point or comma, got {decimal!r}.")
    return _MARKS[decimal]


def _content(path: Path) -> bytes:
    """The file's bytes, uncompressed if it is gzip, bzip2 or xz."""
    content = path.read_bytes()
    try:
        return next((unpack(content) for sign, unpack in _PACKINGS.items() if content.startswith(sign)), content)
    except (EOFError, OSError, ValueError, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{path} is damaged: {error}.") from error


def _decode(source: str, content: bytes) -> str:
    from charset_normalizer import from_bytes

    match = from_bytes(content, threshold=10, cp_isolation=["ascii", "utf_8", "utf_16", "cp1252"]).best()
    if match is None or "\0" in str(match):
        raise ValueError(f"{source} is not a table that can be read. Save it as UTF-8 CSV, xlsx, FITS or npy.")
    return str(match)


def _table(
    source: str, content: bytes, sheet: str | None, header: int | None, mark: str | None, hint: str | None
) -> Table:
    found = partial(FoundTable, header=header, decimal=mark, hint=hint)
    if content.startswith(_ZIP):
        grids = _worksheets(source, content)
        useful = {name: partial(found, f"{source}, sheet {name!r}", grid) for name, grid in grids.items()}
        empty = [name for name, grid in grids.items() if len(shape(grid.last_rows())[1]) < 2]
        return _choose(source, useful, empty, sheet, hint)
    if content.startswith(_FITS):
        return _choose(source, _fits_tables(source, content), [], sheet, hint)
    if sheet is not None:
        raise ValueError(f"--sheet is for workbooks and FITS files, and {source} is neither.")
    if content.startswith(_NPY):
        array = _array(source, content)
        if array.dtype.names:
            return TypedTable(source, array.dtype.names, [array[name] for name in array.dtype.names])
        if array.ndim != 2:
            raise ValueError(f"{source} must hold rows and columns, got shape {array.shape}.")
        return TypedTable(source, [""] * array.shape[1], list(array.T))
    text = _decode(source, content)
    for sign, name in _ASTROPY_TEXT.items():
        if sign in text[:100_000]:
            return _astropy_table(source, text.splitlines(), name)
    return found(source, Text(source, text))


def _choose(
    source: str, sheets: Mapping[str, Callable[[], Table]], empty: list[str], sheet: str | None, hint: str | None
) -> Table:
    if sheet is not None:
        named = [name for name in sheets if name.strip().casefold() == sheet.strip().casefold()]
        named += [name for number, name in enumerate(sheets, 1) if str(number) == sheet]
        if not named:
            raise ValueError(f"{source} has no sheet {sheet!r}. It has: {', '.join(sheets)}.")
        return sheets[named[0]]()
    tables = {name: read() for name, read in sheets.items() if name not in empty}
    tables = {name: table for name, table in tables.items() if hint and table.has(hint)} or tables
    if not tables:
        raise ValueError(f"{source} holds no table of numbers.")
    if len(tables) > 1:
        raise ValueError(f"{source} holds several tables: {', '.join(tables)}. Choose one with --sheet.")
    return next(iter(tables.values()))


def _worksheets(source: str, content: bytes) -> dict[str, Grid]:
    try:
        import openpyxl
    except ImportError as error:
        raise ValueError('Workbooks need openpyxl: pip install "bayes-esr[xlsx]".') from error

    def text(value: Any) -> str:
        if isinstance(value, float):  # every digit, and in a form that no decimal mark can change
            return str(int(value)) if value.is_integer() else f"{value:.16e}"
        return "" if value is None else str(value)

    grids = {}
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles that it does not know
            for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some writers state too few rows
                rows = [list(map(text, row)) for row in sheet.iter_rows(values_only=True)]
                width = max(map(len, rows), default=0)
                padded = (Row(line, row + [""] * (width - len(row))) for line, row in enumerate(rows, 1))
                grids[sheet.title] = Grid([row for row in padded if "".join(row.cells).strip()])
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError) as error:
        raise ValueError(f"{source} is not an xlsx workbook, or is damaged. Save it as xlsx or CSV.") from error
    return grids


def _fits_tables(source: str, content: bytes) -> dict[str, Callable[[], Table]]:
    from astropy.io import fits

    try:
        parts = list(enumerate(fits.HDUList.fromstring(content)))
    except (OSError, TypeError, ValueError) as error:
        raise ValueError(f"{source} is not a whole FITS file: {error}") from error
    tables = [(number, part) for number, part in parts if isinstance(part, fits.BinTableHDU | fits.TableHDU)]
    names = [part.name for _, part in tables]
    return {
        part.name if part.name and names.count(part.name) == 1 else str(number): partial(
            _astropy_table, source, part, "fits"
        )
        for number, part in tables
    }


def _astropy_table(source: str, content: Any, name: str) -> Table:
    from astropy import table, units

    try:
        with warnings.catch_warnings(action="ignore", category=units.UnitsWarning):
            read = table.Table.read(content, format=name)
    except (ValueError, TypeError, IndexError, OSError) as error:
        kind = name.removeprefix("ascii.").upper()
        raise ValueError(f"{source} is not a valid {kind} table: {str(error).partition(chr(10))[0]}") from error
    if not len(read):
        raise ValueError(f"{source} holds no rows of numbers.")
    return TypedTable(source, read.colnames, [np.ma.asarray(getattr(c, "data", c)) for c in read.itercols()])


def _array(source: str, content: bytes) -> np.ndarray:
    try:
        return np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise ValueError(f"{source} is not a whole array of numbers: {error}") from error


def read_covariance(path: Path, size: int, decimal: str | None = None) -> np.ndarray:
    """A (size, size) matrix: from npy, from a square table, or from its entries one a line, perhaps after its size."""
    source, content, mark = str(path), _content(path), _mark(decimal)
    if content.startswith(_NPY):
        matrix = _array(source, content)
    elif content.startswith(_FITS):
        raise ValueError(f"{source}: a covariance must be text, xlsx or npy, not FITS.")
    elif content.startswith(_ZIP):
        matrix = _square(lambda header: _table(source, content, None, header, mark, None))
    else:
        grid = Text(source, _decode(source, content))
        first = next(grid.rows(), Row(0, []))
        if grid.ragged and len(first.cells) == 1 and is_number(first.cells[0]):
            matrix = _listed(source, grid, size, mark)
        else:
            matrix = _square(lambda header: FoundTable(source, grid, header, mark, None))
    if matrix.shape != (size, size):
        raise ValueError(f"{source} has shape {matrix.shape}, but {size} rows of data need ({size}, {size}).")
    return matrix


def _square(read: Callable[[int | None], Any]) -> np.ndarray:
    """Without any labels of rows and columns. `read` takes the header's line, and gives the table."""
    table = read(None)
    line, cells = table.first_row()
    numbering = [cell.strip() for cell in cells if cell.strip()]
    if numbering != [str(index) for index in range(len(numbering))]:
        return np.stack(table.numbers(table.numeric), axis=1)
    # No covariance starts with 0: these are the labels that pandas writes.
    return np.stack(read(line).numbers(table.numeric[-len(numbering) :]), axis=1)


def _listed(source: str, grid: Text, size: int, mark: str | None) -> np.ndarray:
    cells = [cell for _, row in grid.body(0) for cell in row]
    try:
        values = to_floats([cells], mark)[0]
    except BadCell as error:
        line = [line for line, row in grid.body(0) for _ in row][error.row]
        raise ValueError(f"{source}, line {line}: {error}") from None
    if len(values) == size**2 or (len(values) == size**2 + 1 and values[0] == size):
        return values[-(size**2) :].reshape(size, size)
    raise ValueError(
        f"{source} starts with {cells[0]} and holds {len(values) - 1:,} more numbers, but {size} rows of data need "
        f"{size} and then {size**2:,} numbers."
    )
