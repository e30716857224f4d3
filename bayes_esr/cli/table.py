"""A table whose columns are asked for by name or number."""

import re
from collections.abc import Callable, Sequence

import numpy as np

_UNIT = r"\s*(\(.*\)|\[.*\])\s*$"
_SPELLINGS: tuple[Callable[[str], str], ...] = (  # ever looser
    lambda name: name.strip(),
    lambda name: re.sub(r"[\s_-]+", " ", name.casefold()).strip(" []"),
    lambda name: re.sub(r"[\s_-]+", " ", re.sub(_UNIT, "", name).casefold()).strip(),
)


class Table:
    """Only the columns that are asked for need be numbers.

    Attributes:
        source: the file, and its sheet, for messages.
        names: one for each column, empty if it has none.
        remarks: what was left out, once `numbers` has run.
    """

    def __init__(self, source: str, names: Sequence[str]) -> None:
        self.source, self.names = source, [name.strip() for name in names]
        self.remarks: list[str] = []

    @property
    def width(self) -> int:
        return len(self.names)

    def numbers(self, columns: Sequence[int]) -> list[np.ndarray]:
        """These columns, counted from 0, as finite float64."""
        raise NotImplementedError

    def place(self, row: int) -> str:
        """Where the user finds a row of `numbers`."""
        return f"row {row + 1}"

    def name(self, column: int) -> str:
        return self.names[column]

    def label(self, column: int) -> str:
        return f"column {column + 1}" + (f" ({self.names[column]!r})" if self.names[column] else "")

    def fault(self, row: int, column: int, cause: str) -> ValueError:
        return ValueError(f"{self.source}, {self.place(row)}, {self.label(column)}: {cause}")

    def has(self, key: str) -> bool:
        return bool(self._matches(key))

    def find(self, key: str) -> int:
        """By exact name; else whatever its case, spacing or unit in brackets; else by number from 1."""
        matches = self._matches(key)
        if not matches:
            raise ValueError(f"{self.source} has no column {key!r}. {self.contents()}")
        if len(matches) > 1:
            raise ValueError(
                f"{self.source}: {key!r} could be {' or '.join(map(self.label, matches))}. Give its number."
            )
        return matches[0]

    def _matches(self, key: str) -> list[int]:
        number = [int(key) - 1] if key.isdecimal() and 1 <= int(key) <= self.width else []
        return matching(self.names, key) or number

    def contents(self) -> str:
        if any(self.names):
            return "Its columns are: " + ", ".join(f"{i} {name!r}" for i, name in enumerate(self.names, 1)) + "."
        return f"No line of names matches its {self.width} columns: give numbers from 1, or --header LINE."


def matching(names: Sequence[str], key: str) -> list[int]:
    for level, spell in enumerate(_SPELLINGS):
        wanted = _SPELLINGS[min(level, 1)](key)  # a unit that the user typed must be there
        found = [index for index, name in enumerate(names) if wanted and spell(name) == wanted]
        if found:
            return found
    return []


class TypedTable(Table):
    """Columns whose types the file states, as astropy and NumPy read them."""

    def __init__(self, source: str, names: Sequence[str], columns: Sequence[np.ndarray]) -> None:
        super().__init__(source, names)
        self._columns = columns

    def numbers(self, columns: Sequence[int]) -> list[np.ndarray]:
        arrays = []
        for index in columns:
            column = self._columns[index]
            if column.dtype.kind not in "iuf" or column.ndim != 1:
                raise ValueError(f"{self.source}, {self.label(index)} does not hold one real number a row.")
            arrays.append(np.array(np.ma.filled(column.astype(float), np.nan)))
            bad = np.flatnonzero(~np.isfinite(arrays[-1]))
            if len(bad):
                raise self.fault(bad[0], index, "the cell is empty or not finite. Correct it or remove the row.")
        return arrays
