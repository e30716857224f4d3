"""Shortens a fitted formula with SymPy. Importing this module loads SymPy."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import sympy

from bayes_esr.constants.forms import ROUNDING, forms_for
from bayes_esr.expressions import (
    CONSTANTS,
    OPERATORS,
    Call,
    Constant,
    Number,
    Parameter,
    Tree,
    Variable,
    complexity,
    evaluate,
    nodes,
    parameter_names,
)
from bayes_esr.expressions.operators import ABS, INTEGER_POWER, MULTIPLY, POWER, SQRT
from bayes_esr.expressions.rewriting import ONE, PRODUCTS, SUMS, negative, reciprocal, tidy
from bayes_esr.expressions.symbolic import to_sympy
from bayes_esr.fitting.optimum import curves
from bayes_esr.machine import double_precision
from bayes_esr.scoring import Analysis, Candidate

_MOST_EXPANDED = 6  # the highest power of a sum that is multiplied out


class _Unwritable(Exception):
    """SymPy's answer holds something for which there is no operator."""


def simplified(row: Candidate, analysis: Analysis) -> Candidate:
    """Return the row in the cheapest spelling that SymPy finds. Its parameters keep their values."""
    names, best = parameter_names(row.tree), row
    with double_precision():  # a user's own operator is written in JAX
        curve = curves(row.tree, row.theta, analysis.fitter)
        for tree in _spellings(row.tree, analysis):
            cost = analysis.function_prior.tree_cost(tree)
            occurrences = [sum(isinstance(node, Parameter) for node in nodes(each)) for each in (tree, row.tree)]
            same_parameters = set(parameter_names(tree)) == set(names) and occurrences[0] <= occurrences[1]
            if cost < best.function_cost - 1e-9 and same_parameters:
                order = [names.index(name) for name in parameter_names(tree)]
                drawn = curves(tree, row.theta[order], analysis.fitter)
                if np.allclose(drawn, curve, 1e-12, 1e-14 * np.median(np.abs(curve))):
                    spread: dict[str, Any] = {
                        "errors": row.errors[order],
                        "axes": row.axes[:, order],
                        "covariance": row.covariance[np.ix_(order, order)],
                    }
                    score = row.score + cost - row.function_cost
                    best = replace(row, tree=tree, theta=row.theta[order], function_cost=cost, score=score, **spread)
    return best


def _spellings(tree: Tree, analysis: Analysis) -> Iterator[Tree]:
    """Yield the results of a few quick SymPy rewrites, since its general `simplify` can take minutes."""
    domain = analysis.domain
    leaves = {leaf.name: leaf for leaf in nodes(tree) if isinstance(leaf, Variable | Parameter | Constant)}
    positive = set(domain.names) - domain.signed
    symbols = {sympy.Symbol(n): sympy.Symbol(n, **{"positive" if n in positive else "real": True}) for n in leaves}
    powers = [node.args[1] for node in nodes(tree) if isinstance(node, Call) and node.operator.is_power]
    if any(isinstance(power, Number) and abs(power.value) > _MOST_EXPANDED for power in powers):
        return
    plain = to_sympy(tree, domain).xreplace(symbols)
    expanded = sympy.expand(plain)
    forms = [plain, sympy.powsimp(plain), sympy.together(plain), expanded, sympy.factor_terms(sympy.powsimp(expanded))]
    for expression in dict.fromkeys(forms):
        for repeat in (False, True):
            try:
                yield tidy(_Writer(leaves, analysis, repeat).tree(expression), domain)
            except _Unwritable:
                break


class _Writer:
    """Converts SymPy to a tree. With `repeat`, a variable's square is written x*x, which needs no further symbol."""

    def __init__(self, leaves: dict[str, Variable | Parameter | Constant], analysis: Analysis, repeat: bool) -> None:
        self.leaves, self.repeat, self.forms = leaves, repeat, forms_for(analysis.constants)
        self.operators = OPERATORS | {op.name: op for op in analysis.operators} | {"Abs": ABS}

    def tree(self, expression: sympy.Expr) -> Tree:
        if isinstance(expression, sympy.Rational):
            return Number(Fraction(expression.p, expression.q))
        tree = self._literal(expression)
        if expression.is_number and 0 < abs(value := float(evaluate(tree, {}))) < np.inf:
            # SymPy writes 1/sqrt(2*pi) as sqrt(2)/(2*sqrt(pi)).
            match = next(self.forms.matches(value, ROUNDING), None)
            return min([tree, match.tree], key=complexity) if match else tree
        return tree

    def _literal(self, expression: sympy.Expr) -> Tree:
        named = {sympy.pi: "pi", sympy.E: "e", sympy.GoldenRatio: "golden"}
        if expression in named:
            return Constant(named[expression], CONSTANTS[named[expression]])
        if isinstance(expression, sympy.Symbol):
            return self.leaves[expression.name]
        if isinstance(expression, sympy.Add):
            first, *rest = sorted(expression.as_ordered_terms(), key=lambda term: term.could_extract_minus_sign())
            return SUMS.chain([(self.tree(first), 1), *map(self._term, rest)])
        if isinstance(expression, sympy.Mul):
            return self._product(expression)
        if isinstance(expression, sympy.Pow):
            return self._power(*expression.args)
        op = self.operators.get(type(expression).__name__)
        if op is None:
            raise _Unwritable
        return Call(op, tuple(self.tree(_inside(arg) if op.absolute else arg) for arg in expression.args))

    def _term(self, term: sympy.Expr) -> tuple[Tree, int]:
        """Return the term and 1, or its negative and -1 if that is shorter."""
        return min((self.tree(term), 1), (self.tree(-term), -1), key=lambda option: complexity(option[0]))

    def _product(self, expression: sympy.Mul) -> Tree:
        number, rest = expression.as_independent(*expression.free_symbols, as_Add=False)
        if expression.is_number:
            number, rest = expression.as_coeff_Mul()
        factors = sympy.Mul.make_args(rest)
        below = [each for each in factors if each.is_Pow and each.exp.is_negative]
        above = [self.tree(each) for each in factors if each not in below]
        if abs(number) != 1 or not above:
            above.insert(0, self.tree(number))
        tree = PRODUCTS.chain([(each, 1) for each in above] + [(self.tree(1 / each), -1) for each in below])
        return negative(tree) if number == -1 and above[0] != negative(ONE) else tree

    def _power(self, base: sympy.Expr, exponent: sympy.Expr) -> Tree:
        if exponent == -1:
            return reciprocal(self.tree(base))
        if exponent == 2 and self.repeat and base.is_Symbol:
            return Call(MULTIPLY, (self.tree(base),) * 2)
        if exponent == sympy.S.Half:
            return Call(SQRT, (self.tree(_inside(base)),))
        op = INTEGER_POWER if exponent.is_Integer and not isinstance(base, sympy.Abs) else POWER
        return Call(op, (self.tree(_inside(base)), self.tree(exponent)))


def _inside(expression: sympy.Expr) -> sympy.Expr:
    """Strip an outer absolute value, which pow, sqrt and log take anyway."""
    return expression.args[0] if isinstance(expression, sympy.Abs) else expression
