"""Intervals for variances, ICCs and correlations."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from scipy.sparse.csgraph import connected_components

from nestwise.analysis.imputations import Estimated, by_rubin
from nestwise.analysis.protocol import Fitted
from nestwise.analysis.shares import share_function, shared_levels, variance_function
from nestwise.design.columns import names_of
from nestwise.errors import UsageError, caution, choose, listing
from nestwise.estimators.families.links import LINKS
from nestwise.estimators.parameters import SPREADS, covariance_places, positions
from nestwise.inference.coefficients import check_alpha
from nestwise.inference.profile import Function, Region
from nestwise.numerics.arrays import Floats, Integers
from nestwise.progress import Progress


class _Scale(NamedTuple):
    """A quantity's range, and the scale on which Wald's interval is formed: there, its slope, and back."""

    limits: tuple[float, float]
    forth: Callable
    slope: Callable
    back: Callable


_POSITIVE = _Scale((0.0, np.inf), np.log, lambda v: 1 / v, np.exp)
_ANY = _Scale((-np.inf, np.inf), np.positive, np.ones_like, np.positive)
_SHARE = _Scale((0.0, 1.0), special.logit, lambda v: 1 / (v * (1 - v)), special.expit)
_CORRELATION = _Scale((-1.0, 1.0), np.arctanh, lambda r: 1 / (1 - r**2), np.tanh)
_MEDIAN_RATIO = _Scale(
    (1.0, np.inf), lambda m: np.log(np.log(m)), lambda m: 1 / (m * np.log(m)), lambda t: np.exp(np.exp(t))
)
_SCALES = {scale.limits: scale for scale in (_POSITIVE, _ANY, _SHARE, _CORRELATION)}


class _Quantity(NamedTuple):
    """A function of the parameters, and its scale.

    A correlation names its two `variances`. A function of one variance alone says which it `rises_with`.
    """

    function: Function
    scale: _Scale
    variances: tuple[str, ...] = ()
    rises_with: int | None = None


def variance_intervals(
    fit: Fitted, alpha: float = 0.05, method: str | None = None, only: str | Sequence[str] | None = None
) -> pd.DataFrame:
    """Return ``estimate``, ``lower`` and ``upper`` for variances, ICCs, correlations and median ratios.

    Parameters
    ----------
    method : {"profile", "wald", "q"}
        The default profiles the likelihood that was maximised, so it assumes normal effects whatever the
        `cov_type`. A weighted or combined fit has no such likelihood. It gets Wald intervals with its own
        errors, formed for log variances, logits of ICCs and Fisher's z. So does an unstructured covariance by
        default, whose many entries are slow to profile. Step two inverts the test of Cochran's Q, which is
        exact if its standard errors are known.
    only
        The names of the rows that are wanted, to save time in a large model.

    Examples
    --------
    >>> import nestwise as nw
    >>> fit = nw.lmm("mAch ~ 1 + (1 | school)", nw.datasets.load("hsb82"))
    >>> fit.variance_intervals().loc["icc(school)"].round(2).to_list()
    [0.18, 0.15, 0.22]
    """
    check_alpha(alpha)
    known = quantity_names(fit)
    if not known:
        raise UsageError("This fit has no variance to give an interval for. Use nw.glmm for random effects.")
    method = _method(fit, method)
    wanted = known if only is None else names_of(only)
    for name in wanted:
        choose("only", name, known)
    found = some_intervals(fit, wanted, alpha, method)
    if lost := list(found.index[found[["lower", "upper"]].isna().any(axis=1)]):
        why = (
            "the search for it failed"
            if method == "profile"
            else "it has no standard error, as on the boundary"
        )
        caution(f"An end is missing for {listing(lost)}: {why}.")
    return found


def some_intervals(
    fit: Fitted, wanted: list[str], alpha: float = 0.05, method: str | None = None
) -> pd.DataFrame:
    """Return the `wanted` rows of `variance_intervals`, with no warning of a missing end."""
    rows: dict[str, tuple[float, ...]] = {}
    if wanted:
        quantities, method = _quantities(fit), method or _method(fit, None)
        needed = {*wanted, *(variance for name in wanted for variance in quantities[name].variances)}
        each, profile = [_quantities(own) for own in fit.imputations] or [quantities], _Profile(fit, alpha)
        with Progress("Intervals", len(needed), "rows") as bar:
            for name in bar.over(name for name in quantities if name in needed):
                quantity, found = quantities[name], _pooled(fit, [own[name].function for own in each])
                ends: tuple[float, float] | None
                if any(rows[variance][1] == 0 for variance in quantity.variances):
                    ends = quantity.scale.limits  # beside a variance of zero, every correlation fits as well
                elif method == "q":
                    ends = fit.q_profile(alpha)
                elif method == "profile":
                    ends = profile.interval(quantity)
                else:
                    ends = _wald(found, quantity.scale, alpha)
                rows[name] = (float(found.estimate), *(ends or ()))
    return pd.DataFrame([rows[name] for name in wanted], wanted, ["estimate", "lower", "upper"], dtype=float)


def median_ratio_names(fit: Fitted) -> dict[str, str]:
    """Name the row of each level's median odds or rate ratio, if the link has one."""
    ratio = LINKS[fit.link].ratio_name if fit.link in LINKS else None
    return {stratum.name: f"median_{ratio}_ratio({stratum.name})" for stratum in fit.strata if ratio}


