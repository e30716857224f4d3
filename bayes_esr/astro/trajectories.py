"""Slow-roll trajectories of any potential V, in reduced Planck units.

Everything follows from u = V'/V. Inflation lasts while epsilon = u^2/2 < 1, and going back in time the field climbs
as d(phi)/dN = u. The work has four stages:

1. A grid finds the cells in which a slowly rolling field stops doing so.
2. Bisection finds the end of inflation in each.
3. From each end a march climbs the potential, in steps over which u changes by a set factor, counting e-folds.
4. The most promising trajectories are measured accurately, in one call of the function.

The first three only place points, and carry no gradient. The last corrects for the distance from those points to
the true end and the true pivot, to second order, so that gradients and Hessians are those of the true trajectory.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_esr.expressions.elementary import log_abs
from bayes_esr.likelihoods import Function

_END = np.sqrt(2)  # |u| where epsilon is 1
_ROUNDING = 1e-12
_LONGEST = 6.0  # of the lengths over which u is taken to change e-fold, so that no step leaps over a feature
_STENCIL = np.arange(-2.0, 3)
# Row n gives the nth derivative at the middle of the stencil.
_DIFFERENCES = np.linalg.inv(np.vander(_STENCIL, increasing=True))[:4] * np.array([1, 1, 2, 6])[:, None]


class Resolution(NamedTuple):
    """How hard to look."""

    grid: int  # points, evenly spaced in asinh(phi / finest)
    finest: float
    ends: int  # of inflation that are followed, the nearest to phi = 0 first
    bisections: int
    steps: int  # at most, in a march
    stride: float  # the change of log|u| in one step
    finalists: int  # trajectories that are measured
    nodes: int  # of the quadrature in each step
    slack: float  # the share of sqrt(2) by which |u| may fall short where bisection stops

    @property
    def points(self) -> int:
        """At most, at which the function is evaluated."""
        measured = self.steps * self.nodes + 2 * len(_STENCIL)
        return self.grid + self.ends * (self.bisections + self.steps) + self.finalists * measured


FINE = Resolution(512, 1e-3, ends=16, bisections=18, steps=64, stride=0.25, finalists=3, nodes=3, slack=0.1)
COARSE = Resolution(40, 0.1, ends=4, bisections=3, steps=11, stride=0.8, finalists=1, nodes=2, slack=1.0)


class Pivot(NamedTuple):
    """A trajectory, at the given number of e-folds before its end. All NaN if there is none."""

    field: Any
    end: Any  # the field at the end of inflation
    height: Any  # of the function
    slope: Any  # |u|
    bend: Any  # du/d(phi)


class _Point(NamedTuple):
    field: Array
    height: Array
    slope: Array  # u, times the direction in which the trajectory climbs


class _March(NamedTuple):
    point: _Point
    e_folds: Array
    length: Array  # over which u is expected to change e-fold in the next step
    last_length: Array  # over which it did so in the last
    bend: Array  # du/d(phi) over the last step
    running: Array


def best_pivot(
    f: Function, e_folds: float, max_field: float, cost: Callable[[Pivot], Array], resolution: Resolution
) -> Pivot:
    """Of the trajectories that end at |phi| < `max_field` and last `e_folds`, the one of least `cost`."""

    def probe(field: Array, uphill: Any) -> _Point:
        return lax.stop_gradient(_evaluate(f, field, uphill))

    uphill, slow, beyond = _bracket(probe, max_field, resolution)
    end, width, is_end = _bisect(lambda field: probe(field, uphill), slow, beyond, resolution)
    first_length = jnp.minimum(jnp.abs(end.field) / 2 + width, 1 / _END)
    start = _March(end, jnp.zeros_like(width), first_length, first_length, jnp.zeros_like(width), is_end)
    march, path = _climb(lambda field: probe(field, uphill), start, uphill, e_folds, resolution)

    guess = cost(_extrapolate(march.point, march.bend, 0, 0, e_folds - march.e_folds))
    chosen, has_guess = _least(jnp.where(is_end, guess, jnp.nan), resolution.finalists)
    uphill, width, first_length, march, path = jax.tree.map(
        lambda x: x[..., chosen], (uphill, width, first_length, march, path)
    )
    spacings = jnp.stack([first_length / 1000, march.length / 100])
    pivots, is_sound = _measure(f, path, uphill, spacings, width, e_folds, resolution)
    best, found = _least(jnp.where(has_guess & is_sound, lax.stop_gradient(cost(pivots)), jnp.nan), 1)
    return Pivot(*(jnp.where(found[0], part[best[0]], jnp.nan) for part in pivots))


def _evaluate(f: Function, field: Array, uphill: Any) -> _Point:
    flat = field.reshape(-1)
    height, derivative = f(flat).reshape(field.shape), f.derivative(flat).reshape(field.shape)
    return _Point(field, height, uphill * derivative / height)


def _inflates(point: _Point) -> Array:
    return (point.height > 0) & (point.slope > 0) & (point.slope < _END)


def _rolls_on(upper: _Point, lower: _Point) -> Array:
    """Whether a field that rolls from `upper` seems to be still inflating at `lower`."""
    return _inflates(lower) & (lower.height <= upper.height * (1 + _ROUNDING))


def _choose(condition: Array, ours: Any, theirs: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), ours, theirs)


def _least(values: Array, count: int) -> tuple[Array, Array]:
    """The indices of the lowest finite values, and whether there was one for each place. NaN comes last."""
    finite = jnp.isfinite(values)
    keys = jnp.where(finite, values, jnp.inf)
    index = jnp.argmin(keys)[None] if count == 1 else lax.top_k(-keys.astype(jnp.float32), count)[1]
    return jnp.where(finite[index], index, index[0]), finite[index]


def _bracket(probe: Callable[..., _Point], max_field: float, resolution: Resolution) -> tuple[Array, _Point, Array]:
    """Cells that may hold an end: the uphill direction, the cell's inflating side, and the field at its other."""
    reach = np.arcsinh(max_field / resolution.finest)
    grid = resolution.finest * np.sinh(np.linspace(-reach, reach, resolution.grid))
    points = probe(grid, 1)
    left, right = (jax.tree.map(lambda x, part=part: x[part], points) for part in (np.s_[:-1], np.s_[1:]))
    ranks = []
    for upper, lower, uphill in ((left, right, -1), (right, left, 1)):
        upper, lower = (side._replace(slope=uphill * side.slope) for side in (upper, lower))
        # A cell with slow roll towards it from both sides most likely holds a minimum, where inflation never ends.
        doubtful = _inflates(lower._replace(slope=jnp.abs(lower.slope)))
        rank = np.abs(grid[:-1] + grid[1:]) + 2 * max_field * doubtful
        ranks.append(jnp.where(_inflates(upper) & ~_rolls_on(upper, lower), rank, jnp.nan))
    index, exists = _least(jnp.concatenate(ranks), resolution.ends)
    side, cell = jnp.divmod(index, len(grid) - 1)
    uphill, slow = 2.0 * side - 1, jax.tree.map(lambda x: x[cell + side], points)
    slow = slow._replace(slope=jnp.where(exists, uphill * slow.slope, jnp.nan))
    return uphill, slow, points.field[cell + 1 - side]


