"""Rules that express one operator by others, to respell a formula as a search with given operators would hold it."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache, partial

from bayes_esr import limits
from bayes_esr.expressions.operators import CUBE, DIVIDE, EXP, INVERSE, NEGATE, POWER, RECIPES, SQRT, SQUARE
from bayes_esr.expressions.parsing import parse
from bayes_esr.expressions.rewriting.arithmetic import ONE, PRODUCTS, group_of
from bayes_esr.expressions.rewriting.engine import replaced, rewrite
from bayes_esr.expressions.tree import Call, Constant, Number, Parameter, Tree, Variable, complexity

# A search holds no numbers, so it writes these powers with an operator of their own where it has one.
_NAMED_POWERS = {Fraction(op.degree or 1): op for op in (SQUARE, CUBE, SQRT, INVERSE)}
_MOST_NODES = 10 * limits.MAX_FORMULA_NODES  # recipes that repeat their argument grow exponentially when nested


def in_operators(tree: Tree, symbols: frozenset[str]) -> Tree:
    """Return the same family of curves in the operators `symbols`. An operator that they cannot express stays.

    A subtree without a variable becomes one parameter, as it is in the library.
    """
    rules = [partial(rule, symbols=symbols) for rule in (_without_number, _by_recipe)]
    return rewrite(tree, rules, whole=lambda node: Parameter("a0") if node.args and not node.varies else None)


def _without_number(call: Call, symbols: frozenset[str]) -> Tree | None:
    """Shorten 1/u, e**u, u**2 and the like, and drop a minus that a coefficient can absorb."""
    op, first, last = call.operator, call.args[0], call.args[-1]
    if op is NEGATE and _has_coefficient(first):
        return first
    if op is DIVIDE and first == ONE and INVERSE.symbol in symbols:
        return Call(INVERSE, (last,))
    if op.is_power and isinstance(first, Constant) and first.name == "e" and EXP.symbol in symbols:
        return Call(EXP, (last,))
    if op.is_power and isinstance(last, Number):
        if POWER.symbol not in symbols:
            return _chained_power(first, last.value, symbols)
        if (named := _NAMED_POWERS.get(last.value)) and named.symbol in symbols:
            return Call(named, (first,))
    return None


def _has_coefficient(tree: Tree) -> bool:
    if isinstance(tree, Call):
        return group_of(tree.operator) is PRODUCTS and any(map(_has_coefficient, tree.args))
    return not isinstance(tree, Variable)


def _chained_power(base: Tree, exponent: Fraction, symbols: frozenset[str]) -> Tree | None:
    """Write a power as a chain of named ones: u**-1.5 is inv(sqrt(cube(u)))."""
    if exponent == 1:
        return base
    divides = (exponent.numerator % 2 == 0, exponent.numerator % 3 == 0, exponent.denominator % 2 == 0, exponent < 0)
    for (factor, op), fits in zip(_NAMED_POWERS.items(), divides):
        if fits and exponent and abs(exponent.numerator) * exponent.denominator <= 12:
            inner = _by_recipe(Call(op, (base,)), symbols)
            return inner and _chained_power(inner, exponent / factor, symbols)
    return None


def _by_recipe(call: Call, symbols: frozenset[str], barred: frozenset[str] = frozenset()) -> Tree | None:
    """Put the call's own operator in terms of `symbols`. The recipes of those `barred` are already being expanded."""
    op = call.operator
    name = op.name if op is NEGATE else op.symbol
    if name in symbols:
        return call
    recipe = None if name in barred else _shortest(tuple(op.recipes or RECIPES.get(name, ())), symbols, barred | {name})
    if recipe is None:
        return None
    tree = replaced(recipe, {Variable("u"): call.args[0], Variable("v"): call.args[-1]})
    return tree if complexity(tree) <= _MOST_NODES else None


@cache
def _shortest(recipes: tuple[str, ...], symbols: frozenset[str], barred: frozenset[str]) -> Tree | None:
    """Return the shortest of the recipes that can be spelled entirely in `symbols`."""

    def spelled(tree: Tree) -> Tree | None:
        if not isinstance(tree, Call):
            return tree
        args = _found([spelled(arg) for arg in tree.args])
        return _by_recipe(Call(tree.operator, args), symbols, barred) if len(args) == len(tree.args) else None

    return min(_found([spelled(parse(text, "uv")) for text in recipes]), key=complexity, default=None)


def _found(trees: Sequence[Tree | None]) -> tuple[Tree, ...]:
    return tuple(tree for tree in trees if tree is not None)
