"""Intervals that are computed one sample at a time, on all cores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from nestwise.numerics.arrays import Floats
from nestwise.simulation.runner import simulate
from nestwise.simulation.study import Condition, Study

DEFAULT, USUAL = "default", "usual"
METHODS = (DEFAULT, USUAL)
Z = special.ndtri(0.975)


@dataclass(frozen=True)
class Situation:
    """One model on one design: a cell of the page for each term of `truth`.

    Attributes
    ----------
    name, design, usual : str
        The model, the design, and the method that stands beside the default, in words.
    draw : ``draw(rng)``
        Returns one sample.
    intervals : ``intervals(sample)``
        Returns the ends (methods, terms, 2) of the 95% intervals, the default's first. NaN is no interval.
    is_easy : bool
        Whether the design is so easy that an interval must not cover too often either.
    """

    name: str
    design: str
    usual: str
    truth: Mapping[str, float]
    draw: Callable[[np.random.Generator], Any]
    intervals: Callable[[Any], Floats]
    is_easy: bool = False


class _AsEstimates(NamedTuple):
    """Intervals as a study reads them: the middle of each, and the standard error that gives its width."""

    params: pd.Series
    bse: pd.Series


def simulated_ends(situations: Sequence[Situation], reps: int, seed: int) -> list[Floats]:
    """Return the ends (samples, methods, terms, 2) of each situation's intervals."""
    if not situations:
        return []
    by_name = {(each.name, each.design): each for each in situations}
    study = Study(
        "intervals",
        [{"model": name, "design": design} for name, design in by_name],
        partial(_draw, by_name),
        {"both": _intervals},
        partial(_truth, by_name),
    )
    found = []
    for fits in simulate(study, reps, seed, store=False).fits:
        middle, error = (fits.values[:, field].T.reshape(reps, len(METHODS), -1) for field in (0, 1))
        found.append(np.stack([middle - Z * error, middle + Z * error], axis=-1))
    return found


def _draw(by_name: Mapping[tuple, Situation], condition: Condition, rng: np.random.Generator) -> Any:
    situation = by_name[condition["model"], condition["design"]]
    return situation, situation.draw(rng)


def _truth(by_name: Mapping[tuple, Situation], condition: Condition) -> dict[str, float]:
    return _by_method(by_name[condition["model"], condition["design"]])


def _by_method(situation: Situation) -> dict[str, float]:
    return {f"{method} {term}": value for method in METHODS for term, value in situation.truth.items()}


def _intervals(drawn: tuple[Situation, Any]) -> _AsEstimates:
    situation, sample = drawn
    lower, upper = np.reshape(situation.intervals(sample), (-1, 2)).T
    names = pd.Index(list(_by_method(situation)))
    return _AsEstimates(pd.Series((lower + upper) / 2, names), pd.Series((upper - lower) / (2 * Z), names))
