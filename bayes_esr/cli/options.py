"""Every option and its help, each written once for all the commands that take it."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand


class Sectioned(TyperCommand):
    """A command whose plain help lists the options under their panels' names."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                title = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.title()}s"
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take dataclasses of options: Typer is shown their fields, and the command is given them whole."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)}
    shown = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name, each in own.items()
        for parameter in (inspect.signature(groups[name]).parameters.values() if name in groups else [each])
    ]

    @wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    vars(run)["__signature__"] = inspect.Signature(shown)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return run


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    latex = "latex"


def _option(panel: str, name: str, metavar: str | None, text: str, **settings: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel, **settings)


Data = Annotated[
    str | None,
    typer.Argument(
        metavar="DATA",
        help="A table (CSV, TSV, whitespace, SNANA, ECSV, MRT, IPAC, SExtractor, VOTable, FITS, xlsx, npy), "
        "a plug-in as file.py:name, or the path that a --dataset reads.",
    ),
]
Datasets = Annotated[
    list[str] | None,
    _option(
        "Data",
        "--dataset",
        "NAME",
        "chronometers, chronometers-systematics, pantheon-plus, pantheon-plus-paper, union3, desi-bao, "
        "radial-acceleration or inflation. Repeat it to join several.",
    ),
]
Plugins = Annotated[
    list[str] | None,
    _option("Data", "--likelihood", "FILE.py:NAME", "Your own likelihood, or a function that returns one."),
]
X = Annotated[
    list[str] | None,
    _option(
        "Data",
        "--x",
        "COLUMN",
        "A variable, by name or by number from 1. A lone one is called x. Repeat it for several; "
        "NAME=COLUMN renames one.",
    ),
]
Y = Annotated[str | None, _option("Data", "--y", "COLUMN", "The measurements.")]
Sigma = Annotated[
    str | None,
    _option("Data", "--sigma", "COLUMN", "Error bars, or one for all rows, such as 0.5. Else the noise is fitted."),
]
Cov = Annotated[
    Path | None,
    _option(
        "Data",
        "--cov",
        "FILE",
        "The covariance of y: a square table, npy, npz, or a size and one value a line. Any --sigma is added to it.",
    ),
]
CovInverse = Annotated[
    bool | None, _option("Data", "--cov-inverse/--no-cov-inverse", None, "Whether that file holds the inverse.")
]
XSigma = Annotated[
    list[str] | None, _option("Data", "--x-sigma", "COLUMN", "Error bars on x: one for each --x, 0.0 if it is exact.")
]
Scatter = Annotated[bool, _option("Data", "--scatter", None, "Fit an intrinsic scatter beside the error bars.")]
Poisson = Annotated[bool, _option("Data", "--poisson", None, "y holds counts.")]
Sheet = Annotated[str | None, _option("Data", "--sheet", "NAME", "The worksheet or table, if the file has several.")]
Header = Annotated[
    int | None, _option("Data", "--header", "LINE", "The line above the data, if it is not found; 0 for none.", min=0)
]
Decimal = Annotated[
    str | None, _option("Data", "--decimal", "MARK", "point or comma, if a number such as 1,234 could mean either.")
]

Operators = Annotated[
    list[str] | None,
    _option(
        "Search",
        "--operators",
        "NAMES",
        "A set (core, the default; extended, oscillatory, exp_log, inflation_a), operators, or both: core,sqrt,exp.",
    ),
]
MaxComplexity = Annotated[int, _option("Search", "--max-complexity", "N", "The most nodes in a function.")]
MaxParameters = Annotated[int | None, _option("Search", "--max-parameters", "N", "Leave out functions with more.")]
Effort = Annotated[int, _option("Search", "--effort", "N", "Multiplies each function's starting points.")]
Estimate = Annotated[bool, _option("Search", "--estimate", None, "Print the search's size and time, and stop.")]
Checkpoint = Annotated[
    Path | None, _option("Search", "--checkpoint", "FILE", "Keep progress here, and go on from it if it exists.")
]
Scheduler = Annotated[str | None, _option("Search", "--scheduler", "ADDRESS", "Work on this Dask scheduler's cluster.")]
Start = Annotated[
    list[str] | None,
    _option("Scoring", "--start", "NAME=VALUE", "Go to the optimum nearest these values. Give every parameter."),
]

Criterion = Annotated[
    str,
    _option(
        "Scoring",
        "--criterion",
        "NAME",
        "mdl (description length), esr (the ESR papers' own formula for it), laplace (evidence) or "
        "fbf (fractional Bayes factor).",
    ),
]
FunctionPrior = Annotated[
    str | None,
    _option(
        "Scoring",
        "--function-prior",
        "CORPUS",
        "A Katz prior trained on physics, astro, inflation or your own file of formulas. Else nodes are counted.",
    ),
]
KatzOrder = Annotated[int | None, _option("Scoring", "--katz-order", "N", "The prior's n-gram length; 3 if not given.")]
Snap = Annotated[bool, _option("Scoring", "--snap/--no-snap", None, "Try exact constants in place of parameters.")]
Constants = Annotated[
    list[str] | None, _option("Scoring", "--constant", "NAME=VALUE", "A named number beside pi, e and golden.")
]
Verify = Annotated[int, _option("Scoring", "--verify", "N", "Check the leading N evidences by nested sampling.", min=0)]
Seed = Annotated[int, _option("Scoring", "--seed", "N", "The same seed gives the same result.")]

Evolve = Annotated[bool, _option("Evolution", "--evolve", None, "Go on to longer functions by genetic search.")]
EvolveComplexity = Annotated[
    int | None, _option("Evolution", "--evolve-complexity", "N", "The most nodes; 25 if not given.", min=1)
]
TimeLimit = Annotated[int | None, _option("Evolution", "--time-limit", "SECONDS", "60 if not given.", min=1)]
Generations = Annotated[
    int | None, _option("Evolution", "--generations", "N", "Stop after this many, for a repeatable run.", min=1)
]

Style = Annotated[Format | None, _option("Output", "--format", "FORMAT", "table (the default), csv, json or latex.")]
Top = Annotated[int, _option("Output", "--top", "N", "How many rows to print or write; 0 for all.", min=0)]
Output = Annotated[
    Path | None,
    _option(
        "Output",
        "--output",
        "FILE",
        "Also write a file that show opens: the rows if it ends in .csv, .json, .txt or .tex, else the whole result.",
    ),
]
Save = Annotated[Path | None, _option("Output", "--save", "FILE", "Save the whole result, whatever the file's name.")]
Report = Annotated[Path | None, _option("Output", "--report", "FILE", "Write an HTML page with tables and plots.")]
Quiet = Annotated[bool, _option("Output", "--quiet", None, "No progress bar and no remarks.")]
