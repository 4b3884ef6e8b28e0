"""What the mixed models with a link share: their restricted likelihood, and the profile of one variance.

Both work on *positions*, which hold the standardised coefficients, the entries of the root of the effects'
covariance, and the free form of the family's own parameters.

The restricted likelihood of the variances v integrates the coefficients b out, by Laplace's approximation:

    R(v) = L(b(v), v) + log det(2 pi C) / 2.                                                 (1)

L is the log-likelihood, and C the coefficients' covariance in the working linear model. b(v) maximises L, as
in the adjusted profile likelihood of Cox and Reid (1987). With ``n_quad=1`` it is instead the joint mode of
coefficients and effects, so that (1) is one Laplace approximation for both, as in glmmTMB.
"""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from nestwise.estimators.estimate import Estimate, Model, NoEstimate
from nestwise.estimators.families import Family
from nestwise.estimators.linear.scales import Satterthwaite
from nestwise.inference.jackknife import jackknife_progress
from nestwise.inference.profile import Tangent, Tangents
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.ascent import ascend, curvature, definite
from nestwise.numerics.roots import unpack

_INSIDE = 0.1  # a standard deviation from which a search can leave zero
_ZERO, _LARGEST = 2e-3, 50.0  # and those that count as zero and as infinite
_NEAR = 0.5  # the longest move of a position that a refit makes without starting afresh
_WIDTH = 5e-3  # of the differences of (1), as a share of the position
_EXACT = 1e-7  # the most that b(v) may be off, since its error enters (1) in full
_ARRIVED, _REFIT_ARRIVED = (
    1e-3,
    1e-2,
)  # the last Newton step, in standard errors, which leaves about its square


class Surface(NamedTuple):
    """Functions of a position, under one rule of integration.

    `gradient` gives L and its derivative. `working` gives a root (p, r) of C, and the derivative (p,) of the
    rows' log density by the coefficients, with the effects at their modes. `jacobian` gives the derivatives
    (k, k) of the parameters.
    """

    gradient: Callable[[Floats], tuple[float, Floats]]
    working: Callable[[Floats], tuple[Floats, Floats]]
    jacobian: Callable[[Floats], Floats]


