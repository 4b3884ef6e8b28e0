"""The log-likelihood of a two-level logistic model, its scores and its information, by quadrature.

The random effects are S v, with v standard normal and S the symmetric square root of their covariance.
Unlike a Cholesky factor, S needs no pivoting when a variance goes to zero, so a boundary maximum is an
ordinary stationary point. With f = (1, v), the logit is a sum of products
``theta[parameter] * columns[column] * f[factor]``, one for each row of `products`.

A signed row has the log probability log p, whose derivatives by the logit are 1 - p and -p (1 - p). So with
E the posterior mean over a group's points, and d = column * f[factor] the logit's derivative by a parameter,

    score = sum_i E[(1 - p_i) d_i] + what the points' moving adds (see `adaptation`)
    information = sum_i E[p_i (1 - p_i) d_i d_i'] - Var[sum_i (1 - p_i) d_i]      (Louis 1982)
"""

import math
from typing import NamedTuple

import numpy as np

from nestwise.estimators.quadrature.bernoulli.adaptation import WIDTH, add_movement, centre_points
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.compile import kernel
from nestwise.numerics.elementary import vector_log
from nestwise.numerics.logistic import REORDER, inlined, probabilities, vector_exp

_CHUNK = 32  # rows whose probabilities are multiplied before a logarithm is taken, against underflow
_MARGIN = 8  # rows of at least eight points: more than a vectorised loop takes in one pass
_FAR = 8.0  # standard deviations, beyond which a normal density no longer counts

# Where each part starts in the scratch block with a column for each row, after a margin of one:
_LINEAR = 1  # the logit's coefficients on f
_RESIDUAL = _LINEAR + 1 + WIDTH  # E[(1 - p) f]
_CURVATURE = _RESIDUAL + 1 + WIDTH  # E[p (1 - p) f f'], as a packed triangle
_AT_MODE = _CURVATURE + (1 + WIDTH) * (2 + WIDTH) // 2  # 1 - p at the group's mode
_POWER = _AT_MODE + 1  # the row's weight

# And in the one with a column for each point:
_WEIGHT = _MARGIN  # its posterior probability, in the end
_LIKELIHOOD = _WEIGHT + 1  # the product of the rows' probabilities
_F = _LIKELIHOOD + 1  # f itself
_COMPLEMENT = _F + 1 + WIDTH  # 1 - p of a chunk of rows
_SUMS = _COMPLEMENT + _CHUNK  # the columns times 1 - p, summed over the rows; then the parameters' scores


class SignedRows(NamedTuple):
    """One data set, as the likelihood reads it."""

    columns: Floats  # (p + q, rows): fixed, then random columns; negated in rows without the event
    starts: Integers  # (groups + 1,): each group's first row
    products: Integers  # (products, 3): parameter, column, factor
    n_effects: int
    row_weights: Floats  # (rows,): each row's power inside its group
    group_weights: Floats  # (groups,): each group's power


class Evaluation(NamedTuple):
    """What `evaluate` writes."""

    modes: Floats  # (groups, 3): also read, as starting values
    scores: Floats  # (groups, parameters)
    gradient: Floats  # (parameters,)
    information: Floats  # (parameters, parameters)


