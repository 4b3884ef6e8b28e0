"""Nested models of each family against lme4, ordinal and glmm."""

import warnings
from collections.abc import Callable
from functools import partial

import glmm
import numpy as np
import pandas as pd

import nestwise as nw
from benchmarks.timing import Comparison, cpu_time, in_r, in_turns
from nestwise.studies.sparse.design import PAPER, sparse_study

_SLOPE = "y ~ x * z + (1 + x | g)"
_CHILDREN = "immun ~ kid2p + momEd + momWork + (1 | mom)"
_GLMER = """
suppressMessages(library(lme4))
fit <- function(part) suppressMessages(glmer({formula}, part, binomial, nAGQ = {points},
  control = glmerControl(optimizer = "bobyqa")))
parts <- split(data, data$sample)
result <- list(
  time = cpu_time(function() lapply(parts, function(part) vcov(fit(part)))) / length(parts),
  llf = I(unname(sapply(parts, function(part) as.numeric(logLik(fit(part))))))
)
"""
_POINTS = 7
_IN_R = """
suppressMessages({{ library(lme4); library(ordinal) }})
data$g <- factor(data$g)
fit <- function() suppressWarnings(suppressMessages({call}))
result <- list(time = cpu_time(function() vcov(fit()), warm = FALSE))
"""
_BOBYQA = "control = glmerControl(optimizer = 'bobyqa')"


def family(work: str, formula: str, data: pd.DataFrame, name: str, link: str) -> list[Comparison]:
    """Time one family with the same points and the same model-based errors as its peers."""
    ours = partial(nw.glmm, formula, data, name, _POINTS, "model", link=link)
    peer, call = {
        "ordinal": ("clmm", f"clmm(ordered(y) ~{formula.partition('~')[2]}, data, nAGQ = {_POINTS})"),
        "negbin": ("glmer.nb", f"glmer.nb({formula}, data, nAGQ = {_POINTS}, {_BOBYQA})"),
    }.get(name, ("glmer", f"glmer({formula}, data, {name}('{link}'), nAGQ = {_POINTS}, {_BOBYQA})"))
    default = cpu_time(partial(nw.glmm, formula, data, name, link=link))
    note = f"With our default points and errors: {1e3 * default:.0f} ms."
    peers: list[tuple[str, Callable[[], float], float, float | None]] = []
    if "(1 | g)" in formula:  # R has no quadrature for a slope
        peers.append((peer, lambda: in_r(_IN_R.format(call=call), data)["time"], 20, None))
    if name != "ordinal":
        labelled, theirs = data.astype({"g": str}), name.replace("negbin", "negativebinomial")
        fit = partial(glmm.fit, labelled, formula, theirs, link=link, nagq=_POINTS, anova_test="Wald")
        peers.append(("glmm", partial(cpu_time, fit), 1, ours().llf - fit().loglik))
    time, *times = in_turns(partial(cpu_time, ours), *(timer for _, timer, _, _ in peers), rounds=3)
    return [
        Comparison(f"nw.glmm, {work}", f"{label} ({_POINTS} points)", time, their_time, target, gap, note)
        for (label, _, target, gap), their_time in zip(peers, times, strict=True)
    ]


def families() -> list[Comparison]:
    """Time each family on 200 synthetic groups of five, and two of them on real data."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(200), 5)
    data = pd.DataFrame({"g": g, "x": rng.normal(size=1000), "z": rng.normal(size=200)[g]})
    eta = (
        0.3 * data["x"]
        + 0.2 * data["z"]
        + rng.normal(0, 0.6, 200)[g]
        + data["x"] * rng.normal(0, 0.4, 200)[g]
    )
    events, mean = rng.binomial(10, 1 / (1 + np.exp(-eta))), np.exp(eta + 0.5)
    shares = data.assign(y=events, others=10 - events)
    binary = data.assign(y=(rng.normal(eta) > 0).astype(int))
    counts, spread = (data.assign(y=rng.poisson(mean * each)) for each in (1, rng.gamma(2, 0.5, 1000)))
    counties = nw.datasets.load("mmmec").rename(columns={"region": "g"})
    soups = nw.datasets.load("soup").rename(columns={"RESP": "g", "SURENESS": "y"})
    right, rate = "x * z + (1 | g)", "deaths ~ uvb + offset(log(expected)) + (1 | g)"
    cases = [
        ("binomial counts, 200 x 5", f"cbind(y, others) ~ {right}", shares, "binomial", "logit"),
        ("probit, 200 x 5", f"y ~ {right}", binary, "binomial", "probit"),
        ("cloglog, 200 x 5", f"y ~ {right}", binary, "binomial", "cloglog"),
        ("Poisson, 200 x 5", f"y ~ {right}", counts, "poisson", "log"),
        ("Poisson with a random slope, 200 x 5", _SLOPE, counts, "poisson", "log"),
        ("negative binomial, 200 x 5", f"y ~ {right}", spread, "negbin", "log"),
        ("Poisson on Mmmec, 354 rows", rate, counties, "poisson", "log"),
        ("ordinal on soup, 1,847 rows", "y ~ PROD + DAY + (1 | g)", soups, "ordinal", "logit"),
    ]
    return [row for case in cases for row in family(*case)]


def run() -> list[Comparison]:
    """Return all rows."""
    return logistic() + families()


def logistic() -> list[Comparison]:
    """Time fits with standard errors, on the same samples as lme4."""
    condition = {"outcome": "binary", "design": "covariance", "group_size": 5}
    samples = PAPER.draw(condition, np.random.default_rng(0), 10)
    frames = [PAPER.to_frame(condition, samples, i).assign(sample=i) for i in range(len(samples.y))]
    lme4 = in_r(_GLMER.format(formula=_SLOPE, points=1), pd.concat(frames))
    method = sparse_study().methods["multilevel"]
    with warnings.catch_warnings(action="ignore", category=nw.BoundaryWarning):
        gap = min(nw.glmm(_SLOPE, f, n_quad=1).llf - llf for f, llf in zip(frames, lme4["llf"], strict=True))
        from_formula = cpu_time(lambda: [nw.glmm(_SLOPE, frame) for frame in frames]) / len(frames)
    in_study = cpu_time(lambda: method(condition, samples)) / len(frames)
    peer = "lme4 (Laplace, bobyqa)"
    note = "lme4 has no quadrature for a slope; the gap is our Laplace fit's, the lowest of ten samples."

    children = nw.datasets.load("guimmun")
    ours = nw.glmm(_CHILDREN, children)
    as_numbers = children.assign(immun=(children["immun"] == "Y").astype(int), sample=0)
    quadrature = in_r(_GLMER.format(formula=_CHILDREN, points=ours.n_quad), as_numbers)
    return [
        Comparison("Quadrature fit in a study, 200 x 5", peer, in_study, lme4["time"], 60, gap, note),
        Comparison("nw.glmm with a random slope, 200 x 5", peer, from_formula, lme4["time"], None, gap, note),
        Comparison(
            "nw.glmm on guImmun, children within mothers",
            f"lme4 ({ours.n_quad} points, bobyqa)",
            cpu_time(lambda: nw.glmm(_CHILDREN, children)),
            quadrature["time"],
            llf_gap=ours.llf - quadrature["llf"][0],
        ),
    ]
