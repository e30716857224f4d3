"""The faults of long-running use: another problem's files, forks, leaks, full disks and Ctrl-C."""

import gc
import os
import signal
import sqlite3
import threading
import weakref
from concurrent.futures import CancelledError

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bayes_esr as esr
from bayes_esr import machine
from bayes_esr.expressions import Domain
from bayes_esr.fitting import fitter_for
from bayes_esr.fitting.checks import check_likelihood
from bayes_esr.library import load_library
from bayes_esr.library.store import describe_operator
from bayes_esr.likelihoods.nuisance import Nuisance
from bayes_esr.searching import screening

X = np.linspace(1, 2, 12)


def outside_jax(function, slope):
    """An elementwise NumPy function, with its derivative, that JAX reaches by a callback."""

    def called(numpy_function, u):
        # The callback may run in a thread that is in 32-bit mode.
        def single(u):
            return numpy_function(np.asarray(u)).astype(np.float32)

        shape = jax.ShapeDtypeStruct(u.shape, np.float32)
        return jax.pure_callback(single, shape, jax.lax.stop_gradient(u), vmap_method="broadcast_all").astype(u.dtype)

    wrapped = jax.custom_jvp(lambda u: called(function, u))
    wrapped.defjvp(lambda u, du: (wrapped(u[0]), called(slope, u[0]) * du[0]))
    return wrapped


def in_a_jit(table):
    return jax.jit(lambda u: jnp.interp(u, X, table))


def in_a_callback(table):
    return outside_jax(lambda u: np.interp(u, X, table), np.ones_like)


@pytest.mark.parametrize("holding", [in_a_jit, in_a_callback])
def test_operators_with_one_name_and_different_tables_are_told_apart(holding):
    tables = X, X, np.where(np.arange(12) == 5, 1.7, X)
    first, same, other = (describe_operator(esr.Operator("table", 1, holding(table))) for table in tables)
    assert first == same != other


def test_each_table_gets_its_own_library(empty_cache):
    for table in (X, X**2, X):
        load_library((esr.Operator("table", 1, in_a_jit(table)),), 2, Domain.of(("x",), X[:, None], ()))
    assert len(list((empty_cache / "libraries").iterdir())) == 2


def test_an_operator_whose_data_change_gets_a_new_fitter(line):
    factor = np.ones(1)
    scale = esr.Operator("scale", 1, lambda u: u * factor[0])
    first = fitter_for(line, [scale])
    assert fitter_for(line, [scale]) is first
    factor[0] = 2
    assert fitter_for(line, [scale]) is not first


@pytest.mark.parametrize("size", [1, 1e-25, -1e20])
def test_callbacks_with_different_data_have_different_signatures(size):
    def signature(y):
        residuals = outside_jax(lambda u: u - y, np.ones_like)
        return check_likelihood(esr.Custom(lambda f: -jnp.sum((residuals(f(X)) / size) ** 2), X)).signature

    with np.errstate(over="ignore"):
        assert signature(size * X) == signature(size * X) != signature(size * X[::-1])


def test_data_that_only_a_nuisance_brings_in_are_in_the_signature():
    def signature(template):
        def log_prob(f, b):
            fetched = jax.pure_callback(lambda: np.float32(template), jax.ShapeDtypeStruct(X.shape, np.float32))
            return -jnp.sum((f(X) + b * fetched) ** 2)

        return check_likelihood(esr.Custom(log_prob, X, nuisance={"b": Nuisance(-1, 1, 0)})).signature

    assert signature(X) == signature(X) != signature(2 * X)


def test_a_callback_that_no_probe_can_identify_matches_nothing():
    undefined = outside_jax(lambda u: np.full(u.shape, np.nan), np.ones_like)
    likelihood = esr.Custom(lambda f: jnp.sum(undefined(f(X))), X)
    assert check_likelihood(likelihood).signature != check_likelihood(likelihood).signature


@pytest.mark.parametrize("simplified", ["0", "1"])
def test_a_signature_follows_the_data_from_one_process_to_the_next(run_script, simplified):
    script = """
        import jax, jax.numpy as jnp, numpy as np
        import bayes_esr as esr
        from bayes_esr.backend.compiling import compile_kernel
        from bayes_esr.fitting.checks import check_likelihood
        from bayes_esr.library.store import describe_operator

        x = np.linspace(1, 2, 12)
        for y in (x + 1, x + 2):
            fetch = lambda: jax.pure_callback(lambda: np.float32(y), jax.ShapeDtypeStruct(x.shape, np.float32))
            for data in (esr.Gaussian(x, y, 0.1), esr.Custom(lambda f: -jnp.sum((f(x) - fetch()) ** 2), x)):
                print(check_likelihood(data).signature)
            print(describe_operator(esr.Operator("table", 1, jax.jit(lambda u: jnp.interp(u, x, y)))))
            with jax.enable_x64(True):
                np.testing.assert_allclose(compile_kernel(lambda u: u * y, x)(x), x * y)
    """
    first, second = (run_script(script, JAX_USE_SIMPLIFIED_JAXPR_CONSTANTS=simplified) for _ in range(2))
    assert first == second and len(set(first.splitlines())) == 6


