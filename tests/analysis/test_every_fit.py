"""Each analysis works on every kind of fit, or says why it cannot."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw

DATA = pd.read_csv(Path(__file__).parents[1] / "oracles" / "contextual.csv").query("school <= 14")
RNG = np.random.default_rng(0)
DATA = DATA.sample(frac=1, random_state=3).assign(
    w=RNG.uniform(0.5, 2, len(DATA)), rater=RNG.integers(0, 8, len(DATA))
)
DATA["y"] += RNG.normal(0, 0.6, 8)[DATA["rater"]]
DATA["rating"] = pd.qcut(DATA["y"], 3, labels=False)
DATA["event"], DATA["count"] = 1 * (DATA["rating"] == 2), RNG.poisson(np.exp(DATA["y"] / 3))
DATA["holed"] = DATA["x"].where(RNG.random(len(DATA)) > 0.2)
MODEL, NO_TEST, CROSSED = {"cov_type": "model"}, {"compare"}, {"influence"}


def contextual(terms, covariate, data=DATA, **options):
    return nw.contextual(f"y ~ {terms}", data, "school", covariate=covariate, split="x", **options)


# Each call takes the fixed terms. Beside it stands what its fit must refuse.
FITS = {
    "lmm": (lambda t: nw.lmm(f"y ~ {t} + (1 | school/room)", DATA, cov_type="cr2"), ()),
    "weighted": (lambda t: nw.lmm(f"y ~ {t} + (1 | school)", DATA, weights="w"), NO_TEST),
    "crossed": (lambda t: nw.lmm(f"y ~ {t} + (1 | school) + (1 | rater)", DATA), CROSSED),
    "logistic": (lambda t: nw.glmm(f"event ~ {t} + (1 | school)", DATA), ()),
    "crossed logistic": (lambda t: nw.glmm(f"event ~ {t} + (1 | school) + (1 | rater)", DATA), CROSSED),
    "negbin": (
        lambda t: nw.glmm(f"count ~ {t} + offset(log(w)) + (1 | school)", DATA, "negbin", 3, **MODEL),
        (),
    ),
    "ordinal": (
        lambda t: nw.glmm(f"rating ~ {t} + (1 | school)", DATA, "ordinal", 3, link="probit", **MODEL),
        (),
    ),
    "latent": (lambda t: contextual(t, "latent"), ()),
    "sampled": (lambda t: contextual(t, "latent", population_sizes={"school": 100}, **MODEL), ()),
    "manifest": (lambda t: contextual(t, "manifest", weights="w"), NO_TEST),
    "fiml": (lambda t: contextual(t, "latent", DATA.assign(x=DATA["holed"]), missing="fiml"), ()),
    "pooled": (lambda t: nw.pooled(f"y ~ {t}", DATA), {"caterpillar"}),
    "pooled ordinal": (lambda t: nw.pooled(f"rating ~ {t}", DATA, "ordinal"), {"caterpillar"}),
    "edv": (lambda t: nw.edv(f"y ~ {t}", DATA.assign(se=DATA["w"] / 3)), {"compare", "caterpillar"}),
    "nested edv": (
        lambda t: nw.edv(f"y ~ {t} + (1 | school)", DATA.assign(se=DATA["w"] / 3)),
        {"compare"},
    ),
    "contextual slopes": (lambda t: contextual(f"{t} + (1 + x | school)", "manifest", **MODEL), ()),
    "combined": (
        lambda t: nw.combine(
            nw.lmm(f"{y} ~ {t} + (1 | school)", DATA.assign(y2=DATA["y"] + DATA["w"])) for y in ("y", "y2")
        ),
        NO_TEST,
    ),
}


@pytest.mark.filterwarnings("ignore::nestwise.errors.BoundaryWarning")
@pytest.mark.parametrize("name", FITS)
def test_it_works_or_is_refused(name):
    call, refused = FITS[name]
    fit = call("x + v")
    row = fit.tidy().loc["v"]
    assert_allclose(fit.contrast("v").iloc[0], row)
    assert fit.test_terms().loc["v", "p_value"] == pytest.approx(row["p_value"])
    joint = fit.test("x, v")
    assert joint["df"] == 2 + ("x[L2]" in fit.params) and 0 < joint["p_value"] < 1

    ends, slope = fit.margins(at={"v": [0.499, 0.501]}), fit.slopes("v", at={"v": 0.5}).iloc[0]
    assert slope["estimate"] == pytest.approx(ends["estimate"].diff().iloc[1] / 0.002, rel=1e-4)
    assert slope["statistic"] == pytest.approx(row["statistic"], rel=0.35)
    for data in (None, DATA.dropna().head(5)):
        predicted = fit.predict_interval(data)
        assert_allclose(predicted["estimate"], fit.predict(data, effects=False))
        assert predicted.eval("lower < estimate < upper").all()
    assert fit.r2.iloc[2:].sum() == pytest.approx(1) and 0 < fit.r2["marginal"] <= fit.r2["conditional"] < 1
    if hasattr(fit, "varcomp"):
        found = fit.variance_intervals()
        assert list(found.index[: len(fit.varcomp)]) == list(fit.varcomp.index)
        assert_allclose(found["estimate"].filter(like="icc("), fit.icc)
        assert found.eval("lower <= estimate < upper").all()
    twice = nw.combine(fit.imputations or [fit, fit])
    assert_allclose(twice.margins()[["estimate", "se"]], fit.margins()[["estimate", "se"]])
    assert "combined over 2" in str(twice)
    if name in ("ordinal", "fiml", "edv", "combined"):
        assert len(nw.plot.diagnostics(fit).axes) == 2 * hasattr(fit, "icc") + 2 - (name == "ordinal")

    checks = {
        "compare": lambda: nw.compare(call("x"), fit)["df"].iloc[1] == 1 + (fit.estimate.kind == "joint"),
        "influence": lambda: fit.influence()["rows"].sum() == fit.nobs,
        "caterpillar": lambda: len(nw.plot.caterpillar(fit, "school").axes[0].get_yticks()) == 14,
    }
    for what, check in checks.items():
        if what in refused:
            with pytest.raises(nw.DataError, match=r"likelihood|no clusters|no random effects"):
                check()
        else:
            assert check(), what


def test_influence_is_that_of_refits():
    def call(rows):
        return nw.lmm("y ~ x + w2 + (1 | school/room)", rows)

    fit = call(DATA)
    change, found = fit.params - call(DATA[DATA["school"] != 5]).params, fit.influence().loc[5]
    assert_allclose(found.filter(like="dfbetas"), change / fit.bse, rtol=1e-4)
    assert found["cooks_d"] == pytest.approx(change @ np.linalg.solve(fit.cov, change) / 3, rel=1e-4)
    alone = nw.lmm("y ~ x + I(school == 5) + (1 | school)", DATA).influence()["cooks_d"]
    assert list(alone.index[alone.isna()]) == [5]


def test_conditional_errors_are_those_of_the_linear_kernel():
    fit = nw.lmm("y ~ x + (1 + x | school) + (1 | school:room)", DATA)
    found = fit.estimate.model.conditional_errors(fit.estimate.values, np.full(fit.nobs, 1 / fit.sigma2))
    for ours, theirs in zip(found, fit.random_effects_se.values(), strict=True):
        assert_allclose(ours, theirs, rtol=1e-6)
