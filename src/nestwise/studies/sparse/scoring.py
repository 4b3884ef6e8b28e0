"""The paper's rows of the scorecard."""

from collections.abc import Collection
from functools import partial

import pandas as pd

from nestwise.resources import resource
from nestwise.simulation.results import Simulation
from nestwise.studies.causes import UNKNOWN
from nestwise.studies.scorecard import Claim, Scorecard
from nestwise.studies.sparse.claims import TESTS
from nestwise.studies.sparse.population import Population
from nestwise.studies.sparse.readings import SparseResults, reruns
from nestwise.studies.sparse.reasons import proposed_causes


def scorecard(
    run: Simulation,
    mirrored: Simulation,
    population: Population,
    full_size: bool,
    readings: Collection[str] = (),
) -> Scorecard:
    """Judge every claim, and those that differ under the `readings` too.

    `mirrored` is the ``covariance`` design with the covariance's sign turned.
    """
    table = pd.read_csv(resource("data/published/sparse/claims.csv"), dtype=str, keep_default_na=False)
    causes = proposed_causes()
    claims = [
        Claim(key, exhibit, text, printed, partial(TESTS[key], printed), shown_in, causes.get(key, UNKNOWN))
        for key, exhibit, text, printed, shown_in in table.itertuples(index=False)
    ]
    main = SparseResults.of(run, mirrored, population)
    return Scorecard("sparse", full_size, claims, main, reruns(run, mirrored, population, readings))
