"""Power, bias and coverage of every design, from a formula and the few designs that were simulated.

The formula's error is taken as a Gaussian process that is smooth in the logarithms of the sizes, and
larger where few units inform a term. So each simulation also corrects the designs around it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from nestwise.numerics.arrays import Floats, Integers
from nestwise.planning.plan.targets import BIAS, POWER

# The formula's expected error in power, bias and coverage: a constant, and a part that falls as 1 / units.
_ERROR_AT_ANY_SIZE = np.array([0.015, 0.015, 0.004])
_ERROR_TIMES_UNITS = np.array([0.8, 1.0, 0.5])
_INFLATIONS = (1, 2, 4, 8)  # of that error, where the simulations show that it is larger
_LENGTH_SCALE = 0.9  # the difference in log size over which the error changes


@dataclass(frozen=True)
class SimulatedDesign:
    """One simulation of the design numbered `design`.

    Attributes
    ----------
    values, errors : (terms, 3)
        Power, relative bias and coverage, and their Monte Carlo errors.
    boundary, unusable : float
        The shares of fits on the boundary, and of those that gave no test of a planned term.
    """

    design: int
    stage: str
    reps: int
    values: Floats
    errors: Floats
    boundary: float
    unusable: float


class Emulator:
    """Predicts the measures of `designs`, given the `formula`'s (designs, terms, 3) and its `units`."""

    def __init__(self, designs: Integers, formula: Floats, units: Floats) -> None:
        self.places, self.formula = np.log(designs) / _LENGTH_SCALE, formula
        self.doubt = _ERROR_AT_ANY_SIZE + _ERROR_TIMES_UNITS / np.maximum(units, 4)[..., None]
        power = formula[..., POWER]
        self.doubt[..., POWER] *= np.sqrt(np.maximum(4 * power * (1 - power), 0.25))

    def predict(self, trials: Sequence[SimulatedDesign]) -> tuple[Floats, Floats]:
        """Return the expected measures (designs, terms, 3) and their standard deviations."""
        mean, sd = self.formula.copy(), self.doubt.copy()
        if not trials:
            return mean, sd
        tried, trial_of = np.unique([trial.design for trial in trials], return_inverse=True)
        values = np.array([trial.values for trial in trials])
        errors = np.array([trial.errors for trial in trials])
        reps = np.array([trial.reps for trial in trials])[:, None, None]

        # Average the trials of each design, weighted by their precision.
        precision = np.nan_to_num(1 / (errors**2 + 1 / reps**2))  # a rate of 0 or 1 has an error too
        membership = (trial_of == np.arange(len(tried))[:, None]).astype(float)
        weight = np.tensordot(membership, precision, 1) + 1e-9
        observed = np.tensordot(membership, precision * np.nan_to_num(values), 1) / weight
        # The formula's error there, and the variance of the simulation's, in units of the error expected.
        residual = (observed - mean[tried]) / sd[tried]
        noise = 1 / (weight * sd[tried] ** 2)

        # The correlation of each design's error with those of the tried ones. All share 30% of it.
        near = 0.3 + 0.7 * np.exp(-0.5 * cdist(self.places, self.places[tried], "sqeuclidean"))
        for term, measure in np.ndindex(mean.shape[1:]):  # the normal distribution, given the residuals
            at = (slice(None), term, measure)
            scale, whiten = _likeliest(near[tried], residual[at], noise[at])
            loadings = near @ (scale * whiten.T)
            mean[at] += sd[at] * (loadings @ (whiten @ residual[at]))
            sd[at] *= np.sqrt(np.maximum(scale - np.einsum("dt,dt->d", loadings, loadings), 0))
        rates = np.arange(3) != BIAS
        mean[..., rates] = mean[..., rates].clip(0, 1)
        return mean, sd


def _likeliest(near: Floats, residual: Floats, noise: Floats) -> tuple[float, Floats]:
    """Return the likeliest variance, and the inverse Cholesky factor of the residuals' covariance."""
    fits = []
    for inflation in _INFLATIONS:
        whiten = np.linalg.inv(np.linalg.cholesky(inflation**2 * near + np.diag(noise + 1e-6)))
        deviance = np.sum((whiten @ residual) ** 2) - 2 * np.log(whiten.diagonal()).sum()
        penalised = deviance + 2 * np.log(inflation)  # a larger error must earn its place
        fits.append((penalised, inflation**2, whiten))
    _, variance, whiten = min(fits, key=lambda fit: fit[0])
    return variance, whiten
