"""Splits lines of text into cells, by the separator that fits them."""

import csv
import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from bayes_esr.io.tables.numerals import is_number

_SEPARATORS = ("\t", ";", ",", "|", None)  # None is any whitespace; a tie goes to the first
_COMMENT = r"[ \t]*(?:#(?!N/A|DIV/0|(?:VALUE|REF|NUM|NULL|SPILL)!|NAME\?|##+[,;\t])|%|//)"  # but no spreadsheet's error
_NO_ROW = re.compile(rf"(?P<comment>{_COMMENT})|[\s,;\"|]*$|[\s|:+;]*[-=]{{3}}[-=\s|:+;]*$|```|sep=.$")
_WORD = re.compile(r'"([^"]*)"(?!\S)|(#\s.*|#$)|(\S+)')
_NAME = re.compile(r"\[[^\]]*\]|\S+")
_NAME_WITH_UNIT = re.compile(r"\S+(?:\s+(?:\[[^\]]*\]|\([^)]*\)))?")
_SAMPLE = 9  # rows of numbers, counted from the end, that show the table's shape


class Row(NamedTuple):
    line: int
    cells: list[str]


class Lines:
    """A text as rows of cells. Empty lines, rules and comments are not rows, and lines are counted from 1.

    Attributes:
        term: what the user calls a line, which in a workbook is a row.
        separator: the one that leaves the most digits in columns of numbers, or None for whitespace.
    """

    def __init__(self, source: str, text: str, term: str = "line", separator: str | None = None) -> None:
        self.source, self.term, self._lines = source, term, text.split("\n")
        self.comments: list[int] = []
        self._rows: list[int] = []
        for line, skip in enumerate(map(_NO_ROW.match, self._lines), 1):
            if skip is None:
                self._rows.append(line)
            elif skip["comment"]:
                self.comments.append(line)
        best = separator or max(_SEPARATORS, key=self._merit)
        # Whitespace also splits a label such as "NGC 55", and finds more digits than the tabs do.
        if best is None and self._has_names("\t") and not self._has_names(None):
            best = "\t"
        self.separator: str | None = best

    def _merit(self, separator: str | None) -> tuple[int, int]:
        """Count the digits that fall in columns of numbers, and then the rows that have the usual width."""
        self.separator = separator
        if separator and not any(separator in self._lines[line - 1] for line in self._rows[-1000:]):
            return -1, 0
        width, _, digits = self.shape()
        return digits * (width > 1), sum(len(row.cells) == width for row in islice(self.rows(), 50))

    def _has_names(self, separator: str | None) -> bool:
        """Say whether this separator gives columns of numbers, and a line near the top with a name for each."""
        self.separator = separator
        width, numeric, _ = self.shape()
        rows = (_split(self._lines[line - 1].lstrip("# "), separator) for line in self.comments[:50] + self._rows[:50])
        return len(numeric) > 1 and any(len(cells) == width and not any(map(is_number, cells)) for cells in rows)

    def shape(self) -> tuple[int, list[int], int]:
        """Return the usual width of the last rows of numbers, their numeric columns, and the digits in those."""
        rows = (row.cells for row in islice(self.last_rows(), 1000) if any(map(is_number, row.cells)))
        sample = list(islice(rows, _SAMPLE))
        votes = Counter(len(cells) for cells in sample for cell in cells if is_number(cell))
        width = max(votes, key=votes.__getitem__, default=0)
        columns = [list(filter(is_number, column)) for column in zip(*(each for each in sample if len(each) == width))]
        numeric = [index for index, column in enumerate(columns) if 2 * len(column) >= max(map(len, columns))]
        return width, numeric, sum(char.isdigit() for index in numeric for cell in columns[index] for char in cell)

    def _row(self, line: int) -> Row:
        return Row(line, _split(self._lines[line - 1], self.separator))

    def rows(self, after: int = 0) -> Iterator[Row]:
        return (self._row(line) for line in self._rows if line > after)

    def last_rows(self) -> Iterator[Row]:
        return map(self._row, reversed(self._rows))

    def texts(self, after: int, before: float = math.inf) -> tuple[list[int], list[str]]:
        """Return the number and the text of each row between two lines."""
        numbers = self._rows[bisect_right(self._rows, after) : bisect_left(self._rows, before)]
        return numbers, [self._lines[line - 1] for line in numbers]

    def body(self, after: int) -> Iterator[tuple[int, list[str]]]:
        """Yield the rows as `rows` does, but faster, and with quoted cells that may span lines."""
        numbers, texts = self.texts(after)
        if self.separator is None:
            yield from zip(numbers, (_split(line, None) for line in texts))
            return
        # Strictly, or a stray quotation mark would swallow the rows after it.
        lines = (line.rstrip(" ") + "\n" for line in texts)
        reader, done = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True), 0
        try:
            for cells in reader:
                yield numbers[done], cells
                done = reader.line_num
        except csv.Error as error:
            raise ValueError(f"{self.source}, line {numbers[done]}: check its quotation marks ({error}).") from error

    def readings(self, line: int) -> list[list[str]]:
        """Return the ways in which a line could be split into names."""
        whole = self._lines[line - 1] if 0 < line <= len(self._lines) else ""
        text = re.sub(r"^[ \t]*(?:#+|%+|//) *", "", whole)
        readings = [_split(text, self.separator)] if self.separator else []
        if self.separator is None or text != whole:
            # "Columns: z H" has two names, but in SNANA's "VARNAMES: z H" the first word heads the rows' key.
            names = re.sub(r"^(?!VARNAMES|VARLIST)\w+:\s", "", text.strip())
            readings += [_split(names, ","), re.split(r"\s{2,}|\t", names), _NAME_WITH_UNIT.findall(names)]
            readings += [_NAME.findall(names)] * names.startswith("[") + [_split(names, None)]
        return [[cell.strip().strip('"') for cell in cells] for cells in readings]


def _split(line: str, separator: str | None) -> list[str]:
    if separator is not None:
        return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
    if '"' not in line and "#" not in line:
        return line.split()
    return [quoted or word for quoted, comment, word in _WORD.findall(line) if not comment]
