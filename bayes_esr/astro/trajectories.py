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
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_esr.likelihoods import Function, log_abs

_END = np.sqrt(2)  # |u| where epsilon is 1
_ROUNDING = 1e-12
_FLATTEST = 3e-6  # the least |u| that a finite difference can follow
_LONGEST = 6.0  # of the lengths over which u is taken to change e-fold, so that no step leaps over a feature
_STENCIL = 5  # points, from which the derivatives of u are taken

_State = TypeVar("_State")


class Resolution(NamedTuple):
    """The sizes of the grid, the bisection and the march, which trade accuracy for speed."""

    grid: int  # points, evenly spaced in asinh(phi / finest)
    finest: float
    ends: int  # of inflation that are followed: half are the nearest to phi = 0, and half have the gentlest slopes
    bisections: int
    steps: int  # at most, in a march
    stride: float  # the change of log|u| in one step
    finalists: int  # trajectories that are measured
    nodes: int  # of the quadrature in each step
    is_exact: bool  # otherwise even the last stage uses finite differences, and leaves the end uncorrected

    @property
    def points(self) -> int:
        """The greatest number of points at which the function is evaluated."""
        measured = self.steps * self.nodes + 2 * _STENCIL
        return self.grid + self.ends * (self.bisections + self.steps) + self.finalists * measured


FINE = Resolution(512, 1e-3, ends=16, bisections=12, steps=56, stride=0.25, finalists=3, nodes=3, is_exact=True)
COARSE = Resolution(32, 0.4, ends=3, bisections=3, steps=9, stride=0.9, finalists=1, nodes=1, is_exact=False)


class Pivot(NamedTuple):
    """A trajectory, at the given number of e-folds before its end. Every field is NaN if there is none."""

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
    """Return the trajectory of least `cost` among those that last `e_folds` and end at |phi| < `max_field`."""

    def probe(field: Array, uphill: Any) -> _Point:
        return lax.stop_gradient(_evaluate(f, field, uphill, is_exact=False))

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
    winner = jnp.where(jnp.arange(resolution.finalists) == best[0], jnp.stack(pivots), 0).sum(axis=1)
    return Pivot(*jnp.unstack(jnp.where(found[0], winner, jnp.nan)))


def _evaluate(f: Function, field: Array, uphill: Any, is_exact: bool) -> _Point:
    """Return V and u at each field. A finite difference runs and compiles faster than the exact derivative."""
    flat = field.reshape(-1)
    if is_exact:
        height, derivative = f(flat), f.derivative(flat)
    else:
        step = 1e-6 * (jnp.abs(flat) + 0.01)
        height, ahead = jnp.split(f(jnp.concatenate([flat, flat + step])), 2)
        derivative = (ahead - height) / step
    return _Point(field, height.reshape(field.shape), uphill * (derivative / height).reshape(field.shape))


