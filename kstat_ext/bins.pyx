"""Sums and counts of a table's cells, over consecutive bins of its rows."""
from cython cimport floating
from libc.stdint cimport int64_t, uint8_t


def add_cells(const floating[:, ::1] values, const int64_t[::1] sizes, double[:, ::1] sums):
    cdef Py_ssize_t i, k, b, row = 0
    with nogil:
        for b in range(sizes.shape[0]):
            for i in range(row, row + sizes[b]):
                for k in range(values.shape[1]):
                    sums[b, k] += values[i, k]
            row += sizes[b]


def add_clipped(
    const floating[:, :] values, const int64_t[::1] columns, const double[::1] centres,
    const double[::1] scales, const double[:, ::1] limits, const int64_t[::1] sizes, double[:, ::1] sums,
):
    """Of (values[:, columns] - centres) / scales, clipped to `limits`. NaN adds nothing."""
    cdef Py_ssize_t i, k, b, row = 0
    cdef double value
    with nogil:
        for b in range(sizes.shape[0]):
            for i in range(row, row + sizes[b]):
                for k in range(columns.shape[0]):
                    value = (values[i, columns[k]] - centres[k]) / scales[k]
                    sums[b, k] += max(min(value, limits[1, k]), limits[0, k]) if value == value else 0
            row += sizes[b]


def count_cells(
    const floating[:, ::1] values, double low, double rate, const uint8_t[::1] cells,
    const int64_t[::1] sizes, double[:, :, ::1] counts,
):
    """Count in [bin, column, cells[(value - low) * rate]], clipped; NaN counts in the last cell."""
    cdef Py_ssize_t i, k, b, row = 0, missing = counts.shape[2] - 1
    cdef double place, last = cells.shape[0] - 1
    with nogil:
        for b in range(sizes.shape[0]):
            for i in range(row, row + sizes[b]):
                for k in range(values.shape[1]):
                    place = (values[i, k] - low) * rate
                    counts[b, k, cells[<int>max(min(place, last), 0.0)] if place == place else missing] += 1
            row += sizes[b]
