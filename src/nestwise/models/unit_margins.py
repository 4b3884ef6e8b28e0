"""Average marginal effects in step one: each unit's slopes on the outcome's scale, over its own rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nestwise.analysis.steps import either_side, jumps, values_of
from nestwise.design.build import ModelFrame
from nestwise.design.matrices import recode, variables
from nestwise.design.outcomes import Response
from nestwise.errors import UsageError, listing
from nestwise.estimators.single_level.least_squares import UnitEstimate
from nestwise.inference.sandwich import blank
from nestwise.numerics.arrays import Floats

_STEP = 1e-3  # of a cut point


def marginal_effects(
    design: ModelFrame, response: Response | None, fits: list[UnitEstimate]
) -> tuple[list[str], list[UnitEstimate]]:
    """Turn each unit's coefficients into a slope for each predictor, with delta-method errors.

    The slopes are those of `Fit.slopes`. `response` is None for least squares.
    """
    starts, terms, found = design.levels[0].starts, [], []
    kept = [not (response and response.family.n_cuts and name == "Intercept") for name in design.fixed.names]
    weights = np.ones(starts[-1]) if design.weights is None else design.weights
    offset = np.broadcast_to(response.offset if response else 0.0, starts[-1])
    for term, high, low, distance in _comparisons(design):
        terms.append(term)
        for rows, fit in zip(map(slice, starts[:-1], starts[1:]), fits, strict=True):
            share = weights[rows] / weights[rows].sum() / distance[rows]
            ends = high[rows][:, kept], low[rows][:, kept]
            found.append(_difference(response, fit.coef, *ends, offset[rows], share))
    if not terms:
        raise UsageError("effects='marginal' needs a predictor in the formula.")
    by_unit = np.reshape(found, (len(terms), len(fits), -1)).swapaxes(0, 1)
    return terms, [_unit(fit, own[:, 0], own[:, 1:], terms) for fit, own in zip(fits, by_unit, strict=True)]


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
        for code in jumps(design, name):
            raise UsageError(
                f"{code!r} jumps as {name!r} changes, so it has no marginal effect. Make that column first."
            )
        seen = design.frame[name].to_numpy(dtype=float)
        low, high = either_side(seen, seen)
        yield name, coded(name, high), coded(name, low), high - low


def _difference(
    response: Response | None, coef: Floats, high: Floats, low: Floats, offset: Floats, share: Floats
) -> Floats:
    """Return the weighted difference of the predictions, followed by its derivatives by `coef`."""
    p, known = high.shape[1], np.nan_to_num(coef)
    if response is None:
        gradient = share @ (high - low)
        return np.append(gradient @ known, gradient)
    family, cuts, total = response.family, coef[p:], np.zeros(1 + len(coef))
    if np.isnan(cuts).any():
        return total + np.nan
    for sign, x in ((1, high), (-1, low)):
        eta = x @ known[:p] + offset
        by_cut = [
            share @ (family.mean(eta, cuts + step) - family.mean(eta, cuts - step)) / (2 * _STEP)
            for step in _STEP * np.eye(len(cuts))
        ]
        slopes = share * family.mean_slope(eta, cuts) @ x
        total += sign * np.concatenate([[share @ family.mean(eta, cuts)], slopes, by_cut])
    return total


def _unit(fit: UnitEstimate, effects: Floats, gradients: Floats, terms: list[str]) -> UnitEstimate:
    """An effect that needs a missing coefficient is missing, and so is an error that needs a missing one."""
    needs = gradients != 0
    lost = needs[:, np.isnan(fit.coef)].any(axis=1) | (not fit.nobs)
    unsure = lost | needs[:, np.isnan(fit.cov.diagonal())].any(axis=1)
    cov = blank(gradients @ np.nan_to_num(fit.cov) @ gradients.T, unsure)
    df = np.where(needs, fit.df, np.inf).min(axis=1) if np.ndim(fit.df) else fit.df
    unit = replace(fit, coef=np.where(lost, np.nan, effects), cov=cov, df=df)
    missing = [term for term, is_lost in zip(terms, lost, strict=True) if is_lost]
    return unit.remark(f"no marginal effect of {listing(missing, 4)}") if missing and fit.nobs else unit
