"""The result of a contextual model, and what follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from nestwise.analysis.imputations import Estimated, averaged, by_rubin
from nestwise.analysis.strata import Stratum
from nestwise.design.matrices import recode_all
from nestwise.design.nesting import group_rows, nest
from nestwise.design.splitting import split_interactions, table_columns
from nestwise.estimators.latent.model import LatentModel
from nestwise.estimators.latent.parameters import Parts
from nestwise.estimators.latent.rows import ContextualRows, LevelSplit, OwnParts
from nestwise.estimators.latent.terms import Terms
from nestwise.estimators.latent.unrestricted import overall_weights
from nestwise.estimators.parameters import Parameter, product_label
from nestwise.inference.coefficients import inference
from nestwise.inference.rubin import Rubin
from nestwise.models.mixed_fit import MixedFit
from nestwise.models.multilevel_fit import by_fitted_group
from nestwise.models.standardized import split_slopes, standardize, standardized_uncertainty
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_sums


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ContextualFit(MixedFit):
    """What `contextual` returns.

    ``Intercept`` is the expected outcome with the split terms at their means and the others at zero.
    `icc` holds the shares of the residual variance; `variance_shares` those of the raw variables.
    `varcomp` has the outcome's residual variances and, if latent, the predictors' variances.
    With interactions, `parts` and `standardized` hold the slopes where the moderators are zero.

    In `predict`, a fitted group keeps its means of the split terms, observed or latent, and a new group gets
    those that its own rows imply. So new rows need the group columns.
    """

    covariate: str
    split: tuple[str, ...]
    items: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def model(self) -> Any:
        """The estimator, with its arrays. A combined fit has that of its first imputation."""
        return self.single_fits[0].estimate.model

    @property
    def partly_sampled(self) -> bool:
        """Whether the groups have population sizes, so that the mean of all their members acts."""
        return isinstance(self.model, LatentModel) and self.model.sizes is not None

    @property
    def parts(self) -> Parts:
        """The parameters as arrays by name, the latent predictors' included."""
        return self.model.order.parts(self.estimate.values)

    @property
    def observed(self) -> Floats:
        """The outcome (rows,), sorted as in `design`; NaN where it is missing."""
        outcome, seen = self.model.rows.table[:, -1], self.design.seen
        return outcome.copy() if seen is None else np.where(seen[:, -1], outcome, np.nan)

    def contextual_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the differences between a term's coefficients at two levels, in the columns of `tidy`."""
        terms, coefficients = self.params.index, self._coefficients
        pairs: dict[str, tuple[str, str]] = {}
        for name, own, (a, b) in product(self.split, coefficients, combinations((1, 2, 3), 2)):
            lower = [v for v in own.variables[0] if v.part == a and v._replace(part=0).label == name]
            higher = own._replace(
                variables=(tuple(v._replace(part=b) if v in lower else v for v in own.variables[0]),)
            )
            if lower and higher in coefficients:
                pairs[f"{higher.label} - {own._replace(outcome=None).label}"] = own.label, higher.label
        contrasts = np.array([1.0 * (terms == b) - (terms == a) for a, b in pairs.values()]).reshape(
            -1, len(terms)
        )
        differences = pd.Series(
            {label: self.params[b] - self.params[a] for label, (a, b) in pairs.items()}, dtype=float
        )
        se = np.sqrt(self.uncertainty.of(contrasts).diagonal())
        return inference(differences, se, self.uncertainty.df(contrasts), alpha)

    @cached_property
    @averaged
    def level_variances(self) -> pd.DataFrame:
        """The variance of each split term and of the outcome (rows) at each level, each in an empty model."""
        names = [*self.split, self.design.formula.outcome]
        table = pd.DataFrame(self._level_variances, names, ["L1", "L2", "L3"])
        return table.iloc[:, : self.model.sample.depth]

    @property
    def variance_shares(self) -> pd.DataFrame:
        """`level_variances` as shares of each variable's total: the ICCs of the empty models."""
        return self.level_variances.div(self.level_variances.sum(axis=1), axis=0)

    @property
    @averaged
    def reliability(self) -> pd.DataFrame:
        """The share of an observed group mean's variance that is its level's own, averaged over groups."""
        data, sizes = self.model.sample.statistics, self._observed_sizes()
        true, error = (part[:-1].T[:, :, None] for part in self._true_and_error())
        rows, groups, _ = true + error
        shares = _share(true[1] * sizes, error[1] * sizes + rows)
        table = {"L2": np.average(shares, axis=1, weights=overall_weights(data))}
        if self.model.sample.depth == 3:
            total = np.add.reduceat(data.group_weights * sizes, data.first[:-1], axis=1)
            squares = np.add.reduceat(data.group_weights * sizes**2, data.first[:-1], axis=1)
            shares = _share(true[2] * total**2, error[2] * total**2 + groups * squares + rows * total)
            table["L3"] = np.average(shares, axis=1, weights=data.cluster_weights)
        return pd.DataFrame(table, index=list(self.split))

    @property
    @averaged
    def standardized(self) -> pd.Series:
        """Each split slope times its part's SD, over the outcome's SD at that level.

        The SDs are those of `level_variances`, except that a manifest part has its observed SD.
        """
        slopes = standardize(self.model, self.estimate.values, self._level_variances)
        return pd.Series(slopes, self.params.index[split_slopes(self.model.terms)], name="standardized")

    def standardized_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `standardized` in the columns of `tidy`, with errors that allow for the estimated SDs.

        They are the jackknife's, whatever the `cov_type`. It leaves out each top-level cluster or, of more
        than 100, each hundredth. A slope that is undefined without some cluster has no interval. With a
        survey, they come from its replicates, or from a jackknife of its primary units. Complete data with
        500 clusters or more, of which none has much leverage, get the cluster-robust delta method instead.
        """
        each = self.single_fits
        found = tuple(standardized_uncertainty(fit.estimate, fit.standardized.to_numpy()) for fit in each)
        if self.imputations:
            found = (Rubin(np.array([fit.standardized for fit in each]), found).uncertainty(),)
        identity = np.eye(len(found[0].cov))
        return inference(self.standardized, np.sqrt(found[0].cov.diagonal()), found[0].df(identity), alpha)

    @property
    def paths(self) -> pd.DataFrame:
        """The ``outcome``, ``predictor`` and ``level``, from 1, of each coefficient but the intercepts."""
        p, further, rows = self.model.terms.p, self.model.sample.levels, {}
        columns = [factors for terms in self._equations for factors in terms.fixed]
        for own, factors in zip(self._coefficients, columns, strict=True):
            if variables := own.variables[0]:
                level = 1 + min(further[column] if column < p else (column - p) % 3 for column in factors)
                name = product_label(tuple(v._replace(part=0) if v.part == level else v for v in variables))
                rows[own.label] = own.outcome or self.design.formula.outcome.strip("`"), name, int(level)
        return pd.DataFrame(rows.values(), list(rows), ["outcome", "predictor", "level"])

    def fixed_part(self) -> tuple[Floats, Floats | float]:
        """The predicted parts of a latent predictor are shrunk, so its share comes from its variances."""
        if isinstance(self.model, LatentModel):
            return self.model.explained(self.estimate.values)
        return super().fixed_part()

    def modelled_terms(self) -> dict[str, Floats]:
        if not isinstance(self.model, LatentModel):
            return {}
        rows = self.model.rows
        columns = rows.table[:, self.model.terms.p : -1]
        if rows.seen is not None:
            columns = np.where(rows.seen[:, :-1], columns, np.nan)
        return dict(zip(self.split, columns.T, strict=True))

    @cached_property
    def strata(self) -> tuple[Stratum, ...]:
        """A predicted latent part varies less than the part itself, so its column is stretched to match."""
        model, z = self.model, self._random_columns.copy()
        written: Sequence[Floats | None] = [None] * len(self.design.levels)
        if isinstance(model, LatentModel):
            written = self._by_level(self.random.z)
            for effect, column in enumerate(model.terms.effects):
                if column >= model.terms.p:
                    variance = model.modelled_variances(self.estimate.values)[column - model.terms.p]
                    z[:, effect] *= np.sqrt(variance / np.cov(z[:, effect], aweights=self.row_shares, ddof=0))
        by_level = zip(super().strata, self._by_level(z), written, strict=True)
        return tuple(replace(stratum, z=own, written=plain) for stratum, own, plain in by_level)

    def fitted_effects(self) -> Floats:
        added = np.zeros(self.nobs)
        # An outcome of groups has no effects at its own level.
        for z, effects, level in zip(
            self._by_level(self._random_columns), self.effects, self.design.levels, strict=False
        ):
            added += (z * effects[level.codes]).sum(axis=1)
        return added

    def fitted_columns(self) -> Floats:
        return self._coded(self._fitted_main_columns())

    def columns_read(self, effects: bool) -> list[str]:
        return [*super().columns_read(effects), *self.design.levels[-1].keys]

    def new_columns(self, frame: pd.DataFrame) -> Floats:
        return self._coded(self._new_main_columns(frame))

    def moved_columns(self, frame: pd.DataFrame) -> Floats:
        """A change of a split predictor goes to its lowest part at which it and the outcome both vary."""
        main, p = self._new_main_columns(frame), self.model.terms.p
        levels = self._split[0].sample.levels[p:]
        for predictor, lowest in enumerate(np.maximum(levels[:-1], levels[-1]).tolist()):
            first = p + 3 * predictor
            for column in range(first, first + lowest):
                change = main[column] - np.resize(self._fitted_main_columns()[column], len(frame))
                main[first + lowest] = main[first + lowest] + change
        return self._coded(main)

    def effect_columns(self, frame: pd.DataFrame) -> list[Floats]:
        written, terms = super().effect_columns(frame), self.model.terms
        if not terms.slopes:
            return written
        return self._by_level(terms.random_columns(self._new_main_columns(frame), np.hstack(written)))

    def latent_paths(self) -> set[Any]:
        if not self.modelled_terms():
            return set()
        return {
            (
                own.role,
                own.outcome,
                frozenset(frozenset((v.name, v.part) for v in each) for each in own.variables),
            )
            for own in self.estimate.parameters
            if own.role == "loading" or own.outcome or any(v.part for each in own.variables for v in each)
        }

    @property
    def _coefficients(self) -> list[Parameter]:
        return [own for own in self.estimate.parameters if own.role == "coefficient"]

    @property
    def _equations(self) -> list[Terms]:
        return [self.model.terms]

    @property
    def _rows(self) -> ContextualRows:
        """The rows, with one column for each further term, each split term and the outcome."""
        return self.model.rows

    @cached_property
    def _level_variances(self) -> Floats:
        return self.model.level_variances()

    def _true_and_error(self) -> tuple[Floats, Floats]:
        """Return the variance (m + 1, 3) that each measure has from its variable, and from items' errors."""
        return self._level_variances, np.zeros(self._level_variances.shape)

    def _observed_sizes(self) -> Floats:
        """Return how many values (split terms, groups) each group's mean rests on."""
        rows = self._rows
        if rows.seen is None:
            return self.model.sample.statistics.sizes[None]
        weights = 1.0 if rows.weights is None else rows.weights.rows[:, None]
        return run_sums(rows.seen[:, :-1] * weights, rows.starts).T

    @cached_property
    def _split(self) -> tuple[LevelSplit, OwnParts]:
        """How the predictors are split, with the own parts of each fitted group and of its cluster."""
        return self.model.split(self.estimate.values)

    @cached_property
    def _random_columns(self) -> Floats:
        """The random design (rows, q), with a split term's column at its part."""
        if not self.model.terms.slopes:  # which saves predicting the latent parts
            return self.random.z
        return self.model.terms.random_columns(self._fitted_main_columns(), self.random.z)

    def _coded(self, main: list[Floats]) -> Floats:
        """Return the coefficients' columns. Those of earlier equations, and of any cut points, are zero."""
        own, end = self.model.terms.columns(main), len(self._coefficients)
        columns = np.zeros((len(main[0]), len(self.params)))
        columns[:, end - len(own) : end] = np.column_stack(own)
        return columns

    def _fitted_main_columns(self) -> list[Floats]:
        (split, own), rows = self._split, self._rows
        return split.main_columns(rows.table, rows.starts, own)

    def _new_main_columns(self, frame: pd.DataFrame) -> list[Floats]:
        """Split new rows. A group or cluster that was fitted keeps its part."""
        design, terms, (split, own) = self.design, self.model.terms, self._split
        if frame.empty:
            return [np.empty(0)] * (terms.p + 3 * terms.m)
        order, levels = nest(frame, group_rows(frame, [list(level.keys) for level in design.levels]))
        columns = table_columns(design, self.split, split_interactions(design, self.split))
        values, estimable = recode_all(design.formula.fixed, design.fixed, frame)
        table = values[order][:, columns]
        starts, first = levels[-1].starts, levels[0].children(levels[-1])
        groups = frame.take(order[starts[:-1]])

        top: Floats = np.zeros((len(groups), terms.m))
        if len(levels) > 1:
            top = by_fitted_group(own.top[self.model.rows.first[:-1]], design.levels[0], groups)
        new = split.of_new(table, starts, first, top)
        middle = by_fitted_group(own.middle, design.levels[-1], groups)
        parts = OwnParts(np.where(np.isnan(middle), new.middle, middle), new.top)
        main = np.array(split.main_columns(table, starts, parts))[:, np.argsort(order)]
        return list(np.where(estimable, main, np.nan))

    def _facts(self) -> dict[str, str]:
        names = ["rows", *(level.name for level in reversed(self.design.levels))]
        return super()._facts() | {"Levels": ", ".join(f"L{k + 1} {name}" for k, name in enumerate(names))}

    def _tables(self) -> dict[str, pd.DataFrame]:
        tables = super()._tables()
        if not self.split:
            return tables
        parts, standardized = pd.DataFrame(), self.standardized.to_frame("Standardised slope")
        if self._coefficients[0].outcome is None:
            parts = standardized
        else:  # a part has a slope in several equations
            tables["Standardised slopes"] = standardized
        for title, table in (("Share of variance", self.variance_shares), ("Reliability", self.reliability)):
            by_part = {f"{name}[{level}]": value for (name, level), value in table.stack().items()}
            parts[title] = pd.Series(by_part)
        found = {"Contextual effects": self.contextual_effects(), "The split terms": parts}
        return tables | {title: table for title, table in found.items() if len(table)}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ImpliedVariancesFit(ContextualFit):
    """A contextual fit whose outcome has the variances that the model implies, not an empty model's."""

    @property
    @averaged
    def standardized(self) -> pd.Series:
        """Each split slope times its part's SD, over its outcome's SD at that level."""
        slopes = self._standardized_at(self.estimate.values)
        return pd.Series(slopes, self.params.index[self._split_slopes[0]], name="standardized")

    def standardized_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `standardized` in the columns of `tidy`, with the delta method's errors."""
        found = by_rubin([fit._standardized_by_delta() for fit in self.single_fits])
        return inference(self.standardized, np.sqrt(found.variance), found.df, alpha)

    def _variances_at(self, values: Floats) -> tuple[Floats, Floats]:
        """Return each variable's variance (m + 1, 3) by level, and that of the parts which have slopes."""
        raise NotImplementedError

    @property
    def _split_slopes(self) -> Integers:
        """The place, predictor, level and outcome (4, count) of each split term's main effects."""
        raise NotImplementedError

    @cached_property
    def _level_variances(self) -> Floats:
        return self._variances_at(self.estimate.values)[0]

    def _standardized_at(self, values: Floats) -> Floats:
        (place, predictor, level, outcome), variances = self._split_slopes, self._variances_at(values)[1]
        of_outcome = np.where(variances > 0, variances, np.nan)[outcome, level]
        return values[place] * np.sqrt(variances[predictor, level].clip(0) / of_outcome)

    def _standardized_by_delta(self) -> Estimated:
        values, places = self.estimate.values, self._split_slopes[0]
        steps = 1e-5 * np.sqrt(np.nan_to_num(self.uncertainty.cov.diagonal()).clip(0))
        gradients, estimates = np.zeros((len(places), len(values))), self._standardized_at(values)
        for j in np.flatnonzero(steps):
            above, below = (
                self._standardized_at(values + sign * steps[j] * np.eye(len(values))[j]) for sign in (1, -1)
            )
            gradients[:, j] = (above - below) / (2 * steps[j])
        variances = np.where(
            np.isnan(estimates), np.nan, self.uncertainty.variances(np.nan_to_num(gradients))
        )
        return Estimated(estimates, variances, self.df.to_numpy()[places])


def _share(signal: Floats, noise: Floats) -> Floats:
    """Return the signal's share of the total: zero for a unit that has no observed value."""
    total = signal + noise
    return np.divide(signal, total, out=np.zeros(total.shape), where=total != 0)
