"""The column names of Stata's ``mk2nd``, and the ways in which a user may name a coefficient."""

import re
from collections import Counter
from collections.abc import Sequence

from nestwise.errors import UsageError, listing, suggestion

_FACTOR = re.compile(r"(?:[^:\[]|\[[^\]]*\])+")  # colons inside a category's brackets do not separate
_CATEGORY = re.compile(r"(?:C\(`?(?P<wrapped>[^,`]+)`?.*\)|(?P<bare>.+?))\[(?:T\.)?(?P<level>.*)\]")


def stata_names(terms: Sequence[str]) -> list[str]:
    """Return what follows ``_b_`` and ``_se_`` for each term. Terms that would collide keep their own name.

    Examples
    --------
    >>> stata_names(["Intercept", "x", "C(sex)[T.2]", "x:C(sex)[T.2]", "I(income / 1000)"])
    ['cons', 'x', '2_sex', 'c_xX2_sex', 'I_income_1000']
    """
    names = [_stata_name(term) for term in terms]
    counts = Counter(names)
    return [name if counts[name] == 1 else term for name, term in zip(names, terms, strict=True)]


def find_outcome(name: str, terms: Sequence[str], stats: Sequence[str], kind: str) -> tuple[str, str]:
    """Return the term or statistic that `name` means, and its column in the table.

    `name` is the term as the fit prints it, the table's column with or without its prefix, or a variable
    that occurs in one term only. `kind` says in a refusal what was expected.
    """
    short = stata_names(terms)
    known = [(term, f"_b_{s}", s) for term, s in zip(terms, short, strict=True)]
    known += [(stat, f"_stat_{stat}", stat) for stat in stats]
    wanted = _squeezed(str(name))
    for spelling in range(3):
        for entry in known:
            if _squeezed(entry[spelling]) == wanted:
                return entry[0], entry[1]
    word = re.compile(
        rf"(?<![\w.\[]){re.escape(wanted)}(?![\w(\[]|\.\w)|^{re.escape(wanted)}\[", re.IGNORECASE
    )
    using = [entry for entry in known[: len(terms)] if word.search(_squeezed(entry[0]))]
    if len(using) == 1:
        return using[0][0], using[0][1]
    options = [*terms, *stats]
    fault, hint = ("occurs in several terms", "") if using else (f"is not {kind}", suggestion(name, options))
    raise UsageError(f"{name!r} {fault}. Name one of {listing(options, 20)}.{hint}")


def _stata_name(term: str) -> str:
    if term == "Intercept":
        return "cons"
    factors = _FACTOR.findall(term)
    parts = []
    for factor in factors:
        if category := _CATEGORY.fullmatch(factor):
            parts.append(f"{category['level'].removesuffix('.0')}_{category['wrapped'] or category['bare']}")
        else:
            parts.append(f"c_{factor}" if len(factors) > 1 else factor)
    return "X".join(part if part.isidentifier() else re.sub(r"\W+", "_", part).strip("_") for part in parts)


def _squeezed(name: str) -> str:
    return re.sub(r"[\s`]", "", name)
