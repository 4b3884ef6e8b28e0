import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.inference.sandwich import FixedDf

FORMULA = "pv ~ x + z + kind + (1 | school)"


@pytest.fixture(scope="module")
def fits(pupils):
    squares = (pupils.index.to_numpy() + 1.0) ** 2
    values = (pupils["y"] + np.sin(m * squares) + 0.1 * m * pupils["z"] for m in range(1, 6))
    return [nw.lmm(FORMULA, pupils.assign(pv=pv), cov_type="model") for pv in values]


def with_df(fits, df):
    """mitml takes one number as the degrees of freedom in complete data."""
    return nw.combine(replace(fit, uncertainty=replace(fit.uncertainty, df=FixedDf(df))) for fit in fits)


def test_it_matches_mitml(fits, r):
    large, small = with_df(fits, np.inf), with_df(fits, 25)
    assert_allclose(large.tidy()[["estimate", "se", "df"]].assign(fmi=large.fmi), r["combined"], rtol=1e-5)
    assert_allclose(small.df, r["combined_small"], rtol=1e-5)
    assert_allclose([*large.varcomp["estimate"], *large.icc], r["combined_variances"], rtol=1e-5)
    for fit, name in ((large, "d1"), (small, "d1_small")):
        assert_allclose(fit.test("z, kind")[["statistic", "df_resid", "p_value"]], r[name], rtol=1e-4)


def test_the_result_is_a_fit_like_any_other(fits, pupils):
    fit = pickle.loads(pickle.dumps(nw.combine(fits)))
    assert type(fit) is type(fits[0]) and "FMI" in str(fit) and np.isnan([fit.llf, fit.aic]).all()
    assert (fit.df < np.mean([own.df for own in fits], axis=0)).all()
    assert_allclose(fit.contrast("z").iloc[0], fit.tidy().loc["z"])
    for part in (lambda f: f.resid, lambda f: f.predict(pupils), lambda f: f.random_effects["school"]):
        assert_allclose(part(fit), np.mean([part(own) for own in fits], axis=0))
    spread = np.var([own.sigma2 for own in fits], ddof=1)
    within = np.mean([own.varcomp["se"].iloc[-1] ** 2 for own in fits])
    assert fit.varcomp["se"].iloc[-1] ** 2 == pytest.approx(within + 1.2 * spread)
    for refused in (fit.simulate, lambda: nw.compare(fit, fit)):
        with pytest.raises(nw.DataError, match="combined"):
            refused()


def test_unlike_fits_are_refused(fits, pupils):
    data = pupils.assign(pv=pupils["y"])
    for other, message in [
        (nw.lmm("pv ~ x + kind + (1 | school)", data), "different terms.*'z'"),
        (nw.lmm(FORMULA, data, reml=False), "their model"),
        (nw.lmm(FORMULA, data.iloc[1:], cov_type="model"), "number of rows"),
        (None, "two or more fits"),
    ]:
        with pytest.raises(nw.DataError, match=message):
            nw.combine([fits[0], other])
