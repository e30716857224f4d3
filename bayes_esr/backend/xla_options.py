"""The options with which XLA compiles for a CPU. They only add speed, so any that XLA refuses is left out."""

from typing import Any, NamedTuple

import jax
from jax.stages import Compiled, Lowered

from bayes_esr.machine import double_precision, interruptibly, release_free_memory

Group = dict[str, Any]  # options that are given all together or not at all

_TUNING: list[Group] = [
    {"xla_cpu_prefer_vector_width": 512},
    # Callers spread their calls over the cores. Left to itself, XLA would also hand the steps of a loop to its own
    # threads, and on a busy machine each hand-over waits for a time slice.
    {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"},
    {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"},
]
if jax.__version_info__ < (0, 11):  # its older code generator compiles in two thirds of the time, to code as quick
    _TUNING.append({"xla_cpu_use_fusion_emitters": False})
_WITHOUT_LIBRARIES: Group = {"xla_cpu_experimental_ynn_fusion_type": ""}  # a fused kernel cannot call them
# Older versions reorder sums unasked. This much of fast maths keeps NaN, infinity, division and functions exact.
_REORDERING: Group = {"xla_cpu_enable_fast_math": True} | {
    f"xla_cpu_fast_math_honor_{what}": True for what in ("nans", "infs", "division", "functions")
}
REFUSALS = (RuntimeError, ValueError)  # what JAX raises for an option or a mark that it does not take


class Options(NamedTuple):
    """The options without which a kernel must not be compiled, and the groups that it can do without."""

    required: Group
    optional: list[Group]

    @classmethod
    def plain(cls) -> "Options":
        return cls({}, _TUNING if jax.default_backend() == "cpu" else [])

    @classmethod
    def fused(cls, may_reorder: bool) -> "Options":
        return cls(_WITHOUT_LIBRARIES, _TUNING + [_REORDERING] * (may_reorder and jax.__version_info__ >= (0, 11)))

    def compile(self, lowered: Lowered) -> Compiled:
        """Compile with every optional group that XLA accepts."""
        given = {name: value for group in (self.required, *self.optional) for name, value in group.items()}
        try:
            return interruptibly(double_precision()(lambda: lowered.compile(given or None)))
        except REFUSALS as error:
            if not self.optional:
                raise
            kept = [group for group in self.optional if not any(name in str(error) for name in group)]
        finally:
            release_free_memory()  # compiling leaves tens of megabytes behind
        # An error that names no option may be due to any of them.
        return self._replace(optional=kept if kept != self.optional else []).compile(lowered)
