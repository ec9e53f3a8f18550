"""Cut a pass into items, run them in slabs, and add their sums in a fixed order.

The items depend on the problem alone, never on the thread count, so neither do the result's bits.
"""
from cython cimport floating
from libc.math cimport sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from .parallel cimport run_tasks
from .plan cimport GIVEN, GROUPS, MOMENTS, PAIRED, groups_in, pull_part, round_up


# Cost is counted in multiply-adds of one feature; a core does some 2e10 a second.
cdef double STEP_COST = 16       # about that of an exponential
cdef double ITEM_COST = 2e8      # at most, so that threads finish a slab together
cdef double SLAB_COST = 1e9      # per thread: signals and progress are handled between slabs
cdef double THREAD_COST = 2e6    # less work than this does not pay for waking a thread

cdef enum:
    MIN_SIDE = 128               # a whole number of tiles in either precision
    MAX_COLUMNS = 512            # packed once per item, to stay in L2
    PACKED_VALUES = 1 << 19      # bounds an item's packed columns when rows are very wide
    MIN_COLUMNS = 64             # with fewer, packing an item's rows costs more than its products
    ROW_STEP = 96                # a whole number of strips
    ITEMS_PER_THREAD = 1024
    PARTS_PER_THREAD = 1 << 18


cdef double count_pairs(const Walk* walk, Region r) noexcept nogil:
    cdef double rows = r.row_stop - r.row_start, columns = r.column_stop - r.column_start
    if walk.plan.reduction == PAIRED:
        return 4 * rows  # a lone pair shares no loads with its neighbours
    cdef double shared = max(r.row_stop - r.column_start, 0) if r.upper else 0
    return max(rows * columns - shared * shared / 2, 0)


