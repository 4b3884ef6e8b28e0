"""Each family's log density, in plain NumPy. The compiled densities are tested against them.

======  ===========================================================================================
Symbol  Meaning
======  ===========================================================================================
eta     a row's linear predictor x'beta, plus any offset
F       the latent error's distribution: logistic (logit), normal (probit) or extreme-value (cloglog)
n       a binomial row's trials
a       the dispersion of a negative binomial count, whose variance is mean + a mean**2
cut     an ordinal outcome's cut points, with minus and plus infinity at the ends
======  ===========================================================================================
"""

import numpy as np
from scipy import special, stats

from nestwise.estimators.families.base import Family
from nestwise.numerics.arrays import Floats

# log F(x), and log(1 - F(x))
_TAILS = {
    "logit": (special.log_expit, lambda x: special.log_expit(-x)),
    "probit": (special.log_ndtr, lambda x: special.log_ndtr(-x)),
    "cloglog": (stats.gumbel_l.logcdf, lambda x: -np.exp(x)),
}


def log_density(family: Family, y: Floats, eta: Floats, own: Floats) -> Floats:
    """Return log f(y | eta), where `eta` is (..., rows) and `own` holds the dispersion or the cut points."""
    match family.name:
        case "poisson":
            return y * eta - np.exp(eta) - special.gammaln(y + 1)
        case "negbin":
            a = own[0]
            return stats.nbinom.logpmf(y, 1 / a, 1 / (1 + a * np.exp(eta)))
        case "binomial":
            log_below, log_above = _TAILS[family.link]
            n = family.sizes
            return np.log(special.comb(n, y)) + y * log_below(eta) + (n - y) * log_above(eta)
        case "ordinal":
            _, log_above = _TAILS[family.link]
            cut, category = np.r_[-np.inf, own, np.inf], y.astype(int)
            chance = np.exp(log_above(cut[category] - eta)) - np.exp(log_above(cut[category + 1] - eta))
            return np.log(np.maximum(chance, 1e-300))
    raise NotImplementedError(family.name)
