"""Links between pages, in a book that leaves some out or mixes an edition's files with installed ones."""

import posixpath
import re
from collections.abc import Callable, Collection

from nestwise.publish import listings
from nestwise.publish.contents import Contents, Page
from nestwise.publish.markdown import parser
from nestwise.publish.notebooks import read_prose
from nestwise.publish.sources import installed_file, is_edition

_TO_PAGE = re.compile(
    r"\[(?P<words>[^\[\]]*)\]\((?P<path>[^()\s#:]+\.(?:ipynb|md))(?:#(?P<anchor>[^()\s]*))?\)"
)
_TO_LISTING = (  # MyST has two ways to link to a label
    re.compile(r"\[(?P<words>[^\[\]]*)\]\(#(?P<label>likelihood-[\w-]+)\)"),
    re.compile(r"\{ref\}`(?P<words>[^`<]*) <(?P<label>likelihood-[\w-]+)>`"),
)


def unlinked(markdown: str, missing: Callable[[str], bool]) -> str:
    """Keep only the words of each link to a page whose relative path is `missing`."""
    return _TO_PAGE.sub(lambda link: link["words"] if missing(link["path"]) else link[0], markdown)


def target_name(page_name: str, path: str) -> str:
    """Return the name in the book of the file to which a link's `path` leads from a page."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(page_name), path)).removeprefix("/")


class Links:
    """Mends the links that nobody got wrong, for a book of the `shown` pages.

    These are the links to a page that is left out, and those that an upgrade has broken. A misspelt link
    stays as it is, and fails the build.
    """

    def __init__(self, contents: Contents, shown: Collection[Page]) -> None:
        self._contents, self._shown = contents, {page.name: page for page in shown}
        self._in_edition = is_edition(contents.source)
        self._anchors: dict[str, set[str]] = {}
        has_listings = any(
            f"/{listings.FILE}\n" in read_prose(page.file) for page in shown if not page.is_notebook
        )
        self._labels = listings.labels() if has_listings else set()

    def mended(self, markdown: str, page: Page) -> str:
        markdown = _TO_PAGE.sub(lambda link: self._to_page(link, page), markdown)
        if self._in_edition:
            for pattern in _TO_LISTING:
                markdown = pattern.sub(self._to_listing, markdown)
        return markdown

    def _to_page(self, link: re.Match[str], page: Page) -> str:
        name = target_name(page.name, link["path"])
        target = self._shown.get(name)
        if target is None:
            left_out = name in self._contents.pages or installed_file(name)
            return link["words"] if left_out else link[0]
        # One of the two files is the edition's and one is installed, so they may be of different versions.
        if link["anchor"] and target.own != page.own and link["anchor"] not in self._anchors_of(target):
            return f"[{link['words']}]({link['path']})"
        return link[0]

    def _to_listing(self, link: re.Match[str]) -> str:
        """The listings follow the installed library's folders, which an edition's page cannot know."""
        return link[0] if link["label"] in self._labels else link["words"]

    def _anchors_of(self, page: Page) -> set[str]:
        if page.name not in self._anchors:
            headings = [
                token for token in parser().parse(read_prose(page.file)) if token.type == "heading_open"
            ]
            self._anchors[page.name] = {str(heading.attrGet("id")) for heading in headings}
        return self._anchors[page.name]
