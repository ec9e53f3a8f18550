# Cython sees the vector types as doubles, so ordinary arithmetic on them compiles to vector code.
from libc.stdint cimport uint32_t


cdef extern from "simd.h" nogil:
    ctypedef double real
    ctypedef double vec
    ctypedef double wide
    ctypedef uint32_t ints

    enum:
        LANES
        WIDE_LANES
        BLOCK_ROWS
        BLOCK_VECS
        HAS_IDOT
        FACTOR_BYTES
        COLUMN_BIAS
        INTEGER_LANES
        INTEGER_ROWS

    vec splat(real x)
    vec load(const real* p)
    void store(real* p, vec v)
    wide widen(const real* p)
    wide splat_wide(double x)
    wide load_wide(const double* p)
    void store_wide(double* p, wide v)

    vec vabs(vec x)
    vec vmin(vec a, vec b)
    vec vdiffer(vec a, vec b)
    vec vsign(vec x)
    vec vexp2(vec x)
    vec vlog2_1p(vec x)
    vec vrsqrt(vec x)
    vec vsinpi(vec x)
    vec vsqrt(vec x)
    vec vpower(vec x, vec degrees)

    ints splat_ints(uint32_t x)
    ints load_ints(const uint32_t* p)
    void store_ints(uint32_t* p, ints v)
    ints idot(ints total, ints row, ints columns)


cdef inline real sum_lanes(vec v) noexcept nogil:
    cdef real lanes[LANES]
    cdef real total = 0
    cdef int lane
    store(lanes, v)
    for lane in range(LANES):
        total += lanes[lane]
    return total
