"""Kernel fusion: a whole kernel, with its loops and branches, is compiled as one native function.

XLA's CPU runtime otherwise dispatches each fused operation by itself, some 130 to a step of the optimiser, and on short
vectors that costs more than the arithmetic. XLA fuses the loops that it finds small by marking a call to them. Its
threshold can only be raised for the whole process, so the mark is set here instead, under the conditions that
XLA checks in its small_while_loop_hoisting_pass.cc.
"""

import importlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

_NEWEST_TESTED = (0, 12)  # version of JAX; the mark is internal to XLA
_MARK = {"xla_cpu_small_call": "true", "inlineable": "false"}
_LARGEST_MATRIX = 64**2  # entries, up to which a plain loop multiplies as quickly as a library does
# In characters. Such a kernel holds the Hessian of a dozen parameters, and fusion would double its time to compile.
_LONGEST_WITH_SCATTER = 1e6
# A scatter at a single index, which has no `index_vector_dim`, is harmless: XLA turns it into the update of a slice.
_NEEDS_RUNTIME = re.compile(
    r"stablehlo\.\w*(custom_call|composite|sort|fft|convolution|cholesky|triangular_solve|rng|feed"
    r"|select_and_scatter|reduce_scatter|scatter.*index_vector_dim)"
)


def _marker() -> Callable[..., Any] | None:
    """Return JAX's experimental function that marks an operation, if this version has it."""
    try:
        return importlib.import_module("jax.experimental.xla_metadata").set_xla_metadata
    except (ImportError, AttributeError):
        return None


def is_available() -> bool:
    """Return whether this JAX, as it is set up, is known to fuse a marked call correctly."""
    # Arrays that JAX itself turns into arguments may go unused by the marked call, and XLA then aborts.
    hoists_arrays = jax.config.values.get("jax_use_simplified_jaxpr_constants", False)
    is_tested = jax.default_backend() == "cpu" and jax.__version_info__[:2] <= _NEWEST_TESTED
    return is_tested and not hoists_arrays and _marker() is not None


def can_fuse(text: str, arrays: Sequence[Any]) -> bool:
    """Return whether to fuse a kernel with this StableHLO `text`, which closes over these `arrays`."""
    if _NEEDS_RUNTIME.search(text) or ("stablehlo.scatter" in text and len(text) > _LONGEST_WITH_SCATTER):
        return False
    return "dot_general" not in text or all(array.ndim < 2 or array.size <= _LARGEST_MATRIX for array in arrays)


def fused(function: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """Return `function` marked for fusion. It gives one more result, which has no meaning."""
    mark = _marker()
    assert mark is not None

    def marked(*args: Any) -> list[Any]:
        leaves, structure = jax.tree.flatten(args)

        def call(filled: list[Any]) -> list[Any]:
            given = iter(filled)
            whole = [next(given) if leaf.size else jnp.zeros(leaf.shape, leaf.dtype) for leaf in leaves]
            # XLA aborts if the marked call has an argument that it does not use, so one result depends on them all.
            return [*function(*jax.tree.unflatten(structure, whole)), sum(map(_first_number, filled))]

        return mark(jax.jit(call)([leaf for leaf in leaves if leaf.size]), **_MARK)

    return marked


def _first_number(array: Any) -> Any:
    numbers = jax.random.key_data(array) if jnp.issubdtype(array.dtype, jax.dtypes.prng_key) else array
    return numbers.ravel()[0].real.astype(float)
