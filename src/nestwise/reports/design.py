"""Describe how a report's rows are nested, and how they came from the file to the analysis."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame
from nestwise.design.columns import find_column, is_missing
from nestwise.design.macro import labels
from nestwise.design.syntax import quoted
from nestwise.design.weights import effective_sizes
from nestwise.errors import DataError, FitError, NestwiseWarning
from nestwise.estimators.families import STEP_ONE_FAMILIES
from nestwise.models.contextual_fit import ContextualFit
from nestwise.models.edv_fit import EdvFit
from nestwise.models.first_step import FirstStep
from nestwise.models.results import Fit
from nestwise.reports.inputs import Inputs, single
from nestwise.reports.rivals import GROUP_WEIGHTED, Rivals, fixed_part, mixed_model
from nestwise.reports.small_groups import SmallGroups
from nestwise.reports.wording import coefficient_parameters, spelled
from nestwise.tables.names import Names, joined


def design_table(design: ModelFrame, icc: np.ndarray) -> pd.DataFrame:
    """Return a row for each level: its groups, their sizes, and the outcome's `icc`."""
    sizes = [level.sizes for level in design.levels]
    table = {
        "Groups": [len(each) for each in sizes],
        "Fewest rows": [each.min() for each in sizes],
        "Median": [f"{np.median(each):,.1f}".removesuffix(".0") for each in sizes],
        "Most rows": [each.max() for each in sizes],
        "Groups of one": [(each == 1).sum() for each in sizes],
        "ICC": icc,
    }
    return pd.DataFrame(table, index=pd.Index([level.name for level in design.levels], name="Level"))


def on_same_rows(inputs: Inputs, fit: Fit, formula: str) -> Fit:
    """Fit another multilevel `formula` as a report's `fit` was fitted, and only once."""
    if formula not in inputs.fitted:
        # A kind of errors is named, or a Poisson model without predictors would be refused as overdispersed.
        options = dict(inputs.settings.weighting)
        cov_type = "robust" if options else "model"
        if not isinstance(fit, ContextualFit):  # a contextual model's options are not those of lmm
            options |= inputs.settings.model_options
            cov_type = fit.options["cov_type"] if "survey" in options else fit.cov_type
        inputs.fitted[formula] = inputs.fit(
            mixed_model(formula, fit.family, fit.link, cov_type, **options), fit
        )
    return inputs.fitted[formula]


def empty_formula(design: ModelFrame) -> str:
    """Write the model without predictors, from which a report has the outcome's ICC."""
    return fixed_part(design.formula, "1") + intercepts(design)


def intercepts(design: ModelFrame) -> str:
    """Write the terms that give a formula a random intercept at each level of `design`."""
    groups = list(dict.fromkeys(term.groups for term in design.formula.random))
    if len(groups) < len(design.levels):  # only a mixed model's formula must name every level
        groups = [tuple(level.keys) for level in design.levels]
    return "".join(f" + (1 | {':'.join(map(quoted, each))})" for each in groups)


def order_notes(design: ModelFrame) -> list[str]:
    """Warn if two groupings look reversed. Labels that restart in each group fit in either order."""
    if len(design.levels) != 2 or len(keys := design.levels[1].keys) != 2:
        return []
    (outer, above), (inner, below) = ((name, values.nunique()) for name, values in keys.items())
    if not above < below < len(design.levels[1]):
        return []
    return [
        f"Check the order of the groups. {inner!r} is taken to lie inside {outer!r}, but it has more labels "
        f"({below:,} against {above:,}), and the same label occurs in several groups of {outer!r}. "
        f"If {inner!r} is the outer one, name it first."
    ]


