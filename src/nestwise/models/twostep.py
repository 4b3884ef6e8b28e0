"""Step one of a two-step analysis: the same regression in each unit."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nestwise import limits
from nestwise.design.build import ModelFrame, build_design
from nestwise.design.columns import column_name, find_column, names_of
from nestwise.design.formula import parse
from nestwise.design.macro import by_reason
from nestwise.design.nesting import Level
from nestwise.design.survey import Survey, design_cov_type
from nestwise.design.survey_columns import SurveyColumns
from nestwise.design.weights import some_groups
from nestwise.errors import DataError, NestwiseWarning, SurveyError, UsageError, choose, listing
from nestwise.estimators.families import STEP_ONE_FAMILIES
from nestwise.estimators.single_level.least_squares import Unfit, UnitEstimate
from nestwise.inference.survey import SurveyDesign
from nestwise.models.first_step import FirstStep
from nestwise.models.own_units import samples, with_options
from nestwise.models.unit_margins import marginal_effects
from nestwise.models.unit_models import MODELS, UnitModel, built_in, from_function


def twostep(
    formula: str,
    data: pd.DataFrame,
    groups: str | Sequence[str],
    model: str | Callable[..., Any] = "ols",
    weights: str | None = None,
    stats: str | Sequence[str] | None = None,
    *,
    cov_type: str | None = None,
    cluster: str | None = None,
    effects: str = "coefficients",
    survey: Survey | None = None,
) -> FirstStep:
    """Fit one regression in each group: step one of Giesecke and Kohler's (2024) ``twostep``.

    Parameters
    ----------
    formula : str
        The micro-level model, such as ``"y ~ x + C(sex) + age"``. It is coded once, on all rows, so that a
        coefficient means the same in every group.
    data : DataFrame
    groups : str or list of str
        The columns that together identify a macro-level unit.
    model : str or function
        ``"ols"``; ``"logit"``, ``"probit"`` or ``"cloglog"``, also for ``cbind``; ``"ologit"``,
        ``"oprobit"`` or ``"ocloglog"``; ``"poisson"`` or ``"negbin"``. All but OLS take an ``offset()``.
        A function is called as ``model(formula, rows)`` with one group's complete rows. Computed terms,
        such as ``center(x)``, come as columns of `rows`, which `formula` names. It returns a fit
        with ``params`` and ``bse``, or a statsmodels model that is yet to be fitted.
        It may be one of our own models, as in ``partial(nw.contextual, groups="school",
        covariate="latent")``. That gets all of a group's rows and the options below, and its contextual
        effects count as terms.
    weights : str, optional
        The column of sampling weights.
    stats : list of str, optional
        Statistics to keep of each fit, by Stata's names; by default R². For ``"ols"``: r2, r2_a, rmse, rss,
        mss, F, ll, df_m, df_r, N. For the others: r2_p, ll, ll_0, df_m, N. For a function: attributes of
        its result.
    cov_type : {"model", "robust", "cr2", "stata"}, optional
        By default ``"robust"`` with weights, ``"poisson"`` or ``cbind``, and else ``"model"``.
        With `cluster` it is ``"cr2"``, and
        ``"stata"`` is ``vce(cluster)``.
    cluster : str, optional
        The column of clusters inside the groups, for cluster-robust errors.
    effects : {"coefficients", "marginal"}
        ``"marginal"`` keeps each predictor's average marginal effect in place of the coefficients: its slope
        on the outcome's own scale, such as the probability, averaged over the group's rows. That of a
        categorical or 0-and-1 predictor is each category's difference from the first.
    survey : Survey, optional
        The design of each group's own sample. Its strata and units count within their group.

    Returns
    -------
    FirstStep
        Its `table` is Stata's ``mk2nd`` and its `edv` is step two. A group that gives no estimate, or not
        all of them, is in `problems` with the reason.

    Examples
    --------
    >>> import nestwise as nw
    >>> first = nw.twostep("mAch ~ ses", nw.datasets.load("hsb82"), groups="school")
    >>> first.table().loc[:1, ["school", "_b_ses", "_se_ses", "_n_model", "sector"]].round(2)
       school  _b_ses  _se_ses  _n_model  sector
    0    1224    2.51     1.77        47  Public
    1    1288    3.26     2.08        25  Public
    >>> first.edv("Intercept ~ sector").params.round(2).tolist()
    [11.66, 2.23]
    """
    parsed, groups = parse(formula), names_of(groups)
    if not groups or len(set(groups)) < len(groups):
        raise UsageError("groups must name the columns that identify the units, each of them once.")
    weights, cluster = (None if name is None else column_name(name) for name in (weights, cluster))
    choose("effects", effects, ("coefficients", "marginal"))
    if callable(model):
        if effects == "marginal":
            raise UsageError("effects='marginal' needs a built-in model, such as model='logit'.")
        options = {"weights": weights, "cov_type": cov_type, "cluster": cluster, "survey": survey}
        function = with_options(model, options)
    else:
        choose("model", model, MODELS)
        if parsed.random:
            raise UsageError(
                "Step one takes no random terms: every coefficient already varies by group. For groups "
                "inside those, use model=nw.lmm."
            )
        family = STEP_ONE_FAMILIES.get(model)
        doubtful = weights or parsed.counts or (family is not None and family.may_be_overdispersed)
        if survey is not None:
            cov_type = design_cov_type(survey, cov_type, cluster)
        elif cluster:
            cov_type = cov_type or "cr2"
            choose("cov_type", cov_type, ("cr2", "stata"))
        else:
            cov_type = cov_type or ("robust" if doubtful else "model")
            choose("cov_type", cov_type, ("model", "robust"))

    inner_groups = [name for term in parsed.random for name in term.groups]
    design = build_design(parsed, data, [groups], weights, also=[*names_of(cluster), *inner_groups])
    _check_units(design)
    if callable(model):
        stats = names_of(stats)
        unit_model = from_function(function, design, data, stats)
    else:
        default_stat = "r2" if model == "ols" else "r2_p"
        stats = names_of(default_stat if stats is None else stats)
        survey_of = None if survey is None else _unit_surveys(survey, data, weights, design)
        unit_model = built_in(model, design, str(cov_type), cluster, stats, survey_of)
    units = _plain_index(design.levels[0].labels)
    terms, fits = _fit_units(unit_model, design, effects)

    reasons = ["; ".join(fit.remarks) or None for fit in fits]
    problems = pd.Series(reasons, index=units, name="reason", dtype=object).dropna()
    if len(empty := _without_rows(data, design, units)):
        problems = pd.concat(
            [problems, pd.Series("no complete rows", index=empty, name="reason", dtype=object)]
        )
    if not any(np.isfinite(fit.coef).any() for fit in fits):
        raise DataError(f"No group could be fitted: {by_reason(problems)}.")
    notes = design.notes()
    if len(problems):
        notes += (f"Step one is incomplete in {len(problems):,} of the groups: {by_reason(problems)}.",)
        warnings.warn(notes[-1], NestwiseWarning, stacklevel=2)

    return FirstStep(
        design=design,
        data=data.copy(deep=pd.__version__.startswith("2.")),  # pandas 3 copies when either is written
        groups=groups,
        model=model,
        effects=effects,
        outcome=unit_model.outcome,
        weights=weights,
        cov_type=cov_type,
        cluster=cluster,
        survey=survey,
        is_linear=unit_model.links == {"identity"},
        params=pd.DataFrame([fit.coef for fit in fits], index=units, columns=terms),
        bse=pd.DataFrame([fit.se for fit in fits], index=units, columns=terms),
        cov=np.array([fit.cov for fit in fits]),
        term_df=pd.DataFrame([fit.df * np.ones(len(terms)) for fit in fits], index=units, columns=terms),
        sizes=pd.Series([fit.nobs for fit in fits], index=units, name="rows"),
        stats=pd.DataFrame([fit.stats for fit in fits], index=units, columns=stats, dtype=float),
        problems=problems,
        notes=notes,
    )


def _check_units(design: ModelFrame) -> None:
    """Refuse units that are too small to fit, or so many that their covariances would fill the memory."""
    level = design.levels[0]
    if len(level) == len(design.rows):
        raise DataError(
            f"No group could be fitted: each of the {len(level):,} groups of {level.name!r} has only one "
            "row. Check the group column."
        )
    size, remedy = len(level) * len(design.fixed.names) ** 2, "Use fewer groups or terms, or nw.lmm."
    limits.within("covariances of step one", size, limits.STEP_ONE_COVARIANCES, remedy)


def _unit_surveys(
    survey: Survey, data: pd.DataFrame, weights: str | None, design: ModelFrame
) -> Callable[[slice], SurveyDesign]:
    """Return what gives the design of one unit's rows, each of which is a cluster."""
    columns, positions = SurveyColumns.of(survey, data, weights, None), samples(data, design)

    def of_unit(rows: slice) -> SurveyDesign:
        own = np.ones(rows.stop - rows.start) if design.weights is None else design.weights[rows]
        return columns.design(positions[rows.start], design.rows[rows], (own / own.mean(),), [])

    return of_unit


