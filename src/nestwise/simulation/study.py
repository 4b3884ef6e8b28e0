"""A simulation study as a value: conditions, a generator, methods and the truth."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import pandas as pd

from nestwise.errors import DataError, listing
from nestwise.estimators.estimate import Refits
from nestwise.numerics.arrays import Floats

Condition = Mapping[str, Any]

_RESERVED = {"method", "term", "measure", "value", "mcse", "n_used", "rep", "estimate", "se", "df", "status"}


@dataclass(frozen=True)
class Estimates:
    """What one method gave on a block of replications.

    Attributes
    ----------
    estimate, se : (replications, terms)
        NaN where a fit leaves a term undefined.
    status : (replications,)
        0 for a fit, 1 for a fit on the boundary, more for a failure.
    df
        The degrees of freedom of tests and intervals, in any shape that broadcasts to `estimate`.
    """

    terms: Sequence[str]
    estimate: Floats
    se: Floats
    status: np.ndarray
    df: float | Floats = np.inf

    @classmethod
    def of(cls, names: Sequence[str], found: Refits) -> "Estimates":
        """Take all parameters. The variances get no standard error: their intervals do not rest on one."""
        blank = np.full(found.varcomp.shape, np.nan)
        estimate = np.hstack([found.coef, found.varcomp])
        return cls(names, estimate, np.hstack([found.se, blank]), found.status, np.hstack([found.df, blank]))


@dataclass(frozen=True)
class Study:
    """What to simulate. Run it with `simulate`.

    Parameters
    ----------
    name : str
    grid : sequence of dict
        The conditions, each a dict of numbers and strings with the same keys: see `grid`.
    generate : ``generate(condition, rng)``
        Draws one sample, usually a DataFrame, from the NumPy generator `rng` alone.
    methods : dict of name to ``method(sample)``
        Each returns a fit with ``params`` and ``bse``, ours or statsmodels'. One that raises
        `DataError`, `FitError` or a numerical error counts as a failed fit.
    truth : dict, or ``truth(condition)`` that returns one
        The true value of each term to be judged: a coefficient, a row of ``variance_intervals`` such as
        ``"icc(school)"``, or a contrast such as ``"x[L2] - x[L1]"``.
    batched : bool
        For speed. ``generate(condition, rng, size)`` then returns a block of samples that can be
        sliced, and ``method(condition, samples)`` returns `Estimates`.
    block_size : int
        Replications on one random stream. It is part of the study: changing it changes the draws.
    in_order : bool
        Whether a batched `generate` draws its samples one after another, so that asking for fewer gives
        the first of more. A short block then costs only its own draws.
    to_frame : ``to_frame(condition, samples, index)``, optional
        Turns one sample of a batched block into a DataFrame, for `Simulation.replay`.

    Examples
    --------
    >>> import nestwise as nw, pandas as pd
    >>> study = nw.Study(
    ...     "mean",
    ...     grid=nw.grid(n=[10, 40]),
    ...     generate=lambda c, rng: pd.DataFrame({"y": rng.normal(2, 1, c["n"])}),
    ...     methods={"ols": lambda sample: nw.pooled("y ~ 1", sample)},
    ...     truth={"Intercept": 2},
    ... )
    >>> nw.simulate(study, reps=20, seed=1).replications().shape
    (40, 8)
    """

    name: str
    grid: Sequence[Condition]
    generate: Callable[..., Any]
    methods: Mapping[str, Callable[..., Any]]
    truth: Mapping[str, float] | Callable[[Condition], Mapping[str, float]]
    batched: bool = False
    block_size: int = 50
    in_order: bool = False
    to_frame: Callable[[Condition, Any, int], pd.DataFrame] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.grid, Sequence) or not all(isinstance(c, Mapping) for c in self.grid):
            raise DataError("grid must be a list of dicts, such as nw.grid(n=[10, 40]) makes.")
        if not isinstance(self.methods, Mapping) or not all(map(callable, self.methods.values())):
            raise DataError("methods must be a dict of functions by name, such as {'ols': fit_ols}.")
        if not self.grid or not self.methods or self.block_size < 1:
            raise DataError("A study needs at least one condition, one method and one replication a block.")
        if any(list(condition) != list(self.grid[0]) for condition in self.grid):
            raise DataError("Every condition of a study must have the same keys, in the same order.")
        if taken := _RESERVED.intersection(self.grid[0]):
            raise DataError(
                f"The results use the name {listing(sorted(taken))}. Rename that key of the grid."
            )
        if len({identity(condition) for condition in self.grid}) < len(self.grid):
            raise DataError("The grid holds a condition twice. Remove the repeated value.")

    @property
    def built_in(self) -> bool:
        """Whether nestwise wrote the generator and all methods, which then touch nothing outside them."""
        modules = map(_defining_module, [self.generate, *self.methods.values()])
        return all(module.startswith("nestwise.") for module in modules)

    def true_values(self, condition: Condition) -> Mapping[str, float]:
        """Return the true value of each term in one condition."""
        truth = self.truth(condition) if callable(self.truth) else self.truth
        if isinstance(truth, pd.Series):  # such as a fit's params
            truth = truth.to_dict()
        if not isinstance(truth, Mapping) or not truth:
            raise DataError(f"truth must give a value by term, such as {{'Intercept': 2}}, not {truth!r}.")
        return truth


def grid(**factors: Iterable[Any] | float) -> list[dict[str, Any]]:
    """Return every combination of the factors' values.

    Examples
    --------
    >>> grid(groups=[10, 20], size=[5])
    [{'groups': 10, 'size': 5}, {'groups': 20, 'size': 5}]
    """
    values = []
    for factor in factors.values():
        levels = factor if isinstance(factor, Iterable) and not isinstance(factor, str) else [factor]
        values.append([_scalar(level) for level in levels])
    return [dict(zip(factors, combination, strict=True)) for combination in itertools.product(*values)]


def identity(condition: Condition) -> str:
    """Digest a condition's values, whatever their order, and whether 5 is written as 5 or 5.0."""
    values = {key: _scalar(value) for key, value in condition.items()}
    whole = {key: int(v) for key, v in values.items() if isinstance(v, float) and v.is_integer()}
    return hashlib.sha256(json.dumps(values | whole, sort_keys=True).encode()).hexdigest()[:24]


def stream(seed: int, condition: Condition, block: int) -> np.random.Generator:
    """Return the random stream of one block, which depends on nothing else."""
    spawn_key = (int(identity(condition), 16), block)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))


def _defining_module(function: Callable[..., Any]) -> str:
    if isinstance(function, partial):
        return _defining_module(function.func)
    if isinstance(function, FunctionType):
        return function.__globals__.get("__name__", "")  # functools.wraps would overwrite its __module__
    owner = function.__self__ if isinstance(function, MethodType) else function
    return type(owner).__module__


def _scalar(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if value is not None and not isinstance(value, str | int | float):
        raise DataError(f"A condition's values must be numbers or strings, not {value!r}.")
    return value
