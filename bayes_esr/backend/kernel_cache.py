"""Kernels that are traced once, for all likelihoods of the same form and for later runs.

Tracing and lowering a kernel take about a second, and the store of executables can be searched only after them. But a
kernel is our code around a small foreign part: the likelihood and the user's operators. So the cache key of that part,
which is quick to take, names the kernel, and the arrays in it are the kernel's arguments. An index on disk leads from
that name to the executable.
"""

import pickle
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from bayes_esr.backend import executables
from bayes_esr.backend.cache_keys import CacheKey, array_digest, digest, embedded_digests
from bayes_esr.backend.compiling import TRACING, Executable, Kernels, compile_traced, opened
from bayes_esr.cache import cache_folder, read_entry, source_digest, write_entry

_OURS = source_digest()  # taken now, in case the package is upgraded while this code runs


class SharedKernels(Kernels):
    """Kernels that other likelihoods and other processes may use too.

    `foreign` returns the cache key of everything that these kernels call outside this package's own code. The repr of
    the key given to `call`, with the shapes of the arguments, must tell a kernel from every other.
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
        if found := _look_up(_name(key, foreign, example, may_reorder)):
            return found.bound(list(foreign.arrays.values()))
        with TRACING:
            if known:  # a plug-in's closure may have changed since
                foreign = self._foreign()
            traced = opened(function, *example)
        digests, shared = [array_digest(array) for array in traced.arrays], list(foreign.arrays.values())
        taken = {name for name, array in zip(digests, traced.arrays) if np.size(array)}
        # A kernel can serve other data only if the key's arrays are all that it takes, and none is in its code.
        if not taken <= foreign.arrays.keys() or not foreign.arrays.keys().isdisjoint(embedded_digests(traced.jaxpr)):
            executable = compile_traced(traced, example, traced.arrays, fuse=True, may_reorder=may_reorder)
            return executable.bound(traced.arrays)

        def select(shared: list[Any]) -> list[Any]:
            given = dict(zip(foreign.arrays, shared))
            return [given.get(name, array) for name, array in zip(digests, traced.arrays)]

        executable = compile_traced(traced, example, shared, select, fuse=True, may_reorder=may_reorder)
        if executable.name:
            entry = pickle.dumps((executable.name, executable.outputs))
            write_entry(cache_folder("traced") / _name(key, foreign, example, may_reorder), entry)
        return executable.bound(shared)


def _name(key: Hashable, foreign: CacheKey, example: Any, may_reorder: bool) -> str:
    leaves, structure = jax.tree.flatten(example)
    types = [repr(jax.typeof(leaf)) for leaf in leaves]
    return digest(_OURS, executables.environment(), key, str(structure), types, may_reorder, foreign.code)


def _look_up(name: str) -> Executable | None:
    entry = read_entry(cache_folder("traced") / name)
    if entry is None:
        return None
    stored, outputs = pickle.loads(entry)
    compiled = executables.load(stored)
    return None if compiled is None else Executable(compiled, outputs, stored)
