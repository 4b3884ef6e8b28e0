"""Counts: the Poisson and the negative binomial family."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from nestwise.errors import DataError
from nestwise.estimators.families import densities
from nestwise.estimators.families.base import NO_OWN, Family
from nestwise.estimators.families.outcome import Outcome, check_whole, read_counts
from nestwise.estimators.families.wording import Wording
from nestwise.estimators.parameters import DISPERSION, Parameters
from nestwise.numerics.arrays import Floats, plain

_AMPLE = 0.3  # of the information about each coefficient, in the rows with a positive count
_LARGEST_MEAN = 1e15  # from which NumPy still draws


@dataclass(frozen=True, eq=False)
class Counts(Family):
    """What the families of counts with the mean exp(eta) share."""

    links = ("log",)

    link: str = "log"

    def read(self, outcome: Outcome) -> tuple[Self, Floats]:
        remedy = "For a rate, model the count and add offset(log(exposure))."
        counts = read_counts(outcome, outcome.text, remedy)
        if not counts.any() or (np.ptp(counts) == 0 and not outcome.has_offset):
            raise DataError(
                f"The outcome {outcome.text!r} is {counts[0]:g} in every row, so there is nothing to explain."
            )
        return self, counts

    def check_coded(self, y: Floats) -> None:
        check_whole(y, math.inf, "counts")

    def start(self, y: Floats, weights: Floats, offset: Floats | float = 0.0) -> tuple[float, Floats]:
        largest = np.max(offset)  # is taken out, against overflow
        log_exposure = largest + math.log((weights * np.exp(offset - largest)).sum())
        return math.log(max(float(weights @ y), 1e-10)) - float(log_exposure), NO_OWN

    def quick_start(self, x: Floats, y: Floats, weights: Floats, offset: Floats | float) -> Floats | None:
        """Regress the logarithms of the counts on `x`, unless too many are zero.

        Only zeros can be predicted perfectly. So if the other rows alone determine all coefficients, none is.
        """
        positive = x[(y > 0) & (weights > 0)]
        if not x.size or np.linalg.eigvalsh(positive.T @ positive)[0] < _AMPLE * len(y):
            return None
        weighted = x.T * weights
        return np.linalg.solve(weighted @ x, weighted @ self.linearised(y, offset)).astype(float)

    def linearised(self, y: Floats, offset: Floats | float) -> Floats:
        return np.log(y + 0.5) - offset

    def fixed_terms(self, y: Floats) -> Floats:
        return -special.gammaln(y + 1)

    @property
    def wording(self) -> Wording:
        return replace(
            super().wording,
            icc_scale="log scale, at the mean count",
            plural="counts",
            separated="a count of zero",
        )


@dataclass(frozen=True, eq=False)
class Poisson(Counts):
    """Counts whose variance equals their mean."""

    name = "poisson"

    @property
    def may_be_overdispersed(self) -> bool:
        return True

    @property
    def with_dispersion(self) -> Family:
        return NegativeBinomial()

    def variance(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        return self.mean(eta)

    def draw(self, eta: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        return rng.poisson(np.minimum(self.mean(eta), _LARGEST_MEAN)).astype(float)

    @property
    def density(self) -> int:
        return densities.POISSON

    def describe(self, y: Floats, own: Floats) -> tuple[Floats, Floats]:
        return y, np.zeros(len(y))

    @property
    def wording(self) -> Wording:
        return replace(super().wording, title="Poisson", distribution="Poisson")


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Counts):
    """Counts with the mean m and the variance m + dispersion m**2.

    The dispersion is Stata's alpha, and 1 / theta in R. Its free form is its square root, so that a maximum
    at zero, the Poisson model, is an ordinary stationary point.
    """

    name = "negbin"

    @property
    def own_parameters(self) -> Parameters:
        return (DISPERSION,)

    @property
    def without_dispersion(self) -> Family:
        return Poisson()

    def free(self, own: Floats) -> Floats:
        return np.sqrt(own)

    def natural(self, free: Floats) -> tuple[Floats, Floats]:
        return free**2, 2 * free[None]

    def start(self, y: Floats, weights: Floats, offset: Floats | float = 0.0) -> tuple[float, Floats]:
        constant, _ = super().start(y, weights, offset)
        return constant, np.array([0.3])

    def variance(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        mean = self.mean(eta)
        return mean + own[0] * mean**2

    def draw(self, eta: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        mean, dispersion = self.mean(eta), own[0]
        if dispersion > 0:
            mean = mean * rng.gamma(1 / dispersion, dispersion, mean.shape)
        return rng.poisson(np.minimum(mean, _LARGEST_MEAN)).astype(float)

    @property
    def density(self) -> int:
        return densities.NEGBIN

    def describe(self, y: Floats, own: Floats) -> tuple[Floats, Floats]:
        return y, np.full(len(y), own[0])

    def dispersion_terms(self, y: Floats, own: Floats) -> Floats:
        return densities.rising(plain(y), float(own[0]))

    @property
    def wording(self) -> Wording:
        return replace(
            super().wording,
            title="negative binomial",
            distribution="negative binomial",
            instead_of_absorbing="Use nw.glmm, or family='poisson'.",
        )

    def facts(self, outcome: str, y: Floats, own: Floats, errors: Floats) -> dict[str, str]:
        size = super().facts(outcome, y, own, errors)["Dispersion"]
        return {"Dispersion": f"{size}, times the squared mean, is added to the variance"}
