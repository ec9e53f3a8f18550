# Stage one where the features are bytes: have integers.pyx fill the tile, and scale it.
from libc.stdint cimport int32_t, uint8_t, uint32_t

from .plan cimport Bytes, Item, Step, round_up
from .simd cimport real
from .tile cimport Arena, Tile, carve, grain, tile_width


cdef enum:
    WORD_CHUNK = 192  # as in integers.pyx
    ROW_BLOCK = 12    # a whole number of its register blocks


cdef struct ByteWorkspace:
    Bytes strip, panels
    uint32_t* squares
    bint has_panels
    Py_ssize_t strip_row


cdef inline void carve_bytes(
    ByteWorkspace* work, Arena* arena, Py_ssize_t features, Py_ssize_t strip, Py_ssize_t columns
) noexcept nogil:
    cdef Py_ssize_t words = (features + 1) // 2
    work.strip.words = <uint32_t*>carve(arena, 4 * strip * round_up(words, WORD_CHUNK))
    work.strip.norms = <uint32_t*>carve(arena, 4 * strip)
    work.panels.words = <uint32_t*>carve(arena, 4 * columns * words)
    work.panels.norms = <uint32_t*>carve(arena, 4 * columns)
    work.squares = <uint32_t*>carve(arena, 4 * strip * tile_width())
    work.has_panels, work.strip_row = False, -1


cdef inline void fill_from_bytes(
    const Step* step, const Item* item, const Tile* tile, ByteWorkspace* work, real* values
) noexcept nogil:
    cdef Py_ssize_t i, count = item.column_stop - item.column_start
    cdef Py_ssize_t height = round_up(tile.height, ROW_BLOCK)
    cdef const int32_t* squares = <int32_t*>work.squares
    cdef real factor = step.scale[0] * step.scale[0]
    if not work.has_panels:
        step.integers.pack_panels(
            <const uint8_t*>step.columns + item.column_start * step.column_stride, step.column_stride,
            count, round_up(count, grain()), step.features, work.panels,
        )
        work.has_panels = True
    if work.strip_row != tile.row:
        step.integers.pack_strip(
            <const uint8_t*>step.rows + tile.row * step.row_stride, step.row_stride, tile.height, height,
            step.features, work.strip,
        )
        work.strip_row = tile.row
    step.integers.squared_distances(
        work.strip, height, work.panels, tile.left, tile.width, step.features, work.squares
    )
    for i in range(tile.height * tile.width):
        values[i] = <real>squares[i] * factor
