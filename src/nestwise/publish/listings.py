"""The book's listings of the likelihoods, taken from the installed package."""

from importlib.resources import files

FILE = "likelihoods.md"  # the page that includes this file gets the listings as its sections


def reference_listings() -> str:
    """Return a section of MyST for each ``estimators/NAME/reference.py``, labelled ``likelihood-NAME``."""
    sections = []
    for folder, code in _references().items():
        title = "The families" if folder == "families" else f"{folder.replace('_', '-').capitalize()} models"
        sections.append(
            f"({_label(folder)})=\n## {title}\n\n"
            f"`estimators/{folder}`\n\n"
            f"````{{code-block}} python\n:class: nw-listing\n\n{code}````\n"
        )
    return "\n".join(sections)


def labels() -> set[str]:
    return {_label(folder) for folder in _references()}


def _label(folder: str) -> str:
    return f"likelihood-{folder.replace('_', '-')}"


def _references() -> dict[str, str]:
    """Return the code of each ``reference.py``, by the name of its folder."""
    folders = sorted(files("nestwise.estimators").iterdir(), key=lambda folder: folder.name)
    return {
        folder.name: (folder / "reference.py").read_text("utf-8")
        for folder in folders
        if (folder / "reference.py").is_file()
    }
