"""Nested slice sampling by BlackJAX, one compiled step at a time."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_esr.inference.density import Density, Member

_LEFT_OVER = 0.1  # of the evidence so far, which the live points may still hold at the end
_MOST_ITERATIONS = 1500  # each halves the volume
_MOST_BATCHES = 2000  # of draws from the prior, in search of those where the likelihood is defined
_FEWEST_BATCHES = 8
_FLAT = 1e-3  # nats between the live points, within which they have met on one peak


class Run(NamedTuple):
    log_z: float
    error: float
    highest: float  # the greatest log L that it met
    draws: np.ndarray | None = None  # positions from the posterior, as many as there were live points


def run(density: Density, index: int, live_points: int, steps: int | None, seed: tuple[int, ...]) -> Run:
    """Make one run on one function. In each iteration, the lower half of the live points is replaced."""
    member, mode, random = density.members[index], density.modes[index], np.random.default_rng(seed)
    # A direction between two mirror images is wasted.
    steps = steps or (2 + 3 * density.dimensions(index)) * (1 if density.prior is None else min(len(mode.mirrors), 4))

    position, values, fraction, variance = defined_draws(density, index, live_points, random)
    if len(values) < live_points:
        return Run(math.nan, math.inf, -math.inf)
    total = _EvidenceSum(live_points, math.log(fraction))
    peak = density.peak(index)
    for _ in range(_MOST_ITERATIONS):
        # The best fit is known, so a narrow peak cannot be taken for the end.
        if np.ptp(values) < _FLAT or total.log_volume + max(peak, values.max()) < total.log_z + math.log(_LEFT_OVER):
            break
        threshold = np.sort(values)[live_points // 2 - 1]
        if threshold == values.max():
            break
        total.add_dead(position, values, threshold)
        position, values = density.run(
            _step, (live_points,), member, next_key(random), np.int32(steps), position, values
        )
        # What is left of a plateau is already counted, so it gives way to copies of the points above it.
        above = np.flatnonzero(values > threshold)
        kept = np.where(values > threshold, np.arange(live_points), random.choice(above, live_points))
        position, values = position[kept], values[kept]
    total.add_dead(position, values, math.inf)
    return Run(total.log_z, math.sqrt(total.variance + variance), float(values.max()), total.draws(random))


def defined_draws(
    density: Density, index: int, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Return up to `count` draws from the prior where the likelihood is defined, and their log L.

    Also the fraction of the prior that this is, and the variance of its logarithm.
    """
    positions, values, found = [], [], 0
    for tried in range(1, _MOST_BATCHES + 1):
        drawn, heights = density.run(_draw, (count,), density.members[index], next_key(random))
        positions.append(drawn[np.isfinite(heights)])
        values.append(heights[np.isfinite(heights)])
        found += len(values[-1])
        if tried >= _FEWEST_BATCHES and found >= count:
            break
    fraction = found / (tried * count)
    return np.concatenate(positions)[:count], np.concatenate(values)[:count], fraction, (1 - fraction) / max(found, 1)


def next_key(random: np.random.Generator) -> np.ndarray:
    return random.integers(2**32, size=2, dtype=np.uint32)


class _EvidenceSum:
    """Skilling's sum, for points that die in groups (Skilling 2006, Bayesian Analysis 1, 833)."""

    def __init__(self, live_points: int, log_volume: float) -> None:
        self.log_volume, self.log_z = log_volume, -math.inf
        self._counts: list[np.ndarray] = []
        self._masses: list[np.ndarray] = []
        self._positions: list[np.ndarray] = []
        self._sizes = np.arange(live_points, 0, -1)

    def add_dead(self, position: np.ndarray, values: np.ndarray, threshold: float) -> None:
        """Add the live points up to the threshold to the sum, in turn, with none replaced in between."""
        order = np.argsort(values)[: np.count_nonzero(values <= threshold)]
        dead = values[order]
        counts = self._sizes[: len(dead)]
        volumes = self.log_volume - np.r_[0, np.cumsum(1 / counts)]
        shells = volumes[:-1] + np.where(counts > 1, np.log(-np.expm1(-1 / counts)), 0)
        self._counts.append(counts)
        self._positions.append(position[order])
        self._masses.append(dead + shells)
        self.log_volume = float(volumes[-1])
        self.log_z = float(np.logaddexp(self.log_z, np.logaddexp.reduce(dead + shells)))

    def draws(self, random: np.random.Generator) -> np.ndarray:
        shares = np.exp(np.concatenate(self._masses) - np.concatenate(self._masses).max())
        return random.choice(np.concatenate(self._positions), len(self._sizes), p=shares / shares.sum())

    @property
    def variance(self) -> float:
        """Of log Z. Each shrinkage is uncertain by 1/n in its log, and moves the mass inside it across one shell."""
        shares, counts = np.exp(np.concatenate(self._masses) - self.log_z), np.concatenate(self._counts)
        inside = 1 - np.cumsum(shares)
        return float(np.sum((inside / counts - shares)[:-1] ** 2))


def _draw(density: Density, count: int, member: Member, key: Array) -> tuple[Array, Array]:
    positions = density.draw(member, key, count)
    values = jax.vmap(partial(density.log_likelihood, member))(positions)
    return positions, jnp.where(jnp.isfinite(positions).all(axis=1), values, -jnp.inf)


def _step(
    density: Density, count: int, member: Member, key: Array, steps: Array, position: Array, values: Array
) -> Any:
    import blackjax
    from blackjax.ns.from_mcmc import update_with_mcmc_take_last

    def walks(step: Callable[..., Any], _: int, replaced: int) -> Callable[..., Any]:
        """Build BlackJAX's own update, with a number of steps that is given at run time."""

        def walk(key: Array, state: Any, **options: Any) -> Any:
            return lax.fori_loop(0, steps, lambda i, s: step(jax.random.fold_in(key, i), s, **options)[0], state), ()

        return update_with_mcmc_take_last(walk, 1, replaced)

    sampler = blackjax.nss(
        partial(density.log_prior, member),
        partial(density.log_likelihood, member),
        num_inner_steps=1,
        num_delete=count // 2,
        max_steps=3,
        max_shrinkage=8,
        proposal=_along_differences,
        inner_kernel_params=lambda key, state, *_: {"live": state.particles.position},
        update_strategy=walks,
    )
    state = sampler.init(position)
    state = state._replace(particles=state.particles._replace(loglikelihood=values))
    particles = sampler.step(key, state)[0].particles
    return particles.position, particles.loglikelihood


def _along_differences(new_state: Callable[..., Any], threshold: Array, live: Array) -> Callable[..., Any]:
    """Propose slices along the difference of two live points.

    Unlike their covariance, that has the size and shape of each of several modes, survives any correlation, and
    leaves the unused slots alone.
    """

    def proposal(key: Array, position: Array, _: Any) -> Callable[..., Any]:
        first, offset = (jax.random.uniform(key, (2,)) * np.array([len(live), len(live) - 1])).astype(int)
        direction = 2 * (live[first] - live[(first + 1 + offset) % len(live)])

        def along(t: Array) -> Any:
            state = new_state(position + t * direction, loglikelihood_birth=threshold)
            return state, state.loglikelihood > threshold

        return along

    return proposal
