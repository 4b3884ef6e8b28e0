"""Items, mediation and outcomes of groups, against lavaan at two levels and OpenMx at three."""

import re
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw

DATA = pd.read_csv(Path(__file__).parents[2] / "oracles" / "systems.csv")
ROW = DATA.index + 1
HOLES = DATA.assign(
    x1=DATA["x1"].mask(ROW % 5 == 0),
    x3=DATA["x3"].mask((DATA["y"] > 1) & (ROW % 2 == 0)),
    m=DATA["m"].mask(ROW % 7 == 0),
)
FX = {"items": {"fx": ["x1", "x2", "x3"]}}
BOTH = {"items": FX["items"] | {"fy": ["y1", "y2", "y3"]}}
MLR = {"cov_type": "robust"}

LAVAAN = {
    "items": ("y ~ fx", FX),
    "items_of_both": ("fy ~ fx", BOTH | MLR),
    "items_fiml": (["m ~ fx", "y ~ m + fx"], FX | {"missing": "fiml", "data": HOLES}),
    "one_one_one": (["m ~ x + w1 + w2", "y ~ m + x + w1 + w2"], MLR | {"split": ["x", "m"]}),
    "two_one_one": (["m ~ w2", "y ~ m + w2"], {}),
    "two_two_one": (["m2 ~ w2", "y ~ m2 + w2"], {}),
    "parallel": (["m ~ x", "x1 ~ x", "y ~ m + x1"], {}),
    "of_groups": ("t2 ~ x + m + w2", MLR),
    "of_groups_by_items": (["m ~ fx", "t2 ~ m + fx"], FX),
}
OPENMX = {
    "items": ("y ~ fx", FX),
    "mediation": (["m ~ x", "y ~ m + x"], {}),
    "items_and_mediation": (["m ~ fx", "fy ~ m + fx"], BOTH),
    "mediator_of_groups": (["m2 ~ x", "y ~ m2 + x"], {}),
    "of_groups": ("t2 ~ x", {}),
    "of_clusters": (["m ~ x", "t3 ~ m + x"], {}),
}


def in_their_names(fit):
    """Return our estimates and errors under lavaan's names, such as ``y~x@2``."""
    table, found = fit.parameters()[["estimate", "se"]], {}
    levels = {None: 1, "room": 2, "school": 3}
    for own, (_, row) in zip(fit.estimate.parameters, table.iterrows(), strict=True):
        names = [
            each[0].name if each and each[0].name != "Residual" else fit.constructs[-1]
            for each in own.variables
        ]
        part = max((variable.part for each in own.variables for variable in each), default=0)
        if own.role == "loading":
            found[f"{names[1]}=~{names[0]}@1"] = row
        elif own.role in ("coefficient", "path") and own.variables[-1]:
            outcome = names[0] if own.role == "path" else own.outcome or fit.constructs[-1]
            found[f"{outcome}~{names[-1]}@{part or names[-1][-1]}"] = row
        elif "variance" in own.role:
            names = names or [fit.constructs[-1]]
            level = part or levels[own.level] + (own.level is None) * fit.system.structure.levels[-1]
            found[f"{names[0]}~~{names[-1]}@{level}"] = found[f"{names[-1]}~~{names[0]}@{level}"] = row
    if len(fit.system.structure.equations) > 1:
        start = "x" if "x" in fit.split else "w"
        for name, row in fit.indirect()[["estimate", "se"]].iterrows():
            if not name.startswith(start):
                continue
            kind = "total" if "total" in name else "indirect" if name.count("->") > 1 else "direct"
            found[kind + re.search(r"\[L(\d)", name)[1]] = row
    return pd.DataFrame(found).T


@pytest.mark.parametrize(
    ("software", "name"), [*(("lavaan", name) for name in LAVAAN), *(("openmx", name) for name in OPENMX)]
)
def test_every_parameter_and_its_error_match(oracle, software, name):
    formula, options = (LAVAAN if software == "lavaan" else OPENMX)[name]
    groups = "room" if software == "lavaan" else ["school", "room"]
    fit = nw.contextual(
        formula, groups=groups, covariate="latent", **{"data": DATA, "cov_type": "model"} | options
    )
    theirs, ours = oracle(f"systems_{software}")[name], in_their_names(fit)
    names = [
        name for name in theirs["estimate"] if not re.search("=~.*@2", name)
    ]  # which equal those at level 1
    # The others stop their optimisers sooner, and differentiate numerically.
    assert fit.llf == pytest.approx(theirs["llf"], abs=1e-4) and fit.llf > theirs["llf"] - 1e-6
    estimates, errors = (pd.Series(theirs[key])[names] for key in ("estimate", "se"))
    assert_allclose((ours["estimate"][names] - estimates) / errors, 0, atol=0.01)
    assert_allclose(ours["se"][names], errors, rtol=0.005)
    means = len(fit.system.structure.owners)
    assert len(fit.estimate.values) == means + sum("@" in name for name in names)
