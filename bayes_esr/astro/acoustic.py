"""Baryon acoustic oscillations measure distances in units of the sound horizon r_d."""

from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from bayes_esr.astro.distances import SPEED_OF_LIGHT, Distances, as_redshifts, comoving_distance
from bayes_esr.likelihoods import Function, Nuisance, Panel, Residuals, check_aligned, log_abs, plain_measurements

# Each distance is a product of powers of z, D_M and D_H = c / H.
_POWERS = {"DM": (0, 1, 0), "DH": (0, 0, 1), "DV": (1 / 3, 2 / 3, 1 / 3)}
_HUBBLE_DISTANCE = SPEED_OF_LIGHT / 100  # Mpc / h
_H_RD = Nuisance(50, 200, 100, profiled=True)  # Mpc


def _distance(powers: np.ndarray, z: np.ndarray, transverse: Array, squares: Array) -> Array:
    """Return z^p0 D_M^p1 D_H^p2 in Mpc / h, given the integral of dz / E and E^2, where E = H / H0."""
    logs = powers[0] * np.log(z) + powers[1] * log_abs(transverse) - powers[2] / 2 * log_abs(squares)
    return jnp.where(squares > 0, _HUBBLE_DISTANCE * jnp.exp(logs), jnp.nan)


def _curve(powers: np.ndarray, f: Function, z: np.ndarray, h_rd: Array | float) -> Array:
    shape, z = Function(lambda x: f(x) / f(1.0), f.variables), np.asarray(z)
    return _distance(powers, z, comoving_distance(shape, z) / SPEED_OF_LIGHT, shape(1 + z)) / h_rd


class AcousticScale(Distances):
    """The likelihood of BAO distances. They are proportional to 1 / h_rd, so that nuisance is profiled exactly."""

    data_fields = ("to_rows", "whitening", "target")
    surrogate_nodes = 16

    def __init__(
        self, z: np.ndarray, ratios: np.ndarray, quantities: np.ndarray, sigma: ArrayLike | None, cov: ArrayLike | None
    ) -> None:
        self.quantities, self.powers = quantities, np.array([_POWERS[name] for name in quantities], float).T
        super().__init__(z, ratios, sigma, cov, {"h_rd": _H_RD})

    def _prepare(self) -> None:
        self.to_rows = np.log1p(self.z)[:, None] * self.grid.interpolation(self.z)
        self.whitening, self.target = self.whitened(np.eye(len(self.z))), self.whitened(self.table.y)

    def _whiten(self, f: Function, nuisance: dict[str, Array]) -> tuple[Array, Callable[[Array], Residuals]]:
        values = f(np.concatenate([self.grid.x, 1 + self.z]))
        on_grid, at_rows = jnp.split(values / values[0], [len(self.grid.x)])

        def compare(mean: Array) -> Residuals:
            distances = self.whitening @ _distance(self.powers, self.z, self.to_rows @ mean, at_rows)
            best = jnp.sum(distances**2) / jnp.sum(distances * self.target)
            h_rd = nuisance.get("h_rd", jnp.clip(best, _H_RD.low, _H_RD.high))
            return Residuals(distances / h_rd - self.target, profile={"h_rd": h_rd})

        return on_grid, compare

    def expected(self, f: Function, **nuisance: Array | float) -> Array:
        return _curve(self.powers, f, self.z, **nuisance)

    def panels(self) -> list[Panel]:
        panels = []
        for name, powers in _POWERS.items():
            rows, curve = self.quantities == name, partial(_curve, np.array(powers))
            if rows.any():
                panels.append(
                    Panel(self.z[rows], self.table.y[rows], self.error_bars[rows], curve, "z", f"{name} / rd")
                )
        return panels


def bao(
    z: ArrayLike,
    ratios: ArrayLike,
    quantities: Sequence[str],
    sigma: ArrayLike | None = None,
    *,
    cov: ArrayLike | None = None,
) -> AcousticScale:
    """Return the likelihood of your own BAO distances, with x = 1 + z. Only f / f(1) = (H / H0)^2 matters.

    The nuisance "h_rd" is the sound horizon in Mpc times H0 / (100 km/s/Mpc).

    Args:
        ratios: distances divided by the sound horizon.
        quantities: for each row, "DM" (transverse), "DH" (c / H) or "DV" (their volume average).
        sigma, cov: the ratios' error bars, or their whole covariance matrix.
    """
    check_aligned(z=z, ratios=ratios, quantities=quantities, sigma=sigma, cov=cov)
    z, names = as_redshifts(z), np.array(quantities, str)
    if names.shape != z.shape:
        raise ValueError(f"quantities must name each of the {len(z)} rows, got shape {names.shape}.")
    unknown = sorted(set(names.tolist()) - set(_POWERS))
    if unknown:
        raise ValueError(f"Each quantity must be one of {', '.join(_POWERS)}, got {unknown[0]!r}.")
    ratios, sigma, cov = plain_measurements("ratios", ratios, sigma, cov, len(z), None)
    return AcousticScale(z, ratios, names, sigma, cov)
