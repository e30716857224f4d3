"""The formats that declare their columns' names, units and nulls. Astropy reads them all."""

import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import numpy as np
from astropy import units
from astropy.io import ascii, fits, votable
from astropy.table import Column, MaskedColumn, Table

from bayes_esr.io.tables.columns import FileTable, parse_unit
from bayes_esr.io.tables.numerals import BadCell, to_floats


class DeclaredTable(FileTable):
    """A table that astropy has read, in which every null is masked."""

    def __init__(self, source: str, table: Table, named: bool = True) -> None:
        if not len(table):
            raise ValueError(f"{source} holds no rows of numbers.")
        self._columns = list(table.itercols())
        # Each format has its own notation for units, which files often ignore.
        found = [getattr(column, "unit", None) for column in self._columns]
        found = [parse_unit(unit.name) if isinstance(unit, units.UnrecognizedUnit) else unit for unit in found]
        found = [None if unit == units.one else unit for unit in found]
        super().__init__(source, [name * named for name in table.colnames], found)

    def all_columns(self) -> list[Column]:
        return self._columns

    def numbers(self, columns: Sequence[int]) -> list[np.ndarray]:
        return [self._numbers(index) for index in columns]

    def _numbers(self, index: int) -> np.ndarray:
        column = self._columns[index]
        if not isinstance(column, np.ndarray) or column.dtype.kind not in "iufSU" or column.ndim != 1:
            raise ValueError(f"{self.source}, {self.label(index)} does not hold one real number a row.")
        for row in np.flatnonzero(np.ma.getmaskarray(column))[:1]:
            raise self.fault(row, index, "the cell is empty, or holds the file's null. Correct it or remove the row.")
        values = np.asarray(column)
        if values.dtype.kind in "SU":
            try:
                return to_floats([values.astype(str).tolist()])[0]
            except BadCell as error:
                raise self.fault(error.row, index, str(error)) from None
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            raise self.fault(row, index, f"{values[row]} is not a finite number. Correct it or remove the row.")
        return values.astype(float)


@contextmanager
def _reading(source: str, kind: str) -> Iterator[None]:
    """Name the file in astropy's errors. A unit that it cannot parse matters only if that column is converted."""
    try:
        with warnings.catch_warnings(action="ignore", category=units.UnitsWarning):
            warnings.simplefilter("ignore", votable.exceptions.VOWarning)
            yield
    except (ValueError, TypeError, LookupError, OSError, fits.VerifyError) as error:
        raise ValueError(f"{source} is not a valid {kind} table: {str(error).partition(chr(10))[0]}") from error


def _mask(table: Table, name: str, missing: np.ndarray) -> None:
    if missing.any():
        table[name] = MaskedColumn(table[name], mask=np.ma.getmaskarray(table[name]) | np.ma.filled(missing, True))


def _read_with_nulls(reader: ascii.BaseReader, lines: list[str]) -> Table:
    """Read a table and mask its nulls by value, since astropy compares them as text and takes -999.0 for data."""
    reader.data.fill_values = [("", "0")]  # an empty cell is missing too
    table = reader.read([line for line in lines if line.strip()])
    for null, _, *names in reader.data.fill_values:
        for name in names:
            with suppress(ValueError):  # a null such as "null" is no number
                if table[name].dtype.kind in "iuf":
                    _mask(table, name, table[name] == float(null))
    return table


def _ecsv(lines: list[str]) -> Table:
    return Table.read(lines, format="ascii.ecsv")


def _ipac(lines: list[str]) -> Table:
    return _read_with_nulls(ascii.get_reader(ascii.Ipac), lines)


def _sextractor(lines: list[str]) -> Table:
    """Read a SExtractor catalogue, in which 99 stands for a magnitude that could not be measured."""
    table = ascii.get_reader(ascii.SExtractor).read([line.expandtabs() for line in lines])
    for name in table.colnames:
        if re.match(r"MAG(ERR)?_", name):
            _mask(table, name, table[name] == 99)
    return table


def _mrt(lines: list[str], readme: list[str] | None = None, name: str | None = None) -> Table:
    """Read a machine-readable table by its byte positions or, if those cut through its numbers, by its spaces."""

    def new_reader() -> ascii.BaseReader:
        reader = ascii.get_reader(ascii.Cds, readme=readme)
        reader.data.table_name = name
        return reader

    reader = new_reader()
    try:
        table = _read_with_nulls(reader, lines)
        _check_edges(reader.cols, reader.data.data_lines)
    except ValueError:
        widths = {len(line.split()) for line in getattr(reader.data, "data_lines", [])}
        if widths != {len(getattr(reader.header, "cols", []))}:
            raise
        reader = new_reader()
        reader.data.splitter = ascii.BaseSplitter()
        table = _read_with_nulls(reader, lines)
    return table


def _check_edges(columns: list[ascii.Column], rows: list[str]) -> None:
    """Refuse byte positions that leave the sign or a digit of a number outside every column."""
    declared = {byte for column in columns for byte in range(column.start, column.end)}
    for column in (each for each in columns if each.type is not ascii.StrType):
        edges = [(column.start - 1, r"(?<!\S)[-.][\d.]|\d[\d.]")] * (column.start > 0) + [(column.end, r"(?<=\S)\.?\d")]
        for byte, pattern in edges:
            cut = re.compile(pattern)
            if byte not in declared and any(cut.match(row, byte) for row in rows):
                raise ValueError(f"the byte positions of {column.name} cut through its numbers. Correct the header.")


