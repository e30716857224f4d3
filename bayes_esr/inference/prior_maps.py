"""The default prior in a form that samplers can use: a map from standard normal numbers to the parameters."""

from itertools import product
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_esr.expressions.elementary import magnitude
from bayes_esr.fitting.optimum import Optimum, curves
from bayes_esr.fitting.uncertainty import Uncertainty
from bayes_esr.scoring.parameter_priors import NaturalPrior

_LINEAR = 0.02  # a relative error under which a parameter and its logarithm are as good as each other
_APART = 2  # errors from 0, beyond which a parameter's two signs are separate modes
_MOST_TRIED = 8  # parameters, of which every choice of logarithms is tried


class PriorMap(NamedTuple):
    """The relative changes ``d = inverse @ (e - centre)`` of a standard normal e, as in `NaturalPrior`.

    A parameter is theta + |theta| d or, where `is_logarithmic`, the same to first order with its sign kept.
    """

    theta: Any
    is_logarithmic: Any
    centre: Any
    whitening: Any
    inverse: Any

    @classmethod
    def of(cls, optimum: Optimum, spread: Uncertainty, prior: NaturalPrior) -> "PriorMap":
        flags = _logarithmic(optimum, spread)
        return cls(optimum.theta, flags, prior.centre, prior.whitening, np.linalg.inv(prior.whitening))

    def padded(self, slots: int) -> "PriorMap":
        """Return the map with zeros for the unused slots."""
        return PriorMap(*(np.pad(part, (0, slots - len(part))) for part in self))

    def parameters(self, normal: Array) -> Array:
        d = jnp.sum(self.inverse * (normal - self.centre), axis=1)
        stretched = self.theta * jnp.exp(jnp.where(self.is_logarithmic, jnp.sign(self.theta) * d, 0))
        return jnp.where(self.is_logarithmic, stretched, self.theta + magnitude(self.theta) * d)

    def normal(self, parameters: Array) -> Array:
        ratio = jnp.sign(self.theta) * jnp.log(jnp.abs(parameters / self.theta))
        d = jnp.where(self.is_logarithmic, ratio, (parameters - self.theta) / magnitude(self.theta))
        return self.centre + jnp.sum(self.whitening * d, axis=1)

    def sample(self, names: tuple[str, ...]) -> dict[str, Array]:
        """Declare a NumPyro site for each parameter, given those before it."""
        import numpyro
        import numpyro.distributions as dist

        lower, mean = np.linalg.qr(self.inverse.T).R.T, -self.inverse @ self.centre
        values, normal = {}, list[Array]()
        for i, (name, theta) in enumerate(zip(names, self.theta.tolist())):
            centre, width = mean[i] + sum(a * e for a, e in zip(lower[i], normal)), abs(lower[i, i])
            sign, size = np.sign(theta), magnitude(theta)
            if self.is_logarithmic[i]:
                prior = dist.LogNormal(np.log(size) + sign * centre, width)
                flip = dist.transforms.AffineTransform(0.0, -1.0, domain=dist.constraints.positive)
                values[name] = numpyro.sample(name, prior if sign > 0 else dist.TransformedDistribution(prior, flip))
                d = sign * jnp.log(jnp.abs(values[name] / theta))
            else:
                values[name] = numpyro.sample(name, dist.Normal(theta + size * centre, size * width))
                d = (values[name] - theta) / size
            normal.append((d - centre) / lower[i, i])
        return values


def _logarithmic(optimum: Optimum, spread: Uncertainty) -> np.ndarray:
    """Choose the parameters that are sampled in their logarithms.

    Those are one from each pair of mirror modes, so that the curve is counted once, and whichever others make the
    curve most nearly linear along the posterior's axes.
    """
    theta, axes = optimum.theta, spread.axes
    relative, pinned = spread.errors / magnitude(theta), np.zeros(len(theta), bool)
    for flipped in optimum.mirrors[1:] < 0:
        best = np.argmin(np.where(flipped, relative, np.inf))
        pinned[best] |= not (flipped & pinned).any() and relative[best] < 1 / _APART
    open_ = np.flatnonzero(~pinned & (relative > _LINEAR) & np.isfinite(relative) & (theta != 0))[:_MOST_TRIED]
    choices = np.tile(pinned, (2 ** len(open_), 1))
    choices[:, open_] = list(product((False, True), repeat=len(open_)))
    with np.errstate(all="ignore"):
        middle, moves = curves(optimum.tree, theta, optimum.fitter), np.array([axes, -axes])[:, None]
        moved = np.where(choices[:, None], theta * np.exp(np.sign(theta) * moves), theta + magnitude(theta) * moves)
        bends = np.abs(curves(optimum.tree, moved, optimum.fitter).sum(axis=0) - 2 * middle).sum(axis=(1, 2))
        # A logarithm must halve the bend to be chosen.
        merits = (bends + 1e-9 * np.abs(middle).sum()) * 2.0 ** choices.sum(axis=1)
    return choices[np.argmin(np.where(np.isnan(merits), np.inf, merits))]
