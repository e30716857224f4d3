"""Cache keys for the parts of a kernel that come from the user: the operators and the likelihood."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from bayes_esr.backend.cache_keys import CacheKey, cache_key, differentiated, digest, unknown_function
from bayes_esr.expressions import Alphabet
from bayes_esr.expressions.operators import BUILT_IN
from bayes_esr.fitting.objective import Objective
from bayes_esr.library.store import operator_traits
from bayes_esr.likelihoods import Function

_HESSIAN = 2  # the highest order of derivative that a kernel takes by the parameters


def operators_key(alphabet: Alphabet, order: int = _HESSIAN) -> CacheKey:
    """Return the key of the user's own operators, with their inverses and their derivatives up to `order`."""
    own = [op for op in alphabet.operators if BUILT_IN.get(op.name) is not op]
    if not own:
        return CacheKey("", {}, False)

    def call(*args: Array) -> Any:
        return [
            (differentiated(op.apply, order)(*args[: op.arity]), [each(*args[: op.arity]) for each in op.inverses])
            for op in own
        ]

    return cache_key(call, np.ones(3), np.ones(3)).including(*map(operator_traits, own))


def objective_key(objective: Objective, alphabet: Alphabet, has_parameters: bool) -> CacheKey:
    """Return the key of the operators and of the likelihood, called in every way that the objective calls it.

    The likelihood is handed an unknown function, so the key records each call that it makes, with the arguments and
    the derivative. It is differentiated as a kernel differentiates it, so the key also shows any custom rules.
    """
    specs = objective.likelihood.nuisance
    ways = list(dict.fromkeys([objective.free, tuple(specs)]))

    def family(theta: Array, step: Array, units: Array) -> Function:
        parameter = step[0] if has_parameters else 0.0
        return Function(lambda *columns: unknown_function(*columns, parameter), alphabet.variables, has_parameters)

    def log_prob(position: Array, names: tuple[str, ...], step: Array) -> tuple[Array, Any]:
        residuals = objective.expand(family, position, names)(step)
        return residuals.log_prob, (*residuals[:2], [residuals.profile.get(name) for name in specs])

    def derivatives(position: Array, names: tuple[str, ...]) -> Any:
        call = partial(log_prob, position, names)
        return differentiated(jax.grad(call, has_aux=True), 1)(position) if len(position) else call(position)

    def every(bounds_factor: Array, *positions: Array) -> Any:
        return objective.bounds * bounds_factor, [derivatives(*pair) for pair in zip(positions, ways)]

    key = cache_key(every, np.float64(1), *(np.ones(has_parameters + len(names)) for names in ways))
    return _joined(key, operators_key(alphabet, key.order + _HESSIAN * (not has_parameters)))


def _joined(first: CacheKey, second: CacheKey) -> CacheKey:
    arrays = first.arrays | second.arrays
    places = [list(arrays).index(name) for name in second.arrays]
    return CacheKey(digest(first.code, second.code, places), arrays, first.is_opaque or second.is_opaque, first.order)
