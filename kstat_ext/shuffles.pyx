"""Sums under random permutations. Each draw has its own seed, so threads change nothing."""
import numpy as np

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from .parallel cimport run_tasks
from .simd cimport LANES, load, splat, store, vec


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

    cdef readonly Py_ssize_t size
    cdef Py_ssize_t task_draws
    cdef const int32_t[::1] members     # places, pool after pool
    cdef const int64_t[::1] pool_ends
    cdef const int64_t[::1] lengths     # for each pool: a member stands for this many places from it
    cdef const uint64_t[::1] seeds
    cdef int32_t[:, ::1] orders
    cdef double[::1] out

    cdef double measure(self, const int32_t* order) noexcept nogil:
        return 0

    cdef const int32_t* shuffle(self, Py_ssize_t draw, int slot) noexcept nogil:
        cdef int32_t* order = &self.orders[slot, 0]
        cdef uint64_t state = self.seeds[draw]
        cdef Py_ssize_t i, pool, here, there, k, start = 0
        for i in range(self.size):
            order[i] = i
        for pool in range(self.pool_ends.shape[0]):
            for i in range(start + 1, self.pool_ends[pool]):
                here = self.members[i]
                there = self.members[start + random_below(&state, i - start + 1)]
                order[here], order[there] = order[there], order[here]
                for k in range(1, self.lengths[pool]):
                    order[here + k], order[there + k] = order[there + k], order[here + k]
            start = self.pool_ends[pool]
        return order

    cdef int prepare(self, Py_ssize_t draws, int threads) except -1:
        self.task_draws = max(draws // (8 * threads), 1)
        return 0

    cdef void draw(self, Py_ssize_t start, Py_ssize_t stop, int slot) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(start, stop):
            self.out[i] = self.measure(self.shuffle(i, slot))

    def run(self, members, pool_ends, seeds, int threads, lengths=None):
        """The sum under each seed's order. No pools, no movement."""
        cdef Py_ssize_t draws = len(seeds)
        self.members, self.pool_ends, self.seeds = members, pool_ends, seeds
        self.lengths = np.ones(len(pool_ends), np.int64) if lengths is None else lengths
        # Spare columns keep the threads' orders off each other's cache lines.
        self.orders = np.empty((threads, self.size + 32), np.int32)
        self.out = out = np.zeros(draws)
        self.prepare(draws, threads)
        with nogil:
            run_tasks(draw_some, <void*>self, (draws - 1) // self.task_draws + 1, threads)
        return out


cdef void draw_some(void* context, Py_ssize_t task, int slot) noexcept nogil:
    cdef Py_ssize_t count = (<Shuffled>context).task_draws
    (<Shuffled>context).draw(
        task * count, min((task + 1) * count, (<Shuffled>context).seeds.shape[0]), slot
    )


cdef class Relabelled(Shuffled):
    """No sum: `run` leaves in found[draw, order[i]] the label of place i."""

    cdef const int32_t[::1] labels
    cdef readonly int32_t[:, ::1] found

    def __init__(self, labels):
        self.labels, self.size = labels, len(labels)

    cdef int prepare(self, Py_ssize_t draws, int threads) except -1:
        self.found = np.empty((draws, self.size), np.int32)
        return Shuffled.prepare(self, draws, threads)

    cdef void draw(self, Py_ssize_t start, Py_ssize_t stop, int slot) noexcept nogil:
        cdef const int32_t* order
        cdef Py_ssize_t at, i
        for at in range(start, stop):
            order = self.shuffle(at, slot)
            for i in range(self.size):
                self.found[at, order[i]] = self.labels[i]


cdef class TableProduct(Shuffled):
    """The sum of weights[i, j] * table[order[i], order[j]] over i <= j < ends[i]."""

    cdef const double[:, ::1] table, weights
    cdef const int64_t[::1] ends

    def __init__(self, table, weights, ends):
        self.table, self.weights, self.ends = table, weights, ends
        self.size = len(table)

    cdef double measure(self, const int32_t* order) noexcept nogil:
        cdef Py_ssize_t i, j, end
        cdef const double* line
        cdef const double* weights
        cdef double a, b, c, d, total = 0
        for i in range(self.ends.shape[0]):
            line, weights = &self.table[order[i], 0], &self.weights[i, 0]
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
            total += (a + b) + (c + d)
        return total


cdef enum:
    SUBSET_DRAWS = 1280  # enough to pay for the lookup tables, and few enough to stay beside them


cdef class SubsetSum(Shuffled):
    """The sum of a symmetric table[order[i], order[j]] over i, j < count.

    A draw is a bit for each place. For four rows and four columns, the sums of all 16 x 16 subsets
    are tabulated once for many draws, so one lookup stands for sixteen entries.
    """

    cdef const double[:, ::1] table
    cdef Py_ssize_t count
    cdef uint32_t[:, :, ::1] masks  # [slot, word, draw]

    def __init__(self, table, count):
        self.table, self.count, self.size = table, count, len(table)

    cdef int prepare(self, Py_ssize_t draws, int threads) except -1:
        self.task_draws = min((draws - 1) // threads + 1, <Py_ssize_t>SUBSET_DRAWS)
        self.masks = np.empty((threads, (self.size + 31) // 32, self.task_draws + 16), np.uint32)
        return 0

    cdef void tabulate(self, Py_ssize_t row, Py_ssize_t column, double* sums) noexcept nogil:
        """sums[subset of 4 rows, which 4 of 32 columns, their subset], for the upper triangle."""
        cdef double* single
        cdef double entry
        cdef Py_ssize_t left
        cdef int r, part, c, k
        memset(sums, 0, 128 * sizeof(double))
        for r in range(4):
            single = sums + (128 << r)
            for part in range(8):
                left, single[16 * part] = column + 4 * part, 0
                for c in range(4):
                    entry = 0
                    if row <= left and max(row + r, left + c) < self.size:
                        entry = self.table[row + r, left + c] * (2 if row < left else 1)
                    for k in range(1 << c):
                        single[16 * part + (1 << c) + k] = single[16 * part + k] + entry
            for c in range(1, 1 << r):
                for k in range(128):
                    single[128 * c + k] = single[k] + sums[128 * c + k]

    cdef void draw(self, Py_ssize_t start, Py_ssize_t stop, int slot) noexcept nogil:
        cdef double sums[16 * 128]
        cdef double* out = &self.out[start]
        cdef const double* line
        cdef const int32_t* order
        cdef const uint32_t* rows
        cdef const uint32_t* columns
        cdef Py_ssize_t n_words = self.masks.shape[1], at, i, row, word
        cdef uint64_t bits
        for at in range(stop - start):
            order = self.shuffle(start + at, slot)
            for word in range(n_words):
                self.masks[slot, word, at] = 0
            for i in range(self.count):
                self.masks[slot, order[i] >> 5, at] |= <uint32_t>1 << (order[i] & 31)
        for row from 0 <= row < self.size by 4:
            rows = &self.masks[slot, row >> 5, 0]
            for word in range(row >> 5, n_words):
                self.tabulate(row, 32 * word, sums)
                columns = &self.masks[slot, word, 0]
                for at in range(stop - start):
                    line, bits = sums + 128 * (rows[at] >> (row & 31) & 15), columns[at]
                    out[at] += (
                        (line[bits & 15] + line[16 + (bits >> 4 & 15)])
                        + (line[32 + (bits >> 8 & 15)] + line[48 + (bits >> 12 & 15)])
                    ) + (
                        (line[64 + (bits >> 16 & 15)] + line[80 + (bits >> 20 & 15)])
                        + (line[96 + (bits >> 24 & 15)] + line[112 + (bits >> 28)])
                    )


cdef enum:
    JOINT_ROWS = 1024


cdef class JointProduct(Shuffled):
    """dHSIC of symmetric tables. The first stays in place; table t has the places from (t - 1) n."""

    cdef const double[:, :, ::1] tables
    cdef const double[:, ::1] means
    cdef double apart

    def __init__(self, tables):
        assert len(tables) > 1 and tables.shape[1] <= JOINT_ROWS
        self.tables, self.means = tables, tables.mean(axis=2)
        self.apart = tables.mean(axis=(1, 2)).prod()
        self.size = (len(tables) - 1) * tables.shape[1]

    cdef double measure(self, const int32_t* orders) noexcept nogil:
        cdef Py_ssize_t n = self.tables.shape[1], t, i, j, first
        cdef double line[JOINT_ROWS]
        cdef const double* so_far
        cdef const double* factor
        cdef const int32_t* order
        cdef double joint = 0, cross = 0, mean, even, odd
        for i in range(n):
            so_far, mean = &self.tables[0, i, 0], self.means[0, i]
            for t in range(1, self.tables.shape[0]):
                first = (t - 1) * n
                order = orders + first
                factor = &self.tables[t, order[i] - first, 0] - first
                for j in range(i + 1):
                    line[j] = so_far[j] * factor[order[j]]
                so_far, mean = line, mean * self.means[t, order[i] - first]
            even = odd = 0
            for j in range(0, i - 1, 2):
                even += line[j]
                odd += line[j + 1]
            joint += 2 * (even + odd + (line[i - 1] if i % 2 else 0)) + line[i]
            cross += mean
        return joint / n / n + self.apart - 2 * cross / n


cdef enum:
    BLOCK_HEIGHT = 4
    BLOCK_WIDTH = 2 * LANES
    ROW_CHUNK = 256  # its rows stay in L1 while every block of features visits them


cdef object padded(features, step):
    spare = np.zeros((len(features), (features.shape[1] + step - 1) // step * step))
    spare[:, :features.shape[1]] = features
    return spare


cdef class FeatureProduct(Shuffled):
    """The sum over i != j of (left[i] . left[j]) * (right[order[i]] . right[order[j]]).

    Both have at most sixteen columns.
    """

    cdef const double[:, ::1] left, right
    cdef const double[::1] left_norms, right_norms

    def __init__(self, left, right):
        assert max(left.shape[1], right.shape[1]) <= 16
        self.left, self.right = padded(left, BLOCK_HEIGHT), padded(right, BLOCK_WIDTH)
        self.left_norms, self.right_norms = (left * left).sum(axis=1), (right * right).sum(axis=1)
        self.size = self.left.shape[0]

    cdef double measure(self, const int32_t* order) noexcept nogil:
        cdef double cross[16][16]
        cdef vec block[BLOCK_HEIGHT][2]
        cdef double total = 0
        cdef const double* a
        cdef const double* b
        cdef Py_ssize_t start, stop, i, p, q
        cdef int u, v
        for u in range(16):
            for v in range(16):
                cross[u][v] = 0
        for start from 0 <= start < self.left.shape[0] by ROW_CHUNK:
            stop = min(start + ROW_CHUNK, self.left.shape[0])
            for i in range(start, stop):
                total -= self.left_norms[i] * self.right_norms[order[i]]
            for p from 0 <= p < self.left.shape[1] by BLOCK_HEIGHT:
                for q from 0 <= q < self.right.shape[1] by BLOCK_WIDTH:
                    for u in range(BLOCK_HEIGHT):
                        for v in range(2):
                            block[u][v] = load(&cross[p + u][q + v * LANES])
                    for i in range(start, stop):
                        a, b = &self.left[i, p], &self.right[order[i], q]
                        for u in range(BLOCK_HEIGHT):
                            for v in range(2):
                                block[u][v] = block[u][v] + splat(a[u]) * load(b + v * LANES)
                    for u in range(BLOCK_HEIGHT):
                        for v in range(2):
                            store(&cross[p + u][q + v * LANES], block[u][v])
        for u in range(16):
            for v in range(16):
                total += cross[u][v] * cross[u][v]
        return total


cdef class SparseFeatureProduct(FeatureProduct):
    """The same sum if `left` lists only the first rows, and `common` is each of the others.

    The columns of `right` must sum to 0. A draw then places only the listed rows.
    """

    cdef double constant

    def __init__(self, left, common, right):
        super().__init__(left - common, right)
        self.left_norms = (left * left).sum(axis=1) - (common * common).sum()
        self.constant = -(common * common).sum() * (right * right).sum()
        self.size = len(right)

    cdef int prepare(self, Py_ssize_t draws, int threads) except -1:
        np.asarray(self.orders)[:, :self.size] = np.arange(self.size)
        return Shuffled.prepare(self, draws, threads)

    cdef void draw(self, Py_ssize_t start, Py_ssize_t stop, int slot) noexcept nogil:
        cdef int32_t* order = &self.orders[slot, 0]
        cdef Py_ssize_t at, i, there, count = self.left.shape[0] if self.pool_ends.shape[0] else 0
        cdef uint64_t state
        for at in range(start, stop):
            state = self.seeds[at]
            for i in range(count):
                there = i + random_below(&state, self.size - i)
                order[i], order[there] = order[there], order[i]
            self.out[at] = self.measure(order) + self.constant
            for i in range(count):  # every later place that changed gave its row to an early one
                if order[i] >= count:
                    order[order[i]] = order[i]
                order[i] = i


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

    cdef double measure(self, const int32_t* order) noexcept nogil:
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
        return total
