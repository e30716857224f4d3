"""Splits lines of text into cells, by the separator that fits them."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

from bayes_esr.cli.grid import Grid, Row, shape

_SEPARATORS = ("\t", ";", ",", "|", None)  # None is any whitespace; a tie goes to the first
_COMMENT = r"[ \t]*(?:#(?!N/A|DIV/0|(?:VALUE|REF|NUM|NULL|SPILL)!|NAME\?|##+[,;\t])|%|//)"  # but no spreadsheet's error
_NO_ROW = re.compile(rf"(?P<comment>{_COMMENT})|[\s,;\"|]*$|[\s|:+]*[-=]{{3}}[-=\s|:+]*$|```|sep=.$")
_WORD = re.compile(r'"([^"]*)"(?!\S)|(#\s.*|#$)|(\S+)')
_NAME = re.compile(r"\[[^\]]*\]|\S+")
_NAME_WITH_UNIT = re.compile(r"\S+(?:\s+(?:\[[^\]]*\]|\([^)]*\)))?")


class Text(Grid):
    unit = "line"

    def __init__(self, source: str, text: str) -> None:
        self._source, self._lines = source, text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        self._comments: list[int] = []
        self._numbers: list[int] = []  # of the lines that are rows
        for number, skip in enumerate(map(_NO_ROW.match, self._lines), 1):
            if skip is None:
                self._numbers.append(number)
            elif skip["comment"]:
                self._comments.append(number)
        self._separator = max(_SEPARATORS, key=self._merit)
        self.ragged = self._separator is None

    def _merit(self, separator: str | None) -> tuple[int, int]:
        """The digits that end up in columns of numbers; then the rows, the header too, that have the same width."""
        self._separator = separator
        if separator and not any(separator in self._lines[number - 1] for number in self._numbers[-1000:]):
            return -1, 0
        width, _, digits = shape(self.last_rows())
        return digits * (width > 1), sum(len(row.cells) == width for row in islice(self.rows(), 50))

    def _split(self, line: str, separator: str | None) -> list[str]:
        if separator is not None:
            return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
        if '"' not in line and "#" not in line:
            return line.split()
        return [quoted or word for quoted, comment, word in _WORD.findall(line) if not comment]

    def _row(self, number: int) -> Row:
        return Row(number, self._split(self._lines[number - 1], self._separator))

    def rows(self, after: int = 0) -> Iterator[Row]:
        return (self._row(number) for number in self._numbers if number > after)

    def last_rows(self) -> Iterator[Row]:
        return map(self._row, reversed(self._numbers))

    def body(self, after: int) -> Iterator[tuple[int, list[str]]]:
        numbers = [number for number in self._numbers if number > after]
        lines = (self._lines[number - 1] for number in numbers)
        if self._separator is None:
            yield from zip(numbers, (self._split(line, None) for line in lines))
            return
        # Strictly, or a stray quotation mark would swallow the rows after it.
        lines = (line.rstrip(" ") + "\n" for line in lines)
        reader, done = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True), 0
        try:
            for cells in reader:
                yield numbers[done], cells
                done = reader.line_num
        except csv.Error as error:
            raise ValueError(f"{self._source}, line {numbers[done]}: check its quotation marks ({error}).") from error

    def comments(self, first: int, last: int) -> list[int]:
        return [number for number in self._comments if first <= number <= last]

    def readings(self, line: int) -> list[list[str]]:
        whole = self._lines[line - 1] if 0 < line <= len(self._lines) else ""
        text = re.sub(r"^[ \t]*(?:#+|%+|//) *", "", whole)
        readings = [self._split(text, self._separator)] if self._separator else []
        if self.ragged or text != whole:
            text = re.sub(r"^\w+:\s", "", text.strip())  # as in "Columns: z H"
            readings += [self._split(text, ","), re.split(r"\s{2,}|\t", text), _NAME_WITH_UNIT.findall(text)]
            readings += [_NAME.findall(text)] if text.startswith("[") else []
            readings = [*readings, self._split(text, None)]
        return [[cell.strip().strip('"') for cell in cells] for cells in readings]
