"""Starting points that suit the function and the data, in any units.

Each start uses one point of the likelihood's initial guess. Going up the tree, a parameter is drawn on the scale of
the subtree beside it: a term as large as its neighbour, a factor that brings the product near 1, and so on.
Coming down again, the operators' inverses give the value at which any one parameter would put the curve
through that point, and one parameter takes that value.

All functions share one table of random draws, so a fit never depends on what else is in its batch.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_esr.backend.interpreter import read, write
from bayes_esr.backend.programs import END, FIRST, LEFT, MIDDLE, OPERATION, RIGHT, TARGET, Programs
from bayes_esr.expressions import Alphabet, Operator
from bayes_esr.expressions.operators import Role
from bayes_esr.fitting.optimiser import LARGEST

POOL = 128  # starts in one round

# How a draw becomes a parameter: as it is, times the other argument, or as the operator's result.
_AS_IS, _BESIDE, _RESULT = range(3)
_ROLES: tuple[Role, ...] = ("term", "factor", "base", "exponent")  # the order of the distributions in `draw`


class Draws(NamedTuple):
    """Holds the random numbers of one round of starts. The last axis runs over its starts."""

    points: Any  # (variables, starts)
    targets: Any  # NaN for a start that is not put through the data
    plain: Any  # (slots, starts)
    values: Any  # (roles * slots, starts)
    uses: Any  # likewise: _AS_IS, _BESIDE or _RESULT
    signs: Any  # (rows, starts): which root to take of an even function
    shares: Any  # (rows, starts): the left term's part of a sum
    shared_out: Any  # (starts,): whether the target is first shared out among all the parameters
    preference: Any  # (slots, starts): for being the parameter that is solved for
    inherits: Any  # (slots, starts): the factor on the incumbent's value, or 0 for a fresh draw
    pins: Any  # whether inherited values are kept, rather than solved for like any other


def draw(seed: tuple[int, ...], sketch: tuple[np.ndarray, np.ndarray], slots: int, rows: int) -> Draws:
    """Draw the table for one round. `sketch` holds points (n, variables) and a guess of the function's values there."""
    random = np.random.default_rng([*seed, slots])
    shape = (slots, POOL)
    chosen = random.permutation(
        np.argsort(sketch[0][:, 0], kind="stable")[np.linspace(0, len(sketch[1]) - 1, POOL).round().astype(int)]
    )
    points, targets = sketch[0][chosen].T, sketch[1][chosen]
    variable = random.integers(len(points), size=shape)
    x, spread = np.take_along_axis(points, variable, 0), np.ptp(sketch[0], axis=0)[variable]

    def signs(shape: tuple[int, int]) -> np.ndarray:
        return 2.0 * random.integers(2, size=shape) - 1

    def near_one(decades: float) -> np.ndarray:
        return signs(shape) * 10 ** (decades * random.standard_normal(shape))

    def slight() -> np.ndarray:
        """Draw exponents so small that a power acts as a logarithm, on the scale of the data or their inverse."""
        size = np.abs(targets) + (targets == 0)
        return near_one(1) * np.minimum(size, 1 / size).clip(1e-12, 1e-2)

    def mixture(*parts: tuple[float, int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        shares, uses, values = zip(*parts)
        pick = random.choice(len(parts), shape, p=np.divide(shares, sum(shares)))
        return np.choose(pick, values), np.array(uses, np.int32)[pick]

    with np.errstate(over="ignore"):
        roles = [
            mixture(
                (30, _BESIDE, near_one(0.5)),
                (10, _BESIDE, near_one(2)),
                (20, _AS_IS, near_one(0.6)),
                (15, _AS_IS, targets * near_one(0.4)),
                (15, _RESULT, spread * near_one(0.5) / 3),
                (10, _RESULT, near_one(0.6)),
            ),
            mixture(
                (20, _AS_IS, near_one(0.7)),
                (10, _AS_IS, near_one(2.5)),
                (35, _RESULT, near_one(0.7)),
                (15, _RESULT, x * near_one(0.6)),
                (20, _RESULT, targets * near_one(0.5)),
            ),
            mixture(
                (25, _AS_IS, near_one(0.5)),
                (15, _AS_IS, near_one(3)),
                (35, _RESULT, np.exp(near_one(0.6))),
                (5, _RESULT, np.exp(slight())),
                (20, _RESULT, abs(targets * near_one(0.5))),
            ),
            mixture(
                (62, _AS_IS, near_one(0.5)),
                (8, _AS_IS, slight()),
                (20, _RESULT, np.exp(near_one(0.6))),
                (10, _RESULT, abs(targets * near_one(0.5))),
            ),
        ]
    # Given an incumbent, some starts keep part of it, perhaps with another sign, and some lie close around it.
    inherits = (np.arange(POOL) % 4 == 1) * (random.random(shape) < 0.6) * random.choice([1.0, 1.0, -1.0], shape)
    inherits[:, 2::8] = 1 + near_one(0.7)[:, 2::8] / 10
    return Draws(
        points,
        np.where(np.arange(POOL) % 8 == 7, np.nan, targets),
        near_one(0.6),
        np.concatenate([values for values, _ in roles]),
        np.concatenate([uses for _, uses in roles]),
        signs((rows, POOL)),
        0.5 + 0.5 * random.standard_cauchy((rows, POOL)),
        random.random(POOL) < 0.5,
        random.uniform(1, 2, shape),
        inherits,
        np.array(False),
    )


def nearby(draws: Draws, seed: tuple[int, ...]) -> Draws:
    """Return the table for a round in which every start lies close to the incumbent."""
    random, shape = np.random.default_rng(seed), draws.inherits.shape
    factors = 1 + 10 ** random.uniform(-3, -0.5, POOL) * random.standard_normal(shape)
    return draws._replace(targets=np.full(POOL, np.nan), inherits=factors)


def pinned(draws: Draws) -> Draws:
    """Return the table for a round in which every start keeps those of the incumbent's values that are not NaN."""
    return draws._replace(inherits=np.ones_like(draws.inherits), pins=np.array(True))


def make_starts(alphabet: Alphabet, temporaries: int, draws: Draws, program: Programs, incumbent: Array) -> Array:
    """Return starts of shape (POOL, slots). The first is the incumbent, the best fit so far, unless that is NaN."""
    passes = _Passes(alphabet, temporaries, draws, program)
    inherited = incumbent[program.owner, None] * draws.inherits
    is_inherited = _usable(inherited)

    def sweep(turn: Array, slots: Array) -> Array:
        first = turn == 0
        slots, seen = passes.forward(slots, is_inherited | ~first)
        wanted = passes.backward(seen, first)
        merit = jnp.where(_usable(wanted) & ~(is_inherited & draws.pins), draws.preference, 0)
        chosen = jnp.where(first, draws.shared_out & ~is_inherited, merit == merit.max(axis=0))
        return jnp.where(chosen & (merit > 0), wanted, slots)

    slots = lax.fori_loop(0, 2, sweep, jnp.where(is_inherited, inherited, draws.plain))
    starts = slots[jnp.argmax(program.owner == jnp.arange(len(slots))[:, None], axis=1)].T
    return jnp.where(jnp.isfinite(incumbent) & (jnp.arange(POOL) == 0)[:, None], incumbent, starts)


class _Passes:
    """Runs one program forwards and backwards at each start's point."""

    def __init__(self, alphabet: Alphabet, temporaries: int, draws: Draws, program: Programs) -> None:
        self.draws, self.program, self.temporaries = draws, program, temporaries
        self.first_slot = temporaries + len(alphabet.variables)
        self.operators = (*alphabet.operators, None)

    def forward(self, slots: Array, settled: Array) -> tuple[Array, Array]:
        """Evaluate the program, drawing the slots that are not settled. Return the slots and each row's arguments."""

        def execute(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            registers, seen = state
            row = read(self.program.instructions, index)
            args = (
                read(self.program.numbers, index),
                read(registers, row[LEFT]),
                read(registers, row[RIGHT]),
            )
            value, u, v = lax.switch(
                row[OPERATION], [partial(self._forward_step, op) for op in self.operators], row, settled, *args
            )
            registers = write(write(write(registers, v, row[RIGHT]), u, row[LEFT]), value, row[TARGET])
            return registers, write(write(seen, u, 2 * index), v, 2 * index + 1)

        registers = jnp.concatenate([jnp.zeros((self.temporaries, POOL)), self.draws.points, slots])
        seen = jnp.zeros((2 * len(self.program.numbers), POOL))
        registers, seen = lax.fori_loop(0, self.program.length, execute, (registers, seen))
        return registers[self.first_slot :], seen

    def _forward_step(
        self, op: Operator | None, row: Array, settled: Array, number: Array, *args: Array
    ) -> tuple[Array, ...]:
        if op is None:
            return jnp.full_like(args[0], number), *args
        values = list(args)
        for side, role in enumerate(map(_ROLES.index, op.roles[: len(op.inverses)])):
            slot, other = row[(LEFT, RIGHT)[side]] - self.first_slot, values[1 - side]
            level, use = (read(table, role * len(settled) + slot) for table in (self.draws.values, self.draws.uses))
            drawn = jnp.where(
                use == _AS_IS,
                level,
                jnp.where(use == _BESIDE, level * other, op.inverses[side](level, other)),
            )
            values[side] = jnp.where((slot >= 0) & ~read(settled, slot) & _usable(drawn), drawn, values[side])
        return op.apply(*values[: op.arity]), *values

    def backward(self, seen: Array, together: Array) -> Array:
        """Return the value of each slot that would put the curve through the target, or NaN.

        Each does so alone, unless `together`: then a sum shares out its target between its terms, any other
        operator passes it to one argument, and all the values apply at once.
        """

        def execute(countdown: Array, wanted: Array) -> Array:
            index = self.program.length - 1 - countdown
            row = read(self.program.instructions, index)
            branching = together & (row[FIRST] < row[MIDDLE]) & (row[MIDDLE] < row[END])
            args = (read(wanted, row[TARGET]), read(seen, 2 * index), read(seen, 2 * index + 1))
            before = (read(wanted, row[LEFT]), read(wanted, row[RIGHT]))
            choices = (branching, read(self.draws.shares, index), read(self.draws.signs, index))
            left, right = lax.switch(
                row[OPERATION], [partial(_inverse_step, op) for op in self.operators], *choices, args, before
            )
            return write(write(wanted, right, row[RIGHT]), left, row[LEFT])

        wanted = write(jnp.full((self.first_slot + len(self.program.owner), POOL), jnp.nan), self.draws.targets, 0)
        return lax.fori_loop(0, self.program.length, execute, wanted)[self.first_slot :]


def _inverse_step(
    op: Operator | None, branching: Array, share: Array, sign: Array, args: tuple[Array, ...], before: Any
) -> Any:
    """Return what each argument should be for the operator to give the wanted result."""
    wanted, u, v = args
    if op is None:
        return before
    if not op.inverses:
        return jnp.nan * u, jnp.nan * v
    root = sign if op.absolute or op.parity == "even" else 1
    if op.arity == 1:
        return (op.inverses[0](wanted) * root,) * 2
    left, right = op.inverses[0](wanted, v) * root, op.inverses[1](wanted, u)
    if "term" in op.roles:
        together = share * wanted, op.inverses[1](wanted, share * wanted)
    else:
        together = jnp.where(share > 0.5, left, jnp.nan), jnp.where(share > 0.5, jnp.nan, right)
    return jnp.where(branching, together[0], left), jnp.where(branching, together[1], right)


def _usable(values: Array) -> Array:
    return (jnp.abs(values) > 1 / LARGEST) & (jnp.abs(values) < LARGEST)
