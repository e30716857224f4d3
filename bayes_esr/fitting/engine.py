"""Runs the kernels for one likelihood: groups programs by shape, compiles on demand, and uses every core."""

import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from bayes_esr.expressions import Alphabet
from bayes_esr.fitting import kernels
from bayes_esr.fitting.compiling import compile_kernel
from bayes_esr.fitting.interpreter import Interpreter
from bayes_esr.fitting.kernels import NORMAL_PENALTY, Penalty, Polished, in_lockstep
from bayes_esr.fitting.objective import Objective
from bayes_esr.fitting.programs import Programs, Shape, Source, assemble, room_needed
from bayes_esr.fitting.starts import POOL, draw
from bayes_esr.likelihoods import Likelihood
from bayes_esr.likelihoods.checks import check_likelihood
from bayes_esr.machine import cores

_CPU_BATCH = 256  # programs in one call
_LOCKSTEP_VALUES = 2**23  # of f in one step of a batch on a GPU
_WORK_PER_CALL = 2e7  # values of f; keeps a call well under a second, so that Ctrl-C is prompt
_SMALL = 512  # work per evaluation up to which spare lanes and slots cost less than compiling does
_STEPS = {0: 15, 1: 10, 2: 20, 3: 30}  # in one heat, by the number of parameters
_MORE_STEPS = 40


class Heat(NamedTuple):
    """One race from fresh starts. `length` multiplies its standard number of steps."""

    seed: tuple[int, ...]
    sketch: tuple[np.ndarray, np.ndarray]
    nuisance: np.ndarray  # coordinates from which the free nuisances start
    length: float = 1


class Rough(NamedTuple):
    """The winners of a race, one for each function."""

    theta: np.ndarray  # (functions, width), padded with ones
    nuisance: np.ndarray  # coordinates of the free nuisances
    cost: np.ndarray  # -log L; infinite where no start was defined
    curvature: np.ndarray  # Gauss-Newton, (functions, width, width), padded with zeros
    settled: np.ndarray  # so many starts agreed that another heat is pointless

    @classmethod
    def blank(cls, functions: int, width: int, nuisances: int) -> "Rough":
        return cls(
            np.ones((functions, width)),
            np.zeros((functions, nuisances)),
            np.full(functions, np.inf),
            np.zeros((functions, width, width), np.float32),
            np.zeros(functions, bool),
        )

    def take(self, index: Any) -> "Rough":
        return Rough(*(part[index] for part in self))

    def improve(self, index: np.ndarray, other: "Rough") -> None:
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


class _Kernels:
    """Compiles each kernel once, however many threads ask for it."""

    def __init__(self) -> None:
        self._compiled: dict[Hashable, Callable[..., Any]] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def call(self, key: Hashable, function: Callable[..., Any], *args: Any) -> Any:
        with jax.enable_x64(True):  # the setting belongs to the thread
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._compiled:
                    self._compiled[key] = compile_kernel(function, *args)
            return jax.tree.map(np.asarray, self._compiled[key](*args))


_STARTS = _Kernels()  # these do not depend on the likelihood


