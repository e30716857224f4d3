"""The evidence's integral over a nuisance at or near a bound, where no Gaussian describes it.

A scatter of 0 and the noise at its floor are such cases. Merely holding the nuisance there would spare those
fits the cost that all others pay for it, and so reward the functions that overfit.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_esr.backend.interpreter import Interpreter
from bayes_esr.backend.program_batch import ProgramBatch
from bayes_esr.backend.programs import Programs
from bayes_esr.fitting.optimum import Optimum
from bayes_esr.likelihoods import Likelihood

# The width is unknown, so the nodes crowd geometrically towards the mode and towards the bound.
_LOGITS = np.linspace(-36, 8, 64)
_FRACTIONS = 1 / (1 + np.exp(-_LOGITS))
_WEIGHTS = _FRACTIONS * (1 - _FRACTIONS) * (_LOGITS[1] - _LOGITS[0])
_REACH = 1e3  # of a range without a bound, in typical values
_TRUSTED = 8  # errors by which the parameters may follow


def log_edge_integral(mode: Optimum, name: str, axes: np.ndarray, follow: bool) -> float:
    """Return the log of the integral of L times the prior over one nuisance, relative to exp(-cost) at the mode.

    The parameters stay integrated as a Gaussian, whose width and, if `follow`, whose centre change on the way.
    `axes` are independent moves of the parameters by one error, as rows.
    """
    likelihood, batch = mode.fitter.full.objective.likelihood, ProgramBatch([mode.tree], mode.fitter.alphabet)
    spec, centre, moves = likelihood.nuisance[name], mode.nuisance[name], batch.padded(axes, 2)
    steps, reach = np.concatenate([0 * moves[:1], moves, -moves]), _REACH * max(abs(centre), abs(spec.start), 1e-300)
    kernel = partial(_costs, likelihood, batch.interpreter, name)
    others = {other: np.float64(value) for other, value in mode.nuisance.items()}
    total = -np.inf
    for bound in (spec.low, spec.high):
        span = bound - centre if np.isfinite(bound) else np.copysign(reach, bound)
        if abs(span) <= 1e-12 * abs(centre):
            continue
        values = np.r_[centre, centre + span * _FRACTIONS]
        args = (batch.program(0), batch.padded(mode.theta), steps, others, values)
        costs, priors = mode.fitter.run_compiled(("edge", name, batch.shape), kernel, *args)
        with np.errstate(all="ignore"):
            heights = priors - _integrated(costs - costs[0, 0], follow)
        heights -= 0 if spec.measurement is None else priors[0]  # which the cost already holds
        terms = np.where(np.isfinite(heights[1:]), heights[1:], -np.inf) + np.log(abs(span) * _WEIGHTS)
        total = np.logaddexp(total, np.logaddexp.reduce(terms))
    return float(total)


def _integrated(costs: np.ndarray, follow: bool) -> np.ndarray:
    """Return -log of the integral over the parameters at each node, relative to the first, by finite differences."""
    here, (ahead, behind) = costs[:, :1], np.split(costs[:, 1:], 2, axis=1)
    slope, curvature = ahead - behind, ahead + behind - 2 * here
    is_known = np.isfinite(curvature) & np.isfinite(curvature[0])
    slope, curvature = np.where(is_known, slope, 0), np.where(is_known, curvature, 1)  # the width then stays as it is
    # At the mode the prior balances the likelihood's slope, and makes its curvature up to 1.
    slope = (slope - slope[0]) / 2
    curvature = np.abs(curvature) + np.maximum(1 - np.abs(curvature[0]), 1e-30)
    shift = (slope / curvature).clip(-_TRUSTED, _TRUSTED) * follow
    # No move of the parameters can do better than the mode, whatever a parabola through three points suggests.
    lowest = np.maximum(here[:, 0] - (slope * shift - curvature * shift**2 / 2).sum(axis=1), np.minimum(here[:, 0], 0))
    return lowest + np.log(curvature / curvature[0]).sum(axis=1) / 2


def _costs(
    likelihood: Likelihood,
    interpreter: Interpreter,
    name: str,
    program: Programs,
    theta: Array,
    steps: Array,
    nuisance: dict[str, Array],
    values: Array,
) -> tuple[Array, Array]:
    """Return -log L, of shape (values, steps), and the log prior of each value."""

    def cost(value: Array, step: Array) -> Array:
        return -likelihood.log_prob(
            interpreter.function(program, theta, step, at_rest=False), **(nuisance | {name: value})
        )

    costs = lax.map(lambda value: jax.vmap(partial(cost, value))(steps), values)
    spec = likelihood.nuisance[name]
    return costs, spec.prior.log_prob(jnp.clip(values, spec.low, spec.high))
