"""The one record of a scored fit."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from bayes_esr.expressions import Tree, complexity

Status = Literal["ok", "singular", "duplicate", "screened", "undefined"]
Origin = Literal["exhaustive", "snapped", "evolved", "typed"]


@dataclass(frozen=True)
class Candidate:
    """A function with its best parameters and its score. Plain data.

    Attributes:
        theta: in the order of `parameter_names(tree)`.
        axes: independent moves of the parameters by one error, as rows of relative changes. They keep what
            `covariance` loses to rounding or overflow. A direction that the data leave free has a row of zeros.
        converged: false if the optimiser ran out of steps or of float64's range, or the audit corrected -log L.
        refined: fitted on all the data with an exact Hessian, rather than only screened.
        head: its class in the library, if it is the row of one.
        shorter: the shortest spelling met of the same fitted function, if that has fewer nodes.
    """

    tree: Tree
    theta: np.ndarray
    errors: np.ndarray
    covariance: np.ndarray
    axes: np.ndarray
    neg_log_likelihood: float
    function_cost: float
    parameter_cost: float
    score: float
    status: Status
    nuisance: dict[str, float] = field(default_factory=dict)
    origin: Origin = "typed"
    refined: bool = True
    converged: bool = True
    head: int | None = None
    shorter: "Candidate | None" = None

    def standing_for(self, spellings: Iterable["Candidate"]) -> "Candidate":
        """This row, with a note of the shortest of these other spellings of its fitted function."""
        every = (each.shorter or each for each in (self, *spellings))
        shortest = min(every, key=lambda each: (complexity(each.tree), each.score))
        is_shorter = complexity(shortest.tree) < complexity(self.tree)
        return replace(self, shorter=replace(shortest, head=None)) if is_shorter else self
