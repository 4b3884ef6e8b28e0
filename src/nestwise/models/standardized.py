"""The standardised slopes of a contextual model, and their jackknife."""

import numpy as np

from nestwise.estimators.estimate import Estimate, NoEstimate
from nestwise.estimators.latent.manifest import ManifestModel
from nestwise.estimators.latent.model import LatentModel
from nestwise.estimators.latent.terms import Terms
from nestwise.inference.jackknife import jackknife, jackknife_progress
from nestwise.inference.sandwich import FixedDf, Uncertainty
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers

_FOLDS = 100
_MANY = 500  # clusters, from which the jackknife and the delta method agree
_SLIGHT = 0.03  # unless one has more leverage than this


def split_slopes(terms: Terms) -> Integers:
    """Return where the main effects of the split terms stand among the coefficients."""
    return terms.mains[terms.targets[terms.mains] >= terms.p]


def standardize(model: ManifestModel | LatentModel, values: Floats, level_variances: Floats) -> Floats:
    """Return the `split_slopes`, each times its part's SD over the outcome's SD at that level."""
    outcome = np.where(level_variances[-1] > 0, level_variances[-1], np.nan)
    ratios = np.sqrt(model.part_variances(level_variances) / outcome).ravel()
    slopes = split_slopes(model.terms)
    return values[slopes] * ratios[model.terms.targets[slopes] - model.terms.p]


def standardized_uncertainty(estimate: Estimate, standardized: Floats) -> Uncertainty:
    """Refit the model and the empty ones without each cluster, or each of 100 random sets of clusters.

    A survey has its own replicates, and very many clusters need no refits.
    """
    model = estimate.model
    assert isinstance(model, ManifestModel | LatentModel)

    def shift(other: ManifestModel | LatentModel) -> Floats:
        try:
            return standardize(other, other.fit().values, other.level_variances()) - standardized
        except (NoEstimate, np.linalg.LinAlgError):
            return np.nan * standardized

    if (survey := model.survey) is not None:
        cov = survey.resampled(lambda each: np.array([shift(model.with_weights(own)) for own in each]))
        return Uncertainty("replicates", cov, FixedDf(survey.df))
    if (linearised := _linearised(estimate, model, standardized)) is not None:
        return Uncertainty("robust", linearised, FixedDf(model.n_clusters - 1))
    folds = min(model.n_clusters, _FOLDS)
    fold = np.random.default_rng(0).permutation(model.n_clusters) % folds
    quick = model.without_sets(estimate, fold) if isinstance(model, LatentModel) else {}
    shifts: list[np.ndarray] = [standardize(model, *found) - standardized for found in quick.values()]
    others = [left_out for left_out in range(folds) if left_out not in quick]
    with jackknife_progress(others) as bar:
        shifts += [shift(model.only(fold != left_out)) for left_out in bar.over(others)]
    return Uncertainty("jackknife", jackknife(np.array(shifts)), FixedDf(folds - 1))


def _linearised(
    estimate: Estimate, model: ManifestModel | LatentModel, standardized: Floats
) -> Floats | None:
    """Return the covariance from each cluster's influence, if every one is small.

    The slope is ``b sqrt(part / outcome)``, so it changes by ``db sqrt(part / outcome)``, and by half of
    itself times the relative changes of the two variances.
    """
    if model.n_clusters < _MANY or estimate.status != status.CONVERGED:
        return None
    if estimate.working.leverage.max() > _SLIGHT or (by_level := model.level_influence()) is None:
        return None
    variances, slopes = model.level_variances(), split_slopes(model.terms)
    with np.errstate(divide="ignore", invalid="ignore"):  # at a level that the data lack
        relative = model.part_influence(by_level) / model.part_variances(variances)
        relative -= by_level[:, -1:] / variances[-1]
    relative = relative.reshape(len(relative), -1)[:, model.terms.targets[slopes] - model.terms.p]
    ratios = standardize(model, np.ones(model.n_params), variances)
    influence = estimate.influence[:, slopes] * ratios + standardized * relative / 2
    return influence.T @ influence
