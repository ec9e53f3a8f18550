"""The row-by-row loops of kstat.stream: queueing, betting, and scanning for a change."""
from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_RECORDS_RO, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer,
)
from libc.math cimport isfinite, log1p, sqrt, tanh
from libc.stdint cimport int64_t
from libc.string cimport memcpy, strcmp

from numpy import ndarray


cdef object ARRAY = ndarray
cdef double MAX_STAKE = 0.9
cdef double CAUTION = 4  # squared payoffs assumed in advance, so that the first stakes are small


cdef Py_ssize_t copy_finite(const Py_buffer* rows, double* out, Py_ssize_t width, Py_ssize_t most):
    cdef bint single = strcmp(rows.format, "f") == 0, flat = rows.ndim == 1
    cdef Py_ssize_t count = 1, row_stride = 0, column_stride = 0, i, k
    cdef const char* cell
    cdef double value = 0
    cdef float narrow = 0
    if not single and strcmp(rows.format, "d") != 0:
        return -1
    if (flat and width == 1) or (rows.ndim == 2 and rows.shape[1] == width):
        count, row_stride = rows.shape[0], rows.strides[0]
    elif not (flat and rows.shape[0] == width):
        return -1
    if count > most:
        return -1
    column_stride = rows.strides[rows.ndim - 1]
    for i in range(count):
        for k in range(width):
            cell = <const char*>rows.buf + i * row_stride + k * column_stride
            if single:
                memcpy(&narrow, cell, sizeof(float))
                value = narrow
            else:
                memcpy(&value, cell, sizeof(double))
            if not isfinite(value):
                return -1
            out[i * width + k] = value
    return count


def stage_rows(batch, room, Py_ssize_t at, Py_ssize_t limit):
    """Copy a batch to room[at:limit] and count its rows; −1 unless it is plain, finite and fits."""
    cdef Py_buffer source, target
    cdef Py_ssize_t count, width
    if batch is None:
        return 0
    if type(batch) is not ARRAY:
        return -1
    try:
        PyObject_GetBuffer(batch, &source, PyBUF_RECORDS_RO)
    except ValueError:  # dates have no buffer format
        return -1
    try:
        PyObject_GetBuffer(room, &target, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE)
        width, limit = target.shape[1], min(limit, target.shape[0])
        count = copy_finite(&source, <double*>target.buf + at * width, width, limit - at)
        PyBuffer_Release(&target)
    finally:
        PyBuffer_Release(&source)
    return count


