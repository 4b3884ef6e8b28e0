"""Binary outcomes, and events in a known number of trials."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from nestwise.errors import DataError, UsageError, listing
from nestwise.estimators.families import densities
from nestwise.estimators.families.base import NO_OWN, Family
from nestwise.estimators.families.outcome import Outcome, check_whole, label, read_counts
from nestwise.estimators.families.wording import Wording
from nestwise.numerics.arrays import Floats

_DENSITIES = {"logit": densities.LOGIT, "probit": densities.PROBIT, "cloglog": densities.CLOGLOG}


@dataclass(frozen=True, eq=False)
class Binomial(Family):
    """`y` events in `trials` (rows,), or in one trial each, with the probability F(eta).

    `counted` says that the outcome was given as ``cbind``, so that its label is the name of a count.
    """

    name = "binomial"
    links = tuple(_DENSITIES)
    takes_trials = True

    link: str = "logit"
    trials: Floats | None = None
    counted: bool = False

    def read(self, outcome: Outcome) -> tuple[Self, Floats]:
        if not outcome.parts:
            y, event = _zeros_and_ones(outcome)
            return replace(self, labels=(event,)), y
        events, trials = _events_and_trials(outcome)
        several = trials if (trials > 1).any() else None
        return replace(self, trials=several, counted=True, labels=outcome.parts[:1]), events

    def check_coded(self, y: Floats) -> None:
        check_whole(y, self.sizes, "0 or 1" if self.trials is None else "whole numbers from 0 to the trials")

    def take(self, rows: Any) -> Self:
        return self if self.trials is None else replace(self, trials=self.trials[rows])

    def observed(self, y: Floats) -> Floats:
        return y / self.sizes

    @property
    def sizes(self) -> Floats | float:
        return 1.0 if self.trials is None else self.trials

    @property
    def largest(self) -> Floats | float:
        return self.sizes

    @property
    def one_row_shows_spread(self) -> bool:
        return self.trials is not None

    @property
    def may_be_overdispersed(self) -> bool:
        return self.trials is not None

    def start(self, y: Floats, weights: Floats, offset: Floats | float = 0.0) -> tuple[float, Floats]:
        share = np.clip(weights @ y / (weights * self.sizes).sum(), 1e-10, 1 - 1e-10)
        return float(self.link_function.function(share) - np.mean(offset)), NO_OWN

    def variance(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        chance = self.mean(eta)
        return chance * (1 - chance) / self.sizes

    def draw(self, eta: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        if self.trials is None:
            return (rng.random(eta.shape) < self.mean(eta)).astype(float)
        return rng.binomial(self.trials.astype(np.int64), self.mean(eta)).astype(float)

    @property
    def density(self) -> int:
        return _DENSITIES[self.link]

    @property
    def is_plain_logistic(self) -> bool:
        return self.link == "logit" and self.trials is None

    def describe(self, y: Floats, own: Floats) -> tuple[Floats, Floats]:
        return y, self.sizes - y

    def fixed_terms(self, y: Floats) -> Floats:
        """Return the logarithm of the binomial coefficient."""
        if self.trials is None:
            return np.zeros(len(y))
        return -np.log1p(self.trials) - special.betaln(y + 1, self.trials - y + 1)

    @property
    def wording(self) -> Wording:
        return replace(
            super().wording,
            title=self.link_function.adjective,
            subject=lambda outcome: repr(self.event) if self.counted else f"{outcome} = {self.event!r}",
            coding=f"the event is {self.event}",
            plural="shares",
        )

    @property
    def step_one_name(self) -> str:
        return self.link

    @property
    def event(self) -> str | None:
        return self.labels[0] if self.labels else None

    def facts(self, outcome: str, y: Floats, own: Floats, errors: Floats) -> dict[str, str]:
        if not self.counted:
            return {"Event": f"{outcome} = {self.event}"}
        trials = np.broadcast_to(self.sizes, len(y)).sum()
        return {"Event": f"{self.event}, in {y.sum():,.0f} of {trials:,.0f} trials"}


def _zeros_and_ones(outcome: Outcome) -> tuple[Floats, str]:
    """Return the outcome as 0 and 1, and the event: the later of its two values in sort order."""
    codes, values = pd.factorize(outcome.column(), sort=True)
    if len(values) != 2:
        message = f"A binary outcome needs two values, but {outcome.text!r} has {listing(list(values))}."
        if len(values) > 2:
            message += (
                " For shares write cbind(events, trials - events); for counts or ratings choose "
                "family='poisson', 'negbin' or 'ordinal'."
            )
        raise DataError(message)
    if values.inferred_type == "string" and values[0].casefold() > values[1].casefold():
        codes, values = 1 - codes, values[::-1]  # "no" comes before "Yes"
    return codes.astype(float), label(values[1])


def _events_and_trials(outcome: Outcome) -> tuple[Floats, Floats]:
    if len(outcome.parts) != 2 or not all(outcome.parts):
        raise UsageError(f"Write the outcome as cbind(events, trials - events); got {outcome.text!r}.")
    first, second = outcome.parts
    remedy = "cbind takes the numbers of trials with and without the event, not shares."
    events = read_counts(outcome, first, remedy)
    others = read_counts(outcome, second, remedy, f"There are more events than trials: {second!r}")
    for text, counts in ((first, events), (second, others)):
        if not counts.any():
            raise DataError(f"{text!r} is 0 in every row, so there is nothing to explain.")
    return events, events + others
