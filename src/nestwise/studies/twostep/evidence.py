"""What the simulation shows, averaged over its conditions, with Monte Carlo errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nestwise.simulation.results import Simulation

CONDITION = ["countries", "sampling_share", "tails", "effect", "slope_correlation"]
REFERENCE = "fgls1"


class Comparison(NamedTuple):
    """A simulated number. It formats as ``value ± mcse``."""

    value: float
    mcse: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ± {self.mcse:{spec.lstrip('+')}}"


@dataclass(frozen=True)
class Evidence:
    """The measures of a finished `twostep_study`."""

    simulation: Simulation

    @cached_property
    def table(self) -> pd.DataFrame:
        """The long table of the engine, with three more measures.

        They are ``bias``; ``type_one_error``, which is the power where there is no effect; and
        ``relative_rmse``, a method's RMSE over that of fgls1 on the samples that both fitted.
        """
        summary = self.simulation.summary()
        means = summary[summary["measure"] == "mean"]
        keys = means[[*CONDITION, "method", "term"]]
        nulls = summary[(summary["measure"] == "power") & (summary["effect"] == 0)]
        parts = [
            summary,
            means.assign(measure="bias", value=means["value"] - means["effect"]),
            nulls.assign(measure="type_one_error"),
            keys.merge(self._ratios(REFERENCE)).assign(measure="relative_rmse"),
        ]
        return pd.concat(parts, ignore_index=True)

    def average(self, measure: str, method: str, **where: Any) -> Comparison:
        """Average a measure over the conditions that have the values in `where`."""
        return _average(self.table, measure=measure, method=method, **where)

    def rmse_ratio(self, method: str, reference: str, **where: Any) -> Comparison:
        """Average the ratio of two methods' RMSEs, with the error of a comparison on the same samples."""
        return _average(self._ratios(reference), method=method, **where)

    def averages(self, measure: str, factors: Sequence[str] = tuple(CONDITION[:3])) -> pd.DataFrame:
        """Return a measure at each value of the `factors` for each method, averaged over the rest."""
        rows = []
        for factor in factors:
            for value in self.table[factor].unique():
                conditions = f"{factor.replace('_', ' ').capitalize()}: {value}"
                for method in self.simulation.study.methods:
                    rows.append(
                        (conditions, method, measure, *self.average(measure, method, **{factor: value}))
                    )
        return pd.DataFrame(rows, columns=["conditions", "method", "measure", "value", "mcse"])

    def by_condition(self, measure: str, factors: Sequence[str] = tuple(CONDITION[:3])) -> pd.DataFrame:
        """Tabulate `averages` as text, with a column for each method."""
        rows = self.averages(measure, factors)
        rows["text"] = [format(Comparison(*pair), ".3f") for pair in rows[["value", "mcse"]].to_numpy()]
        table = rows.pivot_table("text", "conditions", "method", aggfunc="first", sort=False)
        return table.rename_axis(index="Conditions", columns=None)

    def by_countries(self, measure: str, spec: str, **where: Any) -> pd.DataFrame:
        """Tabulate a measure as text: methods by number of countries, averaged over the other factors."""
        columns = {
            f"{count} countries": {
                method: format(self.average(measure, method, countries=count, **where), spec)
                for method in self.simulation.study.methods
            }
            for count in self.table["countries"].unique()
        }
        return pd.DataFrame(columns).rename_axis("Method")

    @cached_property
    def _squared_errors(self) -> pd.DataFrame:
        fits = self.simulation.replications()
        fits["square"] = (fits["estimate"] - fits["effect"]) ** 2
        return fits.pivot(index=[*CONDITION, "rep"], columns="method", values="square")

    @cached_property
    def _ratios(self) -> Callable[[str], pd.DataFrame]:
        return cache(self._ratios_to)

    def _ratios_to(self, reference: str) -> pd.DataFrame:
        """Each method's RMSE over the reference's in each condition. The error is by the delta method."""
        squares, parts = self._squared_errors, []
        for method in squares:
            pair = pd.DataFrame({"own": squares[method], "other": squares[reference]}).dropna()
            groups = pair.groupby(CONDITION)
            means, shares = groups.mean(), pair / groups.transform("mean")
            ratio = np.sqrt(means["own"] / means["other"])
            error = ratio * (shares["own"] - shares["other"]).groupby(CONDITION).sem() / 2
            parts.append(
                pd.DataFrame({"method": method, "value": ratio, "mcse": error, "n_used": groups.size()})
            )
        return pd.concat(parts).reset_index()


def _average(table: pd.DataFrame, **where: Any) -> Comparison:
    """Conditions have independent random streams, so their squared errors add up."""
    rows = table[np.logical_and.reduce([table[key] == value for key, value in where.items()])]
    if rows.empty:
        return Comparison(np.nan, np.nan)
    return Comparison(float(rows["value"].mean()), float(np.sqrt((rows["mcse"] ** 2).sum()) / len(rows)))