class Analysed:
    """The rows and groups that a report's fit rests on. Every count in a report comes from here.

    A two-step analysis gives its `first` step too. With imputations, the counts are those of the first.

    Attributes
    ----------
    design : ModelFrame
        The rows that are left after every drop.
    nesting, flow, lost : DataFrame
        The levels of those rows; the counts at each stage from the file on; and the groups lost whole.
    small : SmallGroups
        The groups that the report must not name. `lost` only counts them.
    effective : Series
        Kish's effective size of each level and of the rows, or nothing without weights.
    """

    def __init__(self, inputs: Inputs, rivals: Rivals, first: FirstStep | None = None) -> None:
        fit, self.inputs = rivals.fit, inputs
        complete = (first or fit).design
        usable = "Complete" if complete.seen is None else "Usable"
        if complete.weights is not None:
            usable += ", with a weight above 0"
        stages = {usable: complete}
        self.lost = _lost(complete)
        if first is None:
            self.design = complete
            empty = partial(on_same_rows, inputs, fit, empty_formula(complete))
        else:
            stages |= _step_stages(first, single(fit))
            self.design = stages["In step two"]
            family = STEP_ONE_FAMILIES.get(str(first.model))
            kind, link = (family.name, family.link) if family else ("gaussian", None)
            empty = partial(mixed_model(empty_formula(self.design), kind, link, "model"), self.design.frame)
            reasons = zip(labels(fit.left_out.index), spelled(fit.left_out, Names(complete)), strict=True)
            self.lost = _lost_table([(complete.levels[0].name, *pair) for pair in reasons])
        self.nesting = design_table(self.design, _icc(self.design, empty))
        self.small = SmallGroups(inputs.data, complete, inputs.settings.hide_below)
        self.lost, self.flow = self.small.counted(self.lost), _flow(inputs.data, stages)
        if first is None and coefficient_parameters(fit) and len(fit.strata) == len(complete.levels):
            self.nesting["Residual ICC"] = fit.icc.to_numpy()
        self.effective = _effective(self.design, rivals.reweighted.get(GROUP_WEIGHTED))
        if len(self.effective):
            self.nesting["Effective groups"] = self.effective.iloc[:-1].to_numpy()

    def size(self) -> str:
        """Say how many rows and groups were analysed."""
        units, levels = Names(self.design).units, self.design.levels
        groups = [f"{len(level):,} {units(level.name)}" for level in levels]
        is_crossed = any(level.scattered is not None for level in levels)
        above = joined(groups) if is_crossed else " in ".join(groups[::-1])
        return f"{len(self.design.rows):,} {units()} in {above}"

    def sentences(self) -> list[str]:
        """Say how many rows were lost, and what the weights leave of the rest."""
        total, units = len(self.inputs.data), Names(self.design).units
        lost = total - len(self.design.rows)
        how_many = f"{lost:,} had to be" if lost else "none was"
        said = [f"Of the {total:,} {units()} in the data, {how_many} left out."]
        if len(self.effective):
            sizes = [f"{self.effective.iloc[-1]:,.0f} {units()}"]
            for level, size in self.effective.iloc[:-1].items():
                sizes.append(f"{size:,.1f} {units(str(level))}")
            said.append(f"With the weights, Kish's effective sample size is {joined(sizes)}.")
        return said


def _step_stages(first: FirstStep, fit: EdvFit) -> dict[str, ModelFrame]:
    design, units = first.design, first.params.index
    estimated = first.by_unit()[0][first.find(fit.outcome)[1]].notna().to_numpy()
    kept = {"With an estimate in step one": estimated, "In step two": units.isin(fit.estimates.index)}
    return {stage: design.only(mask[design.levels[0].codes]) for stage, mask in kept.items()}


def _flow(data: pd.DataFrame, stages: Mapping[str, ModelFrame]) -> pd.DataFrame:
    levels, counts = next(iter(stages.values())).levels, [len(data)]
    for level in levels:
        keys = pd.DataFrame({name: find_column(data, name) for name in level.keys}).drop_duplicates()
        counts.append(int((~np.any([is_missing(keys[name]) for name in keys], axis=0)).sum()))
    rows = [counts, *([len(each.rows), *map(len, each.levels)] for each in stages.values())]
    columns = ["Rows", *(f"Groups of {level.name}" for level in levels)]
    return pd.DataFrame(rows, pd.Index(["In the data", *stages], name="Stage"), columns)


def _lost(design: ModelFrame) -> pd.DataFrame:
    found = ((level.name, design.dropped.groups.get(level.name, [])) for level in design.levels)
    return _lost_table([(name, label, "no usable row") for name, lost in found for label in lost])


def _lost_table(rows: list[tuple[str, str, str]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=["Level", "Group", "Reason"])


def _effective(design: ModelFrame, by_design: Fit | None) -> pd.Series:
    if design.level_weights is not None:
        return effective_sizes(design)
    if design.weights is None and by_design is None:
        return pd.Series(dtype=float)

    def kish(weights: np.ndarray | None, count: int) -> float:
        return count if weights is None else weights.sum() ** 2 / (weights @ weights)

    level, rows = design.levels[0], design.weights
    if rows is not None:  # a regression in one group does not feel the scale of that group's weights
        rows = rows / (np.bincount(level.codes, rows) / level.sizes)[level.codes]
    groups = None if by_design is None else by_design.design.weights
    return pd.Series({level.name: kish(groups, len(level)), "rows": kish(rows, len(design.rows))})


def _icc(design: ModelFrame, empty: Callable[[], Fit]) -> np.ndarray:
    """Return the ICCs of an `empty` model, or NaN if it cannot be fitted."""
    try:
        with warnings.catch_warnings(action="ignore", category=NestwiseWarning):  # an ICC of zero shows it
            shares = empty().icc.to_numpy()
    except (DataError, FitError):
        shares = np.array([])
    return shares if len(shares) == len(design.levels) else np.full(len(design.levels), np.nan)
