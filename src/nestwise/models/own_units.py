"""Step one with one of our own models, which gets all of a unit's rows and the call's options."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame
from nestwise.design.columns import find_column
from nestwise.design.plain import PlainFormula
from nestwise.errors import UsageError, listing
from nestwise.models.contextual import contextual
from nestwise.models.glmm import glmm
from nestwise.models.lmm import lmm
from nestwise.models.pooled import pooled
from nestwise.models.results import Fit
from nestwise.numerics.arrays import Integers


def own_model(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """Return the model of ours that `function` is, with or without some of its arguments; or None."""
    inner = function.func if isinstance(function, partial) else function
    return next((model for model in (lmm, glmm, contextual, pooled) if model is inner), None)


def with_options(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    """Pass on those of step one's `options` that were given."""
    given, model = {name: value for name, value in options.items() if value is not None}, own_model(function)
    if model is None:
        if given:
            raise UsageError(
                "A model function must apply weights and compute its standard errors itself. Only our own "
                f"models, such as nw.lmm or partial(nw.contextual, ...), are given {listing(given)}."
            )
        return function
    passed = partial(function, **given)
    try:
        inspect.signature(model).bind("formula", "rows", *passed.args, **passed.keywords)
    except TypeError as error:
        raise UsageError(
            f"Step one cannot call nw.{model.__name__}: {error}. Give a model its own options by name, as in "
            "model=functools.partial(nw.contextual, groups='school', covariate='latent')."
        ) from None
    return passed


def samples(data: pd.DataFrame, design: ModelFrame) -> dict[int, Integers]:
    """Return the positions of all of each unit's rows, complete or not, by its first row in the `design`."""
    level = design.levels[0]
    keys = pd.DataFrame({name: find_column(data, name).array for name in level.keys})
    codes = keys.groupby(list(level.keys), observed=True, dropna=False, sort=False).ngroup().to_numpy()
    order = np.argsort(codes, kind="stable")
    by_code = np.split(order, np.bincount(codes).cumsum()[:-1])
    return {int(first): by_code[codes[design.rows[first]]] for first in level.starts[:-1]}


def own_fitter(
    function: Callable[..., Any], design: ModelFrame, data: pd.DataFrame
) -> tuple[Callable[[slice], Fit], Callable[[str], str]]:
    """Return what fits one unit's rows of the `design`, and what gives a coefficient of that fit our name."""
    positions = samples(data, design)
    if own_model(function) is contextual:  # which must see the terms, to split their interactions

        def as_written(rows: slice) -> Fit:
            fit = function(design.formula.text, data.take(positions[rows.start]))
            _refuse_other_coding(fit, design, rows, positions[rows.start])
            return fit

        return as_written, str
    plain = PlainFormula(design)

    def with_columns(rows: slice) -> Fit:
        sample = positions[rows.start]
        made = {
            name: pd.Series(values[rows], design.rows[rows]).reindex(sample).array
            for name, values in plain.columns.items()
        }
        return function(plain.text(rows), data.take(sample).assign(**made))

    return with_columns, plain.own_name


def _refuse_other_coding(fit: Fit, design: ModelFrame, rows: slice, sample: Integers) -> None:
    """Refuse a term that a unit computes otherwise than all rows together do, as it would ``scale(x)``."""
    if not design.fixed.computed:
        return
    own = pd.DataFrame(fit.design.fixed.values, np.take(sample, fit.design.rows), fit.design.fixed.names)
    shared = pd.DataFrame(design.fixed.values[rows], design.rows[rows], design.fixed.names)
    own, shared = own.align(shared, "inner")
    if differing := [name for name in own if not np.allclose(own[name], shared[name])]:
        raise UsageError(
            f"{listing(differing, 3)} would be computed from each group's own rows, and so mean something "
            "else in each. Make it a column of the data first."
        )
