"""The distributions of an outcome given its linear predictor: binomial, Poisson, negative binomial, ordinal.

Throughout, `y` is (rows,) floats and `eta` the linear predictor, offset included. `own` holds the family's
own parameters as they are reported: none, the dispersion, or the cut points. Every log density is concave
in `eta` and has all its constants. A search without constraints moves ``family.free(own)``.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from nestwise.estimators import densities
from nestwise.estimators.parameters import DISPERSION, Parameter, Parameters
from nestwise.numerics.arrays import Floats, plain

LINKS = {
    "binomial": ("logit", "probit", "cloglog"),
    "poisson": ("log",),
    "negbin": ("log",),
    "ordinal": ("logit", "probit", "cloglog"),
}
NO_OWN: Floats = np.empty(0)


class Link(NamedTuple):
    """The distribution of the latent error behind a link."""

    cdf: Any
    pdf: Any
    quantile: Any
    variance: float


_LATENT = {
    "logit": Link(
        special.expit, lambda x: special.expit(x) * special.expit(-x), special.logit, math.pi**2 / 3
    ),
    "probit": Link(special.ndtr, lambda x: np.exp(-x * x / 2) / math.sqrt(2 * math.pi), special.ndtri, 1.0),
    "cloglog": Link(
        lambda x: -np.expm1(-np.exp(np.minimum(x, 700))),
        lambda x: np.exp(x - np.exp(np.minimum(x, 700))),
        lambda p: np.log(-np.log1p(-p)),
        math.pi**2 / 6,
    ),
}
_LINK_CODES = {
    "logit": densities.LOGIT,
    "probit": densities.PROBIT,
    "cloglog": densities.CLOGLOG,
    "log": densities.LOG,
}


class Derivatives(NamedTuple):
    """Each row's log density l and its derivatives."""

    value: Floats  # (rows,)
    d1: Floats  # (rows,): l', by eta
    d2: Floats  # l'', never positive
    d3: Floats  # l'''
    by_own: Floats  # (3, own, rows): those of l, l' and l'' by each own parameter


