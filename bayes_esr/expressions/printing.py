"""Tree to text that `parse` reads back as the same function, with the same number of nodes."""

import re
from fractions import Fraction
from functools import lru_cache

from bayes_esr.expressions.operators import DIVIDE, INTEGER_POWER, NEGATE, OPERATORS, POWER
from bayes_esr.expressions.tree import Call, Domain, Number, Tree, can_be_negative

_SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(5)
_INFIX = {"+": (" + ", _SUM), "-": (" - ", _SUM), "*": ("*", _PRODUCT), "/": ("/", _PRODUCT)}


def to_text(tree: Tree, domain: Domain) -> str:
    """The formula, with abs written wherever the argument of pow, sqrt or log can be negative."""
    return _text(tree, domain)[0]


def _text(tree: Tree, domain: Domain) -> tuple[str, int]:
    """The text, and how tightly it binds."""
    if isinstance(tree, Number):
        text = _number(tree.value)
        return text, _SIGN if text.startswith("-") else _ATOM
    if not isinstance(tree, Call):
        return _name(tree.name), _ATOM

    op, args = tree.operator, [_text(arg, domain) for arg in tree.args]
    first = tree.args[0]
    written_abs = isinstance(first, Call) and first.operator is OPERATORS["abs"]
    if op.absolute and (written_abs or can_be_negative(first, domain)):
        args[0] = f"abs({args[0][0]})", _ATOM
    if op is NEGATE:
        return "-" + _bracket(args[0], _POWER), _SIGN
    if op is POWER or op is INTEGER_POWER:
        return f"{_bracket(args[0], _ATOM)}**{_bracket(args[1], _ATOM)}", _POWER
    if op is DIVIDE and all(re.fullmatch(r"-?\d+", text) for text, _ in args):
        return f"({args[0][0]})/{args[1][0]}", _PRODUCT  # a plain p/q would read back as one leaf
    if op.name in _INFIX:
        sign, level = _INFIX[op.name]
        right = _bracket(args[1], _ATOM if args[1][0].startswith("-") else level + 1)
        return _bracket(args[0], level) + sign + right, level
    if op.arity == 1 and isinstance(first, Number) and args[0][0].startswith("("):
        return op.name + args[0][0], _ATOM  # the call's brackets serve the fraction too
    return f"{op.name}({', '.join(text for text, _ in args)})", _ATOM


@lru_cache(maxsize=256)
def _name(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d]\w*", name) else f"`{name.replace('`', '``')}`"


def _bracket(part: tuple[str, int], level: int) -> str:
    return part[0] if part[1] >= level else f"({part[0]})"


def _number(value: Fraction) -> str:
    """Small fractions and integers as such, and anything else as a decimal if that is exact."""
    fraction = str(value) if value.denominator == 1 else f"({value})"
    decimal = repr(float(value))
    unwieldy = value.denominator > 8 or len(fraction) > 16
    return decimal if unwieldy and Fraction(decimal) == value else fraction
