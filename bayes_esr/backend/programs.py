"""Trees as data for the interpreter: rows of instructions for a small register machine."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayes_esr.expressions import Alphabet, Call, Parameter, Tree, Variable, evaluate, parameter_names
from bayes_esr.expressions.operators import ADD, DIVIDE, MULTIPLY, NEGATE, POWER
from bayes_esr.expressions.tokens import FIRST_VARIABLE, NUMBER, PAD, PARAMETER
from bayes_esr.expressions.tree import is_constant

# The columns of an instruction. Registers are the temporaries, then the variables, then the slots: one for
# each occurrence of a parameter. The left argument holds slots FIRST to MIDDLE - 1, the right the rest to END - 1.
OPERATION, LEFT, RIGHT, TARGET, FIRST, MIDDLE, END = range(7)


class Programs(NamedTuple):
    """A batch of programs or, without the leading axis, one. The result is left in register 0."""

    instructions: Any  # (programs, rows, 7). One operation past the last operator loads the row's number.
    numbers: Any  # (programs, rows)
    length: Any  # (programs,)
    owner: Any  # (programs, slots): the parameter that each slot holds
    is_scale: Any  # (programs, slots): whether that parameter acts as a factor, by parameter


class Shape(NamedTuple):
    """The sizes for which a kernel is compiled."""

    slots: int
    rows: int = 14
    temporaries: int = 4


class Source(NamedTuple):
    """Trees as postfix codes. `numbers` and `owner` may be None, if there are no numbers or repeats."""

    codes: np.ndarray
    numbers: np.ndarray | None = None  # by position in `codes`
    owner: np.ndarray | None = None  # likewise

    def take(self, index: np.ndarray) -> "Source":
        return Source(self.codes[index], *(None if part is None else part[index] for part in self[1:]))

    def slots(self) -> np.ndarray:
        return np.count_nonzero(self.codes == PARAMETER, axis=1)

    def logarithmic(self, alphabet: Alphabet) -> np.ndarray:
        """Flag, by slot, the parameters that are the base of a power or the argument of a logarithm."""
        codes, rows = self.codes, np.arange(len(self.codes))
        takes_log = np.array([False] * alphabet.first_operator + [op.logarithmic for op in alphabet.operators])
        slots = np.where(codes == PARAMETER, np.cumsum(codes == PARAMETER, axis=1, dtype=np.int8), 0)  # from 1
        flags = np.zeros((len(codes), 1 + int(slots.max(initial=0))), bool)
        stack, height = np.zeros((len(codes), codes.shape[1] + 1), np.int8), np.zeros(len(codes), int)
        for code, slot in zip(codes.T, slots.T):
            height -= alphabet.arities[code]
            flags[rows, stack[rows, height]] |= takes_log[code]
            stack[rows, height] = slot
            height += code != PAD
        return flags[:, 1:]

    def parameters(self) -> np.ndarray:
        if self.owner is None:
            return self.slots()
        return np.where(self.codes == PARAMETER, self.owner + 1, 0).max(axis=1)


def to_source(trees: Sequence[Tree], alphabet: Alphabet) -> Source:
    """Encode the trees. Subtrees without a variable or a parameter become single numbers."""

    def emit(tree: Tree, names: tuple[str, ...], out: list[tuple[int, float, int]]) -> list[tuple[int, float, int]]:
        if isinstance(tree, Parameter):
            out.append((PARAMETER, 0, names.index(tree.name)))
        elif isinstance(tree, Variable):
            out.append((alphabet.codes[tree.name], 0, 0))
        elif not isinstance(tree, Call) or is_constant(tree):
            out.append((NUMBER, float(evaluate(tree, {})), 0))
        else:
            for arg in tree.args:
                emit(arg, names, out)
            if tree.operator is NEGATE:
                out.append((NUMBER, -1, 0))
            out.append((alphabet.codes[(MULTIPLY if tree.operator is NEGATE else tree.operator).name], 0, 0))
        return out

    rows = [emit(tree, parameter_names(tree), []) for tree in trees]
    table = np.zeros((len(rows), max(map(len, rows), default=1), 3))
    for target, row in zip(table, rows):
        target[: len(row)] = row
    return Source(table[..., 0].astype(np.int8), table[..., 1], table[..., 2].astype(np.int8))


def size_factors(source: Source, alphabet: Alphabet) -> np.ndarray:
    """Return for each tree the factor by which it outgrows the standard rows and temporaries: 1, 4 or 32."""
    codes, standard = source.codes, Shape(0)
    rows = np.count_nonzero((codes >= alphabet.first_operator) | (codes == NUMBER), axis=1)
    # Only a number, or an operator on plain leaves, takes a fresh temporary.
    is_leaf = (codes != NUMBER) & (codes < alphabet.first_operator)
    before, earlier = np.roll(is_leaf, 1, axis=1), np.roll(is_leaf, 2, axis=1)
    arity = alphabet.arities[codes]
    depth = np.count_nonzero((codes == NUMBER) | before & ((arity == 1) | (arity == 2) & earlier), axis=1)
    deep = np.flatnonzero(depth > standard.temporaries)
    if len(deep):
        wide = Shape(int(source.slots().max()), codes.shape[1] + 1, codes.shape[1])
        depth[deep] = assemble(source.take(deep), alphabet, wide).instructions[..., TARGET].max(axis=1) + 1
    growth = np.maximum(rows / standard.rows, depth / standard.temporaries)
    return np.select([growth <= 1, growth <= 4], [1, 4], 32)


def assemble(source: Source, alphabet: Alphabet, shape: Shape) -> Programs:
    """Allocate registers by running every tree's postfix codes against a stack, all trees at once."""
    codes = source.codes.astype(int)
    count, width = codes.shape
    first_slot = shape.temporaries + len(alphabet.variables)
    instructions, numbers = np.zeros((count, shape.rows, 7), np.int32), np.zeros((count, shape.rows))
    owner = np.tile(np.arange(shape.slots, dtype=np.int32), (count, 1))
    stack, first = np.zeros((2, count, width), np.int32)  # each operand's register, and its first slot
    height, busy, slots, length = np.zeros((4, count), np.int32)
    for position, code in enumerate(codes.T):
        arity = alphabet.arities[code]
        place = height - arity
        register = np.where(code == PARAMETER, first_slot + slots, shape.temporaries + code - FIRST_VARIABLE)
        i = np.flatnonzero((code != PAD) & (arity == 0))
        first[i, place[i]] = slots[i]
        i = np.flatnonzero(code == PARAMETER)
        if source.owner is not None:
            owner[i, slots[i]] = source.owner[i, position]
        slots[i] += 1

        i = np.flatnonzero((arity > 0) | (code == NUMBER))
        top = (height[i] - 1).clip(min=0)
        left, right, two = stack[i, place[i]], stack[i, top], arity[i] == 2
        busy[i] -= (arity[i] > 0) * (left < shape.temporaries).astype(int) + two * (right < shape.temporaries)
        operation = np.where(code[i] == NUMBER, len(alphabet.operators), code[i] - alphabet.first_operator)
        middle = np.where(two, first[i, top], slots[i])
        instructions[i, length[i]] = np.stack(
            [operation, left, right, busy[i], first[i, place[i]], middle, slots[i]], 1
        )
        if source.numbers is not None:
            numbers[i, length[i]] = source.numbers[i, position]
        register[i] = busy[i]
        busy[i] += 1
        length[i] += 1

        i = np.flatnonzero(code != PAD)
        stack[i, place[i]] = register[i]
        height[i] = place[i] + 1

    i = np.flatnonzero(length == 0)  # a lone leaf reaches register 0 as leaf + 0
    instructions[i, 0, OPERATION] = len(alphabet.operators)
    instructions[i, 1, OPERATION] = alphabet.codes[ADD.name] - alphabet.first_operator
    instructions[i, 1, LEFT], instructions[i, 1, MIDDLE], instructions[i, 1, END] = (
        stack[i, 0],
        slots[i],
        slots[i],
    )
    length[i] = 2
    return Programs(
        instructions, numbers, length, owner, _scales(instructions[:, : length.max()], owner, alphabet, first_slot)
    )


def _scales(instructions: np.ndarray, owner: np.ndarray, alphabet: Alphabet, first_slot: int) -> np.ndarray:
    """Flag bases of powers, and factors outside exponents, which are best stepped in their logarithms."""
    row = {column: instructions[:, :, column, None] for column in range(7)}
    slot = np.arange(owner.shape[1])
    power, *products = (row[OPERATION] == alphabet.operators.index(op) for op in (POWER, MULTIPLY, DIVIDE))
    on_left, on_right = (row[side] == first_slot + slot for side in (LEFT, RIGHT))
    in_exponent = (power & (row[MIDDLE] <= slot) & (slot < row[END])).any(axis=1)
    is_factor = ((products[0] | products[1]) & (on_left | on_right)).any(axis=1)
    by_slot = (power & on_left).any(axis=1) | is_factor & ~in_exponent
    return (by_slot[:, :, None] & (owner[:, :, None] == slot)).any(axis=1)
