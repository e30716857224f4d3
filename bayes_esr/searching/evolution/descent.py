"""Fits children from the parameters that they inherit: one start each, and one kernel for all."""

from collections.abc import Sequence

import jax
import numpy as np

from bayes_esr.backend.programs import Shape, assemble
from bayes_esr.expressions import Variable
from bayes_esr.expressions.tokens import NUMBER, PAD, PARAMETER
from bayes_esr.fitting import Fits, Source
from bayes_esr.fitting.engine import Engine
from bayes_esr.machine import parallel_map
from bayes_esr.searching.evolution.genes import Gene, postfix

_BATCH = 128  # programs in one call


class Descent:
    """Runs the engine's multistart kernel with a single start. `shape` must hold every gene that it is given."""

    def __init__(self, engine: Engine, shape: Shape) -> None:
        self.engine, self.shape = engine, shape

    def encode(self, genes: Sequence[Gene]) -> tuple[Source, np.ndarray]:
        """The genes' programs, and their parameters padded with ones."""
        by_name, width = self.engine.alphabet.codes, max(gene.size for gene in genes)
        codes, numbers = np.full((len(genes), width), PAD, np.int8), np.zeros((len(genes), width))
        theta = np.ones((len(genes), self.shape.slots))
        for row, gene in enumerate(genes):
            every = postfix(gene)
            codes[row, : len(every)] = [
                by_name[node.op.name]
                if node.op
                else by_name[node.leaf.name]
                if isinstance(node.leaf, Variable)
                else (PARAMETER if node.leaf is None else NUMBER)
                for node in every
            ]
            numbers[row, : len(every)] = [node.value for node in every]
            theta[row, : gene.parameters] = numbers[row, codes[row] == PARAMETER]
        return Source(codes, numbers), theta

    def run(self, source: Source, theta: np.ndarray, nuisance: np.ndarray, steps: int) -> Fits:
        """At most `steps` evaluations of each program, from these parameters and coordinates of the nuisances."""
        engine = self.engine
        everything = (assemble(source, engine.alphabet, self.shape), np.concatenate([theta, nuisance], axis=1)[:, None])

        def call(index: np.ndarray) -> Fits:
            batch = jax.tree.map(lambda part: part[np.resize(index, _BATCH)], everything)
            return engine.multistart_from(self.shape, 1, np.int32(len(index)), np.int32(steps), *batch)

        parts = np.array_split(np.arange(len(theta)), min(len(theta), max(engine.threads, -(-len(theta) // _BATCH))))
        return Fits(*map(np.concatenate, zip(*parallel_map(call, parts, engine.threads))))
