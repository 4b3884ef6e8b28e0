"""From a `Survey` and its data to the design of a model's rows, with the checks that both must pass."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame
from nestwise.design.columns import find_column, is_missing, numbers
from nestwise.design.macro import labels
from nestwise.design.nesting import Grouping, Level, group_rows
from nestwise.design.survey import METHODS, Survey
from nestwise.errors import SurveyError, UsageError, listing
from nestwise.inference.survey import Replicates, Stages, SurveyDesign
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_codes

_SOME_ROWS = 2_000  # that are enough to see how replicates were made
_SPREAD = (1 / 3, 1.8)  # the variance that replicates give one row's own total, over its square: 1 in theory
_MOSTLY = 0.5  # of the replicates' variation, that may lie inside the model's clusters


def with_survey(
    design: ModelFrame,
    data: pd.DataFrame,
    survey: Survey | None,
    weights: str | None,
    multilevel: bool = True,
) -> ModelFrame:
    """Return `design` with any survey's. Unless the model is `multilevel`, its levels only sort its rows."""
    if survey is None:
        return design
    columns = SurveyColumns.of(survey, data, weights, design.levels[0] if design.levels else None)
    levels = design.levels if multilevel else ()
    if any(level.scattered is not None for level in levels):  # crossed inside the clusters
        levels = levels[:1]
    inside: tuple[Floats, ...] = (*(np.ones(len(level)) for level in levels), np.ones(len(design.rows)))
    if design.level_weights is not None:
        inside = design.level_weights.inside
    elif design.weights is not None:
        inside = (design.weights / design.weights.mean(),)
    members = [outer.children(inner) for outer, inner in pairwise(levels)] + [
        own.starts for own in levels[-1:]
    ]
    found = columns.design(np.arange(len(data)), design.rows, inside, members)
    return replace(design, survey=found)


