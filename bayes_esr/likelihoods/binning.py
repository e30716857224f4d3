"""Replaces many rows by a few nodes that constrain smooth functions almost exactly as the rows do.

In one variable each bin keeps the nodes of the Gaussian quadrature for its own weights, and the values there
of the cubic that fits it best. A weighted sum of squares over those nodes equals the sum over the rows, less a
constant, for every cubic, and to high order for any smooth function. A bin whose residuals hold a narrow
feature is halved.

In several variables each cell of a k-d tree keeps its central row, with the value there of a local polynomial. A cell
whose residuals stand far above those of its neighbours is halved too. If the budget of cells does not resolve it, it
keeps the measured value of that row. This is a stratified sample, which is noisier than the polynomial but unbiased.
"""

from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

import numpy as np

MOST_UNBINNED = 64  # rows
_NODES_PER_BIN = 4
_BIN_COUNTS = (8, 16, 32, 64)
_CELLS = 64
_MOST_BINS = 96  # once some have been halved
_MOST_CELLS = 256  # likewise
_NEIGHBOURS = 8  # cells, whose residuals show the local noise
_CONTRAST = 3  # the least ratio of a cell's residual variance to the local noise, for a feature
_LEAST_SHARE = 0.1  # of all the residuals' sum of squares that the features must hold
# By the degree of a cell's polynomial, the least share of a simpler fit's residuals that a narrow feature leaves.
_UNEXPLAINED = (np.inf, 0.7, 0.3, 0.05)
_FAINTEST = 1e-3  # of the strongest feature's excess chi-squared
_LEAST_NOISE = 1e-4  # of the variance of the data, so that the error of a polynomial is no feature of exact data
_SIGNIFICANT = 6  # standard deviations, for a feature
_NEGLIGIBLE = 1e-6  # of the data's own sum of squares
_NINTH_DECILE = 2.326  # of the size of the difference of two standard normal numbers


class Bin(NamedTuple):
    """Some rows of the data, and the nodes that take their place."""

    rows: np.ndarray
    nodes: np.ndarray  # (nodes, variables)
    weights: np.ndarray  # of each node
    values: np.ndarray  # the data's, at each node
    smooth: np.ndarray  # the local fit, at each row
    basis: np.ndarray  # (rows, nodes): interpolates from the nodes to the rows
    terms: int  # of the local fit


