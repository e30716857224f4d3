"""What a likelihood declares about itself, so that no fast path has to be guessed."""

from dataclasses import dataclass, fields


@dataclass(frozen=True, kw_only=True)
class Structure:
    """The properties of a likelihood on which a fit may rely. False is always safe, but may be slower or refused.

    Attributes:
        least_squares: `residuals` gives log L = log_norm - sum(whitened^2) / 2, so Gauss-Newton steps apply.
        pointwise: the prediction for row i depends on f only at point i, through its value or derivatives there.
        independent_rows: log L is a sum of one term for each row, which `pointwise_log_prob` gives.
        counts_its_data: `n_data` is the number of measurements. Otherwise `x` may be a mere sample of points, and no
            score may rest on its length.
    """

    least_squares: bool = False
    pointwise: bool = False
    independent_rows: bool = False
    counts_its_data: bool = False

    def __and__(self, other: "Structure") -> "Structure":
        """Return the structure of a sum of two likelihoods, which has a property only if both have it."""
        return Structure(**{each.name: getattr(self, each.name) and getattr(other, each.name) for each in fields(self)})
