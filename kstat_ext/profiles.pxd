# Stage two: turn distances into kernel values, in place.
from . cimport formulas
from .plan cimport Step
from .simd cimport LANES, load, real, store, vec


ctypedef vec (*Formula)(vec, real, real) noexcept nogil


cdef inline void apply(Formula formula, const Step* step, real* values, Py_ssize_t n) noexcept nogil:
    cdef real a = step.a, b = step.b
    cdef Py_ssize_t i
    for i from 0 <= i < n by LANES:
        store(values + i, formula(load(values + i), a, b))


# In the order of FORMULAS in _engine/points.py.
cdef inline void apply_profile(const Step* step, real* values, Py_ssize_t n) noexcept nogil:
    if step.index == 0:
        apply(formulas.affine, step, values, n)
    elif step.index == 1:
        apply(formulas.exponential, step, values, n)
    elif step.index == 2:
        apply(formulas.root, step, values, n)
    elif step.index == 3:
        apply(formulas.matern, step, values, n)
    elif step.index == 4:
        apply(formulas.inverse_root, step, values, n)
    elif step.index == 5:
        apply(formulas.reciprocal, step, values, n)
    elif step.index == 6:
        apply(formulas.logarithm, step, values, n)
    elif step.index == 7:
        apply(formulas.power, step, values, n)
    elif step.index == 8:
        apply(formulas.indicator, step, values, n)
    elif step.index == 9:
        apply(formulas.sinc, step, values, n)
    elif step.index == 10:
        apply(formulas.sine_ratio, step, values, n)
    elif step.index == 11:
        apply(formulas.real_power, step, values, n)
