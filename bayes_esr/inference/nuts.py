"""The posterior of one function's parameters and the nuisances, by NumPyro's No-U-Turn sampler."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_esr.expressions import parameter_names, to_text
from bayes_esr.expressions.elementary import magnitude
from bayes_esr.fitting import curvature
from bayes_esr.inference.density import Density, Member
from bayes_esr.inference.nested import next_key
from bayes_esr.limits import check_whole_numbers
from bayes_esr.machine import parallel_map
from bayes_esr.scoring import Analysis, Candidate

_BLOCK = 100  # transitions in one compiled call, so that Ctrl-C is prompt and any length shares the code
_WARMUP, _ACCEPT, _THINNING = 500, 0.9, 2
_MOST_POINTWISE = 5e7  # numbers, or 400 MB
_WORST_R_HAT, _MOST_DIVERGING = 1.05, 0.01


def posterior(
    candidate: Candidate,
    analysis: Analysis,
    draws: int = 1000,
    warmup: int = _WARMUP,
    chains: int = 4,
    seed: int = 0,
    target_accept: float = _ACCEPT,
    pointwise: bool | None = None,
) -> Any:
    """Return samples for ArviZ: the groups posterior, sample_stats and, if the data are independent, log_likelihood.

    Mirror modes draw the same curves, so every sample is given in the signs of the best fit's mode.

    """
    check_whole_numbers(draws=(draws, 4), warmup=(warmup, 1), chains=(chains, 1), seed=(seed, 0))
    if not isinstance(target_accept, float) or not 0 < target_accept < 1:
        raise ValueError(f"target_accept must lie between 0 and 1, got {target_accept!r}.")
    density = Density([candidate], analysis)
    names, formula = parameter_names(candidate.tree), to_text(candidate.tree, analysis.domain)
    if not density.dimensions(0):
        raise ValueError(f"{formula} has no parameter and the likelihood no nuisance, so there is nothing to sample.")
    import arviz

    start = _start(density, 0)
    chain = partial(_chain, density, 0, start, draws, warmup, target_accept)
    each = parallel_map(chain, [(seed, number) for number in range(chains)])
    stats = {name: np.stack([one[name] for one in each]) for name in each[0]}
    values = stats.pop("values")
    columns = np.concatenate([_folded(density, 0, values), values[..., density.slots :]], axis=-1)
    _warn_unless_converged(formula, columns, stats["diverging"])
    groups: dict[str, Any] = {
        "posterior": dict(zip((*names, *density.nuisance), np.moveaxis(columns, -1, 0))),
        "sample_stats": stats,
    }
    if pointwise is None:
        pointwise = chains * draws * analysis.likelihood.n_data <= _MOST_POINTWISE
    if pointwise:
        rows = values.reshape(-1, density.size)
        blocks = np.resize(rows, (-(-len(rows) // _BLOCK), _BLOCK, density.size))
        terms = [density.run(_pointwise, (), density.members[0], block) for block in blocks]
        if terms[0] is not None:
            groups["log_likelihood"] = {"data": np.concatenate(terms)[: len(rows)].reshape(chains, draws, -1)}
    return arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)


def parameter_draws(
    candidates: Sequence[Candidate], counts: np.ndarray, analysis: Analysis, seed: int
) -> list[np.ndarray]:
    """Return that many draws of each function's parameters."""
    density = Density(candidates, analysis)
    starts = [_start(density, index) for index in range(len(candidates))]

    def one(index: int) -> np.ndarray:
        chain = _chain(density, index, starts[index], _THINNING * counts[index], _WARMUP, _ACCEPT, (seed, index))
        return chain["values"][::_THINNING, : len(candidates[index].theta)]

    return parallel_map(one, range(len(candidates)))


