"""Tries a likelihood before any long work, and turns its faults into advice."""

import hashlib
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bayes_esr.backend.cache_keys import array_digest, cache_key
from bayes_esr.expressions import Domain
from bayes_esr.likelihoods.function import Function, split_columns
from bayes_esr.likelihoods.protocol import Likelihood, Residuals, evaluate_likelihood


class Trial(NamedTuple):
    domain: Domain  # includes any fixed points outside x at which f is called
    work: float  # the cost of one evaluation, in values of f
    signature: str  # a hash of its code and data, including whatever a plug-in's lambda closes over now


def check_likelihood(likelihood: Any) -> Trial:
    """Raises ValueError, naming the fix, unless the likelihood can be compiled and differentiated."""
    if not isinstance(likelihood, Likelihood):
        raise ValueError(f"Expected a likelihood, such as Gaussian(x, y, sigma), got {type(likelihood).__name__}.")
    sizes: list[int] = []
    fixed = [likelihood.x]

    class Spy(Function):
        def _columns(self, points: tuple[Any, ...]) -> list[Array]:
            columns = split_columns(self.variables, points)
            if not any(isinstance(column, jax.core.Tracer) for column in columns):
                fixed.append(np.stack(np.broadcast_arrays(*columns), axis=-1).reshape(-1, len(columns)))
            sizes.append(max(column.size for column in columns))
            return super()._columns(points)

    def log_prob(scale: Array, nuisance: dict[str, Array]) -> Array:
        f = Spy(lambda *columns: scale * (1 + sum(column**2 for column in columns)), likelihood.variables)
        residuals = evaluate_likelihood(likelihood, f, nuisance)
        if not isinstance(residuals, Residuals):
            raise ValueError("residuals must return Residuals(whitened, log_norm).")
        if np.shape(residuals.log_norm) != () or residuals.log_norm is None:
            raise ValueError(
                f"The log-likelihood must be one number, got {np.shape(residuals.log_norm) or None}. "
                "Return its .sum() over the data."
            )
        if not sizes:
            raise ValueError("The likelihood never calls f. It is handed the function itself: use f(x).")
        return residuals.log_prob

    starts = {name: np.float64(spec.start) for name, spec in likelihood.nuisance.items()}
    try:
        code, arrays, _ = cache_key(lambda *args: jax.jvp(log_prob, args, args), np.float64(1), starts)
    except jax.errors.TracerBoolConversionError as error:
        raise ValueError("The likelihood branches on the function's values. Use jnp.where in place of if.") from error
    except jax.errors.JAXTypeError as error:
        raise ValueError(
            "The likelihood passes the function's values to NumPy, SciPy or math, which cannot be "
            "differentiated. Use jax.numpy (jnp.sqrt for np.sqrt) and jax.scipy or NumPyro."
        ) from error
    except TypeError as error:
        raise ValueError(
            f"The likelihood failed when called with f and the nuisances {list(starts)} as keywords: {error}. "
            "Note that f is the function itself, so its values are f(x), and that data must be NumPy or JAX arrays."
        ) from error
    domain = Domain.of(likelihood.variables, np.concatenate(fixed), likelihood.units)
    matrices = sum(array.size for array in arrays.values() if array.ndim > 1)
    ranges = [(name, spec.low, spec.high, spec.start) for name, spec in likelihood.nuisance.items()]
    digest = hashlib.sha256(repr((likelihood.variables, ranges, code, array_digest(likelihood.x), *arrays)).encode())
    return Trial(domain, max(16, likelihood.work or sum(sizes) + matrices // 64), digest.hexdigest())
