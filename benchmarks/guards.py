"""How often the checks of a fit stop synthetic data: ``python -m benchmarks.guards``.

It prints the rates that the reference quotes, each with its Monte Carlo error.
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from nestwise.design.codes import check_codes
from nestwise.design.crossing import refuse_reused_labels
from nestwise.design.formula import parse
from nestwise.design.random_terms import mixed_design
from nestwise.errors import DataError
from nestwise.numerics.shares import share_mcse

DATA_SETS = 2_000  # for each crossed design
COLUMNS = 500  # of each kind and size
SIZES = (30, 100, 1_000, 5_000)

# Groups of a, groups of b, and rows in a cell. A fraction is the mean of cells that are filled at random.
GRIDS = [(30, 8, 3), (100, 20, 2), (20, 10, 10), (40, 15, 1.5)]
SMALL_GRIDS = [(8, 12, 4), (6, 4, 4)]
Draw = Callable[[np.random.Generator, int], np.ndarray]


def stops(check: Callable, *arguments: object) -> bool:
    try:
        check(*arguments)
    except DataError:
        return True
    return False


def rate(stopped: list[bool]) -> str:
    share = np.mean(stopped)
    return f"{100 * share:.2f}% ({100 * share_mcse(share, len(stopped)):.2f})"


def outcome(rng: np.random.Generator, kind: str, eta: np.ndarray) -> np.ndarray:
    """Draw an outcome, on the scale on which `lmm` or `glmm` hands it to the check."""
    if kind == "normal":
        return eta + rng.normal(size=len(eta))
    family, mean = kind.split()
    if family == "count":
        return np.log(rng.poisson(float(mean) * np.exp(eta)) + 0.5)
    return (rng.random(len(eta)) < expit(logit(float(mean)) + eta)).astype(float)


def crossed(
    grid: tuple, kind: str, sd_a: float, sd_b: float, sd_cell: float, sets: int = DATA_SETS
) -> list[bool]:
    """Check `sets` outcomes on one `grid`, by the model ``y ~ x + (1 | a) + (1 | b)``."""
    rng = np.random.default_rng(22)
    n_a, n_b, size = grid
    n_cells = n_a * n_b
    cell = np.repeat(np.arange(n_cells), size if isinstance(size, int) else rng.poisson(size, n_cells))
    x, y = rng.normal(size=(2, len(cell)))
    data = pd.DataFrame({"a": cell // n_b, "b": cell % n_b, "x": x, "y": y})
    design, random = mixed_design(parse("y ~ x + (1 | a) + (1 | b)"), data)
    stopped = []
    for _ in range(sets):
        effects = (
            rng.normal(0, sd_a, (n_a, 1)) + rng.normal(0, sd_b, n_b) + rng.normal(0, sd_cell, (n_a, n_b))
        )
        y = outcome(rng, kind, 0.3 * x + effects.ravel()[cell])
        stopped.append(stops(refuse_reused_labels, design, random, y[design.rows]))
    return stopped


def labels() -> None:
    print("Correct crossed models: the SD of a is 0.7, and that of b is 0.2 or 0.7")
    for kind in ("binary 0.01", "binary 0.03", "count 0.05", "normal"):
        for grid in GRIDS:
            print(kind, grid, *(rate(crossed(grid, kind, 0.7, sd_b, 0)) for sd_b in (0.2, 0.7)), sep="\t")
    print("Reused labels: the SD of the outer groups is 0.7, and that of the inner ones 0.5 or 1")
    for kind in ("normal", "binary 0.3"):
        for grid in GRIDS + SMALL_GRIDS:
            print(kind, grid, *(rate(crossed(grid, kind, 0.7, 0, sd, 500)) for sd in (0.5, 1)), sep="\t")


def ages(rng: np.random.Generator, n: int) -> np.ndarray:
    return (18 + 68 * rng.beta(1.3, 1.8, n)).astype(int)


def coded(draw: Draw, code: int, share: float) -> Draw:
    return lambda rng, n: np.where(rng.permutation(n) < np.ceil(share * n), code, draw(rng, n))


REAL: dict[str, Draw] = {
    "Poisson, mean 1": lambda rng, n: rng.poisson(1, n),
    "Poisson, mean 3": lambda rng, n: rng.poisson(3, n),
    "negative binomial, mean 0.5": lambda rng, n: rng.negative_binomial(0.3, 0.375, n),
    "negative binomial, mean 10": lambda rng, n: rng.negative_binomial(0.5, 1 / 21, n),
    "zero-inflated Poisson": lambda rng, n: rng.poisson(2.5, n) * (rng.random(n) < 0.3),
    "Poisson-lognormal": lambda rng, n: rng.poisson(rng.lognormal(-1, 1, n)),
    "count, top-coded at 9": lambda rng, n: np.minimum(rng.negative_binomial(0.4, 0.15, n), 9),
    "Zipf, top-coded at 9": lambda rng, n: np.minimum(rng.zipf(2, n), 9),
    "count, top-coded at 99": lambda rng, n: np.minimum(rng.lognormal(2, 1.5, n).round(), 99),
    "Pareto, top-coded at 99": lambda rng, n: np.minimum(3 * rng.pareto(1, n), 99),
    "income, top-coded at 99999": lambda rng, n: np.minimum(rng.lognormal(10.3, 0.8, n).round(), 99999),
    "age, top-coded at 99": lambda rng, n: np.clip(rng.normal(55, 18, n).round(), 18, 99),
    "test score": lambda rng, n: rng.normal(55, 10, n).round(),
    "skewed scale from 1 to 9": lambda rng, n: 1 + rng.binomial(8, rng.beta(1, 3, n)),
    "rounded change score": lambda rng, n: (2 * rng.standard_t(4, n)).round(),
}
CODED: dict[str, Draw] = {
    "9 in 5% of a scale from 1 to 5": coded(lambda rng, n: rng.integers(1, 6, n), 9, 0.05),
    "8 in 5% of a scale from 1 to 5": coded(lambda rng, n: rng.integers(1, 6, n), 8, 0.05),
    "9 in 5% of a scale from 1 to 7": coded(lambda rng, n: rng.integers(1, 8, n), 9, 0.05),
    "9 in 5% of a bell-shaped scale from 1 to 5": coded(lambda rng, n: 1 + rng.binomial(4, 0.5, n), 9, 0.05),
    "99 in 8% of ages from 18 to 85": coded(ages, 99, 0.08),
    "99 in 1% of ages from 18 to 85": coded(ages, 99, 0.01),
}


def column_stops(draw: Draw, n: int, columns: int = COLUMNS) -> list[bool]:
    """Check that many columns of `n` rows, as the predictor of a model with groups of ten."""
    rng, rows, formula = np.random.default_rng(22), np.arange(n), parse("y ~ x + (1 | g)")
    groups = pd.Series(rows // 10 + 1000, name="g")
    tables = ({"x": pd.Series(draw(rng, n), name="x"), "g": groups} for _ in range(columns))
    return [stops(check_codes, table, rows, formula, ["g"]) for table in tables]


def codes() -> None:
    for title, kinds in (("Real values", REAL), ("Missing codes", CODED)):
        print(title, *(f"{n} rows" for n in SIZES), sep="\t")
        everything = []
        for kind, draw in kinds.items():
            stopped = [column_stops(draw, n) for n in SIZES]
            everything += np.concatenate(stopped).tolist()
            print(kind, *map(rate, stopped), sep="\t")
        print(f"All {len(everything):,} columns", rate(everything), sep="\t")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["codes", "labels"]:
        {"codes": codes, "labels": labels}[name]()
