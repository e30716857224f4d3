"""How a tree behaves as its variable goes to 0 or to infinity, by arithmetic on asymptotic series.

Values at ever smaller x can mislead: x**0.01 is still 0.1 at 1e-100, and 1 - exp(-x) is rounded to 0 long before.
So each subtree is expanded instead, for w -> infinity, where x is w or 1/w. A series is a few terms, largest
first, each a coefficient times a scale

    exp(E) * w**p * log(w)**q * log(log(w))**r,

where E is itself a series, of terms that outgrow log(w). A coefficient of NaN means "bounded, but unknown", so such
a term is the series' big O, and its last. A series without one is exact.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cmp_to_key
from typing import Any, NamedTuple

import jax

from bayes_esr.expressions import Call, Operator, Parameter, Tree, Variable
from bayes_esr.machine import double_precision

_LENGTHS = (2, 4, 8)  # terms kept; more are needed only where leading ones cancel
_BUDGET = 50_000  # comparisons of scales in one expansion, which bounds its time
_ROUNDING = 1e-12


class Scale(NamedTuple):
    exponent: tuple[tuple[Any, float], ...]  # a Series
    powers: tuple[float, ...]  # of w, log(w) and log(log(w))


Series = tuple[tuple[Scale, float], ...]
_ONE = Scale((), (0.0, 0.0, 0.0))
_LOG, _LOG_LOG = Scale((), (0.0, 1.0, 0.0)), Scale((), (0.0, 0.0, 1.0))


class Limit(NamedTuple):
    """The limits of f and of log|f| / log(x). Either is NaN if it does not exist or could not be found."""

    value: float
    slope: float


class _Undecided(ArithmeticError):
    """The terms that were kept do not settle the question."""


def limit(tree: Tree, values: Mapping[str, float], variable: str, at_infinity: bool) -> Limit:
    """Return the limit as `variable` goes to +infinity, or to 0 from above. `values` holds all other names."""
    sense = 1.0 if at_infinity else -1.0
    leaves = {name: _constant(value) for name, value in values.items()}
    leaves[variable] = ((Scale((), (sense, 0.0, 0.0)), 1.0),)
    found = Limit(math.nan, math.nan)
    for length in _LENGTHS:
        algebra = SeriesAlgebra(length)
        try:
            series = algebra.expand(tree, leaves)
            if not series:
                return Limit(0.0, math.nan)
            scale, coefficient = series[0]
            growth = algebra.compare(scale, _ONE)
        except ArithmeticError:  # undecided, or a coefficient beyond floating point
            continue
        power = math.inf * growth if scale.exponent else scale.powers[0]
        value = 0.0 if growth < 0 else coefficient * (math.inf if growth else 1)
        found = Limit(value, math.nan if math.isnan(coefficient) else sense * power + 0.0)
        if not math.isnan(coefficient):
            break
    return found


def _constant(value: float) -> Series:
    if not math.isfinite(value):
        raise _Undecided
    return ((_ONE, float(value)),) if value else ()


def _times(series: Series, factor: float) -> Series:
    return tuple((scale, coefficient * factor) for scale, coefficient in series) if factor else ()


def _add(a: float, b: float) -> float:
    return 0.0 if abs(a + b) < _ROUNDING * abs(a) else a + b


class SeriesAlgebra:
    """Does arithmetic on series of at most `length` terms. Each operator's `series` trait is written in it."""

    times = staticmethod(_times)

    def __init__(self, length: int) -> None:
        self.length, self.budget = length, _BUDGET

    def expand(self, tree: Tree, leaves: Mapping[str, Series]) -> Series:
        if isinstance(tree, Variable | Parameter):
            return leaves[tree.name]
        if not isinstance(tree, Call):
            return _constant(float(tree.value))
        args = [self.expand(arg, leaves) for arg in tree.args]
        rule = tree.operator.series
        series = rule(self, *args) if rule else self.linearised(tree.operator, args)
        if any(math.isinf(coefficient) or coefficient == 0 for _, coefficient in series):
            raise _Undecided  # a coefficient has left the range of floating point
        return series

    def compare(self, a: Scale, b: Scale) -> int:
        """Return 1 if `a` outgrows `b`, -1 if the reverse, and 0 if they are the same scale."""
        self.budget -= 1
        if self.budget < 0:
            raise _Undecided
        if (a.exponent or b.exponent) and (gap := self.collect(a.exponent + _times(b.exponent, -1))):
            if math.isnan(gap[0][1]):
                raise _Undecided
            return 1 if gap[0][1] > 0 else -1
        for p, q in zip(a.powers, b.powers):
            if _add(p, -q):
                return 1 if p > q else -1
        return 0

    def collect(self, terms: Iterable[tuple[Scale, float]]) -> Series:
        """Return the sum of the terms as a series."""
        order = cmp_to_key(self.compare)
        merged: list[tuple[Scale, float]] = []
        for scale, coefficient in sorted(terms, key=lambda term: order(term[0]), reverse=True):
            if merged and self.compare(merged[-1][0], scale) == 0:
                coefficient = _add(merged.pop()[1], coefficient)
            if coefficient:
                merged.append((scale, coefficient))
        for index, (scale, coefficient) in enumerate(merged):
            if math.isnan(coefficient) or index == self.length:
                return (*merged[:index], (scale, math.nan))
        return tuple(merged)

    def multiply(self, u: Series, v: Series) -> Series:
        def product(a: Scale, b: Scale) -> Scale:
            exponent = a.exponent + b.exponent
            return Scale(exponent and self.collect(exponent), tuple(map(_add, a.powers, b.powers)))

        return self.collect((product(a, b), c * d) for a, c in u for b, d in v)

    def taylor(self, small: Series, coefficient: Callable[[int], float]) -> Series:
        """Return the sum over n of coefficient(n) * small**n."""
        power = _constant(1)
        terms = _times(power, coefficient(0))
        for n in range(1, self.length + 1):
            power = self.multiply(power, small)
            terms += _times(power, coefficient(n) if n < self.length else math.nan)
        return self.collect(terms)

    def split(self, u: Series) -> tuple[Series, float, Series]:
        """Return the terms that grow, the constant, and the terms that vanish."""
        growth = [self.compare(scale, _ONE) for scale, _ in u]
        large, small = (tuple(term for term, sign in zip(u, growth) if sign == side) for side in (1, -1))
        return large, sum(term[1] for term, sign in zip(u, growth) if sign == 0), small

    def factor(self, u: Series) -> tuple[Scale, float, Series]:
        """Write u as scale * coefficient * (1 + small)."""
        if not u or math.isnan(u[0][1]):
            raise _Undecided
        scale, coefficient = u[0]
        return scale, coefficient, self.multiply(u[1:], ((_raised(scale, -1), 1 / coefficient),))

    def absolute(self, u: Series) -> Series:
        return _times(u, -1) if u and u[0][1] < 0 else u

    def raised(self, u: Series, n: float) -> Series:
        """Return u**n, where u is positive or n is whole."""
        if n == 0:
            return _constant(1)
        if n > 0 and (not u or math.isnan(u[0][1])):
            return tuple((_raised(scale, n), math.nan) for scale, _ in u)
        scale, coefficient, small = self.factor(u)
        if not (coefficient**n):
            raise _Undecided
        binomial = self.taylor(small, lambda k: math.prod((n - i) / (i + 1) for i in range(k)))
        return self.multiply(((_raised(scale, n), coefficient**n),), binomial)

    def power(self, u: Series, v: Series) -> Series:
        large, constant, small = self.split(v)
        if large or small or math.isnan(constant):
            return self.exp(self.multiply(v, self.log(u)))
        return self.raised(self.absolute(u), constant)

    def exp(self, u: Series) -> Series:
        large, constant, small = self.split(u)
        exponent, powers = [], [0.0, 0.0, 0.0]
        for scale, coefficient in large:
            if self.compare(scale, _LOG) > 0:
                exponent.append((scale, coefficient))
            elif scale in (_LOG, _LOG_LOG) and not math.isnan(coefficient):
                powers[scale == _LOG_LOG] = coefficient
            else:
                raise _Undecided
        if math.exp(constant) == 0:
            raise _Undecided
        leading = ((Scale(tuple(exponent), tuple(powers)), math.exp(constant)),)
        return self.multiply(leading, self.taylor(small, lambda n: 1 / math.factorial(n)))

    def log(self, u: Series) -> Series:
        scale, coefficient, small = self.factor(u)
        if scale.powers[2]:
            raise _Undecided
        leading = (*scale.exponent, *zip((_LOG, _LOG_LOG), scale.powers), (_ONE, math.log(abs(coefficient))))
        return self.collect(leading + self.taylor(small, lambda n: n and -((-1) ** n) / n))

    def sine(self, u: Series, quarters: int) -> Series:
        """Return sin(u + quarters * pi/2)."""
        large, constant, small = self.split(u)
        if large:
            return ((_ONE, math.nan),)
        sine, cosine = (0.0 if abs(y) < 1e-15 * abs(constant) else y for y in (math.sin(constant), math.cos(constant)))
        return self.taylor(small, lambda n: (sine, cosine, -sine, -cosine)[(n + quarters) % 4] / math.factorial(n))

    def tanh(self, u: Series) -> Series:
        decay = self.exp(_times(self.absolute(u), -2))
        above, below = (self.collect(_constant(1) + _times(decay, sign)) for sign in (-1, 1))
        return _times(self.multiply(above, self.raised(below, -1)), -1 if u and u[0][1] < 0 else 1)

    def linearised(self, operator: Operator, args: list[Series]) -> Series:
        """Expand to first order an operator that has no series rule, which is possible at finite arguments only."""
        large, constants, small = zip(*map(self.split, args))
        if any(large):
            raise _Undecided
        with double_precision():
            value, slopes = jax.value_and_grad(lambda point: operator.apply(*point))([float(c) for c in constants])
        terms = _constant(float(value))
        for slope, step in zip(slopes, small):
            terms += self.multiply(_constant(float(slope)), step) + _times(self.multiply(step, step), math.nan)
        return self.collect(terms)


def _raised(scale: Scale, n: float) -> Scale:
    return Scale(_times(scale.exponent, n), tuple(power * n for power in scale.powers))
