"""The best parameters: the interpreter, the multi-start optimiser, curvature, and batches."""

from bayes_esr.fitting.engine import Rough
from bayes_esr.fitting.fitter import Fitter, fitter_for
from bayes_esr.fitting.programs import Source

__all__ = ["Fitter", "Rough", "Source", "fitter_for"]
