"""What comes before any quadrature: standard random columns, and checks of the points and the variances."""

from numbers import Integral

import numpy as np

from nestwise import limits
from nestwise.errors import UsageError
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.roots import unit_matrices
from nestwise.numerics.runs import run_sums


def check_points(n_quad: int | None, n_effects: int) -> None:
    """Refuse a number of quadrature points that is not one, or is past the limit."""
    if n_quad is None:
        return
    if isinstance(n_quad, bool) or not isinstance(n_quad, Integral) or n_quad < 1:
        raise UsageError(f"n_quad must be None or a whole number of at least 1, not {n_quad!r}.")
    most = limits.QUADRATURE_POINTS.get(n_effects, 1)
    limits.within(f"quadrature points for each of {n_effects} effects", n_quad, most, "Leave n_quad out.")


def standardising(z: Floats, blocks: Integers) -> Floats:
    """Return the matrix (q, q) that makes the columns of each block of `z` orthogonal, with mean square 1."""
    back = np.zeros((len(blocks), len(blocks)))
    for block in set(blocks):
        own = np.flatnonzero(blocks == block)
        if len(own) == 1:
            back[own[0], own[0]] = 1 / np.linalg.norm(z[:, own[0]])
        else:
            triangle = np.asarray(np.linalg.qr(z[:, own], mode="r"))
            back[np.ix_(own, own)] = np.linalg.inv(triangle) * np.sign(triangle.diagonal())
    return back * np.sqrt(len(z))


def variances_identified(z: Floats, starts: Integers, blocks: Integers, spread: bool) -> bool:
    """Tell whether the covariances z_i' T z_k of the pairs of rows in a group determine the matrix T.

    A row paired with itself counts only if it can show a `spread` apart from its mean, as a count can.
    """
    if len(blocks) == 1:
        return spread or bool(run_sums(z[:, 0] != 0, starts).max() > 1)
    q = len(blocks)
    columns, units = z @ standardising(z, blocks), unit_matrices(blocks)
    squares = (columns[:, :, None] * columns[:, None]).reshape(len(z), -1)
    sums = run_sums(squares, starts)
    pairs = sums.T @ sums  # the sum of z_ia z_ic z_kb z_kd over the pairs of rows i, k in a group
    if not spread:
        pairs -= squares.T @ squares
    # They do if the covariances' derivatives by the entries of T are independent.
    gram = np.einsum("sab,acbd,tcd->st", units, pairs.reshape(q, q, q, q), units)
    values = np.linalg.eigvalsh(gram)
    return bool(values[0] > 1e-10 * values[-1])
