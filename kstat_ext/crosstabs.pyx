"""Sums over pairs of coded columns, on the rows where both are present.

A column gives each row a level, and each level a vector: a row of `features`, or an indicator.
Below, a[i] and b[i] are two columns' vectors, centred on the rows that they share.
"""
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport exp, fabs, log, log1p, sqrt
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport calloc, free

from .parallel cimport run_tasks


cdef struct Coded:
    Py_ssize_t n_rows, n_levels, width, n_groups
    const int32_t* codes      # -1 where the cell is missing
    const double* counts
    const double* features    # [level, width], or NULL for indicators
    const int32_t* groups     # runs of similar levels
    bint complete


# One column on the rows of one pair.
cdef struct Side:
    const Coded* column
    double n, trace           # trace: the sum of |a|^2
    double* counts
    double* norms             # |a|^2 of each level
    double* mean


# Gets zeroed scratch: the size is set in `measure_pair`.
ctypedef void (*Measure)(const Side* a, const Side* b, double* scratch, double* out) noexcept nogil


cdef inline void add_scaled(double* to, double by, const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n):
        to[k] += by * x[k]


cdef inline double dot(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k
    cdef double total = 0
    for k in range(n):
        total += x[k] * y[k]
    return total


cdef double* take_side(Side* side, const Coded* own, const Coded* other, double* at) noexcept nogil:
    """Fill `side`, keeping its arrays from `at` on, and return where they end."""
    cdef Py_ssize_t i, k, width = own.width
    cdef double gap, norm, mean_norm
    side[0] = Side(own, 0, 0, at, at + own.n_levels, at + 2 * own.n_levels)
    if other.complete:
        add_scaled(side.counts, 1, own.counts, own.n_levels)
    else:
        for i in range(own.n_rows):
            if (own.codes[i] | other.codes[i]) >= 0:
                side.counts[own.codes[i]] += 1
    for i in range(own.n_levels):
        side.n += side.counts[i]
    if own.features == NULL:
        add_scaled(side.mean, 1 / max(side.n, 1), side.counts, width)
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
    return side.mean + width


cdef double cross(const Side* a, const Side* b, double* product, double* scratch) noexcept nogil:
    """Set `product` to the sum of a b', and return the sum of |a|^2 |b|^2."""
    cdef const Coded* left = a.column
    cdef const Coded* right = b.column
    cdef Py_ssize_t i, k, p, q, width = right.width
    cdef double* by_level = product if left.features == NULL else scratch
    cdef double norms = 0
    for i in range(left.n_rows):
        p, q = left.codes[i], right.codes[i]
        if (p | q) >= 0:
            norms += a.norms[p] * b.norms[q]
            if right.features == NULL:
                by_level[p * width + q] += 1
            else:
                add_scaled(by_level + p * width, 1, right.features + q * width, width)
    for p in range(left.n_levels):
        add_scaled(by_level + p * width, -a.counts[p], b.mean, width)
        if left.features != NULL:
            for k in range(left.width):
                add_scaled(
                    product + k * width, left.features[p * left.width + k], by_level + p * width, width
                )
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


cdef double* project(
    const Side* side, const double* matrix, Py_ssize_t size, double* shares, double* out
) noexcept nogil:
    """out[:, g] = matrix' (the mean vector of group g), for a [width, size] matrix.

    Also fills each group's share of the rows. Returns the end of `out`, and uses memory past it.
    """
    cdef const Coded* own = side.column
    cdef Py_ssize_t i, k, g, n_groups = own.n_groups, width = own.width
    cdef double* means = out + size * n_groups
    cdef double value
    for i in range(own.n_levels):
        shares[own.groups[i]] += side.counts[i] / side.n
        if own.features != NULL:
            add_scaled(
                means + own.groups[i] * width, side.counts[i] / side.n, own.features + i * width, width
            )
    for g in range(n_groups):
        for k in range(width if own.features != NULL and shares[g] else 0):
            value = means[g * width + k] / shares[g]
            for i in range(size):
                out[i * n_groups + g] += value * matrix[k * size + i]
        for i in range(size if own.features == NULL else 0):
            out[i * n_groups + g] = matrix[g * size + i]
    for i in range(size):
        value = dot(out + i * n_groups, shares, n_groups)
        for g in range(n_groups):
            out[i * n_groups + g] = (out[i * n_groups + g] - value) * (shares[g] > 0)
    return means + (n_groups * width if own.features != NULL else 0)


cdef double rate_ratio(
    const double* table, const double* down, Py_ssize_t height, const double* across, Py_ssize_t length,
    double target,
) noexcept nogil:
    """Cramer's rate for a mean of `target`, over that of a normal law, capped at 1.

    The mean is of entries of a centred table, whose row and column are drawn independently.
    """
    cdef Py_ssize_t i, j, _step
    cdef double variance = 0, largest = 0, best = 0, tilt, h, weight, total, first, second, move
    for i in range(height):
        for j in range(length):
            h = table[i * length + j]
            variance += down[i] * across[j] * h * h
            largest = max(largest, h)
    if not (variance > 0 and target > 0):
        return 1
    tilt = log1p(largest * target / variance) / largest  # Bennett's, which never overshoots
    for _step in range(12):
        total = first = second = 0
        for i in range(height):
            for j in range(length):
                h = table[i * length + j]
                weight = down[i] * across[j] * exp(tilt * h)
                total += weight
                first += weight * h
                second += weight * h * h
        first /= total
        best = max(best, (tilt * target - log(total)) * 2 * variance / (target * target))
        move = (target - first) / (second / total - first * first)
        if best >= 1 or not fabs(move) > 0.02 * tilt:
            break
        tilt += min(move, 1.5 / largest)
    return min(best, 1)


cdef void rates(const Side* a, const Side* b, double* scratch, double* out) noexcept nogil:
    """`rate_ratio` for the mean over rows of a' W b, with W the sum of a b' held fixed."""
    cdef const Coded* left = a.column
    cdef const Coded* right = b.column
    cdef double* across = scratch
    cdef double* down = across + left.n_groups
    cdef double* product = down + right.n_groups
    cdef double* by_level = product + left.width * right.width
    cdef double* half = by_level + left.n_levels * right.width
    cdef double total = 0
    cdef Py_ssize_t i
    cross(a, b, product, by_level)
    cdef double* table = project(a, product, right.width, across, half)
    project(b, half, left.n_groups, down, table)
    for i in range(left.n_rows):
        if (left.codes[i] | right.codes[i]) >= 0:
            total += table[left.groups[left.codes[i]] * right.n_groups + right.groups[right.codes[i]]]
    out[0] = rate_ratio(table, across, left.n_groups, down, right.n_groups, total / a.n)


cdef class Columns:
    """Holds objects with `codes`, `counts`, `features` and `groups`, as in screen/_levels.py."""

    cdef Coded* columns
    cdef list kept_alive
    cdef Measure measure
    cdef const int64_t[::1] left, right
    cdef double[:, ::1] out
    cdef bint out_of_memory

    def __init__(self, columns):
        cdef const int32_t[::1] codes, groups
        cdef const double[::1] counts
        cdef const double[:, ::1] features
        cdef Coded* coded
        self.kept_alive = list(columns)
        self.columns = coded = <Coded*>PyMem_Calloc(len(columns), sizeof(Coded))
        if coded == NULL:
            raise MemoryError
        for column in self.kept_alive:
            codes, counts, groups = column.codes, column.counts, column.groups
            coded[0] = Coded(
                len(codes), len(counts), len(counts), column.groups.max() + 1,
                &codes[0], &counts[0], NULL, &groups[0], column.complete,
            )
            if column.features is not None:
                features = column.features
                coded.features, coded.width = &features[0, 0], features.shape[1]
            coded += 1

    def __dealloc__(self):
        PyMem_Free(self.columns)

    cdef void measure_pair(self, Py_ssize_t index) noexcept nogil:
        cdef const Coded* p = self.columns + self.left[index]
        cdef const Coded* q = self.columns + self.right[index]
        cdef Py_ssize_t size = 4 * (p.n_levels + q.n_levels + p.width + q.width)
        cdef Side a, b
        if self.measure != powers:
            size += (p.width + p.n_levels) * q.width
        if self.measure == rates:
            size += p.n_groups * (q.width + q.n_groups)
            size += q.n_groups * q.width if q.features != NULL else 0
        if p.features != NULL:
            size += p.width * (p.width + p.n_groups)
        cdef double* memory = <double*>calloc(size, sizeof(double))
        if memory == NULL:
            self.out_of_memory = True
            return
        cdef double* scratch = take_side(&b, q, p, take_side(&a, p, q, memory))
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
