"""Linear mixed models on arrays: one sample, or a block of simulated ones.

The model is ``y = x @ beta + z @ u + e`` on rows that are sorted by group. The variance parameters
are the lower triangle of the effects' covariance, row by row and without the entries that are fixed
at zero, and then the residual variance: tau00, tau01, tau11, sigma2.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nestwise.errors import choose
from nestwise.estimators.covariance import COV_TYPES, jackknife
from nestwise.estimators.linear_clusters import NoEstimate, leave_clusters_out, predict_effects
from nestwise.estimators.linear_inference import infer, standard_errors
from nestwise.kernels import status
from nestwise.kernels.linalg import Floats, Integers
from nestwise.kernels.linear_fit import Solutions, estimable, fit_block, maximise, new_solutions
from nestwise.kernels.linear_groups import Model, Rows, compress, identified, standardise
from nestwise.kernels.linear_likelihood import cluster_scores, new_state
from nestwise.kernels.roots import free_pairs, square_jacobian, unpack


@dataclass(frozen=True)
class LinearEstimate:
    """One fit, with p coefficients, q random effects and k variance parameters.

    Attributes
    ----------
    coef, se, df : (p,)
    varcomp, varcomp_se : (k,)
        A variance that is estimated at zero has no standard error: NaN.
    cov : (p + k, p + k)
        Of the coefficients and then the variance parameters.
    effects_cov : (q, q)
        The covariance of the random effects.
    effects, effects_se : an array (groups, effects) for each level, outermost first
        The conditional means and standard deviations of the random effects, given the estimates.
    """

    status: int
    llf: float
    coef: Floats
    se: Floats
    df: Floats
    varcomp: Floats
    varcomp_se: Floats
    cov: Floats
    effects_cov: Floats
    effects: tuple[Floats, ...]
    effects_se: tuple[Floats, ...]


@dataclass(frozen=True)
class LinearEstimates:
    """The same for many fits, each with a first axis of samples. A failed fit's numbers are NaN."""

    status: Integers
    llf: Floats
    coef: Floats
    se: Floats
    df: Floats
    varcomp: Floats
    varcomp_se: Floats


def fit(
    x: Floats,
    z: Floats,
    y: Floats,
    starts: Integers,
    blocks: ArrayLike,
    *,
    reml: bool = False,
    cov_type: str = "model",
    weights: Floats | None = None,
    counts: Floats | None = None,
    outer: int = 0,
    clusters: Integers | None = None,
) -> LinearEstimate:
    """Fit one sample, or raise `NoEstimate`.

    Parameters
    ----------
    x, z, y : (rows, p), (rows, q) and (rows,)
        The fixed design, the random design and the outcome.
    starts : (groups + 1,)
        The first row of each innermost group. A group may be empty. Rows past the end are ignored.
    blocks : (q,)
        Effects with the same label are correlated. They must belong to the same level.
    weights : (rows,)
        Each row's power in the pseudo-likelihood.
    counts : (groups,)
        How many observations each group's rows stand for: by default their number, or summed weight.
        So any rows with a group's cross-products of [z, x, y] can take the place of its own.
    outer, clusters : int and (clusters + 1,)
        With three levels: how many of the first effects belong to the top level, and the first
        group of each of its clusters.
    """
    choose("cov_type", cov_type, COV_TYPES)
    p, model = x.shape[1], structure(blocks, x.shape[1], outer, reml)
    roots, starts, counts, clusters = _layout(len(y), starts, weights, counts, clusters)
    table, triangle = standardise(_plain(x), _plain(z), _plain(y), roots[: starts[-1]], model)
    rows = Rows(table, starts, counts, clusters)
    groups = compress(rows, model)
    if not estimable(groups, model, triangle):
        raise NoEstimate(status.NOT_IDENTIFIED)
    state = new_state(groups, model)
    best = maximise(groups, model, state)
    if best.status > status.BOUNDARY:
        raise NoEstimate(best.status)

    scores = np.empty((0, 0))
    if cov_type != "model":
        scores = cluster_scores(rows, groups, model, state, best.root[-1] ** 2)
    parts = (
        *best,
        state.beta,
        state.cov,
        triangle,
        square_jacobian(best.root, model.pairs),
        scores @ scores.T,
    )
    found = Solutions._make(np.asarray(part)[None] for part in parts)
    result = infer(found, model, groups.nobs, robust=cov_type == "robust")
    estimate, cov, df = result.estimate[0], result.cov[0], result.df[0]
    effects, effects_se = predict_effects(groups, model, state, best.root, result.effect_scale[0])
    if cov_type == "jackknife":
        shifts = leave_clusters_out(rows, groups, model, state, best.root, result.bread[0], scores)
        cov, df = jackknife(shifts @ result.scale[0].T, np.zeros(len(cov))), np.full(p, len(shifts) - 1.0)
    se = standard_errors(estimate, cov, p)
    return LinearEstimate(
        status=best.status,
        llf=float(result.llf[0]),
        coef=estimate[:p],
        se=se[:p],
        df=df,
        varcomp=estimate[p:],
        varcomp_se=se[p:],
        cov=cov,
        effects_cov=unpack(estimate[p:], model.pairs)[:-1, :-1],
        effects=effects,
        effects_se=effects_se,
    )


