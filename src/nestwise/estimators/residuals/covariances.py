"""The covariance C of a person's residuals: independent, autoregressive or unstructured.

Each kind has *values*, which are reported, and a *free* form of them, which a search moves. The free form is
measured from a start that suits the data, where it is 1: the shared search takes a zero for a vanishing root.

Rows may come in any order, and are the last axis of every array. T is the triangle with T C T' = I.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from scipy import linalg

from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.symmetric import matrix_function


class Scores(NamedTuple):
    """The derivatives of the residuals' expected log density.

    Attributes
    ----------
    by_free, rows : (free, parts) and (parts,)
        By the free form, in parts that each belong to one person; and a row of that person.
    by_log_variance : (rows,)
        By the logarithm of a factor that multiplies one row's variance.
    """

    by_free: Floats
    rows: Integers | slice
    by_log_variance: Floats


class Factor(Protocol):
    """C at some parameters."""

    @property
    def log_diagonal(self) -> Floats | float:
        """The logarithm of each row's diagonal entry of T."""

    def whiten(self, columns: Floats) -> Floats:
        """Multiply `columns` (c, rows) by T."""

    def colour(self, columns: Floats) -> Floats:
        """Undo `whiten`."""

    def scores(self, errors: Floats) -> Scores:
        """Differentiate, given `errors` (c, rows) whose summed products are the residuals' expected ones."""


@dataclass(frozen=True, eq=False)
class Independent:
    """Independent residuals, whose one value is their variance. The other kinds override what differs."""

    @property
    def size(self) -> int:
        """The number of values."""
        return 1

    @property
    def is_variance(self) -> np.ndarray:
        """Mark the values that are variances or covariances, and so have the outcome's units."""
        return np.arange(self.size) == 0

    def variances(self, values: Floats, times: np.ndarray) -> Floats:
        """Return the diagonal of C for rows at these `times`."""
        return np.full(times.shape, values[0])

    def between(self, values: Floats, times: np.ndarray) -> Floats:
        """Return C (..., t, t) for one person's rows at these `times` (..., t)."""
        return values[0] * np.broadcast_to(np.eye(times.shape[-1]), (*times.shape, times.shape[-1]))

    def start(self, errors: Floats, share: float = 1.0) -> Floats:
        """Return rough values from `errors`, as in `Factor.scores`, of whose variance C has this `share`."""
        return np.array([share * _products(errors, errors).mean()])

    def values(self, free: Floats, origin: Floats) -> Floats:
        """Return the values of a `free` form that is measured from the values `origin`."""
        return origin[:1] * np.exp(free[:1] - 1)

    def free(self, values: Floats, origin: Floats) -> Floats:
        """Undo `values`. Raises `LinAlgError`, or gives NaN, for values that are impossible."""
        return 1 + np.log(values[:1] / origin[:1])

    def at_limit(self, free: Floats, origin: Floats) -> Floats | None:
        """Return the nearest free form that has a value on its bound, if any value can reach one."""
        return None

    def factor(self, free: Floats, origin: Floats) -> Factor:
        """Return C in factored form."""
        return _Diagonal(float(np.sqrt(self.values(free, origin)[0])))


@dataclass(frozen=True, eq=False)
class _Diagonal:
    sd: float

    @property
    def log_diagonal(self) -> float:
        return -np.log(self.sd)

    def whiten(self, columns: Floats) -> Floats:
        return columns / self.sd

    def colour(self, columns: Floats) -> Floats:
        return columns * self.sd

    def scores(self, errors: Floats) -> Scores:
        by_log_variance = (_products(errors, errors) / self.sd**2 - 1) / 2
        return Scores(by_log_variance[None], slice(None), by_log_variance)


