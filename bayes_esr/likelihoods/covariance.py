"""Checks a covariance matrix, and finds the coordinates in which its errors are independent."""

from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayes_esr.likelihoods.arrays import as_errors, as_floats, as_vector, place
from bayes_esr.likelihoods.units import errors_in_unit, given_unit, in_unit

_INVERSE_ITERATIONS = 4
_SAMPLED_ROWS = 20
_FEWEST_DIGITS = 6  # shorter numbers may well be exact


def as_covariance(values: ArrayLike, rows: int, of: Any = None, unit: str | None = None) -> np.ndarray:
    """Return a symmetric matrix with a positive diagonal. Asymmetry at the level of a printed file is averaged out.

    `of` and `unit` are those of `as_errors`.
    """
    cov = as_floats("cov", values, convert=lambda values: errors_in_unit("cov", values, of, unit, power=2))
    if cov.shape != (rows, rows):
        raise ValueError(f"cov must be ({rows}, {rows}), got {cov.shape}. For error bars use sigma=.")
    if (np.diag(cov) <= 0).any():
        raise ValueError(f"cov is not positive definite: its diagonal is not positive in {place(np.diag(cov) <= 0)}.")
    sigma = np.sqrt(np.diag(cov))
    asymmetric = np.abs(cov - cov.T) > 1e-4 * np.outer(sigma, sigma)
    if asymmetric.any():
        i, j = np.argwhere(asymmetric)[0]
        raise ValueError(f"cov is not symmetric: cov[{i}, {j}] is {cov[i, j]:g} but cov[{j}, {i}] is {cov[j, i]:g}.")
    return (cov + cov.T) / 2


def plain_measurements(
    name: str, values: ArrayLike, sigma: ArrayLike | None, cov: ArrayLike | None, rows: int, unit: str | None
) -> tuple[np.ndarray, ArrayLike | None, ArrayLike | None]:
    """Return measurements with their error bars and covariance, either of which may be None, all in a fixed unit."""
    given, plain = given_unit(values), as_vector(name, values, rows, unit)
    if sigma is not None:
        sigma = as_errors("sigma", sigma, rows, of=given, unit=unit)
    if cov is not None and (given is not None or given_unit(cov) is not None):
        cov = as_covariance(cov, rows, given, unit)
    return plain, sigma, cov


def precision_of(values: Any) -> float:
    """Return the relative precision of a matrix, which is less than float64's if it was float32 or was printed.

    It counts as printed if it has many different fractions, and they all end after the same number of digits.
    """
    array = np.asarray(in_unit("cov", values, given_unit(values)))
    if array.dtype.kind != "f":
        return 2.0**-52
    sample = np.unique(array[:_SAMPLED_ROWS, :_SAMPLED_ROWS]).tolist()
    digits = max(len(f"{Decimal(repr(abs(entry))).normalize():e}".partition("e")[0]) - 1 for entry in sample)
    is_printed = len(sample) > 10 and digits >= _FEWEST_DIGITS and any(entry % 1 for entry in sample)
    binary = 2.0 ** -{2: 10, 4: 23}.get(getattr(getattr(values, "dtype", array.dtype), "itemsize", 8), 52)
    return max(binary, 2.5 * 10.0**-digits if is_printed else 0)


def decorrelate(cov: np.ndarray, orthogonal: bool, precision: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a matrix of unit determinant that makes the errors independent, and their sizes afterwards.

    Only an orthogonal one leaves an added scatter the same in every row; a triangular one is quicker to find.
    """
    from scipy.linalg import solve_triangular

    scales = np.sqrt(np.diag(cov))
    factor = _factor(cov / scales / scales[:, None], precision)
    if orthogonal:
        return _principal_axes(factor * scales[:, None])
    sigma = np.diag(factor) * scales
    return solve_triangular(factor, np.eye(len(cov)), lower=True) / scales * sigma[:, None], sigma


def _factor(correlation: np.ndarray, precision: float) -> np.ndarray:
    """Return the Cholesky factor of a correlation matrix, unless rounding could account for its least eigenvalue.

    Rounding leaves the zero eigenvalue of a singular matrix positive about half of the time, and the factor's
    diagonal need not show it. Inverse iteration does, whatever the units of the rows.
    """
    from scipy.linalg import cho_solve

    singular = (
        "cov is not positive definite: it is singular to rounding error. Is a row repeated, or was it estimated "
        f"from too few mocks? It takes more than {len(correlation)}, one for each row."
    )
    try:
        factor = np.linalg.cholesky(correlation)
    except np.linalg.LinAlgError as error:
        least = np.linalg.eigvalsh(correlation)[0]
        if least > -1e-6:
            raise ValueError(singular) from error
        raise ValueError(
            f"cov is not positive definite: the least eigenvalue of its correlation matrix is {least:.3g}."
        ) from error
    vector, least = np.random.default_rng(0).standard_normal(len(factor)), 1.0
    for _ in range(_INVERSE_ITERATIONS):
        vector = cho_solve((factor, True), vector / np.linalg.norm(vector), check_finite=False)
        least = 1 / float(np.linalg.norm(vector))
    # The entries' own rounding errors add up at random, and those of the factorisation grow with the rows.
    if not least > 4 * precision + 4 * len(factor) * np.finfo(float).eps:
        raise ValueError(singular)
    return factor


def _principal_axes(factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the covariance's eigenvectors as rows, and the roots of its eigenvalues, from its Cholesky factor."""
    from scipy.linalg.lapack import dgejsv

    scales = np.linalg.norm(factor, axis=1)
    if scales.max() < 1e4 * scales.min():
        vectors, sigma, _ = np.linalg.svd(factor)
        return vectors.T, sigma
    # Jacobi's method is slower, but keeps the digits of the small singular values however the rows are scaled.
    sigma, _, vectors, work, _, _ = dgejsv(factor.T, joba=0, jobr=0, jobp=0)
    return vectors.T, sigma * work[0] / work[1]
