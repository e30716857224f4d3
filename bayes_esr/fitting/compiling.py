"""Compiles kernels so that one compilation serves every data set of the same size, in later runs too."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import jax

from bayes_esr.cache import cache_folder

_TRACING = threading.Lock()  # tracing holds the interpreter lock anyway, and users' code need not be thread-safe


@cache
def use_compilation_cache() -> None:
    """Turn on JAX's persistent cache, unless the user has set it up or the folder cannot be written."""
    if jax.config.jax_compilation_cache_dir is None:
        with suppress(OSError):
            folder = cache_folder("compiled")
            folder.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def compile_kernel(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """`function` for arguments shaped like `example`. Call it, like this, with 64-bit mode on.

    The arrays that it closes over, such as a plug-in's data, become arguments rather than constants.
    """
    use_compilation_cache()
    with _TRACING:
        traced, outputs = jax.make_jaxpr(function, return_shape=True)(*example)
        constants = jax.device_put(traced.consts)
        options = {"xla_cpu_prefer_vector_width": 512} if jax.default_backend() == "cpu" else None
        lowered = jax.jit(partial(jax.core.eval_jaxpr, traced.jaxpr), compiler_options=options).lower(
            constants, *jax.tree.leaves(example)
        )
    compiled, structure = lowered.compile(), jax.tree.structure(outputs)
    return lambda *args: jax.tree.unflatten(structure, compiled(constants, *jax.tree.leaves(args)))
