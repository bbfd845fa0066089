"""A 3×3 convolution and its gradients by Winograd's F(4×4, 3×3), with a quarter of the products.

For a 6×6 tile d and a filter g, the 4×4 outputs are Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A (Lavin and Gray 2016).
Summed over channels, each of the 36 points is one matrix product. The gradients are the adjoints.

Images have shape (N, H, W, C), with H and W multiples of four. Inputs also have a 1-pixel border.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nstorm.kernels.cpu.compiling import (
    CACHE_LINE_FLOATS,
    jit_allocating,
    jit_helper,
    jit_inline,
    zeros_aligned,
)
from nstorm.kernels.cpu.vectors import (
    LANES,
    get_data_pointer,
    load,
    load_broadcast,
    prefetch,
    store,
    zero_vector,
)

_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_TAPS_TO_POINTS = np.kron(_G, _G).astype(np.float32)
# Padded to 12 rows, because _multiply processes four rows at a time.
_POINTS_TO_TAPS = np.pad(_TAPS_TO_POINTS.T, ((0, 3), (0, 0))).copy()

TILES_PER_BLOCK = 32
"""The number of tiles that are transformed together. ``_multiply`` needs a multiple of four."""

Array = np.ndarray


@jit_inline
def _load_four(a: Array, offset: int, step: int) -> Any:
    return (
        load(a, offset),
        load(a, offset + step),
        load(a, offset + 2 * step),
        load(a, offset + 3 * step),
    )


@jit_inline
def _load_six(a: Array, offset: int, step: int) -> Any:
    return (*_load_four(a, offset, step), load(a, offset + 4 * step), load(a, offset + 5 * step))


@jit_inline
def _apply_b_transposed(a: Array, offset: int, step: int) -> Any:
    d0, d1, d2, d3, d4, d5 = _load_six(a, offset, step)
    p, q, r, s = d4 - 4 * d2, d3 - 4 * d1, d4 - d2, d3 - d1
    return 4 * (d0 - d2) + r, p + q, p - q, r + 2 * s, r - 2 * s, d5 - d3 - 4 * s


@jit_inline
def _apply_b(a: Array, offset: int, step: int) -> Any:
    v0, v1, v2, v3, v4, v5 = _load_six(a, offset, step)
    p, q, r, s = v1 + v2, v1 - v2, v3 + v4, v3 - v4
    even = v0 + r
    odd = q + 2 * s - v5
    return 4 * v0, 4 * (v5 - q) - 2 * s, -4 * (v0 + p) - even, odd - 4 * v5, even + p, v5


@jit_inline
def _apply_a_transposed(a: Array, offset: int, step: int) -> Any:
    m0, m1, m2, m3, m4, m5 = _load_six(a, offset, step)
    p, q, r, s = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return m0 + p + r, q + 2 * s, p + 4 * r, q + 8 * s + m5


@jit_inline
def _apply_a(a: Array, offset: int, step: int) -> Any:
    y0, y1, y2, y3 = _load_four(a, offset, step)
    p, q, r, s = y0 + y2, y1 + y3, y0 + 4 * y2, y1 + 4 * y3
    return y0, p + q, p - q, r + 2 * s, r - 2 * s, y3


def _build_transform(
    matrix: Callable, inputs: int, outputs: int, to_points: bool, accumulate: bool
) -> Any:
    """Return a function that applies ``matrix`` to both axes of tiles, to or from the points."""

    @jit_helper
    def transform(images: Array, points: Array, first: int, count: int, tile_buffer: Array) -> None:
        _, height, width, channels = images.shape
        tile_columns = width // 4
        tile_rows = height // 4
        point = points.shape[1]
        image_steps = width * channels, channels
        point_steps = 6 * point, point
        source = get_data_pointer(images) if to_points else get_data_pointer(points)
        target = get_data_pointer(points) if to_points else get_data_pointer(images)
        row, column = image_steps if to_points else point_steps
        target_row, target_column = point_steps if to_points else image_steps
        image = first // (tile_columns * tile_rows)
        y = first // tile_columns % tile_rows
        x = first % tile_columns
        for tile in range(count):
            corner = ((image * height + 4 * y) * width + 4 * x) * channels
            offset, target_offset = (
                (corner, tile * channels) if to_points else (tile * channels, corner)
            )
            for c in range(0, channels, LANES):
                for i in range(inputs):
                    values = matrix(source, offset + c + i * row, column)
                    for j in range(outputs):
                        store(tile_buffer, (6 * j + i) * LANES, values[j])
                for j in range(outputs):
                    values = matrix(tile_buffer, 6 * j * LANES, LANES)
                    for i in range(outputs):
                        index = target_offset + c + i * target_row + j * target_column
                        store(
                            target,
                            index,
                            values[i] + load(target, index) if accumulate else values[i],
                        )
            x += 1
            if x == tile_columns:
                x = 0
                y = y + 1
                if y == tile_rows:
                    y = 0
                    image = image + 1

    return transform


_transform_inputs = _build_transform(_apply_b_transposed, 6, 6, to_points=True, accumulate=False)
_transform_outputs = _build_transform(_apply_a_transposed, 6, 4, to_points=False, accumulate=False)
_transform_outputs_backward = _build_transform(_apply_a, 4, 6, to_points=True, accumulate=False)
_transform_inputs_backward = _build_transform(_apply_b, 6, 6, to_points=False, accumulate=True)


@jit_inline
def _multiply(
    a: Array, b: Array, c: Array, point: int, shape: Any, a_steps: Any, accumulate: bool
) -> None:
    """Compute c[point] = a[point] @ b[point], for one or an even number of column vectors."""
    if shape[2] == LANES:
        _multiply_blocks(a, b, c, point, (shape[0], shape[1], LANES), a_steps, accumulate, 0)
    else:
        _multiply_blocks(a, b, c, point, shape, a_steps, accumulate, LANES)


@jit_inline
def _multiply_blocks(
    a: Array, b: Array, c: Array, point: int, shape: Any, a_steps: Any, accumulate: bool, gap: int
) -> None:
    """Multiply in blocks of four rows by two vectors. If ``gap`` is 0, LLVM merges the two."""
    rows, depth, columns = shape
    row_step, depth_step = a_steps
    for j in range(0, columns, 2 * LANES):
        for i in range(0, rows, 4):
            offset = point * a.shape[1] + i * row_step
            b_offset = point * b.shape[1] + j
            target_offset = point * c.shape[1] + i * columns + j
            l0 = l1 = l2 = l3 = r0 = r1 = r2 = r3 = zero_vector()
            if accumulate:
                l0, l1, l2, l3 = _load_four(c, target_offset, columns)
                r0, r1, r2, r3 = _load_four(c, target_offset + gap, columns)
            for _ in range(depth):
                left = load(b, b_offset)
                right = load(b, b_offset + gap)
                a0 = load_broadcast(a, offset)
                a1 = load_broadcast(a, offset + row_step)
                a2 = load_broadcast(a, offset + 2 * row_step)
                a3 = load_broadcast(a, offset + 3 * row_step)
                l0, l1, l2, l3 = l0 + a0 * left, l1 + a1 * left, l2 + a2 * left, l3 + a3 * left
                r0, r1, r2, r3 = r0 + a0 * right, r1 + a1 * right, r2 + a2 * right, r3 + a3 * right
                offset = offset + depth_step
                b_offset = b_offset + columns
            for left, right in ((l0, r0), (l1, r1), (l2, r2), (l3, r3)):
                store(c, target_offset, left)
                store(c, target_offset + gap, right)
                target_offset += columns


@jit_allocating
def transform_taps(taps: Array) -> Array:
    """Return G g Gᵀ, shape (36, inputs × outputs), for ``taps`` of (3, 3, inputs, outputs)."""
    filters = zeros_aligned(4 * taps.size).reshape(36, -1)
    _multiply(_TAPS_TO_POINTS, taps, filters, 0, (36, 9, filters.shape[1]), (9, 1), False)
    return filters


@jit_allocating
def compute_taps_gradient(d_filters: Array) -> Array:
    """Apply the adjoint of ``transform_taps``. The result has shape (9, inputs × outputs)."""
    d_taps = zeros_aligned(d_filters.size // 3).reshape(12, -1)
    _multiply(_POINTS_TO_TAPS, d_filters, d_taps, 0, (12, 36, d_taps.shape[1]), (36, 1), False)
    return d_taps[:9]


@jit_allocating
def allocate_points_buffer(channels: int) -> Array:
    """Return a row for each point and one extra, padded to map to different cache sets."""
    return zeros_aligned(37 * (TILES_PER_BLOCK * channels + CACHE_LINE_FLOATS)).reshape(37, -1)


@jit_allocating
def allocate_tile_buffer() -> Array:
    """Return a buffer for one tile, between the transforms of its rows and of its columns."""
    return zeros_aligned(36 * LANES).reshape(36, -1)


@jit_inline
def _is_point_used(point: int, stride: int) -> bool:
    """Return False for the last row and column of points at stride 2, which drops them."""
    return stride == 1 or (point < 30 and point % 6 < 5)


@jit_inline
def _prefetch_slice(arrays: Any, step: int, steps: int) -> None:
    """Prefetch slice ``step`` of ``steps`` of each array, to overlap loads with arithmetic."""
    for array in arrays:
        lines = array.size // (CACHE_LINE_FLOATS * steps) + 1
        for line in range(step * lines, min((step + 1) * lines, array.size // CACHE_LINE_FLOATS)):
            prefetch(array, CACHE_LINE_FLOATS * line)


@jit_helper
def convolve(
    x: Array, filters: Array, out: Array, stride: int, workspace: Any, prefetch_arrays: Any
) -> None:
    """Convolve ``x`` into every ``stride``-th pixel of ``out``.

    ``filters`` comes from ``transform_taps``, and ``workspace`` is a points buffer and a tile
    buffer. ``prefetch_arrays`` are loaded into the cache for the caller's next step.
    """
    m, tile_buffer = workspace
    v = m[1:]  # Each product overwrites the previous point, which is still cached.
    inputs = x.shape[3]
    outputs = out.shape[3]
    tiles = out.size // (16 * out.shape[3])
    for first in range(0, tiles, TILES_PER_BLOCK):
        count = min(TILES_PER_BLOCK, tiles - first)
        _transform_inputs(x, v, first, count, tile_buffer)
        for point in range(36):
            _prefetch_slice(
                prefetch_arrays,
                first // TILES_PER_BLOCK * 36 + point,
                -(-tiles // TILES_PER_BLOCK) * 36,
            )
            shape = count, inputs * _is_point_used(point, stride), outputs
            _multiply(v, filters, m, point, shape, (inputs, 1), False)
        _transform_outputs(out, m, first, count, tile_buffer)


@jit_helper
def convolve_backward(
    x: Array,
    transposed: Array,
    d_out: Array,
    stride: int,
    d_x: Array,
    d_filters: Array,
    workspace: Any,
    prefetch_arrays: Any,
) -> None:
    """Add the gradients of ``convolve`` to ``d_filters``, and to ``d_x`` unless it is empty.

    ``transposed`` is the filters with inputs and outputs swapped, and ``workspace`` is two points
    buffers and a tile buffer.
    """
    v, d_m, tile_buffer = workspace
    inputs = x.shape[3]
    outputs = d_out.shape[3]
    tiles = d_out.size // (16 * d_out.shape[3])
    for first in range(0, tiles, TILES_PER_BLOCK):
        count = min(TILES_PER_BLOCK, tiles - first)
        _transform_inputs(x, v, first, count, tile_buffer)
        _transform_outputs_backward(d_out, d_m, first, count, tile_buffer)
        for point in range(36):
            _prefetch_slice(
                prefetch_arrays,
                first // TILES_PER_BLOCK * 36 + point,
                -(-tiles // TILES_PER_BLOCK) * 36,
            )
            is_used = _is_point_used(point, stride)
            if is_used:
                _multiply(v, d_m, d_filters, point, (inputs, count, outputs), (1, inputs), True)
            if d_x.size:  # The gradient of v overwrites v.
                shape = count, outputs * is_used, inputs
                _multiply(d_m, transposed, v, point, shape, (outputs, 1), False)
        if d_x.size:
            _transform_inputs_backward(d_x, v, first, count, tile_buffer)