@dataclass(frozen=True, kw_only=True, eq=False)
class LinkedModel(Model):
    """A mixed model whose outcome has any `family`, by full or by restricted maximum likelihood.

    Attributes
    ----------
    n_quad : int, optional
        The points of the quadrature. By default they grow until the estimates by ML stop moving.
    """

    family: Family
    offset: Floats | float = 0.0
    n_quad: int | None = None
    reml: bool = False

    @abstractmethod
    def maximum(self) -> Estimate:
        """Return the maximum of the full likelihood, or raise `NoEstimate`."""

    @abstractmethod
    def position(self, values: Floats) -> Floats:
        """Return the position of these parameters."""

    @abstractmethod
    def full_loglik(self, position: Floats) -> tuple[float, int]:
        """Return L, and the points that it took."""

    @abstractmethod
    def surface(self, points: int) -> Surface:
        """Return L under the rule with so many `points`."""

    @abstractmethod
    def estimate_at(self, position: Floats, points: int) -> Estimate:
        """Return an estimate that has only its values, their jacobian and its point."""

    @property
    @abstractmethod
    def root_entries(self) -> tuple[slice, Integers]:
        """Where the root's entries stand in a position, and the row and column (count, 2) of each."""

    @abstractmethod
    def leaving_out(self, cluster: int) -> Self:
        """Return the model of the other clusters."""

    def fit(self) -> Estimate:
        full = self.maximum()
        return (
            _Restricted(full.model, full.model.points(full), self.position(full.values)).fit()
            if self.reml
            else full
        )

    def loglik(self, values: Floats) -> float:
        position = self.position(values)
        llf, points = self.full_loglik(position)
        if not self.reml:
            return llf
        restricted = _Restricted(self, points, position)
        return restricted.at(position[restricted.spreads])

    def tangents(self, estimate: Estimate) -> Tangents | None:
        if self.reml:
            return None
        surface = self.surface(self.points(estimate))

        def tangent(values: Floats) -> Tangent:
            position = self.position(values)
            llf, score = surface.gradient(position)
            return Tangent(llf, score, surface.jacobian(position))

        return tangent

    def centred(self, scores: Floats) -> Floats:
        """Share out under REML what the clusters' `scores` of L lack of summing to zero."""
        return scores - scores.mean(axis=0) if self.reml else scores

    def restricted_without(self, estimate: Estimate, clusters: Integers) -> Floats:
        """Return `without` under REML, where every cluster enters the others' part of (1)."""
        found = np.full((len(clusters), self.n_params), np.nan)
        with jackknife_progress(clusters) as bar:
            for at, cluster in enumerate(bar.over(clusters)):
                rest = self.leaving_out(cluster)
                with suppress(NoEstimate):
                    near = _Restricted(rest, self.points(estimate), rest.position(estimate.values))
                    step = -estimate.scores[cluster] @ estimate.bread
                    values = near.values_nearby(step) if estimate.status == status.CONVERGED else None
                    found[at] = rest.fit().values if values is None else values
        return found

    def variance_interval(self, estimate: Estimate, j: int, alpha: float) -> tuple[float, float] | None:
        """A variance that has no covariance is the square of one entry of the position, times a constant."""
        (entries, pairs), own = self.root_entries, j - self.n_coef
        if own >= len(pairs) or (pairs == pairs[own, 0]).any(axis=1).sum() > 1:
            return None
        position, points, held = self.position(estimate.values), self.points(estimate), entries.start + own
        unit = self.estimate_at(np.where(np.arange(len(position)) == held, 1.0, position), points).values[j]
        profile = (
            _Restricted(self, points, position).profile(held)
            if self.reml
            else _profile(self, points, position, held)
        )
        error = np.sqrt(estimate.cov[j, j] / max(4 * estimate.values[j] * unit, 1e-300))
        z, root = special.ndtri(1 - alpha / 2), position[held]
        step = min(z * error, 1 + root) if root > _ZERO else _INSIDE
        lower, upper = (_crossing(profile, estimate.llf, z, root, first) for first in (-step, step))
        return unit * lower**2, unit * upper**2

    @cached_property
    def sizes(self) -> np.ndarray:
        """Marks the entries of a position that are like standard deviations."""
        (entries, pairs), marked = self.root_entries, np.zeros(self.n_params, bool)
        marked[entries] = pairs[:, 0] == pairs[:, 1]
        if self.family.has_dispersion:
            marked[entries.start - 1 if entries.stop == self.n_params else -1] = True
        return marked


class _Curvature(NamedTuple):
    """The `inverse` information of the coefficients for known spreads, and the derivative of b(v)."""

    inverse: Floats
    tangent: Floats


