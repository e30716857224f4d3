"""Checkpoints, executors and GPU-style batching all give the plain search's table."""

import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bayes_esr as esr
from bayes_esr.backend import compiling
from bayes_esr.expressions import Domain, resolve_operators
from bayes_esr.fitting import batches
from bayes_esr.fitting.engine import Engine
from bayes_esr.library import count_classes
from bayes_esr.searching import forecasting, remote, screening


def table(likelihood, max_complexity=6, **options):
    return esr.search(likelihood, max_complexity=max_complexity, progress=False, **options).to_dataframe()


@pytest.fixture(scope="module")
def likelihood():
    x = np.linspace(1, 3, 32)
    return esr.Gaussian(x, np.sqrt(3 * x**2 + 1), 0.05, predict=lambda f: jnp.sqrt(f(x)))


@pytest.fixture(scope="module")
def plain(likelihood):
    return table(likelihood)


@pytest.fixture
def screened(monkeypatch):
    """The sizes of the jobs that are really run. Setting `limit` interrupts the next one."""

    class Log(list):
        limit = None

    log, run = Log(), screening.Job.run

    def logged(job, engine):
        if len(log) == log.limit:
            raise KeyboardInterrupt
        log.append(len(job.heads))
        return run(job, engine)

    monkeypatch.setattr(screening.Job, "run", logged)
    monkeypatch.setattr(screening, "_CHUNK", 64)
    return log


def test_an_interrupted_search_goes_on_where_it_stopped(likelihood, plain, screened, tmp_path):
    table(likelihood)
    whole, screened[:], screened.limit = sum(screened), [], 3
    with pytest.raises(KeyboardInterrupt):
        table(likelihood, checkpoint=tmp_path / "run")
    screened.limit = None
    pd.testing.assert_frame_equal(table(likelihood, checkpoint=tmp_path / "run"), plain)
    assert sum(screened) == whole


def test_a_deeper_search_reuses_a_shallower_one(likelihood, plain, screened, tmp_path):
    table(likelihood)
    whole, screened[:] = sum(screened), []
    shallow = len(table(likelihood, 5, checkpoint=tmp_path / "run", snap=False))
    screened.clear()
    pd.testing.assert_frame_equal(table(likelihood, checkpoint=tmp_path / "run"), plain)
    assert sum(screened) <= whole - shallow


def test_a_checkpoint_of_another_search_or_a_strangers_file_is_refused(likelihood, tmp_path):
    path = tmp_path / "run"
    table(likelihood, 3, checkpoint=path)
    other = esr.Gaussian(likelihood.x, likelihood.y + 1e-9, 0.05, predict=likelihood.predict)
    for subject, options, cause in [
        (other, {}, "data"),
        (likelihood, {"seed": 1}, "seed"),
        (likelihood, {"operators": "+ *"}, "operators"),
    ]:
        with pytest.raises(ValueError, match=f"made with another .*{cause}"):
            table(subject, 3, checkpoint=path, **options)
    path.write_text("my thesis " * 100)
    with pytest.raises(ValueError, match="Cannot use"):
        table(likelihood, 3, checkpoint=path)
    assert path.read_text() == "my thesis " * 100


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_an_executor_gives_the_same_table(likelihood, plain, pool):
    with pool(1) as executor:
        pd.testing.assert_frame_equal(table(likelihood, executor=executor), plain)


def test_dask_gives_the_same_table_although_a_worker_is_killed(likelihood, plain, monkeypatch):
    distributed = pytest.importorskip("dask.distributed")
    monkeypatch.setattr(remote, "_PIECE", 16)
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).items()))
        finished = threading.Event()

        def kill_once_busy():
            while not finished.wait(0.05):
                if client.processing().get(victim[0]):
                    return os.kill(victim[1], signal.SIGKILL)
            return None

        with ThreadPoolExecutor(1) as aside:
            aside.submit(kill_once_busy)
            try:
                ours = table(likelihood, executor=client)
            finally:
                finished.set()
        assert victim[1] not in client.run(os.getpid).values()
    pd.testing.assert_frame_equal(ours, plain)


def test_batching_across_functions_as_on_a_gpu_finds_the_same_optima(likelihood, plain, monkeypatch):
    monkeypatch.setattr(compiling, "in_lockstep", lambda: True)
    monkeypatch.setattr(batches, "_MOST_IN_LOCKSTEP", 16)
    ours = table(likelihood)
    assert list(ours["formula"][:30]) == list(plain["formula"][:30])
    np.testing.assert_allclose(ours["score"][:30], plain["score"][:30], atol=1e-3)


def test_the_estimate_counts_the_functions(likelihood):
    estimate = esr.estimate(likelihood, "core", 11)
    assert estimate.functions == pytest.approx(186_632, rel=0.1)
    assert f"{estimate.functions:,} functions" in str(estimate)
    assert esr.estimate(likelihood, "core", 1).functions == 2


@pytest.mark.parametrize(
    ("operators", "variables", "complexity", "enumerated"),
    [("core", 8, 7, 970_654), ("core", 20, 5, 214_040), ("extended", 4, 7, 449_469), ("+ * -", 3, 11, 153_579)],
)
def test_the_count_holds_for_many_variables_and_other_operators(operators, variables, complexity, enumerated):
    domain = Domain.of(tuple(f"x{index}" for index in range(variables)), np.ones((1, variables)), ())
    assert count_classes(resolve_operators(operators), domain, complexity) == pytest.approx(enumerated, rel=0.15)


def test_the_estimate_allows_for_the_later_rounds(likelihood, monkeypatch):
    """The clock here counts work: a fit takes as many seconds as the square of its number of parameters."""
    clock, multistart = [0.0], Engine.multistart

    def counted(engine, source, round_, *args, **options):
        clock[0] += round_.length * np.sum(source.parameters() ** 2.0)
        return multistart(engine, source, round_, *args, **options)

    monkeypatch.setattr(Engine, "multistart", counted)
    monkeypatch.setattr(forecasting, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    estimate, start = esr.estimate(likelihood, "core", 7), clock[0]
    table(likelihood, 7)
    assert 0.5 < estimate.seconds / (clock[0] - start) < 2
