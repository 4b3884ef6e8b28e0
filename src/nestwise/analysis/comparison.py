"""Likelihood-ratio tests and information criteria for fits of the same rows."""

from collections.abc import Mapping
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from nestwise import limits
from nestwise.analysis.added import WALD_COLUMNS, added_test
from nestwise.analysis.between_groups import side_by_side
from nestwise.analysis.likelihoods import (
    Aligned,
    align,
    group_means,
    multipliers,
    needs_one_rule,
    on_one_scale,
)
from nestwise.analysis.protocol import Fitted
from nestwise.analysis.residual_nesting import holds_effects, holds_residuals
from nestwise.analysis.strata import Stratum
from nestwise.design.nesting import is_nested
from nestwise.errors import FitError, UsageError
from nestwise.estimators.parameters import positions
from nestwise.numerics.arrays import Integers
from nestwise.numerics.shares import share_mcse
from nestwise.progress import Progress

_TIE = 1e-6  # of the statistic: what two searches for one maximum may differ by
_SHORTFALL = 0.02  # and what two settled quadrature rules may; a statistic further below zero is no tie
_BLOCK = 2_000_000  # outcomes that are simulated at one time
_AT_A_TIME = 50  # samples that are fitted between two moves of the progress bar
_COLUMNS = [
    "n_params",
    "llf",
    "aic",
    "bic",
    "statistic",
    "df",
    "p_value",
    "likelihood",
    "test",
    *WALD_COLUMNS,
]


def compare(*fits: Fitted | Mapping[str, Fitted], bootstrap: int = 0, seed: int = 0) -> pd.DataFrame:
    """Compare fits of the same rows by AIC and BIC, and test each against the one before it.

    REML fits are refitted by ML if the fixed parts differ, and if one fit uses Laplace's approximation, all
    are refitted by it. A test that adds a variance refers to an equal mixture of the chi-squares with df - 1
    and df degrees of freedom, which is conservative for several.

    A likelihood ratio trusts the model. So added coefficients also get the larger fit's own Wald test,
    which by default is cluster-robust.

    Parameters
    ----------
    *fits
        Two or more, or one dict that names them. Otherwise the rows are named by the formulas.
    bootstrap, seed
        So many samples, such as 999, are drawn from the smaller model of each pair to find the p value.

    Returns
    -------
    DataFrame
        A row for each fit: ``n_params``, ``llf``, ``aic``, ``bic``, ``statistic``, ``df`` and ``p_value``.
        ``likelihood`` says which was compared, and ``test`` how, or why not. A bootstrap adds ``p_mcse``.
        The Wald test has the columns of ``fit.test``, each with ``wald_`` before its name. Fits that
        differ in their fixed terms add the proportional change in each level's variance, as ``pcv(school)``.
        Logistic and count models add its median ratio and that ratio's interval. Both are of the fits as
        given.

    Raises
    ------
    DataError
        If the fits have different rows or outcomes, or likelihoods that cannot be compared.

    Examples
    --------
    >>> import nestwise as nw
    >>> pupils = nw.datasets.load("hsb82")
    >>> small = nw.lmm("mAch ~ cses + (1 | school)", pupils)
    >>> large = nw.lmm("mAch ~ cses + (1 + cses | school)", pupils)
    >>> nw.compare(small, large).iloc[1][["likelihood", "test"]].to_list()
    ['REML', 'chi-square mixture']
    """
    if isinstance(bootstrap, bool) or not isinstance(bootstrap, Integral) or bootstrap < 0:
        raise UsageError(f"bootstrap is a number of samples, such as 999; got {bootstrap!r}.")
    limits.within("bootstrap samples", bootstrap, limits.PLANNED_REPS)
    names, listed = _named(fits)
    as_fitted = align(listed)
    aligned, rng = on_one_scale(as_fitted), np.random.default_rng(seed)
    by_laplace = needs_one_rule(as_fitted) and any(_points(each.fit) == 1 for each in aligned)
    tests: list[dict[str, Any]] = [{"test": ""}]
    for pair, fitted_pair in zip(pairwise(aligned), pairwise(as_fitted), strict=True):
        small, large = sorted(pair, key=_size)
        if _size(small) < _size(large) and _nested(small, large):
            tests.append(_test(small, large, bootstrap, rng) | added_test(*sorted(fitted_pair, key=_size)))
        else:
            tests.append({"test": "none: not nested"})
    rows = []
    for each, test in zip(aligned, tests, strict=True):
        fit, kind = each.fit, each.fit.estimate.kind
        likelihood = f"{kind}, Laplace" if by_laplace else kind
        own = {"n_params": fit.n_params, "llf": fit.estimate.llf, "aic": aic(fit), "bic": bic(fit)}
        rows.append(own | {"likelihood": likelihood} | test)
    index = pd.Index(names, name="model")
    found = pd.DataFrame(rows, index, [*_COLUMNS, "p_mcse"] if bootstrap else _COLUMNS)
    return pd.concat([found, side_by_side(listed).set_axis(index)], axis=1)


