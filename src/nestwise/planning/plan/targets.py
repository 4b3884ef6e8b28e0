"""What a design must achieve, and how sure a simulation is of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from nestwise.errors import UsageError
from nestwise.numerics.arrays import Floats

MEASURES = ("power", "bias", "coverage")
POWER, BIAS, COVERAGE = range(3)
SURE = 2.0  # Monte Carlo errors between a value and a bound, before a target counts as met or missed


def number(name: str, value: Any, low: float, high: float, ends: str = "()") -> float:
    """Return `value`, or refuse it unless it lies from `low` to `high`; a square bracket allows that end."""
    if isinstance(value, Real) and not isinstance(value, bool):
        found = float(value)
        if low < found < high or (found == low and ends[0] == "[") or (found == high and ends[1] == "]"):
            return found
    bounds = []
    if math.isfinite(low):
        bounds.append(f"at least {low:g}" if ends[0] == "[" else f"above {low:g}")
    if math.isfinite(high):
        bounds.append(f"at most {high:,g}" if ends[1] == "]" else f"below {high:,g}")
    raise UsageError(f"{name} must be a number {' and '.join(bounds)}, not {value!r}.")


def by_level(name: str, shares: Any, depth: int) -> tuple[float, ...]:
    """Return a share for each of `depth` levels, outermost first: zeros if there are none."""
    if shares is None:
        return (0.0,) * depth
    if not isinstance(shares, list | tuple) or len(shares) != depth:
        raise UsageError(
            f"{name} needs a share for each of the {depth} levels, outermost first, such as "
            f"{(0.1, 0, 0.2) if depth == 3 else (0.1, 0.2)}; got {shares!r}."
        )
    return tuple(number(f"Each share in {name}", share, 0, 0.99, "[]") for share in shares)


@dataclass(frozen=True)
class Targets:
    """The bounds (3,) on each of `MEASURES`, infinite where there is none, and the level of the tests."""

    low: Floats
    high: Floats
    alpha: float

    @classmethod
    def of(
        cls, power: float | None, bias: float | None, coverage: Sequence[float] | None, alpha: float
    ) -> "Targets":
        """Check the arguments of `nw.plan`."""
        low, high = np.full(3, -np.inf), np.full(3, np.inf)
        alpha = number("alpha", alpha, 0, 0.5)
        if power is not None:
            low[POWER] = number("power", power, alpha, 0.99, "(]")
        if bias is not None:
            high[BIAS] = number("bias, a share of the effect,", bias, 0, 1)
            low[BIAS] = -high[BIAS]
        if coverage is not None:
            if not isinstance(coverage, list | tuple) or len(coverage) != 2:
                raise UsageError(f"coverage must be two bounds, such as (0.91, 0.98), not {coverage!r}.")
            low[COVERAGE] = number("The lower bound of coverage", coverage[0], 0, 0.95, "[)")
            high[COVERAGE] = number("The upper bound of coverage", coverage[1], 0.95, 1, "(]")
        return cls(low, high, alpha)

    @property
    def asked(self) -> np.ndarray:
        """Whether each measure has a target."""
        return np.isfinite(self.low)

    @property
    def resolution(self) -> Floats:
        """The largest Monte Carlo error (3,) that can place a value between its bounds."""
        return (self.high - self.low) / 10

    def slack(self, values: Floats) -> Floats:
        """Return how far `values` (..., 3) lie inside their nearer bound: negative outside it."""
        return np.minimum(values - self.low, self.high - values)

    def verdicts(self, values: Floats, errors: Floats) -> np.ndarray:
        """Return "met", "missed" or "undecided" for each value (..., 3). One that no fit gave is missed."""
        slack = self.slack(values)
        met = (slack >= SURE * errors) | ~self.asked
        return np.select([met, slack > -SURE * errors], ["met", "undecided"], "missed")

    def describe(self, measure: int) -> str:
        """Put one target into words."""
        if not self.asked[measure]:
            return "none"
        wording = {
            POWER: "at least {low:{spec}}",
            BIAS: "within ±{high:{spec}}",
            COVERAGE: "{low:{spec}} to {high:{spec}}",
        }
        low, high = self.low[measure], self.high[measure]
        two_decimals = wording[measure].format(low=low, high=high, spec=".2f")
        in_full = wording[measure].format(low=low, high=high, spec="g")
        return in_full if len(in_full) > len(two_decimals) else two_decimals
