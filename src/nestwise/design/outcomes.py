"""Outcomes that are not normal: events in trials, counts and ordered categories, and their offsets."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame
from nestwise.design.matrices import Matrix, recode
from nestwise.design.trials import numeric_values
from nestwise.errors import DataError, UsageError
from nestwise.estimators.families import Family
from nestwise.estimators.parameters import Parameters, Variable, coefficients
from nestwise.numerics.arrays import Floats


@dataclass(frozen=True)
class Response:
    """A coded outcome `y` (rows,) on a design's sorted rows, with its `family` and `offset`."""

    family: Family
    y: Floats
    offset: Floats | float

    @property
    def observed(self) -> Floats:
        """The outcome on the scale of the family's mean: a share of the trials, a count, or a score."""
        return self.family.observed(self.y)

    def take(self, rows: np.ndarray | slice) -> "Response":
        """Return the response of some `rows`."""
        offset = np.broadcast_to(self.offset, len(self.y))[rows]
        return replace(self, family=self.family.take(rows), y=self.y[rows], offset=offset)

    def fixed_part(self, fixed: Matrix) -> Matrix:
        """Return the coefficients' columns. Cut points replace the constant, and have columns of zeros."""
        if not (cuts := self.family.n_cuts):
            return fixed
        if "Intercept" not in fixed.names:
            raise UsageError(
                "The cut points take the place of the intercept. Leave '0 +' out of the formula."
            )
        if taken := [name for name in self.family.own_names if name in fixed.names]:
            raise DataError(f"{taken[0]!r} is the name of a cut point. Rename that column.")
        slopes = [j for j, name in enumerate(fixed.names) if name != "Intercept"]
        products = (*(fixed.products[j] for j in slopes), *((Variable(n),) for n in self.family.own_names))
        return Matrix(np.pad(fixed.values[:, slopes], ((0, 0), (0, cuts))), products)

    def parameters(self, fixed: Matrix, variances: Parameters = ()) -> Parameters:
        """Return a model's table: the slopes of `fixed_part`, any cut points, `variances`, any dispersion."""
        own, cuts = self.family.own_parameters, self.family.n_cuts
        slopes = coefficients(fixed.products[: len(fixed.products) - cuts])
        return (*slopes, *own[:cuts], *variances, *own[cuts:])


def code_response(design: ModelFrame, family: Family) -> Response:
    """Have the `family` check and code the outcome of `design`, and add the offset."""
    outcome = _DesignOutcome(design)
    offset = sum((_offset(outcome, text) for text in design.formula.offsets), 0.0)
    if outcome.parts and not family.takes_trials:
        raise UsageError(f"{outcome.text!r} counts events, which needs family='binomial'.")
    family, y = family.read(outcome)
    return Response(family, y, offset)


def new_offset(design: ModelFrame, frame: pd.DataFrame) -> Floats | float:
    """Return the offset of the complete new rows `frame`."""
    total: Floats | float = 0.0
    for offset in design.formula.offsets:
        text = f"0 + I({offset})"
        fitted = design.code(text, as_numbers=True)
        total = total + recode(text, fitted, frame)[:, 0]
    return total


@dataclass(frozen=True)
class _DesignOutcome:
    """The outcome of a `design`, as the `Outcome` that a family reads."""

    design: ModelFrame

    @property
    def text(self) -> str:
        return self.design.formula.outcome

    @property
    def parts(self) -> tuple[str, ...]:
        return self.design.formula.counts

    @property
    def has_offset(self) -> bool:
        return bool(self.design.formula.offsets)

    def column(self) -> pd.Series:
        name = self.text.strip("`")
        return self.design.frame[name] if name in self.design.frame else pd.Series(self.numbers(self.text))

    def numbers(self, text: str) -> Floats:
        return numeric_values(self.design.frame, text, self.design.index, self.design.rows)

    def refuse(self, bad: np.ndarray, values: Floats, message: str, remedy: str = "") -> None:
        if not bad.any():
            return
        rows = self.design.rows
        first = np.flatnonzero(bad)[rows[bad].argmin()]  # in the caller's order
        others = f" (and {bad.sum() - 1:,} more)" if bad.sum() > 1 else ""
        where = f"{values[first]:g} in row {self.design.index[rows[first]]}{others}"
        raise DataError(f"{message} is {where}. {remedy}".strip())


def _offset(outcome: _DesignOutcome, text: str) -> Floats:
    """Return the values of one offset. If it is the logarithm of a column, that must be positive."""
    function, _, argument = text.partition("(")
    name = argument.removesuffix(")").strip("`")
    if function in ("log", "np.log") and name in outcome.design.frame:
        exposure = outcome.numbers(name)
        remedy = "A row without exposure says nothing of a rate: leave it out."
        outcome.refuse(exposure <= 0, exposure, f"An exposure must be positive, but {name!r}", remedy)
        values = np.log(exposure)
    else:
        values = outcome.numbers(text)
    outcome.refuse(~np.isfinite(values), values, f"An offset must be finite, but {text!r}")
    return values
