"""The one refiner: it takes what any strategy proposes to an exact optimum on all the data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayes_esr.expressions import Tree
from bayes_esr.fitting.optimum import Optimum
from bayes_esr.fitting.periodic import from_periodogram, within_a_turn
from bayes_esr.fitting.polishing import POLISH_STEPS, polish
from bayes_esr.fitting.restarts import restart
from bayes_esr.scoring import Analysis


class Proposal(NamedTuple):
    """A function with a start for its parameters, and perhaps for the coordinates of the free nuisances."""

    tree: Tree
    theta: np.ndarray
    nuisance: np.ndarray | None = None


def refine(
    proposals: Sequence[Proposal], analysis: Analysis, restarts: int = 0, steps: int = POLISH_STEPS
) -> list[Optimum]:
    """Polish each proposal, try the periodogram's frequencies in it, and give it that many rounds of fresh starts."""
    if not proposals:
        return []
    trees, starts, given = zip(*proposals)
    fitter = analysis.including(trees).fitter
    usual = fitter.round(full=True).nuisance
    nuisance = np.array([usual if each is None else each for each in given])
    optima = from_periodogram(polish(fitter, trees, starts, nuisance, steps), analysis.schedule)
    return within_a_turn(restart(optima, analysis.schedule, restarts) if restarts else optima)
