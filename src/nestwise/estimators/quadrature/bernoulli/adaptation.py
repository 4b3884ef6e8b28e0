"""Where one group's quadrature points go, and what moving them adds to the score.

Rows are signed so that each observed outcome is an event. With spherical random effects v, row i has
the logit ``offset[i] + loading[:, i] @ v``, and the group's log integrand is
h(v) = sum_i power_i log p_i - v'v / 2. The points are v = m + C t, where m is the mode of h, C C' is the
inverse of -h''(m), and t are Gauss-Hermite points (Liu and Pierce 1994).

There are always `WIDTH` effects, the unused ones with zero loadings: loops of a fixed length unroll.
"""

import math

from nestwise.numerics.arrays import Floats
from nestwise.numerics.logistic import inlined, probabilities

WIDTH = 3


@inlined
def centre_points(
    offset: Floats,
    loading: Floats,
    power: Floats,
    first: int,
    last: int,
    tolerance: float,
    mode: Floats,
    scale: Floats,
    complement: Floats,
) -> None:
    """Move `mode` (3,) to the mode of rows `first` to `last`, by damped Newton steps.

    Sets the upper triangle of `scale` (3, 3) to C, and ``complement[i]`` to 1 - p_i at the mode.

    With u_i a row's loadings, the gradient and the curvature are

        g = h'(v) = sum_i power_i (1 - p_i) u_i - v
        H = -h''(v) = sum_i power_i p_i (1 - p_i) u_i u_i' + I
    """
    for _ in range(500):
        m0, m1, m2 = mode[0], mode[1], mode[2]
        g0, g1, g2 = -m0, -m1, -m2
        h00 = h11 = h22 = 1.0
        h01 = h02 = h12 = longest = 0.0
        for i in range(first, last):
            u0, u1, u2 = loading[0, i], loading[1, i], loading[2, i]
            p, not_p = probabilities(offset[i] + u0 * m0 + u1 * m1 + u2 * m2)
            complement[i] = not_p
            r = power[i] * not_p
            w = p * r
            g0, g1, g2 = g0 + r * u0, g1 + r * u1, g2 + r * u2
            h00, h11, h22 = h00 + w * u0 * u0, h11 + w * u1 * u1, h22 + w * u2 * u2
            h01, h02, h12 = h01 + w * u0 * u1, h02 + w * u0 * u2, h12 + w * u1 * u2

        # H = R'R by Cholesky's method, and C = inv(R). Written out, this stays in the processor's registers.
        c00 = 1 / math.sqrt(h00)
        r01, r02 = h01 * c00, h02 * c00
        c11 = 1 / math.sqrt(h11 - r01 * r01)
        r12 = (h12 - r01 * r02) * c11
        c22 = 1 / math.sqrt(h22 - r02 * r02 - r12 * r12)
        c01, c12 = -r01 * c00 * c11, -r12 * c11 * c22
        c02 = -(r02 * c00 + r12 * c01) * c22
        scale[0, 0], scale[0, 1], scale[0, 2] = c00, c01, c02
        scale[1, 1], scale[1, 2], scale[2, 2] = c11, c12, c22

        # Newton's step is s = C t, where t = C'g is that step in posterior standard deviations.
        t0, t1, t2 = c00 * g0, c01 * g0 + c11 * g1, c02 * g0 + c12 * g1 + c22 * g2
        if not t0 * t0 + t1 * t1 + t2 * t2 > tolerance * tolerance:
            return
        s0, s1, s2 = c00 * t0 + c01 * t1 + c02 * t2, c11 * t1 + c12 * t2, c22 * t2
        for i in range(first, last):
            longest = max(longest, abs(loading[0, i] * s0 + loading[1, i] * s1 + loading[2, i] * s2))
        # A logit that moves by d changes its curvature by at most exp(d), so this length always ascends.
        length = 1.0 if longest < 1.5 else math.log1p(longest) / longest
        mode[0], mode[1], mode[2] = m0 + length * s0, m1 + length * s1, m2 + length * s2


