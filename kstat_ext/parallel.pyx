"""The only parallel loop, and what the OpenMP runtime reports."""
import os
import threading

from cython.parallel cimport prange, threadid


cdef extern from * nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define KSTAT_OPENMP 1
    #else
    #define KSTAT_OPENMP 0
    #define omp_get_max_threads() 0
    #endif

    /* Only libgomp hangs after fork, and LLVM's libomp must be left alone. */
    #if defined(_OPENMP) && defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 9
    #define release_pool() omp_pause_resource_all(omp_pause_soft)
    #else
    #define release_pool() 0
    #endif
    """
    bint KSTAT_OPENMP
    int omp_get_max_threads()
    int release_pool()


OPENMP = KSTAT_OPENMP


def openmp_threads():
    """The runtime's limit for the calling thread, which threadpoolctl sets; 0 without OpenMP."""
    return omp_get_max_threads()


def _release_pool():
    release_pool()


if hasattr(os, "register_at_fork"):
    # A child that inherits libgomp's pool waits for threads that fork did not copy.
    os.register_at_fork(before=_release_pool)


cdef class _Crew:
    """Runs the tasks on Python threads, in a build without OpenMP."""

    cdef Task task
    cdef void* context
    cdef Py_ssize_t count
    cdef int threads

    def work(self, int slot):
        cdef Py_ssize_t index = slot
        with nogil:
            while index < self.count:
                self.task(self.context, index, slot)
                index += self.threads

    def run(self):
        helpers = []
        try:
            for slot in range(1, self.threads):
                helper = threading.Thread(target=self.work, args=(slot,))
                helper.start()
                helpers.append(helper)
            self.work(0)
        finally:
            _join(helpers)


def _join(helpers):
    # The caller frees the tasks' memory next, so Ctrl-C must wait for them too.
    try:
        for helper in helpers:
            helper.join()
    except KeyboardInterrupt:
        _join(helpers)
        raise


cdef int run_on_python_threads(Task task, void* context, Py_ssize_t count, int threads) except -1:
    cdef _Crew crew = _Crew()
    crew.task, crew.context, crew.count, crew.threads = task, context, count, threads
    crew.run()
    return 0


cdef int run_tasks(Task task, void* context, Py_ssize_t count, int threads) except -1 nogil:
    cdef Py_ssize_t index
    if threads == 1 or count == 1:
        for index in range(count):
            task(context, index, 0)
    elif KSTAT_OPENMP:
        for index in prange(count, num_threads=threads, schedule="dynamic"):
            task(context, index, threadid())
    else:
        with gil:
            run_on_python_threads(task, context, count, threads)
    return 0