@dataclass(frozen=True, eq=False)
class Family(ABC):
    """What an estimator needs to know of an outcome's distribution."""

    name: ClassVar[str]
    kind: ClassVar[int]
    link: str = "log"

    @property
    def own_parameters(self) -> Parameters:
        """The own parameters' rows of the parameter table."""
        return ()

    @property
    def own_names(self) -> tuple[str, ...]:
        """Their labels."""
        return tuple(parameter.label for parameter in self.own_parameters)

    @property
    def n_cuts(self) -> int:
        """How many of the own parameters are cut points, which a fit reports after the coefficients."""
        return 0

    @property
    def may_be_overdispersed(self) -> bool:
        """Whether the mean fixes a variance that real outcomes often exceed."""
        return False

    @property
    def logistic(self) -> bool:
        """Whether this is the logistic model of 0 and 1, which has tuned kernels of its own."""
        return self.name == "binomial" and self.link == "logit" and not self.may_be_overdispersed

    @property
    def codes(self) -> tuple[int, int]:
        """The kind and the link, as `densities` numbers them."""
        return self.kind, _LINK_CODES[self.link]

    def take(self, rows: Any) -> Self:
        """Return the family of the rows that the index `rows` selects."""
        return self

    def own_of(self, values: Floats, n_coef: int) -> Floats:
        """Pick the own parameters from all `values`: cuts end the coefficients, and a dispersion is last."""
        end = n_coef if self.n_cuts else len(values)
        return values[end - len(self.own_names) : end]

    def log_density(self, y: Floats, eta: Floats, own: Floats = NO_OWN) -> Floats:
        """Return each row's log density."""
        return self.terms(y, eta, own)[0] + self.constant(y, own)[0]

    def eta_derivatives(self, y: Floats, eta: Floats, own: Floats = NO_OWN) -> Floats:
        """Return (4, rows): l less its `constant`, l', l'' and l'''. That is all a search for modes needs."""
        return self.terms(y, eta, own)[:4]

    def derivatives(self, y: Floats, eta: Floats, own: Floats = NO_OWN) -> Derivatives:
        """Return all that the gradient of a Laplace approximation needs."""
        terms, constant = self.terms(y, eta, own), self.constant(y, own)
        terms[4] += constant[1]
        by_own = self.by_own(y, terms[1:4], terms[4:7])
        return Derivatives(terms[0] + constant[0], terms[1], terms[2], terms[3], by_own)

    def own_hessian(self, y: Floats, eta: Floats, own: Floats, weights: Floats) -> Floats:
        """Return the weighted sum of the rows' second derivatives (own, own) by the own parameters."""
        return np.empty((0, 0))

    def free(self, own: Floats) -> Floats:
        """Return the own parameters on a scale where any value is allowed."""
        return own

    def natural(self, free: Floats) -> tuple[Floats, Floats]:
        """Undo `free`. Also returns the derivatives (own, free)."""
        return free, np.empty((0, 0))

    @abstractmethod
    def start(self, y: Floats, weights: Floats, offset: Floats | float = 0.0) -> tuple[float, Floats]:
        """Return the constant and the own parameters of a model without predictors, or values near them."""

    @abstractmethod
    def mean(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        """Return the probability of an event, the expected count, or the expected score. Any shape."""

    @abstractmethod
    def mean_slope(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        """Return the derivative of `mean` by eta."""

    @abstractmethod
    def draw(self, eta: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        """Return outcomes in the shape of `eta` (..., rows)."""

    def latent_variance(self, own: Floats = NO_OWN, mean: float = np.nan) -> float:
        """Return the residual variance on the scale of eta. That of counts depends on their `mean`."""
        return _LATENT[self.link].variance

    # The methods below connect a family to the compiled densities.

    @abstractmethod
    def describe(self, y: Floats, own: Floats) -> tuple[Floats, Floats]:
        """Return each row's `first` and `second`, as `densities` defines them."""

    def constant(self, y: Floats, own: Floats) -> Floats:
        """Return the part of the log density without eta, and two derivatives by `second` (3, rows)."""
        return np.zeros((3, len(y)))

    def by_own(self, y: Floats, by_eta: Floats, by_second: Floats) -> Floats:
        """Turn derivatives (..., rows) by eta and `second` into those (..., own, rows) by own parameters."""
        return np.empty((*by_eta.shape[:-1], 0, len(y)))

    def terms(self, y: Floats, eta: Floats, own: Floats) -> Floats:
        """Return each row's `densities.Terms` (8, rows)."""
        table = np.zeros((8, len(y)))
        densities.tabulate(*self.codes, *map(plain, (*self.describe(y, own), eta)), table)
        return table


@dataclass(frozen=True, eq=False)
class Binomial(Family):
    """`y` events in `trials` (rows,), or in one trial each, with the probability F(eta)."""

    name, kind = "binomial", densities.BINOMIAL
    link: str = "logit"
    trials: Floats | None = None

    @property
    def sizes(self) -> Floats | float:
        """The trials of each row."""
        return 1.0 if self.trials is None else self.trials

    @property
    def may_be_overdispersed(self) -> bool:
        return self.trials is not None

    def take(self, rows: Any) -> Self:
        return self if self.trials is None else replace(self, trials=self.trials[rows])

    def start(self, y: Floats, weights: Floats, offset: Floats | float = 0.0) -> tuple[float, Floats]:
        share = np.clip(weights @ y / (weights * self.sizes).sum(), 1e-10, 1 - 1e-10)
        return float(_LATENT[self.link].quantile(share) - np.mean(offset)), NO_OWN

    def mean(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        return _LATENT[self.link].cdf(eta)

    def mean_slope(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        return _LATENT[self.link].pdf(eta)

    def draw(self, eta: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        return rng.binomial(np.asarray(self.sizes, np.int64), self.mean(eta)).astype(float)

    def describe(self, y: Floats, own: Floats) -> tuple[Floats, Floats]:
        return y, self.sizes - y

    def constant(self, y: Floats, own: Floats) -> Floats:
        table = np.zeros((3, len(y)))
        if self.trials is not None:
            table[0] = -np.log1p(self.trials) - special.betaln(y + 1, self.trials - y + 1)
        return table


@dataclass(frozen=True, eq=False)
class Poisson(Family):
    """Counts with the mean and the variance exp(eta)."""

    name, kind = "poisson", densities.POISSON

    @property
    def may_be_overdispersed(self) -> bool:
        return not self.own_names

    def start(self, y: Floats, weights: Floats, offset: Floats | float = 0.0) -> tuple[float, Floats]:
        exposure = np.max(offset) + math.log((weights * np.exp(offset - np.max(offset))).sum())
        return math.log(max(float(weights @ y), 1e-10)) - float(exposure), NO_OWN

    def mean(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        return np.exp(eta)

    def mean_slope(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        return np.exp(eta)

    def draw(self, eta: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        mean, dispersion = np.exp(eta), own.sum()
        if dispersion > 0:
            mean = mean * rng.gamma(1 / dispersion, dispersion, mean.shape)
        return rng.poisson(np.minimum(mean, 1e15)).astype(float)

    def latent_variance(self, own: Floats = NO_OWN, mean: float = np.nan) -> float:
        """Return the log-normal approximation of Nakagawa, Johnson and Schielzeth (2017)."""
        return math.log1p(1 / mean + own.sum())

    def describe(self, y: Floats, own: Floats) -> tuple[Floats, Floats]:
        return y, np.full(len(y), own.sum())

    def constant(self, y: Floats, own: Floats) -> Floats:
        table = densities.rising(plain(y), float(own[0])) if len(own) else np.zeros((3, len(y)))
        table[0] -= special.gammaln(y + 1)
        return table


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Poisson):
    """Counts with the mean m = exp(eta) and the variance m + dispersion m**2.

    The dispersion is Stata's alpha, and 1 / theta in R. Its free form is its square root, so that a maximum
    at zero, the Poisson model, is an ordinary stationary point.
    """

    name, kind = "negbin", densities.NEGBIN

    @property
    def own_parameters(self) -> Parameters:
        return (DISPERSION,)

    def own_hessian(self, y: Floats, eta: Floats, own: Floats, weights: Floats) -> Floats:
        return np.array([[weights @ (self.terms(y, eta, own)[7] + self.constant(y, own)[2])]])

    def free(self, own: Floats) -> Floats:
        return np.sqrt(own)

    def natural(self, free: Floats) -> tuple[Floats, Floats]:
        return free**2, 2 * free[None]

    def start(self, y: Floats, weights: Floats, offset: Floats | float = 0.0) -> tuple[float, Floats]:
        return super().start(y, weights, offset)[0], np.array([0.3])

    def by_own(self, y: Floats, by_eta: Floats, by_second: Floats) -> Floats:
        return by_second[..., None, :]


@dataclass(frozen=True, eq=False)
class Ordinal(Family):
    """Categories coded from 0, with P(y <= c) = F(cut[c] - eta). The cut points stand in for a constant.

    `scores` has a number for each category, which `mean` averages. The free form of the cut points is the
    first and the logarithms of the gaps.
    """

    name, kind = "ordinal", densities.ORDINAL
    link: str = "logit"
    scores: tuple[float, ...] = (1.0, 2.0)

    @property
    def own_parameters(self) -> Parameters:
        return tuple(Parameter("cut point", name=f"cut{c}") for c in range(1, len(self.scores)))

    @property
    def n_cuts(self) -> int:
        return len(self.scores) - 1

    def own_hessian(self, y: Floats, eta: Floats, own: Floats, weights: Floats) -> Floats:
        terms, codes = self.terms(y, eta, own), y.astype(np.int64)
        d2, cross, upper = (np.bincount(codes, weights * terms[k], len(self.scores)) for k in (2, 5, 7))
        both, lower = -(cross + upper)[1:-1], d2 + 2 * cross + upper
        return np.diag(upper[:-1] + lower[1:]) + np.diag(both, 1) + np.diag(both, -1)

    def free(self, own: Floats) -> Floats:
        return np.concatenate([own[:1], np.log(np.diff(own))])

    def natural(self, free: Floats) -> tuple[Floats, Floats]:
        gaps = np.concatenate([[1.0], np.exp(free[1:])])
        return free[0] - 1 + gaps.cumsum(), np.tri(len(free)) * gaps

    def start(self, y: Floats, weights: Floats, offset: Floats | float = 0.0) -> tuple[float, Floats]:
        below = np.maximum(np.bincount(y.astype(np.int64), weights, len(self.scores)), 1e-10).cumsum()
        return 0.0, _LATENT[self.link].quantile(below[:-1] / below[-1]) + np.mean(offset)

    def probabilities(self, eta: Floats, own: Floats) -> Floats:
        """Return the probabilities (..., categories)."""
        return np.diff(_LATENT[self.link].cdf(own - np.asarray(eta)[..., None]), prepend=0.0, append=1.0)

    def mean(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        return self.scores[-1] - _LATENT[self.link].cdf(own - np.asarray(eta)[..., None]) @ np.diff(
            self.scores
        )

    def mean_slope(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        return _LATENT[self.link].pdf(own - np.asarray(eta)[..., None]) @ np.diff(self.scores)

    def draw(self, eta: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        return np.searchsorted(own, eta + _LATENT[self.link].quantile(rng.random(eta.shape))).astype(float)

    def describe(self, y: Floats, own: Floats) -> tuple[Floats, Floats]:
        cuts, codes = np.concatenate([[-np.inf], own, [np.inf]]), y.astype(np.int64)
        return cuts[codes], cuts[1:][codes]

    def by_own(self, y: Floats, by_eta: Floats, by_second: Floats) -> Floats:
        # Moving both cuts and eta together changes nothing, which gives the derivative by the lower cut.
        table = np.zeros((*by_eta.shape[:-1], len(self.scores) + 1, len(y)))
        codes, rows = y.astype(np.int64), np.arange(len(y))
        table[..., codes, rows], table[..., codes + 1, rows] = -by_eta - by_second, by_second
        return table[..., 1:-1, :]
