"""One model written in two ways gives the same answer in everything that follows the fit."""

from functools import cache, reduce
from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
from analyses import ANALYSES, has_meaning, result
from kinds import (
    DATA,
    KINDS,
    MAIN,
    PROPORTION,
    RATE,
    SCHOOL,
    SLOPE,
    THREE,
    Case,
    Kind,
    contextual,
    glmm,
    lmm,
    plain_case,
    pooled,
)
from numpy.testing import assert_allclose
from scipy import special

import nestwise as nw


def rewritten(case, data=None, old="", new=""):
    return Case(case.kind, case.data if data is None else data, case.terms.replace(old, new))


def shuffled(case):
    return rewritten(case, case.data.sample(frac=1, random_state=1))


def reindexed(case):
    return rewritten(case, case.data.set_axis([f"row {k}" for k in range(len(case.data), 0, -1)]))


def with_holes(case):
    """Put incomplete rows among the others, in groups old and new."""
    holes = case.data.iloc[::25].assign(z=np.nan, id=-1)
    holes = holes.set_axis([f"hole {k}" for k in range(len(holes))])
    return rewritten(case, pd.concat([holes[:5], case.data[:100], holes[5:], case.data[100:]]))


def as_codes(case):
    columns = ["region", "school", "room", "rater", "f"]
    codes = {name: pd.factorize(case.data[name], sort=True)[0] * 2 + 10 for name in columns}
    return rewritten(case, case.data.assign(**codes), " + f", " + C(f)")


def as_column(case):
    return rewritten(case, case.data.assign(v2=case.data["v"] ** 2), "I(v**2)", "v2")


def swapped(case):
    return rewritten(case, old="x * z", new="z * x")


def other_base(case):
    return rewritten(case, case.data.assign(f=pd.Categorical(case.data["f"], ["c", "a", "b"])))


def other_scale(case):
    data = case.data.assign(x=case.data["x"] * 64, z=case.data["z"] / 100)
    data.attrs = {"x": 64, "z": 1 / 100}
    return rewritten(case, data)


def all_of(*changes):
    return lambda case: reduce(lambda done, change: change(done), changes, case)


# A way of writing, and what it may change: see `Analysis.depends`. Every kind of fit takes the last two.
WAYS = {
    "row order": (shuffled, "seed"),
    "index": (reindexed, ""),
    "holes": (with_holes, ""),
    "codes for labels": (as_codes, ""),
    "a column for a computed term": (as_column, ""),
    "z:x for x:z": (swapped, "seed"),
    "base category": (other_base, "coding"),
    "scale": (other_scale, "coding"),
    "all that keeps the coefficients": (
        all_of(shuffled, reindexed, with_holes, as_codes, as_column, swapped),
        "seed",
    ),
    "all that changes them": (all_of(other_base, other_scale), "coding"),
}
TOGETHER = list(WAYS)[-2:]
THOROUGH = ["lmm", "logistic"]  # these take each way by itself, and the slow analyses too


def assert_same(one, other, differs, slow, tolerance=2e-4):
    """Compare all analyses, but those that `differs` names, or names a dependence of.

    The tolerance is that of two searches for one maximum, and of the numerical derivatives after them.
    """
    found = []
    for name, analysis in ANALYSES.items():
        if name in differs or set(differs) & set(analysis.depends.split()) or (analysis.slow and not slow):
            continue
        if has_meaning(one.kind, name) and has_meaning(other.kind, name):
            ours, theirs = result(one, name), result(other, name)
            try:
                assert_allclose(theirs, ours, rtol=tolerance, atol=tolerance / 10)
            except AssertionError as error:
                found.append(f"{name}: {error}")
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("kind", "way"),
    [
        (kind, way)
        for kind in KINDS
        for way in WAYS
        if (way in TOGETHER or kind in THOROUGH) and KINDS[kind].has("single")
    ],
)
def test_a_way_of_writing_changes_nothing(kind, way):
    change, differs = WAYS[way]
    case = plain_case(kind)
    assert_same(case, change(case), differs.split(), slow=kind in THOROUGH and way in TOGETHER)


