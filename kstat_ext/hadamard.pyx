"""The sum of the elementwise product of symmetric tables, each in its own order of rows."""
from libc.stdint cimport int64_t

from .parallel cimport run_tasks


cdef struct Job:
    const double* tables   # [table, row, column]
    const int64_t* orders  # [draw, table - 1, row]: the first table stays in place
    double* lines          # [slot, column]
    double* out
    Py_ssize_t n_tables, n


cdef void one_draw(void* context, Py_ssize_t draw, int slot) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t n = job.n, t, i, j
    cdef double* line = job.lines + slot * n
    cdef const double* so_far
    cdef const double* factor
    cdef const int64_t* order
    cdef double total = 0, even, odd
    for i in range(n):
        so_far = job.tables + i * n
        for t in range(1, job.n_tables):
            order = job.orders + (draw * (job.n_tables - 1) + t - 1) * n
            factor = job.tables + (t * n + order[i]) * n
            for j in range(i + 1):
                line[j] = so_far[j] * factor[order[j]]
            so_far = line
        even = odd = 0
        for j in range(0, i - 1, 2):
            even += line[j]
            odd += line[j + 1]
        total += 2 * (even + odd + (line[i - 1] if i % 2 else 0)) + line[i]
    job.out[draw] = total


def product_sums(
    const double[:, :, ::1] tables, const int64_t[:, :, ::1] orders, double[:, ::1] lines,
    double[::1] out,
):
    """Fill out[draw], for two tables or more. `lines` is scratch, with one row per thread."""
    cdef Job job = Job(
        &tables[0, 0, 0], &orders[0, 0, 0], &lines[0, 0], &out[0], tables.shape[0], tables.shape[1]
    )
    with nogil:
        run_tasks(one_draw, &job, orders.shape[0], lines.shape[0])
