"""A model's default interval beside the usual one of other software, by refitting a public call."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy import special

from nestwise.errors import DataError, FitError, NestwiseWarning
from nestwise.estimators.estimate import NoEstimate
from nestwise.models.results import Fit
from nestwise.numerics.arrays import Floats
from nestwise.simulation.runner import simulate
from nestwise.simulation.study import Condition, Estimates, Study
from nestwise.studies.intervals.designs import DESIGNS, HardDesign
from nestwise.studies.intervals.situation import METHODS, Situation

_TRIES = 10

Call = Callable[..., Fit]
Draw = Callable[[HardDesign, np.random.Generator, int], Floats]


@dataclass(frozen=True)
class Contest:
    """A public call with its `default` standard errors, and the same as other software `usually` has it.

    Attributes
    ----------
    usual : str
        That other method, in words.
    usually : str or function
        Its ``cov_type``, or a call of its own.
    draw : ``draw(design, rng, size)``
        Returns outcomes as `Fit.refit` takes them: y, or x and y.
    frame : ``frame(design)``
        Returns the other columns.
    normal : bool
        Whether the usual method has z tests, whatever degrees of freedom the fit gives.
    in_batches : bool
        Whether the model refits many samples at once. It is then quick, and gets twice the samples.
    """

    name: str
    default: Call
    usual: str
    usually: str | Call
    draw: Draw
    frame: Callable[[HardDesign], pd.DataFrame] = HardDesign.rows
    truth: Mapping[str, float] = field(default_factory=lambda: {"treated": 0.0})
    normal: bool = False
    in_batches: bool = False
    designs: Sequence[HardDesign] = DESIGNS[:1]

    def situations(self) -> list[Situation]:
        """Return a situation for each design."""
        return [
            Situation(self.name, d.name, self.usual, self.truth, each.draw, each.intervals, d.is_easy)
            for d, each in ((design, _Refits(self, design)) for design in self.designs)
        ]

    def batched_ends(self, reps: int, seed: int) -> list[Floats]:
        """Return what `simulated_ends` would for the `situations`, by the models' own `refit`."""
        by_name = {design.name: _Refits(self, design) for design in self.designs}
        fits = {name: each.fits for name, each in by_name.items()}

        def refit(method: int, condition: Condition, outcomes: Floats) -> Estimates:
            fit = fits[condition["design"]][method]
            found, at = fit.refit(outcomes), fit.params.index.get_indexer(list(self.truth))
            margin = _margin(found.se, np.inf if self.normal and method else found.df)
            return Estimates(list(self.truth), found.coef[:, at], margin[:, at], found.status)

        study = Study(
            f"intervals of {self.name}",
            [{"design": name} for name in by_name],
            lambda condition, rng, size: self.draw(by_name[condition["design"]].design, rng, size),
            {name: partial(refit, method) for method, name in enumerate(METHODS)},
            dict(self.truth),
            batched=True,
            block_size=100,
        )
        found: list[Floats] = []
        for each in simulate(study, reps, seed, store=False, progress=False).fits:
            middle, margin = (each.values[:, at].T.reshape(reps, len(METHODS), -1) for at in (0, 1))
            found.append(np.stack([middle - margin, middle + margin], axis=-1))
        return found


@dataclass(frozen=True, eq=False)
class _Refits:
    """A contest on one design."""

    contest: Contest
    design: HardDesign

    @cached_property
    def fits(self) -> tuple[Fit, Fit]:
        """Each method's fit of some sample. Only its model and its options are used."""
        default, usually = self.contest.default, self.contest.usually
        return self._fit(default), self._fit(
            usually if callable(usually) else partial(default, cov_type=usually)
        )

    def draw(self, rng: np.random.Generator) -> Floats:
        """Draw one outcome."""
        return self.contest.draw(self.design, rng, 1)[0]

    def intervals(self, outcome: Floats) -> Floats:
        """See `Situation`. Methods that differ only in their standard errors share the estimate."""
        ends, estimate = np.full((len(METHODS), len(self.contest.truth), 2), np.nan), None
        for method, fit in enumerate(self.fits):
            with suppress(NoEstimate):
                if estimate is None or callable(self.contest.usually):
                    estimate = fit.estimate.model.with_outcome(outcome[fit.design.rows]).fit()
                found = estimate.model.uncertainty(estimate, fit.options["cov_type"])
                terms = np.eye(len(fit.params))[fit.params.index.get_indexer(list(self.contest.truth))]
                df = np.inf if self.contest.normal and method else found.df(terms)
                margin = _margin(np.sqrt(found.variances(terms)), df)
                ends[method] = (terms @ estimate.coef)[:, None] + np.outer(margin, [-1, 1])
        return ends

    def _fit(self, call: Call) -> Fit:
        """Fit the first sample that can be fitted."""

        def attempt(seed: int) -> Fit:
            drawn = self.draw(np.random.default_rng(seed))
            columns = {"y": drawn} if drawn.ndim == 1 else {"x": drawn[:, 0], "y": drawn[:, 1]}
            with warnings.catch_warnings(action="ignore", category=NestwiseWarning):
                return call(self.contest.frame(self.design).assign(**columns))

        for seed in range(_TRIES - 1):
            with suppress(DataError, FitError):
                return attempt(seed)
        return attempt(_TRIES - 1)


def _margin(se: Floats, df: Floats | float) -> Floats:
    return special.stdtrit(df, 0.975) * se