@dataclass(frozen=True, eq=False)
class Autoregressive(Independent):
    """Residuals whose correlation is rho to the power of the time between them: the values sigma2 and rho.

    Make it with `of`. Rho may be negative only if the times are `discrete`: whole steps, some of them single.
    The search moves phi, and the correlation over a gap is tanh(phi) to the power of its `steps`. If the
    times are not discrete, the shortest gap has two steps, which makes a rho of zero an ordinary maximum.

    Attributes
    ----------
    order : (rows,)
        The rows by person and time.
    previous, gap_of : (rows,)
        Each row's predecessor, and the time since then as a place in `gaps`. A first row has itself and -1.
    """

    order: Integers
    previous: Integers
    gap_of: Integers
    gaps: Floats

    @classmethod
    def of(cls, series: Integers, times: Floats) -> Self:
        """Take each row's person and time. No person has a time twice."""
        order = np.lexsort([times, series])
        follows = series[order[1:]] == series[order[:-1]]
        later, earlier = order[1:][follows], order[:-1][follows]
        previous, gap_of = np.arange(len(order)), np.full(len(order), -1)
        previous[later] = earlier
        gap_of[later], gaps = pd.factorize(times[later] - times[earlier])
        whole = np.round(gaps)
        return cls(order, previous, gap_of, whole if (np.abs(gaps - whole) <= 1e-9 * whole).all() else gaps)

    @property
    def size(self) -> int:
        return 2

    @cached_property
    def discrete(self) -> bool:
        """Whether the data can tell a negative correlation."""
        return bool(self.gaps.min() == 1 and (self.gaps % 1 == 0).all())

    @cached_property
    def typical_gap(self) -> float:
        """The median time between neighbouring rows."""
        gaps = np.sort(self.gaps[self.gap_of[self.gap_of >= 0]])
        return float(gaps[(len(gaps) - 1) // 2])

    def between(self, values: Floats, times: np.ndarray) -> Floats:
        lags = np.abs(times[..., :, None] - times[..., None, :])
        return values[0] * values[1] ** (np.round(lags) if self.discrete else lags)

    def start(self, errors: Floats, share: float = 1.0) -> Floats:
        later, variance = self.gap_of >= 0, _products(errors, errors).mean()
        neighbours = _products(errors, errors.take(self.previous, axis=1))[later].mean() / variance
        if self.discrete and self.typical_gap == 1:
            return np.array([share * variance, np.clip(share * neighbours, -0.9, 0.95)])
        return np.array([share * variance, np.clip(share * neighbours, 0.1, 0.95) ** (1 / self.typical_gap)])

    def values(self, free: Floats, origin: Floats) -> Floats:
        return np.append(super().values(free, origin), self._base(free[1], origin) ** self._steps_per_unit)

    def free(self, values: Floats, origin: Floats) -> Floats:
        return np.append(super().free(values, origin), 1 + self._phi(values) - self._phi(origin))

    def at_limit(self, free: Floats, origin: Floats) -> Floats | None:
        return None if self.discrete else np.array([free[0], 1 - self._phi(origin)])

    def links(self, phi: Floats, origin: Floats) -> Floats:
        """Return the correlations (values, gaps) over each gap, at these values of the free form's `phi`."""
        return self._base(phi[:, None], origin) ** (self.gaps * self._steps_per_unit)

    def factor(self, free: Floats, origin: Floats) -> Factor:
        base, steps = self._base(free[1], origin), self.gaps * self._steps_per_unit
        sign = 1.0 if self.discrete else np.sign(self._phi(origin) + (free[1] - 1))
        links = np.append(base**steps, 0.0)
        slopes = np.append(sign * steps * base ** (steps - 1) * (1 - base**2), 0.0)
        sd = np.sqrt(origin[0] * np.exp(free[0] - 1) * (1 - links**2))
        return _Bidiagonal(self, *np.array([links, slopes, sd, -np.log(sd)]).take(self.gap_of, axis=1))

    @cached_property
    def _steps_per_unit(self) -> float:
        return 1.0 if self.discrete else 2 / self.gaps.min()

    def _phi(self, values: Floats) -> float:
        return np.arctanh(values[1] ** (1 / self._steps_per_unit))

    def _base(self, phi: Floats, origin: Floats) -> Floats:
        base = np.tanh(self._phi(origin) + (phi - 1))
        return base if self.discrete else abs(base)


@dataclass(frozen=True, eq=False)
class _Bidiagonal:
    """Given its predecessor p, a residual has the mean `link` times p and this `sd`. All are (rows,)."""

    kind: Autoregressive
    link: Floats
    link_slope: Floats  # by phi
    sd: Floats
    log_diagonal: Floats

    def whiten(self, columns: Floats) -> Floats:
        return (columns - self.link * columns.take(self.kind.previous, axis=1)) / self.sd

    def colour(self, columns: Floats) -> Floats:
        order, out = self.kind.order, np.empty_like(columns)
        bands = np.array([np.ones(len(order)), np.roll(-self.link[order], -1)])
        out[:, order] = linalg.solve_banded((1, 0), bands, (columns * self.sd)[:, order].T).T
        return out

    def scores(self, errors: Floats) -> Scores:
        """A row's log density is -log(sd) - w^2 / 2, with w = (e - a p) / sd and sd^2 = sigma2 (1 - a^2)."""
        a, before = self.link, errors.take(self.kind.previous, axis=1)
        innovations = errors - a * before
        squares = _products(innovations, innovations) / self.sd**2
        with_before = _products(innovations, before) / self.sd**2
        by_link = with_before + (1 - squares) * a / (1 - a**2)
        # A row's variance scales its e in its own w, and as p in that of the next row.
        in_next = np.bincount(self.kind.previous, a * with_before, len(a))
        by_log_variance = (squares + a * with_before - in_next - 1) / 2
        return Scores(np.array([(squares - 1) / 2, by_link * self.link_slope]), slice(None), by_log_variance)


@dataclass(frozen=True, eq=False)
class Unstructured(Independent):
    """Any covariance between the visits. The values are its lower triangle, by row. Make it with `of`.

    With B B' the covariance at the start, the search moves the triangle L in (B L)(B L)'.

    Attributes
    ----------
    slots : (rows,)
        Each row's place in a table of persons by visits.
    rows : (persons, visits)
        The row at each place. A place that is empty has some row of its person.
    patterns, pattern_of : (patterns, visits) and (persons,)
        Which visits occur together, and each person's pattern.
    """

    slots: Integers
    rows: Integers
    patterns: np.ndarray
    pattern_of: Integers

    @classmethod
    def of(cls, series: Integers, visits: Integers) -> Self:
        """Take each row's person and visit, as codes from 0. There are under 63 visits."""
        persons, count = series.max() + 1, visits.max() + 1
        some_row = np.empty(persons, np.int64)
        some_row[series] = np.arange(len(series))
        rows, seen = some_row[:, None].repeat(count, axis=1), np.zeros((persons, count), bool)
        rows[series, visits], seen[series, visits] = np.arange(len(series)), True
        _, first, pattern_of = np.unique(seen @ 2 ** np.arange(count), return_index=True, return_inverse=True)
        return cls(series * count + visits, rows, seen[first], pattern_of)

    @property
    def size(self) -> int:
        return len(self.pairs[0])

    @property
    def is_variance(self) -> np.ndarray:
        return np.ones(self.size, bool)

    @cached_property
    def pairs(self) -> tuple[Integers, Integers]:
        """The row and the column of each value."""
        return np.tril_indices(self.rows.shape[1])

    @cached_property
    def together(self) -> Floats:
        """The number of persons (visits, visits) who have both of two visits."""
        return (self.patterns.T * np.bincount(self.pattern_of)) @ self.patterns.astype(float)

    def matrix(self, values: Floats) -> Floats:
        """Return the covariance (visits, visits)."""
        matrix = np.empty(2 * self.rows.shape[1:])
        matrix[self.pairs] = matrix[self.pairs[::-1]] = values
        return matrix

    def variances(self, values: Floats, times: np.ndarray) -> Floats:
        return self.matrix(values).diagonal()[times]

    def between(self, values: Floats, times: np.ndarray) -> Floats:
        return self.matrix(values)[times[..., :, None], times[..., None, :]]

    def start(self, errors: Floats, share: float = 1.0) -> Floats:
        table = (errors[:, self.rows] * self.patterns[self.pattern_of]).reshape(-1, self.rows.shape[1])
        cov = table.T @ table / self.together
        sd = np.sqrt(np.maximum(cov.diagonal(), 1e-20 * cov.max()))
        # Covariances from different persons need not make a possible matrix.
        correlation = matrix_function(cov / np.outer(sd, sd), lambda values: np.maximum(np.abs(values), 0.02))
        return share * (correlation * np.outer(sd, sd))[self.pairs]

    def values(self, free: Floats, origin: Floats) -> Floats:
        root = self._roots(free, origin)[1]
        return (root @ root.T)[self.pairs]

    def free(self, values: Floats, origin: Floats) -> Floats:
        base, root = np.linalg.cholesky([self.matrix(origin), self.matrix(values)])
        return 1 + (np.linalg.solve(base, root) - np.eye(len(base)))[self.pairs]

    def factor(self, free: Floats, origin: Floats) -> Factor:
        base, root = self._roots(free, origin)
        both = self.patterns[:, :, None] & self.patterns[:, None]
        roots = np.linalg.cholesky(np.where(both, root @ root.T, np.eye(len(root))))
        return _ByPattern(self, roots * both, np.linalg.inv(roots) * both, base, root)

    def _roots(self, free: Floats, origin: Floats) -> tuple[Floats, Floats]:
        """Return B and B L."""
        base, change = np.linalg.cholesky(self.matrix(origin)), np.zeros(2 * self.rows.shape[1:])
        change[self.pairs] = free - 1
        return base, base + base @ change


@dataclass(frozen=True, eq=False)
class _ByPattern:
    """Each pattern's Cholesky factor and its inverse T, with zeros for absent visits; and B and B L."""

    kind: Unstructured
    roots: Floats
    whiteners: Floats
    base: Floats
    root: Floats

    @property
    def log_diagonal(self) -> Floats:
        diagonals = np.log(np.where(self.kind.patterns, self.whiteners.diagonal(axis1=1, axis2=2), 1.0))
        return diagonals[self.kind.pattern_of].take(self.kind.slots)

    def whiten(self, columns: Floats) -> Floats:
        return self._by_row(self._times(self.whiteners, columns))

    def colour(self, columns: Floats) -> Floats:
        return self._by_row(self._times(self.roots, columns))

    def scores(self, errors: Floats) -> Scores:
        """With P the inverse of a person's C and f = P e, the derivative by C is D = (f f' - P) / 2."""
        precisions = self.whiteners.mT @ self.whiteners
        solved = self._times(precisions, errors)
        by_person = solved.transpose(1, 0, 2)
        twice = by_person.mT @ by_person - precisions[self.kind.pattern_of]
        by_triangle = self.base.T @ twice @ self.root  # the derivative by L is 2 B' D B L
        by_log_variance = (_products(errors, self._by_row(solved)) - 1) / 2
        return Scores(by_triangle[:, *self.kind.pairs].T, self.kind.rows[:, 0], by_log_variance)

    def _times(self, matrices: Floats, columns: Floats) -> Floats:
        """Multiply each person's part of `columns` by its pattern's matrix, giving (c, persons, visits)."""
        table = columns.take(self.kind.rows, axis=1)
        out = np.empty_like(table)
        by_person = np.ascontiguousarray(matrices.mT)[self.kind.pattern_of]
        np.matmul(table.transpose(1, 0, 2), by_person, out=out.transpose(1, 0, 2))
        return out

    def _by_row(self, table: Floats) -> Floats:
        return table.reshape(len(table), -1).take(self.kind.slots, axis=1)


def _products(left: Floats, right: Floats) -> Floats:
    return np.einsum("cn,cn->n", left, right)
