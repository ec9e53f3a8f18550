"""Run one work item, tile by tile: distances, kernel profile, reduction.

Compiled once per instruction set and precision.
"""
from cpython.pycapsule cimport PyCapsule_New
from libc.string cimport memcpy, memset

from .byte_distances cimport ByteWorkspace, carve_bytes, fill_from_bytes
from .distances cimport Workspace, carve_workspace, fill_distances, fill_pairs, split_scale
from .plan cimport (
    ADD, COPY, DERIVE, GIVEN, GROUPS, MATRIX, MOMENTS, MULTIPLY, PAIRED, PROFILE, REPLACE, SEED,
    Item, Plan, Stages, Step, round_up,
)
from .profiles cimport apply_profile
from .pulls cimport add_pulls
from .reductions cimport (
    Sums, add_groups, add_moments, carve_sums, close_groups, close_moments, start_sums, write_matrix,
)
from .simd cimport LANES, load, real, splat, store
from .tile cimport MANY_FEATURES, TALL_STRIP, THIN_STRIP, Arena, Tile, carve, grain, tile_width


cdef union StepWork:
    Workspace reals
    ByteWorkspace bytes


cdef struct Scratch:
    Py_ssize_t strip
    StepWork* work  # one per step
    real** stack
    Sums sums


cdef size_t lay_out(const Plan* plan, char* base, Scratch* scratch) noexcept nogil:
    cdef Arena arena = Arena(base, 0)
    cdef Py_ssize_t i, columns = round_up(plan.max_columns, grain())
    cdef StepWork measured
    cdef StepWork* work
    cdef real* values
    scratch.strip = THIN_STRIP
    for i in range(plan.n_steps):
        if plan.steps[i].features >= MANY_FEATURES and plan.reduction != PAIRED:
            scratch.strip = TALL_STRIP
    scratch.work = <StepWork*>carve(&arena, plan.n_steps * sizeof(StepWork))
    scratch.stack = <real**>carve(&arena, plan.depth * sizeof(real*))
    for i in range(plan.depth):
        values = <real*>carve(&arena, scratch.strip * tile_width() * sizeof(real))
        if base != NULL:
            scratch.stack[i] = values
    for i in range(plan.n_steps):
        work = scratch.work + i if base != NULL else &measured
        if plan.steps[i].integers != NULL:
            carve_bytes(&work.bytes, &arena, plan.steps[i].features, scratch.strip, columns)
        else:
            carve_workspace(&work.reals, &arena, plan.steps[i].features, scratch.strip, columns)
    carve_sums(&scratch.sums, &arena, plan, scratch.strip, columns)
    return arena.used


cdef size_t scratch_bytes(const Plan* plan) noexcept nogil:
    cdef Scratch scratch
    return lay_out(plan, NULL, &scratch)


cdef void copy_given(
    const Step* step, const Item* item, const Tile* tile, bint paired, real* values
) noexcept nogil:
    cdef const real* given = <const real*>step.rows + (tile.row - item.row_start) * step.row_stride
    cdef Py_ssize_t i, count = min(tile.width, item.column_stop - tile.column)
    if paired:
        memcpy(values, given, tile.height * sizeof(real))
        return
    for i in range(tile.height):
        memcpy(values + i * tile.width, given + i * step.row_stride + tile.left, count * sizeof(real))


cdef void evaluate(
    const Plan* plan, const Item* item, const Tile* tile, Scratch* scratch
) noexcept nogil:
    """Run the kernel's program, leaving its outputs at the bottom of the stack."""
    cdef Py_ssize_t s, i, top = -1, n = tile.height * tile.width
    cdef real** stack = scratch.stack
    cdef const Step* step
    cdef real* left
    cdef real* right
    cdef const real* source
    for s in range(plan.n_steps):
        step = plan.steps + s
        if step.operation == PROFILE or step.operation == DERIVE:
            apply_profile(step, stack[top], stack[top - 1] if step.operation == DERIVE else NULL, n)
        elif step.operation == SEED:
            top += 2
            left, right, source = stack[top - 1], stack[top], stack[top - 2 - step.index]
            for i from 0 <= i < n by LANES:
                store(left + i, splat(step.a))
                store(right + i, splat(step.a) * load(source + i))
        elif step.operation in (ADD, MULTIPLY, REPLACE):
            top -= 1
            left, right = stack[top - step.index], stack[top + 1]
            if step.operation == REPLACE:
                stack[top - step.index], stack[top + 1] = right, left
            elif step.operation == ADD:
                for i from 0 <= i < n by LANES:
                    store(left + i, load(left + i) + load(right + i))
            else:
                for i from 0 <= i < n by LANES:
                    store(left + i, load(left + i) * load(right + i))
        else:
            top += 1
            if step.operation == COPY:
                memcpy(stack[top], stack[top - 1 - step.index], n * sizeof(real))
            elif step.operation == GIVEN:
                copy_given(step, item, tile, plan.reduction == PAIRED, stack[top])
            elif plan.reduction == PAIRED:
                fill_pairs(step, tile, &scratch.work[s].reals, stack[top])
            elif step.integers != NULL:
                fill_from_bytes(step, item, tile, &scratch.work[s].bytes, stack[top])
            else:
                fill_distances(step, item, tile, &scratch.work[s].reals, stack[top])


