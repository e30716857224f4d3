"""Reads back the rows that `--output` wrote."""

import csv
import io
import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from bayes_esr.cli.options import Format

_FOR_PEOPLE = ("rank", "formula", "complexity", "score", "probability", "neg_log_likelihood", "status", "parameters")


def holds_rows(path: Path) -> bool:
    """Whether the file starts as one of our tables does. Anything else is for `load` to open or refuse."""
    with path.open("rb") as file:
        words = file.read(200).replace(b",", b" ").split()
    return b"formula" in words[:2] or b'"rank":' in words[:3] or b"".join(words).startswith((b"\\begin{tab", b"$"))


def render_rows(path: Path, style: Format, top: int) -> str:
    from bayes_esr.display import tables

    text = path.read_text(encoding="utf-8-sig").rstrip()
    if not text.startswith(("[", "rank,")):
        if style in (Format.csv, Format.json):
            raise ValueError(f"{path} is laid out for people, and cannot be converted. Use search --save FILE.")
        return text
    if style == Format.latex:
        raise ValueError(f"{path} holds only rows, and LaTeX needs the whole result. Use search --save FILE.")
    try:
        rows = (json.loads(text) if text[0] == "[" else list(map(_typed, csv.DictReader(io.StringIO(text)))))[:top]
        if style == Format.table:
            return _for_people(rows)
        models: Any = [SimpleNamespace(formula=row["formula"], to_dict=_fields(row).copy) for row in rows]
        return tables.csv_table(models) if style == Format.csv else json.dumps(rows, indent=2)
    except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is damaged, or was not written by --output: {error!r}.") from error


def _fields(row: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name != "verification"}


def _typed(row: dict[str, str]) -> dict[str, Any]:
    spelled = {"": "null", "nan": "null", "inf": "null", "True": "true", "False": "false"}
    words = ("formula", "status", "origin")
    return {name: cell if name in words else json.loads(spelled.get(cell, cell)) for name, cell in row.items()}


def _for_people(rows: list[dict[str, Any]]) -> str:
    import pandas as pd

    table = pd.DataFrame([{name: row[name] for name in _FOR_PEOPLE} for row in rows])
    table["parameters"] = [", ".join(f"{name} = {value}" for name, value in each.items()) for each in table.parameters]
    return table.dropna(axis="columns", how="all").to_string(index=False)
