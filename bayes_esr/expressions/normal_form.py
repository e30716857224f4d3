"""A fitted tree in a normal form, whose coefficients are the natural coordinates of its family of curves.

The form is a sum of terms, each a coefficient times a *basis*: a variable, an operator's result, a normalised sum,
or the exponential of another sum. Products and powers go through u**v = exp(v*log(u)), and constant parts of an
exponent move out into the coefficient. So `a*x**b`, `(c*x)**b` and `exp(d + b*log(x))` all become k*exp(b*log(x)),
and each coefficient knows its derivatives by the parameters as they were written.

Signs of bases are ignored, and products of sums are not expanded. The form serves to measure parameters, and is
never evaluated in place of the tree.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from bayes_esr.expressions.operators import (
    ABS,
    ADD,
    DIVIDE,
    EXP,
    INTEGER_POWER,
    LOG,
    LOG10,
    MULTIPLY,
    NEGATE,
    POWER,
    SUBTRACT,
    Operator,
)
from bayes_esr.expressions.tree import Call, Parameter, Tree, Variable

_TINY = 1e-150  # stands for a coefficient that is fitted as exactly 0
_ROUNDING = 1e-13
_DOMINANT = 2  # times the next largest term


class Coefficient(NamedTuple):
    """The number sign * exp(log), which may lie beyond float64.

    `gradient` is that of `log` per relative change of each parameter. It is None for a fixed number.
    """

    sign: float
    log: float
    gradient: tuple[float, ...] | None = None

    @classmethod
    def of(cls, value: float, slopes: tuple[float, ...] | None = None) -> "Coefficient":
        """Make the coefficient that has this value, and these derivatives of it."""
        value = value or _TINY
        return cls(math.copysign(1, value), math.log(abs(value)), slopes and tuple([s / value for s in slopes]))

    @property
    def value(self) -> float:
        return self.sign * math.exp(self.log)

    def times(self, other: "Coefficient") -> "Coefficient":
        gradient = _combined(1, self.gradient, 1, other.gradient)
        return Coefficient(self.sign * other.sign, self.log + other.log, gradient)

    def reciprocal(self) -> "Coefficient":
        return Coefficient(self.sign, -self.log, _combined(-1, self.gradient, 0, None))

    def plus(self, other: "Coefficient") -> "Coefficient | None":
        """Return the sum, or None if it is zero whatever the parameters."""
        top = max(self.log, other.log)
        ours, theirs = self.sign * math.exp(self.log - top), other.sign * math.exp(other.log - top)
        slopes = _combined(ours, self.gradient, theirs, other.gradient)
        if slopes is None and abs(ours + theirs) < _ROUNDING:
            return None
        sign, log, gradient = Coefficient.of(ours + theirs, slopes)
        return Coefficient(sign, log + top, gradient)


_ONE, _MINUS_ONE = Coefficient(1, 0), Coefficient(-1, 0)


def _combined(a: float, u: tuple[float, ...] | None, b: float, v: tuple[float, ...] | None) -> tuple[float, ...] | None:
    """Return a*u + b*v, with None for a vector of zeros."""
    if u is None or v is None:
        scale, only = (b, v) if u is None else (a, u)
        return only if only is None or scale == 1 else tuple([scale * each for each in only])
    total = tuple([0.0 if abs(a * p + b * q) <= _ROUNDING * abs(a * p) else a * p + b * q for p, q in zip(u, v)])
    return total if any(total) else None


class Basis(NamedTuple):
    """A function of the variables.

    Attributes:
        key: equal for equal functions.
        operator: `exp` of the one argument, `log` of it, any other operator, or None for a variable, for the
            constant 1, and for a normalised sum, which is then the argument.
        values: at the sample of points, up to a sign where an absolute value was taken.
    """

    key: Hashable
    operator: Operator | None
    args: tuple["Sum", ...]
    values: np.ndarray | float


class Term(NamedTuple):
    coefficient: Coefficient
    basis: Basis
    values: np.ndarray | float  # of the whole term, which stay finite where its two factors do not


Sum = dict[Hashable, Term]  # by the key of each basis
CONSTANT = Basis((), None, (), 1.0)


def normal_form(tree: Tree, parameters: Mapping[str, float], variables: Mapping[str, np.ndarray]) -> Sum:
    """Convert a tree with these values of its parameters. `variables` holds a sample of points.

    Call it with NumPy's warnings off. It raises ArithmeticError if a constant part of the tree is beyond float64.
    """
    names = list(parameters)

    def convert(node: Tree) -> Sum:
        if type(node) is Call:
            return _apply(node.operator, [convert(arg) for arg in node.args])
        if type(node) is Variable:
            return _alone(Basis(node.name, None, (), variables[node.name]))
        if type(node) is Parameter:
            value = parameters[node.name]
            slopes = tuple([(abs(value) or 1.0) if name == node.name else 0.0 for name in names])
            return _constant(value, slopes)
        return _constant(float(node.value))  # type: ignore[union-attr, arg-type]

    return convert(tree)


def _constant(value: float, slopes: tuple[float, ...] | None = None) -> Sum:
    return {(): Term(Coefficient.of(value, slopes), CONSTANT, np.float64(value))} if value or slopes else {}


def _alone(basis: Basis) -> Sum:
    return {basis.key: Term(_ONE, basis, basis.values)}


def total(terms: Sum) -> np.ndarray | float:
    """Return the sum's values."""
    first, *others = [term.values for term in terms.values()] or [np.float64(0)]
    return sum(others, first)


