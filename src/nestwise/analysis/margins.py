"""Average predictions and average slopes on the outcome's scale, with delta-method intervals."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from nestwise import limits
from nestwise.analysis.averages import Average, Setting, evaluate, fitted_frame
from nestwise.analysis.imputations import Estimated, by_rubin
from nestwise.analysis.protocol import Fitted
from nestwise.analysis.steps import either_side, jumps, values_of
from nestwise.design.columns import is_missing, numbers
from nestwise.errors import DataError, UsageError, caution, listing, suggestion
from nestwise.estimators.parameters import Variable
from nestwise.inference.coefficients import check_alpha, inference

_NUMBERS = 1_000_000  # rows times quantities whose weights are held at one time

At = Mapping[str, Any] | None
Quantity = Callable[[Fitted], list[Average]]  # the averages whose sum it is


def margins(fit: Fitted, at: At = None, alpha: float = 0.05) -> pd.DataFrame:
    """Average the predictions over the fitted rows, in the columns of `tidy`.

    `at` maps predictors to values that every row is given in turn, with a result for each combination. With a
    link, the random effects are integrated out, so this is the mean over all groups, not a typical one's.

    Examples
    --------
    >>> import nestwise as nw
    >>> fit = nw.lmm("mAch ~ cses * sector + (1 + cses | school)", nw.datasets.load("hsb82"))
    >>> fit.margins(at={"sector": ["Public", "Catholic"]})["estimate"].round(1).to_dict()
    {'Public': 11.4, 'Catholic': 14.2}
    """
    check_alpha(alpha)
    index, settings = _grid(fit, at)
    # In a linear model the intercept is the average of any absorbed constants, which is all that is needed.
    needs_constants = fit.link != "identity" or "Intercept" not in fit.params
    each = [own.with_constants() if needs_constants else own for own in fit.single_fits]
    index = pd.Index(["average"], name="term") if index is None else index
    return _table(each, [partial(_margin, setting) for setting in settings], index, alpha, "margin")


def slopes(fit: Fitted, name: str, at: At = None, alpha: float = 0.05) -> pd.DataFrame:
    """Average the slope of the prediction by the predictor `name`, in the columns of `tidy`.

    Rows, random effects and `at` are as in `margins`. The slope of a categorical predictor, or of one that
    is only ever 0 or 1, is each category's difference from the first.

    Examples
    --------
    >>> import nestwise as nw
    >>> fit = nw.lmm("mAch ~ cses * sector + (1 + cses | school)", nw.datasets.load("hsb82"))
    >>> fit.slopes("cses", at={"sector": ["Public", "Catholic"]})["estimate"].round(2).to_dict()
    {'Public': 2.8, 'Catholic': 1.46}
    """
    check_alpha(alpha)
    return slope_function(fit, name)(at, alpha)


def slope_function(fit: Fitted, name: str) -> Callable[[At, float], pd.DataFrame]:
    """Check that `name` has a slope, and return `slopes` as a function of `at` and `alpha`."""
    labels = categories(fit, name)
    if labels is None:
        if steps := jumps(fit.design, name):
            raise UsageError(
                f"{steps[0]!r} jumps as {name!r} changes, so there is no slope. Compare fit.margins at some "
                f"values, as in at={{{name!r}: [...]}}."
            )
        changes = {name: partial(_derivative, name)}
    elif len(labels) == 2 and name in fit.params:
        changes = {name: partial(_difference, name, labels[1], labels[0])}
    else:
        changes = {
            Variable(name, f"{label}", contrast=True).label: partial(_difference, name, label, labels[0])
            for label in labels[1:]
        }
    each = [own if own.link == "identity" else own.with_constants() for own in fit.single_fits]

    def at_values(at: At, alpha: float) -> pd.DataFrame:
        index, settings = _grid(fit, at)
        if labels is not None and name in settings[0]:
            raise UsageError(f"The slope of {name!r} compares its categories, so at= cannot fix it.")
        if index is None:
            index = pd.Index(list(changes), name="term")
        elif list(changes) != [name]:
            rows = [(term, *setting.values()) for term in changes for setting in settings]
            index = pd.MultiIndex.from_tuples(rows, names=["term", *settings[0]])
        quantities = [partial(change, setting) for change in changes.values() for setting in settings]
        return _table(each, quantities, index, alpha, f"slope of {name!r}")

    return at_values


def categories(fit: Fitted, name: str) -> list | None:
    """Return the values of a predictor that is categorical or 0 and 1, the base first; or else None."""
    _check_predictor(fit, name)
    return values_of(fit.design, name)


def observed_range(fit: Fitted, name: str) -> tuple[float, float]:
    """Return the lowest and the highest value of a numeric predictor that every imputation reaches."""
    columns = [own.design.frame[name].astype(float) for own in fit.single_fits]
    return max(column.min() for column in columns), min(column.max() for column in columns)


def _check_predictor(fit: Fitted, name: str) -> None:
    known = list(dict.fromkeys(fit.predictors()))
    if name not in known:
        raise UsageError(
            f"{name!r} is not a predictor of this fit, whose columns are {listing(known) or 'none'}."
            f"{suggestion(name, known)}"
        )


def _grid(fit: Fitted, at: At) -> tuple[pd.Index | None, list[Setting]]:
    if at is not None and not isinstance(at, Mapping):
        raise UsageError(f"at maps predictors to values, as in at={{'z': [-1, 0, 1]}}; got {at!r}.")
    if not at:
        return None, [{}]
    values = {name: [v] if isinstance(v, str) or not np.iterable(v) else list(v) for name, v in at.items()}
    for name, own in values.items():
        _check_predictor(fit, name)
        if not own or is_missing(pd.Series(own)).any():
            raise UsageError(f"at needs one or more values of {name!r}, and none missing; got {at[name]!r}.")
    limits.within("combinations of values in at", prod(map(len, values.values())), limits.MARGINS)
    index = pd.MultiIndex.from_product(list(values.values()), names=list(values))
    settings = [dict(zip(values, each, strict=True)) for each in product(*values.values())]
    return index if len(values) > 1 else index.get_level_values(0), settings


def _margin(setting: Setting, fit: Fitted) -> list[Average]:
    return [Average(setting, fit.row_shares)]


def _difference(name: str, label: Any, base: Any, setting: Setting, fit: Fitted) -> list[Average]:
    return [
        Average(setting | {name: label}, fit.row_shares),
        Average(setting | {name: base}, -fit.row_shares),
    ]


def _derivative(name: str, setting: Setting, fit: Fitted) -> list[Average]:
    seen = fitted_frame(fit)[name].to_numpy(dtype=float)
    here = np.full(len(seen), numbers(pd.Series([setting[name]]), name)[0]) if name in setting else seen
    low, high = either_side(seen, here)
    weights = fit.row_shares / (high - low)
    return [Average(setting | {name: high}, weights), Average(setting | {name: low}, -weights)]


def _table(
    each: list[Fitted], quantities: list[Any], index: pd.Index, alpha: float, what: str
) -> pd.DataFrame:
    """Estimate the `quantities` in each imputation's fit, pool them, and say which are not estimable."""
    found = by_rubin([_estimated(own, quantities) for own in each])
    lost = np.isnan(found.estimate)
    if lost.all():
        raise DataError(f"The {what} is not estimable: {each[0].gaps()}.")
    if lost.any():
        caution(f"The {what} is not estimable for {listing(list(index[lost]), 4)}: {each[0].gaps()}.")
    return inference(pd.Series(found.estimate), np.sqrt(found.variance), found.df, alpha).set_axis(index)


def _estimated(fit: Fitted, quantities: list[Quantity]) -> Estimated:
    sums, k = [], len(fit.estimate.values)
    together = max(1, _NUMBERS // len(fit.design.rows))
    for start in range(0, len(quantities), together):
        chosen = quantities[start : start + together]
        each = evaluate(fit, [average for quantity in chosen for average in quantity(fit)])
        sums.append(each.reshape(len(chosen), -1, each.shape[1]).sum(axis=1))
    found = np.vstack(sums)
    estimates, gradients, by_omitted = found[:, 0], found[:, 1 : 1 + k], found[:, 1 + k :]
    # An omitted coefficient could have any value, so whatever depends on one is unknown.
    size = np.abs(gradients).max(axis=1, keepdims=True)
    known = np.isfinite(estimates) & (np.abs(by_omitted) <= 1e-7 * size).all(axis=1)
    variance, df = np.full(len(found), np.nan), np.full(len(found), np.nan)
    if known.any():
        variance[known] = fit.uncertainty.variances(gradients[known])
        df[known] = fit.uncertainty.df(gradients[known, : len(fit.params)])
    return Estimated(np.where(known, estimates, np.nan), variance, df)
