"""A model's own options in a report. They are read from its signature, so a new one needs no work here."""

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, get_args

from nestwise.errors import UsageError, choose, listing
from nestwise.models.contextual import contextual
from nestwise.models.first_step import FirstStep
from nestwise.models.glmm import glmm
from nestwise.models.lmm import lmm
from nestwise.models.twostep import twostep

FIRST = "first_"  # before an option that both steps of a two-step analysis have, it is step one's
_INPUTS = ("self", "formula", "data", "groups", "macro")
_PREFIX = re.compile(r"\w+\*")  # such as w_fstr*, for the columns w_fstr1, w_fstr2 and so on


def option_names(*models: Callable[..., Any]) -> list[str]:
    """Return the options that any of the `models` takes."""
    names = (name for model in models for name in inspect.signature(model).parameters)
    return [name for name in dict.fromkeys(names) if name not in _INPUTS]


def of_both_steps() -> list[str]:
    """Return the options that step one and step two each have."""
    return [name for name in option_names(twostep) if name in option_names(FirstStep.edv)]


def every_option() -> list[str]:
    """Return the options that some report takes."""
    own = option_names(lmm, glmm, contextual, twostep, FirstStep.edv)
    return [*own, *(FIRST + name for name in of_both_steps())]


def by_step(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Divide the options of a two-step analysis into those of step one and of step two."""
    later = option_names(FirstStep.edv)
    first = {name.removeprefix(FIRST): value for name, value in options.items() if name not in later}
    second = {name: value for name, value in options.items() if name in later}
    return for_call(twostep, first), for_call(FirstStep.edv, second)


def for_call(model: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Refuse an option that the `model` lacks, and make an object, such as a `Survey`, of its JSON."""
    parameters, made = inspect.signature(model).parameters, dict(options)
    for name, value in options.items():
        if name not in option_names(model):
            raise UsageError(
                f"This report's model takes no {name!r}. It takes {listing(option_names(model), 30)}."
            )
        for kind in filter(is_dataclass, get_args(parameters[name].annotation)):
            known = [field.name for field in fields(kind)]
            if isinstance(value, Mapping):
                for key in value:
                    choose(f"A key of {name}", key, known)
                made[name] = kind(**value)  # type: ignore[operator]
            elif not isinstance(value, kind):  # type: ignore[arg-type]
                raise UsageError(f"-p {name} takes a JSON object, with some of the keys {listing(known)}.")
    return made


def words_in(value: Any) -> Iterator[str]:
    """Yield each text in the values of some options, and each word in it. Any of them may name a column."""
    if isinstance(value, str):
        yield value
        yield from (name.strip("`") for name in re.findall(r"`[^`]+`|[^\W\d][\w.]*", value))
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from words_in(item)


def is_numbered(column: str, word: str) -> bool:
    """Tell whether `word` is a pattern such as ``w_fstr*`` that the `column` matches."""
    return bool(_PREFIX.fullmatch(word) and re.fullmatch(rf"{word[:-1]}\d+", column, re.IGNORECASE))


def expanded(value: Any, columns: Collection[str]) -> Any:
    """Put the `columns` that match a pattern such as ``w_fstr*`` in its place, in some options."""
    if isinstance(value, Mapping):
        return {key: expanded(item, columns) for key, item in value.items()}
    if not isinstance(value, str) or not _PREFIX.fullmatch(value):
        return value
    if found := [column for column in columns if is_numbered(column, value)]:
        return found
    raise UsageError(
        f"{value!r} stands for the columns that are named {value[:-1]!r} and a number; there is none."
    )
