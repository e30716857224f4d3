"""The exhaustive strategy after its screening: it chooses the classes that could lead, and has them refined."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from bayes_esr.fitting import curvature
from bayes_esr.fitting.periodic import with_strong_peaks
from bayes_esr.fitting.restarts import MULTIMODAL_GAIN
from bayes_esr.progress import Progress
from bayes_esr.scoring.analysis import Analysis
from bayes_esr.scoring.candidate import Candidate
from bayes_esr.searching.class_members import ClassMembers
from bayes_esr.searching.ranking import Ranking, Screened
from bayes_esr.searching.screening import Screening, leading
from bayes_esr.searching.strategy import Findings

_MOST_LEADERS, _FEWEST_LEADERS = 1000, 60
_LEADERS_WORK = 1.5e6  # the number of leaders times the work of one evaluation
_IN_FULL = 300  # leaders, of which every form is fitted
_MOST_RESTARTED_AGAIN = 10
_MOST_RECHECKED = 4000
_FAR = 10  # a variable's distance from 0 over its range, beyond which polynomials in it are ill-conditioned
_SPECULATIVE, _MOST_SPECULATIVE = 4, 1200  # classes that merely might be among the leaders: as a multiple, and in all
_MOST_REFINED = 20  # times the number of leaders
_MARGIN = 1.0  # nats by which a class may beat its estimate


@dataclass(frozen=True)
class Exhaustive:
    """The strategy that ranks every class of a screening."""

    screening: Screening

    def search(self, analysis: Analysis, known: Ranking, progress: Progress) -> Findings:
        leaders = _Leaders(self.screening, analysis)
        rows = leaders.rows(progress)
        return Findings(rows, leaders.screened())


class _Leaders:
    """Estimates the score of every class, and refines those that the estimates leave in contention."""

    def __init__(self, screening: Screening, analysis: Analysis) -> None:
        self.screening, self.analysis, self.library = screening, analysis, screening.library
        self.fitter, self.schedule, self.members = analysis.fitter, analysis.schedule, ClassMembers(screening, analysis)
        fits = screening.fits
        self.function_costs = analysis.function_prior.estimate(self.library, screening.heads)
        self.parameter_costs = screening.parameter_costs(analysis.criterion)
        self.estimates = analysis.criterion.weight * fits.cost + self.function_costs + self.parameter_costs
        self.estimates[np.isnan(self.estimates) | (screening.counts > analysis.scoring.most_parameters)] = np.inf
        self.offset = 0.0  # of the exact scores from the estimates, once `rows` has measured it

    def screened(self) -> Screened:
        """Return every class with its estimated costs."""
        heads, fits = self.screening.heads, self.screening.fits
        cost = fits.cost + self.offset / (self.analysis.criterion.weight or 1)
        costs = (self.function_costs, self.parameter_costs, self.estimates + self.offset)
        return Screened(self.library.alphabet, heads, self.library.codes(heads), fits, cost, *costs)

    def rows(self, progress: Progress) -> list[Candidate]:
        """Refine classes in the order of their estimates, until the next could not reach the leading ones."""
        work = self.fitter.full.work
        wanted = int(np.clip(_LEADERS_WORK / work, _FEWEST_LEADERS, _MOST_LEADERS))
        queue = np.argsort(self.estimates, kind="stable")[: np.isfinite(self.estimates).sum()]
        advance = progress.stage("Refining the leaders", wanted)
        done: list[Candidate] = []
        count = wanted
        while count > len(done) < len(queue):
            done += self.members.rows(queue[len(done) : count], in_full=_IN_FULL - len(done))
            advance(wanted // 2)
            # A surrogate has an offset and errors. The classes refined last show them for the next in line.
            scores = np.array([candidate.score for candidate in done])
            last = np.sort(scores)[min(wanted, len(scores)) - 1]
            offsets = (scores - self.estimates[queue[: len(done)]])[np.isfinite(scores)][-wanted // 2 :]
            optimism, typical = np.quantile(offsets, [0.02, 0.5]) if len(offsets) else (0, 0)
            self.offset = float(typical) * self.fitter.has_surrogate
            likely, possible = np.searchsorted(
                self.estimates[queue], last - np.array([self.offset, optimism - _MARGIN])
            )
            possible = min(possible, _SPECULATIVE * wanted, _MOST_SPECULATIVE)
            count = min(max(likely, possible), len(done) + wanted, _MOST_REFINED * wanted)
        index = np.setdiff1d(self._misjudged(), queue[: len(done)])
        done, index = done + self.members.rows(index, in_full=0), np.concatenate([queue[: len(done)], index])
        return self._restarted(done, index) if self.fitter.has_surrogate else done

    def _misjudged(self) -> np.ndarray:
        """Return the simplest of the classes whose estimates may be far too high, which are therefore refined anyway.

        Those are constants such as x/x, whose rows are plain numbers; periodic functions, whose frequency no random
        start finds; and, on data far from the origin, functions whose normal equations are ill-conditioned.
        """
        fitter, screening, library = self.fitter, self.screening, self.library
        count = int(np.clip(self.schedule.recheck_budget / fitter.full.work, 8, _MOST_RECHECKED))

        def simplest(flags: np.ndarray) -> np.ndarray:
            index = np.flatnonzero(flags & (screening.counts <= self.analysis.scoring.most_parameters))
            return index[np.argsort(self.function_costs[index], kind="stable")]

        forms, is_defined = library.forms[screening.heads], np.isfinite(screening.fits.cost)
        found = [simplest(forms["constant"] & is_defined)[:count]]
        if fitter.is_periodic:
            periodic = sum(1 << library.alphabet.codes[op.name] for op in library.alphabet.operators if op.period)
            index = simplest((forms["symbols"] & periodic != 0) & (screening.counts > 0))[: 5 * count]
            trees = map(library.alphabet.tree, library.codes(screening.heads[index]))
            found.append(index[list(islice(with_strong_peaks(trees, fitter), count))])
        spans = np.ptp(fitter.sample, axis=0)
        if ((np.abs(fitter.sample).min(axis=0) > _FAR * spans) & (spans > 0)).any():
            index = simplest(is_defined & (screening.counts > 1))[: 5 * count]
            found.append(index[~curvature.is_definite(screening.fits.curvature[index], rounding=1e-4)][:count])
        return np.concatenate(found)

    def _restarted(self, rows: list[Candidate], index: np.ndarray) -> list[Candidate]:
        """Restart on all the data the leading rows, and those that led on the surrogate, which come first.

        A fit can hide a pole between a surrogate's points. A leader that its restart improves is multimodal, and is
        restarted again, more thoroughly.
        """
        schedule = self.schedule
        count = min(int(schedule.restart_budget / self.fitter.full.work), schedule.restarted)
        scores = np.array([row.score for row in rows])
        chosen = np.union1d(leading(scores, count), np.arange(min(count, len(rows))))
        for rounds in (schedule.restart_rounds, schedule.thorough_rounds):
            before = scores.copy()
            for place, row in zip(chosen, self.members.rows(index[chosen], rounds)):
                if row.score < scores[place]:
                    rows[place], scores[place] = row, row.score
            chosen = leading(scores, min(count, _MOST_RESTARTED_AGAIN))
            chosen = chosen[scores[chosen] < before[chosen] - MULTIMODAL_GAIN]
        return rows
