"""Tells whether a tree's value survives the overflow or underflow of its parts."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayes_esr.expressions.operators import ADD, SUBTRACT, Operator
from bayes_esr.expressions.tree import Call, Parameter, Tree, Variable

_LIMITS = np.finfo(float)
_ROUNDING = 1e-9  # of the greatest value


def is_right_to_rounding(tree: Tree, values: Mapping[str, Any]) -> bool:
    """Say whether the tree has the same values when each part that leaves float64's range is held at its limit.

    The true value lies between the two. The tail of x**3/(exp(x) - 1) is 0 either way, but (a**x)**0.001 is not.
    """
    try:
        with np.errstate(all="ignore", over="raise", under="raise"):
            _evaluate(tree, values, lambda op, args, result: result)
        return True
    except FloatingPointError:
        with np.errstate(all="ignore"):
            rounded, held = (_evaluate(tree, values, treat) for treat in (_flushed, _held))
            is_finite = np.isfinite(rounded)
            size = np.max(np.abs(rounded), where=is_finite, initial=0)
            return bool(np.all((np.abs(rounded - held) <= _ROUNDING * size + _LIMITS.tiny) | ~is_finite))


def _evaluate(tree: Tree, values: Mapping[str, Any], treat: Callable[[Operator, list[Any], Any], Any]) -> Any:
    if isinstance(tree, Call):
        args = [_evaluate(arg, values, treat) for arg in tree.args]
        return treat(tree.operator, args, tree.operator(*args))
    return values[tree.name] if isinstance(tree, Variable | Parameter) else np.float64(tree.value)


def _flushed(op: Operator, args: list[Any], result: Any) -> Any:
    """Compiled code has no subnormal numbers."""
    return np.where(np.abs(result) < _LIMITS.tiny, 0 * result, result)


def _held(op: Operator, args: list[Any], result: Any) -> Any:
    """An exact zero or pole, as in 0*x or log(0), stays as it is."""
    if op is ADD or op is SUBTRACT:
        return np.clip(result, _LIMITS.min, _LIMITS.max)
    held = np.copysign(np.clip(np.abs(result), _LIMITS.tiny, _LIMITS.max), result)
    return np.where((args[0] == 0) | (args[-1] == 0), result, held)
