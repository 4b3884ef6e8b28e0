"""Whether one fit's residuals can take every covariance that another's can, from their rows and not names."""

import numpy as np
import pandas as pd

from nestwise.analysis.likelihoods import Aligned, multipliers
from nestwise.analysis.strata import Stratum
from nestwise.design.nesting import is_nested
from nestwise.numerics.arrays import Floats, Integers


def holds_residuals(small: Aligned, large: Aligned) -> bool:
    """Tell whether the larger model holds the smaller one's residual variances and correlations."""
    ours, theirs = small.fit.residual_part, large.fit.residual_part
    if ours is None:
        return True
    if theirs is None:
        return False
    variances = np.hstack([theirs.variance.values[large.rows], _visit_columns(large)])
    if multipliers(ours.variance.values[small.rows], variances) is None:
        return False
    if ours.persons is None:
        return True
    persons, times = ours.persons.codes[small.rows], ours.times[small.rows]
    if not _same_persons(persons, large):
        return False
    if theirs.visits is not None:
        return is_nested(theirs.times[large.rows], pd.factorize(times)[0])
    if ours.visits is not None:
        return False
    own, other = (_since_first(each, persons) for each in (times, theirs.times[large.rows]))
    return multipliers(own, other) is not None


def holds_effects(stratum: Stratum, small: Aligned, large: Aligned) -> bool:
    """Tell whether the larger model's unstructured covariance can stand for random effects of the smaller."""
    ours, theirs = small.fit.residual_part, large.fit.residual_part
    if theirs is None or theirs.visits is None or not _same_persons(stratum.codes[small.rows], large):
        return False
    # Predictors of the variance would scale the effects too, unless they only tell the visits apart.
    columns = stratum.z if ours is None else np.hstack([stratum.z, ours.predictors])
    return multipliers(columns[small.rows], _visit_columns(large)) is not None


def _same_persons(codes: Integers, large: Aligned) -> bool:
    part = large.fit.residual_part
    if part is None or part.persons is None:
        return False
    return part.persons.count == codes.max() + 1 and is_nested(codes, part.persons.codes[large.rows])


def _visit_columns(large: Aligned) -> Floats:
    """Return a column for each visit of an unstructured covariance."""
    part = large.fit.residual_part
    if part is None or part.visits is None:
        return np.empty((len(large.rows), 0))
    return np.eye(len(part.visits))[part.times[large.rows]]


def _since_first(times: Floats, persons: Integers) -> Floats:
    return (times - pd.Series(times).groupby(persons).transform("min").to_numpy())[:, None]
