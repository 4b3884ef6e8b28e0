"""New data from a latent contextual model, and the share of the outcome that it explains."""

import numpy as np

from nestwise.estimators.latent.parameters import Order
from nestwise.estimators.latent.rows import ContextualRows
from nestwise.estimators.latent.shares import Shares
from nestwise.numerics.arrays import Floats
from nestwise.numerics.runs import run_codes
from nestwise.numerics.symmetric import normal_effects


def draw(
    rows: ContextualRows, shares: Shares, order: Order, values: Floats, rng: np.random.Generator, size: int
) -> Floats:
    """Draw the split predictors and the outcome (size, rows, m + 1), with the further terms of `rows`."""
    terms, parts = order.terms, order.parts(values)
    groups, clusters = run_codes(rows.starts), run_codes(rows.first)
    whole, (of_rows, of_groups, of_clusters) = draw_sources(rows, shares, parts.predictors, rng, size)
    x = rows.table[:, : terms.p] @ parts.paths + whole

    main = known_columns(rows, shares, order, values)
    for level, own in enumerate([of_rows, of_groups[:, groups], of_clusters[:, clusters[groups]]]):
        for a in range(terms.m):
            main[terms.p + 3 * a + level] = main[terms.p + 3 * a + level] + own[..., a]

    y = rng.normal(0, np.sqrt(parts.residual[0]), (size, len(groups)))
    for coef, column in zip(np.nan_to_num(values), terms.columns(main), strict=False):
        y += coef * column
    cov, levels = terms.effects_cov(values[order.effects]), np.array(terms.effect_levels)
    for level in dict.fromkeys(terms.effect_levels):
        members, units = np.flatnonzero(levels == level), groups if level == 1 else clusters[groups]
        effects = normal_effects(rng, cov[np.ix_(members, members)], size, units[-1] + 1)
        for at, effect in enumerate(members):
            y += effects[:, units, at] * main[terms.effects[effect]]
    return np.concatenate([x, y[..., None]], axis=2)


def draw_sources(
    rows: ContextualRows, shares: Shares, covs: Floats, rng: np.random.Generator, size: int
) -> tuple[Floats, list[Floats]]:
    """Draw R, U and V with the covariances `covs` (3, m, m). Return their sum (size, rows, m), and its parts.

    The parts (size, units, m) are those of each level. In limited groups they are not R, U and V, but hold
    G and M of `implied.py`, and so the members and groups that were not sampled.
    """
    groups, clusters, sizes = run_codes(rows.starts), run_codes(rows.first), shares.sample.statistics.sizes
    n_groups, n_clusters = len(clusters), len(rows.first) - 1

    def part(level: int, count: int, multiple: Floats | float = 1.0) -> Floats:
        return normal_effects(rng, covs[level], size, count) * np.sqrt(multiple).reshape(-1, 1)

    of_rows, of_groups, of_clusters = part(0, len(groups)), part(1, n_groups), part(2, n_clusters)
    whole = of_rows + (of_groups + of_clusters[:, clusters])[:, groups]
    if shares.limits_groups:
        sampled = np.add.reduceat(of_rows, rows.starts[:-1], axis=1) * shares.member[:, None]
        lent = sampled + part(0, n_groups, shares.member * (1 - sizes * shares.member).clip(0))
        of_rows, of_groups = of_rows - lent[:, groups], of_groups + lent
    if shares.limits_clusters:
        share = shares.group * shares.sample.statistics.group_weights
        moved = np.add.reduceat(of_groups * share[:, None], rows.first[:-1], axis=1)
        moved += part(0, n_clusters, shares.unseen[0]) + part(1, n_clusters, shares.unseen[1])
        of_groups, of_clusters = of_groups - moved[:, clusters], of_clusters + moved
    return whole, [of_rows, of_groups, of_clusters]


def explained(rows: ContextualRows, shares: Shares, order: Order, values: Floats) -> tuple[Floats, Floats]:
    """Return each row's mean given its further terms, and the variance that each level's parts add to it.

    The levels run from the top down.
    """
    terms, coef = order.terms, np.nan_to_num(values)
    main = known_columns(rows, shares, order, values)
    mean, slopes = np.zeros(len(rows.table)), np.zeros((len(main), len(rows.table)))
    for value, column, factors in zip(coef, terms.columns(main), terms.fixed, strict=False):
        mean += value * column
        slopes[factors[-1]] += value * np.prod([main[moderator] for moderator in factors[:-1]], axis=0)
    covs, added = shares.part_covariances(order.parts(values).predictors), []
    for level in reversed(range(order.depth)):
        own = slopes[terms.p + level :: 3]
        added.append(np.average((own * (covs[level] @ own)).sum(axis=0), weights=rows.overall_weights()))
    return mean, np.array(added)


def known_columns(rows: ContextualRows, shares: Shares, order: Order, values: Floats) -> list[Floats]:
    """Return the main columns of `Terms`, with each part at what the further terms predict of it."""
    p, sample = order.terms.p, shares.sample
    paths, further = order.parts(values).paths, rows.table[:, :p]
    parts = (shares.further_parts(p) * sample.scale[:p, None])[..., run_codes(rows.starts)]
    parts[0] += ((further - sample.centre[:p]) * (sample.levels[:p] == 0)).T
    return [*further.T, *(path @ parts[level] for path in paths.T for level in range(3))]