def median_ratio(variance: Any) -> Any:
    """Return the median ratio, the higher over the lower, of two groups whose effects have this variance."""
    with np.errstate(over="ignore"):
        return np.exp(np.sqrt(2 * np.maximum(variance, 0.0)) * special.ndtri(0.75))


def _method(fit: Fitted, method: str | None) -> str:
    """Choose the default method, or refuse one that this fit does not have."""
    choose("method", method, (None, "profile", "wald", "q"))
    if method in (None, "q") and fit.q_profile(0.05) is not None:
        return "q"
    if method == "q":
        raise UsageError("Only a step two by 'fgls1' or 'reml', without a random term, has method='q'.")
    if fit.estimate.kind == "moments":
        raise UsageError(
            "A variance that is estimated by moments has only the interval of method='q', and only with "
            "'fgls1'."
        )
    can_profile = not fit.imputations and fit.estimate.kind != "pseudo" and fit.design.survey is None
    if method == "profile" and not can_profile:
        raise UsageError("A weighted, survey or combined fit has no likelihood to profile. Leave method out.")
    is_unstructured = fit.residual_part is not None and fit.residual_part.visits is not None
    return method or ("profile" if can_profile and not is_unstructured else "wald")


class _Profile:
    """A fit's profile intervals. Those that follow from one variance need no search over the whole region."""

    def __init__(self, fit: Fitted, alpha: float) -> None:
        self._fit, self._alpha = fit, alpha
        self._of_variance = cache(partial(fit.estimate.model.variance_interval, fit.estimate, alpha=alpha))

    def interval(self, quantity: _Quantity) -> tuple[float, float]:
        if quantity.rises_with is None or (ends := self._of_variance(quantity.rises_with)) is None:
            return self._region.interval(quantity.function, quantity.scale.limits)
        values = self._fit.estimate.values
        own = np.arange(len(values)) == quantity.rises_with
        lower, upper = (quantity.function(np.where(own, end, values)) for end in ends)
        return lower, upper

    @cached_property
    def _region(self) -> Region:
        return _region(self._fit, self._alpha)


def quantity_names(fit: Fitted) -> list[str]:
    """List the rows of `variance_intervals`."""
    return list(_quantities(fit))


def wald_error(fit: Fitted, name: str) -> tuple[float, float, float]:
    """Return the estimate of a row of `variance_intervals`, its delta-method standard error, and its df."""
    found = _pooled(fit, [_quantities(own)[name].function for own in fit.single_fits])
    return float(found.estimate), float(np.sqrt(found.variance)), float(found.df)


def _quantities(fit: Fitted) -> dict[str, _Quantity]:
    """Return what gets an interval: variances and the like, then ICCs, correlations and median ratios."""
    parameters, names = fit.estimate.parameters, fit.estimate.names
    found = {}
    for j in positions(parameters, *SPREADS):
        found[names[j]] = _Quantity(partial(_entry, j), _SCALES[parameters[j].bounds], rises_with=j)
    only_variance = j if len(found) == 1 else None
    if fit.strata:
        shares, levels = share_function(fit), [stratum.name for stratum in fit.strata]
        for level, own in zip(levels, np.eye(len(levels)), strict=True):
            found[f"icc({level})"] = _Quantity(partial(_sum_of, own, shares), _SHARE, (), only_variance)
        for level, shared in zip(levels, shared_levels(fit), strict=True):
            if shared.sum() > 1:
                found[f"icc_cumulative({level})"] = _Quantity(partial(_sum_of, shared, shares), _SHARE)
    variances = positions(parameters, "variance")
    places = covariance_places(parameters, variances)
    for row, column in zip(*np.nonzero(np.triu(places >= 0, 1)), strict=True):
        both, a, b = places[row, column], variances[row], variances[column]
        function = partial(_correlation, both, a, b)
        found[f"cor({parameters[both].subject})"] = _Quantity(function, _CORRELATION, (names[a], names[b]))
    for depth, (stratum, name) in enumerate(zip(fit.strata, median_ratio_names(fit).values(), strict=False)):
        function = partial(_median_ratio, depth, variance_function(fit))
        found[name] = _Quantity(
            function, _MEDIAN_RATIO, (), stratum.places.item() if stratum.places.size == 1 else None
        )
    return found