def test_a_deleted_likelihood_is_freed_with_its_fitter():
    likelihood = esr.Gaussian(X, 2 * X, 0.1)
    esr.fit("a*x", likelihood)
    references = [weakref.ref(likelihood), weakref.ref(fitter_for(likelihood))]
    gc.collect()
    assert references[1]() is fitter_for(likelihood) and "_fitters" not in vars(likelihood)
    del likelihood
    for _ in range(2):
        gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_likelihoods_that_refer_to_themselves_do_not_pile_up():
    references = []
    for _ in range(12):
        likelihood = esr.Gaussian(X, 2 * X, 0.1)
        likelihood.itself = likelihood
        references.append(weakref.ref(fitter_for(likelihood)))
    gc.collect()
    assert references[0]() is None


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_fork_works_before_jax_starts_and_afterwards_names_spawn(run_script):
    script = """
        import multiprocessing
        import jax.numpy as jnp, numpy as np
        import bayes_esr as esr
        from bayes_esr import fit

        x = np.linspace(1, 2, 12)
        data = esr.Gaussian(x, 2 * x, 0.1)

        def attempt(call):
            try:
                return eval(call)
            except RuntimeError as error:
                return "spawn" in str(error)

        def in_a_fork(*calls):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                print(pool.map_async(attempt, calls).get(200))

        in_a_fork("round(fit('a*x', data).parameters['a'])")
        model = fit("a*x", data)
        in_a_fork("fit('a*x', data)", "esr.search(data)", "esr.estimate(data)", "model.evidence()", "jnp.cos(x)")
        calls = "model.simulate()", "model.to_jax()(x)", "esr.Gaussian(x, x, 1, predict=lambda f: f(x) ** 2).padded()"
        for call in calls:  # the operations that a parent has compiled can hang a child too
            eval(call)
        in_a_fork(*calls)
        in_a_fork("round(model.predict([1.0]).item())")
    """
    assert run_script(script).splitlines() == ["[2]", str([True] * 5), str([True] * 3), "[2]"]


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="only Linux lists a process's threads")
def test_a_fork_is_noticed_although_only_the_child_uses_the_package(run_script):
    script = """
        import multiprocessing
        import jax.numpy as jnp

        def work():
            from bayes_esr.machine import is_forked_from_jax
            return is_forked_from_jax()

        jnp.ones(3).sum().item()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply(work), work())
    """
    assert run_script(script).split() == ["True", "False"]


def test_a_full_disk_names_the_checkpoint_and_keeps_the_earlier_jobs(quad, quad_results, tmp_path, monkeypatch):
    path, connect = tmp_path / "run", sqlite3.connect

    def cramped(file):
        database = connect(file)
        database.execute("PRAGMA max_page_count = 8")  # SQLite then reports what it would on a full disk
        return database

    def jobs():
        return connect(path).execute("SELECT rowid, fits FROM jobs").fetchall()

    monkeypatch.setattr(screening, "_CHUNK", 16)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk is full") as caught:
        patch.setattr(sqlite3, "connect", cramped)
        esr.search(quad, max_complexity=5, checkpoint=path, progress=False)
    kept = jobs()
    assert str(path) in str(caught.value) and kept
    resumed = esr.search(quad, max_complexity=5, checkpoint=path, progress=False)
    assert resumed[0].score == pytest.approx(quad_results[0].score) and jobs()[: len(kept)] == kept


def test_a_parallel_map_keeps_the_order_and_stops_at_an_error():
    assert machine.parallel_map(lambda n: n * n, range(50), 3) == [n * n for n in range(50)]
    assert machine.parallel_map(abs, []) == []
    begun = []
    with pytest.raises(ZeroDivisionError):
        machine.parallel_map(lambda n: begun.append(n) or 1 / n, [2, 1, 0, -1], 1)
    assert begun == [2, 1, 0]


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="this system cannot signal a thread")
def test_ctrl_c_does_not_wait_for_a_busy_thread_which_then_stops():
    released, stopped = threading.Event(), threading.Event()

    def busy():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(60)
        with pytest.raises(CancelledError):
            machine.stop_if_cancelled()
        stopped.set()

    with pytest.raises(KeyboardInterrupt), machine.in_background(lambda: released.wait(60)):
        machine.interruptibly(busy)
    assert not stopped.is_set()
    released.set()
    assert stopped.wait(60)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="this system cannot signal a thread")
def test_an_interrupted_program_exits_without_its_busy_threads_but_with_its_files_written(run_script, tmp_path):
    program = f"""
import atexit, signal, threading
from bayes_esr.machine import interruptibly

log = open({str(tmp_path / "log")!r}, "w")
atexit.register(log.write, "handled")
interruptibly(lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT) or threading.Event().wait())
"""
    script = f"import subprocess, sys; print(subprocess.call([sys.executable, '-c', {program!r}], timeout=60))"
    assert run_script(script).strip() == "130" and (tmp_path / "log").read_text() == "handled"


def test_verify_shows_its_progress(quad_results, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    for progress in (True, False):
        quad_results.verify(top=1, live_points=50, runs=1, progress=progress)
        assert ("Nested sampling" in capsys.readouterr().err) == progress