def _fit_units(model: UnitModel, design: ModelFrame, effects: str) -> tuple[list[str], list[UnitEstimate]]:
    """Return the terms, and each unit's estimates of them with remarks on what is missing."""
    starts = design.levels[0].starts
    units = list(map(slice, starts[:-1], starts[1:]))
    fits = [_fit_unit(model, rows, design.levels[0]) for rows in units]
    fits = [_padded(fit, len(model.terms)) for fit in fits]  # only now are all terms known
    terms, estimates, noun = model.terms, fits, "estimate"
    if effects == "marginal":
        terms, estimates = marginal_effects(design, model, fits)
        noun = "marginal effect"

    remarked = []
    for rows, fit, estimate in zip(units, fits, estimates, strict=True):
        missing = _missing(terms, estimate)
        if missing and fit.nobs:
            cause = _cause(_missing(model.terms, fit), design, rows, fit.nobs)
            estimate = estimate.remark(f"no {noun} of {listing(missing, 4)}{cause}")
        remarked.append(estimate)
    return terms, remarked


def _fit_unit(model: UnitModel, rows: slice, level: Level) -> UnitEstimate:
    try:
        return model.fit(rows)
    except SurveyError as error:
        raise SurveyError(f"In the {some_groups(level, level.starts[:-1] == rows.start)}: {error}") from None
    except Unfit as reason:
        return UnitEstimate(np.empty(0), np.empty((0, 0)), 0, {}, np.nan, (f"not fitted: {reason}",))


