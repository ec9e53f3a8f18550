# Stage three: add a tile's values to the item's sums, always in float64.
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from .plan cimport GROUPS, MOMENTS, Item, Moment, Plan, groups_in
from .simd cimport WIDE_LANES, load_wide, real, splat_wide, store_wide, wide, widen
from .tile cimport SUM_SPAN, SUM_VECS, Arena, Tile, carve


cdef struct Sums:
    Py_ssize_t columns, strip
    double* by_column   # GROUPS: [output][open group][column]; MOMENTS: [moment][column]
    double* by_row      # MOMENTS: [moment][row of the strip][lane]
    double* column_weights


cdef inline void carve_sums(
    Sums* sums, Arena* arena, const Plan* plan, Py_ssize_t strip, Py_ssize_t columns
) noexcept nogil:
    cdef Py_ssize_t lines = plan.n_outputs * strip if plan.reduction == GROUPS else plan.n_moments
    sums.columns, sums.strip = columns, strip
    sums.by_column = <double*>carve(arena, lines * columns * sizeof(double))
    sums.by_row = <double*>carve(arena, plan.n_moments * strip * sizeof(wide))
    sums.column_weights = <double*>carve(arena, plan.n_moments * columns * sizeof(double))


cdef inline wide product_at(int degree, const real** factors, Py_ssize_t at) noexcept nogil:
    cdef wide value = widen(factors[0] + at)
    if degree > 1:
        value = value * widen(factors[1] + at)
    if degree > 2:
        value = value * widen(factors[2] + at)
    return value


cdef inline void add_down(
    int degree, const real** factors, const double* weights, Py_ssize_t start, Py_ssize_t stop,
    Py_ssize_t width, double* by_column,
) noexcept nogil:
    cdef wide totals[SUM_VECS]
    cdef wide value
    cdef Py_ssize_t i, j
    cdef int v
    for j from 0 <= j < width by SUM_SPAN:
        for v in range(SUM_VECS):
            totals[v] = splat_wide(0)
        for i in range(start, stop):
            for v in range(SUM_VECS):
                value = product_at(degree, factors, i * width + j + v * WIDE_LANES)
                if weights != NULL:
                    value = value * splat_wide(weights[i])
                totals[v] = totals[v] + value
        for v in range(SUM_VECS):
            value = load_wide(by_column + j + v * WIDE_LANES) + totals[v]
            store_wide(by_column + j + v * WIDE_LANES, value)


cdef inline void add_across(
    int degree, const real** factors, const double* weights, const Tile* tile, double* by_row
) noexcept nogil:
    cdef wide totals[SUM_VECS]
    cdef wide value
    cdef Py_ssize_t i, j, width = tile.width
    cdef int v
    for i in range(tile.height):
        for v in range(SUM_VECS):
            totals[v] = splat_wide(0)
        for j from 0 <= j < width by SUM_SPAN:
            for v in range(SUM_VECS):
                value = product_at(degree, factors, i * width + j + v * WIDE_LANES)
                if weights != NULL:
                    value = value * load_wide(weights + j + v * WIDE_LANES)
                totals[v] = totals[v] + value
        value = (totals[0] + totals[1]) + (totals[2] + totals[3])
        store_wide(by_row + i * WIDE_LANES, load_wide(by_row + i * WIDE_LANES) + value)


cdef inline void write_matrix(
    const Plan* plan, const Item* item, const Tile* tile, real** outputs
) noexcept nogil:
    cdef Py_ssize_t output, i, j, count = min(tile.width, item.column_stop - tile.column)
    cdef double* target
    cdef const real* source
    for output in range(plan.n_outputs):
        for i in range(tile.height):
            target = plan.out + (output * plan.n_rows + tile.row + i) * plan.n_columns + tile.column
            source = outputs[output] + i * tile.width
            for j in range(count):
                target[j] = source[j]


cdef inline void start_sums(const Plan* plan, const Item* item, Sums* sums) noexcept nogil:
    cdef Py_ssize_t m, lines = plan.n_moments, size = sums.columns * sizeof(double)
    if plan.reduction == GROUPS:
        lines = min(sums.strip, groups_in(plan.row_groups, item.row_start, item.row_stop))
        for m in range(plan.n_outputs):
            memset(sums.by_column + m * sums.strip * sums.columns, 0, lines * size)
    elif plan.reduction == MOMENTS:
        memset(sums.by_column, 0, lines * size)
        memset(sums.by_row, 0, lines * sums.strip * sizeof(wide))
        for m in range(lines):
            if plan.moments[m].mirrored and plan.moments[m].weights != NULL:
                memset(sums.column_weights + m * sums.columns, 0, size)
                memcpy(
                    sums.column_weights + m * sums.columns,
                    plan.moments[m].weights + item.column_start,
                    (item.column_stop - item.column_start) * sizeof(double),
                )