# After its keywords, an IPAC table has names between bars, and then either their types or rows without bars.
_IPAC_TYPE = r"\|[ -]*(?:int(?:eger)?|long|doub(?:le)?|float|real|char|date|[ildfrc])[ -]*"
_IPAC = rf"(?i)\A(?:\\.*\n|[ \t]*\n)*\|.*\|[ \t]*\n(?:(?:{_IPAC_TYPE})+\|| +[^|\s][^|\n]*\n)"
# A SExtractor catalogue has a comment for each column, such as "# 1 NUMBER", and then numbers between spaces.
_SEXTRACTOR = r"\A(?:#.*\n)*#\s*1 +[A-Z][-A-Z\d_]+\s(?:.*\n)??(?:#\s*\d+ +[A-Z].*\n)+[ \t]*[-+.\d][^,;\n]*(?:\n|\Z)"
# Each format's name, the pattern that marks its text, and its reader.
_TEXT_FORMATS: list[tuple[str, str, Callable[[list[str]], Table]]] = [
    ("ECSV", r"(?m)^# %ECSV", _ecsv),
    ("MRT", r"(?m)^Byte-by-byte Description", _mrt),
    ("IPAC", _IPAC, _ipac),
    ("SExtractor", _SEXTRACTOR, _sextractor),
]


def declared_text(source: str, text: str) -> FileTable | None:
    """Return the table if the text is in one of the formats that declare their columns."""
    for kind, mark, read in _TEXT_FORMATS:
        if re.search(mark, text[:200_000]):
            with _reading(source, kind):
                table = read(text.split("\n"))
            return DeclaredTable(source, table)
    return None


def beside_readme(source: str, text: str) -> FileTable | None:
    """Return the table if a ReadMe in its folder describes it byte by byte, as in a catalogue from the CDS."""
    path = Path(source).expanduser()
    readme, name = path.with_name("ReadMe"), path.name.removesuffix(".gz")
    description = readme.read_text("latin-1") if readme.is_file() else ""
    described = " ".join(re.findall(r"(?mi)^Byte-by-byte Description of file: (.+)", description))
    if not any(fnmatch(name, pattern) for pattern in re.split("[, ]+", described)):
        return None
    with _reading(f"{source}, as its ReadMe describes it,", "CDS"):
        table = _mrt(text.split("\n"), description.split("\n"), name)
    return DeclaredTable(source, table)


def fits_tables(source: str, content: bytes) -> dict[str, Callable[[], FileTable]]:
    """Return a reader for each table, under its extension's name or, if that is not its own, its number."""

    def read(part: fits.BinTableHDU | fits.TableHDU) -> FileTable:
        with _reading(source, "FITS"):
            table = Table.read(part, format="fits") if isinstance(part, fits.BinTableHDU) else _fits_text(part)
            for column in part.columns:
                # The null is a stored integer, and astropy looks for it after scaling.
                if isinstance(column.null, int) and column.name in table.colnames:
                    _mask(table, column.name, np.asarray(part.data)[column.name] == column.null)
        return DeclaredTable(source, table)

    with _reading(source, "FITS"):
        parts = list(enumerate(fits.HDUList.fromstring(content)))
    tables = [(number, part) for number, part in parts if isinstance(part, fits.BinTableHDU | fits.TableHDU)]
    return _by_name([(number, part.name, partial(read, part)) for number, part in tables])


def _fits_text(part: fits.TableHDU) -> Table:
    """Read a FITS table of the ASCII kind, whose blanks and nulls Table.read would turn into zeros."""
    table = Table()
    for column in part.columns:
        cells = np.strings.strip(np.asarray(part.data)[column.name].astype(str))
        missing = np.isin(cells, ["", str(column.null).strip()])
        table[column.name] = MaskedColumn(part.data[column.name], mask=missing, unit=parse_unit(column.unit or ""))
    return table


def votable_tables(source: str, content: bytes) -> dict[str, Callable[[], FileTable]]:
    """Return a reader for each table that has rows, under its name or, if that is not its own, its number."""

    def read(part: votable.tree.TableElement) -> FileTable:
        with _reading(source, "VOTable"):
            table = part.to_table(use_names_over_ids=True)
            for field, name in zip(part.fields, table.colnames):
                if field.values.null is not None and table[name].dtype.kind in "iuf":
                    _mask(table, name, table[name] == np.asarray(field.values.null, table[name].dtype))
        return DeclaredTable(source, table)

    with _reading(source, "VOTable"):
        parts = list(enumerate(votable.parse(io.BytesIO(content)).iter_tables(), 1))
    return _by_name([(number, part.name, partial(read, part)) for number, part in parts if len(part.array)])


def _by_name(tables: list[tuple[int, str, Callable[[], FileTable]]]) -> dict[str, Callable[[], FileTable]]:
    names = [name for _, name, _ in tables]
    return {name if name and names.count(name) == 1 else str(number): read for number, name, read in tables}
