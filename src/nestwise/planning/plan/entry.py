"""How many clusters, of what size: `nw.plan`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nestwise import limits
from nestwise.errors import UsageError, choose, listing
from nestwise.numerics.shares import share_mcse
from nestwise.planning.plan.contextual import ContextualScenario
from nestwise.planning.plan.detectable import effects_to_try
from nestwise.planning.plan.linear import LinearScenario
from nestwise.planning.plan.result import Plan, report, with_detectable
from nestwise.planning.plan.scenario import Scenario
from nestwise.planning.plan.search import Search
from nestwise.planning.plan.space import Space, design_space
from nestwise.planning.plan.surface import SimulatedDesign
from nestwise.planning.plan.targets import POWER, Targets, number
from nestwise.planning.plan.two_level import TwoLevelScenario
from nestwise.simulation.measures import MEASURES, performance
from nestwise.simulation.runner import simulate

_OPTIONS = {
    "contextual": ("covariate", "x_icc", "cov_type"),
    "linear": ("slope_sd", "binary", "allocation", "r2", "dropout", "cov_type"),
    "logistic": ("prevalence", "slope_sd", "binary", "allocation", "dropout", "cov_type"),
    "twostep": ("slope_sd", "binary", "method", "cov_type"),
}
_SCENARIOS: dict[str, Callable[..., Scenario]] = {
    "contextual": ContextualScenario,
    "linear": LinearScenario,
    "logistic": partial(TwoLevelScenario, "logistic"),
    "twostep": partial(TwoLevelScenario, "twostep"),
}
_LEAST_REPS = 400


def plan(
    model: str,
    effects: Mapping[str, float | None],
    icc: float | Sequence[float],
    *,
    costs: Mapping[str, float] | Sequence[float] | None = None,
    sizes: Mapping[str, int | Sequence[int]] | None = None,
    budget: float | None = None,
    spread: float = 0.0,
    terms: str | Collection[str] | None = None,
    power: float | None = 0.8,
    bias: float | None = 0.1,
    coverage: Sequence[float] | None = (0.91, 0.98),
    alpha: float = 0.05,
    covariate: str | None = None,
    x_icc: Sequence[float] | None = None,
    slope_sd: float | None = None,
    binary: str | Collection[str] | None = None,
    allocation: float | None = None,
    r2: Sequence[float] | None = None,
    dropout: Sequence[float] | None = None,
    prevalence: float | None = None,
    method: str | None = None,
    cov_type: str | None = None,
    reps: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Plan:
    """Find the cheapest design that meets targets for power, bias and coverage, or the best within a budget.

    The search simulates the planned analysis, and confirms its choice on fresh replications. A target
    is met when the simulated value is two Monte Carlo errors inside it.

    Parameters
    ----------
    model : {"contextual", "linear", "logistic", "twostep"}
        `nw.contextual` (three levels), `nw.lmm` (two or three), `nw.glmm` (two) or `nw.twostep`.
    effects : dict of term to effect size
        With two levels, ``"x"`` describes individuals, ``"z"`` describes groups and ``"x:z"`` is their
        interaction. An effect is the change in the outcome, in SDs, for one SD of the predictor, or
        between the arms of a `binary` one (Cohen's d). If logistic, it is the odds ratio for that step.
        With three levels, ``"z"`` describes clusters and ``"w"`` their groups.
        If contextual, ``"x[L1]"``, ``"x[L2]"`` and ``"x[L3]"`` are the correlations of predictor and
        outcome among individuals, among the groups of a cluster and among clusters. Others are zero.
        One effect may be None, with one size for each level: the plan then finds the smallest detectable.
    icc : float, or two for three levels
        The outcome's share of variance between groups, given the predictors; if logistic, on the latent
        scale. Two are those of clusters and of their groups; if contextual, with no predictor.
    costs : dict of level's name to the cost of one unit, outermost level first
        Such as ``{"schools": 400, "pupils": 10}``. By default the levels are (clusters,) groups and
        individuals, and only individuals count.
    sizes : dict of level's name to a size, a pair (fewest, most) or a list of three or more sizes
        An inner level's size is its units in each unit of the level above.
    budget : float, optional
        Find the most powerful design at no more than this cost that meets `bias` and `coverage`.
    spread : float
        For unequal groups: inner sizes vary evenly within this share of their mean, such as 0.5.
    terms : str or list of str, optional
        Those that must meet the targets. By default, all that have an effect. A contextual effect is
        ``"x[L2] - x[L1]"`` or ``"x[L3] - x[L2]"``.
    power, bias, coverage : float, float and (low, high); None drops a target
        The least power; the largest bias, as a share of the effect; the coverage of 95% intervals.
    alpha : float
        The level of the two-sided tests.
    covariate : {"manifest", "latent", "stabilised"}
        Needed if contextual.
    x_icc : two floats, optional
        If contextual, the predictor's shares of variance. By default the outcome's.
    slope_sd : float, optional
        The SD of the groups' slopes of x, given z, in SDs of the outcome or in log odds. With it the
        model has a random slope. Needed for ``"x:z"`` and for two steps. With three levels it is the SD of
        the clusters' slopes of w, or without w of x.
    binary : "x", "w", "z" or several, optional
        Predictors that split their units into two arms, as a treatment does. The others are normal.
    allocation : float, optional
        If linear or logistic, the share of those units that is treated. By default half.
    r2 : a share for each level, outermost first, optional
        If linear, the share of each level's variance that a covariate explains, such as a pretest.
    dropout : a share for each level, outermost first, optional
        If linear or logistic, each unit's chance of being lost. Sizes and costs are those recruited.
    prevalence : float
        Needed if logistic: the share of individuals with the outcome, at average predictors.
    method, cov_type : str, optional
        As in the fit; the result names its tests. ``cov_type="robust"`` gives Mplus's MLR tests.
    reps : int, optional
        Replications of the confirmation: by default 10,000, or 1,000 to 4,000 where fits are slow.
        More of them give a narrower margin of safety, and so a slightly cheaper design.
    progress : bool
        Show a bar during simulations that take over a second.

    Examples
    --------
    A trial that treats half of the schools:

    >>> import nestwise as nw
    >>> trial = nw.plan("linear", {"z": 0.4}, icc=0.1, binary="z", costs={"schools": 400, "pupils": 10})
    >>> trial.met, trial.binding, list(trial.design)
    (True, ('power',), ['schools', 'pupils'])
    """
    choose("model", model, _OPTIONS)
    offered = {
        "covariate": covariate,
        "x_icc": x_icc,
        "slope_sd": slope_sd,
        "binary": binary,
        "prevalence": prevalence,
        "method": method,
        "cov_type": cov_type,
        "allocation": allocation,
        "r2": r2,
        "dropout": dropout,
    }
    options: dict[str, Any] = {name: value for name, value in offered.items() if value is not None}
    if foreign := [name for name in options if name not in _OPTIONS[model]]:
        raise UsageError(f"A {model} plan takes no {listing(foreign)}. It takes {listing(_OPTIONS[model])}.")
    spread = number("spread", spread, 0, 0.95, "[]")
    unknown = _unknown_effect(effects, terms)

    def build(size: float = 0.5) -> Scenario:
        """Make the scenario, with `size` in the place of an unknown effect."""
        if unknown is None:
            return _SCENARIOS[model](effects, terms, icc, spread, **options)
        return _SCENARIOS[model]({**effects, unknown: size}, unknown, icc, spread, **options)

    scenario = build()
    targets = Targets.of(power, bias, coverage, alpha)
    space = design_space(scenario.levels, scenario.most_drawn, costs, sizes, budget, scenario.arms)
    reps = scenario.reps if reps is None else reps
    if not isinstance(reps, Integral) or reps < _LEAST_REPS:
        raise UsageError(
            f"reps must be a whole number of at least {_LEAST_REPS} to judge coverage, not {reps!r}."
        )
    reps = int(reps)
    limits.within("replications", reps, limits.PLANNED_REPS)
    if unknown and (len(space.designs) > 1 or power is None or budget is not None):
        example = dict(zip(space.names, (40, 4, 20) if len(space.names) == 3 else (40, 20), strict=True))
        raise UsageError(
            f"The smallest detectable effect needs a power, no budget and one design, as in sizes={example}."
        )

    def run(scenario: Scenario, *trial: Any) -> SimulatedDesign:
        return _simulate(scenario, space, targets.alpha, seed, progress, *trial)

    def in_theory(size: float) -> float:
        return build(size).approximate(space.designs).measures(targets.alpha, scenario.t_tests)[0, 0, POWER]

    def simulated(size: float, count: int) -> float:  # on streams that no confirmation uses
        return run(build(size), 0, -count, count, "search").values[0, POWER]

    with threadpool_limits(1):  # the same sums, and so the same choices, on any number of cores
        # Every effect is confirmed on the same random numbers, so a second try is no second draw of luck.
        to_try = effects_to_try(model, targets, reps, in_theory, simulated) if unknown else [0.0]
        for effect in to_try:
            scenario = build(effect)
            theory = scenario.approximate(space.designs)
            outcome = Search(space, targets, theory, scenario.t_tests, partial(run, scenario), reps).run()
            final = outcome.trials[-1]
            if targets.verdicts(final.values, final.errors)[0, POWER] == "met":
                break
    facts = scenario.facts | {"Analysis": f"{scenario.facts['Analysis']} at the {targets.alpha:g} level"}
    if spread:
        inner = "inner sizes" if model == "contextual" else f"the numbers of {space.names[-1]}"
        facts["Unequal groups"] = f"{inner} vary evenly within {spread:.0%} of their mean"
    for name, shares in (("Explained by the covariates c", r2), ("Lost at random", dropout)):
        if shares is not None:
            facts[name] = ", ".join(f"{n} {s:.0%}" for n, s in zip(space.names, shares, strict=True))
    found = report(outcome, space, targets, scenario.terms, facts)
    return with_detectable(found, space, unknown, effect) if unknown else found


def _unknown_effect(effects: Any, terms: str | Collection[str] | None) -> str | None:
    """Return the term whose effect was left as None, if there is one."""
    if not isinstance(effects, Mapping):
        return None  # the scenario refuses it
    unknown = [term for term, size in effects.items() if size is None]
    if not unknown:
        return None
    if len(unknown) > 1 or terms not in (None, unknown, unknown[0]):
        raise UsageError("Leave only one effect as None, and leave out terms: the plan is for that effect.")
    return unknown[0]


def _simulate(
    scenario: Scenario,
    space: Space,
    alpha: float,
    seed: int,
    progress: bool,
    design: int,
    stream: int,
    reps: int,
    stage: str,
) -> SimulatedDesign:
    """Simulate one design. `stream` is part of the condition, so no two trials share random numbers."""
    sizes = {f"n{level}": int(n) for level, n in enumerate(space.designs[design][::-1], start=1)}
    study = scenario.study(sizes | {"stream": stream})
    study = replace(study, name=f"{stage}, {' x '.join(map(str, space.designs[design]))}")
    fits = simulate(study, reps, seed, progress=progress).fits[0]
    values = fits.values[[fits.pairs.index(("planned", term)) for term in scenario.terms]]
    truth = np.array([study.true_values(study.grid[0])[term] for term in scenario.terms])
    at_95 = performance(values, truth)  # coverage is of 95% intervals, whatever the level of the tests
    table = at_95[:, [MEASURES.index(name) for name in ("power", "relative_bias", "coverage")]]
    measures, errors = table[..., 0], table[..., 1]
    # A study whose fit fails detects nothing, so power is a share of all replications.
    power, _, used = performance(values, truth, alpha)[:, MEASURES.index("power")].T
    power = np.nan_to_num(power) * used / reps
    measures[:, POWER], errors[:, POWER] = power, share_mcse(power, reps)
    boundary = at_95[0, MEASURES.index("boundary_rate"), 0]
    return SimulatedDesign(design, stage, reps, measures, errors, boundary, unusable=1 - used.min() / reps)
