"""Gauss-Hermite product rules, in the layouts that the kernels read."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import roots_hermitenorm

from nestwise.numerics.arrays import Floats, Integers

# The points in each dimension that are tried in turn, by the number of random effects.
LADDERS = {
    1: (4, 8, 12, 16, 24, 40, 64, 104, 160, 256),
    2: (4, 8, 12, 16, 24, 36, 52, 76, 112),
    3: (4, 6, 8, 12, 16, 22, 30, 40),
}
_LANES = 8  # rules are padded with weightless points to fill the processor's vectors


class Rules(NamedTuple):
    """Several rules end to end: rule i is ``values[edges[i]:edges[i + 1]]``, flattened."""

    values: Floats
    edges: Integers
    points: Integers


@lru_cache(maxsize=16)
def rules(n_effects: int, n_quad: int | None) -> Rules:
    """Return the rules of the `ladder`."""
    points = ladder(n_effects, n_quad)
    parts = [rule(n_effects, count).ravel() for count in points]
    return Rules(np.concatenate(parts), np.cumsum([0, *map(len, parts)]), np.array(points))


def ladder(n_effects: int, n_quad: int | None) -> tuple[int, ...]:
    """Return the points in each dimension to try in turn: `n_quad` alone, or with None a growing number."""
    return LADDERS[n_effects] if n_quad is None else (n_quad,)


def rule(n_effects: int, count: int) -> Floats:
    """Return the standard normal points t in rows 0 to 2, and log(weight) + t't / 2 in row 3."""
    points = product(n_effects, count)
    values = np.zeros((4, _LANES * math.ceil(len(points) / _LANES)))
    values[:n_effects, : len(points)] = points[:, 1:].T
    values[3, : len(points)] = points[:, 0]
    values[3, len(points) :] = -np.inf
    return values


@lru_cache(maxsize=64)
def product(n_effects: int, count: int) -> Floats:
    """Return a row for each standard normal point t: log(weight) + t't / 2, and then t."""
    nodes, weights = roots_hermitenorm(count)
    logs = np.log(weights / math.sqrt(2 * math.pi)) + nodes**2 / 2
    index = np.indices((count,) * n_effects).reshape(n_effects, count**n_effects)
    return np.ascontiguousarray(np.vstack([logs[index].sum(axis=0), nodes[index]]).T)
