"""Summaries of a mixture over functions, which those of little weight cannot carry off."""

import numpy as np

# The outermost share of the weight on either side, and how far beyond the rest it may lie, in widths of the rest.
_FENCES = ((0.005, 0.25), (0.02, 2.0))
_LARGEST = 1e300  # beyond which sums would overflow
_MOST_STEPS, _TOLERANCE = 60, 1e-6  # of the search for a quantile


def summarise(values: np.ndarray, errors: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
    """Return the mean, central interval and standard deviation of a mixture of normals, for each column.

    Rows that are undefined in a column are left out of it. If all are, its results are NaN.
    """
    defined = (np.abs(values) < _LARGEST) & (errors < _LARGEST)
    summary, known = np.full((4, values.shape[1]), np.nan), defined.any(axis=0)
    values, errors, weights = (
        np.ascontiguousarray(np.where(defined, each, 0).T[known]) for each in (values, errors, weights[:, None])
    )
    weights /= weights.sum(axis=1, keepdims=True)
    shares = np.array(_FENCES)[:, 0]
    lows, highs = _quantiles(values - errors, weights, *shares), _quantiles(values + errors, weights, *(1 - shares))
    low, high = (end[:, None] for end in _fence(lows, highs))
    tamed = values.clip(low, high)
    mean = (weights * tamed).sum(axis=1)
    spread = np.hypot(tamed - mean[:, None], np.minimum(errors, (high - low) / 2))
    lower, upper = (sign * _lower_tail(sign * values, errors, weights, (1 - level) / 2) for sign in (1, -1))
    summary[:, known] = mean, lower, upper, np.hypot.reduce(np.sqrt(weights) * spread, axis=1)
    return summary


def _fence(lows: np.ndarray, highs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the limits beyond which a value is an outlier, given the quantiles of `_FENCES` along the first axis."""
    widths = highs - lows
    # A function without parameters has no width by which to judge the others, unless it holds nearly all the weight.
    widths = np.where(widths > 0, widths, widths[0])
    margins = (widths.T * np.array(_FENCES)[:, 1]).T
    return (lows - margins).max(axis=0), (highs + margins).min(axis=0)


def _quantiles(table: np.ndarray, weights: np.ndarray, *shares: float) -> np.ndarray:
    """Return the weighted quantiles of each row, of shape (shares, rows)."""
    order, rows = np.argsort(table, axis=1), np.arange(len(table))
    totals = np.cumsum(np.take_along_axis(weights, order, 1), axis=1)
    return np.array([table[rows, order[rows, (totals >= share).argmax(axis=1)]] for share in shares])


def _lower_tail(values: np.ndarray, errors: np.ndarray, weights: np.ndarray, share: float) -> np.ndarray:
    """Return the point below which each row's mixture has that share, by false position with bisections between."""
    from scipy.special import ndtr, ndtri

    def excess(at: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the mixture's distribution function less the share, as normal deviates, which is nearly linear."""
        deviates = (at[:, None] - values[rows]) / errors[rows]
        deviates[np.isnan(deviates)] = 0
        return ndtri((weights[rows] * ndtr(deviates)).sum(axis=1).clip(1e-300, 1 - 1e-16)) - ndtri(share)

    # The mixture has at most 2s below the s-quantile of its parts' s-quantiles, and at least s^2.
    ends = np.array([_quantiles(values + ndtri(s) * errors, weights, s)[0] for s in (share / 2, np.sqrt(share))])
    found, widths = ends[0].copy(), ends[1] - ends[0]
    rows = np.flatnonzero(widths > 0)
    with np.errstate(all="ignore"):  # a function without parameters has no error
        excesses = np.zeros_like(ends)
        excesses[:, rows] = [excess(end[rows], rows) for end in ends]
        for step in range(_MOST_STEPS):
            (low, high), (below, above) = ends[:, rows], excesses[:, rows]
            fraction = 0.5 if step % 3 == 2 else np.nan_to_num(below / (below - above)).clip(0, 1)
            found[rows] = low + fraction * (high - low)
            new = excess(found[rows], rows)
            side = (new >= 0).astype(int)
            ends[side, rows], excesses[side, rows] = found[rows], new
            rows = rows[(np.abs(new) > _TOLERANCE) & (high - low > _TOLERANCE * widths[rows])]
            if not len(rows):
                break
    return found


def mended(draws: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return draws, given in random order, with other draws of the same entry in place of those that cannot be used.

    Those are the ones that are not finite, and the outliers of light functions. `weights` are those of each draw's.
    """
    columns, shares = draws.reshape(len(draws), -1).T.copy(), np.array(_FENCES)[:, 0]
    is_light = weights < shares.max()
    for column in columns:
        usable = np.isfinite(column)
        if usable.any() and is_light.any() and not np.iscomplexobj(column):
            ordered = np.sort(column[usable])
            outer = np.minimum(np.ceil(shares * len(ordered)).astype(int), (len(ordered) - 1) // 2)
            with np.errstate(over="ignore"):
                low, high = _fence(ordered[outer], ordered[-1 - outer])
            usable &= ~is_light | ((low <= column) & (column <= high))
        if usable.any():
            column[~usable] = np.resize(column[usable], np.count_nonzero(~usable))
    return columns.T.reshape(draws.shape)
