"""Reads numbers as people write them: 1.5, 1,5, 1 500,5, 1.5D3, with any kind of minus sign."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

_PLAIN = str.maketrans("\u2212\u2013\uff0d\uff0e\u00a0\u2009\u202f'\u2019", "---.     ")
_NUMBER = re.compile(
    r"[+-]?(?:(?:\d{1,3}(?:[., ]\d{3})+|\d+)(?:[.,]\d*)?|[.,]\d+)(?<!,)(?:[ed][+-]?\d+)?|[+-]?(?:nan|inf|infinity)",
    re.IGNORECASE,
)
# Patterns for a column with one cell a line. M stands for the mark in question, and O for the other.
_EITHER = r"^[+-]?[1-9]\d{0,2}M\d{3}$"
_GROUPS = r"^[+-]?[1-9]\d{0,2}(?:M\d{3})+(?:M\d{3}|O\d+)$"
_DECIMAL = rf"(?!{_EITHER})^[+-]?\d*M\d+(?:[eEdD][+-]?\d+)?$"

_MARKS = {None: None, "point": ".", "dot": ".", ".": ".", "comma": ",", ",": ","}


class BadCell(ValueError):
    """A fault in one cell, which the caller places in its file."""

    def __init__(self, column: int, row: int, cause: str) -> None:
        super().__init__(cause)
        self.column, self.row = column, row


def decimal_mark(name: str | None) -> str | None:
    if name not in _MARKS:
        raise ValueError(f"--decimal takes point or comma, got {name!r}.")
    return _MARKS[name]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.translate(_PLAIN).strip()) is not None


def to_floats(columns: Sequence[Sequence[str]], decimal: str | None = None) -> list[np.ndarray]:
    """Return finite numbers, or raise BadCell. Unless `decimal` gives the mark, other cells settle what 1,234 means."""
    if decimal != ",":
        with suppress(ValueError):  # most files need nothing more
            arrays = [np.array(column, float) for column in columns]
            if all(np.isfinite(array).all() and "_" not in "".join(cells) for array, cells in zip(arrays, columns)):
                return arrays
    texts = ["\n".join(map(str.strip, column)) for column in columns]
    texts = [text.replace("'", " ") if text.isascii() else text.translate(_PLAIN) for text in texts]
    arrays = []
    for index, (column, text) in enumerate(zip(columns, texts)):
        if text.count("\n") >= len(column) or "_" in text:  # Python would read 1_2 as 12
            raise _first_fault(index, column, [cell if is_number(cell) else "" for cell in column])
        groups = {".": ",", ",": "."}[decimal] if decimal else _grouping_mark(index, texts)
        for mark in filter(text.__contains__, groups + " "):
            pattern = rf"(?m)^[+-]?[1-9]\d{{0,2}}(?:{re.escape(mark)}\d{{3}})+(?=(?:[.,]\d*)?$)"
            text = re.sub(pattern, lambda found: re.sub("[., ]", "", found[0]), text)
        cells = text.replace(",\n", "?\n").replace(",", ".").replace("D", "e").replace("d", "e").split("\n")
        try:
            arrays.append(np.array(cells, float))
        except ValueError:
            raise _first_fault(index, column, cells) from None
        if not np.isfinite(arrays[-1]).all():
            raise _first_fault(index, column, cells)
    return arrays


def _first_fault(index: int, column: Sequence[str], cleaned: list[str]) -> BadCell:
    def is_finite(cell: str) -> bool:
        try:
            return bool(abs(float(cell)) < np.inf)
        except ValueError:
            return False

    row = next(row for row, cell in enumerate(cleaned) if not is_finite(cell))
    cause = f"{column[row].strip()[:40]!r} is not a finite number" if column[row].strip() else "the cell is empty"
    return BadCell(index, row, f"{cause}. Correct it or remove the row.")


def _search(pattern: str, mark: str, text: str) -> re.Match[str] | None:
    if mark not in text:
        return None
    other = "," if mark == "." else "."
    return re.search(pattern.replace("M", re.escape(mark)).replace("O", re.escape(other)), text, re.MULTILINE)


def _grouping_mark(index: int, texts: list[str]) -> str:
    """Return the mark that separates thousands in a column, if any does, judging by it and then by the others."""
    own = texts[index]
    if not any("," in text for text in texts):
        return ""

    def shown(pattern: str, mark: str) -> bool:
        return any(_search(pattern, mark, text) for text in texts)

    for mark, other in (",", "."), (".", ","):
        if mark in own and not shown(_DECIMAL, mark) and shown(_GROUPS, mark):
            return mark
        if mark not in own or _search(_DECIMAL, mark, own):
            continue
        if _search(_GROUPS, mark, own):
            return mark
        if (unclear := _search(_EITHER, mark, own)) is None:
            continue
        if shown(_DECIMAL, mark) and not shown(_DECIMAL, other) and not shown(_GROUPS, mark):
            continue
        if mark == "," and "." not in own and shown(_DECIMAL, ".") and not shown(_DECIMAL, ","):
            return mark
        if mark == "." and not (shown(_DECIMAL, ",") or _search(_EITHER, ",", own)):
            continue
        raise BadCell(
            index,
            own.count("\n", 0, unclear.start()),
            f"{unclear[0]!r} could mean {unclear[0].replace(',', '.')} or {unclear[0].replace(mark, '')}. "
            "Give the decimal mark, with --decimal comma or --decimal point.",
        )
    return ""
