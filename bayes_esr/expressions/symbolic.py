"""Converts trees to SymPy and LaTeX. Importing this module loads SymPy."""

import re
from collections.abc import Mapping

import sympy

from bayes_esr.expressions.operators import ABS, POWER
from bayes_esr.expressions.tree import Call, Constant, Domain, Number, Parameter, Tree, can_be_negative

_CONSTANTS = {"pi": sympy.pi, "e": sympy.E, "golden": sympy.GoldenRatio}
_LATEX_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def to_sympy(tree: Tree, domain: Domain, values: Mapping[str, float] | None = None) -> sympy.Expr:
    """Return the expression in plain symbols. Parameters in `values` are filled in, with all their digits."""
    if isinstance(tree, Number):
        return sympy.Rational(tree.value.numerator, tree.value.denominator)
    if isinstance(tree, Constant):
        return _CONSTANTS.get(tree.name, sympy.Symbol(tree.name) if values is None else sympy.Float(tree.value, 17))
    if isinstance(tree, Parameter) and values and tree.name in values:
        return sympy.Float(values[tree.name], 17)
    if not isinstance(tree, Call):
        return sympy.Symbol(tree.name)
    op, args = tree.operator, [to_sympy(arg, domain, values) for arg in tree.args]
    is_even_power = op is POWER and args[1].is_Integer and args[1].is_even
    if op.absolute and not is_even_power and can_be_negative(tree.args[0], domain):
        args[0] = _absolute(args[0])
    if op is ABS:
        return _absolute(args[0])
    return (op.symbolic or sympy.Function(op.name))(*args)


def _absolute(expression: sympy.Expr) -> sympy.Expr:
    # Plain symbols may be complex to SymPy, which would expand |exp(x)| into real and imaginary parts.
    return sympy.Abs(expression, evaluate=expression.is_number)


def escape_latex(text: str) -> str:
    """Return LaTeX that shows `text` literally."""
    return text.translate(_LATEX_ESCAPES)


def to_latex(expression: sympy.Expr) -> str:
    """Return LaTeX for an expression. A symbol whose name is more than a word is set as text."""
    names = {
        symbol: rf"\text{{{escape_latex(symbol.name)}}}"
        for symbol in expression.free_symbols
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)?", symbol.name)
    }
    return sympy.latex(expression, symbol_names=names)
