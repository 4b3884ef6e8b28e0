"""Every kind of fit against everything that follows a fit: a result, or our reason why there is none."""

import warnings

import numpy as np
import pytest
from analyses import ANALYSES, has_meaning, named, new_rows, result
from kinds import KINDS, plain_case
from numpy.testing import assert_allclose

import nestwise as nw


@pytest.mark.parametrize("analysis", ANALYSES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_cell_has_a_result_or_a_reason(kind, analysis):
    case = plain_case(kind)
    assert case.fit.params.notna().all()
    if has_meaning(case.kind, analysis):
        found = result(case, analysis)
        assert found.size
        if not analysis.startswith(("variance_intervals", "plot")):  # an end may be missing on the boundary
            assert not np.isnan(found).any()
    else:
        with pytest.raises(nw.DataError, match=r"\b(no|[Oo]nly|nothing)\b"):
            result(case, analysis)


@pytest.mark.parametrize("kind", KINDS)
def test_the_analyses_of_one_fit_agree_with_each_other(kind):
    case = plain_case(kind)
    fit, row = case.fit, case.fit.tidy().loc[named(case, "I(v ** 2)")]
    assert_allclose(fit.contrast(row.name).iloc[0], row)
    assert fit.test_terms().loc["I(v ** 2)", "p_value"] == pytest.approx(row["p_value"])
    assert_allclose(fit.parameters().loc[row.name, ["estimate", "se"]].astype(float), row[["estimate", "se"]])

    ends, slope = fit.margins(at={"v": [0.499, 0.501]}), fit.slopes("v", at={"v": 0.5}).iloc[0]
    assert slope["estimate"] == pytest.approx(ends["estimate"].diff().iloc[1] / 0.002, rel=1e-4)
    assert slope["statistic"] == pytest.approx(
        row["statistic"], rel=0.35
    )  # the same, but for the link's bend
    for data in (None, new_rows(case)):
        predicted = fit.predict_interval(data)
        assert_allclose(predicted["estimate"], fit.predict(data, effects="absorbed" in kind))
        assert predicted.eval("lower < estimate < upper").all()
    assert fit.r2.iloc[2:].sum() == pytest.approx(1) and 0 < fit.r2["marginal"] <= fit.r2["conditional"] < 1
    if case.kind.has("effects"):
        with warnings.catch_warnings(action="ignore", category=nw.NestwiseWarning):  # of missing ends
            found = fit.variance_intervals(method="wald")
        assert list(found.index[: len(fit.varcomp)]) == list(fit.varcomp.index)
        assert_allclose(found["estimate"].filter(like="icc("), fit.icc, atol=1e-12)
    if case.kind.has("clusters"):
        assert fit.influence()["rows"].sum() == fit.nobs
