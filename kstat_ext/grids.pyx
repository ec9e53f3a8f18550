"""Move weights between rows and the interpolation nodes of boxes, and between nearby boxes.

A box has `order` Chebyshev nodes along each of its one to three axes.
A row lies at `places`, from -1 to 1 along each axis of its box.
"""
import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t

from .simd cimport LANES, load_wide, splat_wide, store_wide, wide
from .sweeps cimport RUN, carry, run_ranges


cdef enum:
    MAX_ORDER = 32
    BATCH = 8  # rows whose basis values are computed side by side, in vectors


cdef struct Basis:
    int order, axes
    double nodes[MAX_ORDER]
    double scales[MAX_ORDER]
    const double* places
    Py_ssize_t n_rows, size  # size: the nodes of one box


ctypedef double Values[3][BATCH][MAX_ORDER]


def nodes(int order):
    return np.cos(np.pi * (np.arange(order) + 0.5) / order)


cdef Basis make_basis(const double[:, ::1] places, int order):
    cdef Basis basis
    cdef int k, m
    basis.order, basis.axes, basis.n_rows = order, places.shape[0], places.shape[1]
    basis.places, basis.size = &places[0, 0], 1
    for _ in range(basis.axes):
        basis.size *= order
    for k, node in enumerate(nodes(order)):
        basis.nodes[k] = node
    for k in range(order):
        basis.scales[k] = 1
        for m in range(order):
            if m != k:
                basis.scales[k] /= basis.nodes[k] - basis.nodes[m]
    return basis


cdef void evaluate(const Basis* basis, Py_ssize_t first, Values values) noexcept nogil:
    """The Lagrange polynomials at a batch of rows, as products from both ends: no division."""
    cdef double before[MAX_ORDER][BATCH]
    cdef double place[BATCH]
    cdef double running[BATCH]
    cdef int axis, k, b
    for axis in range(basis.axes):
        for b in range(BATCH):
            place[b] = basis.places[axis * basis.n_rows + min(first + b, basis.n_rows - 1)]
            running[b] = 1
        for k in range(basis.order):
            for b in range(BATCH):
                before[k][b] = running[b] * basis.scales[k]
                running[b] *= place[b] - basis.nodes[k]
        for b in range(BATCH):
            running[b] = 1
        for k in range(basis.order - 1, -1, -1):
            for b in range(BATCH):
                values[axis][b][k] = before[k][b] * running[b]
                running[b] *= place[b] - basis.nodes[k]


cdef inline void add_outer(
    double* out, double factor, const double* left, Py_ssize_t count, const double* right, int order
) noexcept nogil:
    """out[i, k] += factor * left[i] * right[k]."""
    cdef Py_ssize_t i
    cdef int k, whole = order - order % (2 * LANES)
    cdef double* cell
    cdef wide a, b, value
    for k from 0 <= k < whole by 2 * LANES:
        a = splat_wide(factor) * load_wide(right + k)
        b = splat_wide(factor) * load_wide(right + k + LANES)
        for i in range(count):
            cell, value = out + i * order + k, splat_wide(left[i])
            store_wide(cell, load_wide(cell) + value * a)
            store_wide(cell + LANES, load_wide(cell + LANES) + value * b)
    for k in range(whole, order):  # only in a build for vectors wider than the baseline's
        for i in range(count):
            out[i * order + k] += factor * right[k] * left[i]


cdef inline double bilinear(
    const double* table, const double* left, int count, const double* right, int order
) noexcept nogil:
    """The sum of table[i, k] * left[i] * right[k]."""
    cdef int i, k, whole = order - order % (2 * LANES)
    cdef wide a, b, value, sums = splat_wide(0)
    cdef double lanes[8]
    cdef double total = 0
    for k from 0 <= k < whole by 2 * LANES:
        a = b = splat_wide(0)
        for i in range(count):
            value = splat_wide(left[i])
            a = a + value * load_wide(table + i * order + k)
            b = b + value * load_wide(table + i * order + k + LANES)
        sums = sums + (a * load_wide(right + k) + b * load_wide(right + k + LANES))
    for k in range(whole, order):
        for i in range(count):
            total += table[i * order + k] * right[k] * left[i]
    store_wide(lanes, sums)
    for k in range(LANES):
        total += lanes[k]
    return total


