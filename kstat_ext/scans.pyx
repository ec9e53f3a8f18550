"""Sums of a kernel with a kink, (scale * gap)^power * exp(-rate * scale * gap), over sorted rows.

Each function credits a pair to its later row. Exponentials are taken from a nearby anchor, so they
neither overflow nor pile up rounding as a running product would.
"""
import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport exp, fabs
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from .sweeps cimport RUN, carry, run_ranges


cdef enum:
    MAX_POWER = 8
    LEAF = 8          # rows that are paired directly
    CACHED = 1 << 12  # rows that are merged depth first
cdef double FAR = 80  # exp(-FAR) * FAR^MAX_POWER is 3e-20
cdef double[2] AS_DOUBLE = [0, 1]  # compilers turn a converted flag into a branch


cdef struct Kink:
    double scale, rate
    int power
    double centre  # the anchor when nothing decays: a typical value, so that powers cancel little


cdef void move_anchor(double* sums, Py_ssize_t lanes, const Kink* kink, double gap) noexcept nogil:
    """sums[k, lane] hold w * t^k * exp(-rate * t), with t the way to the anchor. Add `gap` to t."""
    cdef Py_ssize_t lane
    cdef int k, lowest
    cdef double decay = exp(-kink.rate * gap)
    if kink.rate * gap > FAR:
        memset(sums, 0, (kink.power + 1) * lanes * sizeof(double))
        return
    for lowest in range(kink.power):
        for k in range(kink.power, lowest, -1):
            for lane in range(lanes):
                sums[k * lanes + lane] += gap * sums[(k - 1) * lanes + lane]
    for lane in range((kink.power + 1) * lanes):
        sums[lane] *= decay


def scan(
    const double[::1] values, const int64_t[::1] segments, Kink kink, const double[::1] weights,
    const double[::1] factors=None, const int64_t[::1] groups=None, Py_ssize_t lanes=1,
):
    """[j]: the sum of weights[i] * kernel(i, j) over the earlier rows i of the same segment.

    With `groups`, [b, a]: that times factors[j], summed over i in group a and j in group b.
    `values` ascend within each segment; `segments` may be None.
    """
    cdef Py_ssize_t n = values.shape[0], j, lane = 0, at, group
    cdef Py_ssize_t size = (kink.power + 1) * lanes, period = (1 << 22) // size + 1, wait = period
    cdef bint grouped = groups is not None, segmented = segments is not None
    cdef double[:, ::1] running = np.zeros((2, size))
    cdef double[:, ::1] out = np.zeros((2, lanes * lanes) if grouped else (1, n))
    cdef int[::1] counts = np.zeros(lanes, np.intc)
    cdef double* sums = &running[0, 0]
    cdef double* errors = &running[1, 0]
    cdef double* line
    cdef double anchor = 0, t, grow = 1, term, total
    cdef double binomials[MAX_POWER + 1]
    cdef int k
    binomials[kink.power] = 1
    for k in range(kink.power, 0, -1):
        binomials[k - 1] = binomials[k] * k / (kink.power - k + 1)
    with nogil:
        for j in range(n):
            if j == 0 or (segmented and segments[j] != segments[j - 1]):
                memset(sums, 0, 2 * size * sizeof(double))
                anchor = values[j] if kink.rate else kink.centre
            t = (values[j] - anchor) * kink.scale
            if kink.rate:
                if kink.rate * t > 1:
                    move_anchor(sums, lanes, &kink, t)
                    move_anchor(errors, lanes, &kink, t)
                    anchor, t = values[j], 0
                grow = exp(kink.rate * t)
            if grouped:
                lane = groups[j]
                line, term = &out[1, lane * lanes], factors[j] / grow
                for k in range(kink.power, -1, -1):
                    total = term * binomials[k]
                    for group in range(lanes):
                        line[group] += total * sums[k * lanes + group]
                    term *= t
                counts[lane] += 1
                if counts[lane] == RUN:
                    carry(&out[0, lane * lanes], line, lanes)
                    counts[lane] = 0
            else:
                total = 0
                for k in range(kink.power + 1):
                    total = total * t + binomials[k] * sums[k]
                out[0, j] = total / grow
            term = weights[j] * grow
            for k in range(kink.power + 1):
                at = k * lanes + lane
                errors[at] += term
                carry(sums + at, errors + at, 1)
                term *= -t
            wait -= 1
            if wait == 0:
                wait = period
                with gil:
                    PyErr_CheckSignals()
    return np.add(out[0], out[1]).reshape(lanes, lanes) if grouped else np.asarray(out[0])


