"""Checks rows against the user's own likelihood, unpadded and traced afresh, and says whether they fit at all."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_esr.backend.interpreter import Interpreter
from bayes_esr.backend.program_batch import ProgramBatch
from bayes_esr.backend.programs import Programs
from bayes_esr.expressions import Parameter
from bayes_esr.fitting.kernels import over_batch
from bayes_esr.fitting.optimum import stacked
from bayes_esr.likelihoods import Likelihood
from bayes_esr.scoring.analysis import Analysis
from bayes_esr.scoring.candidate import Candidate

_BLOCK = 256  # rows in one compiled call
_ROUNDING, _DISAGREEMENT = 1e-6, 0.05  # nats, beside one part in a million
_BAD_FIT = 1e-3  # the chance of so large a chi-squared


class Goodness(NamedTuple):
    """`chi_squared` is None where the likelihood has no such statistic, as when the noise is fitted."""

    n_data: int
    chi_squared: float | None
    degrees_of_freedom: int

    @property
    def p_value(self) -> float | None:
        """The chance of a larger chi-squared, were the function true."""
        if self.chi_squared is None or self.degrees_of_freedom < 1:
            return None
        from scipy.special import chdtrc

        return float(chdtrc(self.degrees_of_freedom, self.chi_squared))

    @property
    def is_bad(self) -> bool:
        """Whether the function is very unlikely to be true, if the errors are right."""
        return self.p_value is not None and self.p_value < _BAD_FIT


def audited(candidates: Sequence[Candidate], analysis: Analysis) -> list[Candidate]:
    """Return the rows with the -log L that the plain likelihood gives them. A kernel that disagrees is not believed."""
    rows = list(candidates)
    places = [place for place, row in enumerate(rows) if row.status != "undefined"]
    for place, cost in zip(places, _plain(([rows[place] for place in places]), analysis)[0].tolist()):
        row = rows[place]
        change = cost - row.neg_log_likelihood
        if not math.isfinite(cost):
            rows[place] = replace(analysis.scoring.undefined(row.tree, row.origin), head=row.head)
        elif abs(change) > _ROUNDING + 1e-12 * abs(cost):
            converged = row.converged and abs(change) < _DISAGREEMENT + 1e-6 * abs(cost)
            score = row.score + analysis.criterion.weight * change
            rows[place] = replace(row, neg_log_likelihood=cost, score=score, converged=converged)
    return rows


def goodness_of_fit(candidate: Candidate, analysis: Analysis) -> Goodness:
    """Return the chi-squared of a row's exact fit."""
    candidate, n_data = analysis.exact(candidate), analysis.likelihood.n_data
    value = float(_plain([candidate], analysis)[1][0]) if math.isfinite(candidate.neg_log_likelihood) else math.nan
    return Goodness(
        n_data, None if math.isnan(value) else value, n_data - len(candidate.theta) - len(candidate.nuisance)
    )


def warm_up(analysis: Analysis) -> None:
    """Compile the commonest kernels of the polish and the audit, which another thread can do during a screening."""
    analysis.fitter.warm_up()
    nuisance = {name: spec.start for name, spec in analysis.likelihood.nuisance.items()}
    _plain(
        [replace(analysis.scoring.undefined(Parameter("a0"), "typed"), theta=np.ones(1), nuisance=nuisance)], analysis
    )


def _plain(rows: Sequence[Candidate], analysis: Analysis) -> np.ndarray:
    """Return each row's -log L, with the priors that count as measurements, and below that its chi-squared or NaN."""
    if not rows:
        return np.empty((2, 0))
    trees, likelihood = [row.tree for row in rows], analysis.likelihood
    fitter = analysis.including(trees).fitter
    batch, found = ProgramBatch(trees, fitter.alphabet), []
    theta = stacked([row.theta for row in rows], 0)
    nuisance = np.array([[row.nuisance[name] for name in likelihood.nuisance] for row in rows], float)
    kernel = partial(over_batch, partial(_evaluate, likelihood, batch.interpreter))
    for start in range(0, len(rows), _BLOCK):
        own = np.arange(start, min(start + _BLOCK, len(rows)))
        index = np.resize(own, _BLOCK)
        args = np.int32(len(own)), batch.program(index), batch.padded(theta[index]), nuisance[index]
        found.append(fitter.run_compiled(("audit", batch.shape), kernel, *args)[: len(own)])
    return np.concatenate(found).T


def _evaluate(
    likelihood: Likelihood, interpreter: Interpreter, program: Programs, theta: Array, values: Array
) -> Array:
    f, nuisance = interpreter.function(program, theta, 0 * theta), dict(zip(likelihood.nuisance, values))
    priors = ((spec.measurement, nuisance[name]) for name, spec in likelihood.nuisance.items())
    log_prob = likelihood.log_prob(f, **nuisance) + sum(p.log_prob(value) for p, value in priors if p is not None)
    chi_squared = likelihood.chi_squared(f, **nuisance)
    return jnp.array([-log_prob, np.nan if chi_squared is None else chi_squared], float)
