"""Model formulas in lme4's notation: the fixed part goes to formulaic, the bars are read here."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from nestwise.design.syntax import (
    QUOTED,
    aliased,
    factor_text,
    is_computed,
    quoted,
    restored,
    split,
    with_operators,
)
from nestwise.errors import UsageError

_NUMBER = re.compile(r"[\d.]+(e\d*)?")
_IN_PYTHON = {"^": "**", "%in%": ":", "&": " and ", "|": " or "}  # R's operators, as formulaic must get them


@dataclass(frozen=True)
class RandomTerm:
    """One ``(effects | groups)``; ``(1 | a/b)`` gives two, with the groups ``(a,)`` and ``(a, b)``."""

    effects: str
    groups: tuple[str, ...]
    correlated: bool

    @property
    def text(self) -> str:
        """The term as a formula has it."""
        return f"({self.effects} {'|' if self.correlated else '||'} {':'.join(map(quoted, self.groups))})"


@dataclass(frozen=True)
class Formula:
    """A formula in parts. `response`, `fixed` and each term's effects are formulaic expressions."""

    text: str
    outcome: str
    fixed: str
    random: tuple[RandomTerm, ...]
    offsets: tuple[str, ...] = ()  # what stands inside each ``offset(...)``

    @cached_property
    def counts(self) -> tuple[str, ...]:
        """What stands inside an outcome ``cbind(events, others)``; otherwise nothing."""
        return _arguments(self.outcome, "cbind")

    @cached_property
    def response(self) -> str:
        """The outcome as a formulaic expression. Left of the ~, operators are arithmetic, as in R."""
        if self.counts:
            return " + ".join(["0", *(f"I({part})" for part in self.counts)])
        computed = self.outcome.startswith("(") or len(split(self.outcome, "+-*/^:%<>=&|")) > 1
        return f"0 + I({self.outcome})" if computed else f"0 + {self.outcome}"

    def with_random(self, terms: Iterable[RandomTerm]) -> str:
        """Write the formula with other random `terms`."""
        offsets = [f"offset({offset})" for offset in self.offsets]
        return " + ".join([f"{self.outcome} ~ {self.fixed}", *offsets, *(term.text for term in terms)])


def parse(text: str) -> Formula:
    """Split a formula into its outcome, fixed part and random terms.

    Examples
    --------
    >>> parse("y ~ x + (1 + x || g)").random
    (RandomTerm(effects='1 + x', groups=('g',), correlated=False),)
    """
    formula = _parse(text) if isinstance(text, str) else None
    if formula is None:
        raise UsageError(f"A formula needs an outcome, one ~ and its terms, as in 'y ~ x'; got {text!r}.")
    return formula


@lru_cache(maxsize=256)
def _parse(text: str) -> Formula | None:
    sides = split(text, "~")
    if len(sides) != 2 or not all(sides):
        return None
    fixed: list[str] = []
    random: list[RandomTerm] = []
    offsets: list[str] = []
    for term in _added(sides[1]):
        if re.fullmatch(r"\(.*\)", term, re.DOTALL) and _has_bar(term):
            random += _random_terms(term)
        elif len(split(term, "|")) > 1 or any(map(_has_bar, split(term, "-*:"))):
            raise UsageError(f"Add each random term by itself, as in '+ (1 + x | group)'; got {term!r}.")
        elif len(inside := _arguments(term, "offset")) == 1:
            offsets += inside
        elif any(_arguments(part, "offset") for part in split(term, "-*:/")):
            raise UsageError(f"Add an offset by itself, as in '+ offset(log(time))'; got {term!r}.")
        else:
            fixed.append(term)
    return Formula(text, sides[0], " + ".join(fixed) or "1", tuple(random), tuple(offsets))


