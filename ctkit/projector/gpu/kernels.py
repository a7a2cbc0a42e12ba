# mypy: disable-error-code="no-untyped-def"
"""The Triton kernels. Each is a gather: one thread sums one output, in a fixed order.

They read packed arrays (group, row, column, lane), in which the lanes are cases of the batch. So
one computed position serves every lane, and 32 lanes of float32 are one cache line. A program
works on a tile of neighbouring rays or pixels, whose reads overlap and so hit the L1 cache.

A packed array has one row and column of zeros before it and two after: clamping a position then
does the work of a mask. Offsets within a group are 32-bit, and all others 64-bit.

Places are computed with explicit `fma`, so that a map and its transpose round them alike.
Triton reads annotations as instructions, so arguments that are not constants have none.
"""

import triton
import triton.language as tl

from ctkit.projector import detector_map
from ctkit.projector.gpu import tables

BORDER = tl.constexpr(3)
_CELL = tl.constexpr(tables.CELL)
_ATAN_SERIES = tl.constexpr(detector_map.ATAN_SERIES)
_ATAN_TERMS = tl.constexpr(len(detector_map.ATAN_SERIES))

# Or else each count that is 1, or a multiple of 16, would compile a kernel of its own, and the one
# that runs might not be the one that was checked.
_COUNTS = ["cases", "size", "views", "bins", "rows", "columns"]
_STRIDES = ["case_stride", "row_stride", "column_stride"]
_kernel = triton.jit(do_not_specialize=_COUNTS + _STRIDES, do_not_specialize_on_alignment=["given"])


@_kernel
def pack(
    given,
    packed,
    factors,
    cases,
    rows,
    columns,
    case_stride,
    row_stride,
    column_stride,
    LANES: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    SCALED: tl.constexpr,
    TWICE: tl.constexpr,
):
    """If SCALED, multiply by `factors`. If TWICE, the transposed image follows the image."""
    pitch = columns + BORDER
    group, _, _, row, column = _tile(rows + BORDER, pitch, HEIGHT, WIDTH)
    lane = tl.arange(0, LANES)[None, :]
    case = group * LANES + lane
    inside = (row >= 1) & (row <= rows) & (column >= 1) & (column <= columns)
    source = (row - 1).to(tl.int64) * row_stride + (column - 1).to(tl.int64) * column_stride
    value = tl.load(given + case * case_stride + source, inside & (case < cases), 0.0)
    if SCALED:
        value *= tl.load(factors + (row - 1) * columns + column - 1, inside, 0.0)
    plane = (rows + BORDER) * pitch
    packed += group * plane * (2 * LANES if TWICE else LANES)
    exists = (row < rows + BORDER) & (column < pitch)
    tl.store(packed + (row * pitch + column) * LANES + lane, value, exists)
    if TWICE:
        tl.store(packed + (plane + column * pitch + row) * LANES + lane, value, exists)


