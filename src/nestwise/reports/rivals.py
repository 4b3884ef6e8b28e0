"""A report's own fit, with the rival methods fitted to the same rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic

import numpy as np
import pandas as pd

from nestwise.design.columns import find_column
from nestwise.design.formula import Formula, parse
from nestwise.design.matrices import model_matrix, variables
from nestwise.design.syntax import quoted
from nestwise.errors import DataError, FitError, UsageError, choose
from nestwise.estimators.edv import METHODS
from nestwise.estimators.families import FAMILIES
from nestwise.models.contextual import contextual
from nestwise.models.contextual_fit import ContextualFit
from nestwise.models.edv_fit import EdvFit
from nestwise.models.first_step import FirstStep
from nestwise.models.glmm import glmm
from nestwise.models.lmm import lmm
from nestwise.models.mixed_fit import MixedFit
from nestwise.models.pooled import pooled
from nestwise.models.results import Fit
from nestwise.models.twostep import twostep
from nestwise.planning.check.result import with_error
from nestwise.reports.inputs import CLUSTER, WEIGHT, AnyFit, Inputs, as_one, single
from nestwise.tables.names import Names

UNWEIGHTED, BY_DESIGN = "unweighted", "group-weighted"


@dataclass(frozen=True)
class Rivals(Generic[AnyFit]):
    """Fits by method, the report's own first. `notes` say which methods could not be fitted, and why.

    `reweighted` holds the report's own model under other sampling weights.
    """

    fits: dict[str, AnyFit]
    notes: tuple[str, ...]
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


def contextual_rivals(
    inputs: Inputs,
    covariate: str,
    split: list[str],
    cov_type: str,
    missing: str = "drop",
    sizes: dict | None = None,
) -> Rivals[ContextualFit]:
    """Fit both models, the latent one with any population `sizes`.

    If it has no options of its own and cannot be fitted, the manifest one becomes the report's own.
    """
    choose("covariate", covariate, ("manifest", "latent"))
    choose("missing", missing, ("drop", "fiml"))
    if missing == "fiml" and covariate == "manifest":
        raise UsageError(
            "-p missing fiml needs the latent model: the manifest one takes predictors as given."
        )
    shared: dict[str, Any] = {"split": split or None} | ({"cov_type": cov_type} if cov_type else {})

    def fit(kind: str, like: Fit | None = None) -> ContextualFit:
        options = shared | ({} if like else inputs.survey.weighting)
        options |= {"covariate": kind, "missing": missing if kind == "latent" else "drop"}
        options |= {"population_sizes": sizes} if sizes and kind == "latent" else {}
        return inputs.fit(lambda rows: contextual(inputs.formula, rows, inputs.groups, **options), like)

    manifest = fit("manifest")
    if not manifest.split:
        raise DataError(
            "No numeric predictor varies inside the groups, so there is nothing to split into levels. "
            "Name a term with -p split, or run my-multilevel."
        )
    notes: tuple[str, ...] = ()
    if missing == "fiml" or sizes:
        fits = {"latent": fit("latent")}
    else:
        fits, notes = attempt({"latent": partial(fit, "latent")})
    if sizes:
        notes += ("The latent model is given the groups' full sizes. The check calls it 'partly sampled'.",)
    if "latent" in fits and fits["latent"].nobs != manifest.nobs:
        notes += (f"The manifest model beside it can use only the {manifest.nobs:,} complete rows.",)
    fits = dict(sorted({"manifest": manifest, **fits}.items(), key=lambda item: item[0] != covariate))
    rivals = Rivals(fits, notes)
    unweighted = {UNWEIGHTED: partial(fit, rivals.fit.covariate, rivals.fit)}
    return rivals.with_weightings(unweighted if inputs.survey.weighting else {})


def mixed_model(
    formula: str, family: str, link: str | None, cov_type: str, **weighting: Any
) -> Callable[[pd.DataFrame], MixedFit]:
    """Return what fits a multilevel model of any family to a table. An empty `cov_type` is the default."""
    options: dict[str, Any] = weighting | ({"cov_type": cov_type} if cov_type else {})
    if family == "gaussian":
        return partial(lmm, formula, **options)  # type: ignore[return-value]  # it has random terms
    return partial(glmm, formula, family=family, link=link, **options)


def fixed_part(formula: Formula, terms: str | None = None) -> str:
    """Write a formula without its random terms, and with other `terms` if they are given."""
    offsets = (f"offset({text})" for text in formula.offsets)
    return " + ".join([f"{formula.outcome} ~ {terms or formula.fixed}", *offsets])


def multilevel_rivals(
    inputs: Inputs, family: str, weights: str, cov_type: str, link: str = ""
) -> Rivals[Fit]:
    """Fit the multilevel model and two pooled ones. Two values, or ``cbind``, are binomial by default."""
    choose("family", family, ("", "gaussian", *FAMILIES))
    parsed, weighting = parse(inputs.formula), replace(inputs.survey, weights=weights).weighting
    family = family or ("binomial" if parsed.counts or _has_two_values(inputs.data, parsed) else "gaussian")
    if family == "gaussian" and (link or parsed.offsets):
        raise UsageError(
            f"A linear model takes no link or offset. Give -p family: one of {', '.join(FAMILIES)}."
        )
    model = partial(mixed_model, inputs.formula, family, link or None)
    fit, notes = inputs.fit(model(cov_type, **weighting)), []

    def flat(**options: Any) -> Fit:
        options |= {"weights": WEIGHT if weighting else None, "link": link or None}
        return inputs.fit(lambda rows: pooled(fixed_part(parsed), rows, family, **options), fit)

    others: dict[str, Callable[[], Fit]] = {"pooled": flat, "cluster-robust": partial(flat, cluster=CLUSTER)}
    if not single(fit).estimate.model.n_clusters:
        del others["cluster-robust"]
        notes += ["There is no cluster-robust fit: the groups are crossed, so no clusters are independent."]
    fits, failures = attempt(others)
    unweighted = {UNWEIGHTED: partial(inputs.fit, model(fit.options["cov_type"]), fit)}
    return Rivals({"multilevel": fit, **fits}, (*notes, *failures)).with_weightings(
        unweighted if weighting else {}
    )


def first_steps(inputs: Inputs, model: str, weighted: bool = True) -> list[FirstStep]:
    """Fit step one to each version of the data. Rows of weight zero stay out of an unweighted fit too."""
    weights = inputs.survey.weights or None
    steps = [twostep(inputs.formula, rows, inputs.groups, model, weights) for rows in inputs.versions]
    if weighted:
        return steps
    return [twostep(inputs.formula, step.data.take(step.design.rows), inputs.groups, model) for step in steps]


def edv_rivals(steps: Sequence[FirstStep], inputs: Inputs, method: str, cov_type: str) -> Rivals[EdvFit]:
    """Fit step two with each weighting. Without a formula for it, average the first slope."""
    slopes = [term for term in steps[0].params.columns if term != "Intercept"]
    formula = inputs.macro_formula or f"{quoted((slopes or ['Intercept'])[0])} ~ 1"

    def second(name: str, steps: Sequence[FirstStep] = steps) -> EdvFit:
        return as_one([step.edv(formula, inputs.macro, name, cov_type=cov_type or None) for step in steps])

    fit = second(method)
    fits, notes = attempt({name: partial(second, name) for name in METHODS if name != method})
    unweighted = {UNWEIGHTED: lambda: second(method, first_steps(inputs, str(steps[0].model), False))}
    rivals = Rivals({method: fit, **fits}, notes).with_weightings(unweighted if inputs.survey.weights else {})
    if inputs.survey.group_weights:
        column = next(iter(inputs.survey.group_columns), None)  # a number weights all groups equally
        each = [_by_design(step, formula, inputs.macro, column) for step in steps]
        rivals = replace(rivals, reweighted={BY_DESIGN: as_one(each), **rivals.reweighted})
    return rivals


def attempt(models: Mapping[str, Callable[[], AnyFit]]) -> tuple[dict[str, AnyFit], tuple[str, ...]]:
    """Return the fits that succeed, and a note on each that does not."""
    fits, notes = {}, []
    for name, model in models.items():
        try:
            fits[name] = model()
        except (DataError, FitError) as error:
            notes.append(f"There is no {name} fit. {error}")
    return fits, tuple(notes)


def _by_design(first: FirstStep, formula: str, macro: pd.DataFrame | None, weights: str | None) -> Fit:
    """Fit step two by least squares with the groups' sampling weights, and jackknife it over the groups."""
    parsed, table = parse(formula), first.by_unit(macro)[0]
    try:
        first.by_unit(macro, [weights] if weights else [])
    except DataError as error:
        raise DataError(f"Each group needs one value of its weight. {error}") from None
    table = table.assign(**{CLUSTER: np.arange(len(table))})
    formula = f"`{first.find(parsed.outcome)[1]}` ~ {parsed.fixed}"
    return pooled(formula, table, cluster=CLUSTER, weights=weights, cov_type="jackknife")


def _has_two_values(data: pd.DataFrame, formula: Formula) -> bool:
    rows = pd.DataFrame({name: find_column(data, name) for name in variables(formula.response)}).dropna()
    if (name := formula.outcome.strip("`")) in rows:
        return rows[name].nunique() == 2
    return len(np.unique(model_matrix(formula.response, rows).values, axis=0)) == 2
