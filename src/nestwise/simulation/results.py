"""A finished simulation: its measures, its single fits, and the replay of one sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nestwise.errors import DataError, choose
from nestwise.numerics.status import DESCRIPTIONS
from nestwise.simulation.blocks import Block, Fits, draw
from nestwise.simulation.measures import MEASURES, performance
from nestwise.simulation.study import Study

_CHUNK = 100_000  # fits summarised at a time, to stay in the processor's cache


@dataclass(frozen=True, repr=False, eq=False)
class Simulation:
    """What `simulate` returns. `fits` has one entry for each condition of the study's grid."""

    study: Study
    reps: int
    seed: int
    fits: tuple[Fits, ...]

    def summary(self, alpha: float = 0.05, boundary: bool = True) -> pd.DataFrame:
        """Return the long table: the condition, then method, term, measure, value, mcse, n_used.

        Failed fits never count, and boundary fits only if `boundary`. ``n_used`` is the denominator.
        """
        if not 0 < alpha < 1:
            raise DataError(f"alpha must lie between 0 and 1, such as 0.05 for 95% intervals, not {alpha!r}.")
        everything = list(range(len(self.fits)))
        step = max(1, _CHUNK // (self.reps * len(self.fits[0].pairs)))
        numbers = []
        for start in range(0, len(everything), step):
            chunk = everything[start : start + step]
            truth = np.concatenate([self._truth(i) for i in chunk])
            values = np.concatenate([self.fits[i].values for i in chunk])
            numbers.append(performance(values, truth, alpha, boundary).reshape(-1, 3))
        value, mcse, n_used = np.concatenate(numbers).T
        table = self._labels(everything, len(MEASURES))
        measure = np.tile(MEASURES, len(table) // len(MEASURES))
        return table.assign(measure=measure, value=value, mcse=mcse, n_used=n_used.astype(int))

    def replications(self, **where: Any) -> pd.DataFrame:
        """Return each fit, failed ones too, of the conditions that have the values in `where`."""
        chosen = self._matching(where)
        estimate, se, df, code = np.concatenate([self.fits[i].values for i in chosen]).transpose(1, 0, 2)
        return self._labels(chosen, self.reps).assign(
            rep=np.tile(np.arange(self.reps), len(estimate)),
            estimate=estimate.ravel(),
            se=se.ravel(),
            df=df.ravel(),
            status=pd.Categorical.from_codes(code.ravel().astype(int), list(DESCRIPTIONS.values())),
        )

    def replay(self, rep: int, **where: Any) -> Any:
        """Draw replication `rep` (from 0) again, of the one condition that has the values in `where`."""
        chosen = self._matching(where)
        if len(chosen) > 1:
            raise DataError(f"{len(chosen)} conditions match. Name one by {', '.join(self.study.grid[0])}.")
        if not 0 <= rep < self.reps:
            raise DataError(f"rep must be from 0 to {self.reps - 1}, not {rep!r}.")
        condition = self.study.grid[chosen[0]]
        number, index = divmod(rep, self.study.block_size)
        samples = draw(self.study, self.seed, Block(condition, number, index + 1))
        if not self.study.batched:
            return list(samples)[index]
        return self.study.to_frame(condition, samples, index) if self.study.to_frame else samples[index]

    def __repr__(self) -> str:
        return (
            f"Simulation {self.study.name!r}: {len(self.fits):,} conditions x {len(self.study.methods)} "
            f"methods x {self.reps:,} replications, seed {self.seed}"
        )

    def _truth(self, i: int) -> np.ndarray:
        """Return the true value for each row of the fits of condition `i`."""
        true = self.study.true_values(self.study.grid[i])
        return np.array([true[term] for _, term in self.fits[i].pairs], dtype=float)

    def _matching(self, where: dict[str, Any]) -> list[int]:
        for key in where:
            choose("A key of the grid", key, list(self.study.grid[0]))
        chosen = [i for i, c in enumerate(self.study.grid) if all(c[k] == v for k, v in where.items())]
        if not chosen:
            raise DataError(f"No condition of the study has {where}.")
        return chosen

    def _labels(self, chosen: list[int], repeats: int) -> pd.DataFrame:
        """Return the condition, method and term of each row of fits, `repeats` times over."""
        rows = [
            {**self.study.grid[i], "method": method, "term": term}
            for i in chosen
            for method, term in self.fits[i].pairs
        ]
        return pd.DataFrame(rows).take(np.repeat(np.arange(len(rows)), repeats)).reset_index(drop=True)
