"""A notebook's image as HTML, for the book and for the page of ``nestwise run``."""

from collections.abc import Callable
from html import escape

from nbformat import NotebookNode


def picture(output: NotebookNode, address: Callable[[str, str], str]) -> str:
    """Return a PNG output with its alt text and, if `page.figure` made one, its version for a phone.

    `address` takes a suffix for an image's name and the image in base64, and returns where the page finds it.
    """
    shown = output.metadata.get("image/png", {})
    width = int(shown.get("width", 0))
    size = f' width="{width}"' if width else ""
    source, alt = address("", output.data["image/png"].strip()), escape(shown.get("alt", ""))
    html = f'<img class="nw-figure" src="{source}" alt="{alt}"{size}>'
    if "narrow" in shown:
        narrow = address("-narrow", shown["narrow"])
        html = f'<picture><source media="(max-width: 500px)" srcset="{narrow}">{html}</picture>'
    if "summary" in shown:
        html = f"<details><summary>{shown['summary']}</summary>{html}</details>"
    return html
