"""The two main verbs. A search is: enumerate, screen, refine, rank."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from typing import Any

import numpy as np

from bayes_esr.constants import snap_constants
from bayes_esr.expressions import Operator, parameter_names, parse, resolve_operators
from bayes_esr.fitting import fitter_for
from bayes_esr.library import load_library
from bayes_esr.likelihoods import Likelihood
from bayes_esr.likelihoods.arrays import as_floats
from bayes_esr.limits import check_whole_numbers
from bayes_esr.machine import seldom_collecting
from bayes_esr.progress import Progress
from bayes_esr.results import Model, Results
from bayes_esr.results.results import Settings, rank
from bayes_esr.scaling import Checkpoint, Estimate, Remote, check_size, forecast, identity, is_long
from bayes_esr.scoring import FunctionPrior, Scorer
from bayes_esr.scoring.screening import run_here, screen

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
        criterion: "mdl" (description length), "laplace" (evidence) or "fbf" (fractional Bayes factor).
        function_prior: None for the node count, or a `Katz` model.
        parameter_prior: a NumPyro distribution for every parameter, for "laplace" and the samplers.
        snap: also try exact constants in place of the leading functions' parameters.
        constants: named numbers that snapping may use beside pi, e and golden, such as {"c": 299792458}.
        max_parameters: leave out functions with more.
        effort: multiplies the number of starts that each function gets.
        checkpoint: a file from which an interrupted or deepened search goes on.
        executor: a `concurrent.futures.Executor` or a Dask client. By default, this machine's cores.
    """
    settings = Settings(resolve_operators(operators), max_complexity, max_parameters, snap, seed)
    check_whole_numbers(max_complexity=(max_complexity, 1), seed=(seed, 0), effort=(effort, 1))
    check_whole_numbers(max_parameters=(max_parameters or 0, 0))
    scorer = Scorer(
        likelihood, settings.operators, criterion, function_prior, parameter_prior, seed, constants=constants
    )
    fitter = scorer.fitter
    check_size(settings.operators, fitter.domain, max_complexity)
    runner = run_here if executor is None else Remote(executor)
    if checkpoint is not None:
        runner = Checkpoint(checkpoint, identity(settings, scorer, effort), runner)
    with Progress(progress) as bar, ThreadPoolExecutor(1) as aside:
        aside.submit(fitter.warm_up)
        if progress and is_long(settings.operators, fitter, max_complexity):
            bar.say(str(forecast(settings.operators, fitter, max_complexity, effort)))
        bar.stage("Listing the functions")
        library = load_library(settings.operators, max_complexity, fitter.domain)
        screening = screen(library, library.classes(max_parameters), fitter, seed, bar, runner, effort)
        return rank(screening, scorer, settings, bar)


def estimate(likelihood: Likelihood, operators: Operators = "core", max_complexity: int = 8) -> Estimate:
    """About how many functions a search holds, and how long it takes here, from a timed sample of its fits."""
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
    """Fit one formula, and score it as typed.

    Args:
        start: every parameter's value, by name or in order of appearance. The fit then goes to the nearest
            optimum; without it, many starts race for the best one.
        snap: replace parameters by exact constants where that lowers the score.
        operators: any of your own that the formula uses.
        constants: named numbers that it uses, such as {"c": 299792458}.
    """
    check_whole_numbers(seed=(seed, 0))
    own = resolve_operators(["core", *operators])
    scorer = Scorer(likelihood, own, criterion, function_prior, parameter_prior, seed, False, constants)
    tree = parse(formula, likelihood.variables, own, scorer.constants)
    scorer = scorer.including([tree])
    best = scorer.fit_thoroughly(tree, None if start is None else _start_vector(start, parameter_names(tree)))
    if snap:
        best = min([best, *snap_constants([best], scorer)], key=lambda each: each.score)
    return Model(best, scorer.fitter.domain, scorer)


def _start_vector(start: Mapping[str, float] | Sequence[float], names: tuple[str, ...]) -> np.ndarray:
    if isinstance(start, Mapping) and set(start) != set(names):
        raise ValueError(f"start must give exactly the parameters {list(names)}, got {list(start)}.")
    vector = as_floats("start", [start[name] for name in names] if isinstance(start, Mapping) else start)
    if vector.shape != (len(names),):
        raise ValueError(f"start must hold a number for each of {list(names)}, got shape {vector.shape}.")
    return vector