@dataclass(frozen=True, eq=False)
class SurveyColumns:
    """What a `survey` names, for all rows of the data. Make it with `of`.

    Attributes
    ----------
    top : Level or None
        The model's clusters.
    weights : (rows,) or None
    stages, units : DataFrame and list of str
        The columns of the strata, units and population, and the names that identify a unit in its stratum.
    replicates : (replicates, rows) or None
    """

    survey: Survey
    top: Level | None
    weights: Floats | None
    stages: pd.DataFrame
    units: list[str]
    replicates: Floats | None

    @classmethod
    def of(
        cls, survey: Survey, data: pd.DataFrame, weights: str | None, top: Level | None
    ) -> "SurveyColumns":
        """Find the columns."""
        full = None if weights is None else numbers(find_column(data, weights), weights)
        if survey.replicates is None:
            units = [survey.psu] if survey.psu else list(top.keys if top else ())
            names = dict.fromkeys(filter(None, [survey.strata, *units, survey.fpc]))
            stages = pd.DataFrame({name: find_column(data, name).array for name in names}, data.index)
            return cls(survey, top, full, stages, units, None)
        if full is None:
            raise UsageError("Replicate weights stand in for the full sample's, so name those too: weights=.")
        known = set(data.columns) if data.columns.is_unique else set()
        table = data[[name if name in known else find_column(data, name).name for name in survey.replicates]]
        for name, dtype in table.dtypes.items():
            if dtype.kind not in "fiu":
                table = table.assign(**{name: numbers(table[name], name)})
        values = table.to_numpy(np.float32, na_value=np.nan).T
        return cls(survey, top, full, pd.DataFrame(index=data.index), [], values)

    def design(
        self, sample: Integers, rows: Integers, inside: tuple[Floats, ...], members: list[Integers]
    ) -> SurveyDesign:
        """Return the design of the fitted `rows`, which are some of the `sample`, as positions in the data.

        `inside` and `members` are as in `SurveyDesign`.
        """
        starts = np.arange(len(rows) + 1) if self.top is None else self.top.starts
        shared: dict[str, Any] = {
            "inside": inside,
            "members": members,
            "starts": starts,
            "given_df": self.survey.df,
        }
        return (
            self._stages(sample, rows, shared) if self.replicates is None else self._replicates(rows, shared)
        )

    def _stages(self, sample: Integers, rows: Integers, shared: dict[str, Any]) -> Stages:
        survey, sample = self.survey, self._placed(sample)
        frame, stratum = self.stages.take(sample), [survey.strata] if survey.strata else []
        strata = Grouping((), np.zeros(len(sample), np.int64), 1)
        units = Grouping((), np.arange(len(sample)), len(sample))
        if stratum:
            strata = group_rows(frame, [stratum])[0]
        if self.units:
            units = group_rows(frame, [list(dict.fromkeys(stratum + self.units))])[0]
        own = units.codes[np.searchsorted(sample, rows)]
        self._refuse_cutting(own)
        first = frame.take(units.by_group(np.arange(len(sample))))
        of_units = units.by_group(strata.codes)
        sizes = np.bincount(of_units)
        unsampled = self._unsampled(frame, strata, sizes)
        fitted = np.bincount(of_units[own], minlength=len(sizes)) > 0
        if (lonely := (sizes == 1) & (unsampled > 0) & fitted).any():
            if not stratum:
                raise SurveyError(
                    "The sample has only one primary unit, which can show no variance. Check psu=."
                )
            named = labels(pd.Index(strata.by_group(frame[survey.strata].to_numpy())[lonely]))
            raise SurveyError(
                f"{survey.strata!r} has only one primary unit in {listing(named, 5)}, and one unit can show "
                "no variance. Merge each such stratum with a similar one. If its unit was certain to be "
                "drawn, give it a population of 1 in fpc=. To analyse a part of the sample, keep the other "
                "rows and give them a weight of zero."
            )
        names = first.set_index(list(units.columns)).index if self.units else first.index
        return Stages(
            units=own, strata=of_units, unsampled=(unsampled * (sizes > 1))[of_units], names=names, **shared
        )

    def _placed(self, sample: Integers) -> Integers:
        """Return the rows of the `sample` that have a place in the design. One that has a weight must."""
        named = [name for name in (self.survey.strata, self.survey.psu, self.survey.fpc) if name]
        placed = np.ones(len(sample), bool)
        for name, column in self.stages.items():
            missing = is_missing(column)[sample]
            needed = missing if self.weights is None else missing & (self.weights[sample] > 0)
            if name in named and needed.any():
                raise SurveyError(
                    f"{name!r} is missing in {needed.sum():,} rows, such as the row "
                    f"{listing(self.stages.index[sample[needed]], 1).partition(' and ')[0]}, but every row "
                    "of a sample has its place in the design. Fill it in, or drop those rows."
                )
            placed &= ~missing
        return sample[placed]

    def _refuse_cutting(self, units: Integers) -> None:
        """Refuse primary `units` (rows,) or strata that divide one of the model's clusters."""
        if self.top is None:
            return
        starts = self.top.starts[:-1]
        if (cut := np.minimum.reduceat(units, starts) != np.maximum.reduceat(units, starts)).any():
            columns = " and ".join(repr(name) for name in (self.survey.strata, self.survey.psu) if name)
            raise SurveyError(
                f"The primary units of {columns} cut across {listing(labels(self.top.labels[cut]), 3)} of "
                f"{self.top.name!r}. {_cutting_remedy(self.top)}"
            )

    def _unsampled(self, frame: pd.DataFrame, strata: Grouping, sizes: Integers) -> Floats:
        """Return the share of each stratum's units that was not drawn."""
        if (name := self.survey.fpc) is None:
            return np.ones(len(sizes))
        by_row = numbers(frame[name], name)
        if not strata.fixes(by_row):
            raise SurveyError(
                f"{name!r} varies inside a stratum, but fpc gives each stratum's one population."
            )
        given = strata.by_group(by_row)
        shares = given if given.max() <= 1 else sizes / given
        if not ((given > 0) & (shares <= 1)).all():
            raise SurveyError(
                f"{name!r} must be the share of a stratum's primary units that was drawn, or their number in "
                "the population, which is at least that in the sample. It is "
                f"{given[(given <= 0) | (shares > 1)][0]:g} in one."
            )
        return 1 - shares

    def _replicates(self, rows: Integers, shared: dict[str, Any]) -> Replicates:
        assert self.replicates is not None and self.weights is not None
        survey, names = self.survey, self.survey.replicates or ()
        factors = self.replicates.take(rows, axis=1)
        if not (factors.min() >= 0 and factors.max() < np.inf):
            replicate, row = np.argwhere(~(np.isfinite(factors) & (factors >= 0)))[0]
            where, value = listing(self.stages.index[rows[[row]]]), factors[replicate, row]
            raise SurveyError(
                f"The replicate weight {names[replicate]!r} is "
                f"{'missing' if np.isnan(value) else f'{value:g}'} in the row {where}, but each fitted row "
                "needs one that is not negative. If the replicate leaves that row out, set it to 0. If the "
                "row is no part of the sample, drop it."
            )
        factors /= self.weights[rows].astype(np.float32)
        method = METHODS.get(str(survey.method), "with their own scale")
        method += f", Fay's factor {survey.fay:g}" if survey.fay else ""
        found = Replicates(factors=factors, scales=survey.scales, names=names, method=method, **shared)
        _check_factors(found, survey)
        if self.top is not None:
            _refuse_inner_replicates(found, self.top, self.weights[rows])
        return found


