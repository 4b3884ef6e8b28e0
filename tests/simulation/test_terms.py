"""What a study's truth can name."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.errors.BoundaryWarning")
GROUPS, SIZE = 12, 6
ONE_WAY = {"lmm": partial(nw.lmm, "y ~ 1 + (1 | g)")}


def draw(condition, rng):
    g = np.repeat(np.arange(GROUPS), SIZE)
    x, y = condition["sd"] * rng.normal(size=(2, GROUPS))[:, g] + rng.normal(size=(2, len(g)))
    return pd.DataFrame({"g": g, "top": g // 2, "x": x, "y": y})


def run(methods, truth, reps=3, sd=1, generate=draw, **options):
    return nw.simulate(nw.Study("s", nw.grid(sd=[sd]), generate, methods, truth, **options), reps)


def test_a_contrast_is_that_of_the_fit_and_is_missing_where_a_method_lacks_it():
    manifest = partial(nw.contextual, "y ~ x", groups="g", covariate="manifest")
    result = run({"manifest": manifest, "pooled": partial(nw.pooled, "y ~ x")}, {"x[L2] - x[L1]": 0})
    fits, columns = result.replications().set_index(["method", "rep"]), ["estimate", "se", "df"]
    expected = manifest(result.replay(2)).contrast("x[L2] - x[L1]")
    assert_allclose(fits.loc[[("manifest", 2)], columns], expected[columns], rtol=1e-9)
    assert fits.loc["pooled", "estimate"].isna().all()


def test_an_icc_and_its_standard_error_are_those_of_the_analysis_of_variance():
    result = run(ONE_WAY, {"icc(g)": 0.5})
    by_group = result.replay(0).groupby("g")["y"]
    between, within = SIZE * by_group.mean().var(), by_group.var().mean()
    icc = (between - within) / (between + (SIZE - 1) * within)
    # The delta method on the log ratio of the mean squares, each of whose logs has the variance 2 / df.
    se = (1 - icc) * (1 + (SIZE - 1) * icc) / SIZE * np.sqrt(2 / (GROUPS - 1) + 2 / (GROUPS * (SIZE - 1)))
    found = result.replications().loc[0, ["estimate", "se", "df"]].to_list()
    assert_allclose(found, [icc, se, GROUPS - 1], rtol=1e-4)  # the information is a finite difference


def test_an_icc_of_zero_has_no_standard_error():
    fits = run(ONE_WAY, {"icc(g)": 0}, reps=10, sd=0).replications()
    on_boundary = fits["status"] == "boundary"
    assert on_boundary.any() and not on_boundary.all() and fits["se"].isna().equals(on_boundary.rename("se"))


def test_both_iccs_of_three_levels():
    method = partial(nw.lmm, "y ~ 1 + (1 | top) + (1 | g)")
    result = run({"lmm": method}, {"icc(g)": 0.5, "icc_cumulative(g)": 0.5})
    fits = [method(result.replay(rep)) for rep in range(3)]
    expected = [fit.icc["g"] for fit in fits] + [fit.icc_cumulative["g"] for fit in fits]
    assert_allclose(result.replications()["estimate"], expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("term", "said"),
    [("icc(h)", r"mean 'icc\(g\)'"), ("x - intercept", "They give 'Intercept', 'x'"), ("x, Intercept", "")],
)
def test_a_mistyped_term_fails_within_ten_samples(term, said):
    samples = []

    def method(sample):
        samples.append(sample)
        return nw.lmm("y ~ x + (1 | g)", sample)

    with pytest.raises(nw.DataError, match=f"No method estimates.*{said}"):
        run({"lmm": method}, {"x": 0, term: 0}, reps=1000)
    assert len(samples) == 10


def test_a_category_that_some_samples_lack_is_no_mistyped_term():
    def with_rare_category(condition, rng):
        sample = draw(condition, rng).assign(kind=np.resize(["a", "b"], GROUPS * SIZE))
        sample.loc[:3, "kind"] = rng.choice(["a", "rare"])
        return sample

    methods = {"ols": partial(nw.pooled, "y ~ kind")}
    result = run(methods, {"kind[T.rare]": 0}, 81, generate=with_rare_category, block_size=10)
    lacking = result.replications()["estimate"].isna()
    assert lacking[::10].any() and not lacking.all()  # some blocks begin with such a sample
