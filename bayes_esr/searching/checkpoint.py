"""Keeps each finished job of a screening in an SQLite file, whose transactions survive a killed process."""

import io
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from itertools import tee
from os import PathLike
from pathlib import Path

import jax
import numpy as np

from bayes_esr.backend.cache_keys import digest
from bayes_esr.cache import source_digest
from bayes_esr.fitting import Fits
from bayes_esr.fitting.checks import check_likelihood
from bayes_esr.fitting.engine import Engine
from bayes_esr.library.store import describe_operator
from bayes_esr.scoring import Analysis
from bayes_esr.searching.screening import Job, Runner
from bayes_esr.searching.settings import Settings, describe_prior


def identity(settings: Settings, analysis: Analysis, effort: int) -> dict[str, object]:
    """Return all that must agree for two searches to share a checkpoint. The complexity may differ."""
    return {
        "version of bayes_esr": source_digest("expressions", "library", "backend", "fitting"),
        "version of JAX": jax.__version__,
        "likelihood or data": analysis.fitter.signature,
        "stand_in": check_likelihood(analysis.fitter.surrogate.likelihood).signature,
        "set of operators": digest(*map(describe_operator, settings.operators)),
        "criterion": analysis.criterion.name,
        "function_prior": analysis.function_prior.name,
        "parameter_prior": describe_prior(analysis.parameter_prior),
        "max_parameters": repr(settings.max_parameters),
        "seed": int(settings.seed),
        "effort": int(effort),
    }


class Checkpoint:
    """A runner that passes on only the fits that its file lacks.

    A fit is known by its round, its class and the incumbent from which it started. Classes keep their numbers
    when the complexity rises, so a deeper search reuses the fits of a shallower one.
    """

    def __init__(self, path: str | PathLike[str], identity: dict[str, object], runner: Runner) -> None:
        self.path, self.runner = Path(path), runner
        with _naming(self.path), closing(sqlite3.connect(self.path)) as database, database:
            database.execute("BEGIN IMMEDIATE")
            if not database.execute("SELECT name FROM sqlite_master").fetchall():
                database.execute("CREATE TABLE identity (json TEXT)")
                database.execute("CREATE TABLE jobs (round INTEGER, heads BLOB, fits BLOB)")
                database.execute("INSERT INTO identity VALUES (?)", (json.dumps(identity),))
            saved = json.loads(database.execute("SELECT json FROM identity").fetchone()[0])
        for name, value in identity.items():
            if saved.get(name) != value:
                raise ValueError(
                    f"The checkpoint {self.path} was made with another {name}. Restore that, or name a new file."
                )

    def __call__(self, engine: Engine, jobs: Iterator[Job]) -> Iterator[Fits]:
        with _naming(self.path), closing(sqlite3.connect(self.path)) as database:
            store = _Store(database, engine)
            ours, theirs = tee((job, *store.recall(job)) for job in jobs)
            found = self.runner(engine, (job.take(missing) for job, _, missing in theirs))
            for (job, fits, missing), new in zip(ours, found):
                if len(missing):
                    store.add(job.take(missing), new)
                    fits.improve(missing, new)
                yield fits


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Turn SQLite's errors, which do not say which file they concern, into advice."""
    try:
        yield
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            raise OSError(
                f"Cannot write the checkpoint {path}: {error}. It still holds the earlier jobs, so make room on "
                "that disk, or move the file to another, and run the search again."
            ) from error
        raise ValueError(
            f"Cannot use {path} as a checkpoint: {error}. Name a new file in a folder that exists."
        ) from error


class _Store:
    """The table of finished jobs in one open checkpoint."""

    def __init__(self, database: sqlite3.Connection, engine: Engine) -> None:
        self._database, self._engine = database, engine
        self._heads = lru_cache(1)(self._read_heads)

    def _read_heads(self, round_: int) -> list[tuple[int, np.ndarray]]:
        rows = self._database.execute("SELECT rowid, heads FROM jobs WHERE round = ?", (round_,))
        return [(rowid, np.frombuffer(heads, "<i8")) for rowid, heads in rows]

    def recall(self, job: Job) -> tuple[Fits, np.ndarray]:
        """Return the job's fits as far as they are known, and the positions of the rest."""
        fits = job.blank(self._engine)
        missing = np.ones(len(job.heads), bool)
        for rowid, heads in self._heads(job.number):
            if heads[0] > job.heads[-1] or heads[-1] < job.heads[0]:  # both ascend
                continue
            _, ours, theirs = np.intersect1d(job.heads, heads, assume_unique=True, return_indices=True)
            blob = self._database.execute("SELECT fits FROM jobs WHERE rowid = ?", (rowid,)).fetchone()[0]
            incumbents, *parts = np.load(io.BytesIO(blob)).values()
            width = min(incumbents.shape[1], job.incumbents.shape[1])
            same = np.isclose(incumbents[theirs, :width], job.incumbents[ours, :width], 0, 0, equal_nan=True).all(
                axis=1
            )
            fits.improve(ours[same], Fits(*parts).take(theirs[same]).narrowed(width))
            missing[ours[same]] = False
        return fits, np.flatnonzero(missing)

    def add(self, job: Job, fits: Fits) -> None:
        blob = io.BytesIO()
        np.savez(blob, job.incumbents, *fits)
        with self._database:
            row = (job.number, job.heads.astype("<i8").tobytes(), blob.getvalue())
            self._database.execute("INSERT INTO jobs VALUES (?, ?, ?)", row)