def one_row_a_trial(data):
    rows = data.loc[data.index.repeat(data["trials"])]
    return rows.assign(event=1 * (rows.groupby(level=0).cumcount() < rows["hits"])).reset_index(drop=True)


def copies(data):
    return data.loc[data.index.repeat(data["weight"])].reset_index(drop=True)


def copied_schools(data):
    rows = data.loc[data.index.repeat(data["school_weight"])]
    number = rows.groupby(level=0).cumcount()
    return rows.assign(school=rows["school"] + number.map(lambda k: "'" * k)).reset_index(drop=True)


ROBUST, JACKKNIFE = {"cov_type": "robust"}, {"cluster": "school", "cov_type": "jackknife"}
AS_COUNTS = {"weights": "weight", "scale_weights": False} | ROBUST
# A sample variance is over n - 1, and weights do not say what n is. The tests of R squared are below.
# A group's own mean is as uncertain as its effective size makes it, which copies overstate.
OTHER_ROWS = ["rows", "r2", "summary", "influence", "group_predictions"]
OTHER_TERMS = [
    "tidy",
    "parameters",
    "code",
    "table",
    "odds_ratios",
    "rate_ratios",
    "simulate and refit",
    "influence",
    "check",
]
ABSORBED = [*OTHER_TERMS, "predict without effects"]

# Two calls that are one model, the second on other data, and what differs between them by its definition.
# fmt: off
PAIRS = {
    "cbind and one row a trial": (glmm(PROPORTION, SLOPE, cov_type="model"), glmm("event", SLOPE, cov_type="model"), one_row_a_trial, "logit", ["rows"]),
    "pooled cbind and one row a trial": (pooled(PROPORTION, "binomial", **JACKKNIFE), pooled("event", "binomial", **JACKKNIFE), one_row_a_trial, "logit -effects -variances", ["rows"]),
    "absorbed and dummies": (pooled("y", absorb="rater"), pooled("y", more=" + C(rater)"), None, "linear -effects", ABSORBED),
    "absorbed and dummies, weighted": (pooled("y", absorb="rater", weights="weight"), pooled("y", more=" + C(rater)", weights="weight"), None, "linear -effects -likelihood", ABSORBED),
    "absorbed and dummies, clustered": (pooled("y", absorb="rater", cluster="school"), pooled("y", more=" + C(rater)", cluster="school"), None, "linear -effects", ABSORBED),
    "absorbed and dummies, logistic, weighted": (pooled("event", "binomial", absorb="rater", weights="weight"), pooled("event", "binomial", " + C(rater)", weights="weight"), None, "logit -effects -variances -likelihood", ABSORBED),
    "absorbed and dummies, Poisson": (pooled("count", "poisson", RATE, absorb="rater", cov_type="model"), pooled("count", "poisson", RATE + " + C(rater)", cov_type="model"), None, "log -effects -variances", ABSORBED),
    "weights and copies": (lmm(SLOPE, **AS_COUNTS), lmm(SLOPE, reml=False, **ROBUST), copies, "linear -likelihood", OTHER_ROWS),
    "weights and copies, logistic": (glmm("event", SLOPE, **AS_COUNTS), glmm("event", SLOPE, **ROBUST), copies, "logit -likelihood", OTHER_ROWS),
    "weights and copies, counts": (glmm("count", SCHOOL, "negbin", **AS_COUNTS), glmm("count", SCHOOL, "negbin", **ROBUST), copies, "log -likelihood", OTHER_ROWS),
    "weights and copies, manifest": (contextual("manifest", **AS_COUNTS), contextual("manifest", **ROBUST), copies, "linear split -likelihood", OTHER_ROWS),
    "weights and copies, latent": (contextual("latent", **AS_COUNTS), contextual("latent", **ROBUST), copies, "linear split -likelihood", OTHER_ROWS),
}
# fmt: on


@cache
def pair(name):
    first, second, change, traits, _ = PAIRS[name]
    terms = MAIN if "latent" in name else Kind.terms
    return Case(Kind(first, traits), DATA, terms), Case(
        Kind(second, traits), change(DATA) if change else DATA, terms
    )


