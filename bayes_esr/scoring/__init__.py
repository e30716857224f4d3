"""How good a fit is: criteria and function priors, and the screening and refining of a library."""

from bayes_esr.scoring.priors import FunctionPrior, NodeCount
from bayes_esr.scoring.scorer import CRITERIA, Candidate, Scorer

__all__ = ["CRITERIA", "Candidate", "FunctionPrior", "NodeCount", "Scorer"]
