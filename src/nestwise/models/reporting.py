"""From an `Estimate` to the fields of a fit: its errors, and what a reader must be told about them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from nestwise.design.build import ModelFrame
from nestwise.design.columns import name_index
from nestwise.design.macro import labels
from nestwise.errors import BoundaryWarning, DataError, FitError, caution, listing
from nestwise.estimators.estimate import Estimate, NoEstimate
from nestwise.inference.cov_types import COV_TYPES
from nestwise.inference.sandwich import FEW_CLUSTERS, FixedDf, Uncertainty
from nestwise.inference.survey import NoReplicate


def on_boundary(note: str) -> tuple[str, ...]:
    """Warn of a fit on the boundary, and return the `note` for the result."""
    return caution(note, BoundaryWarning)


def no_maximum(failure: NoEstimate, remedy: str = "try a simpler one") -> FitError:
    """Return the error for a failure whose cause is not known."""
    return FitError(
        f"The fit ended as {str(failure)!r}: no maximum was found. The data may hold too little "
        f"information for this model: {remedy}."
    )


def fit_fields(
    design: ModelFrame,
    estimate: Estimate,
    options: dict[str, Any],
    notes: tuple[str, ...] = (),
    clusters: tuple[str, pd.Index] | None = None,
) -> dict[str, Any]:
    """Return the fields that every `Fit` has, with the errors that ``options["cov_type"]`` names.

    `clusters` are the name and labels of the model's clusters, if they are not the design's top level.
    """
    if design.survey is not None:
        estimate = replace(estimate, model=estimate.model.with_survey(design.survey))
    model, terms = estimate.model, name_index(estimate.names[: estimate.model.n_coef])
    try:
        found = model.uncertainty(estimate, options["cov_type"])
    except NoEstimate as failure:
        raise DataError(
            f"The jackknife cannot fit the model without {_named(design, clusters, [failure.cluster or 0])}: "
            "some term or variance rests on it. Remove the term, or choose another cov_type."
        ) from None
    except NoReplicate as failure:
        raise DataError(
            f"The model cannot be fitted {failure}: some term or variance rests on the rows that this leaves "
            "out. Remove the term, or use cov_type='robust', which needs no refits."
        ) from None
    if found.single_cluster_terms:
        notes += caution(_single_cluster_note(estimate, found, design, clusters))
    if found.modelled_terms:
        terms_named = listing([estimate.names[j] for j in found.modelled_terms], 5)
        notes += (
            f"The estimate of {terms_named} rests on {_sole(estimate, design, clusters)} alone, whose "
            "residuals cannot show its error. That part of the standard error comes from the model, which "
            "takes every group to vary alike.",
        )
    if design.levels:
        notes += _few_clusters_note(found, model.n_clusters)
    model.release()
    return {
        "formula": design.formula.text,
        "params": pd.Series(estimate.coef, terms),
        "cov_type": found.method,
        "notes": notes,
        "design": design,
        "estimate": estimate,
        "uncertainty": found,
        "options": options,
    }


def _few_clusters_note(found: Uncertainty, clusters: int) -> tuple[str, ...]:
    """Say so if these errors need more clusters than there are."""
    kind = COV_TYPES[found.method]
    z_tests_on_the_model = kind.trusts_model and found.df == FixedDf()
    if not 0 < clusters < FEW_CLUSTERS or (kind.with_few_clusters == "holds" and not z_tests_on_the_model):
        return ()
    note = f"With {clusters} clusters these intervals run too narrow; cov_type='jackknife' does not."
    return caution(note) if kind.with_few_clusters == "warning" else (note,)


def _weight_notes(design: ModelFrame, cov_type: str) -> tuple[str, ...]:
    """Say which sampling weights were used, if any, and warn of errors that ignore them."""
    if design.level_weights is None:
        return ()
    notes = (design.level_weights.note(),)
    if cov_type == "auto" or not COV_TYPES[cov_type].trusts_model:
        return notes
    return notes + caution(
        "Model-based standard errors do not allow for sampling weights: use 'jackknife' or 'robust'."
    )


def multilevel_fields(
    design: ModelFrame, estimate: Estimate, options: dict[str, Any], notes: tuple[str, ...]
) -> dict[str, Any]:
    """Return `fit_fields`, with the notes on the sampling weights of each level."""
    return fit_fields(design, estimate, options, notes + _weight_notes(design, options["cov_type"]))


def _single_cluster_note(
    estimate: Estimate, found: Uncertainty, design: ModelFrame, clusters: tuple[str, pd.Index] | None
) -> str:
    terms = [estimate.names[j] for j in found.single_cluster_terms]
    if design.survey is not None:
        return (
            f"There is no standard error for {listing(terms, 5)}. The estimate rests on one primary unit of "
            "the survey alone, so the design cannot show its variance. If the term is a category, merge it "
            "with one that occurs in other units."
        )
    who = _sole(estimate, design, clusters)
    return (
        f"There is no standard error for {listing(terms, 5)}. The "
        f"estimate rests on {who} alone, so the residuals cannot show its variance, as with one treated "
        "cluster or a dummy for each. More such clusters would show it; so would a model's own errors, if "
        "one trusts them."
    )


def _sole(estimate: Estimate, design: ModelFrame, clusters: tuple[str, pd.Index] | None) -> str:
    """Name the clusters that alone inform a term."""
    if not estimate.model.n_clusters:
        return "one group"
    sole_clusters = list(estimate.working.sole_clusters)
    return _named(design, clusters, sole_clusters) if sole_clusters else "an absorbed group's own cluster"


def _named(design: ModelFrame, clusters: tuple[str, pd.Index] | None, which: Sequence[int]) -> str:
    if clusters is None and not design.levels:
        return f"the row {listing(labels(design.index[design.rows[list(which)]]), 3)}"
    name, index = clusters or (design.levels[0].name, design.levels[0].labels)
    shown, plural = listing(labels(index[list(which)]), 3), "s" if len(which) > 1 else ""
    return f"the group{plural} {shown} of {name!r}" if name else f"the unit{plural} {shown}"
