# Stage three of a gradient: a tile's values times a vector for each point, in both directions.
from .plan cimport Item, Plan, pull_part
from .simd cimport BLOCK_ROWS, BLOCK_VECS, LANES, load, real, splat, store, vec, vsign
from .tile cimport PANEL, Tile


# The tile as one side sees it: values[own * own_step + other * other_step].
cdef struct Side:
    const real* values
    Py_ssize_t own_step, other_step, n_own, n_others
    const real* own
    const real* others
    real* out


cdef inline void pull_block(
    int vecs, bint signs, const Side* side, Py_ssize_t width, Py_ssize_t first, Py_ssize_t k
) noexcept nogil:
    cdef vec totals[BLOCK_ROWS * BLOCK_VECS]
    cdef Py_ssize_t own[BLOCK_ROWS]
    cdef const real* values = side.values
    cdef const real* other = side.others + k
    cdef real* out
    cdef vec term
    cdef Py_ssize_t _j
    cdef int i, v
    for i in range(BLOCK_ROWS):
        own[i] = min(first + i, side.n_own - 1)
        for v in range(vecs):
            totals[i * BLOCK_VECS + v] = splat(0)
    for _j in range(side.n_others):
        for i in range(BLOCK_ROWS):
            for v in range(vecs):
                term = load(other + v * LANES)
                if signs:
                    term = vsign(load(side.own + own[i] * width + k + v * LANES) - term)
                totals[i * BLOCK_VECS + v] = (
                    totals[i * BLOCK_VECS + v] + splat(values[own[i] * side.own_step]) * term
                )
        values, other = values + side.other_step, other + width
    for i in range(BLOCK_ROWS):
        if first + i < side.n_own:
            out = side.out + (first + i) * width + k
            for v in range(vecs):
                store(out + v * LANES, load(out + v * LANES) + totals[i * BLOCK_VECS + v])


cdef inline void pull_side(bint signs, Side side, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t first, k, whole = width // PANEL * PANEL
    for k from 0 <= k < whole by PANEL:
        for first from 0 <= first < side.n_own by BLOCK_ROWS:
            pull_block(BLOCK_VECS, signs, &side, width, first, k)
    for k from whole <= k < width by LANES:
        for first from 0 <= first < side.n_own by BLOCK_ROWS:
            pull_block(1, signs, &side, width, first, k)


cdef inline void add_pulls(
    const Plan* plan, const Item* item, const Tile* tile, const real* values
) noexcept nogil:
    cdef Py_ssize_t width = plan.pull.width, count = min(tile.width, item.column_stop - tile.column)
    cdef const real* rows = <const real*>plan.pull.vectors + tile.row * width
    cdef const real* columns = <const real*>plan.pull.vectors + tile.column * width
    cdef real* part = <real*>pull_part(plan, item)
    cdef Py_ssize_t top = item.column_stop - item.column_start + tile.row - item.row_start
    cdef Side[2] sides = [
        Side(values, 1, tile.width, count, tile.height, columns, rows, part + tile.left * width),
        Side(values, tile.width, 1, tile.height, count, rows, columns, part + top * width),
    ]
    cdef int s
    for s in range(2):
        if plan.pull.signs:
            pull_side(True, sides[s], width)
        else:
            pull_side(False, sides[s], width)
