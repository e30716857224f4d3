"""Sends the jobs of a screening to an executor or a Dask cluster."""

import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import cloudpickle
import numpy as np

from bayes_esr.fitting import Fits
from bayes_esr.fitting.engine import Engine
from bayes_esr.machine import is_forked_from_jax
from bayes_esr.searching.screening import Job

_PIECE = 1024  # classes in one task: under a second's work, so that many workers have some
_JOBS_AHEAD = 256
_LOADING = threading.Lock()


class Remote:
    """A runner that submits its jobs to an executor. Dask itself reruns the tasks of a worker that dies."""

    def __init__(self, executor: Any) -> None:
        if not isinstance(executor, Executor) and not hasattr(executor, "get_executor"):
            raise ValueError(f"executor must be a concurrent.futures.Executor or a Dask client, got {executor!r}.")
        self.executor = executor if isinstance(executor, Executor) else executor.get_executor(pure=False)

    def __call__(self, engine: Engine, jobs: Iterator[Job]) -> Iterator[Fits]:
        packed = cloudpickle.dumps(engine)  # plain pickle cannot carry a lambda
        waiting: deque[tuple[Job, list[tuple[np.ndarray, Future[Fits]]]]] = deque()

        def collect() -> Fits:
            job, tasks = waiting[0]
            fits = job.blank(engine)
            for index, future in tasks:
                fits.improve(index, future.result())
            waiting.popleft()
            return fits

        try:
            for job in jobs:
                pieces = np.split(np.arange(len(job.heads)), range(_PIECE, len(job.heads), _PIECE))
                waiting.append(
                    (job, [(i, self.executor.submit(run_task, packed, job.take(i))) for i in pieces if len(i)])
                )
                if len(waiting) > _JOBS_AHEAD:
                    yield collect()
            while waiting:
                yield collect()
        finally:
            for _, tasks in waiting:
                for _, future in tasks:
                    future.cancel()


def run_task(packed: bytes, job: Job) -> Fits:
    """Run one job in a worker, on the engine that `packed` holds."""
    if is_forked_from_jax():
        # JAX deadlocks in a forked process, which is what ProcessPoolExecutor makes by default on Linux.
        fresh = _fresh_process()
        assert fresh.stdin and fresh.stdout
        pickle.dump((packed, job), fresh.stdin)
        fresh.stdin.flush()
        return pickle.load(fresh.stdout)
    with _LOADING:
        engine = _engine(packed)
    return job.run(engine)


@lru_cache(maxsize=2)
def _engine(packed: bytes) -> Engine:
    """Return the engine, which is kept between tasks with its kernels. The executor decides how many run at once."""
    engine = pickle.loads(packed)
    engine.threads = 1
    return engine


@cache
def _fresh_process() -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; serve()"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def serve() -> None:
    """Run the tasks that arrive on standard input, until the process that sends them ends."""
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    with suppress(EOFError):
        while True:
            pickle.dump(run_task(*pickle.load(sys.stdin.buffer)), replies)
            replies.flush()