def _bisect(
    probe: Callable[[Array], _Point], slow: _Point, beyond: Array, resolution: Resolution
) -> tuple[_Point, Array, Array]:
    """The last inflating point, the width within which inflation stops, and whether it stops at epsilon = 1."""

    def halve(state: tuple[Array, _Point, Array, Array]) -> tuple[Array, _Point, Array, Array]:
        count, near, far, is_fast = state
        middle = probe((near.field + far) / 2)
        still_slow = _inflates(middle._replace(slope=jnp.abs(middle.slope)))
        moved = _choose(_rolls_on(near, middle), (middle, far, is_fast), (near, middle.field, ~still_slow))
        return count + 1, *moved

    exists = _inflates(slow)
    state = (jnp.array(0), slow, beyond, exists)
    _, near, far, is_fast = lax.while_loop(lambda s: (s[0] < resolution.bisections) & exists.any(), halve, state)
    return near, jnp.abs(far - near.field), exists & is_fast & (near.slope > _END * (1 - resolution.slack))


def _climb(
    probe: Callable[[Array], _Point], start: _March, uphill: Array, e_folds: float, resolution: Resolution
) -> tuple[_March, Array]:
    """The state after the last step, and the field before the first and after each: shape (steps + 1, ends)."""
    stride = resolution.stride

    def step(old: _March) -> _March:
        # No further than the e-folds that are left would take the field, if u is falling exponentially.
        reach = (e_folds - old.e_folds) * old.point.slope
        reach = jnp.where(old.bend < 0, old.length * log_abs(1 + reach / old.length), reach)
        size = jnp.minimum(stride * old.length, reach)
        new = probe(old.point.field + uphill * size)
        change = log_abs(new.slope / old.point.slope)
        rise, rates = new.height - old.point.height, [size * p.height * p.slope for p in (old.point, new)]
        # A rise that the slopes at its ends do not explain has passed over a pole, a jump or a barrier.
        margin = _ROUNDING * new.height
        is_smooth = (rise > jnp.minimum(*rates) / 2 - margin) & (rise < 2 * jnp.maximum(*rates) + margin)
        is_sound = _inflates(new) & is_smooth & (jnp.abs(change) < 2.5 * stride)
        mean_inverse = jnp.where(
            jnp.abs(change) > 1e-6, (1 / old.point.slope - 1 / new.slope) / change, 1 / old.point.slope
        )
        total = old.e_folds + size * mean_inverse
        measured = jnp.minimum(size / jnp.abs(change), jnp.minimum(3 * old.length, _LONGEST))
        # Lengths shrink steadily towards a hilltop and grow along a plateau, so their trend is carried on.
        length = jnp.minimum(measured * jnp.clip(measured / old.last_length, 0.4, 1.6), _LONGEST)
        bend = new.slope * change / size
        advanced = _March(new, total, length, measured, bend, total < e_folds * (1 - stride**2 / 20))
        return _choose(old.running, _choose(is_sound, advanced, old._replace(length=size / stride / 3)), old)

    def advance(state: tuple[Array, _March, Array]) -> tuple[Array, _March, Array]:
        count, march, path = state
        march = step(march)
        return count + 1, march, lax.dynamic_update_index_in_dim(path, march.point.field, count + 1, 0)

    path = jnp.broadcast_to(start.point.field, (resolution.steps + 1, resolution.ends))
    count, march, path = lax.while_loop(
        lambda state: (state[0] < resolution.steps) & state[1].running.any(), advance, (jnp.array(0), start, path)
    )
    return march, jnp.where(jnp.arange(len(path))[:, None] > count, march.point.field, path)


