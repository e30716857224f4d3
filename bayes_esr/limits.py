"""The sizes beyond which input is refused. All lie well above real use."""

from numbers import Integral
from typing import Any

MAX_ROWS = 10_000_000
MAX_VARIABLES = 20
MAX_COMPLEXITY = 60  # of a search, however few its operators
MAX_FUNCTIONS = 30_000_000  # classes in one search
MAX_FORMULA_CHARACTERS = 10_000
MAX_FORMULA_NODES = 200
MAX_FORMULA_PARAMETERS = 32  # each occurrence counts
MAX_EXPONENT = 1000  # of a power whose exponent is a plain number


def check_whole_numbers(**values: tuple[Any, int]) -> None:
    """Raise ValueError unless each keyword's value is a whole number, and at least the number beside it."""
    for name, (value, least) in values.items():
        if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
            raise ValueError(f"{name} must be a whole number, at least {least}, got {value!r}.")
