"""Traces of products with the derivatives of a symmetric matrix.

``E_u`` is the symmetric matrix with ones at the place of triangle entry ``u`` and at its mirror image.
"""

from nestwise.numerics.arrays import Floats
from nestwise.numerics.compile import kernel


@kernel
def pair_traces(x: Floats, y: Floats, traces: Floats) -> None:
    """Write ``trace(x @ E_u @ y @ E_v)`` for every u and v."""
    u = 0
    for a in range(len(x)):
        for b in range(a + 1):
            v = 0
            for c in range(len(x)):
                for e in range(c + 1):
                    total = x[e, a] * y[b, c] + x[e, b] * y[a, c] + x[c, a] * y[b, e] + x[c, b] * y[a, e]
                    traces[u, v] = total * (0.5 if a == b else 1.0) * (0.5 if c == e else 1.0)
                    v += 1
            u += 1
