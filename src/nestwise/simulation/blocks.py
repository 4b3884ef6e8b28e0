"""The unit of work: one block of replications of one condition, drawn and fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nestwise.errors import DataError, FitError, UsageError, listing, suggestion
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats
from nestwise.numerics.uncompiled import compiled_only
from nestwise.simulation.study import Condition, Estimates, Study, stream

FIELDS = ("estimate", "se", "df", "status")


@dataclass(frozen=True)
class Block:
    """The first `count` replications of block `number` of a condition."""

    condition: Condition
    number: int
    count: int


@dataclass(frozen=True)
class Fits:
    """The fits of a run of replications.

    Attributes
    ----------
    pairs : tuple of (method, term)
    values : (pairs, fields, replications)
        The fields are `FIELDS`.
    """

    pairs: tuple[tuple[str, str], ...]
    values: Floats

    @classmethod
    def join(cls, parts: Sequence["Fits"]) -> "Fits":
        """Put runs of the same pairs one after another."""
        if len(parts) == 1:
            return parts[0]  # saves a copy
        return cls(parts[0].pairs, np.concatenate([part.values for part in parts], axis=2))

    def first(self, count: int) -> "Fits":
        """Keep the first `count` replications."""
        return Fits(self.pairs, self.values[:, :, :count])

    def starts_with(self, other: "Fits") -> bool:
        """Tell whether the first replications are those of `other`, but for rounding."""
        own = self.first(other.values.shape[2]).values
        return self.pairs == other.pairs and np.allclose(
            own, other.values, rtol=1e-11, atol=0, equal_nan=True
        )


@compiled_only()
def draw(study: Study, seed: int, block: Block) -> Any:
    """Draw a block's samples. Fewer of them are always the start of more."""
    rng = stream(seed, block.condition, block.number)
    if study.batched:
        size = block.count if study.in_order else study.block_size
        return study.generate(block.condition, rng, size)[: block.count]
    return (study.generate(block.condition, rng) for _ in range(block.count))


@compiled_only()
def compute(study: Study, seed: int, block: Block) -> Fits:
    """Draw a block and fit every method to it."""
    samples, truth = draw(study, seed, block), list(study.true_values(block.condition))
    if study.batched:
        results = {name: method(block.condition, samples) for name, method in study.methods.items()}
    else:
        results = _fit_one_by_one(study, samples, block.count, truth)
    if unknown := [term for term in truth if not any(term in r.terms for r in results.values())]:
        raise _unknown_term(unknown[0], [term for result in results.values() for term in result.terms])
    pairs, values = [], []
    for name, result in results.items():
        failed = np.asarray(result.status) > status.BOUNDARY
        df = np.broadcast_to(result.df, result.estimate.shape)
        for j, term in enumerate(result.terms):
            if term in truth:
                pairs.append((name, term))
                numbers = [
                    np.where(failed, np.nan, field[:, j]) for field in (result.estimate, result.se, df)
                ]
                values.append([*numbers, result.status])
    return Fits(tuple(pairs), np.array(values, dtype=float))


def _fit_one_by_one(study: Study, samples: Any, count: int, terms: list[str]) -> dict[str, Estimates]:
    numbers = {name: np.full((3, count, len(terms)), np.nan) for name in study.methods}
    codes = {name: np.full(count, status.FAILED) for name in study.methods}
    for rep, sample in enumerate(samples):
        found: list[str] = []
        for name, method in study.methods.items():
            try:
                fit = method(sample)
            except UsageError:
                raise
            except (DataError, FitError, np.linalg.LinAlgError, ArithmeticError):
                continue
            table = _coefficients(fit)
            found += table
            numbers[name][:, rep] = np.transpose([table.get(term, (np.nan,) * 3) for term in terms])
            codes[name][rep] = _status(fit)
        every_method_fitted = all(code[rep] <= status.BOUNDARY for code in codes.values())
        if rep == 0 and every_method_fitted and (unknown := [t for t in terms if t not in found]):
            raise _unknown_term(unknown[0], found)
    return {name: Estimates(terms, n[0], n[1], codes[name], n[2]) for name, n in numbers.items()}


def _coefficients(fit: Any) -> dict[str, tuple[float, float, float]]:
    """Read estimate, standard error and degrees of freedom by term, from our fits or statsmodels'."""
    if not isinstance(getattr(fit, "params", None), pd.Series) or not hasattr(fit, "bse"):
        raise DataError(
            f"A method must return a fit with the Series params and bse, not {type(fit).__name__}."
        )
    df = getattr(fit, "df", fit.df_resid if getattr(fit, "use_t", False) else np.inf)
    columns = zip(fit.params, fit.bse, np.broadcast_to(df, len(fit.params)), strict=True)
    table = dict(zip(fit.params.index, columns, strict=True))
    if (varcomp := getattr(fit, "varcomp", None)) is not None:
        values = zip(varcomp.index, varcomp["estimate"].values, varcomp["se"].values, strict=True)
        table |= {name: (estimate, se, np.inf) for name, estimate, se in values}
    return table


def _status(fit: Any) -> int:
    if not getattr(fit, "converged", True):
        return status.NOT_CONVERGED
    return status.BOUNDARY if getattr(fit, "singular", False) else status.CONVERGED


def _unknown_term(term: str, known: list[str]) -> DataError:
    known = list(dict.fromkeys(known))
    return DataError(
        f"No method estimates {term!r}.{suggestion(term, known)} They give {listing(known, 20)}."
    )
