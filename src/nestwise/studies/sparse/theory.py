"""What pooling does in large samples, by algebra: a check on the simulation that needs none."""

import math

from nestwise.studies.sparse.population import RESIDUAL_VARIANCE, Population


def pooled_se_bias(population: Population, group_size: int) -> dict[str, float]:
    """Return, by term, how far the usual standard errors of least squares are off with balanced groups.

    With n rows a group, slope variance t = tau11 Var(x) and total variance v = sigma2 + tau00 + t, they
    understate the sampling variance by the factor 1 + (n - 1) tau00 / v for the intercept and z, and by
    1 + (n + 1) t / v for x and x:z. This holds when x and z are uncorrelated.

    Examples
    --------
    >>> round(pooled_se_bias(Population(), 20)["z"], 2)
    -0.4
    """
    intercepts = population.tau("linear")
    slopes = intercepts * population.predictor_sd**2
    total = RESIDUAL_VARIANCE["linear"] + intercepts + slopes
    between = (1 + (group_size - 1) * intercepts / total) ** -0.5 - 1
    within = (1 + (group_size + 1) * slopes / total) ** -0.5 - 1
    return {"Intercept": between, "x": within, "z": between, "x:z": within}


def pooled_attenuation(population: Population) -> float:
    """Return the approximate relative bias of pooled logistic coefficients (Zeger, Liang and Albert 1988).

    It takes the variance of the random part of the log odds at its average over x.
    """
    variance = population.tau("binary") * (1 + population.predictor_sd**2)
    return (1 + (16 * math.sqrt(3) / (15 * math.pi)) ** 2 * variance) ** -0.5 - 1
