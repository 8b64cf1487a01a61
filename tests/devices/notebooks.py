"""Running a chapter through papermill on a named device, which may be the stand-in."""

import tempfile
from pathlib import Path

import jupytext
import nbformat

from book._tools.execute import ROOT, execute, text_of
from tests.devices import stand_in

INSTALL = """\
import sys
sys.path.append({root!r})
from tests.devices import stand_in
stand_in.install({like!r})"""


def run(notebook, profile, device, like="cuda"):
    """Return the executed notebook, and the lines of its claims.

    With no real GPU, the stand-in is installed: it also refuses the device "auto".
    """
    if device in (stand_in.NAME, "cpu"):
        install = INSTALL.format(root=str(ROOT), like=like)
        notebook.cells.insert(0, nbformat.v4.new_code_cell(install))
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "chapter.py"), Path(folder, "out/chapter.ipynb")
        jupytext.write(notebook, source, fmt="py:percent")
        notebook = execute(source, output, {"profile": profile, "device": device})
    return notebook, text_of(notebook, "nbval-check-output").splitlines()
