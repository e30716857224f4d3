"""Rewrites trees without SymPy: one engine, the arithmetic that its rules share, and three sets of rules."""

from bayes_esr.expressions.rewriting.arithmetic import ONE, PRODUCTS, SUMS, ZERO, negative, reciprocal
from bayes_esr.expressions.rewriting.engine import replaced, rewrite
from bayes_esr.expressions.rewriting.expressing import in_operators
from bayes_esr.expressions.rewriting.numbers import tidy, with_numbers

__all__ = [
    "ONE",
    "PRODUCTS",
    "SUMS",
    "ZERO",
    "in_operators",
    "negative",
    "reciprocal",
    "replaced",
    "rewrite",
    "tidy",
    "with_numbers",
]
