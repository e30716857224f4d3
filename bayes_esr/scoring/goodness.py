"""Whether the best function fits at all: a ranking alone cannot say."""

from typing import Any, NamedTuple

import jax
import numpy as np

from bayes_esr.backend.compiling import compile_kernel
from bayes_esr.expressions import parameter_names
from bayes_esr.likelihoods import Function
from bayes_esr.scoring import Candidate, Scorer


class Goodness(NamedTuple):
    """`chi_squared` is None where the likelihood has no such statistic, as when the noise is fitted."""

    n_data: int
    chi_squared: float | None
    degrees_of_freedom: int

    @property
    def p_value(self) -> float | None:
        """The chance of a larger chi-squared, were the function true."""
        if self.chi_squared is None or self.degrees_of_freedom < 1:
            return None
        from scipy.special import chdtrc

        return float(chdtrc(self.degrees_of_freedom, self.chi_squared))


def goodness_of_fit(candidate: Candidate, scorer: Scorer) -> Goodness:
    likelihood, candidate = scorer.likelihood, scorer.exact(candidate)

    def chi_squared(theta: Any, nuisance: dict[str, Any]) -> Any:
        f = Function.of(candidate.tree, likelihood.variables, dict(zip(parameter_names(candidate.tree), theta)))
        return likelihood.chi_squared(f, **nuisance)

    with jax.enable_x64(True):
        args = (candidate.theta, {name: np.float64(value) for name, value in candidate.nuisance.items()})
        value = compile_kernel(chi_squared, *args)(*args)
    fitted = len(candidate.theta) + len(candidate.nuisance)
    return Goodness(likelihood.n_data, None if value is None else float(value), likelihood.n_data - fitted)