def _entry(j: int, values: Floats) -> float:
    return values[j]


def _sum_of(levels: np.ndarray, shares: Callable[[Floats], Floats], values: Floats) -> float:
    return levels @ shares(values)


def _median_ratio(level: int, variances: Callable[[Floats], Floats], values: Floats) -> float:
    return median_ratio(variances(values)[level])


def _correlation(both: int, a: int, b: int, values: Floats) -> float:
    product = values[a] * values[b]
    return np.clip(values[both] / np.sqrt(product), -1, 1) if product > 0 else np.nan


def _covariance_matrices(fit: Fitted) -> list[Integers]:
    """Return the positions (q, q) of each covariance matrix. A lone variance or a dispersion is one too."""
    parameters = fit.estimate.parameters
    places = covariance_places(parameters, positions(parameters, "variance", "dispersion"))
    count, block = connected_components(places >= 0)
    return [places[np.ix_(block == b, block == b)] for b in range(count)]


def _region(fit: Fitted, alpha: float) -> Region:
    estimate, blocks = fit.estimate, _covariance_matrices(fit)
    model = estimate.model.with_rule_of(estimate)
    free, loglik = np.isfinite(estimate.values), model.loglik
    free[np.concatenate([places.ravel() for places in blocks])] = False
    if model.concentrates:
        free[: model.n_coef], loglik = False, model.concentrated
    elif model.kind == "REML":
        free[: model.n_coef] = False
    columns = {j: stratum.z[:, e] for stratum in fit.strata for e, j in enumerate(stratum.places.diagonal())}
    shaped = []
    for places in blocks:
        z = np.array([columns[j] for j in places.diagonal() if j in columns])
        shaped.append((places, z @ z.T / z.shape[1] if len(z) else None))
    tangents = estimate.model.tangents(estimate)
    return Region(loglik, estimate.values, estimate.cov, shaped, np.flatnonzero(free), alpha, tangents)


def _pooled(fit: Fitted, functions: list[Function]) -> Estimated:
    """Return a quantity, given as a function for each imputation, with its variance by the delta method."""
    return by_rubin([_delta(own, function) for own, function in zip(fit.single_fits, functions, strict=True)])


def _delta(fit: Fitted, function: Function) -> Estimated:
    values, p = fit.estimate.values, len(fit.params)
    errors, gradient = np.sqrt(fit.uncertainty.cov.diagonal().clip(0)), np.zeros(len(values))
    for j in range(p, len(values)):
        size = 1e-6 * (errors[j] if errors[j] > 0 else abs(values[j]))
        if size > 0:
            step = size * np.eye(len(values))[j]
            gradient[j] = (function(values + step) - function(values - step)) / (2 * size)
    variance = fit.uncertainty.variances(np.nan_to_num(gradient)[None])[0]
    groups = [len(stratum.labels) for stratum in fit.strata] + [len(level) for level in fit.design.levels]
    df: float = min(groups) - 1 if groups else len(fit.design.rows) - p
    if fit.design.survey is not None:
        df = fit.design.survey.df
    return Estimated(np.array(function(values)), variance, np.array(float(df)))


def _wald(found: Estimated, scale: _Scale, alpha: float) -> tuple[float, float]:
    estimate = float(found.estimate)
    tolerance = 0.0 if scale is _POSITIVE else 1e-9
    at_limit = [abs(estimate - limit) <= tolerance for limit in scale.limits]
    if any(at_limit) or estimate == 0:
        lower, upper = np.where(at_limit, scale.limits, np.nan)
        return lower, upper
    margin = special.stdtrit(found.df, 1 - alpha / 2) * np.sqrt(found.variance) * scale.slope(estimate)
    with np.errstate(over="ignore"):
        return scale.back(scale.forth(estimate) - margin), scale.back(scale.forth(estimate) + margin)
