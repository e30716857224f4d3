"""The outcome of a search: every function, ranked."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from bayes_esr.constants import snap_constants
from bayes_esr.expressions import Domain, Operator, parse
from bayes_esr.library import Library, load_library
from bayes_esr.likelihoods import Function, Likelihood
from bayes_esr.limits import check_whole_numbers
from bayes_esr.machine import seldom_collecting
from bayes_esr.progress import Progress
from bayes_esr.results.goodness import Goodness, goodness_of_fit
from bayes_esr.results.model import FIELDS, Model, require_scorer
from bayes_esr.results.ranking import Ranking, Screened, rounded
from bayes_esr.results.renumbering import renumbered, screening_of
from bayes_esr.scoring import Candidate, FunctionPrior, Scorer
from bayes_esr.scoring.duplicates import find_twins
from bayes_esr.scoring.refining import THOROUGH_HEATS, Refiner
from bayes_esr.scoring.screening import Screening

if TYPE_CHECKING:
    import pandas as pd

    from bayes_esr.results.provenance import Saved

_KEEP: Any = object()
_PAGE = 128  # models made at once, in a loop over all
_NEGLIGIBLE = 1e-6  # of the probability, which sums over functions may leave out


@dataclass(frozen=True)
class Settings:
    """How a table was made. The priors are described in words; the objects themselves are the scorer's."""

    operators: tuple[Operator, ...]
    max_complexity: int
    max_parameters: int | None
    snap: bool
    seed: int
    criterion: str = "mdl"
    function_prior: str = "node count"
    parameter_prior: str = "default"
    constants: dict[str, float] = field(default_factory=dict)


@seldom_collecting()
def rank(screening: Screening, scorer: Scorer, settings: Settings, progress: Progress) -> "Results":
    """Refine the leaders of a screening, snap their constants, and put every function in order."""
    refiner = Refiner(screening, scorer)
    leaders = refiner.leaders(progress)
    if not any(np.isfinite(each.score) for each in leaders):
        raise ValueError("The likelihood is undefined for every function. Try it on one that you trust, with fit.")
    ranking = Ranking((), {}, Screened.of(refiner)).including(leaders, scorer.fitter)
    if settings.snap:
        progress.stage("Looking for exact constants")
        ranking = ranking.including(snap_constants(ranking.leaders, scorer), scorer.fitter)
    settings = replace(
        settings,
        criterion=scorer.criterion.name,
        function_prior=scorer.function_prior.name,
        parameter_prior=describe_prior(scorer.parameter_prior),
        constants=scorer.constants,
    )
    results = Results(ranking, settings, scorer.fitter.domain, goodness_of_fit(ranking.candidate(0), scorer), scorer)
    results._refiner = refiner
    return results


def describe_prior(prior: Any) -> str:
    if prior is None:
        return "default"
    values = (f"{name}={np.asarray(getattr(prior, name, '...'))}" for name in prior.arg_constraints)
    return f"{type(prior).__name__}({', '.join(values)})"


