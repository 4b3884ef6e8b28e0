"""Ordered categories, such as ratings."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from nestwise import limits
from nestwise.errors import DataError, listing
from nestwise.estimators.families import densities
from nestwise.estimators.families.base import NO_OWN, Family
from nestwise.estimators.families.outcome import Outcome, check_whole, label
from nestwise.estimators.families.wording import Wording
from nestwise.estimators.parameters import Parameter, Parameters
from nestwise.numerics.arrays import Floats

_DENSITIES = {
    "logit": densities.ORDINAL_LOGIT,
    "probit": densities.ORDINAL_PROBIT,
    "cloglog": densities.ORDINAL_CLOGLOG,
}


@dataclass(frozen=True, eq=False)
class Ordinal(Family):
    """The categories that occur, coded from 0, with P(y <= c) = F(cut[c] - eta).

    `scores` has a number for each category, which `mean` averages. The free form of the cut points is the
    first and the logarithms of the gaps.
    """

    name = "ordinal"
    links = tuple(_DENSITIES)

    link: str = "logit"
    scores: tuple[float, ...] = (1.0, 2.0)

    def read(self, outcome: Outcome) -> tuple[Self, Floats]:
        """Numbers are their own scores. A label's score is its place, from 1, among all declared ones."""
        column = outcome.column()
        codes, present = pd.factorize(column, sort=True)
        if isinstance(column.dtype, pd.CategoricalDtype):
            present, declared = pd.Index(list(present)), column.cat.categories
            # Labels that merely stand in alphabetical order were not put there by anyone.
            has_order = column.cat.ordered or not declared.is_monotonic_increasing
        else:
            declared, has_order = present, False
        if not has_order and present.dtype.kind not in "fiub":
            raise DataError(
                f"{outcome.text!r} is text ({listing(list(present), 4)}), which has no order. Give it as "
                "numbers, or as pd.Categorical(values, categories=[lowest, ..., highest], ordered=True)."
            )
        if len(present) == 1:
            raise DataError(
                f"The outcome {outcome.text!r} is {label(present[0])} in every row, so there is nothing to "
                "explain."
            )
        remedy = "Is the outcome continuous? Then fit a linear model."
        limits.within("categories of an ordered outcome", len(present), limits.ORDERED_CATEGORIES, remedy)
        scores = present if present.dtype.kind in "fiu" else declared.get_indexer(present) + 1
        family = replace(self, scores=tuple(map(float, scores)), labels=tuple(map(label, present)))
        return family, codes.astype(float)

    def check_coded(self, y: Floats) -> None:
        allowed = "0 or 1" if self.n_cuts == 1 else f"whole numbers from 0 to {self.n_cuts}"
        check_whole(y, self.n_cuts, allowed)

    def observed(self, y: Floats) -> Floats:
        return np.take(self.scores, y.astype(int))

    @property
    def largest(self) -> float:
        return self.n_cuts

    def is_degenerate(self, y: Floats) -> bool:
        return bool(np.ptp(y) == 0)

    @property
    def one_row_shows_spread(self) -> bool:
        return False

    @cached_property
    def own_parameters(self) -> Parameters:
        return tuple(Parameter("cut point", name=f"cut{c}") for c in range(1, len(self.scores)))

    @property
    def n_cuts(self) -> int:
        return len(self.scores) - 1

    def free(self, own: Floats) -> Floats:
        return np.concatenate([own[:1], np.log(np.diff(own))])

    def natural(self, free: Floats) -> tuple[Floats, Floats]:
        slopes = np.concatenate([[1.0], np.exp(free[1:])])  # 1 for the first cut, and then the gaps
        return free[0] - 1 + slopes.cumsum(), np.tri(len(free)) * slopes

    def on_present(self, y: Floats) -> tuple[Self, Floats, np.ndarray]:
        present, codes = np.unique(y.astype(int), return_inverse=True)
        places = np.full(self.n_cuts, -1)
        between_neighbours = np.flatnonzero(np.diff(present) == 1)
        places[present[between_neighbours]] = between_neighbours
        scores = tuple(self.scores[category] for category in present)
        return replace(self, scores=scores, labels=()), codes.astype(float), places

    def start(self, y: Floats, weights: Floats, offset: Floats | float = 0.0) -> tuple[float, Floats]:
        below = np.maximum(np.bincount(y.astype(np.int64), weights, len(self.scores)), 1e-10).cumsum()
        return 0.0, self.link_function.function(below[:-1] / below[-1]) + np.mean(offset)

    def probabilities(self, eta: Floats, own: Floats) -> Floats:
        return np.diff(self.link_function.inverse(_distances(eta, own)), prepend=0.0, append=1.0)

    def mean(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        return self.mean_parts(eta, own).sum(axis=0)

    def mean_parts(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        share, steps = self.scores[-1] / len(own), zip(own, np.diff(self.scores), strict=True)
        return np.array([share - step * self.link_function.inverse(cut - eta) for cut, step in steps])

    def mean_slope(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        return self.link_function.slope(_distances(eta, own)) @ np.diff(self.scores)

    def variance(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        deviations = np.array(self.scores) - self.mean(eta, own)[..., None]
        return (self.probabilities(eta, own) * deviations**2).sum(axis=-1)

    def draw(self, eta: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        latent = eta + self.link_function.function(rng.random(eta.shape))
        return np.searchsorted(own, latent).astype(float)

    @property
    def density(self) -> int:
        return _DENSITIES[self.link]

    def describe(self, y: Floats, own: Floats) -> tuple[Floats, Floats]:
        cuts, codes = np.concatenate([[-np.inf], own, [np.inf]]), y.astype(np.int64)
        return cuts[codes], cuts[1:][codes]

    def by_own(self, y: Floats, by_eta: Floats, by_second: Floats) -> Floats:
        # Moving both cuts and eta together changes nothing, which gives the derivative by the lower cut.
        table = np.zeros((*by_eta.shape[:-1], len(self.scores) + 1, len(y)))
        codes, rows = y.astype(np.int64), np.arange(len(y))
        table[..., codes, rows] = -by_eta - by_second
        table[..., codes + 1, rows] = by_second
        return table[..., 1:-1, :]

    def own_hessian(self, y: Floats, eta: Floats, own: Floats, weights: Floats) -> Floats:
        terms, codes = self.terms(y, eta, own), y.astype(np.int64)

        def by_category(term: int) -> Floats:
            return np.bincount(codes, weights * terms[term], len(self.scores)).astype(float)

        # As in `by_own`, a derivative by the lower cut is minus the sum of those by eta and by the upper cut.
        eta_twice = by_category(densities.D2)
        eta_and_upper = by_category(densities.CROSS1)
        upper_twice = by_category(densities.SECOND_TWICE)
        lower_twice = eta_twice + 2 * eta_and_upper + upper_twice
        neighbours = -(eta_and_upper + upper_twice)[1:-1]
        return np.diag(upper_twice[:-1] + lower_twice[1:]) + np.diag(neighbours, 1) + np.diag(neighbours, -1)

    @property
    def wording(self) -> Wording:
        return replace(
            super().wording,
            title=f"ordinal {self.link_function.adjective}",
            subject=lambda outcome: f"a higher {outcome}",
            coding=" < ".join(self.labels),
            instead_of_absorbing="Use nw.glmm, or family='binomial' on one split of the categories.",
        )

    @property
    def step_one_name(self) -> str:
        return f"o{self.link}"

    def facts(self, outcome: str, y: Floats, own: Floats, errors: Floats) -> dict[str, str]:
        return {"Categories": self.wording.coding}


def _distances(eta: Floats, cuts: Floats) -> Floats:
    """Return each cut point less eta (..., cuts)."""
    return cuts - np.asarray(eta)[..., None]
