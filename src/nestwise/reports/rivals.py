"""A report's own fit, with the rival methods fitted to the same rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic

import numpy as np
import pandas as pd

from nestwise.design.columns import find_column, has_column
from nestwise.design.equations import parse_equations
from nestwise.design.formula import Formula, parse
from nestwise.design.matrices import model_matrix, variables
from nestwise.design.survey import Survey
from nestwise.design.syntax import quoted
from nestwise.errors import DataError, FitError, UsageError, choose
from nestwise.estimators.edv import METHODS
from nestwise.estimators.families import FAMILIES
from nestwise.estimators.latent.model import COVARIATES
from nestwise.models.contextual import contextual
from nestwise.models.contextual_fit import ContextualFit
from nestwise.models.edv_fit import EdvFit
from nestwise.models.first_step import FirstStep
from nestwise.models.glmm import glmm
from nestwise.models.lmm import lmm
from nestwise.models.pooled import pooled
from nestwise.models.results import Fit
from nestwise.models.twostep import twostep
from nestwise.planning.check.result import with_error
from nestwise.reports.advice import advising, as_command
from nestwise.reports.inputs import CLUSTER, WEIGHT, AnyFit, Inputs, as_one
from nestwise.reports.options import by_step, for_call
from nestwise.tables.names import Names

UNWEIGHTED, GROUP_WEIGHTED, DESIGN_BASED = "unweighted", "group-weighted", "design-based"
_OF_SAMPLING = ("weights", "group_weights", "scale_weights", "survey")  # what an unweighted fit goes without


@dataclass(frozen=True)
class Rivals(Generic[AnyFit]):
    """Fits by method, the report's own first. `notes` say which methods could not be fitted, and why.

    `reweighted` holds the report's own model under other sampling weights, and `focus` the term that the
    report is to be about, if its user has chosen one.
    """

    fits: dict[str, AnyFit]
    notes: tuple[str, ...]
    focus: str = ""
    reweighted: dict[str, Fit] = field(default_factory=dict)

    @property
    def fit(self) -> AnyFit:
        """The fit that the report reads and checks."""
        return next(iter(self.fits.values()))

    @property
    def every(self) -> dict[str, Fit]:
        """The rivals, and then the reweighted fits."""
        return {**self.fits, **self.reweighted}

    def tidy(self) -> pd.DataFrame:
        """Return every fit's coefficients, by method and term."""
        return pd.concat({name: fit.tidy() for name, fit in self.every.items()}, names=["method"])

    def side_by_side(self) -> pd.DataFrame:
        """Return a column for each method, of estimates with their standard errors in brackets."""
        columns = {name: fit.params.combine(fit.bse, with_error) for name, fit in self.every.items()}
        table = pd.DataFrame(columns, index=self.fit.params.index.rename("Term"))
        return table.rename(index=Names.of(self.fit).term)

    def with_weightings(self, others: Mapping[str, Callable[[], Fit]]) -> "Rivals[AnyFit]":
        """Return these rivals with those of the `others` that can be fitted as `reweighted`."""
        fits, notes = attempt(others)
        return replace(self, reweighted=fits, notes=self.notes + notes)


