"""Runs of the study under the other readings of the paper. Each reruns only what it can change."""

import itertools
from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from nestwise.estimators.latent.balanced import balanced_fits
from nestwise.numerics.arrays import Floats
from nestwise.simulation.populations.three_level import TERMS
from nestwise.simulation.results import Simulation
from nestwise.simulation.runner import simulate
from nestwise.simulation.study import Condition, Estimates, Study
from nestwise.studies.contextual import rules, shared, summaries
from nestwise.studies.contextual.design import SIZES, Design
from nestwise.studies.contextual.exact import manifest_results, rescaled
from nestwise.studies.contextual.findings import ContextualFindings, Entries, entries
from nestwise.studies.readings import PRECISE, chosen
from nestwise.studies.scorecard import Rerun

_CONDITION = [*SIZES, "effects"]
_CELL = [*_CONDITION, "method", "term", "measure"]
_RULES = ("Table 4", "Table 5")


def reruns(main: ContextualFindings, seed: int, names: Collection[str]) -> dict[str, Rerun]:
    """Return the readings in `names`, each of which runs when it is asked for."""
    design, names = main.design, chosen("contextual", names)
    unit = replace(design, x_shares=(1 / 3,) * 3, x_variance=3.0)  # x has the variance 1 at every level

    def run(study: Study, multiple: int = 1) -> Simulation:
        # These fits are so quick that writing them would be a large part of their cost.
        return simulate(study, multiple * main.reps, seed, store=False)

    def results(study: Study, of: Design = design, multiple: int = 1) -> pd.DataFrame:
        return of.annotate(run(study, multiple).summary())

    def with_rules(rows: pd.DataFrame, most: bool = False) -> ContextualFindings:
        return replace(main, rules=main.rules | rules.published_rules(rows, most))

    @cache
    def in_both_orders() -> dict[str, Entries]:
        orders = [name for name in names if name in shared.OUTCOME_FIRST]
        both = run(shared.shared_study(design, orders))
        return {name: shared.shared_effect_sizes(both, design, name) for name in orders}

    def shared_numbers(name: str) -> ContextualFindings:
        # No other exhibit combines effect sets at level 2 or 3, so to those this is just another seed.
        return replace(main, effect_sizes=in_both_orders()[name])

    def one_stream() -> ContextualFindings:
        streamed = run(shared.stream_study(design))
        return replace(main, effect_sizes=shared.stream_effect_sizes(streamed, design))

    def unit_variance() -> ContextualFindings:
        return ContextualFindings.of(
            unit, main.reps, results(unit.study("variance 1"), unit), main.supplements
        )

    def all_sizes() -> ContextualFindings:
        medians = summaries.medians(main.results, every_size=True)
        quartiles = summaries.quartiles(main.results, every_size=True)
        return replace(main, medians=entries(medians), quartiles=entries(quartiles))

    def other_quartiles() -> ContextualFindings:
        return replace(main, quartiles=entries(summaries.quartiles(main.results, method="weibull")))

    def more_effect_sets() -> ContextualFindings:
        # A latent slope does not depend on those below it. A manifest one borrows the random numbers of the
        # set with its slope at the other level, so that those in one median stay independent.
        parts, sets = [main.results], design.populations()
        for values, (level, other) in itertools.product(_other_pairings(design).values(), ((2, 3), (3, 2))):
            lender = next(name for name in sets if sets[name].slopes[other - 1] == values[other - 1])
            further = rescaled(
                main.results, design, replace(design, effects=(), own_effects={lender: values})
            )
            parts.append(further[further["level"] == level])
        both = pd.concat(parts, ignore_index=True)
        return replace(main, medians=entries(summaries.medians(both)))

    def rules_on_more_sets() -> ContextualFindings:
        exact = manifest_results(replace(design, own_effects=_other_pairings(design)))
        return with_rules(exact[exact["slope"] > 0])

    def rules_on_small_sizes(keys: Collection[Any] = ()) -> ContextualFindings:
        """The conditions that the rules in `keys` speak of get more replications."""
        small = summaries.small_samples(main.results)
        if not keys:
            return with_rules(small)
        admitted = rules.admitted(small)
        spoken_of = [admitted[key[1:]][1] for key in keys]  # a claim's key begins with its file's name
        named = pd.concat(small.merge(sizes[[*SIZES, "level", "slope"]]) for sizes in spoken_of)
        study = replace(design.study(), grid=named[_CONDITION].drop_duplicates().to_dict("records"))
        return with_rules(results(study, multiple=PRECISE))

    def negative_variances() -> ContextualFindings:
        met = main.results.query("method == 'latent' and measure == 'boundary_rate' and value > 0")
        conditions = met[_CONDITION].drop_duplicates().to_dict("records")
        study = replace(design.study("negative variances"), grid=conditions, methods={"latent": _free})
        both = pd.concat([main.results, results(study)], ignore_index=True)
        both = both.drop_duplicates(_CELL, keep="last")
        return ContextualFindings.of(design, main.reps, both, main.supplements)

    def standardised(multiple: int = 1) -> ContextualFindings:
        # A more precise run needs a more precise baseline too.
        rerun = ("60%", "baseline") if multiple > 1 else ("60%",)
        scenarios = design.supplements(standardised=True)
        moved = {name: study for name, study in scenarios.items() if name.startswith(rerun)}
        parts = [results(study, multiple=multiple).assign(scenario=name) for name, study in moved.items()]
        others = main.supplements[~main.supplements["scenario"].isin(moved)]
        return replace(main, supplements=pd.concat([others, *parts], ignore_index=True))

    def closed_form() -> ContextualFindings:
        exact = manifest_results(design)
        noisy = exact.drop(columns="mcse").merge(main.results[[*_CELL, "mcse"]]).assign(exact=True)
        medians, quartiles = entries(summaries.medians(noisy)), entries(summaries.quartiles(noisy))
        found = replace(with_rules(exact), exact=frozenset([*medians, *quartiles]))
        return replace(found, medians=main.medians | medians, quartiles=main.quartiles | quartiles)

    reading = partial(Rerun, every_claim=True)
    every = {
        # The entries of Table 3 depend on the number of replications, so more cannot make them more precise.
        **{name: reading(partial(shared_numbers, name), parts=["Table 3"]) for name in shared.OUTCOME_FIRST},
        "variance 1": reading(unit_variance),
        "all sizes": reading(all_sizes, parts=["Table 2", *_RULES]),
        "more effect sets": reading(more_effect_sets, parts=["Table 2"]),
        "negative variances": reading(negative_variances),
        "standardised slopes": reading(
            standardised, parts=["Discussion"], precise=lambda _: standardised(PRECISE)
        ),
        "one stream": reading(one_stream, parts=["Table 3"]),
        "Table 1 alone": reading(lambda: replace(main, design=unit), parts=["Table 1"]),
        "Table 1 with a misprint": reading(
            lambda: replace(main, design=unit, misprints=True), parts=["Table 1"]
        ),
        "other quartiles": reading(other_quartiles, parts=_RULES),
        "rules for most": reading(partial(with_rules, main.results, most=True), parts=_RULES),
        "rules on small sizes": reading(rules_on_small_sizes, parts=_RULES, precise=rules_on_small_sizes),
        "rules on more sets": reading(rules_on_more_sets, parts=["Table 4"]),
        "closed form": reading(closed_form, parts=["Table 2", "Table 4"]),
    }
    return {name: every[name] for name in names}


def _other_pairings(design: Design) -> dict[str, list[float]]:
    """Return the effect sets that pair the positive slopes of levels 2 and 3 in the ways that none does."""
    have = {tuple(p.slopes[1:]) for p in design.populations().values()}
    positive = sorted({b for pair in have for b in pair if b > 0})
    pairs = [pair for pair in itertools.product(positive, positive) if pair not in have]
    return {f"{b2}, {b3}": [0.1, b2, b3, 0.99, 1 / 3 - b2**2, 1 / 3 - b3**2] for b2, b3 in pairs}


def _free(condition: Condition, samples: Floats) -> Estimates:
    """The closed form is the maximum over variances of any sign, so its status can be ignored."""
    slopes, errors, codes = balanced_fits(samples, condition["n2"], condition["n1"], True, False)
    return Estimates(TERMS, slopes, errors, np.zeros_like(codes))
