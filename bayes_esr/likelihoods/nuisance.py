"""Parameters that belong to the likelihood rather than to the function."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import jax
import numpy as np

from bayes_esr.likelihoods.units import given_unit
from bayes_esr.machine import double_precision

if TYPE_CHECKING:  # NumPyro is slow to import
    from numpyro.distributions import Distribution

Priors: TypeAlias = Mapping[str, "Distribution | Nuisance"]  # by the names of the nuisances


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
    measurement: "Distribution | None" = None
    profiled: bool = False

    @classmethod
    def of(cls, name: str, prior: "Distribution | Nuisance") -> "Nuisance":
        """Return the nuisance whose prior is a NumPyro distribution of one number."""
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f"A nuisance is passed as a keyword, so {name!r} cannot be its name.")
        if isinstance(prior, Nuisance):
            return prior
        prior = checked_prior(f"nuisance[{name!r}]", prior)
        low, high = prior_range(name, prior)
        import numpyro.distributions as dist

        if isinstance(prior, dist.Uniform):
            return cls(low, high, (low + high) / 2)
        if isinstance(prior, dist.LogUniform):
            return cls(low, high, math.sqrt(low) * math.sqrt(high), logarithmic=True)
        median = float(np.median(_draws(prior)))
        return cls(low, high, median, logarithmic=low >= 0 and high == math.inf, measurement=prior)

    @property
    def prior(self) -> "Distribution":
        """The prior, as a NumPyro distribution."""
        import numpyro.distributions as dist

        if self.measurement is not None:
            return self.measurement
        with double_precision():
            return (dist.LogUniform if self.logarithmic else dist.Uniform)(self.low, self.high)

    @property
    def bounds(self) -> tuple[float, float]:
        """The range in the coordinate in which it is fitted."""
        if not self.logarithmic:
            return self.low, self.high
        return math.log(self.low or 1e-12 * self.start), math.log(self.high)

    def shared_with(self, name: str, other: "Nuisance") -> "Nuisance":
        """Return the nuisance that two likelihoods share. Neither knows its best value, so it is not profiled."""
        if self.profiled or other.profiled:  # ranges that were set from each one's data
            return replace(self, low=min(self.low, other.low), high=max(self.high, other.high), profiled=False)
        ours, theirs = ((n.low, n.high, n.start, n.logarithmic, type(n.measurement)) for n in (self, other))
        if ours != theirs:
            raise ValueError(f"The shared nuisance {name!r} has two priors. Give it one, or use two names.")
        return self

    def coordinate(self, value: float) -> float:
        """Return a value in the coordinate in which it is fitted."""
        return np.log(value) if self.logarithmic else value


def checked_prior(name: str, prior: "Distribution") -> "Distribution":
    """Return the prior, built again in 64 bits, or raise ValueError if it is not a proper density of one number.

    NumPyro works out some of a distribution's numbers when it is built. In JAX's default 32-bit mode those of
    LogUniform(1e-50, 1e50) are infinite, although it still holds the arguments that it was given.
    """
    import numpyro.distributions as dist

    prior_range(name, prior)
    if isinstance(prior, dist.Delta | dist.MaskedDistribution):
        raise ValueError(f"{name} is a {type(prior).__name__}, which has no density. Give one such as Normal(0, 1).")
    with double_precision():
        prior = _rebuilt(name, prior)
    kind, (low, high) = type(prior).__name__, prior_range(name, prior)
    if isinstance(prior, dist.Uniform | dist.LogUniform):
        is_sound = (0 if isinstance(prior, dist.LogUniform) else -math.inf) < low < high and high - low < math.inf
    else:
        try:
            draws = _draws(prior)
            finite = draws[np.isfinite(draws)]
            with double_precision():
                is_sound = len(set(finite)) > 1 and np.isfinite(prior.log_prob(finite)).sum() > len(draws) / 2
        except NotImplementedError as error:
            raise ValueError(
                f"{name} is {kind}, which is improper or cannot be sampled. An evidence needs a normalised prior "
                "with sample and log_prob, such as a wide Uniform, LogUniform or Normal."
            ) from error
    if not is_sound:
        raise ValueError(
            f"{name} is a {kind} from {low:g} to {high:g} with no finite density. Check its arguments. If they are "
            "beyond 1e-38 to 1e38, give them as Python numbers or build it under double_precision(): in JAX's "
            "32-bit mode they overflow."
        )
    return prior


def _rebuilt(name: str, prior: "Distribution") -> "Distribution":
    """Return one of NumPyro's own distributions made anew from its arguments, and any other as it is."""
    import numpyro.distributions as dist

    family, arguments = type(prior), {}
    keys = inspect.signature(family.__init__).parameters.keys()
    if not family.__module__.startswith("numpyro.") or "validate_args" not in keys:
        return prior
    for key in keys - {"self", "validate_args"}:
        value = getattr(prior, key, None)
        if isinstance(value, dist.Distribution):
            arguments[key] = _rebuilt(name, value)
        elif isinstance(value, int) and abs(value) < 2**31:
            arguments[key] = value
        elif isinstance(value, int | float | np.number | np.ndarray | jax.Array):
            arguments[key] = float(value) if np.ndim(value) == 0 else np.array(value, float)
        elif key == "transforms":
            arguments[key] = value
        elif key == "base_distribution":
            arguments[key] = _rebuilt(name, prior.base_dist)
        else:
            return prior
    try:
        return family(**arguments, validate_args=vars(prior).get("_validate_args"))
    except ValueError as error:
        raise ValueError(f"{name} is not a valid {family.__name__}: {error}") from error


def _draws(prior: "Distribution") -> np.ndarray:
    with double_precision():
        return np.asarray(prior.sample(jax.random.key(0), (101,)))


def prior_range(name: str, prior: "Distribution") -> tuple[float, float]:
    """Return the support of a NumPyro distribution, checked to be that of one continuous number."""
    import numpyro.distributions as dist

    if not isinstance(prior, dist.Distribution) or prior.shape() != () or prior.is_discrete:
        raise ValueError(
            f"{name} must be a NumPyro distribution of one continuous number, such as dist.Uniform(0, 1), "
            f"got {prior!r}."
        )
    for key, value in vars(prior).items():
        if given_unit(value) is not None:
            raise ValueError(f"{name} has its {key} in {given_unit(value)}. Give plain numbers, in the fit's units.")
    support = prior.support
    return float(getattr(support, "lower_bound", -math.inf)), float(getattr(support, "upper_bound", math.inf))
