"""Checks users' arrays once, at the door, and copies them to float64."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayes_esr import limits
from bayes_esr.expressions.operators import is_reserved


def as_floats(name: str, values: Any) -> np.ndarray:
    """A finite float64 copy of an array of any shape."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} is masked in {_place(np.ma.getmaskarray(values))}. Remove or fill that row.")
    try:
        kind = np.asarray(values).dtype.kind
        array = np.array(values, float) if kind not in "cmM" else None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}.") from error
    if array is None:
        raise ValueError(f"{name} must hold real numbers, got {np.asarray(values).dtype}.")
    if not np.isfinite(array).all():
        bad = ~np.isfinite(array)
        raise ValueError(f"{name} is {array[bad][0]} in {_place(bad)}. Every value must be finite.")
    return array


def _place(flags: np.ndarray) -> str:
    index = np.argwhere(np.atleast_1d(flags))[0]
    return f"row {index[0]}" + (f", column {index[1]}" if flags.ndim == 2 and flags.shape[1] > 1 else "")


def as_vector(name: str, values: Any, rows: int | None = None) -> np.ndarray:
    """One value for each row. A single column is accepted."""
    array = as_floats(name, values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} must be a vector, got shape {array.shape}.")
    if rows is not None and len(array) != rows:
        raise ValueError(f"{name} must have {rows} rows like x, got {len(array)}.")
    return array


def as_errors(name: str, values: Any, rows: int, allow_zero: bool = False) -> np.ndarray:
    """Error bars: one for each row, or one number for all."""
    errors = as_vector(name, np.full(rows, as_floats(name, values)) if np.ndim(values) == 0 else values, rows)
    bad = errors < 0 if allow_zero else errors <= 0
    if bad.any():
        raise ValueError(f"{name} must be positive, got {errors[bad][0]:g} in {_place(bad)}.")
    return errors


def as_covariance(values: Any, rows: int) -> np.ndarray:
    """A symmetric matrix with a positive diagonal. Asymmetry at the level of a printed file is averaged out."""
    cov = as_floats("cov", values)
    if cov.shape != (rows, rows):
        raise ValueError(f"cov must be ({rows}, {rows}), got {cov.shape}. For error bars use sigma=.")
    if (np.diag(cov) <= 0).any():
        raise ValueError(f"cov is not positive definite: its diagonal is not positive in {_place(np.diag(cov) <= 0)}.")
    sigma = np.sqrt(np.diag(cov))
    asymmetric = np.abs(cov - cov.T) > 1e-4 * np.outer(sigma, sigma)
    if asymmetric.any():
        i, j = np.argwhere(asymmetric)[0]
        raise ValueError(f"cov is not symmetric: cov[{i}, {j}] is {cov[i, j]:g} but cov[{j}, {i}] is {cov[j, i]:g}.")
    return (cov + cov.T) / 2


def column_names(table: Any) -> list[Any] | None:
    """The keys of a dict, DataFrame, astropy table or structured array; None for a plain array."""
    if isinstance(table, Mapping) or hasattr(table, "columns"):
        return list(table.keys())
    names = getattr(getattr(table, "dtype", None), "names", None)
    return None if names is None else list(names)


def as_variables(x: Any) -> tuple[tuple[str, ...], np.ndarray]:
    """The variables' names, and their values with shape (rows, variables)."""
    keys = column_names(x)
    if keys is None:
        points = as_floats("x", x)
        if points.ndim not in (1, 2):
            raise ValueError(f"x must be a vector or an (N, d) array, got shape {points.shape}.")
        points = points[:, None] if points.ndim == 1 else points
        keys = list(range(points.shape[1]))
    else:
        if len(set(keys)) < len(keys):
            raise ValueError(f"x has two columns of one name: {keys}.")
        columns: list[np.ndarray] = []
        for key in keys:
            columns.append(as_vector(f"x[{key!r}]", x[key], len(columns[0]) if columns else None))
        points = np.stack(columns, axis=1) if columns else np.empty((0, 0))
    if not points.size:
        raise ValueError("x has no rows." if keys else "x has no columns.")
    if len(points) > limits.MAX_ROWS or len(keys) > limits.MAX_VARIABLES:
        raise ValueError(
            f"x may have {limits.MAX_ROWS:,} rows and {limits.MAX_VARIABLES} variables, got shape {points.shape}."
        )
    if keys == list(range(len(keys))):
        return ("x",) if len(keys) == 1 else tuple(f"x{key}" for key in keys), points
    for key in keys:
        if not isinstance(key, str) or not key or is_reserved(key):
            raise ValueError(
                f"A variable cannot be called {key!r}: names must be text, and those of operators, constants "
                "(pi, e, golden) and parameters (a0, a1, ...) are reserved. Rename the column."
            )
    return tuple(keys), points
