"""The four commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import bayes_esr as esr
from bayes_esr.cli import options
from bayes_esr.cli.output import Destinations
from bayes_esr.cli.source import Source

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing rich would take longer than all the rest
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
)
# A formula or a number may begin with a minus sign.
_SIGNED_ARGUMENT = {"ignore_unknown_options": True, "help_option_names": ["--help"]}


@dataclass(frozen=True)
class Scoring:
    """The scoring options that `search` and `fit` share, as typed."""

    criterion: options.Criterion = "mdl"
    function_prior: options.FunctionPrior = None
    katz_order: options.KatzOrder = None
    constant: options.Constants = None
    seed: options.Seed = 0

    def keywords(self) -> dict[str, Any]:
        """Return them as `esr.search` and `esr.fit` take them."""
        corpus, constants = self.function_prior, _assignments("--constant", self.constant)
        if corpus is None and self.katz_order is not None:
            raise ValueError("--katz-order needs a corpus, such as --function-prior physics.")
        prior = None if corpus is None else esr.Katz(corpus, **_given(order=self.katz_order))
        return {"criterion": self.criterion, "function_prior": prior, "constants": constants, "seed": self.seed}


def _version(wanted: bool) -> None:
    if wanted:
        print(f"bayes-esr {esr.__version__}")
        raise typer.Exit


@app.callback(epilog="\b\nTry:\n  bayes-esr search --dataset chronometers --max-complexity 7")
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Which formula do my data support? Exhaustive symbolic regression with Bayesian model selection."""


@app.command(
    cls=options.Sectioned,
    epilog="\b\nExample:\n  bayes-esr search data.csv --x z --y H --sigma H_err --output run.esr --report run.html",
)
@options.grouped
def search(
    source: Source,
    scoring: Scoring,
    operators: options.Operators = None,
    max_complexity: options.MaxComplexity = 8,
    max_parameters: options.MaxParameters = None,
    effort: options.Effort = 1,
    estimate: options.Estimate = False,
    checkpoint: options.Checkpoint = None,
    scheduler: options.Scheduler = None,
    snap: options.Snap = True,
    verify: options.Verify = 0,
    evolve: options.Evolve = False,
    evolve_complexity: options.EvolveComplexity = None,
    time_limit: options.TimeLimit = None,
    generations: options.Generations = None,
    style: options.Style = None,
    top: options.Top = 10,
    output: options.Output = None,
    save: options.Save = None,
    report: options.Report = None,
    quiet: options.Quiet = False,
) -> None:
    """Fit every function up to a complexity, and print them ranked."""
    out = Destinations(style, top, output, save, report, quiet)
    out.check(source.files(), checkpoint)
    likelihood, names = source.likelihood(out.remark), " ".join(operators or ["core"])
    if estimate:
        out.print_estimate(esr.estimate(likelihood, names, max_complexity))
        return
    evolution = _given(max_complexity=evolve_complexity, time_limit=time_limit, generations=generations)
    with _executor(scheduler) as executor:
        results = esr.search(
            likelihood,
            names,
            max_complexity,
            snap=snap,
            max_parameters=max_parameters,
            effort=effort,
            checkpoint=checkpoint,
            executor=executor,
            progress=not quiet,
            **scoring.keywords(),
        )
    if evolve or evolution:
        out.keep(results)
        results = esr.evolve(results, seed=scoring.seed, snap=snap, progress=not quiet, **evolution)
    out.deliver(results, verify, scoring.seed)


@app.command(
    cls=options.Sectioned,
    context_settings=_SIGNED_ARGUMENT,
    epilog='\b\nExample:\n  bayes-esr fit "a0 + a1*x**3" data.csv --x z --y H --sigma H_err',
)
@options.grouped
def fit(
    formula: Annotated[
        str, typer.Argument(metavar="FORMULA", help="Any name but a variable, a function or a constant is a parameter.")
    ],
    source: Source,
    scoring: Scoring,
    start: options.Start = None,
    snap: options.Snap = False,
    style: options.Style = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the row to a file.", rich_help_panel="Output")
    ] = None,
    quiet: options.Quiet = False,
) -> None:
    """Fit and score one formula."""
    out = Destinations(style, output=output, quiet=quiet)
    out.check(source.files())
    out.require_rows()
    model = esr.fit(
        formula,
        source.likelihood(out.remark, formula),
        start=_assignments("--start", start) or None,
        snap=snap,
        **scoring.keywords(),
    )
    if model.status == "undefined":
        raise ValueError(
            f"{model.formula} has no likelihood: it is undefined at some data point, for every start tried."
        )
    out.deliver_rows([model])


@app.command(cls=options.Sectioned, epilog='\b\nExample:\n  bayes-esr show run.esr --find "a0 + a1*x**3"')
def show(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file written by --output or --save.")],
    find: Annotated[
        list[str] | None, typer.Option(metavar="FORMULA", help="Only this function's row, however it is spelled.")
    ] = None,
    pareto: Annotated[bool, typer.Option("--pareto", help="Only the rows that beat every simpler one.")] = False,
    style: options.Style = None,
    top: options.Top = 10,
    output: options.Output = None,
    report: options.Report = None,
) -> None:
    """Print or convert saved results."""
    from bayes_esr.cli.saved import holds_rows, render_rows

    out = Destinations(style, top, output, report=report)
    out.check([file])
    if holds_rows(file):
        if find or pareto or report or output:
            raise ValueError(
                f"{file} is not a whole result, which --find, --pareto, --output and --report need. "
                "Write one with search --save FILE."
            )
        print(render_rows(file, out.style, out.top))
        return
    results = esr.load(file)
    if find or pareto:
        out.require_rows()
        out.deliver_rows([*(results.pareto_front() if pareto else []), *map(results.find, find or [])])
        out.write_report(results)
    else:
        out.deliver(results)


@app.command(
    cls=options.Sectioned, context_settings=_SIGNED_ARGUMENT, epilog="\b\nExample:\n  bayes-esr identify 0.39894228"
)
def identify(
    value: Annotated[str, typer.Argument(metavar="VALUE", help="A number, with only the digits that you trust.")],
    tolerance: Annotated[
        float | None, typer.Option(metavar="RELATIVE", help="By default, one in the last digit given.")
    ] = None,
    constant: options.Constants = None,
) -> None:
    """Find closed forms for a number, simplest first."""
    forms = esr.identify(value, tolerance=tolerance, constants=_assignments("--constant", constant))
    for form in forms:
        print(form)
    if not forms:
        typer.echo(f"No closed form is shorter than the digits of {value}. More digits may reveal one.", err=True)


def _given(**values: Any) -> dict[str, Any]:
    """Only what the user typed, so that the library's defaults stay the only ones."""
    return {name: value for name, value in values.items() if value is not None}


def _assignments(option: str, items: list[str] | None) -> dict[str, float]:
    values = {}
    for item in ",".join(items).split(",") if items else []:
        name, _, value = item.partition("=")
        try:
            values[name.strip()] = float(value)
        except ValueError:
            raise ValueError(f"{option} takes a name and a number, such as c=2.998e8, got {item!r}.") from None
    return values


@contextmanager
def _executor(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError('--scheduler needs Dask: pip install "bayes-esr[dask]".') from error
    with Client(address, set_as_default=False) as client:
        yield client
