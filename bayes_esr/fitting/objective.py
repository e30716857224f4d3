"""The cost that the optimiser lowers, -log L, with its gradient and curvature at one position."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_esr.expressions.elementary import magnitude
from bayes_esr.likelihoods import Function, Likelihood, Residuals
from bayes_esr.likelihoods.protocol import evaluate_likelihood

# Given the parameters, a step in them and its units, the function there, as a polynomial in the step.
Family = Callable[[Array, Array, Array], Function]
_MOST_FUSED = 6  # columns whose products are summed in one pass


class QuadraticModel(NamedTuple):
    """A quadratic model of the cost. Each parameter is measured in units of its own size."""

    cost: Array
    gradient: Array
    curvature: Array


class Objective:
    """A position is the function's parameters followed by the coordinates of the `free` nuisances."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        self.free = tuple(name for name, spec in likelihood.nuisance.items() if not spec.profiled)
        specs = [likelihood.nuisance[name] for name in self.free]
        self.bounds = np.array([spec.bounds for spec in specs]).reshape(-1, 2).T
        self.start = np.array([spec.coordinate(spec.start) for spec in specs], float)

    def values(self, names: tuple[str, ...], coordinates: Array) -> dict[str, Array]:
        specs = self.likelihood.nuisance
        return {name: jnp.exp(u) if specs[name].logarithmic else u for name, u in zip(names, coordinates)}

    def _measured(self, names: tuple[str, ...], coordinates: Array) -> Any:
        """Return -log of the nuisances' priors that count as measurements."""
        priors = {name: self.likelihood.nuisance[name].measurement for name in names}
        values = self.values(names, coordinates)
        return -sum(prior.log_prob(values[name]) for name, prior in priors.items() if prior is not None)

    def expand(self, family: Family, position: Array, names: tuple[str, ...]) -> Callable[[Array], Residuals]:
        count = len(position) - len(names)
        theta, coordinates = position[:count], position[count:]

        def residuals(step: Array) -> Residuals:
            moved = coordinates + step[count:]
            f = family(theta, step[:count], magnitude(theta))
            whitened, log_norm, profile = evaluate_likelihood(self.likelihood, f, self.values(names, moved))
            return Residuals(
                whitened.reshape(-1),
                jnp.asarray(log_norm - self._measured(names, moved), float),
                dict(profile),
            )

        return residuals

    @property
    def form(self) -> tuple[Any, ...]:
        """What decides the path through this class's own code."""
        specs = self.likelihood.nuisance.values()
        return self.likelihood.is_least_squares, *((s.logarithmic, s.profiled, s.measurement is None) for s in specs)

    def gauss_newton(self, family: Family, position: Array) -> QuadraticModel:
        """Return the model with the Gauss-Newton curvature J'J, which leaves out the function's second derivatives."""
        residuals, origin = self.expand(family, position, self.free), jnp.zeros_like(position)
        if not len(position):
            return QuadraticModel(-residuals(origin).log_prob, origin, jnp.zeros((0, 0)))
        if not self.likelihood.is_least_squares:
            return _second_order(lambda step: -residuals(step).log_prob, origin)
        (whitened, log_norm), linear = jax.linearize(lambda step: tuple(residuals(step)[:2]), origin)
        columns, norm_slopes = zip(*(linear(direction) for direction in jnp.eye(len(position))))
        # A slope that is not finite where the residual is, as that of sqrt(f) at f = 0, is 0 times infinity.
        products = _products([*(jnp.where(jnp.isfinite(column), column, 0) for column in columns), whitened])
        curvature = products[:-1, :-1]
        if any(self.likelihood.nuisance[name].measurement is not None for name in self.free):
            count = len(position) - len(self.free)
            curvature += jnp.abs(jax.hessian(lambda p: self._measured(self.free, p[count:]))(position))
        return QuadraticModel(products[-1, -1] / 2 - log_norm, products[-1, :-1] - jnp.stack(norm_slopes), curvature)

    def exact(self, family: Family, position: Array) -> tuple[Array, QuadraticModel]:
        """Return the position with every nuisance in the likelihood's order, and there the exact Hessian.

        The family must be right to second order.
        """
        specs, count = self.likelihood.nuisance, len(position) - len(self.free)
        known = dict(zip(self.free, position[count:]))
        if len(known) < len(specs):
            profile = self.expand(family, position, self.free)(jnp.zeros_like(position)).profile
            known = {name: jnp.log(v) if specs[name].logarithmic else v for name, v in profile.items()} | known
        whole = jnp.concatenate([position[:count], jnp.array([known[name] for name in specs], float)])
        residuals = self.expand(family, whole, tuple(specs))
        return whole, _second_order(lambda step: -residuals(step).log_prob, jnp.zeros_like(whole))


def _second_order(cost: Callable[[Array], Array], origin: Array) -> QuadraticModel:
    (value, gradient), linear = jax.linearize(jax.value_and_grad(cost), origin)
    return QuadraticModel(value, gradient, jax.vmap(linear)(jnp.eye(len(origin)))[1])


def _products(columns: list[Array]) -> Array:
    """Return the dot product of every pair. For a few columns, one pass that takes all the sums is quickest."""
    size = len(columns)
    if size > _MOST_FUSED:
        table = lax.optimization_barrier(jnp.stack(columns))  # or each column is worked out for every pair
        return jnp.sum(table[:, None] * table, axis=-1)
    pairs = [(i, j) for i in range(size) for j in range(i + 1)]
    sums = lax.reduce(
        [columns[i] * columns[j] for i, j in pairs],
        [0.0] * len(pairs),
        lambda ours, theirs: [lax.add(a, b) for a, b in zip(ours, theirs)],
        (0,),
    )
    return jnp.stack([sums[pairs.index((max(i, j), min(i, j)))] for i in range(size) for j in range(size)]).reshape(
        size, size
    )
