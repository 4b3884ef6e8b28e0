"""Partly sampled groups: against every member written out, at both edges, and on whole populations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.estimators.latent.balanced_sampled import sampled_slopes, strata
from nestwise.simulation.key import study_key
from nestwise.simulation.populations.three_level import _replay
from nestwise.studies.contextual import sampling

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.errors.BoundaryWarning")
GROUPS = ["school", "room"]
DATA = pd.read_csv(Path(__file__).parents[2] / "oracles" / "contextual.csv")
DATA["n"] = DATA.groupby("room")["x"].transform("size")
DATA["k"] = DATA.groupby("school")["room"].transform("nunique")
# Each school's rooms have a whole mean size, so that the reference can write out those not sampled.
rank = DATA.groupby("school")["room"].rank("dense")
DATA["N"], DATA["K"] = 16 + 2 * rank - DATA["k"] + 1, DATA["k"] + DATA["school"] % 3
CASES = {
    "three levels": ("y ~ x + v + w1 + w2 + w3", GROUPS, ["x", "v"]),
    "two levels": ("y ~ x + v + w1 + w2", ["room"], ["x", "v"]),
}
AT_EDGES = CASES | {"measured on groups": ("y ~ x + w2 + w3", GROUPS, ["x", "w2"])}


def fit(case, members=None, groups=None, covariate="latent", **options):
    formula, levels, split = AT_EDGES[case]
    sizes = {"room": members, "school": groups if len(levels) > 1 else None}
    sizes = {level: size for level, size in sizes.items() if size}
    return nw.contextual(
        formula, DATA, levels, covariate=covariate, split=split, population_sizes=sizes, **options
    )


@pytest.mark.parametrize("case", CASES)
def test_the_likelihood_and_scores_are_those_of_every_member_written_out(case, dense, assert_dense):
    found = fit(case, "N", "K", cov_type="model")
    assert found.llf == pytest.approx(dense(found, found.estimate.values).sum(), abs=1e-7)
    assert_dense(found, 6)


@pytest.mark.parametrize("case", AT_EDGES)
def test_with_everyone_sampled_it_is_the_manifest_model(case):
    ours, manifest = fit(case, "n", "k"), fit(case, covariate="manifest")
    assert_allclose(ours.params[1:], manifest.params[1:], atol=1e-6)
    assert_allclose(ours.bse[1:], manifest.bse[1:], rtol=2e-3)  # both end their refits early
    assert_allclose(ours.resid, manifest.resid, atol=1e-6)


@pytest.mark.parametrize("cov_type", ["model", "robust", "jackknife"])
@pytest.mark.parametrize("case", AT_EDGES)
def test_without_limits_it_is_the_latent_model(case, cov_type):
    ours, latent = fit(case, 1e10, 1e10, cov_type=cov_type), fit(case, cov_type=cov_type)
    assert_allclose(ours.estimate.values, latent.estimate.values, atol=1e-6)
    assert_allclose([ours.llf, *ours.resid], [latent.llf, *latent.resid], atol=1e-6)
    assert_allclose(ours.bse, latent.bse, rtol=1e-2)  # the latent jackknife ends early on w2[L3]'s ridge


def test_a_level_that_is_left_out_has_no_limit():
    for one, both in (((24, None), (24, 1e10)), ((None, "K"), (1e10, "K"))):
        assert_allclose(*(fit("three levels", *s, cov_type="model").params for s in (one, both)), atol=1e-6)


def test_it_recovers_a_whole_population_that_the_other_two_miss():
    rng, slopes = np.random.default_rng(1), np.array([0.2, 1.0, -0.5])
    school = np.repeat(np.arange(1500), rng.integers(3, 7, 1500))
    room = np.repeat(np.arange(len(school)), rng.integers(4, 12, len(school)))
    data = pd.DataFrame({"school": school[room], "room": room})
    x, noise = sum(rng.normal(0, sd, (2, c[-1] + 1))[:, c] for sd, c in ((0.3, school[room]), (0.3, room)))
    data["x"] = x + rng.normal(size=len(room))
    rooms, schools = (data.groupby(level)["x"].transform("mean") for level in ("room", "school"))
    parts = np.column_stack([data["x"] - rooms, rooms - schools, schools])
    data["y"] = parts @ slopes + 0.5 * (noise + rng.normal(size=len(room)))
    data["N"] = data.groupby("room")["x"].transform("size")
    data["K"] = data.groupby("school")["room"].transform("nunique")
    data = data[(rng.random(len(school)) < 0.6)[room] & (rng.random(len(room)) < 0.6)]

    def errors(**options):
        found = nw.contextual("y ~ x", data, GROUPS, cov_type="robust", **options)
        return ((found.params[1:] - slopes) / found.bse[1:]).abs()

    assert errors(covariate="latent", population_sizes={"room": "N", "school": "K"}).max() < 3
    assert min(errors(covariate=kind)[1:].min() for kind in ("manifest", "latent")) > 3


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.25, 1.0)])
def test_the_studys_closed_form_and_boundary_search_are_the_public_fit(shares):
    design = sampling.SamplingDesign([12], 3, [3], set(shares), ["86/7/7"]).study()
    condition = next(c for c in design.grid if (c["members"], c["groups"]) == shares)
    samples = design.generate(condition, np.random.default_rng(2), 12)
    slopes, codes = sampled_slopes(samples, 3, 3, shares)
    assert set(codes) == {0, 1}
    for i in range(len(samples)):
        sizes = {"group": 3 / shares[0], "cluster": 3 / shares[1]}
        options = {"covariate": "latent", "population_sizes": sizes, "cov_type": "model"}
        found = nw.contextual("y ~ x", _replay(condition, samples, i), ["cluster", "group"], **options)
        assert_allclose(found.params[1:], slopes[i], atol=1e-4)
        assert found.singular == codes[i]


def test_the_studys_strata_are_those_of_whole_populations():
    rng, slopes = np.random.default_rng(3), np.array([0.2, 1.0, -0.5])
    x = sum(rng.normal(size=shape) for shape in ((40_000, 4, 6), (40_000, 4, 1), (40_000, 1, 1)))
    rooms, schools = x.mean(axis=2, keepdims=True), x.mean(axis=(1, 2), keepdims=True)
    z = np.array([x, slopes[0] * (x - rooms) + slopes[1] * (rooms - schools) + slopes[2] * schools])
    top = z[:, :, :2, :2].mean(axis=(2, 3))  # of two groups in four, and two members in six
    expected = strata(slopes, np.array([1.0, 2.0, 4.0]), np.zeros(3), (1 / 3, 1 / 2))[:, 2]
    assert_allclose(4 * np.cov(top)[np.triu_indices(2)], expected, atol=0.15)  # three Monte Carlo errors


def test_a_slope_without_variance_is_undefined_only_where_the_groups_have_no_limit():
    flat = DATA.assign(x=DATA["x"] - 0.9 * DATA.groupby("school")["x"].transform("mean"))
    for sizes, defined in (({"room": "N"}, False), ({"room": "N", "school": "K"}, True)):
        found = nw.contextual("y ~ x", flat, GROUPS, covariate="latent", population_sizes=sizes)
        assert found.singular and np.isfinite(found.bse["x[L3]"]) == defined


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"population_sizes": {"room": 5}}, "cannot be below the number sampled.*room'"),
        ({"population_sizes": {"school": 3}}, "groups of '.*room' in the data"),
        ({"population_sizes": {"school": "N"}}, "varies inside"),
        ({"population_sizes": {"rooms": "N"}}, "names the level 'rooms'"),
        ({"population_sizes": {"room": np.nan}}, "must be finite"),
        ({"population_sizes": "N"}, "for each level by name"),
        ({"covariate": "manifest"}, "needs covariate='latent'"),
        ({"weights": "N"}, "no sampling weights"),
        ({"split": []}, "no term is split"),
    ],
)
def test_wrong_sizes_are_refused_with_their_cause(options, message):
    with pytest.raises(nw.DataError, match=message):
        nw.contextual(
            "y ~ x", DATA, GROUPS, **{"covariate": "latent", "population_sizes": {"room": "N"}} | options
        )


def test_the_check_draws_from_the_fit_and_has_both_rivals():
    found = nw.contextual("y ~ x", DATA, "room", covariate="latent", population_sizes={"room": "N"})
    table = nw.check(found, reps=4, workers=1, progress=False).table
    assert list(table.loc["x[L2]"].index) == ["partly sampled", "manifest", "latent"]


def test_the_turning_points_follow_the_known_limits():
    design = sampling.SamplingDesign([2000], 4, [4], [0.1, 0.5, 1.0], ["60/20/20"], [0.0, 1.0, 2.0])
    summary = nw.simulate(design.study(), 5, 1, workers=1, store=False, progress=False).summary()
    turns = sampling.turning_points(sampling.same_share(summary))
    assert turns.loc["x[L2]", "Less bias from"].item() == 0.5  # -21% against +38%; at 0.1, -39% against +8%
    with pytest.raises(nw.DataError, match="add up to 100"):
        sampling.SamplingDesign(variances=["60/20"]).study()


def test_the_chapter_and_the_explorer_share_their_stored_study():
    design = sampling.SamplingDesign()
    as_lists = sampling.SamplingDesign(variances=list(design.variances), slopes=list(design.slopes))
    assert study_key(design.study(), 1) == study_key(as_lists.study(), 1)
