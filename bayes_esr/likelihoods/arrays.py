"""Checks users' arrays once, at the door, and copies them to float64."""

import datetime
import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bayes_esr import limits
from bayes_esr.expressions.operators import is_reserved
from bayes_esr.likelihoods.units import errors_in_unit, in_unit, leaves, standard_unit

# A vector, an (N, d) array or named columns. A DataFrame and an astropy table count as arrays.
Points: TypeAlias = ArrayLike | Mapping[str, ArrayLike]

_DATES = (datetime.date, datetime.time, datetime.timedelta)


def as_numbers(
    name: str, values: ArrayLike, unit: str | None = None, convert: Callable[[Any], Any] | None = None
) -> np.ndarray:
    """Return a float64 copy of an array of any shape, in `unit`, with NaN where it is masked.

    `convert` takes the place of the usual conversion of units.
    """
    refuse_dates(name, values)
    plain = in_unit(name, values, unit) if convert is None else convert(values)
    try:
        array = np.array(plain, float) if np.asarray(plain).dtype.kind != "c" else None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}.") from error
    if array is None:
        raise ValueError(f"{name} must hold real numbers, got {np.asarray(plain).dtype}.")
    return np.where(np.ma.getmask(values), np.nan, array) if np.ma.is_masked(values) else array


