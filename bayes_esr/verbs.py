"""The verbs that users call. A search is: enumerate, screen, refine, rank."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np

from bayes_esr import limits
from bayes_esr.display.tables import cautions
from bayes_esr.expressions import Operator, parameter_names, parse, resolve_operators
from bayes_esr.fitting import fitter_for
from bayes_esr.fitting.restarts import fit_nearest, fit_thoroughly
from bayes_esr.fitting.schedule import Schedule
from bayes_esr.interface import Model, Results
from bayes_esr.io.loading import read_results
from bayes_esr.library import load_library
from bayes_esr.likelihoods import Likelihood
from bayes_esr.likelihoods.arrays import as_floats
from bayes_esr.limits import check_whole_numbers
from bayes_esr.machine import in_background, seldom_collecting
from bayes_esr.progress import Progress
from bayes_esr.scoring import Analysis, FunctionPrior
from bayes_esr.scoring.audit import audited, warm_up
from bayes_esr.searching.checkpoint import Checkpoint, identity
from bayes_esr.searching.evolution.evolving import Evolving
from bayes_esr.searching.forecasting import Estimate, check_size, forecast, is_long
from bayes_esr.searching.leaders import Exhaustive
from bayes_esr.searching.ranking import Ranking
from bayes_esr.searching.remote import Remote
from bayes_esr.searching.screening import run_here, screen
from bayes_esr.searching.settings import Settings
from bayes_esr.searching.snapping import Snapping, snap_constants
from bayes_esr.searching.strategy import Strategy, run_strategies

Operators = str | Iterable[str | Operator]


@seldom_collecting()
def search(
    likelihood: Likelihood,
    operators: Operators = "core",
    max_complexity: int = 8,
    *,
    criterion: str = "mdl",
    function_prior: FunctionPrior | None = None,
    parameter_prior: Any = None,
    snap: bool = True,
    constants: Mapping[str, float] | None = None,
    max_parameters: int | None = None,
    seed: int = 0,
    effort: int = 1,
    checkpoint: str | PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = True,
) -> Results:
    """Fit every function up to a complexity, and rank them.

    Args:
        operators: a set's name, or a list of set names, operator names and `Operator`s.
        max_complexity: the most nodes in a function's tree.
        criterion: "mdl" (description length), "laplace" (evidence), "fbf" (fractional Bayes factor) or "esr"
            (the description length exactly as the papers give it).
        function_prior: None for the node count, or a `Katz` model.
        parameter_prior: a NumPyro distribution for every parameter, for "laplace" and the samplers. The default is
            scaled to each fit, in its natural coordinates, and "as-written" in the parameters themselves.
        snap: also try exact constants in place of the leading functions' parameters.
        constants: named numbers that snapping may use beside pi, e and golden, such as {"c": 299792458}.
        max_parameters: leave out functions with more.
        effort: multiplies the number of starts that each function gets.
        checkpoint: a file from which an interrupted or deepened search goes on.
        executor: a `concurrent.futures.Executor` or a Dask client. By default, this machine's cores.
    """
    settings = Settings(resolve_operators(operators), max_complexity, max_parameters, snap, seed, effort=effort)
    check_whole_numbers(max_complexity=(max_complexity, 1), seed=(seed, 0), effort=(effort, 1))
    check_whole_numbers(max_parameters=(max_parameters or 0, 0))
    schedule = Schedule(seed, effort)
    analysis = Analysis(
        likelihood, settings.operators, criterion, function_prior, parameter_prior, schedule, constants=constants
    )
    fitter = analysis.fitter
    check_size(settings.operators, fitter.domain, max_complexity)
    runner = run_here if executor is None else Remote(executor)
    if checkpoint is not None:
        runner = Checkpoint(checkpoint, identity(settings, analysis, effort), runner)
    with Progress(progress) as bar, in_background(partial(warm_up, analysis)):
        if progress and is_long(settings.operators, fitter, max_complexity):
            bar.say(str(forecast(settings.operators, fitter, max_complexity, effort)))
        bar.stage("Listing the functions")
        library = load_library(settings.operators, max_complexity, fitter.domain)
        screening = screen(library, library.classes(max_parameters), fitter, schedule, bar, runner)
        strategies: list[Strategy] = [Exhaustive(screening), *[Snapping()] * bool(snap)]
        return Results.of(run_strategies(strategies, analysis, Ranking(), bar), settings.scored_by(analysis), analysis)


def estimate(likelihood: Likelihood, operators: Operators = "core", max_complexity: int = 8) -> Estimate:
    """Estimate how many functions a search holds, and how long it takes here, from a timed sample of its fits."""
    chosen = resolve_operators(operators)
    check_whole_numbers(max_complexity=(max_complexity, 1))
    return forecast(chosen, fitter_for(likelihood, chosen), max_complexity)


@seldom_collecting()
def fit(
    formula: str,
    likelihood: Likelihood,
    *,
    start: Mapping[str, float] | Sequence[float] | None = None,
    snap: bool = False,
    criterion: str = "mdl",
    function_prior: FunctionPrior | None = None,
    parameter_prior: Any = None,
    operators: Iterable[Operator] = (),
    constants: Mapping[str, float] | None = None,
    seed: int = 0,
) -> Model:
    """Fit one formula, and score it as typed. A warning says if it fits badly or did not converge.

    Args:
        start: every parameter's value, by name or in order of appearance. The fit then goes to the nearest
            optimum; without it, the best of many starts is taken.
        snap: replace parameters by exact constants where that lowers the score.
        operators: any of your own that the formula uses.
        constants: named numbers that it uses, such as {"c": 299792458}.
    """
    check_whole_numbers(seed=(seed, 0))
    own = resolve_operators(["core", *operators])
    analysis = Analysis(likelihood, own, criterion, function_prior, parameter_prior, Schedule(seed), False, constants)
    tree = parse(formula, likelihood.variables, own, analysis.constants)
    analysis = analysis.including([tree])
    if start is None:
        optimum = fit_thoroughly(analysis.fitter, tree, analysis.schedule)
    else:
        optimum = fit_nearest(analysis.fitter, tree, _start_vector(start, parameter_names(tree)))
    best = analysis.score([optimum])[0]
    if snap:
        best = min([best, *snap_constants([best], analysis)], key=lambda each: each.score)
    model = Model(audited([best], analysis)[0], analysis.domain, analysis)
    for caution in cautions(model, model.goodness):
        warnings.warn(caution, stacklevel=3)
    return model


def evolve(
    results: Results,
    *,
    max_complexity: int = 25,
    time_limit: float = 60,
    generations: int | None = None,
    seed: int = 0,
    snap: bool = True,
    simplify: bool = True,
    progress: bool = True,
) -> Results:
    """Go on from a search's best functions to longer ones, by genetic search under the same criterion.

    Returns the same table with more rows, whose origin is "evolved". Unlike the others, they are not exhaustive.

    Args:
        max_complexity: the most nodes in a function's tree.
        time_limit: in seconds. Compiling counts towards it, but cannot be cut short.
        generations: run exactly this many, however long they take. With a `seed` the result is then reproducible.
        snap: try exact constants in the leader of each generation.
        simplify: remove redundant parameters from every child, and let SymPy shorten snapped winners.
    """
    if not isinstance(results, Results):
        raise ValueError(f"evolve goes on from the Results of a search, got {type(results).__name__}.")
    check_whole_numbers(max_complexity=(max_complexity, 3), seed=(seed, 0))
    if generations is not None:
        check_whole_numbers(generations=(generations, 1))
    if max_complexity > limits.MAX_FORMULA_NODES // 2:
        raise ValueError(f"max_complexity may be at most {limits.MAX_FORMULA_NODES // 2}, got {max_complexity}.")
    if not isinstance(time_limit, Real) or not 0 < time_limit < math.inf:
        raise ValueError(f"time_limit must be a positive, finite number of seconds, got {time_limit!r}.")
    strategy = Evolving(results.settings, int(max_complexity), time_limit, generations, int(seed), snap, simplify)
    with Progress(progress) as bar:
        ranking = run_strategies([strategy], results.analysis, results.ranking, bar)
    return Results.of(ranking, results.settings, results.analysis)


def load(
    path: str | PathLike[str],
    likelihood: Likelihood | None = None,
    *,
    operators: Iterable[Operator] = (),
    function_prior: FunctionPrior | None = None,
    parameter_prior: Any = None,
) -> Results:
    """Open saved results. By themselves they show, predict and export. No code in a file is ever run.

    Args:
        likelihood: the one that was searched, to rerank, sample and plot the data. Any other is refused.
        operators: those of your own that the search used. Without them, formulas show but cannot be evaluated.
        function_prior, parameter_prior: needed, with a likelihood, only for a prior of your own class, which a
            file cannot hold. To change a prior, use `Results.rerank`.
    """
    return Results(*read_results(path, likelihood, operators, function_prior, parameter_prior))


def _start_vector(start: Mapping[str, float] | Sequence[float], names: tuple[str, ...]) -> np.ndarray:
    if isinstance(start, Mapping) and set(start) != set(names):
        raise ValueError(f"start must give exactly the parameters {list(names)}, got {list(start)}.")
    vector = as_floats("start", [start[name] for name in names] if isinstance(start, Mapping) else start)
    if vector.shape != (len(names),):
        raise ValueError(f"start must hold a number for each of {list(names)}, got shape {vector.shape}.")
    return vector
