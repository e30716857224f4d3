"""What a search or a fit returns, and how it is stored, shown and drawn."""

from bayes_esr.results.model import Model
from bayes_esr.results.results import Results

__all__ = ["Model", "Results"]
