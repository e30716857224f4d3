"""Prints a tree as text that `parse` reads back as the same function, with the same number of nodes."""

import re
from fractions import Fraction
from functools import lru_cache

from bayes_esr.expressions.operators import (
    ABS,
    CALL_PRECEDENCE,
    DIVIDE,
    INTEGER_POWER,
    NEGATE,
    POWER,
    POWER_PRECEDENCE,
    SIGN_PRECEDENCE,
    SUM_PRECEDENCE,
)
from bayes_esr.expressions.tree import Call, Domain, Number, Tree, can_be_negative


def to_text(tree: Tree, domain: Domain) -> str:
    """Return the formula, with abs written wherever the argument of pow, sqrt or log can be negative."""
    return _text(tree, domain)[0]


def _text(tree: Tree, domain: Domain) -> tuple[str, int]:
    """Return the text and the precedence of its outermost operator."""
    if isinstance(tree, Number):
        text = _number(tree.value)
        return text, SIGN_PRECEDENCE if text.startswith("-") else CALL_PRECEDENCE
    if not isinstance(tree, Call):
        return _name(tree.name), CALL_PRECEDENCE

    op, args = tree.operator, [_text(arg, domain) for arg in tree.args]
    first = tree.args[0]
    written_abs = first.operator is ABS
    if op.absolute and (written_abs or can_be_negative(first, domain)):
        args[0] = f"abs({args[0][0]})", CALL_PRECEDENCE
    if op is NEGATE:
        return "-" + _bracket(args[0], POWER_PRECEDENCE), SIGN_PRECEDENCE
    if op is POWER or op is INTEGER_POWER:
        return f"{_bracket(args[0], CALL_PRECEDENCE)}**{_bracket(args[1], CALL_PRECEDENCE)}", op.precedence
    if op is DIVIDE and all(re.fullmatch(r"-?\d+", text) for text, _ in args):
        return f"({args[0][0]})/{args[1][0]}", op.precedence  # a plain p/q would read back as one leaf
    if (level := op.precedence) < SIGN_PRECEDENCE:
        sign = f" {op.name} " if level == SUM_PRECEDENCE else op.name
        right = _bracket(args[1], CALL_PRECEDENCE if args[1][0].startswith("-") else level + 1)
        return _bracket(args[0], level) + sign + right, level
    if op.arity == 1 and isinstance(first, Number) and args[0][0].startswith("("):
        return op.name + args[0][0], CALL_PRECEDENCE  # the call's brackets serve the fraction too
    return f"{op.name}({', '.join(text for text, _ in args)})", CALL_PRECEDENCE


@lru_cache(maxsize=256)
def _name(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d]\w*", name) else f"`{name.replace('`', '``')}`"


def _bracket(part: tuple[str, int], level: int) -> str:
    return part[0] if part[1] >= level else f"({part[0]})"


def _number(value: Fraction) -> str:
    """Write small fractions and integers as such, and anything else as a decimal if that is exact."""
    fraction = str(value) if value.denominator == 1 else f"({value})"
    decimal = repr(float(value))
    unwieldy = value.denominator > 8 or len(fraction) > 16
    return decimal if unwieldy and Fraction(decimal) == value else fraction
