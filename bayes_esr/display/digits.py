"""How many digits of a fitted parameter must be shown for the shown numbers to draw the fitted curve."""

import math

import numpy as np

from bayes_esr.expressions.elementary import magnitude
from bayes_esr.fitting.curvature import decompose
from bayes_esr.results.function import FittedFunction

_FEWEST, _MOST = 4, 17  # significant digits; the most hold a float64 exactly
_SLACK = 0.1  # of an error: the sum of the steps to which the parameters are rounded


def shown_parameters(model: FittedFunction) -> dict[str, tuple[str, str]]:
    """Each parameter's value and error as text. Rounding moves the curve by under a tenth of an error bar."""
    steps = _SLACK * _conditional_errors(model) / max(1, len(model.parameters))
    return {
        name: (significant(value, _digits(value, step)), significant(model.errors[name], 2))
        for (name, value), step in zip(model.parameters.items(), steps)
    }


def _conditional_errors(model: FittedFunction) -> np.ndarray:
    """With the other parameters held fixed, as they are in rounding. These can be far below the marginal errors."""
    fit = model.candidate
    if len(fit.errors) < 2 or not np.isfinite(fit.axes).all():
        return fit.errors
    # Where the data fix every parameter, a missing axis is one that was too short to survive in a covariance matrix.
    axes = fit.axes if fit.status == "ok" else fit.axes[fit.axes.any(axis=1)]
    relative, lengths, directions = decompose(axes)
    precisions = np.hypot.reduce(directions[: len(lengths)] / lengths.clip(min=1e-17)[:, None], axis=0, initial=0)
    with np.errstate(all="ignore"):
        return np.where(relative > 0, relative / precisions * magnitude(fit.theta), np.inf)


def _digits(value: float, step: float) -> int:
    if not value or not math.isfinite(value) or not math.isfinite(step):
        return _FEWEST
    needed = math.floor(math.log10(abs(value))) - math.floor(math.log10(step)) + 1 if step else _MOST
    return min(max(needed, _FEWEST), _MOST)


def significant(value: float, digits: int) -> str:
    """`value` to that many digits, without an exponent unless it is very large or small."""
    if not math.isfinite(value):
        return str(value)
    if value == 0 or 1e-4 <= abs(value) < 10 ** max(6, digits):
        return np.format_float_positional(value, digits, fractional=False, trim="-")
    return np.format_float_scientific(value, digits - 1, trim="-", exp_digits=1).replace(".e", "e").replace("+", "")