def _key(terms: Sum) -> Hashable:
    return frozenset([(key, c.sign, round(c.log, 12), c.gradient) for key, (c, _, _) in terms.items()])


def _apply(op: Operator, args: list[Sum]) -> Sum:
    u, v = args[0], args[-1]
    if op is ADD:
        return _add(u, v.values())
    if op is SUBTRACT or op is NEGATE:
        return _add(u if op is SUBTRACT else {}, _scaled(v, _MINUS_ONE, -1.0).values())
    if op is MULTIPLY or op is DIVIDE:
        return _multiply(u, v if op is MULTIPLY else _raised(v, -1))
    if op.degree is not None or op is INTEGER_POWER:
        return _raised(u, op.degree or float(total(v)))
    values = op(*(np.asarray(total(arg)) for arg in args))
    if op is POWER or op is EXP:
        return _exp(_multiply(v, _log(u)) if op is POWER else u, _ONE, values)
    if op is LOG:
        return _log(u)
    if op is LOG10:
        return _multiply(_log(u), _constant(1 / math.log(10)))
    if op is ABS and u:
        (_, log, gradient), basis, _ = _single(u)
        inner = _opaque(op, [_alone(basis)], np.abs(basis.values)) if basis is not CONSTANT else basis
        return {inner.key: Term(Coefficient(1, log, gradient), inner, values)}
    if all(arg.keys() <= {()} for arg in args):
        return _constant_call(op, args, float(values))
    return _alone(_opaque(op, args, values))


def _opaque(op: Operator, args: list[Sum], values: np.ndarray | float) -> Basis:
    return Basis((op.name, *map(_key, args)), op, tuple(args), values)


def _constant_call(op: Operator, args: list[Sum], value: float) -> Sum:
    """Apply any other operator to constants, with its derivatives by central differences."""
    numbers, slopes, step = np.array([total(arg) for arg in args], float), None, 1e-6
    for arg, direction in zip(args, np.eye(len(args))):
        if arg and (gradient := arg[()].coefficient.gradient):
            ahead, behind = (op(*(numbers * (1 + sign * step * direction))) for sign in (1, -1))
            slopes = _combined(1, slopes, float(ahead - behind) / (2 * step), gradient)
    return _constant(value, slopes)


def _add(terms: Sum, others: Iterable[Term]) -> Sum:
    terms = dict(terms)
    for term in others:
        old = terms.pop(term.basis.key, None)
        coefficient = term.coefficient if old is None else old.coefficient.plus(term.coefficient)
        if coefficient is not None:
            terms[term.basis.key] = term if old is None else Term(coefficient, term.basis, old.values + term.values)
    return terms


def _scaled(terms: Sum, factor: Coefficient, value: np.ndarray | float) -> Sum:
    return {key: Term(c.times(factor), basis, values * value) for key, (c, basis, values) in terms.items()}


