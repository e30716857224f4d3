"""Results as one HTML page that needs no network: formulas are MathML, and figures are embedded."""

import base64
import io
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from html import escape
from importlib.resources import files
from os import PathLike
from typing import Any

import jinja2
import sympy
from matplotlib.figure import Figure
from sympy.printing.mathml import MathMLPresentationPrinter

from bayes_esr.cache import replacing
from bayes_esr.display import plots, tables
from bayes_esr.display.digits import shown_parameters
from bayes_esr.io.provenance import provenance
from bayes_esr.io.saving import destination
from bayes_esr.limits import check_whole_numbers
from bayes_esr.results.function import FittedFunction
from bayes_esr.results.table import FunctionTable


def write_report(
    results: FunctionTable,
    path: str | PathLike[str],
    *,
    top: int = 20,
    title: str = "Symbolic regression report",
    mark: Mapping[str, str | FittedFunction] | Iterable[str | FittedFunction] = (),
) -> None:
    """Write the ranking, the figures and the settings."""
    path = destination(path)
    check_whole_numbers(top=(top, 1))
    marked = plots.named_models(results, mark)
    origin = provenance(results)
    page = _template().render(
        title=title,
        best=_row(results.best),
        rows=[_row(model) for model in results[:top]],
        front=[_row(model) for model in results.pareto_front()],
        marked=[_row(model) | {"name": name} for name, model in marked.items()],
        notes=tables.notes(results),
        figures=_figures(results, marked),
        settings=_settings(results, origin),
    )
    with replacing(path) as file:
        file.write(page.encode())


def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string((files("bayes_esr.display") / "report.html.jinja").read_text(encoding="utf-8"))


class _MathML(MathMLPresentationPrinter):
    """SymPy writes a symbol's name into the page as it is. Here any that is more than a word is escaped."""

    def _print_Symbol(self, sym: sympy.Symbol, style: str = "plain") -> Any:
        if re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)?", sym.name):
            return super()._print_Symbol(sym, style)
        text = self.dom.createElement("mtext")
        text.appendChild(self.dom.createTextNode(escape(sym.name)))
        return text


def _row(model: FittedFunction) -> dict[str, Any]:
    return tables.Row.of(model)._asdict() | {
        "mathml": _MathML().doprint(model.to_sympy(values=False, as_printed=True)),
        "parameters": {} if model.status == "undefined" else shown_parameters(model),
        "share": model.probability or 0,
    }


def _figures(results: FunctionTable, marked: Mapping[str, FittedFunction]) -> list[dict[str, str]]:
    reference = next(iter(marked.values()), None)
    figures: list[tuple[str, Callable[..., Any], float]] = [
        (
            f"The leading functions, with residuals from {next(iter(marked), 'the best')}.",
            partial(plots.plot_fits, reference=reference),
            5,
        ),
        ("The curve over all functions and their parameters.", plots.plot_band, 3.8),
    ]
    if results.saved and results.saved.lacks_operators:
        figures = []
    figures.append(
        ("The best score and the best fit at each complexity.", partial(plots.plot_pareto, mark=marked), 3.6)
    )
    drawn = []
    for caption, plot, height in figures:
        figure, image = Figure((9, height), layout="constrained"), io.BytesIO()
        plot(results, ax=figure)
        figure.set_figwidth(max(9, 3.2 * figure.axes[0].get_gridspec().ncols))  # type: ignore[union-attr]
        figure.savefig(image, format="png", dpi=150, metadata={"Software": None})
        drawn.append({"caption": caption, "png": base64.b64encode(image.getvalue()).decode()})
    return drawn


def _settings(results: FunctionTable, origin: Mapping[str, Any]) -> dict[str, str]:
    settings, data = results.settings, origin["data"]
    spans = (f"{name} from {low:.10g} to {high:.10g}" for name, (low, high) in zip(data["variables"], data["ranges"]))
    shown = {
        "Measurements": f"{data['n_data']:,}",
        "Variables": "; ".join(spans),
        "Nuisance parameters": ", ".join(data["nuisance"]),
        "Operators": " ".join(op.name for op in settings.operators),
        "Named constants": ", ".join(f"{name} = {value}" for name, value in settings.constants.items()),
        "Complexity limit": str(settings.max_complexity),
        "Most parameters": "" if settings.max_parameters is None else str(settings.max_parameters),
        "Criterion": settings.criterion,
        "Function prior": settings.function_prior,
        "Parameter prior": settings.parameter_prior,
        "Exact constants": "tried" if settings.snap else "not tried",
        "Seed": str(settings.seed),
        "SHA-256 of the data": data["sha256"],
        "Software": ", ".join(f"{name} {number}" for name, number in origin["versions"].items()),
    }
    return {name: text for name, text in shown.items() if text}