@advising()
def contextual_rivals(
    inputs: Inputs,
    covariate: str,
    split: list[str],
    cov_type: str,
    missing: str = "drop",
    sizes: dict | None = None,
) -> Rivals[ContextualFit]:
    """Fit the manifest model and a latent one, the latter with any population `sizes`.

    If the latent one has no options of its own and cannot be fitted, the manifest one becomes the report's.
    """
    choose("covariate", covariate, COVARIATES)
    settings, latent = inputs.settings, "latent" if covariate == "manifest" else covariate
    options = for_call(contextual, settings.model_options) | settings.weighting | {"split": split or None}
    options |= {"cov_type": cov_type} if cov_type else {}
    if _is_binary(inputs.data, parse_equations(inputs.formula)):
        options.setdefault("family", "binomial")
    if_latent = ({"population_sizes": sizes} if sizes else {}) | (
        {} if missing == "drop" else {"missing": missing}
    )

    def fit(kind: str, like: Fit | None = None) -> ContextualFit:
        own = options if like is None else _unweighted(options)
        own = own | (
            if_latent if kind != "manifest" or (kind == covariate and "missing" in if_latent) else {}
        )
        return inputs.fit(
            partial(contextual, inputs.formula, groups=inputs.groups, covariate=kind, **own), like
        )

    other = latent if covariate == "manifest" else "manifest"
    if covariate == "latent" and not if_latent:
        fits, notes = attempt({"latent": partial(fit, "latent")})
    else:
        fits, notes = {covariate: fit(covariate)}, ()
    rival, failure = attempt({other: partial(fit, other)}) if fits else ({other: fit(other)}, ())
    rivals = Rivals(fits | rival, notes + failure, settings.focus)
    if not rivals.fit.split:
        raise DataError(
            "No numeric predictor varies inside the groups, so there is nothing to split into levels. "
            "Name a term with -p split, or run my-multilevel."
        )
    if sizes:
        note = "The latent model is given the groups' full sizes. The check calls it 'partly sampled'."
        rivals = replace(rivals, notes=(*rivals.notes, note))
    if "manifest" in rival and (complete := rival["manifest"].nobs) != rivals.fit.nobs:
        note = f"The manifest model beside it can use only the {complete:,} complete rows."
        rivals = replace(rivals, notes=(*rivals.notes, note))
    unweighted = {UNWEIGHTED: partial(fit, rivals.fit.covariate, rivals.fit)}
    return rivals.with_weightings(unweighted if settings.weighting else {})


def mixed_model(
    formula: str, family: str, link: str | None, cov_type: str | None, **options: Any
) -> Callable[[pd.DataFrame], Any]:
    """Return what fits a multilevel model of any family to a table. An empty `cov_type` is the default."""
    options |= {"cov_type": cov_type} if cov_type else {}
    if family == "gaussian":
        return partial(lmm, formula, **for_call(lmm, options))
    return partial(glmm, formula, family=family, link=link, **for_call(glmm, options))


def fixed_part(formula: Formula, terms: str | None = None) -> str:
    """Write a formula without its random terms, and with other `terms` if they are given."""
    offsets = (f"offset({text})" for text in formula.offsets)
    return " + ".join([f"{formula.outcome} ~ {terms or formula.fixed}", *offsets])


@advising()
def multilevel_rivals(
    inputs: Inputs, family: str, weights: str, cov_type: str, link: str = ""
) -> Rivals[Fit]:
    """Fit the multilevel model and the pooled ones. Two values, or ``cbind``, are binomial by default."""
    choose("family", family, ("", "gaussian", *FAMILIES))
    parsed, weighting = parse(inputs.formula), replace(inputs.settings, weights=weights).weighting
    family = family or ("binomial" if _is_binary(inputs.data, parsed) else "gaussian")
    if family == "gaussian" and (link or parsed.offsets):
        raise UsageError(
            f"A linear model takes no link or offset. Give -p family: one of {', '.join(FAMILIES)}."
        )
    model = partial(mixed_model, inputs.formula, family, link or None)
    options = {**inputs.settings.model_options, **weighting}
    fit, notes = inputs.fit(model(cov_type, **options)), []

    single_level = partial(pooled, fixed_part(parsed), family=family, link=link or None)

    def flat(cluster: str | None = None) -> Fit:
        return inputs.fit(partial(single_level, cluster=cluster, weights=WEIGHT if weighting else None), fit)

    others: dict[str, Callable[[], Fit]] = {"pooled": flat, "cluster-robust": partial(flat, CLUSTER)}
    if "survey" in options:
        survey = for_call(pooled, {"survey": options["survey"]})["survey"]
        others[DESIGN_BASED] = partial(_design_based, single_level, survey, inputs, fit)
    if any(level.scattered is not None for level in fit.design.levels):
        del others["cluster-robust"]
        notes += ["No pooled fit has cluster-robust errors: the groups are crossed, so none are independent."]
    fits, failures = attempt(others)
    unweighted = {UNWEIGHTED: lambda: inputs.fit(model(None, **_unweighted(options)), fit)}
    rivals = Rivals({"multilevel": fit, **fits}, (*notes, *failures), inputs.settings.focus)
    return rivals.with_weightings(unweighted if weighting else {})


@advising(step_one=True)
def first_steps(inputs: Inputs, model: str, weighted: bool = True) -> list[FirstStep]:
    """Fit step one to each version of the data. Rows of weight zero stay out of an unweighted fit too."""
    options = by_step(inputs.settings.model_options)[0]
    options["weights"] = inputs.settings.weights or None
    fit = partial(twostep, inputs.formula, groups=inputs.groups, model=model)
    steps = [fit(rows, **options) for rows in inputs.versions]
    if weighted:
        return steps
    return [fit(step.data.take(step.design.rows), **_unweighted(options)) for step in steps]


