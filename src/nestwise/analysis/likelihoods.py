"""The one rule for whether the likelihoods of some fits can be set side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from nestwise.analysis.protocol import Fitted
from nestwise.errors import DataError, FitError
from nestwise.estimators.estimate import Model, NoEstimate
from nestwise.numerics.arrays import Floats, Integers

_INSTEAD = "Test the larger model's coefficients with fit.test."


class Incomparable(DataError):
    """No refit would make these likelihoods comparable. `reason` is the message without its advice."""

    def __init__(self, reason: str, advice: str = "") -> None:
        super().__init__(f"{reason} {advice}".strip())
        self.reason = reason


@dataclass(frozen=True, eq=False)
class Aligned:
    """A fit, and where each row of the first fit stands among its own sorted `rows`."""

    fit: Fitted
    rows: Integers

    @property
    def columns(self) -> Floats:
        """The fixed design, less the terms that the likelihood treats as outcomes.

        Cut points count as a constant, which is what they do to the linear predictor.
        """
        fit, fixed = self.fit, self.fit.design.fixed
        if modelled := fit.modelled_terms():
            return fixed.values[self.rows][:, ~np.isin(fixed.names, list(modelled))]
        is_cut = [parameter.role == "cut point" for parameter in fit.estimate.parameters[: len(fit.params)]]
        return (fit.fitted_columns() + is_cut)[self.rows]

    @property
    def offset(self) -> Floats:
        """Each row's offset."""
        return np.broadcast_to(self.fit.offset(), len(self.rows))[self.rows]


def align(fits: Sequence[Fitted]) -> list[Aligned]:
    """Match the fits' rows, or raise `Incomparable` unless their likelihoods are of the same observations."""
    for fit in fits:
        if reason := fit.lacks_likelihood():
            raise Incomparable(
                f"{fit.formula!r} {reason}: there is no likelihood-ratio test, AIC or BIC.", _INSTEAD
            )
    if len({fit.link == "identity" for fit in fits}) > 1:
        raise Incomparable(
            "A linear model's likelihood is a density, and that of events, counts or categories is a "
            "probability. The two cannot be compared."
        )
    aligned = [Aligned(fit, _rows(fits[0], fit)) for fit in fits]
    for a, b in pairwise(aligned):
        ours, theirs = a.fit.modelled_terms(), b.fit.modelled_terms()
        same = set(ours) == set(theirs) and all(_equal(ours[x][a.rows], theirs[x][b.rows]) for x in ours)
        if not same:
            raise Incomparable(
                "A latent model's likelihood covers its split terms too, so it compares only with that of "
                "another latent model with the same split terms.",
                _INSTEAD,
            )
    return aligned


def needs_ml(aligned: Sequence[Aligned]) -> bool:
    """Tell whether any likelihood is restricted, without all being so for the same fixed part."""
    kinds = {each.fit.estimate.kind for each in aligned}
    if kinds != {"REML"}:
        return "REML" in kinds
    return not all(_same_restriction(a.columns, b.columns) for a, b in pairwise(aligned))


def needs_one_rule(aligned: Sequence[Aligned]) -> bool:
    """Tell whether the likelihoods are approximated in different ways, whose errors would not cancel.

    Rules that grew until their estimates settled count as exact, whatever their number of points.
    """
    rules = set()
    for each in aligned:
        estimate = each.fit.estimate
        if points := estimate.model.points(estimate):
            settled = points > 1 and each.fit.options.get("n_quad") is None
            rules.add("settled" if settled else points)
    return len(rules) > 1


def obstacle(fits: Sequence[Fitted]) -> str:
    """Say why the likelihoods that these fits show cannot be compared as they stand, or say nothing."""
    shown = [fit for fit in fits if not fit.lacks_likelihood()]
    if len(shown) < 2:
        return ""
    try:
        aligned = align(shown)
    except Incomparable as error:
        return error.reason
    if needs_ml(aligned):
        if all(fit.estimate.kind == "REML" for fit in shown):
            return "Restricted likelihoods cannot compare models whose coefficients differ."
        return "A restricted likelihood cannot be compared with a full one."
    if needs_one_rule(aligned):
        return "The likelihoods are approximated in different ways, so they cannot be compared."
    return ""


