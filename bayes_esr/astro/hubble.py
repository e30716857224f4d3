"""The likelihood of direct measurements of H(z), such as those from cosmic chronometers."""

import jax.numpy as jnp
from numpy.typing import ArrayLike

from bayes_esr.astro.distances import as_redshifts, check_one_error
from bayes_esr.likelihoods import Gaussian, Panel, check_aligned, plain_measurements

_UNIT = "km / (Mpc s)"


class HubbleRates(Gaussian):
    """Measurements of H = sqrt(f(1 + z)), whose figures have labelled axes."""

    data_fields = Gaussian.data_fields
    row_arrays = Gaussian.row_arrays

    def panels(self) -> list[Panel]:
        return [panel._replace(x_label="1 + z", y_label="H (km/s/Mpc)") for panel in super().panels()]


def hubble_rates(
    z: ArrayLike, hubble: ArrayLike, sigma: ArrayLike | None = None, *, cov: ArrayLike | None = None
) -> Gaussian:
    """Return the likelihood of your own table of H(z) in km/s/Mpc, with error bars or a covariance matrix.

    Here f is H^2, and x = 1 + z. Astropy quantities are converted to km/s/Mpc.
    """
    check_one_error(sigma, cov)
    check_aligned(z=z, hubble=hubble, sigma=sigma, cov=cov)
    x = 1 + as_redshifts(z, allow_zero=True)
    hubble, sigma, cov = plain_measurements("hubble", hubble, sigma, cov, len(x), _UNIT)
    rates = HubbleRates(x, hubble, sigma, cov=cov, predict=lambda f: jnp.sqrt(f(x)))
    rates.y_unit = _UNIT
    return rates
