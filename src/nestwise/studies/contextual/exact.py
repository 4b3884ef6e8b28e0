"""The manifest model's mean and biases at levels 2 and 3, in closed form.

With equal sizes a manifest slope is a least-squares slope inside one stratum, on df = n3 (n2 - 1) or n3 - 1
independent normal pairs. So it is the stratum's own slope, plus a multiple of Student's t on that df.
"""

import itertools

import numpy as np
import pandas as pd
from scipy import stats

from nestwise.studies.contextual.design import SIZES, Design


def manifest_results(design: Design) -> pd.DataFrame:
    """Return the rows of an annotated results table. They have no Monte Carlo error."""
    table = _strata(design)
    df = np.where(table["level"] == 2, table["n3"] * (table["n2"] - 1), table["n3"] - 1)
    bias, scale = table["limit"] - table["slope"], np.sqrt(table["spread"] / df)
    t = bias / scale
    # E|bias + scale T|, for Student's T.
    absolute = bias * (2 * stats.t.cdf(t, df) - 1) + 2 * scale * (df + t**2) / (df - 1) * stats.t.pdf(t, df)
    measures = {
        "mean": table["limit"],
        "relative_bias": bias / table["slope"],
        "absolute_relative_bias": absolute / table["slope"].abs(),
    }
    keys = table.drop(columns=["limit", "spread"]).assign(method="manifest", mcse=0.0)
    return pd.concat([keys.assign(measure=m, value=v) for m, v in measures.items()], ignore_index=True)


def rescaled(results: pd.DataFrame, design: Design, other: Design) -> pd.DataFrame:
    """Return the manifest ``mean`` and ``mean_se`` that the random numbers of `results` give in `other`.

    That has the effect sets of `design` by name, with other slopes and residual variances. They only shift
    and stretch each estimate, so nothing has to be drawn.
    """
    keys = ["effects", *SIZES, "term"]
    rows = results[results["measure"].isin(["mean", "mean_se"])].drop(columns="slope")
    rows = rows[rows["method"] == "manifest"]
    old, new = (_strata(own)[[*keys, "slope", "limit", "spread"]] for own in (design, other))
    rows = rows.merge(old.merge(new, on=keys, suffixes=("_old", "")))
    stretch = np.sqrt(rows["spread"] / rows["spread_old"])
    mean = rows["limit"] + stretch * (rows["value"] - rows["limit_old"])
    value = mean.where(rows["measure"] == "mean", stretch * rows["value"])
    return rows.assign(value=value, mcse=stretch * rows["mcse"])[results.columns]


def _strata(design: Design) -> pd.DataFrame:
    """Return each stratum's slope, as ``limit``, and its residual variance over that of x, as ``spread``."""
    rows = []
    for (name, population), n2, n1 in itertools.product(design.populations().items(), design.n2, design.n1):
        for level, ((xx, xy), (_, yy)) in zip((2, 3), population.strata(n2, n1)[1:], strict=True):
            limit = xy / xx
            rows += [(name, n3, n2, n1, f"x[L{level}]", limit, yy / xx - limit**2) for n3 in design.n3]
    return design.annotate(pd.DataFrame(rows, columns=["effects", *SIZES, "term", "limit", "spread"]))