def _check_factors(found: Replicates, survey: Survey) -> None:
    """Refuse replicates that do not belong to the weights, or not to the method, as with a forgotten fay."""
    factors = found.factors[:, :: 1 + found.factors.shape[1] // _SOME_ROWS].astype(float)
    means = factors.mean(axis=0)
    if np.mean((means - 1) ** 2) > 0.01 + 4 * np.mean(factors.var(axis=0) / means.clip(1e-30) ** 2) / len(
        factors
    ):
        raise SurveyError(
            f"A row's replicate weights should average its weight, but they average from {means.min():.2g} "
            f"to {means.max():.2g} times that. If they are factors, multiply each by the weight. If you "
            "rescaled the weight, rescale them alike."
        )
    spreads = found.scales @ (factors - 1) ** 2
    if not (spreads > 1e-6).any():
        raise SurveyError(
            "The replicate weights equal the weight in every fitted row, so they show no variance."
        )
    spread = np.quantile(spreads[spreads > 1e-6], 0.5)
    if survey.scale is None and not _SPREAD[0] < spread < _SPREAD[1]:
        fay = 1 - np.sqrt(np.median(np.mean((factors - 1) ** 2, axis=0)))
        guess = f" They look like method='brr' with fay={abs(fay):.1f}." if _is_brr(factors, fay) else ""
        raise SurveyError(
            f"With method={survey.method!r}{f' and fay={survey.fay:g}' if survey.method == 'brr' else ''}, "
            f"these replicates would give about {spread:.2g} times the right variance.{guess} Check the "
            "survey's manual, and that all replicates are listed. To set the multiplier yourself, give "
            "scale=."
        )


def _is_brr(factors: Floats, fay: float) -> bool:
    return bool(-0.05 < fay < 0.95 and np.median(np.abs(np.abs(factors - 1) - (1 - fay))) < 0.1 * (1 - fay))


def _refuse_inner_replicates(found: Replicates, top: Level, weights: Floats) -> None:
    """Refuse replicates that resample inside the model's clusters more than they resample those."""
    codes, inside, total = run_codes(top.starts), 0.0, 0.0
    for factors in found.factors[:: 1 + len(found.factors) // 20]:
        inside += np.sum((weights * (factors - found.of_clusters(factors)[codes])) ** 2)
        total += np.sum((weights * (factors - 1)) ** 2)
    if inside > _MOSTLY * total:
        raise SurveyError(
            f"The replicates' primary units cut across the groups of {top.name!r}: {inside / total:.0%} of "
            f"their variation lies inside those. {_cutting_remedy(top)}"
        )


def _cutting_remedy(top: Level) -> str:
    return (
        "The model takes those groups as its independent units, so each must lie inside one primary unit. If "
        "they were not sampled, as countries are not, fit each by itself with nw.twostep, or give "
        f"{top.name!r} fixed effects. If their labels start afresh in each unit, name both columns in the "
        "random term. Otherwise leave survey= out."
    )
