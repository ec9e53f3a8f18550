"""When two numbers are one value that came through different arithmetic or types.

Ranks and labels turn any difference, however small, into a whole step. A number alone does not tell
rounding from a fine measurement, so ordered values merge only if they stand far from all others.
"""

import hashlib
import math
from typing import Any

import numpy as np

from kstat._utils import Array

LAST_BITS = 2.0**-46  # relative: what a few operations in float64 lose
TEXT_DIGITS = 4e-6  # relative: what float32 arithmetic, cancellation or short decimals lose...
LARGEST_ERROR = (
    1e-3  # ...while timestamps and other numbers with an offset differ by more than this
)
LONE_WIDTH = 1e-9  # relative: the widest cluster in a column that holds nothing else
MOST_SPELLINGS = 64  # of one value: a difference of prices has one for each power of two
RESIDUE, RESIDUE_BITS = 2.0**-16, 10  # a 0 that cancelled inexactly is tiny, and has few bits
SINGLE_LABELS = 2.0**17  # up to here float32 tells hundredths apart
TRUTHS = {b"True": b"1", b"False": b"0"}


def _is_whole(values: Array) -> Array:
    return (values == np.rint(values)) & (np.abs(values) <= 2**53)


def _to_bits(values: Array, bits: Any) -> Array:
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(mantissas, bits)), exponents - bits)


def _is_residue(values: Array) -> Array:
    return (np.abs(values) < RESIDUE) & (values == _to_bits(values, RESIDUE_BITS))


def _is_long_half(values: Array) -> Array:
    """A float16 that nobody would have typed, such as 0.0999755859375."""
    return (values == _to_bits(values, 11)) & (values % 0.0625 != 0)


def _isolated(
    values: Array, counts: Array, gaps: Array, links: Array, ratio: float, lone: Array | float
) -> Array:
    """The links whose cluster has ties, few spellings, and `ratio` times its width on both sides.

    `gaps` is infinite between columns. `lone` is the widest that a whole column may be.
    """
    starts = np.flatnonzero(np.r_[True, ~links])
    lengths = np.diff(starts, append=len(values))
    widths = values[starts + lengths - 1] - values[starts]
    before = np.r_[np.inf, gaps][starts]
    room = np.minimum(before, np.r_[before[1:], np.inf])
    widest = np.where(room < np.inf, room / ratio, lone * np.abs(values[starts]))
    merged = (widths <= widest) & (lengths <= MOST_SPELLINGS)
    merged &= np.add.reduceat(counts, starts) > lengths
    return links & merged.repeat(lengths)[1:]


def same_as_previous(values: Array, counts: Array, lengths: Array, half: bool = False) -> Array:
    """For the sorted distinct values of columns end to end: which repeat the one before them.

    `lengths` counts each column's values. `half` says that some sample is in float16.
    """
    values, same = values.astype(np.float64), np.zeros(len(values), bool)
    low, high = values[:-1], values[1:]
    with np.errstate(over="ignore", invalid="ignore"):
        gaps, sizes = high - low, np.maximum(-low, high)
        gaps[np.cumsum(lengths[:-1]) - 1] = np.inf
        if not ((gaps <= 2.0**-10 * sizes) | (sizes < RESIDUE)).any():
            return same
        within = gaps < np.inf
        fractions = within & ~(_is_whole(low) & _is_whole(high))
        narrowed = np.zeros(len(gaps), bool)
        for a, b in ((low, high), (high, low)):
            narrowed |= (a == b.astype(np.float32)) & ~_is_whole(a)
            narrowed |= (a == b.astype(np.float16)) & (half | _is_long_half(a))
        noisy = fractions & (gaps <= LAST_BITS * sizes)
        near = fractions & (gaps <= np.minimum(TEXT_DIGITS * sizes, LARGEST_ERROR))
        near |= within & _is_residue(low) & _is_residue(high)
        narrowed &= within
        if (tight := narrowed | noisy).any():
            whole = np.add.reduceat(
                _is_whole(values), starts := np.flatnonzero(np.r_[True, ~tight])
            )
            tight &= ((whole <= 1) | half).repeat(np.diff(starts, append=len(values)))[1:]
            same[1:] = _isolated(values, counts, gaps, tight, 16, 2.0**-10)
        if near.any():
            same[1:] |= _isolated(values, counts, gaps, near | same[1:], 1000, LONE_WIDTH)
    return same


def as_labels(values: Array) -> Array:
    """One spelling for each number that serves as a label, the same in any batch.

    Whole numbers stay as they are, and small fractions count to the precision of float32.
    """
    if (values == np.rint(values)).all():
        return values
    exact = values.astype(np.float64)
    labels = _to_bits(exact, np.where(np.abs(exact) < SINGLE_LABELS, 24, 48))
    with np.errstate(invalid="ignore"):
        halves = _is_long_half(labels) & (np.abs(labels) >= 2.0**-14) & np.isfinite(labels)
    distinct, places = np.unique(labels[halves], return_inverse=True)
    labels[halves] = distinct.astype(np.float16).astype(str).astype(np.float32)[places]
    cancelled = _is_residue(exact) & (np.abs(exact) > 2.0**-64) & (np.abs(exact) < 2.0**-40)
    labels[cancelled] = 0
    return np.where(exact == np.rint(exact), exact, labels).astype(values.dtype)


def label_code(label: Any) -> float:
    """A 52-bit hash, so that batches need no shared dictionary. True, 1, 1.0 and "1" are one."""
    if type(label).__name__ == "Interval":  # pandas writes the same bin as (0, 1] or (0.0, 1.0]
        label = (label_code(label.left), label_code(label.right), label.closed)
    elif isinstance(label, (float, np.floating)) and math.isfinite(label):
        if not float(label).is_integer():
            label = as_labels(np.array([float(label)]))[0]
        small = abs(label) < SINGLE_LABELS and abs(label) > 1e-37
        label = (
            int(label)
            if float(label).is_integer()
            else np.float32(label)
            if small
            else f"{label:.13g}"
        )
    text = label if isinstance(label, bytes) else str(label).encode(errors="surrogatepass")
    return text_code(TRUTHS.get(text, text))


def text_code(text: bytes) -> float:
    return float(int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 12)


def with_current_codes(values: Array) -> Array:
    """For rows stored when True and False had codes of their own."""
    for old, new in TRUTHS.items():
        if values.dtype == np.float64 and (found := values == text_code(old)).any():
            values = np.where(found, text_code(new), values)
    return values
