"""Data flows down the layout once: imports point up it, and none goes round in a circle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import bayes_esr

ROOT = Path(bayes_esr.__file__).parent
LAYOUT = ["limits", "machine", "cache", "progress", "expressions", "likelihoods", "backend", "library", "fitting"]
LAYOUT += ["scoring", "constants", "searching", "inference", "results", "io", "display", "interface", "verbs", "astro"]
LAYOUT += ["estimator", "cli"]
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imports(node):
    """Those inside functions too, and those made only for type checking."""
    if isinstance(node, ast.ImportFrom):
        names = (f"{node.module}.{alias.name}" for alias in node.names)
        yield from (name if name in MODULES else node.module for name in names)
    else:
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


GRAPH = {name: set(imports(ast.parse(path.read_text("utf-8")))) & MODULES.keys() for name, path in MODULES.items()}


def test_no_import_goes_round_in_a_circle():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(MODULES)


def test_imports_point_up_the_layout():
    def place(module):
        return LAYOUT.index(module.split(".")[1]) if "." in module else -1

    assert [(user, used) for user in GRAPH for used in GRAPH[user] if place(used) > place(user)] == []
