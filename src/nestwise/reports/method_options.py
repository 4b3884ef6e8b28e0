"""What the methods paragraph says of a model's further options."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from nestwise.design.products import term_factors
from nestwise.design.residuals import ResidualOptions
from nestwise.models.results import Fit
from nestwise.tables.names import Names, joined

_IN_THE_TEXT = ("family", "link", "reml", "n_quad")  # options that the account of the model covers


def of_options(fit: Fit, options: Mapping[str, Any]) -> Iterator[str]:
    """Put each option into a sentence. One that has none is stated as it was given, and never left unsaid."""
    others = []
    for name, value in options.items():
        if name in _SENTENCES and value and (sentence := _SENTENCES[name](fit, value)):
            yield sentence
        elif name not in _IN_THE_TEXT:
            others.append(f"{name} ({_written(value)})")
    if others:
        yield f"The fit was further specified by its {joined(others)}."


def _correlation(fit: Fit, option: str) -> str:
    read, names = ResidualOptions.of(option, None), Names(fit.design)
    kind = "a first-order autoregressive correlation" if read.kind == "ar1" else "an unstructured covariance"
    persons = names.units(":".join(read.persons))
    return f"Within {persons}, the residuals have {kind} over {names.variable(read.time)}."


def _variance(fit: Fit, option: str) -> str:
    spell, terms = Names(fit.design).variable, term_factors(ResidualOptions.of(None, option).variance)
    predictors = joined([" × ".join(map(spell, term)) for term in terms if term])
    return f"The logarithm of the residual variance depends on {predictors}." if predictors else ""


def _items(fit: Any, _: Any) -> str:
    spell = Names(fit.design).variable
    each = [f"{spell(name)} by {joined([spell(item) for item in own])}" for name, own in fit.items.items()]
    return f"We measured {', and '.join(each)}, with the same loadings at every level."


def _survey(fit: Fit, _: Any) -> str:
    """Step two has no design of its own: each group's is used in step one."""
    if (survey := fit.design.survey) is None:
        return ""
    return f"The survey's design has {survey.describe()}, and {survey.df:,g} degrees of freedom."


_SENTENCES: dict[str, Callable[[Fit, Any], str]] = {
    "correlation": _correlation,
    "variance": _variance,
    "items": _items,
    "survey": _survey,
}


def _written(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} = {_written(item)}" for key, item in value.items())
    if isinstance(value, list) and len(value) > 12:
        return f"{value[0]} to {value[-1]} ({len(value)} in all)"
    return joined(list(map(str, value))) if isinstance(value, list) else str(value)
