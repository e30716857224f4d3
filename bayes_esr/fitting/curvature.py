"""What a Hessian says about the parameters. Every function takes one matrix or a stack of them."""

import numpy as np

_ROUNDING = 2e-15  # of a correlation matrix's eigenvalues, for each dimension


def correlation(curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix scaled to a unit diagonal, and the scales, which are 0 for a direction without curvature."""
    matrix = np.where(np.isfinite(curvature), curvature, 0).astype(float)
    scales = np.sqrt(np.abs(matrix.diagonal(0, -2, -1)))
    safe = np.where(scales > 0, scales, 1)
    with np.errstate(over="ignore"):
        scaled = (matrix / safe[..., :, None] / safe[..., None, :]).clip(-1e100, 1e100)
    return (scaled if scales.all() else scaled + (scales == 0)[..., None] * np.eye(matrix.shape[-1])), scales


def is_definite(curvature: np.ndarray, rounding: float) -> np.ndarray:
    """Whether the matrix is positive definite beyond rounding error, on the directions that have curvature."""
    size = curvature.shape[-1]
    return np.linalg.eigvalsh(correlation(curvature)[0]).min(axis=-1, initial=1) > rounding * size


def has_full_rank(curvature: np.ndarray) -> np.ndarray:
    """Whether no direction that has curvature is a combination of the others."""
    size = curvature.shape[-1]
    return np.abs(np.linalg.eigvalsh(correlation(curvature)[0])).min(axis=-1, initial=1) > _ROUNDING * size


def marginalise(hessian: np.ndarray, count: int) -> np.ndarray:
    """The curvature of the first `count` coordinates while the others follow: the Schur complement."""
    if count == len(hessian):
        return hessian
    scaled, scales = correlation(hessian)
    cross, others = scaled[:count, count:], scaled[count:, count:]
    with np.errstate(all="ignore"):  # far from an optimum the entries can be of any size
        inverse = 1 / others if len(others) == 1 else np.linalg.pinv(others, hermitian=True)
        own = scaled[:count, :count] - cross @ inverse @ cross.T
        return own * np.outer(scales[:count], scales[:count])


def covariance(curvature: np.ndarray, regular: np.ndarray | bool) -> np.ndarray:
    """The inverse. Where the matrix is not `regular`, each variance is that with the others held fixed."""
    scaled, scales = correlation(curvature)
    identity = np.eye(curvature.shape[-1])
    inverse = np.linalg.inv(np.where(np.asarray(regular)[..., None, None], scaled, identity))
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        return np.where(inverse == 0, 0, inverse / scales[..., :, None] / scales[..., None, :])


def errors_and_covariance(curvature: np.ndarray, regular: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, ...]:
    """Of parameters whose curvature is per change of one of their `units`."""
    relative = covariance(curvature, regular)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.sqrt(relative.diagonal(0, -2, -1)) * units, relative * units[..., None, :] * units[..., None]
