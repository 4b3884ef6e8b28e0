"""The result of a contextual model, and what follows from it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import numpy as np
import pandas as pd

from nestwise.analysis.imputations import averaged
from nestwise.analysis.strata import Stratum
from nestwise.design.build import ModelFrame
from nestwise.design.matrices import recode_all
from nestwise.design.nesting import group_rows, nest
from nestwise.estimators.contextual.estimator import ContextualModel
from nestwise.estimators.contextual.parameters import Parts
from nestwise.estimators.contextual.random_intercepts import overall_weights
from nestwise.estimators.contextual.rows import LevelSplit
from nestwise.estimators.contextual.sample import Sample, level_variances
from nestwise.estimators.parameters import product_label
from nestwise.inference.coefficients import inference
from nestwise.inference.rubin import Rubin
from nestwise.models.multilevel_fit import MultilevelFit, by_fitted_group
from nestwise.models.standardized import standardize, standardized_uncertainty
from nestwise.numerics.arrays import Floats
from nestwise.numerics.runs import run_sums


def level_names(design: ModelFrame) -> list[str]:
    """Name the levels from the individual up."""
    return ["Residual", *(level.name for level in reversed(design.levels))]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ContextualFit(MultilevelFit):
    """What `contextual` returns.

    ``Intercept`` is the expected outcome with the split terms at their means and the others at zero.
    `icc` holds the shares of the residual variance; `variance_shares` those of the raw variables.
    `varcomp` has the outcome's residual variances and, if latent, the predictors' variances.

    In `predict`, a fitted group keeps its means of the split terms, observed or latent, and a new group gets
    those that its own rows imply. So new rows need the group columns.
    """

    covariate: str
    split: tuple[str, ...]
    model: ContextualModel

    @property
    def sample(self) -> Sample:
        """The statistics to which the rows were reduced."""
        return self.model.sample

    @property
    def parts(self) -> Parts:
        """The parameters as arrays by name, the latent predictors' included."""
        return self.model.parts(self.estimate.values)

    @property
    def observed(self) -> Floats:
        """The outcome (rows,), sorted as in `design`; NaN where it is missing."""
        outcome, seen = self.model.table.table[:, -1], self.design.seen
        return outcome.copy() if seen is None else np.where(seen[:, -1], outcome, np.nan)

    def contextual_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the differences between a term's coefficients at two levels, in the columns of `tidy`."""
        terms = self.params.index
        columns = [parameter.variables[0] for parameter in self.estimate.parameters[: len(terms)]]
        pairs: list[tuple[str, str]] = []
        for name, column, (a, b) in product(self.split, columns, combinations((1, 2, 3), 2)):
            lower = [v for v in column if v.part == a and v._replace(part=0).label == name]
            higher = tuple(v._replace(part=b) if v in lower else v for v in column)
            if lower and higher in columns:
                pairs.append((product_label(column), product_label(higher)))
        contrasts = np.array([1.0 * (terms == b) - (terms == a) for a, b in pairs]).reshape(-1, len(terms))
        differences = pd.Series(
            {f"{b} - {a}": self.params[b] - self.params[a] for a, b in pairs}, dtype=float
        )
        se = np.sqrt(self.uncertainty.of(contrasts).diagonal())
        return inference(differences, se, self.uncertainty.df(contrasts), alpha)

    @cached_property
    @averaged
    def level_variances(self) -> pd.DataFrame:
        """The variance of each split term and of the outcome (rows) at each level, each in an empty model."""
        names = [*self.split, self.design.formula.outcome]
        variances = level_variances(self.sample, len(names))
        return pd.DataFrame(variances, names, ["L1", "L2", "L3"]).iloc[:, : self.sample.depth]

    @property
    def variance_shares(self) -> pd.DataFrame:
        """`level_variances` as shares of each variable's total: the ICCs of the empty models."""
        return self.level_variances.div(self.level_variances.sum(axis=1), axis=0)

    @property
    @averaged
    def reliability(self) -> pd.DataFrame:
        """The share of an observed group mean's variance that is its level's own, averaged over groups."""
        data = self.sample.statistics
        variances = self.level_variances.iloc[:-1].to_numpy().T[:, :, None]
        sizes = self._observed_sizes()
        shares = variances[1] * sizes / (variances[1] * sizes + variances[0] + (sizes == 0))
        table = {"L2": np.average(shares, axis=1, weights=overall_weights(data))}
        if self.sample.depth == 3:
            rows, squares = (
                np.add.reduceat(data.group_weights * sizes**power, data.first[:-1], axis=1)
                for power in (1, 2)
            )
            signal, noise = variances[2] * rows**2, variances[1] * squares + variances[0] * rows + (rows == 0)
            table["L3"] = np.average(signal / (signal + noise), axis=1, weights=data.cluster_weights)
        return pd.DataFrame(table, index=list(self.split))

    @property
    @averaged
    def standardized(self) -> pd.Series:
        """Each split slope times its part's SD, over the outcome's SD at that level.

        The SDs are those of `level_variances`, except that a manifest part has its observed SD.
        """
        model, parts = self.model, self.parts
        terms = pd.Index(model.names[: model.n_coef])[model.terms >= len(parts.paths)]
        return pd.Series(standardize(model, parts.coef[model.terms]), terms, name="standardized")

    def standardized_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `standardized` in the columns of `tidy`, with errors that allow for the estimated SDs.

        They are the jackknife's, whatever the `cov_type`. It leaves out each top-level cluster or, of more
        than 100, each hundredth. A slope that is undefined without some cluster has no interval.
        """
        each = self.single_fits
        found = tuple(standardized_uncertainty(fit.model, fit.estimate.values) for fit in each)
        if self.imputations:
            found = (Rubin(np.array([fit.standardized for fit in each]), found).uncertainty(),)
        identity = np.eye(len(found[0].cov))
        return inference(self.standardized, np.sqrt(found[0].cov.diagonal()), found[0].df(identity), alpha)

    def fixed_part(self) -> tuple[Floats, Floats | float]:
        """The predicted parts of a latent predictor are shrunk, so its share comes from its variances."""
        if self.estimate.kind != "joint":
            return super().fixed_part()
        parts = self.parts
        p, m = parts.paths.shape
        slopes = np.nan_to_num(parts.coef[p:]).reshape(m, 3).T
        total = parts.coef[:p] + (parts.paths * slopes[self.sample.levels[:p]]).sum(axis=1)
        latent = np.einsum("ka,kab,kb->k", slopes, self.model.part_covariances(self.estimate.values), slopes)
        return self.model.table.table[:, :p] @ total, latent[self.sample.depth - 1 :: -1]

    def modelled_terms(self) -> dict[str, Floats]:
        if self.estimate.kind != "joint":
            return {}
        fixed, seen = self.design.fixed, self.design.seen
        columns = fixed.values[:, [fixed.names.index(name) for name in self.split]]
        return dict(
            zip(
                self.split,
                (columns if seen is None else np.where(seen[:, :-1], columns, np.nan)).T,
                strict=True,
            )
        )

    def _observed_sizes(self) -> Floats:
        """Return how many values (split terms, groups) each group's mean rests on."""
        rows = self.model.table
        if rows.seen is None:
            return self.sample.statistics.sizes[None]
        return run_sums(
            rows.seen[:, :-1] * (1.0 if rows.weights is None else rows.weights.rows[:, None]), rows.starts
        ).T

    @cached_property
    def _split(self) -> tuple[LevelSplit, Floats, Floats]:
        """How the predictors are split, with the own parts of each fitted group and of its cluster."""
        return LevelSplit(self.sample, self.parts), *self.model.own_parts(self.estimate.values)[0]

    @cached_property
    def strata(self) -> tuple[Stratum, ...]:
        ones = np.ones((self.nobs, 1))
        return tuple(
            Stratum.of(self.estimate.parameters, level.name, level.labels, level.codes, ones)
            for level in self.design.levels
        )

    def fitted_columns(self) -> Floats:
        (split, *own), rows = self._split, self.model.table
        return split.columns(rows.table[:, :-1], rows.starts, *own)[:, self.model.terms]

    def columns_read(self, effects: bool) -> list[str]:
        return [*super().columns_read(effects), *self.design.levels[-1].keys]

    def new_columns(self, frame: pd.DataFrame) -> Floats:
        if frame.empty:
            return np.empty((0, self.model.n_coef))
        (split, middle, top), names, fitted = self._split, self.design.fixed.names, self.design.levels
        order, levels = nest(frame, group_rows(frame, [list(level.keys) for level in fitted]))
        mains = [j for j, name in enumerate(names) if name in (*self.split, *self.model.names)]
        columns = sorted(mains, key=lambda j: names[j] in self.split)
        values, estimable = recode_all(self.design.formula.fixed, self.design.fixed, frame)
        table, starts = values[order][:, columns], levels[-1].starts
        groups = frame.take(order[starts[:-1]])
        top = by_fitted_group(top[fitted[0].children(fitted[-1])[:-1]], fitted[0], groups)
        new, top = split.of(table, starts, levels[0].children(levels[-1]), top if len(levels) > 1 else None)
        middle = by_fitted_group(middle, fitted[-1], groups)
        coded = split.columns(table, starts, np.where(np.isnan(middle), new, middle), top)
        return np.where(estimable[:, None], coded[np.argsort(order)][:, self.model.terms], np.nan)

    def _facts(self) -> dict[str, str]:
        names = ["rows", *level_names(self.design)[1:]]
        return super()._facts() | {"Levels": ", ".join(f"L{k + 1} {name}" for k, name in enumerate(names))}

    def _tables(self) -> dict[str, pd.DataFrame]:
        tables = super()._tables()
        if not self.split:
            return tables
        parts = self.standardized.to_frame("Standardised slope")
        for title, table in (("Share of variance", self.variance_shares), ("Reliability", self.reliability)):
            by_part = {f"{name}[{level}]": value for (name, level), value in table.stack().items()}
            parts[title] = pd.Series(by_part)
        return tables | {"Contextual effects": self.contextual_effects(), "The split terms": parts}
