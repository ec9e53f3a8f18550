# The shape of a tile, and the arena that the stages carve their buffers from.
from .plan cimport round_up
from .simd cimport BLOCK_VECS, LANES, WIDE_LANES, real


cdef enum:
    PANEL = BLOCK_VECS * LANES  # columns in one register block
    SUM_VECS = 4                # independent accumulators, to hide the latency of an add
    SUM_SPAN = SUM_VECS * WIDE_LANES
    TILE_BYTES = 512            # of one tile row: 24 rows of two kernels fit in L1
    THIN_STRIP = 24             # rows in a tile
    TALL_STRIP = 96             # with many features, where the columns stream from L3
    MANY_FEATURES = 64


# Values are dense, `width` to a row. The width is padded to a multiple of grain().
cdef struct Tile:
    Py_ssize_t row, column, height, width
    Py_ssize_t left  # distance from the item's first column


cdef inline Py_ssize_t grain() noexcept nogil:
    return max(<Py_ssize_t>PANEL, <Py_ssize_t>SUM_SPAN)


cdef inline Py_ssize_t tile_width() noexcept nogil:
    return TILE_BYTES // sizeof(real)


# With a NULL base the arena only measures.
cdef struct Arena:
    char* base
    size_t used


cdef inline void* carve(Arena* arena, size_t size) noexcept nogil:
    cdef char* start = arena.base + arena.used if arena.base != NULL else NULL
    arena.used += round_up(size, 64)
    return start
