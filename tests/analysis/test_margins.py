"""Slopes, margins and predictions. The tolerance against emmeans is that of lmerTest's derivatives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import nestwise as nw

SHOWN = ["estimate", "se", "df", "lower", "upper"]


def test_slopes_and_margins_match_emmeans(pupils, full, r):
    slopes = full.slopes("x", at={"z": [-1, 0, 1]})
    assert list(slopes) == list(full.tidy()) and slopes.index.name == "z"
    assert_allclose(slopes[SHOWN], r["slopes"], rtol=2e-5)
    assert_allclose(full.margins(at={"x": [0, 1], "z": [-1, 1]})[SHOWN], r["margins"], rtol=2e-5)
    curved = nw.lmm("y ~ x * kind + I(x**2) + z + (1 + x | school)", pupils, cov_type="model")
    assert_allclose(curved.slopes("x", at={"x": 1, "kind": list("abc")})[SHOWN], r["curved"], rtol=2e-5)


def test_a_categorical_slope_is_the_difference_from_the_base(pupils, full):
    assert_allclose(full.slopes("kind"), full.tidy().loc[["kind[T.b]", "kind[T.c]"]])
    assert full.slopes("kind", at={"z": [0, 1]}).index[1] == ("kind[T.b]", 1)
    fit = nw.pooled("event ~ high", pupils.assign(high=1 * (pupils["z"] > 0)), "binomial")
    shares = pupils.groupby(pupils["z"] > 0)["event"].agg(["mean", "size"])
    want = (
        shares["mean"].diff().iloc[1],
        np.sqrt((shares["mean"] * (1 - shares["mean"]) / shares["size"]).sum()),
    )
    assert_allclose(fit.slopes("high").loc["high", ["estimate", "se"]], want, rtol=1e-5)


def test_the_slope_of_a_log_stays_inside_its_domain(pupils):
    data = pupils.assign(size=np.exp(5 * pupils["v"]))
    fit = nw.pooled("y ~ log(size)", data)
    assert fit.slopes("size")["estimate"].iloc[0] == pytest.approx(
        fit.params.iloc[1] * (1 / data["size"]).mean(), 1e-4
    )


@pytest.mark.parametrize("family", ["binomial", "poisson", "ordinal"])
def test_with_a_link_they_match_direct_integration(pupils, family):
    rank = pupils["y"].rank(pct=True)
    data = pupils.assign(o=np.ceil(rank * (2 if family == "binomial" else 4)).astype(int) - 1)
    data["o"] = data["o"] ** 2 if family == "poisson" else data["o"]
    offset = " + offset(log(weight))" * (family == "poisson")
    fit = nw.glmm(f"o ~ x + z{offset} + (1 + x | school)", data, family=family, n_quad=5, cov_type="model")

    def direct(values, x):
        v = dict(zip(fit.estimate.names, values, strict=True))
        eta = v.get("Intercept", 0) + v["x"] * x + v["z"] * data["z"].to_numpy()
        sd = np.sqrt(values[-3] + 2 * values[-2] * x + values[-1] * x**2)
        mean = {
            "binomial": special.expit,
            "poisson": lambda eta: data["weight"].to_numpy() * np.exp(eta),
            "ordinal": lambda eta: sum(special.expit(eta - cut) for cut in values[2:5]),
        }[family]
        u = np.linspace(-10, 10, 201)
        return integrate.simpson(mean(eta + sd * u[:, None]).mean(axis=1) * stats.norm.pdf(u), x=u)

    x, values = data["x"].to_numpy(), fit.estimate.values
    for found, of in [
        (fit.margins(at={"x": 2.5}), lambda v: direct(v, 2.5)),
        (fit.slopes("x"), lambda v: (direct(v, x + 1e-4) - direct(v, x - 1e-4)) / 2e-4),
    ]:
        slope = np.array([of(values + h) - of(values - h) for h in 1e-4 * np.eye(len(values))]) / 2e-4
        want = of(values), np.sqrt(slope @ fit.uncertainty.cov @ slope)
        assert_allclose(found[["estimate", "se"]].iloc[0], want, rtol=2e-5)


@pytest.mark.parametrize(
    ("name", "formula", "x", "options"),
    [
        ("mmmec", "deaths ~ uvb + offset(log(expected)) + (1 | nation/region)", "uvb", {"family": "negbin"}),
        ("cbpp", "cbind(incidence, size - incidence) ~ period + (1 | herd)", "period", {}),
        ("soup", "I(SURENESS**2) ~ DAY + (1 | RESP)", "DAY", {"family": "ordinal", "link": "probit"}),
    ],
)
def test_rates_proportions_and_uneven_scores_match_direct_integration(name, formula, x, options):
    data = nw.datasets.load(name)
    fit = nw.glmm(formula, data, **options)
    names, u = pd.Index(fit.estimate.names), np.linspace(-10, 10, 101)
    trials = data["size"] if name == "cbpp" else np.ones(len(data), int)

    def direct(values, at):
        v = pd.Series(values, names)
        eta = v.get("Intercept", 0) + v[x] * at + np.sqrt(v[fit.varcomp.index].sum()) * u[:, None]
        if name == "soup":  # the square rises by 3, 5, ... at each cut point
            mean = 1 + sum((2 * c + 1) * special.ndtr(eta - v[f"cut{c}"]) for c in range(1, 6))
        else:
            mean = special.expit(eta) if name == "cbpp" else data["expected"].to_numpy() * np.exp(eta)
        return integrate.trapezoid(np.average(mean, axis=1, weights=trials) * stats.norm.pdf(u), x=u)

    seen, values = data[x].to_numpy(), fit.estimate.values
    for found, of in [
        (fit.margins(), lambda v: direct(v, seen)),
        (fit.slopes(x), lambda v: (direct(v, seen + 1e-4) - direct(v, seen - 1e-4)) / 2e-4),
    ]:
        slope = np.array([of(values + h) - of(values - h) for h in 1e-4 * np.eye(len(values))]) / 2e-4
        want = of(values), np.sqrt(slope @ fit.uncertainty.cov @ slope)
        assert_allclose(found[["estimate", "se"]].iloc[0], want, rtol=2e-5)

    # Nakagawa, Johnson and Schielzeth's (2017) residual variances, on the scale of the link.
    if name == "mmmec":
        residual = np.log(1 + 1 / data["deaths"].mean() + fit.dispersion["estimate"])
    else:
        residual = np.pi**2 / 3 if name == "cbpp" else 1.0
    parts = np.cumsum(
        [(fit.params[x] * data[x]).repeat(trials).var(), fit.varcomp["estimate"].sum(), residual]
    )
    assert_allclose(fit.r2[["marginal", "conditional"]], parts[:2] / parts[2], rtol=1e-6)


def test_the_johnson_neyman_bounds_solve_their_quadratic(pupils):
    fit = nw.pooled("y ~ x * v", pupils.assign(y=pupils["y"] + pupils["x"] * pupils["v"]))
    (b, c), cov = fit.params[["x", "x:v"]], fit.cov_params().loc[["x", "x:v"], ["x", "x:v"]].to_numpy()
    t2 = stats.t.ppf(0.975, fit.df.iloc[0]) ** 2
    roots = np.roots([c * c - t2 * cov[1, 1], 2 * (b * c - t2 * cov[0, 1]), b * b - t2 * cov[0, 0]])
    regions = fit.johnson_neyman("x", "v")
    assert regions["slope"].to_list() == ["negative", "unclear", "positive"]
    assert_allclose(regions["upper"][:2], np.sort(roots), atol=1e-5)


def test_prediction_intervals(pupils, full, logistic):
    from statsmodels.formula.api import ols

    new = pd.DataFrame({"x": [0.0, np.nan, 3.0], "z": 1.0, "kind": "a"}, index=list("pqr"))
    want = ols("y ~ x + z", pupils).fit().get_prediction(new.dropna()).summary_frame().to_numpy()
    fit = nw.pooled("y ~ x + z", pupils)
    assert_allclose(fit.predict_interval(new).dropna(), want[:, :4])
    assert_allclose(fit.predict_interval(new, kind="row").dropna()[["lower", "upper"]], want[:, 4:])
    mean, group, row = (
        full.predict_interval(new, kind=k).loc["r", "se"] ** 2 for k in ("mean", "group", "row")
    )
    assert_allclose([group - mean, row - group], [[1, 3] @ full.effects_cov @ [1, 3], full.sigma2])
    logits = logistic.contrast("Intercept + 3 * x + z")[["estimate", "lower", "upper"]]
    assert_allclose(logistic.predict_interval(new).loc[["r"], list(logits)], special.expit(logits))


def test_a_slip_is_named(pupils, full):
    for call, message in [
        (lambda: full.slopes("X"), "Did you mean 'x'"),
        (lambda: full.margins(at={"school": 1}), "not a predictor"),
        (lambda: full.margins(at={"kind": "d"}), "not fitted"),
        (lambda: full.margins(at={"x": ["high"]}), "must hold numbers"),
        (lambda: full.margins(at={"x": [np.nan]}), "none missing"),
        (lambda: full.slopes("x", at=[1, 2]), "maps predictors"),
        (lambda: nw.pooled("y ~ I(x > 2)", pupils).slopes("x"), "jumps"),
    ]:
        with pytest.raises(nw.DataError, match=message):
            call()
