"""Runs the kernels for one likelihood: groups programs by shape, compiles on demand, and uses every core."""

from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from bayes_esr.backend.compiling import Kernels
from bayes_esr.backend.interpreter import Interpreter
from bayes_esr.backend.kernel_cache import SharedKernels
from bayes_esr.backend.programs import Programs, Shape, Source
from bayes_esr.expressions import Alphabet
from bayes_esr.expressions.elementary import magnitude
from bayes_esr.fitting import kernels
from bayes_esr.fitting.batches import Batch, Plan, run_batches
from bayes_esr.fitting.kernel_keys import objective_key, operators_key
from bayes_esr.fitting.kernels import NORMAL_PENALTY, Penalty, Polished, Preconditioner
from bayes_esr.fitting.objective import Objective
from bayes_esr.fitting.optimiser import LARGEST
from bayes_esr.fitting.starts import POOL, Draws, draw, nearby, pinned
from bayes_esr.likelihoods import Likelihood
from bayes_esr.machine import cores

_SMALL = 512  # work per evaluation up to which spare lanes and slots cost less than compiling does
_STEPS = {0: 15, 1: 10, 2: 20, 3: 30}  # in one round, by the number of parameters
_MORE_STEPS = 40


class Round(NamedTuple):
    """One batch of fresh starts for each function. `length` multiplies its standard number of steps."""

    seed: tuple[int, ...]
    sketch: tuple[np.ndarray, np.ndarray]
    nuisance: np.ndarray  # coordinates from which the free nuisances start
    length: float = 1
    is_long: bool = False  # it has enough functions to repay a kernel for each number of parameters
    is_local: bool = False  # it searches only around the incumbents
    is_pinned: bool = False  # every start keeps those of the incumbent's parameters that are not NaN

    def draws(self, slots: int, rows: int) -> Draws:
        table = draw(self.seed, self.sketch, slots, rows)
        return nearby(table, self.seed) if self.is_local else pinned(table) if self.is_pinned else table


class Fits(NamedTuple):
    """The best fit that a round found for each function."""

    theta: np.ndarray  # (functions, width), padded with ones
    nuisance: np.ndarray  # coordinates of the free nuisances
    cost: np.ndarray  # -log L; infinite where no start was defined
    curvature: np.ndarray  # Gauss-Newton, (functions, width, width), padded with zeros
    settled: np.ndarray  # so many starts agreed that another round is pointless

    @classmethod
    def blank(cls, functions: int, width: int, nuisances: int) -> "Fits":
        return cls(
            np.ones((functions, width)),
            np.zeros((functions, nuisances)),
            np.full(functions, np.inf),
            np.zeros((functions, width, width), np.float32),
            np.zeros(functions, bool),
        )

    def take(self, index: Any) -> "Fits":
        return Fits(*(part[index] for part in self))

    def narrowed(self, width: int) -> "Fits":
        return self._replace(theta=self.theta[:, :width], curvature=self.curvature[:, :width, :width])

    def improve(self, index: np.ndarray, other: "Fits") -> None:
        """Keep those of `other`, the fits of the functions at `index`, that are better."""
        better, width = other.cost < self.cost[index], other.theta.shape[1]
        rows = index[better]
        self.theta[rows, :width], self.curvature[rows, :width, :width] = (
            other.theta[better],
            other.curvature[better],
        )
        self.nuisance[rows], self.cost[rows] = other.nuisance[better], other.cost[better]
        self.settled[index] = other.settled

    def incumbents(self) -> np.ndarray:
        return np.where(np.isfinite(self.cost)[:, None], self.theta, np.nan)


