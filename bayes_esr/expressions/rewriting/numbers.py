"""Rules for exact numbers and signs. Each keeps a tree's value for the same values of its parameters."""

from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

import numpy as np

from bayes_esr.expressions.operators import ADD, DIVIDE, INTEGER_POWER, INVERSE, MULTIPLY, POWER, SUBTRACT
from bayes_esr.expressions.rewriting.arithmetic import ONE, PRODUCTS, SUMS, ZERO, group_of, negative, reciprocal
from bayes_esr.expressions.rewriting.engine import rewrite
from bayes_esr.expressions.tree import (
    Call,
    Domain,
    Number,
    Parameter,
    Tree,
    Variable,
    can_be_negative,
    complexity,
    evaluate,
    is_constant,
    nodes,
)


def tidy(tree: Tree, domain: Domain) -> Tree:
    """Drop idle zeros and ones, and let each operator take up its constant's sign or reciprocal."""

    def constant_first(call: Call) -> Tree | None:
        is_candidate = call.operator.commutative and is_constant(call.args[0])
        return _constant_last(Call(call.operator, call.args[::-1]), domain) if is_candidate else None

    rules = (constant_first, lambda call: _constant_last(call, domain))
    return rewrite(tree, rules, whole=lambda node: node if is_constant(node) else None)


def _constant_last(call: Call, domain: Domain) -> Tree | None:
    """Return a better spelling of an operator whose right argument is a constant."""
    op, u, v, group = call.operator, call.args[0], call.args[-1], group_of(call.operator)
    if op.arity != 2 or not is_constant(v):
        return None
    if group and v == group.identity:
        return u
    if group is SUMS and complexity(negative(v)) < complexity(v):
        return Call(ADD if op is SUBTRACT else SUBTRACT, (u, negative(v)))
    if group is PRODUCTS:
        if v == ZERO and op is MULTIPLY:
            return ZERO
        is_unit_fraction = op is DIVIDE and isinstance(v, Number) and abs(v.value.numerator) == 1
        if is_unit_fraction or complexity(reciprocal(v)) < complexity(v):
            return Call(MULTIPLY, (reciprocal(v), u)) if op is DIVIDE else Call(DIVIDE, (u, reciprocal(v)))
    if op is POWER and isinstance(v, Number) and v.value.denominator == 1:
        if v.value % 2 and can_be_negative(u, domain):
            return None
        # Here |u|**n is the ordinary power, which is how its text reads back.
        return u if v == ONE else Call(INTEGER_POWER, (u, v))
    return None


def with_numbers(tree: Tree, points: Mapping[str, np.ndarray]) -> list[Tree]:
    """Return other spellings of a tree that has no numbers: x/x is 1, and then x*x*x is x**3 and x + x is 2*x.

    A subtree without parameters counts as a number if it has one simple value at all these `points`.
    """

    def as_number(node: Tree) -> Tree | None:
        if type(node) is not Call or (kinds := list(map(type, nodes(node)))).count(Variable) < 2:
            return node
        return None if Parameter in kinds else _simple_value(evaluate(node, points))

    if list(map(type, nodes(tree))).count(Variable) < 2:
        return []
    folded = rewrite(tree, (), as_number)
    return [each for each in dict.fromkeys([folded, _collected(folded)]) if each is not tree and each != tree]


def _simple_value(values: np.ndarray) -> Number | None:
    """Return the simple fraction that all the values equal, if there is one."""
    first = float(values[0])
    if abs(first) < 1e6 and abs(values[-1] - first) < 1e-12 and np.abs(values - first).max() < 1e-12:
        number = _nearest_fraction(first)
        return Number(number) if abs(float(number) - first) < 1e-12 else None
    return None


@lru_cache(maxsize=256)
def _nearest_fraction(value: float) -> Fraction:
    return Fraction(value).limit_denominator(64)


def _collected(tree: Tree) -> Tree:
    return rewrite(tree, (), _repeats_as_numbers)


def _repeats_as_numbers(tree: Tree) -> Tree | None:
    """Write the repeated terms of a whole sum as multiples, or the repeated factors of a product as powers."""
    group = PRODUCTS if tree.operator is INVERSE else group_of(tree.operator)
    if group is None:
        return None
    counts: dict[Tree, int] = {}
    for operand, sign in group.operands(tree):
        collected = _collected(operand) if operand.args else operand
        counts[collected] = counts.get(collected, 0) + sign
    if not all(counts.values()) or max(map(abs, counts.values())) < 2:
        return None

    def repeated(operand: Tree, count: int) -> Tree:
        args = (Number(Fraction(count)), operand)
        return operand if count == 1 else Call(MULTIPLY, args) if group is SUMS else Call(INTEGER_POWER, args[::-1])

    first, *rest = counts.items()
    return group.chain([(repeated(*first), 1), *((repeated(operand, abs(count)), count) for operand, count in rest)])
