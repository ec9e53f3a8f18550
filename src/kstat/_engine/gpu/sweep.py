"""The Triton kernels: one runs a program on tiles and reduces them, and one looks for a grid.

A block of `own` points meets a segment of `other` points. Each such item has its own place in the
output, so the order in which items run changes no bit.
"""

import inspect
import zlib
from typing import Any

import triton.language as tl
from triton import knobs
from triton.language import constexpr

from kstat._engine.gpu import formulas, primitives
from kstat._engine.gpu.primitives import jit, vec
from kstat._engine.points import FORMULAS, Operation


def constants(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """The compiler indexes nested tuples only of constants; the interpreter, only plain ones."""
    if knobs.runtime.interpret:
        return values
    return tuple(constexpr(constants(one) if isinstance(one, tuple) else one) for one in values)


SQUARED, MANHATTAN, MISMATCH, DOT, OFFSET, GIVEN = (constexpr(k) for k in range(Operation.COPY))
COPY, PROFILE, ADD, MULTIPLY, REPLACE, SEED, DERIVE = map(constexpr, range(Operation.COPY, 13))
# On tensor cores: squared distances, the same with a check of their error, of bytes, and products.
EXPANDED, CHECKED, BYTES, PRODUCT = map(constexpr, range(13, 17))
ROW_SUMS, TOTALS, MATRIX, PAIRED = map(constexpr, range(4))
NO_PULL, PULL, PULL_SIGNS = map(constexpr, range(3))
BELOW, ABOVE, SELF = map(constexpr, (1, 2, 4))  # flags: leave out other < own, > own, = own
# Triton's cache does not follow a function that is found by name, so their source is in its key.
DIGEST = zlib.crc32((inspect.getsource(formulas) + inspect.getsource(primitives)).encode())
NAMES = constexpr(constants(tuple((name, f"{name}_slope", DIGEST) for name in FORMULAS)))


@jit
def _term(OPERATION: constexpr, a: vec, b: vec, scale: vec) -> vec:
    if OPERATION == SQUARED:
        gap = (a - b) * scale
        term = gap * gap
    elif OPERATION == MANHATTAN:
        term = tl.abs(a - b) * scale
    elif OPERATION == MISMATCH:
        term = tl.where(a != b, scale, 0.0)
    elif OPERATION == DOT:
        term = (a * scale) * (b * scale)
    else:
        term = a * scale + b * scale
    return term


@jit
def _direct(OPERATION: constexpr, WIDTH: constexpr, source: vec, i: vec, j: vec) -> vec:
    """Feature by feature, in short runs so that rounding does not pile up."""
    own, other, scales = (
        source[0] + i.to(tl.int64) * WIDTH,
        source[1] + j.to(tl.int64) * WIDTH,
        source[2],
    )
    total = _term(OPERATION, tl.load(own), tl.load(other), tl.load(scales))
    if WIDTH <= 4:
        for k in tl.static_range(1, WIDTH):
            total += _term(OPERATION, tl.load(own + k), tl.load(other + k), tl.load(scales + k))
    elif WIDTH <= 64:
        for k in range(1, WIDTH):
            total += _term(OPERATION, tl.load(own + k), tl.load(other + k), tl.load(scales + k))
    else:
        for first in range(1, WIDTH, 32):
            run = tl.zeros(total.shape, total.dtype)
            for k in range(first, tl.minimum(first + 32, WIDTH)):
                run += _term(OPERATION, tl.load(own + k), tl.load(other + k), tl.load(scales + k))
            total += run
    return total


@jit
def _products(WIDTH: constexpr, DEPTH: constexpr, source: vec, held: vec, i: vec, j: vec) -> vec:
    k = tl.arange(0, DEPTH)
    other = source[1] + j.to(tl.int64)[None, :] * WIDTH + k[:, None]
    total = tl.zeros([i.shape[0], j.shape[0]], source[2].dtype.element_ty)
    if WIDTH == DEPTH:
        total = tl.dot(held, tl.load(other), total, out_dtype=total.dtype)
    else:
        own = source[0] + i.to(tl.int64)[:, None] * WIDTH + k[None, :]
        for at in range(0, WIDTH, DEPTH):
            total = tl.dot(tl.load(own + at), tl.load(other + at), total, out_dtype=total.dtype)
    return total


@jit
def _hold(PROGRAM: constexpr, sources: vec, numbers: vec, i: vec) -> vec:
    """For each step, what stays the same while the other points go by."""
    held = ()
    for s in tl.static_range(len(PROGRAM)):
        a, b = tl.load(numbers + 4 * s), tl.load(numbers + 4 * s + 1)
        if PROGRAM[s][0] >= EXPANDED:
            source, k = sources[PROGRAM[s][1]], tl.arange(0, PROGRAM[s][3])
            first = tl.load(source[0] + i.to(tl.int64)[:, None] * PROGRAM[s][2] + k[None, :])
            more = tl.load(numbers + 4 * s + 2), tl.load(numbers + 4 * s + 3)
            held += ((a, b, more[0], more[1], first, tl.load(source[2] + i)),)
        else:
            held += ((a, b),)
    return held


@jit
def _combined(OPERATION: constexpr, left: vec, right: vec) -> vec:
    if OPERATION == ADD:
        right = left + right
    elif OPERATION == MULTIPLY:
        right = left * right
    return right


@jit
def _step(
    STEP: constexpr,
    stack: vec,
    sources: vec,
    held: vec,
    i: vec,
    j: vec,
    margin: vec,
    IS_PAIRED: constexpr,
) -> vec:
    """The new stack, and `margin`, which is negative where an expansion may have lost digits."""
    OPERATION: constexpr = STEP[0]
    INDEX: constexpr = STEP[1]
    TOP: constexpr = len(stack) - 1
    if OPERATION < GIVEN:
        tile = _direct(
            OPERATION, STEP[2], sources[INDEX], i[:, None], i[:, None] if IS_PAIRED else j[None, :]
        )
        grown = stack + (tile,)
    elif OPERATION == COPY:
        grown = stack + (stack[TOP - INDEX],)
    elif OPERATION == PROFILE:
        grown = stack[:TOP] + (getattr(formulas, NAMES[INDEX][0])(stack[TOP], held[0], held[1]),)
    elif OPERATION == DERIVE:
        value = getattr(formulas, NAMES[INDEX][0])(stack[TOP], held[0], held[1])
        slope = stack[TOP - 1] * getattr(formulas, NAMES[INDEX][1])(
            stack[TOP], value, held[0], held[1]
        )
        grown = stack[: TOP - 1] + (slope, value)
    elif OPERATION == SEED:
        tile = stack[TOP - INDEX]
        grown = stack + (tl.zeros(tile.shape, tile.dtype) + held[0], held[0] * tile)
    elif OPERATION <= REPLACE:
        AT: constexpr = TOP - 1 - INDEX
        grown = stack[:AT] + (_combined(OPERATION, stack[AT], stack[TOP]),) + stack[AT + 1 : TOP]
    else:
        tile = _products(STEP[2], STEP[3], sources[INDEX], held[4], i, j)
        if OPERATION == PRODUCT:
            tile = tile.to(held[0].dtype)
        else:
            norms = held[5][:, None] + tl.load(sources[INDEX][3] + j)[None, :]
            if OPERATION == BYTES:
                tile = (norms - 2 * tile).to(held[0].dtype) * held[0]
            else:
                tile = norms + held[0] * tile
            if OPERATION == CHECKED:
                room = tl.maximum(tile - held[1] * norms - held[3], held[2] - norms)
                margin = tl.minimum(margin, room)
        grown = stack + (tile,)
    return grown, margin


@jit
def _reduce(
    job: vec, state: vec, i: vec, j: vec, kept: vec, PLAN: constexpr, IS_MASKED: constexpr
) -> vec:
    """Add one tile to `state`: each moment's row sums with their rounding, the pull, the margin."""
    sources, held, weights, out, vectors, n_others, pull_start, pull_width = job
    PROGRAM: constexpr = PLAN[0]
    REDUCTION: constexpr = PLAN[1]
    MOMENTS: constexpr = PLAN[2]
    totals, errors, pull, least = state
    stack, margin = (), tl.full([i.shape[0], j.shape[0]], 1, least.dtype)
    for s in tl.static_range(len(PROGRAM)):
        stack, margin = _step(
            PROGRAM[s], stack, sources, held[s], i, j, margin, REDUCTION == PAIRED
        )
    if PLAN[4]:
        least = tl.minimum(least, tl.min(tl.where(kept, margin, 1.0) if IS_MASKED else margin, 1))
    new_totals, new_errors = (), ()
    for m in tl.static_range(len(MOMENTS)):
        values = stack[MOMENTS[m][1]]
        for f in tl.static_range(2, len(MOMENTS[m])):
            values *= stack[MOMENTS[m][f]]
        if MOMENTS[m][0]:
            values *= tl.load(weights + m * n_others + j)[None, :]
        if REDUCTION == MATRIX:
            tl.store(
                out[0] + m * out[1] + i.to(tl.int64)[:, None] * n_others + j[None, :], values, kept
            )
        term = tl.sum(tl.where(kept, values, 0.0) if IS_MASKED else values, 1) - errors[m]
        new_totals += (totals[m] + term,)
        new_errors += ((new_totals[m] - totals[m]) - term,)
    if PLAN[3] != NO_PULL:
        values = tl.where(kept, stack[len(stack) - 1], 0.0) if IS_MASKED else stack[len(stack) - 1]
        k, others = tl.arange(0, pull.shape[1]), vectors + j.to(tl.int64) * pull_width + pull_start
        if PLAN[3] == PULL_SIGNS:
            own = vectors + i.to(tl.int64) * pull_width + pull_start
            for at in range(tl.minimum(pull.shape[1], pull_width - pull_start)):
                a, b = tl.load(own + at)[:, None], tl.load(others + at)[None, :]
                signed = tl.sum(tl.where(a > b, values, tl.where(a < b, -values, 0.0)), 1)
                pull += tl.where(k[None, :] == at, signed[:, None], 0.0)
        else:
            some = tl.load(
                others[:, None] + k[None, :], (pull_start + k < pull_width)[None, :], 0.0
            )
            precision: constexpr = "tf32x3" if values.dtype == tl.float32 else "ieee"
            pull += tl.dot(values, some, input_precision=precision, out_dtype=pull.dtype)
    return new_totals, new_errors, pull, least


@jit(do_not_specialize=["n_others", "out_stride"])
def sweep(
    sources: vec,
    numbers: vec,
    blocks: vec,
    edges: vec,
    weights: vec,
    out: vec,
    doubts: vec,
    vectors: vec,
    pulls: vec,
    n_others: vec,
    out_stride: vec,
    pull_width: vec,
    PLAN: constexpr,
    HEIGHT: constexpr,
    WIDTH: constexpr,
    PULL_WIDTH: constexpr,
    REDOES: constexpr,
) -> None:
    """`PLAN` is the program, the reduction, the moments, the kind of pull, and whether it checks.

    A row of `blocks` is the start and stop of its own points and of their partners, the shift of
    the `edges` of segments, and its flags. An item whose check fails marks itself
    in `doubts`, and a sweep that `REDOES` runs only those.
    """
    block, segment, part = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    item = segment.to(tl.int64) * tl.num_programs(0) + block
    row = blocks + 6 * block
    first, last, shift, flags = tl.load(row), tl.load(row + 1), tl.load(row + 4), tl.load(row + 5)
    start = tl.maximum(tl.load(edges + segment) + shift, tl.load(row + 2))
    stop = tl.minimum(tl.load(edges + segment + 1) + shift, tl.load(row + 3))
    runs = start < stop
    if REDOES:
        runs &= tl.load(doubts + item) != 0
    if runs:
        lines = tl.arange(0, HEIGHT)
        i, is_own = tl.minimum(first + lines, last - 1), first + lines < last
        zeros, places = tl.zeros([HEIGHT], numbers.dtype.element_ty), tl.arange(0, WIDTH)
        totals = ()
        for _ in tl.static_range(len(PLAN[2])):
            totals += (zeros,)
        state = totals, totals, tl.zeros([HEIGHT, PULL_WIDTH], zeros.dtype), zeros
        held = _hold(PLAN[0], sources, numbers, i)
        job = (
            sources,
            held,
            weights,
            (out, out_stride),
            vectors,
            n_others.to(tl.int64),
            part * PULL_WIDTH,
            pull_width,
        )
        if PLAN[1] == PAIRED:
            state = _reduce(job, state, i, places, is_own[:, None], PLAN, False)
        else:
            # Whole tiles up to the diagonal, masked ones across it, and then the same again.
            for _ in range(2):
                meets = (flags != 0) & (start < last)
                clear = tl.minimum(stop, tl.maximum(first, start)) if meets else stop
                clear = start + (clear - start) // WIDTH * WIDTH
                if PLAN[1] == MATRIX:
                    clear = start
                else:
                    for at in range(start, clear, WIDTH):
                        state = _reduce(job, state, i, at + places, is_own[:, None], PLAN, False)
                end = tl.minimum(stop, last) if meets else stop
                for at in tl.range(clear, end, WIDTH, num_stages=1):
                    j = (at + places)[None, :]
                    left_out = tl.where(
                        j < i[:, None], BELOW, tl.where(j > i[:, None], ABOVE, SELF)
                    )
                    kept = (j < end) & is_own[:, None] & ((flags & left_out) == 0)
                    state = _reduce(
                        job, state, i, tl.minimum(at + places, end - 1), kept, PLAN, True
                    )
                start = end
        for m in tl.static_range(len(PLAN[2])):
            sums = tl.where(is_own, state[0][m].to(tl.float64) - state[1][m].to(tl.float64), 0.0)
            if PLAN[1] == TOTALS:
                tl.store(out + item * len(PLAN[2]) + m, tl.sum(sums, 0))
            elif PLAN[1] != MATRIX:
                tl.store(out + (item * len(PLAN[2]) + m) * HEIGHT + lines, sums, part == 0)
        if PLAN[3] != NO_PULL:
            k = part * PULL_WIDTH + tl.arange(0, PULL_WIDTH)[None, :]
            tl.store(
                pulls + (item * HEIGHT + lines[:, None]) * pull_width + k, state[2], k < pull_width
            )
        if PLAN[4]:
            tl.store(doubts + item, (tl.min(state[3], 0) < 0).to(tl.int8))


@jit(do_not_specialize=["n_rows"])
def count_steps(
    values: vec,
    origin: vec,
    steps: vec,
    codes: vec,
    extremes: vec,
    n_rows: vec,
    width: vec,
    RUN: constexpr,
) -> None:
    """As kstat_ext/lattice.pyx, for one run of rows and 64 columns."""
    k = tl.minimum(tl.program_id(1) * 64 + tl.arange(0, 64), width - 1)
    first, step = tl.load(origin + k)[None, :], tl.load(steps + k)[None, :]
    low, rate = tl.zeros([16, 64], tl.float64), 1.0 / step
    high, off = low, low
    for top in range(0, RUN, 16):
        i = tl.minimum(tl.program_id(0) * RUN + top + tl.arange(0, 16), n_rows - 1)
        at = i.to(tl.int64)[:, None] * width + k[None, :]
        gap = tl.load(values + at).to(tl.float64) - first
        whole = tl.maximum(tl.minimum(tl.floor(gap * rate + 0.5), 1e6), -1e6)
        low, high = tl.minimum(low, whole), tl.maximum(high, whole)
        off = tl.maximum(off, tl.abs(gap - whole * step))
        tl.store(codes + at, whole.to(tl.int32).to(tl.uint8))
    own = extremes + tl.program_id(0).to(tl.int64) * 3 * width + k
    tl.store(own, -tl.min(low, 0))
    tl.store(own + width, tl.max(high, 0))
    tl.store(own + 2 * width, tl.max(off, 0))
