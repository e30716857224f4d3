"""Small rewrites that keep a tree's value and need no SymPy."""

from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache, reduce

import numpy as np

from bayes_esr.expressions import Call, Domain, Number, Tree
from bayes_esr.expressions.operators import (
    ADD,
    DIVIDE,
    INTEGER_POWER,
    INVERSE,
    MULTIPLY,
    NEGATE,
    POWER,
    SUBTRACT,
    Operator,
)
from bayes_esr.expressions.tree import Parameter, Variable, can_be_negative, complexity, evaluate, is_constant, nodes

ZERO, ONE = Number(Fraction(0)), Number(Fraction(1))


def negative(tree: Tree) -> Tree:
    """-tree, with no further node where the sign can go inside."""
    if isinstance(tree, Number):
        return Number(-tree.value)
    if isinstance(tree, Call):
        if tree.operator is NEGATE:
            return tree.args[0]
        if tree.operator is SUBTRACT:
            return Call(SUBTRACT, tree.args[::-1])
        if tree.operator is INVERSE:
            return Call(DIVIDE, (negative(ONE), tree.args[0]))
        if tree.operator is MULTIPLY or tree.operator is DIVIDE:
            u, v = tree.args
            options = [Call(tree.operator, args) for args in ((negative(u), v), (u, negative(v)))]
            if complexity(best := min(options, key=complexity)) <= complexity(tree):
                return best
    return Call(NEGATE, (tree,))


def reciprocal(tree: Tree) -> Tree:
    """1/tree, with no further node where that can be helped."""
    if isinstance(tree, Number) and tree.value:
        return Number(1 / tree.value)
    if isinstance(tree, Call):
        if tree.operator is INVERSE:
            return tree.args[0]
        if tree.operator is DIVIDE:
            return Call(DIVIDE, tree.args[::-1])
        if (tree.operator.symbol == "pow" or tree.operator.name == "exp") and isinstance(tree.args[-1], Number):
            return Call(tree.operator, (*tree.args[:-1], negative(tree.args[-1])))
    return Call(INVERSE, (tree,))


def replaced(tree: Tree, replacements: Mapping[Tree, Tree]) -> Tree:
    """The tree with whole subtrees replaced."""
    if tree in replacements:
        return replacements[tree]
    return (
        Call(tree.operator, tuple(replaced(arg, replacements) for arg in tree.args)) if isinstance(tree, Call) else tree
    )


def tidy(tree: Tree, domain: Domain) -> Tree:
    """Drops idle zeros and ones, and lets an operator take up its constant's sign or reciprocal."""
    if not isinstance(tree, Call) or is_constant(tree):
        return tree
    op, args = tree.operator, tuple(tidy(arg, domain) for arg in tree.args)
    if op.commutative and is_constant(args[0]) and _shorter(Call(op, args[::-1]), domain) is not None:
        args = args[::-1]
    return _shorter(Call(op, args), domain) or Call(op, args)


def _shorter(call: Call, domain: Domain) -> Tree | None:
    """A better spelling of an operator whose right argument is a constant."""
    op, u, v = call.operator, call.args[0], call.args[-1]
    if op.arity != 2 or not is_constant(v):
        return None
    if op is ADD or op is SUBTRACT:
        if v == ZERO:
            return u
        if complexity(negative(v)) < complexity(v):
            return Call(ADD if op is SUBTRACT else SUBTRACT, (u, negative(v)))
    elif op is MULTIPLY or op is DIVIDE:
        if v == ONE:
            return u
        if v == ZERO and op is MULTIPLY:
            return ZERO
        is_unit_fraction = op is DIVIDE and isinstance(v, Number) and abs(v.value.numerator) == 1
        if is_unit_fraction or complexity(reciprocal(v)) < complexity(v):
            return Call(MULTIPLY, (reciprocal(v), u)) if op is DIVIDE else Call(DIVIDE, (u, reciprocal(v)))
    elif op is POWER and isinstance(v, Number) and v.value.denominator == 1:
        if v.value % 2 and can_be_negative(u, domain):
            return None
        # Here |u|**n is the ordinary power, which is how its text reads back.
        return u if v == ONE else Call(INTEGER_POWER, (u, v))
    return None


def with_numbers(tree: Tree, points: Mapping[str, np.ndarray]) -> list[Tree]:
    """Return other spellings of a tree that has no numbers: x/x is 1, and then x*x*x is x**3 and x + x is 2*x.

    A subtree without parameters counts as a number if it has one simple value at all these `points`.
    """
    if sum(type(node) is Variable for node in nodes(tree)) < 2:
        return []
    folded = _folded(tree, points)
    return [each for each in dict.fromkeys([folded, _collected(folded)]) if each != tree]


def _folded(tree: Tree, points: Mapping[str, np.ndarray]) -> Tree:
    kinds = [type(node) for node in nodes(tree)]
    if not isinstance(tree, Call) or kinds.count(Variable) < 2:
        return tree
    if Parameter not in kinds:
        values = evaluate(tree, points)
        first = float(values[0])
        if abs(first) < 1e6 and abs(values[-1] - first) < 1e-12 and np.abs(values - first).max() < 1e-12:
            number = Fraction(first).limit_denominator(64)
            if abs(number - first) < 1e-12:
                return Number(number)
    return Call(tree.operator, tuple([_folded(arg, points) for arg in tree.args]))


def _operands(tree: Tree, direct: Operator, inverse: Operator, sign: int, found: Counter[Tree]) -> Counter[Tree]:
    """Count the terms of a sum or the factors of a product, negatively where they are subtracted or divided by."""
    if isinstance(tree, Call) and (tree.operator is direct or tree.operator is inverse):
        _operands(tree.args[0], direct, inverse, sign, found)
        return _operands(tree.args[1], direct, inverse, sign if tree.operator is direct else -sign, found)
    if isinstance(tree, Call) and tree.operator is INVERSE and direct is MULTIPLY:
        return _operands(tree.args[0], direct, inverse, -sign, found)
    found[_collected(tree)] += sign
    return found


@lru_cache(maxsize=4096)  # the rows of a search share most of their subtrees
def _collected(tree: Tree) -> Tree:
    if not isinstance(tree, Call):
        return tree
    is_sum = tree.operator is ADD or tree.operator is SUBTRACT
    if is_sum or tree.operator is MULTIPLY or tree.operator is DIVIDE or tree.operator is INVERSE:
        direct, inverse = (ADD, SUBTRACT) if is_sum else (MULTIPLY, DIVIDE)
        counts = _operands(tree, direct, inverse, 1, Counter())
        if all(counts.values()) and max(map(abs, counts.values())) > 1:

            def repeated(operand: Tree, count: int) -> Tree:
                args = (Number(Fraction(count)), operand)
                return operand if count == 1 else Call(MULTIPLY, args) if is_sum else Call(INTEGER_POWER, args[::-1])

            first, *rest = counts.items()
            return reduce(
                lambda u, v: Call(direct if v[1] > 0 else inverse, (u, repeated(v[0], abs(v[1])))),
                rest,
                repeated(*first),
            )
    return Call(tree.operator, tuple([_collected(arg) for arg in tree.args]))
