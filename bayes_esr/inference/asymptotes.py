"""A model's limits and logarithmic slopes, at 0, at infinity and at the edges of the data."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from numbers import Integral

import numpy as np

from bayes_esr.expressions import Domain, evaluate, parameter_names
from bayes_esr.expressions.elementary import magnitude
from bayes_esr.expressions.series import limit
from bayes_esr.likelihoods.arrays import as_floats
from bayes_esr.machine import double_precision
from bayes_esr.scoring import Analysis, Candidate

_STEP = 1e-6  # in log(x), for the slope at an edge


class End:
    """What a function does at one end of its range. A number that cannot be decided is NaN.

    Attributes:
        x: 0, infinity, or an edge of the data.
        limit: of f, which may be infinite. At an edge, its value.
        slope: the power of x that f follows, d log|f| / d log(x). It is infinite where f outruns every power.
        limit_band, slope_band: (lower, upper), from the errors of the parameters. Computed when first read.
    """

    def __init__(
        self,
        x: float,
        measure: Callable[[np.ndarray], np.ndarray],
        theta: np.ndarray,
        draws: Callable[[], np.ndarray],
        level: float,
    ) -> None:
        """`measure` takes rows of parameters to rows of (limit, slope)."""
        self.x, self._measure, self._draws, self._level = x, measure, draws, level
        self.limit, self.slope = measure(theta[None])[0].tolist()

    @property
    def behaviour(self) -> str:
        """One of "constant" (a finite limit other than 0), "zero", "infinite" and "undecided"."""
        if math.isnan(self.limit):
            return "undecided"
        return "infinite" if math.isinf(self.limit) else "constant" if self.limit else "zero"

    @cached_property
    def _bands(self) -> list[tuple[float, float]]:
        return [_band(column, self._level) for column in self._measure(self._draws()).T]

    @property
    def limit_band(self) -> tuple[float, float]:
        return self._bands[0]

    @property
    def slope_band(self) -> tuple[float, float]:
        return self._bands[1]

    def __repr__(self) -> str:
        where = f"x -> {self.x:g}" if self.x in (0, math.inf) else f"x = {self.x:.4g}"
        return f"{where}: f {_describe(self.limit, self.limit_band)}, slope {_describe(self.slope, self.slope_band)}"


@dataclass(frozen=True, repr=False)
class Asymptotes:
    """The four ends. `lowest` and `highest` are the data's edges, and are None if those are not known."""

    zero: End
    lowest: End | None
    highest: End | None
    infinity: End

    def __repr__(self) -> str:
        return "\n".join(repr(end) for end in (self.zero, self.lowest, self.highest, self.infinity) if end)


def asymptotes(
    candidate: Candidate,
    domain: Domain,
    analysis: Analysis | None,
    *,
    edges: Sequence[float] | None = None,
    at: Mapping[str, float] | None = None,
    level: float = 0.95,
    draws: int = 1000,
    seed: int = 0,
) -> Asymptotes:
    """Find the four ends of a fitted function. `FittedFunction.asymptotes` describes the options."""
    units = dict(zip(domain.names, domain.units))
    held = {name: float(as_floats(f"at[{name!r}]", value, units.get(name))) for name, value in (at or {}).items()}
    free = [name for name in domain.names if name not in held]
    if len(free) != 1 or not set(held) <= set(domain.names):
        raise ValueError(f"at must give a value for all but one of the variables {domain.names}, got {list(held)}.")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, got {level!r}.")
    if not isinstance(draws, Integral) or draws < 2:
        raise ValueError(f"draws must be a whole number, at least 2, got {draws!r}.")
    if edges is None and analysis is not None:
        column = analysis.likelihood.x[:, domain.names.index(free[0])]
        edges = column.min(), column.max()
    ends = None if edges is None else as_floats("edges", edges, units.get(free[0]))
    if ends is not None and (ends.shape != (2,) or ends[0] > ends[1]):
        raise ValueError(f"edges must be the lowest and the highest x, got {edges!r}.")
    fit = candidate if analysis is None else analysis.exact(candidate)
    names = parameter_names(fit.tree)

    def far(at_infinity: bool, thetas: np.ndarray) -> np.ndarray:
        found = np.full((len(thetas), 2), np.nan)
        for row in np.flatnonzero(np.isfinite(thetas).all(axis=1)):
            found[row] = limit(fit.tree, held | dict(zip(names, thetas[row].tolist())), free[0], at_infinity)
        return found

    def near(x: float, thetas: np.ndarray) -> np.ndarray:
        values = {name: np.float64(value) for name, value in held.items()} | dict(zip(names, thetas.T))
        points = x * np.exp([[-_STEP], [0], [_STEP]])
        with double_precision(), np.errstate(all="ignore"):  # a user's own operator is written in JAX
            below, value, above = np.broadcast_to(evaluate(fit.tree, values | {free[0]: points}), (3, len(thetas)))
            return np.stack([value, (above - below) / (2 * _STEP * value)], axis=1)

    end = partial(End, theta=fit.theta, draws=cache(partial(_draw, fit, draws, seed)), level=level)
    lowest, highest = (None, None) if ends is None else (end(float(x), partial(near, x)) for x in ends)
    return Asymptotes(end(0.0, partial(far, False)), lowest, highest, end(math.inf, partial(far, True)))


def _draw(fit: Candidate, count: int, seed: int) -> np.ndarray:
    """Rows of parameters, in pairs on either side of the best fit. NaN where the errors are not known."""
    if not len(fit.theta) or not np.isfinite(fit.errors).all():
        return fit.theta[None] * np.nan
    steps = np.random.default_rng(seed).standard_normal((count // 2, len(fit.theta))) @ fit.axes * magnitude(fit.theta)
    return fit.theta + np.concatenate([steps, -steps])


def _band(values: np.ndarray, level: float) -> tuple[float, float]:
    """The central interval, unless more draws are undecided than one tail holds."""
    tail = (1 - level) / 2
    if np.isnan(values).mean() > tail:
        return math.nan, math.nan
    lower, upper = np.quantile(values[~np.isnan(values)], [tail, 1 - tail], method="inverted_cdf")
    return float(lower), float(upper)


def _describe(value: float, band: tuple[float, float]) -> str:
    if math.isnan(value):
        return "undecided"
    if math.isnan(band[0]):
        return f"{value:.4g} (band undecided)"
    return f"{value:.4g}" + (f" ({band[0]:.4g} to {band[1]:.4g})" if band[0] != band[1] else "")
