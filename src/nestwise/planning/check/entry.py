"""``nw.check``: how far a method can be trusted on the user's own design."""

from dataclasses import replace

import pandas as pd

from nestwise.errors import UsageError
from nestwise.models.contextual_fit import ContextualFit
from nestwise.models.edv_fit import EdvFit
from nestwise.models.pooled_fit import SingleLevelFit
from nestwise.models.results import Fit
from nestwise.planning.check.contextual import contextual_trial
from nestwise.planning.check.edv import edv_trial
from nestwise.planning.check.fit_to_data import examine
from nestwise.planning.check.mixed import mixed_trial, pooled_trial
from nestwise.planning.check.result import Check
from nestwise.planning.check.trial import Trial
from nestwise.simulation.runner import simulate

_FIRST_IMPUTATION = (
    "The check is of the first imputation, as if those data were complete. It cannot tell whether the "
    "imputations are right."
)


def check(
    fit: Fit,
    reps: int = 500,
    seed: int = 0,
    *,
    population: str | None = None,
    groups: pd.Series | None = None,
    random: str | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Check:
    """Test a fit against its data, then simulate from it, and judge its method and that method's rivals.

    Two tests come first: whether slopes vary between groups more than the model allows, and whether the
    clusters show larger errors than the model does. A failure goes into the verdict of each term that it
    affects.

    Then the estimates become the truth. The group sizes and predictors stay as they are, but for the split
    predictors of a latent population, whose sampling error is the point. Each method is fitted to the
    same samples. The check cannot tell whether the model is right in any other way.

    Parameters
    ----------
    fit
        A result of `contextual` (manifest against latent), of `lmm`, `glmm` or `pooled` (pooled against
        multilevel), or of `edv` (the four weightings). Of a combined fit, the first imputation is checked.
    reps, seed
        The number of samples, and their seed. With 500, a coverage has a Monte Carlo error of about 0.01.
    population : {"latent", "manifest"}, optional
        For a contextual fit. By default a group's rows are a sample from it, so its mean has sampling
        error; a fit with ``population_sizes`` is its own population. With ``"manifest"`` the observed
        means are themselves what acts on the outcome.
    groups : Series, optional
        For a pooled fit: each row's group, such as ``data["school"]``. By default, the column that the
        fit clusters by or absorbs.
    random : str, optional
        For a pooled fit: the effects that vary between those groups, such as ``"1 + x"``. By default ``"1"``.
    workers, progress
        As in `simulate`.

    Examples
    --------
    >>> import nestwise as nw
    >>> fit = nw.lmm("mAch ~ meanses + (1 | school)", nw.datasets.load("hsb82"))
    >>> nw.check(fit, reps=200).table.loc["meanses", "verdict"].to_dict()
    {'multilevel': 'no fault found', 'pooled': 'covers too rarely', 'cluster-robust': 'no fault found'}
    """
    if not isinstance(fit, Fit):
        raise UsageError(
            "nw.check takes a fit of nw.contextual, nw.lmm, nw.glmm, nw.pooled or step two (first.edv or "
            f"nw.edv), not {type(fit).__name__}."
        )
    first = fit.single_fits[0]
    trial = trial_of(first, population, groups, random)
    if fit.imputations:
        trial = replace(trial, notes=[_FIRST_IMPUTATION, *trial.notes])
    return run_trial(first, trial, reps, seed, workers, progress)


def run_trial(
    fit: Fit, trial: Trial, reps: int, seed: int, workers: int | None = None, progress: bool = True
) -> Check:
    """Simulate a fit's trial, and test its model against the data."""
    # Nothing that was computed from a user's data goes to the store.
    simulation = simulate(trial.study(), reps, seed, workers=workers, store=False, progress=progress)
    return Check(fit, trial, simulation, *examine(trial, seed))


def trial_of(
    fit: Fit, population: str | None = None, groups: pd.Series | None = None, random: str | None = None
) -> Trial:
    """Choose the population and the rivals. Each paper asks its own question, so this goes by the model."""
    if population is not None and not isinstance(fit, ContextualFit):
        raise UsageError("population= applies only to a fit of nw.contextual.")
    if isinstance(fit, SingleLevelFit):
        return pooled_trial(fit, groups, random or "1")
    if groups is not None or random is not None:
        raise UsageError(
            "groups= and random= apply only to a fit of nw.pooled: the others know their groups."
        )
    if isinstance(fit, ContextualFit):
        return contextual_trial(fit, population)
    return edv_trial(fit) if isinstance(fit, EdvFit) else mixed_trial(fit)