@pytest.mark.parametrize("name", PAIRS)
def test_two_calls_of_one_model_agree(name):
    assert_same(*pair(name), PAIRS[name][-1], slow=False)


@pytest.mark.parametrize("name", [name for name in PAIRS if "copies" in name])
def test_weights_and_copies_explain_the_same_shares(name):
    weighted, copied = pair(name)
    assert_allclose(weighted.fit.r2, copied.fit.r2, rtol=1 / len(DATA))  # n / (n - 1) counts other rows


@pytest.mark.parametrize("name", ["weights and copies", "weights and copies, logistic"])
def test_weights_and_copies_have_the_same_diagnostics(name):
    weighted, copied = (nw.plot.diagnostics(case.fit).axes for case in pair(name))
    if "logistic" in name:  # more rows get more bins, but over all bins the residuals are the same
        for case, axes in zip(pair(name), (weighted, copied), strict=True):
            bins = axes[0].collections[1].get_offsets()
            assert bins[:, 0].mean() == pytest.approx(
                pair(name)[1].fit.predict(effects=False).mean(), abs=0.01
            ), case
        return
    curves = [
        next(line for line in axes[0].lines if line.get_gid() == "lowess") for axes in (weighted, copied)
    ]
    x, y = curves[1].get_data()
    assert_allclose(np.interp(x, *curves[0].get_data()), y, atol=0.02)  # of residuals with an SD of 1
    # A point that weighs w stands in the middle of its w copies.
    ours, theirs = (np.asarray(axes[1].collections[0].get_offsets()) for axes in (weighted, copied))
    middles = pd.Series(special.ndtr(theirs[:, 0])).groupby(theirs[:, 1].round(9)).mean()
    assert_allclose(ours[:, 1], middles.index, atol=1e-4)
    assert_allclose(special.ndtr(ours[:, 0]), middles, atol=1e-9)


def test_a_group_weight_is_a_copy_of_the_group():
    """Copies are more clusters, so only the estimates are the same."""
    weighted = nw.lmm(f"y ~ x * z + {SLOPE}", DATA, group_weights={"school": "school_weight"})
    copied = nw.lmm(f"y ~ x * z + {SLOPE}", copied_schools(DATA), reml=False)
    for ask in (lambda fit: fit.params, lambda fit: fit.icc, lambda fit: fit.slopes("x")["estimate"]):
        assert_allclose(ask(weighted), ask(copied), rtol=1e-5)
    assert_allclose(weighted.r2, copied.r2, rtol=1 / len(DATA))


@pytest.mark.parametrize(
    ("random", "cov_type", "weights"),
    [
        *product([SCHOOL, SLOPE], ["model", "jackknife", "cr2"], [None]),
        *product([SLOPE], ["robust", "jackknife", "cr2"], ["weight"]),
        *product(["(1 | school/room)"], ["model", "cr2"], [None]),
    ],
)
def test_a_manifest_fit_is_lmm_on_split_columns(random, cov_type, weights):
    """In `lmm`, x is the part within the innermost groups. The groups keep their means in both."""
    groups, options = THREE if "room" in random else ["school"], {"cov_type": cov_type, "weights": weights}
    w = DATA["weight"] if weights else DATA["weight"] ** 0
    means = [
        (w * DATA["x"]).groupby(DATA[g]).transform("sum") / w.groupby(DATA[g]).transform("sum")
        for g in groups
    ]
    bounds = [np.average(DATA["x"], weights=w), *means, DATA["x"]]
    parts = [lower - higher for higher, lower in pairwise(bounds)][::-1]
    names = ["x", *(f"of_{level}" for level in reversed(groups))]

    traits = "linear -likelihood" if weights else "linear"
    manifest = Kind(contextual("manifest", groups, f" + {random}", **options), traits)
    mixed = Kind(lmm(" + ".join([*names[1:], random]), reml=False, **options), traits)
    ours, theirs = (
        Case(manifest, DATA, MAIN),
        Case(mixed, DATA.assign(**dict(zip(names, parts, strict=True))), MAIN),
    )
    assert_same(ours, theirs, ["summary", "check", "simulate and refit"], slow=False)
