"""Where results came from: the software, the priors, and enough about the data to know them again."""

import hashlib
import platform
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from itertools import permutations
from typing import Any

import numpy as np

from bayes_esr import __version__
from bayes_esr.backend.compiling import compile_kernel
from bayes_esr.expressions import Tree, complexity, parameter_names
from bayes_esr.io.encoding import encode_function_prior, encode_parameter_prior
from bayes_esr.likelihoods import Function, Likelihood
from bayes_esr.machine import double_precision
from bayes_esr.results.table import FunctionTable
from bayes_esr.scoring import Candidate

_SIMPLE_PROBES = 3
# On log L. Wide enough for another processor's rounding, and far too small to change a ranking.
_ABSOLUTE, _RELATIVE = 1e-4, 1e-8


def provenance(results: FunctionTable) -> dict[str, Any]:
    """Return the JSON records "versions", "data", "function_prior" and "parameter_prior"."""
    if results.saved:
        return results.saved.provenance
    analysis, leaders = results.analysis, results.ranking.leaders
    # The simplest rows are the least touched by rounding, and their residuals show a change in the data best.
    defined = [row for row, each in enumerate(leaders) if np.isfinite(each.score)]
    varying = sorted(defined[1:], key=lambda row: (complexity(leaders[row].tree) < 3, complexity(leaders[row].tree)))
    rows = [defined[0], *varying[:_SIMPLE_PROBES]]
    return {
        "versions": {"bayes_esr": __version__, "python": platform.python_version()}
        | {name: version(name) for name in ("jax", "numpy", "scipy", "numpyro")},
        "data": {
            **_outline(analysis.likelihood),
            "ranges": results.data_ranges,
            "sha256": _digest(analysis.likelihood),
            "probe_rows": rows,
            "probe_log_probs": _log_probs(analysis.likelihood, [leaders[row] for row in rows]).tolist(),
        },
        "function_prior": encode_function_prior(analysis.given_prior),
        "parameter_prior": encode_parameter_prior(analysis.parameter_prior),
    }


def check_same_data(likelihood: Likelihood, data: Mapping[str, Any], leaders: Sequence[Candidate]) -> None:
    """Raise ValueError unless the likelihood is the one that `data`, from `provenance`, describes.

    The test is on what the likelihood means, its value for a few functions, and not on how it is computed.
    """
    advice = " ".join(
        [
            "Give the likelihood that was searched, or none to read the results alone.",
            *_changed_defaults(likelihood, data),
        ]
    )
    for name, ours in _outline(likelihood).items():
        if ours != data[name]:
            raise ValueError(f"The results are for other data: their {name} is {data[name]}, not {ours}. {advice}")
    saved = np.array(data["probe_log_probs"])
    found = _log_probs(likelihood, [leaders[row] for row in data["probe_rows"]])
    differs = ~np.isclose(found, saved, rtol=_RELATIVE, atol=_ABSOLUTE, equal_nan=True)
    if differs.any():
        cause = "other data" if _digest(likelihood) != data["sha256"] else "other data or another likelihood"
        raise ValueError(
            f"The results are for {cause}: a function whose log L was {saved[differs][0]:.10g} now has "
            f"{found[differs][0]:.10g}. {advice}"
        )


def _changed_defaults(likelihood: Likelihood, data: Mapping[str, Any]) -> Iterator[str]:
    """Name the options that rebuild a likelihood of format version 1, wherever a default has changed since."""
    added = set(likelihood.nuisance) - set(data["nuisance"])
    if "M" in added:
        yield 'For Pantheon+ as the papers and version 1 files have it, use pantheon_plus(convention="paper").'
    if any(f"{one}_on_{other}" in added for one, other in permutations(likelihood.variables, 2)):
        yield "For errors in x as version 1 files have them, use Gaussian(..., independent_x=True)."
    if likelihood.n_data != data["n_data"] == len(likelihood.x):
        yield f"If that search did not state the number of measurements, use n_data={data['n_data']}."
    if any(likelihood.units) or likelihood.y_unit:
        yield "Version 1 files took the numbers of astropy quantities without converting them: pass their .value."


def _outline(likelihood: Likelihood) -> dict[str, Any]:
    return {
        "variables": list(likelihood.variables),
        "n_data": int(likelihood.n_data),
        "nuisance": sorted(likelihood.nuisance),
    }


def _digest(likelihood: Likelihood) -> str:
    """Hash the points, and the values and error bars that the likelihood shows."""
    shown = [array for panel in likelihood.panels() for array in (panel.y, panel.errors) if array is not None]
    digest = hashlib.sha256()
    for array in (likelihood.x, *shown):
        digest.update(np.ascontiguousarray(array, "<f8").data)
    return digest.hexdigest()


def _log_probs(likelihood: Likelihood, candidates: Sequence[Candidate]) -> np.ndarray:
    """Return each row's log L, with the nuisances' priors that count as measurements."""

    def log_prob(tree: Tree, theta: Any, nuisance: dict[str, Any]) -> Any:
        f = Function.of(tree, likelihood.variables, dict(zip(parameter_names(tree), theta)))
        priors = ((spec.measurement, nuisance[name]) for name, spec in likelihood.nuisance.items())
        return likelihood.log_prob(f, **nuisance) + sum(p.log_prob(value) for p, value in priors if p is not None)

    def every(points: list[Any]) -> list[Any]:
        return [log_prob(each.tree, *point) for each, point in zip(candidates, points)]

    points = [(each.theta, {name: np.float64(value) for name, value in each.nuisance.items()}) for each in candidates]
    with double_precision():
        return np.array(compile_kernel(every, points)(points))
