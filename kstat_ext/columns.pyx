"""Linear-time sweeps over the cells of a table."""
from cython cimport floating
from libc.math cimport copysign, fabs, isfinite, log1p, rint
from libc.stdint cimport int64_t

from .parallel cimport run_tasks
from .plan cimport round_up


cdef enum:
    TASK_ROWS = 256
    TASK_COLUMNS = 16
    SEARCHES = 8  # binary searches in flight: each step waits for a load

cdef double ROUNDER = 6755399441055744.0  # 1.5 * 2^52: adding it rounds to a whole number


def all_finite(const floating[:, :] values):
    cdef Py_ssize_t i, k, count = values.shape[0] * values.shape[1]
    cdef floating poison[16]
    cdef floating total = 0
    cdef const floating* flat
    if count == 0:
        return True
    if abs(values.strides[0]) < abs(values.strides[1]):
        values = values.T
    with nogil:
        # x - x is 0 unless x is infinite or NaN.
        if values.strides[1] == sizeof(floating) and (
            values.strides[0] == values.shape[1] * values.strides[1]
        ):
            flat = &values[0, 0]
            for k in range(16):
                poison[k] = 0
            for i in range(0, count - 15, 16):
                for k in range(16):
                    poison[k] += flat[i + k] - flat[i + k]
            for k in range(16):
                total += poison[k]
            for i in range(count // 16 * 16, count):
                total += flat[i] - flat[i]
        else:
            for i in range(values.shape[0]):
                for k in range(values.shape[1]):
                    total += values[i, k] - values[i, k]
    return total == 0


def gather_positive_pairs(double[:, ::1] table):
    """Move the positive values above the diagonal to the start of the table, and count them."""
    cdef double* front = &table[0, 0]
    cdef Py_ssize_t i, j, count = 0
    cdef double value
    with nogil:
        for i in range(table.shape[0]):
            for j in range(i + 1, table.shape[1]):
                value = front[count] = table[i, j]
                count += value > 0
    return count


def mirror(double[:, ::1] table, const double[::1] diagonal):
    """Complete a symmetric table from its entries above the diagonal."""
    cdef Py_ssize_t n = table.shape[0], left, i, j
    with nogil:
        for left from 0 <= left < n by 16:
            for i in range(left, n):
                for j in range(left, min(left + 16, i)):
                    table[i, j] = table[j, i]
        for i in range(n):
            table[i, i] = diagonal[i]


cdef struct Mapping:
    const char* values
    Py_ssize_t n_rows, row_stride, column_stride, n_columns
    const int64_t* columns
    const int64_t* starts
    const double* knots
    const double* scores
    const double* tails
    double step
    void* out
    Py_ssize_t out_stride
    bint single


cdef inline double score_at(const Mapping* job, Py_ssize_t k, Py_ssize_t at, double x) noexcept nogil:
    cdef double gap = x - job.knots[at]
    if 0 < gap and at + 1 < job.starts[k + 1]:
        return job.scores[at] + (job.scores[at + 1] - job.scores[at]) * (
            gap / (job.knots[at + 1] - job.knots[at])
        )
    cdef float rounded = x
    if not isfinite(x):
        return 0
    if gap == 0 or (rounded == <float>job.knots[at] and rounded != rint(rounded)):
        return job.scores[at]
    if fabs(gap) <= 1.5e-14 * fabs(job.knots[at]) and x != rint(x):  # a few last bits
        return job.scores[at]
    return job.scores[at] + copysign(
        job.tails[2 * k] + log1p(min(fabs(gap) / job.tails[2 * k + 1], 1e300)), gap
    )


cdef inline void map_line(const Mapping* job, Py_ssize_t k, double* x, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, span, half
    cdef const double* at[SEARCHES]
    cdef double rate = 1 / job.step if job.step else 0
    cdef int s
    for i from 0 <= i < count by SEARCHES:
        for s in range(SEARCHES):
            at[s] = job.knots + job.starts[k]
        span = job.starts[k + 1] - job.starts[k]
        while span > 1:
            half = span // 2
            for s in range(SEARCHES):
                at[s] += half * (at[s][half] <= x[i + s])
            span -= half
        for s in range(SEARCHES):
            x[i + s] = score_at(job, k, at[s] - job.knots, x[i + s])
    for i in range(count if rate else 0):
        x[i] = ((x[i] * rate + ROUNDER) - ROUNDER) * job.step


cdef void map_rows(void* context, Py_ssize_t task, int slot) noexcept nogil:
    """Through a transposed copy: in a wide table a column's cells would evict each other."""
    cdef Mapping job = (<Mapping*>context)[0]
    cdef Py_ssize_t down = (job.n_rows - 1) // TASK_ROWS + 1, k, i
    cdef Py_ssize_t top = task % down * TASK_ROWS, left = task // down * TASK_COLUMNS
    cdef Py_ssize_t height = min(job.n_rows - top, <Py_ssize_t>TASK_ROWS)
    cdef Py_ssize_t width = min(job.n_columns - left, <Py_ssize_t>TASK_COLUMNS)
    cdef double lines[TASK_COLUMNS][TASK_ROWS + SEARCHES]
    cdef const char* row
    cdef const char* cell
    for i in range(round_up(height, SEARCHES)):
        row = job.values + (top + min(i, height - 1)) * job.row_stride
        for k in range(width):
            cell = row + job.columns[left + k] * job.column_stride
            lines[k][i] = (<const float*>cell)[0] if job.single else (<const double*>cell)[0]
    for k in range(width):
        map_line(&job, left + k, lines[k], height)
    for i in range(height):
        for k in range(width):
            if job.single:
                (<float*>job.out)[(top + i) * job.out_stride + left + k] = lines[k][i]
            else:
                (<double*>job.out)[(top + i) * job.out_stride + left + k] = lines[k][i]


def interpolate(
    const floating[:, :] values, const int64_t[::1] columns, const int64_t[::1] starts,
    const double[::1] knots, const double[::1] scores, const double[:, ::1] tails, double step,
    floating[:, ::1] out, int threads,
):
    """Map values[:, columns[k]] through knots[starts[k]:starts[k + 1]] into out[:, k].

    A value beyond the knots moves on by tails[k, 0] + log1p(gap / tails[k, 1]), unless it and
    the last knot differ only by rounding. NaN maps to 0. Unless `step` is 0, the results are
    rounded to its multiples.
    """
    cdef Mapping job = Mapping(
        <const char*>&values[0, 0], values.shape[0], values.strides[0], values.strides[1],
        columns.shape[0], &columns[0], &starts[0], &knots[0], &scores[0], &tails[0, 0], step,
        &out[0, 0], out.shape[1], floating is float,
    )
    cdef Py_ssize_t down = (job.n_rows + TASK_ROWS - 1) // TASK_ROWS
    with nogil:
        run_tasks(map_rows, &job, down * ((job.n_columns - 1) // TASK_COLUMNS + 1), threads)
