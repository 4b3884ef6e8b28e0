"""The slopes of many three-level samples with one predictor, as a study needs them."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import helmert

from nestwise.estimators.estimate import NoEstimate
from nestwise.estimators.latent.balanced import balanced_fits
from nestwise.estimators.latent.balanced_stabilised import stabilised_fits
from nestwise.estimators.latent.cells import Cells
from nestwise.estimators.latent.implied import GroupDesign
from nestwise.estimators.latent.model import LatentModel
from nestwise.estimators.latent.sample import Sample
from nestwise.estimators.latent.shares import Shares
from nestwise.estimators.latent.statistics import Statistics
from nestwise.estimators.latent.system.layout import Layout
from nestwise.estimators.latent.system.search import maximise
from nestwise.estimators.latent.system.starts import starts
from nestwise.estimators.latent.system.structure import Structure
from nestwise.estimators.latent.system.surface import SystemSurface
from nestwise.estimators.latent.terms import Terms
from nestwise.inference.jackknife import jackknife
from nestwise.inference.sandwich import sandwich
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers

Slopes = tuple[Floats, Floats, Integers]
_LATENT, _MANIFEST = Terms.main_effects(1, 1, 3), Terms.main_effects(4, 0, 3)


def fit_samples(samples: Sequence[Sample], covariate: str, cov_type: str, of: Floats | None = None) -> Slopes:
    """Return the slopes (samples, 3), or the contrasts `of` (c, 3) them, their errors and each status."""
    of = np.eye(3) if of is None else of
    slopes, errors = np.full((2, len(samples), len(of)), np.nan)
    codes = np.full(len(samples), status.FAILED)
    for i, sample in enumerate(samples):
        try:
            coef, cov, code = _fit(sample, covariate, cov_type)
        except NoEstimate as failure:
            codes[i] = failure.status
        except np.linalg.LinAlgError:
            continue
        else:
            slopes[i], codes[i] = np.where(of != 0, of * coef[1:4], 0).sum(axis=1), code
            pairs = of[:, :, None] * of[:, None]  # an undefined slope spoils only the contrasts that use it
            errors[i] = np.sqrt(np.where(pairs != 0, pairs * cov[1:4, 1:4], 0).sum(axis=(1, 2)))
    return slopes, errors, codes


def _fit(sample: Sample, covariate: str, cov_type: str) -> tuple[Floats, Floats, int]:
    """Return the parameters, with the four coefficients first, their covariance, and the status."""
    if covariate == "stabilised":
        return _stabilised(sample, cov_type)
    if covariate == "latent":
        model = LatentModel(sample=sample, terms=_LATENT)
    else:  # with no rows to give the linear estimator, the three parts are further terms of this one
        model = LatentModel(sample=sample.at_observed_means(1)[0], terms=_MANIFEST)
    fit = model.fit()
    return fit.coef, model.cluster_cov(fit, cov_type) if cov_type != "model" else fit.cov, fit.status


def _stabilised(sample: Sample, cov_type: str) -> tuple[Floats, Floats, int]:
    """Do the same for the stabilised model. With no rescaling, its parameters are the standard ones."""
    layout = Layout(Structure(1, 3, (0, 1), (0, 0), (-1,), {1: _LATENT}), sample)
    design = GroupDesign(Cells.of_statistics(sample), Shares.of(sample, None), 1)
    found = maximise(SystemSurface.of(layout, design, stabilised=True), starts(layout))
    if cov_type == "jackknife":
        cov = jackknife(found.without(np.arange(len(found.scores))) - found.standard)
    else:
        meat = found.information if cov_type == "model" else found.scores.T @ found.scores
        cov = sandwich(found.jacobian @ found.bread, meat)
    return found.standard, cov, found.status


def fit_balanced(
    samples: Floats, n2: int, n1: int, covariate: str, cov_type: str, of: Floats | None = None
) -> Slopes:
    """Do the same for the samples of `balanced_fits`: in closed form, or else by the general estimator."""
    if covariate == "stabilised":
        slopes, root, codes = stabilised_fits(samples, n2, n1, cov_type)
        of = np.eye(3) if of is None else of
        return slopes @ of.T, np.linalg.norm(root @ of.T, axis=1), codes
    slopes, errors, codes = balanced_fits(samples, n2, n1, covariate == "latent", cov_type == "jackknife")
    if of is not None:
        shifts = _shifts(samples, n2, n1, covariate == "latent", cov_type == "jackknife")
        slopes, errors = slopes @ of.T, np.linalg.norm(shifts @ of.T, axis=1)
    rest = np.flatnonzero((codes == status.NOT_CONVERGED) | (cov_type == "model"))
    if len(rest):
        contrasts = np.zeros((n2, 2))  # any group means with the right cross-products give the same fit
        contrasts[:, : n2 - 1] = helmert(n2).T[:, :2]
        general = [unpack_balanced(samples[i], n1, contrasts) for i in rest]
        slopes[rest], errors[rest], codes[rest] = fit_samples(general, covariate, cov_type, of)
    return slopes, errors, codes


def _shifts(samples: Floats, n2: int, n1: int, latent: bool, jackknife: bool) -> Floats:
    """Return the terms (samples, clusters, 3) whose squares `balanced_fits` adds up to its variances."""
    clusters, means = samples.shape[1], samples[..., 6:] - samples[..., 6:].mean(axis=1, keepdims=True)
    top = n1 * n2 * means[..., :1] * means
    strata = np.stack([samples[..., :2] / (n2 * (n1 - 1)), samples[..., 3:5] / (n2 - 1), top], axis=2)
    own = np.diff(strata, axis=2, prepend=0) if latent else strata  # the last axis holds xx and xy
    total = own.sum(axis=1, keepdims=True)
    slopes = total[..., 1] / total[..., 0]
    if not jackknife:
        return (own[..., 1] - slopes * own[..., 0]) / total[..., 0]
    own[:, :, 2] += top / (clusters - 1)  # the grand means move too
    return ((total - own)[..., 1] / (total - own)[..., 0] - slopes) * np.sqrt(1 - 1 / clusters)


def unpack_balanced(sample: Floats, n1: int, contrasts: Floats) -> Sample:
    """Spread a balanced sample's group means along `contrasts` (n2, 2), orthonormal and summing to zero."""
    within, between = sample[:, [0, 1, 1, 2, 3, 4, 4, 5]].reshape(-1, 2, 2, 2).swapaxes(0, 1)
    means = sample[:, None, 6:] + contrasts @ upper_root(between / n1)
    n3, n2, _ = means.shape
    return one_predictor(np.arange(n3 + 1) * n2, np.full(n3 * n2, n1), means.reshape(-1, 2), within)


def one_predictor(first: Integers, sizes: Integers, means: Floats, within: Floats) -> Sample:
    """Wrap the `Statistics` of x and y alone, which are already on a scale near 1."""
    columns = np.column_stack((np.ones(len(means)), means))
    within, weights = np.ascontiguousarray(within), (np.ones(len(sizes)), np.ones(len(within)))
    data = Statistics(first, sizes.astype(float), columns, np.array([1, 2]), within, *weights)
    return Sample(data, np.zeros(3), np.ones(3), np.array([-1, 0, 0]), 3)


def upper_root(matrices: Floats) -> Floats:
    """Return the triangular R with ``R.T @ R`` equal to each 2 x 2 matrix, which may have rank one."""
    roots = np.zeros_like(matrices)
    roots[:, 0] = matrices[:, 0] / np.sqrt(matrices[:, :1, 0] + 1e-300)
    roots[:, 1, 1] = np.sqrt(np.maximum(matrices[:, 1, 1] - roots[:, 0, 1] ** 2, 0))
    return roots
