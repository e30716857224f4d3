"""Opens the files that `saving` writes, of this release and of every earlier one."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bayes_esr.expressions import Alphabet, Domain, Operator, resolve_operators
from bayes_esr.expressions.elementary import magnitude
from bayes_esr.expressions.operators import BUILT_IN
from bayes_esr.expressions.tokens import PAD, PARAMETER
from bayes_esr.fitting import Fits
from bayes_esr.fitting.checks import check_likelihood
from bayes_esr.fitting.curvature import correlation
from bayes_esr.fitting.schedule import Schedule
from bayes_esr.inference.shapes import Normalisation
from bayes_esr.io import encoding
from bayes_esr.io.provenance import check_same_data
from bayes_esr.io.saving import COSTS, FITS, FORMAT, PLAIN, VERSION
from bayes_esr.likelihoods import Likelihood
from bayes_esr.results.table import Saved
from bayes_esr.scoring import Analysis, Candidate, FunctionPrior
from bayes_esr.scoring.audit import Goodness
from bayes_esr.scoring.parameter_priors import AS_WRITTEN
from bayes_esr.searching.ranking import Ranking, Screened
from bayes_esr.searching.settings import Settings

# What zipfile, zlib, json and NumPy raise on damaged bytes, and what a header of the wrong shape leads to.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, LookupError, TypeError, ValueError)


def read_results(
    path: str | PathLike[str],
    likelihood: Likelihood | None,
    operators: Iterable[Operator],
    function_prior: FunctionPrior | None,
    parameter_prior: Any,
) -> tuple[Ranking, Settings, Domain, Goodness, Analysis | None, Saved]:
    """Return the parts of saved results. `load` describes the arguments."""
    path = Path(path).expanduser()
    header, arrays = _read(path)
    with _reading(path):
        if header["version"] == 1:
            _upgrade_version_1(header)
        own = dict(header["own_operators"])
    given = {op.name: op for op in resolve_operators(["core", *operators])}
    known = BUILT_IN | _own_operators(own, given, needed=likelihood is not None)
    with _reading(path):
        settings, domain, goodness, ranking = _decode(header, arrays, known)
        origin, fit_nuisance = header["provenance"], header["fit_nuisance"]
        normalisation = _normalisation(header["normalisation"], domain)
    analysis = None
    if likelihood is not None:
        check_likelihood(likelihood)
        check_same_data(likelihood, origin["data"], ranking.leaders)
        priors = (
            _prior("function_prior", origin, function_prior, encoding.decode_function_prior),
            _prior("parameter_prior", origin, parameter_prior, encoding.decode_parameter_prior),
        )
        analysis = Analysis(
            likelihood,
            settings.operators,
            settings.criterion,
            *priors,
            Schedule(settings.seed, settings.effort),
            constants=settings.constants,
        ).including([each.tree for each in ranking.leaders])
        ranking = _with_present_nuisances(ranking, fit_nuisance, analysis)
    lacks_operators = any(known[name] not in (given.get(name), BUILT_IN.get(name)) for name in own)
    saved = Saved(origin, {"own_operators": own, "fit_nuisance": fit_nuisance}, lacks_operators, normalisation)
    return ranking, settings, domain, goodness, analysis, saved


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"{path} is damaged, or was not written by Results.save ({error}).") from error


def _read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Each member is read whole before it is parsed, so that its checksum is tested first."""
    with path.open("rb") as file:
        with _reading(path):
            archive = zipfile.ZipFile(file)
            header = json.loads(archive.read("header.json"))
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            newer = header["version"] > VERSION
        if newer:
            raise ValueError(
                f"{path} is from a newer release: its format is version {header['version']}, and this release "
                f"reads up to {VERSION}. Upgrade bayes-esr."
            )
        with _reading(path):
            names = ("heads", "codes", *COSTS, *(f"fit_{name}" for name in FITS))
            return header, {n: np.load(io.BytesIO(archive.read(f"{n}.npy")), allow_pickle=False) for n in names}


def _upgrade_version_1(header: dict[str, Any]) -> None:
    """Bring a header to version 2, under today's names for the criterion and the prior that were then the defaults."""
    settings, origin = header["settings"], header["provenance"]
    settings["criterion"] = "esr" if settings["criterion"] == "mdl" else settings["criterion"]
    if origin["parameter_prior"]["kind"] == "default":
        settings["parameter_prior"] = origin["parameter_prior"]["kind"] = AS_WRITTEN
    header["domain"]["units"], header["normalisation"] = [], None
    for leader in header["leaders"]:
        for row in filter(None, (leader, leader.get("shorter"))):
            theta, errors = np.array(row["theta"], float), np.array(row["errors"], float)
            covariance = np.array(row["covariance"], float).reshape(len(theta), len(theta))
            variances, vectors = np.linalg.eigh(correlation(covariance)[0])
            with np.errstate(all="ignore"):
                relative = np.nan_to_num(errors / magnitude(theta), nan=0, posinf=0)
                row.update(axes=(vectors * np.sqrt(variances.clip(min=0))).T * relative, converged=True)


