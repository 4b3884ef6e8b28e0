"""An analysis of a combined fit is Rubin's rules over that analysis of each fit."""

from functools import cache

import numpy as np
import pytest
from analyses import ANALYSES, has_meaning, new_rows, result, stacked
from kinds import DATA, KINDS, Case, Kind, combined, plain_case
from numpy.testing import assert_allclose
from scipy import special, stats
from synthetic import imputed

# These terms take their centre, scale and knots from each imputation's own rows.
STATEFUL = {
    "lmm, three levels": "scale(x) * z + f + v",
    "logistic": "bs(x, df=4) + z + f + v",
    "pooled": "bs(x, df=4) * z + f + v",
}
VERSIONS = [(kind, None) for kind in KINDS if KINDS[kind].has("single")] + list(STATEFUL.items())
every_version = pytest.mark.parametrize(("kind", "terms"), VERSIONS)


def rubin(estimates, errors, df):
    """Rubin (1987), with the degrees of freedom of Barnard and Rubin (1999). The first axis is the fits'."""
    m, within = len(estimates), np.mean(np.square(errors), axis=0)
    between = (1 + 1 / m) * np.var(estimates, axis=0, ddof=1)
    share, complete = between / (within + between), np.mean(df, axis=0)
    observed = np.where(np.isinf(complete), np.inf, complete - 2 + 6 / (complete + 3)) * (1 - share)
    return np.mean(estimates, axis=0), np.sqrt(within + between), 1 / (share**2 / (m - 1) + 1 / observed)


@cache
def cases(kind, terms):
    """Return the combined case, and the single ones. The second has an index of its own, as in a long table."""
    own = KINDS[kind]
    first = plain_case(kind) if terms is None else Case(own, DATA, terms)
    second = Case(own, imputed(DATA, 1), first.terms)
    fits = {id(case.data): case.fit for case in (first, second)}
    both = Kind(combined(lambda _, data: fits.get(id(data), second.fit)), own.traits)
    return Case(both, DATA, first.terms), (first, second)


@every_version
def test_tests_are_pooled_and_all_else_is_averaged(kind, terms):
    together, each = cases(kind, terms)
    for name, analysis in ANALYSES.items():
        if not (analysis.pools and has_meaning(together.kind, name)) or (terms and name == "contrast"):
            continue
        single = np.array([result(case, name) for case in each])
        if analysis.pools == "rubin":
            want = np.column_stack(rubin(*np.moveaxis(single, -1, 0)))
        else:
            want = single.mean(axis=0)
        assert_allclose(result(together, name), want, rtol=1e-7, atol=1e-12, err_msg=name)
    assert together.fit.resid.index.equals(each[0].fit.resid.index)


@every_version
def test_coefficients_and_predictions_have_rubins_intervals(kind, terms):
    together, each = cases(kind, terms)
    want = rubin(*np.moveaxis([case.fit.tidy()[["estimate", "se", "df"]] for case in each], -1, 0))
    assert_allclose(together.fit.tidy()[["estimate", "se", "df"]].T, want, rtol=1e-7)

    single = [case.fit.predict_interval(new_rows(together)) for case in each]
    estimate, error, _ = rubin([own["estimate"] for own in single], [own["se"] for own in single], np.ones(2))
    found = together.fit.predict_interval(new_rows(together))
    assert_allclose(found[["estimate", "se"]].T, [estimate, error], rtol=1e-7)


@pytest.mark.parametrize(
    "kind", [kind for kind, terms in VERSIONS if KINDS[kind].has("effects") and not terms]
)
def test_the_errors_of_random_effects_hold_the_variance_between_imputations(kind):
    together, each = cases(kind, None)
    effects, errors = (
        [stacked(getattr(case.fit, name)) for case in each]
        for name in ("random_effects", "random_effects_se")
    )
    with np.errstate(invalid="ignore"):  # a variance at zero
        want = rubin(effects, errors, np.ones(2))[1]
    assert_allclose(stacked(together.fit.random_effects_se), want, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("kind", ["lmm", "logistic", "latent, FIML", "step two, nested"])
@pytest.mark.parametrize(
    ("row", "forth", "slope"),
    [(0, np.log, lambda v: 1 / v), ("icc(school)", special.logit, lambda v: 1 / (v - v**2))],
)
def test_intervals_of_variances_have_rubins_errors_and_df(kind, row, forth, slope):
    together, each = cases(kind, None)
    name = row or together.fit.varcomp.index[0]
    estimates, _, upper = np.transpose(
        [case.fit.variance_intervals(method="wald", only=name).iloc[0] for case in each]
    )
    errors = (forth(upper) - forth(estimates)) / stats.t.ppf(0.975, 19) / slope(estimates)  # of 20 schools
    estimate, error, df = rubin(estimates, errors, np.full(2, 19.0))
    margin = stats.t.ppf(0.975, df) * error * slope(estimate)
    found = together.fit.variance_intervals(only=name).iloc[0]
    assert found["estimate"] == pytest.approx(estimate)
    assert_allclose(
        forth(found[["lower", "upper"]]), forth(estimate) + np.array([-margin, margin]), rtol=1e-6
    )
