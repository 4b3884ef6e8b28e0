"""CR2 for a model whose scores are not linear in its residuals, such as a multilevel logistic one.

Each cluster's true score is adjusted as that of the working model would be. For a linear model with
independent rows that is CR2 itself (Kauermann and Carroll 2001).
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from nestwise.inference.cr2 import BiasReduced
from nestwise.inference.linearised import Linearised
from nestwise.inference.whitening import group_products, spread_back
from nestwise.inference.working import Working
from nestwise.numerics.arrays import Floats
from nestwise.numerics.runs import run_codes, run_sums
from nestwise.numerics.symmetric import matrix_function

_NONE = 1e-12  # a cluster's share of the information, below which it has none


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredLinearised(Linearised):
    """A working model with the `residuals` that give its clusters their true scores. Make it with `of`.

    `influence` (clusters, k) is each cluster's score times the inverse information.
    """

    influence: Floats

    @classmethod
    def of(cls, working: Working, influence: Floats, cov: Floats) -> "ScoredLinearised":
        """Take a `working` model, the `influence`, and the model's own covariance (k, k)."""
        p = len(working.back)
        working = _with_cut_points(working, cov[:p, :p])
        scores = np.linalg.solve(working.back, influence[:, :p].T).T
        shares = group_products(working.weighted, working.basis, working.starts)
        inverse = matrix_function(shares, lambda values: (values > _NONE) / np.maximum(values, _NONE))
        residuals = spread_back(working.basis, inverse @ scores[..., None], working.starts)
        return cls(working, residuals[:, 0], others_by_sandwich=True, influence=influence)

    def cov(self, adjusted: BiasReduced, others: Floats) -> Floats:
        """The coefficients keep their covariance with the variances, which averages over groups need."""
        working, shifts = self.working, self.influence.copy()
        gained = run_sums((adjusted.levers - working.weighted) * self.residuals[:, None], working.starts)
        shifts[:, : len(working.back)] += gained @ working.back.T
        return shifts.T @ shifts


def _with_cut_points(working: Working, cov: Floats) -> Working:
    """Add the gaps between cut points, for which a working model has only one constant.

    They are the directions in which the coefficients' `cov` is independent of the working model's. Each
    cluster informs them by its share of the rows.
    """
    p, r = working.back.shape
    if r == p:
        return working
    root = np.linalg.cholesky(cov)
    gaps = root @ linalg.null_space(np.linalg.solve(root, working.back).T)
    sizes = np.diff(working.starts)
    added = np.kron(np.sqrt(sizes / sizes.sum())[:, None], np.eye(p - r))
    owners = np.append(run_codes(working.starts), np.repeat(np.arange(len(sizes)), p - r))
    order = np.argsort(owners, kind="stable")
    basis = linalg.block_diag(working.basis, added)[order]
    unweighted = working.weighted is working.basis
    weighted = basis if unweighted else linalg.block_diag(working.weighted, added)[order]
    starts = working.starts + (p - r) * np.arange(len(working.starts))
    return Working(basis, weighted, np.hstack([working.back, gaps]), starts)
