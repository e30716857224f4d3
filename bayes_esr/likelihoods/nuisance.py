"""Parameters that belong to the likelihood rather than to the function."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np


@dataclass(frozen=True)
class Nuisance:
    """A nuisance parameter's range and prior.

    Attributes:
        logarithmic: it is fitted as its logarithm, in which a prior without `measurement` is flat.
        measurement: a NumPyro prior that is neither flat nor log-flat, and so also counts as data.
        profiled: the likelihood knows its best value for each function (see `Residuals`).
    """

    low: float
    high: float
    start: float
    logarithmic: bool = False
    measurement: Any = None
    profiled: bool = False

    @classmethod
    def of(cls, name: str, prior: Any) -> "Nuisance":
        """From a NumPyro distribution of one number."""
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f"A nuisance is passed as a keyword, so {name!r} cannot be its name.")
        if isinstance(prior, Nuisance):
            return prior
        low, high = prior_range(f"nuisance[{name!r}]", prior)
        import numpyro.distributions as dist

        if isinstance(prior, dist.Uniform):
            return cls(low, high, (low + high) / 2)
        if isinstance(prior, dist.LogUniform):
            return cls(low, high, math.sqrt(low * high), logarithmic=True)
        with jax.enable_x64(True):
            median = float(np.median(prior.sample(jax.random.key(0), (101,))))
        return cls(low, high, median, logarithmic=low >= 0 and high == math.inf, measurement=prior)

    @property
    def prior(self) -> Any:
        """As a NumPyro distribution."""
        import numpyro.distributions as dist

        if self.measurement is not None:
            return self.measurement
        return (dist.LogUniform if self.logarithmic else dist.Uniform)(self.low, self.high)

    @property
    def bounds(self) -> tuple[float, float]:
        """The range in the coordinate in which it is fitted."""
        if not self.logarithmic:
            return self.low, self.high
        return math.log(self.low or 1e-12 * self.start), math.log(self.high)

    def shared_with(self, name: str, other: "Nuisance") -> "Nuisance":
        """As one parameter of two likelihoods. Neither alone knows its best value."""
        if self.profiled or other.profiled:  # ranges that were set from each one's data
            return replace(self, low=min(self.low, other.low), high=max(self.high, other.high), profiled=False)
        ours, theirs = ((n.low, n.high, n.start, n.logarithmic, type(n.measurement)) for n in (self, other))
        if ours != theirs:
            raise ValueError(f"The shared nuisance {name!r} has two priors. Give it one, or use two names.")
        return self

    def coordinate(self, value: Any) -> Any:
        return np.log(value) if self.logarithmic else value


def prior_range(name: str, prior: Any) -> tuple[float, float]:
    """The support of a NumPyro distribution, checked to be that of one continuous number."""
    import numpyro.distributions as dist

    if not isinstance(prior, dist.Distribution) or prior.shape() != () or prior.is_discrete:
        raise ValueError(
            f"{name} must be a NumPyro distribution of one continuous number, such as dist.Uniform(0, 1), "
            f"got {prior!r}."
        )
    support = prior.support
    return float(getattr(support, "lower_bound", -math.inf)), float(getattr(support, "upper_bound", math.inf))
