"""A table in a file, whose columns are asked for by name or by number."""

import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from astropy import units
from astropy.table import Column

BRACKETS = re.compile(r"\s*(\(.*\)|\[.*\])\s*$")  # the unit with which a name may end
_SPELLINGS: tuple[Callable[[str], str], ...] = (  # from the strictest to the loosest
    lambda name: name.strip(),
    lambda name: re.sub(r"[\s_-]+", " ", name.casefold()).strip(" []"),
    lambda name: re.sub(r"[\s_-]+", " ", BRACKETS.sub("", name).casefold()).strip(),
)


class FileTable(ABC):
    """A table that can say where in its file a fault lies. Columns are counted from 0, and for the user from 1.

    Attributes:
        source: the file, and its sheet, for messages.
        names: one for each column, empty if it has none.
        units: one for each column, None if the file declares none.
        remarks: sentences that say what was left out, complete once the rows have been read.
    """

    def __init__(self, source: str, names: Sequence[str], column_units: Sequence[units.UnitBase | None]) -> None:
        self.source, self.names, self.units = source, [name.strip() for name in names], list(column_units)
        self.width = len(names)
        self.remarks: list[str] = []

    @abstractmethod
    def numbers(self, columns: Sequence[int]) -> list[np.ndarray]:
        """Return these columns as float64, and refuse any cell that is missing or is not a finite number."""

    @abstractmethod
    def all_columns(self) -> list[Column]:
        """Return every column, as numbers or as text, with its missing cells masked."""

    def error_scale(self, errors: int, values: int) -> float:
        """Return the factor that puts a column of errors in the unit of its values, where `units` does not say."""
        return 1.0

    def place(self, row: int) -> str:
        """Say where the user finds a row of `numbers`."""
        return f"row {row + 1}"

    def label(self, column: int) -> str:
        return f"column {column + 1}" + (f" ({self.names[column]!r})" if self.names[column] else "")

    def fault(self, row: int, column: int, cause: str) -> ValueError:
        return ValueError(f"{self.source}, {self.place(row)}, {self.label(column)}: {cause}")

    def has(self, key: str) -> bool:
        return bool(self._matches(key))

    def find(self, key: str) -> int:
        """Return the column that has this number from 1, or else this name."""
        matches = self._matches(key)
        if not matches:
            raise ValueError(f"{self.source} has no column {key!r}. {self.contents()}")
        if len(matches) > 1:
            raise ValueError(
                f"{self.source}: {key!r} could be {' or '.join(map(self.label, matches))}. Give its number."
            )
        return matches[0]

    def _matches(self, key: str) -> list[int]:
        return [int(key) - 1] if key.isdecimal() and 1 <= int(key) <= self.width else matching(self.names, key)

    def contents(self) -> str:
        if any(self.names):
            return "Its columns are: " + ", ".join(f"{i} {name!r}" for i, name in enumerate(self.names, 1)) + "."
        return f"No line of names matches its {self.width} columns: give numbers from 1, or --header LINE."


def matching(names: Sequence[str], key: str) -> list[int]:
    """Return the names that equal `key`, or else those that differ from it only in case, spacing or a unit."""
    for level, spell in enumerate(_SPELLINGS):
        wanted = _SPELLINGS[min(level, 1)](key)  # a unit that the user typed must be there
        found = [index for index, name in enumerate(names) if wanted and spell(name) == wanted]
        if found:
            return found
    return []


def parse_unit(text: str) -> units.UnitBase | None:
    """Return the unit that `text` spells in astropy's notation or the CDS's, or else an UnrecognizedUnit."""
    if not text.strip("- "):
        return None
    with warnings.catch_warnings(action="ignore", category=units.UnitsWarning):
        unit = units.Unit(text, parse_strict="silent")
        is_known = not isinstance(unit, units.UnrecognizedUnit)
        return unit if is_known else units.Unit(text, format="cds", parse_strict="silent")
