"""The three compiled steps of a fit, each over a batch of programs: starts, multistart optimisation, and the polish."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_esr.backend import compiling
from bayes_esr.backend.interpreter import Interpreter, read, write
from bayes_esr.backend.programs import Programs
from bayes_esr.expressions import Alphabet
from bayes_esr.expressions.elementary import magnitude
from bayes_esr.fitting.objective import Objective, QuadraticModel
from bayes_esr.fitting.optimiser import LARGEST, Problem, Solution, multistart
from bayes_esr.fitting.starts import Draws, make_starts
from bayes_esr.likelihoods import Function

_MULTISTART_TOLERANCE = 2e-3  # nats
_POLISH_TOLERANCE = 1e-10


class Polished(NamedTuple):
    """An optimum. Its curvatures are per step along each column of `basis`, and per unit of a nuisance's coordinate."""

    position: Any  # the parameters, then the coordinates of all the nuisances
    cost: Any  # -log L
    hessian: Any  # its exact Hessian
    gauss_newton: Any  # the Gauss-Newton matrix, without the profiled nuisances; singular if a parameter is redundant
    basis: Any  # columns of relative changes in the parameters; the identity unless the fit was preconditioned
    decrease: Any  # as in `Solution`
    penalty: Any  # -log of the parameters' prior, if one was given
    penalty_curvature: Any  # by parameter


class Preconditioner(NamedTuple):
    """The coordinates z in which a polish works: the parameters are ``sizes * (origin + matrix @ z)``."""

    sizes: Any
    origin: Any
    matrix: Any

    def parameters(self, z: Array) -> Array:
        return self.sizes * (self.origin + jnp.sum(self.matrix * z, axis=1))

    def basis(self, z: Array) -> Array:
        """Return the relative changes of the parameters for a relative change of each coordinate, as columns."""
        return self.matrix * magnitude(z) * (self.sizes / magnitude(self.parameters(z)))[:, None]

    def function(self, interpreter: Interpreter, program: Programs, z: Array, step: Array, _: Array) -> Function:
        theta = self.parameters(z)
        return interpreter.function(program, theta, step, magnitude(theta), basis=self.basis(z))


def over_batch(one: Callable[..., Any], count: Array, *batched: Any) -> Any:
    """Apply `one` to the first `count` programs. A CPU takes them in turn, so that it runs only the branches taken."""
    if compiling.in_lockstep():
        return jax.vmap(one)(*batched)
    size = len(jax.tree.leaves(batched)[0])
    traced = compiling.opened(one, *jax.tree.map(lambda x: read(x, 0), batched))

    def fill(index: Array, outputs: Any) -> Any:
        result = traced(traced.arrays, *(read(x, index) for x in jax.tree.leaves(batched)))
        return jax.tree.map(lambda whole, part: write(whole, part, index), outputs, result)

    return lax.fori_loop(0, count, fill, jax.tree.map(lambda x: jnp.zeros((size, *x.shape), x.dtype), traced.outputs))


def starts_kernel(
    alphabet: Alphabet, temporaries: int, count: Array, draws: Draws, programs: Programs, incumbents: Array
) -> Array:
    """Draw the starts of one round, in an array of shape (programs, starts, slots)."""
    return over_batch(partial(make_starts, alphabet, temporaries, draws), count, programs, incumbents)


def _bounds(objective: Objective, low: Array, high: Array) -> Array:
    return jnp.concatenate([jnp.stack([low, high]), objective.bounds], axis=1)


