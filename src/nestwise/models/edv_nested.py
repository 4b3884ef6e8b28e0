"""A step two with a random intercept: what its formula and data must be, and its result."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nestwise import limits
from nestwise.analysis.imputations import averaged
from nestwise.analysis.strata import Stratum
from nestwise.design.formula import Formula
from nestwise.errors import DataError, UsageError
from nestwise.estimators.meta_regression.estimator import NestedEdvModel
from nestwise.estimators.parameters import positions
from nestwise.inference.cov_types import COV_TYPES
from nestwise.models.edv_fit import EdvFit
from nestwise.models.reporting import on_boundary
from nestwise.numerics.arrays import Floats


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NestedEdvFit(EdvFit):
    """A step two whose units lie in the groups `cluster`. Predictions and R² leave out their effects.

    Attributes
    ----------
    groups : Index
        Their labels.
    """

    model: NestedEdvModel
    groups: pd.Index

    @property
    def varcomp(self) -> pd.DataFrame:
        """The variances of the true coefficients between groups, and between the units of one (`sigma2`)."""
        return self._estimates(positions(self.estimate.parameters, "variance"))

    @property
    def random_effects(self) -> pd.Series:
        """Each group's predicted departure from the regression."""
        return pd.Series(self.estimate.model.effects(self.estimate)[0][:, 0], self.groups, name="effect")

    @property
    def random_effects_se(self) -> pd.Series:
        """The conditional standard deviations of `random_effects`, which take the estimates as known."""
        return pd.Series(self.estimate.model.effect_errors(self.estimate)[0][:, 0], self.groups, name="se")

    @cached_property
    def strata(self) -> tuple[Stratum, ...]:
        name, ones = str(self.cluster), np.ones((self.nobs, 1))
        return (Stratum.of(self.estimate.parameters, name, self.groups, self.model.clusters, ones),)

    def whitened(self, columns: Floats, linear: Floats) -> Floats:
        return columns / np.sqrt(self.sigma2 + self.model.variances)[:, None]

    @averaged
    def leave_one_out(self) -> pd.DataFrame:
        """Return the coefficients without each whole group; NaN if the model cannot be fitted without it."""
        groups, k = self.groups, len(self.params)
        limits.within("groups to leave out in turn", len(groups), limits.LEFT_OUT_GROUPS, "See the leverage.")
        possible = np.setdiff1d(np.arange(len(groups)), list(self.estimate.working.sole_clusters))
        coef = np.full((len(groups), k), np.nan)
        coef[possible] = self.model.without(self.estimate, possible)[:, :k]
        return pd.DataFrame(coef, groups, self.params.index)

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        del facts["Variance between units (sigma2)"]
        facts["Outcome"] += f", in {len(self.groups):,} groups of {self.cluster}"
        return facts | {"Standard errors": COV_TYPES[self.cov_type].label}

    def _tables(self) -> dict[str, pd.DataFrame]:
        return super()._tables() | {"Variance components": self.varcomp}


def group_column(formula: Formula, method: str, cluster: str | None) -> str:
    """Return the column of the formula's one random intercept."""
    term, *others = formula.random
    if others or len(term.groups) > 1 or term.effects.strip() != "1":
        raise UsageError(
            "Step two takes one random term, an intercept such as (1 | country). The units' own variance is "
            "always in the model. Give years fixed effects, as in C(year)."
        )
    if method != "reml":
        raise UsageError(
            f"A step two with a random term is fitted by REML, so leave out method={method!r}. To keep that "
            f"method, drop the term and give cluster={term.groups[0]!r}."
        )
    if cluster not in (None, term.groups[0]):
        raise UsageError(
            f"The errors are clustered by the random term's {term.groups[0]!r}. Leave out cluster=."
        )
    return term.groups[0]


def check_groups(model: NestedEdvModel, name: str) -> None:
    """Refuse data in which the fixed terms leave nothing for one of the two variances."""
    basis, sizes = np.linalg.qr(model.x).Q, np.bincount(model.clusters)
    means = np.column_stack([np.bincount(model.clusters, column) for column in basis.T]) / sizes[:, None]
    within = np.linalg.matrix_rank(basis - means[model.clusters], tol=1e-8)
    if len(basis) - len(sizes) <= within:
        raise DataError(
            f"The groups of {name!r} have too few units to tell their variance from that of the units. Drop "
            "the random term. For repeated surveys, give step one both columns: groups=['country', 'year']."
        )
    if len(sizes) <= model.n_coef - within:
        raise DataError(
            f"The fixed terms explain every difference between the {len(sizes)} groups of {name!r}, which "
            "leaves no variance to estimate. Drop the random term, or terms that describe those groups."
        )


def nested_fit(fields: dict[str, Any], groups: tuple[str, pd.Index]) -> NestedEdvFit:
    """Complete the `fields` that every step two has."""
    estimate, model, units = fields["estimate"], fields["model"], fields["estimates"].index
    tau2, sigma2 = variances = estimate.values[-2:]
    levels = f"between the groups of {groups[0]!r}", "between the units of a group"
    for level, variance in zip(levels, variances, strict=True):
        if variance == 0:
            note = f"The variance of the true coefficients {level} is estimated at zero."
            fields["notes"] += on_boundary(note)
    return NestedEdvFit(
        title="Two-step analysis: multilevel step two (reml)",
        **fields,
        weights=pd.Series(1 / (tau2 + sigma2 + model.variances), units, name="weight"),
        leverage=pd.Series(model.leverage(estimate), units, name="leverage"),
        sigma2=float(sigma2),
        sampling_variance_proportion=float(model.variances.mean() / (tau2 + sigma2 + model.variances.mean())),
        constrained=not variances.all(),
        groups=groups[1].rename(groups[0]),
    )
