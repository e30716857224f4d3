"""Results as tables: for a terminal, a notebook, a spreadsheet, a program and a paper."""

import csv
import io
import json
import math
from collections.abc import Iterable
from html import escape
from typing import Any, NamedTuple

from bayes_esr.display.digits import shown_parameters, significant
from bayes_esr.results.function import FIELDS, FittedFunction
from bayes_esr.results.table import FunctionTable
from bayes_esr.scoring.audit import Goodness


class Row(NamedTuple):
    """A model as people read it."""

    rank: str
    formula: str
    complexity: str
    score: str
    probability: str
    neg_log_likelihood: str
    remark: str
    parameters: str

    @classmethod
    def of(cls, model: FittedFunction) -> "Row":
        return cls(
            "" if model.rank is None else str(model.rank),
            model.formula,
            str(model.complexity),
            _nats(model.score),
            "" if model.probability is None else _probability(model.probability),
            _nats(model.neg_log_likelihood),
            _remark(model),
            ", ".join(
                f"{name} = {value} ± {error}"
                for name, (value, error) in shown_parameters(model).items()
                if model.status != "undefined"
            ),
        )


HEADINGS = Row("rank", "formula", "size", "score", "prob.", "-log L", "remark", "parameters")
_WORDS = ("formula", "remark", "parameters")  # set flush left, and the numbers flush right