def multistart_kernel(
    objective: Objective,
    interpreter: Interpreter,
    lanes: int,
    count: Array,
    steps: Array,
    programs: Programs,
    starts: Array,
) -> Solution:
    """Find each program's best optimum from `starts`, of shape (programs, starts, slots + free nuisances)."""

    def one(program: Programs, starts: Array) -> Solution:
        evaluate = partial(objective.gauss_newton, partial(interpreter.function, program))
        if not starts.shape[1]:
            return Solution(starts[0], evaluate(starts[0]), jnp.array(1), jnp.array(1), jnp.zeros(()))
        largest = jnp.full(len(program.owner), LARGEST)
        problem = Problem(evaluate, program.is_scale, _bounds(objective, -largest, largest), _MULTISTART_TOLERANCE)
        return multistart(problem, starts, lanes, steps)

    return over_batch(one, count, programs, starts)


class Penalty(NamedTuple):
    """A prior for each parameter divided by its width."""

    log_prob: Callable[[Array], Array]
    low: float = -np.inf
    high: float = np.inf


def _standard_normal(z: Array) -> Array:
    return -(z**2 + np.log(2 * np.pi)) / 2


NORMAL_PENALTY = Penalty(_standard_normal)


def polish_kernel(
    objective: Objective,
    interpreter: Interpreter,
    penalty: Penalty,
    count: Array,
    steps: Array,
    programs: Programs,
    starts: Array,
    widths: Array,
    preconditioners: Preconditioner,
) -> Polished:
    """Descend from one start each to the optimum of L, or of L times the prior where `widths` are finite.

    The starts are in the preconditioners' coordinates, which must be the parameters themselves under a prior.
    """
    curved = Interpreter(interpreter.alphabet, interpreter.temporaries, curved=True)

    def one(program: Programs, start: Array, widths: Array, preconditioner: Preconditioner) -> Polished:
        slots, has_prior = len(widths), jnp.isfinite(widths)

        def penalise(position: Array) -> tuple[Array, Array, Array]:
            """Return -log prior, with its slope and curvature by each parameter."""
            theta, width = position[:slots], jnp.where(has_prior, widths, 1)

            def slope(theta_: Array) -> tuple[Array, Array]:
                return jax.jvp(lambda t: jnp.log(width) - penalty.log_prob(t / width), (theta_,), (magnitude(theta),))

            (cost, gradient), (_, curvature) = jax.jvp(slope, (theta,), (magnitude(theta),))
            cost, gradient, curvature = (jnp.where(has_prior, part, 0) for part in (cost, gradient, curvature))
            return jnp.sum(cost), gradient, curvature

        def evaluate(position: Array) -> QuadraticModel:
            local = objective.gauss_newton(partial(preconditioner.function, interpreter, program), position)
            cost, *by_parameter = penalise(position)
            gradient, curvature = (jnp.pad(part, (0, len(position) - slots)) for part in by_parameter)
            return QuadraticModel(
                local.cost + cost, local.gradient + gradient, local.curvature + jnp.diag(jnp.abs(curvature))
            )

        low = jnp.where(has_prior, jnp.maximum(penalty.low * widths, -LARGEST), -LARGEST)
        high = jnp.where(has_prior, jnp.minimum(penalty.high * widths, LARGEST), LARGEST)
        problem = Problem(evaluate, program.is_scale, _bounds(objective, low, high), _POLISH_TOLERANCE)
        solution = multistart(problem, start[None], 1, steps)
        position, local = objective.exact(partial(preconditioner.function, curved, program), solution.position)
        cost, _, curvature = penalise(position)
        # Where a second derivative is not finite, Gauss-Newton's stands for it. Unknown, it would cost nothing.
        spare = jnp.pad(solution.local.curvature[:slots, :slots], (0, len(position) - slots))
        hessian = jnp.where(jnp.isfinite(local.curvature), local.curvature, spare)
        z, coordinates = position[:slots], position[slots:]
        position, basis = jnp.concatenate([preconditioner.parameters(z), coordinates]), preconditioner.basis(z)
        gauss_newton = solution.local.curvature
        return Polished(position, local.cost, hessian, gauss_newton, basis, solution.decrease, cost, curvature)

    return over_batch(one, count, programs, starts, widths, preconditioners)
