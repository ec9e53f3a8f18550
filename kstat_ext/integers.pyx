"""Stage one for points whose features are bytes: squared distances as exact 32-bit integers.

Compiled once per kind of integer product. Sums may wrap on the way, since the result fits.
"""
from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int16_t, uint8_t, uint32_t
from libc.string cimport memcpy, memset

from .plan cimport Bytes, Integers
from .simd cimport (
    COLUMN_BIAS, FACTOR_BYTES, HAS_IDOT, INTEGER_LANES, INTEGER_ROWS, idot, ints, load_ints, splat_ints,
    store_ints,
)


cdef enum:
    PER_WORD = 4 // FACTOR_BYTES
    CHUNK = 192                # words of a point: a panel of so many stays in L1
    PANEL = 2 * INTEGER_LANES  # columns in one register block; it divides the tiles' grain


cdef inline Py_ssize_t words_in(Py_ssize_t features) noexcept nogil:
    return (features + PER_WORD - 1) // PER_WORD


cdef inline uint32_t pack_chunk(
    const uint8_t* point, Py_ssize_t features, Py_ssize_t first, bint is_row, uint32_t* words
) noexcept nogil:
    """From word `first` on, centred on 128. Returns the chunk's part of the point's own term."""
    cdef Py_ssize_t k, count = min(features - first * PER_WORD, <Py_ssize_t>(CHUNK * PER_WORD))
    cdef int16_t halves[CHUNK * PER_WORD]
    cdef uint8_t quarters[CHUNK * PER_WORD]
    cdef int16_t value
    cdef int norm = 0
    point += first * PER_WORD
    for k in range(count):
        value = point[k] - 128
        norm += value * <int16_t>(value + 2 * COLUMN_BIAS * is_row)
        if FACTOR_BYTES == 2:
            halves[k] = value
        else:
            quarters[k] = <uint8_t>(value + COLUMN_BIAS * (not is_row))
    memset(words + words_in(count) - 1, 0, 4)
    memcpy(words, <void*>halves if FACTOR_BYTES == 2 else <void*>quarters, count * FACTOR_BYTES)
    return norm


cdef void pack_strip(
    const uint8_t* first, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t padded, Py_ssize_t features,
    Bytes strip,
) noexcept nogil:
    """[chunk][row][CHUNK]: with a constant stride, one register points at all of a block's rows."""
    cdef Py_ssize_t i, k
    for i in range(padded):
        strip.norms[i] = 0
        for k from 0 <= k < words_in(features) by CHUNK:
            strip.norms[i] += pack_chunk(
                first + min(i, count - 1) * stride, features, k, True,
                strip.words + k * padded + i * CHUNK,
            )


cdef void pack_panels(
    const uint8_t* first, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t padded, Py_ssize_t features,
    Bytes panels,
) noexcept nogil:
    """[panel][word][PANEL]."""
    cdef Py_ssize_t j, k, at, length = words_in(features)
    cdef uint32_t chunk[CHUNK]
    cdef uint32_t* lane
    for j in range(padded):
        panels.norms[j] = 0
        for k from 0 <= k < length by CHUNK:
            panels.norms[j] += pack_chunk(first + min(j, count - 1) * stride, features, k, False, chunk)
            lane = panels.words + (j // PANEL * length + k) * PANEL + j % PANEL
            for at in range(min(length - k, <Py_ssize_t>CHUNK)):
                lane[at * PANEL] = chunk[at]


cdef inline void subtract_products(
    const uint32_t* rows, const uint32_t* panel, Py_ssize_t count, uint32_t* corner, Py_ssize_t width
) noexcept nogil:
    cdef ints totals[2 * INTEGER_ROWS]
    cdef ints left, right, row
    cdef uint32_t* place
    cdef Py_ssize_t k
    cdef int i
    for i in range(INTEGER_ROWS):
        totals[2 * i] = totals[2 * i + 1] = splat_ints(0)
    for k in range(count):
        left, right = load_ints(panel + k * PANEL), load_ints(panel + k * PANEL + INTEGER_LANES)
        for i in range(INTEGER_ROWS):
            row = splat_ints(rows[i * CHUNK + k])
            totals[2 * i] = idot(totals[2 * i], row, left)
            totals[2 * i + 1] = idot(totals[2 * i + 1], row, right)
    for i in range(INTEGER_ROWS):
        place = corner + i * width
        store_ints(place, load_ints(place) - (totals[2 * i] + totals[2 * i]))
        place += INTEGER_LANES
        store_ints(place, load_ints(place) - (totals[2 * i + 1] + totals[2 * i + 1]))


cdef void squared_distances(
    Bytes strip, Py_ssize_t height, Bytes panels, Py_ssize_t left, Py_ssize_t width,
    Py_ssize_t features, uint32_t* out,
) noexcept nogil:
    """`height` is the strip's, with its padding."""
    cdef Py_ssize_t i, j, k, length = words_in(features)
    for i in range(height):
        for j from 0 <= j < width by INTEGER_LANES:
            store_ints(out + i * width + j, splat_ints(strip.norms[i]) + load_ints(panels.norms + left + j))
    for k from 0 <= k < length by CHUNK:
        for j from 0 <= j < width by PANEL:
            for i from 0 <= i < height by INTEGER_ROWS:
                subtract_products(
                    strip.words + k * height + i * CHUNK, panels.words + (left + j) * length + k * PANEL,
                    min(length - k, <Py_ssize_t>CHUNK), out + i * width + j, width,
                )


cdef Integers exported = Integers(pack_strip, pack_panels, squared_distances)
stage = PyCapsule_New(&exported, b"kstat.integers", NULL) if HAS_IDOT else None
