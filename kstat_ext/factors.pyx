"""Factorisations of symmetric matrices. LAPACK's bits change with its thread count."""
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport copysign, log, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memset

from .simd cimport LANES, load, splat, store, sum_lanes, vec


cdef enum:
    SLAB_CELLS = 1 << 26  # swept between checks for Ctrl-C


cdef double NEGLIGIBLE = 1e-20  # beside entries of size 1; what is left would go subnormal


cdef inline void subtract(double* out, double factor, const double* row, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] -= factor * row[i]


cdef inline void subtract_rows(
    double* out, const double* factors, Py_ssize_t factor_step,
    const double* rows, Py_ssize_t row_step, Py_ssize_t count, Py_ssize_t n,
) noexcept nogil:
    """out -= the sum of factors[k] * rows[k], four rows to a sweep."""
    cdef Py_ssize_t i, k = 0
    cdef double a, b, c, d
    cdef const double* row
    while k + 4 <= count:
        a, b = factors[k * factor_step], factors[(k + 1) * factor_step]
        c, d = factors[(k + 2) * factor_step], factors[(k + 3) * factor_step]
        row = rows + k * row_step
        for i in range(n):
            out[i] -= (a * row[i] + b * row[i + row_step]) + (
                c * row[i + 2 * row_step] + d * row[i + 3 * row_step]
            )
        k += 4
    while k < count:
        subtract(out, factors[k * factor_step], rows + k * row_step, n)
        k += 1


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef vec totals = splat(0)
    cdef Py_ssize_t i, whole = n // LANES * LANES
    for i from 0 <= i < whole by LANES:
        totals = totals + load(a + i) * load(b + i)
    cdef double total = sum_lanes(totals)
    for i in range(whole, n):
        total += a[i] * b[i]
    return total


def greedy_cholesky(
    const double[:, ::1] block, const double[::1] floor, double[::1] residual,
    double[:, ::1] factor, int64_t[::1] pivots,
):
    """block = factor.T @ factor + a rest whose diagonal, `residual`, starts as the block's.

    Pivots on the largest residual above its floor while `factor` has room. Returns the rank.
    """
    cdef Py_ssize_t n = block.shape[0], rank = 0, i, best
    cdef double scale
    cdef double* row
    with nogil:
        while rank < factor.shape[0]:
            best, scale = -1, 0
            for i in range(n):
                if residual[i] > scale and residual[i] > floor[i]:
                    best, scale = i, residual[i]
            if best < 0:
                break
            row, scale = &factor[rank, 0], 1 / sqrt(scale)
            for i in range(n):
                row[i] = block[best, i]
            subtract_rows(row, &factor[0, best], n, &factor[0, 0], n, rank, n)
            row[best] = residual[best]
            for i in range(n):
                row[i] *= scale
                residual[i] -= row[i] * row[i]
            residual[best], pivots[rank] = 0, best
            rank += 1
    return rank


def subtract_offsets(double[:, ::1] block, const double[::1] offsets, double[:, ::1] powers):
    """Take offsets[i] + offsets[j] from each entry, and zero the diagonal.

    `powers` gets each row's sum of squares, and of cubes.
    """
    cdef Py_ssize_t n = block.shape[0], i, j, whole = n // LANES * LANES
    cdef double* row
    cdef vec value, squares, cubes
    with nogil:
        for i in range(n):
            row, squares, cubes = &block[i, 0], splat(0), splat(0)
            for j in range(n):
                row[j] -= offsets[i] + offsets[j]
            row[i] = 0
            for j from 0 <= j < whole by LANES:
                value = load(row + j)
                squares, cubes = squares + value * value, cubes + value * value * value
            powers[0, i], powers[1, i] = sum_lanes(squares), sum_lanes(cubes)
            for j in range(whole, n):
                powers[0, i] += row[j] * row[j]
                powers[1, i] += row[j] * row[j] * row[j]


def invert_lower(const double[:, ::1] lower, double[:, ::1] inverse):
    """Fill `inverse`, which starts as zeros. The upper triangle is not read."""
    cdef Py_ssize_t n = lower.shape[0], i, k
    with nogil:
        for i in range(n):
            inverse[i, i] = 1
            subtract_rows(&inverse[i, 0], &lower[i, 0], 1, &inverse[0, 0], n, i, i)
            for k in range(i + 1):
                inverse[i, k] /= lower[i, i]


