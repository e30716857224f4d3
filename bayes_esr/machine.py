"""What this machine offers, and how to use it safely: cores, threads, forked processes and memory."""

import atexit
import ctypes
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Future, wait
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_ALLOCATIONS = 100_000  # between two collections
_POLL = 0.2  # seconds; on Windows, Ctrl-C cannot interrupt a wait
_COMPILING = "/jax/core/compile/backend_compile_duration"  # the event that JAX announces before it compiles
_this_thread = threading.local()
_abandoned: list[threading.Thread] = []  # those that were still at work when Ctrl-C was pressed


def cores() -> int:
    """Return the number of processor cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None) -> list[Result]:
    """Return `function` of each item, in order, computed by these many threads or by one for each core.

    After an error no further item is begun. Ctrl-C returns at once, even if the threads are in native code.
    """
    waiting = list(enumerate(items))[::-1]
    results: list[Any] = [None] * len(waiting)

    def work() -> None:
        while True:
            stop_if_cancelled()
            try:
                index, item = waiting.pop()
            except IndexError:
                return
            results[index] = function(item)

    with _running(work, min(threads or cores(), len(waiting))) as workers:
        busy = set(workers)
        while busy:
            done, busy = wait(busy, _POLL, FIRST_EXCEPTION)
            for worker in done:
                worker.result()
    return results


@contextmanager
def in_background(function: Callable[[], object]) -> Iterator[None]:
    """Call `function` in another thread while the block runs, to prepare work that will be needed later.

    Its result and any error are dropped. The block's end waits for it, unless Ctrl-C was pressed.
    """
    with _running(function, 1):
        yield


def interruptibly(function: Callable[[], Result]) -> Result:
    """Return ``function()``, which may spend long in native code, without making Ctrl-C wait for it."""
    if threading.current_thread() is not threading.main_thread():
        return function()
    return parallel_map(lambda call: call(), [function])[0]


def stop_if_cancelled() -> None:
    """Raise CancelledError in a thread whose work is no longer wanted. Long tasks call this between their steps."""
    if any(event.is_set() for event in getattr(_this_thread, "cancellations", ())):
        raise CancelledError


@contextmanager
def _running(function: Callable[[], object], count: int) -> Iterator[list[Future[object]]]:
    """Run `function` in daemon threads, which unlike those of a ThreadPoolExecutor do not delay the process's exit."""
    cancelled = threading.Event()
    cancellations = (*getattr(_this_thread, "cancellations", ()), cancelled)
    futures: list[Future[object]] = [Future() for _ in range(count)]

    def run(future: Future[object]) -> None:
        _this_thread.cancellations = cancellations
        try:
            future.set_result(function())
        except BaseException as error:  # noqa: BLE001 (the thread that waits for the future raises it)
            future.set_exception(error)

    threads = [threading.Thread(target=run, args=(future,), daemon=True) for future in futures]
    try:
        for thread in threads:
            thread.start()
        yield futures
    finally:
        cancelled.set()
        if isinstance(sys.exception(), KeyboardInterrupt):
            _abandoned[:] = [thread for thread in (*_abandoned, *threads) if thread.is_alive()]
            atexit.unregister(_at_exit)
            atexit.register(_at_exit)  # last, so that it is the first to run
        else:
            _join(threads)


def _join(threads: Iterable[threading.Thread]) -> None:
    for thread in threads:
        while thread.is_alive():
            thread.join(_POLL)


def _at_exit() -> None:
    """Keep Python from shutting down while XLA is at work in another thread, which can abort the process."""
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):  # the program did not catch it
        exit_if_busy()
    _join(_abandoned)


def exit_if_busy() -> None:
    """End the process with status 130, if threads that Ctrl-C abandoned would otherwise delay its exit.

    Exit handlers are run and open files are flushed first, as Python itself would do.
    """
    if not any(thread.is_alive() for thread in _abandoned):
        return
    atexit.unregister(_at_exit)
    atexit._run_exitfuncs()
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):  # it may be closed
                each.flush()
    os._exit(128 + signal.SIGINT)


@contextmanager
def double_precision() -> Iterator[None]:
    """Let this thread use JAX in 64-bit mode, leaving the user's own setting as it is.

    Raises RuntimeError in a forked process in which JAX would deadlock.
    """
    import jax

    _refuse_if_forked()
    with jax.enable_x64(True):
        yield


def is_forked_from_jax() -> bool:
    """Return whether this process was forked from one in which JAX had started its threads, which a fork loses."""
    return _Fork.happened


class _Fork:
    """What is known about forks of this process. The hooks below keep it up to date."""

    jax_had_started = False
    happened = False


def _jax_has_started() -> bool:
    # JAX has no public way to ask this that does not also start it.
    bridge = sys.modules.get("jax._src.xla_bridge")
    return getattr(bridge, "backends_are_initialized", lambda: "jax" in sys.modules)()


def _before_fork() -> None:
    _Fork.jax_had_started = _jax_has_started()


def _after_fork() -> None:
    if _Fork.jax_had_started and not _Fork.happened:
        _Fork.happened = True
        # JAX is also reached through NumPyro and the user's own functions, where compiling would hang as well.
        sys.modules["jax"].monitoring.register_scalar_listener(
            lambda event, *_, **__: _refuse_if_forked() if event == _COMPILING else None
        )


def _refuse_if_forked() -> None:
    if _Fork.happened:
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX would deadlock in it. Start the workers with "
            'spawn: multiprocessing.get_context("spawn").Pool(), or '
            'ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        )


def _watch_for_forks() -> None:
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
    # The fork may have come before this module was imported. JAX has then started, yet it has no threads.
    with suppress(OSError):
        if "jax._src.xla_bridge" in sys.modules and len(os.listdir("/proc/self/task")) <= threading.active_count():
            _before_fork()
            _after_fork()


if hasattr(os, "register_at_fork"):
    _watch_for_forks()


def release_free_memory() -> None:
    """Hand freed memory back to the system. The GNU C library otherwise keeps it, separately for each thread."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Collect garbage rarely. Trees and traces are many small objects, and the usual rate adds a third to the time."""
    before = gc.get_threshold()
    if not 0 < before[0] < _ALLOCATIONS:
        yield
        return
    gc.set_threshold(_ALLOCATIONS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
