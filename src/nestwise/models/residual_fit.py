"""The results of linear models whose residuals are correlated or unequal."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from nestwise.analysis.imputations import averaged
from nestwise.design.residuals import ResidualPart
from nestwise.errors import NotApplicable, UsageError
from nestwise.estimators.residuals.model import ResidualModel
from nestwise.models.lmm_fit import LinearMixedFit
from nestwise.models.results import Fit
from nestwise.numerics.arrays import Floats, Integers


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ResidualFit(Fit):
    """What `nestwise.lmm` returns with ``correlation`` or ``variance``, and no random term.

    Attributes
    ----------
    reml : bool
        Whether `llf` is the restricted log-likelihood, which compares only models with the same fixed part.
    """

    reml: bool
    residuals: ResidualPart

    @property
    @averaged
    def sigma2(self) -> float:
        """The residual variance, averaged over the fitted rows. `icc` and `r2` use it."""
        return self.row_variance(self.estimate.values)

    @cached_property
    def varcomp(self) -> pd.DataFrame:
        """The parameters of the random effects and residuals, in the columns ``estimate`` and ``se``."""
        return self._estimates(list(range(len(self.params), len(self.estimate.values))))

    @averaged
    def cov_resid(self, person: Any = None) -> pd.DataFrame:
        """Return the covariance of one person's residuals, by time. By default it is the one with most rows.

        Random effects are not in it. Give a `person` who is named by several columns as a tuple.
        """
        options, persons = self.residuals.options, self.residuals.persons
        if persons is None:
            raise NotApplicable("This fit has no correlation=, so its residuals have no covariance matrix.")
        frame = self.design.frame
        if person is None:
            rows = np.flatnonzero(persons.codes == np.bincount(persons.codes).argmax())
        else:
            rows = np.flatnonzero(frame.set_index(list(options.persons)).index.isin([person]))
            if not len(rows):
                raise UsageError(f"No fitted row has {person!r} as its {persons.name!r}.")
        rows = rows[np.argsort(self.residuals.times[rows])]
        times = pd.Index(np.asarray(frame[options.time].take(rows)), name=options.time)
        return pd.DataFrame(self.residual_cov(rows), times, times)

    @property
    def residual_part(self) -> ResidualPart:
        return self.residuals

    def row_variance(self, values: Floats) -> float:
        return float(self.row_shares @ self._row_variances(values))

    def new_row_variance(self, frame: pd.DataFrame) -> Floats:
        return self._model.residual_variances(self.estimate.values, *self.residuals.of_new_rows(frame))

    def relative_spread(self) -> Floats:
        return np.sqrt(self._row_variances(self.estimate.values) / self.sigma2)

    def residual_cov(self, rows: Integers) -> Floats:
        return self._model.residual_cov(self.estimate.values, rows)

    def whitened(self, columns: Floats, linear: Floats) -> Floats:
        return self._model.whiten(self.estimate, columns)

    @property
    def _model(self) -> ResidualModel:
        return cast(ResidualModel, self.single_fits[0].estimate.model)

    def _row_variances(self, values: Floats) -> Floats:
        return self._model.residual_variances(values, self._model.times, self._model.predictors)

    def _facts(self) -> dict[str, str]:
        facts, persons = super()._facts(), self.residuals.persons
        groups = "" if persons is None else f" ({persons.count:,} groups of {persons.name})"
        return {"Formula": self.formula, "Residuals": self.residuals.options.text + groups} | facts

    def _tables(self) -> dict[str, pd.DataFrame]:
        others = list(range(len(self.params), len(self.estimate.values)))
        return super()._tables() | {"Variance components": self._with_model_errors(self.varcomp, others)}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MixedResidualFit(ResidualFit, LinearMixedFit):
    """What `nestwise.lmm` returns with ``correlation`` or ``variance`` beside random terms."""
