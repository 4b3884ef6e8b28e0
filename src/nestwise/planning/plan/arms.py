"""Treatments: which predictors split their units into two arms, and how."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nestwise.errors import UsageError, choose, listing
from nestwise.numerics.arrays import Integers
from nestwise.planning.plan.targets import number


@dataclass(frozen=True)
class Arms:
    """The `levels` of the binary predictors, from 0 for the outermost, and the `share` that is treated."""

    levels: Mapping[str, int] = field(default_factory=dict)
    share: float = 0.5

    @classmethod
    def of(
        cls, binary: str | Collection[str], allocation: float | None, predictors: str, fitted: Collection[str]
    ) -> "Arms":
        """Check the arguments of `nw.plan`. `predictors` has one letter for each level."""
        names = tuple(binary) if isinstance(binary, list | tuple | set) else (str(binary),)
        for name in names:
            choose("binary", name, tuple(predictors[::-1]))
            if name not in fitted:
                raise UsageError(
                    f"binary names {name!r}, but the model has only {listing(fitted)}. Name the treatment as "
                    "effects does: z describes the outermost units, and x individuals."
                )
        levels = {name: level for level, name in enumerate(predictors) if name in names}
        if allocation is None:
            return cls(levels)
        if not levels:
            raise UsageError("allocation is the share that is treated, so name the treatment in binary.")
        return cls(levels, number("allocation, the share that is treated,", allocation, 0.01, 0.99, "[]"))

    @property
    def binary(self) -> tuple[str, ...]:
        """The names of the treatments."""
        return tuple(self.levels)

    def variance(self, name: str) -> float:
        """Return a predictor's variance."""
        return self.share * (1 - self.share) if name in self.levels else 1.0

    def treated(self, units: Integers) -> Integers:
        """Return how many of so many `units` are treated."""
        return np.floor(self.share * units + 0.5).astype(np.int64)

    def possible(self, designs: Integers, free: Sequence[bool]) -> np.ndarray:
        """Tell which `designs` fill both arms. Equal arms need an even size, at a level that is `free`."""
        keep = np.ones(len(designs), dtype=bool)
        for level in self.levels.values():
            units, treated = designs[:, level], self.treated(designs[:, level])
            keep &= np.minimum(treated, units - treated) >= (2 if level == 0 else 1)
            even = units % 2 == 0
            if self.share == 0.5 and free[level] and (keep & even).any():
                keep &= even
        if not keep.any():
            raise UsageError(
                f"With an allocation of {self.share:g}, every design in range leaves an arm too small: it "
                "needs two top-level units, or one unit of an inner level. Allow larger sizes."
            )
        return keep

    def describe(self, effects: Mapping[str, float]) -> str:
        """Put the effects into words, each with its unit."""

        def unit(term: str) -> str:
            steps = [
                f"{name} {'between arms' if name in self.levels else 'per SD'}" for name in term.split(":")
            ]
            return " and ".join(steps)

        return "; ".join(f"{term} {effect:.3g} ({unit(term)})" for term, effect in effects.items())
