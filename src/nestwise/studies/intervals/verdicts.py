"""The rule that judges a coverage. It is the scorecard's rule for a claim that a value lies in a range."""

import numpy as np
import pandas as pd

from nestwise.studies.rule import ERRORS

LEAST, MOST = 0.92, 0.98  # a 95% interval must cover this often
HOLDS, OPEN, FAILS = "holds", "open", "fails"


def judged(table: pd.DataFrame, most: pd.Series | float = np.inf) -> pd.DataFrame:
    """Add the ``verdict`` on each ``coverage``, and whether it ``holds``.

    A coverage stands for an interval of three ``mcse`` to each side. It holds if all of that lies from
    `LEAST` to `most`, and fails if none does. Otherwise the noise leaves it open.

    Examples
    --------
    >>> judged(pd.DataFrame({"coverage": [0.95, 0.93, 0.89], "mcse": 0.007}))["verdict"].to_list()
    ['holds', 'open', 'fails']
    """
    low, high = (table["coverage"] + sign * ERRORS * table["mcse"] for sign in (-1, 1))
    holds, fails = (low >= LEAST) & (high <= most), (high < LEAST) | (low > most)
    return table.assign(holds=holds, verdict=np.select([holds, fails], [HOLDS, FAILS], OPEN))
