"""When two numbers are one value that came through different arithmetic or types.

Ranks and labels turn any difference, however small, into a whole step. A number alone does not tell
rounding from a fine measurement, so ordered values merge only if they stand far from all others.
"""

import hashlib
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from kstat._utils import Array

LAST_BITS = 2.0**-46  # relative: what a few operations in float64 lose
TEXT_DIGITS = 4e-6  # relative: what float32 arithmetic, cancellation or short decimals lose
LARGEST_ERROR = 1e-3  # timestamps and other numbers with an offset differ by more than this
LONE_WIDTH = 1e-9  # relative: the widest cluster in a column that holds nothing else
LONE_ZERO = 2.0**-30  # the same for what cancellation left of a 0
MOST_SPELLINGS = 64  # of one value: a difference of prices has one for each power of two
NEAR_RATIO = 1000  # of the room around coarsely rounded spellings to their width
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


def _is_typed(values: Array) -> Array:
    """A decimal of at most 12 digits or 6 places, which arithmetic seldom leaves by chance."""
    sizes = np.abs(values).clip(1e-10)
    scales = 10.0 ** np.maximum(11 - np.floor(np.log10(sizes)), 6)
    return np.rint(values * scales) / scales == values


def _lowest_bit(values: Array) -> Array:
    mantissas, exponents = np.frexp(values)
    whole = np.ldexp(mantissas, 53).astype(np.int64)
    return np.ldexp((whole & -whole).astype(np.float64), exponents - 53)


def _coarsely_rounded(low: Array, high: Array) -> Array:
    """Whether cancellation, float32 arithmetic or a text file could have made these of one."""
    gaps, found = high - low, _is_residue(low) & _is_residue(high)
    close, typed = gaps <= 2.0**-10 * np.maximum(-low, high), (_is_typed(low), _is_typed(high))
    found_close = gaps <= TEXT_DIGITS * np.maximum(-low, high)
    for a, b, is_typed in ((low, high, typed[0]), (high, low, typed[1])):
        found_close |= ~is_typed & (gaps <= _lowest_bit(a))
        found_close |= (a == b.round(6)) | (a == b.round(10))  # as %f and pandas' JSON write
    return found | (found_close & close & (gaps <= LARGEST_ERROR) & ~(typed[0] & typed[1]))


def _isolated(
    values: Array, counts: Array, gaps: Array, links: Array, ratio: float, lone: float
) -> Array:
    """The links whose cluster has ties, few spellings, and `ratio` times its width on both sides.

    `gaps` is infinite between columns. `lone` is the widest that a whole column may be.
    """
    starts = np.flatnonzero(np.r_[True, ~links])
    lengths = np.diff(starts, append=len(values))
    lows, highs = values[starts], values[starts + lengths - 1]
    widths, sizes, is_zero = highs - lows, np.abs(lows), (lows <= 0) & (highs >= 0)
    before = np.r_[np.inf, gaps][starts]
    room = np.minimum(before, np.r_[before[1:], np.inf])
    widest = np.where(room < np.inf, room / ratio, np.where(is_zero, LONE_ZERO, lone * sizes))
    merged = (widths <= widest) & (lengths <= MOST_SPELLINGS) & (is_zero | (widths < sizes / 64))
    merged &= np.add.reduceat(counts, starts) > lengths
    return links & merged.repeat(lengths)[1:]


def _may_stand_apart(gaps: Array, ratio: float) -> Array:
    """The gaps that could lie in or beside an `_isolated` cluster: few, in a dense column."""
    widest = np.r_[
        np.inf, np.maximum.reduceat(gaps, np.arange(0, len(gaps), MOST_SPELLINGS)), np.inf
    ]
    room = np.maximum(np.minimum(widest[:-2], widest[2:]), widest[1:-1])
    inside = np.r_[False, gaps * ratio <= room.repeat(MOST_SPELLINGS)[: len(gaps)], False]
    return inside[:-2] | inside[1:-1] | inside[2:]


