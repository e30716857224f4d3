"""The store of compiled executables, on disk and in memory. It is separate from JAX's own cache, which is the user's.

An executable is named by its lowered code, by XLA's options, and by the `environment` in which it can run. A damaged
file counts as missing, so it is compiled and written again.
"""

import importlib
import os
import pickle
import platform
import sys
import threading
from collections import OrderedDict
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.stages import Compiled

from bayes_esr.cache import cache_folder, evict, mark_used, read_entry, write_entry

DISK_LIMIT = 200 * 2**20  # bytes, for the executables and the index of shared kernels together
_IN_MEMORY = 6  # executables that stay loaded when no fitter uses them; each takes about 10 MB
_SETTINGS = (
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_disable_most_optimizations",
    "jax_exec_time_optimization_effort",
    "jax_memory_fitting_effort",
    "jax_memory_fitting_level",
    "jax_numpy_dtype_promotion",
    "jax_optimization_level",
    "jax_random_seed_offset",
    "jax_threefry_partitionable",
    "jax_use_simplified_jaxpr_constants",
)
_PROCESSOR_FIELDS = ("vendor_id", "cpu family", "model", "model name", "flags", "Features", "CPU part", "cpu", "isa")
_recent: OrderedDict[Path, Compiled] = OrderedDict()
_RECENT_LOCK = threading.Lock()


def environment() -> tuple[Any, ...]:
    """Return everything beside a kernel's own code that decides what its executable does and where it can run."""
    device, settings = _device(), jax.config.values
    versions = (sys.version_info[:2], jax.__version__, jaxlib.__version__, device.client.platform_version)
    hardware = (_processor(), device.platform, device.device_kind, device.id)
    return *versions, *hardware, os.environ.get("XLA_FLAGS", ""), *(str(settings.get(name)) for name in _SETTINGS)


def _device() -> Any:
    return jax.device_put(np.int32(0)).device


@cache
def _processor() -> tuple[str, ...]:
    """Return the processor's model and features, since machines that share a home folder may differ in them."""
    with suppress(OSError), open("/proc/cpuinfo", encoding="utf-8") as file:
        first = iter(lambda: file.readline().strip(), "")
        fields = [line for line in first if line.partition(":")[0].strip() in _PROCESSOR_FIELDS]
        if fields:
            return platform.machine(), *platform.libc_ver(), *fields
    return platform.system(), platform.machine(), platform.processor(), platform.node()


def _serializer() -> ModuleType | None:
    """Return JAX's experimental module that turns executables into bytes, if this version has it."""
    try:
        return importlib.import_module("jax.experimental.serialize_executable")
    except ImportError:
        return None


def load(name: str) -> Compiled | None:
    """Return the executable of this name, or None if the store has no sound copy."""
    path = cache_folder("compiled") / name
    if (compiled := _recent.get(path)) is not None:
        mark_used(path)
        return _remember(path, compiled)
    if (serializer := _serializer()) and (content := read_entry(path)):
        device = _device()
        with suppress(jax.errors.JaxRuntimeError):
            return _remember(path, serializer.deserialize_and_load(*pickle.loads(content), device.client, [device]))
    return None


def save(name: str, compiled: Compiled) -> None:
    """Keep an executable. One that JAX cannot serialise is kept only in memory."""
    path = cache_folder("compiled") / name
    _remember(path, compiled)
    if serializer := _serializer():
        with suppress(ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
            write_entry(path, pickle.dumps(serializer.serialize(compiled)))
        evict(("compiled", "traced"), DISK_LIMIT)


def _remember(path: Path, compiled: Compiled) -> Compiled:
    with _RECENT_LOCK:
        _recent[path] = compiled
        _recent.move_to_end(path)
        while len(_recent) > _IN_MEMORY:
            _recent.popitem(last=False)
    return compiled
