"""What every fit with variance at several levels has."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nestwise.design.columns import name_index
from nestwise.design.macro import check_same_kind
from nestwise.design.nesting import Level
from nestwise.design.weights import effective_sizes
from nestwise.estimators.parameters import positions
from nestwise.inference.cov_types import COV_TYPES
from nestwise.models.misfit import gap_note
from nestwise.models.results import Fit
from nestwise.numerics.arrays import Floats


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MultilevelFit(Fit):
    """A fit with random effects at one or more levels."""

    @property
    def n_groups(self) -> pd.Series:
        """The number of groups of each level, outermost first."""
        levels = self.design.levels
        return pd.Series(
            np.array([len(level) for level in levels]), name_index(level.name for level in levels)
        )

    @property
    def singletons(self) -> int:
        """The number of innermost groups with one row."""
        return int((self.design.levels[-1].sizes == 1).sum())

    @property
    def effective_sizes(self) -> pd.Series:
        """Kish's effective sample size of each level and of the ``"rows"``: their number, without weights."""
        return effective_sizes(self.design)

    @cached_property
    def varcomp(self) -> pd.DataFrame:
        """Variances and covariances on the data's scale, in the columns ``estimate`` and ``se``."""
        return self._estimates(positions(self.estimate.parameters, "variance", "covariance"))

    @cached_property
    def effects(self) -> tuple[Floats, ...]:
        """The predicted effects (groups, effects) of each level, outermost first."""
        return self.estimate.model.effects(self.estimate)

    @property
    def cov_re(self) -> dict[str, pd.DataFrame]:
        """The covariance matrix of the random effects, for each level by name."""
        values = self.estimate.values
        return {
            stratum.name: pd.DataFrame(stratum.cov(values), list(stratum.effects), list(stratum.effects))
            for stratum in self.strata
        }

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """The predicted effects (conditional modes) of each level by name: a row for each group."""
        return self._by_group(self.effects)

    @property
    def random_effects_se(self) -> dict[str, pd.DataFrame]:
        """The conditional standard deviations of `random_effects`, which take the estimates as known."""
        return self._by_group(self.estimate.model.effect_errors(self.estimate))

    def fitted_effects(self) -> Floats:
        by_level = zip(self.strata, self.effects, strict=True)
        return np.sum(
            [(stratum.z * effects[stratum.codes]).sum(axis=1) for stratum, effects in by_level], axis=0
        )

    def new_effects(self, frame: pd.DataFrame) -> Floats:
        """A group that was not fitted has effects of zero."""
        added = np.zeros(len(frame))
        for level, effects, z in zip(
            self.design.levels, self.effects, self.effect_columns(frame), strict=True
        ):
            added += (z * np.nan_to_num(by_fitted_group(effects, level, frame))).sum(axis=1)
        return added

    def _by_group(self, arrays: tuple[Floats, ...]) -> dict[str, pd.DataFrame]:
        return {
            stratum.name: pd.DataFrame(values, stratum.labels, list(stratum.effects), copy=True)
            for stratum, values in zip(self.strata, arrays, strict=True)
        }

    def _notes(self) -> tuple[str, ...]:
        first, relied_on = self.single_fits[0], COV_TYPES[self.cov_type].trusts_model
        if not relied_on and (self.cov_type != "cr2" or self.design.weights is not None):
            return self.notes
        return self.notes + gap_note(first.design, first.estimate, relied_on)

    def _facts(self) -> dict[str, str]:
        facts = super()._facts() | {"Groups": _by_level(self.n_groups, ",")}
        if self.singletons:
            facts["Groups"] += f" ({self.singletons:,} with one row)"
        if self.design.level_weights is not None:
            facts["Effective sizes"] = _by_level(self.effective_sizes, ",.0f")
        if not self.strata:  # as with an outcome of the top-level groups
            return facts
        scale = f" ({self.wording.icc_scale})" if self.wording.icc_scale else ""
        shares, cumulative = self.icc, self.icc_cumulative
        if shares.equals(cumulative):
            return facts | {f"ICC{scale}": _by_level(shares, ".3f")}
        return facts | {
            f"ICC{scale}": f"{_by_level(shares, '.3f')} (each level's share of the variance)",
            "Cumulative ICC": f"{_by_level(cumulative, '.3f')} (the correlation of two members of one group)",
        }

    def _tables(self) -> dict[str, pd.DataFrame]:
        variances = [self.estimate.names.index(name) for name in self.varcomp.index]
        return super()._tables() | {"Variance components": self._with_model_errors(self.varcomp, variances)}


def by_fitted_group(values: Floats, level: Level, frame: pd.DataFrame) -> Floats:
    """Return the `values` (groups, c) of each new row's group of `level`, or NaN if it was not fitted."""
    for name, fitted in level.keys.items():
        check_same_kind(name, fitted, frame[name], "the new table")
    return pd.DataFrame(values, level.labels).reindex(frame.set_index(list(level.keys)).index).to_numpy()


def _by_level(values: pd.Series, form: str) -> str:
    return ", ".join(f"{name} {value:{form}}" for name, value in values.items())
