# Stage one: fill a tile with distances or inner products.
from libc.math cimport INFINITY, frexp, ldexp
from libc.string cimport memset

from .plan cimport DOT, MANHATTAN, MISMATCH, OFFSET, SQUARED, Item, Step, round_up
from .simd cimport (
    BLOCK_ROWS, BLOCK_VECS, LANES, load, real, splat, store, sum_lanes, vabs, vdiffer, vec, vmin,
)
from .tile cimport PANEL, Arena, Tile, carve, grain


cdef enum:
    FEATURE_CHUNK = 128   # a panel of this many features stays in L1
    PACKED_FEATURES = 1024
    FEW_FEATURES = 3      # up to here subtracting costs no more than the expansion
    WORTH_CHECKING = 24   # from here a wasted expansion is rare and the check is cheap
    WEIGHTED_SQUARED = -1  # SQUARED with unequal scales


# Points as the register block reads them. Exact points are scaled by powers of two only, so their
# differences lose nothing. Centred points serve the expansion |a|^2 + |b|^2 - 2 a.b.
cdef struct Packed:
    real* panels          # the item's columns: [panel][feature][PANEL]
    real* strip           # the current rows: [row][feature]
    bint has_panels
    Py_ssize_t strip_row


cdef struct Workspace:
    Packed exact, centred
    real* centre
    real* scale
    real* power_of_two
    real* weights         # what the power of two leaves of the scale
    bint equal_weights
    real* row_norms
    real* column_norms
    real* panel_reach     # the largest norm in each panel
    real strip_reach


