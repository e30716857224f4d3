"""Answers over all functions: each is weighted by its probability, and its parameters by their posterior.

By default that posterior is a Gaussian in the space of curves: f(x; theta) + J(x) d, with J the slopes by the
parameters and d drawn from their covariance. Unlike a Gaussian in the parameters themselves, this does not
depend on how they are spelled, and cannot fall off a curved valley. It needs no data.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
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
from bayes_esr.likelihoods import Function
from bayes_esr.likelihoods.function import columns_in
from bayes_esr.limits import check_whole_numbers
from bayes_esr.scoring import Candidate, Scorer

_FINEST = 1e-3  # probability below which functions are represented by a sample, and cannot carry off the mean
_BLOCK = 512  # points or draws in one compiled call
_FREE = 1e3  # relative error beyond which a parameter of a singular fit is held fixed
_BISECTIONS = 22
_CURVES = Kernels()


@dataclass(frozen=True)
class Prediction:
    """f at each point, over all functions and their parameters. `lower` to `upper` is the central interval."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    std: np.ndarray


def predict(
    candidates: Sequence[Candidate],
    weights: np.ndarray,
    domain: Domain,
    scorer: Scorer | None,
    x: Any,
    level: float = 0.9,
) -> Prediction:
    """The model-averaged f, with a band that holds it with probability `level`.

    The band is that of the curve: it leaves out the noise of a new measurement. At each point, functions that
    are undefined there are left out. The result is the same with or without the `scorer`.
    """
    if not isinstance(level, Real) or not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.9 for a 90% band, got {level!r}.")
    columns = columns_in(domain, x)
    points = np.stack([column.ravel() for column in columns])
    # Each function of the long tail would cost as much as a leader, so evenly spaced ones stand for it.
    tail = np.where(weights < _FINEST, weights, 0)
    count = int(np.ceil(tail.sum() / _FINEST))
    if np.count_nonzero(tail) > 20 * count:
        sample = _systematic(tail, count, 0.5)
        weights = weights - tail + np.bincount(sample, minlength=len(tail)) * tail.sum() / count
    used = np.flatnonzero(weights)
    rows = [candidates[index] for index in used.tolist()]
    batch = _program_batch(rows, domain)
    fits = [(batch.program(i), batch.padded(row.theta), batch.padded(_axes(row), 2)) for i, row in enumerate(rows)]
    summary = np.empty((4, points.shape[1]))
    key = (batch.interpreter.alphabet.operators, len(domain.names), batch.shape)
    kernel = partial(_CURVES.call, key, partial(_curve, batch.interpreter))
    for start in range(0, points.shape[1], _BLOCK):
        block = points[:, start : start + _BLOCK]
        full = np.pad(block, ((0, 0), (0, _BLOCK - block.shape[1])), mode="edge")
        curves = np.array([np.asarray(kernel(*fit, full))[:, : block.shape[1]] for fit in fits])
        errors = np.hypot.reduce(curves[:, 1:], axis=1)
        summary[:, start : start + _BLOCK] = _summarise(curves[:, 0], errors, weights[used], float(level))
    return Prediction(*(part.reshape(columns[0].shape) for part in summary))