def _select(condition: Array, chosen: _State, other: _State) -> _State:
    """Apply `jnp.where` to each leaf of two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def _is_slow(point: _Point) -> Array:
    return (point.height > 0) & (jnp.abs(point.slope) < _END)


def _inflates(point: _Point) -> Array:
    return _is_slow(point) & (point.slope > 0)


def _rolls_on(upper: _Point, lower: _Point) -> Array:
    """Return whether a field that rolls from `upper` seems to be still inflating at `lower`."""
    return _inflates(lower) & (lower.height <= upper.height * (1 + _ROUNDING))


def _least(values: Array, count: int) -> tuple[Array, Array]:
    """Return the indices of the lowest finite values, and whether each exists. This is quicker than a sort."""
    index = jnp.arange(len(values), dtype=float)

    def take(keys: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        lowest = keys.min()
        place = jnp.where(keys == lowest, index, jnp.inf).min()
        return jnp.where(index == place, jnp.inf, keys), (place, jnp.isfinite(lowest))

    keys = jnp.where(jnp.isfinite(values), values, jnp.inf)
    places, exists = lax.scan(take, keys, length=count, unroll=count <= 2)[1]
    return jnp.where(exists, places, places[0]).astype(int), exists


def _bracket(probe: Callable[..., _Point], max_field: float, resolution: Resolution) -> tuple[Array, _Point, Array]:
    """For each cell that may hold an end, return the uphill direction, its inflating side, and its other edge."""
    reach = np.arcsinh(max_field / resolution.finest)
    half = resolution.finest * np.sinh(np.linspace(-reach, reach, resolution.grid)[resolution.grid // 2 :])
    grid = np.concatenate([-half[::-1], half])
    points = probe(jnp.asarray(grid), 1)
    left, right = (jax.tree.map(lambda x, part=part: x[part], points) for part in (np.s_[:-1], np.s_[1:]))
    is_even = points.height == points.height[::-1]
    middles = (grid[:-1] + grid[1:]) / 2
    is_mirror = (middles < 0) & is_even[:-1] & is_even[1:]  # an even potential needs following on one side only
    speeds = jnp.pad(jnp.where(_is_slow(points), jnp.abs(points.slope), _END), 1, mode="edge")
    pairs = speeds[:-1] + speeds[1:]
    distances, steepness = [], []
    for upper, lower, uphill, speed in ((left, right, -1, pairs[:-2]), (right, left, 1, pairs[2:])):
        upper, lower = (side._replace(slope=uphill * side.slope) for side in (upper, lower))
        # A cell with slow roll on both sides most likely holds a minimum, where inflation never ends: it comes last.
        penalty = jnp.where(_inflates(upper) & ~_rolls_on(upper, lower) & ~is_mirror, _is_slow(lower), jnp.nan)
        distances.append(np.abs(middles) / max_field + penalty)
        steepness.append(speed / (2 * _END) + penalty)
    nearest = _least(jnp.concatenate(distances), resolution.ends // 2)
    is_taken = (jnp.arange(2 * len(middles)) == nearest[0][:, None]).any(axis=0)
    gentlest = _least(jnp.where(is_taken, jnp.nan, jnp.concatenate(steepness)), resolution.ends - resolution.ends // 2)
    index, exists = map(jnp.concatenate, zip(nearest, gentlest))
    side, cell = jnp.divmod(index, len(grid) - 1)
    direction, slow = 2.0 * side - 1, jax.tree.map(lambda x: x[cell + side], points)
    slow = slow._replace(slope=jnp.where(exists, direction * slow.slope, jnp.nan))
    return direction, slow, points.field[cell + 1 - side]


def _bisect(
    probe: Callable[[Array], _Point], slow: _Point, beyond: Array, resolution: Resolution
) -> tuple[_Point, Array, Array]:
    """Return the last inflating point, the width within which inflation stops, and whether epsilon reaches 1."""

    def halve(state: tuple[Array, _Point, Array, Array]) -> tuple[Array, _Point, Array, Array]:
        count, near, far, is_fast = state
        middle = probe((near.field + far) / 2)
        onward, back = (middle, far, is_fast), (near, middle.field, ~_is_slow(middle))
        near, far, is_fast = _select(_rolls_on(near, middle), onward, back)
        return count + 1, near, far, is_fast

    exists = _inflates(slow)
    state = (jnp.array(0), slow, beyond, exists)
    _, near, far, is_fast = lax.while_loop(lambda s: (s[0] < resolution.bisections) & exists.any(), halve, state)
    # At a jump in V, u does not come near its value at the end.
    return near, jnp.abs(far - near.field), exists & is_fast & (near.slope > 0.9 * _END * resolution.is_exact)


def _climb(
    probe: Callable[[Array], _Point], start: _March, uphill: Array, e_folds: float, resolution: Resolution
) -> tuple[_March, Array]:
    """Return the state after the last step, and the field along the way, with shape (steps + 1, ends)."""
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
        total = old.e_folds + size * (1 + change**2 / 24) / jnp.sqrt(old.point.slope * new.slope)
        measured = jnp.minimum(size / jnp.abs(change), jnp.minimum(3 * old.length, _LONGEST))
        # Lengths shrink steadily towards a hilltop and grow along a plateau, so their trend is carried on.
        length = jnp.minimum(measured * jnp.clip(measured / old.last_length, 0.4, 1.6), _LONGEST)
        bend = new.slope * change / size
        running = (total < e_folds * (1 - stride**2 / 20)) & (new.slope > _FLATTEST)
        advanced = _March(new, total, length, measured, bend, running)
        return _select(old.running, _select(is_sound, advanced, old._replace(length=size / stride / 3)), old)

    def advance(state: tuple[Array, _March, Array]) -> tuple[Array, _March, Array]:
        count, march, path = state
        march = step(march)
        return count + 1, march, jnp.where(jnp.arange(len(path))[:, None] > count, march.point.field, path)

    path = jnp.broadcast_to(start.point.field, (resolution.steps + 1, resolution.ends))
    _, march, path = lax.while_loop(
        lambda state: (state[0] < resolution.steps) & state[1].running.any(), advance, (jnp.array(0), start, path)
    )
    return march, path


def _extrapolate(point: _Point, bend: Array, second: Any, third: Any, e_folds: Array) -> Pivot:
    """Return the point `e_folds` further uphill, given three derivatives of u.

    It is right to second order, and exact on a hilltop. The field in the result is the distance climbed.
    """
    exponent = bend * e_folds
    is_small = jnp.abs(exponent) < 1e-4
    safe = jnp.where(is_small, 1, exponent)
    distance = point.slope * e_folds * jnp.where(is_small, 1 + exponent / 2, (jnp.exp(safe) - 1) / safe)
    new_bend = bend + distance * (second + distance * third / 2)
    slope = point.slope * jnp.exp(e_folds * (bend + new_bend) / 2)
    return Pivot(distance, 0, point.height * jnp.exp(distance * (point.slope + slope) / 2), slope, new_bend)


def _derivatives(values: Array, spacing: Array) -> list[Array]:
    """Return the derivatives of orders 0 to 3 of the polynomial through evenly spaced values, at their middle."""
    offsets = np.arange(len(values)) - len(values) // 2
    rows = np.pad(np.linalg.inv(np.vander(offsets, increasing=True)), ((0, 1), (0, 0)))
    scaled = (rows[:4] * np.array([[1], [1], [2], [6]])) @ values
    return list(jnp.unstack(scaled / jnp.stack([spacing**order for order in range(4)])))


def _measure(
    f: Function, path: Array, uphill: Array, spacings: Array, width: Array, e_folds: float, resolution: Resolution
) -> tuple[Pivot, Array]:
    """Return each path's pivot, with gradients, and whether to trust it. `spacings` are those of its two stencils."""
    nodes, weights = np.polynomial.legendre.leggauss(resolution.nodes)
    half = (path[1:] - path[:-1]) / 2
    inner = (path[:-1] + half * (1 + nodes[:, None, None])).reshape(-1, len(uphill))
    offsets = np.arange(_STENCIL) - _STENCIL // 2 if resolution.is_exact else np.arange(-1, 2)
    sides = [(path[-1], spacings[1]), (path[0], spacings[0])][: 1 + resolution.is_exact]
    stencils = [middle + uphill * spacing * offsets[:, None] for middle, spacing in sides]
    points = _evaluate(f, jnp.concatenate([*stencils, inner]), uphill, resolution.is_exact)
    along = jax.tree.map(lambda x: x[-len(inner) :], points)
    elapsed = jnp.sum((uphill * half * weights[:, None, None]).reshape(inner.shape) / along.slope, axis=0)
    shift: Any = 0.0
    if resolution.is_exact:
        u, bend, second, _ = _derivatives(points.slope[_STENCIL : 2 * _STENCIL], spacings[0])
        shift = (_END - u) / bend
        shift = jnp.clip(shift - second * shift**2 / (2 * bend), -2 * width, 2 * width)
        elapsed -= shift * (1 / u + 1 / _END) / 2

    remaining, top = e_folds - elapsed, jax.tree.map(lambda x: x[len(offsets) // 2], points)
    at_top = _derivatives(points.slope[: len(offsets)], spacings[1])
    pivot = _extrapolate(top, at_top[1], at_top[2], at_top[3], remaining)
    # A march that stopped short still counts if it is closing on a hilltop, where u is linear in the field.
    tolerance = resolution.stride**2
    is_near = jnp.abs(remaining) < tolerance * e_folds / 3
    is_linear = jnp.abs(pivot.bend - at_top[1]) < -tolerance * at_top[1]
    is_sound = (is_near | is_linear & (jnp.abs(pivot.field) < 300 * spacings[1])) & _inflates(along).all(axis=0)
    return pivot._replace(field=top.field + uphill * pivot.field, end=path[0] + uphill * shift), is_sound
