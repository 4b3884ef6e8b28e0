"""Runs of the study under the other readings of the paper. A condition is run only if a claim asks for it.

Where a reading changes the population, the pooled fits take their large-sample biases, and are not simulated.
"""

import itertools
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from nestwise.numerics.shares import share_mcse
from nestwise.simulation.results import Simulation
from nestwise.simulation.runner import simulate
from nestwise.studies.readings import PRECISE, chosen
from nestwise.studies.scorecard import Rerun
from nestwise.studies.sparse import yardsticks
from nestwise.studies.sparse.design import DESIGNS, GROUP_SIZES, OUTCOMES, REPS, sparse_study
from nestwise.studies.sparse.findings import select
from nestwise.studies.sparse.population import Population

BINARY_REPS = 200  # of a binary two-level fit under another reading, where quadrature is most of the cost
MIRRORED = "mirrored"  # the covariance design with the covariance's sign turned
_EVERY = {
    "outcome": OUTCOMES,
    "design": DESIGNS,
    "group_size": GROUP_SIZES,
    "method": ("multilevel", "pooled"),
}


@dataclass(frozen=True)
class SparseResults:
    """The results under one reading. Call it as `select`, without the table.

    `summary` gives a table that has the rows of some outcomes, designs, group sizes and methods. Its column
    ``paper_mcse`` is the paper's Monte Carlo error: what ours would be with its number of replications.
    """

    population: Population
    seed: int
    summary: Callable[..., pd.DataFrame]

    @classmethod
    def of(
        cls, run: Simulation, mirrored: Simulation, population: Population, boundary: bool = True
    ) -> "SparseResults":
        """Wrap finished runs. Without `boundary`, a fit on the boundary counts as failed."""
        table = pd.concat([_summary(run, boundary), _summary(mirrored, boundary).assign(design=MIRRORED)])
        return cls(population, run.seed, lambda *_: table)

    def __call__(self, measure: str, **where: Any) -> pd.DataFrame:
        wanted = {key: np.atleast_1d(where.get(key, every)).tolist() for key, every in _EVERY.items()}
        return select(self.summary(*wanted.values()), measure, **where | wanted)


def reruns(
    run: Simulation, mirrored: Simulation, population: Population, names: Collection[str]
) -> dict[str, Rerun]:
    """Return the readings in `names`, given the runs of the main one."""
    finished = cache(partial(SparseResults.of, run, mirrored, population))

    @cache
    def simulated(
        other: Population, reps: int, outcome: str, design: str, size: int, method: str, **how: Any
    ) -> Simulation:
        if design == MIRRORED:
            other, design = replace(other, covariance=-other.covariance), "covariance"
        study = sparse_study(other, [size], outcomes=[outcome], designs=[design], methods=[method], **how)
        return simulate(study, reps, run.seed)

    def integrated(outcome: str, method: str, **_: Any) -> bool:
        return (outcome, method) == ("binary", "multilevel")

    def held_at_zero(design: str, method: str, **_: Any) -> bool:
        return method == "multilevel" and design in ("balanced", "unbalanced")

    def reading(
        changes: Callable[..., bool], other: Population = population, boundary: bool = True, **how: Any
    ) -> Rerun:
        """Make a reading in which the cases that `changes` picks are run anew, on `other` and with `how`."""

        @cache
        def rows_of(multiple: int, *case: Any) -> pd.DataFrame:
            """Return the rows of one outcome, design, group size and method."""
            named = dict(zip(_EVERY, case, strict=True))
            table = finished(boundary).summary()
            main = table[np.logical_and.reduce([table[name].to_numpy() == v for name, v in named.items()])]
            reps = min(run.reps, BINARY_REPS) if integrated(**named) else multiple * run.reps
            if changes(**named) and named["method"] == "pooled":
                return yardsticks.algebra(other, main)
            if changes(**named):
                rerun = simulated(other, reps, *case, **how)
            elif reps > run.reps:
                rerun = simulated(population, reps, *case)
            else:
                return main
            return _summary(rerun, boundary).assign(design=named["design"])

        def results(multiple: int) -> SparseResults:
            def summary(*wanted: list[Any]) -> pd.DataFrame:
                return pd.concat(rows_of(multiple, *case) for case in itertools.product(*wanted))

            return SparseResults(other, run.seed, summary)

        if changes(outcome="binary", design="balanced", method="multilevel"):
            return Rerun(partial(results, 1))  # too costly for a more precise run
        return Rerun(partial(results, 1), precise=lambda _: results(PRECISE))

    def measured(change: Callable[[pd.DataFrame], pd.DataFrame]) -> Rerun:
        """Make a reading that needs no new fit."""

        def results() -> SparseResults:
            table = change(finished(True).summary())
            return SparseResults(population, run.seed, lambda *_: table)

        return Rerun(results, every_claim=True)

    dropped = reading(lambda **_: False, boundary=False)
    every = {
        "binary predictors": reading(lambda **_: True, replace(population, binary_predictors=True)),
        "x with a group part": reading(lambda **_: True, replace(population, x_icc=0.5)),
        "boundary dropped": replace(dropped, run=partial(finished, False), every_claim=True),
        "15 points": reading(integrated, n_quad=15),
        "covariance free": reading(held_at_zero, free_covariance=True),
        "free and dropped": reading(held_at_zero, boundary=False, free_covariance=True),
        "two-level spread": measured(yardsticks.two_level_spread),
        "two-level estimates": measured(yardsticks.two_level_estimates),
        "spread at five": measured(yardsticks.spread_at_five),
        "model errors": reading(lambda method, **_: method == "multilevel", cov_type="model"),
        "correlated predictors": reading(lambda **_: True, replace(population, predictor_correlation=0.5)),
        "threshold": reading(lambda outcome, **_: outcome == "binary", replace(population, intercept=-1.0)),
        "algebra": measured(partial(yardsticks.algebra, population)),
    }
    return {name: every[name] for name in chosen("sparse", names)}


def _summary(run: Simulation, boundary: bool) -> pd.DataFrame:
    table = run.summary(boundary=boundary)
    if not boundary:
        failed = table["measure"] == "failure_rate"
        on_boundary = table["measure"] == "boundary_rate"
        rate = table.loc[failed, "value"].to_numpy() + table.loc[on_boundary, "value"].to_numpy()
        table.loc[failed, "value"] = rate
        table.loc[failed, "mcse"] = share_mcse(rate, run.reps)
    return table.assign(paper_mcse=table["mcse"] * math.sqrt(run.reps / REPS))
