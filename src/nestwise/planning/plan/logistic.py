"""The test of a planned logistic model: `nw.glmm`'s, with a fast stand-in for its jackknife."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nestwise.estimators.estimate import MANY, Refits
from nestwise.estimators.quadrature.model import fit_many
from nestwise.numerics.arrays import Floats
from nestwise.planning.plan.arms import Arms
from nestwise.simulation.populations.two_level import Samples
from nestwise.simulation.study import Condition, Estimates

_UNEVEN = 25  # with fewer groups, a normal z gives some of them far more leverage than the others


@dataclass(frozen=True)
class LogisticTest:
    """Fits the `terms` to a block of samples.

    With few groups the default errors refit the model without each. That jackknife is close to the sandwich
    over one minus the groups' leverage, squared, which costs no refit, unless their leverages are uneven.
    """

    terms: tuple[str, ...]
    random_slope: bool
    cov_type: str
    arms: Arms

    @property
    def stands_in_from(self) -> int:
        """The number of groups below which the jackknife itself is simulated."""
        if "z" not in self.terms:
            return 0
        if "z" not in self.arms.binary:
            return _UNEVEN
        return 0 if self.arms.share == 0.5 else MANY

    def describe(self) -> str:
        """Say what the default is simulated as."""
        parts = [f"model-based z tests from {MANY} groups"]
        if self.stands_in_from < MANY:
            parts.append("with fewer, t tests on a sandwich that is scaled to match the jackknife")
        if self.stands_in_from:
            parts.append(f"under {self.stands_in_from}, jackknife t tests")
        return "; ".join(parts)

    def inflation(self, groups: Floats, terms: Sequence[str]) -> Floats:
        """Return the jackknife's variance over the sandwich's (designs, terms), for so many `groups`."""
        groups = np.maximum(groups, 4)[:, None]
        kurtosis = 1 if "z" in self.arms.binary else 3 * (groups - 1) / (groups + 1)  # of z in a sample
        # The leverage of the groups that inform a term: 1 / groups for the constant, and the rest from z.
        leverage = np.empty((len(groups), len(terms)))
        for j, term in enumerate(terms):
            if term in ("z", "x:z"):
                from_z = kurtosis
            elif "x:z" in self.terms:
                from_z = 1
            else:
                from_z = 0
            leverage[:, [j]] = (1 + from_z) / groups
        return (1 - 1 / groups) / (1 - leverage) ** 2

    def __call__(self, condition: Condition, samples: Samples) -> Estimates:
        x, z = samples.design(self.terms), samples.design(["x"] if self.random_slope else [])
        blocks = np.zeros(z.shape[-1], np.int64)
        groups = (samples.sizes > 0).sum(axis=1)  # with dropout, their number differs between samples
        kinds = np.full(len(groups), self.cov_type, dtype=object)
        if self.cov_type == "auto":
            kinds[:] = np.select([groups >= MANY, groups >= self.stands_in_from], ["model", "robust"], "auto")
        out = Refits.empty(len(groups), 1 + len(self.terms), 1 + len(self.terms))
        for kind in set(kinds):
            at = kinds == kind
            fits = fit_many(x[at], z[at], samples.y[at], samples.starts[at], blocks, cov_type=kind)
            out.status[at], out.coef[at], out.se[at], out.df[at] = fits.status, fits.coef, fits.se, fits.df
            if self.cov_type == "auto" and kind == "robust":  # the stand-in for the jackknife
                out.se[at, 1:] *= np.sqrt(self.inflation(groups[at], self.terms))
                out.df[at] = groups[at, None] - 1
        return Estimates(self.terms, out.coef[:, 1:], out.se[:, 1:], out.status, out.df[:, 1:])