@kernel(fastmath=REORDER)
def evaluate(
    theta: Floats, sample: SignedRows, rule: Floats, tolerance: float, informed: bool, out: Evaluation
) -> float:
    """Return the log-likelihood at `theta`, and fill `out`.

    Parameters
    ----------
    rule : (4, points)
        Standard points t in rows 0 to 2, and log(weight) + t't / 2 in row 3.
    tolerance
        For the modes, in posterior standard deviations.
    informed
        Whether to compute the information, by Louis's (1982) identity: the mean of the complete-data
        information less the variance of the complete-data score. It is as exact as the rule; the
        scores are the exact derivatives of the returned value for every rule.
    """
    columns, starts, products, n_effects, row_weights, group_weights = sample
    modes, scores, gradient, information = out
    n_rows, n_points, n_parameters = starts[-1], rule.shape[1], len(theta)

    # A vectorised loop turns scalar, and rounds otherwise, if its arrays happen to lie close together.
    # Cutting them from two blocks with margins makes the bits the same in every run.
    by_row = np.zeros((_POWER + 2, n_rows))
    linear, residual = by_row[_LINEAR:_RESIDUAL], by_row[_RESIDUAL:_CURVATURE]
    curvature, complement_at_mode, power = by_row[_CURVATURE:_AT_MODE], by_row[_AT_MODE], by_row[_POWER]
    weighted = False
    for i in range(n_rows):
        power[i] = row_weights[i]
        weighted |= abs(row_weights[i] - 1) > 1e-14
    for a in range(len(products)):
        value, column, factor = theta[products[a, 0]], products[a, 1], products[a, 2]
        for i in range(n_rows):
            linear[factor, i] += value * columns[column, i]
    offset, loading = linear[0], linear[1:]

    scores_at = _SUMS + len(columns)
    by_point = np.empty((scores_at + n_parameters + _MARGIN, n_points))
    weight, likelihood, f = by_point[_WEIGHT], by_point[_LIKELIHOOD], by_point[_F:_COMPLEMENT]
    complement, sums = by_point[_COMPLEMENT:_SUMS], by_point[_SUMS:scores_at]
    point_scores = by_point[scores_at:-_MARGIN]
    f.fill(1.0)
    mode, scale = np.empty(WIDTH), np.zeros((WIDTH, WIDTH))
    moments, work = np.zeros((4, 4)), np.empty((4, 4, 3))
    gradient.fill(0.0)
    scores.fill(0.0)
    if informed:
        information.fill(0.0)

    llf = 0.0
    for j in range(len(starts) - 1):
        first, last = starts[j], starts[j + 1]
        if first == last:
            continue

        # Place the points.
        for a in range(WIDTH):
            mode[a] = modes[j, a]
        centre_points(offset, loading, power, first, last, tolerance, mode, scale, complement_at_mode)
        for a in range(WIDTH):
            modes[j, a] = mode[a]
        _place(rule, mode, scale, f, weight, likelihood)

        # Sum over them. A product that might underflow is moved to the log scale, chunk by chunk.
        group_llf = _cap_outliers(linear, power, first, last, mode)
        logged = last - first > _CHUNK or mode[0] ** 2 + mode[1] ** 2 + mode[2] ** 2 > _FAR**2
        sums.fill(0.0)
        for top in range(first, last, _CHUNK):
            bottom = min(top + _CHUNK, last)
            if weighted:
                _add_logarithms(linear, power, top, bottom, f, complement, weight)
            else:
                _multiply(linear, top, bottom, f, complement, likelihood)
            if informed:
                _accumulate(columns, power, top, bottom, complement, sums)
            if logged and not weighted:
                _take_logarithms(weight, likelihood)
        group_llf += _normalise(weight, likelihood, logged or weighted)
        llf += group_weights[j] * (group_llf + math.log(scale[0, 0] * scale[1, 1] * scale[2, 2]))

        # Take each row's posterior means. With several chunks, the complements must be computed again.
        for top in range(first, last, _CHUNK):
            bottom = min(top + _CHUNK, last)
            if last - first > _CHUNK:
                _multiply(linear, top, bottom, f, complement, likelihood)
            _expect(top, bottom, n_effects, f, weight, complement, residual, curvature)
        if weighted or group_weights[j] != 1.0:
            _weigh_rows(power, group_weights[j], first, last, residual, curvature)
        if informed:
            _subtract_score_variance(products, f, weight, group_weights[j], sums, point_scores, information)

        # Allow for the points' moving, and sum the rows' parts of the score.
        _posterior_moments(f, weight, moments)
        add_movement(loading, power, first, last, mode, scale, complement_at_mode, moments, residual, work)
        for i in range(first, last):
            for a in range(len(products)):
                scores[j, products[a, 0]] += columns[products[a, 1], i] * residual[products[a, 2], i]
        for a in range(n_parameters):
            scores[j, a] *= group_weights[j]
            gradient[a] += scores[j, a]

    if informed:
        _add_complete_information(columns, products, curvature, information)
    return llf


@inlined
def _place(rule: Floats, mode: Floats, scale: Floats, f: Floats, weight: Floats, likelihood: Floats) -> None:
    """Set the points v = m + C t, and start `weight` at the log of all that does not involve the rows."""
    m0, m1, m2 = mode[0], mode[1], mode[2]
    c00, c01, c02 = scale[0, 0], scale[0, 1], scale[0, 2]
    c11, c12, c22 = scale[1, 1], scale[1, 2], scale[2, 2]
    for k in range(len(weight)):
        v0 = m0 + c00 * rule[0, k] + c01 * rule[1, k] + c02 * rule[2, k]
        v1 = m1 + c11 * rule[1, k] + c12 * rule[2, k]
        v2 = m2 + c22 * rule[2, k]
        f[1, k], f[2, k], f[3, k] = v0, v1, v2
        weight[k] = rule[3, k] - 0.5 * (v0 * v0 + v1 * v1 + v2 * v2)
    likelihood.fill(1.0)


