"""Count each cell's steps from an origin, to see whether a column lies on a grid."""
from cython cimport floating
from libc.math cimport fabs
from libc.stdint cimport int32_t, uint8_t

from .sweeps cimport run_ranges


cdef enum:
    SPAN = 512  # columns whose running extremes stay in L1

cdef double ROUNDER = 6755399441055744.0  # 1.5 * 2^52: adding it rounds to a whole number


cdef struct Counting:
    const char* values
    Py_ssize_t n_rows, stride, width, run
    const double* origin
    const double* steps
    uint8_t* codes
    double* extremes
    bint single


cdef inline void count_span(
    const Counting* job, const floating* values, Py_ssize_t run, Py_ssize_t left
) noexcept nogil:
    cdef Py_ssize_t i, k, count = min(job.width - left, <Py_ssize_t>SPAN)
    cdef double origin[SPAN]
    cdef double steps[SPAN]
    cdef double rates[SPAN]
    cdef double low[SPAN]
    cdef double high[SPAN]
    cdef double off[SPAN]
    cdef double gap, whole, miss
    cdef const floating* row
    cdef uint8_t* codes
    for k in range(count):
        origin[k], steps[k], rates[k] = job.origin[left + k], job.steps[left + k], 1 / job.steps[left + k]
        low[k] = high[k] = off[k] = 0
    for i in range(run * job.run, min((run + 1) * job.run, job.n_rows)):
        row, codes = <const floating*>(<const char*>values + i * job.stride) + left, job.codes + i * job.width
        for k in range(count):
            gap = row[k] - origin[k]
            whole = (gap * rates[k] + ROUNDER) - ROUNDER
            whole = whole if whole < 1e6 else 1e6
            whole = whole if whole > -1e6 else -1e6
            miss = fabs(gap - whole * steps[k])
            low[k] = low[k] if low[k] < whole else whole
            high[k] = high[k] if high[k] > whole else whole
            off[k] = off[k] if off[k] > miss else miss
            codes[left + k] = <uint8_t><int32_t>whole
    for k in range(count):
        job.extremes[(3 * run) * job.width + left + k] = -low[k]
        job.extremes[(3 * run + 1) * job.width + left + k] = high[k]
        job.extremes[(3 * run + 2) * job.width + left + k] = off[k]


cdef void count_runs(void* context, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Counting job = (<Counting*>context)[0]
    cdef Py_ssize_t run, left
    for run in range(start, stop):
        for left from 0 <= left < job.width by SPAN:
            if job.single:
                count_span(&job, <const float*>job.values, run, left)
            else:
                count_span(&job, <const double*>job.values, run, left)


def count_steps(
    const floating[:, :] values, const double[::1] origin, const double[::1] steps,
    uint8_t[:, ::1] codes, double[:, :, ::1] extremes, int threads,
):
    """Fill `codes` with the nearest whole number of steps, modulo 256. A row is contiguous.

    `extremes` is [run of rows, 3, column]: the most steps down, the most up, and the largest
    distance of a cell from the grid.
    """
    cdef Counting job = Counting(
        <const char*>&values[0, 0], values.shape[0], values.strides[0], values.shape[1],
        (values.shape[0] - 1) // extremes.shape[0] + 1, &origin[0], &steps[0], &codes[0, 0],
        &extremes[0, 0, 0], floating is float,
    )
    run_ranges(count_runs, &job, extremes.shape[0], 4 * job.run * job.width, threads)