def _start(density: Density, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a position near the mode, and axes in which Laplace's Gaussian is round."""
    mode, member, specs = density.modes[index], density.members[index], density.nuisance
    if not mode.is_defined or not np.isfinite(mode.fit.penalty):
        raise ValueError("The likelihood is undefined where parameter_prior comes nearest to the best fit. Widen it.")
    fitted = np.r_[: mode.count, [density.slots + list(specs).index(name) for name in mode.loose]].astype(int)
    units = np.r_[magnitude(mode.theta), [mode.nuisance[name] if specs[name].logarithmic else 1 for name in mode.loose]]
    hessian = np.zeros((density.size, density.size))
    hessian[np.ix_(fitted, fitted)] = density.expansions[index].hessian
    sizes, basis = np.ones(density.size), np.eye(density.size)
    sizes[fitted], basis[: mode.count, : mode.count] = units, mode.fit.basis
    with np.errstate(divide="ignore"):
        errors = sizes / np.sqrt(np.diagonal(hessian))
    centre, slopes, least = density.run(_place, (), member, density.mode_values(index), errors)
    steps = np.linalg.solve(basis, slopes / sizes[:, None])  # in the Hessian's coordinates, for each of the position's
    scaled, scales = curvature.correlation(steps.T @ hessian @ steps + np.diag(least))
    precisions, axes = np.linalg.eigh(scaled)
    # A direction that the data leave free is as wide as its prior at the most.
    floor = np.maximum(((axes.T / scales) ** 2 * least).sum(axis=1), 1e-16)
    return centre, (axes / np.sqrt(np.maximum(np.abs(precisions), floor))).T / scales


def _place(density: Density, member: Member, values: Array, errors: Array) -> tuple[Array, Array, Array]:
    """Return the position of the values, moved off any bound, with their Jacobian and the least precision there."""
    supports, scales = [prior.support for prior in density.priors()], density.scales(member)
    low, high = (
        jnp.array([getattr(support, side, default) for support in supports], float)
        for side, default in (("lower_bound", -np.inf), ("upper_bound", np.inf))
    )
    margin = jnp.minimum(jnp.where(jnp.isfinite(errors), errors / 10, magnitude(values) / 1e3), (high - low) / 1e3)
    position = density.position(member, jnp.clip(values, low + margin, high - margin))
    slopes = jax.jacfwd(partial(density.values, member))(position)
    # Near a bound a coordinate is a logarithm, in which the posterior is about 1 wide. So is the default prior.
    wide = (
        jnp.isinf(low)
        & jnp.isinf(high)
        & (scales == 1)
        & ((jnp.arange(density.size) >= density.slots) | (member.prior_map is None))
    )
    return position, slopes, jnp.where(wide, 0, 1.0)


def _chain(
    density: Density,
    index: int,
    start: tuple[np.ndarray, np.ndarray],
    draws: int,
    warmup: int,
    target_accept: float,
    seed: tuple[int, ...],
) -> dict[str, np.ndarray]:
    key = next_key(np.random.default_rng(seed))
    settings = (warmup, target_accept)
    state = density.run(_begin, settings, density.members[index], start, key)
    blocks = []
    for _ in range(-(-(warmup + draws) // _BLOCK)):
        state, block = density.run(_advance, settings, density.members[index], start, state)
        blocks.append(block)
    return {name: np.concatenate([block[name] for block in blocks])[warmup : warmup + draws] for name in blocks[0]}


def _sampler(density: Density, warmup: int, target_accept: float, member: Member, start: Any, key: Array) -> Any:
    """Return NumPyro's first state and its kernel, in the coordinates of `_start`."""
    from numpyro.infer.hmc import hmc

    def potential(z: Array) -> Array:
        position = start[0] + z @ start[1]
        return -density.log_prior(member, position) - density.log_likelihood(member, position)

    begin, advance = hmc(potential, algo="NUTS")
    # Chains start apart, for R-hat's sake, but not on the wall of a curved valley.
    key, other = jax.random.split(key)
    trials = jax.random.normal(other, (density.size,)) * np.array([0, 1, 0.3, 0.01])[:, None]
    heights = lax.map(potential, trials)
    near = heights[1:] < heights[0] + 5 * density.size
    first = trials[jnp.where(near.any(), 1 + near.argmax(), 0)]
    return begin(first, warmup, 0.5, dense_mass=True, target_accept_prob=target_accept, rng_key=key), advance


def _begin(density: Density, *args: Any) -> Any:
    return _sampler(density, *args)[0]


def _advance(density: Density, warmup: int, target_accept: float, member: Member, start: Any, state: Any) -> Any:
    advance = _sampler(density, warmup, target_accept, member, start, state.rng_key)[1]

    def step(state: Any, _: None) -> tuple[Any, dict[str, Array]]:
        state = advance(state)
        return state, {
            "values": density.values(member, start[0] + state.z @ start[1]),
            "diverging": state.diverging,
            "energy": state.energy,
            "lp": -state.potential_energy,
            "acceptance_rate": state.accept_prob,
            "n_steps": state.num_steps,
            "step_size": state.adapt_state.step_size,
        }

    return lax.scan(step, state, length=_BLOCK)


def _pointwise(density: Density, member: Member, rows: Array) -> Array | None:
    def terms(values: Array) -> Array | None:
        f, nuisance = density.arguments(member, values)
        return density.analysis.likelihood.pointwise_log_prob(f, **nuisance)

    return lax.map(terms, rows)


def _folded(density: Density, index: int, values: np.ndarray) -> np.ndarray:
    """Return the parameters of each draw, in whichever of its mirror images lies nearest the mode."""
    mode = density.modes[index]
    theta, signs = values[..., : mode.count], mode.mirrors
    if (
        density.prior and density.prior.distribution is not None and len(signs) > 1
    ):  # only those that the prior cannot tell apart
        log_priors = density.prior.log_density(signs[:, None] * theta.reshape(-1, mode.count)).sum(axis=2)
        signs = signs[np.isclose(log_priors, log_priors[0]).all(axis=1)]
    spread = np.abs(theta).std(axis=(0, 1))
    with np.errstate(all="ignore"):
        alignment = np.nan_to_num(theta / spread * (np.copysign(np.abs(theta).mean(axis=(0, 1)), mode.theta) / spread))
    return theta * signs[(alignment @ signs.T).argmax(axis=-1)]


def _warn_unless_converged(formula: str, columns: np.ndarray, diverging: np.ndarray) -> None:
    from numpyro.diagnostics import split_gelman_rubin

    r_hat = split_gelman_rubin(columns / magnitude(np.abs(columns).max(axis=(0, 1)))).max()
    if not r_hat <= _WORST_R_HAT or diverging.mean() > _MOST_DIVERGING:
        warnings.warn(
            f"The samples of {formula} cannot be trusted: R-hat is {r_hat:.2f}, and {diverging.mean():.1%} of the "
            "transitions diverged. Raise warmup, draws and target_accept, or drop a poorly fixed parameter.",
            stacklevel=4,
        )