@inlined
def _cap_outliers(linear: Floats, power: Floats, first: int, last: int, mode: Floats) -> float:
    """Raise the logits of rows so improbable that log p equals the logit at every point that counts.

    That changes the log-likelihood by a constant alone. Returns what to add to make up for it.
    """
    total = 0.0
    for i in range(first, last):
        u0, u1, u2 = linear[1, i], linear[2, i], linear[3, i]
        at_mode = linear[0, i] + u0 * mode[0] + u1 * mode[1] + u2 * mode[2]
        highest = at_mode + _FAR * (abs(u0) + abs(u1) + abs(u2))
        if highest < -25:
            total += power[i] * (highest + 25)
            linear[0, i] -= highest + 25
    return total


@inlined
def _multiply(
    linear: Floats, top: int, bottom: int, f: Floats, complement: Floats, likelihood: Floats
) -> None:
    """Multiply each point's likelihood by the rows' probabilities, and keep their complements."""
    for i in range(top, bottom):
        offset, u0, u1, u2 = linear[0, i], linear[1, i], linear[2, i], linear[3, i]
        for k in range(len(likelihood)):
            p, not_p = probabilities(offset + u0 * f[1, k] + u1 * f[2, k] + u2 * f[3, k])
            likelihood[k] *= p
            complement[i - top, k] = not_p


@inlined
def _add_logarithms(
    linear: Floats, power: Floats, top: int, bottom: int, f: Floats, complement: Floats, weight: Floats
) -> None:
    """Do the same with each probability raised to its row's `power`, on the log scale of `weight`."""
    for i in range(top, bottom):
        offset, u0, u1, u2 = linear[0, i], linear[1, i], linear[2, i], linear[3, i]
        row_power = power[i]
        for k in range(len(weight)):
            p, not_p = probabilities(offset + u0 * f[1, k] + u1 * f[2, k] + u2 * f[3, k])
            weight[k] += row_power * vector_log(p)
            complement[i - top, k] = not_p


@inlined
def _weigh_rows(
    power: Floats, group: float, first: int, last: int, residual: Floats, curvature: Floats
) -> None:
    """Weigh the residuals inside their group, and the curvatures by the `group`'s own weight too."""
    for i in range(first, last):
        for a in range(len(residual)):
            residual[a, i] *= power[i]
        for a in range(len(curvature)):
            curvature[a, i] *= group * power[i]


@inlined
def _accumulate(
    columns: Floats, power: Floats, top: int, bottom: int, complement: Floats, sums: Floats
) -> None:
    """Add the rows' columns times residuals to each point's sums."""
    for i in range(top, bottom):
        for c in range(len(columns)):
            value = power[i] * columns[c, i]
            for k in range(sums.shape[1]):
                sums[c, k] += value * complement[i - top, k]


@inlined
def _take_logarithms(weight: Floats, likelihood: Floats) -> None:
    """Move the product so far from `likelihood` into the logarithms of `weight`."""
    for k in range(len(weight)):
        weight[k] += math.log(likelihood[k])
        likelihood[k] = 1.0


@inlined
def _normalise(weight: Floats, likelihood: Floats, logged: bool) -> float:
    """Turn `weight` into posterior probabilities, and return the log of the quadrature sum."""
    peak = 0.0
    if logged:
        peak = weight[0]
        for k in range(len(weight)):
            peak = max(peak, weight[k])
    total = 0.0
    for k in range(len(weight)):
        weight[k] = likelihood[k] * vector_exp(weight[k] - peak)
        total += weight[k]
    share = 1 / total
    for k in range(len(weight)):
        weight[k] *= share
    return peak + math.log(total)