def derived(
    candidates: Sequence[Candidate],
    weights: np.ndarray,
    domain: Domain,
    scorer: Scorer | None,
    fn: Callable[[Function], Any],
    draws: int = 4000,
    seed: int = 0,
    method: str = "linear",
) -> np.ndarray:
    """Posterior draws of ``fn(f)``, of shape (draws, *its shape). The same seed gives the same curves.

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
    if method == "nuts" and scorer is None:
        raise ValueError('method="nuts" needs the data. Open the results with load(path, likelihood).')
    random = np.random.default_rng(seed)
    used, owner, counts = np.unique(
        _systematic(weights, draws, random.random()), return_inverse=True, return_counts=True
    )
    rows = [candidates[index] for index in used.tolist()]
    batch = _program_batch(rows, domain)
    if method == "nuts" and scorer is not None:
        from bayes_esr.inference.nuts import parameter_draws

        theta = np.concatenate([batch.padded(each) for each in parameter_draws(rows, counts, scorer, seed)])
        steps = np.zeros_like(theta)
    else:
        theta = np.array([batch.padded(row.theta) for row in rows])[owner]
        moves = (random.standard_normal((count, len(row.theta))) @ _axes(row) for row, count in zip(rows, counts))
        steps = np.concatenate([batch.padded(each) for each in moves])
    order = random.permutation(draws)
    with jax.enable_x64(True):
        return _apply(
            lambda f: fn(f.with_units(domain.units)),
            batch.interpreter,
            batch.program(owner[order]),
            theta[order],
            steps[order],
        )


def _systematic(weights: np.ndarray, count: int, offset: float) -> np.ndarray:
    """Indices, ascending, each about as often as its weight asks."""
    return np.searchsorted(np.cumsum(weights) / weights.sum(), (np.arange(count) + offset) / count)


def _program_batch(rows: Sequence[Candidate], domain: Domain) -> ProgramBatch:
    for row in rows:
        if row.status == "undefined":
            raise ValueError(f"{to_text(row.tree, domain)} is undefined on the data, so it has no posterior.")
    used = {node.operator for row in rows for node in nodes(row.tree) if isinstance(node, Call)}
    operators = resolve_operators(["core", *(used - {NEGATE, INTEGER_POWER})])
    return ProgramBatch([row.tree for row in rows], Alphabet(domain.names, (*operators, INTEGER_POWER)))


def _axes(row: Candidate) -> np.ndarray:
    """Independent moves of the parameters by one error, as rows. A parameter that the data leave free stays."""
    known = np.isfinite(row.errors) & ((row.status == "ok") | (row.errors / _FREE < magnitude(row.theta)))
    errors = np.where(known, row.errors, 0)
    with np.errstate(all="ignore"):
        correlation = np.nan_to_num(row.covariance / errors / errors[:, None], nan=0, posinf=0, neginf=0)
    np.fill_diagonal(correlation, 1)
    variances, axes = np.linalg.eigh(correlation)
    return (axes * np.sqrt(variances.clip(min=0))).T * errors


def _curve(interpreter: Interpreter, program: Programs, theta: Array, axes: Array, points: Array) -> Array:
    """The function's values, and below them its change along each axis."""
    values, change = jax.linearize(lambda step: interpreter.function(program, theta, step)(*points), 0 * theta)
    return jnp.concatenate([values[None], jax.vmap(change)(axes)])


def _summarise(values: np.ndarray, errors: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
    """Mean, interval and standard deviation of a mixture of normals, for each column."""
    from scipy.special import ndtr, ndtri

    defined = np.isfinite(values) & np.isfinite(errors)
    values, errors = np.where(defined, values, 0), np.where(defined, errors, 0)

    def across(table: np.ndarray, share: float) -> np.ndarray:
        """The weighted quantile over the functions."""
        order = np.argsort(table, axis=0)
        place = (np.cumsum(np.take_along_axis(weights, order, 0), axis=0) >= share).argmax(axis=0)
        return np.take_along_axis(table, np.take_along_axis(order, place[None], 0), 0)[0]

    def lower_tail(values: np.ndarray, share: float) -> np.ndarray:
        # The mixture has at most 2s below the s-quantile of its parts' s-quantiles, and at least s^2.
        low, high = (across(values + ndtri(s) * errors, s) for s in (share / 2, np.sqrt(share)))
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            below = (weights * ndtr(np.nan_to_num((middle - values) / errors))).sum(axis=0) < share
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return (low + high) / 2

    with np.errstate(all="ignore"):
        weights = weights[:, None] * defined / (weights @ defined)
        # One improbable function with a pole nearby would otherwise decide the mean.
        tamed = values.clip(across(values, _FINEST), across(values, 1 - _FINEST))
        mean = (weights * tamed).sum(axis=0)
        spread = np.hypot(tamed - mean, np.minimum(errors, across(errors, 1 - _FINEST)))
        std = np.hypot.reduce(np.sqrt(weights) * spread, axis=0)
        summary = [mean, lower_tail(values, (1 - level) / 2), -lower_tail(-values, (1 - level) / 2), std]
    return np.where(defined.any(axis=0), summary, np.nan)


def _apply(fn: Callable[[Function], Any], interpreter: Interpreter, *draws: Any) -> np.ndarray:
    """`fn` of each draw's curve. `draws` are programs, parameters and steps."""
    count = len(draws[1])

    def take(index: Any) -> Any:
        return jax.tree.map(lambda part: part[index], draws)

    def one(draw: Any) -> Array:
        return jnp.asarray(fn(interpreter.function(draw[0], draw[1], draw[2], at_rest=False)))

    blocks = np.resize(np.arange(count), (-(-count // _BLOCK), _BLOCK))
    try:
        kernel = compile_kernel(partial(lax.map, one), take(blocks[0]))
    except jax.errors.JAXTypeError:  # it hands the values to NumPy, or branches on them
        curve = jax.jit(lambda draw, *columns: interpreter.function(draw[0], draw[1], draw[2], at_rest=False)(*columns))
        variables = interpreter.alphabet.variables
        return np.array([fn(Function(partial(curve, take(index)), variables)) for index in range(count)])
    return np.concatenate([np.asarray(kernel(take(block))) for block in blocks])[:count]
