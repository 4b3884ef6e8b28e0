"""Every kind of standard error: its name, its wording, what it needs from a model, and how it is computed.

A new kind is one function and one entry of `COV_TYPES`. Each model that supplies what it needs then offers
it, and the layers above read its entry.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from nestwise.inference.cr2 import BiasReduced
from nestwise.inference.jackknife import JackknifeDf, jackknife
from nestwise.inference.linearised import Linearised
from nestwise.inference.multiway import Multiway
from nestwise.inference.sandwich import DegreesOfFreedom, FixedDf, Uncertainty, blank
from nestwise.inference.survey import SurveyDesign, Weights
from nestwise.inference.working import Working
from nestwise.numerics.arrays import Floats

# What a model supplies:
#   scores       `Model.scores` and `Model.working`
#   refits       those, and `Model.without`
#   linearised   `Model.linearised`
#   correction   scores, and `Model.stata_correction`
#   single rows  `Model.linearised`, in which each row may be a cluster of its own
#   crossing     `Model.multiway`
#   survey       scores, and `Model.survey`
#   replicates   those, and `Model.reweighted`
Need = Literal[
    "nothing",
    "scores",
    "refits",
    "linearised",
    "correction",
    "single rows",
    "crossing",
    "survey",
    "replicates",
]


class Maximum(Protocol):
    """What standard errors are computed from. `Estimate` has it, and documents each part."""

    @property
    def cov(self) -> Floats: ...
    @property
    def df(self) -> DegreesOfFreedom: ...
    @property
    def sandwich(self) -> Floats: ...
    @property
    def shortfall(self) -> Floats: ...
    @property
    def shifts(self) -> Floats: ...
    @property
    def working(self) -> Working: ...
    @property
    def linearised(self) -> Linearised: ...
    @property
    def multiway(self) -> Multiway: ...
    @property
    def single_cluster_terms(self) -> tuple[int, ...]: ...
    @property
    def influence(self) -> Floats: ...
    @property
    def survey(self) -> SurveyDesign: ...
    def reweighted(self, weights: Iterable[Weights]) -> Floats: ...
    def stata_correction(self, clustered: bool) -> tuple[float, float]: ...


Computed = tuple[Floats, DegreesOfFreedom]  # the covariance (k, k) of all parameters, and its df


@dataclass(frozen=True)
class CovType:
    """One kind of standard error.

    Attributes
    ----------
    name : str
        What users give as ``cov_type``.
    label, unit_label : str
        Its wording in a summary; and in step two, if that differs.
    sentence : str
        Its wording in a methods section, with ``{unit}`` for one cluster. If empty, the label serves.
    needs : Need
        What a model must supply.
    trusts_model : bool
        Whether it is wrong where the model's variances are.
    cluster_robust : bool
        Whether it allows any dependence inside the top-level clusters, and so needs independent ones.
    costly_df : bool
        Whether each contrast's degrees of freedom take a pass over the data.
    hotelling : bool
        Whether a joint test refers to Hotelling's T squared, on the degrees of freedom of its contrasts.
    with_few_clusters : {"holds", "note", "warning"}
        Whether its intervals hold with few clusters, or else how a fit says that they do not.
    """

    name: str
    compute: Callable[[Maximum], Computed]
    needs: Need
    label: str
    unit_label: str = ""
    sentence: str = ""
    trusts_model: bool = False
    cluster_robust: bool = False
    costly_df: bool = False
    hotelling: bool = False
    with_few_clusters: Literal["holds", "note", "warning"] = "holds"

    @property
    def refits(self) -> bool:
        """Whether it fits the model again for each cluster or replicate, which is slow."""
        return self.needs in ("refits", "replicates")

    def uncertainty(self, fit: Maximum) -> Uncertainty:
        """Compute it. Residuals cannot show the variance of a term that rests on one cluster: that is NaN."""
        cov, df = self.compute(fit)
        if self.trusts_model:
            return Uncertainty(self.name, cov, df)
        terms = fit.single_cluster_terms
        return Uncertainty(self.name, blank(cov, list(terms)), df, terms)


def _model(fit: Maximum) -> Computed:
    return fit.cov, fit.df


def _robust(fit: Maximum) -> Computed:
    return _corrected_sandwich(fit, clustered=False)


def _stata(fit: Maximum) -> Computed:
    return _corrected_sandwich(fit, clustered=True)


def _corrected_sandwich(fit: Maximum, clustered: bool) -> Computed:
    factor, df = fit.stata_correction(clustered)
    without_variance = np.isnan(fit.cov.diagonal())
    return blank(factor * fit.sandwich, without_variance), FixedDf(df)


def _jackknife(fit: Maximum) -> Computed:
    return jackknife(fit.shifts), JackknifeDf(fit.working)


def _bias_reduced(fit: Maximum) -> Computed:
    return _adjusted_sandwich(fit, fit.linearised.bias_reduced())


def _hc3(fit: Maximum) -> Computed:
    working = fit.linearised.working
    return _adjusted_sandwich(fit, BiasReduced(working, working.jackknife_levers()))


def _adjusted_sandwich(fit: Maximum, adjusted: BiasReduced) -> Computed:
    linearised = fit.linearised
    if not linearised.others_by_sandwich:
        return linearised.cov(adjusted, fit.cov), adjusted
    return linearised.cov(adjusted, fit.sandwich) + fit.shortfall, adjusted


def _multiway(fit: Maximum) -> Computed:
    return fit.multiway.cov(fit.cov), fit.multiway


def _linearised(fit: Maximum) -> Computed:
    return blank(fit.survey.linearised(fit.influence), np.isnan(fit.cov.diagonal())), FixedDf(fit.survey.df)


def _replicates(fit: Maximum) -> Computed:
    return fit.survey.replicated(fit.influence, fit.reweighted), FixedDf(fit.survey.df)


_ALL = (
    CovType("model", _model, "nothing", "model-based", trusts_model=True),
    CovType(
        "robust",
        _robust,
        "scores",
        "robust (sandwich)",
        unit_label="robust (HC1)",
        cluster_robust=True,
        with_few_clusters="warning",
    ),
    CovType("hc2", _bias_reduced, "single rows", "robust (HC2)", costly_df=True),
    CovType("hc3", _hc3, "single rows", "robust (HC3)"),
    CovType(
        "cr2",
        _bias_reduced,
        "linearised",
        "cluster-robust (CR2), with Satterthwaite's degrees of freedom",
        sentence="Standard errors are cluster-robust, with the CR2 correction (Bell & McCaffrey, 2002).",
        cluster_robust=True,
        costly_df=True,
        hotelling=True,
    ),
    CovType(
        "multiway",
        _multiway,
        "crossing",
        "multiway cluster-robust, with Satterthwaite's degrees of freedom",
        sentence="Standard errors are cluster-robust for each of the crossed groupings at once, with a "
        "correction for leverage (compare Cameron et al., 2011).",
        costly_df=True,
        hotelling=True,
    ),
    CovType(
        "jackknife",
        _jackknife,
        "refits",
        "jackknife (one cluster out)",
        unit_label="jackknife (one unit out)",
        sentence="Standard errors come from a jackknife that leaves out {unit} at a time, with t tests.",
        cluster_robust=True,
        costly_df=True,
        hotelling=True,
    ),
    CovType(
        "stata",
        _stata,
        "correction",
        "Stata's cluster-robust formula",
        cluster_robust=True,
        with_few_clusters="note",
    ),
    CovType(
        "linearised",
        _linearised,
        "survey",
        "by the survey's design (linearised)",
        sentence="Standard errors allow for the survey's design, by linearisation.",
        cluster_robust=True,
        hotelling=True,
    ),
    CovType(
        "replicates",
        _replicates,
        "replicates",
        "by the survey's design (replicates)",
        sentence="Standard errors allow for the survey's design, by fitting the model to each replicate.",
        cluster_robust=True,
        hotelling=True,
    ),
)
COV_TYPES = {kind.name: kind for kind in _ALL}


def offered_with(*supplied: Need) -> tuple[str, ...]:
    """Name the kinds that a model can offer if it has these parts."""
    return tuple(kind.name for kind in _ALL if kind.needs in ("nothing", *supplied))
