"""The inverse solver: from digits to closed forms."""

import math
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from numbers import Real
from typing import TYPE_CHECKING

from bayes_esr.constants.forms import ROUNDING, Match, forms_for
from bayes_esr.expressions import Domain, Number, evaluate
from bayes_esr.expressions.operators import check_constants

if TYPE_CHECKING:
    import sympy

_LONGEST, _REACH = 11, 10  # nats: of the table, and of what is undone on the target
_MOST_CHANCE = 0.1
_RIVALS = 2.0  # nats by which a form that is offered may be longer than the first


def identify(
    value: float | str, tolerance: float | None = None, constants: Mapping[str, float] | None = None
) -> list["sympy.Expr"]:
    """Return closed forms for a number, simplest first, or none if none is shorter than the digits it explains.

    Forms are made of integers, fractions, pi, e and the golden ratio, joined by + - * /, powers, sqrt, exp and
    log. One is offered if a random number would have under a 10% chance of matching any form as short.

    Args:
        value: a number, or its digits as text, which keeps trailing zeros.
        tolerance: relative. By default, one in the last digit given.
        constants: more named numbers to use, such as {"c": 299792458}. They appear as SymPy symbols.
    """
    digits, named = _digits(value), check_constants(constants, ())
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < 1):
        raise ValueError(f"tolerance is relative, and must be at least 0 and below 1, got {tolerance!r}.")
    from bayes_esr.expressions.symbolic import to_sympy

    if not digits:
        return [to_sympy(Number(Fraction(0)), Domain(()))]
    if tolerance is None:
        tolerance = 1 / max(2, int("".join(map(str, digits.as_tuple().digits[:20]))))
    tolerance = max(float(tolerance), ROUNDING)
    found = _fractions(Fraction(digits), tolerance)
    reach = min(_REACH, -math.log(tolerance) - 7)
    for match in forms_for(named, _LONGEST).matches(float(digits), tolerance, reach):
        if match.chance > _MOST_CHANCE:
            break
        found.append(match)
    found.sort(key=lambda match: match.length)
    offered = {
        f"{evaluate(each.tree, {}):.13e}": each for each in found[::-1] if each.length <= found[0].length + _RIVALS
    }
    return [to_sympy(each.tree, Domain(())) for each in sorted(offered.values(), key=lambda match: match.length)]


def _digits(value: float | str) -> Decimal:
    try:
        digits = Decimal(repr(float(value)) if isinstance(value, Fraction) else str(value))
    except InvalidOperation as error:
        raise ValueError(f"value must be one number, such as 0.39894228, got {value!r}.") from error
    if not digits.is_finite() or (digits and abs(digits.adjusted()) >= 150):
        raise ValueError(f"value must be finite, and 0 or between 1e-149 and 1e149 in size, got {value!r}.")
    return digits


def _fractions(value: Fraction, tolerance: float) -> list[Match]:
    """Return the simplest fraction in range, if it is short enough. The table holds only small ones.

    About 0.3 n fractions with pq < n lie in an e-fold. One that is exactly the value, as 1/2 is 0.5, need only
    have no more digits.
    """
    for exponent in range(54):
        fraction = value.limit_denominator(2**exponent)
        if fraction and abs(fraction - value) <= tolerance * abs(value):
            size = abs(fraction.numerator) * fraction.denominator
            chance = 0.6 * size * tolerance
            if chance < _MOST_CHANCE / 4 or (fraction == value and size * tolerance <= 1):
                return [Match(Number(fraction), 1.2 * math.log(size), chance)]
    return []
