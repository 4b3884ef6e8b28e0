"""Contrasts and joint tests. The tolerance against lmerTest is that of its numerical derivatives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import nestwise as nw

F = ["statistic", "df_resid", "p_value"]


def test_contrasts_and_tests_match_lmertest(full, r):
    found = full.contrast("x + 0.5 * `x:z`")
    assert list(found) == list(full.tidy()) and list(found.index) == ["x + 0.5 * `x:z`"]
    assert_allclose(found[["estimate", "se", "df", "lower", "upper"]], r["contrast"], rtol=1e-4)
    assert_allclose(full.test("z = 0, `x:z` = 0")[F], r["joint"][0], rtol=1e-3)
    terms = full.test_terms()
    assert list(terms.index) == ["x", "z", "kind", "x:z"]
    assert_allclose(terms, r["terms"], rtol=1e-3)


def test_joint_tests_match_clubsandwich_and_least_squares(pupils, r):
    mixed = nw.lmm("y ~ x * z + kind + (1 + x | school)", pupils, cov_type="cr2")
    assert_allclose(mixed.test("z, kind")[F], r["aht_mixed"][0], rtol=1e-4)
    clustered = nw.pooled("y ~ x * z + kind", pupils, cluster="school")
    assert_allclose(clustered.test("z, kind")[F], r["aht_plain"][0], rtol=1e-7)
    assert_allclose(nw.pooled("y ~ x * z + kind", pupils).test("kind")[F], r["ols"][0], rtol=1e-7)


def test_the_jackknife_of_equal_clusters_is_hotellings_test():
    means = np.random.default_rng(2).normal(0.4, 1, (12, 3))
    data = (
        nw.datasets.load("hsb82").iloc[:36].assign(y=means.ravel(), k=list("abc") * 12, g=np.arange(36) // 3)
    )
    found = nw.pooled("y ~ 0 + k", data, cluster="g", cov_type="jackknife").test("k")
    squared = 12 * means.mean(axis=0) @ np.linalg.solve(np.cov(means.T), means.mean(axis=0))
    assert_allclose(found[F], [statistic := squared * 9 / (3 * 11), 9, stats.f.sf(statistic, 3, 9)])


def test_spellings_of_one_hypothesis_agree(full):
    want = full.test("kind")
    for text in ("`kind[T.b]` = 0, kind[T.c] == 0", ["kind[T.b]", "kind[T.c]", "kind[T.b] = kind[T.c]"]):
        assert_allclose(full.test(text), want)
    one = full.contrast("2*x:z - 1e-1 = z, x")
    assert one["estimate"].iloc[0] == pytest.approx(2 * full.params["x:z"] - 0.1 - full.params["z"])
    assert_allclose(one.loc["x"], full.tidy().loc["x"])
    assert full.test("x")["p_value"] == pytest.approx(full.pvalues["x"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("z:w = 0", "'z:w' is not a coefficient"),
        ("`kind[b]`", r"Did you mean 'kind\[T.b\]'"),
        ("x * z", "Cannot read 'x \\* z'"),
        ("x +", "Cannot read"),
        ("x - x", "does not depend"),
        ("x = 0, x = 1", "contradict"),
        ([0, 1], "as text"),
    ],
)
def test_a_slip_is_named(full, text, message):
    with pytest.raises(nw.DataError, match=message):
        full.test(text)
