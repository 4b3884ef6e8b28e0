"""A fit as a linear regression with its residuals: all that a model must declare to get CR2."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nestwise.inference.cr2 import BiasReduced, mixed_levers
from nestwise.inference.sandwich import beside, sandwich
from nestwise.inference.whitening import Levels, multiply_nested, solve_nested, whiten_nested
from nestwise.inference.working import Working
from nestwise.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Linearised:
    """A `working` model and the `residuals` (rows,) of its whitened rows.

    The parameters other than the coefficients keep their model-based covariance, or with
    `others_by_sandwich` get the plain sandwich's where that is larger.
    """

    working: Working
    residuals: Floats
    others_by_sandwich: bool = False

    def bias_reduced(self) -> BiasReduced:
        """Return CR2's adjustment."""
        return BiasReduced.of(self.working)

    def cov(self, adjusted: BiasReduced, others: Floats) -> Floats:
        """Return the covariance (k, k) by `adjusted` levers, beside that of the `others` (k, k)."""
        scores = adjusted.scores(self.residuals)
        return beside(sandwich(adjusted.working.back, scores.T @ scores), others)


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedLinearised(Linearised):
    """A nested linear mixed model, whose adjustment is symmetric before its rows are whitened.

    Make it with `of`. The further fields are the arguments of `mixed_levers`.
    """

    columns: Floats
    plain_levers: Floats
    levels: Levels

    @classmethod
    def of(
        cls, x: Floats, residuals: Floats, levels: Levels, weights: Sequence[Floats] | None = None
    ) -> "MixedLinearised":
        """Take the design `x` (rows, p), `residuals` and `levels`, all in residual standard deviations.

        Sampling `weights` are each unit's inside its group: an array for each level, and one for the rows.
        They change which estimate is taken, and not how the rows vary, so the whitening ignores them.
        """
        whitened = whiten_nested(np.column_stack([x, residuals]), levels)
        working = Working.of(whitened[:, :-1], levels[0][1])
        basis = x @ working.back
        if weights is None:
            columns, levers = basis, solve_nested(basis, levels)
        else:
            levers = _weighted_solve(basis, levels, weights)
            turn = np.linalg.inv(np.linalg.cholesky(basis.T @ levers)).T  # makes that product the identity
            basis, levers = basis @ turn, levers @ turn
            spread = multiply_nested(levers, levels)
            columns = np.hstack([basis, spread])
            working = Working(
                working.basis @ turn, whiten_nested(spread, levels), working.back @ turn, working.starts
            )
        return cls(working, whitened[:, -1], True, columns=columns, plain_levers=levers, levels=levels)

    def bias_reduced(self) -> BiasReduced:
        return BiasReduced(
            self.working, mixed_levers(self.working, self.columns, self.plain_levers, self.levels)
        )


def _weighted_solve(columns: Floats, levels: Levels, weights: Sequence[Floats]) -> Floats:
    """Return W @ columns, where the pseudo-likelihood's coefficients solve X' W r = 0.

    W is the inverse of the covariance in which each row's and each group's own part is divided by its overall
    weight.
    """
    overall, scaled = np.ones(len(columns)), []
    for (loadings, starts), inside in zip(levels, weights[:-1], strict=True):
        overall = overall * np.repeat(inside, np.diff(starts))
        scaled.append((loadings / np.sqrt(overall)[:, None], starts))
    root = np.sqrt(overall * weights[-1])[:, None]
    return root * solve_nested(root * columns, [(root * loadings, starts) for loadings, starts in scaled])