def aic(fit: Fitted) -> float:
    """Akaike's criterion, which counts every parameter. A fit without a likelihood has none: NaN."""
    return _criterion(fit, 2.0)


def bic(fit: Fitted) -> float:
    """The Bayesian criterion, with the rows as the sample size. A fit without a likelihood has none: NaN."""
    return _criterion(fit, float(np.log(len(fit.design.rows))))


def _criterion(fit: Fitted, penalty: float) -> float:
    return np.nan if fit.lacks_likelihood() else -2 * fit.estimate.llf + penalty * fit.n_params


def _points(fit: Fitted) -> int:
    return fit.estimate.model.points(fit.estimate)


def _named(fits: tuple[Any, ...]) -> tuple[list[str], list[Fitted]]:
    given = fits[0] if len(fits) == 1 and isinstance(fits[0], Mapping | list | tuple) else fits
    listed = list(given.values() if isinstance(given, Mapping) else given)
    if len(listed) < 2 or not all(isinstance(fit, Fitted) for fit in listed):
        raise UsageError("nw.compare needs two or more fits, as in nw.compare(small, large).")
    if isinstance(given, Mapping):
        return list(given), listed
    names = [_model_name(fit) for fit in listed]
    if len(set(names)) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
    return names, listed


def _model_name(fit: Fitted) -> str:
    return fit.formula if fit.residual_part is None else f"{fit.formula}; {fit.residual_part.options.text}"


def _size(each: Aligned) -> int:
    return each.fit.n_params


def _test(small: Aligned, large: Aligned, bootstrap: int, rng: np.random.Generator) -> dict[str, Any]:
    df = _size(large) - _size(small)
    statistic = 2 * (large.fit.estimate.llf - small.fit.estimate.llf)
    has_clusters = large.fit.strata or large.fit.residual_part is not None or large.fit.modelled_terms()
    if large.fit.design.levels and not has_clusters:
        return {"test": "none: the likelihood ignores the clusters"}
    if statistic < -_SHORTFALL:
        return {"test": "none: the larger model's search ended below the smaller's"}
    found = {"statistic": statistic if statistic > _TIE else 0.0, "df": df}
    if bootstrap:
        return found | _bootstrap(small, large, statistic, bootstrap, rng)
    mixture = _count_bounded(large.fit) > _count_bounded(small.fit)
    tails = [special.chdtrc(d, statistic) if d else 0.0 for d in ([df - 1, df] if mixture else [df])]
    p_value = np.mean(tails) if statistic > _TIE else 1.0
    return found | {"p_value": p_value, "test": "chi-square mixture" if mixture else "chi-square"}


