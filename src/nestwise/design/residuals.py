"""The residuals of a linear model: whose are correlated, over what, and what their variance depends on."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nestwise import limits
from nestwise.design.build import ModelFrame
from nestwise.design.column_set import ColumnSet
from nestwise.design.columns import numbers
from nestwise.design.formula import parse
from nestwise.design.macro import labels
from nestwise.design.matrices import Matrix, check_rank, recode, variables
from nestwise.design.nesting import Grouping, group_rows
from nestwise.design.syntax import quoted, split
from nestwise.errors import DataError, UsageError, listing, suggestion
from nestwise.estimators.parameters import RESIDUAL, Parameter, Parameters, Variable
from nestwise.estimators.residuals.covariances import Autoregressive, Independent, Unstructured
from nestwise.inference.survey import Replicates
from nestwise.numerics.arrays import Floats

KINDS = ("ar1", "unstructured")
_ROUNDING = 1e-6  # the relative spread that single precision can leave in one person's weight
_GAPS = (0.01, 1e8)  # the typical time between rows, outside which its power would leave nothing of rho


@dataclass(frozen=True)
class ResidualOptions:
    """A call's ``correlation`` and ``variance``, read. True if it has either. Make it with `of`.

    Attributes
    ----------
    kind, time, persons
        The three parts of ``kind(time | persons)``, if the residuals are correlated.
    variance : str
        The predictors of the log variance, as a formulaic expression with its constant.
    """

    kind: str = ""
    time: str = ""
    persons: tuple[str, ...] = ()
    variance: str = "1"

    @classmethod
    def of(cls, correlation: str | None, variance: str | None) -> "ResidualOptions":
        """Read the two options."""
        terms = "1" if variance is None else _variance_terms(variance)
        return cls(variance=terms) if correlation is None else cls(*_correlation_parts(correlation), terms)

    def __bool__(self) -> bool:
        return bool(self.kind) or self.variance != "1"

    @property
    def columns(self) -> list[str]:
        """The columns that a row needs, beside those of its person."""
        return [self.time, *variables(self.variance)] if self.kind else list(variables(self.variance))

    @property
    def correlation(self) -> str:
        """The option as a call has it."""
        return self.correlation_in(self.persons) if self.kind else ""

    def correlation_in(self, persons: tuple[str, ...]) -> str:
        """Write the option for other `persons`."""
        return f"{self.kind}({quoted(self.time)} | {':'.join(map(quoted, persons))})"

    @property
    def text(self) -> str:
        """Both options in a few words."""
        variance = "" if self.variance == "1" else f"variance ~ {self.variance}"
        return "; ".join(filter(None, [self.correlation, variance]))


@dataclass(frozen=True, eq=False)
class ResidualPart:
    """The residuals of a design's sorted rows.

    Attributes
    ----------
    persons : Grouping or None
        Whose residuals are correlated.
    times, visits : (rows,) and Index or None
        Each row's time. With an unstructured covariance, that is its place among the `visits`.
    variance : Matrix
        The predictors of the log variance, after a constant.
    """

    options: ResidualOptions
    covariance: Independent
    persons: Grouping | None
    times: np.ndarray
    visits: pd.Index | None
    variance: Matrix

    @property
    def predictors(self) -> Floats:
        """The columns (rows, w) of the log variance, without the constant."""
        return self.variance.values[:, 1:]

    @property
    def parameters(self) -> Parameters:
        """The values of the `covariance`, and then the slopes of the log variance."""
        own, time = [RESIDUAL], self.options.time
        if isinstance(self.covariance, Autoregressive):
            over = ((Variable(time),),)
            lowest = -1.0 if self.covariance.discrete else 0.0
            own.append(Parameter("autocorrelation", over, of_residuals=True, limits=(lowest, 1.0)))
        elif isinstance(self.covariance, Unstructured) and self.visits is not None:
            visits = [(Variable(time, label),) for label in labels(self.visits)]
            own = [
                Parameter("variance", (visits[i],), of_residuals=True)
                if i == j
                else Parameter("covariance", (visits[j], visits[i]), of_residuals=True)
                for i, j in zip(*self.covariance.pairs, strict=True)
            ]
        slopes = [
            Parameter("variance slope", (own,), of_residuals=True) for own in self.variance.products[1:]
        ]
        return (*own, *slopes)

    @property
    def variance_columns(self) -> list[str]:
        """The columns on which a row's residual variance depends."""
        return list(variables(self.options.variance)) if self.visits is None else self.options.columns

    def of_new_rows(self, frame: pd.DataFrame) -> tuple[np.ndarray, Floats]:
        """Return as much of `times` as the variance of complete new rows needs, and their `predictors`."""
        times = np.zeros(len(frame), np.int64)
        if self.visits is not None:
            given = frame[self.options.time]
            times = self.visits.get_indexer(given.to_numpy())
            if (times < 0).any():
                raise DataError(
                    f"{self.options.time!r} is {listing(given[times < 0].unique())} in the new rows, but the "
                    f"fit has a residual variance only for {listing(list(self.visits))}."
                )
        return times, recode(self.options.variance, self.variance, frame)[:, 1:]


