from libc.stdint cimport int64_t

from .plan cimport Item, Plan, Stages


# A rectangle of pairs, or its part with row < column.
cdef struct Region:
    int64_t row_start, row_stop, column_start, column_stop, upper


cdef struct Walk:
    Plan plan
    const Stages* stages
    const Region* regions
    const double* factors  # of each region's moments and pull, or NULL
    Py_ssize_t n_regions
    Py_ssize_t item_rows, item_columns
    double pair_cost, total_cost, done_cost
    Py_ssize_t region, row, column  # where the next item starts
    int threads
    Item* items
    Py_ssize_t n_items, max_items
    double* parts
    Py_ssize_t parts_size
    char* memory
    char* scratch
    size_t scratch_bytes


cdef void size_items(Walk* walk) noexcept nogil
cdef bint start_walk(Walk* walk, int threads) noexcept nogil
cdef bint next_slab(Walk* walk) noexcept nogil
cdef int run_slab(Walk* walk) except -1 nogil
cdef void end_walk(Walk* walk) noexcept nogil
