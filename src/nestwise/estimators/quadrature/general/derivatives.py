"""The exact derivatives of the quadrature's sums, for any number of points: step three of `likelihood`.

With the points held still, a derivative is a posterior mean. But the points r = m + R t move too. Let g be
the gradient of the log integrand, H the curvature at the mode m, and M = I + E[R'g t'], of which only the
upper triangle counts. Then the log of the sum changes by

    E[g]'dm - tr(P dH),   where P = R sym(M) R' / 2,

and dm is inv(H) times the change of g at m. With a good rule, E[g] and M are near zero.

Both g and H are sums over rows. With a row's loadings l, and D1, D2 and D3 the derivatives of its log density
by its predictor eta = offset + l'm, the row adds D1 l to g and -D2 l l' to H.
"""

import numpy as np

from nestwise.estimators.families.densities import CROSS1, CROSS2, D1, D2, D3
from nestwise.estimators.quadrature.general.rows import (
    Hierarchy,
    add_products,
    pool,
    sum_groups,
)
from nestwise.numerics.arrays import Floats
from nestwise.numerics.compile import kernel


@kernel
def differentiate(
    white: Floats, tree: Hierarchy, modes: Floats, spread: Floats, at_mode: Floats, means: Floats
) -> Floats:
    """Return the derivatives (q + 2, rows) by each row's loadings, offset and `second`, for a weight of 1."""
    starts, clusters, owners, weights, group_weights, n_inner = tree
    q, groups = modes.shape
    n, n_data = len(owners), np.int64(starts[-1])
    weighted = np.zeros(n)

    # Through the curvature. A row's part of -tr(P H) is D2 l'Pl, so that is what must be differentiated.
    # `white` holds R'l. From it come m_white = sym(M) R'l, and quadratic = l'Pl.
    m_entry, m_white, quadratic = np.zeros(groups), np.zeros((q, n)), np.zeros(n)
    for a in range(q):
        for i in range(n):
            weighted[i] = weights[i] * white[a, i]
        for b in range(a, q):
            sum_groups(starts, weighted, means[b], m_entry)  # E[(R'g)_a t_b]
            if a >= n_inner:
                pool(clusters, group_weights, m_entry)
            if a == b:
                for j in range(groups):
                    m_entry[j] += 1
            else:
                add_products(m_white[b], owners, m_entry, white[a])
            add_products(m_white[a], owners, m_entry, white[b])
        for i in range(n):
            quadratic[i] += m_white[a, i] * white[a, i] / 2

    # With the mode held still, the derivative by a row's offset is D3 l'Pl + E[D1].
    direct = np.zeros(n)
    for i in range(n):
        direct[i] = quadratic[i] * at_mode[D3, i] + means[q, i]

    # Through the mode. The derivative by it is d = sum(direct * l), and dm = inv(H) dg. So with
    # a = inv(H) d = R R'd, what must be differentiated is a'g, of which a row's part is D1 l'a.
    # by_mode is R'd, and along is l'a.
    by_mode, along = np.zeros((q, groups)), np.zeros(n_data)
    for a in range(q):
        for i in range(n):
            weighted[i] = weights[i] * white[a, i]
        sum_groups(starts, weighted, direct, by_mode[a])
        if a >= n_inner:
            pool(clusters, group_weights, by_mode[a])
        add_products(along, owners, by_mode[a], white[a])

    out = np.zeros((q + 2, n_data))
    by_offset, by_second = out[q], out[q + 1]
    for i in range(n_data):
        by_offset[i] = direct[i] + along[i] * at_mode[D2, i]
        by_second[i] = quadratic[i] * at_mode[CROSS2, i] + along[i] * at_mode[CROSS1, i] + means[q + 1, i]

    # By the loadings: m by_offset, through eta; and at a fixed eta, R (D2 sym(M) R'l + E[D1 t] + D1 R'd).
    for b in range(q):
        bracket = m_white[b]  # is overwritten
        for i in range(n):
            bracket[i] = bracket[i] * at_mode[D2, i] + means[b, i]
        add_products(bracket, owners, by_mode[b], at_mode[D1])
        add_products(out[b], owners, modes[b], by_offset)
        for a in range(b + 1):
            add_products(out[a], owners, spread[a, b], bracket)
    return out
