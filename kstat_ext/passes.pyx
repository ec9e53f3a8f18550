"""The Python entry to the engine: turn arrays into a plan, and walk it."""
from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer,
)
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t

from .plan cimport (
    ADD, DERIVE, GIVEN, MULTIPLY, OFFSET, PROFILE, REPLACE, SEED,
    Integers, Item, Moment, Operation, Pull, Reduction, Stages, Step,
)
from .walk cimport Region, Walk, end_walk, next_slab, run_slab, size_items, start_walk


cdef class Pass:
    """One reduction over regions of a kernel matrix. _engine/tiles.py checks shapes and types."""

    cdef Walk walk
    cdef Step* steps
    cdef Moment* moments
    cdef Py_buffer* buffers  # held until the pass is freed
    cdef Py_ssize_t n_buffers

    def __init__(
        self, stages, steps, rows, columns, int reduction, regions, out,
        row_groups=None, column_groups=None, moments=(), integers=None, pull=None,
    ):
        self.steps = <Step*>PyMem_Calloc(len(steps), sizeof(Step))
        self.moments = <Moment*>PyMem_Calloc(len(moments) + 1, sizeof(Moment))
        self.buffers = <Py_buffer*>PyMem_Calloc(3 * len(steps) + len(moments) + 7, sizeof(Py_buffer))
        if self.steps == NULL or self.moments == NULL or self.buffers == NULL:
            raise MemoryError
        self.walk.stages = <Stages*>PyCapsule_GetPointer(stages, b"kstat.stages")
        self.walk.regions = <Region*>self.hold(regions, PyBUF_C_CONTIGUOUS).buf
        self.walk.n_regions = len(regions)
        self.walk.plan.out = <double*>self.hold(out, PyBUF_C_CONTIGUOUS).buf
        self.walk.plan.reduction = <Reduction>reduction
        self.walk.plan.n_rows, self.walk.plan.n_columns = len(rows[0]), len(columns[0])
        if row_groups is not None:
            self.walk.plan.row_groups = <int64_t*>self.hold(row_groups, PyBUF_C_CONTIGUOUS).buf
            self.walk.plan.column_groups = <int64_t*>self.hold(column_groups, PyBUF_C_CONTIGUOUS).buf
        self.read_steps(steps, rows, columns, integers)
        self.read_moments(moments)
        if pull is not None:
            self.read_pull(pull[0], pull[1], pull[2], pull[3])
        size_items(&self.walk)

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.n_buffers):
            PyBuffer_Release(self.buffers + i)
        PyMem_Free(self.steps)
        PyMem_Free(self.moments)
        PyMem_Free(self.buffers)

    cdef Py_buffer* hold(self, array, int flags) except NULL:
        if not array.flags.aligned:  # as an input that Dask has unpickled can be
            array = array.copy()
        PyObject_GetBuffer(array, self.buffers + self.n_buffers, flags)
        self.n_buffers += 1
        return self.buffers + self.n_buffers - 1

    cdef int read_steps(self, steps, rows, columns, integers) except -1:
        cdef Step* step = self.steps
        cdef Py_buffer* view
        cdef int height = 0, source = 0
        for operation, scale, index, a, b, smooth, _function in steps:
            step.operation = <Operation><int>operation
            step.index, step.a, step.b, step.smooth = index, a, b, smooth
            if step.operation <= OFFSET:
                step.scale = <double*>self.hold(scale, PyBUF_C_CONTIGUOUS).buf
                view = self.hold(rows[source], PyBUF_STRIDES)
                step.features = view.shape[1]
                step.rows, step.row_stride = view.buf, view.strides[0] // view.itemsize
                view = self.hold(columns[source], PyBUF_STRIDES)
                step.columns, step.column_stride = view.buf, view.strides[0] // view.itemsize
                if view.itemsize == 1:
                    step.integers = <Integers*>PyCapsule_GetPointer(integers, b"kstat.integers")
            source += step.operation <= GIVEN
            if step.operation in (ADD, MULTIPLY, REPLACE):
                height -= 1
            elif step.operation not in (PROFILE, DERIVE):
                height += 1 + (step.operation == SEED)
            self.walk.plan.depth = max(self.walk.plan.depth, height)
            step += 1
        self.walk.plan.steps, self.walk.plan.n_steps = self.steps, len(steps)
        self.walk.plan.n_outputs = height
        return 0

    cdef int read_moments(self, moments) except -1:
        cdef Moment* moment = self.moments
        for factors, mirrored, weights in moments:
            moment.degree, moment.mirrored = len(factors), mirrored
            for i in range(moment.degree):
                moment.factors[i] = factors[i]
            if weights is not None:
                moment.weights = <double*>self.hold(weights, PyBUF_C_CONTIGUOUS).buf
            moment += 1
        self.walk.plan.moments, self.walk.plan.n_moments = self.moments, len(moments)
        return 0

    cdef int read_pull(self, vectors, bint signs, factors, out) except -1:
        cdef Py_buffer* view = self.hold(vectors, PyBUF_C_CONTIGUOUS)
        self.walk.plan.pull = Pull(
            view.buf, self.hold(out, PyBUF_C_CONTIGUOUS).buf, view.shape[1], view.itemsize, signs
        )
        self.walk.factors = <double*>self.hold(factors, PyBUF_C_CONTIGUOUS).buf
        return 0

    @property
    def cost(self):
        """The work, in multiply-adds."""
        return self.walk.total_cost

    cdef list point_at_given(self, supply):
        cdef const Item* item = self.walk.items
        cdef const unsigned char[:, ::1] raw
        blocks = supply(item.row_start, item.row_stop, item.column_start, item.column_stop)
        remaining = iter(blocks)
        for i in range(self.walk.plan.n_steps):
            if self.steps[i].operation == GIVEN:
                block = next(remaining)
                raw = block.view("u1")
                self.steps[i].rows, self.steps[i].row_stride = &raw[0, 0], block.shape[1]
        return blocks

    def run(self, int threads, report=None, supply=None):
        """Fill `out`. `report` gets the share done; `supply` computes an item's GIVEN blocks."""
        try:
            if not start_walk(&self.walk, threads):
                raise MemoryError(
                    f"kstat needs {self.walk.threads * self.walk.scratch_bytes:,} bytes of scratch"
                )
            while next_slab(&self.walk):
                _kept_alive = self.point_at_given(supply) if supply is not None else None
                with nogil:
                    run_slab(&self.walk)
                PyErr_CheckSignals()
                if report is not None:
                    report(self.walk.done_cost / max(self.walk.total_cost, 1))
        finally:
            end_walk(&self.walk)
