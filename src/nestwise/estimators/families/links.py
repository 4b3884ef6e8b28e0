"""The link functions, which tie a linear predictor eta to a probability or a mean."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special


class Link(NamedTuple):
    """A link function and its wording.

    Attributes
    ----------
    function, inverse, slope
        From the mean to eta; back again; and the derivative of that. For a probability these are the
        quantile function, the distribution function and the density of a latent error.
    error_variance : float or None
        The variance of that latent error, if there is one.
    adjective : str
        What a title calls a regression with this link.
    ratio_name : str
        What an exponentiated coefficient is a ratio of, if it is one.
    """

    function: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    slope: Callable[[Any], Any]
    error_variance: float | None
    adjective: str
    ratio_name: str = ""


def _hazard(eta: Any) -> Any:
    return np.exp(np.minimum(eta, 700))


LINKS = {
    "logit": Link(
        function=special.logit,
        inverse=special.expit,
        slope=lambda eta: special.expit(eta) * special.expit(-eta),
        error_variance=math.pi**2 / 3,
        adjective="logistic",
        ratio_name="odds",
    ),
    "probit": Link(
        function=special.ndtri,
        inverse=special.ndtr,
        slope=lambda eta: np.exp(-eta * eta / 2) / math.sqrt(2 * math.pi),
        error_variance=1.0,
        adjective="probit",
    ),
    "cloglog": Link(
        function=lambda p: np.log(-np.log1p(-p)),
        inverse=lambda eta: -np.expm1(-_hazard(eta)),
        slope=lambda eta: np.exp(eta - _hazard(eta)),
        error_variance=math.pi**2 / 6,
        adjective="cloglog",
    ),
    "log": Link(
        function=np.log,
        inverse=np.exp,
        slope=np.exp,
        error_variance=None,
        adjective="log-linear",
        ratio_name="rate",
    ),
}


def link_with_ratio(ratio_name: str) -> str:
    """Name the link whose exponentiated coefficients are such ratios."""
    return next(name for name, link in LINKS.items() if link.ratio_name == ratio_name)
