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
cdef double FAR = 80  # exp(-FAR) * FAR^MAX_POWER is below 1e-19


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


cdef inline void credit_across(
    const Merge* job, Row* rows, Py_ssize_t count, Py_ssize_t middle, int direction, bint decays
) noexcept nogil:
    """Walk along y, and credit each row from `middle` on with the rows of lower rank met so far.

    With s the way to the split in x and t the way from the anchor in y, a pair's polynomial is
    (s + s') * (t - t'). So four running sums serve, of w * (1, s', t', s' * t').
    """
    cdef double totals[4]
    cdef double parts[4]
    cdef double split = job.x[middle], unit = direction * job.along.scale
    cdef double px = job.across.power, py = job.along.power, x_unit = job.across.scale
    cdef double anchor = rows[0].y if job.along.rate else rows[direction * (count // 2)].y
    cdef double s, t, s_full, give, take, grow, fade
    cdef Py_ssize_t i
    cdef int k
    cdef Row* row
    for k in range(4):
        totals[k] = parts[k] = 0
    for i in range(count):
        row = rows + direction * i
        s, t = fabs(row.x - split) * x_unit, (row.y - anchor) * unit
        take = row.rank >= middle
        give = row.weight * (1 - take)
        if decays:
            if job.along.rate * t > 1:
                fade = exp(-job.along.rate * t)
                for k in range(4):
                    totals[k], parts[k] = (totals[k] + parts[k]) * fade, 0
                for k in range(2):
                    totals[2 + k] -= py * t * totals[k]
                anchor, t = row.y, 0
            grow = exp(job.along.rate * t) if job.along.rate else 1
            fade = exp(-job.across.rate * s) if job.across.rate else 1
            give, take = give * fade * grow, take * fade / grow
        # A power of 0 turns its factor into 1 + 0.
        s_full, s = px * s + (1 - px), px * s
        row.out += take * (
            (py * t + (1 - py)) * (s_full * (totals[0] + parts[0]) + (totals[1] + parts[1]))
            - (s_full * (totals[2] + parts[2]) + (totals[3] + parts[3]))
        )
        parts[0] += give
        parts[1] += give * s
        give *= py * t
        parts[2] += give
        parts[3] += give * s
        if i % RUN == RUN - 1:
            carry(totals, parts, 4)


cdef void merge(const Merge* job, Py_ssize_t start, Py_ssize_t half) noexcept nogil:
    """Join two runs that are sorted by y, and add up the pairs between them."""
    cdef Py_ssize_t middle = start + half, stop = min(middle + half, job.n), count = stop - start
    cdef Py_ssize_t left = start, right = middle, at = start, later
    cdef Row* rows = job.rows
    if middle >= job.n:
        return
    while left < middle and right < stop:
        later = rows[right].y < rows[left].y
        job.spare[at] = rows[left + later * (right - left)]
        left, right, at = left + 1 - later, right + later, at + 1
    memcpy(job.spare + at, rows + left, (middle - left) * sizeof(Row))
    memcpy(rows + start, job.spare + start, (right - start) * sizeof(Row))
    if job.across.rate or job.along.rate:
        credit_across(job, rows + start, count, middle, 1, True)
        credit_across(job, rows + stop - 1, count, middle, -1, True)
    else:
        credit_across(job, rows + start, count, middle, 1, False)
        credit_across(job, rows + stop - 1, count, middle, -1, False)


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
