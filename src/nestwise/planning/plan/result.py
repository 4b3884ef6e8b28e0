"""What `nw.plan` returns."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nestwise.models.summary import Summary
from nestwise.planning.plan.search import Outcome
from nestwise.planning.plan.space import Space
from nestwise.planning.plan.targets import MEASURES, POWER, SURE, Targets

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Plan:
    """A design and the evidence for it. Print it, or leave it as the last line of a notebook cell.

    Attributes
    ----------
    met : bool
        Whether fresh replications confirmed every target.
    design : dict or None
        The size of each level, outermost first: the top-level units, then the units in each unit of
        the level above. None if no design was confirmed. Within a budget, power may fall short.
    closest : dict
        The design that `results` describes. It is `design`, if there is one.
    arms : dict
        For each level with a treatment, the treated and the control units of that design.
    cost : float
        Of that design; with unequal groups, the expected cost.
    binding : tuple of str
        Of ``"power"``, ``"bias"`` and ``"coverage"``, the targets that the design misses; or, if it
        meets them all, those without which a better design could be had.
    verdict : str
        The answer in words.
    results : DataFrame
        The confirmation: ``term, measure, value, mcse, target, verdict``. Bias is a share of the effect.
    reps : int
        The replications behind `results`.
    trials : DataFrame
        Every simulation in order, with a row for each planned term.
    alternatives : DataFrame
        The best design for each size of an inner level (``varied``), as the search predicts. Not confirmed.
        One may be cheaper than `design`: it is then predicted to pass by less than the prediction's doubt.
    frontier : DataFrame
        The most powerful design at each cost, whatever its bias and coverage. Predicted too.
    detectable : float or None
        The smallest effect that the design detects, if an effect was left as None and its power confirmed.
    """

    met: bool
    design: dict[str, int] | None
    closest: dict[str, int]
    arms: dict[str, tuple[int, int]]
    cost: float
    binding: tuple[str, ...]
    verdict: str
    results: pd.DataFrame
    reps: int
    trials: pd.DataFrame
    alternatives: pd.DataFrame
    frontier: pd.DataFrame
    budget: float | None
    power_target: float | None
    facts: dict[str, str]
    notes: tuple[str, ...]
    detectable: float | None = None

    def summary(self) -> Summary:
        """Return the answer, the assumptions and the confirmation."""
        table = self.results.set_index(["term", "measure"]).round(3).rename(columns=str.capitalize)
        table = table.rename(columns={"Mcse": "MCSE"}).rename_axis(["Term", "Measure"])
        return Summary(self.verdict, self.facts, {f"On {self.reps:,} fresh replications": table}, self.notes)

    def plot(self, fig: "Figure | None" = None) -> "Figure":
        """Draw the trade-offs: power against cost, and what other group sizes would cost or give."""
        from nestwise.plot.tradeoff import tradeoff  # matplotlib loads only for those who draw

        power = self.results.query("measure == 'power'")["value"].min()
        chosen = {**self.closest, "cost": self.cost, "power": power}
        label = "Chosen" if self.design else "Closest"
        return tradeoff(
            self.frontier, self.alternatives, self.trials, chosen, label, self.power_target, self.budget, fig
        )

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def report(outcome: Outcome, space: Space, targets: Targets, terms: list[str], facts: dict[str, str]) -> Plan:
    """Put the `outcome` of a search into tables and words."""
    final = outcome.trials[-1]
    verdicts = targets.verdicts(final.values, final.errors)
    results = pd.DataFrame(
        {
            "term": np.repeat(terms, 3),
            "measure": MEASURES * len(terms),
            "value": final.values.ravel(),
            "mcse": final.errors.ravel(),
            "target": [targets.describe(measure) for measure in range(3)] * len(terms),
            "verdict": np.where(targets.asked, verdicts, "no target").ravel(),
        }
    )
    unmet = (verdicts != "met").any(axis=0)
    missed = (verdicts == "missed").any(axis=0)
    faults = unmet if space.budget is None else np.delete(unmet, POWER)  # a budget may fall short on power
    accepted = not faults.any()
    if missed.any():
        binds = missed
    elif unmet.any():
        binds = unmet
    else:
        binds = outcome.binding
    binding = tuple(np.array(MEASURES)[binds].tolist())
    sizes = dict(zip(space.names, space.designs[final.design].tolist(), strict=True))
    ends = zip(space.names, space.designs.min(axis=0), space.designs.max(axis=0), strict=True)
    facts = facts | {
        "Unit costs": ", ".join(f"{n} {c:,.10g}" for n, c in zip(space.names, space.unit_costs, strict=True)),
        "In range": ", ".join(f"{a:,} to {b:,} {name}" if a < b else f"{a:,} {name}" for name, a, b in ends),
    }
    power = outcome.predicted[..., POWER].min(axis=1)
    designs = pd.DataFrame(space.designs, columns=space.names).assign(cost=space.costs, power=power)
    best_of_cheaper = np.maximum.accumulate(np.append(-1, power[:-1]))  # the designs are sorted by cost
    return Plan(
        met=not unmet.any(),
        design=sizes if accepted else None,
        closest=sizes,
        arms=space.by_arm(space.designs[final.design]),
        cost=float(space.costs[final.design]),
        binding=binding,
        verdict=_verdict(outcome, space, results, accepted, binding),
        results=results,
        reps=final.reps,
        trials=_trials(outcome, space, terms),
        alternatives=_alternatives(designs[outcome.eligible], space),
        frontier=designs[power > best_of_cheaper].reset_index(drop=True),
        budget=space.budget,
        power_target=float(targets.low[POWER]) if targets.asked[POWER] else None,
        facts=facts,
        notes=_notes(outcome, space, accepted, bool((unmet & ~missed).any())),
    )


def with_detectable(found: Plan, space: Space, term: str, effect: float) -> Plan:
    """Make the effect the answer, since the design was given."""
    power, design = found.results.iloc[POWER], space.describe(space.designs[0])
    if power["verdict"] != "met":
        verdict = (
            f"With {design}, no effect was confirmed. At {effect:.3g} the power is {power['value']:.3f}."
        )
        return replace(found, verdict=verdict)
    verdict = f"With {design}, the smallest detectable effect of {term} is {effect:.3g}."
    if not found.met:
        verdict += f" At that effect the target for {' and '.join(found.binding)} is not met."
    return replace(found, verdict=verdict, detectable=effect)


def _verdict(
    outcome: Outcome, space: Space, results: pd.DataFrame, accepted: bool, binding: tuple[str, ...]
) -> str:
    number = outcome.trials[-1].design
    design = f"{space.describe(space.designs[number])}, at a cost of {space.costs[number]:,.10g}"
    unmet = results[results["verdict"].isin(["missed", "undecided"]) & results["measure"].isin(binding)]
    shortfalls = "; ".join(
        f"the {row.measure} of {row.term} is {row.value:.3f} (target: {row.target})"
        for row in unmet.itertuples()
    )
    binds = _what_binds(binding)
    if accepted and space.budget is None:
        return f"The cheapest design found that meets every target: {design}.{binds}"
    if accepted:
        rest = f" The budget does not secure the power: {shortfalls}." if len(unmet) else binds
        return f"The best design found within the budget of {space.budget:,.10g}: {design}.{rest}"
    if outcome.exhausted:
        return f"The search could not confirm a design. The last it tried is {design}: {shortfalls}.{binds}"
    scope = "in range" if space.budget is None else "in range and within the budget"
    fails = "meets" if (unmet["verdict"] == "missed").any() else "could be confirmed to meet"
    return f"No design {scope} {fails} every target.{binds} Among the closest is {design}: {shortfalls}."


def _what_binds(binding: tuple[str, ...]) -> str:
    if not binding:
        return ""
    *others, last = binding
    if not others:
        return f" The target that binds is {last}."
    return f" The targets that bind are {', '.join(others)} and {last}."


def _notes(outcome: Outcome, space: Space, accepted: bool, undecided: bool) -> tuple[str, ...]:
    final, notes = outcome.trials[-1], []
    ends = zip(space.designs[final.design], space.designs.min(axis=0), space.designs.max(axis=0), strict=True)
    capped = [name for name, (n, least, most) in zip(space.names, ends, strict=True) if least < n == most]
    if capped and space.budget is None:
        hope = "be cheaper" if accepted else "help"
        notes.append(f"The number of {' and of '.join(capped)} is at the top of its range; more may {hope}.")
    if accepted and space.budget is not None and outcome.binding.any():
        missed = " or ".join(np.array(MEASURES)[outcome.binding])
        notes.append(f"The budget would buy more power in designs that miss the target for {missed}.")
    if undecided:
        notes.append(
            f"Undecided means within {SURE:g} Monte Carlo errors of a bound. More replications may settle it."
        )
    if final.unusable >= 0.005:
        notes.append(
            f"{final.unusable:.1%} of the fits gave no test of a planned term. They count against power; "
            "bias and coverage are of the others."
        )
    if final.boundary >= 0.05:
        notes.append(f"{final.boundary:.0%} of the fits put a variance on its boundary. They are counted.")
    return tuple(notes)


def _trials(outcome: Outcome, space: Space, terms: list[str]) -> pd.DataFrame:
    columns = [*space.names, "cost", "stage", "reps", "term", *MEASURES, *(f"{m}_mcse" for m in MEASURES)]
    rows = [
        (*space.designs[t.design], space.costs[t.design], t.stage, t.reps, term, *values, *errors)
        for t in outcome.trials
        for term, values, errors in zip(terms, t.values, t.errors, strict=True)
    ]
    return pd.DataFrame(rows, columns=columns)


def _alternatives(eligible: pd.DataFrame, space: Space) -> pd.DataFrame:
    ranked = eligible if space.budget is None else eligible.sort_values("power", ascending=False)
    best = {name: ranked.drop_duplicates(name).sort_values(name) for name in space.names[1:]}
    return pd.concat(best, names=["varied", None]).reset_index("varied").reset_index(drop=True)