def _padded(fit: UnitEstimate, count: int) -> UnitEstimate:
    lacking = count - len(fit.coef)
    return fit.placed(np.append(np.arange(len(fit.coef)), np.full(lacking, -1))) if lacking else fit


def _missing(terms: list[str], fit: UnitEstimate) -> list[str]:
    return [term for term, value in zip(terms, fit.coef, strict=True) if np.isnan(value)]


def _cause(missing: list[str], design: ModelFrame, rows: slice, used: int) -> str:
    """Say why a unit does not identify the terms `missing`."""
    x = design.fixed.values[rows]
    if not set(missing) & set(design.fixed.names):
        return ", because a category of the outcome or of a predictor does not occur"
    constant = [n for n, spread in zip(design.fixed.names, np.ptp(x, axis=0), strict=True) if not spread]
    if constant := [name for name in constant if name != "Intercept"]:
        return f", because {listing(constant, 4)} {'do' if constant[1:] else 'does'} not vary"
    return "" if used < len(x) else ", because the base category does not occur or the terms are collinear"


def _plain_index(units: pd.Index) -> pd.Index:
    """Return the labels without the unused categories of their columns."""
    arrays = [
        pd.Index(np.asarray(units.get_level_values(name)), name=name).infer_objects() for name in units.names
    ]
    return pd.MultiIndex.from_arrays(arrays) if len(arrays) > 1 else arrays[0]


def _without_rows(data: pd.DataFrame, design: ModelFrame, units: pd.Index) -> pd.Index:
    """Return the groups that lost all their rows to missing values."""
    if not design.dropped.rows:
        return units[:0]
    dropped = np.ones(len(data), bool)
    dropped[design.rows] = False
    keys = pd.DataFrame({name: find_column(data, name).array[dropped] for name in units.names})
    seen = _plain_index(keys.dropna().drop_duplicates().set_index(list(units.names)).index)
    return seen[~seen.isin(units)]