def residual_part(design: ModelFrame, options: ResidualOptions) -> ResidualPart:
    """Code and check the residuals of a `design` that has nested levels, and their columns."""
    variance = design.code(options.variance)
    check_rank(variance)
    if not options.kind:
        return ResidualPart(
            options, Independent(), None, np.zeros(len(design.rows), np.int64), None, variance
        )
    frame = design.columns
    persons, occasions = group_rows(frame, [options.persons, [options.time]])
    _check_persons(design, options, persons)
    _refuse_repeats(frame, options, persons, occasions)
    if options.kind == "ar1":
        times = time_values(frame[options.time], options.time)
        covariance = Autoregressive.of(persons.codes, times)
        if not _GAPS[0] <= covariance.typical_gap <= _GAPS[1]:
            raise DataError(
                f"The correlation is given for one unit of {options.time!r}, but a person's rows lie about "
                f"{covariance.typical_gap:.2g} units apart. Count time in units that are nearer to that."
            )
        return ResidualPart(options, covariance, persons, times, None, variance)
    remedy = f"Use fewer visits, or correlation='ar1({options.correlation.partition('(')[2]}'."
    limits.within(f"values of {options.time!r}", occasions.count, limits.VISITS, remedy)
    visits = pd.Index(np.asarray(frame[options.time].take(occasions.by_group(np.arange(len(frame))))))
    unstructured = Unstructured.of(persons.codes, occasions.codes)
    _check_visits(design.outcome(), options, unstructured, occasions, labels(visits))
    return ResidualPart(
        options, unstructured, persons, occasions.codes, visits.rename(options.time), variance
    )


def time_values(column: pd.Series, name: str) -> Floats:
    """Return times as numbers: dates and durations in days, and ordered categories by their place."""
    if column.dtype.kind in "mM":
        return ((column - column.min()) / pd.Timedelta(days=1)).to_numpy(dtype=float)
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.dtype.kind not in "fiu":
        if column.cat.ordered:
            return column.cat.codes.to_numpy(dtype=float)
    elif column.dtype.kind in "fiub" or isinstance(column.dtype, pd.CategoricalDtype):
        if np.isfinite(times := numbers(column, name)).all():
            return times
        raise DataError(f"{name!r} is infinite in some rows. Correct those values, or set them to missing.")
    raise DataError(
        f"{name!r} must say how far apart the rows lie: as numbers, dates or an ordered Categorical. It "
        f"holds labels such as {column.iloc[0]!r}."
    )


def _correlation_parts(text: str) -> tuple[str, str, tuple[str, ...]]:
    call = re.fullmatch(r"\s*(\w+)\s*\((.+)\)\s*", text, re.DOTALL) if isinstance(text, str) else None
    sides = split(call[2], "|") if call else []
    if call is None or len(sides) != 2 or not all(sides):
        raise UsageError(
            f"Write correlation as 'ar1(time | person)' or 'unstructured(visit | person)'; got {text!r}."
        )
    if (kind := call[1].lower()) not in KINDS:
        raise UsageError(
            "correlation must be ar1(...) or unstructured(...), not "
            f"{call[1]}(...).{suggestion(kind, KINDS)} For equal correlations, add the random term (1 | "
            "person) to the formula."
        )
    return kind, sides[0].strip("`"), tuple(name.strip("`") for name in split(sides[1], ":/"))


