"""Compiles kernels so that one compilation serves every data set of the same size, in later runs too."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import jax

from bayes_esr.cache import cache_folder

# Callers spread their calls over the cores. Left to itself, XLA would also hand the steps of a loop to its own
# threads, and on a busy machine each hand-over waits for a time slice.
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
if jax.__version_info__ < (0, 11):  # its older code generator compiles in two thirds of the time, to code as quick
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False
TRACING = threading.RLock()  # tracing holds the interpreter lock anyway, and users' code need not be thread-safe


@cache
def use_compilation_cache() -> None:
    """Turn on JAX's persistent cache, unless the user has set it up or the folder cannot be written."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with suppress(OSError):
            folder = cache_folder("compiled")
            folder.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def compile_flat(function: Callable[..., Any], arrays: Any, example: Any, **options: Any) -> Callable[..., Any]:
    """``function(arrays, *leaves)`` for arguments shaped like `example`. `options` are XLA's."""
    use_compilation_cache()
    options = _CPU_OPTIONS | options if jax.default_backend() == "cpu" else {}
    with TRACING:
        lowered = jax.jit(lambda *args: function(*args), compiler_options=options).lower(
            arrays, *jax.tree.leaves(example)
        )
    return lowered.compile()


class Opened(NamedTuple):
    """A traced function. Call it with the `arrays` that it closed over, or others, and its arguments' leaves."""

    jaxpr: Any
    arrays: list[Any]
    outputs: Any  # their shapes

    def __call__(self, arrays: list[Any], *leaves: Any) -> Any:
        return jax.tree.unflatten(jax.tree.structure(self.outputs), jax.core.eval_jaxpr(self.jaxpr, arrays, *leaves))

    def compiled(self, example: Any) -> Callable[..., Any]:
        return bound(compile_flat(self.__call__, self.arrays, example), self.arrays)


def opened(function: Callable[..., Any], *example: Any) -> Opened:
    with TRACING:
        traced, outputs = jax.make_jaxpr(function, return_shape=True)(*example)
    return Opened(traced.jaxpr, traced.consts, outputs)


def bound(compiled: Callable[..., Any], arrays: list[Any]) -> Callable[..., Any]:
    on_device = jax.device_put(arrays)
    return lambda *args: compiled(on_device, *jax.tree.leaves(args))


def compile_kernel(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """`function` for arguments shaped like `example`. Call it, like this, with 64-bit mode on.

    The arrays that it closes over, such as a plug-in's data, become arguments rather than constants.
    """
    return opened(function, *example).compiled(example)


class Kernels:
    """Compiles each kernel once, however many threads ask for it."""

    def __init__(self) -> None:
        self._compiled: dict[Hashable, Callable[..., Any]] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def call(self, key: Hashable, function: Callable[..., Any], *args: Any, may_reorder: bool = False) -> Any:
        """``function(*args)``. `may_reorder` lets sums run in any order, which some vector instructions need."""
        key = key, in_lockstep()
        with jax.enable_x64(True):  # the setting belongs to the thread
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._compiled:
                    self._compiled[key] = self._compile(key, function, args, may_reorder)
            return jax.block_until_ready(self._compiled[key](*args))

    def _compile(
        self, key: Hashable, function: Callable[..., Any], example: Any, may_reorder: bool
    ) -> Callable[..., Any]:
        return compile_kernel(function, *example)


def in_lockstep() -> bool:
    """Whether the functions of a batch advance together, as suits a GPU."""
    return jax.default_backend() != "cpu"
