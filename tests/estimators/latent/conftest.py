import numpy as np
import pandas as pd
import pytest

from nestwise.estimators.latent import reference


@pytest.fixture(scope="session")
def dense():
    """Return the log-likelihood of a latent fit's first clusters at any `values`, by the reference."""

    def by_cluster(fit, values, most=None, points=21):
        model, named = fit.model, dict(zip(fit.estimate.names, np.nan_to_num(values), strict=True))
        parts, p, table = model.order.parts(values), model.terms.p, model.rows.table
        centre, depth = table[:, :p].mean(axis=0) * (np.arange(p) > 0), model.sample.depth
        paths, gamma = parts.paths.copy(), parts.coef[:p].copy()
        paths[0], gamma[0] = paths[0] + centre @ paths, gamma[0] + centre @ gamma
        responses = (
            table[:, p:] if fit.design.seen is None else np.where(fit.design.seen, table[:, p:], np.nan)
        )

        # Each row's slopes, from the names of the coefficients.
        beta, frame = np.zeros((len(table), 3, len(fit.split))), fit.design.frame
        places = {f"{x}[L{k + 1}]": (k, a) for a, x in enumerate(fit.split) for k in range(3)}
        for name in fit.params.index:
            for part in set(name.split(":")) & set(places):
                moderators = [factor for factor in name.split(":") if factor != part]
                beta[:, *places[part]] += named[name] * frame[moderators].prod(axis=1).to_numpy()

        top, bottom = fit.design.levels[0], fit.design.levels[-1]
        effects = list(fit.cov_re[top.name].index)
        slopes = [name for name in effects if name != "Intercept"]
        cov = pd.DataFrame(fit.strata[0].cov(values), effects, effects)
        cov = cov.reindex(index=[*slopes, "Intercept"], columns=[*slopes, "Intercept"]).fillna(0).to_numpy()
        llf, posterior = [], (fit.random_effects, fit.random_effects_se)
        for k in range(len(top))[:most]:
            own = top.codes == k
            groups, firsts, codes = np.unique(bottom.codes[own], return_index=True, return_inverse=True)
            limited = (False, False)
            if model.sizes is not None:
                limited = (np.isfinite(model.sizes.members[0]), np.isfinite(model.sizes.groups[0]))
            sizes = (
                model.sizes.members[groups] if limited[0] else np.full(len(groups), np.bincount(codes).max())
            )
            if limited[1]:
                sizes = np.append(sizes, [sizes.mean()] * (int(model.sizes.groups[k]) - len(sizes)))
            further = table[own, :p] - centre, model.sample.levels[:p]
            data = reference.DenseCluster(
                responses[own, :-1], responses[own, -1], *further, codes, sizes.astype(int), limited
            )
            given = reference.DenseModel(paths, gamma, beta[own][firsts], parts.predictors, parts.residual)
            if slopes:
                at = [places[name] for name in slopes]
                centres, spreads = (found[top.name][slopes].iloc[k] for found in posterior)
                grid = [c + s * np.linspace(-7, 7, points) for c, s in zip(centres, spreads, strict=True)]
                llf.append(reference.with_random_slopes(data, given, at, cov, depth - 1, grid))
            else:
                llf.append(reference.cluster_loglik(data, given))
        return np.array(llf)

    return by_cluster


@pytest.fixture(scope="session")
def assert_dense(dense):
    """Check a fit's first clusters against the reference: the log-likelihood, and the scores along a line."""

    def check(fit, most, points=21, atol=1e-8, rtol=1e-4):
        estimate, model = fit.estimate, fit.model
        found, scaling = estimate.point
        ours = next(found.surface.by_cluster(found.point[None]))[1][0, :most]
        ours -= np.log(scaling.sample.scale[model.terms.p :]) @ _observed(fit)[:, :most]
        np.testing.assert_allclose(ours, dense(fit, estimate.values, most, points), rtol=0, atol=atol)

        step = 1e-4 * estimate.bread @ np.random.default_rng(0).normal(size=len(estimate.bread))
        change = np.nan_to_num(estimate.jacobian) @ step
        above, below = (dense(fit, estimate.values + sign * change, most, points) for sign in (1, -1))
        np.testing.assert_allclose((above - below) / 2, estimate.scores[:most] @ step, rtol=rtol, atol=1e-10)
        assert np.abs(estimate.scores.sum(axis=0)).max() < 1e-4

    return check


def _observed(fit):
    """Count each cluster's values (responses, clusters)."""
    seen = (
        np.ones((fit.nobs, len(fit.split) + 1)) if fit.design.seen is None else fit.design.seen.astype(float)
    )
    return np.add.reduceat(seen, fit.design.levels[0].starts[:-1]).T
