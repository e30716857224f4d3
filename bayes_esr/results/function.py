"""One fitted function."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayes_esr import inference
from bayes_esr.expressions import Domain, Tree, complexity, evaluate, parameter_names, to_text
from bayes_esr.inference.asymptotes import Asymptotes, asymptotes
from bayes_esr.likelihoods import Function, Likelihood
from bayes_esr.likelihoods.double_precision import DoublePrecision
from bayes_esr.likelihoods.function import columns_in
from bayes_esr.machine import double_precision
from bayes_esr.scoring import Analysis, Candidate

if TYPE_CHECKING:
    import sympy

FIELDS = (
    *("rank", "formula", "complexity", "score", "probability", "neg_log_likelihood", "function_cost"),
    *("parameter_cost", "parameters", "errors", "nuisance", "status", "refined", "origin", "exhaustive"),
)


class FittedFunction:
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
        analysis: Analysis | None,
        rank: int | None = None,
        probability: float | None = None,
    ) -> None:
        self.candidate, self.domain, self._analysis = candidate, domain, analysis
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
    def analysis(self) -> Analysis:
        return require_analysis(self._analysis).including([self.tree])

    @property
    def likelihood(self) -> Likelihood:
        return require_analysis(self._analysis).likelihood

    @property
    def plainest(self) -> Self:
        """The same fitted function in the shortest spelling that the search met, with that spelling's own score."""
        return (
            self if self.candidate.shorter is None else type(self)(self.candidate.shorter, self.domain, self._analysis)
        )

    def to_dict(self) -> dict[str, Any]:
        """The model as a row of a table."""
        return {name: getattr(self, name) for name in FIELDS}

    def __repr__(self) -> str:
        values = "".join(f", {name}={value:.6g}" for name, value in (self.parameters | self.nuisance).items())
        rank = "" if self.rank is None else f", rank={self.rank}"
        status = "" if self.status == "ok" else f", status={self.status!r}"
        return f"{type(self).__name__}({self.formula!r}{values}, score={self.score:.3f}{rank}{status})"

    def predict(self, *x: Any) -> np.ndarray:
        """f itself, at points given as for the likelihood. Named columns may come in any order.

        Astropy quantities are converted to the units of the fit, which plain numbers and the result are in.
        """
        columns = columns_in(self.domain, *x)
        values = dict(zip(self.parameters, self.candidate.theta)) | dict(zip(self.domain.names, columns))
        return np.array(np.broadcast_to(evaluate(self.tree, values), columns[0].shape))

    def to_numpy(self) -> Callable[..., np.ndarray]:
        """f as a NumPy function, which holds no data."""
        return FittedFunction(self.candidate, self.domain, None).predict

    def to_jax(self) -> Function:
        """f as a JAX function, with ``derivative``. It computes in 64 bits, and returns the caller's precision."""
        return DoublePrecision.of(self.tree, self.domain.names, self.parameters, self.domain.units)

    def to_sympy(self, values: bool = True, *, as_printed: bool = False) -> "sympy.Expr":
        """Return the function in SymPy, with the parameters' values filled in unless `values` is false.

        It equals `predict` at every real x, so it has Abs wherever a power, root or logarithm could meet a negative
        number. With `as_printed` it has Abs only where `formula` does, and holds for the signs that the data have.
        """
        from bayes_esr.expressions.symbolic import to_sympy

        domain = self.domain if as_printed else replace(self.domain, signed=frozenset(self.domain.names))
        return to_sympy(self.tree, domain, self.parameters if values else None)

    def to_latex(self, values: bool = False) -> str:
        """Return `formula` as LaTeX."""
        from bayes_esr.expressions.symbolic import to_latex

        return to_latex(self.to_sympy(values, as_printed=True))

    def simulate(self, seed: int = 0) -> Likelihood:
        """The likelihood with mock data drawn from this model, ready for `search` or `fit`."""
        with double_precision():
            nuisance = self.analysis.exact(self.candidate).nuisance
            return self.likelihood.simulate(self.to_jax(), np.random.default_rng(seed), **nuisance)

    def to_numpyro(self) -> Callable[..., None]:
        """Return a NumPyro model of the parameters and nuisances, under the priors that `laplace` uses."""
        return inference.numpyro_model(self.candidate, self.analysis)

    def posterior(
        self,
        draws: int = 1000,
        warmup: int = 500,
        chains: int = 4,
        seed: int = 0,
        target_accept: float = 0.9,
        pointwise: bool | None = None,
    ) -> Any:
        """Sample the parameters and nuisances by NUTS, and return the samples for ArviZ.

        Args:
            draws, warmup: for each chain.
            pointwise: whether to keep each measurement's log-likelihood. By default, unless that takes over 400 MB.
        """
        return inference.posterior(self.candidate, self.analysis, draws, warmup, chains, seed, target_accept, pointwise)

    def evidence(
        self,
        *,
        sampler: str = "blackjax",
        live_points: int = 500,
        runs: int | None = None,
        steps: int | None = None,
        seed: int = 0,
    ) -> inference.Evidence:
        """Return `log_z` and its `error` by nested sampling, under the priors that `laplace` uses.

        Args:
            sampler: "blackjax", or "numpyro" for NumPyro's own, which needs the extra `numpyro-sampler`.
            live_points: in each run.
            runs: independent ones; 4, or 1 with "numpyro". The error is at least what their scatter shows.
            steps: slice steps to each new point. By default they grow with the parameters and the mirror modes.
        """
        return inference.evidence(
            self.candidate, self.analysis, inference.Sampling(sampler, live_points, runs, steps, seed)
        )

    def derived(
        self, fn: Callable[[Function], Any], draws: int = 4000, seed: int = 0, method: str = "linear"
    ) -> np.ndarray:
        """Return posterior draws of ``fn(f)`` for this one function. The options are those of `Results.derived`.

        Here f is the function itself, as in `predict`, even where the data fix only its shape.
        """
        return inference.derived([self.candidate], np.ones(1), self.domain, self._analysis, fn, draws, seed, method)

    def asymptotes(
        self,
        *,
        edges: Sequence[float] | None = None,
        at: Mapping[str, float] | None = None,
        level: float = 0.95,
        draws: int = 1000,
        seed: int = 0,
    ) -> Asymptotes:
        """Return the limits and logarithmic slopes as x goes to 0 and to infinity, and at the data's edges.

        Args:
            edges: the lowest and highest x, in place of the data's.
            at: with several variables, the values at which all but one are held.
            level: the probability inside each band.
            draws: of the parameters, from the normal approximation to their posterior, for the bands.
        """
        return asymptotes(
            self.candidate, self.domain, self._analysis, edges=edges, at=at, level=level, draws=draws, seed=seed
        )


def require_analysis(analysis: Analysis | None) -> Analysis:
    if analysis is None:
        raise ValueError("This needs the data. Open the results with load(path, likelihood).")
    return analysis