def _nats(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 1e9 else significant(value, 4)


def _probability(value: float) -> str:
    return f"{value:.3f}" if value >= 1e-3 else significant(value, 1) if value < 1e-4 else f"{value:.4f}"


def _remark(model: FittedFunction) -> str:
    origin = {"evolved": "evolved (not exhaustive)", "snapped": "snapped"}.get(model.origin)
    return ", ".join(
        filter(
            None,
            [
                None if model.status == "ok" else model.status,
                "" if model.candidate.converged else "not converged",
                origin,
            ],
        )
    )


def columns(models: Iterable[FittedFunction]) -> dict[str, list[str]]:
    """Return the cells of each column by field, its heading first. Columns with nothing to show are left out."""
    cells = zip(HEADINGS, *map(Row.of, models))
    return {name: list(column) for name, column in zip(Row._fields, cells) if any(column[1:]) or name == "formula"}


def cautions(model: FittedFunction, goodness: Goodness) -> list[str]:
    """Return the reasons not to trust one fit, as sentences."""
    lines, formula = [], _printable(model.formula)
    if not model.candidate.converged:
        lines.append(f"The fit of {formula} did not converge, so its parameters and errors may be wrong.")
    if goodness.is_bad:
        lines.append(
            f"{formula} fits badly, or the errors are too small: chi-squared is {goodness.chi_squared:.5g} on "
            f"{goodness.degrees_of_freedom} degrees of freedom."
        )
    if model.status == "undefined" and math.isfinite(model.neg_log_likelihood) and goodness.degrees_of_freedom < 0:
        lines.append(f"{formula} has no score: its parameters leave no degree of freedom from which to fit the noise.")
    return lines


def notes(results: FunctionTable) -> list[str]:
    """Return the counts by status, the winner's goodness of fit, and any reason not to trust the ranking."""
    best, goodness, limit = results.best, results.goodness, results.settings.max_complexity
    counts = ", ".join(f"{count:,} {status}" for status, count in results.status_counts().items())
    lines = [f"{len(results):,} functions: {counts}."]
    if best.plainest is not best:
        plain = Row.of(best.plainest)
        values = f", with {plain.parameters}" if plain.parameters else ""
        lines.append(f"The best function is more plainly written {plain.formula}{values} (score {plain.score}).")
    if goodness.p_value is not None:
        fit = f"Best: chi-squared {goodness.chi_squared:.4g} on {goodness.degrees_of_freedom} degrees of freedom"
        warning = " Even the best function fits badly, or the errors are too small." * goodness.is_bad
        lines.append(f"{fit} (p = {goodness.p_value:.2g}).{warning}")
    if best.nuisance:
        lines.append("Best: " + ", ".join(f"{name} = {value:.6g}" for name, value in best.nuisance.items()) + ".")
    if not best.candidate.converged:
        lines.append("The fit of the best function did not converge.")
    if best.status == "singular":
        lines.append("The data do not fix every parameter of the best function.")
    if any(each.origin == "evolved" for each in results.ranking.leaders):
        lines.append(
            f"The search is exhaustive only up to complexity {limit}. Evolved rows are a sample of what lies "
            "beyond, and probabilities count only the functions found."
        )
    if best.origin != "evolved" and best.complexity >= limit:
        lines.append("The best function lies at the complexity limit: a longer one may be better.")
    return lines


def _title(results: FunctionTable) -> str:
    settings = results.settings
    return (
        f"Ranked by {settings.criterion} with the {settings.function_prior} prior, up to complexity "
        f"{settings.max_complexity}. Scores are in nats; lower is better."
    )


def leading(results: FunctionTable, top: int) -> list[FittedFunction]:
    """Return the first `top` rows."""
    if top < 0:
        raise ValueError(f"top must not be negative, got {top}.")
    return results[:top]


def text_table(models: Iterable[FittedFunction]) -> str:
    """Return the table in aligned columns, with no line break at the end."""
    aligned = []
    for name, column in columns(models).items():
        cells = [_printable(cell) for cell in column]
        width = max(map(len, cells))
        aligned.append([cell.ljust(width) if name in _WORDS else cell.rjust(width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*aligned))


def _printable(text: str) -> str:
    """Spell out line breaks and control characters, so that a terminal does not obey them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def text_summary(results: FunctionTable, top: int = 10) -> str:
    """Return the leading rows, with the notes below."""
    return "\n".join([text_table(leading(results, top)), "", *map(_printable, [_title(results), *notes(results)])])


def html_summary(results: FunctionTable, top: int = 10) -> str:
    """Return the leading rows and the notes, in a notebook's own style."""

    def cell(name: str, text: str, heading: bool) -> str:
        tag = "th" if heading else "td"
        content = f"<code>{escape(text)}</code>" if name == "formula" and not heading else escape(text)
        return f'<{tag} style="text-align:{"left" if name in _WORDS else "right"}">{content}</{tag}>'

    table = columns(leading(results, top))
    head, *body = (
        "<tr>" + "".join(cell(name, text, number == 0) for name, text in zip(table, row)) + "</tr>"
        for number, row in enumerate(zip(*table.values()))
    )
    below = "<br>".join(map(escape, [_title(results), *notes(results)]))
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'  # or dollar signs in a name would be typeset
        f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table><p><small>{below}</small></p></div>"
    )


def _strict(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, by null."""
    if isinstance(value, dict):
        return {name: _strict(each) for name, each in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def json_table(models: Iterable[FittedFunction]) -> str:
    """Return a list of rows with `Model`'s field names and every digit. A number that is not finite is null."""
    return json.dumps([_strict(model.to_dict()) for model in models], indent=2, allow_nan=False)


def csv_table(models: Iterable[FittedFunction]) -> str:
    """Return a column for each of `Model`'s fields, with every digit and no line break at the end. Dicts are JSON."""
    file = io.StringIO()
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    file.write(",".join(FIELDS) + "\n")
    for model in models:
        row = model.to_dict()
        # A spreadsheet would compute a cell that starts with a sign. In brackets it is text, and the same formula.
        row["formula"] = f"({model.formula})" if model.formula.startswith("-") else model.formula
        writer.writerow(json.dumps(_strict(value)) if isinstance(value, dict) else value for value in row.values())
    return file.getvalue().removesuffix("\n")


def latex_table(results: FunctionTable, top: int = 10) -> str:
    """Return a ``tabular`` that needs only the amsmath package."""
    import sympy

    from bayes_esr.expressions.symbolic import to_latex

    def row(model: FittedFunction) -> list[str]:
        shown = Row.of(model)
        parameters = [
            rf"${to_latex(sympy.Symbol(name))} = {_latex_number(value)} \pm {_latex_number(error)}$"
            for name, (value, error) in shown_parameters(model).items()
            if model.status != "undefined"
        ]
        costs = map(_nats, (model.neg_log_likelihood, model.function_cost, model.parameter_cost, model.score))
        numbers = [f"${_latex_number(text)}$" for text in (shown.complexity, *costs, shown.probability)]
        mark = r"$^\dagger$" * (model.origin == "evolved")
        return [shown.rank + mark, f"${model.to_latex()}$", ", ".join(parameters), *numbers]

    models = leading(results, top)
    headings = ["Rank", "Function", "Parameters", "Complexity", r"$-\log L$", "Function cost", "Parameter cost"]
    head, *body = (" & ".join(cells) + r" \\" for cells in [[*headings, "Score", "Probability"], *map(row, models)])
    lines = [r"\begin{tabular}{rllrrrrrr}", r"\hline", head, r"\hline", *body, r"\hline"]
    if any(model.origin == "evolved" for model in models):
        lines.append(r"\multicolumn{9}{l}{$^\dagger$Evolved: found by a search that is not exhaustive.} \\")
    return "\n".join([*lines, r"\end{tabular}"])


def _latex_number(text: str) -> str:
    mantissa, _, exponent = text.partition("e")
    if exponent:
        return rf"{mantissa} \times 10^{{{exponent}}}"
    return text.replace("inf", r"\infty").replace("nan", r"\text{--}")
