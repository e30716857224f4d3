"""Finds the table in rows of text cells, among titles, comments, units and footnotes."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from bayes_esr import limits
from bayes_esr.cli.numbers import BadCell, is_number, to_floats
from bayes_esr.cli.table import Table, matching

TAIL = 9  # rows of numbers, counted from the end, that show the table's shape
_MISSING = re.compile(r"n/?a|null|none|\?|#.*", re.IGNORECASE)
_UNIT = re.compile(r".*[/^%].*|[(\[].*[)\]]|-*")
_SUMMARY = re.compile(r"((grand )?total|sum|mean|average|median):?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]


class Grid:
    """A file as rows of cells. Empty rows, rules and comments are not rows.

    Attributes:
        unit: what the user calls a row of the file.
        ragged: whether an empty cell leaves no trace, so that every row must be complete.
    """

    unit, ragged = "row", False

    def __init__(self, rows: Sequence[Row] = ()) -> None:
        self._rows = rows

    def rows(self, after: int = 0) -> Iterator[Row]:
        return (row for row in self._rows if row.line > after)

    def last_rows(self) -> Iterator[Row]:
        return reversed(self._rows)

    def body(self, after: int) -> Iterator[tuple[int, list[str]]]:
        """Like `rows`, for the data themselves: quick, and strict."""
        return self.rows(after)

    def readings(self, line: int) -> list[list[str]]:
        """The ways in which a line could be a list of names."""
        return [row.cells for row in self._rows if row.line == line]

    def comments(self, first: int, last: int) -> list[int]:
        return []


def shape(rows: Iterator[Row]) -> tuple[int, list[int], int]:
    """The usual width of the first rows that hold numbers, the numeric columns, and how many digits they hold."""
    sample = []
    for row, _ in zip(rows, range(1000)):
        sample += [row.cells] * any(map(is_number, row.cells))
        if len(sample) == TAIL:
            break
    votes: Counter[int] = Counter()
    for cells in sample:
        votes[len(cells)] += sum(map(is_number, cells))
    width = votes.most_common(1)[0][0] if votes else 0
    columns = [list(filter(is_number, column)) for column in zip(*(cells for cells in sample if len(cells) == width))]
    most = max(map(len, columns), default=0)
    numeric = [index for index, column in enumerate(columns) if 2 * len(column) >= most]
    return width, numeric, sum(char.isdigit() for index in numeric for cell in columns[index] for char in cell)


class FoundTable(Table):
    """The block of numbers that a grid ends with, and the names above it.

    A row inside the block is never left out: it is read, or it is an error.

    Args:
        header: the line above the data, if the user gave it.
        hint: the name of a column, which tells the names from other lines above the data.
    """

    def __init__(self, source: str, grid: Grid, header: int | None, decimal: str | None, hint: str | None) -> None:
        self._grid, self._decimal = grid, decimal
        self._usual, self.numeric, _ = shape(grid.last_rows())
        if not self.numeric:
            raise ValueError(f"{source} holds no rows of numbers.")
        self._start, above = self._find_start() if header is None else (header + 1, [])
        comments = grid.comments(1, self._start - 1)
        lines = [row.line for row in above[:-4:-1]] + comments[:-3:-1] + comments[:1] if header is None else [header]
        readings = [(line, cells) for line in lines for cells in grid.readings(line)]
        fitting = [(line, cells) for line, cells in readings if self._could_name(cells)]
        line, names = max(fitting, key=lambda each: self._merit(each[1], hint), default=(0, []))
        if header is None and not grid.ragged and above and not names and _filled(above[-1].cells) > 1:
            raise ValueError(
                f"{source}, {grid.unit} {above[-1].line}: {_filled(above[-1].cells)} names for rows of {self._usual} "
                "cells. If commas are decimal marks, separate cells by semicolons; if it is no header, start it with #."
            )
        width = max(self._usual, _filled(names))
        super().__init__(source, (names + [""] * width)[:width])
        self._above = [row.line for row in above if row.line != line]
        self._lines: list[int] = []

    def _count(self, cells: list[str], test: Callable[[str], object] = is_number) -> int:
        return sum(bool(test(cells[index].strip())) for index in self.numeric if index < len(cells))

    def _find_start(self) -> tuple[int, list[Row]]:
        """The first line of data, and the rows above it."""
        above: list[Row] = []
        for row in self._grid.rows():
            wide = len(row.cells) == self._usual or not self._grid.ragged
            if wide and 2 * self._count(row.cells) > len(self.numeric):
                break
            above.append(row)
        while above and self._is_damaged_data(above[-1].cells):
            row = above.pop()
        return row.line, above

    def _is_damaged_data(self, cells: list[str]) -> bool:
        filled = [cell for cell in cells if cell.strip()]
        if self._grid.ragged and len(cells) != self._usual:
            return 2 * sum(map(is_number, cells)) > len(cells) > 1
        if self._count(cells):
            return True
        return len(filled) > 1 and 0 < self._count(cells, _MISSING.fullmatch) == self._count(cells, len)

    def _could_name(self, cells: list[str]) -> bool:
        if self._grid.ragged:
            return len(cells) == self._usual
        return len(cells) > self.numeric[-1] and 2 * self._count(cells, len) >= len(self.numeric)

    def _merit(self, cells: list[str], hint: str | None) -> tuple[bool, int]:
        words = {cell.strip() for cell in cells if not (_UNIT.fullmatch(cell.strip()) or is_number(cell))}
        return bool(hint and matching(cells, hint)), len(words)

    def first_row(self) -> Row:
        return next(self._grid.rows(self._start - 1))

    def place(self, row: int) -> str:
        return f"{self._grid.unit} {self._lines[row]}"

    def numbers(self, columns: Sequence[int]) -> list[np.ndarray]:
        try:
            return to_floats(self._cells(columns), self._decimal)
        except BadCell as error:
            raise self.fault(error.row, columns[error.column], str(error)) from None

    def _cells(self, columns: Sequence[int]) -> list[list[str]]:
        grid, usual, widest = self._grid, self._usual, max(columns)
        below, end = [], None
        for row in grid.last_rows():
            if self._count(row.cells) or not self._is_footnote(row.cells):
                end = row.line
                if any(_SUMMARY.fullmatch(cell.strip()) for cell in row.cells[:1]):
                    raise ValueError(
                        f"{self.source}, {grid.unit} {end}: {row.cells[0]!r} is no measurement. Remove it."
                    )
                break
            below.append(row.line)
        self._lines = []
        flat: list[str] = []
        pick = itemgetter(*columns, 0)  # with two or more it always gives a tuple
        for line, cells in grid.body(self._start - 1):
            if below and line >= below[-1]:
                break
            if len(cells) != usual or len(cells) <= widest:
                cells = self._completed(line, cells)
            self._lines.append(line)
            flat += pick(cells)
            if len(self._lines) > limits.MAX_ROWS:
                raise ValueError(f"{self.source} has more than {limits.MAX_ROWS:,} rows, which is the limit.")
        if not self._lines:
            raise ValueError(f"{self.source} holds no rows of numbers below {grid.unit} {self._start - 1}.")
        skipped = {
            "above the data": self._above,
            "among the data, as comments": grid.comments(self._start, self._lines[-1]),
            "below the data": below[::-1],
        }
        self.remarks = [f"Left out {where}: {_span(grid.unit, lines)}." for where, lines in skipped.items() if lines]
        return [flat[offset :: len(columns) + 1] for offset in range(len(columns))]

    def _is_footnote(self, cells: list[str]) -> bool:
        if self._grid.ragged:
            return len(cells) != self._usual and not any(map(is_number, cells))
        filled = [cell.strip() for cell in cells if cell.strip()]
        # A lone word in a column of labels is a row whose numbers are missing.
        is_prose = " " in filled[0] or filled[0].endswith(":") or len(cells) < self._usual
        return len(filled) == 1 and not is_number(filled[0]) and (is_prose and (0 in self.numeric or ":" in filled[0]))

    def _completed(self, line: int, cells: list[str]) -> list[str]:
        """Empty cells at the end may come and go. Any other change of width would shift numbers between columns."""
        others = set(range(self.numeric[0], len(cells))) - set(self.numeric)
        shifted = len(cells) > self.width and any(is_number(cells[index]) for index in others)
        if self._grid.ragged or shifted or _filled(cells) > self.width or len(cells) <= self.numeric[-1]:
            raise ValueError(
                f"{self.source}, {self._grid.unit} {line}: {len(cells)} cells where the other rows have {self._usual}. "
                "Correct it, or start it with # if it is not data."
            )
        return cells + [""] * self.width


def _filled(cells: list[str]) -> int:
    """The width without empty cells at the end."""
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)


def _span(unit: str, lines: list[int]) -> str:
    if len(lines) > 5:
        return f"{len(lines):,} {unit}s from {lines[0]} to {lines[-1]}"
    return f"{unit}{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"
