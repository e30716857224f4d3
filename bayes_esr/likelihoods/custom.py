"""Any log-density."""

from collections.abc import Callable, Mapping
from typing import Any

from jax import Array

from bayes_esr.likelihoods.function import Function
from bayes_esr.likelihoods.protocol import Likelihood


class Custom(Likelihood):
    """A likelihood given by ``log_prob(f, **nuisance)``, which returns one number and is written in JAX.

    Args:
        x: the points at which it evaluates f, or a sample of them. They name the variables and set scales.
        nuisance: NumPyro priors for its keywords, by name.
        n_data: the number of measurements, which the criterion "fbf" needs.
    """

    def __init__(
        self,
        log_prob: Callable[..., Array],
        x: Any,
        *,
        nuisance: Mapping[str, Any] | None = None,
        n_data: int | None = None,
    ) -> None:
        if not callable(log_prob):
            raise ValueError(
                f"Custom takes log_prob first, a function of f, and then x; got {type(log_prob).__name__}."
            )
        super().__init__(x, nuisance)
        self._log_prob = log_prob
        if n_data is not None:
            self.n_data = n_data

    def log_prob(self, f: Function, **nuisance: Array) -> Array:
        return self._log_prob(f, **nuisance)
