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
        return _UNEVEN if "z" not in self.arms.binary else 0 if self.arms.share == 0.5 else MANY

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
        kurtosis = 1 + 0 * groups if "z" in self.arms.binary else 3 * (groups - 1) / (groups + 1)
        of_z = [kurtosis if "z" in term else 0 * groups + ("x:z" in self.terms) for term in terms]
        return (1 - 1 / groups) / (1 - (1 + np.hstack(of_z)) / groups) ** 2

    def __call__(self, condition: Condition, samples: Samples) -> Estimates:
        z, groups = samples.design(["x"] * self.random_slope), (samples.sizes > 0).sum(axis=1)
        x, blocks = samples.design(self.terms), np.zeros(z.shape[-1], np.int64)
        kinds = np.full(len(groups), self.cov_type, dtype=object)
        if self.cov_type == "auto":
            kinds[:] = np.select([groups >= MANY, groups >= self.stands_in_from], ["model", "robust"], "auto")
        out = Refits.empty(len(groups), 1 + len(self.terms), 1 + len(self.terms))
        for kind in set(kinds):
            at = kinds == kind
            fits = fit_many(x[at], z[at], samples.y[at], samples.starts[at], blocks, cov_type=kind)
            out.status[at], out.coef[at], out.se[at], out.df[at] = fits.status, fits.coef, fits.se, fits.df
            if kind == "robust" != self.cov_type:
                out.se[at, 1:] *= np.sqrt(self.inflation(groups[at], self.terms))
                out.df[at] = groups[at, None] - 1
        return Estimates(self.terms, out.coef[:, 1:], out.se[:, 1:], out.status, out.df[:, 1:])
