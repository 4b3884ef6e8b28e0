"""The errors and warnings that users meet."""

import sys
import warnings
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any

_PACKAGE = str(Path(__file__).parent)


class DataError(ValueError):
    """The data, a formula or an option cannot be used as given. The message names the cause."""


class UsageError(DataError):
    """A slip in the call, such as a misspelt column or option, that no other sample would cure."""


class NotApplicable(UsageError, AttributeError):
    """This kind of fit has no such result, and the message says why. ``hasattr`` gives False for it."""


class SurveyError(DataError):
    """A survey's design is wrong as given. Step one stops at it, and does not just leave the unit out."""


class FitError(RuntimeError):
    """The optimiser did not reach a maximum, so there is no result to return."""


class BuildError(RuntimeError):
    """A notebook or the book could not be made. The message says where it stopped."""


class NestwiseWarning(UserWarning):
    """Something to know about a result. The result's summary says it too."""


class BoundaryWarning(NestwiseWarning):
    """The maximum lies on the boundary: a variance at zero, or a correlation at 1 or -1."""


def caution(note: str, kind: type[NestwiseWarning] = NestwiseWarning) -> tuple[str, ...]:
    """Warn, at the user's own line, and return the `note` for the result."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(note, kind, stacklevel=level)
    return (note,)


def suggestion(name: object, known: Collection[Any]) -> str:
    """Return `` Did you mean ...?`` for the nearest known name, or nothing if none is near."""
    folded = {str(other).casefold(): other for other in known}
    close = get_close_matches(str(name).casefold(), folded, n=1)
    return f" Did you mean {folded[close[0]]!r}?" if close else ""


def listing(values: Collection[Any], most: int = 8) -> str:
    """Quote the first few values for a message, and count the others."""
    shown = ", ".join(repr(v.item() if hasattr(v, "item") else v) for v in list(values)[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def choose(name: str, value: Any, options: Collection[Any]) -> None:
    """Refuse a value of the option `name` that is not one of `options`."""
    if value not in list(options):
        raise UsageError(
            f"{name} must be one of {listing(options, most=40)}, not {value!r}.{suggestion(value, options)}"
        )
