"""What a JAX function computes, told apart into its code and the arrays that it closes over."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np


class CacheKey(NamedTuple):
    """Two functions with one `code` compute the same from the same `arrays`, unless it `is_opaque`.

    Attributes:
        code: a digest of the operations, of any numbers within them, and of which arrays are equal.
        arrays: the distinct ones, by their digests, in order of use.
        is_opaque: the code does not show all of its work, as when it calls out to Python or a library.
    """

    code: str
    arrays: dict[str, np.ndarray]
    is_opaque: bool


def array_digest(array: Any) -> str:
    array = np.asarray(array)
    return f"{array.dtype}{array.shape}{hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()}"


def cache_key(function: Callable[..., Any], *example: Any) -> CacheKey:
    """Lowered code is read rather than the jaxpr, which leaves out the arrays that an inner `jax.jit` holds."""
    with jax.enable_x64(True):
        traced = jax.make_jaxpr(function)(*example)
        opened = jax.jit(partial(jax.core.eval_jaxpr, traced.jaxpr), keep_unused=True)
        text = opened.lower(traced.consts, *jax.tree.leaves(example)).as_text()
    digests = [array_digest(array) for array in traced.consts]
    code = hashlib.sha256(f"{text}{[digests.index(each) for each in digests]}".encode()).hexdigest()
    # Under this option of JAX's, large arrays appear neither in the text nor among the jaxpr's constants.
    is_opaque = "custom_call" in text or jax.config.values.get("jax_use_simplified_jaxpr_constants", False)
    return CacheKey(code, dict(zip(digests, map(np.asarray, traced.consts))), is_opaque)