def on_one_scale(aligned: Sequence[Aligned]) -> list[Aligned]:
    """Refit by ML, and by one approximation, as far as a comparison needs it.

    That approximation is Laplace's if any fit uses it, and otherwise the rule that settles.
    """
    if needs_ml(aligned):
        return [_refitted(each, each.fit.estimate.model.by_ml(), "ML") for each in aligned]
    if not needs_one_rule(aligned):
        return list(aligned)
    models = [each.fit.estimate.model for each in aligned]
    if any(model.points(each.fit.estimate) == 1 for model, each in zip(models, aligned, strict=True)):
        points, how = 1, "Laplace's approximation"
    else:
        points, how = None, "adaptive quadrature"
    return [
        _refitted(each, model.with_points(points), how) for model, each in zip(models, aligned, strict=True)
    ]


def multipliers(columns: Floats, basis: Floats) -> Floats | None:
    """Return the combinations of `basis` that give `columns`, both scaled to length 1, if there are any."""
    columns, basis = (np.nan_to_num(x) for x in (columns, basis))
    columns, basis = (x / np.maximum(np.linalg.norm(x, axis=0), 1e-300) for x in (columns, basis))
    found = np.linalg.lstsq(basis, columns)[0]
    return found if np.linalg.norm(columns - basis @ found, axis=0).max(initial=0) < 1e-7 else None


def group_means(columns: Floats, codes: Integers) -> Floats:
    """Return, for each row, the means of the `columns` in its group."""
    return pd.DataFrame(columns).groupby(codes).transform("mean").to_numpy()


def _refitted(each: Aligned, model: Model, how: str) -> Aligned:
    """Return the fit with the `estimate` of another `model`. Its other fields are not renewed."""
    if model is each.fit.estimate.model:
        return each
    try:
        return Aligned(replace(each.fit, estimate=model.fit()), each.rows)
    except NoEstimate:
        raise FitError(
            f"{each.fit.formula!r} has no maximum by {how}, which this comparison needs."
        ) from None


def _rows(first: Fitted, fit: Fitted) -> Integers:
    """Match the rows by their labels or else in order, and refuse a fit of other rows or another outcome."""
    ours, theirs = _observations(first), _observations(fit)
    if len(ours) == len(theirs):
        ways = [np.arange(len(ours))]
        if ours.index.is_unique and theirs.index.is_unique:
            ways.insert(0, theirs.index.get_indexer(ours.index))
        for places in ways:
            if places.min() >= 0 and _equal(ours.to_numpy(), theirs.to_numpy()[places]):
                return np.argsort(fit.design.rows)[places]
        if ways[0].min() >= 0:
            outcomes = " and ".join(repr(each.design.formula.outcome) for each in (first, fit))
            raise Incomparable(f"The outcomes {outcomes} differ, so their likelihoods cannot be compared.")
    advice = "Fit both to the same ones."
    if first.design.index.equals(fit.design.index):
        used = list(dict.fromkeys([*first.design.frame, *fit.design.frame]))
        advice = f"Fit both to the same ones, such as data.dropna(subset={used})."
    raise Incomparable(
        f"The fits use different rows ({len(ours):,} and {len(theirs):,}), so their likelihoods cannot be "
        "compared.",
        advice,
    )


def _observations(fit: Fitted) -> pd.DataFrame:
    """Return each row's outcome and trials, in the order and with the index of the caller's data."""
    outcome = fit.design.unsort(fit.observed)
    return pd.DataFrame(np.column_stack([outcome, fit.design.unsort(fit.trials())]), outcome.index)


def _equal(a: Floats, b: Floats) -> bool:
    return np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True)


def _same_restriction(a: Floats, b: Floats) -> bool:
    """Tell whether two fixed parts give the same restricted likelihood, as another base category does.

    They must span the same space with the same volume, since that likelihood holds log det(X'X).
    """
    if a.shape != b.shape or multipliers(a, b) is None:
        return False
    volumes = [np.log(np.abs(np.linalg.qr(x, mode="r").diagonal())).sum() for x in (a, b)]  # type: ignore[attr-defined]
    return bool(abs(volumes[0] - volumes[1]) < 1e-8)
