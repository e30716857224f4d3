"""Finds the table in plain text, among titles, comments, units and footnotes."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import itemgetter

import numpy as np
from astropy.table import Column, MaskedColumn

from bayes_esr import limits
from bayes_esr.io.tables.columns import BRACKETS, FileTable, matching, parse_unit
from bayes_esr.io.tables.lines import Lines, Row
from bayes_esr.io.tables.numerals import BadCell, is_number, to_floats

_MISSING = re.compile(r"n/?a|null|none|\?|#.*", re.IGNORECASE)
_NO_VALUE = re.compile(rf"{_MISSING.pattern}|-*|[+-]?(?:nan|inf|infinity)", re.IGNORECASE)
_LIKE_A_UNIT = re.compile(r".*[/^%].*|[(\[].*[)\]]|-*")
# Signs that a line's surplus words are not names at its end: an introduction, prose, a unit, or a name of two words.
_NOT_ONLY_NAMES = re.compile(
    r"^(col(umn)?s?|fields|format|header|data|table) |[,:=] | (the|of|and|vs\.?|versus|name|id) | [(\[]|/",
    re.IGNORECASE,
)
_SUMMARY = re.compile(r"((grand )?total|sum|mean|average|median):?", re.IGNORECASE)


class PlainTable(FileTable):
    """The block of numbers with which a text ends, and the names above it.

    A row inside the block is never left out: it is read, or it is an error.

    Args:
        header: the line above the data, if it is known.
        wanted: the columns that will be asked for, which tell the names from the other lines above the data.

    Attributes:
        numeric: the columns that hold numbers in the last rows.
        start: the first line of data.
    """

    def __init__(self, lines: Lines, header: int | None, decimal: str | None, wanted: Sequence[str]) -> None:
        self.lines, self._decimal = lines, decimal
        # Between spaces an empty cell leaves no trace, so every row must be complete.
        self._spaced = lines.separator is None
        self._usual, self.numeric, _ = lines.shape()
        if not self.numeric:
            raise ValueError(f"{lines.source} holds no rows of numbers.")
        self.start, above = self._find_start() if header is None else (header + 1, [])
        comments = [line for line in lines.comments if line < self.start]
        nearest = [row.line for row in above[:-4:-1]] + comments[:-3:-1] + comments[:1]
        line, names = self._find_names(nearest if header is None else [header], wanted, header is not None)
        if not self._spaced and above and not names and _filled(above[-1].cells) > 1:
            raise ValueError(
                f"{lines.source}, {lines.term} {above[-1].line}: {_filled(above[-1].cells)} names for rows of "
                f"{self._usual} cells. If commas are decimal marks, separate cells by semicolons; if it is no header, "
                "start it with #."
            )
        width = self._usual if self._spaced else max(self._usual, _filled(names))
        names, surplus = (names + [""] * width)[:width], names[width : _filled(names)]
        super().__init__(lines.source, names, [None] * width)
        if surplus:
            self.remarks.append(f"Left out the last names in line {line}, which have no column: {', '.join(surplus)}.")
        self._header, self._above = line, [row.line for row in above if row.line != line]
        self._places: list[int] = []

    def _count(self, cells: list[str], test: Callable[[str], object] = is_number) -> int:
        """Count the cells of the numeric columns that pass a test."""
        return sum(bool(test(cells[index].strip())) for index in self.numeric if index < len(cells))

    def _find_start(self) -> tuple[int, list[Row]]:
        """Return the first line of data, and the rows above it."""
        above: list[Row] = []
        for row in self.lines.rows():
            if (len(row.cells) == self._usual or not self._spaced) and 2 * self._count(row.cells) > len(self.numeric):
                break
            above.append(row)
        while above and self._is_damaged_data(above[-1].cells):
            row = above.pop()
        return row.line, above

    def _is_damaged_data(self, cells: list[str]) -> bool:
        if self._spaced and len(cells) != self._usual:
            return 2 * sum(map(is_number, cells)) > len(cells) > 1
        several = sum(bool(cell.strip()) for cell in cells) > 1
        all_missing = 0 < self._count(cells, _MISSING.fullmatch) == self._count(cells, len)
        return self._count(cells) > 0 or (several and all_missing)

    def _find_names(self, candidates: list[int], wanted: Sequence[str], is_given: bool) -> tuple[int, list[str]]:
        """Return the line, and the reading of it, that has the most wanted names and then the most distinct words."""

        def count_wanted(cells: list[str]) -> int:
            return sum(bool(matching(cells, key)) for key in wanted if not is_number(key))

        def merit(reading: tuple[int, list[str]]) -> tuple[int, bool, int]:
            cells = reading[1][: self._usual] if self._spaced else reading[1]
            words = {cell for cell in cells if not (_LIKE_A_UNIT.fullmatch(cell) or is_number(cell))}
            return count_wanted(cells), cells == reading[1], len(words)

        def could_name(cells: list[str]) -> bool:
            if not self._spaced:
                return len(cells) > self.numeric[-1] and 2 * self._count(cells, len) >= len(self.numeric)
            if not self._usual < len(cells) <= self._usual + max(1, self._usual // 3):
                return len(cells) == self._usual
            # Names may outnumber the columns, but so do the words of a sentence.
            is_wanted = is_given or not wanted or count_wanted(cells[: self._usual]) > 0
            return is_wanted and not _NOT_ONLY_NAMES.search(" ".join(cells))

        readings: list[tuple[int, list[str]]] = []
        for line in candidates:
            possible = list(filter(could_name, self.lines.readings(line)))
            exact = [cells for cells in possible if len(cells) == self._usual]
            readings += [(line, cells) for cells in exact or possible]
        return max(readings, key=merit, default=(0, []))

    def error_scale(self, errors: int, values: int) -> float:
        """Compare the units in brackets after the two names, or else in the line below them.

        A label is too loose to count as a declaration ("log M [Msun]"), so it matters only if both are of one kind.
        """
        has_row = 0 < self._header < self.start - 1
        rows = [cells for cells in self.lines.readings(self._header + 1) if has_row and len(cells) == self.width]
        labels = []
        for column in errors, values:
            brackets = BRACKETS.search(self.names[column])
            labels.append(parse_unit(brackets[1][1:-1] if brackets else rows[0][column].strip("[()]") if rows else ""))
        if labels[0] is None or labels[1] is None or not labels[0].is_equivalent(labels[1]) or labels[0] == labels[1]:
            return 1.0
        self.remarks.append(f"Converted {self.label(errors)} from {labels[0]} to {labels[1]}.")
        return float(labels[0].to(labels[1]))

    def place(self, row: int) -> str:
        return f"{self.lines.term} {self._places[row]}"

    def numbers(self, columns: Sequence[int]) -> list[np.ndarray]:
        return self._regular(columns) or self._floats(columns, self._cells(columns))

    def _regular(self, columns: Sequence[int]) -> list[np.ndarray] | None:
        """Return the columns as NumPy reads them, or None if the rows have quotes, faults or unusual numbers."""
        below = self._footnotes()
        places, texts = self.lines.texts(self.start - 1, min(below, default=np.inf))
        if self._decimal == "," or not texts or max(columns) >= self._usual or any('"' in text for text in texts):
            return None
        types = [(str(index), float if index in columns else "U1") for index in range(self._usual)]
        try:
            rows = np.loadtxt(texts, types, comments=None, delimiter=self.lines.separator, ndmin=1)
        except ValueError:
            return None
        arrays = [rows[str(index)].copy() for index in columns]
        if not all(np.isfinite(array).all() for array in arrays):
            return None
        self._note(places, below)
        return arrays

    def _floats(self, columns: Sequence[int], cells: list[list[str]]) -> list[np.ndarray]:
        try:
            return to_floats(cells, self._decimal)
        except BadCell as error:
            raise self.fault(error.row, columns[error.column], str(error)) from None

    def all_columns(self) -> list[Column]:
        texts = self._cells(range(self.width))
        values: dict[int, np.ndarray] = {}
        gaps: dict[int, np.ndarray] = {}  # of each column that holds numbers
        for index, cells in enumerate(texts):
            with suppress(BadCell):  # most columns need no closer look
                to_floats([cells], self._decimal)
                gaps[index] = np.zeros(len(cells), bool)
                continue
            missing = [_NO_VALUE.fullmatch(cell.strip()) is not None for cell in cells]
            if all(gap or is_number(cell) for gap, cell in zip(missing, cells)):
                gaps[index], texts[index] = np.array(missing), ["0" if gap else c for gap, c in zip(missing, cells)]
            else:
                values[index] = np.array([cell.strip() for cell in cells])
        for index, floats in zip(gaps, self._floats(list(gaps), [texts[index] for index in gaps])):
            with suppress(ValueError, OverflowError):  # an identifier may have more digits than a float
                floats = np.array(texts[index], np.int64)
            values[index] = MaskedColumn(floats, mask=gaps[index]) if gaps[index].any() else floats
        return [each if isinstance(each, Column) else Column(each) for each in map(values.get, range(self.width))]

    def _cells(self, columns: Sequence[int]) -> list[list[str]]:
        """Return the text of these columns."""
        usual, widest, below, places = self._usual, max(columns), self._footnotes(), []
        flat: list[str] = []
        pick = itemgetter(*columns, 0)  # with two or more it always gives a tuple
        for line, cells in self.lines.body(self.start - 1):
            if below and line >= below[0]:
                break
            flat += pick(self._completed(line, cells) if len(cells) != usual or len(cells) <= widest else cells)
            places.append(line)
        self._note(places, below)
        return [flat[offset :: len(columns) + 1] for offset in range(len(columns))]

    def _note(self, places: list[int], below: list[int]) -> None:
        """Keep the line of each row that was read, and remark on the lines that were left out."""
        term, self._places = self.lines.term, places
        if len(places) > limits.MAX_ROWS:
            raise ValueError(f"{self.source} has more than {limits.MAX_ROWS:,} rows, which is the limit.")
        if not places:
            raise ValueError(f"{self.source} holds no rows of numbers below {term} {self.start - 1}.")
        among = [line for line in self.lines.comments if self.start <= line <= self._places[-1]]
        skipped = {"above the data": self._above, "among the data, as comments": among, "below the data": below}
        self.remarks += [f"Left out {where}: {_span(term, lines)}." for where, lines in skipped.items() if lines]

    def _footnotes(self) -> list[int]:
        """Return the lines below the data."""
        below: list[int] = []
        for line, cells in self.lines.last_rows():
            if self._count(cells) or not self._is_footnote(cells):
                if cells and _SUMMARY.fullmatch(cells[0].strip()):
                    cause = f"{cells[0]!r} is no measurement. Remove it."
                    raise ValueError(f"{self.source}, {self.lines.term} {line}: {cause}")
                break
            below.insert(0, line)
        return below

    def _is_footnote(self, cells: list[str]) -> bool:
        if self._spaced:
            return len(cells) != self._usual and not any(map(is_number, cells))
        filled = [cell.strip() for cell in cells if cell.strip()]
        # A lone word in a column of labels is a row whose numbers are missing.
        is_prose = " " in filled[0] or filled[0].endswith(":") or len(cells) < self._usual
        return len(filled) == 1 and not is_number(filled[0]) and (is_prose and (0 in self.numeric or ":" in filled[0]))

    def _completed(self, line: int, cells: list[str]) -> list[str]:
        """Add empty cells at the end of a row. Any other change of width would shift numbers between columns."""
        others = set(range(self.numeric[0], len(cells))) - set(self.numeric)
        shifted = len(cells) > self.width and any(is_number(cells[index]) for index in others)
        if self._spaced or shifted or _filled(cells) > self.width or len(cells) <= self.numeric[-1]:
            raise ValueError(
                f"{self.source}, {self.lines.term} {line}: {len(cells)} cells where the other rows have {self._usual}. "
                "Correct it, or start it with # if it is not data."
            )
        return cells + [""] * self.width


def _filled(cells: list[str]) -> int:
    """Return the width of a row without the empty cells at its end."""
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)


def _span(term: str, lines: list[int]) -> str:
    if len(lines) > 5:
        return f"{len(lines):,} {term}s from {lines[0]} to {lines[-1]}"
    return f"{term}{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"
