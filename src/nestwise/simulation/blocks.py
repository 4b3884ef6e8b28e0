"""The unit of work: one block of replications of one condition, drawn and fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nestwise.errors import DataError, FitError, UsageError, listing, suggestion
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats
from nestwise.numerics.uncompiled import compiled_only
from nestwise.progress import quiet
from nestwise.simulation.study import Condition, Estimates, Study, stream
from nestwise.simulation.terms import read_terms, term_names

FIELDS = ("estimate", "se", "df", "status")
# A term that none of the first samples has is mistyped. One sample may lack it, as when a category is rare.
_FIRST_SAMPLES = 10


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
@quiet()
def compute(study: Study, seed: int, block: Block) -> Fits:
    """Draw a block and fit every method to it."""
    samples = draw(study, seed, block)
    terms = list(study.true_values(block.condition))
    if study.batched:
        results = {name: method(block.condition, samples) for name, method in study.methods.items()}
        _check_terms(terms, [term for result in results.values() for term in result.terms])
    else:
        results = _fit_one_by_one(study, block, samples, terms)
    pairs, values = [], []
    for name, result in results.items():
        failed = np.asarray(result.status) > status.BOUNDARY
        fields = (result.estimate, result.se, np.broadcast_to(result.df, result.estimate.shape))
        for j, term in enumerate(result.terms):
            if term in terms:
                pairs.append((name, term))
                numbers = [np.where(failed, np.nan, field[:, j]) for field in fields]
                values.append([*numbers, result.status])
    return Fits(tuple(pairs), np.array(values, dtype=float))


def _fit_one_by_one(study: Study, block: Block, samples: Any, terms: list[str]) -> dict[str, Estimates]:
    """Fit each method to each sample. A condition's first block also looks out for a mistyped term."""
    numbers = {name: np.full((3, block.count, len(terms)), np.nan) for name in study.methods}
    codes = {name: np.full(block.count, status.FAILED) for name in study.methods}
    seen: set[str] = set()
    for rep, sample in enumerate(samples):
        fits = _fit_sample(study, sample)
        for name, fit in fits.items():
            found = read_terms(fit, terms)
            seen.update(found)
            numbers[name][:, rep] = np.transpose([found.get(term, (np.nan,) * 3) for term in terms])
            codes[name][rep] = _status(fit)
        overdue = block.number == 0 and rep + 1 >= min(_FIRST_SAMPLES, block.count)
        all_fitted = all(code[rep] <= status.BOUNDARY for code in codes.values())
        if overdue and all_fitted and len(seen) < len(terms):
            names = [name for fit in fits.values() for name in term_names(fit)]
            _check_terms([term for term in terms if term not in seen], names)
    return {
        name: Estimates(terms, estimate, se, codes[name], df) for name, (estimate, se, df) in numbers.items()
    }


def _fit_sample(study: Study, sample: Any) -> dict[str, Any]:
    """Return the fit of each method that does not fail. A slip in a call is no failure, and is raised."""
    fits = {}
    for name, method in study.methods.items():
        try:
            fits[name] = method(sample)
        except UsageError:
            raise
        except (DataError, FitError, np.linalg.LinAlgError, ArithmeticError):
            continue
    return fits


def _status(fit: Any) -> int:
    if not getattr(fit, "converged", True):
        return status.NOT_CONVERGED
    return status.BOUNDARY if getattr(fit, "singular", False) else status.CONVERGED


def _check_terms(terms: list[str], known: list[str]) -> None:
    known = list(dict.fromkeys(known))
    for term in terms:
        if term not in known:
            raise DataError(
                f"No method estimates {term!r}.{suggestion(term, known)} They give {listing(known, 20)}."
            )
