"""Tells whether a tree's value survives the overflow or underflow of its parts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayes_esr.expressions.operators import ADD, SUBTRACT
from bayes_esr.expressions.tree import Call, Tree, evaluate_with

_LIMITS = np.finfo(float)
_ROUNDING = 1e-9  # of the greatest value


def is_right_to_rounding(tree: Tree, values: Mapping[str, Any]) -> bool:
    """Say whether the tree has the same values when each part that leaves float64's range is held at its limit.

    The true value lies between the two. The tail of x**3/(exp(x) - 1) is 0 either way, but (a**x)**0.001 is not.
    """
    try:
        with np.errstate(all="ignore", over="raise", under="raise"):
            evaluate_with(tree, values)
        return True
    except FloatingPointError:
        with np.errstate(all="ignore"):
            rounded, held = (evaluate_with(tree, values, treat) for treat in (_flushed, _held))
            is_finite = np.isfinite(rounded)
            size = np.max(np.abs(rounded), where=is_finite, initial=0)
            return bool(np.all((np.abs(rounded - held) <= _ROUNDING * size + _LIMITS.tiny) | ~is_finite))


def _flushed(call: Call, args: list[Any], result: Any) -> Any:
    """Set subnormal results to zero, as compiled code does."""
    return np.where(np.abs(result) < _LIMITS.tiny, 0 * result, result)


def _held(call: Call, args: list[Any], result: Any) -> Any:
    """Clip the result to float64's range. An exact zero or pole, as in 0*x or log(0), stays as it is."""
    if call.operator is ADD or call.operator is SUBTRACT:
        return np.clip(result, _LIMITS.min, _LIMITS.max)
    held = np.copysign(np.clip(np.abs(result), _LIMITS.tiny, _LIMITS.max), result)
    return np.where((args[0] == 0) | (args[-1] == 0), result, held)
