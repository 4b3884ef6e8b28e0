"""What the search needs of a model and its population: a simulation, and a formula to start from."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import special

from nestwise.errors import UsageError, choose
from nestwise.numerics.arrays import Floats, Integers
from nestwise.planning.plan.arms import Arms
from nestwise.planning.plan.space import SizeRange
from nestwise.planning.plan.targets import number
from nestwise.simulation.study import Condition, Study

CR2 = ("auto", "cr2")  # what the default of a mixed model is called


@dataclass(frozen=True)
class Approximation:
    """Large-sample theory for each design and planned term, as arrays (designs, terms).

    Attributes
    ----------
    bias, se
        As shares of the true effect.
    df
        Of the estimated standard error.
    units
        Roughly how many independent units inform the term. The theory errs by about its inverse.
    """

    bias: Floats
    se: Floats
    df: Floats
    units: Floats

    @classmethod
    def unbiased(cls, se: Floats, df: Floats, units: Floats) -> "Approximation":
        """Make one with no bias, in which the same `units` (designs,) inform every term."""
        return cls(np.zeros_like(se), se, df, np.broadcast_to(units[:, None], se.shape))

    def measures(self, alpha: float, t_tests: bool) -> Floats:
        """Return power, relative bias and coverage (designs, terms, 3)."""
        distinct, position = np.unique(self.df.round(), return_inverse=True)
        test_df = distinct if t_tests else np.full_like(distinct, np.inf)

        def beyond(shift: Floats, level: float) -> Floats:
            """The chance that a noncentral t is significant, by its normal approximation."""
            critical = special.stdtrit(test_df, 1 - level / 2)[position]
            centre = critical * (1 - 0.25 / self.df)
            scale = np.sqrt(1 + critical**2 / (2 * self.df))
            return special.ndtr((shift - centre) / scale) + special.ndtr((-shift - centre) / scale)

        power = beyond((1 + self.bias) / self.se, alpha)
        coverage = 1 - beyond(self.bias / self.se, 0.05)
        return np.stack([power, self.bias, coverage], axis=-1)


class Scenario(Protocol):
    """A population and the analysis that is planned for it.

    Attributes
    ----------
    terms
        Those that must meet the targets.
    levels, most_drawn, arms
        As `design_space` takes them.
    reps
        The usual number of replications that confirm a design.
    facts
        The assumptions, in words.
    """

    terms: list[str]
    levels: list[SizeRange]
    most_drawn: tuple[int, int]
    arms: Arms
    reps: int
    t_tests: bool
    facts: dict[str, str]

    def approximate(self, designs: Integers) -> Approximation:
        """Apply large-sample theory to `designs` (designs, levels), outermost level first."""

    def study(self, condition: Condition) -> Study:
        """Return the study of one design, whose sizes are ``n1``, ``n2`` and, with three levels, ``n3``."""


def planned_terms(
    effects: Any, terms: str | Collection[str] | None, known: Collection[str], null: float = 0.0
) -> list[str]:
    """Check the names in `effects`, and return the terms to plan for: by default each that is not `null`."""
    if not isinstance(effects, Mapping) or not effects:
        example = {list(known)[-1]: null + 0.3}
        raise UsageError(f"effects must be a dict of effect sizes, such as {example}, not {effects!r}.")
    for name in effects:
        choose("A key of effects", name, known)
    real = [term for term in known if effects.get(term, null) != null]
    if terms is None:
        chosen = real
    elif isinstance(terms, str):
        chosen = [terms]
    else:
        chosen = list(dict.fromkeys(terms))
    for term in chosen:
        choose("terms", term, known)
    if not chosen or set(chosen) - set(real):
        raise UsageError(
            f"A planned term needs an effect other than {null:g}, which is no effect and has neither power "
            "nor relative bias. Give the smallest effect that would matter in effects."
        )
    return chosen


def three_shares(name: str, icc: Any) -> Floats:
    """Turn the shares of variance of the clusters and of the groups into all three, from level 1 up."""
    if not isinstance(icc, list | tuple) or len(icc) != 2:
        raise UsageError(
            f"With three levels {name} is two shares of variance, such as (0.1, 0.2): that between clusters, "
            f"then that between the groups of a cluster; got {icc!r}."
        )
    top, middle = (number(f"Each share in {name}", share, 0, 1) for share in icc)
    if top + middle >= 1:
        raise UsageError(f"The shares in {name} must leave some variance to the individuals; got {icc!r}.")
    return np.array([1 - top - middle, middle, top])


def slope_variance(slope_sd: float | None, needed: bool) -> float:
    """Check `slope_sd`, and return its square."""
    if slope_sd is None and needed:
        raise UsageError(
            "This plan needs slope_sd: the standard deviation of the groups' slopes of x that z leaves "
            "unexplained, on the scale of the effects. Power depends on it as much as on the effect."
        )
    return number("slope_sd", 0 if slope_sd is None else slope_sd, 0, 10, "[)") ** 2


def typical_sizes(mean: Floats, spread: float) -> Floats:
    """Return five group sizes (5, designs) that stand for those within the share `spread` of the `mean`."""
    return mean + np.floor(spread * mean) * np.linspace(-0.8, 0.8, 5)[:, None]


def cr2_df(clusters: Floats, term: str, arms: Arms) -> Floats:
    """Return about the degrees of freedom that CR2 gives a `term`."""
    if term not in ("z", "x:z"):
        return clusters - 1
    # The sum of the clusters' squared shares of the information is z's kurtosis over their number.
    spread = arms.share * (1 - arms.share)
    kurtosis = (1 - 3 * spread) / spread if "z" in arms.binary else 3 * clusters / (clusters + 4)
    return np.maximum((clusters - 2) / kurtosis, 1.5)


def describe_tests(cov_type: str, t_tests: bool) -> str:
    """Name the planned tests, as in "model-based t tests"."""
    errors = {"model": "model-based", **dict.fromkeys(CR2, "cluster-robust (CR2)")}.get(cov_type, cov_type)
    return f"{errors} {'t' if t_tests else 'z'} tests"


def block_size(values: int, most: int = 250) -> int:
    """Return how many samples of `values` rows each to draw at a time, to bound memory and waiting."""
    return next((size for size in (250, 50, 25, 10) if size <= most and size * values <= 150_000), 5)
