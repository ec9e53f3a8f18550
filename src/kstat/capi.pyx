"""Kernel sums, MMD and HSIC on pointers, for Cython callers. capi.pxd is the interface."""
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport INFINITY, NAN, isfinite, log, sqrt
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from ._ext.plan cimport MANHATTAN, MOMENTS, PROFILE, SQUARED, Moment, Stages, Step
from ._ext.walk cimport Region, Walk, end_walk, next_slab, run_slab, size_items, start_walk

from kstat._engine import builds, points


cdef const Stages* stages = <Stages*>PyCapsule_GetPointer(
    builds.stages(builds.instruction_set, sizeof(double)), b"kstat.stages"
)
cdef int EXPONENTIAL = points.FORMULAS.index("exponential")


cdef bint usable(Kernel kernel, Sample x, Py_ssize_t min_rows) noexcept nogil:
    cdef Py_ssize_t i, k
    if kernel.kind not in (GAUSSIAN, LAPLACIAN) or not 1e-300 <= kernel.bandwidth < INFINITY:
        return False
    if x.data == NULL or x.n_rows < min_rows or x.n_columns < 1:
        return False
    for i in range(x.n_rows):
        for k in range(x.n_columns):
            if not isfinite(x.data[i * x.row_stride + k]):
                return False
    return True


cdef void write_steps(Kernel kernel, Sample rows, Sample columns, double* scale, Step* steps) noexcept nogil:
    """A metric and its profile."""
    cdef bint squared = kernel.kind == GAUSSIAN
    cdef Py_ssize_t k
    for k in range(rows.n_columns):
        scale[k] = (sqrt(0.5) if squared else 1) / kernel.bandwidth
    steps[0] = Step(
        SQUARED if squared else MANHATTAN, 0, squared, 0, 0, rows.n_columns, scale,
        rows.data, columns.data, rows.row_stride, columns.row_stride, NULL,
    )
    steps[1] = Step(PROFILE, EXPONENTIAL, False, -1 / log(2), 0, 0, NULL, NULL, NULL, 0, 0, NULL)


cdef bint walk_to_end(Walk* walk, int threads) except -1 nogil:
    size_items(walk)
    try:
        if not start_walk(walk, threads):
            return False
        while next_slab(walk):
            run_slab(walk)
    finally:
        end_walk(walk)
    return True


cdef double* column_sums(
    const Kernel* kernels, const Sample* rows, const Sample* columns, int n_kernels, bint triangle,
    int threads,
) noexcept nogil:
    """Column sums of K; for two kernels, of K, L and half of K∘L. The caller frees them."""
    cdef Step steps[4]
    cdef Moment moments[3]
    cdef Region region = Region(0, rows.n_rows, 0, columns.n_rows, triangle)
    cdef Walk walk
    cdef int k, n_moments = 2 * n_kernels - 1
    cdef Py_ssize_t size = n_moments * columns.n_rows
    cdef Py_ssize_t widest = max(rows[0].n_columns, rows[n_kernels - 1].n_columns)
    cdef double* sums = <double*>calloc(size + n_kernels * widest, sizeof(double))
    if sums == NULL:
        return NULL
    memset(&walk, 0, sizeof(Walk))
    for k in range(n_kernels):
        write_steps(kernels[k], rows[k], columns[k], sums + size + k * widest, steps + 2 * k)
        moments[k] = Moment(1, [k, 0, 0], n_kernels == 2, NULL)
    moments[2] = Moment(2, [0, 1, 0], False, NULL)
    walk.stages, walk.regions, walk.n_regions = stages, &region, 1
    walk.plan.steps, walk.plan.n_steps = steps, 2 * n_kernels
    walk.plan.n_outputs = walk.plan.depth = n_kernels
    walk.plan.n_rows, walk.plan.n_columns = rows.n_rows, columns.n_rows
    walk.plan.reduction, walk.plan.out = MOMENTS, sums
    walk.plan.moments, walk.plan.n_moments = moments, n_moments
    if succeeds(&walk, threads):
        return sums
    free(sums)
    return NULL


cdef bint succeeds(Walk* walk, int threads) noexcept nogil:
    return walk_to_end(walk, threads)  # an exception stops here, as False


cdef double add_up(const double* values, Py_ssize_t count) noexcept nogil:
    """Pairwise, so that rounding does not grow with the count."""
    if count <= 1:
        return values[0]
    return add_up(values, count // 2) + add_up(values + count // 2, count - count // 2)


cdef double pair_sum(Kernel kernel, Sample x, Sample y, bint triangle, int threads) noexcept nogil:
    cdef double* sums = column_sums(&kernel, &x, &y, 1, triangle, threads)
    cdef double value = add_up(sums, y.n_rows) if sums != NULL else NAN
    free(sums)
    return value


cdef bint comparable(Kernel kernel, Sample x, Sample y, Py_ssize_t min_rows) noexcept nogil:
    return x.n_columns == y.n_columns and usable(kernel, x, min_rows) and usable(kernel, y, min_rows)


cdef double total(Kernel kernel, Sample x, Sample y, int threads) noexcept nogil:
    return pair_sum(kernel, x, y, False, threads) if comparable(kernel, x, y, 1) else NAN


cdef int row_sums(Kernel kernel, Sample x, Sample y, double* out, int threads) noexcept nogil:
    if out == NULL or not comparable(kernel, x, y, 1):
        return -1
    cdef double* sums = column_sums(&kernel, &y, &x, 1, False, threads)
    if sums == NULL:
        return -1
    memcpy(out, sums, x.n_rows * sizeof(double))
    free(sums)
    return 0


cdef double mean_within(Kernel kernel, Sample x, bint unbiased, int threads) noexcept nogil:
    cdef double n = x.n_rows, pairs = 2 * pair_sum(kernel, x, x, True, threads)
    return pairs / (n * (n - 1)) if unbiased else (pairs + n) / (n * n)  # k(x, x) is 1


cdef double mmd2(Kernel kernel, Sample x, Sample y, bint unbiased, int threads) noexcept nogil:
    if not comparable(kernel, x, y, 2):
        return NAN
    cdef double between = pair_sum(kernel, x, y, False, threads) / x.n_rows / y.n_rows
    return mean_within(kernel, x, unbiased, threads) + mean_within(kernel, y, unbiased, threads) - 2 * between


cdef double hsic(
    Kernel x_kernel, Sample x, Kernel y_kernel, Sample y, bint unbiased, int threads
) noexcept nogil:
    cdef Py_ssize_t i, count = x.n_rows, least = 4 if unbiased else 2
    if y.n_rows != count or not usable(x_kernel, x, least) or not usable(y_kernel, y, least):
        return NAN
    cdef Kernel[2] kernels = [x_kernel, y_kernel]
    cdef Sample[2] samples = [x, y]
    cdef double* sums = column_sums(kernels, samples, samples, 2, True, threads)
    if sums == NULL:
        return NAN
    cdef double n = count, own = not unbiased
    cdef double totals = (add_up(sums, count) + own * n) * (add_up(sums + count, count) + own * n)
    cdef double joint = 2 * add_up(sums + 2 * count, count) + own * n
    for i in range(count):
        sums[i] = (sums[i] + own) * (sums[count + i] + own)
    cdef double rows = add_up(sums, count)
    free(sums)
    if unbiased:
        return (joint - 2 * rows / (n - 2) + totals / ((n - 1) * (n - 2))) / (n * (n - 3))
    return (joint - 2 * rows / n + totals / (n * n)) / (n * n)
