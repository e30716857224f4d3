"""Answers over all functions: each has a weight, and its parameters have their posterior.

By default that posterior is a Gaussian in the space of curves: f(x; theta) + J(x) d, with J the slopes by the
parameters and d drawn from their covariance. Unlike a Gaussian in the parameters themselves, this does not
depend on how they are spelled, and cannot fall off a curved valley. It needs no data.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_esr.backend.compiling import Kernels, compile_kernel
from bayes_esr.backend.interpreter import Interpreter
from bayes_esr.backend.program_batch import ProgramBatch
from bayes_esr.backend.programs import Programs
from bayes_esr.expressions import Alphabet, Call, Domain, nodes, resolve_operators, to_text
from bayes_esr.expressions.elementary import magnitude
from bayes_esr.expressions.operators import INTEGER_POWER, NEGATE
from bayes_esr.fitting.kernels import over_batch
from bayes_esr.inference.mixtures import mended, summarise
from bayes_esr.inference.shapes import Normalisation
from bayes_esr.inference.weights import systematic, tiers, without_lightest
from bayes_esr.likelihoods import Function
from bayes_esr.likelihoods.function import columns_in
from bayes_esr.limits import check_whole_numbers
from bayes_esr.machine import double_precision
from bayes_esr.scoring import Analysis, Candidate
from bayes_esr.searching.ranking import Ranking

Rows = Sequence[Candidate] | Ranking
_MOST_ROWS = 500  # that stand for all in a band
_MOST_TIERS = 12  # of ever lighter rows, which are tried where all the heavier ones are undefined
_BLOCK, _ROWS = 256, 64  # points or draws, and functions, in one compiled call
_AS_IT_IS = Normalisation()
_CURVES = Kernels()


@dataclass(frozen=True)
class Prediction:
    """f at each point, over all functions and their parameters. `lower` to `upper` is the central interval."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    std: np.ndarray


def predict(
    candidates: Rows,
    weights: np.ndarray,
    domain: Domain,
    analysis: Analysis | None,
    x: Any,
    level: float = 0.9,
    normalisation: Normalisation = _AS_IT_IS,
) -> Prediction:
    """The model-averaged f, with a band that holds it with probability `level`.

    The band is that of the curve: it leaves out the noise of a new measurement. At each point, functions that
    are undefined there are left out. The result is the same with or without the `analysis`.
    """
    if not isinstance(level, Real) or not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.9 for a 90% band, got {level!r}.")
    columns = columns_in(domain, x)
    points = np.stack([column.ravel() for column in columns])
    summary, pending = np.full((4, points.shape[1]), np.nan), np.arange(points.shape[1])
    for used, shares in islice(tiers(weights, _MOST_ROWS), _MOST_TIERS):
        summary[:, pending] = _band(_take(candidates, used), shares, domain, normalisation, points[:, pending], level)
        if not len(pending := np.flatnonzero(np.isnan(summary[0]))):
            break
    return Prediction(*(part.reshape(columns[0].shape) for part in summary))


