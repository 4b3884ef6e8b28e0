"""Every kind of fit. A new model, or a new combination of options, joins all conformance tests by a line here.

A kind's traits say which analyses have a meaning for it. Any other must be refused with a reason.

    effects      It has random effects.            linear, logit, log    Its link.
    likelihood   It has one that can be compared.  ordinal               Its outcome has ordered categories.
    clusters     Some clusters are independent.    split                 It splits x by level.
    variances    It estimates a variance.          second                It is a step two.
    single       It is not combined.               visits                Its residuals are correlated over time.
    items        A construct has items.            mediator              It has several equations.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property

import pandas as pd
from synthetic import imputed, pupils

import nestwise as nw

DATA = pupils()
MAIN = "x + z + f + I(v**2)"
MODERATED = "x * z + f + I(v**2)"
USUAL = {"effects", "likelihood", "clusters", "variances", "single"}


@dataclass(frozen=True)
class Kind:
    """A `call` of the fixed terms and the data. `traits` change `USUAL`, as in ``"logit -clusters"``."""

    call: Callable
    traits: str
    terms: str = MODERATED

    def has(self, trait):
        if "|" in trait:
            return any(map(self.has, trait.split("|")))
        return trait in self.traits.split() or (trait in USUAL and f"-{trait}" not in self.traits.split())


@dataclass(frozen=True, eq=False)
class Case:
    """A kind of fit on some data, with its terms written in some way."""

    kind: Kind
    data: pd.DataFrame
    terms: str
    results: dict = field(default_factory=dict)

    @cached_property
    def fit(self):
        return self.with_terms(self.terms)

    def with_terms(self, terms):
        with warnings.catch_warnings(action="ignore", category=nw.NestwiseWarning):
            return self.kind.call(terms, self.data)


def model(function, formula, *args, **options):
    return lambda terms, data: function(formula.format(terms), data, *args, **options)


def lmm(random, **options):
    return model(nw.lmm, "y ~ {} + " + random, **options)


def glmm(outcome, random, family="binomial", **options):
    return model(nw.glmm, outcome + " ~ {} + " + random, family, **options)


def pooled(outcome, family="gaussian", more="", **options):
    return model(nw.pooled, outcome + " ~ {}" + more, family, **options)


def contextual(covariate, groups="school", more="", outcome="y", **options):
    return model(nw.contextual, outcome + " ~ {}" + more, groups, covariate=covariate, split="x", **options)


def with_items(call):
    """Give x through three items only."""

    def measured(data):
        unit = data.attrs.get("x", 1.0)
        return data.assign(**{f"x{k}": data["x"] + unit * data[f"e{k}"] for k in (1, 2, 3)}).drop(columns="x")

    return lambda terms, data: call(terms, measured(data))


def of_rooms(call):
    """Give every member of a room the outcome, f and v of its last one."""

    def changed(data):
        last = data.sort_values("id").drop_duplicates("room", keep="last").set_index("room")
        return data.assign(
            **{name: data["room"].map(last[name]) for name in ("y", "f", "v", "v2") if name in data}
        )

    return lambda terms, data: call(terms, changed(data))


def fiml(*args, **options):
    call = contextual("latent", *args, missing="fiml", **options)
    return lambda terms, data: call(terms, data.assign(x=data["x"].mask(data["unseen"])))


def replicated(function, formula, *args, **options):
    """Give the data a jackknife of the regions as replicate weights."""

    def call(terms, data):
        left_in = 1 - pd.get_dummies(data["region"], "without")
        weights = left_in.mul(data["weight"] / (1 - 1 / left_in.shape[1]), axis=0)
        survey = nw.Survey(replicates=weights.columns, method="jk1")
        return function(
            formula.format(terms), data.assign(**weights), *args, weights="weight", survey=survey, **options
        )

    return call


def edv(more="", **options):
    return model(nw.edv, "y ~ {}" + more, **options)


def combined(call):
    return lambda terms, data: nw.combine(call(terms, each) for each in (data, imputed(data, 1)))


SCHOOL, SLOPE, CROSSED = "(1 | school)", "(1 + x | school)", "(1 | school) + (1 | rater)"
THREE, RATE = ["school", "room"], " + offset(log(exposure))"
ITEMS, MEDIATED = {"x": ["x1", "x2", "x3"]}, {"outcome": "m ~ x; y", "more": " + m"}
PROPORTION = "cbind(hits, trials - hits)"
AR1, STRATA = "ar1(visit | room)", nw.Survey(strata="stratum", psu="school")
FLAT = "-effects -variances"
SECOND = "linear second -likelihood"

# fmt: off
KINDS = {
    "lmm": Kind(lmm(SLOPE), "linear"),
    "lmm, three levels": Kind(lmm("(1 | school/room)"), "linear"),
    "lmm, model's errors": Kind(lmm(SLOPE, cov_type="model"), "linear"),
    "lmm, four levels": Kind(lmm("(1 | region/school/room)", reml=False), "linear"),
    "lmm, crossed": Kind(lmm(CROSSED), "linear -clusters"),
    "lmm, weighted": Kind(lmm("(1 + x || school)", weights="weight"), "linear -likelihood"),
    "lmm, weighted, CR2": Kind(lmm("(1 | school/room)", weights="weight", cov_type="cr2"), "linear -likelihood"),
    "lmm, four levels, weighted": Kind(lmm("(1 | region/school/room)", weights="weight"), "linear -likelihood"),
    "lmm, AR(1)": Kind(lmm(SCHOOL, correlation=AR1), "linear visits"),
    "lmm, unequal residuals, weighted": Kind(lmm(SLOPE, variance="~ v", weights="weight"), "linear -likelihood"),
    "lmm, unstructured": Kind(model(nw.lmm, "y ~ {}", correlation="unstructured(visit | room)"), "linear visits -effects"),
    "lmm, strata": Kind(lmm(SLOPE, survey=STRATA), "linear -likelihood"),
    "lmm, replicates": Kind(replicated(nw.lmm, "y ~ {} + " + SCHOOL), "linear -likelihood"),
    "latent, replicates": Kind(replicated(nw.contextual, "y ~ {}", "school", covariate="latent", split="x"), "linear split -likelihood", MAIN),
    "logistic, REML": Kind(glmm("event", SCHOOL, reml=True), "logit"),
    "logistic, replicates": Kind(replicated(nw.glmm, "event ~ {} + " + SCHOOL), "logit -likelihood"),
    "logistic": Kind(glmm("event", SCHOOL), "logit"),
    "logistic, Laplace, slopes at two levels": Kind(glmm("event", "(1 + x | school/room)", cov_type="model"), "logit", MAIN),
    "logistic, crossed": Kind(glmm("event", CROSSED), "logit -clusters"),
    "logistic, small crossed groups": Kind(glmm("event", "(1 | school:room) + (1 | rater)"), "logit -clusters", MAIN),
    "logistic, four levels, weighted": Kind(glmm("event", "(1 | region/school/room)", weights="weight", cov_type="robust"), "logit -likelihood", MAIN),
    "probit, weighted": Kind(glmm("event", SCHOOL, link="probit", weights="weight"), "-likelihood"),
    "proportion": Kind(glmm(PROPORTION, SCHOOL), "logit"),
    "Poisson, three levels": Kind(glmm("count", "(1 | school/room)" + RATE, "poisson", n_quad=3, cov_type="robust"), "log"),
    "negative binomial": Kind(glmm("count", SCHOOL + RATE, "negbin", cov_type="model"), "log"),
    "ordinal": Kind(glmm("rating", SCHOOL, "ordinal"), "logit ordinal"),
    "manifest": Kind(contextual("manifest", THREE), "linear split", MAIN),
    "manifest, slopes, weighted": Kind(contextual("manifest", more=f" + {SLOPE}", weights="weight"), "linear split -likelihood"),
    "latent": Kind(contextual("latent", THREE), "linear split", MAIN),
    "latent, weighted": Kind(contextual("latent", weights="weight"), "linear split -likelihood", MAIN),
    "latent, FIML": Kind(fiml(), "linear split", MAIN),
    "latent, partly sampled": Kind(contextual("latent", population_sizes={"school": 60}), "linear split", MAIN),
    "latent, slopes": Kind(contextual("latent", more=f" + {SLOPE}", cov_type="robust"), "linear split"),
    "manifest, three levels, CR2": Kind(contextual("manifest", THREE, cov_type="cr2"), "linear split"),
    "latent, three levels, interactions": Kind(contextual("latent", THREE, cov_type="robust"), "linear split"),
    "latent, slopes, weighted": Kind(contextual("latent", more=f" + {SLOPE}", weights="weight", cov_type="robust"), "linear split -likelihood"),
    "latent, slopes, FIML": Kind(fiml(more=f" + {SLOPE}", cov_type="robust"), "linear split"),
    "latent, slopes, partly sampled": Kind(contextual("latent", more=f" + {SLOPE}", population_sizes={"school": 60}, cov_type="robust"), "linear split"),
    "stabilised": Kind(contextual("stabilised", THREE), "linear split", MAIN),
    "items, weighted": Kind(with_items(contextual("latent", items=ITEMS, weights="weight")), "linear split items -likelihood", MAIN),
    "mediation": Kind(contextual("latent", **MEDIATED), "linear split mediator", MAIN),
    "outcome of groups": Kind(of_rooms(contextual("latent", THREE, cov_type="robust")), "linear split", MAIN),
    "own value by the mean": Kind(contextual("latent", more=" + x[L1]:x[L2]", cov_type="robust"), "linear split", MAIN),
    "latent logistic": Kind(contextual("latent", outcome="event", family="binomial", cov_type="robust"), "logit split", MAIN),
    "manifest ordinal": Kind(contextual("manifest", outcome="rating", family="ordinal", cov_type="robust"), "logit ordinal split", MAIN),
    "pooled": Kind(pooled("y"), "linear -effects"),
    "pooled, clustered, weighted": Kind(pooled("y", cluster="school", weights="weight"), "linear -effects -likelihood"),
    "pooled, strata": Kind(pooled("y", weights="weight", survey=STRATA), "linear -effects -likelihood"),
    "pooled, absorbed": Kind(pooled("y", absorb="rater"), "linear -effects"),
    "pooled logistic, absorbed": Kind(pooled("event", "binomial", absorb="rater"), f"logit {FLAT}"),
    "pooled negative binomial": Kind(pooled("count", "negbin", RATE), "log -effects"),
    "pooled ordinal": Kind(pooled("rating", "ordinal", link="probit", cluster="school"), f"ordinal {FLAT}"),
    "step two": Kind(edv(), f"{SECOND} {FLAT}"),
    "step two, REML": Kind(edv(method="reml"), f"{SECOND} -effects"),
    "step two, nested": Kind(edv(f" + {SCHOOL}"), SECOND),
    "combined lmm": Kind(combined(lmm(SLOPE)), "linear -likelihood -single"),
    "combined ordinal": Kind(combined(glmm("rating", SCHOOL, "ordinal", cov_type="model")), "logit ordinal -likelihood -single"),
    "combined latent": Kind(combined(contextual("latent")), "linear split -likelihood -single", MAIN),
    "combined pooled": Kind(combined(pooled("y", cluster="school")), "linear -effects -likelihood -single"),
    "combined step two": Kind(combined(edv(f" + {SCHOOL}")), f"{SECOND} -single"),
}
# fmt: on


@cache
def plain_case(name):
    """Return a kind on the data and with the terms as they stand. All tests share its fit and its results."""
    return Case(KINDS[name], DATA, KINDS[name].terms)
