"""The search: simulate where the answer is in doubt, choose, and confirm on fresh replications."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nestwise.numerics.arrays import Floats
from nestwise.planning.plan.scenario import Approximation
from nestwise.planning.plan.space import Space
from nestwise.planning.plan.surface import Emulator, SimulatedDesign
from nestwise.planning.plan.targets import BIAS, POWER, SURE, Targets

_AIM = SURE + 1  # Monte Carlo errors inside each target, so that most choices are confirmed
_HOPE = 1.5  # standard deviations by which a design that is little known may beat its prediction
_CAUTION = -0.5  # the same for the choice: the best of many noisy predictions is too good (winner's curse)
# A design that misses the aim by up to _GAMBLE errors is tried first, if it is _WORTH_A_GAMBLE better.
_GAMBLE = 1.5
_WORTH_A_GAMBLE = 0.1
_MOST_GAMBLES = 3
_MOST_CONFIRMATIONS = 8
_FIRST_ROUNDS, _LATER_ROUNDS = 24, 4  # of exploring, before the first confirmation and before each other
_MOST_EXTENSION = 25  # times the replications asked for, where bias or coverage is too noisy to judge

# Takes a design's number, a stream's number, the replications and the stage.
Simulator = Callable[[int, int, int, str], SimulatedDesign]


@dataclass(frozen=True)
class Outcome:
    """How a search ended.

    Attributes
    ----------
    trials
        The last confirms the chosen design.
    exhausted
        Whether the search gave up while other designs still looked good enough.
    predicted, eligible : (designs, terms, 3) and (designs,)
        The measures, and whether a design is expected to pass a confirmation.
    binding : (3,)
        Whether a better design could be had without each target.
    """

    trials: list[SimulatedDesign]
    exhausted: bool
    predicted: Floats
    eligible: np.ndarray
    binding: np.ndarray


class Search:
    """Finds the cheapest design that meets `targets`, or the most powerful sound one within a budget."""

    def __init__(
        self,
        space: Space,
        targets: Targets,
        theory: Approximation,
        t_tests: bool,
        simulator: Simulator,
        reps: int,
    ) -> None:
        self.space, self.targets, self.simulator, self.reps = space, targets, simulator, reps
        self.se = theory.se
        self.surface = Emulator(space.designs, theory.measures(targets.alpha, t_tests), theory.units)
        self.required = targets.asked
        if space.budget is not None:
            self.required[POWER] = False  # power is then maximised
        self.aim = np.full(3, _AIM)
        self.open = np.ones(len(space.designs), dtype=bool)
        self.trials: list[SimulatedDesign] = []
        self._update()

    def run(self) -> Outcome:
        """Search and confirm, until a design holds or none is left that might."""
        for attempt in range(_MOST_CONFIRMATIONS):
            self._explore(_LATER_ROUNDS if attempt else _FIRST_ROUNDS)
            design, gamble = self._best(_CAUTION), self._best(ease=_GAMBLE)
            if attempt < _MOST_GAMBLES and self._loss()[gamble] < self._loss()[design] - _WORTH_A_GAMBLE:
                design = gamble
            eligible, binding = self._eligible(), self._binding(design)
            trial = self._confirm(design)
            verdicts = self.targets.verdicts(trial.values, trial.errors)
            failed = (verdicts != "met").any(axis=0) & self.required
            self.trials.append(trial)
            self._update()
            # A design is confirmed once only, and each failure raises the aim: no passing by persistence.
            self.open[design] = False
            self.aim += failed
            worth_another = bool(failed.any() and self._eligible(_GAMBLE).any())
            if not worth_another:
                break
        return Outcome(self.trials, worth_another, self.mean, eligible, binding)

    def _update(self) -> None:
        """Predict each measure, its doubt, and the Monte Carlo error that a confirmation would have."""
        self.mean, self.sd = self.surface.predict(self.trials)
        rates = self.mean.clip(0.01, 0.99)
        variance = rates * (1 - rates)
        variance[..., BIAS] = self.se**2
        self.error = np.minimum(np.sqrt(variance / self.reps), self.targets.resolution)
        self.slack = self.targets.slack(self.mean)

    def _shortfall(self, hope: float = 0.0, ease: float = 0.0) -> Floats:
        """Return how far each design is from the aim (designs, terms, 3), or 0 where it gets there."""
        return np.maximum((self.aim - ease) * self.error - self.slack - hope * self.sd, 0) * self.required

    def _eligible(self, ease: float = 0.0) -> np.ndarray:
        return self.open & ~self._shortfall(ease=ease).any(axis=(1, 2))

    def _loss(self, hope: float = 0.0) -> Floats:
        """Return what to minimise, on a scale on which 0.01 is a small difference."""
        if self.space.budget is None:
            return np.log(self.space.costs)
        power = (self.mean * (1 + hope * self.sd))[..., POWER].min(axis=1)
        return 0.02 * np.log(self.se.max(axis=1)) - np.minimum(power, 0.98)  # past that, precision decides

    def _best(self, hope: float = 0.0, ease: float = 0.0) -> int:
        """Return the best design that reaches the aim; failing that, one of those that come closest."""
        short = self._shortfall(hope, ease) / np.minimum(self.targets.resolution * 10, 0.2)
        distance = (short / (1 + short)).sum(axis=(1, 2))
        if (distance[self.open] == 0).any():
            near = distance == 0
        else:  # meet as many targets as can be met, so that those left are the ones that bind
            distance += (short > 0).sum(axis=(1, 2))
            near = distance <= distance[self.open].min() + 0.02
        return int(np.where(near & self.open, self._loss(hope), np.inf).argmin())

    def _explore(self, rounds: int) -> None:
        """Simulate the most promising design, and the likeliest, for as long as either is in doubt."""
        for _ in range(rounds):
            doubtful = [design for design in map(self._best, (_HOPE, _CAUTION)) if self._in_doubt(design)]
            if self.open.sum() == 1 or (self.trials and not doubtful):
                return
            design = doubtful[len(self.trials) % len(doubtful)] if doubtful else self._best()
            self.trials.append(self.simulator(design, len(self.trials), self.reps // 8, "search"))
            self._update()

    def _in_doubt(self, design: int) -> bool:
        """Tell whether a design is near a target, and known much less well than a confirmation would tell."""
        sd, error = self.sd[design], self.error[design]
        close = (np.abs(self.slack[design] - self.aim * error) < 2 * sd) & self.required
        if self.space.budget is not None:
            close[:, POWER] = True
        return bool((close & (sd > 1.4 * error)).any())

    def _confirm(self, design: int) -> SimulatedDesign:
        """Simulate on a stream that took no part in the choice. Stop early only on a plain miss."""
        stream = len(self.trials)
        trial = self.simulator(design, stream, self.reps // 4, "confirmation")
        if ((self.targets.slack(trial.values) < -2 * SURE * trial.errors) & self.required).any():
            return trial
        trial = self.simulator(design, stream, self.reps, "confirmation")
        undecided = self.targets.verdicts(trial.values, trial.errors) == "undecided"
        excess = np.max(trial.errors / self.targets.resolution, where=undecided, initial=0)
        if excess <= 1:
            return trial
        factor = min(math.ceil(excess**2), _MOST_EXTENSION)
        return self.simulator(design, stream, self.reps * factor, "confirmation")

    def _binding(self, design: int) -> np.ndarray:
        """Tell for each target whether a design that misses it alone beats `design`."""
        short = self._shortfall().max(axis=1) > 0
        loss = self._loss()
        alone = [short[:, measure] & (short.sum(axis=1) == 1) for measure in range(3)]
        best = np.array([loss.min(where=allowed, initial=np.inf) for allowed in alone])
        return (best < loss[design] - 0.01) & self.required