def same_as_previous(values: Array, counts: Array, lengths: Array, half: bool = False) -> Array:
    """For the sorted distinct values of columns end to end: which repeat the one before them.

    `lengths` counts each column's values. `half` says that some sample is in float16.
    """
    values, same = values.astype(np.float64), np.zeros(len(values), bool)
    low, high = values[:-1], values[1:]
    with np.errstate(over="ignore", invalid="ignore"):
        gaps, sizes = high - low, np.maximum(-low, high)
        gaps[np.cumsum(lengths[:-1]) - 1] = np.inf
        tied = (counts[:-1] > 1) | (counts[1:] > 1)
        close = (gaps <= 2.0**-10 * sizes) | ((sizes < RESIDUE) & (gaps < np.inf))
        if not (close.any() and tied.any()):
            return same
        at = np.flatnonzero(close)
        tight, near = np.zeros((2, len(gaps)), bool)
        low, high, columns = low[at], high[at], np.searchsorted(np.cumsum(lengths), at, "right")
        fractions = ~(_is_whole(low) & _is_whole(high))
        tight[at] = fractions & (gaps[at] <= LAST_BITS * sizes[at])
        some = fractions & _may_stand_apart(gaps, NEAR_RATIO)[at]
        near[at[some]] = _coarsely_rounded(low[some], high[some])
        halves, narrowed = np.full(len(lengths), half), np.zeros(len(at), bool)
        for a, b in ((low, high), (high, low)):
            tight[at] |= (a == b.astype(np.float32)) & ~_is_whole(a)
            narrowed |= (is_half := a == b.astype(np.float16))
            is_half[is_half] = _is_long_half(a[is_half])
            tight[at] |= is_half
            # One value that can only be a float16 shows that its column has been through them.
            halves[columns[is_half & tied[at]]] = True
        tight[at] |= narrowed & halves[columns]
        if tight.any():
            starts = np.flatnonzero(np.r_[True, ~tight])
            single = np.add.reduceat(_is_whole(values), starts) <= 1
            tight &= single.repeat(np.diff(starts, append=len(values)))[1:] | half
            same[1:] = _isolated(values, counts, gaps, tight, 16, 2.0**-10)
        if near.any():
            same[1:] |= _isolated(values, counts, gaps, near | same[1:], NEAR_RATIO, LONE_WIDTH)
    return same


def as_labels(values: Array) -> Array:
    """One spelling for each number that serves as a label, the same in any batch.

    Whole numbers stay as they are, and small fractions count to the precision of float32.
    """
    if (values == np.rint(values)).all():
        return values
    with np.errstate(over="ignore"):
        singles = values.astype(np.float32)
    sizes, labels = np.abs(singles), singles.astype(values.dtype)
    few_bits = (singles.view(np.uint32) & 0x1FFF == 0) & (singles != np.rint(singles))
    odd = few_bits | (sizes >= SINGLE_LABELS) | ((sizes < 2.0**-40) & (values != 0))
    if odd.any():
        labels[odd] = _odd_labels(values[odd].astype(np.float64))
    return labels


def _odd_labels(exact: Array) -> Array:
    """Of numbers that are large, tiny, or may have been through float16."""
    labels = _to_bits(exact, np.where(np.abs(exact) < SINGLE_LABELS, 24, 48))
    with np.errstate(invalid="ignore"):
        halves = _is_long_half(labels) & (np.abs(labels) >= 2.0**-14) & np.isfinite(labels)
    distinct, places = np.unique(labels[halves], return_inverse=True)
    labels[halves] = distinct.astype(np.float16).astype(str).astype(np.float32)[places]
    labels[_is_residue(exact) & (np.abs(exact) > 2.0**-64) & (np.abs(exact) < 2.0**-40)] = 0
    return np.where(exact == np.rint(exact), exact, labels)


def _label_text(label: Any) -> bytes:
    if type(label).__name__ == "Interval":  # pandas writes the same bin as (0, 1] or (0.0, 1.0]
        label = (*label_codes([label.left, label.right]), label.closed)
    elif isinstance(label, float) and label.is_integer():
        label = int(label)
    elif isinstance(label, float) and math.isfinite(label):
        label = np.float32(label) if 1e-37 < abs(label) < SINGLE_LABELS else f"{label:.13g}"
    return label if isinstance(label, bytes) else str(label).encode(errors="surrogatepass")


def label_codes(labels: Iterable[Any]) -> list[float]:
    """52-bit hashes, so that batches need no shared dictionary. True, 1, 1.0 and "1" are one."""
    labels = list(labels)
    if floats := [k for k, label in enumerate(labels) if isinstance(label, (float, np.floating))]:
        spelt = as_labels(np.array([labels[k] for k in floats], np.float64))
        for k, label in zip(floats, spelt.tolist(), strict=True):
            labels[k] = label
    return [text_code(TRUTHS.get(text, text)) for text in map(_label_text, labels)]


def text_code(text: bytes) -> float:
    return float(int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 12)


def with_current_codes(values: Array) -> Array:
    """For rows stored when True and False had codes of their own."""
    for old, new in TRUTHS.items():
        if values.dtype == np.float64 and (found := values == text_code(old)).any():
            values = np.where(found, text_code(new), values)
    return values
