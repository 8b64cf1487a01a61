"""A deck for one part, of its chapters' questions, formulas, figures and summaries."""

import base64
import re
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

import jinja2
from nbconvert.filters import markdown2html
from nbformat import NotebookNode

Slide = tuple[str, str]  # its title and its body, in HTML


def deck(caption: str, notebooks: Sequence[NotebookNode]) -> str:
    """Return one HTML file. Only its formulas need a network, to be typeset."""
    template = Path(__file__).with_name("slides.html.jinja").read_text("utf-8")
    chapters = [list(chapter_slides(notebook)) for notebook in notebooks]
    return jinja2.Template(template).render(caption=escape(caption), chapters=chapters)


def chapter_slides(notebook: NotebookNode) -> Iterator[Slide]:
    """Yield a chapter's slides in order. The first has its title and question."""
    opening = notebook.cells[0].source.split("\n\n")
    heading = opening[0].removeprefix("# ")
    yield _html(heading, inline=True), _html(opening[1])
    for cell in notebook.cells[1:]:
        if cell.cell_type == "code":
            yield from ((_html(heading, True), body) for body in _figures(cell))
            continue
        for text in re.split(r"^(?=#{2,3} )", cell.source, flags=re.MULTILINE):
            if text.startswith("##"):
                line, _, text = text.partition("\n")
                heading = line.lstrip("# ")
            if heading == "Exercises":
                return
            yield from ((_html(heading, True), body) for body in _points(heading, text))


def _figures(cell: NotebookNode) -> Iterator[str]:
    for output in cell.outputs:
        if image := output.get("data", {}).get("image/png"):
            yield _figure("png", image, cell.metadata.mystnb.image.alt)
        elif drawing := output.get("data", {}).get("image/svg+xml"):
            image = base64.b64encode(drawing.encode()).decode()
            yield _figure("svg+xml", image, cell.metadata.mystnb.image.alt)


def _points(heading: str, text: str) -> Iterator[str]:
    if heading == "Summary":
        yield _html(text)
    elif heading == "Check yourself":
        for question, answer in re.findall(
            r"<summary>(.*?)</summary>(.*?)</details>", text, re.DOTALL
        ):
            asked = f"<summary>{_html(question[3:], inline=True)}</summary>"
            yield f"<details>{asked}{_html(answer)}</details>"
    else:
        # A formula comes with the paragraph that leads up to it.
        for lead, formula in re.findall(
            r"((?:[^\n]+\n)+)\n(\$\$.*?\$\$)", text, re.DOTALL
        ):
            yield _html(f"{lead}\n{formula}")


def _figure(kind: str, content: str, caption: str) -> str:
    source = f"data:image/{kind};base64,{content.strip()}"
    text = escape(caption)
    return f'<img src="{source}" alt="{text}"><p class="caption">{text}</p>'


def _html(markdown: str, inline: bool = False) -> str:
    """Convert Markdown, without its links: a deck stands alone."""
    html = markdown2html(re.sub(r"\[([^\]]+)\]\([^)]+\)", r"\1", markdown)).strip()
    return html.removeprefix("<p>").removesuffix("</p>") if inline else html
