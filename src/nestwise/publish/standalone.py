"""An executed notebook as one HTML file that needs no network."""

from base64 import b64encode
from functools import partial
from html import escape
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import unquote

from jinja2 import Environment, PackageLoader
from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from nbformat import NotebookNode
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from nestwise.publish.exercises import folded
from nestwise.publish.figures import picture
from nestwise.publish.markdown import MATH, parser
from nestwise.publish.notebooks import prose, read_prose, tagged, title
from nestwise.publish.sources import locate
from nestwise.resources import resource

MATHJAX = "sphinx-mathjax-offline/static/mathjax/tex-svg-full.js"  # SVG output needs no font files
_CODE = HtmlFormatter(style="friendly", nobackground=True)
_DARK_CODE = HtmlFormatter(style="github-dark", nobackground=True)


def render(notebook: NotebookNode, folder: Path, out: Path) -> str:
    """Return the page, for `out`, of a notebook from `folder`. Code tagged ``hide-input`` is left out."""
    markdown = parser()
    named: list[str] = []
    markdown.core.ruler.push("book", partial(_point_to_book, folder=folder, out=out, named=named))
    body = "\n".join(_cell(cell, markdown) for cell in folded(notebook).cells)
    if named:
        body += '<p class="nw-colophon">The command <code>nestwise build</code> makes the book.</p>'
    mathjax = Path(str(distribution("sphinx-mathjax-offline").locate_file(MATHJAX)))
    template = Environment(loader=PackageLoader("nestwise.publish"), autoescape=True).get_template(
        "page.html"
    )
    return template.render(
        title=title(prose(notebook)) or "nestwise",
        body=body,
        style=resource("book/_static/content.css").read_text("utf-8"),
        code=_CODE.get_style_defs('html:not([data-theme="dark"]) .highlight')
        + _DARK_CODE.get_style_defs('[data-theme="dark"] .highlight'),
        mathjax=mathjax.read_text("utf-8") if MATH in body else "",
    )


def _point_to_book(state: StateCore, folder: Path, out: Path, named: list[str]) -> None:
    """Follow each link to a page of the book with that page's title, which joins `named`.

    The link itself stays only if `out` holds the book.
    """
    for block in state.tokens:
        if not block.children:
            continue
        tokens, heading = [], ""
        for token in block.children:
            tokens.append(token)
            if token.type == "link_open":
                heading = _redirect(token, folder.resolve(), out)
            elif token.type == "link_close" and heading:
                tokens.append(Token("text", "", 0, content=f" (in the book: “{heading}”)"))
                named.append(heading)
        block.children = tokens


def _redirect(link: Token, folder: Path, out: Path) -> str:
    """Point a link to a file at its built page, or at nothing. Return the title if it is a page's."""
    href = str(link.attrs["href"])
    if href.startswith(("http:", "https:", "mailto:", "#")):
        return ""
    del link.attrs["href"]
    address, hash_sign, anchor = href.partition("#")
    book, target = folder.parent, (folder / unquote(address)).resolve()
    if not target.is_relative_to(book) or target.suffix not in (".md", ".ipynb"):
        return ""
    name = target.relative_to(book)
    file = locate(book, name.as_posix())
    if file is None:
        return ""
    built = "html" / name.with_suffix(".html")
    if (out / built).is_file():
        link.attrs["href"] = f"{built.as_posix()}{hash_sign}{anchor}"
    return title(read_prose(file))


def _cell(cell: NotebookNode, markdown: MarkdownIt) -> str:
    if cell.cell_type == "raw" or tagged(cell, "remove-cell"):
        return ""
    if cell.cell_type == "markdown":
        return markdown.render(cell.source)
    hidden = tagged(cell, "hide-input") or tagged(cell, "remove-input") or not cell.source.strip()
    code = "" if hidden else highlight(cell.source, PythonLexer(), _CODE)
    outputs = [] if tagged(cell, "remove-output") else cell.outputs
    return code + "\n".join(_output(output, markdown) for output in outputs)


def _output(output: NotebookNode, markdown: MarkdownIt) -> str:
    data = output.get("data", {"text/plain": output.get("text", "")})
    if "text/html" in data:
        return f'<div class="text_html">{data["text/html"]}</div>'
    if "image/png" in data:
        return picture(output, lambda _, image: f"data:image/png;base64,{image}")
    for kind in ("image/jpeg", "image/svg+xml"):
        if kind in data:
            encoded = b64encode(data[kind].encode()).decode() if kind == "image/svg+xml" else data[kind]
            shown = output.metadata.get(kind, {})
            width = f' width="{int(shown["width"])}"' if "width" in shown else ""
            alt = escape(shown.get("alt", ""))
            return f'<img class="nw-figure" src="data:{kind};base64,{encoded.strip()}" alt="{alt}"{width}>'
    if "text/markdown" in data:
        return markdown.render(data["text/markdown"])
    return f'<pre class="output">{escape(data.get("text/plain", ""))}</pre>'
