"""Linear algebra on curvature matrices. Every function takes one matrix or a stack of them.

A *root* of a curvature H is a matrix R with H = R'R. It holds twice as many digits of H's weak directions as H does,
which a polynomial in Julian dates needs.
"""

import numpy as np

NULL = 1e-13  # a singular value of a root with unit columns, or an eigenvalue of a correlation matrix, that counts as 0


def correlation(curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix scaled to a unit diagonal, and the scales, which are 0 for a direction without curvature."""
    matrix = np.where(np.isfinite(curvature), curvature, 0).astype(float)
    scales = np.sqrt(np.abs(matrix.diagonal(0, -2, -1)))
    safe = np.where(scales > 0, scales, 1)
    with np.errstate(over="ignore"):
        scaled = (matrix / safe[..., :, None] / safe[..., None, :]).clip(-1e100, 1e100)
    return (scaled if scales.all() else scaled + (scales == 0)[..., None] * np.eye(matrix.shape[-1])), scales


def is_definite(curvature: np.ndarray, rounding: float) -> np.ndarray:
    """Say whether the matrix is positive definite beyond rounding error, on the directions that have curvature."""
    size = curvature.shape[-1]
    return np.linalg.eigvalsh(correlation(curvature)[0]).min(axis=-1, initial=1) > rounding * size


def _schur(scaled: np.ndarray, count: int) -> np.ndarray:
    if count == scaled.shape[-1]:
        return scaled
    cross, others = scaled[..., :count, count:], scaled[..., count:, count:]
    return scaled[..., :count, :count] - cross @ np.linalg.pinv(others, hermitian=True) @ cross.mT


def marginalise(hessian: np.ndarray, count: int) -> np.ndarray:
    """Return the curvature of the first `count` coordinates while the others follow: the Schur complement."""
    if count == hessian.shape[-1]:
        return hessian
    scaled, scales = correlation(hessian)
    with np.errstate(all="ignore"):  # far from an optimum the entries can be of any size
        return _schur(scaled, count) * scales[..., :count, None] * scales[..., None, :count]


def root(curvature: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a root of `marginalise`, and whether that is positive definite. Negative curvature counts by its size."""
    scaled, scales = correlation(curvature)
    values, vectors = np.linalg.eigh(_schur(scaled, count))
    sizes = np.sqrt(np.where(np.abs(values) > NULL, np.abs(values), 0))
    is_positive = (values > NULL).all(axis=-1) & (scales[..., :count] > 0).all(axis=-1)
    return sizes[..., None] * vectors.mT * scales[..., None, :count], np.asarray(is_positive)


def decompose(root: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the norms of a root's columns and, with those scaled to 1, its singular values and right vectors."""
    norms = np.hypot.reduce(root, axis=-2, initial=0)
    _, values, vectors = np.linalg.svd(root / np.where(norms > 0, norms, 1)[..., None, :])
    return norms, values, vectors


def error_axes(root: np.ndarray, null: float = NULL) -> tuple[np.ndarray, np.ndarray]:
    """Return independent moves by one error, as rows, and whether there is one for every direction.

    A direction without curvature gets no move, so the covariance A'A of the axes A is a pseudo-inverse.
    """
    norms, values, vectors = decompose(root)
    with np.errstate(over="ignore"):
        axes = (
            vectors
            / np.where(values > null, values, np.inf)[..., None]
            / np.where(norms > 0, norms, np.inf)[..., None, :]
        )
    return axes, np.asarray((values > null).all(axis=-1))


def errors_and_covariance(axes: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convert axes of relative changes for parameters of these `sizes`. One that no axis moves has no finite error."""
    with np.errstate(over="ignore", invalid="ignore"):
        relative, moves = np.hypot.reduce(axes, axis=-2, initial=0), axes * sizes[..., None, :]
        covariance = moves.mT @ moves
        is_free = (relative == 0)[..., None] & np.eye(axes.shape[-1], dtype=bool)
        return np.where(relative == 0, np.inf, relative) * sizes, np.where(is_free, np.inf, covariance)


def covariance(curvature: np.ndarray, regular: np.ndarray | bool = True) -> np.ndarray:
    """Return the inverse. Where the matrix is not `regular`, each variance is that with the others held fixed."""
    scaled, scales = correlation(curvature)
    inverse = np.linalg.inv(np.where(np.asarray(regular)[..., None, None], scaled, np.eye(curvature.shape[-1])))
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        return np.where(inverse == 0, 0, inverse / scales[..., :, None] / scales[..., None, :])
