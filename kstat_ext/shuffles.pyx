"""Sums under random permutations. Each draw has its own seed, so threads change nothing."""
from libc.stdint cimport int32_t, int64_t, uint64_t

from .parallel cimport run_tasks


cdef inline uint64_t next_random(uint64_t* state) noexcept nogil:
    """SplitMix64."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t z = state[0]
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline Py_ssize_t random_below(uint64_t* state, uint64_t bound) noexcept nogil:
    """The high word of a 64-bit by 32-bit product: biased by less than 2^-32."""
    cdef uint64_t z = next_random(state)
    return ((z >> 32) * bound + (((z & 0xFFFFFFFFULL) * bound) >> 32)) >> 32


cdef class Shuffled:
    """A sum that depends on an order of `size` places, each of which moves within its pool."""

    cdef Py_ssize_t size
    cdef const int32_t[::1] members     # places, pool after pool
    cdef const int64_t[::1] pool_ends
    cdef const uint64_t[::1] seeds
    cdef int32_t[:, ::1] orders
    cdef double[:, ::1] out

    cdef void measure(self, const int32_t* order, double* out) noexcept nogil:
        pass

    cdef void draw(self, Py_ssize_t index, int slot) noexcept nogil:
        cdef int32_t* order = &self.orders[slot, 0]
        cdef uint64_t state = self.seeds[index]
        cdef Py_ssize_t i, pool, start = 0
        cdef int32_t here, there
        for i in range(self.size):
            order[i] = i
        for pool in range(self.pool_ends.shape[0]):
            for i in range(start + 1, self.pool_ends[pool]):
                here = self.members[i]
                there = self.members[start + random_below(&state, i - start + 1)]
                order[here], order[there] = order[there], order[here]
            start = self.pool_ends[pool]
        self.measure(order, &self.out[index, 0])

    def run(self, members, pool_ends, seeds, orders, out, int threads):
        """Fill out[draw]. `orders` is scratch, one row per thread. No pools, no movement."""
        self.members, self.pool_ends, self.seeds = members, pool_ends, seeds
        self.orders, self.out = orders, out
        with nogil:
            run_tasks(draw_one, <void*>self, self.seeds.shape[0], threads)


cdef void draw_one(void* context, Py_ssize_t index, int slot) noexcept nogil:
    (<Shuffled>context).draw(index, slot)


cdef class TableProduct(Shuffled):
    """For each table, the sum of weights[i, j] * table[order[i], order[j]] over i <= j < ends[i]."""

    cdef const double[:, :, ::1] tables
    cdef const double[:, ::1] weights
    cdef const int64_t[::1] ends

    def __init__(self, tables, weights, ends):
        self.tables, self.weights, self.ends = tables, weights, ends
        self.size = self.tables.shape[1]

    cdef void measure(self, const int32_t* order, double* out) noexcept nogil:
        cdef Py_ssize_t t, i, j, end
        cdef const double* line
        cdef const double* weights
        cdef double a, b, c, d
        for t in range(self.tables.shape[0]):
            out[t] = 0
            for i in range(self.ends.shape[0]):
                line, weights = &self.tables[t, order[i], 0], &self.weights[i, 0]
                a = b = c = d = 0
                j, end = i, self.ends[i]
                while j + 4 <= end:
                    a += weights[j] * line[order[j]]
                    b += weights[j + 1] * line[order[j + 1]]
                    c += weights[j + 2] * line[order[j + 2]]
                    d += weights[j + 3] * line[order[j + 3]]
                    j += 4
                while j < end:
                    a += weights[j] * line[order[j]]
                    j += 1
                out[t] += (a + b) + (c + d)


cdef enum:
    FEATURE_BLOCK = 4
    ROW_CHUNK = 256  # its rows stay in L1 while every block of features visits them


cdef class FeatureProduct(Shuffled):
    """The sum over i != j of (left[i] . left[j]) * (right[order[i]] . right[order[j]]).

    Both have a multiple of four columns, and at most sixteen.
    """

    cdef const double[:, ::1] left, right
    cdef const double[::1] left_norms, right_norms

    def __init__(self, left, right):
        self.left, self.right = left, right
        self.left_norms, self.right_norms = (left * left).sum(axis=1), (right * right).sum(axis=1)
        self.size = self.left.shape[0]

    cdef void measure(self, const int32_t* order, double* out) noexcept nogil:
        cdef double cross[16][16]
        cdef double block[FEATURE_BLOCK][FEATURE_BLOCK]
        cdef double total = 0
        cdef const double* a
        cdef const double* b
        cdef Py_ssize_t start, stop, i, p, q
        cdef int u, v
        for u in range(16):
            for v in range(16):
                cross[u][v] = 0
        for start from 0 <= start < self.size by ROW_CHUNK:
            stop = min(start + ROW_CHUNK, self.size)
            for i in range(start, stop):
                total -= self.left_norms[i] * self.right_norms[order[i]]
            for p from 0 <= p < self.left.shape[1] by FEATURE_BLOCK:
                for q from 0 <= q < self.right.shape[1] by FEATURE_BLOCK:
                    for u in range(FEATURE_BLOCK):
                        for v in range(FEATURE_BLOCK):
                            block[u][v] = 0
                    for i in range(start, stop):
                        a, b = &self.left[i, p], &self.right[order[i], q]
                        for u in range(FEATURE_BLOCK):
                            for v in range(FEATURE_BLOCK):
                                block[u][v] += a[u] * b[v]
                    for u in range(FEATURE_BLOCK):
                        for v in range(FEATURE_BLOCK):
                            cross[p + u][q + v] += block[u][v]
        for u in range(16):
            for v in range(16):
                total += cross[u][v] * cross[u][v]
        out[0] = total


cdef class StratifiedProduct(Shuffled):
    """|sum of C[s]|^2 + the sum of within[s] * |C[s]|^2 - the sum of own[i] * norms[order[i]].

    C[s] sums the outer products of left[i] and right[order[i]], at most sixteen features each, over
    stratum s. `own` and `norms` have one value for each row. The strata are the pools.
    """

    cdef const double[:, ::1] left, right
    cdef const double[::1] within, own, norms
    cdef const int64_t[::1] ends

    def __init__(self, left, right, ends, within, own, norms):
        assert max(left.shape[1], right.shape[1]) <= 16
        self.left, self.right, self.ends = left, right, ends
        self.within, self.own, self.norms = within, own, norms
        self.size = self.left.shape[0]

    cdef void measure(self, const int32_t* order, double* out) noexcept nogil:
        cdef double cross[16 * 16]
        cdef double pooled[16 * 16]
        cdef Py_ssize_t p = self.left.shape[1], q = self.right.shape[1], s, i, u, v, start = 0
        cdef double total = 0, a
        cdef const double* b
        for u in range(p * q):
            cross[u] = pooled[u] = 0
        for s in range(self.ends.shape[0]):
            for i in range(start, self.ends[s]):
                total -= self.own[i] * self.norms[order[i]]
                b = &self.right[order[i], 0]
                for u in range(p):
                    a = self.left[i, u]
                    for v in range(q):
                        cross[u * q + v] += a * b[v]
            for u in range(p * q):
                total += self.within[s] * cross[u] * cross[u]
                pooled[u] += cross[u]
                cross[u] = 0
            start = self.ends[s]
        for u in range(p * q):
            total += pooled[u] * pooled[u]
        out[0] = total
