"""``nw.Survey``: the columns that describe how a sample was drawn, and their checks."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from nestwise.design.columns import column_name, names_of
from nestwise.errors import UsageError, choose
from nestwise.numerics.arrays import Floats

METHODS = {
    "brr": "balanced repeated replication",
    "jk1": "jackknife",
    "jk2": "paired jackknife",
    "bootstrap": "bootstrap",
}
# What each cov_type means with a design.
_KINDS = {
    "robust": "linearised",
    "linearised": "linearised",
    "jackknife": "replicates",
    "replicates": "replicates",
}
_REFUSED = {
    "model": "trusts the model, and so would ignore the survey's design",
    "cr2": "takes the clusters as one simple sample, and knows of no strata or replicates",
    "stata": "takes the clusters as one simple sample. Stata's svy gives what 'robust' does",
}


@dataclass(frozen=True, kw_only=True)
class Survey:
    """How a sample was drawn: its strata and primary units, or its replicate weights.

    Give it as ``survey=`` to a model or to step one, beside ``weights=``. It changes no estimate. The
    standard errors and degrees of freedom become the design's, in all that follows the fit too. With strata
    and units they are linearised (``cov_type="robust"``), or come from a jackknife of the units
    (``"jackknife"``). With replicates the model is fitted to each, unless you ask for ``"robust"``.

    Parameters
    ----------
    strata, psu
        The columns of the strata and of the primary sampling units, whose labels count within their stratum.
        Without `psu`, the units are the model's top-level clusters, or else the rows.
    fpc
        The column of the number of units that each stratum has in the population, or of the share that was
        drawn. Without it they count as drawn with replacement.
    replicates
        The columns of the replicate weights: whole weights, and not factors.
    method : {"brr", "jk1", "jk2", "bootstrap"}
        How they were made. The variance is the sum of their squared changes of an estimate, times
        1 / (R (1 - fay)^2), (R - 1) / R, 1 or 1 / (R - 1), for R replicates.
    fay
        Fay's factor, with ``"brr"``: 0.5 in PISA.
    scale
        What multiplies the squared changes, if it is not the method's: one number, or one for each replicate.
    df
        The degrees of freedom. By default they are the units less the strata, or at most R - 1.

    Examples
    --------
    >>> import nestwise as nw
    >>> schools = nw.datasets.load("apipop")
    >>> sample = schools[schools["dnum"] % 20 == 0].assign(w=20)
    >>> fit = nw.pooled("api00 ~ meals", sample, weights="w", survey=nw.Survey(psu="dnum"))
    >>> fit.cov_type, int(fit.df["meals"]) == sample["dnum"].nunique() - 1
    ('linearised', True)
    """

    strata: str | None = None
    psu: str | None = None
    fpc: str | None = None
    replicates: Sequence[str] | None = None
    method: str | None = None
    fay: float = 0.0
    scale: float | Sequence[float] | None = None
    df: float | None = None

    def __post_init__(self) -> None:
        stages = [column_name(name) for name in (self.strata, self.psu, self.fpc) if name is not None]
        if self.df is not None and not (isinstance(self.df, Real) and self.df > 0):
            raise UsageError(f"df must be a positive number; got {self.df!r}.")
        if self.replicates is None:
            if self.method is not None or self.fay or self.scale is not None:
                raise UsageError(
                    "method, fay and scale describe replicate weights. Name those in replicates=."
                )
            if not stages:
                raise UsageError("A Survey needs strata= or psu=, or else replicates= and their method=.")
            return
        if stages:
            raise UsageError(
                "Replicate weights already hold the design. Give them without strata, psu or fpc."
            )
        names = tuple(names_of(self.replicates))
        if len(set(names)) < max(len(names), 2):
            raise UsageError(
                "replicates lists two or more columns, each once, as in "
                f"data.filter(like='W_FSTURWT').columns; got {len(set(names))} different ones in "
                f"{len(names)}."
            )
        object.__setattr__(self, "replicates", names)
        if self.scale is None or self.method is not None:
            choose("The method of the replicates", self.method, METHODS)
        if not (isinstance(self.fay, Real) and 0 <= self.fay < 1) or (self.fay and self.method != "brr"):
            raise UsageError(
                f"fay is a number from 0 to below 1, and goes with method='brr'; got {self.fay!r}."
            )
        given = np.asarray(1.0 if self.scale is None else self.scale)
        if given.dtype.kind not in "fiu" or given.shape not in ((), (len(names),)) or not (given >= 0).all():
            raise UsageError(f"scale is one number that is not negative, or {len(names)} of them.")

    @property
    def scales(self) -> Floats:
        """What multiplies each replicate's squared change of an estimate."""
        count = len(self.replicates or ())
        by_method: dict[Any, float] = {
            "brr": 1 / (count * (1 - self.fay) ** 2),
            "jk1": (count - 1) / count,
            "jk2": 1.0,
            "bootstrap": 1 / (count - 1),
        }
        return np.full(count, by_method[self.method] if self.scale is None else self.scale, dtype=float)


def design_cov_type(survey: Survey, cov_type: str | None, cluster: str | None = None) -> str:
    """Return the kind of standard error that a call's `cov_type` means with a `survey`."""
    if not isinstance(survey, Survey):
        raise UsageError(
            f"survey must be an nw.Survey, as in nw.Survey(strata='stratum', psu='psu'); got {survey!r}."
        )
    if cluster is not None:
        raise UsageError(f"A survey's design has the clusters. Leave out cluster=; they are psu={cluster!r}.")
    if cov_type in (None, "auto"):
        return "linearised" if survey.replicates is None else "replicates"
    return design_kind(str(cov_type))


def design_kind(cov_type: str) -> str:
    """Return what a named `cov_type` means with a design, or refuse it."""
    if cov_type in _REFUSED:
        raise UsageError(
            f"cov_type={cov_type!r} {_REFUSED[cov_type]}. Leave it out, use 'robust' or 'jackknife', or "
            "leave out survey=."
        )
    choose("cov_type with a survey", cov_type, _KINDS)
    return _KINDS[cov_type]
