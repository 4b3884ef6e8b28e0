"""The larger fit's own test of the coefficients that it adds to a smaller one."""

import numpy as np
from scipy import linalg

from nestwise.analysis.hypotheses import joint_test
from nestwise.analysis.likelihoods import Aligned, group_means, multipliers
from nestwise.design.nesting import is_nested
from nestwise.numerics.arrays import Floats, Integers

WALD_COLUMNS = ["wald_statistic", "wald_df", "wald_df_resid", "wald_p_value"]


def added_test(small: Aligned, large: Aligned) -> dict[str, float]:
    """Test, by the `large` fit's own `cov_type`, that its coefficients are such as the `small` one allows.

    Returns the `WALD_COLUMNS`, or nothing if the fits do not differ by coefficients alone.
    """
    hypothesis = _by_names(small, large) if large.fit.modelled_terms() else _by_columns(small, large)
    if hypothesis is None or not len(hypothesis[0]):
        return {}
    return dict(zip(WALD_COLUMNS, joint_test(large.fit, *hypothesis), strict=True))


def _by_names(small: Aligned, large: Aligned) -> tuple[Floats, Floats] | None:
    """A latent model's columns are estimates, so only their names can be matched."""
    ours, theirs = small.fit.params.index, large.fit.params.index
    if not ours.isin(theirs).all():
        return None
    matrix = np.eye(len(theirs))[~theirs.isin(ours)]
    return matrix, np.zeros(len(matrix))


def _by_columns(small: Aligned, large: Aligned) -> tuple[Floats, Floats] | None:
    """Return the contrasts that the smaller model fixes, and their values: zero, but for an offset."""
    needed, theirs = (np.nan_to_num(each.fit.fitted_columns()[each.rows]) for each in (small, large))
    needed = np.column_stack([needed, small.offset - large.offset])
    ours, absorbed = small.fit.absorbed_groups(), large.fit.absorbed_groups()
    if ours is not None or absorbed is not None:
        if ours is None or absorbed is None or not is_nested(ours[small.rows], absorbed[large.rows]):
            return None
        needed, theirs = (_deviations(each, absorbed[large.rows]) for each in (needed, theirs))
    elif any(parameter.role == "cut point" for parameter in large.fit.estimate.parameters):
        needed, theirs = (_deviations(each, np.zeros(len(each), np.int64)) for each in (needed, theirs))
    lengths = np.linalg.norm(theirs, axis=0)
    free = lengths > 0
    if (mixing := multipliers(needed, theirs[:, free])) is None:  # of columns of length 1
        return None
    fixed = linalg.null_space(mixing[:, :-1].T, rcond=1e-8).T
    matrix = np.zeros((len(fixed), len(lengths)))
    matrix[:, free] = fixed * lengths[free]
    return matrix, fixed @ mixing[:, -1] * np.linalg.norm(needed[:, -1])


def _deviations(columns: Floats, codes: Integers) -> Floats:
    """Take off the constants that both models have. A column of which only rounding is left becomes zero."""
    left = columns - group_means(columns, codes)
    return left * (np.linalg.norm(left, axis=0) > 1e-10 * np.linalg.norm(columns, axis=0))
