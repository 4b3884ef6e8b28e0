"""The indirect, direct and total effects of a fit with several equations.

An effect is a sum of products of coefficients, whose distribution is skewed. Its interval is therefore that
of Monte Carlo draws of the coefficients (Preacher and Selig 2012), here from a t distribution on the least of
their degrees of freedom. The draws are a fixed quasi-random set, so a fit always gives the same interval.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import combinations, pairwise, product
from math import prod

import numpy as np
import pandas as pd
import scipy  # which loads stats only if it is used
from scipy import special

from nestwise.estimators.latent.system.layout import Layout
from nestwise.inference.coefficients import inference
from nestwise.inference.sandwich import Uncertainty
from nestwise.numerics.arrays import Floats
from nestwise.numerics.symmetric import covariance_root

DRAWS = 2**14

Effect = list[
    tuple[float, tuple[int, ...]]
]  # a sum of terms: a multiplier, and the parameters that it multiplies
Edge = tuple[Effect, int | None]  # a slope, and the source of its random part if it has one


def effects(layout: Layout, names: Sequence[str], moderators: Mapping[int, float]) -> dict[str, Effect]:
    """Return each effect by its label. `names` are the further terms' and then the constructs'.

    `moderators` has the value of each further term that moderates a slope, unless that is zero.
    """
    structure, found = layout.structure, {}
    for level in range(structure.depth):
        edges = _edges(layout, level, moderators)
        ways: dict[tuple[int, int], list[tuple[int, ...]]] = {}
        for start in dict.fromkeys(start for start, _ in edges):
            for way in _ways((start,), edges):
                ways.setdefault((start, way[-1]), []).append(way)
        for (start, end), own in ways.items():
            each = {way: _product(layout, [edges[step] for step in pairwise(way)]) for way in own}
            through = [way for way in own if len(way) > 2]
            if not through:
                continue
            for way in [*through, *(way for way in own if len(way) == 2)]:
                found[f"{' -> '.join(names[node] for node in way)} [L{level + 1}]"] = each[way]
            pair = f"{names[start]} -> {names[end]} [L{level + 1}]"
            if len(through) > 1:
                found[f"{pair}, indirect"] = [term for way in through for term in each[way]]
            found[f"{pair}, total"] = [term for way in own for term in each[way]]
    return found


def tabulate(
    effects: Mapping[str, Effect], values: Floats, errors: Uncertainty, p: int, alpha: float
) -> pd.DataFrame:
    """Estimate the `effects` in the columns of `tidy`, from all parameters, of which `p` are coefficients.

    The standard error is the delta method's. The p value is the alpha at which the interval reaches zero.
    """
    estimates, se, df, skewed = np.full((3, len(effects)), np.nan).tolist() + [{}]
    coefficients = sorted({j for effect in effects.values() for _, places in effect for j in places if j < p})
    each_df = dict(zip(coefficients, errors.df(np.eye(p)[coefficients]), strict=True))
    for row, effect in enumerate(effects.values()):
        used = list(dict.fromkeys(j for _, places in effect for j in places))
        own, cov = values[used], errors.cov[np.ix_(used, used)]
        estimates[row] = _evaluate(effect, used, own)
        if not np.isfinite(cov).all() or np.isnan(estimates[row]):
            continue
        steps = np.eye(len(used))  # an effect is linear in each parameter, so these differences are exact
        gradient = _evaluate(effect, used, own[:, None] + steps) - estimates[row]
        se[row] = np.sqrt(gradient @ cov @ gradient)
        if all(len(places) == 1 and places[0] < p for _, places in effect):
            contrast = np.zeros((1, p))
            contrast[0, used] = gradient
            df[row] = errors.df(contrast)[0]
            continue
        df[row] = min(each_df[j] for j in used if j < p)
        draws = covariance_root(cov) @ _normal(len(used)) * _stretch(len(used), float(df[row]))
        skewed[row] = _evaluate(effect, used, own[:, None] + draws)

    table = inference(pd.Series(estimates, list(effects)), np.array(se), df, alpha)
    columns = ["p_value", "lower", "upper"]
    found = table[columns].to_numpy(copy=True)
    for row, drawn in skewed.items():
        tail = max(min((drawn <= 0).sum(), (drawn >= 0).sum()), 0.5) / DRAWS
        found[row] = [min(2 * tail, 1.0), *np.quantile(drawn, [alpha / 2, 1 - alpha / 2])]
    table[columns] = found
    return table


def _edges(layout: Layout, level: int, moderators: Mapping[int, float]) -> dict[tuple[int, int], Edge]:
    """Return a level's slopes by their two nodes. The further terms are the first nodes, as in `names`."""
    structure, edges = layout.structure, dict[tuple[int, int], Edge]()
    random = {(own.outcome, own.column): structure.q + j for j, own in enumerate(structure.slopes)}
    for place, own in enumerate(structure.coefficients):
        if (
            structure.level_of(own.column) != level or own.latent is not None
        ):  # a latent mean is zero on average
            continue
        start = own.column if own.column < structure.p else structure.p + structure.part(own.column)[0]
        slope, _ = edges.setdefault(
            (start, structure.p + own.outcome), ([], random.get((own.outcome, own.column)))
        )
        if multiplier := prod(moderators.get(column, 0.0) for column in own.observed):
            slope.append((multiplier, (place,)))
    return edges


def _ways(way: tuple[int, ...], edges: Mapping[tuple[int, int], Edge]) -> Iterator[tuple[int, ...]]:
    """Yield every way that continues this one."""
    for start, end in edges:
        if start == way[-1]:
            yield (*way, end)
            yield from _ways((*way, end), edges)


def _product(layout: Layout, edges: list[Edge]) -> Effect:
    """Return the mean product of some slopes. Two random ones add their covariance, times the rest."""
    places = {
        frozenset(entry[:2]): j
        for j, entry in enumerate(layout.entries.T.tolist(), layout.at.covariances.start)
    }
    factors = [[slope for slope, _ in edges]]
    for a, b in combinations(range(len(edges)), 2):
        if (pair := frozenset([edges[a][1], edges[b][1]])) in places:
            factors.append(
                [[(1.0, (places[pair],))], *(edge[0] for j, edge in enumerate(edges) if j not in (a, b))]
            )
    return [
        (prod(multiplier for multiplier, _ in terms), sum((own for _, own in terms), ()))
        for sums in factors
        for terms in product(*sums)
    ]


def _evaluate(effect: Effect, used: list[int], values: Floats) -> Floats:
    """Compute an effect from the `values` (used, ...) of the parameters `used`."""
    return np.sum(
        [multiplier * prod(values[used.index(j)] for j in places) for multiplier, places in effect], axis=0
    )


@cache
def _uniform(dimensions: int) -> Floats:
    return scipy.stats.qmc.Sobol(dimensions + 1, seed=0).random(DRAWS).T.clip(1e-12)


@cache
def _normal(dimensions: int) -> Floats:
    return special.ndtri(_uniform(dimensions)[:-1])


@lru_cache(maxsize=64)
def _stretch(dimensions: int, df: float) -> Floats | float:
    """Return what turns the normal draws into those of a multivariate t."""
    if not df < 1e6:
        return 1.0
    grid = special.ndtr(np.linspace(-4.5, 4.5, 361))  # the quantile function is slow, and smooth on this grid
    logs = np.log(df / special.chdtri(df, grid)) / 2
    return np.exp(np.interp(special.ndtri(_uniform(dimensions)[-1]), special.ndtri(grid), logs))
