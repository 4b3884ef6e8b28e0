"""The result of a contextual model with items, several equations, another outcome or a stabilised slope."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import block_diag

from nestwise.analysis.imputations import averaged, averaged_by_row
from nestwise.analysis.strata import Stratum
from nestwise.design.columns import has_column
from nestwise.design.formula import factors_of
from nestwise.design.items import read_items
from nestwise.design.matrices import recode_all
from nestwise.design.splitting import split_interactions, table_columns
from nestwise.design.syntax import factor_columns
from nestwise.errors import NotApplicable, UsageError, choose
from nestwise.estimators.latent.parameters import Parts
from nestwise.estimators.latent.rows import ContextualRows, LevelSplit, OwnParts
from nestwise.estimators.latent.system.described import Description
from nestwise.estimators.latent.system.invariance import equal_loadings
from nestwise.estimators.latent.system.model import SystemModel
from nestwise.estimators.latent.terms import Terms
from nestwise.inference.coefficients import check_alpha
from nestwise.models import contextual_mediation as mediation
from nestwise.models.contextual_fit import ImpliedVariancesFit
from nestwise.models.contextual_system import construct_scores
from nestwise.models.multilevel_fit import by_fitted_group
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_sums

_LEVELS = ["L1", "L2", "L3"]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SystemFit(ImpliedVariancesFit):
    """What `contextual` returns for items, several equations, an outcome of groups or a stabilised slope.

    Predictions, residuals, random effects, `icc` and `r2` are those of the final outcome's equation, which is
    the last one whose outcome predicts no other. In a prediction, a construct has the score of the row's
    items. New rows without the items may give the construct's value instead, in a column of its name.
    """

    @property
    def system(self) -> SystemModel:
        """The estimator, with its arrays. A combined fit has that of its first imputation."""
        return cast(SystemModel, self.model)

    @property
    def constructs(self) -> list[str]:
        """The split terms, and then the final outcome."""
        return [*self.split, self.design.formula.outcome.strip("`")]

    def indirect(self, alpha: float = 0.05, at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Return the indirect, direct and total effects at each level, in the columns of `tidy`.

        ``x -> m -> y [L2]`` is an indirect effect, and ``x -> y [L2]`` the direct one. The interval of a
        product is not symmetric: it comes from draws of the coefficients, on their degrees of freedom.

        Parameters
        ----------
        at : dict, optional
            The value of each moderator, such as ``{"sector": "Catholic"}``. By default they are zero.

        Examples
        --------
        >>> import nestwise as nw
        >>> soldiers = nw.datasets.load("lq2002")
        >>> equations = ["TSIG ~ LEAD", "HOSTILE ~ TSIG + LEAD"]
        >>> fit = nw.contextual(equations, soldiers, "COMPID", covariate="latent")
        >>> list(fit.indirect().index[:3])
        ['LEAD -> TSIG -> HOSTILE [L1]', 'LEAD -> HOSTILE [L1]', 'LEAD -> HOSTILE [L1], total']
        """
        check_alpha(alpha)
        names = [self.design.fixed.names[column] for column in self._table_columns]
        found = mediation.effects(self.system.layout, [*names, self.constructs[-1]], self._moderators(at))
        if not found:
            raise NotApplicable(
                "This fit has no indirect effect: that needs an outcome that is a predictor in another "
                "equation, as in ['m ~ x', 'y ~ m + x']."
            )
        return mediation.tabulate(found, self.estimate.values, self.uncertainty, len(self.params), alpha)

    @property
    def loadings(self) -> pd.DataFrame:
        """A row for each item: its loading's ``estimate`` and ``se``, and its standardised loading by level.

        A standardised loading is the correlation of the item's part at that level with the construct's.
        """
        layout, table = self.system.layout, self._standardized_loadings
        found = self._estimates(list(range(layout.size)[layout.at.loadings])).set_axis(layout.later_items)
        found = found.reindex(layout.structure.items).fillna({"estimate": 1.0})
        return pd.concat([found.set_axis(table.index), table], axis=1)

    @property
    @averaged
    def omega(self) -> pd.DataFrame:
        """The reliability of each construct's scale at each level: the construct's share of the variance."""
        self._require_items()
        true, error = self._true_and_error()
        with np.errstate(invalid="ignore"):
            table = pd.DataFrame(true / (true + error), self.constructs, _LEVELS)
        return table.loc[[name for name in self.constructs if name in self.items]].iloc[:, : self._depth]

    @cached_property
    def equal_loadings(self) -> pd.DataFrame:
        """For each construct, the test of equal loadings at all levels, in the columns of `test`.

        It is a cluster-robust score test. A combined fit has that of its first imputation.
        """
        self._require_items()
        found = equal_loadings(self.single_fits[0].estimate.point)
        table = pd.DataFrame(
            found.values(), [self.constructs[own] for own in found], ["statistic", "df", "df_resid"]
        )
        return table.assign(p_value=special.fdtrc(table["df"], table["df_resid"], table["statistic"]))

    @property
    def parts(self) -> Parts:
        raise NotApplicable("Only a fit of one linear equation without items has parts. Use parameters().")

    @property
    def partly_sampled(self) -> bool:
        return self.system.sizes is not None

    # The final outcome's equation, as the analyses ask for it

    @property
    def observed(self) -> Floats:
        """The outcome (rows,), or the mean of its items, sorted as in `design`; NaN where it is missing."""
        return self._means[:, -1]

    @property
    @averaged_by_row
    def resid(self) -> pd.Series:
        """The outcome, or its score if it has items, less `fittedvalues`."""
        outcome = np.where(np.isnan(self.observed), np.nan, self._rows.table[:, -1])
        return self.design.unsort(outcome - self.fitted_linear(True), "resid")

    @averaged_by_row
    def code(self, data: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return the coefficients' columns, as `Fit.code` does. Those of the other equations are zero."""
        return super().code(self._scored(data))

    @averaged_by_row
    def linear_predictor(self, data: pd.DataFrame | None = None, effects: bool = True) -> pd.Series:
        """Return the same as `predict` on the scale of the link, with any offset."""
        return super().linear_predictor(self._scored(data), effects)

    def predict_interval(
        self, data: pd.DataFrame | None = None, alpha: float = 0.05, kind: str = "mean"
    ) -> pd.DataFrame:
        """Return ``predict(data, effects=False)`` with its interval, as `Fit.predict_interval` does."""
        return super().predict_interval(self.single_fits[0]._scored(data), alpha, kind)

    @cached_property
    def effects_cov(self) -> Floats:
        sources = self._described.sources
        return block_diag(
            *(sources[level][np.ix_(own, own)] for level, own in self.system.effect_sources().items())
        )

    @cached_property
    def strata(self) -> tuple[Stratum, ...]:
        """A predicted latent part varies less than the part itself, so its column is stretched to match."""
        layout, terms, z = self.system.layout, self.system.terms, self._random_columns.copy()
        for effect in terms.slopes:
            if terms.effects[effect] >= terms.p:
                variance = self._described.variances(of_parts=True)[
                    layout.structure.part(terms.effects[effect])
                ]
                z[:, effect] *= np.sqrt(variance / np.cov(z[:, effect], aweights=self.row_shares, ddof=0))
        places = np.full((len(layout.rank), len(layout.rank), 3), -1)
        row, column, level = layout.entries
        places[row, column, level] = places[column, row, level] = np.arange(layout.size)[
            layout.at.covariances
        ]
        strata, names = [], np.array(self.random.names)
        for depth, (k, sources) in enumerate(self.system.effect_sources().items()):
            groups, own = self.design.levels[depth], self.random.levels == depth
            described = groups.name, tuple(names[own].tolist()), groups.labels, groups.codes
            strata.append(
                Stratum(
                    *described, z[:, own], places[..., k][np.ix_(sources, sources)], self.random.z[:, own]
                )
            )
        return tuple(strata)

    def effect_columns(self, frame: pd.DataFrame) -> list[Floats]:
        return super().effect_columns(frame)[: len(self.strata)]

    def new_effects(self, frame: pd.DataFrame) -> Floats:
        added = np.zeros(len(frame))
        for level, effects, z in zip(
            self.design.levels, self.effects, self.effect_columns(frame), strict=False
        ):
            added += (z * np.nan_to_num(by_fitted_group(effects, level, frame))).sum(axis=1)
        return added

    @cached_property
    def row_shares(self) -> Floats:
        """Each row's share of the population. With an outcome of groups, a group's rows divide its own."""
        shares, lowest = super().row_shares, self.system.structure.levels[-1]
        if not lowest:
            return shares
        units, weights = self.design.levels[-lowest], self.design.level_weights
        of_units = np.ones(len(shares))
        for level, powers in zip(
            self.design.levels[: self._depth - lowest], weights.inside if weights else (), strict=False
        ):
            of_units *= powers[level.codes]
        shares = of_units * shares / run_sums(shares, units.starts)[units.codes]
        return shares / shares.sum()

    def row_variance(self, values: Floats) -> float:
        return self.system.residual_variances(values)[-1, self.system.structure.levels[-1]]

    def fixed_part(self) -> tuple[Floats, Floats | float]:
        """The predicted parts of a latent predictor are shrunk, so its share comes from its variances."""
        described, structure = self._described, self.system.structure
        slopes = described.slopes[structure.p :, -1].reshape(-1, 3)
        added = np.einsum("al,lab,bl->l", slopes, described.part_covariances, slopes)
        for level, by_product in described.from_products(described.variances(of_parts=True)):
            added[level] += by_product[-1]
        mean = self.system.rows.table[:, : structure.p] @ described.paths[:, -1]
        return mean, added[structure.levels[-1] : structure.depth][::-1]

    def ordinary_r2(self) -> float:
        if self.strata or self.link != "identity":
            return np.nan
        explained = self._described.variances(of_parts=True)[-1].sum()
        return float(1 - self.row_variance(self.estimate.values) / explained)

    def modelled_terms(self) -> dict[str, Floats]:
        rows, p = self.system.rows, self.system.structure.p
        responses = rows.table[:, p:] if rows.seen is None else np.where(rows.seen, rows.table[:, p:], np.nan)
        items = [name for construct in self.constructs for name in self.items.get(construct, ())]
        own = dict(zip(items, responses.T[self.system.structure.items], strict=True))
        return dict(zip(self.split, self._means.T, strict=False)) | own

    # What the above rest on

    @property
    def _depth(self) -> int:
        return self.system.structure.depth

    @property
    def _equations(self) -> list[Terms]:
        return list(self.system.structure.equations.values())

    @cached_property
    def _described(self) -> Description:
        return self.system.described(self.estimate.values)

    @cached_property
    def _table_columns(self) -> list[int]:
        return table_columns(self.design, self.split, split_interactions(self.design, self.split))

    @cached_property
    def _seen(self) -> Floats:
        """How many of each construct's responses each row has (rows, q)."""
        rows, structure = self.system.rows, self.system.structure
        seen = np.ones((len(rows.table), structure.d)) if rows.seen is None else rows.seen.astype(float)
        return np.add.reduceat(seen, structure.firsts, axis=1)

    @cached_property
    def _means(self) -> Floats:
        """The mean (rows, q) of the responses that each row has of each construct."""
        rows, structure = self.system.rows, self.system.structure
        responses = rows.table[:, structure.p :] * (1 if rows.seen is None else rows.seen)
        with np.errstate(invalid="ignore"):
            return np.add.reduceat(responses, structure.firsts, axis=1) / self._seen

    @cached_property
    def _rows(self) -> ContextualRows:
        rows, scores = self.system.rows, construct_scores(self.single_fits[0].estimate)
        table = np.hstack([rows.table[:, : self.system.structure.p], scores])
        return replace(rows, table=table, seen=None if rows.seen is None else self._seen > 0)

    @cached_property
    def _split(self) -> tuple[LevelSplit, OwnParts]:
        p, sample, described = self.system.structure.p, self._rows.summarised(), self._described
        paths = described.paths[:, :-1]
        if self.system.manifest:  # the parts are about the estimated means
            centre = sample.centre.copy()
            centre[p:-1] = paths[0] + sample.centre[:p] @ paths
            split = LevelSplit(replace(sample, centre=centre), p)
            return split, split.observed(self._rows)
        further = (sample.statistics.means * sample.scale)[:, :p]
        predicted = np.array([further * (sample.levels[:p] == level) @ paths for level in (1, 2)])
        own = self.system.posterior(self.estimate).parts()[..., :-1] - predicted
        latent = Parts(np.empty(0), np.empty(0), described.covariances[:, :-1, :-1], paths)
        return LevelSplit(sample, p, latent), OwnParts(*own)

    def _variances_at(self, values: Floats) -> tuple[Floats, Floats]:
        described, structure = self.system.described(values), self.system.structure
        added = np.zeros((structure.q, 3))
        if structure.family is not None:
            added[-1, structure.levels[-1]] = self.row_variance(values)
        return described.variances() + added, described.variances(of_parts=True) + added

    @cached_property
    def _split_slopes(self) -> Integers:
        structure = self.system.structure
        found = [
            (place, *structure.part(own.column), own.outcome)
            for place, own in enumerate(structure.coefficients)
            if own.column >= structure.p and own not in self.system.layout.interactions
        ]
        return np.array(found, dtype=np.int64).reshape(-1, 4).T

    def _true_and_error(self) -> tuple[Floats, Floats]:
        described, structure = self._described, self.system.structure
        counts = np.bincount(structure.owners)[:, None]
        loading = np.add.reduceat(described.loadings[:, None], structure.firsts) / counts
        error = np.add.reduceat(described.unique, structure.firsts) / counts**2
        return loading**2 * self._level_variances, error

    @property
    @averaged
    def _standardized_loadings(self) -> pd.DataFrame:
        self._require_items()
        described, structure = self._described, self.system.structure
        loadings = described.loadings[:, None]
        true = loadings**2 * self._level_variances[list(structure.owners)]
        with np.errstate(invalid="ignore"):
            table = (np.sign(loadings) * np.sqrt(true / (true + described.unique)))[structure.items]
        rows = [(name, item) for name in self.constructs for item in self.items.get(name, ())]
        index = pd.MultiIndex.from_tuples(rows, names=["construct", "item"])
        return pd.DataFrame(table, index, _LEVELS).iloc[:, : self._depth]

    def _require_items(self) -> None:
        if not self.items:
            raise NotApplicable(
                "This fit has no items. Give them as in items={'climate': ['c1', 'c2', 'c3']}."
            )

    def _scored(self, data: pd.DataFrame | None) -> pd.DataFrame | None:
        """Give new rows the score of each split construct whose items they have."""
        if not isinstance(data, pd.DataFrame):
            return data
        for construct, name in enumerate(self.split):
            items = self.items.get(name, ())
            if items and (all(has_column(data, item) for item in items) or not has_column(data, name)):
                data = data.copy(deep=False)
                data[name] = self._described.scores(read_items(data, items), construct)
        return data

    def _moderators(self, at: Mapping[str, Any] | None) -> dict[int, float]:
        """Code the values `at` as the further terms that moderate a slope."""
        if not at:
            return {}
        design, reads = self.design, {}
        factors = {factor.expr: factor for factor in factors_of(design.formula.fixed)}
        for column in {column for own in self.system.layout.interactions for column in own.observed}:
            variables = design.fixed.products[self._table_columns[column]]
            reads[column] = {
                name for variable in variables for name in factor_columns(factors[variable.name])
            }
        known = sorted(set[str]().union(*reads.values()))
        if not known or not isinstance(at, Mapping) or any(np.ndim(value) for value in at.values()):
            raise UsageError(
                "at gives one value to each moderator of a split term, such as w in 'm ~ x * w'."
            )
        for name in at:
            choose("A moderator in at", name, known)
        row = design.frame.dropna().iloc[:1].assign(**at)
        values = recode_all(design.formula.fixed, design.fixed, row)[0][0, self._table_columns]
        return {column: float(values[column]) for column, own in reads.items() if own <= set(at)}

    def _tables(self) -> dict[str, pd.DataFrame]:
        tables = super()._tables()
        if self.items:
            loadings = self.loadings.rename(
                columns=lambda name: f"Standardised, {name}" if name in _LEVELS else name
            )
            tables |= {"Loadings": loadings, "Reliability of the scales (omega)": self.omega}
        with suppress(NotApplicable):
            first, *others = tables.items()
            tables = dict([first, ("Indirect, direct and total effects", self.indirect()), *others])
        return tables
