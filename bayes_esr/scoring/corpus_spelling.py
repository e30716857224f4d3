"""Respells a corpus's formulas as a search with given operators would hold them."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache

from bayes_esr import limits
from bayes_esr.expressions import Call, Constant, Number, Parameter, Tree, Variable, complexity, nodes, parse
from bayes_esr.expressions.operators import DIVIDE, MULTIPLY, NEGATE, OPERATORS
from bayes_esr.expressions.tree import map_leaves

# Each operator in terms of others, for a search that lacks it. The shortest that can be spelled is used.
_RECIPES = {
    "+": ("u - (-1)*v",),
    "-": ("u + (-1)*v",),
    "*": ("u/inv(v)",),
    "/": ("u*inv(v)",),
    NEGATE.name: ("(-1)*u", "0 - u"),
    "pow": ("exp(v*log(u))",),
    "inv": ("1/u", "u**-1"),
    "sqrt": ("u**0.5",),
    "square": ("u**2", "u*u"),
    "cube": ("u**3", "u*square(u)"),
    "exp": ("e**u",),
    "log": ("log10(u)/a0",),
    "log10": ("log(u)/a0",),
    "sin": ("cos(u - a0)",),
    "cos": ("sin(u + a0)",),
    "tanh": ("1 - 2/(exp(2*u) + 1)",),
    "abs": ("pow(u, 1)", "sqrt(square(u))"),
    "tan": ("sin(u)/cos(u)",),
    "sinh": ("(exp(u) - exp((-1)*u))/2",),
    "cosh": ("(exp(u) + exp((-1)*u))/2",),
}
# A search holds no numbers, so it writes these powers with an operator of their own where it has one.
_NAMED_POWERS = {Fraction(2): "square", Fraction(3): "cube", Fraction(1, 2): "sqrt", Fraction(-1): "inv"}
_MOST_NODES = 10 * limits.MAX_FORMULA_NODES  # recipes that repeat their argument grow exponentially when nested


def rewrite(tree: Tree, symbols: frozenset[str]) -> Tree:
    """The same family of curves in the operators `symbols`. An operator that they cannot express stays.

    A subtree without a variable becomes one parameter, as it is in the library.
    """
    if not isinstance(tree, Call):
        return tree
    if not any(isinstance(node, Variable) for node in nodes(tree)):
        return Parameter("a0")
    call = Call(tree.operator, tuple(rewrite(arg, symbols) for arg in tree.args))
    return _without_number(call, symbols) or _expressed(call, symbols) or call


def _without_number(call: Call, symbols: frozenset[str]) -> Tree | None:
    """The shorter spellings of 1/u, e**u, u**2 and the like, and of a minus that a coefficient can absorb."""
    op, first, last = call.operator, call.args[0], call.args[-1]
    if op is NEGATE and _has_coefficient(first):
        return first
    if op is DIVIDE and first == Number(Fraction(1)) and "inv" in symbols:
        return Call(OPERATORS["inv"], (last,))
    if op.symbol == "pow" and isinstance(first, Constant) and first.name == "e" and "exp" in symbols:
        return Call(OPERATORS["exp"], (last,))
    if op.symbol == "pow" and isinstance(last, Number):
        if "pow" not in symbols:
            return _chained_power(first, last.value, symbols)
        if _NAMED_POWERS.get(last.value) in symbols:
            return Call(OPERATORS[_NAMED_POWERS[last.value]], (first,))
    return None


def _has_coefficient(tree: Tree) -> bool:
    if isinstance(tree, Call):
        return tree.operator in (MULTIPLY, DIVIDE) and any(map(_has_coefficient, tree.args))
    return not isinstance(tree, Variable)


def _chained_power(base: Tree, exponent: Fraction, symbols: frozenset[str]) -> Tree | None:
    """A power as a chain of named ones: u**-1.5 is inv(sqrt(cube(u)))."""
    if exponent == 1:
        return base
    divides = (exponent.numerator % 2 == 0, exponent.numerator % 3 == 0, exponent.denominator % 2 == 0, exponent < 0)
    for (factor, name), fits in zip(_NAMED_POWERS.items(), divides):
        if fits and exponent and abs(exponent.numerator) * exponent.denominator <= 12:
            inner = _expressed(Call(OPERATORS[name], (base,)), symbols)
            return inner and _chained_power(inner, exponent / factor, symbols)
    return None


def _expressed(call: Call, symbols: frozenset[str], open_: frozenset[str] = frozenset()) -> Tree | None:
    """The call with its own operator put in terms of `symbols`, by recipes other than those in `open_`."""
    name = call.operator.name if call.operator is NEGATE else call.operator.symbol
    if name in symbols:
        return call
    recipe = None if name in open_ else _recipe(name, symbols, open_ | {name})
    if recipe is None:
        return None
    arguments = dict(zip("uv", (call.args[0], call.args[-1])))
    tree = map_leaves(recipe, lambda leaf: arguments[leaf.name] if isinstance(leaf, Variable) else leaf)
    return tree if complexity(tree) <= _MOST_NODES else None


@cache
def _recipe(name: str, symbols: frozenset[str], open_: frozenset[str]) -> Tree | None:
    def spelled(tree: Tree) -> Tree | None:
        if not isinstance(tree, Call):
            return tree
        args = _found([spelled(arg) for arg in tree.args])
        return _expressed(Call(tree.operator, args), symbols, open_) if len(args) == len(tree.args) else None

    return min(_found([spelled(parse(text, "uv")) for text in _RECIPES.get(name, ())]), key=complexity, default=None)


def _found(trees: Sequence[Tree | None]) -> tuple[Tree, ...]:
    return tuple(tree for tree in trees if tree is not None)