class Results:
    """A sequence of `Model`s, best first. It stores columns, and makes models on demand."""

    def __init__(
        self,
        ranking: Ranking,
        settings: Settings,
        domain: Domain,
        goodness: Goodness,
        scorer: Scorer | None,
        saved: "Saved | None" = None,
    ) -> None:
        self.ranking, self.settings, self.domain, self.goodness = ranking, settings, domain, goodness
        self._scorer, self.saved = scorer, saved

    @property
    def scorer(self) -> Scorer:
        return require_scorer(self._scorer)

    @property
    def likelihood(self) -> Likelihood:
        return self.scorer.likelihood

    @property
    def has_likelihood(self) -> bool:
        return self._scorer is not None

    @cached_property
    def _library(self) -> Library:
        if "_refiner" in vars(self):
            return self._refiner.library
        library = load_library(self.settings.operators, self.settings.max_complexity, self.domain)
        self.ranking = renumbered(self.ranking, library)
        return library

    @cached_property
    def _refiner(self) -> Refiner:
        return Refiner(self._screening, self.scorer)

    @property
    def _screening(self) -> Screening:
        library, settings = self._library, self.settings
        return screening_of(self.ranking.screened, library, self.scorer.fitter, settings.max_parameters, settings.seed)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_refiner", "_library")}

    def __len__(self) -> int:
        return len(self.ranking)

    @overload
    def __getitem__(self, index: int) -> Model: ...
    @overload
    def __getitem__(self, index: slice) -> list[Model]: ...
    def __getitem__(self, index: int | slice) -> Model | list[Model]:
        positions = range(len(self))[index]
        return self._models(positions) if isinstance(positions, range) else self._models([positions])[0]

    def _models(self, positions: Sequence[int]) -> list[Model]:
        return [
            Model(candidate, self.domain, self._scorer, position + 1, float(self.ranking.probabilities[position]))
            for position, candidate in zip(positions, self.ranking.candidates(positions))
        ]

    def __iter__(self) -> Iterator[Model]:
        return (model for start in range(0, len(self), _PAGE) for model in self[start : start + _PAGE])

    @property
    def best(self) -> Model:
        return self[0]

    def status_counts(self) -> dict[str, int]:
        """How many rows have each status, commonest first."""
        return dict(Counter(self.ranking.column("status").tolist()).most_common())

    @seldom_collecting()
    def to_dataframe(self, top: int | None = None) -> "pd.DataFrame":
        """The leading rows, or all of them. The columns are `Model`'s fields."""
        import pandas as pd

        if top is not None and top < 0:
            raise ValueError(f"top must not be negative, got {top}.")
        return pd.DataFrame([model.to_dict() for model in self[:top]], columns=list(FIELDS))

    def pareto_front(self, by: str = "score") -> list[Model]:
        """The rows that beat every simpler one in "score" or in "neg_log_likelihood", simplest first."""
        if by not in ("score", "neg_log_likelihood"):
            raise ValueError(f'by must be "score" or "neg_log_likelihood", got {by!r}.')
        values, sizes = rounded(self.ranking.column(by)), self.ranking.column("complexity")
        front, record = [], np.inf
        for size in np.unique(sizes):
            position = int(np.argmin(np.where(sizes == size, values, np.inf)))
            if sizes[position] == size and values[position] < record:
                front.append(self[position])
                record = values[position]
        return front

    def find(self, formula: str) -> Model:
        """The row of the formula's class, however it is spelled.

        For a class that was only screened, or a formula outside the library, this is its exact fit, with the
        rank that it would take.
        """
        tree = parse(formula, self.domain.names, self.settings.operators, self.settings.constants)
        head = self._library.classify(tree)
        position = None if head is None else self.ranking.position_of_class(head)
        if position is not None and (self[position].refined or not self.has_likelihood):
            return self[position]
        scorer = self.scorer.including([tree])
        if position is None:
            candidate = scorer.fit_thoroughly(tree)
        else:
            candidate = self._refiner.refine(np.flatnonzero(self._refiner.screening.heads == head), THOROUGH_HEATS)[0]
        level = [
            i
            for i, each in enumerate(self.ranking.leaders)
            if abs(each.neg_log_likelihood - candidate.neg_log_likelihood) < 1e-3
        ]
        twin = find_twins([*(self.ranking.leaders[i] for i in level), candidate], scorer.fitter)[-1]
        if twin and twin.same_family and self.ranking.leaders[level[twin.place]].score <= candidate.score + 1e-4:
            return self[int(self.ranking.leader_positions[level[twin.place]])]
        ahead = int(np.searchsorted(self.ranking.scores, candidate.score))
        ahead -= position is not None and position < ahead
        probability = 0.0 if twin else float(np.exp(-np.logaddexp(0, candidate.score + self.ranking.log_total)))
        return Model(candidate, self.domain, scorer, ahead + 1, probability)

    def rerank(
        self,
        criterion: str = _KEEP,
        function_prior: FunctionPrior | None = _KEEP,
        parameter_prior: Any = _KEEP,
        progress: bool = False,
    ) -> "Results":
        """The same screening under another criterion or prior. Whatever is not given stays as it is."""
        old = self.scorer
        given = (criterion, function_prior, parameter_prior)
        kept = (old.criterion.name, old.given_prior, old.parameter_prior)
        choices: list[Any] = [before if new is _KEEP else new for new, before in zip(given, kept)]
        scorer = Scorer(
            old.likelihood,
            self.settings.operators,
            choices[0],
            choices[1],
            choices[2],
            old.seed,
            constants=old.constants,
        )
        with Progress(progress) as bar:
            results = rank(self._screening, scorer, self.settings, bar)
        evolved = [each for each in self.ranking.leaders if each.origin == "evolved"]
        scorer = scorer.including([each.tree for each in evolved])
        optima = scorer.fit([each.tree for each in evolved], [each.theta for each in evolved], heats=0)
        return results.including(scorer.score(optima, "evolved")) if evolved else results

    def including(self, candidates: Sequence[Candidate]) -> "Results":
        """These results with more rows, which must have been scored in the same way."""
        ranking = self.ranking.including(candidates, self.scorer.fitter)
        goodness = goodness_of_fit(ranking.candidate(0), self.scorer)
        return Results(ranking, self.settings, self.domain, goodness, self.scorer)

    def _probable(self) -> tuple[list[int], np.ndarray]:
        """The positions that hold all but a negligible part of the probability, and their probabilities."""
        probabilities = self.ranking.probabilities
        count = int(np.searchsorted(np.cumsum(probabilities), 1 - _NEGLIGIBLE)) + 1
        positions = np.flatnonzero(probabilities[:count])
        return positions.tolist(), probabilities[positions] / probabilities[positions].sum()

    def probability(self, predicate: Callable[[Model], bool], tolerance: float = 1e-3) -> float:
        """The total probability of the functions for which ``predicate(model)`` is true.

        The least probable, which together hold under `tolerance`, are left out.
        """
        positions, weights = self._probable()
        count = int(np.searchsorted(np.cumsum(weights), 1 - tolerance)) + 1
        verdicts = [bool(predicate(self[position])) for position in positions[:count]]
        return float(np.average(verdicts, weights=weights[:count]))

    def derived(self, fn: Callable[[Function], Any], **options: Any) -> np.ndarray:
        """Draws of ``fn(f)`` over all functions and their parameters. See `bayes_esr.inference.derived`."""
        from bayes_esr import inference

        return inference.derived(*self._mixture(), self.domain, self._scorer, fn, **options)

    def predict(self, x: Any, **options: Any) -> Any:
        """f averaged over all functions: `mean`, `lower` and `upper`. See `bayes_esr.inference.predict`."""
        from bayes_esr import inference

        return inference.predict(*self._mixture(), self.domain, self._scorer, x, **options)

    def _mixture(self) -> tuple[Sequence[Candidate], np.ndarray]:
        positions, weights = self._probable()
        return _Rows(self.ranking, positions), weights

    def verify(self, top: int = 10, **options: Any) -> "pd.DataFrame":
        """Laplace against nested sampling for the leading rows. See `bayes_esr.inference.verify`."""
        from bayes_esr import inference

        check_whole_numbers(top=(top, 1))
        return inference.verify([model.candidate for model in self[:top]], self.scorer, **options)

    def __repr__(self) -> str:
        from bayes_esr.results.tables import text_summary

        return text_summary(self)

    def _repr_html_(self) -> str:
        from bayes_esr.results.tables import html_summary

        return html_summary(self)

    def to_latex(self, top: int = 10) -> str:
        """A table of the leading rows, for a paper."""
        from bayes_esr.results.tables import latex_table

        return latex_table(self, top)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file that `load` opens. It holds no data and no code."""
        from bayes_esr.results.saving import save

        save(self, path)

    def report(self, path: str | PathLike[str], **options: Any) -> None:
        """Write one self-contained HTML page. See `bayes_esr.results.report.write_report`."""
        from bayes_esr.results.report import write_report

        write_report(self, path, **options)

    def plot_fits(self, **options: Any) -> Any:
        """The leading functions over the data. See `bayes_esr.results.plots.plot_fits`."""
        from bayes_esr.results.plots import plot_fits

        return plot_fits(self, **options)

    def plot_pareto(self, **options: Any) -> Any:
        """The best score and likelihood at each complexity. See `bayes_esr.results.plots.plot_pareto`."""
        from bayes_esr.results.plots import plot_pareto

        return plot_pareto(self, **options)

    def plot_band(self, **options: Any) -> Any:
        """The model-averaged prediction. See `bayes_esr.results.plots.plot_band`."""
        from bayes_esr.results.plots import plot_band

        return plot_band(self, **options)

    def plot_slopes(self, **options: Any) -> Any:
        """The leading functions' limiting slopes. See `bayes_esr.results.plots.plot_slopes`."""
        from bayes_esr.results.plots import plot_slopes

        return plot_slopes(self, **options)


class _Rows(Sequence[Candidate]):
    """Rows that are made only when they are asked for."""

    def __init__(self, ranking: Ranking, positions: list[int]) -> None:
        self._ranking, self._positions = ranking, positions

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        return self._ranking.candidate(self._positions[index])