cdef inline void carve_workspace(
    Workspace* work, Arena* arena, Py_ssize_t features, Py_ssize_t strip, Py_ssize_t columns
) noexcept nogil:
    cdef size_t point = features * sizeof(real)
    work.exact = Packed(<real*>carve(arena, columns * point), NULL, False, -1)
    work.exact.strip = <real*>carve(arena, strip * point)
    work.centred = Packed(<real*>carve(arena, columns * point), NULL, False, -1)
    work.centred.strip = <real*>carve(arena, strip * point)
    work.centre = <real*>carve(arena, point)
    work.scale = <real*>carve(arena, point)
    work.power_of_two = <real*>carve(arena, point)
    work.weights = <real*>carve(arena, point)
    work.row_norms = <real*>carve(arena, strip * sizeof(real))
    work.column_norms = <real*>carve(arena, columns * sizeof(real))
    work.panel_reach = <real*>carve(arena, columns // PANEL * sizeof(real))


cdef inline void split_scale(const Step* step, Workspace* work) noexcept nogil:
    cdef Py_ssize_t k
    cdef int exponent = 0
    cdef double rest = 0
    work.equal_weights = True
    for k in range(step.features):
        if k == 0 or step.scale[k] != step.scale[k - 1]:
            work.equal_weights = k == 0
            rest = frexp(step.scale[k], &exponent)
            if step.operation == MISMATCH or step.operation == OFFSET:
                rest, exponent = step.scale[k], 0
            work.power_of_two[k] = ldexp(1, exponent)
        else:
            work.power_of_two[k] = work.power_of_two[k - 1]
        work.scale[k] = step.scale[k]
        work.weights[k] = rest * rest if step.operation in (SQUARED, DOT) else rest


cdef inline void pack_panels(
    const Step* step, const Item* item, const real* centre, const real* scale, real* panels
) noexcept nogil:
    cdef Py_ssize_t j, k, first, stop, d = step.features, count = item.column_stop - item.column_start
    cdef const real* point
    cdef real* lane
    # A point's features lie a cache line apart in its panel, so wide ones go a part at a time.
    for first from 0 <= first < d by PACKED_FEATURES:
        stop = min(first + PACKED_FEATURES, d)
        for j in range(round_up(count, grain())):
            # Padding repeats the last point, which keeps it finite and within the tile's reach.
            point = <const real*>step.columns
            point += (item.column_start + min(j, count - 1)) * step.column_stride
            lane = panels + j // PANEL * PANEL * d + j % PANEL
            if centre == NULL:
                for k in range(first, stop):
                    lane[k * PANEL] = point[k] * scale[k]
            else:
                for k in range(first, stop):
                    lane[k * PANEL] = (point[k] - centre[k]) * scale[k]


cdef inline void pack_strip(
    const Step* step, const Tile* tile, const real* centre, const real* scale, real* strip
) noexcept nogil:
    cdef Py_ssize_t i, k, d = step.features
    cdef const real* point
    for i in range(round_up(tile.height, BLOCK_ROWS)):
        point = <const real*>step.rows + (tile.row + min(i, tile.height - 1)) * step.row_stride
        if centre == NULL:
            for k in range(d):
                strip[i * d + k] = point[k] * scale[k]
        else:
            for k in range(d):
                strip[i * d + k] = (point[k] - centre[k]) * scale[k]


cdef inline void pack_exact(
    const Step* step, const Item* item, const Tile* tile, Workspace* work
) noexcept nogil:
    if not work.exact.has_panels:
        pack_panels(step, item, NULL, work.power_of_two, work.exact.panels)
        work.exact.has_panels = True
    if work.exact.strip_row != tile.row:
        pack_strip(step, tile, NULL, work.power_of_two, work.exact.strip)
        work.exact.strip_row = tile.row


cdef inline vec accumulate(int metric, vec total, vec a, vec b, vec weight) noexcept nogil:
    if metric == DOT:
        return total + a * b
    if metric == SQUARED:
        return total + (a - b) * (a - b)
    if metric == WEIGHTED_SQUARED:
        return total + (a - b) * weight * (a - b)
    if metric == MANHATTAN:
        return total + vabs(a - b) * weight
    if metric == MISMATCH:
        return total + vdiffer(a, b) * weight
    return total + (a + b) * weight


cdef inline real squared_norm(const real* point, Py_ssize_t d) noexcept nogil:
    cdef vec squares = splat(0)
    cdef real total = 0
    cdef Py_ssize_t k, chunk, whole = d // LANES * LANES if d >= 4 * LANES else 0
    for chunk from 0 <= chunk < whole by FEATURE_CHUNK:
        squares = splat(0)
        for k from chunk <= k < min(chunk + FEATURE_CHUNK, whole) by LANES:
            squares = squares + load(point + k) * load(point + k)
        total += sum_lanes(squares)
    for k in range(whole, d):
        total += point[k] * point[k]
    return total


cdef inline void centre_columns(const Step* step, const Item* item, Workspace* work) noexcept nogil:
    cdef Py_ssize_t j, k, chunk, d = step.features, count = item.column_stop - item.column_start
    cdef Py_ssize_t used = min(count, 32)
    cdef const real* first = <const real*>step.columns + item.column_start * step.column_stride
    cdef const real* point
    cdef const real* lanes
    cdef vec norms, squares
    memset(work.centre, 0, d * sizeof(real))
    for j in range(used):
        point = first + j * count // used * step.column_stride
        for k in range(d):
            work.centre[k] += point[k] - first[k]
    for k in range(d):
        work.centre[k] = first[k] + work.centre[k] / used
    pack_panels(step, item, work.centre, work.scale, work.centred.panels)
    work.centred.has_panels = True

    for j from 0 <= j < round_up(count, grain()) by LANES:
        lanes = work.centred.panels + j // PANEL * PANEL * d + j % PANEL
        norms = splat(0)
        for chunk from 0 <= chunk < d by FEATURE_CHUNK:
            squares = splat(0)
            for k in range(chunk, min(chunk + FEATURE_CHUNK, d)):
                squares = squares + load(lanes + k * PANEL) * load(lanes + k * PANEL)
            norms = norms + squares
        store(work.column_norms + j, norms)
    for j from 0 <= j < round_up(count, grain()) by PANEL:
        work.panel_reach[j // PANEL] = largest(work.column_norms + j, PANEL)


cdef inline real largest(const real* values, Py_ssize_t count) noexcept nogil:
    cdef real best = 0
    cdef Py_ssize_t i
    for i in range(count):
        best = best if best > values[i] else values[i]
    return best


cdef inline real smallest(const real* values, Py_ssize_t count) noexcept nogil:
    cdef vec left = splat(INFINITY), right = left
    cdef real lanes[LANES]
    cdef Py_ssize_t i
    for i from 0 <= i < count by 2 * LANES:
        left, right = vmin(left, load(values + i)), vmin(right, load(values + i + LANES))
    store(lanes, vmin(left, right))
    for i in range(1, LANES):
        lanes[0] = min(lanes[0], lanes[i])
    return lanes[0]


cdef inline void register_block(
    int metric, const real* rows, Py_ssize_t d, const real* panel, const real* weights,
    Py_ssize_t count, vec* totals,
) noexcept nogil:
    cdef Py_ssize_t k
    cdef int i, v
    for i in range(BLOCK_ROWS * BLOCK_VECS):
        totals[i] = splat(0)
    for k in range(count):
        for i in range(BLOCK_ROWS):
            for v in range(BLOCK_VECS):
                totals[i * BLOCK_VECS + v] = accumulate(
                    metric, totals[i * BLOCK_VECS + v], splat(rows[i * d + k]),
                    load(panel + k * PANEL + v * LANES), splat(weights[k]),
                )


cdef inline void sweep(
    int metric, bint expand, real factor, const Workspace* work, Py_ssize_t d, const Tile* tile,
    real* values,
) noexcept nogil:
    """values = factor * metric, plus both norms if `expand`. Inlined once per metric."""
    cdef const Packed* points = &work.centred if expand else &work.exact
    cdef const real* strip = points.strip
    cdef const real* panels = points.panels + tile.left * d
    cdef const real* row_norms = work.row_norms
    cdef const real* column_norms = work.column_norms + tile.left
    cdef const real* weights = work.weights
    cdef vec totals[BLOCK_ROWS * BLOCK_VECS]
    cdef vec value
    cdef Py_ssize_t k, j, i, height = tile.height, width = tile.width
    cdef int r, v
    cdef real* corner
    for k from 0 <= k < d by FEATURE_CHUNK:
        for j from 0 <= j < width by PANEL:
            for i from 0 <= i < height by BLOCK_ROWS:
                register_block(
                    metric, strip + i * d + k, d, panels + j * d + k * PANEL, weights + k,
                    min(d - k, <Py_ssize_t>FEATURE_CHUNK), totals,
                )
                corner = values + i * width + j
                if k > 0:
                    for r in range(BLOCK_ROWS):
                        for v in range(BLOCK_VECS):
                            value = load(corner + r * width + v * LANES)
                            value = value + totals[r * BLOCK_VECS + v] * splat(factor)
                            store(corner + r * width + v * LANES, value)
                    continue
                for r in range(BLOCK_ROWS):
                    for v in range(BLOCK_VECS):
                        value = totals[r * BLOCK_VECS + v] * splat(factor)
                        if expand:
                            value = value + (
                                splat(row_norms[i + r]) + load(column_norms + j + v * LANES)
                            )
                        store(corner + r * width + v * LANES, value)


cdef inline bint try_expansion(
    const Step* step, const Item* item, const Tile* tile, Workspace* work, real* values
) noexcept nogil:
    """Fill the tile by the expansion if its error stays within the accuracy bound.

    The error is a few eps times the norms. It matters only between points of similar norm, so
    the smaller of the two sides' largest norms (the reach) bounds it. It is harmless if the
    reach is small and the kernel smooth, or if no distance is far below the reach.
    """
    cdef real limit = 128 if sizeof(real) == 8 else 2
    cdef Py_ssize_t i, d = step.features
    cdef real reach, column_reach
    if d <= FEW_FEATURES or not (step.smooth or d >= WORTH_CHECKING):
        return False
    if not work.centred.has_panels:
        centre_columns(step, item, work)
    if work.centred.strip_row != tile.row:
        pack_strip(step, tile, work.centre, work.scale, work.centred.strip)
        work.centred.strip_row = tile.row
        for i in range(round_up(tile.height, BLOCK_ROWS)):
            work.row_norms[i] = squared_norm(work.centred.strip + i * d, d)
        work.strip_reach = largest(work.row_norms, tile.height)
    column_reach = largest(work.panel_reach + tile.left // PANEL, tile.width // PANEL)
    if not work.strip_reach + column_reach < 1e30:
        return False
    reach = min(work.strip_reach, column_reach)
    cdef bint safe = step.smooth and reach <= limit
    if not safe and d < WORTH_CHECKING:
        return False
    sweep(DOT, True, -2, work, d, tile, values)
    return safe or smallest(values, tile.height * tile.width) * limit >= 2 * reach


cdef inline void fill_distances(
    const Step* step, const Item* item, const Tile* tile, Workspace* work, real* values
) noexcept nogil:
    cdef Py_ssize_t d = step.features
    if step.operation == SQUARED and try_expansion(step, item, tile, work, values):
        return
    pack_exact(step, item, tile, work)
    if step.operation == DOT:
        sweep(DOT, False, work.weights[0], work, d, tile, values)
    elif step.operation == SQUARED and work.equal_weights:
        sweep(SQUARED, False, work.weights[0], work, d, tile, values)
    elif step.operation == SQUARED:
        sweep(WEIGHTED_SQUARED, False, 1, work, d, tile, values)
    elif step.operation == MANHATTAN:
        sweep(MANHATTAN, False, 1, work, d, tile, values)
    elif step.operation == MISMATCH:
        sweep(MISMATCH, False, 1, work, d, tile, values)
    else:
        sweep(OFFSET, False, 1, work, d, tile, values)


cdef inline void sweep_pairs(
    int metric, const Step* step, const Tile* tile, const Workspace* work, real* values
) noexcept nogil:
    cdef Py_ssize_t j, k, d = step.features, whole = d // LANES * LANES
    cdef const real* a
    cdef const real* b
    cdef real rest[LANES]
    cdef vec total, tail
    for j in range(tile.height):
        a = <const real*>step.rows + (tile.row + j) * step.row_stride
        b = <const real*>step.columns + (tile.row + j) * step.column_stride
        total = tail = splat(0)
        for k from 0 <= k < whole by LANES:
            total = accumulate(
                metric, total, load(a + k) * load(work.power_of_two + k),
                load(b + k) * load(work.power_of_two + k), load(work.weights + k),
            )
        for k in range(whole, d):
            tail = accumulate(
                metric, tail, splat(a[k] * work.power_of_two[k]),
                splat(b[k] * work.power_of_two[k]), splat(work.weights[k]),
            )
        store(rest, tail)
        values[j] = (sum_lanes(total) + rest[0]) * (work.weights[0] if metric == DOT else 1)


cdef inline void fill_pairs(
    const Step* step, const Tile* tile, const Workspace* work, real* values
) noexcept nogil:
    """One value for each of the tile's rows, with the column of the same number."""
    if step.operation == DOT:
        sweep_pairs(DOT, step, tile, work, values)
    elif step.operation == SQUARED:
        sweep_pairs(WEIGHTED_SQUARED, step, tile, work, values)
    elif step.operation == MANHATTAN:
        sweep_pairs(MANHATTAN, step, tile, work, values)
    elif step.operation == MISMATCH:
        sweep_pairs(MISMATCH, step, tile, work, values)
    else:
        sweep_pairs(OFFSET, step, tile, work, values)