def fit_many(
    x: Floats,
    z: Floats,
    y: Floats,
    starts: Integers,
    blocks: ArrayLike,
    *,
    reml: bool = False,
    cov_type: str = "model",
    weights: Floats | None = None,
    counts: Floats | None = None,
    outer: int = 0,
    clusters: Integers | None = None,
) -> LinearEstimates:
    """Fit each of the samples in `y` (samples, rows) as `fit` does; a failure is a status.

    `x`, `z`, `starts`, `weights` and `counts` have a first axis of samples too, unless all samples
    share them: then it has length 1, or is left out. Except for the jackknife, the loop over the
    samples runs in one kernel, without the GIL.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> y = np.repeat(rng.normal(size=(500, 40)), 5, axis=1) + rng.normal(size=(500, 200))
    >>> ones = np.ones((200, 1))
    >>> fits = fit_many(ones, ones, y, np.arange(0, 201, 5), blocks=[0], reml=True)
    >>> fits.varcomp.mean(axis=0).round(1)
    array([1., 1.])
    """
    choose("cov_type", cov_type, COV_TYPES)
    size, p = len(y), x.shape[-1]
    model = structure(blocks, p, outer, reml)
    roots, starts, counts, clusters = _layout(y.shape[1], np.atleast_2d(starts), weights, counts, clusters)
    x, z = (_plain(design if design.ndim == 3 else design[None]) for design in (x, z))
    roots, counts = np.atleast_2d(roots, counts)
    if any(len(part) not in (1, size) for part in (x, z, starts, roots, counts)):
        raise ValueError(f"Each array needs a first axis of {size} samples, or of 1 if they share it.")
    if {x.shape[1], z.shape[1], roots.shape[1]} != {y.shape[1]} or z.shape[2] != model.pairs[-1, 0]:
        raise ValueError("x, z and the weights need the rows of y, and z a column for each label in blocks.")
    shapes = [(), (p,), (p,), (p,), (len(model.pairs),), (len(model.pairs),)]
    out = LinearEstimates(np.zeros(size, np.int64), *(np.full((size, *shape), np.nan) for shape in shapes))
    if cov_type == "jackknife":
        options: dict[str, Any] = {"reml": reml, "cov_type": cov_type, "outer": outer, "clusters": clusters}
        for r in range(size):
            own = [part[r % len(part)] for part in (x, z, y, starts, roots, counts)]
            try:
                one = fit(
                    own[0], own[1], own[2], own[3], blocks, weights=own[4] ** 2, counts=own[5], **options
                )
            except NoEstimate as failure:
                out.status[r] = failure.status
                continue
            for field in fields(out):
                getattr(out, field.name)[r] = getattr(one, field.name)
        return out

    found = new_solutions(size, p, model)
    fit_block(x, z, _plain(y), roots, starts, counts, clusters, model, cov_type == "robust", found)
    good = found.status <= status.BOUNDARY
    nobs = np.broadcast_to(counts.sum(axis=1), size)[good]
    result = infer(Solutions._make(part[good] for part in found), model, nobs, robust=cov_type == "robust")
    se = standard_errors(result.estimate, result.cov, p)
    out.status[:], out.llf[good], out.df[good] = found.status, result.llf, result.df
    out.coef[good], out.varcomp[good] = result.estimate[:, :p], result.estimate[:, p:]
    out.se[good], out.varcomp_se[good] = se[:, :p], se[:, p:]
    return out


