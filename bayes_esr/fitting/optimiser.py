"""Levenberg-Marquardt on many starts at once, as a race.

A fixed number of lanes advance together. A lane that has converged, or that at its present pace will not
catch the leader, gives way to the next start in the queue.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayes_esr.fitting.objective import Local, unit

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


class Lane(NamedTuple):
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
    size = starts.shape[1]
    unknown = Local(jnp.array(jnp.inf), jnp.zeros(size), jnp.zeros((size, size)))

    def enter(start: Array, ticket: Array) -> Lane:
        return Lane(
            start,
            unknown,
            start,
            jnp.array(_FIRST_DAMPING),
            jnp.array(jnp.inf),
            jnp.array(False),
            (ticket + 1) % 3,
        )

    def advance(state: tuple[Array, Lane, Array, Finish]) -> tuple[Array, Lane, Array, Finish]:
        step, field, running, finish = state
        field, converged = jax.vmap(lambda lane: _step(course, lane))(field)
        cost = field.local.cost
        leader = jax.tree.map(lambda x: x[jnp.argmin(cost)], (field.position, field.local))
        position, local = choose(leader[1].cost < finish.local.cost, leader, (finish.position, finish.local))
        behind = cost - local.cost
        level = behind < 0.02
        done = running & (converged | ~(behind <= _PATIENCE * field.pace + course.tolerance))
        agreeing = jnp.where(local.cost < finish.local.cost - 0.02, 0, finish.agreeing) + jnp.sum(done & level)
        tickets = finish.starts + jnp.sum(jnp.tril(jnp.broadcast_to(done, (lanes, lanes)), -1), axis=1)
        fresh = done & (tickets < len(starts))
        entrants = jax.vmap(enter)(starts[jnp.minimum(tickets, len(starts) - 1)], tickets)
        field = jax.vmap(choose)(fresh, entrants, field)
        return (
            step + 1,
            field,
            running & ~done | fresh,
            Finish(position, local, finish.starts + jnp.sum(fresh), agreeing),
        )

    def unfinished(state: tuple[Array, Lane, Array, Finish]) -> Array:
        step, _, running, finish = state
        settled = finish.agreeing >= jnp.maximum(lanes * 0.5, finish.starts * 0.4)  # the optimum is easy to find
        return (step < steps) & running.any() & ~settled

    field = jax.vmap(enter)(starts[:lanes], jnp.arange(lanes))
    finish = Finish(starts[0], unknown, jnp.array(lanes, int), jnp.array(0, int))
    return lax.while_loop(unfinished, advance, (jnp.array(0, int), field, jnp.ones(lanes, bool), finish))[3]


def choose(condition: Array, ours: Any, theirs: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), ours, theirs)


def _step(course: Course, lane: Lane) -> tuple[Lane, Array]:
    """Evaluate the lane's trial, keep it if it is better, and propose the next. Also: has it converged?"""
    found = course.evaluate(lane.trial)
    better = jnp.isfinite(found.cost) & (found.cost < lane.local.cost)
    is_new = ~jnp.isfinite(lane.local.cost)
    position, local = choose(better, (lane.trial, found), (lane.position, lane.local))
    # A step along a curved valley lands on its wall. A second, from there, often reaches the floor further on.
    correcting = ~better & ~lane.correcting & ~is_new & jnp.isfinite(found.cost) & (lane.damping < 1e-3)
    failed = ~better & ~correcting
    change = jnp.where(failed, 5.0, jnp.where(is_new | correcting, 1, jnp.where(lane.correcting, 0.5, 0.25)))
    damping = jnp.maximum(lane.damping * change, _LEAST_DAMPING)
    gait = jnp.where(failed, (lane.gait + 1) % 3, lane.gait)
    gain = jnp.where(better, lane.local.cost - found.cost, 0)

    origin, model = choose(correcting, (lane.trial, found), (position, local))
    low, high = course.bounds
    held = (origin <= low) & (model.gradient > 0) | (origin >= high) & (model.gradient < 0)
    move = _solve(model, damping * jnp.where(correcting, 10, 1), held)
    promise = -jnp.sum(model.gradient * move) / 2
    pace = jnp.where(is_new, promise, jnp.maximum(gain, lane.pace * 0.4))

    count = len(course.is_scale)
    theta, relative = origin[:count], move[:count] * jnp.sign(origin[:count])
    logarithmic = ((gait == 2) | (gait == 1) & course.is_scale) & (theta != 0)
    stride = _LONGEST_STRIDE * jnp.maximum(1, jnp.abs(jnp.log(unit(theta))))
    stretched = theta * jnp.exp(jnp.clip(relative, -stride, stride))
    moved = jnp.where(logarithmic, stretched, theta + unit(theta) * move[:count])
    trial = jnp.clip(jnp.concatenate([moved, origin[count:] + move[count:]]), low, high)
    # Heavy damping makes every promise small, so it takes a small one without much damping to finish.
    stalled = ~correcting & ~(promise > course.tolerance * jnp.minimum(1, 1e-3 / damping)) & ~(gain > course.tolerance)
    converged = stalled | (damping > _MOST_DAMPING) | ~jnp.isfinite(local.cost)
    return Lane(position, local, trial, damping, pace, correcting, gait), converged


def _solve(local: Local, damping: Array, held: Array) -> Array:
    """The damped Newton step, by Gauss-Jordan elimination.

    A negative pivot is taken as positive, so that a step goes downhill where the cost curves downwards.
    """
    size = len(local.gradient)
    diagonal = jnp.abs(jnp.stack([local.curvature[k, k] for k in range(size)]))
    free = (diagonal > 0) & (diagonal < jnp.inf) & ~held
    system = jnp.where(free[:, None] & free, local.curvature, 0)
    system = jnp.where(jnp.eye(size, dtype=bool), jnp.where(free, diagonal * (1 + damping), 1), system)
    system = jnp.concatenate([system, jnp.where(free, -local.gradient, 0)[:, None]], axis=1)
    for k in range(size):
        row = system[k] / jnp.abs(system[k, k])
        system = jnp.where(jnp.arange(size)[:, None] == k, row, system - system[:, k, None] * row)
    return system[:, -1]
