"""The likelihood of the distance moduli of type Ia supernovae."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from bayes_esr.astro.distances import SPEED_OF_LIGHT, Distances, as_redshifts, comoving_distance
from bayes_esr.likelihoods import (
    Function,
    Nuisance,
    Panel,
    Residuals,
    as_vector,
    check_aligned,
    given_unit,
    log_abs,
    plain_measurements,
    reduce_system,
)

REFERENCE_H0 = 70.0  # km/s/Mpc; it only sets the zero of a free offset
_OFFSET_RANGE = 3.0  # magnitudes on either side of the offset that a coasting universe would need
_MAGNITUDES = 5 / np.log(10)  # for each e-fold of distance


class Supernovae(Distances):
    """The likelihood of moduli mu = 5 log10(d_L / Mpc) + 25, where d_L is the luminosity distance.

    The logarithm of the mean integrand is interpolated, so the moduli are linear in its values at the anchors.
    One QR decomposition then leaves a residual for each anchor, however many supernovae there are.

    Args:
        offset: the name of the nuisance that is added to every modulus, if there is one.
        hosts: for a calibrator, the modulus of its host, which it is compared with; NaN for any other supernova.
            Calibrators fix the offset, so f is then H^2 and not only its shape.
    """

    data_fields = ("baseline", "matrix", "target", "shift")
    surrogate_nodes = 22

    def __init__(
        self,
        z: np.ndarray,
        mu: np.ndarray,
        sigma: ArrayLike | None,
        cov: ArrayLike | None,
        z_helio: np.ndarray,
        offset: str | None,
        hosts: np.ndarray | None = None,
    ) -> None:
        self.offset, self.z_helio = offset, z_helio
        self.in_flow = np.full(len(z), True) if hosts is None else np.isnan(hosts)
        self.is_shape = offset is not None and bool(self.in_flow.all())
        coasting = _modulus((1 + z_helio) * SPEED_OF_LIGHT * np.log1p(z))  # the moduli if H = 1 + z
        self.baseline = coasting if hosts is None else np.where(self.in_flow, coasting, hosts)
        nuisance = {}
        if offset is not None:
            start = float(np.round(np.median(mu - self.baseline + self.in_flow * _MAGNITUDES * np.log(REFERENCE_H0))))
            nuisance[offset] = Nuisance(start - _OFFSET_RANGE, start + _OFFSET_RANGE, start, profiled=True)
        super().__init__(z, mu, sigma, cov, nuisance)

    def _prepare(self) -> None:
        design = self.grid.interpolation(self.z) * self.in_flow[:, None]
        anchors = design.shape[1]
        if not self.in_flow.all():
            design = np.column_stack([design, ~self.in_flow])
        matrix, self.target, rest = reduce_system(self.whitened(design), self.whitened(self.table.y - self.baseline))
        self.matrix, self.rest = _MAGNITUDES * matrix[:, :anchors], np.array(rest)
        self.shift = matrix.sum(axis=1)  # of the residuals, for each magnitude of offset: the design's rows sum to 1

    def _scaled(self, squares: Array, today: Array) -> Array:
        return squares * (REFERENCE_H0**2 / today) if self.is_shape else squares

    def _whiten(self, f: Function, nuisance: dict[str, Array]) -> tuple[Array, Callable[[Array], Residuals]]:
        def compare(mean: Array) -> Residuals:
            whitened = self.matrix @ log_abs(mean) - self.target
            if self.offset is None:
                return Residuals(whitened)
            spec, best = self.nuisance[self.offset], -jnp.sum(whitened * (self.shift / np.sum(self.shift**2)))
            offset = nuisance.get(self.offset, jnp.clip(best, spec.low, spec.high))
            return Residuals(whitened + offset * self.shift, profile={self.offset: offset})

        squares = f(self.grid.x)
        return self._scaled(squares, squares[0]), compare

    def _curve(self, f: Function, z: np.ndarray, /, **nuisance: Any) -> Array:
        """Return the modulus of a supernova if neither it nor the observer has a peculiar velocity."""
        hubble_squared = Function(lambda x: self._scaled(f(x), f(1.0)), f.variables)
        offset = 0 if self.offset is None else nuisance[self.offset]
        return _modulus((1 + np.asarray(z)) * comoving_distance(hubble_squared, z)) + offset

    @property
    def _motion(self) -> np.ndarray:
        """The part of each modulus that is due to its heliocentric redshift."""
        return _MAGNITUDES * np.log((1 + self.z_helio) / (1 + self.z))

    def expected(self, f: Function, **nuisance: Any) -> Array:
        at_hosts = self.baseline + (0 if self.offset is None else nuisance[self.offset])
        return jnp.where(self.in_flow, self._curve(f, self.z, **nuisance) + self._motion, at_hosts)

    def panels(self) -> list[Panel]:
        """Return the Hubble diagram. It leaves out the calibrators, whose distances do not come from f."""
        label = "distance modulus" if self.offset is None else "magnitude"
        z, y, errors = (each[self.in_flow] for each in (self.z, self.table.y - self._motion, self.error_bars))
        return [Panel(z, y, errors, self._curve, "z", label, log_axes="x")]


def _modulus(luminosity_distance: Any) -> Any:
    return _MAGNITUDES * log_abs(luminosity_distance) + 25


def _magnitude_unit(mu: ArrayLike) -> str:
    """Return "mag", or the magnitudes' own unit if it has a zero point, as mag(AB) does."""
    unit = given_unit(mu)
    return str(unit) if str(getattr(unit, "function_unit", None)) == "mag" else "mag"


def supernovae(
    z: ArrayLike,
    mu: ArrayLike,
    sigma: ArrayLike | None = None,
    *,
    cov: ArrayLike | None = None,
    z_helio: ArrayLike | None = None,
    free_offset: bool = True,
    offset_name: str = "offset",
) -> Supernovae:
    """Return the likelihood of your own supernovae, with x = 1 + z.

    The prediction is mu = 5 log10((1 + z_helio) c integral(dz / H) / Mpc) + 25.

    Args:
        z: cosmological redshifts.
        mu: distance moduli, or with a free offset any standardised magnitudes.
        sigma, cov: their error bars, or their whole covariance matrix.
        z_helio: heliocentric redshifts; by default `z`.
        free_offset: fit a zero point, so that only f / f(1) = (H / H0)^2 matters. Without it `mu` must be
            calibrated, and f is H^2 in (km/s/Mpc)^2.
        offset_name: that nuisance's name. Joined tables share their zero point if they share its name.
    """
    check_aligned(z=z, mu=mu, sigma=sigma, cov=cov, z_helio=z_helio)
    z = as_redshifts(z)
    z_helio = z if z_helio is None else as_vector("z_helio", z_helio, len(z))
    mu, sigma, cov = plain_measurements("mu", mu, sigma, cov, len(z), _magnitude_unit(mu))
    if (z_helio <= -1).any():
        raise ValueError(f"z_helio must be above -1, got {z_helio.min():g} in row {z_helio.argmin()}.")
    return Supernovae(z, mu, sigma, cov, z_helio, offset_name if free_offset else None)
