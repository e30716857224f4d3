"""Fits children from the parameters that they inherit: one start each, and one kernel for all."""

from collections.abc import Sequence

import jax
import numpy as np

from bayes_esr.backend.programs import Shape, assemble
from bayes_esr.expressions import Tree, Variable
from bayes_esr.expressions.editing import branches, subtrees, value_of
from bayes_esr.expressions.tokens import NUMBER, PAD, PARAMETER
from bayes_esr.fitting import Fits, Source
from bayes_esr.fitting.engine import Engine
from bayes_esr.machine import parallel_map

_BATCH = 128  # programs in one call


class Descent:
    """Runs the engine's multistart kernel with a single start. `shape` must hold every tree that it is given."""

    def __init__(self, engine: Engine, shape: Shape) -> None:
        self.engine, self.shape = engine, shape

    def encode(self, trees: Sequence[Tree]) -> tuple[Source, np.ndarray]:
        """Return the trees' postfix codes, and their parameters' values padded with ones."""
        by_name, width = self.engine.alphabet.codes, max(tree.size for tree in trees)
        codes, numbers = np.full((len(trees), width), PAD, np.int8), np.zeros((len(trees), width))
        theta = np.ones((len(trees), self.shape.slots))
        for row, tree in enumerate(trees):
            for place, node in enumerate(subtrees(tree)):
                if node.operator and branches(node):
                    codes[row, place] = by_name[node.operator.name]
                elif isinstance(node, Variable):
                    codes[row, place] = by_name[node.name]
                else:
                    codes[row, place], numbers[row, place] = PARAMETER if node.parameters else NUMBER, value_of(node)
            theta[row, : tree.parameters] = numbers[row, codes[row] == PARAMETER]
        return Source(codes, numbers), theta

    def run(self, source: Source, theta: np.ndarray, nuisance: np.ndarray, steps: int) -> Fits:
        """Take at most `steps` steps for each program, from these parameters and coordinates of the nuisances."""
        engine = self.engine
        everything = (assemble(source, engine.alphabet, self.shape), np.concatenate([theta, nuisance], axis=1)[:, None])

        def call(index: np.ndarray) -> Fits:
            batch = jax.tree.map(lambda part: part[np.resize(index, _BATCH)], everything)
            return engine.multistart_from(self.shape, 1, np.int32(len(index)), np.int32(steps), *batch)

        parts = np.array_split(np.arange(len(theta)), min(len(theta), max(engine.threads, -(-len(theta) // _BATCH))))
        return Fits(*map(np.concatenate, zip(*parallel_map(call, parts, engine.threads))))
