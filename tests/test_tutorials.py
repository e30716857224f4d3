"""The tutorials run, at a tiny size, and so do the manual's examples: pytest -m manual."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = pytest.mark.manual

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "tutorials").glob("*.ipynb"))
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if EXAMPLE.search(page.read_text("utf-8"))
]
# What each tutorial that can read a real file says that it used: without the file, and with it.
SOURCES = {
    "4_expansion_rate": ("Union3", "Pantheon+"),
    "5_radial_acceleration": ("simulated", "SPARC"),
    "8_textbook_formulas": ("simulated", "Bernardi"),
}


def outputs(notebook):
    return [output for cell in notebook.cells if cell.cell_type == "code" for output in cell.outputs]


def printed(notebook, stream):
    return "".join(output.text for output in outputs(notebook) if output.get("name") == stream)


def has_figure(notebook):
    return any("image/png" in output.get("data", {}) for output in outputs(notebook))


@pytest.fixture
def run_small(tmp_path, monkeypatch):
    """Runs a tutorial in an empty folder, and returns what it printed."""
    monkeypatch.setenv("BAYES_ESR_SMALL", "1")
    monkeypatch.delenv("MPLBACKEND")  # so that the kernel draws its figures inline

    def run(name):
        notebook = nbformat.read(ROOT / "tutorials" / f"{name}.ipynb", as_version=4)
        NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
        assert has_figure(notebook)
        return printed(notebook, "stdout")

    return run


@pytest.mark.parametrize("name", [path.stem for path in NOTEBOOKS])
def test_tutorial_runs_on_a_fresh_machine(name, run_small, monkeypatch):
    monkeypatch.delenv("BAYES_ESR_DATA", raising=False)
    text = run_small(name)
    if name in SOURCES:
        assert SOURCES[name][0] in text


@pytest.mark.parametrize("name", SOURCES)
def test_tutorial_runs_on_real_data(name, run_small, data_folder, monkeypatch):
    monkeypatch.setenv("BAYES_ESR_DATA", str(data_folder.resolve()))
    assert SOURCES[name][1] in run_small(name)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_tutorial_is_committed_with_one_clean_run(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert has_figure(notebook)
    assert not printed(notebook, "stderr")
    assert all(output.output_type != "error" for output in outputs(notebook))
    assert path.stat().st_size < 400_000
    assert f"({path.name})" in (path.parent / "README.md").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    """In this process, so that the pages share compiled kernels."""
    import matplotlib.pyplot as plt

    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        above = "\n" * text.count("\n", 0, example.start(1))  # so that a traceback gives the page's own line
        exec(compile(above + example[1], page, "exec"), namespace)
    plt.close("all")
