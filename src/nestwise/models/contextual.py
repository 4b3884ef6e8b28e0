"""Contextual models: a predictor with a slope of its own at each level."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame, build_design
from nestwise.design.columns import names_of
from nestwise.design.formula import parse
from nestwise.design.holes import design_with_holes, holes_note, with_expected_values
from nestwise.design.nesting import check_levels
from nestwise.design.population_sizes import PopulationSizes
from nestwise.design.splitting import check_identified, entangled_terms, split_interactions, split_terms
from nestwise.design.weights import GroupWeights, WeightColumns
from nestwise.errors import DataError, UsageError, choose, listing
from nestwise.estimators.contextual.estimator import COVARIATES, ContextualModel
from nestwise.estimators.contextual.rows import ContextualRows
from nestwise.estimators.contextual.sample import Powers, Sample
from nestwise.estimators.estimate import Estimate, NoEstimate
from nestwise.estimators.parameters import INTERCEPT, RESIDUAL, Parameter, Product, coefficients, covariance
from nestwise.estimators.sampled.estimator import SampledModel
from nestwise.inference.boundary import boundary_note, degeneracy
from nestwise.models.contextual_fit import ContextualFit, level_names
from nestwise.models.contextual_slopes import ContextualSlopesFit, fitted_random, has_slopes, slopes_model
from nestwise.models.reporting import multilevel_fields, no_maximum, on_boundary
from nestwise.numerics.arrays import Floats


def contextual(
    formula: str,
    data: pd.DataFrame,
    groups: str | Sequence[str],
    *,
    covariate: str,
    split: str | Sequence[str] | None = None,
    cov_type: str = "jackknife",
    weights: str | None = None,
    group_weights: GroupWeights = None,
    scale_weights: bool = True,
    missing: str = "drop",
    population_sizes: Mapping[str, str | float] | None = None,
) -> ContextualFit:
    """Fit a multilevel model in which predictors have a slope at each level, by maximum likelihood.

    Parameters
    ----------
    formula : str
        The outcome and terms, such as ``"score ~ ses + C(sex)"``. Each level has a random intercept. In
        ``"score ~ ses * sector + (1 + ses | school)"``, the interaction is split as ``ses`` is, and the
        random slope is that of ``ses[L1]``. The latent model takes both at two levels only.
    groups : str or list of str
        One or two group columns, outermost first. An inner label counts within its outer group.
    covariate : {"manifest", "latent"}
        Whether a group's value of a split predictor is its observed mean (Kerkhoff and Nussbeck 2023,
        equation 1), or an unobserved value that this mean measures with sampling error (equation 7).
    split : list of str, optional
        The terms to split into ``x[L1]``, ``x[L2]`` and ``x[L3]``, from the individual up. By default,
        every numeric term that varies inside top-level clusters, unless it is computed from one that is.
    cov_type : {"jackknife", "robust", "model"}
        One top-level cluster out with t tests, which holds its coverage with few clusters; Mplus's MLR;
        or the inverse information (observed if latent, and as in lme4 if manifest).
    weights, group_weights, scale_weights
        Sampling weights at each level, as in `lmm`.
    missing : {"drop", "fiml"}
        Whether a row that lacks the outcome or a split term is dropped, or gives the latent model the values
        that it has (full-information maximum likelihood). A row that lacks any other term is dropped.
    population_sizes : dict, optional
        For the latent model of groups that are partly sampled: how many units each group has in all, as a
        column or a number by level. In ``{"room": "class_size", "school": 4}``, a room's units are its
        members, and a school's are its rooms. What acts is then the mean of all members.

    Examples
    --------
    >>> import nestwise as nw
    >>> pupils = nw.datasets.load("chem97")
    >>> fit = nw.contextual("score ~ gcsescore", pupils, ["lea", "school"], covariate="latent")
    >>> fit.params.round(2).to_dict()
    {'Intercept': 5.28, 'gcsescore[L1]': 2.45, 'gcsescore[L2]': 2.76, 'gcsescore[L3]': 2.36}
    """
    choose("covariate", covariate, COVARIATES)
    choose("cov_type", cov_type, ContextualModel.cov_types)
    choose("missing", missing, ("drop", "fiml"))
    if missing == "fiml" and covariate != "latent":
        raise UsageError(
            "missing='fiml' needs covariate='latent': the manifest model takes its predictors as given."
        )
    parsed, groups = parse(formula), names_of(groups)
    weighting = WeightColumns(weights, group_weights, scale_weights)
    sizes = PopulationSizes({} if population_sizes is None else population_sizes)
    if sizes.gave:
        _check_sampled(covariate, bool(weighting), missing)
    if len(groups) not in (1, 2):
        raise UsageError(f"groups must name one or two columns, outermost first; got {len(groups)}.")
    split = None if split is None else names_of(split)

    def build(rows: pd.DataFrame) -> ModelFrame:
        levels = [[name] for name in groups]
        design = build_design(parsed, rows, levels, weights, sizes.columns, weighting.group_columns)
        check_levels(design.levels)
        return weighting.added_to(design, data)

    if missing == "fiml":
        design, split = design_with_holes(build, parsed, data, groups, split)
    else:
        split = split_terms(design := build(data), split)
    notes = design.notes() + holes_note(design, split)
    if entangled := entangled_terms(design, split):
        if covariate == "latent":
            raise DataError(
                f"The latent model cannot hold {listing(entangled)}, which is computed from a split term. "
                "Remove it, leave that term out of split=[...], or use covariate='manifest'. An interaction "
                "can be split once each of its factors is a term too, as in x * w."
            )
        notes += (f"Not split, though computed from a split term: {listing(entangled)}.",)

    model = contextual_model(design, split, covariate == "latent")
    if has_slopes(design, split):
        if sizes.gave or missing == "fiml":
            option = "population_sizes" if sizes.gave else "missing='fiml'"
            raise UsageError(
                f"{option} takes no random slopes, and no interactions of split terms: its likelihood needs "
                "the same slopes in all groups. Leave out one or the other."
            )
        _check_clusters(model.sample, len(split), design.levels[0].name, cov_type)
        return _with_slopes(design, split, model, cov_type, notes)
    if sizes.gave:
        if not split:
            raise DataError("population_sizes applies to the means of split terms, but no term is split.")
        members, units, note = sizes.of(design)
        shared = {
            name: getattr(model, name) for name in ("parameters", "sample", "m", "latent", "terms", "rows")
        }
        model, notes = SampledModel(members=members, groups=units, **shared), (*notes, note)
    _check_clusters(model.sample, len(split), design.levels[0].name, cov_type)
    try:
        estimate = model.fit()
    except NoEstimate as failure:
        raise no_maximum(failure) from None
    if design.seen is not None:
        estimate = model.completed(estimate)
        model = cast(ContextualModel, estimate.model)
        design = with_expected_values(design, data, split, model.table.table[:, -1 - len(split) : -1])
    residual = estimate.values[model.n_coef :][: model.sample.depth]  # from the top level down
    if estimate.status:
        notes += on_boundary(_boundary_note(estimate, residual, design))
    fields = multilevel_fields(design, estimate, {"cov_type": cov_type}, notes)
    method = "maximum likelihood" if design.seen is None else "full-information maximum likelihood"
    kind = "partly sampled groups" if sizes.gave else f"{covariate} covariate"
    return ContextualFit(
        title=f"Contextual model, {kind}, by {method}",
        covariate=covariate,
        split=tuple(split),
        model=model,
        **fields,
    )


def contextual_model(design: ModelFrame, split: Sequence[str], latent: bool) -> ContextualModel:
    """Reduce the rows to their statistics, check that they carry the model, and name its parameters.

    The model has the main effects alone, and no interaction of a split term.
    """
    crossed = {name for term in split_interactions(design, split).values() for name in term}
    mains = [name for name in design.fixed.names if name not in crossed]
    further = [name for name in mains if name not in split]
    table = np.empty((len(design.rows), len(mains) + 1))
    for column, name in enumerate([*further, *split]):
        table[:, column] = design.fixed.values[:, design.fixed.names.index(name)]
    table[:, -1] = design.outcome()
    top, bottom = design.levels[0], design.levels[-1]
    found = design.level_weights
    weights = Powers(found.rows, found.groups, found.clusters) if found else None
    rows = ContextualRows(table, bottom.starts, weights, design.seen)
    sample = rows.summarised(top.children(bottom))
    check_identified(sample, [*further, *split, design.formula.outcome], len(split), latent)

    # Each coefficient's variables, and its place among the estimator's, in the formula's order.
    products = dict(zip(design.fixed.names, design.fixed.products, strict=True))
    terms: dict[Product, int] = {}
    for name in mains:
        if name in split:
            at, lowest = len(further) + 3 * split.index(name), sample.levels[len(further) + split.index(name)]
            terms |= {_part(products[name], k + 1): at + k for k in range(lowest, sample.depth)}
        else:
            terms[products[name]] = further.index(name)
    modelled = [products[name] for name in split] if latent else []
    levels = list(enumerate([None, *level_names(design)[1:]], 1))[::-1]
    others = [covariance(INTERCEPT, INTERCEPT, level) if level else RESIDUAL for _, level in levels]
    others += [
        covariance(_part(b, k), _part(a, k), level, of_predictors=True)
        for i, a in enumerate(modelled)
        for b in modelled[: i + 1]
        for k, level in levels
    ]
    others += [
        Parameter("path", (x, products[term]), of_predictors=True) for term in further for x in modelled
    ]
    return ContextualModel(
        parameters=(*coefficients(terms), *others),
        sample=sample,
        m=len(split),
        latent=latent,
        terms=np.array(list(terms.values())),
        rows=rows,
    )


def _part(column: Product, level: int) -> Product:
    """Return the part at `level` of a split term's column."""
    return (*column[:-1], column[-1]._replace(part=level))


