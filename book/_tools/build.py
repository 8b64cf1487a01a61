"""Build the site under ``_build/html``, with warnings as errors.

    python -m book._tools.build       # from the committed notebooks
    python -m book._tools.build 6     # after executing chapter 6 afresh

It works on a copy of the sources, so the checkout stays as it is.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from book._tools.execute import ROOT, execute, find, text_of

BUILD = ROOT / "_build"


def build(fresh: list[Path]) -> None:
    """Copy the sources, execute the given chapters into the copy, and build it."""
    sources = BUILD / "sources"
    # Sphinx skips unchanged pages, so a failed build would pass the next time.
    for stale in (sources, BUILD / "html", BUILD / ".doctrees"):
        shutil.rmtree(stale, ignore_errors=True)
    shutil.copytree(ROOT / "book", sources / "book")
    for name in ("_config.yml", "_toc.yml"):
        shutil.copy(ROOT / name, sources)

    for chapter in fresh:
        print(
            f"Executing {chapter.relative_to(ROOT)}. This takes a few minutes.",
            flush=True,
        )
        output = sources / chapter.relative_to(ROOT).with_suffix(".ipynb")
        notebook = execute(chapter, output)
        print(
            text_of(notebook, "headline"),
            text_of(notebook, "nbval-check-output"),
            sep="\n",
            flush=True,
        )

    command = [
        sys.executable,
        "-c",
        "from jupyter_book.cli.main import main; main()",
    ]
    command += [
        "build",
        str(sources),
        "--path-output",
        str(ROOT),
        "-W",
        "--keep-going",
        "-q",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise SystemExit(result.stdout + result.stderr)
    print(f"The book is at {(BUILD / 'html/index.html').as_uri()}")


if __name__ == "__main__":
    build([find(name) for name in sys.argv[1:]])