def spread(
    const double[:, ::1] places, const int64_t[::1] boxes, const double[::1] weights,
    Py_ssize_t n_boxes, int order,
):
    """[box, node]: the sum over the box's rows of weight times Lagrange polynomial."""
    cdef Basis basis = make_basis(places, order)
    cdef Py_ssize_t first, row, box, size = basis.size, period = (1 << 22) // size * BATCH
    cdef double[:, ::1] totals = np.zeros((n_boxes, size))
    cdef double[:, ::1] parts = np.zeros((n_boxes, size))
    cdef int[::1] counts = np.zeros(n_boxes, np.intc)
    cdef Values values
    cdef double one = 1
    cdef double* part
    cdef int b, k
    with nogil:
        for first from 0 <= first < basis.n_rows by BATCH:
            evaluate(&basis, first, values)
            for b in range(min(<Py_ssize_t>BATCH, basis.n_rows - first)):
                row = first + b
                box = boxes[row]
                part = &parts[box, 0]
                if basis.axes == 1:
                    add_outer(part, weights[row], &one, 1, values[0][b], order)
                elif basis.axes == 2:
                    add_outer(part, weights[row], values[0][b], order, values[1][b], order)
                else:
                    for k in range(order):
                        add_outer(
                            part + k * order * order, weights[row] * values[0][b][k],
                            values[1][b], order, values[2][b], order,
                        )
                counts[box] += 1
                if counts[box] == RUN:
                    carry(&totals[box, 0], part, size)
                    counts[box] = 0
            if first % period == 0:
                with gil:
                    PyErr_CheckSignals()
        carry(&totals[0, 0], &parts[0, 0], n_boxes * size)
    return np.asarray(totals)


cdef struct Job:
    const Basis* basis
    const double* grid
    const int64_t* boxes
    double* out
    const double* kernels
    Py_ssize_t reach, size
    int order


cdef void gather_rows(void* context, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Values values
    cdef Py_ssize_t first
    cdef const double* box
    cdef double total, one = 1
    cdef int b, k, order = job.basis.order
    for first from start <= first < stop by BATCH:
        evaluate(job.basis, first, values)
        for b in range(min(<Py_ssize_t>BATCH, stop - first)):
            box = job.grid + job.boxes[first + b] * job.basis.size
            if job.basis.axes == 1:
                total = bilinear(box, &one, 1, values[0][b], order)
            elif job.basis.axes == 2:
                total = bilinear(box, values[0][b], order, values[1][b], order)
            else:
                total = 0
                for k in range(order):
                    total += values[0][b][k] * bilinear(
                        box + k * order * order, values[1][b], order, values[2][b], order
                    )
            job.out[first + b] = total


def gather(
    const double[:, ::1] places, const int64_t[::1] boxes, const double[:, ::1] grid, int order,
    int threads,
):
    """[row]: the values at the nodes, grid[box, node], interpolated at each row."""
    cdef Basis basis = make_basis(places, order)
    cdef double[::1] out = np.empty(basis.n_rows)
    cdef Job job
    job.basis, job.grid, job.boxes, job.out = &basis, &grid[0, 0], &boxes[0], &out[0]
    run_ranges(gather_rows, &job, basis.n_rows, basis.size + 4 * order, threads)
    return np.asarray(out)


cdef void convolve_boxes(void* context, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t box, step, source, rest = job.size // job.order
    cdef int k, order = job.order
    for box in range(start, stop):
        for step in range(job.reach):
            source = job.boxes[box * job.reach + step]
            if source >= 0:
                for k in range(order):
                    add_outer(
                        job.out + box * job.size, 1, job.grid + source * job.size + k * rest, rest,
                        job.kernels + (step * order + k) * order, order,
                    )


def convolve(
    const double[:, ::1] grid, const int64_t[:, ::1] neighbours, const double[:, :, ::1] kernels,
    int threads,
):
    """out[box, rest, m] = the sum of grid[neighbours[box, step], k, rest] * kernels[step, k, m].

    The first axis of each box becomes its last. A neighbour of -1 is empty.
    """
    cdef double[:, ::1] out = np.zeros((neighbours.shape[0], grid.shape[1]))
    cdef Job job
    job.reach = neighbours.shape[1]
    job.grid, job.boxes, job.out = &grid[0, 0], &neighbours[0, 0], &out[0, 0]
    job.kernels, job.order, job.size = &kernels[0, 0, 0], kernels.shape[1], grid.shape[1]
    run_ranges(convolve_boxes, &job, out.shape[0], job.reach * job.size * job.order, threads)
    return np.asarray(out)
