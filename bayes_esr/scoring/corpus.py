"""Reads a corpus of formulas: a shipped one, a user's file, or a list."""

import csv
import re
from collections.abc import Iterable, Sequence
from importlib.resources import files
from os import PathLike
from pathlib import Path

from bayes_esr.expressions import OPERATORS, Operator, Tree, parse
from bayes_esr.expressions.operators import is_reserved

SHIPPED = ("physics", "astro", "inflation")
Corpus = str | PathLike[str] | Iterable[str]

_NAME = re.compile(r"`(?P<quoted>[^`]+)`|(?<![\w.])(?P<plain>[^\W\d]\w*)(?P<call>\s*\()?")
_LINE = re.compile(r"(?:(?:`[^`]*`|[^`])*:)?(?:(?P<left>(?:`[^`]*`|[^`=])*)=)?(?P<formula>.*)", re.DOTALL)
_DECLARATION = re.compile(r"[^()]*\((.*)\)\s*")
_USUAL_VARIABLE = re.compile(r"[xyzt]|x\d+")
_MODULE = re.compile(r"\b(?:np|jnp|numpy|math|sympy|sp)\.(?=[A-Za-z])")
_SYNONYMS = {"ln": "log", "power": "pow", "fabs": "abs"}
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "×": "*", "·": "*", "²": "**2", "³": "**3", "π": "pi"})
_FORMULA_COLUMNS = ("formula", "formulas", "equation", "equations", "expression", "expressions")
_NOT_TEXT = "The corpus is not a text file. Save it as plain text or CSV, with one formula a line."


def read_corpus(corpus: Corpus) -> list[tuple[str, Tree]]:
    """Return each entry's text, without its comment, and its tree."""
    if isinstance(corpus, str | PathLike):
        place, lines = f"{corpus}, line", _formula_column(decode_text(_file_bytes(corpus), _NOT_TEXT).splitlines())
    elif isinstance(corpus, Iterable):
        place, lines = "The corpus, formula", list(corpus)
    else:
        raise ValueError(f"corpus must be one of {', '.join(SHIPPED)}, a path or a list of formulas, got {corpus!r}.")
    entries = []
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str):
            raise ValueError(f"{place} {number}: a formula must be text, such as 'a0 + a1*x', got {line!r}.")
        if text := _bare(line):
            try:
                entries.append((text, read_formula(text)[0]))
            except ValueError as error:
                raise ValueError(f"{place} {number}: {error}") from error
    if not entries:
        raise ValueError("The corpus holds no formula. Write one a line, such as a0*sin(a1*x).")
    return entries


def read_formula(
    text: str, variables: Sequence[str] | None = None, operators: Iterable[Operator] | None = None
) -> tuple[Tree, tuple[str, ...]]:
    """Return the tree and variables of ``name: f(u, v) = formula``, where all but the formula is optional.

    Unless `operators` are given, a function that the table lacks, such as arctan, stands for itself.
    """
    parts = _LINE.fullmatch(text)
    assert parts is not None
    formula = _NAME.sub(_usual_name, _MODULE.sub("", parts["formula"]).translate(_TYPOGRAPHY)).strip()
    found = list(_NAME.finditer(formula))
    if variables is None:
        names = [each["quoted"] or each["plain"] for each in found if not each["call"]]
        variables = _variables(list(dict.fromkeys(names)), parts["left"] or "")
    if operators is None:
        # One letter before a bracket is a product that lacks its *, which the parser reports.
        calls = [each for each in found if each["call"] and each["plain"] not in OPERATORS and len(each["plain"]) > 1]
        operators = [Operator(each["plain"], _arity(formula[each.end() :]), _never_evaluated) for each in calls]
    return parse(formula, variables, operators, any_names=True), tuple(variables)


def _variables(names: list[str], left_side: str) -> list[str]:
    """Return the names declared on the left; or else x, y, z, t, x0, x1, ...; or else all but a0, a1, ..."""
    declaration = _DECLARATION.fullmatch(left_side)
    declared = [name.strip(" `") for name in declaration[1].split(",")] if declaration else []
    if set(declared) & set(names):
        return declared
    usual = [name for name in names if _USUAL_VARIABLE.fullmatch(name)]
    return usual or [name for name in names if not is_reserved(name)]


def _usual_name(name: re.Match[str]) -> str:
    """Translate other systems' spellings of the table's functions and of pi, such as ln, Abs and Pi."""
    lower = (name["plain"] or "").lower()
    lower = _SYNONYMS.get(lower, lower) if name["call"] else lower
    known = lower in OPERATORS if name["call"] else lower == "pi"
    return lower + (name["call"] or "") if known else name[0]


def _arity(after_bracket: str) -> int:
    depth = 0
    for character in after_bracket:
        depth += (character == "(") - (character == ")")
        if depth < 0 or (depth == 0 and character == ","):
            return 1 if depth else 2
    return 1


def _never_evaluated(*args: object) -> float:
    """Return 1, since only the shapes of a corpus's trees matter and the parser wants finite constants."""
    return 1.0


def _bare(line: str) -> str:
    """Strip a comment, and the quotes and separators that a spreadsheet or a Python list leaves."""
    return re.sub(r"(?:^|\s)#(?!\d+:).*|#[^:`]*$", "", line).strip().rstrip(",;").strip().strip("\"'")


def _file_bytes(corpus: str | PathLike[str]) -> bytes:
    if corpus in SHIPPED:
        return (files("bayes_esr.corpora") / f"{corpus}.txt").read_bytes()
    try:
        return Path(corpus).expanduser().read_bytes()
    except OSError as error:
        raise ValueError(
            f"corpus must be one of {', '.join(SHIPPED)}, a file, or a list of formulas (even of one). "
            f"Cannot read {str(corpus)!r}: {error.strerror}."
        ) from error


def decode_text(content: bytes, refusal: str) -> str:
    """Return the text of a user's file, with "\\n" between lines. If it is not text, raise ValueError(refusal)."""
    from charset_normalizer import from_bytes

    match = from_bytes(content, threshold=10, cp_isolation=["ascii", "utf_8", "utf_16", "cp1252"]).best()
    if match is None or "\0" in str(match):
        raise ValueError(refusal)
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


def _formula_column(lines: list[str]) -> list[str]:
    """Return the formulas' column, each at its line's number, if the first line with content is a header."""
    start = next((number for number, line in enumerate(lines) if _bare(line)), len(lines))
    for delimiter in ",;\t|":
        rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        header = [cell.strip().lower() for cell in next(rows, [])]
        for column in (header.index(name) for name in _FORMULA_COLUMNS if name in header):
            cells = [row[column] if len(row) > column and not row[0].startswith("#") else "" for row in rows]
            return [""] * (start + 1) + cells
    return lines
