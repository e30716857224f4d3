"""One compiled interpreter for every function.

A parameter's slot is read once, so the derivative with respect to it is the product of the operators' slopes
on the way from that leaf to the root. The interpreter carries those products along with the value, and hands
the likelihood the function's Taylor polynomial in the step of the parameters.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from bayes_esr.backend.programs import END, FIRST, LEFT, MIDDLE, OPERATION, RIGHT, TARGET, Programs
from bayes_esr.expressions import Alphabet, Operator
from bayes_esr.expressions.elementary import binary_scale, magnitude
from bayes_esr.likelihoods import Function

read = partial(lax.dynamic_index_in_dim, axis=0, keepdims=False, allow_negative_indices=False)
write = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


def _with_slopes(op: Operator, registers: Array, row: Array, number: Array) -> tuple[Array, Array, Array]:
    value, pull_back = jax.vjp(op.apply, *(read(registers, row[side]) for side in (LEFT, RIGHT)[: op.arity]))
    slopes = pull_back(jnp.ones_like(value))
    return value, slopes[0], slopes[1] if op.arity == 2 else jnp.ones_like(value)


def _with_scaled_slopes(op: Operator, registers: Array, row: Array, number: Array) -> tuple[Array, Array, Array]:
    """Give each slope in units of its argument's and its result's sizes, where it cannot leave float64's range."""
    args = [read(registers, row[side]) for side in (LEFT, RIGHT)[: op.arity]]
    value, pull_back = jax.vjp(op.apply, *args)
    slopes = [slope * binary_scale(arg)[0] for slope, arg in zip(pull_back(binary_scale(value)[1]), args)]
    return value, slopes[0], slopes[1] if op.arity == 2 else jnp.ones_like(value)


def _load(registers: Array, row: Array, number: Array) -> tuple[Array, Array, Array]:
    one = jnp.ones_like(registers[0])
    return number * one, one, one


@jax.custom_jvp
def _vanishing(x: Any) -> Array:
    """Return zero, with the derivatives of `x`. XLA can then drop `x` wherever they are not taken."""
    return jnp.zeros_like(x)


_vanishing.defjvp(lambda primals, tangents: (_vanishing(primals[0]), tangents[0]))