cdef inline double sweep_row(
    double* row, const double* v, const double* w, const double* u, double* y, Py_ssize_t n
) noexcept nogil:
    """From a row's diagonal on: add v w.T + w v.T, and take its part of matrix @ u from y."""
    cdef double a = v[0], b = w[0], c = u[0], value, total
    cdef vec values, totals = splat(0), others = splat(0)
    cdef Py_ssize_t j = 1
    row[0] += 2 * a * b
    while j + LANES <= n:
        values = load(row + j) + splat(a) * load(w + j) + splat(b) * load(v + j)
        store(row + j, values)
        store(y + j, load(y + j) - splat(c) * values)
        totals, others = others + values * load(u + j), totals  # in turns, to hide the latency
        j += LANES
    total = row[0] * c + sum_lanes(totals + others)
    while j < n:
        value = row[j] = row[j] + a * w[j] + b * v[j]
        y[j] -= c * value
        total += value * u[j]
        j += 1
    return total


cdef double clear_row(double* matrix, double* work, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    """Householder's step k. Its update waits for the next step's sweep, which halves the reads."""
    cdef double* u = matrix + k * n
    cdef double* y = work + k % 2 * n
    cdef double* w = work + (k + 1) % 2 * n
    cdef const double* v = u - n if k else w
    cdef Py_ssize_t i, m = n - k - 1
    for i in range(k, n):
        u[i] += v[k] * w[i] + w[k] * v[i]
    if m == 0:
        return 0
    cdef double length = sqrt(dot(u + k + 1, u + k + 1, m)), scale = 0
    cdef double norm = copysign(length, u[k + 1]) if length > NEGLIGIBLE else 0
    if norm != 0:
        u[k + 1] += norm
        scale = 1 / sqrt(norm * u[k + 1])
    for i in range(k + 1, n):
        u[i] *= scale
    memset(y, 0, n * sizeof(double))
    for i in range(k + 1, n):
        y[i] -= sweep_row(matrix + i * n + i, v + i, w + i, u + i, y + i, n - i)
    subtract(y + k + 1, dot(u + k + 1, y + k + 1, m) / 2, u + k + 1, m)
    return -norm


def tridiagonalise(double[:, ::1] matrix, double[::1] beside, double[:, ::1] work):
    """matrix = Q T Q.T, from its upper triangle, with entries of at most about 1.

    The diagonal becomes T's. Right of it, row k keeps the v of Q's factor I - v v.T.
    `work` is two rows of zeros.
    """
    cdef Py_ssize_t n = matrix.shape[0], k = 0, cells
    while k < n:
        with nogil:
            cells = 0
            while k < n and cells < SLAB_CELLS:
                beside[k] = clear_row(&matrix[0, 0], &work[0, 0], n, k)
                cells += (n - k) * (n - k) // 2
                k += 1
        PyErr_CheckSignals()


def reflect(const double[:, ::1] reduced, double[:, ::1] vectors, bint back):
    """Multiply each row of `vectors` by the Q.T of `tridiagonalise`, or `back` by Q."""
    cdef Py_ssize_t n = reduced.shape[0], step, k, t
    cdef double* part
    with nogil:
        for step in range(1, n):
            k = n - step if back else step
            for t in range(vectors.shape[0]):
                part = &vectors[t, k]
                subtract(part, dot(part, &reduced[k - 1, k], n - k), &reduced[k - 1, k], n - k)


def solve_shifted(
    const double[::1] diagonal, const double[::1] beside, const double[::1] shifts,
    double[:, :, ::1] vectors, double[:, ::1] pivots, double[::1] log_determinants,
):
    """Solve (T + shifts[s] I) x = vectors[:, t, s] in place, for a positive semidefinite T.

    Also gives each log det(I + T / shift). `pivots` is scratch of shape [row, shift].
    """
    cdef Py_ssize_t n = diagonal.shape[0], count = shifts.shape[0], i, t, s
    cdef double pivot, product
    with nogil:
        for s in range(count):
            log_determinants[s], product = 0, 1
            for i in range(n):
                pivot = diagonal[i] + shifts[s]
                if i:
                    pivot -= beside[i - 1] * beside[i - 1] * pivots[i - 1, s]
                pivot = max(pivot, shifts[s])  # only rounding could take it lower
                pivots[i, s] = 1 / pivot
                product *= pivot / shifts[s]
                if product > 1e200 or i == n - 1:
                    log_determinants[s] += log(product)
                    product = 1
        for i in range(1, n):
            for t in range(vectors.shape[1]):
                for s in range(count):
                    vectors[i, t, s] -= beside[i - 1] * pivots[i - 1, s] * vectors[i - 1, t, s]
        for i in range(n - 1, -1, -1):
            for t in range(vectors.shape[1]):
                for s in range(count):
                    if i + 1 < n:
                        vectors[i, t, s] -= beside[i] * vectors[i + 1, t, s]
                    vectors[i, t, s] *= pivots[i, s]
