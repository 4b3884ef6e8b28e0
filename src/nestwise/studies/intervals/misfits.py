"""Data with something that the formula leaves out, and the price of allowing for it where there is none."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import special

from nestwise.models.glmm import glmm
from nestwise.models.lmm import lmm
from nestwise.numerics.arrays import Floats
from nestwise.studies.intervals import designs
from nestwise.studies.intervals.contest import Call, Contest, Draw
from nestwise.studies.intervals.designs import HardDesign

SLOPE_SD, LOGISTIC_SLOPE_SD = 0.25, 0.8
AUTOCORRELATION = 0.6
TREATED_SPREAD = 2.5  # the treated clusters' standard deviation over the others'
ROOMS = 3  # in a cluster


@dataclass(frozen=True, kw_only=True)
class Described(HardDesign):
    """A design whose name says what its data have."""

    words: str

    @property
    def name(self) -> str:
        return self.words

    @property
    def is_easy(self) -> bool:
        return False


def _design(words: str, clusters: int, size: int, treated: int | None = None) -> list[HardDesign]:
    return [Described(clusters, clusters // 2 if treated is None else treated, size=size, words=words)]


@cache  # every draw reads them
def _rows(design: HardDesign) -> pd.DataFrame:
    """Return the same rows for every sample.

    ``x`` is standard normal. ``wave`` counts a cluster's rows, and names the ``item`` of each too. Every
    cluster has each ``condition`` on half of the items. Its rows lie in `ROOMS` rooms, whose numbers start
    afresh in each cluster, and which differ in ``w``.
    """
    rng, wave = np.random.default_rng(design.clusters), np.tile(np.arange(design.size), design.clusters)
    room = wave % ROOMS
    rows = design.rows().assign(
        x=rng.normal(size=len(wave)),
        wave=wave,
        item=wave,
        condition=(design.codes + wave) % 2 - 0.5,
        room=room,
        w=rng.normal(size=(design.clusters, ROOMS))[design.codes, room],
    )
    rows.attrs["real"] = ["room"]  # as if the reused numbers had slipped past the check of labels
    return rows


def _slopes(design: HardDesign, rng: np.random.Generator, size: int, sd: float) -> Floats:
    """Draw what a slope of x, with a mean of zero, adds to each row."""
    return rng.normal(0, sd, (size, design.clusters))[:, design.codes] * _rows(design)["x"].to_numpy()


def varying_slope(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw an outcome on which x has a slope of its own in each cluster."""
    return designs.normal(design, rng, size) + _slopes(design, rng, size, SLOPE_SD)


def logistic_slope(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw the same for a binary outcome."""
    odds = design.effects(rng, size, np.pi**2 / 3) + _slopes(design, rng, size, LOGISTIC_SLOPE_SD)
    return rng.binomial(1, special.expit(odds)).astype(float)


def autocorrelated(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw residuals that follow an AR(1) process over each cluster's waves."""
    waves = np.arange(design.size)
    root = np.linalg.cholesky(AUTOCORRELATION ** np.abs(waves - waves[:, None]))
    residuals = rng.standard_normal((size, design.clusters, design.size)) @ root.T
    return design.effects(rng, size, 1.0) + residuals.reshape(size, -1)


def treated_differ(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw an outcome whose treated clusters differ more than the others."""
    effects = design.effects(rng, size, 1.0) * np.where(design.rows()["treated"], TREATED_SPREAD, 1.0)
    return effects + rng.standard_normal(effects.shape)


def skewed(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw cluster effects and residuals from an exponential distribution, less its mean."""
    effects = np.sqrt(design.icc / (1 - design.icc)) * (rng.exponential(size=(size, design.clusters)) - 1)
    return effects[:, design.codes] + rng.exponential(size=(size, len(design.codes))) - 1


def with_items(design: HardDesign, rng: np.random.Generator, size: int, sd: float = 0.0) -> Floats:
    """Draw persons by items. The condition's effect varies over both, with the standard deviation `sd`."""
    rows = _rows(design)
    items, slopes = rng.standard_normal((2, size, design.size))[..., rows["item"]]
    slopes += rng.standard_normal((size, design.clusters))[:, design.codes]
    return designs.normal(design, rng, size) + 0.5 * items + sd * slopes * rows["condition"].to_numpy()


def with_rooms(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw an outcome on which each room of each cluster has an effect of its own."""
    rooms = rng.normal(0, 0.5, (size, design.clusters, ROOMS))
    return designs.normal(design, rng, size) + rooms[:, design.codes, _rows(design)["room"]]


def _contest(
    name: str, call: Call, judged: str, draw: Draw, on: list[HardDesign], in_batches: bool
) -> Contest:
    """Set a default against the model's own standard errors. The terms that are `judged` have no effect."""
    usual, truth = (
        "the model's own standard errors, as in lme4 and lmerTest",
        dict.fromkeys(judged.split(), 0.0),
    )
    return Contest(name, call, usual, "model", draw, _rows, truth, in_batches=in_batches, designs=on)


def _lmm(terms: str, judged: str, draw: Draw, on: list[HardDesign]) -> Contest:
    return _contest("lmm", partial(lmm, f"y ~ {terms} + (1 | g)"), judged, draw, on, in_batches=True)


def _logistic(judged: str, draw: Draw, on: list[HardDesign]) -> Contest:
    return _contest("glmm", partial(glmm, "y ~ x + treated + (1 | g)"), judged, draw, on, in_batches=True)


def _crossed(terms: str, judged: str, draw: Draw, on: list[HardDesign]) -> Contest:
    return _contest(
        "lmm, crossed", partial(lmm, f"y ~ (1 | g) + {terms}"), judged, draw, on, in_batches=False
    )


_ITEMS = "(1 | item) + condition + treated"

MISFITS = [
    _lmm("x", "x", varying_slope, _design("A slope that varies, 40 groups of 25", 40, 25)),
    _lmm("x", "x", varying_slope, _design("A slope that varies, 10 groups of 40", 10, 40)),
    _lmm(
        "x * treated",
        "x:treated",
        varying_slope,
        _design("A cross-level interaction without its random slope, 25 groups of 200", 25, 200),
    ),
    _lmm("wave", "wave", autocorrelated, _design("Residuals correlated over time, 60 persons by 10", 60, 10)),
    _lmm(
        "treated",
        "treated",
        treated_differ,
        _design("8 treated clusters that differ more than 22", 30, 20, 8),
    ),
    _lmm("treated", "Intercept treated", skewed, _design("Skewed effects, 30 groups of 12", 30, 12)),
    _logistic("x", logistic_slope, _design("Logistic slopes that vary, 80 groups", 80, 25)),
    _crossed(
        _ITEMS,
        "condition",
        partial(with_items, sd=0.4),
        _design("An effect that varies over 30 persons and 20 items", 30, 20),
    ),
    _crossed(
        "(1 | room) + w",
        "w",
        with_rooms,
        _design("Room numbers that start afresh in 20 schools", 20, 30),
    ),
]

RIGHT_MODELS = [
    _lmm("x + treated", "x treated", designs.normal, _design("40 groups of 25", 40, 25)),
    _logistic("x treated", designs.binary, _design("40 groups of 25", 40, 25)),
    _crossed(_ITEMS, "condition treated", with_items, _design("40 by 40", 40, 40)),
    _lmm("x + treated", "x treated", designs.normal, _design("10 groups of 40", 10, 40)),
]
