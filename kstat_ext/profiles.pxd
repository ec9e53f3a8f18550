# Stage two: turn distances into kernel values, in place. Any slopes follow by the chain rule.
from . cimport formulas
from .plan cimport Step
from .simd cimport LANES, load, real, splat, store, vec


ctypedef vec (*Formula)(vec, vec, vec) noexcept nogil
ctypedef vec (*Slope)(vec, vec, vec, vec) noexcept nogil


cdef inline void apply(
    Formula formula, Slope slope, const Step* step, real* values, real* slopes, Py_ssize_t n
) noexcept nogil:
    cdef vec a = splat(step.a), b = splat(step.b), t, value
    cdef Py_ssize_t i
    if slope == NULL or slopes == NULL:
        for i from 0 <= i < n by LANES:
            store(values + i, formula(load(values + i), a, b))
        return
    for i from 0 <= i < n by LANES:
        t = load(values + i)
        value = formula(t, a, b)
        store(values + i, value)
        store(slopes + i, load(slopes + i) * slope(t, value, a, b))


# In the order of FORMULAS in _engine/points.py.
cdef inline void apply_profile(const Step* step, real* values, real* slopes, Py_ssize_t n) noexcept nogil:
    if step.index == 0:
        apply(formulas.affine, formulas.affine_slope, step, values, slopes, n)
    elif step.index == 1:
        apply(formulas.exponential, formulas.exponential_slope, step, values, slopes, n)
    elif step.index == 2:
        apply(formulas.root, formulas.root_slope, step, values, slopes, n)
    elif step.index == 3:
        apply(formulas.matern, formulas.matern_slope, step, values, slopes, n)
    elif step.index == 4:
        apply(formulas.inverse_root, formulas.inverse_root_slope, step, values, slopes, n)
    elif step.index == 5:
        apply(formulas.reciprocal, formulas.reciprocal_slope, step, values, slopes, n)
    elif step.index == 6:
        apply(formulas.logarithm, formulas.logarithm_slope, step, values, slopes, n)
    elif step.index == 7:
        apply(formulas.power, formulas.power_slope, step, values, slopes, n)
    elif step.index == 8:
        apply(formulas.indicator, NULL, step, values, slopes, n)
    elif step.index == 9:
        apply(formulas.sinc, NULL, step, values, slopes, n)
    elif step.index == 10:
        apply(formulas.sine_ratio, NULL, step, values, slopes, n)
    elif step.index == 11:
        apply(formulas.real_power, formulas.real_power_slope, step, values, slopes, n)
