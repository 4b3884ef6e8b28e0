"""Outcomes that are not normal: events in trials, counts and ordered categories, and their offsets."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nestwise import limits
from nestwise.design.build import ModelFrame
from nestwise.design.columns import numbers, stored
from nestwise.design.matrices import Matrix, recode, variables
from nestwise.errors import DataError, UsageError, choose, listing
from nestwise.estimators.families import LINKS, Binomial, Family, NegativeBinomial, Ordinal, Poisson
from nestwise.estimators.parameters import Parameters, Variable, coefficients
from nestwise.numerics.arrays import Floats

_ROUNDING = 1e-8  # how far a computed count, such as share * size, may be from a whole number


@dataclass(frozen=True)
class Response:
    """A coded outcome `y` (rows,) on a design's sorted rows, with its `family` and `offset`.

    `labels` names the event of a binomial outcome, or the categories of an ordinal one from lowest to
    highest.
    """

    family: Family
    y: Floats
    offset: Floats | float
    labels: tuple[str, ...] = ()

    @property
    def event(self) -> str | None:
        """What a binomial outcome counts."""
        return self.labels[0] if isinstance(self.family, Binomial) else None

    @property
    def observed(self) -> Floats:
        """The outcome on the scale of the family's mean: a share of the trials, a count, or a score."""
        if isinstance(self.family, Ordinal):
            return np.take(self.family.scores, self.y.astype(int))
        return self.y / self.family.sizes if isinstance(self.family, Binomial) else self.y

    def take(self, rows: np.ndarray | slice) -> "Response":
        """Return the response of some `rows`."""
        offset = np.broadcast_to(self.offset, len(self.y))[rows]
        return replace(self, family=self.family.take(rows), y=self.y[rows], offset=offset)

    def fixed_part(self, fixed: Matrix) -> Matrix:
        """Return the coefficients' columns. Cut points replace the constant, and have columns of zeros."""
        if not (cuts := self.family.n_cuts):
            return fixed
        if "Intercept" not in fixed.names:
            raise UsageError(
                "The cut points take the place of the intercept. Leave '0 +' out of the formula."
            )
        if taken := [name for name in self.family.own_names if name in fixed.names]:
            raise DataError(f"{taken[0]!r} is the name of a cut point. Rename that column.")
        slopes = [j for j, name in enumerate(fixed.names) if name != "Intercept"]
        products = (*(fixed.products[j] for j in slopes), *((Variable(n),) for n in self.family.own_names))
        return Matrix(np.pad(fixed.values[:, slopes], ((0, 0), (0, cuts))), products)

    def parameters(self, fixed: Matrix, variances: Parameters = ()) -> Parameters:
        """Return a model's table: the slopes of `fixed_part`, any cut points, `variances`, any dispersion."""
        own, cuts = self.family.own_parameters, self.family.n_cuts
        slopes = coefficients(fixed.products[: len(fixed.products) - cuts])
        return (*slopes, *own[:cuts], *variances, *own[cuts:])


def choose_link(family: str, link: str | None) -> str:
    """Check the names of a family and its link, and return the link, by default the family's first."""
    choose("family", family, LINKS)
    if link is not None:
        choose(f"The link of the family {family!r}", link, LINKS[family])
    return link or LINKS[family][0]


def code_response(design: ModelFrame, family: str, link: str | None = None) -> Response:
    """Code and check the outcome and the offset of `design` for a `family` of `LINKS`."""
    link, formula = choose_link(family, link), design.formula
    offset = sum((_finite(design, text) for text in formula.offsets), 0.0)
    if formula.counts:
        if family != "binomial":
            raise UsageError(f"{formula.outcome!r} counts events, which needs family='binomial'.")
        events, trials = _events_and_trials(design)
        return Response(
            Binomial(link, trials if (trials > 1).any() else None), events, offset, formula.counts[:1]
        )
    if family == "binomial":
        y, event = _binary(design)
        return Response(Binomial(link), y, offset, (event,))
    if family == "ordinal":
        codes, order = _ordered(design)
        scores = np.asarray(order, float) if order.dtype.kind in "fiu" else np.arange(len(order)) + 1.0
        return Response(Ordinal(link, tuple(scores)), codes, offset, tuple(map(_label, order)))
    counts = _counts(design, formula.outcome)
    if not counts.any() or (np.ptp(counts) == 0 and not formula.offsets):
        raise DataError(
            f"The outcome {formula.outcome!r} is {counts[0]:g} in every row, so there is nothing to explain."
        )
    return Response(Poisson() if family == "poisson" else NegativeBinomial(), counts, offset)


def new_offset(design: ModelFrame, frame: pd.DataFrame) -> Floats | float:
    """Return the offset of the complete new rows `frame`."""
    texts = [f"0 + I({text})" for text in design.formula.offsets]
    return sum((recode(t, design.code(t, as_numbers=True), frame)[:, 0] for t in texts), 0.0)


def _values(design: ModelFrame, text: str) -> Floats:
    """Return the values (rows,) of a column or an expression."""
    if (name := text.strip("`")) in design.frame:
        column = design.frame[name]
        if isinstance(values := stored(column), np.ndarray):
            return values.astype(float)
        return numbers(column.set_axis(design.index[design.rows]), name)
    if not variables(f"0 + I({text})"):
        raise UsageError(f"{text!r} reads no column. Make a column of it, and name that.")
    matrix = design.code(f"0 + I({text})", as_numbers=True)
    if len(matrix.names) != 1:
        raise DataError(f"{text!r} must be one column of numbers.")
    return matrix.values[:, 0]


