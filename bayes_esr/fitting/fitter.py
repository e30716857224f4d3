"""The one fitter, shared by the exhaustive search, the genetic search and `fit`."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from bayes_esr.backend.compiling import Kernels
from bayes_esr.backend.programs import Source, to_source
from bayes_esr.expressions import (
    Alphabet,
    Call,
    Operator,
    Parameter,
    Tree,
    Variable,
    evaluate,
)
from bayes_esr.expressions.operators import INTEGER_POWER, MULTIPLY, POWER
from bayes_esr.fitting.checks import Trial, check_likelihood
from bayes_esr.fitting.engine import Engine, Fits, Round
from bayes_esr.fitting.periodogram import Peaks, Periodogram
from bayes_esr.likelihoods import Likelihood
from bayes_esr.machine import double_precision

_SKETCHED, _FEW = 128, 16  # points


class Fitter:
    """A likelihood's two engines: `full` fits all its data, and `surrogate` its cheap approximation if it has one."""

    def __init__(self, likelihood: Likelihood, operators: tuple[Operator, ...], trial: Trial) -> None:
        self.likelihood, self.domain, self.signature = likelihood, trial.domain, trial.signature
        self.alphabet = Alphabet(likelihood.variables, (*operators, INTEGER_POWER))
        self.is_periodic = any(op.period for op in operators)
        self.peaks: dict[bytes, Peaks] = {}  # of the periodogram, for each coordinate that has been searched
        self._kernels = Kernels()
        self.full = Engine(likelihood, self.alphabet, trial.work)
        with double_precision():
            stand_in = likelihood.stand_in()
        self.surrogate = (
            self.full if stand_in is None else Engine(stand_in, self.alphabet, check_likelihood(stand_in).work)
        )

    @property
    def has_surrogate(self) -> bool:
        return self.surrogate is not self.full

    @cached_property
    def shows_the_function(self) -> bool:
        """Whether the data are rough values of f itself."""
        return self.likelihood.sketch() is not None

    @cached_property
    def sample(self) -> np.ndarray:
        """A few of the likelihood's points, spread along the first variable."""
        x = self.likelihood.x
        return x[
            np.argsort(x[:, 0], kind="stable")[np.linspace(0, len(x) - 1, min(len(x), _SKETCHED)).round().astype(int)]
        ]

    @cached_property
    def few_points(self) -> dict[str, np.ndarray]:
        """Fewer still, by variable."""
        rows = np.linspace(0, len(self.sample) - 1, min(len(self.sample), _FEW)).round().astype(int)
        return dict(zip(self.domain.names, np.ascontiguousarray(self.sample[rows].T)))

    @cached_property
    def extremes(self) -> dict[str, np.ndarray]:
        """The sample, with the points at which each variable is least, greatest and nearest 0, by variable."""
        x = self.likelihood.x
        points = np.concatenate([self.sample, x[x.argmin(axis=0)], x[x.argmax(axis=0)], x[np.abs(x).argmin(axis=0)]])
        return dict(zip(self.domain.names, np.ascontiguousarray(points.T)))

    @cached_property
    def periodogram(self) -> Periodogram:
        round_, specs, free = self.round(full=True), self.likelihood.nuisance, self.full.objective.free
        nuisance = {name: spec.start for name, spec in specs.items()}
        nuisance |= {name: np.exp(u) if specs[name].logarithmic else u for name, u in zip(free, round_.nuisance)}
        return Periodogram(self.likelihood, float(np.median(round_.sketch[1])), nuisance)

    def source(self, trees: Sequence[Tree]) -> Source:
        return to_source(trees, self.alphabet)

    def run_compiled(self, key: Hashable, kernel: Callable[..., Any], *args: Any) -> Any:
        """Return ``kernel(*args)`` as NumPy arrays. The kernel is compiled once for each key."""
        return jax.tree.map(np.asarray, self._kernels.call(key, kernel, *args))

    def warm_up(self) -> None:
        """Compile the commonest polishing kernel, which another thread can do during the screening."""
        self.full.polish(self.source([Parameter("a0")]), np.ones((1, 1)), self.full.objective.start[None], steps=1)

    def round(self, *seed: int, length: float = 1, full: bool = False) -> Round:
        """Return the settings of one round, for the surrogate's engine or the full one."""
        sketch, nuisance = self._pilot
        return Round(seed, sketch, self.full_nuisance(nuisance[None])[0] if full else nuisance, length)

    def full_nuisance(self, coordinates: np.ndarray) -> np.ndarray:
        """Convert rows of the surrogate's nuisance coordinates to starts for the full engine."""
        starts = np.tile(self.full.objective.start, (len(coordinates), 1))
        for column, name in enumerate(self.full.objective.free):
            if name in self.surrogate.objective.free:
                starts[:, column] = coordinates[:, self.surrogate.objective.free.index(name)]
        return starts.clip(*self.full.objective.bounds)

    def multistart(
        self, source: Source, seed: tuple[int, ...], rounds: int, incumbents: np.ndarray | None = None
    ) -> Fits:
        """Run several rounds on the surrogate, each from the winners of the last."""
        fits = self.surrogate.multistart(source, self.round(*seed, 0), incumbents)
        for number in range(1, rounds):
            index = np.flatnonzero(~fits.settled)
            if len(index):
                round_ = self.round(*seed, number, length=1.5)
                fits.improve(index, self.surrogate.multistart(source.take(index), round_, fits.incumbents()[index]))
        return fits

    @cached_property
    def _pilot(self) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        """A sketch of the function, and values for the nuisances.

        Where the data do not show the function itself, the best power law or exponential stands for it.
        """
        engine, points = self.surrogate, self.sample
        sketch, nuisance = engine.likelihood.sketch() or self.likelihood.sketch(), engine.objective.start
        if sketch is not None and not len(nuisance):
            return sketch, nuisance
        a0, a1 = Parameter("a0"), Parameter("a1")
        shapes = [args for name in self.domain.names for args in ((Variable(name), a1), (a1, Variable(name)))]
        trees = [Call(MULTIPLY, (a0, Call(POWER, args))) for args in shapes]
        source, random = self.source(trees), np.random.default_rng(0)
        fits = Fits.blank(len(trees), 2, len(nuisance))
        # The first rounds look for the scale of f, over ever more decades.
        for number, decades in enumerate((3, 15, 60, 0, 0)):
            if decades:
                guess = (
                    points,
                    10 ** random.uniform(-decades, decades, len(points)) * random.choice([1, 1, -1], len(points)),
                )
            round_ = Round((number,), sketch or guess, nuisance, length=3)
            incumbents = fits.incumbents()
            found = engine.multistart(source, round_, incumbents)
            # A mere tie must not move the scale, which some likelihoods leave free.
            fits.improve(
                np.arange(len(trees)),
                found._replace(cost=np.where(found.cost < fits.cost - 0.01, found.cost, np.inf)),
            )
            best = int(np.argmin(fits.cost))
            if np.isfinite(fits.cost[best]) and number >= 2:
                values = evaluate(
                    trees[best],
                    dict(zip(self.domain.names, points.T)) | dict(zip(("a0", "a1"), fits.theta[best])),
                )
                if fits.curvature[best, 0, 0] < 1e-12:
                    values = values / np.median(np.abs(values))
                guess, nuisance = (
                    (points, np.nan_to_num(values, nan=1, posinf=1, neginf=-1)),
                    fits.nuisance[best],
                )
        return sketch or guess, nuisance
