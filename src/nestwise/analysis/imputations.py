"""An analysis of a combined fit is made on each imputation's fit, and then pooled."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import pandas as pd

from nestwise.analysis.protocol import Fitted
from nestwise.errors import DataError
from nestwise.inference.rubin import pool
from nestwise.numerics.arrays import Floats

Method = TypeVar("Method", bound=Callable[..., Any])


class Estimated(NamedTuple):
    """Some quantities (c,), with their sampling variances and degrees of freedom."""

    estimate: Floats
    variance: Floats
    df: Floats


def by_rubin(each: Sequence[Estimated]) -> Estimated:
    """Pool the imputations' results by Rubin's rules. That of a single fit stays as it is."""
    if len(each) == 1:
        return each[0]
    return Estimated(*pool(*(np.array(part) for part in zip(*each, strict=True))))


def averaged(method: Method) -> Method:
    """Make a method of a fit return, for a combined fit, the mean over its imputations."""

    @wraps(method)
    def over_imputations(fit: Fitted, *args: Any, **kwargs: Any) -> Any:
        if not fit.imputations:
            return method(fit, *args, **kwargs)
        return mean_of([method(own, *args, **kwargs) for own in fit.imputations])

    return cast(Method, over_imputations)


def averaged_by_row(method: Method) -> Method:
    """Do the same for a method with a result for each row of its argument `data`, or else each fitted row."""

    @wraps(method)
    def over_imputations(fit: Fitted, *args: Any, **kwargs: Any) -> Any:
        if not fit.imputations:
            return method(fit, *args, **kwargs)
        each = [method(own, *args, **kwargs) for own in fit.imputations]
        data = args[0] if args else kwargs.get("data")
        if data is None:
            each = [table.iloc[places] for table, places in zip(each, matching_rows(fit), strict=True)]
        return sum(table.set_axis(each[0].index) for table in each) / len(each)

    return cast(Method, over_imputations)


def mean_of(each: Sequence[Any]) -> Any:
    """Average numbers, or tables whose rows match by their labels or, failing that, in order."""
    first = each[0]
    if isinstance(first, pd.Series | pd.DataFrame):
        each = [table.iloc[_places(first.index, table.index)].set_axis(first.index) for table in each]
    return sum(each) / len(each)


def matching_rows(fit: Fitted) -> list[np.ndarray]:
    """Find the first imputation's fitted rows among those of each, all in the order of the caller's data.

    Rows match by their labels. In a long table each imputation has labels of its own, and they match in
    order. Either way a row must stay in its group.
    """
    first, *_ = fit.single_fits
    labels = [own.design.unsort(own.design.rows).index for own in fit.single_fits]
    found = [_places(labels[0], own) for own in labels]
    for number, (own, places) in enumerate(zip(fit.single_fits, found, strict=True), 1):
        for ours, theirs in zip(first.design.levels, own.design.levels, strict=True):
            groups = first.design.unsort(ours.codes), own.design.unsort(theirs.codes).iloc[places]
            if not np.array_equal(*groups):
                raise DataError(
                    f"The rows of the imputations 1 and {number} cannot be matched: they lie in different "
                    f"groups of {ours.name!r}. Sort all imputations alike, or give a row one index in all."
                )
    return found


def _places(wanted: pd.Index, labels: pd.Index) -> np.ndarray:
    if wanted.is_unique and labels.is_unique:
        places = labels.get_indexer(wanted)
        if (places >= 0).all():
            return places
    return np.arange(len(wanted))
