"""Named expansion histories, and numbers to derive from any f = H^2 of x = 1 + z.

The numbers are functions of f, for `Model.derived` and `Results.derived`. Those that depend on redshift are
made by a call: ``results.derived(Om([0.5, 1]))``.
"""

from collections.abc import Callable
from numbers import Real

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from bayes_esr.likelihoods import Function, as_floats

LCDM = "a0 + a1*x**3"  # Omega_m = a1 / (a0 + a1)
LAMBDA_FLUID = "a0 + a1*x**a2"
# For likelihoods that see only f / f(1), where an overall factor would be a redundant parameter.
LCDM_SHAPE = "a0 + x**3"  # Omega_m = 1 / (1 + a0)
LAMBDA_FLUID_SHAPE = "a0 + x**a1"


def H0(f: Function) -> Array:
    """Return the Hubble constant, sqrt(f(1)). It means nothing under a likelihood that sees only f / f(1)."""
    return jnp.sqrt(f(1.0))


def q0(f: Function) -> Array:
    """Return the deceleration parameter today, d log H / d log x - 1."""
    return f.derivative(1.0) / (2 * f(1.0)) - 1


def Om(z: ArrayLike) -> Callable[[Function], Array]:
    """Return the diagnostic (E^2 - 1) / (x^3 - 1), where E = H / H0. For flat LCDM it is Omega_m at every redshift."""
    x = _one_plus(z)
    today = np.abs(x - 1) < 1e-8  # where the ratio is 0 / 0, so its limit is taken

    def diagnostic(f: Function) -> Array:
        ratio = (f(x.ravel()).reshape(x.shape) - f(1.0)) / np.where(today, 1, x**3 - 1)
        return jnp.where(today, f.derivative(1.0) / 3, ratio) / f(1.0)

    return diagnostic


def w(z: ArrayLike, omega_m: float) -> Callable[[Function], Array]:
    """Return the equation of state of all that is not matter: (x f' / 3 - f) / (f - omega_m f(1) x^3).

    The expansion cannot tell matter from dark energy that mimics it, so `omega_m` must be given. With 0, this is
    the equation of state of the universe as a whole.
    """
    x = _one_plus(z)
    if not isinstance(omega_m, Real) or not 0 <= omega_m < 1:
        raise ValueError(f"omega_m must be a number from 0 to below 1, got {omega_m!r}.")

    def equation_of_state(f: Function) -> Array:
        value, slope = f(x.ravel()).reshape(x.shape), f.derivative(x.ravel()).reshape(x.shape)
        return (x * slope / 3 - value) / (value - omega_m * f(1.0) * x**3)

    return equation_of_state


def _one_plus(z: ArrayLike) -> np.ndarray:
    x = np.asarray(1 + as_floats("z", z))
    if (x <= 0).any():
        raise ValueError(f"z must be above -1, got {x.min() - 1:g}.")
    return x
