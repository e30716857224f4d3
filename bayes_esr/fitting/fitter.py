"""The one fitter, shared by the exhaustive search, the genetic search and `fit`."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import jax
import numpy as np

from bayes_esr.expressions import (
    Alphabet,
    Call,
    Operator,
    Parameter,
    Tree,
    Variable,
    evaluate,
    resolve_operators,
)
from bayes_esr.expressions.operators import INTEGER_POWER, MULTIPLY, NEGATE, POWER
from bayes_esr.fitting.engine import Engine, Heat, Rough
from bayes_esr.fitting.programs import Source, to_source
from bayes_esr.likelihoods import Likelihood
from bayes_esr.likelihoods.checks import Trial, check_likelihood

_SKETCHED = 128  # points


class Fitter:
    """A likelihood's two engines: `rough`, on its stand-in if it has one, and `whole`, on all its data."""

    def __init__(self, likelihood: Likelihood, operators: tuple[Operator, ...], trial: Trial) -> None:
        self.likelihood, self.domain, self.signature = likelihood, trial.domain, trial.signature
        self.alphabet = Alphabet(likelihood.variables, (*operators, INTEGER_POWER))
        self.whole = Engine(likelihood, self.alphabet, trial.work)
        with jax.enable_x64(True):
            stand_in = likelihood.stand_in()
        self.rough = (
            self.whole if stand_in is None else Engine(stand_in, self.alphabet, check_likelihood(stand_in).work)
        )

    @property
    def has_stand_in(self) -> bool:
        return self.rough is not self.whole

    @cached_property
    def sample(self) -> np.ndarray:
        """A few of the likelihood's points, spread along the first variable."""
        x = self.likelihood.x
        return x[
            np.argsort(x[:, 0], kind="stable")[np.linspace(0, len(x) - 1, min(len(x), _SKETCHED)).round().astype(int)]
        ]

    def source(self, trees: Sequence[Tree]) -> Source:
        return to_source(trees, self.alphabet)

    def warm_up(self) -> None:
        """Compile the commonest polishing kernel, which another thread can do during the screening."""
        self.whole.polish(self.source([Parameter("a0")]), np.ones((1, 1)), self.whole.objective.start[None], steps=1)

    def heat(self, *seed: int, length: float = 1, whole: bool = False) -> Heat:
        """The settings of one race, for the rough engine or the whole one."""
        sketch, nuisance = self._pilot
        return Heat(seed, sketch, self.whole_nuisance(nuisance[None])[0] if whole else nuisance, length)

    def whole_nuisance(self, rough: np.ndarray) -> np.ndarray:
        """Rows of the rough engine's nuisance coordinates, as starts for the whole engine."""
        starts = np.tile(self.whole.objective.start, (len(rough), 1))
        for column, name in enumerate(self.whole.objective.free):
            if name in self.rough.objective.free:
                starts[:, column] = rough[:, self.rough.objective.free.index(name)]
        return starts.clip(*self.whole.objective.bounds)

    def race(self, source: Source, seed: tuple[int, ...], heats: int, incumbents: np.ndarray | None = None) -> Rough:
        """Several heats on the rough engine, each from the winners of the last."""
        fits = self.rough.race(source, self.heat(*seed, 0), incumbents)
        for number in range(1, heats):
            index = np.flatnonzero(~fits.settled)
            if len(index):
                heat = self.heat(*seed, number, length=1.5)
                fits.improve(index, self.rough.race(source.take(index), heat, fits.incumbents()[index]))
        return fits

    @cached_property
    def _pilot(self) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        """A sketch of the function, and values for the nuisances.

        Where the data do not show the function itself, the best power law or exponential stands for it.
        """
        engine, points = self.rough, self.sample
        sketch, nuisance = engine.likelihood.sketch() or self.likelihood.sketch(), engine.objective.start
        if sketch is not None and not len(nuisance):
            return sketch, nuisance
        a0, a1 = Parameter("a0"), Parameter("a1")
        shapes = [args for name in self.domain.names for args in ((Variable(name), a1), (a1, Variable(name)))]
        trees = [Call(MULTIPLY, (a0, Call(POWER, args))) for args in shapes]
        source, random = self.source(trees), np.random.default_rng(0)
        fits = Rough.blank(len(trees), 2, len(nuisance))
        # The first heats look for the scale of f, over ever more decades.
        for number, decades in enumerate((3, 15, 60, 0, 0)):
            if decades:
                guess = (
                    points,
                    10 ** random.uniform(-decades, decades, len(points)) * random.choice([1, 1, -1], len(points)),
                )
            heat = Heat((number,), sketch or guess, nuisance, length=3)
            incumbents = fits.incumbents()
            found = engine.race(source, heat, incumbents)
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


def fitter_for(likelihood: Likelihood, operators: Iterable[Operator] = ()) -> Fitter:
    """A fitter for `core` and these operators. It is kept on the likelihood, so that it compiles only once."""
    trial = check_likelihood(likelihood)
    wanted = resolve_operators(["core", *(op for op in operators if op not in (NEGATE, INTEGER_POWER))])
    fitters = vars(likelihood).setdefault("_fitters", {})
    if wanted not in fitters or fitters[wanted].signature != trial.signature:
        fitters[wanted] = Fitter(likelihood, wanted, trial)
    return fitters[wanted]
