"""A search's table as plain data: a few refined rows, and columns for the many that were only screened."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayes_esr.expressions import Alphabet, complexity, to_text
from bayes_esr.expressions.elementary import magnitude
from bayes_esr.expressions.tokens import PAD, PARAMETER
from bayes_esr.fitting import Fits, Fitter, curvature
from bayes_esr.scoring import Candidate
from bayes_esr.searching.duplicates import find_duplicates


def rounded(scores: Any) -> Any:
    """Round scores so that those which agree closely tie. The simpler function wins a tie."""
    with np.errstate(over="ignore"):
        return np.round(scores, 5)


class Screened(NamedTuple):
    """Every class as screening left it, with its estimated costs."""

    alphabet: Alphabet
    heads: np.ndarray  # ascending
    codes: np.ndarray
    fits: Fits
    neg_log_likelihood: np.ndarray
    function_cost: np.ndarray
    parameter_cost: np.ndarray
    score: np.ndarray

    @classmethod
    def empty(cls) -> "Screened":
        """Return the record of no library at all."""
        return cls(
            Alphabet((), ()), np.empty(0, int), np.empty((0, 1), np.int8), Fits.blank(0, 0, 0), *np.empty((4, 0))
        )

    def candidates(self, index: np.ndarray) -> list[Candidate]:
        codes, fits, defined = self.codes[index], self.fits.take(index), np.isfinite(self.score[index])
        theta = np.where(defined[:, None], fits.theta, np.nan)
        # The curvatures are in single precision, so the root has half as many digits.
        axes = curvature.error_axes(curvature.root(fits.curvature, theta.shape[1])[0], null=5e-4)[0]
        errors, covariance = curvature.errors_and_covariance(axes, magnitude(theta))
        counts, heads = np.count_nonzero(codes == PARAMETER, axis=1).tolist(), self.heads[index].tolist()
        costs = zip(*(column[index].tolist() for column in self[4:]))
        return [
            Candidate(
                self.alphabet.tree(codes[i]),
                *(theta[i, :count], errors[i, :count], covariance[i, :count, :count], axes[i, :count, :count]),
                *(fit_cost, function_cost, parameter_cost, score),
                status="screened" if defined[i] else "undefined",
                origin="exhaustive",
                refined=False,
                head=heads[i],
            )
            for i, (count, (fit_cost, function_cost, parameter_cost, score)) in enumerate(zip(counts, costs))
        ]


@dataclass(frozen=True)
class Ranking:
    """Every function of a search, in order.

    Attributes:
        leaders: the refined rows, best first.
        row_of_class: for each class that was refined, by its head, the leader that stands for it.
    """

    leaders: tuple[Candidate, ...] = ()
    row_of_class: dict[int, int] = field(default_factory=dict)
    screened: Screened = field(default_factory=Screened.empty)

    def including(self, candidates: Sequence[Candidate], fitter: Fitter) -> "Ranking":
        """Add refined rows. Rows that are one function become one, and repeated curves are marked."""
        pool = [*self.leaders, *candidates]
        order = _by_merit(pool, fitter)
        leaders: list[Candidate] = []
        rows: list[int] = []
        for index, duplicate in zip(order, find_duplicates([pool[i] for i in order], fitter)):
            if duplicate and duplicate.same_family:
                rows.append(rows[duplicate.place])
                leaders[rows[-1]] = leaders[rows[-1]].standing_for([pool[index]])
            else:
                rows.append(len(leaders))
                leaders.append(replace(pool[index], status="duplicate") if duplicate else pool[index])
        row = dict(zip(order, rows))
        row_of_class = {head: row[index] for head, index in self.row_of_class.items()}
        row_of_class |= {each.head: row[index] for index, each in enumerate(pool) if each.head is not None}
        return Ranking(tuple(leaders), row_of_class, self.screened)

    @cached_property
    def _unrefined(self) -> np.ndarray:
        return np.flatnonzero(~np.isin(self.screened.heads, list(self.row_of_class)))

    def _joined(self, refined: Sequence[object], screened: np.ndarray) -> np.ndarray:
        return np.concatenate([np.array(refined, screened.dtype), screened[self._unrefined]])

    @cached_property
    def _order(self) -> np.ndarray:
        """For each rank, the index among the leaders followed by the unrefined classes."""
        scores = self._joined([each.score for each in self.leaders], self.screened.score)
        return np.argsort(rounded(scores), kind="stable")

    def column(self, name: str) -> np.ndarray:
        """Return one of the costs, the score, "complexity" or "status", by rank."""
        if name == "complexity":
            sizes = np.count_nonzero(self.screened.codes != PAD, axis=1)
            return self._joined([complexity(each.tree) for each in self.leaders], sizes)[self._order]
        if name == "status":
            screened = np.array(["undefined", "screened"], object)[np.isfinite(self.screened.score).astype(int)]
        else:
            screened = getattr(self.screened, name)
        return self._joined([getattr(each, name) for each in self.leaders], screened)[self._order]

    @cached_property
    def scores(self) -> np.ndarray:
        return self.column("score")

    @cached_property
    def _counted(self) -> np.ndarray:
        distinct = [each.status != "duplicate" for each in self.leaders]
        return self._joined(distinct, np.ones(len(self.screened.heads), bool))[self._order] & np.isfinite(self.scores)

    @cached_property
    def log_total(self) -> float:
        """The log of the sum of exp(-score) over distinct functions."""
        scores = self.scores[self._counted]
        return float(np.log(np.exp(scores.min() - scores).sum()) - scores.min())

    @cached_property
    def probabilities(self) -> np.ndarray:
        weights = np.exp(np.where(self._counted, self.scores[0] - self.scores, -np.inf))
        return weights / weights.sum()

    def __len__(self) -> int:
        return len(self._order)

    def candidate(self, position: int) -> Candidate:
        return self.candidates([position])[0]

    def candidates(self, positions: Sequence[int]) -> list[Candidate]:
        order, count = self._order[np.array(positions, int)], len(self.leaders)
        others = self._unrefined[order[order >= count] - count]
        screened = iter(self.screened.candidates(others) if len(others) else ())
        return [self.leaders[index] if index < count else next(screened) for index in order.tolist()]

    @cached_property
    def leader_positions(self) -> np.ndarray:
        return np.flatnonzero(self._order < len(self.leaders))

    def position_of_class(self, head: int) -> int | None:
        if head in self.row_of_class:
            return int(self.leader_positions[self.row_of_class[head]])
        place = np.flatnonzero(self.screened.heads[self._unrefined] == head)
        return int(np.argmax(self._order == len(self.leaders) + place[0])) if len(place) else None


def _by_merit(candidates: Sequence[Candidate], fitter: Fitter) -> list[int]:
    """Sort indices by score, then by complexity, and then by text, which is slow to write and seldom needed."""
    merits = list(
        zip(rounded([each.score for each in candidates]).tolist(), (complexity(each.tree) for each in candidates))
    )
    counts = Counter(merits)
    texts = [to_text(each.tree, fitter.domain) if counts[merit] > 1 else "" for each, merit in zip(candidates, merits)]
    return sorted(range(len(candidates)), key=lambda i: (merits[i], texts[i]))
