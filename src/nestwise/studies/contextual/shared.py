"""Table 3 when conditions share their random numbers, as they do when a program gives all one seed.

Samples are drawn standard, and each effect set scales them. That shares the random numbers of each level's
sums, where a program that draws rows would share those of the rows.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

import numpy as np
from scipy import special

from nestwise.estimators.latent.balanced import draw_balanced
from nestwise.estimators.latent.batches import fit_balanced
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats
from nestwise.simulation.populations.three_level import ThreeLevel
from nestwise.simulation.results import Simulation
from nestwise.simulation.study import Condition, Estimates, Study, grid
from nestwise.studies.contextual import summaries
from nestwise.studies.contextual.design import SIZES, Design
from nestwise.studies.contextual.findings import Entries

OUTCOME_FIRST = {"shared numbers": False, "shared, outcome first": True}
_APPROACHES = ("manifest", "latent")
_LEVELS = (2, 3)
_BLOCK = 1000  # replications
Populations = Mapping[str, ThreeLevel]


def shared_study(design: Design, names: Collection[str]) -> Study:
    """Return the study in which each size draws once for all effect sets.

    A term is one of the readings in `names`, an effect set, an approach and a level.
    """
    fit = partial(_fit_each_order, design.populations(), list(names))
    sizes = grid(**{size: sorted(getattr(design, size)) for size in SIZES})
    truth = _truth(design.populations(), names)
    return Study(
        "shared numbers", sizes, _draw, {"both": fit}, truth, batched=True, block_size=_BLOCK, in_order=True
    )


def stream_study(design: Design) -> Study:
    """Return the study in which each n2 and n1 draws one sequence of clusters, which every n3 cuts up.

    A term begins with its n3.
    """
    counts, sizes = sorted(design.n3), grid(n2=sorted(design.n2), n1=sorted(design.n1))
    draw = partial(_draw, clusters=counts[-1])
    fit = partial(_fit_each_cut, design.populations(), counts)
    truth = _truth(design.populations(), counts)
    return Study(
        "one stream", sizes, draw, {"both": fit}, truth, batched=True, block_size=_BLOCK, in_order=True
    )


def shared_effect_sizes(run: Simulation, design: Design, name: str) -> Entries:
    """Return Table 3 from a run of `shared_study`. Its errors come from weighting replications at random."""
    weights = np.random.default_rng(0).standard_normal((run.reps, summaries.DRAWS))
    own = [term.startswith(f"{name}:") for _, term in run.fits[0].pairs]
    return _effect_sizes(design, ((fits.values[own], weights) for fits in run.fits))


def stream_effect_sizes(run: Simulation, design: Design) -> Entries:
    """Do the same for `stream_study`, with one weight for each stretch of clusters that all cuts end on."""
    rng, stretch = np.random.default_rng(0), math.lcm(*design.n3)
    weights = rng.standard_normal((len(run.fits), run.reps, summaries.DRAWS), dtype=np.float32)
    block, place = np.divmod(np.arange(run.reps), _BLOCK)
    parts = (
        (np.split(fits.values, len(design.n3))[i], own[block * _BLOCK + place * n3 // stretch])
        for i, n3 in enumerate(sorted(design.n3))
        for fits, own in zip(run.fits, weights, strict=True)
    )
    return _effect_sizes(design, parts)


def scaled_fits(standard: Floats, n2: int, n1: int, roots: Iterable[Floats]) -> Floats:
    """Fit both approaches to `standard` samples, as scaled by each of `roots` (3, 2, 2) of the strata.

    This gives what `fit_balanced` gives, as (2, samples, roots x approaches x levels 2 and 3): estimates and
    MLR errors. Scaling is linear in a cluster's nine mean squares, so their means and cross-products over the
    clusters serve every population, and the clusters are gone through once.
    """
    n3 = standard.shape[1]
    # A cluster's nine numbers are xx, xy and yy: within its groups, between them, and of its own means.
    average = np.full(n3, 1 / n3)
    centre = average @ standard
    x = standard[..., 6] - centre[:, 6, None]
    y = standard[..., 7] - centre[:, 7, None]
    squares = np.empty((*standard.shape[:2], 9))
    squares[..., :8] = standard
    squares[..., 6], squares[..., 7], squares[..., 8] = x * x, x * y, y * y
    mean, products = average @ squares, squares.mT @ squares
    to_mean_squares = np.repeat([1 / (n2 * (n1 - 1)), 1 / (n2 - 1), n1 * n2], 3)

    found = []
    for root in roots:
        strata = _scaling(root)
        for approach in _APPROACHES:
            # The weights that give the moments of levels 2 and 3. A latent level subtracts the one below.
            weights = to_mean_squares * (np.diff(strata, axis=0) if approach == "latent" else strata[1:])
            xx, xy, yy = (mean @ weights[:, k].T for k in range(3))
            slope = xy / xx
            scores = weights[:, 1] - slope[..., None] * weights[:, 0]  # of a cluster's xy - slope * xx
            se = np.sqrt((scores @ products * scores).sum(axis=-1)) / abs(n3 * xx)
            fits = np.array([slope, se])
            on_boundary = ~((xx > 0) & (xx * yy > xy**2)).all(axis=1)  # there a latent fit has no closed form
            if on_boundary.any():
                rest = standard[on_boundary]
                sums = rest[..., :6] @ strata[:2, :, :6].reshape(6, 6).T
                samples = np.concatenate([sums, rest[..., 6:] @ root[2].T], axis=-1)
                *again, codes = fit_balanced(samples, n2, n1, approach, "robust")
                fits[:, on_boundary] = np.where(codes[:, None] > status.BOUNDARY, np.nan, again)[..., 1:]
            found.append(fits)
    return np.concatenate(found, axis=-1)


def _scaling(root: Floats) -> Floats:
    """Return the map (3, 3, 9) from the nine standard moments to xx, xy and yy of each scaled stratum."""
    strata = np.zeros((3, 3, 9))
    for k, ((a, b), (c, d)) in enumerate(root):  # x becomes a x + b y, and y becomes c x + d y
        strata[k, :, 3 * k : 3 * k + 3] = [
            [a * a, 2 * a * b, b * b],
            [a * c, a * d + b * c, b * d],
            [c * c, 2 * c * d, d * d],
        ]
    return strata


def _truth(populations: Populations, variants: Iterable[object]) -> dict[str, float]:
    cases = itertools.product(variants, populations, _APPROACHES, _LEVELS)
    return {
        f"{variant}: {name} {how} {k}": populations[name].slopes[k - 1] for variant, name, how, k in cases
    }


def _draw(condition: Condition, rng: np.random.Generator, size: int, clusters: int = 0) -> Floats:
    n3 = clusters or condition["n3"]
    return draw_balanced(rng, np.tile(np.eye(2), (3, 1, 1)), size, n3, condition["n2"], condition["n1"])


def _roots(populations: Populations, condition: Condition, outcome_first: bool) -> list[Floats]:
    order = slice(None, None, -1 if outcome_first else 1)
    strata = (population.strata(condition["n2"], condition["n1"]) for population in populations.values())
    return [np.linalg.cholesky(own[:, order, order])[:, order] for own in strata]


def _fit_each_order(
    populations: Populations, names: Sequence[str], condition: Condition, standard: Floats
) -> Estimates:
    roots = [root for name in names for root in _roots(populations, condition, OUTCOME_FIRST[name])]
    estimate, se = scaled_fits(standard, condition["n2"], condition["n1"], roots)
    return Estimates(list(_truth(populations, names)), estimate, se, np.zeros(len(standard), int))


def _fit_each_cut(
    populations: Populations, counts: Sequence[int], condition: Condition, standard: Floats
) -> Estimates:
    size, roots = len(standard), _roots(populations, condition, True)
    cuts = (standard.reshape(-1, 8)[: size * n3].reshape(size, n3, 8) for n3 in counts)
    estimate, se = np.concatenate([scaled_fits(c, condition["n2"], condition["n1"], roots) for c in cuts], -1)
    return Estimates(list(_truth(populations, counts)), estimate, se, np.zeros(size, int))


def _effect_sizes(design: Design, parts: Iterable[tuple[Floats, Floats]]) -> Entries:
    """Each part has the fits of one size, in the grid's order, and its weights (replications, draws)."""
    truth = np.array(list(_truth(design.populations(), [""]).values()))[:, None]
    moved = []  # each size's measures, followed by draws of them with their Monte Carlo noise
    for fits, weights in parts:
        estimate, margin = fits[:, 0], special.ndtri(0.975) * fits[:, 1]
        error = estimate - truth
        # What each replication adds to `summaries.ANOVA_MEASURES`.
        each = np.stack([error / truth, abs(error / truth), abs(estimate) > margin, abs(error) <= margin])
        used = np.isfinite(margin)
        count = used.sum(axis=-1, keepdims=True)
        mean = each.sum(axis=-1, where=used, keepdims=True) / count
        centred = np.where(used, each - mean, 0).reshape(-1, len(weights))
        noise = (centred @ weights).reshape(4, len(truth), -1) / count
        moved.append(np.concatenate([mean, mean + noise], axis=-1))
    shape = (len(design.populations()), *(len(getattr(design, size)) for size in SIZES))
    # From (sizes, measures, effect sets, approaches, levels, draws) to the conditions last.
    values = np.reshape(moved, (len(moved), 4, shape[0], 2, 2, -1)).transpose(4, 3, 1, 5, 2, 0)
    found: Entries = {}
    keys = itertools.product(_LEVELS, _APPROACHES, summaries.ANOVA_MEASURES)
    for key, part in zip(keys, values.reshape(16, summaries.DRAWS + 1, -1), strict=True):
        shares = summaries.partial_eta_squared(part, shape)
        for factor, share in zip(summaries.FACTORS, shares.T, strict=True):
            found[*key, factor] = share[0], share[1:].std(ddof=1)
    return found