class Engine:
    """Fits programs under one likelihood."""

    def __init__(self, likelihood: Likelihood, alphabet: Alphabet) -> None:
        self.likelihood, self.alphabet, self.threads = likelihood, alphabet, cores()
        self.objective = Objective(likelihood.padded())
        self.work = check_likelihood(self.objective.likelihood).work
        self._kernels = _Kernels()

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.likelihood, self.alphabet)

    def race(self, source: Source, heat: Heat, incumbents: np.ndarray | None = None) -> Rough:
        """One heat for every function. `incumbents` holds the best parameters so far, or NaN."""
        slots = source.slots()
        fits = Rough.blank(len(slots), int(slots.max(initial=0)), len(self.objective.free))
        if incumbents is None:
            incumbents = np.full(fits.theta.shape, np.nan)
        widths = np.where(slots > 6, -(-slots // 4) * 4, slots)
        tables = {
            (width, room): draw(heat.seed, heat.sketch, _roomy(width), Shape(0).rows * room)
            for width, room in {*zip(widths.tolist(), room_needed(source, self.alphabet).tolist())}
            if width
        }

        def lanes_and_steps(slots: int) -> tuple[int, int]:
            lanes = 1 if not slots else 32 if self.work <= _SMALL else 8
            return lanes, round(_STEPS.get(slots, _MORE_STEPS) * heat.length * (2 if lanes == 8 else 1))

        def run(shape: Shape, index: np.ndarray, size: int) -> None:
            width, (lanes, steps), count = shape.slots, lanes_and_steps(shape.slots), np.int32(len(index))
            filled = np.resize(index, size)
            roomy = shape._replace(slots=_roomy(width))
            programs = assemble(source.take(filled), self.alphabet, roomy)
            starts = np.broadcast_to(
                self._nuisance_starts(heat)[: POOL if width else 1],
                (size, POOL if width else 1, len(heat.nuisance)),
            )
            if width:
                key = (self.alphabet.operators, len(self.alphabet.variables), roomy, size, in_lockstep())
                kernel = partial(kernels.starts_kernel, self.alphabet, shape.temporaries)
                table = tables[width, shape.rows // Shape(0).rows]
                theta = _STARTS.call(key, kernel, count, table, programs, _widened(incumbents[filled], roomy.slots, 1))
                starts = np.concatenate([theta[..., :width], starts], axis=2)
            kernel = partial(kernels.race_kernel, self.objective, self._interpreter(shape), lanes)
            finish = self._kernels.call(
                ("race", shape), kernel, count, np.int32(steps), _narrowed(programs, width), starts
            )
            position, (cost, _, curvature), tried, agreeing = jax.tree.map(lambda x: x[:count], finish)
            kept = min(width, fits.theta.shape[1])
            found = Rough(
                position[:, :kept],
                position[:, width:],
                np.where(np.isfinite(cost), cost, np.inf),
                np.nan_to_num(curvature[:, :kept, :kept]).clip(-1e37, 1e37),
                agreeing >= 0.4 * tried,
            )
            fits.improve(index, found)

        self._run(run, source, widths, lanes_and_steps)
        return fits

    def _nuisance_starts(self, heat: Heat) -> np.ndarray:
        """Mostly the given values, and some anywhere in a finite range, in case a nuisance has local optima."""
        low, high = self.objective.bounds
        anywhere = np.isfinite(low) & np.isfinite(high) & (np.arange(POOL) % 8 == 3)[:, None]
        fraction = np.random.default_rng(heat.seed).random(anywhere.shape)
        with np.errstate(invalid="ignore"):
            return np.where(anywhere, low + fraction * (high - low), heat.nuisance)

    def polish(
        self,
        source: Source,
        theta: np.ndarray,
        nuisance: np.ndarray,
        steps: int,
        widths: np.ndarray | None = None,
        penalty: Penalty = NORMAL_PENALTY,
    ) -> list[Polished]:
        """Each function's nearest optimum, with the exact Hessian there. Where `widths` are finite, the
        parameter divided by its width has the prior `penalty`, and the optimum is the posterior's."""
        slots, counts = source.slots(), source.parameters()
        padded = np.maximum(slots, 4 if self.work <= 8 * _SMALL else 1)
        padded = np.where(padded > 4, -(-padded // 2) * 2, padded)
        results: list[Any] = [None] * len(slots)

        def run(shape: Shape, index: np.ndarray, size: int) -> None:
            filled, width = np.resize(index, size), shape.slots
            start = np.concatenate([_widened(theta[filled], width, 1), nuisance[filled]], axis=1)
            prior_widths = np.full((size, width), np.inf) if widths is None else _widened(widths[filled], width, np.inf)
            kernel = partial(kernels.polish_kernel, self.objective, self._interpreter(shape), penalty)
            programs = assemble(source.take(filled), self.alphabet, shape)
            args = (np.int32(len(index)), np.int32(steps), programs, start, prior_widths)
            batch = self._kernels.call(("polish", shape, penalty), kernel, *args)
            for row, (i, count) in enumerate(zip(index, counts[index])):
                every, free = (np.r_[:count, width : len(part[row])] for part in (batch.hessian, batch.steering))
                results[i] = Polished(
                    batch.position[row, every],
                    float(batch.cost[row]),
                    batch.hessian[row][every[:, None], every],
                    batch.steering[row][free[:, None], free],
                    float(batch.penalty[row]),
                    batch.penalty_curvature[row, :count],
                )

        self._run(run, source, padded, lambda width: (1, 30 * width))
        return results

    def _interpreter(self, shape: Shape) -> Interpreter:
        return Interpreter(self.alphabet, shape.temporaries, curved=False)

    def _run(
        self,
        run: Callable[[Shape, np.ndarray, int], None],
        source: Source,
        widths: np.ndarray,
        lanes_and_steps: Callable[[int], tuple[int, int]],
    ) -> None:
        """Calls `run(shape, index, batch size)` on batches that together hold every function."""
        rooms, standard = room_needed(source, self.alphabet), Shape(0)

        def batches(width: int, room: int) -> Iterator[tuple[int, Shape, np.ndarray, int]]:
            index = np.flatnonzero((widths == width) & (rooms == room))
            lanes, steps = lanes_and_steps(width)
            if in_lockstep():
                size = step = int(np.clip(2 ** int(np.log2(_LOCKSTEP_VALUES / (max(lanes, 8) * self.work))), 1, 4096))
            else:
                size = _CPU_BATCH
                step = int(
                    np.clip(
                        min(_WORK_PER_CALL / (lanes * steps * self.work), -(-len(index) // self.threads)),
                        1,
                        size,
                    )
                )
            shape = Shape(width, standard.rows * room, standard.temporaries * room)
            return ((start, shape, index[start : start + step], size) for start in range(0, len(index), step))

        groups = sorted({*zip(widths.tolist(), rooms.tolist())}, reverse=True)
        # The first batch of every shape goes first, so that the threads compile different kernels at once.
        tasks = sorted((task for group in groups for task in batches(*group)), key=lambda task: task[0] > 0)
        with ThreadPoolExecutor(self.threads) as pool:
            for _ in pool.map(lambda task: run(*task[1:]), tasks):
                pass


def _roomy(slots: int) -> int:
    """Starts are cheap, so few sizes of their kernel serve all functions."""
    return 4 if slots <= 4 else 8 if slots <= 8 else 32


def _widened(array: np.ndarray, width: int, fill: float) -> np.ndarray:
    return np.pad(array[:, :width], ((0, 0), (0, max(0, width - array.shape[1]))), constant_values=fill)


def _narrowed(programs: Programs, slots: int) -> Programs:
    return programs._replace(owner=programs.owner[:, :slots], is_scale=programs.is_scale[:, :slots])
