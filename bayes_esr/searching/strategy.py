"""The interface of a search strategy, and the loop that puts the findings of several into one ranking."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Protocol

from bayes_esr.machine import seldom_collecting
from bayes_esr.progress import Progress
from bayes_esr.scoring import Analysis, Candidate
from bayes_esr.scoring.audit import audited
from bayes_esr.searching.ranking import Ranking, Screened


class Findings(NamedTuple):
    """What a strategy adds to a ranking: refined rows and, if it covers a library, an estimate for every class."""

    rows: list[Candidate]
    screened: Screened | None = None


class Strategy(Protocol):
    """A way to propose functions. It hands them to `refining.refine`, and scores what comes back."""

    def search(self, analysis: Analysis, known: Ranking, progress: Progress) -> Findings:
        """Return new rows, given the ranking that earlier strategies have made."""


@seldom_collecting()
def run_strategies(strategies: Iterable[Strategy], analysis: Analysis, ranking: Ranking, progress: Progress) -> Ranking:
    """Run each strategy in turn on the ranking so far. Its rows are audited, and merged with those that they repeat."""
    for strategy in strategies:
        rows, screened = strategy.search(analysis, ranking, progress)
        ranking = replace(ranking, screened=screened or ranking.screened).including(
            audited(rows, analysis), analysis.fitter
        )
        if not ranking.leaders or ranking.leaders[0].status == "undefined":
            raise ValueError("The likelihood is undefined for every function. Try it on one that you trust, with fit.")
    return ranking
