"""Tries a likelihood before any long work, and turns its faults into advice."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_esr.backend.cache_keys import array_digest, cache_key, differentiated, digest, unknown_function
from bayes_esr.backend.compiling import compile_kernel
from bayes_esr.expressions import Domain
from bayes_esr.likelihoods.function import Function, split_columns
from bayes_esr.likelihoods.nuisance import Nuisance
from bayes_esr.likelihoods.protocol import Likelihood, Residuals, evaluate_likelihood
from bayes_esr.machine import double_precision

_DECADES = np.sinh(np.linspace(-4.8, 4.8, 33))  # of the probe functions' sizes: dense near 1, and out to 1e60


class Trial(NamedTuple):
    """What one traced call of a likelihood shows."""

    domain: Domain  # includes any fixed points outside x at which f is called
    work: float  # the cost of one evaluation, in values of f
    signature: str  # a hash of its code and data, including whatever a plug-in's lambda closes over now


def check_likelihood(likelihood: Any) -> Trial:
    """Raise ValueError, naming the fix, unless the likelihood can be compiled and differentiated."""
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

    def terms(parameter: Array, nuisance: dict[str, Array]) -> list[Array]:
        f = Spy(lambda *columns: unknown_function(*columns, parameter), likelihood.variables)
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
        return _terms(likelihood, residuals, nuisance)

    starts = {name: np.float64(spec.start) for name, spec in likelihood.nuisance.items()}
    order = 1 if likelihood.is_least_squares else 2  # of the derivatives that the optimiser takes
    try:
        key = cache_key(differentiated(terms, order), np.float64(1), starts)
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
    matrices = sum(array.size for array in key.arrays.values() if array.ndim > 1)
    specs = likelihood.nuisance.items()
    ranges = [(name, spec.low, spec.high, spec.start, spec.logarithmic, spec.profiled) for name, spec in specs]
    outline = (likelihood.variables, likelihood.units, likelihood.n_data, ranges, array_digest(likelihood.x))
    signature = digest(outline, key.signature(partial(_probe_values, likelihood)))
    return Trial(domain, max(16, likelihood.work or sum(sizes) + matrices // 64), signature)


def _terms(likelihood: Likelihood, residuals: Residuals, nuisance: dict[str, Array]) -> list[Array]:
    """Return all that a fit depends on: the residuals, and the nuisances' priors that count as measurements."""
    priors = [(spec.measurement, nuisance[name]) for name, spec in likelihood.nuisance.items()]
    measured = [prior.log_prob(value) for prior, value in priors if prior is not None]
    return [residuals.whitened, jnp.asarray(residuals.log_norm, float), *measured]


def _probe_values(likelihood: Likelihood) -> Iterator[np.ndarray]:
    """Yield the likelihood's residuals, and their slopes, for fixed functions of many sizes and both signs.

    They identify a likelihood whose code does not show its data. Only the probes at which it is defined are kept.
    """
    centre, spread = np.median(likelihood.x, axis=0), np.ptp(likelihood.x, axis=0)
    weights = np.sqrt(np.arange(len(centre)) + 2) / np.where(spread > 0, spread, 1)

    def terms(phase: Array, size: Array, nuisance: dict[str, Array]) -> list[Array]:
        def apply(*columns: Array) -> Array:
            return size * jnp.exp(jnp.sin(phase + sum(w * (c - m) for w, c, m in zip(weights, columns, centre))))

        residuals = evaluate_likelihood(likelihood, Function(apply, likelihood.variables), nuisance)
        return [residuals.log_prob, residuals.whitened]

    random = np.random.default_rng(0)
    probes = [
        (
            np.float64(random.uniform(0, 7)),
            np.float64(size),
            {name: _near_start(spec, random) for name, spec in likelihood.nuisance.items()},
        )
        for size in (0, *10**_DECADES, *-(10**_DECADES))
    ]
    kernel = double_precision()(compile_kernel(differentiated(terms, 1), *probes[0]))
    for probe in probes:
        values = [np.asarray(each) for each in jax.tree.leaves(kernel(*probe))]
        if np.isfinite(values[0]):
            yield from values


def _near_start(spec: Nuisance, random: np.random.Generator) -> np.float64:
    """Return a value within the nuisance's range. At its start alone, often zero, it could hide some of the data."""
    reach = abs(spec.start) or 1
    low, high = max(spec.low, spec.start - reach), min(spec.high, spec.start + reach)
    return np.float64((spec.start + random.uniform(low, high)) / 2)
