"""Where results go: standard output and the files that the user named."""

import csv
import io
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayes_esr.cli.options import Format

if TYPE_CHECKING:
    import pandas as pd

    from bayes_esr.interface import Model, Results

_ROWS = {".csv": Format.csv, ".json": Format.json, ".txt": Format.table, ".tex": Format.latex}
_WHOLE = (".esr", ".npz", ".zip")


class Destinations:
    """The output options. `output` takes the rows or the whole result, as its name says."""

    def __init__(
        self,
        style: Format | None,
        top: int = 10,
        output: Path | None = None,
        save: Path | None = None,
        report: Path | None = None,
        quiet: bool = False,
    ) -> None:
        self.style, self.top, self.quiet = style or Format.table, top or sys.maxsize, quiet
        self.output, self.save, self.report = output, save, report
        suffix = output.suffix.lower() if output else ""
        if suffix in (".html", ".htm", ".xlsx", ".tsv", ".pdf"):
            raise ValueError(f"--output writes .esr, .csv, .json, .txt or .tex, not {suffix}. For a page use --report.")
        self.output_style = None if suffix in _WHOLE else _ROWS.get(suffix, style)

    def check(self, inputs: Sequence[Path], checkpoint: Path | None = None) -> None:
        """Refuses now whatever would fail, or destroy a file, once the work is done."""
        taken = {path.resolve(): "an input" for path in inputs}
        named = {"--output": self.output, "--save": self.save, "--report": self.report, "--checkpoint": checkpoint}
        for option, path in named.items():
            if path is None:
                continue
            if taken.setdefault(path.resolve(), f"also given to {option}") != f"also given to {option}":
                raise ValueError(f"{option} {path} is {taken[path.resolve()]}. Choose another name.")
            if not path.parent.is_dir():
                raise ValueError(f"{option} {path}: the folder {path.parent} does not exist.")
            if path.exists() and not path.is_file():
                raise ValueError(f"{option} {path} is a folder or a device. Name a file.")
            if not os.access(path.parent, os.W_OK | os.X_OK) or (path.exists() and not os.access(path, os.W_OK)):
                raise ValueError(f"{option} {path} cannot be written: permission denied.")

    def remark(self, text: str) -> None:
        if not self.quiet:
            print(text, file=sys.stderr)

    def print_estimate(self, estimate: Any) -> None:
        styles = {
            Format.json: json.dumps({"functions": estimate.functions, "seconds": estimate.seconds}),
            Format.csv: f"functions,seconds\n{estimate.functions},{estimate.seconds}",
        }
        print(styles.get(self.style, estimate))

    def keep(self, results: "Results") -> None:
        """Writes the files that are quick to write, so that a later stage cannot lose the search."""
        for path in filter(None, [self.save, None if self.output_style else self.output]):
            results.save(path)
        if self.output and self.output_style:
            _write(self.output, self._summary(results, self.output_style))

    def deliver(self, results: "Results", verify: int = 0, seed: int = 0) -> None:
        from bayes_esr.display.tables import notes

        checks = None
        try:
            self.keep(results)
            if verify:
                self.remark(f"Nested sampling of the leading {verify} functions.")
                checks = results.verify(top=verify, seed=seed, progress=not self.quiet)
                if self.output and self.output_style:
                    _write(self.output, self._summary(results, self.output_style, checks))
        finally:  # the ranking survives a full disk, or Ctrl-C in the sampler
            print(self._summary(results, self.style, checks), flush=True)
        if self.style != Format.table:
            self.remark("\n".join(notes(results)))
        self.write_report(results)

    def write_report(self, results: "Results") -> None:
        if self.report:
            results.report(self.report)

    def require_rows(self) -> None:
        if self.output and self.output.suffix.lower() in _WHOLE:
            raise ValueError("Single rows are not a whole result. Give --output a .csv, .json, .txt or .tex file.")

    def deliver_rows(self, models: Sequence["Model"]) -> None:
        print(_rows(models, self.style))
        if self.output:
            _write(self.output, _rows(models, self.output_style or Format.table))

    def _summary(self, results: "Results", style: Format, checks: "pd.DataFrame | None" = None) -> str:
        from bayes_esr.display import tables

        top = self.top if checks is None else max(self.top, len(checks))
        if style == Format.table:
            text = tables.text_summary(results, top)
        else:
            text = tables.latex_table(results, top) if style == Format.latex else _rows(results[:top], style)
        return text if checks is None else _with_checks(text, style, checks)


def _rows(models: Sequence["Model"], style: Format) -> str:
    from bayes_esr.display import tables

    if style == Format.latex:
        return "\n".join(f"${model.to_latex(values=True)}$" for model in models)
    if style != Format.table:
        return tables.csv_table(models) if style == Format.csv else tables.json_table(models)
    nuisances = [
        f"Fitted with {model.formula}: " + ", ".join(f"{name} = {value:.6g}" for name, value in model.nuisance.items())
        for model in models
        if model.nuisance
    ]
    return "\n".join([tables.text_table(models), *nuisances])


def _with_checks(text: str, style: Format, checks: "pd.DataFrame") -> str:
    """Adds the verification of the leading rows: as a second table for people, or as one more field."""
    if style in (Format.table, Format.latex):
        lines = checks.to_string(index=False, float_format="{:.2f}".format).splitlines()
        return "\n".join([text, "", *(("% " if style == Format.latex else "") + line for line in lines)])
    records = checks.drop(columns=["rank", "formula"], errors="ignore").to_json(orient="records", double_precision=15)
    each = iter(json.loads(records))
    if style == Format.json:
        return json.dumps([row | {"verification": next(each, None)} for row in json.loads(text)], indent=2)
    head, *rows = csv.reader(io.StringIO(text))
    file = io.StringIO()
    table = [[*head, "verification"], *([*row, json.dumps(next(each, {}))] for row in rows)]
    csv.writer(file, lineterminator="\n").writerows(table)
    return file.getvalue().removesuffix("\n")


def _write(path: Path, text: str) -> None:
    from bayes_esr.cache import replacing

    with replacing(path) as file:
        file.write(f"{text}\n".encode())
