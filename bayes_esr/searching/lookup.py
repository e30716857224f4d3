"""Questions to a finished search that need further fits: looking a formula up, and ranking again."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_esr.expressions import Domain, Tree
from bayes_esr.fitting.restarts import fit_thoroughly
from bayes_esr.library import Library, load_library
from bayes_esr.progress import Progress
from bayes_esr.scoring import Analysis, Candidate
from bayes_esr.scoring.audit import audited
from bayes_esr.searching.class_members import ClassMembers
from bayes_esr.searching.duplicates import find_duplicates
from bayes_esr.searching.leaders import Exhaustive
from bayes_esr.searching.ranking import Ranking
from bayes_esr.searching.refining import Proposal, refine
from bayes_esr.searching.renumbering import renumbered, screening_of
from bayes_esr.searching.screening import Screening
from bayes_esr.searching.settings import Settings
from bayes_esr.searching.snapping import Snapping
from bayes_esr.searching.strategy import Findings, Strategy, run_strategies

_TIE = 1e-3  # nats by which a typed formula must beat a row to be shown in its place


@dataclass(frozen=True)
class _Refitting:
    """The strategy that scores again the rows that evolution found under another criterion."""

    rows: list[Candidate]

    def search(self, analysis: Analysis, known: Ranking, progress: Progress) -> Findings:
        return Findings(
            analysis.score(refine([Proposal(row.tree, row.theta) for row in self.rows], analysis), "evolved")
        )


class FinishedSearch:
    """Joins a ranking to the library that it came from, for the questions that need further fits."""

    def __init__(self, ranking: Ranking, settings: Settings, domain: Domain, analysis: Analysis | None) -> None:
        self.library: Library = load_library(settings.operators, settings.max_complexity, domain)
        self.ranking, self.settings, self._analysis = renumbered(ranking, self.library), settings, analysis

    @cached_property
    def _screening(self) -> Screening:
        assert self._analysis is not None
        settings, fitter = self.settings, self._analysis.fitter
        return screening_of(
            self.ranking.screened, self.library, fitter, settings.max_parameters, self._analysis.schedule
        )

    @cached_property
    def _members(self) -> ClassMembers:
        assert self._analysis is not None
        return ClassMembers(self._screening, self._analysis)

    def position(self, tree: Tree) -> int | None:
        """Return the position in the ranking of the tree's class, or None if the search did not hold it."""
        head = self.library.classify(tree)
        return None if head is None else self.ranking.position_of_class(head)

    def find(self, tree: Tree, analysis: Analysis) -> tuple[Candidate, int, float]:
        """Return the best row for the tree's class, with the position and probability that it has or would take."""
        ranking, position = self.ranking, self.position(tree)

        def row(position: int) -> tuple[Candidate, int, float]:
            return ranking.candidate(position), position, float(ranking.probabilities[position])

        found = analysis.score([fit_thoroughly(analysis.fitter, tree, analysis.schedule)])
        is_refined = position is not None and ranking.candidate(position).refined
        if position is not None and not is_refined:
            index = np.flatnonzero(self._screening.heads == self.library.classify(tree))
            found = self._members.rows(index, analysis.schedule.thorough_rounds) + found
        found = audited(found, analysis)
        candidate = found[-1] if found[-1].score < found[0].score - _TIE else found[0]
        if position is not None and is_refined and ranking.scores[position] <= candidate.score + _TIE:
            return row(position)
        cost = candidate.neg_log_likelihood
        level = [i for i, each in enumerate(ranking.leaders) if abs(each.neg_log_likelihood - cost) < 1e-3]
        duplicate = find_duplicates([*(ranking.leaders[i] for i in level), candidate], analysis.fitter)[-1]
        if (
            duplicate
            and duplicate.same_family
            and ranking.leaders[level[duplicate.place]].score <= candidate.score + _TIE
        ):
            return row(int(ranking.leader_positions[level[duplicate.place]]))
        ahead = int(np.searchsorted(ranking.scores, candidate.score))
        ahead -= position is not None and position < ahead
        return (
            candidate,
            ahead,
            0.0
            if duplicate
            and not duplicate.same_family
            and ranking.leaders[level[duplicate.place]].score < candidate.score
            else float(np.exp(-np.logaddexp(0, candidate.score + ranking.log_total))),
        )

    def reranked(self, analysis: Analysis, progress: Progress) -> tuple[Ranking, Settings]:
        """Rank the same screening, and any evolved rows, under another analysis."""
        evolved = [each for each in self.ranking.leaders if each.origin == "evolved"]
        strategies: list[Strategy] = [
            Exhaustive(self._screening),
            *[Snapping()] * bool(self.settings.snap),
            _Refitting(evolved),
        ]
        return run_strategies(strategies, analysis, Ranking(), progress), self.settings.scored_by(analysis)