class _Restricted:
    """Equation (1) as a function of a position's `spreads`: the root and any dispersion.

    `position` is the last at which it was evaluated, and `root` that of C there.
    """

    def __init__(self, model: Any, points: int, position: Floats) -> None:
        self.model, self.points, self.position = model, points, position.copy()
        self.spreads = model.sizes.copy()
        self.spreads[model.root_entries[0]] = True
        self._surface, self._fixed = model.surface(points), np.flatnonzero(~self.spreads)
        self._back: Floats | None = (
            None  # from the fixed part of a position to the coefficients, at a joint mode
        )
        if model.n_quad == 1 and not model.family.n_cuts:
            self._back = model.estimate_at(position, points).jacobian[: model.n_coef, self._fixed]

    def at(self, spreads: Floats) -> float:
        """Return (1), or minus infinity if b(v) is not found."""
        before = self.position.copy()
        self.position[self.spreads] = spreads
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            moved = spreads - before[self.spreads]
            llf = self._by_likelihood(moved) if self._back is None else self._by_joint_mode(self._back)
            if np.isfinite(llf):
                volume = np.linalg.slogdet(2 * np.pi * self.root.T @ self.root)[1]
                return float(llf + volume / 2)
        self.position = before
        return -np.inf

    def fit(self) -> Estimate:
        model, start = self.model, self.position + _INSIDE * self.model.sizes
        spreads, is_on_boundary = self._snapped(_newton(self.at, start[self.spreads])[0])
        seen: list[tuple[Floats, Floats]] = []

        def recorded(spreads: Floats) -> float:
            value = self.at(spreads)
            seen.append((self.position.copy(), self.root @ self.root.T))
            return value

        widths, k, p = _widths(spreads), len(spreads), model.n_coef
        variances = np.linalg.inv(definite(_differences(recorded, spreads, self.at(spreads))[1]))
        moves, cov_slopes = (
            (part[:k] - part[k : 2 * k]).T / (2 * widths) for part in map(np.array, zip(*seen, strict=True))
        )
        llf, fixed = self.at(spreads), np.ix_(self._fixed, self._fixed)
        found = model.estimate_at(self.position, self.points)
        # All parameters follow the spreads, and the coefficients have their own noise besides.
        bread = moves @ variances @ moves.T
        if self._back is None:
            bread[fixed] += self._measured().inverse
        else:
            bread[fixed] += (own := np.linalg.solve(self._back, self.root)) @ own.T
        cov = found.jacobian @ bread @ found.jacobian.T
        code = status.BOUNDARY if is_on_boundary else status.CONVERGED
        df = Satterthwaite(cov[:p, :p], cov_slopes.T, variances)
        return replace(found, status=code, llf=llf, cov=cov, bread=bread, df=df)

    def values_nearby(self, step: Floats) -> Floats | None:
        """Return the parameters at a maximum that lies near `position`, and well inside; or else None.

        `step` is a guess of the way there.
        """
        start = self.position.copy()
        if np.abs(step).max() < _INSIDE:
            self.position += step
        try:
            self.at(_newton(self.at, self.position[self.spreads], _REFIT_ARRIVED)[0])
        except NoEstimate:
            return None
        sizes = self.position[self.model.sizes]
        if sizes.min() < _INSIDE or np.abs(self.position - start).max() > _NEAR:
            return None
        return self.model.estimate_at(self.position, self.points).values

    def profile(self, held: int) -> Callable[[float], float]:
        """Return the maximum of (1) over the other spreads, as a function of the entry `held`."""
        start = (self.position + _INSIDE * self.model.sizes)[self.spreads]
        place = int(self.spreads[:held].sum())
        others = np.delete(start, place)

        def best(root: float) -> float:
            if not len(others):
                return self.at(np.array([root]))
            try:
                return _newton(lambda rest: self.at(np.insert(rest, place, root)), others)[1]
            except NoEstimate:
                return np.nan

        return best

    def _by_likelihood(self, moved: Floats) -> float:
        """Move to the coefficients that maximise L, now that the spreads have `moved`.

        They start on the tangent of b(v), and their information is renewed only if the search is slow.
        """
        self._step(self._curvature.tangent @ moved)
        last = np.inf
        for _ in range(60):
            llf, gradient = self._surface.gradient(self.position)
            score = gradient[self._fixed]
            if np.abs(self._curvature.inverse @ score).max() > max(last / 4, _EXACT):
                self._curvature = self._measured()
            step = self._curvature.inverse @ score
            self._step(step)
            size = np.abs(step).max()
            left = size if last == np.inf else size * size / last  # the steps shrink by a steady factor
            if min(size, 10 * left) < _EXACT:
                self.root = self._surface.working(self.position)[0]
                return llf + score @ step / 2
            last = size
        return np.nan

    def _step(self, step: Floats) -> None:
        self.position[self._fixed] += step / max(1.0, np.abs(step).max())

    def _by_joint_mode(self, back: Floats) -> float:
        """Move to the coefficients' joint mode with the effects, where C is the inverse curvature."""
        for _ in range(60):
            self.root, score = self._surface.working(self.position)
            step = np.linalg.solve(back, self.root @ (score @ self.root))
            self._step(step)
            if np.abs(step).max() < _EXACT:
                return self._surface.gradient(self.position)[0]
        return np.nan

    @cached_property
    def _curvature(self) -> _Curvature:
        return self._measured()

    def _measured(self) -> _Curvature:
        steps = 1e-5 * np.eye(len(self.position))[self._fixed]
        here, *moved = (self._surface.gradient(self.position + step)[1] for step in (0.0, *steps))
        information = (here - np.array(moved)) / 1e-5
        own = information[:, self._fixed]
        inverse = np.linalg.inv(definite((own + own.T) / 2))
        return _Curvature(inverse, -inverse @ information[:, self.spreads])

    def _snapped(self, spreads: Floats) -> tuple[Floats, bool]:
        """Set the root's eigenvalues and the dispersion to zero where they nearly are; tell if any was."""
        (entries, pairs), position = self.model.root_entries, self.position.copy()
        position[self.spreads] = spreads
        sizes, axes = np.linalg.eigh(unpack(position[entries].copy(), pairs))
        small = np.abs(sizes) < _ZERO
        position[entries] = (axes * np.abs(sizes) * ~small @ axes.T)[tuple(pairs.T)]
        vanished = self.model.sizes & (np.abs(position) < _ZERO)
        position[vanished] = 0.0
        return position[self.spreads], bool(small.any() or vanished.any())


