"""Figures, on matplotlib axes.

Each function takes `ax`: axes to draw on (one, or an array of as many as it needs), an empty figure to fill, or
None for a new figure. Each returns its first axes, whose ``figure`` holds any others.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from bayes_esr.display.views import View, data_views, expected, function_views
from bayes_esr.likelihoods import Function
from bayes_esr.limits import check_whole_numbers
from bayes_esr.results.function import FittedFunction
from bayes_esr.results.table import FunctionTable

_MOST_BARS = 300  # data points; more are drawn as dots, in one image
_DRAWS = 1024  # curves behind a band through data
_BEST, _REFERENCE, _DATA = "#31236b", "#d1410c", "0.25"
_BY_SCORE = ListedColormap(colormaps["viridis"](np.linspace(0.1, 0.95, 128)))
_STEEPEST = 10  # a slope beyond this is shown by an arrow


def plot_model(
    model: FittedFunction, *, x: Any = None, data: bool = True, residuals: bool = True, ax: Any = None
) -> Axes:
    """The function over the data, with its residuals below."""
    if model.status == "undefined":
        raise ValueError(f"{model.formula} is undefined on the data, so there is nothing to draw.")
    x_values = model.likelihood.x.T if model._analysis else None
    ranges = None if x_values is None else [(column.min(), column.max()) for column in x_values]
    return _draw_fits(_views(model, ranges, x, data), [model], [_BEST], model, residuals, ax)[0, 0]


def plot_fits(
    results: FunctionTable,
    *,
    top: int = 50,
    reference: str | FittedFunction | None = None,
    x: Any = None,
    data: bool = True,
    residuals: bool = True,
    ax: Any = None,
) -> Axes:
    """The leading distinct functions over the data, coloured by score."""
    models = _distinct(results, top)
    base = models[0] if reference is None else _model(results, reference)
    behind = np.array([model.score - models[0].score for model in models])
    # Functions that are hopelessly far behind share the last colour.
    scale = ScalarMappable(Normalize(0, float(np.clip(behind.max(), 1, 30))), _BY_SCORE)
    colours = [_BEST, *scale.to_rgba(behind)[1:]]
    axes = _draw_fits(_views(base, results.data_ranges, x, data), models, colours, base, residuals, ax)
    if len(models) > 1:
        label, extend = "score behind the best (nats)", "max" if behind.max() > scale.norm.vmax else "neither"
        axes[0, 0].figure.colorbar(scale, ax=axes, label=label, extend=extend, aspect=30, pad=0.02)
    return axes[0, 0]


def _draw_fits(
    views: Sequence[View],
    models: Sequence[FittedFunction],
    colours: Sequence[Any],
    base: FittedFunction,
    residuals: bool,
    ax: Any,
) -> np.ndarray:
    residuals = residuals and (len(models) > 1 or base is not models[0] or views[0].panel is not None)
    if not isinstance(ax, FigureBase | None) and np.size(ax) == len(views):
        residuals = False  # there is no room for them
    axes = _axes(ax, (3, 1.4) if residuals else (4,), len(views), sharex="col")
    for view, (upper, *lower) in zip(views, axes.T):
        curves, middle = [view.heights(model) for model in models], view.heights(base)
        lines = [
            (curve, {"color": colour, "lw": 0.9, "alpha": 0.7, "zorder": 2 - number / len(models)})
            for number, (curve, colour) in enumerate(zip(curves, colours))
        ]
        lines[0][1].update(lw=2, alpha=1, zorder=4, label=_label(models[0]))
        if base is not models[0]:
            lines.append((middle, {"color": _REFERENCE, "lw": 1.8, "ls": "--", "zorder": 5, "label": _label(base)}))
        _frame(upper, view)
        _draw_layer(upper, view, lines, None if view.panel is None else view.panel.y, [curves[0], middle])
        for below in lower:
            _draw_residuals(below, view, lines, base, middle)
            below.set_xlabel(upper.get_xlabel())
            upper.set_xlabel("")
    _legend(axes[0, 0])
    return axes


def _draw_residuals(ax: Axes, view: View, lines: Sequence[Any], base: FittedFunction, middle: np.ndarray) -> None:
    """Under a logarithmic axis they are fractions of the reference."""
    relative, panel = "y" in view.log_axes, view.panel
    rivals = 5 if panel is None else 1  # that must be in sight; with no data, they set the scale
    with np.errstate(all="ignore"):
        lines = [((curve - middle) / (middle if relative else 1), style) for curve, style in lines]
        y, unit = None, np.ones(1)
        if panel is not None:
            model = expected(panel, base)
            unit = np.abs(model) if relative else unit
            y = (panel.y - model) / unit
        _draw_layer(ax, view, lines, y, [curve for curve, _ in lines[:rivals]], unit)
    ax.set_xscale("log" if "x" in view.log_axes else "linear")
    ax.set_ylabel("relative residual" if relative else "residual")


def _draw_layer(
    ax: Axes, view: View, lines: Sequence[Any], y: np.ndarray | None, shown: list[np.ndarray], unit: Any = 1.0
) -> None:
    """Curves and data. The axis spans the data and `shown`, however wild the other curves are."""
    for curve, style in lines:
        loose = {} if view.joined or np.allclose(curve, view.grid) or not curve.any() else {"ls": "", "marker": "."}
        ax.plot(view.grid, curve, **style | loose, ms=2, rasterized=bool(loose))
    if y is not None and view.panel is not None and view.x is not None:
        errors = None if view.panel.errors is None else view.panel.errors / unit
        if len(y) > _MOST_BARS:
            faint = float(np.clip(3000 / len(y), 0.05, 0.5))
            ax.plot(view.x, y, ".", color=_DATA, ms=3, mew=0, alpha=faint, zorder=0.5, rasterized=True)
        else:
            ax.errorbar(view.x, y, errors, fmt="o", color=_DATA, ms=3.5, ecolor="0.55", elinewidth=0.8, zorder=3)
            if errors is not None:  # one huge error bar must not flatten the rest
                errors = np.minimum(errors, 2 * np.median(errors))
                shown = [*shown, y - errors, y + errors]
        shown = [*shown, y]
    _limit(ax, shown)


def _limit(ax: Axes, shown: Sequence[np.ndarray]) -> None:
    values, logarithmic = np.concatenate(shown), ax.get_yscale() == "log"
    values = np.log10(values[values > 0]) if logarithmic else values
    values = values[np.isfinite(values)]
    if len(values) and np.ptp(values):
        limits = np.array([values.min(), values.max()]) + 0.06 * np.ptp(values) * np.array([-1, 1])
        ax.set_ylim(*10**limits if logarithmic else limits)


def plot_band(
    results: FunctionTable,
    *,
    level: float = 0.9,
    weights: str = "tempered",
    x: Any = None,
    data: bool = True,
    ax: Any = None,
) -> Axes:
    """The band that holds the curve with probability `level`, over all functions and their parameters.

    Through data, the line is the median and the nuisances stay at the best function's values, as does any
    factor or constant that the data leave free. For f itself, as with ``data=False`` or several variables, the line
    and band are those of `Results.predict`.
    """
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.9 for a 90% band, got {level!r}.")
    best = results.best
    views = _views(best, results.data_ranges, x, data and len(results.domain.names) == 1)
    axes = _axes(ax, (4,), len(views))[0]
    for view, each in zip(views, axes):
        if view.panel is None:
            band = results.predict(view.points, level=level, weights=weights)
            view = replace(view, y_label=_normalised(view.y_label, results))
            lower, middle, upper = band.lower, band.mean, band.upper
        else:
            draws = results.derived(partial(_through_data, results, view), draws=_DRAWS, weights=weights)
            lower, middle, upper = np.nanquantile(draws, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0)
        _frame(each, view)
        each.fill_between(view.grid, lower, upper, color=_BEST, alpha=0.22, lw=0, label=f"{100 * level:g}% band")
        line = (middle, {"color": _BEST, "lw": 1.8, "zorder": 4, "label": "over all functions"})
        _draw_layer(each, view, [line], None if view.panel is None else view.panel.y, [lower, upper])
    _legend(axes[0])
    return axes[0]


def _through_data(results: FunctionTable, view: View, f: Function) -> Any:
    """Return what a drawn curve predicts, once it has the factor and constant that go with the best nuisances."""
    best, shape = results.best, results.normalisation
    references = [float(best.predict(*point)) for point in shape.points]
    return view.curve(Function(lambda x: shape.undone(f(x), references), f.variables, units=f.units), **best.nuisance)


def _normalised(label: str, results: FunctionTable) -> str:
    """Return a label that starts with f, with the normalised function in its place."""
    zero, one = (point and f"f({', '.join(f'{x:.10g}' for x in point)})" for point in results.normalisation)
    text = f"(f − {zero}) / ({one} − {zero})" if zero and one else f"f − {zero}" if zero else f"f / {one}"
    return text + label.removeprefix("f") if zero or one else label


def plot_pareto(
    results: FunctionTable,
    *,
    mark: Mapping[str, str | FittedFunction] | Iterable[str | FittedFunction] = (),
    ax: Any = None,
) -> Axes:
    """The fronts in score and in -log L against complexity, on two axes. Given one axes, only the score."""
    marked = named_models(results, mark)
    axes = _axes(ax, (3.8,), 1 if isinstance(ax, Axes) else 2)[0]
    sizes, best = results.ranking.column("complexity"), results.best
    for each, by, label in zip(axes, ("score", "neg_log_likelihood"), ("score", "$-\\log L$")):
        values, front = results.ranking.column(by), results.pareto_front(by)
        zero, levels = getattr(front[-1], by), np.unique(sizes)
        each.plot(levels, [values[sizes == size].min() - zero for size in levels], "o", mfc="none", mec="0.6")
        corners = np.array([(model.complexity, getattr(model, by) - zero) for model in front]).T
        each.step([*corners[0], levels[-1]], [*corners[1], 0], where="post", color=_BEST, lw=1.4)
        each.plot(*corners, "o", color=_BEST, label="Pareto front")
        each.plot(best.complexity, getattr(best, by) - zero, "*", color="#e8a800", ms=15, mec=_BEST, label=_label(best))
        for number, ((name, model), marker) in enumerate(zip(marked.items(), cycle("sD^vP"))):
            place = (model.complexity, getattr(model, by) - zero)
            each.plot(*place, marker, color=f"C{(number + 3) % 10}", ms=7, label=_plain(name))
        if levels[-1] > results.settings.max_complexity:
            each.axvspan(results.settings.max_complexity + 0.5, levels[-1] + 0.5, color="0.93", label="not exhaustive")
        each.set_yscale("symlog", linthresh=1, linscale=0.7)
        lowest = min([0, *(getattr(model, by) - zero for model in marked.values())])
        each.set_ylim(1.5 * lowest - 0.25, 2 * max(each.dataLim.ymax, 1))
        each.xaxis.set_major_locator(MaxNLocator(integer=True))
        each.set(xlabel="complexity", ylabel=f"{label} above the lowest (nats)")
    axes[0].legend(loc="best", frameon=False, fontsize="small")
    return axes[0]


def plot_slopes(
    results: FunctionTable,
    *,
    top: int = 10,
    expect: Sequence[float | None] = (None, None),
    ax: Any = None,
    **options: Any,
) -> Axes:
    """Each leading function's logarithmic slope as x goes to 0 and to infinity, and at the data's edges.

    An arrow is a slope beyond the axis, or an infinite one; a question mark is one that cannot be decided."""
    if len(expect) != 2:
        raise ValueError(f"expect must hold the slopes at 0 and at infinity, such as (0.5, 1), got {expect!r}.")
    models, names = _distinct(results, top), results.domain.names
    free = next((name for name in names if name not in (options.get("at") or {})), names[0])
    edges: Any = results.data_ranges[names.index(free)]
    found = [model.asymptotes(**({"edges": edges} | options)) for model in models]
    axes = _axes(ax, (1.3 + 0.3 * len(models),), 2, sharey=True)[0]
    sides = (("zero", "lowest", "0"), ("infinity", "highest", "∞"))
    for each, (far, near, target), slope in zip(axes, sides, expect):
        _draw_slopes(each, [getattr(ends, far) for ends in found], -0.14, _BEST, "in the limit")
        _draw_slopes(each, [getattr(ends, near) for ends in found], 0.14, "#2a9d8f", "at the data's edge")
        if slope is not None:
            each.axvline(slope, color=_REFERENCE, ls="--", lw=1, zorder=0)
        each.set(xlabel=_plain(f"logarithmic slope, {free} → {target}"), ylim=(len(models) - 0.4, -0.6))
        low, high = each.get_xlim()
        each.set_xlim(low - 0.2, high + 0.2)  # room for the arrows
    axes[0].set_yticks(range(len(models)), [_label(model) for model in models])
    axes[1].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, fontsize="small")
    return axes[0]


def _draw_slopes(ax: Axes, ends: Sequence[Any], shift: float, colour: str, label: str) -> None:
    rows, slopes = np.arange(len(ends)) + shift, np.array([end.slope for end in ends])
    inside = np.abs(slopes) <= _STEEPEST
    bands = np.array([end.slope_band if drawn else (0, 0) for end, drawn in zip(ends, inside)])
    ax.hlines(rows[inside], *bands[inside].clip(-_STEEPEST, _STEEPEST).T, color=colour, lw=1.2)
    ax.plot(slopes[inside], rows[inside], "o", color=colour, ms=4.5, label=label)
    for row, slope in zip(rows[~inside], slopes[~inside]):
        place, sign = (0.5, "?") if np.isnan(slope) else (0.97, "→") if slope > 0 else (0.03, "←")
        ax.text(place, row, sign, color=colour, ha="center", va="center", transform=ax.get_yaxis_transform())


def _views(reference: FittedFunction, ranges: Any, x: Any, data: bool) -> list[View]:
    panels = reference.likelihood.panels() if data and reference._analysis else []
    return data_views(panels, reference, x) if panels else function_views(reference, ranges, x)


def _axes(ax: Any, heights: Sequence[float], columns: int, **sharing: Any) -> np.ndarray:
    """Of shape (rows, columns). `heights` are the rows', in inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(
            figsize=(2.6 + 4 * columns if columns < 3 else 3.8 * columns, sum(heights)), layout="constrained"
        )
    if isinstance(ax, FigureBase):
        return ax.subplots(len(heights), columns, height_ratios=heights, squeeze=False, **sharing)
    if np.size(ax) != len(heights) * columns:
        raise ValueError(f"ax must be a figure, or axes of shape ({len(heights)}, {columns}), got {np.size(ax)} axes.")
    return np.reshape(ax, (len(heights), columns))


