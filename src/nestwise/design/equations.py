"""The formulas of a contextual model: one or several equations, whose terms may name a part, as ``x[L2]``."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from formulaic.parser.types import Factor

from nestwise.design.formula import Formula, RandomTerm, expression, factors_of, parse
from nestwise.design.syntax import QUOTED, factor_columns, factor_text, is_computed, split
from nestwise.errors import UsageError, listing, suggestion

_PART = re.compile(rf"(?P<name>`[^`]+`|[^\W\d][\w.]*(?:\([^()]*\))?)\[L(?P<level>\d+)\]|{QUOTED}")
_ALIAS = re.compile(r"_part\d+_")


class Named(NamedTuple):
    """A factor of a term, with the level from 1 of the part that the formula names, or else 0."""

    factor: Factor
    part: int

    @property
    def label(self) -> str:
        """Such as ``x`` or ``x[L2]``."""
        return f"{self.factor.expr}[L{self.part}]" if self.part else self.factor.expr


@dataclass(frozen=True)
class Equation:
    """One `formula` as it was written, with the factors of each of its `terms`. The constant has none."""

    formula: Formula
    terms: tuple[tuple[Named, ...], ...]

    @property
    def outcome(self) -> Factor:
        """The outcome, as another equation would have it among its terms."""
        return factors_of(self.formula.response)[0]

    @property
    def with_parts(self) -> list[tuple[Named, ...]]:
        """The terms that name a part."""
        return [term for term in self.terms if any(named.part for named in term)]

    @property
    def whole_terms(self) -> set[frozenset[str]]:
        """The factors of each other term."""
        return {
            frozenset(named.label for named in term) for term in self.terms if term not in self.with_parts
        }


@dataclass(frozen=True)
class Equations(Formula):
    """The last equation's outcome and random terms, with the whole terms of all equations as the fixed part.

    Attributes
    ----------
    each : tuple of Equation
        With every predictor's own equation before it.
    modelled : tuple of str
        The terms that are split whatever ``split`` says: other equations' outcomes, and what has items.
    with_parts : tuple of str
        Those of which a formula names a part. They are split too, if they have parts.
    """

    each: tuple[Equation, ...] = ()
    modelled: tuple[str, ...] = ()
    with_parts: tuple[str, ...] = ()

    def with_random(self, terms: Iterable[RandomTerm]) -> str:
        *others, last = (equation.formula for equation in self.each)
        return "; ".join([*(other.text for other in others), last.with_random(terms)])


def parse_equations(formulas: str | Sequence[str], with_items: Collection[str] = ()) -> Equations:
    """Read one formula, a list of them, or several that are joined by semicolons.

    Examples
    --------
    >>> parse_equations(["y ~ m + x + x[L1]:x[L2]", "m ~ x"]).fixed
    '1 + x + m'
    """
    texts: Any = split(formulas, ";") if isinstance(formulas, str) and ";" in formulas else formulas
    each = [_equation(text) for text in (texts if isinstance(texts, list | tuple) and texts else [texts])]
    if len(each) > 1:
        each = _in_order(each)
    *others, last = each
    factors = [named for equation in each for term in equation.terms for named in term]
    with_parts = tuple(dict.fromkeys(named.factor.expr for named in factors if named.part))

    outcomes = [equation.outcome.expr for equation in each]
    mains = [term[0].factor.expr for equation in each for term in equation.terms if len(term) == 1]
    for name in with_items:
        if name not in (*outcomes, *mains):
            raise UsageError(
                f"items names {name!r}, which is neither an outcome nor a term of its own in the formula."
                f"{suggestion(name, [*outcomes, *mains])}"
            )
    modelled = tuple(dict.fromkeys([*outcomes[:-1], *(name for name in with_items if name != outcomes[-1])]))

    fixed, written = last.formula.fixed, last.formula
    if others or with_parts:
        fixed = " + ".join(dict.fromkeys(text for equation in each for text in _whole(equation, last)))
    random = random_terms(last)
    text = "; ".join(equation.formula.text for equation in each)
    return Equations(text, written.outcome, fixed, random, written.offsets, tuple(each), modelled, with_parts)


def random_terms(equation: Equation) -> tuple[RandomTerm, ...]:
    """Return an equation's random terms. A slope is that of the lowest part, so ``x[L1]`` means ``x``."""
    return tuple(
        replace(term, effects=_without_lowest_part(term.effects)) for term in equation.formula.random
    )


