"""Our study of partly sampled groups: three models, by the shares that are sampled at both levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from nestwise.errors import DataError
from nestwise.estimators.latent.balanced import draw_balanced
from nestwise.estimators.latent.balanced_sampled import sampled_slopes, strata
from nestwise.estimators.latent.batches import fit_balanced
from nestwise.limits import within
from nestwise.numerics.arrays import Floats
from nestwise.simulation.populations.three_level import MOST_CLUSTERS, TERMS, ThreeLevel
from nestwise.simulation.study import Condition, Estimates, Study, grid
from nestwise.studies.contextual.design import X_VARIANCE
from nestwise.studies.contextual.tables import with_error
from nestwise.studies.sizes import check_sizes

SAMPLED = "partly sampled"
METHODS = ("manifest", "latent", SAMPLED)
RESIDUALS = (1.0, 1 / 3, 1 / 3)
MEASURES = {"relative_bias": "Relative bias", "rmse": "RMSE"}
_KEYS = ["term", "variance", "n3", "n1"]
_HEADINGS = ["Slope", "Variance of x, %", "Schools", "Pupils a class"]


@dataclass(frozen=True)
class SamplingDesign:
    """The samples to cross: `n3` clusters, of which `n2` groups are sampled, and `n1` members of each.

    Attributes
    ----------
    shares
        The shares that those are: of a group's members, and of a cluster's groups.
    variances
        The predictor's shares of variance in percent, from level 1 up, as in ``"60/20/20"``.
    slopes
        Those of a member's deviation, of the mean of all members of its group, and of its cluster.
    """

    n3: Sequence[int] = (50, 150)
    n2: int = 4
    n1: Sequence[int] = (4, 12)
    shares: Sequence[float] = (0.1, 0.25, 0.5, 0.8, 1.0)
    variances: Sequence[str] = ("60/20/20", "80/10/10", "30/50/20")
    slopes: Sequence[float] = (0.2, 0.5, 0.8)

    def study(self) -> Study:
        """Return the study. It judges the estimates, and not their intervals."""
        check_sizes("n3", self.n3, least=4)
        check_sizes("n2", [self.n2], least=2)
        check_sizes("n1", self.n1, least=2)
        within("clusters in a sample", max(self.n3), MOST_CLUSTERS)
        if not all(0 < share <= 1 for share in self.shares):
            raise DataError(f"A sampled share lies above 0 and is at most 1; got {list(self.shares)}.")
        slopes = tuple(self.slopes)  # a list would give the same study another key in the store
        populations = {text: ThreeLevel(slopes, _variances(text), RESIDUALS) for text in self.variances}
        shares, n3, n1 = sorted(self.shares), sorted(self.n3), sorted(self.n1)
        return Study(
            "partly sampled groups",
            grid(variance=self.variances, members=shares, groups=shares, n3=n3, n2=[self.n2], n1=n1),
            partial(_draw, populations),
            {method: partial(_fit, method) for method in METHODS},
            dict(zip(TERMS, self.slopes, strict=True)),
            batched=True,
            block_size=1000,
            in_order=True,
        )


def same_share(summary: pd.DataFrame) -> pd.DataFrame:
    """Keep the `MEASURES` of the higher slopes where both levels have the same sampled ``share``."""
    kept = summary["measure"].isin(MEASURES) & summary["term"].ne(TERMS[0])
    return summary[kept & summary["members"].eq(summary["groups"])].rename(columns={"members": "share"})


def turning_points(results: pd.DataFrame) -> pd.DataFrame:
    """From `same_share`, give the shares from which the manifest model beats the latent one.

    Those are the least share on the grid at and above which it always does. The last column is the range,
    over the shares, of the third model's RMSE over the smaller of theirs.
    """
    sizes = results.assign(size=results["value"].abs())
    wide = sizes.pivot(index=[*_KEYS, "share"], columns=["measure", "method"], values="size")
    table = {}
    for measure, name in (("relative_bias", "Less bias from"), ("rmse", "Smaller RMSE from")):
        wins = (wide[measure, "manifest"] < wide[measure, "latent"]).unstack("share")
        # Whether it wins at this share and at every larger one.
        always = wins.iloc[:, ::-1].cummin(axis=1).iloc[:, ::-1].astype(bool)
        table[name] = always.idxmax(axis=1).where(always.any(axis=1))
    ratios = (wide["rmse", SAMPLED] / wide["rmse"][["manifest", "latent"]].min(axis=1)).groupby(_KEYS)
    table |= {"RMSE ratio, least": ratios.min(), "RMSE ratio, most": ratios.max()}
    return pd.DataFrame(table).rename_axis(_HEADINGS)


def by_shares(summary: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Lay out one term in one design, with a row for each method and share of groups."""
    rows = summary[summary["measure"] == measure]
    rows = rows.assign(text=with_error(rows["value"], rows["mcse"]))
    wide = rows.pivot(index=["method", "groups"], columns="members", values="text").loc[list(METHODS)]
    wide = wide.rename(columns="{:.0%} of pupils".format).rename(index="{:.0%}".format, level="groups")
    return wide.rename_axis(index=["Model", "Classes sampled"], columns=None)


def _variances(text: str) -> tuple[float, ...]:
    parts = str(text).split("/")
    if len(parts) != 3 or not all(part.isdecimal() for part in parts) or sum(map(int, parts)) != 100:
        raise DataError(f"Give three whole percentages that add up to 100, as in '60/20/20', not {text!r}.")
    return tuple(X_VARIANCE * int(part) / 100 for part in parts)


def _draw(
    populations: dict[str, ThreeLevel], condition: Condition, rng: np.random.Generator, size: int
) -> Floats:
    n3, n2, n1 = condition["n3"], condition["n2"], condition["n1"]
    population = populations[condition["variance"]]
    rows = np.array([1, n1, n1 * n2])  # in a unit of each level
    variances = rows * population.x_variances, rows * population.residual_variances
    moments = strata(np.array(population.slopes), *variances, (condition["members"], condition["groups"]))
    roots = np.linalg.cholesky(moments[[0, 1, 1, 2]].T.reshape(3, 2, 2))
    return draw_balanced(rng, roots, size, n3, n2, n1)


def _fit(method: str, condition: Condition, samples: Floats) -> Estimates:
    n2, n1 = condition["n2"], condition["n1"]
    if method == SAMPLED:
        slopes, codes = sampled_slopes(samples, n2, n1, (condition["members"], condition["groups"]))
    else:
        slopes, _, codes = fit_balanced(samples, n2, n1, method, "robust")
    return Estimates(TERMS, slopes, np.full(slopes.shape, np.nan), codes)
