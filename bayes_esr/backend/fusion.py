"""Compiles a whole kernel, with its loops and branches, as one native function.

XLA's CPU runtime otherwise dispatches each fused operation by itself, some 130 to a step of the race, and on short
vectors that costs more than the arithmetic. XLA welds the loops that it finds small by marking a call to them. Its
threshold can only be raised for the whole process, so the mark is set here instead, under the conditions that
XLA checks in its small_while_loop_hoisting_pass.cc.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from bayes_esr.backend.compiling import compile_flat, in_lockstep

_NEWEST_TESTED = (0, 12)  # version of JAX; the mark is internal to XLA
_LARGEST_MATRIX = 64**2  # entries, up to which a plain loop multiplies as quickly as a library does
_WITHOUT_LIBRARIES: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}
# Older versions reorder sums unasked. This much of fast maths keeps NaN, infinity, division and functions exact.
_REORDERING = {"xla_cpu_enable_fast_math": True} | {
    f"xla_cpu_fast_math_honor_{what}": True for what in ("nans", "infs", "division", "functions")
}
_NEEDS_RUNTIME = re.compile(
    r"stablehlo\.\w*(custom_call|composite|scatter|sort|fft|convolution|cholesky|triangular_solve|rng|feed)"
)


def can_fuse(text: str, arrays: Sequence[Any]) -> bool:
    """For a kernel with this StableHLO `text`, which closes over these `arrays`."""
    if in_lockstep() or jax.__version_info__[:2] > _NEWEST_TESTED or _NEEDS_RUNTIME.search(text):
        return False
    return "dot_general" not in text or all(array.ndim < 2 or array.size <= _LARGEST_MATRIX for array in arrays)


def compile_fused(function: Callable[..., Any], arrays: Any, example: Any, may_reorder: bool) -> Callable[..., Any]:
    """As `compile_flat`."""

    def touching(*args: Any) -> Any:
        # XLA aborts if the marked call has an argument that it does not use, so one result depends on them all.
        return function(*args), sum(leaf.ravel()[0].astype(float) for leaf in jax.tree.leaves(args) if leaf.size)

    def fused(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)

        def call(filled: list[Any]) -> Any:
            given = iter(filled)
            whole = [next(given) if leaf.size else jnp.zeros(leaf.shape, leaf.dtype) for leaf in leaves]
            return touching(*jax.tree.unflatten(structure, whole))

        results = jax.jit(call)([leaf for leaf in leaves if leaf.size])
        return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")

    options = _WITHOUT_LIBRARIES | (_REORDERING if may_reorder and jax.__version_info__ >= (0, 11) else {})
    compiled = compile_flat(fused, arrays, example, **options)
    return lambda *args: compiled(*args)[0]
