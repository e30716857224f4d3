"""The best parameters: the interpreter, the multi-start optimiser, curvature, and batches."""

from bayes_esr.backend.programs import Source
from bayes_esr.fitting.engine import Fits
from bayes_esr.fitting.fitter import Fitter
from bayes_esr.fitting.registry import fitter_for

__all__ = ["Fitter", "Fits", "Source", "fitter_for"]