def _widths(point: Floats) -> Floats:
    return _WIDTH * (np.abs(point) + _INSIDE)


def _differences(function: Callable[[Floats], float], point: Floats, value: float) -> tuple[Floats, Floats]:
    """Return the gradient and the information. The first calls step up, then down, each axis."""
    widths = _widths(point)
    steps = np.diag(widths)
    up, down = (np.array([function(point + sign * step) for step in steps]) for sign in (1, -1))
    bends = np.diag(2 * value - up - down)
    for a, b in combinations(range(len(point)), 2):
        both = 2 * value - function(point + steps[a] + steps[b]) - function(point - steps[a] - steps[b])
        bends[a, b] = bends[b, a] = (both - bends[a, a] - bends[b, b]) / 2
    return (up - down) / (2 * widths), bends / np.outer(widths, widths)


def _newton(
    function: Callable[[Floats], float], point: Floats, arrived: float = _ARRIVED
) -> tuple[Floats, float]:
    """Return the maximum of a function of a few spreads, and its value; or raise `NoEstimate`."""
    value = function(point)
    for _ in range(50):
        with np.errstate(invalid="ignore"):
            gradient, information = _differences(function, point, value)
        if not np.isfinite(information).all() or np.abs(point).max() > _LARGEST:
            break
        step = np.linalg.solve(definite(information), gradient)
        if (gain := step @ gradient) < arrived**2:
            return point + step, value + float(gain) / 2
        step /= max(1.0, np.abs(step / (_INSIDE + np.abs(point))).max())
        for _ in range(20):
            if (reached := function(point + step)) > value:
                break
            step /= 2
        else:
            if gain < 100 * _ARRIVED**2:  # as near as the differences can tell
                return point, value
            break
        point, value = point + step, reached
    raise NoEstimate(status.NOT_CONVERGED)


def _profile(model: LinkedModel, points: int, position: Floats, held: int) -> Callable[[float], float]:
    """Return the maximum of L over the other entries of a position, as a function of the entry `held`.

    Each search starts from the nearest maximum so far, with the information of the first.
    """
    surface, free = model.surface(points), np.arange(len(position)) != held
    maxima, information = {position[held]: position[free]}, None

    def best(root: float) -> float:
        nonlocal information

        def objective(rests: Floats, _: Integers) -> tuple[Floats, Floats]:
            found = [surface.gradient(np.insert(rest, held, root)) for rest in rests]
            return np.array([llf for llf, _ in found]), np.array([slope[free] for _, slope in found])

        nearest = maxima[min(maxima, key=lambda known: abs(known - root))]
        start = np.where(model.sizes[free], np.maximum(np.abs(nearest), _INSIDE), nearest)[None]
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            if information is None:
                only = np.zeros(1, dtype=np.int64)
                information = curvature(objective, start, only, objective(start, only)[1])
            top, reached = ascend(objective, start, information, _ARRIVED**2)
            if reached[0]:
                maxima[root] = top[0]
                return float(objective(top, reached)[0][0])
        return np.nan

    return best


def _crossing(profile: Callable[[float], float], top: float, z: float, root: float, step: float) -> float:
    """Return where the deviance of a standard deviation reaches z squared, on the side of the first `step`.

    The root of the deviance is nearly linear, so a few secants find it.
    """
    inside, outside, at = (root, -z), None, max(root + step, 0.0)
    before = inside
    for _ in range(30):
        excess = np.sqrt(max(2 * (top - profile(at)), 0.0)) - z
        if np.isnan(excess) or abs(excess) < 1e-4 or (excess < 0 and not 0 < at < _LARGEST):
            return np.nan if np.isnan(excess) else at if at < _LARGEST else np.inf
        inside, outside = ((at, excess), outside) if excess < 0 else (inside, (at, excess))
        with np.errstate(all="ignore"):
            guess = at - excess * (at - before[0]) / (excess - before[1])
        before, far = (at, excess), max(root + 3 * (at - root), 0.0) if outside is None else outside[0]
        is_between = min(inside[0], far) < guess < max(inside[0], far)
        at = guess if is_between else far if outside is None else (inside[0] + far) / 2
    return np.nan
