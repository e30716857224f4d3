"""Levenberg-Marquardt from many starts at once.

A fixed number of lanes advance together, each on one start. A lane that has converged, or whose recent decrease
shows that it will not reach the best cost so far, gives way to the next start in the queue.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_esr.expressions.elementary import exponential, log_abs, magnitude
from bayes_esr.fitting.objective import QuadraticModel

LARGEST = 1e306  # the greatest size of a parameter, or of its reciprocal
_FIRST_DAMPING = 1e-2
_LEAST_DAMPING, _MOST_DAMPING = 1e-15, 1e7
_LONGEST_STRIDE = 12.0  # e-folds of a parameter in one step, and more for one that is already far from 1
_ROUNDING = 3e-15  # of a slope, relative to the greatest
_PATIENCE = 6.0  # steps at its recent decrease within which a lane must reach the leader


class Problem(NamedTuple):
    """What all the lanes of one function share."""

    evaluate: Callable[[Array], QuadraticModel]
    is_scale: Array  # by parameter
    bounds: Array  # (2, dimensions)
    tolerance: float  # in nats


class State(NamedTuple):
    """The lanes. They are the last axis of every array, along which XLA vectorises."""

    position: Array
    local: QuadraticModel
    trial: Array  # the position to evaluate next
    damping: Array
    decrease: Array  # the recent gain in one step
    correcting: Array  # the trial is a second step, from a first that went uphill
    parametrisation: Array  # which parameters step in their logarithms: 0 none, 1 the scales, 2 all


class Solution(NamedTuple):
    position: Array
    local: QuadraticModel
    starts: Array  # how many were tried
    agreeing: Array  # how many of them ended level with the leader
    decrease: Array  # the leader's recent gain in one step if the steps ran out before it converged, and otherwise 0


def multistart(problem: Problem, starts: Array, lanes: int, steps: Array) -> Solution:
    """Return the best of `starts`, shape (starts, dimensions), after at most `steps` evaluations in each lane."""
    size, bits = starts.shape[1], 1 << jnp.arange(lanes)
    unknown = QuadraticModel(jnp.array(jnp.inf), jnp.zeros(size), jnp.zeros((size, size)))

    def advance(carry: tuple[Array, State, Array, Solution]) -> tuple[Array, State, Array, Solution]:
        step, state, running, solution = carry
        state, converged = _step(problem, state)
        cost = state.local.cost
        leader = jax.tree.map(lambda x: x[..., jnp.argmin(cost)], (state.position, state.local))
        position, local = choose(leader[1].cost < solution.local.cost, leader, (solution.position, solution.local))
        behind = cost - local.cost
        level = behind < 0.02
        done = running & (converged | ~(behind <= _PATIENCE * state.decrease + problem.tolerance))
        agreeing = jnp.where(local.cost < solution.local.cost - 0.02, 0, solution.agreeing) + jnp.sum(done & level)
        tickets = solution.starts + lax.population_count(jnp.sum(done * bits) & (bits - 1))  # the next in the queue
        fresh = done & (tickets < len(starts))
        state = choose(fresh, _enter(state.local, starts[jnp.minimum(tickets, len(starts) - 1)].T, tickets), state)
        decrease = jnp.where(done, 0, state.decrease)[jnp.argmin(cost)]
        solution = Solution(position, local, solution.starts + jnp.sum(fresh), agreeing, decrease)
        return step + 1, state, running & ~done | fresh, solution

    def unfinished(carry: tuple[Array, State, Array, Solution]) -> Array:
        step, _, running, solution = carry
        settled = solution.agreeing >= jnp.maximum(lanes * 0.5, solution.starts * 0.4)  # the optimum is easy to find
        return (step < steps) & running.any() & ~settled

    blank = jax.tree.map(lambda x: jnp.zeros((*x.shape, lanes)), unknown)
    state = _enter(blank, starts[:lanes].T, jnp.arange(lanes))
    solution = Solution(starts[0], unknown, jnp.array(lanes, int), jnp.array(0, int), jnp.zeros(()))
    return lax.while_loop(unfinished, advance, (jnp.array(0, int), state, jnp.ones(lanes, bool), solution))[3]


def _enter(stale: QuadraticModel, starts: Array, tickets: Array) -> State:
    """Put every lane at a fresh start. Its first evaluation replaces the `stale` model."""
    unknown, damping = (jnp.full(len(tickets), value, float) for value in (np.inf, _FIRST_DAMPING))
    local = stale._replace(cost=unknown)
    return State(starts, local, starts, damping, unknown, jnp.zeros(len(tickets), bool), (tickets + 1) % 3)


def choose(condition: Array, ours: Any, theirs: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), ours, theirs)


def _step(problem: Problem, state: State) -> tuple[State, Array]:
    """Evaluate each lane's trial, keep it if it is better, and propose the next. Also: which have converged?"""
    found = jax.vmap(problem.evaluate, in_axes=-1, out_axes=-1)(state.trial)
    better = jnp.isfinite(found.cost) & (found.cost < state.local.cost)
    is_new = ~jnp.isfinite(state.local.cost)
    position, local = choose(better, (state.trial, found), (state.position, state.local))
    # A step along a curved valley lands on its wall. A second, from there, often reaches the floor further on.
    correcting = ~better & ~state.correcting & ~is_new & jnp.isfinite(found.cost) & (state.damping < 1e-3)
    failed = ~better & ~correcting
    change = jnp.where(failed, 5.0, jnp.where(is_new | correcting, 1, jnp.where(state.correcting, 0.5, 0.25)))
    damping = jnp.maximum(state.damping * change, _LEAST_DAMPING)
    parametrisation = jnp.where(
        failed, jnp.where(state.parametrisation == 2, 0, state.parametrisation + 1), state.parametrisation
    )
    gain = jnp.where(better, state.local.cost - found.cost, 0)

    origin, model = choose(correcting, (state.trial, found), (position, local))
    low, high = problem.bounds[..., None]
    held = (origin <= low) & (model.gradient > 0) | (origin >= high) & (model.gradient < 0)
    move = _solve(model, damping * jnp.where(correcting, 10, 1), held)
    predicted = -jnp.sum(model.gradient * move, axis=0) / 2
    decrease = jnp.where(is_new, predicted, jnp.maximum(gain, state.decrease * 0.4))

    count = len(problem.is_scale)
    theta, relative = origin[:count], move[:count] * jnp.sign(origin[:count])
    logarithmic = ((parametrisation == 2) | (parametrisation == 1) & problem.is_scale[:, None]) & (theta != 0)
    stride = _LONGEST_STRIDE * jnp.maximum(1, jnp.abs(log_abs(magnitude(theta))))
    stretched = jnp.sign(theta) * jnp.maximum(
        abs(theta) * exponential(jnp.clip(relative, -stride, stride)), 1 / LARGEST
    )
    moved = jnp.where(logarithmic, stretched, theta + magnitude(theta) * move[:count])
    trial = jnp.clip(jnp.concatenate([moved, origin[count:] + move[count:]]), low, high)
    # Heavy damping makes every predicted reduction small, so it takes a small one without much damping to finish.
    stalled = (
        ~correcting & ~(predicted > problem.tolerance * jnp.minimum(1, 1e-3 / damping)) & ~(gain > problem.tolerance)
    )
    converged = stalled | (damping > _MOST_DAMPING) | ~jnp.isfinite(local.cost)
    return State(position, local, trial, damping, decrease, correcting, parametrisation), converged


def _solve(local: QuadraticModel, damping: Array, held: Array) -> Array:
    """Solve (H + damping * diag(H)) step = -gradient in each lane, by Gauss-Jordan elimination.

    A negative pivot is taken as positive, so that a step goes downhill where the cost curves downwards.
    """
    size = len(local.gradient)
    diagonal = jnp.abs(jnp.stack([local.curvature[k, k] for k in range(size)]))
    # A parameter that the likelihood ignores has a curvature of rounding error, and would otherwise drift without
    # bound.
    is_finite = diagonal < jnp.inf
    free = is_finite & (diagonal > _ROUNDING**2 * jnp.max(jnp.where(is_finite, diagonal, 0), axis=0)) & ~held
    system = jnp.where(free[:, None] & free, local.curvature, 0)
    system = jnp.where(jnp.eye(size, dtype=bool)[..., None], jnp.where(free, diagonal * (1 + damping), 1), system)
    system = jnp.concatenate([system, jnp.where(free, -local.gradient, 0)[:, None]], axis=1)
    for k in range(size):
        row = system[k] / jnp.abs(system[k, k])
        system = jnp.where(jnp.arange(size)[:, None, None] == k, row, system - system[:, k, None] * row)
    return system[:, -1]
