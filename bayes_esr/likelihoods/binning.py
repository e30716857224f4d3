"""Replaces many rows by a few nodes that constrain smooth functions almost exactly as the rows do.

In one variable each bin keeps the nodes of the Gaussian quadrature for its own weights, and the values there
of the cubic that fits it best. A weighted sum of squares over those nodes equals the sum over the rows, less a
constant, for every cubic, and to high order for any smooth function. In several variables each cell of a k-d
tree keeps its central row, with the value there of a local polynomial.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

MOST_UNBINNED = 64  # rows
_NODES_PER_BIN = 4
_BIN_COUNTS = (8, 16, 32, 64)
_CELLS = 64
_MOST_BINS = 96  # once some have been halved
_SIGNIFICANT = 6  # standard deviations, for a feature
_NEGLIGIBLE = 1e-6  # of the data's own sum of squares
_NINTH_DECILE = 2.326  # of the size of the difference of two standard normal numbers


class Bin(NamedTuple):
    rows: np.ndarray
    nodes: np.ndarray  # (nodes, variables)
    weights: np.ndarray  # of each node
    values: np.ndarray  # the data's, at each node
    smooth: np.ndarray  # the local fit, at each row
    basis: np.ndarray  # (rows, nodes): interpolates from the nodes to the rows


def bin_rows(points: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[Bin]:
    """Bins that cover every row. In one variable they are halved until the data's shape is resolved."""
    if points.shape[1] > 1:
        return [_cell(rows, points, y, weights) for rows in _cells(points)]
    order = np.argsort(points[:, 0], kind="stable")
    position = _position(points[order, 0])
    spread = weights @ (y - np.average(y, weights=weights)) ** 2
    bins: list[Bin] = []
    for count in _BIN_COUNTS:
        if bins and (misfit(bins, y, weights) < _NEGLIGIBLE * spread or count * _NODES_PER_BIN > len(y) / 2):
            break
        groups = np.split(order, np.searchsorted(position, np.arange(1, count) / count))
        finer = [_quadrature(rows, points[rows, 0], y[rows], weights[rows]) for rows in groups if len(rows)]
        if bins and _variance(finer, y, weights) > 0.75 * _variance(bins, y, weights):
            break
        bins = finer
    return _resolving_features(bins, points[:, 0], y, weights, _NEGLIGIBLE * spread)


def _resolving_features(bins: list[Bin], x: np.ndarray, y: np.ndarray, weights: np.ndarray, least: float) -> list[Bin]:
    """Halve the bins whose residuals hold a feature, the strongest first, until none does or there are too many."""
    strengths = [_feature(each, y, weights) for each in bins]
    while len(bins) < _MOST_BINS and max(strengths) > least:
        place = int(np.argmax(strengths))
        rows = bins[place].rows
        is_left = x[rows] < max(np.median(x[rows]), np.nextafter(x[rows[0]], np.inf))
        halves = [_quadrature(part, x[part], y[part], weights[part]) for part in (rows[is_left], rows[~is_left])]
        bins[place : place + 1], strengths[place : place + 1] = halves, [_feature(h, y, weights) for h in halves]
    return bins


def _feature(bin_: Bin, y: np.ndarray, weights: np.ndarray) -> float:
    """Return the greatest chi-squared of the mean residual of a run of rows, or 0 if noise could explain it.

    The runs have every length that is a power of two. The noise is taken from the differences between neighbours.
    """
    residuals = np.sqrt(weights[bin_.rows]) * (y[bin_.rows] - bin_.smooth)
    if len(bin_.nodes) < _NODES_PER_BIN or len(residuals) <= _NODES_PER_BIN + 1:
        return 0
    sums, lengths = np.r_[0, np.cumsum(residuals)], 2 ** np.arange(1, len(residuals).bit_length())
    greatest = max(np.abs(sums[n:] - sums[:-n]).max() ** 2 / n for n in lengths.tolist())
    noise = np.quantile(np.abs(np.diff(residuals)), 0.9) / _NINTH_DECILE
    return float(greatest) if greatest > (_SIGNIFICANT * noise) ** 2 else 0


def misfit(bins: list[Bin], y: np.ndarray, weights: np.ndarray) -> float:
    """The weighted sum of squares that no smooth function can remove."""
    return float(sum(weights[each.rows] @ (y[each.rows] - each.smooth) ** 2 for each in bins))


def _variance(bins: list[Bin], y: np.ndarray, weights: np.ndarray) -> float:
    return misfit(bins, y, weights) / max(1, len(y) - sum(len(each.nodes) for each in bins))


def _position(x: np.ndarray) -> np.ndarray:
    """From 0 to 1 along sorted x: a mean of rank, value and logarithm, so that sparse tails get bins too."""
    scales = [np.searchsorted(x, x).astype(float), x, np.log(x) if x[0] > 0 else x]
    return np.mean([(scale - scale[0]) / (scale[-1] - scale[0] or 1) for scale in scales], axis=0)


def _quadrature(rows: np.ndarray, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Bin:
    """Golub and Welsch's method: the nodes are the eigenvalues of x among the bin's orthonormal polynomials."""
    middle, half = (x[0] + x[-1]) / 2, (x[-1] - x[0]) / 2 or 1
    t, root = (x - middle) / half, np.sqrt(weights)
    count = min(_NODES_PER_BIN, 1 + int(np.count_nonzero(np.diff(t) > 0)))
    polynomials = np.linalg.qr(root[:, None] * np.vander(t, count, increasing=True))[0]
    nodes, rotation = np.linalg.eigh(polynomials.T @ (t[:, None] * polynomials))
    cardinal = polynomials @ rotation
    root_weights = root @ cardinal
    values = (root * y) @ cardinal / root_weights
    basis = cardinal * root_weights / root[:, None]
    return Bin(
        rows,
        (middle + half * nodes).clip(x[0], x[-1])[:, None],
        root_weights**2,
        values,
        basis @ values,
        basis,
    )


def _cells(points: np.ndarray) -> list[np.ndarray]:
    """Splits the cell that is most spread out, in ranks, until there are enough."""
    ranks = np.stack([np.searchsorted(np.sort(column), column) for column in points.T], axis=1)
    cells = [(np.arange(len(points)), ranks.var(axis=0) * len(points))]
    while len(cells) < _CELLS and max(spread.max() for _, spread in cells) > 0:
        rows, spread = cells.pop(int(np.argmax([spread.max() for _, spread in cells])))
        column = ranks[rows, spread.argmax()]
        for part in (rows[column <= column.mean()], rows[column > column.mean()]):
            cells.append((part, ranks[part].var(axis=0) * len(part)))
    return [rows for rows, _ in cells]


def _cell(rows: np.ndarray, points: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Bin:
    points, y, weights = points[rows], y[rows], weights[rows]
    width = np.ptp(points, axis=0)
    scaled = ((points - np.average(points, axis=0, weights=weights)) / np.where(width > 0, width, 1))[:, width > 0]
    centre = int(np.argmin((scaled**2).sum(axis=1)))
    terms = [np.ones(len(rows))]
    for degree in (1, 2, 3):
        products = list(combinations_with_replacement(range(scaled.shape[1]), degree))
        if len(terms) + len(products) > min(len(rows) / degree, 64):
            break
        terms += [scaled[:, product].prod(axis=1) for product in products]
    design, root = np.stack(terms, axis=1), np.sqrt(weights)
    smooth = design @ np.linalg.lstsq(root[:, None] * design, root * y)[0]
    node = slice(centre, centre + 1)
    return Bin(rows, points[node], weights.sum(keepdims=True), smooth[node], smooth, np.ones((len(rows), 1)))
