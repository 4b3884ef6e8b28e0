"""A report's parameters, other than its data, formula and groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nestwise.design.weights import WeightColumns

HIDE_BELOW = 5  # rows; a smaller group may be one person


@dataclass(frozen=True)
class Settings:
    """The values of a report's parameters of the same names. Any of them may be empty."""

    weights: str = ""
    group_weights: Mapping[str, str | float] = field(default_factory=dict)
    outcomes: Sequence[str] = ()
    imputation: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    units: str = ""
    order: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    focus: str = ""
    hide_below: int = HIDE_BELOW
    model_options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def weighting(self) -> dict[str, Any]:
        """The weights as options of a multilevel model: none, if there are none."""
        given = {"weights": self.weights, "group_weights": self.group_weights}
        return {name: value for name, value in given.items() if value}

    @property
    def group_columns(self) -> list[str]:
        """The columns of the groups' weights. A level that is given a number has none."""
        return WeightColumns(groups=self.group_weights).group_columns

    @property
    def columns(self) -> list[str]:
        """The columns that the weights, the plausible values and the imputations need."""
        return [*self.outcomes, *filter(None, [self.weights, *self.group_columns, self.imputation])]
