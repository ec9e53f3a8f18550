"""Sums over pairs of coded columns, on the rows where both are present.

A column gives each row a level, and each level a vector: a row of `features`, or an indicator.
Below, a[i] and b[i] are two columns' vectors, centred on the rows that they share.
"""
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport fabs, log, log1p, sqrt
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport calloc, free

import numpy as np

from .parallel cimport run_tasks
from .plan cimport round_up
from .simd cimport LANES, load, splat, store, sum_lanes, vec, vexp2, vmin


cdef enum:
    PAD = 4  # features and groups are padded with zeros to a multiple of this, the widest vector
    USUAL_WIDTH = 12         # of the default kernel's features
    ORDERED_ROWS = 1 << 14   # up to here a column's codes stay in cache, so any order reads as fast

cdef double LOG2_E = 1.4426950408889634


cdef struct Coded:
    Py_ssize_t n_rows, n_levels, width, n_groups
    const int32_t* codes      # -1 where the cell is missing
    const double* counts
    const double* features    # [level, width], or NULL for indicators
    const int32_t* groups     # runs of similar levels
    bint complete
    const int32_t* order      # the rows by level, or NULL


# One column on the rows of one pair.
cdef struct Side:
    const Coded* column
    double n, trace           # trace: the sum of |a|^2
    double* counts
    double* norms             # |a|^2 of each level
    double* mean
    double* shares            # of the rows, in each group
    double* group_means       # [width, group], unless the vectors are indicators


# Gets zeroed scratch: the size is set in `measure_pair`.
ctypedef void (*Measure)(const Side* a, const Side* b, double* scratch, double* out) noexcept nogil


cdef inline void add_scaled(double* to, double by, const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n):
        to[k] += by * x[k]


