"""How good a fit is: criteria, priors, and the audit of what is reported."""

from bayes_esr.scoring.analysis import CRITERIA, Analysis
from bayes_esr.scoring.candidate import Candidate
from bayes_esr.scoring.priors import FunctionPrior, NodeCount

__all__ = ["CRITERIA", "Candidate", "FunctionPrior", "NodeCount", "Analysis"]
