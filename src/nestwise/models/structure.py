"""Which estimator a mixed model's groupings call for, and what the general one is given."""

from typing import Any

from nestwise.design.build import ModelFrame
from nestwise.design.crossing import crossed_pairs, refuse_reused_labels
from nestwise.design.random_terms import RandomPart
from nestwise.errors import UsageError, listing
from nestwise.inference.cov_types import COV_TYPES
from nestwise.numerics.arrays import Floats


def has_fast_path(design: ModelFrame) -> bool:
    """Tell whether the nested kernels apply: to two or three nested levels."""
    return len(design.levels) <= 2 and design.levels[-1].scattered is None


def crossings(random: RandomPart) -> str:
    """Name the groupings that are crossed, if any."""
    return "; ".join(f"{a.name} with {b.name}" for a, b in crossed_pairs(random.groupings)[::-1])


def refuse_weights(design: ModelFrame, random: RandomPart) -> None:
    """Refuse sampling weights if any groupings are crossed."""
    if any(level.scattered is not None for level in design.levels):
        raise UsageError(
            f"Sampling weights need nested levels, but these are crossed: {crossings(random)}. A group's "
            "weight multiplies that group's own term of the log-likelihood, and crossed groups have no such "
            "terms, because each shares its rows with many others. Leave the weights out, and add what they "
            "depend on as predictors."
        )


def check_cov_type(random: RandomPart, cov_type: str) -> None:
    """Refuse standard errors that do not go with the way in which the groupings nest."""
    if cov_type == "auto":
        return
    kind, (top, *others) = COV_TYPES[cov_type], random.groupings
    across = [grouping.name for grouping in others if not grouping.within(top)]
    if across and kind.needs in ("survey", "replicates"):
        raise UsageError(
            f"A survey's primary units are independent, but {top.name!r} is crossed with {listing(across)}, "
            "whose effects tie them together. Give one of those groupings fixed effects, or leave survey= "
            "out."
        )
    if kind.needs == "replicates" and (crossed := crossings(random)):
        raise UsageError(
            f"A replicate gives each group a weight, which needs nested levels, but these are crossed: "
            f"{crossed}. Use strata and primary units with cov_type='robust'."
        )
    if across and kind.cluster_robust:
        raise UsageError(
            f"cov_type={cov_type!r} needs independent clusters, but {top.name!r} is crossed with "
            f"{listing(across)}, and no grouping holds all the others. Leave cov_type out: the default is "
            "robust to each of them."
        )
    if not across and kind.needs == "crossing":
        raise UsageError(
            f"cov_type={cov_type!r} is for crossed groups, but here the groups of {top.name!r} are "
            "independent clusters. Leave cov_type out."
        )


def general_arrays(design: ModelFrame, random: RandomPart, outcome: Floats) -> dict[str, Any]:
    """Return the random part and the weights for a `CrossedModel`, if the labels suit it.

    `outcome` (rows,) need only be roughly on the scale of the linear predictor.
    """
    refuse_reused_labels(design, random, outcome)
    codes = tuple(grouping.codes for grouping in random.groupings)
    weights = None if design.level_weights is None else design.level_weights.inside
    return {
        "z": random.z,
        "codes": codes,
        "levels": random.levels,
        "blocks": random.blocks,
        "weights": weights,
    }
