"""Checks that nbval lacks: it passes an unexecuted notebook, and a saved failure."""

import re
import shutil
import subprocess
import sys

import jupytext
import nbformat
import papermill
import pytest
import yaml

from book._tools.execute import CHAPTERS, ROOT, WITHHELD, execute, find, read, text_of

every_chapter = pytest.mark.parametrize("source", CHAPTERS, ids=lambda path: path.stem)


def committed(source):
    return nbformat.read(source.with_suffix(".ipynb"), 4)


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", [])]


MUST_FAIL = """
try:
    exec({check!r}, dict(globals()))
except Exception:
    pass
else:
    raise AssertionError("The check passes on the blank.")
"""


@every_chapter
def test_it_runs_alone_and_each_check_fails_on_the_blank(source, tmp_path):
    """At smoke size, where it claims nothing. The checks then pass on the solutions."""
    notebook = read(source)
    for blank, check in zip(
        tagged(notebook, "exercise"), tagged(notebook, "check"), strict=True
    ):
        guard = nbformat.v4.new_code_cell(MUST_FAIL.format(check=check.source))
        notebook.cells.insert(notebook.cells.index(blank) + 1, guard)
    jupytext.write(notebook, tmp_path / source.name, fmt="py:percent")
    output = tmp_path / "executed/out.ipynb"
    notebook = execute(tmp_path / source.name, output, {"profile": "smoke"})
    claims = text_of(notebook, "nbval-check-output").splitlines()
    assert claims
    setup = next(c for c in notebook.cells if "import modellens" in c.source)
    assert not [o.text for o in setup.outputs if o.get("name") == "stderr"]
    assert all("(no verdict: profile" in line for line in claims)


@every_chapter
def test_the_notebook_is_its_source_executed(source):
    cells = committed(source).cells
    assert [c.source for c in cells] == [c.source for c in jupytext.read(source).cells]
    assert all(c.execution_count for c in cells if c.cell_type == "code")


@every_chapter
def test_every_claim_is_checked_and_holds(source):
    notebook = committed(source)
    claims = text_of(notebook, "nbval-check-output").splitlines()
    assert (
        len(claims)
        == len(re.findall(r"^claim\(", source.read_text(), re.MULTILINE))
        > 0
    )
    assert all(line.endswith(": holds") for line in claims)


@every_chapter
def test_outputs_are_fit_to_publish(source):
    for cell in committed(source).cells:
        outputs = cell.get("outputs", [])
        assert all(
            o.output_type != "error" and o.get("name") != "stderr" for o in outputs
        )
        if "shows-data" in cell.metadata.get("tags", []):
            assert [output.text for output in outputs] == [WITHHELD]
        if figures := [o for o in outputs if "image/png" in o.get("data", {})]:
            assert len(figures) == 1
            assert cell.metadata.mystnb.image.alt


@pytest.mark.parametrize("source", CHAPTERS[1:], ids=lambda path: path.stem)
def test_a_chapter_has_its_parts(source):
    notebook, text = committed(source), source.read_text()
    counts = {len(tagged(notebook, tag)) for tag in ("exercise", "solution", "check")}
    assert counts in ({2}, {3})
    assert all("hide-cell" in c.metadata.tags for c in tagged(notebook, "solution"))
    assert text.count("<details>") == 3
    assert all(f"## {h}" in text for h in ("Summary", "Exercises", "Further reading"))


def test_the_table_of_contents_lists_every_chapter():
    toc = yaml.safe_load((ROOT / "_toc.yml").read_text())
    listed = [
        toc["root"],
        *(c["file"] for part in toc["parts"] for c in part["chapters"]),
    ]
    assert [ROOT / f"{name}.py" for name in listed[: len(CHAPTERS)]] == CHAPTERS


def test_a_misspelt_parameter_is_an_error_with_plain_papermill(tmp_path):
    with pytest.raises(
        papermill.PapermillExecutionError, match="Unknown parameter 'wieght'"
    ):
        papermill.execute_notebook(
            find("8").with_suffix(".ipynb"),
            tmp_path / "out.ipynb",
            {"profile": "smoke", "wieght": 20},
            progress_bar=False,
        )


def test_breaking_the_consistency_loss_fails_nbval(tmp_path):
    package = shutil.copytree(ROOT / "modellens", tmp_path / "modellens")
    shutil.copy(find("6").with_suffix(".ipynb"), tmp_path)  # it imports from beside it
    module = package / "objectives/consistency.py"
    right, reversed_kl = "(original, mixture(copies))", "(mixture(copies), original)"
    assert right in module.read_text()
    module.write_text(module.read_text().replace(right, reversed_kl))

    command = [
        sys.executable,
        "-m",
        "pytest",
        "-x",
        "--nbval-lax",
        "--nbval-current-env",
    ]
    result = subprocess.run(
        [*command, "06_camel.ipynb"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 1
    assert "Our loss equals the package's" in result.stdout
    assert "0.001]: FAILS" in result.stdout