cdef inline double dot(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k, whole = n // LANES * LANES
    cdef vec lanes = splat(0)
    for k from 0 <= k < whole by LANES:
        lanes = lanes + load(x + k) * load(y + k)
    cdef double total = sum_lanes(lanes)
    for k in range(whole, n):
        total += x[k] * y[k]
    return total


cdef inline void multiply_block(
    int height, int vecs, const double* left, Py_ssize_t m, const double* right, Py_ssize_t n,
    Py_ssize_t depth, double* out,
) noexcept nogil:
    cdef vec totals[4][3]
    cdef Py_ssize_t k
    cdef int i, v
    for i in range(height):
        for v in range(vecs):
            totals[i][v] = splat(0)
    for k in range(depth):
        for i in range(height):
            for v in range(vecs):
                totals[i][v] = totals[i][v] + splat(left[k * m + i]) * load(right + k * n + v * LANES)
    for i in range(height):
        for v in range(vecs):
            store(out + i * n + v * LANES, totals[i][v])


cdef void multiply(
    const double* left, Py_ssize_t m, const double* right, Py_ssize_t n, Py_ssize_t depth, double* out
) noexcept nogil:
    """out = left' right, for [depth, m] and [depth, n] with m and n padded."""
    cdef Py_ssize_t i, j, whole = n // (3 * LANES) * (3 * LANES)
    for i from 0 <= i < m by 4:
        for j from 0 <= j < whole by 3 * LANES:
            multiply_block(4, 3, left + i, m, right + j, n, depth, out + i * n + j)
        for j from whole <= j < n by LANES:
            multiply_block(4, 1, left + i, m, right + j, n, depth, out + i * n + j)


cdef inline double* aligned(double* memory) noexcept nogil:
    return <double*>round_up(<Py_ssize_t>memory, PAD * sizeof(double))


cdef inline Py_ssize_t side_size(const Coded* own) noexcept nogil:
    return 2 * own.n_levels + own.width + own.n_groups * (1 + own.width * (own.features != NULL))


cdef double* take_side(Side* side, const Coded* own, const Coded* other, double* at) noexcept nogil:
    """Fill `side`, keeping its arrays from `at` on, and return where they end.

    Without `other` it is on all of its own rows.
    """
    cdef Py_ssize_t i, k, width = own.width
    cdef double gap, norm, mean_norm
    side[0] = Side(own, 0, 0, at, at + own.n_levels, at + 2 * own.n_levels, NULL, NULL)
    side.shares = side.mean + width
    side.group_means = side.shares + own.n_groups
    if other == NULL:
        add_scaled(side.counts, 1, own.counts, own.n_levels)
    else:
        for i in range(own.n_rows):
            if (own.codes[i] | other.codes[i]) >= 0:
                side.counts[own.codes[i]] += 1
    for i in range(own.n_levels):
        side.n += side.counts[i]
    if own.features == NULL:
        add_scaled(side.mean, 1 / max(side.n, 1), side.counts, own.n_levels)
    else:
        for i in range(own.n_levels):
            add_scaled(side.mean, side.counts[i] / max(side.n, 1), own.features + i * width, width)
    mean_norm = dot(side.mean, side.mean, width)
    for i in range(own.n_levels):
        norm = 0
        if own.features == NULL:
            norm = 1 - 2 * side.mean[i] + mean_norm
        else:
            for k in range(width):
                gap = own.features[i * width + k] - side.mean[k]
                norm += gap * gap
        side.norms[i] = norm
        side.trace += side.counts[i] * norm
        side.shares[own.groups[i]] += side.counts[i] / max(side.n, 1)
    for i in range(own.n_levels if own.features != NULL else 0):
        for k in range(width if side.counts[i] else 0):
            side.group_means[k * own.n_groups + own.groups[i]] += (
                side.counts[i] / side.n / side.shares[own.groups[i]] * own.features[i * width + k]
            )
    return at + side_size(own)


cdef inline double gather_rows(const Side* a, const Side* b, double* by_level) noexcept nogil:
    """As `scatter_rows`, a level at a time and so in registers."""
    cdef Coded left = a.column[0], right = b.column[0]
    cdef const double* right_norms = b.norms
    cdef vec totals[USUAL_WIDTH]
    cdef Py_ssize_t i, p, q, start = 0, stop
    cdef double norms = 0, own
    cdef int v
    for p in range(left.n_levels):
        stop, own = start + <Py_ssize_t>a.counts[p], 0
        for v in range(USUAL_WIDTH // LANES):
            totals[v] = splat(-a.counts[p]) * load(b.mean + v * LANES)
        for i in range(start, stop):
            q = right.codes[left.order[i]]
            own += right_norms[q]
            for v in range(USUAL_WIDTH // LANES):
                totals[v] = totals[v] + load(right.features + q * USUAL_WIDTH + v * LANES)
        for v in range(USUAL_WIDTH // LANES):
            store(by_level + p * USUAL_WIDTH + v * LANES, totals[v])
        norms, start = norms + a.norms[p] * own, stop
    return norms


cdef inline double scatter_rows(
    const Side* a, const Side* b, Py_ssize_t width, double* by_level
) noexcept nogil:
    """Add each row's b to the line of its level in a, and return the sum of |a|^2 |b|^2.

    A width of 0 stands for indicators.
    """
    cdef Coded left = a.column[0], right = b.column[0]
    cdef const double* left_norms = a.norms
    cdef const double* right_norms = b.norms
    cdef Py_ssize_t i, k, p, q
    cdef double norms = 0, before = 0
    cdef double* line
    for i in range(left.n_rows):
        p, q = left.codes[i], right.codes[i]
        if (p | q) >= 0:
            norms, before = before + left_norms[p] * right_norms[q], norms
            if width == 0:
                by_level[p * right.width + q] += 1
            line = by_level + p * width
            for k from 0 <= k < width by LANES:
                store(line + k, load(line + k) + load(right.features + q * width + k))
    for p in range(left.n_levels):
        add_scaled(by_level + p * right.width, -a.counts[p], b.mean, right.width)
    return norms + before


cdef double cross(const Side* a, const Side* b, double* product, double* scratch) noexcept nogil:
    """Set `product` to the sum of a b', and return the sum of |a|^2 |b|^2.

    If only one column has indicators, it must be the first.
    """
    cdef const Coded* left = a.column
    cdef Py_ssize_t width = b.column.width
    cdef double* by_level = product if left.features == NULL else scratch
    cdef double norms
    if b.column.features == NULL:
        norms = scatter_rows(a, b, 0, by_level)
    elif width != USUAL_WIDTH:
        norms = scatter_rows(a, b, width, by_level)
    elif left.order != NULL and b.column.complete:
        norms = gather_rows(a, b, by_level)
    else:
        norms = scatter_rows(a, b, USUAL_WIDTH, by_level)
    if left.features != NULL:
        multiply(left.features, left.width, by_level, width, left.n_levels, product)
    return norms


cdef void products(const Side* a, const Side* b, double* scratch, double* out) noexcept nogil:
    """The number of rows, |sum of a b'|^2, and the sums of |a|^2 |b|^2, of |a|^2 and of |b|^2."""
    cdef Py_ssize_t size = a.column.width * b.column.width
    out[2] = cross(a, b, scratch, scratch + size)
    out[0], out[1], out[3], out[4] = a.n, dot(scratch, scratch, size), a.trace, b.trace


cdef void indicator_powers(const Side* a, double* out) noexcept nogil:
    """Of C = diag(counts) - counts counts' / n."""
    cdef double second = 0, third = 0, fourth = 0, low = 0, high = 0, count, middle, balance
    cdef Py_ssize_t i, _step
    for i in range(a.column.n_levels):
        count = a.counts[i]
        second += count * count
        third += count * count * count
        fourth += count * count * count * count
        low, high = max(low, min(count, high)), max(high, count)
    out[0] = second - 2 * third / a.n + (second / a.n) ** 2
    out[1] = third - 3 * fourth / a.n + 3 * second * third / a.n ** 2 - (second / a.n) ** 3
    # The top eigenvalue is the root of the secular equation between the two largest counts.
    while low > 0 and high - low > 1e-3 * low:
        middle, balance = sqrt(low * high), 0
        for i in range(a.column.n_levels):
            balance += a.counts[i] / (a.counts[i] - middle)
        low, high = (low, middle) if balance > 0 else (middle, high)
    out[2] = high


cdef void powers(const Side* a, const Side* b, double* scratch, double* out) noexcept nogil:
    """tr C^2, tr C^3 and a close upper bound on the top eigenvalue of C, the sum of a a'.

    Then the sum of |a|^4.
    """
    cdef Py_ssize_t i, j, k, width = a.column.width
    cdef double* centred = scratch
    cdef double* matrix = scratch + width
    cdef double entry, fourth = 0
    for i in range(a.column.n_levels):
        out[3] += a.counts[i] * a.norms[i] * a.norms[i]
    if a.column.features == NULL:
        indicator_powers(a, out)
        return
    for i in range(a.column.n_levels):
        for k in range(width):
            centred[k] = a.column.features[i * width + k] - a.mean[k]
        for k in range(width):
            add_scaled(matrix + k * width, a.counts[i] * centred[k], centred, width)
    for j in range(width):
        for k in range(width):
            entry = dot(matrix + j * width, matrix + k * width, width)
            out[0] += entry * (j == k)
            out[1] += entry * matrix[j * width + k]
            fourth += entry * entry
    out[2] = sqrt(sqrt(fourth))


cdef void project(const Side* side, const double* matrix, Py_ssize_t size, double* out) noexcept nogil:
    """out[:, g] = matrix' (the mean vector of group g), for a [width, size] matrix."""
    cdef const Coded* own = side.column
    cdef Py_ssize_t i, g, n_groups = own.n_groups
    cdef double value
    if own.features != NULL:
        multiply(matrix, size, side.group_means, n_groups, own.width, out)
    for g in range(own.n_levels if own.features == NULL else 0):
        for i in range(size):
            out[i * n_groups + g] = matrix[g * size + i]
    for i in range(size):
        value = dot(out + i * n_groups, side.shares, n_groups)
        for g in range(n_groups):
            out[i * n_groups + g] = out[i * n_groups + g] - value if side.shares[g] > 0 else 0


cdef double rate_ratio(
    const double* table, const double* down, Py_ssize_t height, const double* across, Py_ssize_t length,
    double target,
) noexcept nogil:
    """Cramer's rate for a mean of `target`, over that of a normal law, capped at 1.

    The mean is of entries of a centred table, whose row and column are drawn independently.
    """
    cdef Py_ssize_t i, j, _step
    cdef double variance, largest, best = 0, tilt, total, first, second, move
    cdef double lanes[LANES]
    cdef vec h, weight, totals, firsts, seconds = splat(0), least = splat(0)
    for i in range(height):
        for j from 0 <= j < length by LANES:
            h = load(table + i * length + j)
            seconds, least = seconds + splat(down[i]) * load(across + j) * h * h, vmin(least, -h)
    store(lanes, least)
    variance, largest = sum_lanes(seconds), 0
    for j in range(LANES):
        largest = max(largest, -lanes[j])
    if not (variance > 0 and target > 0):
        return 1
    tilt = log1p(largest * target / variance) / largest  # Bennett's, which never overshoots
    for _step in range(12):
        totals = firsts = seconds = splat(0)
        for i in range(height):
            for j from 0 <= j < length by LANES:
                h = load(table + i * length + j)
                weight = vexp2(splat(tilt * LOG2_E) * (h - splat(largest)))
                weight = weight * splat(down[i]) * load(across + j)
                totals, firsts, seconds = totals + weight, firsts + weight * h, seconds + weight * h * h
        total, first, second = sum_lanes(totals), sum_lanes(firsts), sum_lanes(seconds)
        first /= total
        best = max(best, (tilt * (target - largest) - log(total)) * 2 * variance / (target * target))
        move = (target - first) / (second / total - first * first)
        if best >= 1 or not fabs(move) > 0.02 * tilt:
            break
        tilt += min(move, 1.5 / largest)
    return min(best, 1)


cdef void rates(const Side* a, const Side* b, double* scratch, double* out) noexcept nogil:
    """`rate_ratio` for the mean over rows of a' W b, with W the sum of a b' held fixed."""
    cdef const Coded* left = a.column
    cdef const Coded* right = b.column
    cdef double* half = scratch + left.width * right.width
    cdef double* table = half + right.width * left.n_groups
    cdef double total = 0, before = 0
    cdef Py_ssize_t i, p, q
    cross(a, b, scratch, table + left.n_groups * right.n_groups)
    project(a, scratch, right.width, half)
    project(b, half, left.n_groups, table)
    for i in range(left.n_rows):
        p, q = left.codes[i], right.codes[i]
        if (p | q) >= 0:
            total, before = before + table[left.groups[p] * right.n_groups + right.groups[q]], total
    out[0] = rate_ratio(table, a.shares, left.n_groups, b.shares, right.n_groups, (total + before) / a.n)


cdef class Columns:
    """Holds objects with `codes`, `counts`, `features` and `groups`, as in screen/_levels.py."""

    cdef Coded* columns
    cdef Side* sides  # each on all its rows
    cdef list kept_alive
    cdef Measure measure
    cdef const int64_t[::1] left, right
    cdef double[:, ::1] out
    cdef bint out_of_memory

    def __init__(self, columns):
        cdef const int32_t[::1] codes, groups, order
        cdef const double[::1] counts
        cdef const double[:, ::1] features
        cdef double[::1] memory
        cdef Coded* coded
        self.kept_alive = [list(columns), padded := {}]
        self.columns = coded = <Coded*>PyMem_Calloc(len(columns), sizeof(Coded))
        self.sides = <Side*>PyMem_Calloc(len(columns), sizeof(Side))
        if coded == NULL or self.sides == NULL:
            raise MemoryError
        for column in columns:
            codes, counts, groups = column.codes, column.counts, column.groups
            coded[0] = Coded(
                len(codes), len(counts), round_up(len(counts), PAD), round_up(column.groups.max() + 1, PAD),
                &codes[0], &counts[0], NULL, &groups[0], column.complete, NULL,
            )
            if (own := column.features) is not None:
                if id(own) not in padded:  # columns without ties share theirs
                    memory = np.zeros(len(own) * round_up(own.shape[1], PAD) + PAD)
                    start = aligned(&memory[0]) - &memory[0]
                    padded[id(own)] = np.reshape(memory[start : len(memory) - PAD + start], (len(own), -1))
                    padded[id(own)][:, : own.shape[1]] = own
                features = padded[id(own)]
                coded.features, coded.width = &features[0, 0], features.shape[1]
            if coded.complete and coded.n_rows <= ORDERED_ROWS and own is not None:
                order = np.argsort(column.codes.astype(np.int16), kind="stable").astype(np.int32)
                self.kept_alive.append(order)
                coded.order = &order[0]
            self.kept_alive.append(np.zeros(side_size(coded)))
            memory = self.kept_alive[len(self.kept_alive) - 1]
            take_side(self.sides + (coded - self.columns), coded, NULL, &memory[0])
            coded += 1

    def __dealloc__(self):
        PyMem_Free(self.columns)
        PyMem_Free(self.sides)

    cdef void measure_pair(self, Py_ssize_t index) noexcept nogil:
        cdef Side a = self.sides[self.left[index]], b = self.sides[self.right[index]]
        cdef const Coded* p = a.column
        cdef const Coded* q = b.column
        cdef Py_ssize_t size = side_size(p) * (not q.complete) + side_size(q) * (not p.complete)
        if self.measure == powers:
            size += p.width * (1 + p.width * (p.features != NULL))
        else:
            size += (p.width + p.n_levels * (p.features != NULL)) * q.width
        if self.measure == rates:
            size += p.n_groups * (q.width + q.n_groups)
        cdef double* memory = <double*>calloc(size + PAD, sizeof(double))
        cdef double* scratch = aligned(memory)
        if memory == NULL:
            self.out_of_memory = True
            return
        if not q.complete:
            scratch = take_side(&a, p, q, scratch)
        if not p.complete:
            scratch = take_side(&b, q, p, scratch)
        if a.n:
            self.measure(&a, &b, scratch, &self.out[index, 0])
        free(memory)

    def run(self, str name, left, right, out, int threads):
        """Fill the zeroed out[k] with the named measure of columns left[k] and right[k]."""
        self.measure = products if name == "products" else powers if name == "powers" else rates
        self.left, self.right, self.out = left, right, out
        with nogil:
            run_tasks(measure_one, <void*>self, self.left.shape[0], threads)
        if self.out_of_memory:
            raise MemoryError("no memory is left for the table of one pair of columns")


cdef void measure_one(void* context, Py_ssize_t index, int slot) noexcept nogil:
    (<Columns>context).measure_pair(index)
