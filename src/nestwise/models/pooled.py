"""``nw.pooled``: one regression on all rows, as if the groups were not there."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from nestwise.data.design import Design, build_design
from nestwise.data.formula import parse
from nestwise.data.matrices import Matrix, check_rank
from nestwise.errors import DataError, NestwiseWarning, UsageError, choose, listing
from nestwise.estimators import absorbed
from nestwise.estimators.pooled import FAMILIES, PooledEstimates, fit_many
from nestwise.kernels import status
from nestwise.kernels.linalg import Floats, Integers
from nestwise.models.binary import odds_ratios, refuse_separation
from nestwise.models.results import LikelihoodFit, announce

_FEW_ROWS = 20  # a group's own constant inflates logistic slopes by about 1 / (rows - 1)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PooledFit(LikelihoodFit):
    """A single-level fit.

    Attributes
    ----------
    cov_type : {"model", "robust", "cluster"}
    cluster, absorb : str or None
        The columns, as given. The clusters are ``design.levels[0]``.
    event : str or None
        The outcome's value whose probability a logistic fit models.
    fittedvalues, resid : Series
        The fitted means or probabilities, absorbed effects included, and the outcome less those.
    sigma2, rsquared : float
        The residual variance and the share of variance explained; NaN in a logistic fit.
    """

    design: Design
    family: str
    cluster: str | None
    absorb: str | None
    event: str | None
    fittedvalues: pd.Series
    resid: pd.Series
    sigma2: float
    rsquared: float

    def odds_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a logistic fit's odds ratios, in the columns estimate, se, lower and upper."""
        if self.family != "binomial":
            raise UsageError("Only a fit with family='binomial' has odds ratios.")
        return odds_ratios(self, alpha)

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        if self.cluster is not None:
            facts["Standard errors"] = (
                f"clustered by {self.cluster} ({len(self.design.levels[0]):,} clusters)"
            )
        if self.absorb is not None:
            facts["Absorbed"] = self.absorb
        if self.event is not None:
            return facts | {"Event": f"{self.design.formula.outcome} = {self.event}"}
        return facts | {"R squared": f"{self.rsquared:.3f}"}


def pooled(
    formula: str,
    data: pd.DataFrame,
    family: str = "gaussian",
    cluster: str | None = None,
    absorb: str | None = None,
    weights: str | None = None,
    *,
    robust: bool = False,
) -> PooledFit:
    """Fit least squares or a logistic regression that has no random effects, as Stata does.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x * z"``.
    data : DataFrame
        Incomplete rows are dropped, and the result's notes count them.
    family : {"gaussian", "binomial"}
        Stata's ``regress`` or ``logit``.
    cluster : str, optional
        The column of the clusters, for ``vce(cluster)``.
    absorb : str, optional
        A column whose groups each get a constant of their own, as in ``areg``. Terms that do not vary
        inside those groups are left out, with a note.
    weights : str, optional
        The column of sampling weights, as ``[pw=...]``. They imply robust standard errors.
    robust : bool
        Ask for ``vce(robust)`` with neither weights nor clusters.

    Examples
    --------
    >>> import nestwise as nw
    >>> pupils = nw.datasets.load("hsb82")
    >>> round(float(nw.pooled("mAch ~ meanses", pupils).bse["meanses"]), 2)
    0.18
    >>> round(float(nw.pooled("mAch ~ meanses", pupils, cluster="school").bse["meanses"]), 2)
    0.33
    """
    choose("family", family, FAMILIES)
    choose("robust", robust, (False, True))
    parsed = parse(formula)
    if parsed.random:
        raise UsageError("nw.pooled has no random terms. Remove them, or use nw.lmm or nw.glmm.")
    groups, also = [] if cluster is None else [[cluster]], [] if absorb is None else [absorb]
    design = build_design(parsed, data, groups, weights, also)
    y, event = design.binary_outcome() if family == "binomial" else (design.outcome(), None)
    w = np.ones(len(y)) if design.weights is None else design.weights / design.weights.mean()
    clusters = design.levels[0].codes if design.levels else np.zeros(len(y), np.int64)
    cov_type = "cluster" if design.levels else "robust" if robust or weights is not None else "model"
    problem = _Problem(design.fixed, y, w, clusters, family, cov_type)

    notes: tuple[str, ...] = ()
    if absorb is None:
        check_rank(design.fixed)
        names, used = design.fixed.names, np.ones(len(y), bool)
        estimates = problem.solve(design.fixed.values, y, w)
        linear = design.fixed.values @ estimates.coef[0]
    else:
        units = pd.factorize(design.frame[absorb])[0]
        used, notes = _informative_rows(y, units, absorb) if event is not None else (units >= 0, ())
        problem, omitted = problem.within(used, units, absorb)
        names, notes = problem.fixed.names, notes + omitted
        linear = np.where(y == 1, np.inf, -np.inf)
        estimates, linear[used] = problem.solve_absorbed(pd.factorize(units[used])[0])
    for note in notes:
        warnings.warn(note, NestwiseWarning, stacklevel=2)

    n, fitted = int(used.sum()), linear if event is None else special.expit(linear)
    sigma2 = rsquared = math.nan
    if event is None:
        squares = float(estimates.deviance[0])
        centre = np.average(y, weights=w) if "Intercept" in names or absorb is not None else 0.0
        constants = 0 if absorb is None else units.max() + 1 - ("Intercept" in names)
        sigma2, rsquared = squares / (n - len(names) - constants), 1 - squares / float(w @ (y - centre) ** 2)
        llf = -n / 2 * (math.log(2 * math.pi * squares / n) + 1) if squares else math.inf
    else:
        llf = float(w @ special.log_expit((2 * y - 1) * linear))
    return PooledFit(
        title="Pooled least squares" if event is None else "Pooled logistic regression",
        formula=formula,
        params=pd.Series(estimates.coef[0], index=names),
        cov=estimates.cov[0],
        df=pd.Series(estimates.df[0], index=names),
        nobs=n,
        cov_type=cov_type,
        notes=design.dropped.notes() + notes,
        llf=llf,
        design=design,
        family=family,
        cluster=cluster,
        absorb=absorb,
        event=event,
        fittedvalues=design.unsort(fitted),
        resid=design.unsort(y - fitted),
        sigma2=sigma2,
        rsquared=rsquared,
    )