cdef inline double dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    cdef double totals[4]
    cdef Py_ssize_t i, lane
    for lane in range(4):
        totals[lane] = 0
    for i in range(0, count - 3, 4):
        for lane in range(4):
            totals[lane] += a[i + lane] * b[i + lane]
    for i in range(count // 4 * 4, count):
        totals[0] += a[i] * b[i]
    return (totals[0] + totals[1]) + (totals[2] + totals[3])


# The seven numbers of a game; docs/reference/formats.md lists them.
cdef struct Ledger:
    double rounds, practice, squared_gains, payoffs, squared_payoffs, log_wealth, log_peak


cdef inline void play(Ledger* game, double gain, double length, double floor) noexcept nogil:
    """One bet on `gain`, whose sign is a coin toss under the null. All else is from the past."""
    cdef double payoff, stake
    gain = gain / length if length > 0 else 0
    payoff = tanh(gain / (sqrt(game.squared_gains / max(game.rounds - 1, 1)) + floor))
    if game.rounds >= game.practice:
        stake = min(max(game.payoffs / (CAUTION + game.squared_payoffs), 0), MAX_STAKE)
        game.log_wealth += log1p(stake * payoff)
        game.log_peak = max(game.log_peak, game.log_wealth)
    game.rounds += 1
    game.squared_gains += gain * gain
    game.payoffs += payoff
    game.squared_payoffs += payoff * payoff


def bet_on_gaps(const double[:, ::1] gaps, double[::1] witness, double[::1] ledger, double floor):
    """A round for each row φ(x) − φ(y). `witness` is the sum of the earlier ones."""
    cdef Py_ssize_t i, k, rank = gaps.shape[1]
    cdef double* w = &witness[0]
    if witness.shape[0] != rank or ledger.shape[0] * sizeof(double) != sizeof(Ledger):
        raise ValueError("the game does not fit the features")
    with nogil:
        for i in range(gaps.shape[0]):
            play(<Ledger*>&ledger[0], dot(w, &gaps[i, 0], rank), sqrt(dot(w, w, rank)), floor)
            for k in range(rank):
                w[k] += gaps[i, k]


def bet_on_pairing(
    const double[:, :, ::1] left, const double[:, :, ::1] right, double[:, ::1] witness,
    double[::1] ledger, double floor,
):
    """A round for each two rows. `witness` is the co-moment of the features of the earlier ones.

    left[i] and right[i] hold what the two rows add to it: their difference, then their mean's
    distance from the running mean.
    """
    cdef Py_ssize_t i, j, k, width = witness.shape[1]
    cdef double gain, squares, first, second
    cdef double* line
    cdef const double* gap
    if (
        (left.shape[1], left.shape[2]) != (2, witness.shape[0])
        or (right.shape[0], right.shape[1], right.shape[2]) != (left.shape[0], 2, width)
        or ledger.shape[0] * sizeof(double) != sizeof(Ledger)
    ):
        raise ValueError("the game does not fit the features")
    with nogil:
        for i in range(left.shape[0]):
            gain = squares = 0
            gap = &right[i, 0, 0]
            for j in range(witness.shape[0]):
                line, first, second = &witness[j, 0], left[i, 0, j], left[i, 1, j]
                gain += first * dot(line, gap, width)
                squares += dot(line, line, width)
                for k in range(width):
                    line[k] += first * gap[k] + second * gap[width + k]
            play(<Ledger*>&ledger[0], gain, sqrt(squares), floor)


def accumulate(double[:, ::1] rows, const double[::1] centre, double radius, const double[::1] start):
    """In place: centre each row, shorten it to `radius`, and add up from `start`."""
    cdef Py_ssize_t i, k, rank = rows.shape[1]
    cdef const double* before = &start[0]
    cdef double* row
    cdef double squares, shrink
    if centre.shape[0] != rank or start.shape[0] != rank:
        raise ValueError("the history does not fit the features")
    with nogil:
        for i in range(rows.shape[0]):
            row = &rows[i, 0]
            for k in range(rank):
                row[k] -= centre[k]
            squares = dot(row, row, rank)
            shrink = radius / sqrt(squares) if squares > radius * radius else 1
            for k in range(rank):
                row[k] = before[k] + shrink * row[k]
            before = row


def scan_windows(
    const double[:, ::1] sums, double earlier, int64_t watched, Py_ssize_t step,
    const int64_t[::1] windows, const double[::1] weights, double[::1] out,
):
    """The largest weighted gap between the mean of a window and that of all rows before it.

    `sums` are running sums, the last of `earlier + watched` rows. `out` is for the last checks,
    `step` rows apart. A window is due when it has moved on by about an eighth.
    """
    cdef Py_ssize_t check, back, end, w, k, rank = sums.shape[1]
    cdef int64_t size, period
    cdef double best, before, ratio, squares
    cdef double gaps[144]
    if rank > 144 or weights.shape[0] != windows.shape[0]:
        raise ValueError("the windows do not fit the features")
    with nogil:
        for check in range(out.shape[0]):
            back = (out.shape[0] - 1 - check) * step
            end, best, period = sums.shape[0] - 1 - back, 0, step
            for w in range(windows.shape[0]):
                size = windows[w]
                if 16 * period <= size:
                    period *= 2
                if not 0 < size <= end or (watched - back) & (period - 1):
                    break
                before = earlier + watched - back - size
                ratio = 1 + size / before
                for k in range(rank):
                    gaps[k] = sums[end, k] - ratio * sums[end - size, k]
                squares = dot(gaps, gaps, rank) / (size * ratio)
                best = max(best, squares * weights[w])
            out[check] = sqrt(best)
