"""Opens a table, in the format that the file's content shows."""

import io
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
from astropy.table import Column, Table
from astropy.utils.data import get_readable_fileobj

from bayes_esr.io.tables.columns import FileTable
from bayes_esr.io.tables.declared import DeclaredTable, beside_readme, declared_text, fits_tables, votable_tables
from bayes_esr.io.tables.lines import Lines
from bayes_esr.io.tables.numerals import decimal_mark
from bayes_esr.io.tables.plain import PlainTable
from bayes_esr.scoring.corpus import decode_text

NPY, FITS, ZIP = b"\x93NUMPY", b"SIMPLE  =", b"PK\x03\x04"  # the bytes with which such files start
_VOTABLE = re.compile(rb"(?s)(?:\xef\xbb\xbf)?\s*(?=<).{0,2000}<(?:\w+:)?VOTABLE")
_SNANA_NAMES = re.compile(r"(?m)^[ \t]*(?:VARNAMES|VARLIST):")


def read_table(
    path: str | PathLike[str],
    columns: Sequence[str | int] | None = None,
    *,
    sheet: str | int | None = None,
    header: int | None = None,
    decimal: str | None = None,
) -> Table:
    """Read a file as an astropy Table, with the units that it declares, as the command line does.

    The file may be plain text, SNANA, ECSV, MRT, IPAC, SExtractor, VOTable, FITS, xlsx, npy or npz, and may be
    compressed. Columns without a name are called col1, col2 and so on. ``meta["remarks"]`` lists the lines that were
    left out.

    Args:
        columns: the ones to read, by name or by number from 1. Each of their cells must be a finite number. By
            default every column is read, as numbers or as text, and empty cells and nulls are masked.
        sheet: a worksheet, or one of the tables of a FITS file or VOTable, by name or by number from 1.
        header: the line above the data, or 0 if there is none. By default it is found.
        decimal: "point" or "comma". By default the numbers show which.
    """
    keys = [columns] if isinstance(columns, str) else [str(key) for key in columns or []]
    table = open_table(path, None if sheet is None else str(sheet), header, decimal, keys)
    indices = [table.find(key) for key in keys] or list(range(table.width))
    data = list(map(Column, table.numbers(indices))) if keys else table.all_columns()
    result = Table(meta={"remarks": table.remarks})
    for index, column in zip(indices, data):
        if isinstance(column, Column):
            column.unit = table.units[index]
        result.add_column(column, name=table.names[index] or f"col{index + 1}", rename_duplicate=True)
    return result


def open_table(
    path: str | PathLike[str],
    sheet: str | None = None,
    header: int | None = None,
    decimal: str | None = None,
    wanted: Sequence[str] = (),
) -> FileTable:
    """Find a file's table and the names of its columns. The options are those of `read_table`.

    Args:
        wanted: the columns that will be asked for, which help to choose the sheet and the line of names.
    """
    return parse_table(str(path), read_bytes(path), sheet, header, decimal_mark(decimal), wanted)


def read_bytes(path: str | PathLike[str]) -> bytes:
    """Return the file's content, uncompressed if it is gzip, bzip2 or xz."""
    stored = Path(path).expanduser().read_bytes()
    try:
        with get_readable_fileobj(io.BytesIO(stored), encoding="binary") as file:
            return bytes(file.read())
    except ModuleNotFoundError as error:
        raise ValueError(f"{path} must be uncompressed first. {error}") from error
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{path} is damaged: {error}.") from error


def read_text(source: str, content: bytes) -> str:
    return decode_text(content, f"{source} is not a table that can be read. Save it as UTF-8 CSV, xlsx, FITS or npy.")