class Interpreter:
    """Evaluates programs in one alphabet.

    Args:
        curved: the polynomial is of second order, not first.
        scaled: keep slopes such as that of inv(u) at 1e200, which is below float64's range by itself. Screening
            goes without, for speed.
    """

    def __init__(self, alphabet: Alphabet, temporaries: int, curved: bool, scaled: bool = True) -> None:
        self.alphabet, self.temporaries, self.curved, self.scaled = alphabet, temporaries, curved, scaled
        branch = _with_scaled_slopes if scaled else _with_slopes
        self._branches: list[Callable[..., Any]] = [*(partial(branch, op) for op in alphabet.operators), _load]

    def function(
        self,
        program: Programs,
        theta: Array,
        step: Array,
        units: Any = 1.0,
        at_rest: bool = True,
        basis: Array | None = None,
    ) -> Function:
        """Return the program with parameters theta + step * units, to first (or second) order in `step`.

        `at_rest` promises that the step is zero, and is there only to be differentiated by. With a `basis`,
        `step` is along its columns. Their slopes are then combined at each point, before any sum over the points can
        lose what cancels between them.
        """
        vectors = (
            list(theta),
            list(step if basis is None else jnp.sum(basis * step, axis=1)),
            list(jnp.broadcast_to(units, theta.shape)),
        )
        slots, steps, sizes = ([lax.select_n(owner, *vector) for owner in program.owner] for vector in vectors)
        weights = [size * binary_scale(slot)[1] for size, slot in zip(sizes, slots)] if self.scaled else sizes

        def apply(*columns: Array) -> Array:
            # The product makes a JAX array of any NumPy one that a user's vmap holds, which custom_jvp needs.
            leaves = (
                *(column * 1 for column in columns),
                *(jnp.broadcast_to(slot, columns[0].shape) for slot in slots),
            )
            value, *terms = self._terms(())(program, leaves)
            # The units come first: the slope by a parameter of 1e-200 would overflow in any other product.
            slopes, moves = [term * weight for term, weight in zip(terms, weights)], steps
            if basis is not None:
                rows = jnp.stack([lax.select_n(owner, *basis) for owner in program.owner])
                rows = rows.reshape(*rows.shape, *(1,) * value.ndim)
                slopes, moves = list(jnp.sum(rows * jnp.stack(slopes)[:, None], axis=0)), list(step)
            change = sum((slope * move for slope, move in zip(slopes, moves)), jnp.zeros_like(value))
            if self.curved and slots:
                relative, move = jnp.stack(sizes) / magnitude(jnp.stack(slots)), jnp.stack(steps)
                second = terms[-1] * jnp.repeat(relative, len(slots)) * jnp.tile(jnp.stack(weights), len(slots))
                change += jnp.sum(second * jnp.outer(move, move).ravel(), axis=-1) / 2
            return value + (_vanishing(change) if at_rest else change)

        return Function(apply, self.alphabet.variables, has_parameters=bool(slots))

    def _terms(self, varied: tuple[int, ...]) -> Callable[..., tuple[Array, ...]]:
        """Return the polynomial's coefficients, differentiated once by each variable of `varied`.

        They are the value, the slope by each slot and, if `curved`, all second derivatives along one more axis.
        Those are per relative change of their first slot, or a parameter of 1e200 would make them underflow.

        The rule for derivatives by the variables is spelled out since a loop of unknown length has no
        reverse mode, and likelihoods may use jax.grad.
        """

        @custom_vmap
        def flat(program: Programs, leaves: tuple[Array, ...]) -> tuple[Array, ...]:
            return self._coefficients(varied, program, leaves)

        @flat.def_vmap
        def batch(size: int, batched: Any, program: Programs, leaves: tuple[Array, ...]) -> Any:
            if any(jax.tree.leaves(batched[0])):
                axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
                terms = jax.vmap(partial(self._coefficients, varied), axes)(program, leaves)
            else:
                # Starts share a program, so they join the points in one long vector, which XLA vectorises.
                wide = [x if b else jnp.broadcast_to(x, (size, *x.shape)) for x, b in zip(leaves, batched[1])]
                terms = flat(program, tuple(wide))
            return terms, (True,) * len(terms)

        terms = jax.custom_jvp(lambda program, leaves: flat(program, leaves))

        def rule(primals: Any, tangents: Any) -> Any:
            values = terms(*primals)
            total = [jnp.zeros_like(value) for value in values]
            for index, tangent in enumerate(tangents[1][: len(self.alphabet.variables)]):
                if not isinstance(tangent, SymbolicZero):
                    slopes = self._terms((*varied, index))(*primals)
                    total = [a + (b.T * tangent.T).T for a, b in zip(total, slopes)]
            return values, tuple(total)

        terms.defjvp(rule, symbolic_zeros=True)
        return terms

    def _coefficients(self, varied: tuple[int, ...], program: Programs, leaves: tuple[Array, ...]) -> tuple[Array, ...]:
        variables, shape = len(self.alphabet.variables), leaves[0].shape
        stacked = jnp.stack(leaves).reshape(len(leaves), -1)

        def along(index: Any) -> Array:
            return jnp.broadcast_to((jnp.arange(len(leaves)) == index).astype(float)[:, None], stacked.shape)

        def run(stacked: Array, varied: tuple[int, ...] = varied) -> tuple[Array, Array]:
            if not varied:
                return self._run(program, stacked)
            return jax.jvp(partial(run, varied=varied[1:]), (stacked,), (along(varied[0]),))[1]

        if self.curved and len(leaves) > variables:
            each = jax.vmap(
                lambda slot: jax.jvp(run, (stacked,), (along(slot) * magnitude(stacked),)), out_axes=(None, 0)
            )
            (value, slopes), (_, second) = each(jnp.arange(variables, len(leaves)))
            terms = [*slopes.reshape(-1, *shape), second.reshape(-1, stacked.shape[1]).T.reshape(*shape, -1)]
        else:
            value, slopes = run(stacked)
            terms = list(slopes.reshape(len(slopes), *shape))
        # A slope that is not finite where the value is, as that of sqrt(a*x) at x = 0, is 0 times infinity.
        # A value that has overflowed is undefined, or a likelihood could take it for a real one, as in 1/f.
        value = jnp.where(jnp.isinf(value), jnp.nan, value)
        return value.reshape(shape), *(jnp.where(jnp.isfinite(term), term, 0) for term in terms)

    def _run(self, program: Programs, leaves: Array) -> tuple[Array, Array]:
        """Return the value, shape (points,), and its derivative by each slot, shape (slots, points), perhaps scaled."""
        slot = jnp.arange(len(leaves) - len(self.alphabet.variables))[:, None]

        def execute(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            registers, slopes = state
            row = read(program.instructions, index)
            value, left, right = lax.switch(
                row[OPERATION], self._branches, registers, row, read(program.numbers, index)
            )
            factor = jnp.where((slot < row[FIRST]) | (slot >= row[END]), 1, jnp.where(slot < row[MIDDLE], left, right))
            return write(registers, value, row[TARGET]), slopes * factor

        registers = jnp.concatenate([jnp.zeros((self.temporaries, leaves.shape[1])), leaves])
        is_used = slot < read(program.instructions, program.length - 1)[END]
        slopes = jnp.broadcast_to(is_used.astype(float), (len(slot), leaves.shape[1]))
        registers, slopes = lax.fori_loop(0, program.length, execute, (registers, slopes))
        return registers[0], slopes * binary_scale(registers[0])[0] if self.scaled else slopes
