"""The paper's numbers and claims beside ours.

Its example rests on data that are not available, so none of those numbers can be judged. Its advice on
methods can, by the simulation.
"""

import math
from collections.abc import Callable, Collection
from functools import partial

import pandas as pd

from nestwise.models.edv_fit import EdvFit
from nestwise.resources import resource
from nestwise.studies.causes import UNKNOWN, Cause
from nestwise.studies.cells import cell, contrast
from nestwise.studies.rule import DIFFERS, INCONCLUSIVE, POINTS, Judgement, bounded, signed, unchecked
from nestwise.studies.scorecard import Claim, Scorecard
from nestwise.studies.twostep.evidence import Comparison, Evidence
from nestwise.studies.twostep.example import APPROACHES, Approaches, Outlier, macro_terms
from nestwise.studies.twostep.features import UNAVAILABLE, features
from nestwise.studies.twostep.readings import reruns
from nestwise.studies.twostep.study import REPS

_COLUMNS = {"estimate": "Coefficient", "se": "Standard error", "statistic": "t"}
_CAUSES = {
    "efficient": Cause(
        "A correct model may mean one without needless correlations",
        "Our mixed model estimates correlations between its random slopes, as the paper's example does, "
        "though here they are zero. That costs precision with few countries, and the paper's “specified "
        "correctly” may mean a model without them.",
        "no correlations",
    )
}


def table_one(dtype: type = float) -> pd.DataFrame:
    """Return the paper's Table 1 by approach; with ``dtype=str``, as it is printed."""
    table = pd.read_csv(resource("data/published/twostep-table1.csv"), index_col="approach", dtype=str)
    return table[list(_COLUMNS)].astype(dtype)


def beside_paper(ours: pd.DataFrame) -> pd.DataFrame:
    """Return one macro term's rows of `four_approaches` beside Table 1, as text."""
    numbers = pd.DataFrame({"Coefficient": ours["estimate"], "SE": ours["se"]})
    text = numbers.map("{:.7f}".format, na_action="ignore")
    text["t"] = ours["statistic"].map("{:.3f}".format, na_action="ignore")
    paper = table_one(str).set_axis(["Paper: coefficient", "Paper: SE", "Paper: t"], axis=1)
    return text.join(paper).rename_axis("Approach")


def with_paper(table: pd.DataFrame) -> pd.DataFrame:
    """Add Table 1 to the rows of `four_approaches`, as the columns ``published_estimate`` and so on."""
    return table.join(table_one().add_prefix("published_"), on="approach")


def scorecard(
    second: EdvFit,
    approaches: Approaches,
    outlier: Outlier,
    main: Evidence,
    correlated: Evidence,
    readings: Collection[str] = (),
) -> Scorecard:
    """Return the paper's rows. The first three arguments are analyses of the synthetic survey.

    The `readings` are run on the claims that differ or are inconclusive.
    """
    ours = approaches.table.loc[macro_terms(second)[0]]
    claims = []
    for approach, row in table_one(str).iterrows():
        for column, name in _COLUMNS.items():
            found = unchecked(f"{ours.loc[approach, column]:.4g}", UNAVAILABLE)
            text, test = f"{name}, {approach}", _always(found)
            claims.append(Claim((approach, column), "Table 1", text, row[column], test, is_entry=True))
    tests = {key: _always(found) for key, found in features(second, approaches, outlier).items()}
    tests |= {**ADVICE, "efficient_correlated": _always(_efficient(correlated))}
    table = pd.read_csv(resource("data/published/twostep-claims.csv"), dtype=str, keep_default_na=False)
    for key, exhibit, text, printed, shown_in in table.itertuples(index=False):
        claims.append(Claim(key, exhibit, text, printed, tests[key], shown_in, _CAUSES.get(key, UNKNOWN)))

    verdicts = {key: test(main).verdict for key, test in ADVICE.items()}
    differing = [key for key in ADVICE if verdicts[key] == DIFFERS]
    unsure = [key for key in ADVICE if verdicts[key] == INCONCLUSIVE]
    others = reruns(main.simulation, readings, differing, unsure)
    return Scorecard("twostep", main.simulation.reps >= REPS, claims, main, others, (DIFFERS, INCONCLUSIVE))


def _always(found: Judgement) -> Callable[[Evidence], Judgement]:
    return lambda _: found


def _cells(*found: Comparison) -> pd.DataFrame:
    return pd.concat([cell(*one) for one in found], ignore_index=True)


def _efficient(run: Evidence) -> Judgement:
    ratio = _cells(run.rmse_ratio("random effects", "fgls1", tails="normal"))
    return bounded(ratio, -math.inf, 1, "an RMSE ratio of {} with normal slopes against fgls1", percent=False)


def _better(run: Evidence) -> Judgement:
    pairs = (run.rmse_ratio(one, other) for one in ("random effects", "fgls1") for other in APPROACHES[:2])
    return bounded(_cells(*pairs), -math.inf, 1, "an RMSE ratio of {}, by pair of methods", percent=False)


def _downward(run: Evidence) -> Judgement:
    few = run.table["countries"].min()
    biases = _cells(*(run.average("se_bias", method, countries=few) for method in APPROACHES[:3]))
    return signed(biases, -1, f"a bias of {{}} with {few} countries, by method")


def _against_fgls(method: str, end: str, low: float, high: float, run: Evidence) -> Judgement:
    share = run.table["sampling_share"].agg(end)
    ratio = _cells(run.average("relative_rmse", method, sampling_share=share))
    what = f"an RMSE ratio of {{}} at a sampling share of {share:g} against fgls1"
    return bounded(ratio, low, high, what, percent=False)


def _inconsistent(method: str, end: str, run: Evidence) -> Judgement:
    share, many = run.table["sampling_share"].agg(end), run.table["countries"].max()
    bias = _cells(run.average("se_bias", method, sampling_share=share, countries=many, tails="normal"))
    return signed(
        bias, -1, f"a bias of {{}} with {many} countries, normal slopes and a sampling share of {share:g}"
    )


def _heavy(run: Evidence) -> Judgement:
    normal, heavy = (
        _cells(run.average("se_bias", "random effects", tails=t)) for t in run.table["tails"].unique()
    )
    return signed(contrast(heavy, normal, []), -1, "a change in bias of {} from normal to heavy tails")


ADVICE: dict[str, Callable[[Evidence], Judgement]] = {
    "efficient": _efficient,
    "better": _better,
    "downward": _downward,
    "ols_small": partial(_against_fgls, "ols", "min", -math.inf, 1 + POINTS),
    "ols_inefficient": partial(_against_fgls, "ols", "max", 1, math.inf),
    "ols_errors": partial(_inconsistent, "ols", "max"),
    "wls_inefficient": partial(_against_fgls, "wls", "min", 1, math.inf),
    "wls_errors": partial(_inconsistent, "wls", "min"),
    "heavy": _heavy,
}