def parse_table(
    source: str, content: bytes, sheet: str | None, header: int | None, mark: str | None, wanted: Sequence[str]
) -> FileTable:
    if content.startswith(FITS):
        return _choose(source, fits_tables(source, content), sheet, wanted)
    if _VOTABLE.match(content):
        return _choose(source, votable_tables(source, content), sheet, wanted)
    if content.startswith(ZIP) and not holds_arrays(content):
        sheets = _worksheets(source, content)
        useful = {name: lines for name, lines in sheets.items() if sheet or len(lines.shape()[1]) > 1}
        return _choose(
            source, {k: partial(PlainTable, v, header, mark, wanted) for k, v in useful.items()}, sheet, wanted
        )
    if sheet is not None:
        raise ValueError(f"--sheet is for workbooks, FITS files and VOTables, and {source} is none of those.")
    if holds_arrays(content):
        return _array_table(source, read_arrays(source, content))
    text = read_text(source, content)
    if header is None and (snana := _SNANA_NAMES.search(text, 0, 200_000)):
        header = text.count("\n", 0, snana.start()) + 1
    return (
        declared_text(source, text)
        or beside_readme(source, text)
        or PlainTable(Lines(source, text), header, mark, wanted)
    )


def _choose(
    source: str, sheets: Mapping[str, Callable[[], FileTable]], sheet: str | None, wanted: Sequence[str]
) -> FileTable:
    """Return the table that `sheet` names, or else the only one that has the most wanted columns."""
    if sheet is not None:
        named = [name for name in sheets if name.strip().casefold() == sheet.strip().casefold()]
        named += [name for number, name in enumerate(sheets, 1) if str(number) == sheet]
        if not named:
            raise ValueError(f"{source} has no sheet {sheet!r}. It has: {', '.join(sheets)}.")
        return sheets[named[0]]()
    tables = {name: read() for name, read in sheets.items()}
    found = {name: sum(map(table.has, wanted)) for name, table in tables.items()}
    tables = {name: tables[name] for name in found if found[name] == max(found.values())}
    if not tables:
        raise ValueError(f"{source} holds no table of numbers.")
    if len(tables) > 1:
        raise ValueError(f"{source} holds several tables: {', '.join(tables)}. Choose one with --sheet.")
    return next(iter(tables.values()))


def _worksheets(source: str, content: bytes) -> dict[str, Lines]:
    """Return each worksheet as quoted, tab-separated text with one line for each row."""
    import pandas as pd

    def quoted(value: object) -> str:
        # A float keeps every digit, in a form that no decimal mark can change.
        text = f"{value:.16e}" if isinstance(value, float) else str(value)
        text = "#ERROR" if value != value else text  # pandas reads a formula's error as NaN
        return '"' + re.sub(r"[\r\n]+", " ", text).replace('"', '""') + '"'

    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles that it does not know
            book = pd.read_excel(
                io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="openpyxl"
            )
    except ImportError as error:
        raise ValueError('Workbooks need openpyxl: pip install "bayes-esr[xlsx]".') from error
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError) as error:
        raise ValueError(f"{source} is not an xlsx workbook, or is damaged. Save it as xlsx or CSV.") from error
    texts = {name: "\n".join("\t".join(map(quoted, row)) for row in cells.to_numpy()) for name, cells in book.items()}
    return {name: Lines(f"{source}, sheet {name!r}", text, "row", "\t") for name, text in texts.items()}


def holds_arrays(content: bytes) -> bool:
    """Say whether this is an npy file, or a zip archive whose first member is one."""
    first_member = content[30 : 30 + int.from_bytes(content[26:28], "little")]
    return content.startswith(NPY) or (content.startswith(ZIP) and first_member.endswith(b".npy"))


def read_arrays(source: str, content: bytes) -> dict[str, np.ndarray]:
    """Return the arrays of an npz file by name, or that of an npy file under an empty name."""
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        return {"": loaded} if isinstance(loaded, np.ndarray) else {k: np.asarray(v) for k, v in loaded.items()}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{source} is not a whole array of numbers: {error}") from error


def _array_table(source: str, arrays: dict[str, np.ndarray]) -> FileTable:
    """Return the table that a two-dimensional array, a structured one, or named vectors of one length make."""
    arrays = {name: array for name, array in arrays.items() if array.ndim}
    first = next(iter(arrays.values()), np.empty(0))
    if len(arrays) == 1 and (first.dtype.names or first.ndim == 2):
        return DeclaredTable(source, Table(first), named=bool(first.dtype.names))
    if len(arrays) > 1 and len(set(map(len, arrays.values()))) == 1:
        return DeclaredTable(source, Table(arrays))
    shapes = ", ".join(f"{name} {array.shape}".strip() for name, array in arrays.items())
    raise ValueError(f"{source} must hold rows and columns, or named columns of one length, got shape {shapes or ()}.")
