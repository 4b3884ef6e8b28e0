"""Runs of neighbouring rows, such as groups. Run j is ``starts[j]`` up to ``starts[j + 1]``."""

from collections.abc import Iterator

import numpy as np

from nestwise.numerics.arrays import Floats, Integers

_BATCH, _FEW = 2**16, 2**12  # rows


def run_codes(starts: Integers) -> Integers:
    """Return each row's run, from 0."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def run_sums(values: Floats, starts: Integers) -> Floats:
    """Sum `values` (rows, ...) over each run, of which none is empty."""
    return np.add.reduceat(values, starts[:-1])


def by_size(starts: Integers, runs: Integers | None = None) -> Iterator[Integers]:
    """Yield the rows (runs, width) of runs of like size, for stacked algebra. -1 pads the shorter ones."""
    if runs is None:
        runs = np.arange(len(starts) - 1)
    sizes = np.diff(starts)[runs]
    few = len(sizes) * sizes.max(initial=0) <= _FEW  # then padding costs less than a second batch
    classes = np.zeros(len(sizes)) if few else np.ceil(np.log2(sizes))
    for size_class in np.unique(classes):
        alike = runs[classes == size_class]
        width = sizes[classes == size_class].max()
        batches = min(len(alike), 1 + len(alike) * width // _BATCH)
        for batch in np.array_split(alike, batches):
            rows = starts[batch, None] + np.arange(width)
            yield np.where(rows < starts[batch + 1, None], rows, -1)


def gather(values: Floats, rows: Integers) -> Floats:
    """Return the `rows` of `values` (rows, columns) that `by_size` gave, with zeros for the padding."""
    return values[rows] * (rows >= 0)[..., None]
