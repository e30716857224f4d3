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
        if bins and (misfit(bins, y, weights) < 1e-6 * spread or count * _NODES_PER_BIN > len(y) / 2):
            break
        groups = np.split(order, np.searchsorted(position, np.arange(1, count) / count))
        finer = [_quadrature(rows, points[rows, 0], y[rows], weights[rows]) for rows in groups if len(rows)]
        if bins and _variance(finer, y, weights) > 0.75 * _variance(bins, y, weights):
            break
        bins = finer
    return bins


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
