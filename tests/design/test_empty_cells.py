"""An empty cell costs its own column, and whatever needs that cell. Other collinearity is an error."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import nestwise as nw
from nestwise.design.matrices import check_rank, model_matrix, recode

LME4 = 1e-4  # its optimiser stops at about five digits
ROUNDING = 1e-9


@pytest.fixture(scope="module")
def data(case):
    """No row has f = c with h = v."""
    rng, data = np.random.default_rng(0), case("empty_cell")
    return data.assign(x=rng.normal(size=len(data)), k=rng.choice(["p", "q", "r"], len(data)))


def assert_as_in_lme4(fit, expected):
    assert fit.llf == pytest.approx(expected["llf"], abs=LME4)
    assert_allclose(fit.params, expected["coef"], atol=LME4)


def test_the_linear_model_is_that_of_lme4(data, oracle):
    fit = nw.lmm("y ~ f * h + (1 | g)", data)
    assert fit.llf == pytest.approx(-408.472, abs=5e-4)
    assert_as_in_lme4(fit, oracle("empty_cells")["linear"])
    assert_allclose(fit.model_bse, oracle("empty_cells")["linear"]["se"], rtol=LME4)
    empty = fit.design.fixed.empty_cells
    assert (empty.cells, empty.left_out, empty.confounded) == (("f = c with h = v",), ("f[T.c]:h[T.v]",), ())


def test_an_empty_cell_in_the_base_category_changes_what_coefficients_mean(data, oracle):
    fit = nw.lmm("y ~ f * h + (1 | g)", data.assign(f=pd.Categorical(data["f"], ["c", "a", "b"])))
    assert_as_in_lme4(fit, oracle("empty_cells")["empty_base"])
    assert fit.design.fixed.empty_cells.confounded == ("h[T.v]", "f[T.a]:h[T.v]")
    assert "changes the meaning of 'h[T.v]', 'f[T.a]:h[T.v]'" in fit.design.notes()[0]


@pytest.mark.parametrize(
    "text",
    [
        "f * h",
        "h * f",
        "0 + f:h",
        "f:h",
        "f / h",
        "0 + k + f * h",
        "C(f, contr.treatment('c')) * C(h, contr.treatment('v'))",
        "C(f, contr.sum) * C(h, contr.sum)",
        "f * I(h == 'u')",
        "f * I(1 * (h == 'v') - 0.5)",
        "f * h * k",
        "(f + h + k)^2",
        "f:h + f:k",
        "x * f * h",
        "f * h * poly(x, 2)",
        "I(1e6 * x):f:h + f",
    ],
)
def test_exactly_the_rows_of_the_empty_cell_are_not_estimable(data, text):
    matrix = model_matrix(text, data)
    check_rank(matrix)
    assert len(matrix.names) == matrix.values.shape[1]
    assert len(matrix.empty_cells.cells) == 1
    assert_allclose(recode(text, matrix, data), matrix.values, rtol=ROUNDING, atol=ROUNDING)
    grid = pd.DataFrame(product("abc", "uv", "pqr", [-1.0, 0.3]), columns=["f", "h", "k", "x"])
    undefined = np.isnan(recode(text, matrix, grid))
    assert_array_equal(undefined.all(axis=1), (grid["f"] == "c") & (grid["h"] == "v"))
    assert_array_equal(undefined.all(axis=1), undefined.any(axis=1))


@pytest.mark.parametrize("text", ["f * h", "0 + h:f", "C(f, contr.sum) * C(h, contr.treatment('v'))"])
def test_the_fitted_values_are_the_means_of_the_cells(data, text):
    fit = nw.pooled(f"y ~ {text}", data)
    assert_allclose(fit.predict(data), data.groupby(["f", "h"])["y"].transform("mean"), rtol=ROUNDING)
    assert fit.predict(pd.DataFrame({"f": ["c", "c"], "h": ["u", "v"]})).isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("f * h + x + I(2 * x)", r"'I\(2 \* x\)' is determined by 'x'"),
        ("f * h + copy", r"'copy\[T.b\]' is determined by 'f\[T.b\]'"),
        ("f * copy", r"'copy\[T.b\]' is determined by 'f\[T.b\]'"),
        ("f * h + cell", "is determined by"),
        ("f * h + I((f == 'b') & (h == 'v'))", r"'f\[T.b\]:h\[T.v\]' is determined by"),
        ("f * h * flat", "is determined by"),
    ],
)
def test_other_collinearity_is_still_refused(data, text, message):
    flat = data["x"].mask((data["f"] == "b") & (data["h"] == "v"), 2.0)
    with pytest.raises(nw.DataError, match=message):
        nw.pooled(f"y ~ {text}", data.assign(copy=data["f"], cell=data["f"] + data["h"], flat=flat))


def test_a_cell_that_no_column_stands_for_costs_nothing(data):
    assert model_matrix("f + h + x:f", data).empty_cells is None
    assert model_matrix("a:b", data.assign(a=(data["f"] == "c") * 1, b=(data["h"] == "u") * 1)).notes() == ()


def units(data):
    return data.groupby(["g", "f", "h"], as_index=False)["y"].mean().assign(se=0.5)


@pytest.mark.filterwarnings("ignore::nestwise.errors.NestwiseWarning")
@pytest.mark.parametrize(
    "fit",
    [
        lambda d: nw.lmm("y ~ f * h + (1 | g)", d),
        lambda d: nw.lmm("y ~ f * h + (1 | g) + (1 | k)", d),
        lambda d: nw.glmm("y > 0 ~ f * h + (1 | g)", d, "binomial"),
        lambda d: nw.pooled("y ~ f * h", d, cluster="g"),
        lambda d: nw.pooled("y ~ f * h", d, absorb="g"),
        lambda d: nw.pooled("np.digitize(y, [0, 2]) ~ f * h", d, "ordinal"),
        lambda d: nw.contextual("y ~ x + f * h", d, "g", covariate="manifest"),
        lambda d: nw.contextual("y ~ x + f * h", d, "g", covariate="latent"),
        lambda d: nw.contextual("y ~ x * f * h", d, "g", covariate="manifest"),
        lambda d: nw.edv("y ~ f * h", units(d)),
        lambda d: nw.edv("y ~ f * h + (1 | g)", units(d)),
    ],
)
def test_every_model_goes_without_the_cell_and_says_so(data, fit):
    found = fit(data)
    assert "f[T.b]:h[T.v]" in found.params and not any("f[T.c]:h[T.v]" in name for name in found.params.index)
    assert any(note.startswith("No row has 'f = c with h = v'") for note in found.notes)
    new = pd.DataFrame({"f": ["c", "c"], "h": ["u", "v"], "x": 0.0, "g": 0, "k": "p"})
    assert found.predict(new).isna().tolist() == [False, True]


def test_an_interaction_with_an_empty_cell_is_still_split(data):
    fit = nw.contextual("y ~ x * f * h", data, "g", covariate="manifest")
    between = data.groupby("g")["x"].transform("mean")
    parts = data.assign(within=data["x"] - between, between=between)
    expected = nw.lmm("y ~ (within + between) * f * h + (1 | g)", parts, reml=False)
    assert fit.llf == pytest.approx(expected.llf, abs=1e-6)  # two searches for one maximum


def test_the_logistic_model_is_that_of_lme4(data, oracle):
    fit = nw.glmm("y > 0 ~ f * h + (1 | g)", data, "binomial", n_quad=25)
    assert_as_in_lme4(fit, oracle("empty_cells")["logistic"])


@pytest.mark.parametrize("model", ["ols", smf.ols])
def test_step_one_goes_without_a_cell_that_no_unit_has(data, model):
    first = nw.twostep("y ~ f * h", data.assign(half=data["g"] % 2), "half", model)
    assert first.problems.empty and first.notes[0].startswith("No row has 'f = c with h = v'")
    assert_allclose(
        first.params.loc[0], nw.pooled("y ~ f * h", data[data["g"] % 2 == 0]).params, rtol=ROUNDING
    )