cdef void size_items(Walk* walk) noexcept nogil:
    """Choose the items' shape from `plan` and `regions`, and count the cost of the pass."""
    cdef Py_ssize_t i, side, packed, own, widest = 1, features = 1
    cdef double pairs = 0
    cdef bint given = False
    walk.pair_cost = 2 * walk.plan.n_moments + walk.plan.pull.width // 2
    for i in range(walk.plan.n_steps):
        own = walk.plan.steps[i].features // (1 if walk.plan.steps[i].integers == NULL else 4)
        features += own
        walk.pair_cost += own + STEP_COST / 2
        given |= walk.plan.steps[i].operation == GIVEN
    for i in range(walk.n_regions):
        pairs += count_pairs(walk, walk.regions[i])
        widest = max(widest, walk.regions[i].column_stop - walk.regions[i].column_start)
    walk.total_cost = pairs * walk.pair_cost

    side = round_up(<Py_ssize_t>sqrt(pairs / 128) + 1, MIN_SIDE)
    packed = max(PACKED_VALUES // features + 1, <Py_ssize_t>MIN_COLUMNS)
    side = min(side, <Py_ssize_t>MAX_COLUMNS, round_up(packed, 16))
    walk.item_columns = walk.plan.max_columns = min(side, widest)
    if walk.plan.reduction == PAIRED:
        walk.item_rows = MIN_SIDE if given else 32 * MIN_SIDE
    else:
        side = (1 if given else 4) * side * side // walk.item_columns
        side = min(side, <Py_ssize_t>(ITEM_COST / walk.pair_cost / walk.item_columns))
        walk.item_rows = round_up(max(side, 1), ROW_STEP)
    walk.max_items = 1 if given else 0


cdef Py_ssize_t part_size(const Plan* plan, const Item* item) noexcept nogil:
    if plan.reduction == GROUPS:
        return (
            plan.n_outputs
            * groups_in(plan.row_groups, item.row_start, item.row_stop)
            * groups_in(plan.column_groups, item.column_start, item.column_stop)
        )
    cdef Py_ssize_t each = plan.n_moments + plan.pull.width * plan.pull.itemsize // sizeof(double)
    return each * (item.row_stop - item.row_start + item.column_stop - item.column_start)


cdef bint start_walk(Walk* walk, int threads) noexcept nogil:
    """Allocate the buffers, after size_items. False if there is no memory."""
    walk.threads = <int>max(1, min(threads, walk.total_cost / THREAD_COST))
    walk.max_items = walk.max_items or walk.threads * ITEMS_PER_THREAD
    walk.scratch_bytes = walk.stages.scratch_bytes(&walk.plan)
    walk.memory = <char*>malloc(walk.threads * walk.scratch_bytes + 64)
    walk.scratch = <char*>round_up(<Py_ssize_t>walk.memory, 64)
    walk.items = <Item*>malloc(walk.max_items * sizeof(Item))
    walk.parts, walk.parts_size = NULL, 0
    walk.region = walk.row = walk.column = 0
    walk.done_cost = 0
    return walk.memory != NULL and walk.items != NULL


cdef void end_walk(Walk* walk) noexcept nogil:
    free(walk.memory)
    free(walk.items)
    free(walk.parts)


cdef bint next_item(Walk* walk, Item* item) noexcept nogil:
    cdef Region region
    cdef Py_ssize_t last_row
    while walk.region < walk.n_regions:
        region = walk.regions[walk.region]
        item.upper = region.upper
        item.factor = walk.factors[walk.region] if walk.factors != NULL else 1
        item.column_start = region.column_start + walk.column
        item.column_stop = min(item.column_start + walk.item_columns, region.column_stop)
        last_row = min(region.row_stop, item.column_stop - 1) if item.upper else region.row_stop
        item.row_start = region.row_start + walk.row
        item.row_stop = min(item.row_start + walk.item_rows, last_row)
        if item.column_start >= region.column_stop:
            walk.region, walk.row, walk.column = walk.region + 1, 0, 0
        elif item.row_start >= last_row:
            walk.row, walk.column = 0, walk.column + walk.item_columns
        else:
            walk.row += walk.item_rows
            return True
    return False


cdef bint next_slab(Walk* walk) noexcept nogil:
    cdef double cost = 0
    cdef Py_ssize_t parts = 0
    cdef Item* item
    walk.n_items = 0
    while walk.n_items < walk.max_items and next_item(walk, walk.items + walk.n_items):
        item = walk.items + walk.n_items
        walk.n_items += 1
        parts += part_size(&walk.plan, item)
        cost += walk.pair_cost * count_pairs(
            walk,
            Region(item.row_start, item.row_stop, item.column_start, item.column_stop, item.upper),
        )
        if walk.n_items % walk.threads == 0 and (
            cost >= SLAB_COST * walk.threads or parts >= PARTS_PER_THREAD * walk.threads
        ):
            break
    walk.done_cost += cost
    return walk.n_items > 0


cdef void run_one(void* context, Py_ssize_t index, int slot) noexcept nogil:
    cdef const Walk* walk = <Walk*>context
    cdef const Item* item = walk.items + index
    if walk.parts != NULL:
        memset(item.part, 0, part_size(&walk.plan, item) * sizeof(double))
    walk.stages.run_item(&walk.plan, item, walk.scratch + slot * walk.scratch_bytes)


cdef inline void add_to(
    floating* target, const floating* source, Py_ssize_t count, floating factor
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        target[i] += factor * source[i]


cdef void merge_table(const Plan* plan, const Item* item) noexcept nogil:
    cdef Py_ssize_t height = groups_in(plan.row_groups, item.row_start, item.row_stop)
    cdef Py_ssize_t width = groups_in(plan.column_groups, item.column_start, item.column_stop)
    cdef Py_ssize_t all_rows = plan.row_groups[plan.n_rows - 1] + 1
    cdef Py_ssize_t all_columns = plan.column_groups[plan.n_columns - 1] + 1
    cdef double* corner = plan.out + plan.column_groups[item.column_start]
    cdef Py_ssize_t output, i
    corner += plan.row_groups[item.row_start] * all_columns
    for output in range(plan.n_outputs):
        for i in range(height):
            add_to(
                corner + (output * all_rows + i) * all_columns,
                item.part + (output * height + i) * width, width, 1.0,
            )


cdef void merge_moments(const Plan* plan, const Item* item) noexcept nogil:
    cdef Py_ssize_t m, height = item.row_stop - item.row_start
    cdef Py_ssize_t width = item.column_stop - item.column_start
    cdef const double* part
    for m in range(plan.n_moments):
        part = item.part + m * (width + height)
        add_to(plan.out + m * plan.n_columns + item.column_start, part, width, item.factor)
        if plan.moments[m].mirrored:
            add_to(plan.out + m * plan.n_columns + item.row_start, part + width, height, item.factor)


cdef inline void merge_pull(const Plan* plan, const Item* item, floating* out) noexcept nogil:
    cdef Py_ssize_t width = plan.pull.width, size = (item.column_stop - item.column_start) * width
    cdef floating* part = <floating*>pull_part(plan, item)
    add_to(out + item.column_start * width, part, size, <floating>item.factor)
    add_to(
        out + item.row_start * width, part + size, (item.row_stop - item.row_start) * width,
        <floating>item.factor,
    )


cdef int run_slab(Walk* walk) except -1 nogil:
    cdef Py_ssize_t i, needed = 0
    for i in range(walk.n_items):
        needed += part_size(&walk.plan, walk.items + i)
    if needed > walk.parts_size:
        free(walk.parts)
        walk.parts, walk.parts_size = <double*>malloc(needed * sizeof(double)), needed
        if walk.parts == NULL:
            with gil:
                raise MemoryError(f"kstat could not allocate {8 * needed:,} bytes of partial sums")
    needed = 0
    for i in range(walk.n_items):
        walk.items[i].part = walk.parts + needed if walk.parts != NULL else NULL
        needed += part_size(&walk.plan, walk.items + i)

    run_tasks(run_one, walk, walk.n_items, walk.threads)

    for i in range(walk.n_items):
        if walk.plan.reduction == GROUPS:
            merge_table(&walk.plan, walk.items + i)
        elif walk.plan.reduction == MOMENTS:
            merge_moments(&walk.plan, walk.items + i)
        if walk.plan.pull.itemsize == 4:
            merge_pull(&walk.plan, walk.items + i, <float*>walk.plan.pull.out)
        elif walk.plan.pull.itemsize == 8:
            merge_pull(&walk.plan, walk.items + i, <double*>walk.plan.pull.out)
    return 0