@_kernel
def forward(
    images,
    sinograms,
    rays,
    steps,
    cases,
    size,
    views,
    bins,
    LANES: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """A flat ray walks down the transposed image, so that all rays read along rows."""
    group, _, _, view, bin = _tile(views, bins, HEIGHT, WIDTH)
    ray = tl.minimum(view, views - 1) * bins + tl.minimum(bin, bins - 1)
    start, slope, flat = _line(rays, ray)
    real: tl.constexpr = images.dtype.element_ty
    centre, pitch = size // 2, size + BORDER
    images += group * pitch * pitch * (2 * LANES)
    lane = tl.arange(0, LANES)[None, :]
    origin = tl.where(flat, pitch * pitch, 0) + (centre + 1) * (pitch + 1)
    lowest, highest = (-1 - centre).to(real), (size - centre).to(real)

    # Skip the rows in which the whole tile is beside the image.
    tilt = tl.where(tl.abs(slope) < 1e-9, 1e-9, slope)
    one_end, other_end = (lowest - 1 - start) / tilt, (highest + 1 - start) / tilt
    first = tl.maximum(tl.min(tl.minimum(one_end, other_end)), lowest + 1)
    end = tl.minimum(tl.max(tl.maximum(one_end, other_end)) + 1, highest)
    first, end = tl.minimum(first, highest), tl.maximum(end, lowest)

    total = tl.zeros((HEIGHT * WIDTH, LANES), real)
    for row in tl.range(first.to(tl.int32), end.to(tl.int32), loop_unroll_factor=2):
        place = tl.minimum(tl.maximum(tl.fma(slope, tl.cast(row, real), start), lowest), highest)
        left = tl.floor(place)
        at = images + ((origin + row * pitch + left.to(tl.int32)) * LANES + lane)
        total += (1 - (place - left)) * tl.load(at)
        total += (place - left) * tl.load(at + LANES)
    total *= tl.load(steps + ray)
    _store(sinograms, total, group * LANES + lane, view, bin, cases, views, bins)


@_kernel
def adjoint(
    sinograms,
    images,
    rays,
    turns,
    tap_counts,
    cases,
    size,
    views,
    bins,
    LANES: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    ARC: tl.constexpr,
):
    """Where a pixel lands only says which rays to ask. Their weights come from `forward`'s table.

    The sinograms are already multiplied by each ray's step. A weight costs more here than a load,
    so there may be 64 lanes. Those are summed in two halves, as Triton would else spread them over
    twice the threads, and each would compute the weight.
    """
    group, top, left, row, column = _tile(size, size, HEIGHT, WIDTH)
    real: tl.constexpr = images.dtype.element_ty
    pitch = bins + BORDER
    x = (tl.minimum(column, size - 1) - size // 2).to(real)
    y = (tl.minimum(row, size - 1) - size // 2).to(real)
    sinograms += group * (views + BORDER) * pitch * LANES
    tap_counts += (top // _CELL * ((size + _CELL - 1) // _CELL) + left // _CELL).to(
        tl.int64
    ) * views
    PART: tl.constexpr = 32 if LANES == 64 else LANES
    lane = tl.arange(0, PART)[None, :]
    total, upper_total = (
        tl.zeros((HEIGHT * WIDTH, PART), real),
        tl.zeros((HEIGHT * WIDTH, PART), real),
    )
    for view in range(views):
        taps = tl.load(tap_counts + view)
        place, _weight = _land(turns + 8 * view, x, y, ARC)
        first = _window(place, taps, bins)
        for tap in range(taps):
            start, slope, flat = _line(rays, view * bins + first + tap)
            miss = tl.fma(slope, tl.where(flat, x, y), start) - tl.where(flat, y, x)
            weight = tl.maximum(1 - tl.abs(miss), 0.0)
            at = sinograms + (((view + 1) * pitch + first + tap + 1) * LANES + lane)
            total += weight * tl.load(at)
            if PART < LANES:
                upper_total += weight * tl.load(at + PART)
    _store(images, total, group * LANES + lane, row, column, cases, size, size)
    if PART < LANES:
        _store(images, upper_total, group * LANES + PART + lane, row, column, cases, size, size)


@_kernel
def smear(
    sinograms,
    images,
    turns,
    cases,
    size,
    views,
    bins,
    LANES: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    ARC: tl.constexpr,
):
    group, _, _, row, column = _tile(size, size, HEIGHT, WIDTH)
    real: tl.constexpr = images.dtype.element_ty
    centre, pitch = bins // 2, bins + BORDER
    x = (tl.minimum(column, size - 1) - size // 2).to(real)
    y = (tl.minimum(row, size - 1) - size // 2).to(real)
    sinograms += group * (views + BORDER) * pitch * LANES
    lane = tl.arange(0, LANES)[None, :]
    lowest, highest = (-1 - centre).to(real), (bins - centre).to(real)
    total = tl.zeros((HEIGHT * WIDTH, LANES), real)
    for view in range(views):
        place, weight = _land(turns + 8 * view, x, y, ARC)
        place = tl.minimum(tl.maximum(place, lowest), highest)
        below = tl.floor(place)
        at = sinograms + (((view + 1) * pitch + centre + 1 + below.to(tl.int32)) * LANES + lane)
        total += weight * (1 - (place - below)) * tl.load(at)
        total += weight * (place - below) * tl.load(at + LANES)
    _store(images, total, group * LANES + lane, row, column, cases, size, size)


@_kernel
def smear_transpose(
    images,
    sinograms,
    rays,
    turns,
    tap_counts,
    cases,
    size,
    views,
    bins,
    LANES: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    ARC: tl.constexpr,
):
    """A bin's ray only says which pixels to ask. Their weights are computed as in `smear`.

    The tile is one view high, so that the view's terms are scalars.
    """
    tl.static_assert(HEIGHT == 1)
    group, view, _, views_of_tile, bin = _tile(views, bins, HEIGHT, WIDTH)
    ray = view * bins + tl.minimum(bin, bins - 1)
    start, slope, flat = _line(rays, ray)
    real: tl.constexpr = images.dtype.element_ty
    centre, pitch = size // 2, size + BORDER
    images += group * pitch * pitch * (2 * LANES)
    lane = tl.arange(0, LANES)[None, :]
    origin = tl.where(flat, pitch * pitch, 0) + (centre + 1) * pitch + 1
    own_place = (bin - bins // 2).to(real)
    taps = tl.max(tl.load(tap_counts + ray))
    total = tl.zeros((HEIGHT * WIDTH, LANES), real)
    for row in range(-centre, size - centre):
        first = _window(slope * row + start, taps, size)
        at = images + ((origin + row * pitch + first) * LANES + lane)
        across = (first - centre).to(real)
        for _tap in range(taps):
            x, y = tl.where(flat, row, across), tl.where(flat, across, row)
            place, weight = _land(turns + 8 * view, x, y, ARC)
            total += weight * tl.maximum(1 - tl.abs(place - own_place), 0.0) * tl.load(at)
            across += 1
            at += LANES
    _store(sinograms, total, group * LANES + lane, views_of_tile, bin, cases, views, bins)


@triton.jit
def _tile(rows, columns, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    """This program's group, its corner, and its rows and columns, which may overhang.

    The grid has one axis, since the others end at 65,535. The groups take turns, so that the one
    being read stays in the L2 cache.
    """
    tiles_across = (columns + WIDTH - 1) // WIDTH
    tiles = tiles_across * ((rows + HEIGHT - 1) // HEIGHT)
    group, tile = tl.program_id(0) // tiles, tl.program_id(0) % tiles
    top, left = tile // tiles_across * HEIGHT, tile % tiles_across * WIDTH
    slot = tl.arange(0, HEIGHT * WIDTH)[:, None]
    return group.to(tl.int64), top, left, top + slot // WIDTH, left + slot % WIDTH


@triton.jit
def _line(rays, ray):
    """A ray's start and slope, and whether it is flat."""
    if rays.dtype.element_ty == tl.float32:  # one load for the two
        pair = tl.load(rays.to(tl.pointer_type(tl.int64)) + ray)
        bits = (pair >> 32).to(tl.int32)
        start, slope = (
            pair.to(tl.int32).to(tl.float32, bitcast=True),
            bits.to(tl.float32, bitcast=True),
        )
    else:
        start, slope = tl.load(rays + 2 * ray), tl.load(rays + 2 * ray + 1)
        bits = slope.to(tl.int64, bitcast=True)
    return start, slope, (bits & 1) == 1


@triton.jit
def _land(turn, x, y, ARC: tl.constexpr):
    """A pixel's place, counted from the bin `bins // 2`, and its weight: see detector_map.py."""
    a = tl.fma(tl.load(turn), x, tl.fma(tl.load(turn + 1), y, tl.load(turn + 2)))
    depth = tl.fma(tl.load(turn + 3), x, tl.fma(tl.load(turn + 4), y, tl.load(turn + 5)))
    if ARC:
        square = tl.fma(a, a, depth * depth)
        half = a / (depth + tl.sqrt(square))
        series = half * 0
        for term in tl.static_range(_ATAN_TERMS):
            series = series * (half * half) + _ATAN_SERIES.value[term]
        t, weight = 2 * half * series, 1 / square
    else:
        inverse = 1 / depth
        t, weight = a * inverse, inverse * inverse
    return tl.fma(tl.load(turn + 6), t, tl.load(turn + 7)), weight


@triton.jit
def _window(place, taps, length):
    """The first of the `taps` indices nearest to `length // 2 + place`, moved to fit the length."""
    first = place + (length // 2 + 1 - 0.5 * taps)
    return tl.minimum(tl.maximum(first, 0.0), length - taps).to(tl.int32)


@triton.jit
def _store(result, total, case, row, column, cases, rows, columns):
    """Straight into (case, row, column): no pass is spent on unpacking."""
    exists = (case < cases) & (row < rows) & (column < columns)
    tl.store(result + case * rows * columns + (row * columns + column), total, exists)
