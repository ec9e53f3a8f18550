# Shared by the linear-time routes (grids.pyx, scans.pyx): long sums, and interruptible loops.
from cpython.exc cimport PyErr_CheckSignals

from .parallel cimport run_tasks


cdef enum:
    RUN = 32             # plain additions before a sum is carried over without loss
    TASK_WORK = 1 << 19  # multiply-adds, of about 0.2 ns each
    SLAB_WORK = 1 << 27  # per thread: signals are handled between slabs


cdef inline void carry(double* total, double* part, Py_ssize_t size) noexcept nogil:
    """Add `part` to `total`, and leave in it what the addition rounded away.

    A plain sum of a million equal values is off by 1e-11 of itself.
    """
    cdef Py_ssize_t k
    cdef double grown
    for k in range(size):
        grown = total[k] + part[k]
        part[k] -= grown - total[k]
        total[k] = grown


ctypedef void (*RangeTask)(void* context, Py_ssize_t start, Py_ssize_t stop) noexcept nogil


cdef struct Ranges:
    RangeTask task
    void* context
    Py_ssize_t first, length, count


cdef inline void run_range(void* context, Py_ssize_t index, int slot) noexcept nogil:
    cdef const Ranges* ranges = <Ranges*>context
    cdef Py_ssize_t start = (ranges.first + index) * ranges.length
    ranges.task(ranges.context, start, min(start + ranges.length, ranges.count))


cdef inline int run_ranges(
    RangeTask task, void* context, Py_ssize_t count, Py_ssize_t work_each, int threads
) except -1:
    """Run `count` independent pieces of work. Called with the GIL, which it releases."""
    cdef Ranges ranges = Ranges(task, context, 0, TASK_WORK // work_each + 1, count)
    cdef Py_ssize_t tasks = (count + ranges.length - 1) // ranges.length
    cdef Py_ssize_t slab = threads * (SLAB_WORK // (ranges.length * work_each) + 1)
    if count * work_each < 8 * TASK_WORK:
        threads = 1
    while ranges.first < tasks:
        with nogil:
            run_tasks(run_range, &ranges, min(slab, tasks - ranges.first), threads)
        PyErr_CheckSignals()
        ranges.first += slab
    return 0
