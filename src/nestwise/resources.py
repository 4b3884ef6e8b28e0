"""Where the book's sources and the shipped data are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries them inside the package; a checkout has them at its root.
_ROOT = _PACKAGE / "_compendium" if (_PACKAGE / "_compendium").is_dir() else _PACKAGE.parents[1]


def resource(relative: str = "") -> Path:
    """Return a file or folder of the compendium, such as ``notebooks`` or ``data/examples``."""
    return _ROOT / relative