class Engine:
    """Fits programs under one likelihood. `work` is the cost of evaluating it once, in values of f."""

    def __init__(self, likelihood: Likelihood, alphabet: Alphabet, work: float) -> None:
        self.likelihood, self.alphabet, self.work, self.threads = likelihood, alphabet, work, cores()
        self.objective = Objective(likelihood.padded())
        self._starts = SharedKernels(partial(operators_key, alphabet))
        self._kernels = [SharedKernels(partial(objective_key, self.objective, alphabet, b)) for b in (False, True)]
        self._with_own_prior = Kernels()
        operators = [(op.name, op.arity, op.absolute) for op in alphabet.operators]
        self._language = (len(alphabet.variables), *operators)

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.likelihood, self.alphabet, self.work)

    def multistart_from(self, shape: Shape, lanes: int, count: np.int32, *args: Any) -> Fits:
        """Run `multistart_kernel` on one batch, of which the first `count` programs are not padding."""
        kernel = partial(kernels.multistart_kernel, self.objective, self._interpreter(shape, scaled=False), lanes)
        key = ("multistart", self._language, self.objective.form, shape, lanes, args[-1].shape)
        solution = self._kernels[shape.slots > 0].call(key, kernel, count, *args, may_reorder=True)
        position, (cost, _, curvature), tried, agreeing, _ = jax.tree.map(lambda x: np.asarray(x)[:count], solution)
        return Fits(
            theta=position[:, : shape.slots],
            nuisance=position[:, shape.slots :],
            cost=np.where(np.isfinite(cost), cost, np.inf),
            curvature=np.nan_to_num(curvature[:, : shape.slots, : shape.slots]).clip(-1e37, 1e37),
            settled=agreeing >= 0.4 * tried,
        )

    def multistart(self, source: Source, round_: Round, incumbents: np.ndarray | None = None) -> Fits:
        """Run one round for every function. `incumbents` holds the best parameters so far, or NaN."""
        fits = Fits.blank(len(source.codes), int(source.slots().max(initial=0)), len(self.objective.free))
        best = np.full(fits.theta.shape, np.nan) if incumbents is None else incumbents
        draws, nuisances = cache(round_.draws), self._nuisance_starts(round_)

        def plan_for(slots: int, size_factor: int) -> Plan:
            lanes = 1 if not slots else 32 if self.work <= _SMALL else 8
            steps = _STEPS.get(slots, _MORE_STEPS) * round_.length * (2 if lanes == 8 else 1)
            return Plan(slots if round_.is_long and slots <= 6 else _even(slots), size_factor, lanes, round(steps))

        def run(batch: Batch) -> None:
            (width, _, lanes, steps), shape, count = batch.plan, batch.shape, np.int32(len(batch.members))
            for_starts = shape._replace(slots=_starts_width(width))
            programs = batch.programs(source, self.alphabet, for_starts)
            nuisance = nuisances[: POOL if width else 1]
            starts = np.broadcast_to(nuisance, (len(batch.filled), *nuisance.shape))
            if width:
                key = ("starts", self._language, for_starts, len(starts))
                starter = partial(kernels.starts_kernel, self.alphabet, shape.temporaries)
                incumbent = _widened(best[batch.filled], for_starts.slots, 1)
                theta = self._starts.call(key, starter, count, draws(for_starts.slots, shape.rows), programs, incumbent)
                starts = np.concatenate([np.asarray(theta)[..., :width], starts], axis=2)
            found = self.multistart_from(shape, lanes, count, np.int32(steps), _narrowed(programs, width), starts)
            fits.improve(batch.members, found.narrowed(fits.theta.shape[1]))

        run_batches(run, source, self.alphabet, plan_for, self.work, self.threads)
        return fits

    def _nuisance_starts(self, round_: Round) -> np.ndarray:
        """Start the nuisances mostly from their given values, and sometimes anywhere in a finite range."""
        low, high = self.objective.bounds
        anywhere = np.isfinite(low) & np.isfinite(high) & (np.arange(POOL) % 8 == 3)[:, None]
        fraction = np.random.default_rng(round_.seed).random(anywhere.shape)
        with np.errstate(invalid="ignore"):
            return np.where(anywhere, low + fraction * (high - low), round_.nuisance)

    def polish(
        self,
        source: Source,
        theta: np.ndarray,
        nuisance: np.ndarray,
        steps: int,
        widths: np.ndarray | None = None,
        penalty: Penalty = NORMAL_PENALTY,
        additive: bool = False,
        matrices: np.ndarray | None = None,
    ) -> list[Polished]:
        """Find each function's nearest optimum, with the exact Hessian there.

        Args:
            widths: where finite, the parameter divided by its width has the prior `penalty`, and the optimum is
                the posterior's.
            additive: take steps that let a factor change its sign. The default ones follow curved valleys better.
            matrices: for each function, the relative changes of its parameters along which to step, as columns.
        """
        counts = source.parameters()
        results: list[Any] = [None] * len(counts)

        def run(batch: Batch) -> None:
            filled, shape, width = batch.filled, batch.shape, batch.shape.slots
            first = _widened(theta[filled], width, 1).clip(-LARGEST, LARGEST)
            sizes, origin, matrix = (
                np.ones_like(first),
                np.zeros_like(first),
                np.tile(np.eye(width), (len(filled), 1, 1)),
            )
            if matrices is not None:
                shared = min(width, matrices.shape[1])
                matrix[:, :shared, :shared] = matrices[filled, :shared, :shared]
                sizes, origin, first = magnitude(first), np.sign(first), origin
            start = np.concatenate([first, nuisance[filled]], axis=1)
            scales = _widened(np.empty((len(filled), 0)) if widths is None else widths[filled], width, np.inf)
            kernel = partial(kernels.polish_kernel, self.objective, self._interpreter(shape, scaled=True), penalty)
            programs = batch.programs(source, self.alphabet, shape)
            programs.is_scale[:] &= not additive and matrices is None
            args = (
                np.int32(len(batch.members)),
                np.int32(steps),
                programs,
                start,
                scales,
                Preconditioner(sizes, origin, matrix),
            )
            if penalty is NORMAL_PENALTY:
                found = self._kernels[True].call(("polish", self._language, self.objective.form, shape), kernel, *args)
            else:
                found = self._with_own_prior.call((shape, penalty), kernel, *args)
            found = jax.tree.map(np.asarray, found)
            for count in np.unique(counts[batch.members]):
                rows = np.flatnonzero(counts[batch.members] == count)
                every, free = (np.r_[:count, width : part.shape[1]] for part in (found.hessian, found.gauss_newton))
                parts = (
                    found.position[np.ix_(rows, every)],
                    found.cost[rows].tolist(),
                    found.hessian[np.ix_(rows, every, every)],
                    found.gauss_newton[np.ix_(rows, free, free)],
                    found.basis[rows, :count, :count],
                    found.decrease[rows].tolist(),
                    found.penalty[rows].tolist(),
                    found.penalty_curvature[rows, :count],
                )
                for index, *fields in zip(batch.members[rows], *parts):
                    results[index] = Polished(*fields)

        def plan_for(slots: int, size_factor: int) -> Plan:
            if self.work > 8 * _SMALL:
                return Plan(_even(max(slots, 1)), size_factor, 1, steps)
            # This kernel is slow to compile and quick to run, so two sizes serve nearly everything.
            return (
                Plan(4, 1, 1, steps)
                if slots <= 4 and size_factor == 1
                else Plan(_even(max(slots, 8)), max(size_factor, 4), 1, steps)
            )

        run_batches(run, source, self.alphabet, plan_for, self.work, self.threads)
        return results

    def _interpreter(self, shape: Shape, scaled: bool) -> Interpreter:
        return Interpreter(self.alphabet, shape.temporaries, curved=False, scaled=scaled)


def _even(slots: int) -> int:
    """Round a number of slots up, since a spare one costs a short job less than another kernel does."""
    return slots + -slots % (2 if slots <= 8 else 8)


def _starts_width(slots: int) -> int:
    """Round a number of slots up for the kernel of starts, which is cheap enough to have only three sizes."""
    return 4 if slots <= 4 else 8 if slots <= 8 else 32


def _widened(array: np.ndarray, width: int, fill: float) -> np.ndarray:
    return np.pad(array[:, :width], ((0, 0), (0, max(0, width - array.shape[1]))), constant_values=fill)


def _narrowed(programs: Programs, slots: int) -> Programs:
    return programs._replace(owner=programs.owner[:, :slots], is_scale=programs.is_scale[:, :slots])
