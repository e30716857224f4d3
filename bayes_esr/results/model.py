"""One fitted function."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from bayes_esr.expressions import Domain, Tree, complexity, evaluate, parameter_names, to_text
from bayes_esr.likelihoods import Function, Likelihood
from bayes_esr.likelihoods.function import split_columns
from bayes_esr.scoring import Candidate, Scorer

if TYPE_CHECKING:
    import sympy

FIELDS = (
    *("rank", "formula", "complexity", "score", "probability", "neg_log_likelihood", "function_cost"),
    *("parameter_cost", "parameters", "errors", "nuisance", "status", "refined", "origin", "exhaustive"),
)


class Model:
    """A function with its best parameters and its score. Scores and costs are in nats; lower is better.

    Attributes:
        formula: text that `fit` reads back.
        parameters, errors: by name. Errors are marginal, from the exact Hessian. If the status is "singular",
            each is the error with the other parameters held fixed.
        nuisance: the likelihood's own parameters.
        status: "ok"; "singular", if the data do not fix every parameter; "duplicate", if a better row draws
            the same curve; "screened", if the fit and score are only approximate; or "undefined".
        rank, probability: within a search, from 1; None for a lone fit.
        origin: "exhaustive", "snapped", "evolved" or "typed".
    """

    def __init__(
        self,
        candidate: Candidate,
        domain: Domain,
        scorer: Scorer | None,
        rank: int | None = None,
        probability: float | None = None,
    ) -> None:
        self.candidate, self.domain, self._scorer = candidate, domain, scorer
        self.rank, self.probability = rank, probability
        self.tree: Tree = candidate.tree
        self.formula, self.complexity = to_text(self.tree, domain), complexity(self.tree)
        names = parameter_names(self.tree)
        self.parameters: dict[str, float] = dict(zip(names, candidate.theta.tolist()))
        self.errors: dict[str, float] = dict(zip(names, candidate.errors.tolist()))
        self.covariance, self.nuisance = np.array(candidate.covariance), dict(candidate.nuisance)
        self.score, self.neg_log_likelihood = candidate.score, candidate.neg_log_likelihood
        self.function_cost, self.parameter_cost = candidate.function_cost, candidate.parameter_cost
        self.status, self.refined, self.origin = candidate.status, candidate.refined, candidate.origin
        self.exhaustive = candidate.origin in ("exhaustive", "snapped")

    @property
    def scorer(self) -> Scorer:
        return require_scorer(self._scorer).including([self.tree])

    @property
    def likelihood(self) -> Likelihood:
        return require_scorer(self._scorer).likelihood

    @property
    def plainest(self) -> "Model":
        """The same fitted function in the shortest spelling that the search met, with that spelling's own score."""
        return self if self.candidate.shorter is None else Model(self.candidate.shorter, self.domain, self._scorer)

    def to_dict(self) -> dict[str, Any]:
        """The model as a row of a table."""
        return {name: getattr(self, name) for name in FIELDS}

    def __repr__(self) -> str:
        values = "".join(f", {name}={value:.6g}" for name, value in (self.parameters | self.nuisance).items())
        rank = "" if self.rank is None else f", rank={self.rank}"
        status = "" if self.status == "ok" else f", status={self.status!r}"
        return f"Model({self.formula!r}{values}, score={self.score:.3f}{rank}{status})"

    def predict(self, *x: Any) -> np.ndarray:
        """f itself, at points given as for the likelihood. Named columns may come in any order."""
        columns = np.broadcast_arrays(*(np.asarray(c, float) for c in split_columns(self.domain.names, x)))
        values = dict(zip(self.parameters, self.candidate.theta)) | dict(zip(self.domain.names, columns))
        return np.array(np.broadcast_to(evaluate(self.tree, values), columns[0].shape))

    def to_numpy(self) -> Callable[..., np.ndarray]:
        """f as a NumPy function, which holds no data."""
        return Model(self.candidate, self.domain, None).predict

    def to_jax(self) -> Function:
        """f as a JAX function, with ``derivative``. It computes in the caller's precision."""
        return Function.of(self.tree, self.domain.names, self.parameters)

    def to_sympy(self, values: bool = True) -> "sympy.Expr":
        """With the parameters' values filled in, unless `values` is false."""
        from bayes_esr.expressions.symbolic import to_sympy

        return to_sympy(self.tree, self.domain, self.parameters if values else None)

    def to_latex(self, values: bool = False) -> str:
        from bayes_esr.expressions.symbolic import to_latex

        return to_latex(self.to_sympy(values))

    def simulate(self, seed: int = 0) -> Likelihood:
        """The likelihood with mock data drawn from this model, ready for `search` or `fit`."""
        with jax.enable_x64(True):
            nuisance = self.scorer.exact(self.candidate).nuisance
            return self.likelihood.simulate(self.to_jax(), np.random.default_rng(seed), **nuisance)

    def to_numpyro(self) -> Callable[..., None]:
        """A NumPyro model of the parameters and nuisances, under the priors that `laplace` uses."""
        from bayes_esr import inference

        return inference.numpyro_model(self.candidate, self.scorer)

    def posterior(self, **options: Any) -> Any:
        """NUTS samples, for ArviZ. See `bayes_esr.inference.posterior` for the options."""
        from bayes_esr import inference

        return inference.posterior(self.candidate, self.scorer, **options)

    def evidence(self, **options: Any) -> Any:
        """`log_z` and its `error`, by nested sampling. See `bayes_esr.inference.evidence` for the options."""
        from bayes_esr import inference

        return inference.evidence(self.candidate, self.scorer, **options)

    def derived(self, fn: Callable[[Function], Any], **options: Any) -> np.ndarray:
        """Posterior draws of ``fn(f)``. See `bayes_esr.inference.derived` for the options."""
        from bayes_esr import inference

        return inference.derived([self.candidate], np.ones(1), self.domain, self._scorer, fn, **options)

    def asymptotes(self, **options: Any) -> Any:
        """Limits and logarithmic slopes. See `bayes_esr.inference.asymptotes.asymptotes` for the options."""
        from bayes_esr.inference.asymptotes import asymptotes

        return asymptotes(self.candidate, self.domain, self._scorer, **options)

    def plot(self, **options: Any) -> Any:
        """The function over the data. See `bayes_esr.results.plots.plot_model` for the options."""
        from bayes_esr.results.plots import plot_model

        return plot_model(self, **options)


def require_scorer(scorer: Scorer | None) -> Scorer:
    if scorer is None:
        raise ValueError("This needs the data. Open the results with load(path, likelihood).")
    return scorer