def _single(terms: Sum) -> Term:
    """Write a sum as one term, by taking out a coefficient.

    That is the largest fixed one, unless a term dominates: the size of log(a + x) lies in a when a is 1e300.
    """
    if len(terms) == 1:
        return next(iter(terms.values()))
    if not terms:
        raise ZeroDivisionError
    *others, (largest, lead) = sorted(((np.abs(values).max(), c) for c, _, values in terms.values()), key=itemgetter(0))
    if not largest > _DOMINANT * others[-1][0]:
        lead = next((c for _, c in [(largest, lead), *others[::-1]] if c.gradient is None), lead)
    inner = _scaled(terms, lead.reciprocal(), lead.reciprocal().value)
    return Term(lead, Basis(_key(inner), None, (inner,), total(inner)), total(terms))


def logarithm(basis: Basis) -> Sum:
    """Return the logarithm of a basis's size."""
    if basis.operator is EXP:
        return basis.args[0]
    if basis is CONSTANT:
        return {}
    return _alone(Basis((LOG.name, basis.key), LOG, (_alone(basis),), np.log(np.abs(basis.values))))


def _log(terms: Sum) -> Sum:
    (_, log, gradient), basis, _ = _single(terms)
    return _constant(log, gradient) | logarithm(basis)


def _exp(exponent: Sum, factor: Coefficient, values: np.ndarray | float) -> Sum:
    """Return factor * exp(exponent), which has these values."""
    if () in exponent:
        constant = exponent[()].coefficient
        factor = factor.times(Coefficient(1, constant.value, _combined(constant.value, constant.gradient, 0, None)))
        exponent = {key: term for key, term in exponent.items() if key != ()}
    basis = None if exponent else CONSTANT
    if len(exponent) == 1:
        (sign, log, gradient), inner, _ = next(iter(exponent.values()))
        if inner.operator is LOG and gradient is None and sign > 0 and abs(log) < _ROUNDING:
            basis = _single(inner.args[0]).basis
            if basis.operator is None and basis.args:
                return _scaled(basis.args[0], factor, factor.value)
    if basis is CONSTANT:
        values = np.float64(factor.value)
    basis = basis or Basis((EXP.name, _key(exponent)), EXP, (exponent,), values / (factor.sign * np.exp(factor.log)))
    return {basis.key: Term(factor, basis, values)}


def _raised(terms: Sum, power: float) -> Sum:
    if not power:
        return _constant(1)
    (sign, log, gradient), basis, values = _single(terms)
    is_whole = power == int(power)
    factor = Coefficient(sign ** int(power) if is_whole else 1, log * power, _combined(power, gradient, 0, None))
    exponent = _scaled(logarithm(basis), Coefficient.of(power), power)
    return _exp(exponent, factor, (values if is_whole else np.abs(values)) ** power)


def product(u: Term, v: Term) -> Sum:
    """Return the product of two terms."""
    coefficient, values = u.coefficient.times(v.coefficient), u.values * v.values
    if u.basis is CONSTANT or v.basis is CONSTANT:
        basis = v.basis if u.basis is CONSTANT else u.basis
        return {basis.key: Term(coefficient, basis, values)}
    return _exp(_add(logarithm(u.basis), logarithm(v.basis).values()), coefficient, values)


def _multiply(u: Sum, v: Sum) -> Sum:
    if len(u) > 1 and len(v) > 1:
        return product(_single(u), _single(v))
    return _add({}, (term for a in u.values() for b in v.values() for term in product(a, b).values()))


def without_logarithms(term: Term) -> list[Hashable]:
    """Return the keys of the term's basis divided by each logarithm that is a factor of it.

    A change of units adds a constant to a logarithm, and so adds to the coefficients of those bases.
    """
    if term.basis.operator is not EXP:
        return [()] if term.basis.operator is LOG else []
    logs = [part.basis.args[0] for part in logarithm(term.basis).values() if part.basis.operator is LOG]
    factors = [factor for factor in logs if _single(factor).basis.operator is LOG]
    return [key for factor in factors for key in product(term, _single(_raised(factor, -1)))]
