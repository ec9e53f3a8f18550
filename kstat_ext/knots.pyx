"""The knot in each column at which a step, or a hinge, would most improve a least-squares fit."""
from libc.stdint cimport int64_t
from libc.string cimport memset

from .simd cimport LANES, load, splat, store, sum_lanes, vec


cdef enum:
    LEAST_ROWS = 3  # above a knot

cdef double SPANNED = 1e-7  # a smaller share of a term outside the basis is only rounding
cdef double TIE = 1 + 1e-6  # so that rounding does not choose between equal gains


cdef inline void advance(
    double* steps, double* hinges, const double* line, double weight, double gap,
    Py_ssize_t start, Py_ssize_t stop, double* squares,
) noexcept nogil:
    """Add a row to the sums, and lower the knot by `gap`. Also gives both sums' squared norms."""
    cdef vec step, hinge, step_squares = splat(0), hinge_squares = splat(0)
    cdef Py_ssize_t c
    for c from start <= c < stop by LANES:
        step = load(steps + c) + splat(weight) * load(line + c)
        hinge = load(hinges + c) + splat(gap) * step
        store(steps + c, step)
        store(hinges + c, hinge)
        step_squares, hinge_squares = step_squares + step * step, hinge_squares + hinge * hinge
    squares[0], squares[1] = sum_lanes(step_squares), sum_lanes(hinge_squares)


def scan(
    const int64_t[:, ::1] orders, const double[:, ::1] values, const double[::1] parent,
    const double[:, ::1] lines, Py_ssize_t targets,
    const int64_t[::1] groups, const double[::1] shares,
    double[:, :, ::1] gains, double[:, :, ::1] knots, double[:, ::1] work, double[:, ::1] totals,
):
    """Fill `gains`, which start as zeros, and `knots`, both [column, stretch, step or hinge].

    The terms are parent * (value > knot) and parent * max(value - knot, 0). `orders` lists the
    rows of each column of `values` from the largest down. A row of `lines` holds `targets`
    residuals, then an orthonormal basis to which they are orthogonal; both counts are padded to
    a multiple of 4. The fit also has a mean for each of the rows' `groups`, and `shares` is one
    over their sizes. `work` is two rows as long as those of `lines`, and `totals` is [group, 2].
    """
    cdef Py_ssize_t width = lines.shape[1], column, i, row, last, count, shape, stretch, group
    cdef Py_ssize_t n = orders.shape[1]
    cdef double gap, value, weight, outside, share, step, hinge, rise, mixed
    cdef double norms[2]  # of the step and the hinge, squared, about the groups' means
    cdef double explained[2]
    cdef double inside[2]
    cdef double* steps = &work[0, 0]
    cdef double* hinges = &work[1, 0]
    with nogil:
        for column in range(orders.shape[0]):
            memset(steps, 0, 2 * width * sizeof(double))
            memset(&totals[0, 0], 0, 2 * totals.shape[0] * sizeof(double))
            norms[0] = norms[1] = mixed = 0
            last, count = -1, 0
            for i in range(n):
                row = orders[column, i]
                if parent[row] == 0:
                    continue
                if last >= 0:
                    weight, value, group = parent[last], values[column, last], groups[last]
                    step, share = totals[group, 0], shares[group]
                    hinge = totals[group, 1] - value * step
                    norms[0] += weight * (weight - share * (2 * step + weight))
                    mixed -= share * weight * hinge
                    totals[group, 0] += weight
                    totals[group, 1] += weight * value

                    gap = value - values[column, row]
                    rise = gap * norms[0]
                    norms[1] += gap * (2 * mixed + rise)
                    mixed += rise
                    advance(steps, hinges, &lines[last, 0], weight, gap, 0, targets, explained)
                    advance(steps, hinges, &lines[last, 0], weight, gap, targets, width, inside)
                    stretch = i * gains.shape[1] // n
                    for shape in range(2 if gap > 0 and count >= LEAST_ROWS else 0):
                        outside = norms[shape] - inside[shape]
                        if (
                            explained[shape] > TIE * gains[column, stretch, shape] * outside
                            and outside > SPANNED * (norms[shape] + 1)
                        ):
                            gains[column, stretch, shape] = explained[shape] / outside
                            knots[column, stretch, shape] = value - (gap if shape else gap / 2)
                last, count = row, count + 1
