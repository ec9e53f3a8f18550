# `slot` is below `threads`, and no two running tasks share one: it indexes scratch memory.
ctypedef void (*Task)(void* context, Py_ssize_t index, int slot) noexcept nogil


cdef int run_tasks(Task task, void* context, Py_ssize_t count, int threads) except -1 nogil