def _band(
    rows: list[Candidate], weights: np.ndarray, domain: Domain, shape: Normalisation, points: np.ndarray, level: Any
) -> np.ndarray:
    """Return the mean, the band's ends and the standard deviation at points of shape (variables, N)."""
    batch, groups = _program_batch(rows, domain), []
    theta, axes = _parameters(rows, batch)
    for start in range(0, len(rows), _ROWS):
        own = np.arange(start, min(start + _ROWS, len(rows)))
        index = np.resize(own, _ROWS)
        groups.append((np.int32(len(own)), batch.program(index), theta[index], axes[index]))
    key = (batch.interpreter.alphabet.operators, len(domain.names), batch.shape)
    kernel = partial(_CURVES.call, key, partial(_curves, batch.interpreter))

    def curves(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        full = np.pad(block, ((0, 0), (0, _BLOCK - block.shape[1])), mode="edge")
        found = np.concatenate([np.asarray(kernel(*group, full))[: group[0], :, : block.shape[1]] for group in groups])
        return found[:, :1], found[:, 1:]

    summary, references = np.empty((4, points.shape[1])), [curves(np.array(each)[:, None]) for each in shape.points]
    for start in range(0, points.shape[1], _BLOCK):
        with np.errstate(all="ignore"):
            values, changes = shape.applied(curves(points[:, start : start + _BLOCK]), references)
            errors = np.hypot.reduce(changes, axis=1)
        summary[:, start : start + _BLOCK] = summarise(values[:, 0], errors, weights, float(level))
    return summary


def derived(
    candidates: Rows,
    weights: np.ndarray,
    domain: Domain,
    analysis: Analysis | None,
    fn: Callable[[Function], Any],
    draws: int = 4000,
    seed: int = 0,
    method: str = "linear",
    normalisation: Normalisation = _AS_IT_IS,
) -> np.ndarray:
    """Posterior draws of ``fn(f)``, of shape (draws, *its shape). The same seed gives the same curves.

    An entry that is not finite, as where a curve goes negative under a square root, takes another draw's value.

    Args:
        fn: takes the function, as a likelihood does. It is much quicker if written in JAX.
        method: "linear" for curves that are linear in the parameters' errors, or "nuts" to sample each
            function's exact posterior, which needs the data.
    """
    check_whole_numbers(draws=(draws, 1), seed=(seed, 0))
    if not callable(fn):
        raise ValueError(f"derived takes a function of f, such as lambda f: f(1.0), got {fn!r}.")
    if method not in ("linear", "nuts"):
        raise ValueError(f'method must be "linear" or "nuts", got {method!r}.')
    if method == "nuts" and analysis is None:
        raise ValueError('method="nuts" needs the data. Open the results with load(path, likelihood).')
    random, exact = np.random.default_rng(seed), analysis if method == "nuts" else None

    def sample(weights: np.ndarray) -> np.ndarray:
        chosen = systematic(weights, draws, random.random())
        used, owner, counts = np.unique(chosen, return_inverse=True, return_counts=True)
        rows, order = _take(candidates, used), random.permutation(draws)
        batch = _program_batch(rows, domain)
        theta, axes = (each[owner] for each in _parameters(rows, batch))
        steps = np.einsum("di,dij->dj", random.standard_normal(theta.shape), axes)
        if exact is not None:
            from bayes_esr.inference.nuts import parameter_draws

            theta = np.concatenate([batch.padded(each) for each in parameter_draws(rows, counts, exact, seed)])
            steps = np.zeros_like(theta)
        with double_precision():
            curve = partial(_drawn_curve, batch.interpreter, normalisation)
            found = _apply(fn, curve, domain, batch.program(owner[order]), theta[order], steps[order])
        return mended(found, weights[chosen[order]]) if found.dtype.kind in "fc" else found

    found, left = sample(without_lightest(weights)), weights.copy()
    for used, _ in islice(tiers(weights, _MOST_ROWS), _MOST_TIERS):
        if found.dtype.kind not in "fc" or np.isfinite(found).all():
            break
        # The same functions are drawn once more, since a few draws may all have been undefined by chance.
        again = sample(without_lightest(left))
        found, left[used] = np.where(np.isfinite(found), found, again), 0
    return found


def _take(candidates: Rows, index: np.ndarray) -> list[Candidate]:
    places = index.tolist()
    return candidates.candidates(places) if isinstance(candidates, Ranking) else [candidates[i] for i in places]


def _program_batch(rows: Sequence[Candidate], domain: Domain) -> ProgramBatch:
    for row in rows:
        if row.status == "undefined":
            raise ValueError(f"{to_text(row.tree, domain)} is undefined on the data, so it has no posterior.")
    used = {node.operator for row in rows for node in nodes(row.tree) if isinstance(node, Call)}
    operators = resolve_operators(["core", *(used - {NEGATE, INTEGER_POWER})])
    return ProgramBatch([row.tree for row in rows], Alphabet(domain.names, (*operators, INTEGER_POWER)))


def _parameters(rows: Sequence[Candidate], batch: ProgramBatch) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' parameters and their axes of relative changes, with zeros for the unused slots."""
    slots = batch.shape.slots
    theta, axes = np.zeros((len(rows), slots)), np.zeros((len(rows), slots, slots))
    for place, row in enumerate(rows):
        count = len(row.theta)
        theta[place, :count], axes[place, :count, :count] = row.theta, row.axes
    return theta, axes


def _curves(interpreter: Interpreter, count: Array, programs: Programs, theta: Array, axes: Array, at: Array) -> Array:
    """Return each function's values, and below them its change along each axis."""

    def one(program: Programs, theta: Array, axes: Array) -> Array:
        values, change = jax.linearize(
            lambda step: interpreter.function(program, theta, step, magnitude(theta))(*at), 0 * theta
        )
        return jnp.concatenate([values[None], jax.vmap(change)(axes)])

    return over_batch(one, count, programs, theta, axes)


def _drawn_curve(interpreter: Interpreter, shape: Normalisation, draw: Any, *columns: Array) -> Array:
    """Return the curve of one draw, which is a program, its parameters and their relative step."""
    program, theta, step = draw

    def moved(step: Array, columns: Sequence[Array]) -> Array:
        return interpreter.function(program, theta, step, magnitude(theta), at_rest=False)(*columns)

    def with_change(columns: Sequence[Array]) -> tuple[Array, Array]:
        return jax.jvp(partial(moved, columns=columns), (0 * step,), (step,))

    if not shape.points:
        return moved(step, columns)
    value, change = shape.applied(with_change(columns), [with_change(list(jnp.array(each))) for each in shape.points])
    return value + change


def _apply(fn: Callable[[Function], Any], curve: Callable[..., Array], domain: Domain, *draws: Any) -> np.ndarray:
    """Return `fn` of each draw's curve. `draws` are programs, parameters and steps."""
    count = len(draws[1])

    def take(index: Any) -> Any:
        return jax.tree.map(lambda part: part[index], draws)

    def one(curve: Callable[..., Array], draw: Any) -> Any:
        return fn(Function(partial(curve, draw), domain.names, units=domain.units))

    blocks = np.resize(np.arange(count), (-(-count // _BLOCK), _BLOCK))
    try:
        kernel = compile_kernel(partial(lax.map, lambda draw: jnp.asarray(one(curve, draw))), take(blocks[0]))
    except jax.errors.JAXTypeError:  # it hands the values to NumPy, or branches on them
        compiled = jax.jit(curve)
        with np.errstate(all="ignore"):
            return np.array([one(compiled, take(index)) for index in range(count)])
    return np.concatenate([np.asarray(kernel(take(block))) for block in blocks])[:count]
