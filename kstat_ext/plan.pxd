# What the walk (walk.pyx) hands to the tile code (tiles.pyx). Plain structs: no Python, no vectors.
from libc.stdint cimport int64_t, uint8_t, uint32_t


# A kernel is a postfix program on a stack of tiles. What is left on the stack are its outputs.
cdef enum Operation:
    SQUARED    # push sum of (scale * (a - b))^2
    MANHATTAN  # push sum of scale * |a - b|
    MISMATCH   # push sum of scale * (a != b)
    DOT        # push sum of scale^2 * a * b
    OFFSET     # push scale * (a + b), of one feature
    GIVEN      # push values that the caller computed for this item
    COPY       # push the tile `index` places below the top
    PROFILE    # apply formula `index` to the top
    ADD        # pop, and add that to the tile `index` places below the new top
    MULTIPLY   # likewise
    REPLACE    # likewise
    SEED       # push the slope a, and then a times the tile that was `index` places below the top
    DERIVE     # as PROFILE, and multiply the tile below by the formula's slope


# Points whose features are bytes, as a build of integers.pyx has laid them out.
cdef struct Bytes:
    uint32_t* words
    uint32_t* norms


# Each such build exports one of these. Packing takes the first point, the stride, the number of
# points, the number to pad them to, and the number of features.
cdef struct Integers:
    void (*pack_strip)(const uint8_t*, Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t, Bytes) noexcept nogil
    void (*pack_panels)(const uint8_t*, Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t, Bytes) noexcept nogil
    void (*squared_distances)(
        Bytes strip, Py_ssize_t height, Bytes panels, Py_ssize_t left, Py_ssize_t width,
        Py_ssize_t features, uint32_t* out,
    ) noexcept nogil


cdef struct Step:
    Operation operation
    int index
    bint smooth             # SQUARED: what follows has a bounded slope at 0
    double a, b             # PROFILE: the formula's parameters
    Py_ssize_t features
    const double* scale     # one per feature
    const void* rows        # reals; the features of one point are contiguous
    const void* columns
    Py_ssize_t row_stride, column_stride
    const Integers* integers  # SQUARED: if not NULL, the features are bytes under one scale


cdef enum Reduction:
    MATRIX    # out[output, row, column]
    PAIRED    # out[output, row], of each row with the column of the same number
    GROUPS    # out[output, row group, column group]
    MOMENTS   # out[moment, column]: sums over rows


cdef struct Moment:
    int degree
    int factors[3]          # outputs to multiply
    bint mirrored           # also credit each pair to its row, as if the lower triangle were walked
    const double* weights   # one per row, or NULL


# Beside MOMENTS: out[j] sums the last output times vectors[i] over the rows i, and out[i] likewise.
cdef struct Pull:
    const void* vectors     # reals, [point, width]; NULL for no pull
    void* out
    Py_ssize_t width, itemsize
    bint signs              # of vectors[j] - vectors[i], in place of vectors[i]


cdef struct Plan:
    const Step* steps
    int n_steps, n_outputs, depth
    Py_ssize_t n_rows, n_columns
    Reduction reduction
    const int64_t* row_groups     # nondecreasing, in steps of at most 1
    const int64_t* column_groups
    const Moment* moments
    int n_moments
    Pull pull
    double* out
    Py_ssize_t max_columns        # of any item


# One thread's unit of work: a rectangle of pairs, or its part with row < column.
cdef struct Item:
    Py_ssize_t row_start, row_stop, column_start, column_stop
    bint upper
    double factor                 # of its sums
    double* part                  # private, zeroed sums, which the walk adds up in item order


# Each build of tiles.pyx exports one of these.
cdef struct Stages:
    size_t (*scratch_bytes)(const Plan*) noexcept nogil
    void (*run_item)(const Plan*, const Item*, char* scratch) noexcept nogil


cdef inline Py_ssize_t round_up(Py_ssize_t n, Py_ssize_t step) noexcept nogil:
    return (n + step - 1) // step * step


cdef inline void* pull_part(const Plan* plan, const Item* item) noexcept nogil:
    """It follows the moments: a vector for each of the item's columns, then for each row."""
    return item.part + plan.n_moments * (
        item.row_stop - item.row_start + item.column_stop - item.column_start
    )


cdef inline Py_ssize_t groups_in(
    const int64_t* groups, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    return groups[stop - 1] - groups[start] + 1
