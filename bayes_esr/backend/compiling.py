"""Compiles kernels so that one compilation serves every data set of the same size, in later runs too."""

import threading
import uuid
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple

import jax
from jax.stages import Compiled

from bayes_esr.backend import executables, fusion
from bayes_esr.backend.cache_keys import digest, embedded_digests, is_opaque
from bayes_esr.backend.xla_options import REFUSALS, Options
from bayes_esr.machine import double_precision, stop_if_cancelled

TRACING = threading.RLock()  # tracing holds the interpreter lock anyway, and users' code need not be thread-safe


class Executable(NamedTuple):
    """A compiled function of a list of arrays and of its arguments' leaves.

    Attributes:
        outputs: the structure of its results.
        name: its name in the store, if a process that has not lowered it may load it. Otherwise None.
    """

    compiled: Compiled
    outputs: Any
    name: str | None

    def bound(self, arrays: list[Any]) -> Callable[..., Any]:
        """Return the function of the original arguments that computes with these arrays."""
        compiled, outputs, on_device = self.compiled, self.outputs, jax.device_put(arrays)
        return lambda *args: outputs.unflatten(compiled(on_device, *jax.tree.leaves(args))[: outputs.num_leaves])


class Opened(NamedTuple):
    """A traced function. Call it with the `arrays` that it closed over, or others, and its arguments' leaves."""

    jaxpr: Any
    arrays: list[Any]
    outputs: Any  # their shapes

    def __call__(self, arrays: list[Any], *leaves: Any) -> Any:
        return jax.tree.unflatten(jax.tree.structure(self.outputs), jax.core.eval_jaxpr(self.jaxpr, arrays, *leaves))


def opened(function: Callable[..., Any], *example: Any) -> Opened:
    """Trace `function` for arguments shaped like `example`."""
    with double_precision(), TRACING:
        stop_if_cancelled()
        # JAX remembers the trace of a function object, but what that object closes over may have changed since.
        traced, outputs = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*example)
    return Opened(traced.jaxpr, traced.consts, outputs)


def compile_traced(
    traced: Opened,
    example: Any,
    arrays: list[Any],
    select: Callable[[list[Any]], list[Any]] = list,
    fuse: bool = False,
    may_reorder: bool = False,
) -> Executable:
    """Compile a traced function, or load it from the store.

    Args:
        arrays: examples of the arrays that the executable takes.
        select: returns the traced function's own arrays, given those.
        fuse: use kernel fusion if the function and this JAX allow it.
        may_reorder: a fused kernel may take its sums in any order.
    """
    embedded, outputs = embedded_digests(traced.jaxpr), jax.tree.structure(traced.outputs)

    def kernel(arrays: list[Any], *leaves: Any) -> list[Any]:
        return jax.core.eval_jaxpr(traced.jaxpr, select(arrays), *leaves)

    def lower(function: Callable[..., Any]) -> tuple[Any, str]:
        def named(*args: Any) -> Any:
            return function(*args)

        # A new name misses any cache that the user has given JAX. An executable that was loaded from there would be
        # serialised without its machine code, and would then fail when it is called.
        named.__name__ = f"kernel_{uuid.uuid4().hex}"
        with TRACING:
            stop_if_cancelled()
            # Unused arguments are kept so that the text alone says which argument goes where.
            lowered = jax.jit(named, keep_unused=True).lower(arrays, *jax.tree.leaves(example))
            return lowered, lowered.as_text().replace(named.__name__, "kernel")

    def build(lowered: Any, text: str, options: Options) -> Executable:
        if is_opaque(text):
            return Executable(options.compile(lowered), outputs, None)
        name = digest(text, embedded, str(lowered.in_tree), options, executables.environment())
        if (compiled := executables.load(name)) is None:
            executables.save(name, compiled := options.compile(lowered))
        # JAX connects to LAPACK only when it lowers a call to it, and without that the executable would crash.
        return Executable(compiled, outputs, None if "custom_call" in text else name)

    with double_precision():
        if fuse and fusion.is_available():
            with suppress(*REFUSALS):
                lowered, text = lower(fusion.fused(kernel))
                if fusion.can_fuse(text, arrays):
                    return build(lowered, text, Options.fused(may_reorder))
        return build(*lower(kernel), Options.plain())


def compile_kernel(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """Return `function` compiled for arguments shaped like `example`. Call the result with 64-bit mode on.

    The arrays that it closes over, such as a plug-in's data, become arguments rather than constants.
    """
    with double_precision():
        traced = opened(function, *example)
        return compile_traced(traced, example, traced.arrays).bound(traced.arrays)


class Kernels:
    """Compiles each kernel once, however many threads ask for it."""

    def __init__(self) -> None:
        self._compiled: dict[Hashable, Callable[..., Any]] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves the executables behind, and finds them again in the cache."""
        return vars(self) | {"_compiled": {}, "_locks": {}}

    def call(self, key: Hashable, function: Callable[..., Any], *args: Any, may_reorder: bool = False) -> Any:
        """Return ``function(*args)``. `may_reorder` lets sums run in any order, as some vector instructions need."""
        with double_precision():
            key = key, in_lockstep()
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._compiled:
                    self._compiled[key] = self._compile(key, function, args, may_reorder)
            stop_if_cancelled()
            return jax.block_until_ready(self._compiled[key](*args))

    def _compile(
        self, key: Hashable, function: Callable[..., Any], example: Any, may_reorder: bool
    ) -> Callable[..., Any]:
        return compile_kernel(function, *example)


def in_lockstep() -> bool:
    """Return whether the functions of a batch advance together, as suits a GPU."""
    return jax.default_backend() != "cpu"
