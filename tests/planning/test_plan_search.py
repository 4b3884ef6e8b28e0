"""The search alone, on a made-up world whose truth is known and differs from the formula."""

import numpy as np
import pytest
from scipy import stats

from nestwise.planning.plan.result import report
from nestwise.planning.plan.scenario import Approximation
from nestwise.planning.plan.search import Search
from nestwise.planning.plan.space import SizeRange, design_space
from nestwise.planning.plan.surface import SimulatedDesign
from nestwise.planning.plan.targets import Targets

LEVELS = [SizeRange(5, 1000, (10, 400)), SizeRange(2, 100, (5, 20))]


class World:
    """Unbiased estimates, with standard errors `worse` times those of the formula."""

    def __init__(self, seed, worse=1.0, effect=0.15, budget=None, luck=0.0, sizes=None, reps=2000):
        self.space = design_space(LEVELS, (1, 1000), [20, 1], sizes, budget)
        groups, size = self.space.designs.T[..., None]
        formula = np.sqrt((0.1 + 0.9 / size) / groups) / effect
        self.se, self.rng, self.luck, self.streams = formula * worse, np.random.default_rng(seed), luck, []
        self.power = stats.norm.cdf(1 / self.se[:, 0] - 1.96)
        theory = Approximation(0 * formula, formula, 1e6 + 0 * formula, 1.0 * groups)
        targets = Targets.of(0.8, 0.1, (0.91, 0.98), 0.05)
        self.outcome = Search(self.space, targets, theory, False, self.simulate, reps).run()
        self.plan = report(self.outcome, self.space, targets, ["z"], {})
        self.chosen = self.outcome.trials[-1].design

    def simulate(self, design, stream, reps, stage):
        self.streams.append((stage, stream))
        power = min(self.power[design] + self.luck * (stage == "search"), 1)
        rates = self.rng.binomial(reps, [power, 0.95]) / reps
        errors = np.insert(np.sqrt(rates * (1 - rates)), 1, self.se[design, 0]) / np.sqrt(reps)
        values = np.insert(rates, 1, self.rng.normal(0, errors[1]))
        return SimulatedDesign(design, stage, reps, values[None], errors[None], 0.0, 0.0)

    def excess(self):
        return self.plan.cost / self.space.costs[self.power >= 0.8].min()


@pytest.mark.parametrize("worse", [0.7, 1.0, 1.4])
def test_a_wrong_formula_is_corrected_and_no_weak_design_is_confirmed(worse):
    worlds = [World(seed, worse) for seed in range(12)]
    assert all(world.plan.met and world.power[world.chosen] >= 0.8 for world in worlds)
    assert np.median([world.excess() for world in worlds]) < 1.15  # three MCSEs of power alone cost 7%


def test_a_lucky_search_fails_its_confirmation_and_goes_on():
    world = World(0, luck=0.06)
    confirmed = [trial.design for trial in world.outcome.trials if trial.stage == "confirmation"]
    assert len(set(confirmed)) == len(confirmed) > 1
    assert world.plan.met
    assert world.power[world.chosen] >= 0.8


def test_confirmations_have_streams_of_their_own():
    world = World(0)
    searched, confirmed = (
        {n for s, n in world.streams if s == stage} for stage in ("search", "confirmation")
    )
    assert searched
    assert searched.isdisjoint(confirmed)


def test_noise_in_the_bias_of_a_small_effect_is_not_called_bias():
    for seed in range(10):
        plan = World(seed, effect=0.015, budget=3000).plan  # the relative bias has an MCSE near 0.07
        assert plan.reps > 2000
        assert plan.design is not None
        assert plan.binding == ("power",)


def test_a_design_on_the_bound_is_undecided():
    effect = np.sqrt((0.1 + 0.9 / 10) / 50) * (1.96 + stats.norm.ppf(0.8))
    plan = World(0, effect=effect, sizes={"groups": 50, "individuals": 10}).plan
    assert (plan.met, plan.design, plan.results["verdict"][0]) == (False, None, "undecided")
    assert "could be confirmed" in plan.verdict