def as_floats(
    name: str, values: Any, unit: str | None = None, convert: Callable[[Any], Any] | None = None
) -> np.ndarray:
    """Return what `as_numbers` does, unless a value is masked or is not finite."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} is masked in {place(np.ma.getmaskarray(values))}. Remove or fill that row.")
    array = as_numbers(name, values, unit, convert)
    if not np.isfinite(array).all():
        bad = ~np.isfinite(array)
        raise ValueError(f"{name} is {array[bad][0]} in {place(bad)}. Every value must be finite.")
    return array


def refuse_dates(name: str, values: Any) -> None:
    """Raise ValueError for dates and durations, which NumPy would read as counts of some tick from some epoch."""
    is_frame = hasattr(values, "dtypes") and hasattr(values, "columns") and hasattr(values, "items")
    for part in [column for _, column in values.items()] if is_frame else [values]:
        for leaf in leaves(part):
            dtype = getattr(leaf, "dtype", None)
            dtype = getattr(getattr(dtype, "categories", None), "dtype", dtype)
            if (
                isinstance(leaf, _DATES)
                or getattr(dtype, "kind", None) in ("m", "M")
                or type(leaf).__name__ in ("Time", "TimeDelta", "Period")
                or type(dtype).__name__ == "PeriodDtype"
            ):
                raise ValueError(
                    f"{name} holds dates or durations, which are not real numbers until they have an origin and a "
                    'unit. Choose both, as in (t - t[0]) / np.timedelta64(1, "D"), or for astropy (t - t[0]).to("day").'
                )


def check_aligned(**arrays: Any) -> None:
    """Raise ValueError if two pandas objects label the same rows in different orders. Rows are paired by position."""
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return
    indexes: dict[str, Any] = {}
    for name, values in arrays.items():
        parts = (
            {f"{name}[{key!r}]": part for key, part in values.items()}
            if isinstance(values, Mapping)
            else {name: values}
        )
        indexes |= {
            key: part.index for key, part in parts.items() if isinstance(part, pandas.Series | pandas.DataFrame)
        }
    if isinstance(arrays.get("cov"), pandas.DataFrame):
        indexes["cov's columns"] = arrays["cov"].columns
    for (one, ours), (other, theirs) in combinations(indexes.items(), 2):
        if len(ours) == len(theirs) and not ours.equals(theirs) and set(ours) == set(theirs):
            raise ValueError(
                f"{one} and {other} have the same pandas index in different orders, and rows are paired by position. "
                "Put them in one order with .reindex() or .sort_index(), or pass .to_numpy() if they already are."
            )


def place(flags: np.ndarray) -> str:
    """Return where the first flag is set, in words."""
    index = np.argwhere(np.atleast_1d(flags))[0]
    return f"row {index[0]}" + (f", column {index[1]}" if flags.ndim == 2 and flags.shape[1] > 1 else "")


def as_vector(name: str, values: ArrayLike, rows: int | None = None, unit: str | None = None) -> np.ndarray:
    """Return one value for each row, in `unit`. A single column is accepted."""
    array = as_floats(name, values, unit)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} must be a vector, got shape {array.shape}.")
    if rows is not None and len(array) != rows:
        raise ValueError(f"{name} must have {rows} rows like x, got {len(array)}.")
    return array


def as_errors(
    name: str, values: ArrayLike, rows: int, allow_zero: bool = False, of: Any = None, unit: str | None = None
) -> np.ndarray:
    """Return error bars for each row, from those or from one number for all.

    Args:
        of: the astropy unit in which the measurements were given, if any. Plain error bars are in it too.
        unit: the one in which they are fitted.
    """
    array = as_floats(name, values, convert=lambda values: errors_in_unit(name, values, of, unit))
    errors = as_vector(name, np.full(rows, array) if array.ndim == 0 else array, rows)
    bad = errors < 0 if allow_zero else errors <= 0
    if bad.any():
        raise ValueError(f"{name} must be positive, got {errors[bad][0]:g} in {place(bad)}.")
    return errors


def column_names(table: Any) -> list[Any] | None:
    """Return the keys of a dict, DataFrame, astropy table or structured array, and None for a plain array."""
    if isinstance(table, Mapping) or hasattr(table, "columns"):
        return list(table.keys())
    names = getattr(getattr(table, "dtype", None), "names", None)
    return None if names is None else list(names)


def named_values(values: Any, variables: Sequence[str]) -> list[Any] | None:
    """Return what `column_names` does, or the labels of a pandas Series that holds one number for each variable."""
    is_series = "pandas" in sys.modules and isinstance(values, sys.modules["pandas"].Series)
    if is_series and len(values) == len(variables) and set(values.index) == set(variables):
        return list(values.index)
    return column_names(values)


def as_variables(x: Any) -> tuple[tuple[str, ...], np.ndarray, tuple[str | None, ...]]:
    """Return the variables' names, their values with shape (rows, variables), and their units as in `Domain`."""
    check_aligned(x=x)
    keys = column_names(x)
    if keys is None:
        unit = standard_unit(x)
        points = as_floats("x", x, unit)
        if points.ndim not in (1, 2):
            raise ValueError(f"x must be a vector or an (N, d) array, got shape {points.shape}.")
        points = points[:, None] if points.ndim == 1 else points
        keys = list(range(points.shape[1]))
        units = (unit,) * len(keys)
    else:
        if len(set(keys)) < len(keys):
            raise ValueError(f"x has two columns of one name: {keys}.")
        columns: list[np.ndarray] = []
        units = tuple(standard_unit(x[key]) for key in keys)
        for key, unit in zip(keys, units):
            columns.append(as_vector(f"x[{key!r}]", x[key], len(columns[0]) if columns else None, unit))
        points = np.stack(columns, axis=1) if columns else np.empty((0, 0))
    if not points.size:
        raise ValueError("x has no rows." if keys else "x has no columns.")
    if len(points) > limits.MAX_ROWS or len(keys) > limits.MAX_VARIABLES:
        raise ValueError(
            f"x may have {limits.MAX_ROWS:,} rows and {limits.MAX_VARIABLES} variables, got shape {points.shape}."
        )
    units = units if any(units) else ()
    if keys == list(range(len(keys))):
        return ("x",) if len(keys) == 1 else tuple(f"x{key}" for key in keys), points, units
    for key in keys:
        if not isinstance(key, str) or not key or is_reserved(key):
            raise ValueError(
                f"A variable cannot be called {key!r}: names must be text, and those of operators, constants "
                "(pi, e, golden) and parameters (a0, a1, ...) are reserved. Rename the column."
            )
    return tuple(keys), points, units