cdef struct Row:
    double x, y, weight, out
    Py_ssize_t rank  # in the order of x


cdef struct Merge:
    Row* rows
    Row* spare
    const double* x
    Py_ssize_t n, width
    Kink across, along  # of x and of y, with powers of at most 1


cdef inline double kink_at(const Kink* kink, double gap) noexcept nogil:
    cdef double t = gap * kink.scale, value = t if kink.power else 1
    return value * exp(-kink.rate * t) if kink.rate else value


cdef inline double pair_sum(
    const double* totals, const double* parts, double s, double t
) noexcept nogil:
    """Two rows on either side of a split in x have gaps s + s' and t - t'.

    So four running sums, of w * (1, s', t', s' * t'), give the sum of w times both gaps.
    """
    return t * (s * (totals[0] + parts[0]) + (totals[1] + parts[1])) - (
        s * (totals[2] + parts[2]) + (totals[3] + parts[3])
    )


cdef inline void add_row(
    double* totals, double* parts, Py_ssize_t i, double weight, double s, double t
) noexcept nogil:
    parts[0] += weight
    parts[1] += weight * s
    parts[2] += weight * t
    parts[3] += weight * t * s
    if i & (RUN - 1) == RUN - 1:
        carry(totals, parts, 4)


cdef void credit_decaying(
    const Merge* job, Row* rows, Py_ssize_t count, Py_ssize_t middle, int direction
) noexcept nogil:
    """Walk along y, and credit each row from `middle` on with the rows of lower rank met so far."""
    cdef double[4] totals = [0, 0, 0, 0]
    cdef double[4] parts = [0, 0, 0, 0]
    cdef Kink across = job.across, along = job.along
    cdef double anchor = rows[0].y if along.rate else rows[direction * (count // 2)].y
    cdef double split = job.x[middle], s, t, fade
    cdef Py_ssize_t i
    cdef int k
    cdef Row* row
    cdef bint later
    for i in range(count):
        row = rows + direction * i
        s, t = fabs(row.x - split) * across.scale, (row.y - anchor) * direction * along.scale
        if along.rate * t > 1:
            fade = exp(-along.rate * t)
            for k in range(4):
                totals[k], parts[k] = (totals[k] + parts[k]) * fade, 0
            for k in range(2):
                totals[2 + k] -= along.power * t * totals[k]
            anchor, t = row.y, 0
        later = row.rank >= middle
        fade = exp((1 - 2 * later) * along.rate * t - across.rate * s)
        # A power of 0 turns its gap into 1 + 0.
        row.out += AS_DOUBLE[later] * fade * pair_sum(
            totals, parts, s if across.power else 1, t if along.power else 1
        )
        add_row(
            totals, parts, i, AS_DOUBLE[not later] * fade * row.weight,
            across.power * s, along.power * t,
        )


cdef void merge(const Merge* job, Py_ssize_t start, Py_ssize_t half) noexcept nogil:
    """Join two runs that are sorted by y, and add up the pairs between them."""
    cdef Py_ssize_t middle = start + half, stop = min(middle + half, job.n), count = stop - start, i
    if middle >= job.n:
        return
    cdef Row* rows = job.rows + start
    cdef Row* left = job.spare + start
    cdef Row* right = job.rows + middle
    cdef Row* sides[2]
    cdef Row* row
    cdef bint later, decays = job.across.rate or job.along.rate
    cdef double[4] totals = [0, 0, 0, 0]
    cdef double[4] parts = [0, 0, 0, 0]
    cdef double split = job.x[middle], anchor = rows[half // 2].y, s, t
    cdef double twice = 2 * job.across.scale * job.along.scale
    memcpy(left, rows, half * sizeof(Row))
    # With no decay one walk serves, made while merging: |gap| sums to twice those below, less all.
    if not decays:
        for i in range(half):
            add_row(totals, parts, i, -0.5 * left[i].weight, split - left[i].x, left[i].y - anchor)
    for i in range(count):
        if left == job.spare + middle:
            later = True
        elif right == job.rows + stop:
            later = False
        else:
            later = right.y < left.y
        sides[0], sides[1] = left, right  # an index, as a branch would be wrong half the time
        row = rows + i
        row[0] = sides[later][0]
        left, right = left + (1 - later), right + later
        if not decays:
            s, t = fabs(row.x - split), row.y - anchor
            row.out += AS_DOUBLE[later] * twice * pair_sum(totals, parts, s, t)
            add_row(totals, parts, i, AS_DOUBLE[not later] * row.weight, s, t)
    if decays:
        credit_decaying(job, rows, count, middle, 1)
        credit_decaying(job, rows + count - 1, count, middle, -1)


cdef void sort_run(const Merge* job, Py_ssize_t start, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i, j, place, count = min(width, job.n - start)
    cdef Row* rows = job.rows + start
    cdef Row leaf[LEAF]
    if count <= 0:
        return
    if width > LEAF:
        sort_run(job, start, width // 2)
        sort_run(job, start + width // 2, width // 2)
        merge(job, start, width // 2)
        return
    memcpy(leaf, rows, count * sizeof(Row))
    for j in range(count):
        place = 0
        for i in range(j):
            leaf[j].out += leaf[i].weight * kink_at(&job.across, leaf[j].x - leaf[i].x) * kink_at(
                &job.along, fabs(leaf[j].y - leaf[i].y)
            )
            place += leaf[i].y <= leaf[j].y
        for i in range(j + 1, count):
            place += leaf[i].y < leaf[j].y
        rows[place] = leaf[j]


cdef void sort_runs(void* context, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t run
    for run in range(start, stop):
        sort_run(<Merge*>context, run * CACHED, CACHED)


cdef void merge_runs(void* context, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef const Merge* job = <Merge*>context
    cdef Py_ssize_t run
    for run in range(start, stop):
        merge(job, run * job.width, job.width // 2)


def scan_plane(
    const double[::1] x, const double[::1] y, Kink across, Kink along, const double[::1] weights,
    int threads,
):
    """[j]: the sum over i < j of weights[i] times a kernel of x times one of y. `x` ascends.

    A merge sort by y meets each pair once, when its rows lie on either side of a split in x.
    """
    cdef Py_ssize_t n = x.shape[0], i
    cdef double[::1] memory = np.empty(2 * n * sizeof(Row) // sizeof(double))
    cdef double[::1] out = np.empty(n)
    cdef Row* rows = <Row*>&memory[0]
    cdef Merge job = Merge(rows, rows + n, &x[0], n, CACHED, across, along)
    with nogil:
        for i in range(n):
            rows[i] = Row(x[i], y[i], weights[i], 0, i)
    run_ranges(sort_runs, &job, (n + CACHED - 1) // CACHED, 1000 * CACHED, threads)
    while job.width < n:
        job.width *= 2
        run_ranges(merge_runs, &job, (n + job.width - 1) // job.width, 100 * job.width, threads)
    with nogil:
        for i in range(n):
            out[rows[i].rank] = rows[i].out
    return np.asarray(out)
