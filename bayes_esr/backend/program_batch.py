"""Trees made ready for code that is compiled once and then run on each of them."""

from collections.abc import Sequence

import jax
import numpy as np

from bayes_esr.backend.interpreter import Interpreter
from bayes_esr.backend.programs import Programs, Shape, assemble, size_factors, to_source
from bayes_esr.expressions import Alphabet, Tree

_SLOTS = 4  # their number is a multiple of this


class ProgramBatch:
    """Programs of one `shape`, and the `interpreter` that runs them."""

    def __init__(self, trees: Sequence[Tree], alphabet: Alphabet) -> None:
        source, standard = to_source(trees, alphabet), Shape(0)
        size_factor, slots = int(size_factors(source, alphabet).max()), max(1, int(source.slots().max()))
        self.shape = Shape(
            -(-slots // _SLOTS) * _SLOTS, standard.rows * size_factor, standard.temporaries * size_factor
        )
        self.programs = assemble(source, alphabet, self.shape)
        self.interpreter = Interpreter(alphabet, self.shape.temporaries, curved=False)

    def program(self, index: int | np.ndarray) -> Programs:
        return jax.tree.map(lambda part: part[index], self.programs)

    def padded(self, array: np.ndarray, axes: int = 1) -> np.ndarray:
        """Pad the last `axes` axes with zeros for the unused slots."""
        kept = array.ndim - axes
        return np.pad(array, [(0, 0)] * kept + [(0, self.shape.slots - size) for size in array.shape[kept:]])