def _without_lowest_part(effects: str) -> str:
    def whole(found: re.Match[str]) -> str:
        if found["name"] and found["level"] != "1":
            raise UsageError(
                f"A random slope is that of a term's lowest part. Write {found['name']} in the place of "
                f"{found[0]}."
            )
        return found["name"] or found[0]

    return _PART.sub(whole, effects)


def _equation(text: str) -> Equation:
    formula, aliases = parse(text), dict[str, str]()
    parts: dict[str, Named] = {}

    def aliased(found: re.Match[str]) -> str:
        if not found["name"]:
            return found[0]
        if found["level"] not in ("1", "2", "3"):
            raise UsageError(f"A part is L1, L2 or L3, from the individual up; got {found[0]!r}.")
        alias = aliases.setdefault(found[0], f"_part{len(aliases)}_")
        parts[alias] = Named(factors_of(found["name"])[0], int(found["level"]))
        return alias

    try:
        terms = expression(_PART.sub(aliased, formula.fixed))
    except UsageError as error:
        raise UsageError(_ALIAS.sub(lambda alias: parts[alias[0]].label, str(error))) from None
    for factor in (factor for term in terms for factor in term.factors):
        if is_computed(factor) and (inside := _ALIAS.search(factor.expr)):
            raise UsageError(
                f"Nothing can be computed from the part {parts[inside[0]].label!r}, which is no column of "
                "the data. A part may be a term, or a factor of an interaction such as x[L1]:x[L2]."
            )
    named = [tuple(parts.get(f.expr, Named(f, 0)) for f in term.factors if term.degree) for term in terms]
    equation = Equation(formula, tuple(named))
    for term in equation.with_parts:
        _check_factors(equation, term)
    return equation


def _check_factors(equation: Equation, term: tuple[Named, ...]) -> None:
    """Refuse an interaction unless each of its factors is a term too."""
    mains = {own[0].label for own in equation.terms if len(own) == 1}
    if absent := [named.label for named in term if not {named.label, named.factor.expr} & mains]:
        raise UsageError(
            f"{equation.formula.text!r} has the interaction {':'.join(named.label for named in term)!r}, so "
            f"it needs {listing(absent)} as a term too."
        )


def _whole(equation: Equation, last: Equation) -> list[str]:
    """Write the terms that give an equation's columns."""
    texts = []
    for term in equation.terms:
        factors = [factor_text(named.factor) for named in term]
        texts += factors if term in equation.with_parts else [":".join(factors) or "1"]
    if () not in equation.terms:
        raise UsageError("A contextual model needs its constant. Remove '0 +' or '- 1' from the formula.")
    return texts if equation is last else [*texts, factor_text(equation.outcome)]


def _in_order(each: list[Equation]) -> list[Equation]:
    """Put each equation after those of its predictors, and otherwise keep their order."""
    by_outcome: dict[str, Equation] = {}
    for equation in each:
        if by_outcome.setdefault(equation.outcome.expr, equation) is not equation:
            raise UsageError(f"{equation.formula.outcome!r} has two equations. Put all its terms in one.")
        for term in equation.terms:
            _check_factors(equation, term)
    needs = {name: _outcomes_read(equation, each) for name, equation in by_outcome.items()}
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        raise UsageError(
            f"The equations run in a circle, {' -> '.join(error.args[1])}, so no data can tell their slopes "
            "apart without further assumptions. Decide on one direction, and remove the other."
        ) from None
    ordered: dict[str, Equation] = {}
    while len(ordered) < len(each):
        name = next(name for name in needs if name not in ordered and set(needs[name]) <= set(ordered))
        ordered[name] = by_outcome[name]
    *others, last = ordered.values()
    for formula in (other.formula for other in others):
        if formula.offsets or formula.counts:
            raise UsageError(
                f"Only the final outcome, {last.formula.outcome!r}, takes a family, so {formula.text!r} can "
                "have neither an offset nor cbind."
            )
    return list(ordered.values())


def _outcomes_read(equation: Equation, each: list[Equation]) -> list[str]:
    """List the outcomes from whose columns some term of an equation is computed."""
    read = {column for term in equation.terms for named in term for column in factor_columns(named.factor)}
    return [other.outcome.expr for other in each if read & set(factor_columns(other.outcome))]
