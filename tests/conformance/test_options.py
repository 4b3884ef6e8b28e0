"""The reference's table of options says what each model accepts."""

import re
from pathlib import Path

import pytest
from kinds import DATA

import nestwise as nw

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.NestwiseWarning")
PAGE = Path(__file__).parents[2] / "book" / "reference" / "options.md"
MODELS = ["lmm", "glmm", "pooled", "manifest", "latent"]
SIZES = {"population_sizes": {"school": 60}}

# Each row's fixed terms, random terms and options.
ROWS = {
    "Sampling weights": ("x", "", {"weights": "weight"}),
    "survey": ("x", "", {"survey": nw.Survey(strata="stratum", psu="school")}),
    "correlation and variance": ("x", "", {"correlation": "ar1(visit | room)", "variance": "~ v"}),
    "reml=True": ("x", "", {"reml": True}),
    "Three levels": ("x", "(1 | school/room)", {}),
    "Interactions with a group-level moderator": ("x * z", "", {}),
    "Interactions of two individual-level predictors": ("x * v", "", {}),
    "Random slopes at the top level": ("x", "(1 + x | school)", {}),
    "Random slopes at the middle one of three levels": ("x", "(1 | school) + (1 + x | school:room)", {}),
    'missing="fiml"': ("x", "", {"missing": "fiml"}),
    "population_sizes": ("x", "", SIZES),
    "population_sizes with sampling weights": ("x", "", SIZES | {"weights": "weight"}),
}
for name in ("model", "robust", "jackknife", "cr2", "stata"):
    ROWS[f'cov_type="{name}"'] = ("x", "", {"cov_type": name})


def documented():
    lines = [line for line in PAGE.read_text(encoding="utf-8").splitlines() if line.startswith("| ")][1:]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return {re.sub(r"\]\(.*\)|[\[`]", "", label): cells for label, *cells in rows}


def fit(model, fixed, random, options):
    terms = f"{fixed} + {random}" if random else fixed
    if model == "pooled":
        clustered = options.get("cov_type") in ("jackknife", "cr2", "stata")
        return nw.pooled(f"y ~ {terms}", DATA, cluster="school" if clustered else None, **options)
    if model in ("manifest", "latent"):
        groups = ["school", "room"] if "room" in random else "school"
        return nw.contextual(f"y ~ {terms}", DATA, groups, covariate=model, **options)
    terms = f"{fixed} + {random or '(1 | school)'}"
    if model == "lmm":
        return nw.lmm(f"y ~ {terms}", DATA, **options)
    return nw.glmm(f"event ~ {terms}", DATA, **options)


def test_every_row_is_tried_and_every_refusal_has_a_reason():
    table = documented()
    assert list(table) == list(ROWS)
    for *answers, reason in table.values():
        assert set(answers) <= {"yes", "no"} and bool(reason) == ("no" in answers)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("row", ROWS)
def test_a_model_takes_the_options_that_the_table_gives_it(row, model):
    if documented()[row][MODELS.index(model)] == "yes":
        assert fit(model, *ROWS[row]).bse.notna().all()
    else:
        with pytest.raises((nw.DataError, TypeError), match="latent|cov_type|no random|weights|keyword"):
            fit(model, *ROWS[row])