@advising()
def edv_rivals(steps: Sequence[FirstStep], inputs: Inputs, method: str, cov_type: str) -> Rivals[EdvFit]:
    """Fit step two with each weighting. Without a formula for it, average the first slope."""
    settings, slopes = inputs.settings, [term for term in steps[0].params.columns if term != "Intercept"]
    formula = inputs.macro_formula or f"{quoted((slopes or ['Intercept'])[0])} ~ 1"
    options = by_step(settings.model_options)[1] | {"cov_type": cov_type or None}

    def second(name: str | None, steps: Sequence[FirstStep] = steps) -> EdvFit:
        return as_one([step.edv(formula, inputs.macro, name, **options) for step in steps])

    fit = second(method or None)
    others = [] if fit.design.formula.random else [name for name in METHODS if name != fit.method]
    fits, notes = attempt({name: partial(second, name) for name in others})
    unweighted = {UNWEIGHTED: lambda: second(method or None, first_steps(inputs, str(steps[0].model), False))}
    rivals = Rivals({fit.method: fit, **fits}, notes, settings.focus)
    rivals = rivals.with_weightings(unweighted if settings.weights else {})
    if settings.group_weights:
        column = next(iter(settings.group_columns), None)  # a number weights all groups equally
        each = [_group_weighted(step, fit, inputs.macro, column) for step in steps]
        rivals = replace(rivals, reweighted={GROUP_WEIGHTED: as_one(each), **rivals.reweighted})
    return rivals


def _unweighted(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in _OF_SAMPLING}


def attempt(models: Mapping[str, Callable[[], AnyFit]]) -> tuple[dict[str, AnyFit], tuple[str, ...]]:
    """Return the fits that succeed, and a note on each that does not."""
    fits, notes = {}, []
    for name, model in models.items():
        try:
            fits[name] = model()
        except (DataError, FitError) as error:
            notes.append(f"There is no {name} fit. {as_command(str(error))}")
    return fits, tuple(notes)


def _design_based(single_level: Callable[..., Fit], survey: Survey, inputs: Inputs, like: Fit) -> Fit:
    """Fit a `single_level` model to the rows of the fit `like`, with the standard errors of its `survey`.

    The other rows stay in with a weight of zero, so that every primary unit counts.
    """
    if survey.replicates is None and survey.psu is None:
        survey = replace(survey, psu=CLUSTER)
    fits = []
    for table, fit in zip(inputs.versions, like.single_fits, strict=True):
        design, weights = fit.design, np.zeros(len(table))
        weights[design.rows] = 1 if design.weights is None else design.weights
        clusters = table.groupby([find_column(table, name) for name in design.levels[0].keys], observed=True)
        rows = table.assign(**{WEIGHT: weights, CLUSTER: clusters.ngroup()})
        fits.append(single_level(rows, weights=WEIGHT, survey=survey))
    return as_one(fits)


def _group_weighted(first: FirstStep, fit: EdvFit, macro: pd.DataFrame | None, weights: str | None) -> Fit:
    """Fit step two by least squares with the groups' sampling weights, and jackknife it over the groups."""
    table = first.by_unit(macro)[0]
    table = table[table.index.isin(fit.estimates.index)]
    try:
        first.by_unit(macro, [weights] if weights else [])
    except DataError as error:
        raise DataError(f"Each group needs one value of its weight. {error}") from None
    table = table.assign(**{CLUSTER: np.arange(len(table))})
    formula = f"`{first.find(fit.outcome)[1]}` ~ {fit.design.formula.fixed}"
    return pooled(formula, table, cluster=CLUSTER, weights=weights, cov_type="jackknife")


def _is_binary(data: pd.DataFrame, formula: Formula) -> bool:
    """Tell whether the outcome counts events, or has two values. A construct of items has neither."""
    if formula.counts or not all(has_column(data, name) for name in variables(formula.response)):
        return bool(formula.counts)
    rows = pd.DataFrame({name: find_column(data, name) for name in variables(formula.response)}).dropna()
    if (name := formula.outcome.strip("`")) in rows:
        return rows[name].nunique() == 2
    return len(np.unique(model_matrix(formula.response, rows).values, axis=0)) == 2
