"""Runs of the study under the other readings of the paper. Each fits only what the open claims need."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

from nestwise.simulation.blocks import Fits
from nestwise.simulation.results import Simulation
from nestwise.simulation.runner import simulate
from nestwise.simulation.study import identity
from nestwise.studies.readings import PRECISE, SECOND_LIST, chosen
from nestwise.studies.scorecard import Rerun
from nestwise.studies.twostep.evidence import REFERENCE, Evidence
from nestwise.studies.twostep.study import TERM, twostep_study, uncorrelated_effects

MIXED, _UNCORRELATED = "random effects", "uncorrelated"
# An interaction only shifts the estimates, so the conditions that have to be run anew need just one.
_GRIDS: dict[str, dict[str, Any]] = {
    "10 countries": {"countries": [10]},
    "28 countries": {"countries": [28]},
    "100 countries": {"countries": [100], "effects": [0.0]},
    "stronger tails": {"tails": ["normal", "stronger"], "effects": [0.0]},
    "no correlations": {"effects": [0.0]},
    "REML": {},
}
_AS_MIXED = {"no correlations": _UNCORRELATED, "REML": "random effects, REML"}
_MIXED_ONLY, _NORMAL_ONLY = {"efficient", "heavy"}, {"efficient"}  # the claims that need no more than that


def reruns(
    main: Simulation, names: Collection[str], differing: Collection[str], unsure: Collection[str]
) -> dict[str, Rerun]:
    """Return the readings in `names`, for the claims that differ and, in the first list, the `unsure`."""
    found = {}
    for name in chosen("twostep", names):
        claims = [*differing] if name in SECOND_LIST["twostep"] else [*differing, *unsure]
        found[name] = Rerun(
            partial(rerun, main, name, claims), precise=partial(rerun, main, name, multiple=PRECISE)
        )
    return found


def rerun(main: Simulation, name: str, claims: Collection[str], multiple: int = 1) -> Evidence:
    """Run one reading for some `claims`, with a `multiple` of the replications of `main`.

    The fits that `main` already has are taken from it.
    """
    reps = multiple * main.reps
    factors: dict[str, Any] = {**_GRIDS[name], "effects": [0.0]} if multiple > 1 else _GRIDS[name]
    study = twostep_study(**factors)
    known = {**study.methods, _UNCORRELATED: uncorrelated_effects}
    methods = (MIXED, REFERENCE) if set(claims) <= _MIXED_ONLY else study.methods
    sources = {method: method for method in methods}  # the fit that stands for each method
    sources[MIXED] = _AS_MIXED.get(name, MIXED)
    conditions = study.grid
    if set(claims) <= _NORMAL_ONLY:
        conditions = [c for c in conditions if c["tails"] == "normal"]
    study = replace(study, grid=conditions, methods={method: known[fit] for method, fit in sources.items()})

    fits: dict[str, Fits] = {}
    if multiple == 1 and set(sources.values()) <= set(main.study.methods):
        rows = [main.fits[0].pairs.index((fit, TERM)) for fit in sources.values()]
        pairs = tuple((method, TERM) for method in sources)
        for condition, own in zip(main.study.grid, main.fits, strict=True):
            fits[identity(condition)] = Fits(pairs, own.values[rows])
    if missing := [c for c in conditions if identity(c) not in fits]:
        added = simulate(replace(study, grid=missing), reps, main.seed)
        fits.update(zip(map(identity, missing), added.fits, strict=True))
    return Evidence(Simulation(study, reps, main.seed, tuple(fits[identity(c)] for c in conditions)))
