"""Put coefficients into plain sentences. They are text, not markup: they hold the user's own names."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame
from nestwise.models.first_step import FirstStep
from nestwise.models.results import Fit
from nestwise.tables.names import Names

MOST_TERMS = 8  # that get a sentence each


def figure(value: float, beside: float = 0) -> str:
    """Write a number with three significant digits, but with no more decimals than a larger one `beside`."""
    size = max(abs(value), abs(beside))
    if not np.isfinite(size) or (size != 0 and not 1e-6 <= size < 1e12):
        return f"{value:.3g}"
    return f"{value:z,.{max(0, 2 - int(np.floor(np.log10(size or 1))))}f}"


def estimate(row: pd.Series, null: float = 0) -> tuple[str, str]:
    """Write a row of ``tidy()`` as its estimate and its interval, which says if it holds no effect."""
    if np.isnan(row["lower"]):
        return figure(row["estimate"]), "(with no interval: see the notes)"
    scale = 0 if null else (row["upper"] - row["lower"]) / 10
    value, lower, upper = (figure(row[name], scale) for name in ("estimate", "lower", "upper"))
    unclear = f", which includes {null:g}" if row["lower"] <= null <= row["upper"] else ""
    return value, f"(95% interval {lower} to {upper}{unclear})"


def p_value(p: float) -> str:
    """Write a p value as a journal does."""
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def spelled(sentences: Iterable[str], fit: Fit | FirstStep) -> list[str]:
    """Put the names of a manuscript's table in place of those of the `fit` that the sentences quote."""
    names, own = (
        (Names(fit.design), fit.params.columns)
        if isinstance(fit, FirstStep)
        else (Names.of(fit), fit.estimate.names)
    )
    words = {repr(name): repr(names.term(name)) for name in own}
    quoted = re.compile("|".join(map(re.escape, words)))
    return [quoted.sub(lambda found: words[found[0]], sentence) for sentence in sentences]


def coefficients(fit: Fit, design: ModelFrame, terms: Sequence[str], outcome: str) -> list[str]:
    """Say what each of `terms` goes with: a difference, or with a logit or log link a ratio."""
    table, sentences, link = fit.tidy(), [], getattr(fit, "link", "")
    ratio = {"logit": "odds", "log": "rate"}.get(link)
    for term in terms[:MOST_TERMS]:
        row = table.loc[term, ["estimate", "lower", "upper"]]
        value, bounds = estimate(np.exp(row.clip(upper=700)), null=1) if ratio else estimate(row)
        subject, name = _subject(term, design)
        if not subject:
            kind = f"{ratio} ratio" if ratio else "coefficient"
            sentences.append(f"The {kind} of {term!r} is {value} {bounds}.")
            continue
        scale = f"the {link} of " if link else ""
        change = f"{value} times the {ratio} of " if ratio else f"a difference of {value} in {scale}"
        others = [other for other in fit.params.index if _subject(other, design)[1] != name]
        sentences.append(f"{subject} goes with {change}{outcome} {bounds}.{caveat(name, others)}")
    if len(terms) > MOST_TERMS:
        sentences.append(f"The tables have the other {len(terms) - MOST_TERMS} coefficients.")
    return sentences


def caveat(name: str, others: Sequence[str]) -> str:
    """Qualify the main effect of the column `name`, if one of the `others` terms is computed from it too."""
    for other in others:
        if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", other):
            if ":" in other:
                return f" As it also enters {other!r}, this holds where the rest is 0 or at its base."
            return f" As it also enters {other!r}, this is only a part of its effect."
    return ""


def _subject(term: str, design: ModelFrame) -> tuple[str, str]:
    """Return what a term compares, and its column; or nothing, unless it is a plain number or category."""
    if term in design.frame:
        truth = design.frame[term].dtype.kind == "b"
        return f"{term!r} being true" if truth else f"One unit more of {term!r}", term
    match = re.fullmatch(r"(?:C\(`?([^:]+?)`?\)|([^:]+?))\[T\.([^]]*)\]", term)
    if not match or (name := match[1] or match[2]) not in design.frame:
        return "", ""
    coded = {other.removesuffix("]") for other in design.fixed.names}
    prefix = term[: term.index("[T.") + 3]
    bases = [value for value in design.frame[name].unique() if f"{prefix}{value}" not in coded]
    base = repr(str(bases[0])) if len(bases) == 1 else "the base category"
    return f"For {name!r}, {match[3]!r} instead of {base}", name
