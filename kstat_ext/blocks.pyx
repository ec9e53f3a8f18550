"""For the block methods: a shuffle that needs no memory, and Gaussian pairs in one sweep."""
from libc.stdint cimport int64_t, uint64_t

from .parallel cimport run_tasks
from .simd cimport LANES, load, splat, store, vec, vexp2


cdef extern from * nogil:
    """
    #ifdef __GNUC__
    #define prefetch(address) __builtin_prefetch(address)
    #else
    #define prefetch(address)
    #endif
    """
    void prefetch(const void* address)


cdef enum:
    TASK_TERMS = 1024
    RUN_TERMS = 16      # their distances wait for the exponential
    AHEAD_BYTES = 2048  # memory then keeps working while the exponentials are taken


def shuffle_places(int64_t[::1] places, uint64_t count, const uint64_t[::1] keys):
    """Send each place below `count` through the permutation that `keys` pick.

    A Feistel network permutes a rectangle of a little over `count` cells. What lands outside goes
    round again.
    """
    cdef int bits = (int(count).bit_length() + 1) // 2
    cdef uint64_t mask = (<uint64_t>1 << bits) - 1, height = (count + mask) >> bits
    cdef uint64_t place, high, low
    cdef Py_ssize_t i, k
    with nogil:
        for i in range(places.shape[0]):
            place = places[i]
            while True:
                high, low = place >> bits, place & mask
                for k in range(0, keys.shape[0] - 1, 2):
                    high += (scramble(low + keys[k]) * height) >> 32
                    high = min(high, high - height)
                    low = (low + scramble(high + keys[k + 1])) & mask
                place = high << bits | low
                if place < count:
                    break
            places[i] = place


cdef inline uint64_t scramble(uint64_t z) noexcept nogil:
    """32 bits."""
    z *= 0xBF58476D1CE4E5B9ULL
    return ((z ^ (z >> 29)) * 0x94D049BB133111EBULL) >> 32


cdef struct Pairs:
    const double* x
    const double* y
    Py_ssize_t x_stride, y_stride, features, count
    const double* scale  # NULL if it is part of the rate
    double rate
    double* terms


cdef inline vec add_square(vec total, vec gap, const double* scale, Py_ssize_t k) noexcept nogil:
    if scale != NULL:
        gap = gap * load(scale + k)
    return total + gap * gap


cdef inline void four_distances(
    const Pairs* job, const double* scale, Py_ssize_t term, double* out
) noexcept nogil:
    """Within x, within y, and the two across; RUN_TERMS apart in `out`."""
    cdef const double* x = job.x + 2 * term * job.x_stride
    cdef const double* y = job.y + 2 * term * job.y_stride
    cdef const double* next_x = x + job.x_stride
    cdef const double* next_y = y + job.y_stride
    cdef Py_ssize_t k, whole = job.features // LANES * LANES
    cdef vec totals[4]
    cdef double lanes[LANES]
    cdef double total, factor
    cdef int pair, lane
    for pair in range(4):
        totals[pair] = splat(0)
    for k from 0 <= k < 2 * job.features by 8:
        prefetch(<const char*>(x + k) + AHEAD_BYTES)
        prefetch(<const char*>(y + k) + AHEAD_BYTES)
    for k from 0 <= k < whole by LANES:
        totals[0] = add_square(totals[0], load(x + k) - load(next_x + k), scale, k)
        totals[1] = add_square(totals[1], load(y + k) - load(next_y + k), scale, k)
        totals[2] = add_square(totals[2], load(x + k) - load(next_y + k), scale, k)
        totals[3] = add_square(totals[3], load(y + k) - load(next_x + k), scale, k)
    for pair in range(4):
        store(lanes, totals[pair])
        total = lanes[0]
        for lane in range(1, LANES):
            total += lanes[lane]
        out[pair * RUN_TERMS] = total
    for k in range(whole, job.features):
        factor = scale[k] if scale != NULL else 1
        out[0] += ((x[k] - next_x[k]) * factor) ** 2
        out[RUN_TERMS] += ((y[k] - next_y[k]) * factor) ** 2
        out[2 * RUN_TERMS] += ((x[k] - next_y[k]) * factor) ** 2
        out[3 * RUN_TERMS] += ((y[k] - next_x[k]) * factor) ** 2


cdef void fill_terms(void* context, Py_ssize_t task, int slot) noexcept nogil:
    cdef Pairs job = (<Pairs*>context)[0]
    cdef Py_ssize_t stop = min((task + 1) * TASK_TERMS, job.count), start, i
    cdef double squares[4 * RUN_TERMS]
    cdef vec rate = splat(job.rate), xx, yy, term
    for start from task * TASK_TERMS <= start < stop by RUN_TERMS:
        for i in range(RUN_TERMS):
            if job.scale == NULL:  # a constant argument gives this case its own loop
                four_distances(&job, NULL, min(start + i, stop - 1), squares + i)
            else:
                four_distances(&job, job.scale, min(start + i, stop - 1), squares + i)
        for i from 0 <= i < RUN_TERMS by LANES:
            xx, yy = load(squares + i), load(squares + RUN_TERMS + i)
            term = (vexp2(rate * xx) + vexp2(rate * yy)) - (
                vexp2(rate * load(squares + 2 * RUN_TERMS + i))
                + vexp2(rate * load(squares + 3 * RUN_TERMS + i))
            )
            store(squares + i, term + (xx + yy) * splat(0))
        for i in range(min(<Py_ssize_t>RUN_TERMS, stop - start)):
            job.terms[start + i] = squares[i]


def gaussian_terms(
    const double[:, :] x, const double[:, :] y, const double[::1] scale, double rate,
    double[::1] terms, int threads,
):
    """k(x, x') + k(y, y') − k(x, y') − k(y, x') for successive pairs of rows, with k = 2^(rate·r²).

    The features of a row must be contiguous. A term is NaN if one of its cells is not finite.
    """
    cdef Pairs job = Pairs(
        &x[0, 0], &y[0, 0], x.strides[0] // 8, y.strides[0] // 8, x.shape[1], terms.shape[0],
        &scale[0], rate, &terms[0],
    )
    cdef Py_ssize_t k
    cdef bint uniform = 1e-100 < scale[0] < 1e100
    for k in range(scale.shape[0]):
        uniform &= scale[k] == scale[0]
    if uniform:
        job.scale, job.rate = NULL, rate * scale[0] * scale[0]
    with nogil:
        run_tasks(fill_terms, &job, (job.count + TASK_TERMS - 1) // TASK_TERMS, threads)


def add_powers(const double[::1] terms, Py_ssize_t group, double total, double squares, double fourths):
    """The sums with the terms' first, second and fourth powers added, a group at a time."""
    cdef Py_ssize_t start, i
    cdef double first, second, fourth, square
    with nogil:
        for start from 0 <= start < terms.shape[0] by group:
            first = second = fourth = 0
            for i in range(start, min(start + group, terms.shape[0])):
                square = terms[i] * terms[i]
                first, second, fourth = first + terms[i], second + square, fourth + square * square
            total, squares, fourths = total + first, squares + second, fourths + fourth
    return total, squares, fourths
