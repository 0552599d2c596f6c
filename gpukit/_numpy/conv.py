"""Convolution in NumPy: windows are gathered a block at a time, and multiplied by BLAS."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpukit._core import dtypes, fft, progress
from gpukit._core.boxes import largest_box, tracked_boxes
from gpukit._core.conv import STRATEGIES, Axis, ConvProblem
from gpukit._core.patches import Patches
from gpukit._core.strategy import Strategy
from gpukit._core.types import Array, Box, Shape
from gpukit._numpy import arrays
from gpukit._numpy import planes as single_planes
from gpukit._numpy.windows import Reads, gather, place, scatter_add

#: The bytes in a block's matrices, unless one output position needs more.
_BLOCK_BYTES = 4 * 2**20


def strategies(problem: ConvProblem) -> list[Strategy]:
    """Every name but "fft" runs the same code here."""
    return [Strategy(name) for name in STRATEGIES]


def conv2d(problem: ConvProblem) -> Callable[..., None]:
    """The runner, `(x, w, bias, y)`."""
    p, plan = problem, _once_needed(problem)

    @np.errstate(all="ignore")
    def run(x: Array, w: Array, bias: Array, y: Array) -> None:
        forward = patches.forward if (patches := plan()) else functools.partial(_forward, p)
        forward(p.image_view(x), p.filter_view(w), bias, p.output_view(y))

    return run


def conv2d_grad(problem: ConvProblem) -> Callable[..., None]:
    """The runner, `(dout, x, w, bias, *gradients)`."""
    p, plan = problem, _once_needed(problem)

    @np.errstate(all="ignore")
    def run(dy: Array, x: Array, w: Array, bias: None, *gradients: Array) -> None:
        dy, patches = p.output_view(dy), plan()
        for_x = patches.input_gradient if patches else functools.partial(_input_gradient, p)
        for_w = patches.weight_gradient if patches else functools.partial(_weight_gradient, p)
        for name, gradient in progress.tracked(zip(p.wrt, gradients, strict=True), len(gradients)):
            if name == "bias":
                widest = np.complex128 if p.dtype in dtypes.COMPLEXES else np.float64
                gradient[...] = dy.sum((0, 3, 4), widest).ravel()
            elif not p.has_terms:
                gradient[...] = 0
            elif name == "x":
                for_x(dy, p.filter_view(w), p.image_view(gradient))
            else:
                for_w(dy, p.image_view(x), p.filter_view(gradient))

    return run


def _once_needed(p: ConvProblem) -> Callable[[], Patches | None]:
    """Put off listing the patches until the results have memory: too large a job has too many."""
    return functools.cache(lambda: _patches(p))


def _patches(p: ConvProblem) -> Patches | None:
    """The passes by patches, for transforms and for single planes. The rest gather windows."""
    if p.has_terms and p.preferences.strategy == "fft":
        from gpukit._numpy import spectra  # which imports SciPy

        unlimited = replace(p, preferences=replace(p.preferences, workspace_limit=None))
        box, workspace = fft.plan(unlimited)
        arrays.empty((workspace,), np.dtype(np.uint8))  # refuses what the machine could never hold
        return Patches(p, arrays, fft.Fourier(p, arrays, spectra), box)
    return (
        Patches(p, arrays, single_planes.method(p), single_planes.plan(p))
        if p.has_terms and single_planes.suits(p)
        else None
    )


def _forward(p: ConvProblem, x: Array, w: Array, bias: Array, y: Array) -> None:
    wide = dtypes.accumulator(p.dtype)
    block = _block(p, (*p.banks, *p.positions))
    for banks in tracked_boxes(p.banks, block[:3]):
        filters = _matrices(p, w[banks]).swapaxes(-1, -2)
        for images, *slots in tracked_boxes(p.positions, block[3:]):
            planes, within = (images, banks[0]), (*banks[1:], *slots)
            product = filters @ gather(x[planes], *_window_reads(p, within), wide)
            if bias is not None:
                product += bias.reshape(p.groups, 1, 1, p.kernels, 1)[banks[0]].astype(wide)
            place(product, y[planes], *_output_reads(p, within))


def _input_gradient(p: ConvProblem, dy: Array, w: Array, dx: Array) -> None:
    wide, image = dtypes.accumulator(p.dtype), (*p.banks[1:], *p.positions[1:])
    block = _block(p, (p.images, p.groups, *image))
    filters = _matrices(p, w)
    for planes in tracked_boxes((p.images, p.groups), block[:2]):
        total = dx[planes] if dx.dtype == wide else np.empty(dx[planes].shape, wide)
        total[...] = 0
        for within in tracked_boxes(image, block[2:]):
            outputs = gather(dy[planes], *_output_reads(p, within), wide)
            windows = filters[planes[1], within[0], within[1]] @ outputs
            scatter_add(windows, total, *_window_reads(p, within))
        if dx.dtype != wide:
            dx[planes] = total


def _weight_gradient(p: ConvProblem, dy: Array, x: Array, dw: Array) -> None:
    wide = dtypes.accumulator(p.dtype)
    block = _block(p, (*p.banks, *p.positions))
    for banks in tracked_boxes(p.banks, block[:3]):
        total = np.zeros((*dw[banks].shape[:3], p.window, p.kernels), wide)
        for images, *slots in tracked_boxes(p.positions, block[3:]):
            planes, within = (images, banks[0]), (*banks[1:], *slots)
            outputs = gather(dy[planes], *_output_reads(p, within), wide)
            total += gather(x[planes], *_window_reads(p, within), wide) @ outputs.swapaxes(-1, -2)
        dw[banks] = total.reshape(dw[banks].shape)


def _block(p: ConvProblem, extents: Shape) -> Shape:
    per_position = (p.window + p.kernels) * dtypes.accumulator(p.dtype).itemsize
    return largest_box(extents, lambda box: math.prod(box) * per_position, _BLOCK_BYTES)


def _matrices(p: ConvProblem, filters: Array) -> Array:
    """Banks of filters as matrices of taps by kernels."""
    packed = np.ascontiguousarray(filters, dtypes.accumulator(p.dtype))
    return packed.reshape(*filters.shape[:3], p.window, p.kernels)


def _window_reads(p: ConvProblem, within: Box) -> tuple[Reads, Reads]:
    return _reads(p.rows, p.columns, p.mode, within)


def _output_reads(p: ConvProblem, within: Box) -> tuple[Reads, Reads]:
    return _reads(p.rows.of_outputs, p.columns.of_outputs, "constant", within)


def _reads(rows: Axis, columns: Axis, mode: str, within: Box) -> tuple[Reads, Reads]:
    """For a box of `(tile row, tile column, row slot, column slot)`."""
    th, tw, i, j = ((part.start, part.stop) for part in within)
    return _axis_reads(rows, mode, th, i), _axis_reads(columns, mode, tw, j)


@functools.lru_cache(maxsize=8)
def _axis_reads(axis: Axis, mode: str, tiles: Shape, slots: Shape) -> Reads:
    return Reads(axis, mode, slice(*tiles), slice(*slots))