def _refuse_rows(design: ModelFrame, bad: np.ndarray, values: Floats, message: str, remedy: str = "") -> None:
    """Raise `message`, with the first of the `bad` rows in the caller's data and its value filled in."""
    if bad.any():
        first = np.flatnonzero(bad)[design.rows[bad].argmin()]
        others = f" (and {bad.sum() - 1:,} more)" if bad.sum() > 1 else ""
        where = f"{values[first]:g} in row {design.index[design.rows[first]]}{others}"
        raise DataError(f"{message} is {where}. {remedy}".strip())


def _finite(design: ModelFrame, text: str) -> Floats:
    if (
        text.startswith(("log(", "np.log("))
        and (name := text.partition("(")[2][:-1].strip("`")) in design.frame
    ):
        exposure = _values(design, name)
        remedy = "A row without exposure says nothing of a rate: leave it out."
        _refuse_rows(design, exposure <= 0, exposure, f"An exposure must be positive, but {name!r}", remedy)
        values = np.log(exposure)
    else:
        values = _values(design, text)
    _refuse_rows(design, ~np.isfinite(values), values, f"An offset must be finite, but {text!r}")
    return values


def _counts(design: ModelFrame, text: str, negative: str = "", remedy: str = "") -> Floats:
    values = _values(design, text)
    if values.min() >= 0 and values.max() <= limits.COUNT and (values == np.rint(values)).all():
        return values
    message = negative or f"A count cannot be negative, but {text!r}"
    _refuse_rows(design, values < -_ROUNDING, values, message)
    whole = np.round(values).clip(0, limits.COUNT)
    _refuse_rows(design, values > limits.COUNT, values, f"Counts may reach {limits.COUNT:.0e}, but {text!r}")
    remedy = remedy or "For a rate, model the count and add offset(log(exposure))."
    message = f"A count must be a whole number, but {text!r}"
    _refuse_rows(design, np.abs(values - whole) > _ROUNDING, values, message, remedy)
    return whole


def _events_and_trials(design: ModelFrame) -> tuple[Floats, Floats]:
    if len(parts := design.formula.counts) != 2 or not all(parts):
        raise UsageError(
            f"Write the outcome as cbind(events, trials - events); got {design.formula.outcome!r}."
        )
    remedy = "cbind takes the numbers of trials with and without the event, not shares."
    events = _counts(design, parts[0], remedy=remedy)
    trials = events + _counts(design, parts[1], f"There are more events than trials: {parts[1]!r}", remedy)
    _refuse_rows(design, trials == 0, trials, "The number of trials", "Leave such rows out.")
    if not events.any() or (events == trials).all():
        raise DataError(f"{parts[bool(events.any())]!r} is 0 in every row, so there is nothing to explain.")
    return events, trials


def _column(design: ModelFrame) -> pd.Series:
    name = design.formula.outcome.strip("`")
    return design.frame[name] if name in design.frame else pd.Series(_values(design, design.formula.outcome))


def _binary(design: ModelFrame) -> tuple[Floats, str]:
    """Return the outcome as 0 and 1, and the event: the later of its two values in sort order."""
    codes, labels = pd.factorize(_column(design), sort=True)
    if len(labels) != 2:
        others = (
            " For shares write cbind(events, trials - events); for counts or ratings choose "
            "family='poisson', 'negbin' or 'ordinal'."
        )
        raise DataError(
            f"A binary outcome needs two values, but {design.formula.outcome!r} has {listing(list(labels))}."
            + others * (len(labels) > 2)
        )
    if labels.inferred_type == "string" and labels[0].casefold() > labels[1].casefold():
        codes, labels = 1 - codes, labels[::-1]  # "no" comes before "Yes"
    return codes.astype(float), _label(labels[1])


def _ordered(design: ModelFrame) -> tuple[Floats, pd.Index]:
    """Return codes from 0, and the categories in order: numbers ascending, a Categorical as declared."""
    values, name = _column(design), design.formula.outcome
    codes, order = pd.factorize(values, sort=True)
    if isinstance(values.dtype, pd.CategoricalDtype):
        order = pd.Index(list(order))
        known = values.cat.ordered or order.dtype.kind in "fiub" or not order.is_monotonic_increasing
    else:
        known = values.dtype.kind in "fiub"
    if not known:  # labels that merely stand in alphabetical order were not put there by anyone
        raise DataError(
            f"{name!r} is text ({listing(list(order), 4)}), which has no order. Give it as numbers, or as "
            "pd.Categorical(values, categories=[lowest, ..., highest], ordered=True)."
        )
    if len(order) == 1:
        raise DataError(
            f"The outcome {name!r} is {_label(order[0])} in every row, so there is nothing to explain."
        )
    remedy = "Is the outcome continuous? Then fit a linear model."
    limits.within("categories of an ordered outcome", len(order), limits.ORDERED_CATEGORIES, remedy)
    return codes.astype(float), order


def _label(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