def bin_rows(points: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[Bin]:
    """Return bins that cover every row. They are halved until the data's shape is resolved, within a budget."""
    spread = weights @ (y - np.average(y, weights=weights)) ** 2
    if points.shape[1] > 1:
        ranks = np.stack([np.searchsorted(np.sort(column), column) for column in points.T], axis=1)
        cells = [_cell(rows, points, y, weights) for rows in _cells(ranks)]
        return _resolving_cells(cells, points, ranks, y, weights, _LEAST_NOISE * spread / len(y))
    order = np.argsort(points[:, 0], kind="stable")
    position = _position(points[order, 0])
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
    """Return the weighted sum of squares that no smooth function can remove."""
    return float(sum(weights[each.rows] @ (y[each.rows] - each.smooth) ** 2 for each in bins))


def _variance(bins: list[Bin], y: np.ndarray, weights: np.ndarray) -> float:
    return misfit(bins, y, weights) / max(1, len(y) - sum(len(each.nodes) for each in bins))


def _position(x: np.ndarray) -> np.ndarray:
    """Map sorted x to [0, 1] by a mean of its rank, value and logarithm, so that sparse tails get bins too."""
    scales = [np.searchsorted(x, x).astype(float), x, np.log(x) if x[0] > 0 else x]
    return np.mean([(scale - scale[0]) / (scale[-1] - scale[0] or 1) for scale in scales], axis=0)


def _quadrature(rows: np.ndarray, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Bin:
    """Return a bin whose nodes are the eigenvalues of x among its orthonormal polynomials (Golub and Welsch)."""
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
        count,
    )


def _cells(ranks: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each cell. The one that is most spread out, in ranks, is halved until there are enough."""
    cells = [(np.arange(len(ranks)), ranks.var(axis=0) * len(ranks))]
    while len(cells) < _CELLS and max(spread.max() for _, spread in cells) > 0:
        rows, _ = cells.pop(int(np.argmax([spread.max() for _, spread in cells])))
        cells += [(part, ranks[part].var(axis=0) * len(part)) for part in _halves(rows, ranks)]
    return [rows for rows, _ in cells]


def _halves(rows: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split rows at the mean of the variable whose ranks vary most among them."""
    column = ranks[rows, ranks[rows].var(axis=0).argmax()]
    return rows[column <= column.mean()], rows[column > column.mean()]


def _resolving_cells(
    cells: list[Bin], points: np.ndarray, ranks: np.ndarray, y: np.ndarray, weights: np.ndarray, least_noise: float
) -> list[Bin]:
    """Halve the cells whose residuals hold a feature, the strongest first, until none does or there are too many."""
    most = min(_MOST_CELLS, len(y) // 4)
    if len(cells) <= _NEIGHBOURS or len(cells) >= most:
        return cells

    def excess(cell: Bin, noise: float) -> float:
        """Return the chi-squared beyond that of noise, or 0 if noise could explain it or the cell is one point."""
        found, freedom = misfit([cell], y, weights), len(cell.rows) - cell.terms
        limit = max(_CONTRAST * freedom, (np.sqrt(freedom) + _SIGNIFICANT / 2) ** 2)
        return found - freedom * noise if found > limit * noise and np.ptp(ranks[cell.rows], axis=0).any() else 0

    noises = np.maximum(_local_noise(cells, ranks, y, weights), least_noise).tolist()
    strengths = [
        strength if (strength := excess(cell, noise)) and _is_narrow(cell, points, ranks, y, weights, noise) else 0
        for cell, noise in zip(cells, noises)
    ]
    if sum(strengths) < _LEAST_SHARE * misfit(cells, y, weights):
        return cells
    faintest = _FAINTEST * max(strengths)
    while len(cells) < most and max(strengths) > faintest:
        place = int(np.argmax(strengths))
        halves = [_cell(part, points, y, weights) for part in _halves(cells[place].rows, ranks)]
        cells[place : place + 1], noises[place : place + 1] = halves, [noises[place]] * 2
        strengths[place : place + 1] = [excess(half, noises[place]) for half in halves]
    return [_sampled(cell, points, y, weights) if strength else cell for cell, strength in zip(cells, strengths)]


def _local_noise(cells: list[Bin], ranks: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the median variance of the residuals in the cells around each.

    The noise, and the error of a polynomial on a smooth function, change little from one cell to the next.
    """
    variances = np.array([misfit([cell], y, weights) / max(1, len(cell.rows) - cell.terms) for cell in cells])
    centres = np.array([ranks[cell.rows].mean(axis=0) for cell in cells])
    nearest = np.argsort(np.sum((centres[:, None] - centres) ** 2, axis=-1), axis=1)[:, 1 : _NEIGHBOURS + 1]
    return np.quantile(variances[nearest], 0.5, axis=1, method="lower")


def _is_narrow(
    cell: Bin, points: np.ndarray, ranks: np.ndarray, y: np.ndarray, weights: np.ndarray, noise: float
) -> bool:
    """Return whether a cell's large residuals are those of a narrow feature.

    On a steep but smooth function, the polynomial's highest terms remove most of them. At a mere outlier, no row
    next to the worst one is far out on the same side.
    """
    variables = int(np.count_nonzero(np.ptp(ranks[cell.rows], axis=0)))
    degree = sum(cell.terms >= comb(variables + order, order) for order in (1, 2, 3))
    simpler = _cell(cell.rows, points, y, weights, degree=int(degree > 1))
    if misfit([cell], y, weights) < _UNEXPLAINED[degree] * misfit([simpler], y, weights):
        return False
    residuals, own = np.sqrt(weights[cell.rows]) * (y[cell.rows] - cell.smooth), ranks[cell.rows]
    worst = np.argmax(np.abs(residuals))
    nearest = np.argsort(np.sum((own - own[worst]) ** 2, axis=1))[:4]
    agreeing = np.sign(residuals[worst]) * residuals[nearest[nearest != worst]]
    return bool(np.any(agreeing > _SIGNIFICANT / 2 * np.sqrt(noise)))


def _sampled(cell: Bin, points: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Bin:
    """Return the cell with the value that was measured at its node, and with no residuals."""
    at_node = cell.rows[(points[cell.rows] == cell.nodes).all(axis=1)]
    return cell._replace(values=np.average(y[at_node], weights=weights[at_node], keepdims=True), smooth=y[cell.rows])


def _cell(rows: np.ndarray, points: np.ndarray, y: np.ndarray, weights: np.ndarray, degree: int = 3) -> Bin:
    """Return a cell whose node is its central row, with the value there of a polynomial of that degree at most."""
    points, y, weights = points[rows], y[rows], weights[rows]
    width = np.ptp(points, axis=0)
    scaled = ((points - np.average(points, axis=0, weights=weights)) / np.where(width > 0, width, 1))[:, width > 0]
    centre = int(np.argmin((scaled**2).sum(axis=1)))
    terms = [np.ones(len(rows))]
    for order in range(1, degree + 1):
        products = list(combinations_with_replacement(range(scaled.shape[1]), order))
        if len(terms) + len(products) > min(len(rows) / order, 64):
            break
        terms += [scaled[:, product].prod(axis=1) for product in products]
    design, root = np.stack(terms, axis=1), np.sqrt(weights)
    smooth = design @ np.linalg.lstsq(root[:, None] * design, root * y)[0]
    node = slice(centre, centre + 1)
    return Bin(
        rows, points[node], weights.sum(keepdims=True), smooth[node], smooth, np.ones((len(rows), 1)), len(terms)
    )