def _variance_terms(text: str) -> str:
    sides = split(text, "~") if isinstance(text, str) else []
    if not sides or len(sides) > 2 or not sides[-1] or any(sides[:-1]):
        raise UsageError(
            f"variance names the predictors of the residual variance, as in '~ sex'; got {text!r}."
        )
    parsed = parse(f"variance ~ {sides[-1]}") if len(split(sides[-1], "|")) == 1 else None
    if parsed is None or parsed.random or parsed.offsets:
        raise UsageError(
            f"variance takes fixed terms only; got {text!r}. For a variance in each category of a column, "
            "write '~ C(column)'."
        )
    if re.search(r"(^|\+)\s*0\s*(\+|$)|-\s*1\s*(\+|$)", parsed.fixed):
        raise UsageError(
            f"The residual variance always has a constant, so leave out the 0 or -1 of {text!r}."
        )
    return parsed.fixed


def _check_persons(design: ModelFrame, options: ResidualOptions, persons: Grouping) -> None:
    """Refuse persons who lie in several groups, who have no second row, or whose rows weigh differently."""
    innermost = design.levels[-1]
    if not persons.fixes(innermost.codes):
        inside = options.correlation_in(tuple(dict.fromkeys([*innermost.keys, *options.persons])))
        raise DataError(
            f"A group of {persons.name!r} has rows in several groups of {innermost.name!r}, but correlated "
            f"residuals must lie inside one group of every random term. If the labels of {persons.name!r} "
            f"start afresh in each, or the correlation ends with a move, write correlation={inside!r}. "
            f"Otherwise leave out the random term of {innermost.name!r}."
        )
    if persons.count == len(design.rows):
        raise DataError(
            f"Every group of {persons.name!r} has only one row, so there is no correlation to estimate. The "
            "data need a row for each person and time."
        )
    if persons.count == 1:
        raise DataError(f"{persons.name!r} has only one group. Name the column of the persons after the bar.")
    replicates = design.survey.factors if isinstance(design.survey, Replicates) else ()
    for weights in () if design.weights is None else (design.weights, *replicates):
        own = persons.by_group(weights)[persons.codes]
        if (varies := np.abs(weights - own) > _ROUNDING * own).any():
            person = _person(design.columns, options, int(varies.argmax()))
            raise DataError(
                f"The weights vary inside {person}. Correlated "
                "rows have one joint density, which can take only one weight. Give each person one weight, "
                "such as that of the first visit, and likewise one in each replicate."
            )


def _refuse_repeats(
    frame: ColumnSet, options: ResidualOptions, persons: Grouping, occasions: Grouping
) -> None:
    cells = pd.Index(persons.codes * occasions.count + occasions.codes)
    if cells.is_unique:
        return
    repeated = np.flatnonzero(cells.duplicated())
    others = len(np.unique(persons.codes[repeated])) - 1
    raise DataError(
        f"{options.time!r} is {listing([frame[options.time].iloc[repeated[0]]])} more than once in "
        f"{_person(frame, options, repeated[0])}{f', and {others:,} more repeat a value' if others else ''}. "
        "Each row of a person needs its own time. Drop or average the repeats; or, if the labels start "
        f"afresh in each site, name both, as in {options.correlation_in(('site', *options.persons))!r}."
    )


def _check_visits(
    outcome: Floats, options: ResidualOptions, covariance: Unstructured, occasions: Grouping, names: list[str]
) -> None:
    """Refuse visits that cannot show their variance, or their covariance with another."""
    varies = np.bincount(occasions.codes, outcome != occasions.by_group(outcome)[occasions.codes]) > 0
    if not varies.all():
        raise DataError(
            f"The outcome does not vary where {options.time!r} is {names[varies.argmin()]!r}, so that visit "
            "has no variance. Leave it out, as a trial does with the baseline of a change score."
        )
    if len(apart := np.argwhere(covariance.together == 0)):
        raise DataError(
            f"No group of {':'.join(options.persons)!r} has both {names[apart[0, 0]]!r} and "
            f"{names[apart[0, 1]]!r} of {options.time!r}, so their covariance cannot be estimated. Merge or "
            "leave out a visit, or use ar1."
        )


def _person(columns: ColumnSet, options: ResidualOptions, row: int) -> str:
    label = labels(columns.frame.iloc[[row]].set_index(list(options.persons)).index)[0]
    return f"the group {label!r} of {':'.join(options.persons)!r}"
