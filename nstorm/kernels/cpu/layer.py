"""One layer's forward and backward kernels, over groups of images that fit in the CPU cache.

    y = relu(z·scale + shift + skip)        out = convolution(y)        sums = (Σ out, Σ out²)

An unused argument is an empty array. If ``norm`` is empty, z holds RGB images and y = z.
"""

from typing import Any

import numpy as np

from nstorm.kernels.cpu.compiling import (
    jit_allocating,
    jit_helper,
    jit_inline,
    jit_kernel,
    zeros_aligned,
)
from nstorm.kernels.cpu.vectors import LANES, load, store, where_positive, zero_vector
from nstorm.kernels.cpu.winograd import (
    TILES_PER_BLOCK,
    Array,
    allocate_points_buffer,
    allocate_tile_buffer,
    compute_taps_gradient,
    convolve,
    convolve_backward,
    transform_taps,
)


@jit_allocating
def _allocate_group_buffers(z: Array, outputs: int) -> Any:
    """Return zeroed buffers for the padded inputs and the unstrided outputs of one group."""
    count, height, width, inputs = z.shape
    tile_rows = (height + 3) // 4
    tile_columns = (width + 3) // 4
    group = min(count, max(1, TILES_PER_BLOCK // (tile_rows * tile_columns)))
    rows = 4 * tile_rows
    columns = 4 * tile_columns
    inputs = max(inputs, LANES)
    x = zeros_aligned(group * (rows + 2) * (columns + 2) * inputs).reshape(
        group, rows + 2, -1, inputs
    )
    return x, zeros_aligned(group * rows * columns * outputs).reshape(group, rows, -1, outputs)


@jit_inline
def _get_row_offset(group: Array, row: int, height: int, stride: int, border: int) -> int:
    """Return the offset in ``group`` of ``row``, which is image index × ``height`` + row index."""
    _, rows, columns, channels = group.shape
    return ((row // height * rows + row % height * stride + border) * columns + border) * channels


@jit_helper
def _activate(z: Array, norm: Array, skip: Array, x: Array) -> None:
    """Write the activations inside the border of ``x``."""
    count, height, width, channels = z.shape
    for row in range(count * height):
        if not norm.size:
            source = z[row // height, row % height]
            target = x[row // height, row % height + 1]
            for i in range(width):
                for c in range(3):
                    target[i + 1, c] = source[i, c]
            continue
        offset = row * width * channels
        target_offset = _get_row_offset(x, row, height, 1, 1)
        for pixel in range(0, width * channels, channels):
            for c in range(0, channels, LANES):
                value = load(z, offset + pixel + c) * load(norm, c) + load(norm, channels + c)
                if skip.size:
                    value = value + load(skip, offset + pixel + c)
                store(x, target_offset + pixel + c, where_positive(value, value))


@jit_helper
def _apply_shortcut(x: Array, stride: int, y: Array, is_backward: bool) -> None:
    """Subsample ``x`` into the middle channels of ``y``. If ``is_backward``, add ``y`` to ``x``."""
    count, height, width, outputs = y.shape
    inputs = x.shape[3]
    for row in range(count * height):
        offset = _get_row_offset(x, row, height, stride, 1)
        target_offset = row * width * outputs + (outputs - inputs) // 2
        for _ in range(width):
            for c in range(0, inputs, LANES):
                if is_backward:
                    store(x, offset + c, load(x, offset + c) + load(y, target_offset + c))
                else:
                    store(y, target_offset + c, load(x, offset + c))
            offset = offset + stride * inputs
            target_offset = target_offset + outputs


@jit_helper
def _activate_backward(
    z: Array, norm: Array, x: Array, d_x: Array, d_z: Array, d_skip: Array, sums: Array
) -> None:
    count, height, width, channels = z.shape
    for row in range(count * height):
        offset = row * width * channels
        target_offset = _get_row_offset(x, row, height, 1, 1)
        for c in range(0, channels, LANES):
            scale = load(norm, c)
            d_scale = zero_vector()
            d_shift = zero_vector()
            for i in range(c, width * channels, channels):
                d = where_positive(load(x, target_offset + i), load(d_x, target_offset + i))
                d_scale = d_scale + d * load(z, offset + i)
                d_shift = d_shift + d
                store(d_z, offset + i, d * scale)
                if d_skip.size:
                    store(d_skip, offset + i, d)
            store(sums, c, load(sums, c) + d_scale)
            store(sums, channels + c, load(sums, channels + c) + d_shift)


@jit_helper
def _gather_outputs(unstrided: Array, stride: int, out: Array, sums: Array) -> None:
    count, height, width, channels = out.shape
    for row in range(count * height):
        offset = _get_row_offset(unstrided, row, height, stride, 0)
        target_offset = row * width * channels
        for c in range(0, channels, LANES):
            total = zero_vector()
            squares = zero_vector()
            for i in range(0, width * channels, channels):
                value = load(unstrided, offset + i * stride + c)
                total = total + value
                squares = squares + value * value
                store(out, target_offset + i + c, value)
            store(sums, c, load(sums, c) + total)
            store(sums, channels + c, load(sums, channels + c) + squares)


@jit_helper
def _gather_outputs_backward(
    d_unstrided: Array, stride: int, out: Array, d_out: Array, d_sums: Array
) -> None:
    count, height, width, channels = out.shape
    for row in range(count * height):
        offset = _get_row_offset(d_unstrided, row, height, stride, 0)
        target_offset = row * width * channels
        for i in range(0, width * channels, channels):
            for c in range(0, channels, LANES):
                d = load(d_sums, c) + 2 * load(d_sums, channels + c) * load(
                    out, target_offset + i + c
                )
                store(d_unstrided, offset + i * stride + c, d + load(d_out, target_offset + i + c))


@jit_helper
def _flush_sums(sums: Array, totals: Array) -> None:
    """Move float32 ``sums`` to float64 ``totals``, so that the error does not grow with N."""
    for i in range(len(sums)):
        totals[i] = totals[i] + sums[i]
        sums[i] = 0


@jit_kernel
def forward(images: Any, norm: Array, taps: Array, stride: int) -> Array:
    """Fill ``y`` and ``out``, and return Σ out and Σ out² by channel, shape (2 × outputs,).

    Args:
        images: One shard of (z, skip, y, out), each of shape (N, H, W, C) or empty.
        norm: The input's scale and shift, shape (2, inputs).
        taps: The convolution's weight, shape (3, 3, inputs, outputs).
        stride: 1 or 2.
    """
    z, skip, y, out = images
    sums = zeros_aligned(2 * out.shape[3])
    totals = np.zeros(2 * out.shape[3])
    x, unstrided = _allocate_group_buffers(z, out.shape[3])
    filters = transform_taps(taps)
    workspace = allocate_points_buffer(max(x.shape[3], out.shape[3])), allocate_tile_buffer()
    for first in range(0, len(z), len(x)):
        current = slice(first, first + len(x))
        following = slice(first + len(x), first + 2 * len(x))
        count = len(z[current])
        prefetch_arrays = z[following], skip[following], y[following], out[current]
        _activate(z[current], norm, skip[current], x)
        _apply_shortcut(x, stride, y[current], False)
        convolve(x[:count], filters, unstrided[:count], stride, workspace, prefetch_arrays)
        _gather_outputs(unstrided, stride, out[current], sums)
        _flush_sums(sums, totals)
    return totals


@jit_kernel
def backward(images: Any, norm: Array, transposed_taps: Array, d_sums: Array, stride: int) -> Any:
    """Fill ``d_z`` and ``d_skip``, and return the gradients of the taps and of ``norm``.

    Args:
        images: One shard of (z, skip, out, d_y, d_out, d_z, d_skip).
        norm: The input's scale and shift, shape (2, inputs).
        transposed_taps: The convolution's weight, shape (3, 3, outputs, inputs).
        d_sums: The gradient of ``forward``'s result, shape (2, outputs).
        stride: 1 or 2.
    """
    z, skip, out, d_y, d_out, d_z, d_skip = images
    sums = zeros_aligned(norm.size)
    d_norm = np.zeros(norm.size)
    x, d_unstrided = _allocate_group_buffers(z, out.shape[3])
    transposed = transform_taps(transposed_taps)
    d_x = zeros_aligned(x.size).reshape(x.shape)[: len(d_z)]
    d_filters = zeros_aligned(transposed.size).reshape(transposed.shape)
    workspace = (
        allocate_points_buffer(x.shape[3]),
        allocate_points_buffer(out.shape[3]),
        allocate_tile_buffer(),
    )
    for first in range(0, len(z), len(x)):
        current = slice(first, first + len(x))
        following = slice(first + len(x), first + 2 * len(x))
        count = len(z[current])
        prefetch_arrays = (
            z[following],
            skip[following],
            out[following],
            d_out[following],
            d_y[current],
            d_z[current],
            d_skip[current],
        )
        _activate(z[current], norm, skip[current], x)
        _gather_outputs_backward(d_unstrided, stride, out[current], d_out[current], d_sums)
        convolve_backward(
            x[:count],
            transposed,
            d_unstrided[:count],
            stride,
            d_x,
            d_filters,
            workspace,
            prefetch_arrays,
        )
        if d_z.size:
            _apply_shortcut(d_x, stride, d_y[current], True)
            _activate_backward(z[current], norm, x, d_x, d_z[current], d_skip[current], sums)
            _flush_sums(sums, d_norm)
            d_x.fill(0)
    return compute_taps_gradient(d_filters), d_norm