@dataclass(frozen=True)
class _Problem:
    """The arrays and options of one fit. The rows are sorted by `clusters`."""

    fixed: Matrix
    y: Floats
    weights: Floats
    clusters: Integers
    family: str
    cov_type: str

    def solve(
        self, x: Floats, y: Floats, weights: Floats, constants: int = 0, linearised: bool = False
    ) -> PooledEstimates:
        starts = np.concatenate(([0], np.bincount(self.clusters).cumsum()))
        if self.cov_type == "cluster" and self.clusters[0] == self.clusters[-1]:
            raise DataError("Clustered standard errors need at least two clusters. Check the cluster column.")
        if len(y) <= x.shape[1] + constants:
            raise DataError(f"{len(y):,} rows are too few for the terms and the absorbed groups together.")
        estimates = fit_many(
            x[None],
            y[None],
            starts[None],
            self.family,
            cov_type=self.cov_type,
            weights=weights,
            absorbed=constants,
            linearised=linearised,
        )
        if estimates.status[0] == status.SEPARATED:
            refuse_separation(self.fixed, y)
        announce(estimates.status[0], "")
        return estimates

    def within(self, used: np.ndarray, units: Integers, name: str) -> tuple["_Problem", tuple[str, ...]]:
        """Keep the rows `used`, the constant, and the terms that the groups `units` do not determine."""
        x, names = self.fixed.values[used], self.fixed.names
        free = absorbed.independent_columns(x, pd.factorize(units[used])[0])
        if not free:
            raise DataError(
                f"No term varies inside the groups of {name!r}, so absorbing them leaves nothing."
            )
        kept = [j for j in range(len(names)) if j in free or names[j] == "Intercept"]
        omitted = [term for j, term in enumerate(names) if j not in kept]
        fixed = Matrix(x[:, kept], tuple(names[j] for j in kept))
        notes = (f"Left out, since {name!r} and the other terms determine them: {listing(omitted)}.",)
        problem = _Problem(
            fixed, self.y[used], self.weights[used], self.clusters[used], self.family, self.cov_type
        )
        return problem, notes if omitted else ()

    def solve_absorbed(self, units: Integers) -> tuple[PooledEstimates, Floats]:
        """Return the estimates, and the linear predictor with the groups' constants."""
        x, y, weights = self.fixed.values, self.y, self.weights
        slopes = [j for j, name in enumerate(self.fixed.names) if name != "Intercept"]
        if self.family == "binomial":
            logits = absorbed.absorbed_logits(x[:, slopes], y, units, weights)
            if logits is None:
                refuse_separation(self.fixed, y)
                raise DataError(
                    "The terms predict the outcome perfectly inside the absorbed groups. Use nw.glmm."
                )
            sign = 2 * y - 1
            hit, miss = special.expit(sign * logits), special.expit(-sign * logits)
            y, weights = logits + sign / hit, weights * hit * miss
        has_constant = len(slopes) < x.shape[1]
        within = (absorbed.absorb if has_constant else absorbed.deviations)(
            np.column_stack([x, y]), units, weights
        )
        constants = int(units.max()) + 1 - has_constant
        estimates = self.solve(within[:, :-1], within[:, -1], weights, constants, linearised=True)
        return estimates, y - within[:, -1] + within[:, :-1] @ estimates.coef[0]


def _informative_rows(y: Floats, units: Integers, name: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """Mark the rows of groups with both outcomes, and say what their constants do to a logistic fit."""
    sizes, events = np.bincount(units), np.bincount(units, y)
    mixed = (events > 0) & (events < sizes)
    if not mixed.any():
        raise DataError(f"The outcome varies inside no group of {name!r}, so absorbing them leaves nothing.")
    notes = []
    if not mixed.all():
        notes.append(
            f"{sizes[~mixed].sum():,} rows were dropped: the outcome does not vary in "
            f"{(~mixed).sum():,} groups of {name!r}."
        )
    if sizes[mixed].mean() < _FEW_ROWS:
        notes.append(
            f"With {sizes[mixed].mean():.1f} rows a group, a constant for each group biases logistic "
            "coefficients away from zero, to twice their size at two rows. Prefer nw.glmm."
        )
    return mixed[units], tuple(notes)
