"""Levenberg-Marquardt on many starts at once, as a race.

A fixed number of lanes advance together. A lane that has converged, or that at its present pace will not
catch the leader, gives way to the next start in the queue.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_esr.expressions.elementary import exponential, log_abs
from bayes_esr.fitting.objective import Local, unit

LARGEST = 1e250  # size of a parameter, or of its reciprocal; nearer the limits of float64, slopes overflow
_FIRST_DAMPING = 1e-2
_LEAST_DAMPING, _MOST_DAMPING = 1e-15, 1e7
_LONGEST_STRIDE = 12.0  # e-folds of a parameter in one step, and more for one that is already far from 1
_PATIENCE = 6.0  # steps at its present pace within which a lane must reach the leader


class Course(NamedTuple):
    """What all the lanes of one function share."""

    evaluate: Callable[[Array], Local]
    is_scale: Array  # by parameter
    bounds: Array  # (2, dimensions)
    tolerance: float  # in nats


class Field(NamedTuple):
    """The lanes. They are the last axis of every array, along which XLA vectorises."""

    position: Array
    local: Local
    trial: Array  # the position to evaluate next
    damping: Array
    pace: Array  # the recent gain in one step
    correcting: Array  # the trial is a second step, from a first that went uphill
    gait: Array  # which parameters step in their logarithms: 0 none, 1 the scales, 2 all


@partial(jax.export.register_namedtuple_serialization, serialized_name="bayes_esr.Finish")
class Finish(NamedTuple):
    position: Array
    local: Local
    starts: Array  # how many were tried
    agreeing: Array  # how many of them ended level with the leader


def race(course: Course, starts: Array, lanes: int, steps: Array) -> Finish:
    """The best of `starts`, shape (starts, dimensions), after at most `steps` evaluations in each lane."""
    size, bits = starts.shape[1], 1 << jnp.arange(lanes)
    unknown = Local(jnp.array(jnp.inf), jnp.zeros(size), jnp.zeros((size, size)))

    def advance(state: tuple[Array, Field, Array, Finish]) -> tuple[Array, Field, Array, Finish]:
        step, field, running, finish = state
        field, converged = _step(course, field)
        cost = field.local.cost
        leader = jax.tree.map(lambda x: x[..., jnp.argmin(cost)], (field.position, field.local))
        position, local = choose(leader[1].cost < finish.local.cost, leader, (finish.position, finish.local))
        behind = cost - local.cost
        level = behind < 0.02
        done = running & (converged | ~(behind <= _PATIENCE * field.pace + course.tolerance))
        agreeing = jnp.where(local.cost < finish.local.cost - 0.02, 0, finish.agreeing) + jnp.sum(done & level)
        tickets = finish.starts + lax.population_count(jnp.sum(done * bits) & (bits - 1))  # the next in the queue
        fresh = done & (tickets < len(starts))
        field = choose(fresh, _enter(field.local, starts[jnp.minimum(tickets, len(starts) - 1)].T, tickets), field)
        finish = Finish(position, local, finish.starts + jnp.sum(fresh), agreeing)
        return step + 1, field, running & ~done | fresh, finish

    def unfinished(state: tuple[Array, Field, Array, Finish]) -> Array:
        step, _, running, finish = state
        settled = finish.agreeing >= jnp.maximum(lanes * 0.5, finish.starts * 0.4)  # the optimum is easy to find
        return (step < steps) & running.any() & ~settled

    blank = jax.tree.map(lambda x: jnp.zeros((*x.shape, lanes)), unknown)
    field = _enter(blank, starts[:lanes].T, jnp.arange(lanes))
    finish = Finish(starts[0], unknown, jnp.array(lanes, int), jnp.array(0, int))
    return lax.while_loop(unfinished, advance, (jnp.array(0, int), field, jnp.ones(lanes, bool), finish))[3]


def _enter(stale: Local, starts: Array, tickets: Array) -> Field:
    """Every lane at a fresh start. Its first evaluation replaces the `stale` model."""
    unknown, damping = (jnp.full(len(tickets), value, float) for value in (np.inf, _FIRST_DAMPING))
    local = stale._replace(cost=unknown)
    return Field(starts, local, starts, damping, unknown, jnp.zeros(len(tickets), bool), (tickets + 1) % 3)


def choose(condition: Array, ours: Any, theirs: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), ours, theirs)


def _step(course: Course, field: Field) -> tuple[Field, Array]:
    """Evaluate each lane's trial, keep it if it is better, and propose the next. Also: which have converged?"""
    found = jax.vmap(course.evaluate, in_axes=-1, out_axes=-1)(field.trial)
    better = jnp.isfinite(found.cost) & (found.cost < field.local.cost)
    is_new = ~jnp.isfinite(field.local.cost)
    position, local = choose(better, (field.trial, found), (field.position, field.local))
    # A step along a curved valley lands on its wall. A second, from there, often reaches the floor further on.
    correcting = ~better & ~field.correcting & ~is_new & jnp.isfinite(found.cost) & (field.damping < 1e-3)
    failed = ~better & ~correcting
    change = jnp.where(failed, 5.0, jnp.where(is_new | correcting, 1, jnp.where(field.correcting, 0.5, 0.25)))
    damping = jnp.maximum(field.damping * change, _LEAST_DAMPING)
    gait = jnp.where(failed, jnp.where(field.gait == 2, 0, field.gait + 1), field.gait)
    gain = jnp.where(better, field.local.cost - found.cost, 0)

    origin, model = choose(correcting, (field.trial, found), (position, local))
    low, high = course.bounds[..., None]
    held = (origin <= low) & (model.gradient > 0) | (origin >= high) & (model.gradient < 0)
    move = _solve(model, damping * jnp.where(correcting, 10, 1), held)
    promise = -jnp.sum(model.gradient * move, axis=0) / 2
    pace = jnp.where(is_new, promise, jnp.maximum(gain, field.pace * 0.4))

    count = len(course.is_scale)
    theta, relative = origin[:count], move[:count] * jnp.sign(origin[:count])
    logarithmic = ((gait == 2) | (gait == 1) & course.is_scale[:, None]) & (theta != 0)
    stride = _LONGEST_STRIDE * jnp.maximum(1, jnp.abs(log_abs(unit(theta))))
    stretched = jnp.sign(theta) * jnp.maximum(
        abs(theta) * exponential(jnp.clip(relative, -stride, stride)), 1 / LARGEST
    )
    moved = jnp.where(logarithmic, stretched, theta + unit(theta) * move[:count])
    trial = jnp.clip(jnp.concatenate([moved, origin[count:] + move[count:]]), low, high)
    # Heavy damping makes every promise small, so it takes a small one without much damping to finish.
    stalled = ~correcting & ~(promise > course.tolerance * jnp.minimum(1, 1e-3 / damping)) & ~(gain > course.tolerance)
    converged = stalled | (damping > _MOST_DAMPING) | ~jnp.isfinite(local.cost)
    return Field(position, local, trial, damping, pace, correcting, gait), converged


def _solve(local: Local, damping: Array, held: Array) -> Array:
    """Each lane's damped Newton step, by Gauss-Jordan elimination.

    A negative pivot is taken as positive, so that a step goes downhill where the cost curves downwards.
    """
    size = len(local.gradient)
    diagonal = jnp.abs(jnp.stack([local.curvature[k, k] for k in range(size)]))
    free = (diagonal > 0) & (diagonal < jnp.inf) & ~held
    system = jnp.where(free[:, None] & free, local.curvature, 0)
    system = jnp.where(jnp.eye(size, dtype=bool)[..., None], jnp.where(free, diagonal * (1 + damping), 1), system)
    system = jnp.concatenate([system, jnp.where(free, -local.gradient, 0)[:, None]], axis=1)
    for k in range(size):
        row = system[k] / jnp.abs(system[k, k])
        system = jnp.where(jnp.arange(size)[:, None, None] == k, row, system - system[:, k, None] * row)
    return system[:, -1]