@inlined
def _expect(
    top: int,
    bottom: int,
    n_effects: int,
    f: Floats,
    weight: Floats,
    complement: Floats,
    residual: Floats,
    curvature: Floats,
) -> None:
    """Set each row's posterior means E[(1 - p) f] and E[p (1 - p) f f'], the latter as a packed triangle.

    The sums r and w are numbered by the entries of f. They are scalars so that the loop vectorises.
    """
    for i in range(top, bottom):
        r0 = r1 = r2 = w00 = w10 = w11 = w20 = w21 = w22 = 0.0
        for k in range(len(weight)):
            v0, v1 = f[1, k], f[2, k]
            r = weight[k] * complement[i - top, k]
            w = r - r * complement[i - top, k]
            r0, r1, r2 = r0 + r, r1 + r * v0, r2 + r * v1
            w00, w10, w11 = w00 + w, w10 + w * v0, w11 + w * v0 * v0
            w20, w21, w22 = w20 + w * v1, w21 + w * v1 * v0, w22 + w * v1 * v1
        residual[0, i], residual[1, i], residual[2, i] = r0, r1, r2
        curvature[0, i], curvature[1, i], curvature[2, i] = w00, w10, w11
        curvature[3, i], curvature[4, i], curvature[5, i] = w20, w21, w22
        if n_effects < WIDTH:
            continue
        r3 = w30 = w31 = w32 = w33 = 0.0
        for k in range(len(weight)):
            r = weight[k] * complement[i - top, k] * f[3, k]
            w = r - r * complement[i - top, k]
            r3, w30 = r3 + r, w30 + w
            w31, w32, w33 = w31 + w * f[1, k], w32 + w * f[2, k], w33 + w * f[3, k]
        residual[3, i] = r3
        curvature[6, i], curvature[7, i], curvature[8, i], curvature[9, i] = w30, w31, w32, w33


@inlined
def _posterior_moments(f: Floats, weight: Floats, moments: Floats) -> None:
    """Write E[v] and E[v v'] into their places in `moments`, which is E[f f']."""
    m0 = m1 = m2 = s00 = s01 = s02 = s11 = s12 = s22 = 0.0
    for k in range(len(weight)):
        w, v0, v1, v2 = weight[k], f[1, k], f[2, k], f[3, k]
        m0, m1, m2 = m0 + w * v0, m1 + w * v1, m2 + w * v2
        s00, s01, s02 = s00 + w * v0 * v0, s01 + w * v0 * v1, s02 + w * v0 * v2
        s11, s12, s22 = s11 + w * v1 * v1, s12 + w * v1 * v2, s22 + w * v2 * v2
    moments[0, 1], moments[0, 2], moments[0, 3] = m0, m1, m2
    moments[1, 1], moments[1, 2], moments[1, 3] = s00, s01, s02
    moments[2, 1], moments[2, 2], moments[2, 3] = s01, s11, s12
    moments[3, 1], moments[3, 2], moments[3, 3] = s02, s12, s22


@inlined
def _subtract_score_variance(
    products: Integers,
    f: Floats,
    weight: Floats,
    group_weight: float,
    sums: Floats,
    point_scores: Floats,
    information: Floats,
) -> None:
    """Subtract the variance of the score over the points from the lower triangle of `information`."""
    point_scores.fill(0.0)
    for a in range(len(products)):
        parameter, column, factor = products[a, 0], products[a, 1], products[a, 2]
        for k in range(len(weight)):
            point_scores[parameter, k] += sums[column, k] * f[factor, k]
    for a in range(len(point_scores)):
        mean = 0.0
        for k in range(len(weight)):
            mean += weight[k] * point_scores[a, k]
        for k in range(len(weight)):
            point_scores[a, k] -= mean
        for b in range(a + 1):
            total = 0.0
            for k in range(len(weight)):
                total += weight[k] * point_scores[a, k] * point_scores[b, k]
            information[a, b] -= group_weight * total


@inlined
def _add_complete_information(
    columns: Floats, products: Integers, curvature: Floats, information: Floats
) -> None:
    """Add sum_i E[p_i (1 - p_i) d_i d_i'] to the lower triangle of `information`, and mirror it."""
    for a in range(len(products)):
        for b in range(len(products)):
            row, column = products[a, 0], products[b, 0]
            if column > row:
                continue
            high, low = max(products[a, 2], products[b, 2]), min(products[a, 2], products[b, 2])
            packed = high * (high + 1) // 2 + low
            left, right = products[a, 1], products[b, 1]
            total = 0.0
            for i in range(curvature.shape[1]):
                total += columns[left, i] * columns[right, i] * curvature[packed, i]
            information[row, column] += total
            information[column, row] = information[row, column]
