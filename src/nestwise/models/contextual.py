"""Contextual models: a predictor with a slope of its own at each level."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from nestwise.design.advice import not_identified
from nestwise.design.build import ModelFrame, build_design
from nestwise.design.columns import names_of
from nestwise.design.formula import parse
from nestwise.design.holes import design_with_holes, holes_note, with_expected_values
from nestwise.design.nesting import check_levels
from nestwise.design.population_sizes import PopulationSizes
from nestwise.design.splitting import entangled_terms, split_terms
from nestwise.design.weights import GroupWeights, WeightColumns
from nestwise.errors import DataError, UsageError, choose, listing
from nestwise.estimators.estimate import Estimate, NoEstimate
from nestwise.estimators.latent.manifest import ManifestModel
from nestwise.estimators.latent.model import COVARIATES, LatentModel
from nestwise.estimators.latent.shares import FullSizes
from nestwise.models.contextual_fit import ContextualFit
from nestwise.models.contextual_terms import SplitDesign
from nestwise.models.lmm import check_variances
from nestwise.models.reporting import multilevel_fields, no_maximum, on_boundary
from nestwise.numerics import status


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
        random slope is that of ``ses[L1]``. In the latent model, moderators are measured on groups, and
        random slopes belong to the top level.
    groups : str or list of str
        One or two group columns, outermost first. An inner label counts within its outer group.
    covariate : {"manifest", "latent"}
        Whether a group's value of a split predictor is its observed mean (Kerkhoff and Nussbeck 2023,
        equation 1), or an unobserved value that this mean measures with sampling error (equation 7).
    split : list of str, optional
        The terms to split into ``x[L1]``, ``x[L2]`` and ``x[L3]``, from the individual up. By default,
        every numeric term that varies inside top-level clusters, unless it is computed from one that is.
    cov_type : {"jackknife", "robust", "model", "cr2"}
        One top-level cluster out with t tests, which holds its coverage with few clusters; Mplus's MLR; the
        model's own, as in `lmm` if manifest and from the observed information if latent; or, if manifest, the
        bias-reduced sandwich.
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
    choose("cov_type", cov_type, ManifestModel.cov_types)
    choose("missing", missing, ("drop", "fiml"))
    parsed, groups = parse(formula), names_of(groups)
    weighting = WeightColumns(weights, group_weights, scale_weights)
    sizes = PopulationSizes({} if population_sizes is None else population_sizes)
    _check_options(covariate, cov_type, missing, bool(weighting), bool(sizes.gave))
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
        design = build(data)
        split = split_terms(design, split)
    notes = design.notes() + holes_note(design, split)
    if sizes.gave and not split:
        raise DataError("population_sizes applies to the means of split terms, but no term is split.")
    divided = SplitDesign.of(design, split)
    _check_clusters(divided, cov_type)
    if weighting and parsed.random:  # `check_levels` has seen to lone intercepts
        check_variances(design, divided.random)

    model: ManifestModel | LatentModel
    if sizes.gave:
        members, units, note = sizes.of(design)
        model = divided.latent(FullSizes(members, units))
        notes += (note,)
    elif covariate == "latent" and (split or design.seen is not None):
        model = divided.latent()
    else:  # without a split term, the two models are one
        model = divided.manifest()
        if entangled := entangled_terms(design, split):
            notes += (f"Not split, though computed from a split term: {listing(entangled)}.",)
    if absent := divided.left_out(model.terms):
        notes += (f"Left out, since it is zero in every row: {listing(absent)}.",)

    try:
        estimate = model.fit()
    except NoEstimate as failure:
        if isinstance(model, ManifestModel) and failure.status == status.NOT_IDENTIFIED:
            raise not_identified(design, divided.random, residual=True, spread=True) from None
        remedy = "try a simpler one" if model.terms.is_plain else "try fewer random slopes or interactions"
        raise no_maximum(failure, remedy) from None
    if isinstance(model, LatentModel) and design.seen is not None:
        model = model.completed(estimate.values)
        estimate = replace(estimate, model=model)
        design = with_expected_values(design, data, split, model.rows.table[:, divided.p : -1])
    random = divided.random_part(model.terms)
    if estimate.status == status.BOUNDARY:
        effects_cov, residual = random.covariance(estimate.values[model.n_coef :]), model.order.residual
        notes += on_boundary(
            random.boundary_note(effects_cov, estimate.values[residual], _undefined(estimate))
        )

    method = "maximum likelihood" if design.seen is None else "full-information maximum likelihood"
    kind = "partly sampled groups" if sizes.gave else f"{covariate} covariate"
    return ContextualFit(
        title=f"Contextual model, {kind}, by {method}",
        covariate=covariate,
        split=tuple(split),
        random=random,
        **multilevel_fields(design, estimate, {"cov_type": cov_type}, notes),
    )


def _check_options(covariate: str, cov_type: str, missing: str, weighted: bool, sampled: bool) -> None:
    """Refuse the options that do not go together."""
    if covariate == "manifest" and missing == "fiml":
        raise UsageError(
            "missing='fiml' needs covariate='latent': the manifest model takes its predictors as given."
        )
    if covariate == "manifest" and sampled:
        raise UsageError(
            "population_sizes needs covariate='latent': the manifest model takes every member as sampled."
        )
    if covariate == "latent" and cov_type not in LatentModel.cov_types:
        raise UsageError(
            f"cov_type={cov_type!r} needs covariate='manifest': it corrects a regression on observed "
            "columns, and a latent slope is a ratio of estimated covariances. The default jackknife allows "
            "for few clusters too."
        )
    if weighted and sampled:
        raise UsageError(
            "population_sizes takes no sampling weights: its correction is that of a simple random sample "
            "from each group. Leave out one or the other."
        )


def _check_clusters(divided: SplitDesign, cov_type: str) -> None:
    top, sample = divided.design.levels[0], divided.sample
    name, clusters = top.name, len(top)
    coefficients = 1 + len(divided.split) + int((sample.levels == sample.depth - 1).sum())
    needed = coefficients + (2 if cov_type == "jackknife" else 1)
    if clusters < needed:
        raise DataError(
            f"{name!r} has {clusters} groups, but the {coefficients} coefficients of that level need at "
            f"least {needed}. Remove terms, or treat {name!r} as a categorical term instead of a level."
        )


def _undefined(estimate: Estimate) -> list[str]:
    """Give the cause of any slopes that are NaN."""
    names = [name for name, value in zip(estimate.names, estimate.coef, strict=False) if np.isnan(value)]
    if not names:
        return []
    return [
        f"no slope is defined for {listing(names)}, since the predictor's own variance at that level is "
        "estimated at zero, and the model is fitted without that part"
    ]
