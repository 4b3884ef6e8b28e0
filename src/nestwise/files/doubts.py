"""What to tell a user about cells that can be read in two ways."""

from dataclasses import dataclass

from nestwise.design.numerals import Doubt, likely_values
from nestwise.design.syntax import quoted

UNCOMPUTED = "#UNCOMPUTED!"  # stands for a workbook's formula that has no stored value


@dataclass(frozen=True)
class Place:
    """Some `count` cells of the `column`: their distinct `texts`, and the `row` of the first."""

    column: str
    row: int
    texts: list[str]
    count: int

    def __str__(self) -> str:
        more = f" (the first of {self.count:,} such cells)" if self.count > 1 else ""
        return f"column {self.column!r}, row {self.row}: {self.texts[0][:60]!r}{more}"


def words_among_numbers(place: Place) -> Doubt:
    """Doubt cells such as ``3+``, ``K`` or ``?``. The advice that loses no row comes first."""
    name = place.column
    message = (
        f"In {place} is not a plain number, but the column holds numbers. If these are categories, write "
        f"C({quoted(name)}). To use numbers, give each word its value, as in "
        f"numbers={ {name: likely_values(place.texts)}!r} for read_table."
    )
    if not any(sign.isdigit() for sign in place.texts[0]):
        message += f" Only if it means missing, pass missing={ {name: place.texts[:1]}!r}."
    return Doubt(message + _or_skip(place))


def signs_of_missing(place: Place) -> Doubt:
    """Doubt cells such as ``?`` or ``#DIV/0!``, which would also make a false group or category."""
    name = place.column
    return Doubt(
        f"In {place} may stand for a missing value. Correct it, or pass missing={ {name: place.texts[:8]}!r} "
        f"to read_table. If it is a label, pass text=[{name!r}].{_or_skip(place)}",
        even_as_label=True,
    )


def unit(place: Place) -> Doubt:
    """Doubt a column in which every number has a per cent or currency sign."""
    name = place.column
    return Doubt(
        f"In {place} is a number with a unit. Pass numbers=[{name!r}] to read_table to drop the unit, or "
        f"write C({quoted(name)}) if these are categories."
    )


def other_decimal_mark(place: Place, mark: str) -> Doubt:
    """Doubt numbers that do not have their column's decimal `mark`."""
    return Doubt(
        f"In {place} does not have the decimal mark {mark!r} of the other numbers. Correct it, or give its "
        f"value, as in numbers={ {place.column: likely_values(place.texts)}!r} for read_table."
    )


def thousands_or_decimals(place: Place) -> Doubt:
    """Doubt cells such as ``1,234``."""
    return Doubt(
        f"In {place} could have a decimal mark or grouped thousands. Name the file's decimal mark with "
        "decimal='.' or decimal=',' in read_table."
    )


def namibia(place: Place) -> Doubt:
    """Doubt ``NA`` among two-letter codes."""
    return Doubt(
        f"In {place} may be a missing value or a two-letter code like the others. Pass missing=['NA'] to "
        f"read_table if it is missing, or text=[{place.column!r}] if it is a code.",
        even_as_label=True,
    )


def uncomputed(place: Place) -> Doubt:
    """Doubt formulas that the program which wrote the workbook did not compute."""
    return Doubt(
        f"In column {place.column!r}, row {place.row}, a formula has no stored value. Open the workbook in a "
        "spreadsheet program, let it recalculate, and save it.",
        even_as_label=True,
    )


def _or_skip(place: Place) -> str:
    return f" If that row is no data, pass skip_rows=[{place.row}]." if place.count == 1 else ""