def _with_slopes(
    design: ModelFrame, split: Sequence[str], plain: ContextualModel, cov_type: str, notes: tuple[str, ...]
) -> ContextualSlopesFit:
    """Fit the model that adds interactions or random slopes to the `plain` one."""
    covariate = "latent" if plain.latent and split else "manifest"
    model, random = slopes_model(design, split, plain, covariate == "latent")
    try:
        estimate = model.fit()
    except NoEstimate as failure:
        raise no_maximum(failure, "try fewer random slopes or interactions") from None
    random = fitted_random(random, estimate)
    cov, residual = (
        random.covariance(estimate.values[model.n_coef :]),
        model.parts(estimate.values).residual[0],
    )
    if absent := [name for name in plain.names[: plain.n_coef] if name not in model.names]:
        notes += (f"Left out, since it is zero in every row: {listing(absent)}.",)
    if estimate.status:
        notes += on_boundary(random.boundary_note(cov, residual, _undefined(estimate)))
    return ContextualSlopesFit(
        title=f"Contextual model, {covariate} covariate, by maximum likelihood",
        covariate=covariate,
        split=tuple(split),
        model=plain,
        random=random,
        **multilevel_fields(design, estimate, {"cov_type": cov_type}, notes),
    )


def _check_sampled(covariate: str, weighted: bool, missing: str) -> None:
    """Refuse what does not go with population sizes."""
    if covariate != "latent":
        raise UsageError(
            "population_sizes needs covariate='latent': the manifest model takes every member as sampled."
        )
    if weighted:
        raise UsageError(
            "population_sizes takes no sampling weights: its correction is that of a simple random sample "
            "from each group. Leave out one or the other."
        )
    if missing == "fiml":
        raise UsageError(
            "population_sizes does not go with missing='fiml', whose groups have no one number sampled. With "
            "missing='drop', an incomplete row counts as a member who was not sampled."
        )


def _check_clusters(sample: Sample, m: int, name: str, cov_type: str) -> None:
    clusters = len(sample.statistics.first) - 1
    coefficients = 1 + m + int((sample.levels == sample.depth - 1).sum())
    needed = coefficients + (2 if cov_type == "jackknife" else 1)
    if clusters < needed:
        raise DataError(
            f"{name!r} has {clusters} groups, but the {coefficients} coefficients of that level need at "
            f"least {needed}. Remove terms, or treat {name!r} as a categorical term instead of a level."
        )


def _boundary_note(estimate: Estimate, residual: Floats, design: ModelFrame) -> str:
    causes = [
        cause
        for level, variance in zip(design.levels, residual, strict=False)
        for cause in degeneracy(np.array([[variance]]), ["Intercept"], level.name)
    ]
    return boundary_note(causes + _undefined(estimate))


def _undefined(estimate: Estimate) -> list[str]:
    """Give the cause of any slopes that are NaN."""
    names = [name for name, value in zip(estimate.names, estimate.coef, strict=False) if np.isnan(value)]
    return [
        f"no slope is defined for {listing(names)}, since the predictor's own variance at that level is "
        "estimated at zero, and the model is fitted without that part"
    ] * bool(names)