cdef void clear_outside(const Item* item, const Tile* tile, real* values) noexcept nogil:
    """Zero the padding and, in a triangle, the diagonal and what lies below it."""
    cdef Py_ssize_t i, below, count = item.column_stop - tile.column
    if count < tile.width:
        for i in range(tile.height):
            memset(values + i * tile.width + count, 0, (tile.width - count) * sizeof(real))
    if item.upper:
        for i in range(max(tile.column - tile.row, 0), tile.height):
            below = min(tile.row + i + 1 - tile.column, tile.width)
            memset(values + i * tile.width, 0, below * sizeof(real))


cdef void run_pairs(const Plan* plan, const Item* item, Scratch* scratch) noexcept nogil:
    cdef Tile tile = Tile(item.row_start, 0, 0, 1, 0)
    cdef Py_ssize_t output, i
    while tile.row < item.row_stop:
        # Short runs let a later step find the rows of an earlier one in L1.
        tile.height = min(item.row_stop - tile.row, tile_width())
        evaluate(plan, item, &tile, scratch)
        for output in range(plan.n_outputs):
            for i in range(tile.height):
                plan.out[output * plan.n_rows + tile.row + i] = scratch.stack[output][i]
        tile.row += tile.height


cdef void run_strip(const Plan* plan, const Item* item, Tile* tile, Scratch* scratch) noexcept nogil:
    cdef Py_ssize_t output, padded = round_up(item.column_stop - item.column_start, grain())
    tile.left = max(tile.row + 1 - item.column_start, 0) // grain() * grain() if item.upper else 0
    while tile.left < padded:
        tile.column = item.column_start + tile.left
        tile.width = min(padded - tile.left, tile_width())
        evaluate(plan, item, tile, scratch)
        for output in range(plan.n_outputs):
            clear_outside(item, tile, scratch.stack[output])
        if plan.reduction == MATRIX:
            write_matrix(plan, item, tile, scratch.stack)
        elif plan.reduction == GROUPS:
            add_groups(plan, item, tile, scratch.stack, &scratch.sums)
        else:
            add_moments(plan, tile, scratch.stack, &scratch.sums)
        if plan.pull.vectors != NULL:
            add_pulls(plan, item, tile, scratch.stack[plan.n_outputs - 1])
        tile.left += tile.width
    if plan.reduction == GROUPS:
        close_groups(plan, item, tile, &scratch.sums)
    elif plan.reduction == MOMENTS:
        close_moments(plan, item, tile, &scratch.sums)


cdef void run_item(const Plan* plan, const Item* item, char* memory) noexcept nogil:
    cdef Scratch scratch
    cdef Tile tile
    cdef Py_ssize_t s
    lay_out(plan, memory, &scratch)
    for s in range(plan.n_steps):
        if plan.steps[s].integers == NULL:
            split_scale(plan.steps + s, &scratch.work[s].reals)
    if plan.reduction == PAIRED:
        run_pairs(plan, item, &scratch)
        return
    start_sums(plan, item, &scratch.sums)
    tile.row = item.row_start
    while tile.row < item.row_stop:
        tile.height = min(item.row_stop - tile.row, scratch.strip)
        run_strip(plan, item, &tile, &scratch)
        tile.row += tile.height


cdef Stages exported = Stages(scratch_bytes, run_item)
stages = PyCapsule_New(&exported, b"kstat.stages", NULL)
