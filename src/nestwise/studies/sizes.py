"""Checking the sample sizes that a reader gives to one of our own studies."""

from collections.abc import Sequence
from numbers import Integral

from nestwise.errors import DataError


def check_sizes(name: str, sizes: Sequence[int], least: int) -> None:
    """Refuse the `sizes` of the argument `name` unless they are whole numbers of at least `least`."""
    if not all(isinstance(size, Integral) and size >= least for size in sizes):
        raise DataError(f"{name} needs whole numbers of at least {least}, not {list(sizes)}.")