def _count_bounded(fit: Fitted) -> int:
    """Count the parameters that cannot be negative, but may be zero in a smaller model."""
    bounded = [own for own in fit.estimate.parameters if own.bounds[0] == 0 and not own.is_residual]
    return sum(not (own.of_residuals and own.role == "variance") for own in bounded)


def _bootstrap(
    small: Aligned, large: Aligned, observed: float, samples: int, rng: np.random.Generator
) -> dict[str, Any]:
    source, step, found = small.fit.estimate, max(1, _BLOCK // len(small.rows)), []
    with Progress("Bootstrap", samples, "samples") as bar:
        for done in range(0, samples, step):
            drawn = source.model.simulate(source.values, rng, min(step, samples - done))[:, small.rows]
            for some in np.split(drawn, range(_AT_A_TIME, len(drawn), _AT_A_TIME)):
                llf = [
                    each.fit.estimate.model.refit(some[:, np.argsort(each.rows)], "model").llf
                    for each in (small, large)
                ]
                found.append(2 * (llf[1] - llf[0]))
                bar.advance(len(some))
    statistics = np.concatenate(found)
    used = int(np.isfinite(statistics).sum())
    if not used:
        raise FitError("No bootstrap sample could be fitted by both models.")
    p_value = (1 + (statistics >= observed - _TIE).sum()) / (1 + used)
    test = f"bootstrap of {used:,}"
    if used < samples:
        test += f" ({samples - used:,} more failed)"
    return {"p_value": p_value, "p_mcse": share_mcse(p_value, used), "test": test}


def _nested(small: Aligned, large: Aligned) -> bool:
    """Tell whether the larger model holds the smaller, from their columns and groups and not their names."""
    a, b = small.fit, large.fit
    if a.link != b.link or (_is_dispersed(a) and not _is_dispersed(b)) or a.latent_paths() - b.latent_paths():
        return False
    holds_strata = all(
        any(_holds_random(own, small.rows, other, large.rows) for other in b.strata)
        or holds_effects(own, small, large)
        for own in a.strata
    )
    return holds_strata and _holds_fixed(small, large) and holds_residuals(small, large)


def _is_dispersed(fit: Fitted) -> bool:
    return bool(positions(fit.estimate.parameters, "dispersion"))


def _holds_fixed(small: Aligned, large: Aligned) -> bool:
    """Tell whether the larger model's linear predictor can take every value that the smaller one's can.

    It must span the smaller model's columns, its absorbed constants, and the difference of the two offsets.
    """
    gap = small.offset - large.offset
    same_offset = np.abs(gap).max() <= 1e-12 * np.abs(small.offset).max()
    needed = small.columns if same_offset else np.column_stack([small.columns, gap])
    basis = large.columns
    ours, theirs = small.fit.absorbed_groups(), large.fit.absorbed_groups()
    if ours is not None and (theirs is None or not is_nested(theirs[large.rows], ours[small.rows])):
        if ours.max() >= basis.shape[1] + (0 if theirs is None else theirs.max() + 1):
            return False
        needed = np.column_stack([needed, np.eye(ours.max() + 1)[ours[small.rows]]])
    if theirs is not None:  # its constants can stand for any column's means in their groups
        units = theirs[large.rows]
        basis = np.hstack([basis - group_means(basis, units), group_means(needed, units)])
    return multipliers(needed, basis) is not None


def _holds_random(own: Stratum, rows: Integers, other: Stratum, other_rows: Integers) -> bool:
    """Tell whether `other` has the same groups, and can take every covariance that `own` can."""
    if len(own.labels) != len(other.labels) or not is_nested(own.codes[rows], other.codes[other_rows]):
        return False
    ours, theirs = (each.z if each.written is None else each.written for each in (own, other))
    mixing = multipliers(ours[rows], theirs[other_rows])
    if mixing is None:
        return False
    used = np.abs(mixing) > 1e-8
    needed = used @ (own.places >= 0) @ used.T
    return not needed[other.places < 0].any()
