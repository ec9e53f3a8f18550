"""The stratified independence statistic under random permutations within the strata."""
from libc.stdint cimport int32_t, int64_t, uint64_t

from .parallel cimport run_tasks


cdef enum:
    MAX_FEATURES = 16


cdef class StratifiedProduct:
    """|sum of C[s]|^2 + the sum of within[s] * |C[s]|^2 - the sum of own[i] * norms[order[i]].

    C[s] sums the outer products of left[i] and right[order[i]] over stratum s. `own` and `norms`
    have one value for each row. It runs as `shuffles.Shuffled` does; the strata are the pools.
    """

    cdef const double[:, ::1] left, right
    cdef const double[::1] within, own, norms
    cdef const int64_t[::1] ends
    cdef const uint64_t[::1] seeds
    cdef int32_t[:, ::1] orders
    cdef double[:, ::1] out
    cdef bint moves

    def __init__(self, left, right, ends, within, own, norms):
        assert max(left.shape[1], right.shape[1]) <= MAX_FEATURES
        self.left, self.right, self.ends = left, right, ends
        self.within, self.own, self.norms = within, own, norms

    cdef void shuffle(self, int32_t* order, uint64_t state) noexcept nogil:
        cdef Py_ssize_t s, i, j, start = 0
        cdef uint64_t bound, low
        for s in range(self.ends.shape[0]):
            for i in range(start, self.ends[s]):
                state = state * 6364136223846793005ULL + 1442695040888963407ULL  # Knuth's MMIX
                bound = i - start + 1
                low = ((state & 0xFFFFFFFFULL) * bound) >> 32
                j = start + <Py_ssize_t>(((state >> 32) * bound + low) >> 32) if self.moves else i
                order[i] = order[j]
                order[j] = i
            start = self.ends[s]

    cdef double measure(self, const int32_t* order) noexcept nogil:
        cdef double cross[MAX_FEATURES * MAX_FEATURES]
        cdef double pooled[MAX_FEATURES * MAX_FEATURES]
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
        return total

    cdef void draw(self, Py_ssize_t index, int slot) noexcept nogil:
        self.shuffle(&self.orders[slot, 0], self.seeds[index])
        self.out[index, 0] = self.measure(&self.orders[slot, 0])

    def run(self, members, _pool_ends, seeds, orders, out, int threads):
        self.moves, self.seeds, self.orders, self.out = len(members) > 0, seeds, orders, out
        with nogil:
            run_tasks(draw_one, <void*>self, self.seeds.shape[0], threads)


cdef void draw_one(void* context, Py_ssize_t index, int slot) noexcept nogil:
    (<StratifiedProduct>context).draw(index, slot)
