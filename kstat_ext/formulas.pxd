# Every kernel's formula, as a function of the distance t and two parameters.
from .simd cimport real, splat, vabs, vdiffer, vec, vexp2, vlog2_1p, vmin, vpower, vrsqrt, vsinpi, vsqrt


cdef inline vec affine(vec t, real a, real b) noexcept nogil:
    return splat(a) * t + splat(b)


cdef inline vec exponential(vec t, real a, real b) noexcept nogil:
    return vexp2(splat(a) * t)


cdef inline vec root(vec t, real a, real b) noexcept nogil:
    return splat(a) * vsqrt(t)


cdef inline vec real_power(vec t, real a, real b) noexcept nogil:
    """a·t^b, for float64. The primitives reach only powers below 1, so those above divide."""
    cdef vec low = vmin(vabs(t), splat(1))
    cdef vec falls = vlog2_1p(splat(1) / (low + splat(1e-300)) - splat(1)), rises = vlog2_1p(vabs(t) - low)
    return splat(a) * vdiffer(t, splat(0)) * vexp2(splat(-b) * falls) / vexp2(splat(-b) * rises)


cdef inline vec matern(vec t, real a, real b) noexcept nogil:
    cdef vec bounded = vmin(vabs(t), splat(1e6))
    cdef vec r = vsqrt(bounded)
    return (splat(1) + splat(a) * r + splat(b) * bounded) * vexp2(splat(-1.4426950408889634) * r)


cdef inline vec inverse_root(vec t, real a, real b) noexcept nogil:
    return vrsqrt(splat(1) + vmin(t, splat(1e36)))


cdef inline vec reciprocal(vec t, real a, real b) noexcept nogil:
    return splat(1) / (splat(b) + splat(a) * t)


cdef inline vec logarithm(vec t, real a, real b) noexcept nogil:
    return vlog2_1p(vmin(splat(a) * t, splat(1e37)))


cdef inline vec power(vec t, real a, real b) noexcept nogil:
    return vpower(t + splat(a), b)


cdef inline vec indicator(vec t, real a, real b) noexcept nogil:
    return splat(1) - vdiffer(t, splat(0))


cdef inline vec sinc(vec t, real a, real b) noexcept nogil:
    cdef vec nonzero = t + splat(1e-30)
    return splat(a) * vsinpi(nonzero) / nonzero


cdef inline vec sine_ratio(vec t, real a, real b) noexcept nogil:
    cdef vec turn = vmin(t, splat(1) - t) + splat(1e-30)
    return vsinpi(splat(a) * turn) / vsinpi(turn)
