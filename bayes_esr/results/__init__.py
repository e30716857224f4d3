"""What a search or a fit returns, as data."""

from bayes_esr.results.function import FittedFunction
from bayes_esr.results.table import FunctionTable

__all__ = ["FittedFunction", "FunctionTable"]
