# kstat for Cython callers:  from kstat.capi cimport GAUSSIAN, Kernel, Sample, mmd2
#
# No function needs the GIL or raises. Each returns NaN (row_sums: -1) if an argument is invalid,
# a value is not finite, or memory runs out. `threads` is the most to use; results do not depend
# on it. Calls cannot be interrupted.

cdef enum KernelKind:
    GAUSSIAN   # exp(-r^2 / (2 bandwidth^2)), r the Euclidean distance
    LAPLACIAN  # exp(-L1 / bandwidth)


cdef struct Kernel:
    KernelKind kind
    double bandwidth


# Row i is the n_columns values from data[i * row_stride].
cdef struct Sample:
    const double* data
    Py_ssize_t n_rows, n_columns, row_stride


# The sum of k(x[i], y[j]) over all i and j.
cdef double total(Kernel kernel, Sample x, Sample y, int threads) noexcept nogil

# out[i] = the sum of k(x[i], y[j]) over j. Returns 0.
cdef int row_sums(Kernel kernel, Sample x, Sample y, double* out, int threads) noexcept nogil

# As kstat.mmd2 and kstat.hsic.
cdef double mmd2(Kernel kernel, Sample x, Sample y, bint unbiased, int threads) noexcept nogil
cdef double hsic(
    Kernel x_kernel, Sample x, Kernel y_kernel, Sample y, bint unbiased, int threads
) noexcept nogil
