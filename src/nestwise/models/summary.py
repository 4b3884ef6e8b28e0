"""A result's facts, tables and notes, as text and as HTML."""

import math
import textwrap
from dataclasses import dataclass
from html import escape
from numbers import Integral, Real

import pandas as pd

_HEADINGS = {
    "estimate": "Estimate",
    "se": "SE",
    "model_se": "Model SE",
    "statistic": "t",
    "p_value": "p",
    "lower": "95% from",
    "upper": "to",
}


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """What ``summary()`` returns: print it, or leave it as the last line of a notebook cell."""

    title: str
    facts: dict[str, str]
    tables: dict[str, pd.DataFrame]
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        width = max(map(len, self.facts), default=0)
        parts = ["\n".join([self.title, *(f"{k:<{width}}  {v}" for k, v in self.facts.items())])]
        parts += [f"{name}\n{readable(table).to_string()}" for name, table in self.tables.items()]
        return "\n\n".join([*parts, *(textwrap.fill(f"Note: {note}", 100) for note in self.notes)])

    def _repr_html_(self) -> str:
        facts = "<br>".join(f"{escape(k)}: {escape(v)}" for k, v in self.facts.items())
        tables = "".join(html_table(readable(table), escape(name)) for name, table in self.tables.items())
        notes = "".join(f"<p><em>Note.</em> {escape(note)}</p>" for note in self.notes)
        body = f"<p><strong>{escape(self.title)}</strong><br>{facts}</p>{tables}{notes}"
        return f'<div class="nw-summary tex2jax_ignore mathjax_ignore">{body}</div>'


def format_number(value: object, digits: int = 3) -> str:
    """Write a number with `digits` decimals, and with more where those would hide it; missing is a dash."""
    if pd.isna(value):
        return "–"
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    if isinstance(value, Integral):
        return f"{int(value):,}"
    number = float(value)
    hidden = digits > 0 and 0 < abs(number) < 10.0**-digits
    return f"{number:.2g}" if hidden or not abs(number) < 1e12 else f"{number:,.{digits}f}"


def p_value(p: float) -> str:
    """Write a p value as a journal does."""
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def readable(table: pd.DataFrame, digits: int = 3) -> pd.DataFrame:
    """Return a table as text, with plain headings for the columns of ``tidy()``."""
    text = table.astype(object).map(format_number, digits=digits)
    headings = dict(_HEADINGS)
    if {"estimate", "se"} <= set(table.columns):
        # Show a small standard error to two figures, and its row alike.
        places = [
            max(digits, 1 - math.floor(math.log10(se))) if se > 1e-6 else digits
            for se in table["se"].clip(upper=1)
        ]
        for name in {"estimate", "se", "model_se", "lower", "upper"} & set(table.columns):
            noise = table[name].abs() < 1e-4 * table["se"]  # such as the mean of a centred variable
            text[name] = list(map(format_number, table[name].mask(noise, 0.0), places))
    if {"statistic", "df", "p_value"} <= set(table.columns):
        text["p_value"] = ["<0.001" if p < 0.001 else format_number(p) for p in table["p_value"]]
        text["statistic"] = [format_number(round(t, 2), 2) for t in table["statistic"]]
        text["df"] = [format_number(round(df, 1), 1).removesuffix(".0") for df in table["df"]]
        if all(map(math.isinf, table["df"].dropna())):
            text, headings["statistic"] = text.drop(columns="df"), "z"
    if not isinstance(text.columns, pd.MultiIndex) and "estimate" in text.columns:
        text = text.rename(columns=headings)
    return text.rename_axis(index=None) if text.index.names == ["term"] else text


def html_table(text: pd.DataFrame, caption: str, index: bool = True) -> str:
    """Return a table of text as HTML. Its cells are escaped; `caption` is HTML already."""
    if index and any(name is not None for name in text.index.names) and text.columns.nlevels == 1:
        keys = text.index.to_frame(index=False).astype(str)
        repeated = (keys == keys.shift()).cummin(axis=1)
        keys = keys.mask(repeated, "").set_axis([name or "" for name in text.index.names], axis=1)
        text, index = pd.concat([keys, text.reset_index(drop=True)], axis=1), False
    with pd.option_context("display.max_colwidth", None):
        table = text.to_html(border=0, index=index, escape=True, classes="nw-data")
    return (
        f'<p class="nw-table-caption">{caption}</p>'
        f'<div class="nw-table tex2jax_ignore mathjax_ignore" style="overflow-x:auto">{table}</div>'
    )
