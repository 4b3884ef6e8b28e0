"""Contextual models with items, mediators, other outcomes and the stabilised slope, on small samples."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nestwise.errors import NestwiseWarning
from nestwise.models.contextual import contextual
from nestwise.numerics.arrays import Floats
from nestwise.studies.intervals.situation import Situation, Z

_WITHIN, _BETWEEN = 0.2, 0.7  # the slopes of x
_A, _B = (0.3, 0.5), (0.3, 0.5)  # those of x on the mediator, and of the mediator on the outcome, by level
_PRODUCT, _TREATED = 0.3, 0.4
_ITEMS = {"climate": ["x1", "x2", "x3"]}


def _draw(groups: int, size: int, icc: float, rng: np.random.Generator) -> pd.DataFrame:
    """Draw all variables at once. Each is the sum of a part within the groups and one between them."""
    g = np.arange(groups).repeat(size)

    def parts(between: float) -> Floats:
        return np.array([rng.normal(0, (1 - between) ** 0.5, len(g)), rng.normal(0, between**0.5, groups)[g]])

    x, noise, treated = parts(icc), parts(0.1), g % 2
    linear = np.array([_WITHIN, _BETWEEN]) @ x + noise[1]
    m, rated = np.array(_A)[:, None] * x + parts(0.2), parts(0.3)
    rated[1] += _TREATED * treated
    columns = {
        "g": g,
        "x": x.sum(axis=0),
        "y": linear + noise[0],
        "moderated": linear + _PRODUCT * x[0] * x[1] + noise[0],
        "event": 1 * (linear + rng.logistic(size=len(g)) > 0),
        "m": m.sum(axis=0),
        "mediated": np.array(_B) @ m + noise.sum(axis=0),
        "treated": treated,
        "rated": rated.sum(axis=0),
        "success": _BETWEEN * rated[1] + parts(0.3)[1],
    }
    items = {name: x.sum(axis=0) + 0.7 * parts(0.05).sum(axis=0) for name in _ITEMS["climate"]}
    return pd.DataFrame(columns | items)


def _ends(formula: str, terms: Sequence[str], options: Mapping[str, Any], sample: pd.DataFrame) -> Floats:
    """The usual interval is MLR's, with the delta method for an indirect effect."""
    with warnings.catch_warnings(action="ignore", category=NestwiseWarning):
        fit: Any = contextual(formula, sample, "g", **{"covariate": "latent", **options})
    robust = replace(fit, uncertainty=fit.model.uncertainty(fit.estimate, "robust"))
    default, usual = (
        (pd.concat([own.tidy(), own.indirect()]) if ";" in formula else own.tidy()).loc[list(terms)]
        for own in (fit, robust)
    )
    symmetric = usual["estimate"].to_numpy()[:, None] + np.outer(usual["se"], [-Z, Z])
    return np.array([default[["lower", "upper"]], symmetric])


def _situation(
    name: str, formula: str, truth: dict[str, float], sizes: tuple[int, int, float], **options: Any
) -> Situation:
    design = "{} groups of {}, ICC {:g}".format(*sizes)
    return Situation(
        name, design, "MLR", truth, partial(_draw, *sizes), partial(_ends, formula, list(truth), options)
    )


SYSTEMS = [
    _situation(
        "items and a mediator",
        "m ~ climate; mediated ~ m + climate",
        {"m ~ climate[L2]": _A[1]} | {f"climate -> m -> mediated [L{k + 1}]": _A[k] * _B[k] for k in (0, 1)},
        (30, 8, 0.3),
        items=_ITEMS,
    ),
    _situation(
        "an outcome of groups",
        "rated ~ treated; success ~ rated + treated",
        {"success ~ rated[L2]": _BETWEEN, "treated -> rated -> success [L2]": _TREATED * _BETWEEN},
        (30, 5, 0.3),
    ),
    _situation("latent, logistic", "event ~ x", {"x[L2]": _BETWEEN}, (20, 8, 0.3), family="binomial"),
    _situation(
        "own value by the mean", "moderated ~ x + x[L1]:x[L2]", {"x[L1]:x[L2]": _PRODUCT}, (20, 8, 0.3)
    ),
    _situation("stabilised", "y ~ x", {"x[L2]": _BETWEEN}, (40, 5, 0.08), covariate="stabilised"),
]
