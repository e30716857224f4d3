"""The likelihood for any log-density that a user writes."""

from collections.abc import Callable

from jax import Array
from jax.tree_util import Partial

from bayes_esr.likelihoods.arrays import Points
from bayes_esr.likelihoods.function import Function
from bayes_esr.likelihoods.nuisance import Priors
from bayes_esr.likelihoods.protocol import Likelihood


class Custom(Likelihood):
    """A likelihood given by ``log_prob(f, **nuisance)``, which returns one number and is written in JAX.

    As a pytree its leaves are `x` and, if `log_prob` is a `jax.tree_util.Partial`, the arguments bound in that.

    Args:
        x: the points at which it evaluates f, or a sample of them. They name the variables and set scales.
        nuisance: NumPyro priors for its keywords, by name.
        n_data: the number of measurements, which the criterion "fbf" needs.
    """

    data_fields = ("_bound",)

    def __init__(
        self,
        log_prob: Callable[..., Array],
        x: Points,
        *,
        nuisance: Priors | None = None,
        n_data: int | None = None,
    ) -> None:
        if not callable(log_prob):
            raise ValueError(
                f"Custom takes log_prob first, a function of f, and then x; got {type(log_prob).__name__}."
            )
        super().__init__(x, nuisance)
        # A Partial is a pytree, and so can be a child. Any other function is static.
        self._bound: Callable[..., Array] | None = log_prob if isinstance(log_prob, Partial) else None
        self._static = None if isinstance(log_prob, Partial) else log_prob
        if n_data is not None:
            self.n_data = n_data

    def log_prob(self, f: Function, **nuisance: Array) -> Array:
        log_prob = self._static if self._bound is None else self._bound
        assert log_prob is not None
        return log_prob(f, **nuisance)
