"""Average marginal effects in step one: each unit's slopes on the outcome's scale, over its own rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nestwise.analysis.steps import either_side, jumps, values_of
from nestwise.design.build import ModelFrame
from nestwise.design.matrices import recode, variables
from nestwise.design.rank import RowSpace, dependencies
from nestwise.errors import UsageError
from nestwise.estimators.families import Family
from nestwise.estimators.single_level.least_squares import UnitEstimate
from nestwise.inference.sandwich import blank
from nestwise.models.unit_models import UnitModel, fitted_columns
from nestwise.numerics.arrays import Floats

_STEP = 1e-3  # of a cut point


@dataclass(frozen=True)
class _OwnModel:
    """The model that a unit would get on its own, without the categories that it lacks.

    `fit` has coefficients for the design's `columns`, and then the cut points of `family`, which is None for
    least squares. `space` tells what the unit's rows can estimate.
    """

    fit: UnitEstimate
    family: Family | None
    columns: list[int]
    space: RowSpace

    def difference(self, high: Floats, low: Floats, offset: Floats, share: Floats) -> Floats:
        """Return the weighted difference of the predictions, and then its derivatives by the coefficients."""
        family, coef, p = self.family, self.fit.coef, len(self.columns)
        known, cuts = np.nan_to_num(coef[:p]), coef[p:]
        # A linear model needs only the difference of the rows. With a link, their level matters too.
        needed = high - low if family is None else np.vstack([high - low, low])
        if not self.space.holds(needed).all() or np.isnan(cuts).any():
            return np.full(1 + len(coef), np.nan)
        high, low = high[:, self.columns], low[:, self.columns]
        if family is None:
            gradient = share @ (high - low)
            return np.append(gradient @ known, gradient)
        total = np.zeros(1 + len(coef))
        for sign, x in ((1, high), (-1, low)):
            eta = x @ known + offset
            by_cut = [
                share @ (family.mean(eta, cuts + step) - family.mean(eta, cuts - step)) / (2 * _STEP)
                for step in _STEP * np.eye(len(cuts))
            ]
            slopes = share * family.mean_slope(eta, cuts) @ x
            total += sign * np.concatenate([[share @ family.mean(eta, cuts)], slopes, by_cut])
        return total


def marginal_effects(
    design: ModelFrame, model: UnitModel, fits: list[UnitEstimate]
) -> tuple[list[str], list[UnitEstimate]]:
    """Turn each unit's coefficients into the slopes of `Fit.slopes`, with delta-method errors."""
    starts = design.levels[0].starts
    units = list(map(slice, starts[:-1], starts[1:]))
    models = [_own_model(design, model, rows, fit) for rows, fit in zip(units, fits, strict=True)]
    weights = np.ones(starts[-1]) if design.weights is None else design.weights
    offset = np.broadcast_to(model.response.offset if model.response else 0.0, starts[-1])
    terms: list[str] = []
    differences: list[list[Floats]] = [[] for _ in units]
    for term, high, low, distance in _comparisons(design):
        terms.append(term)
        for rows, own, found in zip(units, models, differences, strict=True):
            share = weights[rows] / weights[rows].sum() / distance[rows]
            found.append(own.difference(high[rows], low[rows], offset[rows], share))
    if not terms:
        raise UsageError("effects='marginal' needs a predictor in the formula.")
    return terms, [_unit(own.fit, np.array(found)) for own, found in zip(models, differences, strict=True)]


def _own_model(design: ModelFrame, model: UnitModel, rows: slice, fit: UnitEstimate) -> _OwnModel:
    """Refit a unit that lacks a coefficient. An effect does not depend on which category is the base."""
    response, x = model.response, design.fixed.values[rows]
    family = response.family if response else None
    is_incomplete = fit.nobs > 0 and np.isnan(fit.coef).any()
    space = RowSpace.of(dict(dependencies(x)) if is_incomplete else {}, x.shape[1])
    columns = fitted_columns(design, response, space.free)
    if is_incomplete:
        fit = model.fit(rows, columns)
        if response is not None:
            family = response.family.on_present(response.y[rows])[0]
    return _OwnModel(fit, family, columns, space)


def _comparisons(design: ModelFrame) -> Iterator[tuple[str, Floats, Floats, Floats]]:
    """Yield each effect's name, the design at two values of its predictor, and each row's distance."""

    def coded(name: str, values: object) -> Floats:
        return recode(design.formula.fixed, design.fixed, design.frame.assign(**{name: values}))

    for name in variables(design.formula.fixed):
        if (labels := values_of(design, name)) is not None:
            base = coded(name, labels[0])
            for label in labels[1:]:
                term = name if name in design.fixed.names else f"{name}[T.{label}]"
                yield term, coded(name, label), base, np.ones(len(base))
            continue
        if steps := jumps(design, name):
            raise UsageError(
                f"{steps[0]!r} jumps as {name!r} changes, so it has no marginal effect. Make that column "
                "first."
            )
        seen = design.frame[name].to_numpy(dtype=float)
        low, high = either_side(seen, seen)
        yield name, coded(name, high), coded(name, low), high - low


def _unit(fit: UnitEstimate, differences: Floats) -> UnitEstimate:
    """An effect that needs a missing coefficient is missing, and so is an error that needs a missing one."""
    effects, gradients = differences[:, 0], np.nan_to_num(differences[:, 1:])
    needs = gradients != 0
    lost = np.isnan(effects) | needs[:, np.isnan(fit.coef)].any(axis=1) | (not fit.nobs)
    unsure = lost | needs[:, np.isnan(fit.cov.diagonal())].any(axis=1)
    cov = blank(gradients @ np.nan_to_num(fit.cov) @ gradients.T, unsure)
    df = np.where(needs, fit.df, np.inf).min(axis=1) if np.ndim(fit.df) else fit.df
    return replace(fit, coef=np.where(lost, np.nan, effects), cov=cov, df=df)
