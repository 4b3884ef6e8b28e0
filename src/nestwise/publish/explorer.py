"""A study's results as charts with menus: one piece of HTML that needs no server, network or library."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.resources import files
from itertools import cycle, product
from typing import Any

import pandas as pd
from IPython.display import HTML

from nestwise.errors import DataError, choose
from nestwise.plot.theme import COLORS, GREEN, ORANGE, PURPLE, SKY
from nestwise.simulation.study import Study


@dataclass(frozen=True)
class Menu:
    """A menu of an `explorer`: a `column` of the results that the reader chooses a value of, and its `label`.

    Attributes
    ----------
    options : dict of value to label, optional
        The values to offer, in order. By default all of the column's, sorted.
    start
        The value shown first. By default, or if it is not on offer, the first.
    """

    column: str
    label: str
    options: Mapping[Any, str] | None = None
    start: Any = None


@dataclass(frozen=True)
class _Measure:
    """How a measure is shown. All are fractions, and shown in percent."""

    label: str
    span: tuple[float, float]  # the least that its axis covers
    target: tuple[float, float] | None = None  # the usual tolerance
    ideal: float | None = None


_MEASURES = {
    "relative_bias": _Measure("Bias", (-0.2, 0.2), (-0.1, 0.1), 0),
    "se_bias": _Measure("Bias of the SE", (-0.2, 0.2), (-0.1, 0.1), 0),
    "absolute_relative_bias": _Measure("Typical error", (0, 0.1)),
    "coverage": _Measure("Coverage", (0.8, 1), (0.91, 0.98), 0.95),
    "power": _Measure("Power", (0, 1), (0.8, 1)),
    "boundary_rate": _Measure("Boundary fits", (0, 0.1)),
    "failure_rate": _Measure("Failed fits", (0, 0.1)),
}


def explorer(
    summary: pd.DataFrame,
    menus: Sequence[Menu],
    along: Sequence[str],
    charts: Sequence[str] = ("relative_bias", "coverage", "power"),
    listed: Sequence[str] = (),
    study: Study | None = None,
    absent: Mapping[Any, str] | None = None,
) -> HTML:
    """Return menus, a chart for each measure with a line for each method, and a table of the chosen cell.

    In the book and on the page of ``nestwise run``, the choice is kept in the address.

    Parameters
    ----------
    summary
        From ``Simulation.summary()``. Only its summary numbers go into the page.
    menus
        One for ``term``, and one for each column of the conditions, unless that column is constant.
    along
        The columns that the reader may put on the horizontal axis. The first starts there.
    charts, listed
        The measures to draw, and further ones for the table alone.
    study
        The study that was run. With it, the table gives the true value of the chosen term.
    absent
        Why a term has no results in some conditions, by term. It is shown in the place of the charts.

    Examples
    --------
    >>> import nestwise as nw
    >>> study = nw.studies.contextual.Design(n3=[15, 30], n2=[5], n1=[5], effects=["SLS"]).study()
    >>> summary = nw.simulate(study, reps=20).summary()
    >>> menus = [nw.page.Menu("term", "Slope"), nw.page.Menu("n3", "Schools")]
    >>> "nw-explorer" in nw.page.explorer(summary, menus, along=["n3"]).data
    True
    """
    contents = _contents(summary, menus, along, charts, listed, study) | {"absent": dict(absent or {})}
    # Inside a script element, only "<" could end the data early.
    data = json.dumps(contents, separators=(",", ":")).replace("<", "\\u003c")
    folder = files("nestwise.publish") / "templates"
    style, script = ((folder / f"explorer.{kind}").read_text("utf-8") for kind in ("css", "js"))
    return HTML(
        f'<div class="nw-explorer tex2jax_ignore mathjax_ignore"><style>{style}</style>'
        "<p>The explorer needs JavaScript. In JupyterLab, run this cell again.</p>"
        f'<script type="application/json">{data}</script></div><script>{script}</script>'
    )


def _contents(
    summary: pd.DataFrame,
    menus: Sequence[Menu],
    along: Sequence[str],
    charts: Sequence[str],
    listed: Sequence[str],
    study: Study | None,
) -> dict[str, Any]:
    """Return what the script draws. Its numbers run over menus, methods and measures, the last fastest."""
    columns, measures = [menu.column for menu in menus], [*charts, *listed]
    for column in columns:
        choose("A menu's column", column, list(summary.columns))
    for column in along:
        choose("along", column, columns)
    for measure in measures:
        choose("A measure", measure, _MEASURES)
    if not along:
        raise DataError("Name at least one menu's column in along, for the horizontal axis.")
    cells = summary.set_index([*columns, "method", "measure"])[["value", "mcse", "n_used"]]
    if not cells.index.is_unique:
        raise DataError(
            f"{', '.join(columns)} do not tell all rows apart. Add a menu for term and for each column "
            "of the conditions that varies."
        )

    options = [_options(menu, summary[menu.column]) for menu in menus]
    methods = list(summary["method"].unique())
    spare_colors = cycle([GREEN, PURPLE, ORANGE, SKY])
    cells = cells.reindex(pd.MultiIndex.from_product([*map(list, options), methods, measures]))
    return {
        "menus": [
            {
                "column": menu.column,
                "label": menu.label,
                "values": list(map(str, offered)),
                "options": list(offered.values()),
                "start": list(offered).index(menu.start) if menu.start in offered else 0,
            }
            for menu, offered in zip(menus, options, strict=True)
        ],
        "along": [columns.index(column) for column in along],
        "methods": [{"label": name, "color": COLORS.get(name) or next(spare_colors)} for name in methods],
        "measures": [asdict(_MEASURES[name]) | {"drawn": name in charts} for name in measures],
        "value": _thousandths(cells["value"]),
        "mcse": _thousandths(cells["mcse"]),
        "reps": int(summary["n_used"].max()),
        "used": cells["n_used"].fillna(0).astype(int).tolist(),
        "truth": _truths(study, columns, options) if study else [],
    }


def _thousandths(values: pd.Series) -> list[int | None]:
    """Round to whole thousandths, which keeps the page small. JSON has no NaN or infinity."""
    return [round(1000 * value) if math.isfinite(value) else None for value in values]


def _truths(study: Study, columns: list[str], options: list[dict[Any, str]]) -> list[float | None]:
    """Return the true value for each choice of the menus, the last menu fastest."""
    true = {}
    for condition in study.grid:
        for term, value in study.true_values(condition).items():
            row = {**condition, "term": term}
            choice = tuple(row[column] for column in columns)
            true[choice] = float(f"{value:.3g}")
    return [true.get(choice) for choice in product(*options)]


def _options(menu: Menu, column: pd.Series) -> dict[Any, str]:
    present = set(column.unique())
    labels = menu.options or {value: str(value) for value in sorted(present)}
    offered = {value: label for value, label in labels.items() if value in present}
    if not offered:
        raise DataError(f"No option of the menu {menu.label!r} occurs in the column {menu.column!r}.")
    return offered
