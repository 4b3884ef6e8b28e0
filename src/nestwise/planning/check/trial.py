"""What a check simulates: a population made from a fit, and the methods that compete on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nestwise.design.build import ModelFrame
from nestwise.estimators.estimate import Estimate, Model
from nestwise.numerics.arrays import Floats, Integers
from nestwise.simulation.study import Estimates, Study

KEPT_WEIGHTS = "The weights are kept, but the simulated outcome does not depend on them."
_BLOCK_ROWS = 500_000  # simulated rows in memory at a time, for each worker


@dataclass(frozen=True)
class Method:
    """A `model` with its standard errors. `rows` are its rows among the population's, if those differ."""

    model: Model
    cov_type: str
    rows: Integers | None = None

    def __call__(self, samples: Floats) -> Estimates:
        """Refit."""
        found = self.model.refit(samples if self.rows is None else samples[:, self.rows], self.cov_type)
        return Estimates.of(self.model.names, found)


@dataclass(frozen=True)
class Trial:
    """A population and its methods.

    Attributes
    ----------
    own : str
        The method of the user's fit. The other `methods` are its rivals.
    population : str
        What is simulated, in words.
    source : Estimate
        The model that draws the samples, with its parameters.
    design, outcome, tested : ModelFrame, (rows,) and Estimate
        The fitted rows, and a fit to them that keeps the predictors. The data are tested against it.
    advice : function
        From another formula to the words that tell the user how to fit it.
    """

    own: str
    population: str
    truth: Mapping[str, float]
    source: Estimate
    methods: Mapping[str, Method]
    design: ModelFrame
    outcome: Floats
    tested: Estimate
    notes: Sequence[str] = ()
    advice: Callable[[str], str] = str

    @property
    def block_size(self) -> int:
        """The number of samples that are drawn at a time."""
        return int(np.clip(_BLOCK_ROWS // len(self.design.rows), 1, 50))

    def study(self) -> Study:
        """Return the trial as a study of one condition, with the user's own method first."""
        draw = partial(self.source.model.simulate, self.source.values)

        def in_study(method: Method) -> Callable[..., Estimates]:
            return lambda _, samples: method(samples)

        return Study(
            "check",
            grid=[{"rows": len(self.design.rows)}],
            generate=lambda _, rng, size: draw(rng, size),
            methods={name: in_study(self.methods[name]) for name in dict.fromkeys([self.own, *self.methods])},
            truth=dict(self.truth),
            batched=True,
            block_size=self.block_size,
        )
