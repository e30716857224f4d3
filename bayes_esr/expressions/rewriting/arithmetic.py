"""The arithmetic that all rules share: negatives, reciprocals, and sums and products as flat lists."""

from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from bayes_esr.expressions.operators import ADD, DIVIDE, EXP, INVERSE, MULTIPLY, NEGATE, SUBTRACT, Operator
from bayes_esr.expressions.tree import Call, Number, Tree, complexity

ZERO, ONE = Number(Fraction(0)), Number(Fraction(1))


class Group(NamedTuple):
    """Sums or products, which obey the same laws. `inverse` undoes `direct`, and `identity` changes nothing."""

    direct: Operator
    inverse: Operator
    identity: Number

    def operands(self, tree: Tree, sign: int = 1) -> list[tuple[Tree, int]]:
        """Flatten a sum into terms, or a product into factors, each with -1 if it is subtracted or divided by."""
        op = tree.operator
        if op is self.direct or op is self.inverse:
            u, v = tree.args
            return self.operands(u, sign) + self.operands(v, sign if op is self.direct else -sign)
        return self.operands(tree.args[0], -sign) if op is INVERSE and self is PRODUCTS else [(tree, sign)]

    def chain(self, operands: Iterable[tuple[Tree, int]]) -> Tree:
        """Join operands from left to right, each by `inverse` if its sign is negative. The first is taken as it is."""
        (tree, _), *rest = operands
        for operand, sign in rest:
            tree = Call(self.direct if sign > 0 else self.inverse, (tree, operand))
        return tree


SUMS, PRODUCTS = Group(ADD, SUBTRACT, ZERO), Group(MULTIPLY, DIVIDE, ONE)


def group_of(op: Operator | None) -> Group | None:
    """Return the group of + - * or /, and None for any other operator."""
    return SUMS if op is ADD or op is SUBTRACT else PRODUCTS if op is MULTIPLY or op is DIVIDE else None


def negative(tree: Tree) -> Tree:
    """Return -tree, with no further node where the sign can go inside."""
    op, args = tree.operator, tree.args
    if isinstance(tree, Number):
        return Number(-tree.value)
    if op is NEGATE:
        return args[0]
    if op is SUBTRACT:
        return Call(SUBTRACT, args[::-1])
    if op is INVERSE:
        return Call(DIVIDE, (negative(ONE), args[0]))
    if op is MULTIPLY or op is DIVIDE:
        options = Call(op, (negative(args[0]), args[1])), Call(op, (args[0], negative(args[1])))
        if complexity(best := min(options, key=complexity)) <= complexity(tree):
            return best
    return Call(NEGATE, (tree,))


def reciprocal(tree: Tree) -> Tree:
    """Return 1/tree, with no further node where that can be helped."""
    op, args = tree.operator, tree.args
    if isinstance(tree, Number) and tree.value:
        return Number(1 / tree.value)
    if op is INVERSE:
        return args[0]
    if op is DIVIDE:
        return Call(DIVIDE, args[::-1])
    if op is not None and (op.is_power or op is EXP) and isinstance(args[-1], Number):
        return Call(op, (*args[:-1], negative(args[-1])))
    return Call(INVERSE, (tree,))