@lru_cache(maxsize=256)
def expression(text: str) -> SimpleFormula:
    """Parse one side of a formula, with its terms in order of degree and then as written.

    It is read as R reads it: ``^`` is a power, a comparison binds more tightly than ``&`` and ``|``,
    ``x %in% f`` is ``x:f``, and ``a.b`` is one name.
    """
    if "." in split(text, "+-"):
        raise UsageError("A formula cannot use '.' for all other columns. Name each term.")
    _refuse_arithmetic(_replaced(text, {"**": "^"}))
    if re.search(r"%in%\s*\(", text):
        raise UsageError(f"Write the interactions of {text!r} with colons: x %in% (a + b) is x:a:b.")
    if len(split(text, "&|")) > 1:
        raise UsageError(f"A condition goes inside I(), as in I(x > 0 & z > 0); got {text!r}.")
    code, written = aliased(_replaced(text, _IN_PYTHON))

    def as_written(factor: Factor) -> Factor:
        if is_computed(factor):
            name = restored(with_operators(factor.expr), written)
        else:
            name = written.get(factor.expr, factor.expr).strip("`")
        return Factor(name, eval_method=factor.eval_method)

    try:
        terms = SimpleFormula.from_spec(code)
    except (FormulaicError, SyntaxError) as error:
        cause = restored(str(error).splitlines()[0], written)
        raise UsageError(f"Cannot read {text!r} in the formula: {cause}") from None
    if not isinstance(terms, SimpleFormula):
        raise UsageError(f"Cannot read {text!r} in the formula: it must be a sum of terms.")
    return SimpleFormula(list(dict.fromkeys(Term(map(as_written, term.factors)) for term in terms)))


@lru_cache(maxsize=256)
def factors_of(text: str) -> tuple[Factor, ...]:
    """Return each factor of an expression once, in order of appearance. The intercept has none."""
    return tuple(dict.fromkeys(factor for term in expression(text) if term.degree for factor in term.factors))


@lru_cache(maxsize=256)
def main_effects(text: str) -> tuple[str, ...]:
    """Return the terms of an expression that are one factor, such as ``x`` or ``log(x)``."""
    return tuple(term.factors[0].expr for term in expression(text) if term.degree == 1)


def term_text(term: Term) -> str:
    """Write a term so that `expression` reads it again."""
    if not term.degree:
        return "1"
    return ":".join(map(factor_text, term.factors))


def _replaced(text: str, operators: dict[str, str]) -> str:
    """Replace the `operators` that stand outside quotes."""
    pattern = "|".join([QUOTED, *map(re.escape, operators)])
    return re.sub(pattern, lambda found: operators.get(found[0], found[0]), text)


def _added(text: str) -> Iterator[str]:
    """Yield the parts of a sum. What is taken away after a bracket, as in ``(1 | g) - 1``, is a part too."""
    for part in split(text, "+"):
        head, *removed = split(part, "-")
        if removed and head.endswith(")"):
            yield head
            yield "- " + " - ".join(removed)
        else:
            yield part


def _refuse_arithmetic(text: str, whole: bool = True) -> None:
    """Refuse ``x^2``, ``x*x``, ``x - 18`` and ``x/10``, which are no arithmetic in the algebra of terms."""
    for term in split(text, "+-"):
        factors = split(term, "*:/")
        for factor in factors:
            base, *power = split(factor, "^")
            if base.startswith("("):
                _refuse_arithmetic(base[1:-1], whole=False)
            elif _NUMBER.fullmatch(base):
                if not (whole and term in ("0", "1")):
                    raise UsageError(
                        f"The number {base} in {text!r} is not a term. Arithmetic goes inside I(), as in "
                        "I(age - 18); 0 and 1, for the intercept, stand alone and outside brackets."
                    )
            elif power or split(term, "*:").count(factor) > 1:
                raise UsageError(
                    f"In a formula, {term!r} crosses {base!r} with itself, which adds nothing. "
                    f"For a power, write I({base}**{power[0] if power else factors.count(factor)})."
                )


def _arguments(term: str, function: str) -> tuple[str, ...]:
    """Return the arguments if `term` is one call of `function`."""
    call = re.fullmatch(rf"{function}\s*\((.+)\)", term, re.DOTALL)
    return tuple(split(call[1], ",")) if call and len(split(term, "+-*/:")) == 1 else ()


def _has_bar(term: str) -> bool:
    """Tell whether `term` begins with a bracket that holds a bar."""
    first = split(term, "-*:")[0]
    return first.startswith("(") and len(split(first[1:-1], "|")) > 1


def _random_terms(term: str) -> list[RandomTerm]:
    effects, *between, grouping = split(term[1:-1], "|")
    if not effects or not grouping or between not in ([], [""]) or len(split(term, "-*:")) > 1:
        raise UsageError(f"Write a random term as '(1 + x | group)' or '(1 + x || group)'; got {term!r}.")
    terms = []
    groups: tuple[str, ...] = ()
    for level in split(grouping, "/"):
        groups += tuple(name.strip("`") for name in split(level, ":"))
        terms.append(RandomTerm(effects, groups, correlated=not between))
    return terms
