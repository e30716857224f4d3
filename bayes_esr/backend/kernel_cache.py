"""Kernels that are traced once, for all likelihoods of the same form and for later runs.

Tracing a kernel takes about a second, and JAX's own cache only starts after it. But a kernel is our code around a
small foreign part: the likelihood and the user's operators. So the cache key of that part, which is quick to take,
names the kernel, and the arrays in it are the kernel's arguments.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from bayes_esr.backend.cache_keys import CacheKey, array_digest
from bayes_esr.backend.compiling import TRACING, Kernels, Opened, bound, compile_flat, opened
from bayes_esr.backend.fusion import can_fuse, compile_fused
from bayes_esr.cache import cache_folder, replacing, source_digest

_DIGEST_BYTES = 32
_OURS = source_digest(
    "expressions", "likelihoods", "backend", "fitting"
)  # now, in case it is upgraded while this code runs


class SharedKernels(Kernels):
    """`foreign` takes the cache key of everything that these kernels call outside this package's own code.

    A key's repr, with the shapes of the arguments, must tell a kernel from every other.
    """

    def __init__(self, foreign: Callable[[], CacheKey]) -> None:
        super().__init__()
        self._foreign = foreign
        self._key: CacheKey | None = None

    def _compile(
        self, key: Hashable, function: Callable[..., Any], example: Any, may_reorder: bool
    ) -> Callable[..., Any]:
        with TRACING:
            known, foreign = self._key, self._key or self._foreign()
            self._key = foreign
        if foreign.is_opaque:
            return super()._compile(key, function, example, may_reorder)
        with suppress(OSError):
            return bound(_compiled(_read(_name(key, foreign, example)), may_reorder), list(foreign.arrays.values()))
        if known:  # a plug-in's closure may have changed since
            with TRACING:
                foreign = self._foreign()
        traced, shared = opened(function, *example), list(foreign.arrays.values())
        if not _holds_no_data(traced, foreign):
            return traced.compiled(example)

        def kernel(shared: list[Any], *leaves: Any) -> Any:
            given = dict(zip(foreign.arrays, shared))
            return traced([given.get(array_digest(array), array) for array in traced.arrays], *leaves)

        with TRACING:
            code = bytes(jax.export.export(jax.jit(kernel))(shared, *jax.tree.leaves(example)).serialize())
        with suppress(OSError):
            _write(_name(key, foreign, example), code)
        return bound(_compiled(code, may_reorder), shared)


def _holds_no_data(traced: Opened, foreign: CacheKey) -> bool:
    """Whether the cache key's arrays are all that the kernel takes, and none of them is also written into its code."""
    taken, written = ({array_digest(a) for a in part if np.size(a)} for part in (traced.arrays, _written(traced.jaxpr)))
    return taken <= foreign.arrays.keys() and written.isdisjoint(foreign.arrays)


def _written(jaxpr: Any) -> Iterator[Any]:
    """The arrays that a jaxpr holds within itself, as literals or in an inner `jax.jit`."""
    for equation in jaxpr.eqns:
        yield from (each.val for each in equation.invars if np.ndim(getattr(each, "val", 0)))
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from (*getattr(inner, "consts", ()), *_written(inner))


def _name(key: Hashable, foreign: CacheKey, example: Any) -> str:
    shapes = [(np.shape(leaf), np.result_type(leaf).name) for leaf in jax.tree.leaves(example)]
    recipe = (_OURS, jax.__version__, jax.default_backend(), key, shapes, foreign.code)
    return hashlib.sha256(repr(recipe).encode()).hexdigest()


def _write(name: str, code: bytes) -> None:
    cache_folder("traced").mkdir(parents=True, exist_ok=True)
    with replacing(cache_folder("traced") / name) as draft:
        draft.write(hashlib.sha256(code).digest() + code)


def _read(name: str) -> bytes:
    content = (cache_folder("traced") / name).read_bytes()
    if hashlib.sha256(content[_DIGEST_BYTES:]).digest() != content[:_DIGEST_BYTES]:
        raise OSError(f"The cached kernel {name} is damaged.")
    return content[_DIGEST_BYTES:]


@lru_cache(maxsize=64)
def _compiled(code: bytes, may_reorder: bool) -> Callable[..., Any]:
    exported = jax.export.deserialize(bytearray(code))
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in exported.in_avals]
    (arrays, *leaves), _ = jax.tree.unflatten(exported.in_tree, shapes)
    if can_fuse(exported.mlir_module(), arrays):
        return compile_fused(exported.call, arrays, leaves, may_reorder)
    return compile_flat(exported.call, arrays, leaves)
