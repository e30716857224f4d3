"""Long searches: what they will cost, how they resume, and how they spread over other machines."""

from bayes_esr.scaling.checkpoint import Checkpoint, identity
from bayes_esr.scaling.forecasting import Estimate, check_size, forecast, is_long
from bayes_esr.scaling.remote import Remote

__all__ = ["Checkpoint", "Estimate", "Remote", "check_size", "forecast", "identity", "is_long"]
