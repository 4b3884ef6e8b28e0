"""Markdown to HTML, outside Sphinx.

This is the book's parser, so a text reads alike in both. Only what it finds between dollar signs is
marked for MathJax: a user's label in a table never is.
"""

import re
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from mdit_py_plugins.anchors import anchors_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin

MATH = 'class="math '  # HTML that holds this needs MathJax


def parser() -> MarkdownIt:
    markdown = MarkdownIt("commonmark").enable("table").use(footnote_plugin).use(anchors_plugin, max_level=3)
    return markdown.use(dollarmath_plugin, allow_digits=False, double_inline=True, renderer=_math)


def entities(text: str) -> str:
    """Spell `text` on one line with nothing that Markdown or HTML would act on."""
    return re.sub(r"[^\w ,.]|_", lambda match: f"&#{ord(match[0])};", " ".join(text.split()))


def _math(source: str, options: dict[str, Any]) -> str:
    return rf"\[{escape(source)}\]" if options["display_mode"] else rf"\({escape(source)}\)"