def _frame(ax: Axes, view: View) -> None:
    ax.set(xlabel=_plain(view.x_label), ylabel=_plain(view.y_label))
    ax.set(**{f"{axis}scale": "log" for axis in view.log_axes})


def _legend(ax: Axes) -> None:
    """In the corner that the first curve leaves emptiest. Matplotlib's own choice is slow, and lands on error bars."""
    heights = ax.yaxis.get_transform().transform(np.asarray(ax.lines[0].get_ydata()))
    first, middle, last = heights[[0, len(heights) // 2, -1]].tolist()
    if middle > 0.35 * min(first, last) + 0.65 * max(first, last):
        ax.legend(loc="lower left" if first > last else "lower right", frameon=False)
    else:
        ax.legend(loc="upper right" if first > last else "upper left", frameon=False)


def _distinct(results: FunctionTable, top: int) -> list[FittedFunction]:
    check_whole_numbers(top=(top, 1))
    return list(islice((model for model in results if model.status not in ("duplicate", "undefined")), top))


def _model(results: FunctionTable, function: str | FittedFunction) -> FittedFunction:
    model = results.find(function) if isinstance(function, str) else function
    if model.status == "undefined" or model.domain.names != results.domain.names:
        raise ValueError(f"{model.formula} is undefined on these data, so it cannot be drawn with them.")
    return model


def named_models(
    results: FunctionTable, mark: Mapping[str, str | FittedFunction] | Iterable[str | FittedFunction]
) -> dict[str, FittedFunction]:
    """Functions that are given without a name go by their formulas."""
    if not isinstance(mark, Mapping):
        given = mark if isinstance(mark, Iterable) and not isinstance(mark, str) else [mark]
        mark = {each if isinstance(each, str) else each.formula: each for each in given}
    return {str(name): _model(results, each) for name, each in mark.items()}


def _label(model: FittedFunction) -> str:
    formula = model.formula if len(model.formula) <= 48 else model.formula[:47] + "…"
    return _plain(formula if model.rank is None else f"{model.rank}.  {formula}")


def _plain(text: str) -> str:
    """Matplotlib would typeset what lies between dollar signs, and drop a label that starts with an underscore."""
    return " " * text.startswith("_") + text.replace("$", r"\$")