@inlined
def add_movement(
    loading: Floats,
    power: Floats,
    first: int,
    last: int,
    mode: Floats,
    scale: Floats,
    complement: Floats,
    moments: Floats,
    residual: Floats,
    work: Floats,
) -> None:
    """Add to `residual` the part of the score that comes from the points' moving with the parameters.

    It vanishes when the quadrature is exact, and is what makes the score right for few points, down
    to the Laplace approximation.

    The group's log-likelihood is log det(C) + log sum_k w_k exp(h(m + C t_k)). Let E be the mean over the
    weighted points, and M the symmetric matrix with the upper triangle of I + E[C'h'(v) t']. When m and the
    curvature H change, the log-likelihood changes by

        E[h'(v)]'dm - tr(P dH),   where P = C M C' / 2.

    H depends on the parameters directly and through m. And since h'(m) stays 0, dm is inv(H) times the
    direct change of h'(m).

    Parameters
    ----------
    moments : (4, 4)
        E[f f'] over the weighted points, for f = (1, v).
    residual : (4, rows)
        E[power_i (1 - p_i) f]. A parameter's score is the sum of its column times one row of this.
    work : (4, 4, 3)
        Scratch space.
    """
    slope, whitened, by_curvature, scratch = work[0], work[1], work[2], work[3]

    # slope[f] = E[f h'(v)], where h'(v) = sum_i power_i (1 - p_i) u_i - v.
    for f in range(WIDTH + 1):
        for a in range(WIDTH):
            slope[f, a] = -moments[f, 1 + a]
    for i in range(first, last):
        for f in range(WIDTH + 1):
            for a in range(WIDTH):
                slope[f, a] += residual[f, i] * loading[a, i]

    # whitened[0] = E[C'h'], and whitened[1 + f] = E[t_f C'h'], by back-substitution in C t = v - m.
    for f in range(WIDTH + 1):
        for a in range(WIDTH):
            whitened[f, a] = _dot(scale[0, a], scale[1, a], scale[2, a], slope, f)
    for f in range(WIDTH - 1, -1, -1):
        for a in range(WIDTH):
            total = whitened[1 + f, a] - mode[f] * whitened[0, a]
            for b in range(f + 1, WIDTH):
                total -= scale[f, b] * whitened[1 + b, a]
            whitened[1 + f, a] = total / scale[f, f]

    # by_curvature = P = C (M / 2) C'. The room of `slope` is free again, and takes M / 2.
    half_m = slope
    for a in range(WIDTH):
        for b in range(a):
            half_m[a, b] = half_m[b, a] = 0.5 * whitened[1 + a, b]
        half_m[a, a] = 0.5 * (whitened[1 + a, a] + 1.0)
    for a in range(WIDTH):
        for b in range(WIDTH):
            scratch[a, b] = _dot(scale[a, 0], scale[a, 1], scale[a, 2], half_m, b)
    for a in range(WIDTH):
        for b in range(WIDTH):
            by_curvature[a, b] = _dot(scale[b, 0], scale[b, 1], scale[b, 2], scratch, a)

    # Differentiate -tr(P H) = -sum_i w_i u_i'P u_i - tr(P), where w_i = power_i p_i (1 - p_i). By the row's
    # logit that gives -third, with third = w_i (1 - 2 p_i) u_i'P u_i; by its loadings, at a fixed logit,
    # -2 w_i b with b = P u_i; and by the mode -k, with k = sum_i third u_i.
    k0 = k1 = k2 = 0.0
    for i in range(first, last):
        u0, u1, u2 = loading[0, i], loading[1, i], loading[2, i]
        w = power[i] * complement[i] * (1 - complement[i])
        b0 = _dot(u0, u1, u2, by_curvature, 0)
        b1 = _dot(u0, u1, u2, by_curvature, 1)
        b2 = _dot(u0, u1, u2, by_curvature, 2)
        third = w * (2 * complement[i] - 1) * (u0 * b0 + u1 * b1 + u2 * b2)
        k0, k1, k2 = k0 + third * u0, k1 + third * u1, k2 + third * u2
        residual[0, i] -= third
        residual[1, i] -= third * mode[0] + 2 * w * b0
        residual[2, i] -= third * mode[1] + 2 * w * b1
        residual[3, i] -= third * mode[2] + 2 * w * b2

    # The whole derivative by the mode is E[h'] - k. So with a = inv(H) (E[h'] - k) = C C'(E[h'] - k), what is
    # left is to differentiate a'h'(m) = sum_i r_i a'u_i - a'm, where r_i = power_i (1 - p_i). By the row's
    # logit that gives -shift, with shift = w_i a'u_i; and by its loadings, at a fixed logit, r_i a.
    for a in range(WIDTH):
        scratch[0, a] = whitened[0, a] - (scale[0, a] * k0 + scale[1, a] * k1 + scale[2, a] * k2)
    a0 = _dot(scale[0, 0], scale[0, 1], scale[0, 2], scratch, 0)
    a1 = _dot(scale[1, 0], scale[1, 1], scale[1, 2], scratch, 0)
    a2 = _dot(scale[2, 0], scale[2, 1], scale[2, 2], scratch, 0)
    for i in range(first, last):
        r = power[i] * complement[i]
        shift = r * (1 - complement[i]) * (loading[0, i] * a0 + loading[1, i] * a1 + loading[2, i] * a2)
        residual[0, i] -= shift
        residual[1, i] += r * a0 - shift * mode[0]
        residual[2, i] += r * a1 - shift * mode[1]
        residual[3, i] += r * a2 - shift * mode[2]


@inlined
def _dot(a: float, b: float, c: float, matrix: Floats, row: int) -> float:
    """Return the product of the vector (a, b, c) and a `row` of `matrix`."""
    return a * matrix[row, 0] + b * matrix[row, 1] + c * matrix[row, 2]
