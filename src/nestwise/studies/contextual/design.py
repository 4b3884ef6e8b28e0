"""The paper's populations and sample sizes, its supplementary scenarios, and our study of the intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from nestwise.errors import DataError, choose
from nestwise.resources import resource
from nestwise.simulation.populations.three_level import TERMS, ThreeLevel, three_level_study
from nestwise.simulation.study import Study, grid

SIZES = ["n3", "n2", "n1"]
X_VARIANCE = 5 / 3
MOST_ROWS = 10_000  # the paper's figures and medians stop here
REPS, SEED = 1000, 2023

_MLR = {"manifest": ("manifest", "robust"), "latent": ("latent", "robust")}
_JACKKNIFE = {f"{covariate} jackknife": (covariate, "jackknife") for covariate in _MLR}


def published(name: str) -> pd.DataFrame:
    """Read one of the paper's tables, with every entry as it is printed."""
    return pd.read_csv(resource(f"data/published/contextual/{name}.csv"), dtype=str, keep_default_na=False)


@dataclass(frozen=True)
class Design:
    """The sizes and populations to cross. The defaults are the paper's.

    Attributes
    ----------
    n3, n2, n1
        Clusters, groups in a cluster, and rows in a group.
    effects
        Names from the paper's Table 1.
    x_shares
        The predictor's shares of variance, from level 1 up.
    own_effects
        Further effect sets by name: three slopes and three residual variances, each from level 1 up.
    x_variance
        The predictor's total variance.

    Examples
    --------
    >>> len(Design().study().grid)
    864
    """

    n3: Sequence[int] = (15, 30, 50, 100, 150, 200)
    n2: Sequence[int] = (5, 10, 15, 20, 25, 30)
    n1: Sequence[int] = (5, 10, 15, 20, 25, 30)
    effects: Sequence[str] = ("SLS", "SML", "SSM+", "SSM-")
    x_shares: Sequence[float] = (0.6, 0.2, 0.2)
    own_effects: Mapping[str, Sequence[float]] = field(default_factory=dict)
    x_variance: float = X_VARIANCE

    def populations(self) -> dict[str, ThreeLevel]:
        """Return the population of each effect set."""
        if len(self.x_shares) != 3 or abs(sum(self.x_shares) - 1) > 0.011:
            raise DataError(f"x_shares must be three shares that add up to 1, not {list(self.x_shares)}.")
        table = published("table1").set_index("effects")
        numbers = table[["slope1", "slope2", "slope3", "residual1", "residual2", "residual3"]].astype(float)
        for name in self.effects:
            choose("effects", name, [*table.index, *self.own_effects])
        chosen = {name: numbers.loc[name].tolist() for name in self.effects if name in table.index}
        variances = tuple(self.x_variance * share for share in self.x_shares)
        sets = chosen | {name: list(values) for name, values in self.own_effects.items()}
        return {name: ThreeLevel(tuple(v[:3]), variances, tuple(v[3:])) for name, v in sets.items()}

    def standardised_slopes(self) -> dict[tuple[str, int], float]:
        """Return by effect set and level the slope in standard deviations of that level's x and y."""
        slopes = {}
        for name, population in self.populations().items():
            levels = zip(
                population.slopes, population.x_variances, population.residual_variances, strict=True
            )
            for level, (b, x, e) in enumerate(levels, start=1):
                slopes[name, level] = b * (x / (b * b * x + e)) ** 0.5 if b else 0.0
        return slopes

    def is_published(self) -> bool:
        """Tell whether this is the paper's design."""
        paper = Design()
        sizes = all(sorted(getattr(self, size)) == list(getattr(paper, size)) for size in SIZES)
        return sizes and self.populations() == paper.populations()

    def study(self, name: str = "contextual", spread: float = 0.0, jackknife: bool = False) -> Study:
        """Return the study of both approaches with MLR errors, and with `jackknife` errors too if asked."""
        populations = self.populations()
        conditions = grid(n3=sorted(self.n3), n2=sorted(self.n2), n1=sorted(self.n1), effects=populations)
        methods = _MLR | _JACKKNIFE if jackknife else _MLR
        return three_level_study(
            name, conditions, populations, methods, spread, block_size=100 if spread else 1000
        )

    def supplements(self, standardised: bool = False) -> dict[str, Study]:
        """Return the paper's supplementary scenarios on a small grid, each one change from the baseline.

        Where the predictor's variance moves, the slopes stay, or else the `standardised` slopes do.
        """
        base = replace(self, n3=(50, 100), n2=(5,), n1=(10,))

        def shifted(*shares: float) -> Design:
            if not standardised:
                return replace(base, x_shares=shares)
            scales = np.sqrt(np.divide(self.x_shares, shares))
            sets = {k: [*(p.slopes * scales), *p.residual_variances] for k, p in self.populations().items()}
            return replace(base, x_shares=shares, own_effects=sets)

        designs = {
            "baseline": base,
            "n2 = 2": replace(base, n2=(2,)),
            "60% at level 2": shifted(0.2, 0.6, 0.2),
            "60% at level 3": shifted(0.2, 0.2, 0.6),
        }
        studies = {name: design.study(name) for name, design in designs.items()}
        return studies | {"unbalanced": base.study("unbalanced", spread=0.8)}

    def annotate(self, results: pd.DataFrame) -> pd.DataFrame:
        """Add to a results table each row's ``level``, true ``slope`` and number of ``rows``."""
        level = results["term"].map({term: k for k, term in enumerate(TERMS, start=1)})
        slopes = {(name, k + 1): b for name, p in self.populations().items() for k, b in enumerate(p.slopes)}
        slope = pd.Series(slopes).reindex(pd.MultiIndex.from_arrays([results["effects"], level])).to_numpy()
        return results.assign(level=level, slope=slope, rows=results[SIZES].prod(axis=1))
