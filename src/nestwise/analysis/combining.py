"""One fit from those of several imputations or plausible values."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np
import pandas as pd

from nestwise.analysis.imputations import mean_of
from nestwise.analysis.protocol import Fitted
from nestwise.errors import DataError, UsageError, listing
from nestwise.estimators.combined import CombinedModel
from nestwise.inference.rubin import Rubin


@runtime_checkable
class ByUnit(Protocol):
    """A step one, which has a fit for each unit and pools those itself."""

    def with_imputations(self, each: Any) -> Any: ...


AnyFit = TypeVar("AnyFit", bound=Fitted | ByUnit)

_MUST_AGREE: dict[str, Callable[[Fitted], Any]] = {
    "model": lambda fit: fit.title,
    "likelihood": lambda fit: fit.estimate.kind,
    "link": lambda fit: fit.link,
    "event": lambda fit: fit.event,
    "order of terms": lambda fit: fit.estimate.names,
    "cov_type": lambda fit: fit.options.get("cov_type"),
    "number of rows": lambda fit: len(fit.design.rows),
    "number of groups": lambda fit: [len(level) for level in fit.design.levels],
}


def combine(fits: Iterable[AnyFit]) -> AnyFit:
    """Pool the fits of one model to several imputations or plausible values, by Rubin's rules.

    The result is a fit of the same kind. Its coefficients and variances are the means, its errors add the
    spread between the fits to their own, and its degrees of freedom are Barnard and Rubin's (1999).
    ``fit.fmi`` is the fraction of missing information, and ``fit.imputations`` holds the single fits. It has
    no likelihood, so `llf`, `aic` and `bic` are NaN. Results of `twostep` are pooled group by group.

    Raises
    ------
    DataError
        If the fits differ in their model, terms, kind of standard errors, rows or groups.

    Examples
    --------
    >>> import numpy as np, nestwise as nw
    >>> pupils, rng = nw.datasets.load("hsb82"), np.random.default_rng(0)
    >>> draws = [pupils.assign(pv=pupils["mAch"] + rng.normal(0, 2, len(pupils))) for _ in range(5)]
    >>> fit = nw.combine(nw.lmm("pv ~ cses + (1 | school)", each) for each in draws)
    >>> len(fit.imputations), fit.params.round().to_list()
    (5, [13.0, 2.0])
    """
    each: tuple[Any, ...] = (
        tuple(fits.values() if isinstance(fits, Mapping) else fits) if np.iterable(fits) else ()
    )
    if len(each) > 1 and all(isinstance(fit, ByUnit) for fit in each):
        return each[0].with_imputations(each)
    if len(each) < 2 or not all(isinstance(fit, Fitted) for fit in each):
        raise UsageError("nw.combine needs a list of two or more fits, one for each imputation.")
    first = each[0]
    for number, fit in enumerate(each, 1):
        _check_alike(first, fit, number)
    rubin = Rubin(np.array([fit.estimate.values for fit in each]), tuple(fit.uncertainty for fit in each))
    total = rubin.uncertainty()
    estimate = replace(
        first.estimate,
        model=CombinedModel(parameters=first.estimate.parameters, each=tuple(fit.estimate for fit in each)),
        status=max(fit.estimate.status for fit in each),
        llf=np.nan,
        values=rubin.values.mean(axis=0),
        cov=total.cov,
        df=rubin,
    )
    pooled = {field.name: _pool([vars(fit)[field.name] for fit in each]) for field in fields(first)}
    outcomes = ", ".join(dict.fromkeys(fit.design.formula.outcome for fit in each))
    pooled |= {
        "title": f"{first.title}, combined over {len(each)} imputations",
        "formula": first.formula.replace(first.design.formula.outcome, outcomes, 1),
        "estimate": estimate,
        "uncertainty": total,
        "notes": _notes(each),
        "imputations": each,
    }
    return replace(first, **pooled)


def _pool(values: list[Any]) -> Any:
    """Return the mean of measurements, whether any of some flags is set, and else the first value."""
    first = values[0]
    if isinstance(first, bool):
        return any(values)
    if isinstance(first, float | pd.Series | pd.DataFrame) and np.asarray(first).dtype.kind == "f":
        return mean_of(values)
    return first


def _check_alike(first: Fitted, fit: Fitted, number: int) -> None:
    if fit.imputations:
        raise DataError(f"Fit {number} is combined already. Combine all the single fits at once.")
    if odd := sorted(set(first.estimate.names) ^ set(fit.estimate.names)):
        raise DataError(
            f"Fits with different terms cannot be combined: only one of the fits 1 and {number} has "
            f"{listing(odd)}."
        )
    reason = "Rubin's rules need one model, fitted to completed versions of the same rows."
    for what, fact in _MUST_AGREE.items():
        if fact(first) != fact(fit):
            raise DataError(
                f"The fits 1 and {number} differ in their {what}: {fact(first)!r} and {fact(fit)!r}. {reason}"
            )
    for ours, theirs in zip(first.strata, fit.strata, strict=True):
        if odd := list(ours.labels.symmetric_difference(theirs.labels)):
            raise DataError(
                f"Only one of the fits 1 and {number} has the groups {listing(odd, 4)} of {ours.name!r}. "
                f"{reason}"
            )


def _notes(each: tuple[Fitted, ...]) -> tuple[str, ...]:
    counts = Counter(note for fit in each for note in fit.notes)
    notes = [note if n >= len(each) else f"In {n} of {len(each)} fits: {note}" for note, n in counts.items()]
    if all(np.array_equal(fit.params, each[0].params, equal_nan=True) for fit in each):
        notes.append("The fits are all the same, so the errors hold no uncertainty from imputation.")
    return tuple(notes)
