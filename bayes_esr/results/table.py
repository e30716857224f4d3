"""The outcome of a search: every function, ranked."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar, overload

import numpy as np

from bayes_esr import inference
from bayes_esr.expressions import Domain, parse
from bayes_esr.inference import shapes
from bayes_esr.inference.weights import NEGLIGIBLE, function_weights, representatives, without_lightest
from bayes_esr.likelihoods import Function, Likelihood
from bayes_esr.limits import check_whole_numbers
from bayes_esr.machine import seldom_collecting
from bayes_esr.progress import Progress
from bayes_esr.results.function import FIELDS, FittedFunction, require_analysis
from bayes_esr.scoring import Analysis, Candidate, FunctionPrior
from bayes_esr.scoring.audit import Goodness, audited, goodness_of_fit
from bayes_esr.searching.lookup import FinishedSearch
from bayes_esr.searching.ranking import Ranking, rounded
from bayes_esr.searching.settings import Settings

if TYPE_CHECKING:
    import pandas as pd

Row = TypeVar("Row", bound=FittedFunction)
_KEEP: Any = object()
_PAGE = 128  # models made at once, in a loop over all


class Saved(NamedTuple):
    """What results from a file hold beside their table.

    Attributes:
        provenance: what the file says of their origin.
        inherited: the other parts of its header that cannot be made again without the likelihood.
        lacks_operators: some of the user's own were not given, so formulas may show but not be evaluated.
        normalisation: of their averages, if the file records it.
    """

    provenance: dict[str, Any]
    inherited: dict[str, Any]
    lacks_operators: bool
    normalisation: shapes.Normalisation | None


class FunctionTable(Generic[Row]):
    """A sequence of `Model`s, best first. It stores columns, and makes models on demand."""

    row_type: type[Row]

    def __init__(
        self,
        ranking: Ranking,
        settings: Settings,
        domain: Domain,
        goodness: Goodness,
        analysis: Analysis | None,
        saved: Saved | None = None,
    ) -> None:
        self.ranking, self.settings, self.domain, self.goodness = ranking, settings, domain, goodness
        self._analysis, self.saved = analysis, saved

    @classmethod
    def of(cls, ranking: Ranking, settings: Settings, analysis: Analysis) -> Self:
        """Wrap a fresh ranking, with its winner's goodness of fit."""
        return cls(ranking, settings, analysis.domain, goodness_of_fit(ranking.candidate(0), analysis), analysis)

    @property
    def analysis(self) -> Analysis:
        return require_analysis(self._analysis)

    @property
    def likelihood(self) -> Likelihood:
        return self.analysis.likelihood

    @property
    def has_likelihood(self) -> bool:
        return self._analysis is not None

    @property
    def data_ranges(self) -> list[list[float]]:
        """The least and greatest value of each variable."""
        if self.saved:
            return self.saved.provenance["data"]["ranges"]
        return [[float(column.min()), float(column.max())] for column in self.likelihood.x.T]

    @cached_property
    def _search(self) -> FinishedSearch:
        return FinishedSearch(self.ranking, self.settings, self.domain, self._analysis)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_search"}

    def __len__(self) -> int:
        return len(self.ranking)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        positions = range(len(self))[index]
        return self._models(positions) if isinstance(positions, range) else self._models([positions])[0]

    def _models(self, positions: Sequence[int]) -> list[Row]:
        return [
            self.row_type(
                candidate, self.domain, self._analysis, position + 1, float(self.ranking.probabilities[position])
            )
            for position, candidate in zip(positions, self.ranking.candidates(positions))
        ]

    def __iter__(self) -> Iterator[Row]:
        return (model for start in range(0, len(self), _PAGE) for model in self[start : start + _PAGE])

    @property
    def best(self) -> Row:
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

    def pareto_front(self, by: str = "score") -> list[Row]:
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

    def find(self, formula: str) -> Row:
        """The row of the formula's class, however it is spelled.

        The formula is also fitted as typed. If that scores better, or the class was only screened or is outside
        the library, the result is the exact fit, with the rank that it would take.
        """
        tree = parse(formula, self.domain.names, self.settings.operators, self.settings.constants)
        if not self.has_likelihood and (position := self._search.position(tree)) is not None:
            return self[position]
        analysis = self.analysis.including([tree])
        candidate, position, probability = self._search.find(tree, analysis)
        return self.row_type(candidate, self.domain, analysis, position + 1, probability)

    def rerank(
        self,
        criterion: str = _KEEP,
        function_prior: FunctionPrior | None = _KEEP,
        parameter_prior: Any = _KEEP,
        progress: bool = False,
    ) -> Self:
        """The same screening under another criterion or prior. Whatever is not given stays as it is."""
        old = self.analysis
        given = (criterion, function_prior, parameter_prior)
        kept = (old.criterion.name, old.given_prior, old.parameter_prior)
        choices: list[Any] = [before if new is _KEEP else new for new, before in zip(given, kept)]
        analysis = Analysis(
            old.likelihood,
            self.settings.operators,
            choices[0],
            choices[1],
            choices[2],
            old.schedule,
            constants=old.constants,
        )
        with Progress(progress) as bar:
            return self.of(*self._search.reranked(analysis, bar), analysis)

    def including(self, candidates: Sequence[Candidate]) -> Self:
        """Return these results with more rows, which must have been scored in the same way."""
        return self.of(
            self.ranking.including(audited(candidates, self.analysis), self.analysis.fitter),
            self.settings,
            self.analysis,
        )

    @cached_property
    def normalisation(self) -> shapes.Normalisation:
        """The points at which averages are fixed to 0 and to 1, where the data leave f's constant or factor free."""
        if self.saved and self.saved.normalisation is not None:
            return self.saved.normalisation
        if self._analysis is None:
            return shapes.from_table(self.ranking.leaders, self.domain, self.data_ranges)
        return shapes.from_likelihood(self.ranking.leaders, self._analysis, self.data_ranges)

    def probability(
        self, predicate: Callable[[Row], bool], tolerance: float = NEGLIGIBLE, *, weights: str = "tempered"
    ) -> float:
        """Return the total weight of the functions for which ``predicate(model)`` is true.

        Args:
            tolerance: the lightest functions, which together hold under this, are left out. At most 1 / tolerance
                are asked: if there are more, evenly spaced ones stand for the lighter of them.
            weights: as for `predict`.
        """
        if not 0 <= tolerance < 1:
            raise ValueError(f"tolerance must be from 0 to below 1, such as 0.001, got {tolerance!r}.")
        kept = without_lightest(function_weights(self.ranking, weights), tolerance)
        positions, shares = representatives(kept, 1 / tolerance if tolerance else np.inf)
        return float(np.average([bool(predicate(model)) for model in self._models(positions.tolist())], weights=shares))

    def derived(
        self,
        fn: Callable[[Function], Any],
        draws: int = 4000,
        seed: int = 0,
        method: str = "linear",
        *,
        weights: str = "tempered",
    ) -> np.ndarray:
        """Return draws of ``fn(f)`` over all functions and their parameters, of shape (draws, *its shape).

        Args:
            fn: takes the function, normalised as by `predict`. It is much quicker if written in JAX.
            method: "linear" for curves that are linear in the parameters' errors, or "nuts" to sample each
                function's exact posterior, which needs the data.
            weights: as for `predict`.
        """
        mixture = self.ranking, function_weights(self.ranking, weights), self.domain, self._analysis
        return inference.derived(*mixture, fn, draws, seed, method, self.normalisation)

    def predict(self, x: Any, level: float = 0.9, *, weights: str = "tempered") -> inference.Prediction:
        """Return f averaged over all functions, with a band that holds it with probability `level`.

        Where the data fix only the shape of f, the average is of f / f(1), or as `normalisation` says.

        Args:
            weights: "tempered", which charges a function a third of its extra cost so that the band covers, or
                "score" for each row's own probability.
        """
        mixture = self.ranking, function_weights(self.ranking, weights), self.domain, self._analysis
        return inference.predict(*mixture, x, level, self.normalisation)

    def verify(
        self,
        top: int = 10,
        tolerance: float = 0.5,
        *,
        sampler: str = "blackjax",
        live_points: int = 500,
        runs: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> "pd.DataFrame":
        """Compare Laplace's evidence with nested sampling's for the leading rows, to `tolerance` nats.

        The other options are those of `Model.evidence`.
        """
        check_whole_numbers(top=(top, 1))
        sampling = inference.Sampling(sampler, live_points, runs, steps, seed)
        return inference.verify([model.candidate for model in self[:top]], self.analysis, tolerance, sampling, progress)
