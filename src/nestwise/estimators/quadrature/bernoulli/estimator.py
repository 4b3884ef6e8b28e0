"""Two-level logistic regression on arrays, by adaptive quadrature. Users' fits and studies both end here."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from nestwise.errors import choose
from nestwise.estimators.estimate import Estimate, NoEstimate, Refits
from nestwise.estimators.families import Binomial
from nestwise.estimators.nested import NestedModel
from nestwise.estimators.quadrature.bernoulli.adaptation import WIDTH
from nestwise.estimators.quadrature.bernoulli.block import fit_block, prepare
from nestwise.estimators.quadrature.bernoulli.likelihood import Evaluation, SignedRows, evaluate
from nestwise.inference.sandwich import BATCH_COV_TYPES, sandwich
from nestwise.inference.whitening import whiten_nested
from nestwise.inference.working import Working
from nestwise.numerics import hermite, status
from nestwise.numerics.arrays import Floats, Integers, plain
from nestwise.numerics.roots import free_pairs, unit_matrices
from nestwise.numerics.runs import run_codes
from nestwise.numerics.symmetric import square_root

Weights = tuple[Floats, Floats] | None
_BLOCK = 2_000_000  # numbers in the designs that are refitted at one time


class _Point(NamedTuple):
    """The kernels' parameters at a maximum, and the quadrature points in each dimension at the end."""

    theta: Floats
    points: int


