"""Cache keys for the parts of a kernel that come from the user: the operators and the likelihood."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_esr.backend.cache_keys import CacheKey, cache_key
from bayes_esr.expressions import Alphabet
from bayes_esr.expressions.operators import BUILT_IN
from bayes_esr.fitting.objective import Objective
from bayes_esr.likelihoods import Function


def operators_key(alphabet: Alphabet) -> CacheKey:
    """Return the key of the user's own operators."""
    return cache_key(partial(_call_operators, alphabet), np.ones(3))


def objective_key(objective: Objective, alphabet: Alphabet, has_parameters: bool) -> CacheKey:
    """Return the key of those operators and of the likelihood, called in every way that the objective calls it."""

    def family(theta: Array, step: Array, units: Array) -> Function:
        return Function(lambda *x: jnp.sin(step[0] * sum(x)), alphabet.variables, has_parameters)

    def call(u: Array) -> Any:
        ways = dict.fromkeys([objective.free, tuple(objective.likelihood.nuisance)])
        starts = [jnp.full(1 + len(names), u[0]) for names in ways]
        values = [jax.jvp(objective.expand(family, x, names), (x,), (x,)) for x, names in zip(starts, ways)]
        return _call_operators(alphabet, u), objective.bounds * u[0], values

    return cache_key(call, np.ones(3))


def _call_operators(alphabet: Alphabet, u: Array) -> Any:
    own = [op for op in alphabet.operators if BUILT_IN.get(op.name) is not op]
    calls = [(call, (u, -u)[: op.arity]) for op in own for call in (op.apply, *op.inverses)]
    return [jax.jvp(call, args, args) for call, args in calls]