def _normalisation(saved: Mapping[str, Any] | None, domain: Domain) -> Normalisation | None:
    def point(values: Any) -> tuple[float, ...] | None:
        return None if values is None else tuple(np.array(values, float).reshape(len(domain.names)).tolist())

    return None if saved is None else Normalisation(point(saved["zero"]), point(saved["one"]))


def _own_operators(saved: Mapping[str, Any], given: Mapping[str, Operator], needed: bool) -> dict[str, Operator]:
    found = {}
    for name, encoded in saved.items():
        op = given.get(name, BUILT_IN.get(name))  # a later release may have it built in
        if op is not None and encoding.is_same_operator(op, encoded):
            found[name] = op
        elif name in given:
            raise ValueError(f"The operator {name!r} gives other values than the one that was searched. Pass that one.")
        elif needed:
            raise ValueError(
                f"The search used your operator {name!r}. Pass it: load(path, likelihood, operators=[...])."
            )
        else:
            found[name] = encoding.absent_operator(name, encoded)
    return found


def _prior(name: str, origin: Mapping[str, Any], given: Any, decode: Any) -> Any:
    if origin[name]["kind"] != "own":
        if given is not None:
            raise ValueError(f"The file holds its own {name}. To change it, use rerank({name}=...).")
        return decode(origin[name])
    if given is None:
        raise ValueError(f"The search's {name} could not be saved. Pass it: load(path, likelihood, {name}=...).")
    return given


def _decode(
    header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], known: Mapping[str, Operator]
) -> tuple[Settings, Domain, Goodness, Ranking]:
    names = header["settings"]["operators"]
    # In today's order, so that the library is the one that a new search would use.
    operators = tuple(known[name] for name in dict.fromkeys([*(n for n in BUILT_IN if n in names), *names]))
    options: dict[str, Any] = {
        field.name: header["settings"][field.name] for field in fields(Settings) if field.name in header["settings"]
    }
    options["operators"] = operators
    settings = Settings(**options)
    signed, with_zero = (frozenset(header["domain"][name]) for name in ("signed", "with_zero"))
    domain = Domain(tuple(header["domain"]["names"]), signed, with_zero, tuple(header["domain"]["units"]))

    alphabet, legend = Alphabet(domain.names, operators), header["codes"]
    table = np.zeros(128, np.int8)
    table[[legend["padding"], legend["parameter"]]] = PAD, PARAMETER
    table[list(legend["names"].values())] = [alphabet.codes[name] for name in legend["names"]]
    if len({len(array) for array in arrays.values()}) > 1:
        raise ValueError("its columns differ in length")
    screened = Screened(
        alphabet=alphabet,
        heads=arrays["heads"],
        codes=table[arrays["codes"]],
        fits=Fits(**{name: arrays[f"fit_{name}"] for name in FITS}),
        **{name: arrays[name] for name in COSTS},
    )
    leaders = tuple(_candidate(row, known) for row in header["leaders"])
    return settings, domain, Goodness(**header["goodness"]), Ranking(leaders, dict(header["row_of_class"]), screened)


def _candidate(row: Mapping[str, Any], known: Mapping[str, Operator]) -> Candidate:
    square = (len(row["theta"]),) * 2
    return Candidate(
        tree=encoding.decode_tree(row["tree"], known),
        theta=np.array(row["theta"], float),
        errors=np.array(row["errors"], float),
        covariance=np.array(row["covariance"], float).reshape(square),
        axes=np.array(row["axes"], float).reshape(square),
        shorter=_candidate(row["shorter"], known) if "shorter" in row else None,
        **{name: row[name] for name in PLAIN},
    )


def _with_present_nuisances(ranking: Ranking, saved: list[str], analysis: Analysis) -> Ranking:
    """With a column for each nuisance that screening fits today. A new one is at its starting value."""
    screened, objective = ranking.screened, analysis.fitter.surrogate.objective
    nuisance = np.tile(objective.start, (len(screened.heads), 1))
    for column, name in enumerate(objective.free):
        if name in saved:
            nuisance[:, column] = screened.fits.nuisance[:, saved.index(name)]
    fits = screened.fits._replace(nuisance=nuisance)
    return Ranking(ranking.leaders, ranking.row_of_class, screened._replace(fits=fits))
