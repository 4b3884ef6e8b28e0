"""A fit's random effects, level by level, in the one form that every model can give."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nestwise.design.nesting import is_nested
from nestwise.estimators.parameters import Parameters, covariance_places, product_label
from nestwise.numerics.arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class Stratum:
    """The q random effects of one grouping, on the fit's sorted rows.

    Attributes
    ----------
    effects, labels
        The names of the effects, and of the groups.
    codes, z : (rows,) and (rows, q)
        Each row's group, and the effects' columns.
    places : (q, q)
        Where each variance and covariance stands among the fit's parameters; -1 if it is fixed at zero.
    written : (rows, q)
        The columns as the formula has them, if `z` is estimated. Two fits' effects are compared by these.
    """

    name: str
    effects: tuple[str, ...]
    labels: pd.Index
    codes: Integers
    z: Floats
    places: Integers
    written: Floats | None = None

    @classmethod
    def of(cls, parameters: Parameters, name: str, labels: pd.Index, codes: Integers, z: Floats) -> "Stratum":
        """Find the effects of the grouping `name` in the table of `parameters`."""
        variances = [
            j
            for j, parameter in enumerate(parameters)
            if parameter.role == "variance" and parameter.level == name and not parameter.of_predictors
        ]
        effects = tuple(product_label(parameters[j].variables[0]) for j in variances)
        return cls(name, effects, labels, codes, z, covariance_places(parameters, variances))

    def cov(self, values: Floats) -> Floats:
        """Return the effects' covariance (q, q), from all parameters."""
        return np.where(self.places >= 0, values[self.places], 0.0)

    def holds(self, other: "Stratum") -> bool:
        """Tell whether each group of `other` lies inside one of this grouping's."""
        return is_nested(other.codes, self.codes)
