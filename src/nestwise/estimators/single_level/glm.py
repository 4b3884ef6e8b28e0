"""Maximum likelihood for any family on single-level data: step one, pooled fits and starting values."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nestwise.estimators.families import Derivatives, Family
from nestwise.estimators.single_level.least_squares import row_space
from nestwise.inference.survey import Weights
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.newton import maximise

_MOVING = 1e-3  # a step of a linear predictor or a cut point that is too long for a maximum
_LAST_STEP = 1e-5  # its squared length in standard errors, which leaves an error of about as much
_LONGEST = 10.0  # the most that one step may move a linear predictor


class Basis(NamedTuple):
    """Orthogonal `columns` (rows, r) of mean square 1 in place of a design (rows, p).

    `back` (p + own, r + own) turns their coefficients and the family's own parameters into those of the
    design, of which only the `identified` (p + own,) have a meaning.
    """

    columns: Floats
    back: Floats
    identified: np.ndarray

    @classmethod
    def of(cls, x: Floats, family: Family) -> "Basis":
        """Standardise `x`. Beside cut points the columns are also centred, which shifts the cuts."""
        n, p = x.shape
        own = len(family.own_parameters)
        design = np.column_stack([x, np.ones(n)]) if family.n_cuts else x
        transform, identified = row_space(design) if design.size else (np.empty((0, 0)), np.empty(0, bool))
        if family.n_cuts:  # keep the directions that are orthogonal to the constant
            constant = design.sum(axis=0) @ transform
            transform = transform @ np.linalg.qr(constant[:, None], mode="complete").Q[:, 1:]
        transform = transform * np.sqrt(n)
        r = transform.shape[1]
        back = np.zeros((p + own, r + own))
        back[:p, :r] = transform[:p]
        back[p:, r:] = np.eye(own)
        if family.n_cuts:
            back[p:, :r] = -transform[p]
        own_identified = np.full(own, identified[p:].all())
        return cls(design @ transform, back, np.concatenate([identified[:p], own_identified]))


def with_constant(x: Floats, family: Family) -> tuple[Floats, Floats | None]:
    """Put one constant in place of the cut points' empty columns of `x`, for a working model.

    Also returns the matrix that turns its coefficients into those of `x`, in which all cuts move together.
    """
    if not family.n_cuts:
        return x, None
    p = x.shape[1] - family.n_cuts
    terms = np.eye(x.shape[1], p + 1)
    terms[p:, p] = -1.0
    return np.column_stack([x[:, :p], np.ones(len(x))]), terms


@dataclass(frozen=True, eq=False)
class GlmMaximum:
    """Where a search ended.

    Attributes
    ----------
    theta : (r + own,)
        The coefficients of the columns, and the family's own parameters.
    eta, moving : (rows,)
        The linear predictor, and whether the row's fit would still change, as it does under separation.
    information : (r + own, r + own)
        With the absorbed constants profiled out.
    """

    status: int
    theta: Floats
    eta: Floats
    rows: Derivatives
    information: Floats
    moving: np.ndarray

    @property
    def bread(self) -> Floats:
        """The inverse information. A dispersion of zero is held there."""
        if self.status == status.BOUNDARY:
            return np.pad(np.linalg.inv(self.information[:-1, :-1]), (0, 1))
        return np.linalg.inv(self.information).astype(float, copy=False)


@dataclass(frozen=True, eq=False)
class Glm:
    """A likelihood on standardised `columns` (rows, r), with a constant for each of the `absorbed` codes.

    Only a family without own parameters can absorb constants.
    """

    family: Family
    columns: Floats
    y: Floats
    weights: Floats
    offset: Floats | float = 0.0
    absorbed: Integers | None = None

    def maximum(self, start: Floats | None = None) -> GlmMaximum:
        """Search from `start`: the coefficients, the own parameters, and then any absorbed constants."""
        if start is None and (simpler := self.family.without_dispersion) is not None:
            return self._from_no_dispersion(simpler)
        theta = self._start() if start is None else start.copy()
        step = np.zeros(len(theta))
        last: dict = {}
        with np.errstate(all="ignore"):  # a step that is too long gives NaN, and is halved
            converged, _ = maximise(self._evaluate, last, theta, step)
            moving = self._change(step) > _MOVING
        code = status.CONVERGED if converged and not moving.any() else status.SEPARATED
        return GlmMaximum(code, theta[: self._size], last["eta"], last["rows"], last["information"], moving)

    def shifts(self, theta: Floats, weights: Iterable[Weights]) -> Floats:
        """Return how the maximum `theta` moves (count, r + own) with each of the `weights`; or NaN."""
        return np.array([replace(self, weights=rows)._maximum_near(theta) for (rows,) in weights]) - theta

    def scores(self, rows: Derivatives) -> Floats:
        """Return each row's weighted score (rows, r + own), with the absorbed constants profiled out."""
        scores = np.column_stack([self.columns * rows.d1[:, None], rows.by_own[0].T])
        if self.absorbed is not None:
            diagonal, border = self._constants(rows)
            scores -= (border / diagonal[:, None])[self.absorbed] * rows.d1[:, None]
        return scores * self.weights[:, None]

    def whitened(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        """Return the design (rows, m, r + cuts) and residuals (rows, m) of a working model.

        An ordinal row counts twice (m = 2), for its upper and its lower bound. A dispersion is held still.
        """
        x = self.columns
        _, d1, d2, _, by_upper, eta_and_upper, _, upper_twice = self.family.terms(self.y, eta, own)
        if not self.family.n_cuts:
            root = np.sqrt(np.maximum(-d2, 1e-300))
            return (x * root[:, None])[:, None], (d1 / root)[:, None]

        # A bound is a cut point less eta. These are the two bounds' derivatives by the parameters.
        codes, indicators = self.y.astype(int), np.eye(self.family.n_cuts + 2)[:, 1:-1]
        lower, upper = np.hstack([-x, indicators[codes]]), np.hstack([-x, indicators[codes + 1]])
        # Moving eta is moving both bounds the other way, which gives the derivatives by the lower one.
        by_lower = -d1 - by_upper
        upper_and_lower = -(eta_and_upper + upper_twice)
        lower_twice = d2 + 2 * eta_and_upper + upper_twice
        # Minus the Hessian by the upper and the lower bound is R'R, with R = [[a, b], [0, c]]. The design is
        # R times the bounds' derivatives, and the residuals are inv(R') times the score.
        a = np.sqrt(np.maximum(-upper_twice, 0.0))
        b = _ratio_or_zero(-upper_and_lower, a)
        c = np.sqrt(np.maximum(-lower_twice - b * b, 0.0))
        first = _ratio_or_zero(by_upper, a)
        second = _ratio_or_zero(by_lower - b * first, c)
        design = np.stack([a[:, None] * upper + b[:, None] * lower, c[:, None] * lower], axis=1)
        return design, np.column_stack([first, second])

    @property
    def lacks_a_category(self) -> bool:
        """Whether an ordinal outcome has a category without rows, so that a cut point has no estimate."""
        cuts = self.family.n_cuts
        return bool(cuts) and not np.bincount(self.y.astype(int), self.weights, cuts + 1).all()

    @cached_property
    def _size(self) -> int:
        return self.columns.shape[1] + len(self.family.own_names)

    def _start(self) -> Floats:
        constant, own = self.family.start(self.y, self.weights, self.offset)
        if self.absorbed is None:
            return np.r_[constant * self.columns.mean(axis=0), own]
        return np.r_[np.zeros(self.columns.shape[1]), own, np.full(self.absorbed.max() + 1, constant)]

    def _maximum_near(self, theta: Floats) -> Floats:
        """Take Newton's whole steps from `theta`, and search from the start only if they do not settle."""
        step, last = np.zeros(len(theta)), np.inf
        with np.errstate(all="ignore"):
            while 0 <= (decrement := self._evaluate({}, theta, step)[1]) < last / 10:
                theta, last = theta + step, decrement
                if decrement < _LAST_STEP:
                    return theta
        found = self.maximum()
        return found.theta if found.status <= status.BOUNDARY else np.nan * theta

    def _from_no_dispersion(self, simpler: Family) -> GlmMaximum:
        """Fit the `simpler` family first. The dispersion stays zero unless its score there is positive."""
        first = replace(self, family=simpler).maximum()
        rows = self.family.derivatives(self.y, first.eta, np.zeros(1))
        score = self.weights @ rows.by_own[0, 0]
        if first.status == status.CONVERGED and score > 0:
            by_moments = 2 * score / (self.weights @ rows.d2**2)
            return self.maximum(np.append(first.theta, min(by_moments, 10)))
        code = status.BOUNDARY if first.status == status.CONVERGED else first.status
        theta, information = np.append(first.theta, 0.0), np.pad(first.information, (0, 1))
        return replace(first, status=code, theta=theta, rows=rows, information=information)

    def _linear(self, theta: Floats) -> Floats:
        linear = self.columns @ theta[: self.columns.shape[1]]
        return linear if self.absorbed is None else linear + theta[self._size :][self.absorbed]

    def _change(self, step: Floats) -> Floats:
        """Return how far `step` moves each row's linear predictor, against its cut points if it has any."""
        linear = self._linear(step)
        if not self.family.n_cuts:
            return np.abs(linear)
        gaps = np.array(self.family.describe(self.y, step[self.columns.shape[1] : self._size])) - linear
        return np.where(np.isinf(gaps), 0.0, np.abs(gaps)).max(axis=0)

    def _constants(self, rows: Derivatives) -> tuple[Floats, Floats]:
        """Return the information of each absorbed constant, alone and with the other parameters."""
        assert self.absorbed is not None
        precision = -self.weights * rows.d2
        diagonal = np.bincount(self.absorbed, precision)
        border = np.empty((len(diagonal), self.columns.shape[1]))
        for j, column in enumerate(self.columns.T):
            border[:, j] = np.bincount(self.absorbed, precision * column)
        return np.maximum(diagonal, 1e-300), border

    def _evaluate(self, last: dict, theta: Floats, step: Floats) -> tuple[float, float]:
        """Evaluate as `maximise` asks, and keep in `last` what `GlmMaximum` needs."""
        family, x, w = self.family, self.columns, self.weights
        r, size = x.shape[1], self._size
        eta, own = self.offset + self._linear(theta), theta[r:size]
        if family.has_dispersion and own[0] <= 0:
            return np.nan, np.nan
        rows = family.derivatives(self.y, eta, own)
        llf = float(w @ rows.value)
        score = np.concatenate([(w * rows.d1) @ x, rows.by_own[0] @ w])
        information = np.empty((size, size))
        information[:r, :r] = (x.T * (-w * rows.d2)) @ x
        information[r:, :r] = (rows.by_own[1] * -w) @ x
        information[:r, r:] = information[r:, :r].T
        information[r:, r:] = -family.own_hessian(self.y, eta, own, w)

        constants_gain = 0.0
        if self.absorbed is not None:  # eliminate the constants, whose own information is diagonal
            diagonal, border = self._constants(rows)
            constants_score = np.bincount(self.absorbed, w * rows.d1)
            information -= (border.T / diagonal) @ border
            score = score - (constants_score / diagonal) @ border
            constants_gain = float(constants_score @ (constants_score / diagonal))
        last.update(eta=eta, rows=rows, information=information)

        if family.has_dispersion and np.linalg.det(information) <= 0:
            information = information.copy()  # not concave here: take the dispersion by itself
            information[r] = information[:, r] = 0.0
            information[r, r] = max(w @ rows.by_own[0, 0] ** 2, 2 * abs(score[r]) / own[0])
        try:
            step[:size] = np.linalg.solve(information, score)
        except np.linalg.LinAlgError:
            return llf, np.nan
        if self.absorbed is not None:
            step[size:] = (constants_score - border @ step[:size]) / diagonal
        decrement = float(score @ step[:size] + constants_gain)
        if not family.has_bounded_slope:  # an exponential punishes a long step, and is slow to come down from
            longest = np.abs(self._linear(step)[rows.d2 < -1e-8]).max(initial=1.0)
            step *= min(1.0, _LONGEST / longest)
        return llf, decrement


def _ratio_or_zero(numerator: Floats, denominator: Floats) -> Floats:
    return np.divide(numerator, denominator, out=np.zeros(len(numerator)), where=denominator > 0)


def separating_columns(
    family: Family, x: Floats, y: Floats, offset: Floats | float, constant: list[int]
) -> list[int]:
    """Return columns of `x` (rows, p) that separate `y` (rows,), none of which can be spared.

    The list is empty if there is no separation. The columns `constant` are always in the model.
    """
    family = family.without_dispersion or family

    def separate(columns: list[int]) -> bool:
        if not columns:
            return False
        glm = Glm(family, Basis.of(x[:, constant + columns], family).columns, y, np.ones(len(y)), offset)
        return glm.maximum().status == status.SEPARATED

    candidates = [j for j in range(x.shape[1]) if j not in constant]
    found: list[int] = []
    while candidates and not separate(found):
        # The last column of the shortest run that still separates is one that is needed.
        count = bisect_left(range(len(candidates)), True, key=lambda k: separate(found + candidates[: k + 1]))
        if count == len(candidates):
            return []
        found.append(candidates[count])
        del candidates[count:]
    return sorted(found)
