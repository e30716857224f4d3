"""What one set of axes shows: a likelihood's panel of data, or the function itself where there is none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_esr.likelihoods import Function, Panel
from bayes_esr.likelihoods.arrays import as_vector
from bayes_esr.likelihoods.units import label as with_unit
from bayes_esr.machine import double_precision
from bayes_esr.results.function import FittedFunction

_GRID = 256  # points on a smooth curve
_MOST_TRACED = 1024  # data points through which any other curve is drawn
_WIDE = 300  # ratio of the largest value to the smallest, beyond which an axis is logarithmic


@dataclass(frozen=True)
class View:
    """Attributes:
    grid: the horizontal positions of a curve.
    curve: takes f and the nuisances as keywords, and gives the heights there, in JAX.
    x: the horizontal positions of the panel's data.
    points: for a view of f itself, where it is evaluated; shape (len(grid), variables).
    joined: whether a curve is a line, or loose points because other variables move it too.
    """

    grid: np.ndarray
    curve: Callable[..., Any]
    x_label: str
    y_label: str
    log_axes: str
    panel: Panel | None = None
    x: np.ndarray | None = None
    points: np.ndarray | None = None
    joined: bool = True

    def heights(self, model: FittedFunction) -> np.ndarray:
        return model.predict(self.points) if self.points is not None else _evaluate(self.curve, model)


def expected(panel: Panel, model: FittedFunction) -> np.ndarray:
    """Return the model at each of the panel's data."""
    return _evaluate(lambda f, **nuisance: panel.curve(f, panel.x, **nuisance), model)


def _evaluate(curve: Callable[..., Any], model: FittedFunction) -> np.ndarray:
    exact = model.analysis.exact(model.candidate)  # a screened row has no nuisances
    f = Function.of(exact.tree, model.domain.names, dict(zip(model.parameters, exact.theta)), model.domain.units)
    with double_precision():
        return np.array(curve(f, **exact.nuisance))


def data_views(panels: Sequence[Panel], reference: FittedFunction, x: Any) -> list[View]:
    """Return a view of each panel. In several variables, data are set against the reference's prediction."""
    views = []
    for panel in panels:
        several = len(reference.domain.names) > 1 and not panel.smooth
        across = expected(panel, reference) if several else panel.x
        log_axes = panel.log_axes or "x" * _is_wide(across) + "y" * _is_wide(panel.y)
        if panel.smooth:
            rows: Any = slice(None)
            at = grid = _grid(across.min(), across.max(), "x" in log_axes) if x is None else _given(x, panel.x_unit)
        elif x is None:
            rows = np.argsort(across)[
                np.linspace(0, len(across) - 1, min(len(across), _MOST_TRACED)).round().astype(int)
            ]
            at, grid = panel.x, across[rows]
        else:
            raise ValueError("This likelihood predicts only at its own points. With x=, also pass data=False.")

        def curve(f: Function, /, _panel: Panel = panel, _at: Any = at, _rows: Any = rows, **nuisance: Any) -> Any:
            return _panel.curve(f, _at, **nuisance)[_rows]

        label = f"prediction of {reference.formula}" if several else panel.x_label
        views.append(View(grid, curve, label, panel.y_label, log_axes, panel, across, joined=not several))
    return views


def function_views(reference: FittedFunction, ranges: Sequence[Sequence[float]] | None, x: Any) -> list[View]:
    """Return a view of f along each variable, with the others in the middle of their ranges."""
    names = reference.domain.names
    units = reference.domain.units or (None,) * len(names)
    if x is not None and len(names) > 1:
        raise ValueError(f"x= is for functions of one variable, and this has {len(names)}.")
    if x is not None:
        grids = [_given(x, units[0])]
    elif ranges is not None:
        grids = [_grid(low, high, _is_wide(np.array([low, high]))) for low, high in ranges]
    else:
        raise ValueError("Without the data a model does not know where to be drawn. Pass x=, or use plot_fits.")
    views, middle = [], [grid[len(grid) // 2] for grid in grids]
    for index, (name, grid) in enumerate(zip(names, grids)):
        points = np.tile(middle, (len(grid), 1))
        points[:, index] = grid
        log_axes = "x" * _is_wide(grid)
        log_axes += "y" * (bool(log_axes) and _is_wide(reference.predict(points)))
        label = "f" if len(names) == 1 else "f, others at mid-range"
        across = with_unit(name, units[index])
        views.append(View(grid, lambda f, _points=points, **_: f(_points), across, label, log_axes, points=points))
    return views


def _given(x: Any, unit: str | None) -> np.ndarray:
    grid = np.sort(as_vector("x", x, unit=unit))
    if len(grid) < 2:
        raise ValueError(f"x must hold at least two points to draw through, got {len(grid)}.")
    return grid


def _grid(low: float, high: float, logarithmic: bool) -> np.ndarray:
    if low == high:
        low, high = low - 0.1 * (abs(low) or 1), high + 0.1 * (abs(high) or 1)
    return np.geomspace(low, high, _GRID) if logarithmic and low > 0 else np.linspace(low, high, _GRID)


def _is_wide(values: np.ndarray) -> bool:
    """Say whether values are positive and spread over decades, and not merely evenly spread from near zero."""
    low, high = values.min(), values.max()
    return bool(0 < low < high / _WIDE and (len(values) < 3 or np.median(values) < high / 10))