@dataclass(frozen=True, kw_only=True, eq=False)
class BernoulliModel(NestedModel):
    """A two-level logistic model of an outcome of 0 and 1, with at most three random effects.

    `n_quad` is the number of points in each dimension. By default it grows until the estimates stop moving.
    `weights` are the powers of the groups, and those of the rows inside them.
    """

    n_quad: int | None = None
    weights: Weights = None
    family: ClassVar[Binomial] = Binomial()

    @property
    def kind(self) -> str:
        return "ML" if self.weights is None else "pseudo"

    def fit(self) -> Estimate:
        found = _solve(
            self.x[None],
            self.z[None],
            self.y[None],
            self.starts[None],
            self.blocks,
            self.n_quad,
            self.weights,
        )
        code, llf, values, bread, jacobian, _, theta, points = (part[0] for part in found)
        if code > status.BOUNDARY:
            raise NoEstimate(int(code))
        cov, point = jacobian @ bread @ jacobian.T, _Point(theta, int(points))
        return Estimate(self, int(code), float(llf), values, cov, bread, jacobian, point=point)

    def points(self, estimate: Estimate) -> int:
        """Return the quadrature points in each dimension with which the search ended."""
        return estimate.point.points

    def with_points(self, points: int | None) -> Self:
        feasible = len(self.blocks) in hermite.LADDERS
        return replace(self, n_quad=points if feasible else 1)

    def loglik(self, values: Floats) -> float:
        _, back_x, back_z = self._prepared
        cov = np.linalg.solve(back_z, np.linalg.solve(back_z, self.effects_cov(values)).T)
        theta = np.append(
            np.linalg.solve(back_x, values[: self.n_coef]), square_root(cov)[tuple(self.pairs.T)]
        )
        previous = np.inf
        for points in hermite.LADDERS[len(self.blocks)] if self.n_quad is None else (self.n_quad,):
            llf = self._evaluate(_Point(theta, points))[0]
            if abs(llf - previous) < 1e-4:
                break
            previous = llf
        return llf

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        linear = self.draw_linear(values, rng, size)
        return (rng.random(linear.shape) < special.expit(linear)).astype(float)

    def refit(self, outcomes: Floats, cov_type: str) -> Refits:
        arrays = self.x[None], self.z[None], outcomes, self.starts[None], self.blocks
        return fit_many(*arrays, n_quad=self.n_quad, cov_type=cov_type, weights=self.weights)

    def effects(self, estimate: Estimate) -> tuple[Floats, ...]:
        modes = self._evaluate(estimate.point)[1].modes[:, : len(self.blocks)]
        return (modes @ self._layout.root(estimate.point.theta, self._prepared[2]).T,)

    def scores(self, estimate: Estimate) -> Floats:
        return self._evaluate(estimate.point)[1].scores

    def effect_errors(self, estimate: Estimate) -> tuple[Floats, ...]:
        return self.conditional_errors(estimate.values, self._precision(estimate))

    def _precision(self, estimate: Estimate) -> Floats:
        effects = self.effects(estimate)[0][run_codes(self.starts)]
        logits = (self.x @ estimate.coef + (self.z * effects).sum(axis=1)).clip(-15, 15)
        return (
            special.expit(logits)
            * special.expit(-logits)
            * (1.0 if self.weights is None else self.weights[1])
        )

    def working(self, estimate: Estimate) -> Working:
        precision = self._precision(estimate)
        weights = None if self.weights is None else self.weights[0][run_codes(self.starts)]
        columns = self.x * np.sqrt(precision)[:, None]
        return Working.of(
            whiten_nested(columns, self.loadings(estimate.values, precision)), self.starts, weights
        )

    def without(self, estimate: Estimate, clusters: Integers) -> Floats:
        found, rows = [], np.arange(len(self.y))
        for part in np.array_split(clusters, min(len(clusters), 1 + len(clusters) * self.x.size // _BLOCK)):
            first, last = self.starts[part, None], self.starts[part + 1, None]
            kept = np.minimum(rows + (rows >= first) * (last - first), rows[-1])  # then padding
            starts = self.starts - (self.starts >= last) * (last - first)
            weights = self.weights and (self.weights[0], self.weights[1][kept])
            found.append(
                _solve(
                    self.x[kept], self.z[kept], self.y[kept], starts, self.blocks, self.n_quad, weights
                ).values
            )
        return np.concatenate(found)

    @cached_property
    def _layout(self) -> "_Layout":
        return _Layout.of(self.n_coef, self.blocks)

    @cached_property
    def _prepared(self) -> tuple[SignedRows, Floats, Floats]:
        """The rows as the likelihood reads them, and what takes coefficients and effects back to the data."""
        p, q = self.n_coef, len(self.blocks)
        groups, inside = self.weights or (np.ones(self.n_clusters), np.ones(len(self.y)))
        rows = SignedRows(
            np.empty((p + q, len(self.y))),
            plain(self.starts, np.int64),
            self._layout.products,
            q,
            plain(inside),
            plain(groups),
        )
        back_x, back_z, arrays = np.zeros((p, p)), np.zeros((q, q)), map(plain, (self.x, self.z, self.y))
        prepare(*arrays, plain(self.blocks, np.int64), rows, np.zeros(self.n_params), back_x, back_z)
        return rows, back_x, back_z

    def _evaluate(self, point: _Point) -> tuple[float, Evaluation]:
        groups, k = self.n_clusters, self.n_params
        out = Evaluation(np.zeros((groups, WIDTH)), np.zeros((groups, k)), np.zeros(k), np.zeros((k, k)))
        rule = hermite.rule(len(self.blocks), point.points)
        return evaluate(plain(point.theta), self._prepared[0], rule, 1e-10, False, out), out


def fit_many(
    x: Floats,
    z: Floats,
    y: Floats,
    starts: Integers,
    blocks: Integers,
    *,
    n_quad: int | None = None,
    cov_type: str = "model",
    weights: Weights = None,
) -> Refits:
    """Fit each replication by maximum likelihood.

    Parameters
    ----------
    x, z : (reps or 1, rows, p) and (reps or 1, rows, q)
        The columns of the fixed and the random effects, sorted by group; q is at most 3.
    y : (reps, rows)
        0 or 1.
    starts : (reps or 1, groups + 1)
        Each group's first row. Groups may be empty, and rows from ``starts[r, -1]`` on are ignored.
    blocks : (q,)
        Random effects with the same label are correlated.
    n_quad : int, optional
        Points in each dimension. By default they grow until the estimates stop moving.
    cov_type : {"model", "robust", "jackknife", "auto"}
        The jackknife costs up to 60 refits of each replication.
    weights : (groups,) and (rows,), optional
        As in `BernoulliModel`, for all replications. No group may then be empty.
    """
    choose("cov_type", cov_type, (*BATCH_COV_TYPES, "auto"))
    p, blocks = x.shape[2], np.asarray(blocks)
    out = Refits.empty(len(y), p, p + len(_Layout.of(p, blocks).rows))
    if cov_type in ("jackknife", "auto"):
        for r in range(len(y)):
            edges = np.unique(starts[r % len(starts)])
            own_x, own_z, own_y = (part[r % len(part)][: edges[-1]] for part in (x, z, y))
            model = BernoulliModel(
                x=own_x, z=own_z, y=own_y, starts=edges, blocks=blocks, n_quad=n_quad, weights=weights
            )
            out.fill(r, model, cov_type)
        return out
    found = _solve(x, z, y, starts, blocks, n_quad, weights)
    lever = found.jacobian @ found.bread
    cov = sandwich(lever, found.meat) if cov_type == "robust" else lever @ found.jacobian.mT
    out.status[:], good = found.status, found.status <= status.BOUNDARY
    out.store(good, found.status[good], found.llf[good], found.values[good], cov[good], np.inf)
    return out


class _Solved(NamedTuple):
    """The maxima of a block of samples, as in `Estimate`. The `values` of a failed fit are NaN."""

    status: Integers
    llf: Floats
    values: Floats
    bread: Floats
    jacobian: Floats
    meat: Floats
    theta: Floats
    points: Integers


def _solve(
    x: Floats, z: Floats, y: Floats, starts: Integers, blocks: Integers, n_quad: int | None, weights: Weights
) -> _Solved:
    x, z, y, starts, blocks = plain(x), plain(z), plain(y), plain(starts, np.int64), plain(blocks, np.int64)
    rows = y.shape[-1]
    if y.ndim != 2 or x.shape[1] != rows or z.shape[1:] != (rows, len(blocks)) or starts.max() > rows:
        raise ValueError("x, z and starts need the rows of y, and z a column for each label in blocks.")
    groups, inside = weights or (np.ones(starts.shape[1] - 1), np.ones(rows))
    if len(groups) != starts.shape[1] - 1 or inside.shape[-1] != rows:
        raise ValueError("weights need one number for each group, and one for each row.")
    layout = _Layout.of(x.shape[2], blocks)
    theta, information, meat, back_x, back_z, llf, codes, points = fit_block(
        x,
        z,
        y,
        starts,
        plain(np.atleast_2d(inside)),
        plain(groups),
        blocks,
        layout.products,
        *hermite.rules(len(blocks), n_quad),
    )
    failed = codes > status.BOUNDARY
    theta[failed], back_x[failed], back_z[failed] = 0.0, 0.0, 0.0
    information[failed] = np.eye(theta.shape[1])
    values, jacobian = layout.natural(theta, back_x, back_z), layout.jacobian(theta, back_x, back_z)
    values[failed] = np.nan
    return _Solved(codes, llf, values, np.linalg.inv(information), jacobian, meat, theta, points)


@dataclass(frozen=True)
class _Layout:
    """Where the fixed effects and the free elements of the symmetric root S stand among the parameters."""

    p: int
    rows: Integers
    columns: Integers
    units: Floats  # (elements, q, q): the derivative of S by each free element
    products: Integers

    @classmethod
    def of(cls, p: int, blocks: Integers) -> "_Layout":
        (rows, columns), units = free_pairs(blocks).T, unit_matrices(blocks)
        products = [(a, a, 0) for a in range(p)] + [(p + a, p + i, 1 + j) for a, i, j in np.argwhere(units)]
        return cls(p, rows, columns, units, np.array(products, dtype=np.int64))

    def root(self, theta: Floats, back_z: Floats) -> Floats:
        """Return the matrices (..., q, q) that turn spherical effects into effects on the data's scale."""
        return back_z @ np.tensordot(theta[..., self.p :], self.units, 1)

    def natural(self, theta: Floats, back_x: Floats, back_z: Floats) -> Floats:
        """Return coefficients and variance components (..., p + k)."""
        root = self.root(theta, back_z)
        tau = root @ root.mT
        coef = (back_x @ theta[..., : self.p, None])[..., 0]
        return np.concatenate([coef, tau[..., self.rows, self.columns]], axis=-1)

    def jacobian(self, theta: Floats, back_x: Floats, back_z: Floats) -> Floats:
        """Return the derivatives (reps, p + k, p + k) of `natural` by `theta`."""
        half = back_z[:, None] @ self.units @ self.root(theta, back_z).mT[:, None]
        jacobian = np.zeros(theta.shape + theta.shape[1:])
        jacobian[:, : self.p, : self.p] = back_x
        jacobian[:, self.p :, self.p :] = (half + half.mT)[:, :, self.rows, self.columns].mT
        return jacobian
