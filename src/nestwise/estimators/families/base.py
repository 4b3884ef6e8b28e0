"""All that the library asks of an outcome's distribution.

Throughout, `y` is (rows,) floats and `eta` the linear predictor, offset included. `own` holds the family's
own parameters as they are reported: none, a dispersion, or cut points. Every log density is concave in `eta`
and has all its constants. A search without constraints moves ``family.free(own)``.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from nestwise.estimators.families import densities
from nestwise.estimators.families.links import LINKS, Link
from nestwise.estimators.families.outcome import Outcome
from nestwise.estimators.families.wording import Wording
from nestwise.estimators.parameters import DISPERSION, Parameters
from nestwise.numerics.arrays import Floats, plain

NO_OWN: Floats = np.empty(0)


class Derivatives(NamedTuple):
    """Each row's log density l and its derivatives."""

    value: Floats  # (rows,)
    d1: Floats  # (rows,): l', by eta
    d2: Floats  # l'', never positive
    d3: Floats  # l'''
    by_own: Floats  # (3, own, rows): those of l, l' and l'' by each own parameter


@dataclass(frozen=True, eq=False)
class Family(ABC):
    """An outcome's distribution given its linear predictor. A subclass overrides what differs from here.

    Attributes
    ----------
    name, links
        What ``family=`` and ``link=`` call it and the links that it takes, the default first.
    labels : tuple of str
        Once it has `read` an outcome: the event, or the categories from lowest to highest.
    """

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    takes_trials: ClassVar[bool] = False  # whether its outcome may be cbind(events, others)

    link: str
    labels: tuple[str, ...] = field(default=(), kw_only=True)

    # The outcome

    @abstractmethod
    def read(self, outcome: Outcome) -> tuple[Self, Floats]:
        """Check and code an outcome. Return the family that knows its labels and trials, and `y`."""

    @abstractmethod
    def check_coded(self, y: Floats) -> None:
        """Refuse values (..., rows) that a coded outcome cannot have."""

    def take(self, rows: Any) -> Self:
        """Return the family of the rows that the index `rows` selects."""
        return self

    def observed(self, y: Floats) -> Floats:
        """Return the outcome on the scale of `mean`."""
        return y

    @property
    def sizes(self) -> Floats | float:
        """How many observations each row stands for."""
        return 1.0

    @property
    def largest(self) -> Floats | float:
        """The largest `y` that each row can have."""
        return math.inf

    def is_degenerate(self, y: Floats) -> bool:
        """Tell whether the outcome is so constant that the intercept or a cut point is infinite."""
        return not y.any() or bool((y == self.largest).all())

    @property
    def one_row_shows_spread(self) -> bool:
        """Whether a single row tells something of a variance, as a count does and one trial does not."""
        return True

    @property
    def may_be_overdispersed(self) -> bool:
        """Whether the mean fixes a variance that real outcomes often exceed."""
        return False

    # The family's own parameters

    @property
    def own_parameters(self) -> Parameters:
        """Their rows of the parameter table."""
        return ()

    @property
    def own_names(self) -> tuple[str, ...]:
        """Their labels."""
        return tuple(parameter.label for parameter in self.own_parameters)

    @property
    def n_cuts(self) -> int:
        """How many of them are cut points, which stand in for the constant and end the coefficients."""
        return 0

    @property
    def has_dispersion(self) -> bool:
        """Whether its own parameter is a dispersion, which is the last of a model's parameters."""
        return not self.n_cuts and DISPERSION in self.own_parameters

    @property
    def without_dispersion(self) -> "Family | None":
        """The family that this one is at a dispersion of zero, if the dispersion can be zero."""
        return None

    @property
    def with_dispersion(self) -> "Family | None":
        """For counts, the family that adds a dispersion times the squared mean to this one's variance."""
        return None

    def own_of(self, values: Floats, n_coef: int) -> Floats:
        """Pick the own parameters from all `values`."""
        end = n_coef if self.n_cuts else len(values)
        return values[end - len(self.own_parameters) : end]

    def free(self, own: Floats) -> Floats:
        """Return the own parameters on a scale where any value is allowed."""
        return own

    def natural(self, free: Floats) -> tuple[Floats, Floats]:
        """Undo `free`. Also returns the derivatives (own, free)."""
        return free, np.eye(len(free))

    def on_present(self, y: Floats) -> tuple[Self, Floats, np.ndarray]:
        """Return the family and the codes of the categories that occur in `y`, for a fit to those alone.

        Also returns where each cut point of this family stands among those of that one, or -1.
        """
        return self, y, np.empty(0, dtype=int)

    # Starting values

    @abstractmethod
    def start(self, y: Floats, weights: Floats, offset: Floats | float = 0.0) -> tuple[float, Floats]:
        """Return the constant and the own parameters of a model without predictors, or values near them."""

    def quick_start(self, x: Floats, y: Floats, weights: Floats, offset: Floats | float) -> Floats | None:
        """Return rough coefficients of the standardised columns `x`, if it is sure that none is infinite."""
        return None

    def linearised(self, y: Floats, offset: Floats | float) -> Floats:
        """Return a rough stand-in for the outcome, on which a linear model shows how the groups differ."""
        return self.observed(y)

    # Moments and draws

    @property
    def link_function(self) -> Link:
        """The link that `link` names."""
        return LINKS[self.link]

    def mean(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        """Return the expected value of `observed`, by default the inverse link. `eta` has any shape."""
        return self.link_function.inverse(eta)

    def mean_parts(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        """Return terms (parts, ...) whose sum is `mean`. Each cut point has one, a function of cut - eta."""
        return self.mean(eta, own)[None]

    def mean_slope(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        """Return the derivative of `mean` by eta."""
        return self.link_function.slope(eta)

    @abstractmethod
    def variance(self, eta: Floats, own: Floats = NO_OWN) -> Floats:
        """Return the variance of `observed`."""

    def probabilities(self, eta: Floats, own: Floats) -> Floats:
        """Return each category's probability (..., categories). Only a family with cut points has them."""
        raise NotImplementedError

    def latent_variance(self, own: Floats = NO_OWN, mean: float = np.nan) -> float:
        """Return the rows' variance on the scale of eta, for the ICC.

        Without a latent error, it is that of a log-normal outcome with this family's variance at the `mean`
        (Nakagawa, Johnson and Schielzeth 2017).
        """
        if (variance := self.link_function.error_variance) is not None:
            return variance
        return math.log1p(self.variance(np.log([mean]), own)[0] / mean**2)

    @abstractmethod
    def draw(self, eta: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        """Return outcomes `y` in the shape of `eta` (..., rows)."""

    # The log density

    @property
    @abstractmethod
    def density(self) -> int:
        """The number under which `densities` has the terms that involve eta."""

    @property
    def is_plain_logistic(self) -> bool:
        """Whether this is the logistic model of 0 and 1, which has tuned kernels of its own."""
        return False

    @property
    def has_bounded_slope(self) -> bool:
        """Whether the log density falls at most linearly in eta, so that a long Newton step does no harm."""
        return self.link == "logit"

    @abstractmethod
    def describe(self, y: Floats, own: Floats) -> tuple[Floats, Floats]:
        """Return each row's `first` and `second`, as `densities` defines them."""

    def fixed_terms(self, y: Floats) -> Floats:
        """Return the part (rows,) of the log density that involves no parameter."""
        return np.zeros(len(y))

    def dispersion_terms(self, y: Floats, own: Floats) -> Floats:
        """Return the part that involves a dispersion but not eta, and two derivatives by it (3, rows)."""
        return np.zeros((3, len(y)))

    def by_own(self, y: Floats, by_eta: Floats, by_second: Floats) -> Floats:
        """Turn derivatives (..., rows) by eta and `second` into those (..., own, rows) by own parameters.

        By default a dispersion is `second`.
        """
        if self.has_dispersion:
            return by_second[..., None, :]
        return np.empty((*by_eta.shape[:-1], 0, len(y)))

    def own_hessian(self, y: Floats, eta: Floats, own: Floats, weights: Floats) -> Floats:
        """Return the weighted sum of the rows' second derivatives (own, own) by the own parameters."""
        if not self.has_dispersion:
            return np.empty((0, 0))
        twice = self.terms(y, eta, own)[densities.SECOND_TWICE] + self.dispersion_terms(y, own)[2]
        return np.array([[weights @ twice]])

    def terms(self, y: Floats, eta: Floats, own: Floats) -> Floats:
        """Return each row's `densities.Terms` (8, rows)."""
        first, second = self.describe(y, own)
        table = np.zeros((8, len(y)))
        densities.tabulate(self.density, plain(first), plain(second), plain(eta), table)
        return table

    def constant(self, y: Floats, own: Floats) -> Floats:
        """Return all of the log density that is without eta, and two derivatives by `second` (3, rows)."""
        table = self.dispersion_terms(y, own)
        table[0] += self.fixed_terms(y)
        return table

    def log_density(self, y: Floats, eta: Floats, own: Floats = NO_OWN) -> Floats:
        """Return each row's log density."""
        return self.terms(y, eta, own)[densities.VALUE] + self.constant(y, own)[0]

    def eta_derivatives(self, y: Floats, eta: Floats, own: Floats = NO_OWN) -> Floats:
        """Return (4, rows): l less its `constant`, l', l'' and l'''. That is all a search for modes needs."""
        return self.terms(y, eta, own)[:4]

    def derivatives(self, y: Floats, eta: Floats, own: Floats = NO_OWN) -> Derivatives:
        """Return all that the gradient of a Laplace approximation needs."""
        terms, constant = self.terms(y, eta, own), self.constant(y, own)
        value, by_eta, by_second = terms[0], terms[1:4], terms[4:7]
        by_second[0] += constant[1]
        d1, d2, d3 = by_eta
        return Derivatives(value + constant[0], d1, d2, d3, self.by_own(y, by_eta, by_second))

    # Wording

    @property
    def wording(self) -> Wording:
        """Its words. A subclass replaces some of these, which come from the link."""
        link = self.link_function
        scale = f"{self.link} scale" if link.error_variance is None else "latent scale"
        return Wording(
            title=self.name,
            distribution=self.name,
            ratio=link.ratio_name,
            link=self.link,
            scale=scale,
            icc_scale=scale,
        )

    @property
    def step_one_name(self) -> str:
        """What ``model=`` calls it in a two-step analysis."""
        return self.name

    @property
    def event(self) -> str | None:
        """The value, or the count, whose probability is modelled."""
        return None

    def facts(self, outcome: str, y: Floats, own: Floats, errors: Floats) -> dict[str, str]:
        """Return a summary's lines on the `outcome` and on the own parameters, which have these `errors`."""
        if not self.has_dispersion:
            return {}
        return {"Dispersion": f"{own[0]:.3g} (se {errors[0]:.3g})" if own[0] else "0"}

    def boundary_causes(self, own: Floats) -> list[str]:
        """Say which own parameter is on its boundary, if any is."""
        if self.without_dispersion is None or own[0] > 0:
            return []
        return [f"the dispersion is zero, so this is the {self.without_dispersion.wording.title} fit"]
