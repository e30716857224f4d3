"""The evidence by nested sampling, and Laplace's approximation checked against it."""

import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayes_esr.expressions import to_text
from bayes_esr.inference import surrogate
from bayes_esr.inference.density import Density
from bayes_esr.limits import check_whole_numbers
from bayes_esr.machine import cores, parallel_map
from bayes_esr.progress import Progress
from bayes_esr.scoring import Analysis, Candidate

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("rank", "formula", "laplace_log_z", "nested_log_z", "error", "difference", "verdict")


class Evidence(NamedTuple):
    """The log of the likelihood's mean over the prior, and one standard error."""

    log_z: float
    error: float


class Sampling(NamedTuple):
    """The settings of nested sampling, which `FittedFunction.evidence` describes."""

    sampler: str = "blackjax"
    live_points: int = 500
    runs: int | None = None
    steps: int | None = None
    seed: int = 0


def evidence(candidate: Candidate, analysis: Analysis, sampling: Sampling) -> Evidence:
    """Return the evidence of one function, under the priors that `laplace` uses. It holds no function prior."""
    [(result, reached)] = _sample(Density([candidate], analysis), sampling, Progress())
    if math.isnan(result.log_z):
        raise ValueError("The likelihood is undefined on nearly all of the prior. Give a narrower parameter_prior.")
    if not reached:
        warnings.warn("Nested sampling missed the best fit, so log Z may be too low. Raise live_points.", stacklevel=3)
    return result


def verify(
    candidates: Sequence[Candidate], analysis: Analysis, tolerance: float, sampling: Sampling, progress: bool = False
) -> "pd.DataFrame":
    """Return each function's log Z by both methods, under the same priors.

    The `difference` is Laplace less nested sampling. The `verdict` is "agree" if that and the sampler's error
    are both within `tolerance` nats; "disagree" if it is beyond `tolerance` and beyond three errors; and
    otherwise "inconclusive", as it also is when the sampler falls short because it missed the best fit.
    """
    import pandas as pd

    if not isinstance(tolerance, int | float) or not tolerance > 0:
        raise ValueError(f"tolerance must be a positive number of nats, got {tolerance!r}.")
    defined = [(rank, each) for rank, each in enumerate(candidates, 1) if each.status != "undefined"]
    if not defined:
        return pd.DataFrame(columns=list(COLUMNS))
    with Progress(progress) as bar:
        bar.stage("Finding the modes")
        density, rows = Density([each for _, each in defined], analysis), []
        approximations = list(map(density.laplace.log_z, density.expansions, density.optima))
        sampled = _sample(density, sampling, bar)
    for index, ((log_z, error), reached) in enumerate(sampled):
        laplace = approximations[index]
        difference, verdict = laplace - log_z, "inconclusive"
        if abs(difference) <= tolerance and error <= tolerance:
            verdict = "agree"
        elif abs(difference) > max(tolerance, 3 * error) and (reached or difference < 0):
            verdict = "disagree"
        rank, candidate = defined[index]
        rows.append((rank, to_text(candidate.tree, analysis.domain), laplace, log_z, error, difference, verdict))
    return pd.DataFrame(rows, columns=list(COLUMNS))


def _sample(density: Density, sampling: Sampling, progress: Progress) -> list[tuple[Evidence, bool]]:
    """Return for each function its evidence, and whether every run reached its best fit."""
    sampler, live_points, runs, steps, seed = sampling
    if sampler not in ("blackjax", "numpyro"):
        raise ValueError(f'sampler must be "blackjax" or "numpyro", got {sampler!r}.')
    if runs is None:
        runs = 4 if sampler == "blackjax" else 1
    check_whole_numbers(live_points=(live_points, 50), runs=(runs, 1), seed=(seed, 0))
    check_whole_numbers(steps=(1 if steps is None else steps, 1))
    run, threads = surrogate.run, cores()
    if sampler == "numpyro":
        from bayes_esr.inference.numpyro_nested import load

        run, threads = load(), 1
    modes = density.modes
    advance = progress.stage("Nested sampling", len(modes) * runs)

    def one(task: tuple[int, ...]) -> tuple[float, ...]:
        index, number = task
        result = (-modes[index].fit.cost, 0.0, -modes[index].fit.cost)
        if density.dimensions(index):
            result = run(density, index, live_points, steps, (seed, number))[:3]
        advance(1)
        return result

    done = np.array(parallel_map(one, np.ndindex(len(modes), runs), threads)).reshape(len(modes), runs, 3)
    results = []
    for index, (log_z, errors, highest) in enumerate(done.transpose(0, 2, 1)):
        variance = max(np.mean(errors**2), log_z.var(ddof=1) if runs > 1 else 0) / runs
        results.append((Evidence(float(log_z.mean()), math.sqrt(variance)), density.is_near_peak(index, highest.min())))
    return results
