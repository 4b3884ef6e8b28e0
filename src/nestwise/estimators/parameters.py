"""The table of a model's parameters. Labels are made from it for display, and are never parsed."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from nestwise.numerics.arrays import Integers

Role = Literal[
    "coefficient",
    "cut point",
    "variance",
    "covariance",
    "path",
    "loading",
    "item variance",
    "dispersion",
    "autocorrelation",
    "variance slope",
]
SPREADS: tuple[Role, ...] = ("variance", "covariance", "dispersion", "autocorrelation", "variance slope")
_SHORT = {
    "variance": "var",
    "item variance": "var",
    "covariance": "cov",
    "autocorrelation": "ar1",
    "variance slope": "logvar",
}


class Variable(NamedTuple):
    """One column of one factor of a formula.

    Attributes
    ----------
    name : str
        The factor as the formula has it, such as ``x``, ``C(sex)`` or ``bs(age, df=3)``.
    column : str or None
        Which of the factor's columns this is, if it can have several: a category, or a spline's number.
    contrast : bool
        Whether that category is set against a base category.
    part : int
        For a split term of a contextual model, the level from the individual up: 1, 2 or 3. Otherwise 0.
    residual : bool
        Whether it stands for what an equation, or a construct, leaves of that part.
    """

    name: str
    column: str | None = None
    contrast: bool = False
    part: int = 0
    residual: bool = False

    @property
    def label(self) -> str:
        """Such as ``x``, ``sex[T.m]`` or ``x[L2]``."""
        label = f"Residual of {self.name}" if self.residual else self.name
        if self.column is not None:
            label += f"[T.{self.column}]" if self.contrast else f"[{self.column}]"
        return f"{label}[L{self.part}]" if self.part else label


Product = tuple[Variable, ...]  # a column of a design matrix; the intercept is the product of nothing
INTERCEPT: Product = ()


def product_label(product: Product) -> str:
    """Name a column, such as ``Intercept`` or ``x:sex[T.m]``."""
    return ":".join([variable.label for variable in product]) or "Intercept"


class Parameter(NamedTuple):
    """One row of the table.

    Attributes
    ----------
    role : str
    variables : tuple of Product
        The column of a coefficient or of a variance; the two of a covariance; or what a path leads to and
        where it starts. The rows' residual variance has none, and nor has a parameter with a `name`.
    level : str or None
        The grouping between whose groups a variance or covariance lies. None stands for the rows.
    of_predictors : bool
        Whether it describes the latent predictors, and not the outcome or its random effects.
    name : str or None
        The label of a parameter that the field knows by a name of its own, such as ``cut1``.
    of_residuals : bool
        Whether it describes how the rows' residuals differ or are correlated. Its `variables` are then
        visits, the time, or a predictor of the log variance.
    limits : tuple of float, optional
        Its `bounds`, if its role does not tell them.
    outcome : str or None
        In a model of several equations, the outcome of a coefficient's own.
    """

    role: Role
    variables: tuple[Product, ...] = ()
    level: str | None = None
    of_predictors: bool = False
    name: str | None = None
    of_residuals: bool = False
    limits: tuple[float, float] | None = None
    outcome: str | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest value that it can take."""
        return self.limits or (0.0 if self.role in ("variance", "dispersion") else -math.inf, math.inf)

    @property
    def is_residual(self) -> bool:
        """Whether this is the variance of the outcome between rows."""
        return self.role == "variance" and not self.variables

    @property
    def label(self) -> str:
        """Such as ``x``, ``var(Residual)``, ``cov(Intercept, x | g)`` or ``var(x[L2])``."""
        if self.name is not None:
            return self.name
        if self.role == "coefficient":
            label = product_label(self.variables[0])
            return label if self.outcome is None else f"{self.outcome} ~ {label}"
        if self.role in ("path", "loading"):
            return f"{self.role}({' ~ '.join(map(product_label, self.variables))})"
        return f"{_SHORT[self.role]}({self.subject})"

    @property
    def subject(self) -> str:
        """What varies or covaries, as it stands in the brackets of `label`."""
        subject = ", ".join(map(product_label, self.variables)) or "Residual"
        if self.of_residuals:
            return f"{subject} | Residual"
        return subject if self.level is None or self.of_predictors else f"{subject} | {self.level}"


Parameters = tuple[Parameter, ...]
RESIDUAL = Parameter("variance")
DISPERSION = Parameter("dispersion", name="dispersion")


def coefficients(products: Iterable[Product]) -> Parameters:
    """Return a coefficient for each column."""
    return tuple(Parameter("coefficient", (product,)) for product in products)


def covariance(first: Product, second: Product, level: str | None, of_predictors: bool = False) -> Parameter:
    """Return the covariance of two effects, or of two latent parts, which is a variance if they are one."""
    if first == second:
        return Parameter("variance", (first,), level, of_predictors)
    return Parameter("covariance", (first, second), level, of_predictors)


def positions(parameters: Sequence[Parameter], *roles: Role) -> list[int]:
    """Return where the parameters with any of these `roles` stand."""
    return [j for j, parameter in enumerate(parameters) if parameter.role in roles]


def covariance_places(parameters: Sequence[Parameter], variances: Sequence[int]) -> Integers:
    """Return the position of each entry (q, q) of the covariance matrix with these `variances`, or -1."""
    place = {parameter: j for j, parameter in enumerate(parameters)}
    places = np.full((len(variances), len(variances)), -1)
    np.fill_diagonal(places, variances)
    for a, one in enumerate(parameters[j] for j in variances):
        for b, other in enumerate(parameters[j] for j in variances):
            both = one._replace(role="covariance", variables=one.variables + other.variables)
            if both in place and (one.level, one.of_predictors) == (other.level, other.of_predictors):
                places[a, b] = places[b, a] = place[both]
    return places
