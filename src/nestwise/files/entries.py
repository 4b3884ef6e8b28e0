"""Quick work on the bytes of a column of text.

A column's *entries* are its distinct cells if it repeats itself, and else all its cells.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestwise.design.labels import INVISIBLE
from nestwise.numerics.arrays import Floats, Integers

_GLANCE = 2000  # cells that show whether a column repeats itself


@dataclass(frozen=True)
class Cells:
    """A column's cells as they are written, their row numbers, and which ones the file stores as numbers."""

    text: pa.ChunkedArray
    rows: Integers
    stored: np.ndarray | None = None


def tidy_entries(cells: Cells) -> tuple[pa.Array, np.ndarray | None]:
    """Return the entries without invisible marks and outer spaces, and each row's entry if they are fewer."""
    text, places = cells.text, None
    glance = text[:_GLANCE]
    if cells.stored is None and len(text) and 2 * len(glance.unique()) <= len(glance):
        chunks = text.dictionary_encode().chunks  # they share one dictionary
        text = chunks[-1].dictionary.cast(pa.large_string())
        small = np.min_scalar_type(len(text))  # a survey's answers then take a byte each
        places = np.concatenate([chunk.indices.to_numpy() for chunk in chunks], dtype=small, casting="unsafe")
    else:
        text = pa.concat_arrays([chunk.cast(pa.large_string()) for chunk in text.chunks])
    lowest = _bytes(text)[0].min()
    if lowest < 0:  # a byte outside ASCII
        text = pc.replace_substring_regex(text, "[\xa0\u202f]", " ")
        text = pc.replace_substring_regex(text, INVISIBLE, "")
    if lowest <= ord(" "):
        text = pc.utf8_trim_whitespace(text)
    return text, places


def without_words(entries: pa.Array, words: Collection[str]) -> tuple[pa.Array, Integers]:
    """Return the entries that are none of the `words`, and their positions."""
    positions = np.arange(len(entries))
    candidates, cells = positions, entries
    if len(entries) > _GLANCE and not any(word[-1:].isdigit() for word in words):
        written, offsets = _bytes(entries)
        is_empty = offsets[1:] == offsets[:-1]
        candidates = np.flatnonzero(is_empty | ~_is_digit(written, offsets[1:] - 1))
        cells = entries.take(candidates)
    is_word = pc.is_in(cells, pa.array(list(words), entries.type))
    if not is_word.true_count:
        return entries, positions
    keep = np.ones(len(entries), bool)
    keep[candidates] = ~is_word.to_numpy(zero_copy_only=False)
    return entries.filter(pa.array(keep)), np.flatnonzero(keep)


def plain_numbers(entries: pa.Array) -> Floats | None:
    """Return the entries as numbers if a program wrote them so, and none could be an identifier."""
    try:
        if len(entries) > _GLANCE:
            entries[:20].cast(pa.float64())  # it takes long to fail on every cell of a column of words
        numbers = entries.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    written, offsets = _bytes(entries)
    start_with_zero = np.flatnonzero(written[offsets[:-1]] == ord("0"))
    second_byte = offsets[start_with_zero] + 1
    padded = (second_byte < offsets[start_with_zero + 1]) & _is_digit(written, second_byte)
    modest = numbers.min(initial=0) > -1e15 and numbers.max(initial=0) < 1e15
    return numbers if modest and not padded.any() else None


def may_spell_a_number_twice(entries: pa.Array, numbers: Floats) -> bool:
    """Tell whether some of the `plain_numbers` end in a needless zero that others lack, as 2.50 does."""
    written, offsets = _bytes(entries)
    end_in_zero = numbers[written[offsets[1:] - 1] == ord("0")]
    if (end_in_zero == np.floor(end_in_zero)).all():
        return False
    decimals = pc.subtract(pc.binary_length(entries), pc.find_substring(entries, "."))
    return len(decimals.unique()) > 1


def _bytes(text: pa.LargeStringArray) -> tuple[np.ndarray, Integers]:
    """Return the bytes of all cells, and where each cell starts among them, as (cells + 1,)."""
    _, offsets, written = text.buffers()
    starts = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    return np.frombuffer(written or b" ", np.int8)[: max(starts[-1], 1)], starts


def _is_digit(written: np.ndarray, at: Integers) -> np.ndarray:
    found = written.take(at, mode="clip")
    return (found >= ord("0")) & (found <= ord("9"))