def variances_identified(
    z: Floats, starts: Integers, blocks: ArrayLike, outer: int = 0, clusters: Integers | None = None
) -> bool:
    """Tell whether the random design identifies the variance parameters, whatever the outcome."""
    model = structure(blocks, 0, outer)
    roots, starts, counts, clusters = _layout(len(z), starts, None, None, clusters)
    table, _ = standardise(np.empty((len(z), 0)), _plain(z), roots, roots, model)
    return identified(compress(Rows(table, starts, counts, clusters), model), model)


def unexplained(x: Floats, z: Floats, y: Floats, starts: Integers) -> tuple[float, float]:
    """Return the root mean square of y's residual on x, and the share of its square that each group's z leaves."""
    model = structure(np.arange(z.shape[1]), x.shape[1])
    roots, starts, counts, clusters = _layout(len(y), starts, None, None, None)
    table, triangle = standardise(_plain(x), _plain(z), _plain(y), roots, model)
    compress(Rows(table, starts, counts, clusters), model)
    left, outcome = table[z.shape[1] : -2, 0].T, table[-2, 0]
    return float(triangle[-1, -1]), float(np.mean((outcome - left @ np.linalg.lstsq(left, outcome)[0]) ** 2))


def structure(blocks: ArrayLike, p: int, outer: int = 0, reml: bool = False) -> Model:
    """Describe a model with `p` coefficients to the kernels; the other arguments are those of `fit`."""
    labels = np.unique(np.asarray(blocks), return_inverse=True)[1].astype(np.int64)
    if not 0 <= outer < len(labels) or set(labels[:outer]) & set(labels[outer:]):
        raise ValueError("The innermost level needs an effect, and no block may span two levels.")
    return Model(
        np.append(labels, np.full(p + 1, -1)), free_pairs(np.append(labels, -1)), int(outer), bool(reml)
    )


def _layout(
    rows: int, starts: Integers, weights: Floats | None, counts: Floats | None, clusters: Integers | None
) -> tuple[Floats, Integers, Floats, Integers]:
    """Fill in the defaults, and check the indices, which kernels do not. Weights become their roots."""
    starts = _plain(starts, np.int64)
    sizes = np.diff(starts)
    clusters = np.arange(starts.shape[-1]) if clusters is None else _plain(clusters, np.int64)
    if starts[..., 0].any() or (sizes < 0).any() or (starts[..., -1] > rows).any():
        raise ValueError(f"starts must rise from 0 to at most {rows}, the number of rows.")
    if clusters[0] != 0 or (np.diff(clusters) < 0).any() or clusters[-1] != sizes.shape[-1]:
        raise ValueError(f"clusters must rise from 0 to {sizes.shape[-1]}, the number of groups.")
    if counts is None and weights is not None:
        running = np.insert(np.cumsum(weights, axis=-1), 0, 0.0, axis=-1)
        counts = np.diff(np.take_along_axis(np.array(running, ndmin=starts.ndim), starts, axis=-1))
    counts = _plain(sizes if counts is None else counts)
    if counts.shape[-1] != sizes.shape[-1]:
        raise ValueError("counts needs one number for each group.")
    return np.ones(rows) if weights is None else _plain(np.sqrt(weights)), starts, counts, clusters


def _plain(array: ArrayLike, dtype: type = np.float64) -> Any:
    """Return the one kind of array that the kernels are compiled for."""
    return np.require(array, dtype, ["C", "W", "E"])
