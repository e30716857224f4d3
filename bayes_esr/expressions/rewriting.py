"""Small rewrites that keep a tree's value and need no SymPy."""

from collections.abc import Mapping
from fractions import Fraction

from bayes_esr.expressions import Call, Domain, Number, Tree
from bayes_esr.expressions.operators import ADD, DIVIDE, INTEGER_POWER, INVERSE, MULTIPLY, NEGATE, POWER, SUBTRACT
from bayes_esr.expressions.tree import can_be_negative, complexity, is_constant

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
