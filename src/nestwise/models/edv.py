"""Step two: a regression whose outcome was itself estimated."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame, build_design
from nestwise.design.columns import column_name, find_column, is_missing, names_of, numbers
from nestwise.design.formula import Formula, parse
from nestwise.design.macro import Subset, by_reason, labels, refuse_repeats, select
from nestwise.design.matrices import check_rank
from nestwise.errors import DataError, UsageError, caution, choose, listing
from nestwise.estimators.edv import CLUSTERED, UNCLUSTERED, WEIGHTINGS, EdvModel, WeightedFits
from nestwise.estimators.estimate import NoEstimate
from nestwise.estimators.meta_regression.estimator import NestedEdvModel
from nestwise.estimators.parameters import INTERCEPT, coefficients, covariance
from nestwise.inference.cov_types import COV_TYPES
from nestwise.models.edv_fit import BETWEEN_UNITS, EdvFit
from nestwise.models.edv_nested import check_groups, group_column, nested_fit
from nestwise.models.reporting import fit_fields, no_maximum, on_boundary


def edv(
    formula: str,
    table: pd.DataFrame,
    se: str | None = None,
    nobs: str | None = None,
    method: str | None = None,
    *,
    units: str | Sequence[str] | None = None,
    cov_type: str | None = None,
    cluster: str | None = None,
    subset: Subset = None,
) -> EdvFit:
    """Regress estimates on what describes their units (Giesecke and Kohler 2024, section 2.3).

    Parameters
    ----------
    formula : str
        The column of estimates and the macro variables, such as ``"slope ~ gdp + C(region)"``.
        For units inside larger ones, such as country-years, add ``(1 | country)``.
    table : DataFrame
        A row for each unit: published estimates, or what ``mk2nd`` or `FirstStep.table` wrote.
    se, nobs : str, optional
        The columns of standard errors and sample sizes. By default ``_se_x`` and ``_n_model`` for an outcome
        ``_b_x``, and otherwise ``se`` and ``n``.
    method : {"fgls1", "fgls2", "wls", "ols", "reml"}, optional
        The units are weighted by 1 / (sigma2 + se²), by 1 / (a + b / nobs), by 1 / se², or equally.
        ``"reml"`` is the first, with sigma2 by restricted maximum likelihood. The default is ``"fgls1"``,
        but a random term has only ``"reml"``.
    units : str or list of str, optional
        The columns that name the units in notes and plots. By default the index does.
    cov_type : {"model", "robust", "hc2", "hc3", "jackknife", "cr2", "stata"}, optional
        ``"model"`` is Stata's, and ``"robust"`` HC1; the jackknife estimates the weights again each time.
        The default is the first, but the jackknife where the units are too few and too unequal in precision
        for the weights to be taken as known. With `cluster` the default is ``"cr2"``, and
        ``"stata"`` is ``vce(cluster)``. A random term has ``"cr2"`` by default, ``"model"`` and
        ``"jackknife"``. The result's `cov_type` says which it used.
    cluster : str, optional
        The column of clusters of units, for cluster-robust errors.
    subset : str, list or function, optional
        The units to use: a condition such as ``"gdp > 10"``, their labels, or a mask of the table.

    Examples
    --------
    >>> import nestwise as nw, pandas as pd
    >>> table = pd.DataFrame({"slope": [0.9, 0.3, 0.6, 0.1, 0.3], "se": [0.2, 0.1, 0.1, 0.1, 0.2],
    ...                       "gdp": [5, 12, 20, 28, 40]})
    >>> fit = nw.edv("slope ~ gdp", table, se="se")
    >>> round(float(fit.params["gdp"]), 4), round(fit.sampling_variance_proportion, 2)
    (-0.0148, 0.28)
    """
    parsed = parse(formula)
    if not isinstance(table, pd.DataFrame):
        raise DataError(
            f"The table must be a DataFrame, not {type(table).__name__}; nw.read_table reads files."
        )
    se, nobs, cluster = (None if name is None else column_name(name) for name in (se, nobs, cluster))
    if units is not None:
        table = table.set_index([find_column(table, name) for name in names_of(units)])
        refuse_repeats(table.index, "The table")
    outcome = parsed.outcome.strip("`")
    prefixed = [name for name in (outcome, f"_b_{outcome}", f"_stat_{outcome}") if name in table]
    if prefixed:
        parsed = replace(parsed, outcome=f"`{prefixed[0]}`")
    usual_se = "_se_" + prefixed[0][3:] if prefixed and prefixed[0].startswith("_b_") else "se"
    se = se or (usual_se if usual_se in table else None)
    nobs = nobs or next((name for name in ("_n_model", "n") if name in table), None)
    return second_step(
        parsed,
        table,
        outcome=outcome,
        se=se,
        nobs=nobs,
        method=method,
        cov_type=cov_type,
        cluster=cluster,
        subset=subset,
    )


def second_step(
    formula: Formula,
    table: pd.DataFrame,
    *,
    outcome: str,
    se: str | None,
    nobs: str | None,
    method: str | None,
    cov_type: str | None,
    cluster: str | None,
    subset: Subset,
    known: pd.Series | None = None,
    cautions: tuple[str, ...] = (),
    remarks: tuple[str, ...] = (),
) -> EdvFit:
    """Fit a table that is indexed by unit. `known` holds reasons why step one may lack a unit.

    `cautions` and `remarks` become notes, the first with a warning.
    """
    if method is None:
        method = "reml" if formula.random else "fgls1"
    choose("method", method, WEIGHTINGS)
    if formula.random:
        cluster = group_column(formula, method, cluster)
        choose("cov_type", cov_type, (None, *NestedEdvModel.cov_types))
    else:
        choose("cov_type", cov_type, (None, *CLUSTERED) if cluster else (None, *UNCLUSTERED))
    needed = {"fgls2": nobs, "ols": ""}.get(method, se)
    if needed is None:
        what = (
            "nobs=, the column of sample sizes" if method == "fgls2" else "se=, the column of standard errors"
        )
        raise UsageError(
            f"method={method!r} needs {what}. method='fgls2' needs only sizes, and 'ols' neither."
        )

    chosen = table[select(table, subset)]
    design = build_design(formula, chosen, also=[name for name in (needed, cluster) if name])
    units, x = chosen.index[design.rows], design.fixed.values
    left_out = _left_out(chosen, design, known, table.index if subset is None else None)
    if len(units) <= x.shape[1]:
        lost = f" Left out: {by_reason(left_out)}." if len(left_out) else ""
        raise DataError(
            f"{len(units)} units are too few for the {x.shape[1]} coefficients of step two.{lost}"
        )
    check_rank(design.fixed)
    errors, sizes = (_precision(chosen, name, design.rows, name == needed) for name in (se, nobs))
    clusters, named = (None, units) if cluster is None else pd.factorize(design.frame[cluster], sort=True)
    if clusters is not None and clusters.max() == 0:
        raise DataError(f"All units lie in one cluster of {cluster!r}. Clustered errors need at least two.")

    y = design.outcome()
    variances = None if errors is None else errors.to_numpy() ** 2
    counts = None if sizes is None else sizes.to_numpy()
    between_groups = [covariance(INTERCEPT, INTERCEPT, cluster)] if formula.random else []
    parameters = (*coefficients(design.fixed.products), *between_groups, BETWEEN_UNITS)
    kind: type[EdvModel] = NestedEdvModel if formula.random else EdvModel
    model = kind(
        parameters=parameters, x=x, y=y, variances=variances, sizes=counts, method=method, clusters=clusters
    )
    if cov_type is not None and COV_TYPES[cov_type].refits and len(units) < x.shape[1] + 2:
        raise DataError(
            f"Leaving one unit out needs at least {x.shape[1] + 2} units, but there are {len(units)}."
        )
    if isinstance(model, NestedEdvModel):
        check_groups(model, str(cluster))
    try:
        estimate = model.fit()
    except NoEstimate as failure:
        raise no_maximum(failure, "try method='fgls1', with cluster= for units inside larger ones") from None

    if len(left_out):
        cautions += (f"Step two leaves out {len(left_out):,} of the units: {by_reason(left_out)}.",)
    notes = [*remarks, *design.fixed.notes(), *(said for note in cautions for said in caution(note))]
    options, groups = {"method": method, "cov_type": cov_type or "auto"}, (cluster or "", pd.Index(named))
    shared: dict[str, Any] = {"model": model, "outcome": outcome, "method": method, "cluster": cluster}
    shared |= {
        "estimates": pd.Series(y, units, name=outcome),
        "se": errors,
        "sizes": sizes,
        "left_out": left_out,
    }
    if formula.random:
        return nested_fit(fit_fields(design, estimate, options, tuple(notes), groups) | shared, groups)
    found: WeightedFits = estimate.point
    if found.constrained:
        notes += on_boundary(_constraint(found))
    if method == "fgls2" and np.isnan(found.proportion):
        notes.append(
            "All units have the same size, so fgls2 weights them equally and cannot split the variance."
        )

    return EdvFit(
        title=f"Two-step analysis: step two ({method})",
        **fit_fields(design, estimate, options, tuple(notes), groups),
        **shared,
        weights=pd.Series(found.weights, units, name="weight"),
        leverage=pd.Series(found.leverage, units, name="leverage"),
        sigma2=float(found.sigma2),
        sampling_variance_proportion=float(found.proportion),
        constrained=bool(found.constrained),
    )


def _precision(table: pd.DataFrame, name: str | None, rows: np.ndarray, used: bool) -> pd.Series | None:
    """Return the standard errors or sizes of the fitted units, which must be positive if they are `used`."""
    if name is None:
        return None
    values = pd.Series(numbers(find_column(table, name), name)[rows], table.index[rows], name=name)
    if used and (bad := ~((values > 0) & np.isfinite(values))).any():
        raise DataError(
            f"{name!r} must be positive and finite, but is not for {listing(labels(values.index[bad]))}."
        )
    return values


def _left_out(
    table: pd.DataFrame, design: ModelFrame, known: pd.Series | None, everyone: pd.Index | None
) -> pd.Series:
    """Return the reason for each unit that is not fitted, including those that never reached the table."""
    lost = table.take(np.setdiff1d(np.arange(len(table)), design.rows))
    missing = pd.DataFrame({name: is_missing(find_column(lost, name)) for name in design.frame})
    reasons = [_lacks(list(missing.columns[row])) for row in missing.to_numpy()]
    left_out = pd.Series(reasons, lost.index, dtype=object, name="reason")
    if known is None or known.empty:
        return left_out
    known = known.groupby(level=list(range(known.index.nlevels)), sort=False).agg("; ".join)
    explained = left_out.index.isin(known.index)
    both = left_out[explained] + "; " + known.reindex(left_out.index[explained])
    left_out[explained] = [reason.removeprefix("no estimate; ") for reason in both]
    if everyone is None:
        return left_out
    return pd.concat([left_out, known[~known.index.isin(everyone)].rename("reason")])


def _lacks(columns: list[str]) -> str:
    """Say what a unit lacks, without the names that step one gives its columns."""
    own = [name for name in columns if not name.startswith(("_b_", "_se_", "_stat_", "_n_model"))]
    lacks = ["no estimate"] if len(own) < len(columns) else []
    if own:
        lacks.append(f"no value of {listing(own)}")
    return " and ".join(lacks)


def _constraint(found: WeightedFits) -> str:
    if found.sigma2 == 0:
        return (
            "The estimates scatter no more than their sampling error explains. The estimate of sigma2 was "
            "negative and is set to zero, which makes the sampling variance proportion 1."
        )
    return (
        "Smaller units scatter no more than larger ones. The estimate of the sampling variance was negative "
        "and is set to zero, which makes its proportion 0 and the weights equal."
    )