cdef inline double* open_group(
    const Plan* plan, const Item* item, Sums* sums, Py_ssize_t output, int64_t group
) noexcept nogil:
    # A strip meets at most `strip` consecutive groups, so they can share a ring of that size.
    cdef Py_ssize_t place = (group - plan.row_groups[item.row_start]) % sums.strip
    return sums.by_column + (output * sums.strip + place) * sums.columns


cdef inline void add_groups(
    const Plan* plan, const Item* item, const Tile* tile, real** outputs, Sums* sums
) noexcept nogil:
    cdef const int64_t* groups = plan.row_groups + tile.row
    cdef Py_ssize_t output, start = 0, stop
    while start < tile.height:
        stop = tile.height if groups[start] == groups[tile.height - 1] else start + 1
        while stop < tile.height and groups[stop] == groups[start]:
            stop += 1
        for output in range(plan.n_outputs):
            add_down(
                1, <const real**>outputs + output, NULL, start, stop, tile.width,
                open_group(plan, item, sums, output, groups[start]) + tile.left,
            )
        start = stop


cdef inline void close_groups(
    const Plan* plan, const Item* item, const Tile* strip, Sums* sums
) noexcept nogil:
    """Fold the column sums of each row group that ends in this strip into the item's table."""
    cdef const int64_t* rows = plan.row_groups
    cdef const int64_t* columns = plan.column_groups + item.column_start
    cdef Py_ssize_t count = item.column_stop - item.column_start, end = strip.row + strip.height
    cdef Py_ssize_t height = groups_in(rows, item.row_start, item.row_stop)
    cdef Py_ssize_t width = groups_in(columns, 0, count), output, group, j
    cdef Py_ssize_t stop = rows[end] if end < item.row_stop else rows[end - 1] + 1
    cdef double* by_column
    cdef double* line
    cdef double total
    for output in range(plan.n_outputs):
        for group in range(rows[strip.row], stop):
            by_column = open_group(plan, item, sums, output, group)
            line = item.part + (output * height + group - rows[item.row_start]) * width
            total = 0
            for j in range(count):
                total += by_column[j]
                if j + 1 == count or columns[j + 1] != columns[j]:
                    line[columns[j] - columns[0]], total = total, 0
            memset(by_column, 0, sums.columns * sizeof(double))


cdef inline void add_moment(
    int degree, const double* weights, const Plan* plan, Py_ssize_t m, const Tile* tile,
    real** outputs, Sums* sums,
) noexcept nogil:
    cdef const real* factors[3]
    cdef int f
    for f in range(degree):
        factors[f] = outputs[plan.moments[m].factors[f]]
    add_down(
        degree, factors, weights + tile.row if weights != NULL else NULL, 0, tile.height,
        tile.width, sums.by_column + m * sums.columns + tile.left,
    )
    if plan.moments[m].mirrored:
        add_across(
            degree, factors,
            sums.column_weights + m * sums.columns + tile.left if weights != NULL else NULL,
            tile, sums.by_row + m * sums.strip * WIDE_LANES,
        )


cdef inline void add_moments(
    const Plan* plan, const Tile* tile, real** outputs, Sums* sums
) noexcept nogil:
    cdef const Moment* moment
    cdef Py_ssize_t m
    for m in range(plan.n_moments):
        moment = plan.moments + m
        # Constant arguments give each common case its own branch-free loop.
        if moment.weights != NULL and moment.degree == 1:
            add_moment(1, moment.weights, plan, m, tile, outputs, sums)
        elif moment.weights != NULL:
            add_moment(moment.degree, moment.weights, plan, m, tile, outputs, sums)
        elif moment.degree == 1:
            add_moment(1, NULL, plan, m, tile, outputs, sums)
        elif moment.degree == 2:
            add_moment(2, NULL, plan, m, tile, outputs, sums)
        else:
            add_moment(3, NULL, plan, m, tile, outputs, sums)


cdef inline void close_moments(
    const Plan* plan, const Item* item, const Tile* strip, Sums* sums
) noexcept nogil:
    """Each moment's part is the item's column sums, then its row sums."""
    cdef Py_ssize_t count = item.column_stop - item.column_start, m, i, lane
    cdef double* part
    cdef double* lanes
    cdef double total
    for m in range(plan.n_moments):
        part = item.part + m * (count + item.row_stop - item.row_start)
        if strip.row + strip.height == item.row_stop:
            memcpy(part, sums.by_column + m * sums.columns, count * sizeof(double))
        if not plan.moments[m].mirrored:
            continue
        for i in range(strip.height):
            lanes = sums.by_row + (m * sums.strip + i) * WIDE_LANES
            total = 0
            for lane in range(WIDE_LANES):
                total += lanes[lane]
            part[count + strip.row - item.row_start + i] = total
            store_wide(lanes, splat_wide(0))