def _extrapolate(point: _Point, bend: Array, second: Any, third: Any, e_folds: Array) -> Pivot:
    """`e_folds` further uphill, given three derivatives of u. Right to second order, and to all on a hilltop.

    The field in the result is the distance climbed.
    """
    exponent = bend * e_folds
    is_small = jnp.abs(exponent) < 1e-4
    safe = jnp.where(is_small, 1, exponent)
    distance = point.slope * e_folds * jnp.where(is_small, 1 + exponent / 2, (jnp.exp(safe) - 1) / safe)
    new_bend = bend + distance * (second + distance * third / 2)
    slope = point.slope * jnp.exp(e_folds * (bend + new_bend) / 2)
    return Pivot(distance, 0, point.height * jnp.exp(distance * (point.slope + slope) / 2), slope, new_bend)


def _measure(
    f: Function, path: Array, uphill: Array, spacings: Array, width: Array, e_folds: float, resolution: Resolution
) -> tuple[Pivot, Array]:
    """Each path's pivot, differentiably, and whether it can be trusted. `spacings` are the stencils' at its ends."""
    nodes, weights = np.polynomial.legendre.leggauss(resolution.nodes)
    half = (path[1:] - path[:-1]) / 2
    inner = (path[:-1] + half * (1 + nodes[:, None, None])).reshape(-1, len(uphill))
    stencils = [path[row] + uphill * spacing * _STENCIL[:, None] for row, spacing in zip((0, -1), spacings)]
    points, size = _evaluate(f, jnp.concatenate([*stencils, inner]), uphill), len(_STENCIL)
    along = jax.tree.map(lambda x: x[2 * size :], points)
    elapsed = jnp.sum((uphill * half * weights[:, None, None]).reshape(inner.shape) / along.slope, axis=0)
    at_end, at_top = (
        [sum(w * u for w, u in zip(row, slopes)) / spacing**order for order, row in enumerate(_DIFFERENCES)]
        for slopes, spacing in zip((points.slope[:size], points.slope[size : 2 * size]), spacings)
    )

    shift = (_END - at_end[0]) / at_end[1]
    shift = jnp.clip(shift - at_end[2] * shift**2 / (2 * at_end[1]), -2 * width, width)
    remaining = e_folds - elapsed + shift * (1 / at_end[0] + 1 / _END) / 2
    top = jax.tree.map(lambda x: x[size + size // 2], points)
    pivot = _extrapolate(top, at_top[1], at_top[2], at_top[3], remaining)
    # A march that ran out of steps still counts if it is closing on a hilltop, where u is linear in the field.
    tolerance = resolution.stride**2
    is_near = jnp.abs(remaining) < tolerance * e_folds / 3
    is_linear = jnp.abs(pivot.bend - at_top[1]) < -tolerance * at_top[1]
    is_sound = (is_near | is_linear & (jnp.abs(pivot.field) < 300 * spacings[1])) & _inflates(along).all(axis=0)
    return pivot._replace(field=top.field + uphill * pivot.field, end=path[0] + uphill * shift), is_sound
