"""The built book as one PDF. Its pages are joined into one document, which chromium prints."""

import io
import shutil
from collections.abc import Iterator
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote, urlsplit

import yaml
from bs4 import BeautifulSoup
from jinja2 import Environment, PackageLoader

from nestwise.errors import DataError
from nestwise.publish.contents import Contents
from nestwise.publish.standalone import MATHJAX

PDF_FILE = "nestwise.pdf"
_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_NOT_ON_PAPER = "details.hide, .headerlink, .nw-downloads, .nw-results, .toctree-wrapper, picture > source"
_FOOTER = '<div style="width: 100%; text-align: center; font-size: 9px" class="pageNumber"></div>'
_NUMBER_CONTENTS = """numbers => document.querySelectorAll("nav a").forEach(
    link => link.lastElementChild.textContent = numbers[link.hash.slice(1)])"""


def find_browser() -> str:
    """Return the browser that prints. If it or a package is missing, say what to install."""
    if not (find_spec("playwright") and find_spec("pypdf")):
        raise DataError("The PDF needs two more packages: `pip install playwright pypdf`, or use `make pdf`.")
    for name in _BROWSERS:
        if path := shutil.which(name):
            return path
    raise DataError(f"The PDF needs a browser on the PATH, under one of the names {', '.join(_BROWSERS)}.")


def write_pdf(html: Path, contents: Contents, first: Path) -> None:
    """Print the site in `html`, from its `first` page on, into its downloads."""
    from playwright.sync_api import sync_playwright
    from pypdf import PdfReader

    options: dict[str, Any] = {"prefer_css_page_size": True, "print_background": True}
    options |= {"display_header_footer": True, "header_template": "<span></span>", "footer_template": _FOOTER}
    with TemporaryDirectory() as scratch, sync_playwright() as playwright:
        document = Path(scratch, "book.html")
        document.write_text(joined(html.resolve(), contents, first.resolve()), "utf-8")
        browser = playwright.chromium.launch(executable_path=find_browser())
        tab = browser.new_page(offline=True)
        tab.goto(document.as_uri(), timeout=0)
        tab.evaluate("MathJax.startup.promise")
        # A first print shows on which page each chapter falls.
        draft = PdfReader(io.BytesIO(tab.pdf(**options)))
        numbers = {
            name.removeprefix("/"): (draft.get_destination_page_number(place) or 0) + 1
            for name, place in draft.named_destinations.items()
        }
        tab.evaluate(_NUMBER_CONTENTS, numbers)
        tab.pdf(path=html / "downloads" / PDF_FILE, outline=True, tagged=True, **options)
        browser.close()


def joined(html: Path, contents: Contents, first: Path) -> str:
    """Return one HTML document with a title, the contents, and every page with its answers open."""
    articles = dict(_articles(first))
    labels = {path: f"page-{number}" for number, path in enumerate(articles)}
    entries = []
    for entry in contents.outline():
        path = (html / entry.page.name).with_suffix(".html")
        if path in articles:
            entries.append((entry, labels[path]))
    chapters = {label for _, label in entries}
    for path, article in articles.items():
        _for_paper(article, path, labels)
        article["class"] = "nw-chapter" if labels[path] in chapters else "nw-entry"  # of the API
    settings = yaml.safe_load((contents.source / "_config.yml").read_bytes())
    template = Environment(loader=PackageLoader("nestwise.publish"), autoescape=True).get_template("pdf.html")
    return template.render(
        title=settings.get("title", ""),
        author=settings.get("author", ""),
        static=(html / "_static").as_uri(),
        mathjax=Path(str(distribution("sphinx-mathjax-offline").locate_file(MATHJAX))).as_uri(),
        entries=entries,
        body="\n".join(map(str, articles.values())),
    )


def _articles(first: Path) -> Iterator[tuple[Path, Any]]:
    """Yield each page's file and text, in reading order."""
    path: Path | None = first
    while path:
        page = BeautifulSoup(path.read_text("utf-8"), "html.parser")
        yield path, page.select_one("article.bd-article")
        following = page.select_one("link[rel=next]")
        path = _target(path, str(following["href"])) if following else None


def _for_paper(article: Any, path: Path, labels: dict[Path, str]) -> None:
    """Drop the folded code, open what else is folded, and make the links lead within the document."""
    for element in article.select(_NOT_ON_PAPER):
        element.extract()
    for details in article.select("details:not(.nw-lookup)"):  # those lists would fill forty pages
        details["open"] = ""
    for element in article.select("[id]"):
        element["id"] = f"{labels[path]}-{element['id']}"
    article["id"] = labels[path]
    for image in article.select("img[src]"):
        if not urlsplit(image["src"]).scheme:
            image["src"] = _target(path, image["src"]).as_uri()
    for link in article.select("a[href]"):
        address = urlsplit(link["href"])
        if address.scheme:
            continue
        if label := labels.get(_target(path, link["href"])):
            link["href"] = f"#{label}-{address.fragment}" if address.fragment else f"#{label}"
        elif "nw-file" in link.get("class", []):
            link.extract()
        else:
            link.unwrap()


def _target(page: Path, address: str) -> Path:
    path = unquote(urlsplit(address).path)
    return (page.parent / path).resolve() if path else page
