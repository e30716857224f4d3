"""Results as one file: a ZIP archive of a JSON header and NumPy arrays. docs/results.md gives the format.

Every later release must read every earlier version. So the names here are spelled out, not taken from the
classes, and a change that an older reader could misread needs a new `VERSION`.
"""

import json
import zipfile
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bayes_esr.cache import replacing
from bayes_esr.expressions.tokens import PAD, PARAMETER
from bayes_esr.io import encoding
from bayes_esr.io.provenance import provenance
from bayes_esr.results.table import FunctionTable
from bayes_esr.scoring import Candidate

FORMAT, VERSION = "bayes_esr results", 2
COSTS = ("neg_log_likelihood", "function_cost", "parameter_cost", "score")
FITS = ("theta", "nuisance", "cost", "curvature", "settled")
PLAIN = (*COSTS, "status", "nuisance", "origin", "refined", "converged", "head")  # of a refined row


def destination(path: str | PathLike[str]) -> Path:
    """`path`, checked to be a place for a file."""
    path = Path(path).expanduser().resolve()
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"Cannot write {path}: " + ("it is a folder." if path.is_dir() else "its folder is missing."))
    return path


def save(results: FunctionTable, path: str | PathLike[str]) -> None:
    """Write the file. An older one at `path` stays whole until the new one is complete."""
    path, screened = destination(path), results.ranking.screened
    header = json.dumps(_header(results), default=np.generic.item)
    arrays = {name: getattr(screened, name) for name in ("heads", "codes", *COSTS)}
    arrays |= {f"fit_{name}": getattr(screened.fits, name) for name in FITS}
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("header.json", header)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _header(results: FunctionTable) -> dict[str, Any]:
    ranking, domain, settings = results.ranking, results.domain, results.settings
    if results.saved and not results.has_likelihood:
        inherited = results.saved.inherited
    else:
        trees = [each.tree for leader in ranking.leaders for each in (leader, leader.shorter) if each]
        inherited = {
            "own_operators": encoding.encode_operators(settings.operators, trees),
            "fit_nuisance": list(results.analysis.fitter.surrogate.objective.free),
        }
    return {
        "format": FORMAT,
        "version": VERSION,
        "provenance": provenance(results),
        "settings": vars(settings) | {"operators": [op.name for op in settings.operators]},
        "domain": {
            "names": domain.names,
            "signed": sorted(domain.signed),
            "with_zero": sorted(domain.with_zero),
            "units": domain.units,
        },
        "goodness": {name: getattr(results.goodness, name) for name in ("n_data", "chi_squared", "degrees_of_freedom")},
        "codes": {"padding": PAD, "parameter": PARAMETER, "names": ranking.screened.alphabet.codes},
        "normalisation": _normalisation(results),
        **inherited,
        "leaders": list(map(_row, ranking.leaders)),
        "row_of_class": list(ranking.row_of_class.items()),
    }


def _normalisation(results: FunctionTable) -> dict[str, Any] | None:
    """Record only what a likelihood has shown, so that one which is given later is still asked."""
    if results.saved and results.saved.normalisation is None and not results.has_likelihood:
        return None
    return {"zero": results.normalisation.zero, "one": results.normalisation.one}


def _row(candidate: Candidate) -> dict[str, Any]:
    return (
        {"tree": encoding.encode_tree(candidate.tree)}
        | {name: getattr(candidate, name).tolist() for name in ("theta", "errors", "covariance", "axes")}
        | {name: getattr(candidate, name) for name in PLAIN}
        | ({"shorter": _row(candidate.shorter)} if candidate.shorter else {})
    )
