"""Standard clocks: direct measurements of H(z)."""

from typing import Any

import jax.numpy as jnp

from bayes_esr.astro.distances import as_redshifts, check_one_error
from bayes_esr.likelihoods import Gaussian, Panel
from bayes_esr.likelihoods.arrays import as_vector


class HubbleRates(Gaussian):
    def panels(self) -> list[Panel]:
        return [panel._replace(x_label="1 + z", y_label="H (km/s/Mpc)") for panel in super().panels()]


def hubble_rates(z: Any, hubble: Any, sigma: Any = None, *, cov: Any = None) -> Gaussian:
    """Your own table of H(z) in km/s/Mpc, with error bars or a covariance matrix. f is H^2, and x = 1 + z."""
    check_one_error(sigma, cov)
    x = 1 + as_redshifts(z, allow_zero=True)
    return HubbleRates(x, as_vector("hubble", hubble, len(x)), sigma, cov=cov, predict=lambda f: jnp.sqrt(f(x)))
