"""The "im2col" strategy: copy windows into a matrix, multiply by cuBLAS, put the result in place.

    y[k, position]     = sum over taps of       w[tap, k]         * windows[tap, position]
    dw[tap, k]         = sum over positions of  dy[k, position]   * windows[tap, position]
    dx = col2im of       sum over k of          w[tap, k]         * dy[k, position]

Each is batched over filter banks. Products and partial sums of 16-bit data are float32.
"""

import functools
from collections.abc import Iterable
from typing import TypeAlias

import cupy
import numpy as np

from gpukit._core import dtypes
from gpukit._core.boxes import boxes, ceil_div, count_boxes, lengths
from gpukit._core.conv import ConvProblem
from gpukit._core.types import Array, Shape, Step
from gpukit._cuda import arrays, cublas, kernels
from gpukit._cuda.conv_method import Method
from gpukit._cuda.cublas_shapes import Gemm, Span, arrange
from gpukit._cuda.im2col_chunks import Chunk, padded, schedule

_SOURCE = "conv/im2col.cu"
_THREADS = 256
#: A pass with no more chunks than this keeps their descriptions from call to call.
_KEPT_CHUNKS = 64

#: A stack of matrices: an array, and the strides of its bank, row and column in elements.
_Stack: TypeAlias = tuple[Array, Shape]


class Im2col(Method):
    """One problem's passes."""

    replayable = False

    def __init__(self, problem: ConvProblem, capability: int) -> None:
        self._problem = p = problem
        self._operand = cublas.operand_dtype(p.dtype, capability)
        self.obstacle = "it does not blend filters" if p.varying else ""
        self._schedules = {name: schedule(p, name, self._operand) for name in p.passes}
        self._kept: dict[str, list[Chunk]] = {}
        self.workspace_bytes = max((s.workspace_bytes for s in self._schedules.values()), default=0)

    def forward(self, x: Array, w: Array, bias: Array, y: Array) -> None:
        """Convolve, from and to the views of `ConvProblem`."""
        p, filters = self._problem, self._packed_filters(w)
        bias = None if bias is None else arrays.contiguous(bias).reshape(p.groups, p.kernels)
        windows, products = self._buffers("y", self._workspace())
        relayout = kernels.load(_SOURCE, "relayout", p.channels_last, p.dtype)
        for chunk in self._chunks("y"):
            self._gather_windows(x, windows, chunk)
            self._multiply(
                (chunk.banks, p.kernels, chunk.positions, p.window),
                _swap(self._banks(filters[chunk.bank_box])),
                _swap(self._matrix(windows, p.window, chunk)),
                self._matrix(products, p.kernels, chunk),
            )
            biases = None if bias is None else bias[chunk.planes[1]]
            sites = chunk.banks * chunk.positions * p.kernels
            _launch(
                relayout, sites, y[chunk.planes], products, biases, _planes(y), chunk.of_outputs
            )

    def gradients(self, dy: Array, x: Array, w: Array, dx: Array, dw: Array) -> list[Step]:
        """Both use the one workspace in turn."""
        workspace = self._workspace()
        steps: list[Step] = []
        if dx is not None:
            filters = self._packed_filters(w)
            steps.append(lambda: self._input_gradient(dy, filters, dx, workspace))
        if dw is not None:
            steps.append(lambda: self._weight_gradient(dy, x, dw, workspace))
        return steps

    def _input_gradient(self, dy: Array, filters: Array, gradient: Array, workspace: Array) -> None:
        p = self._problem
        windows, outputs, sums = self._buffers("x", workspace)
        extents, box, _ = self._schedules["x"]
        accumulate = box[2:] != extents[2:]
        dx, staged = p.image_view(gradient), accumulate and gradient.dtype in dtypes.HALVES
        if accumulate and not staged:
            arrays.clear(gradient)
        col2im = kernels.load(_SOURCE, "col2im", p.channels_last, (sums if staged else dx).dtype)
        for chunk in self._chunks("x"):
            self._gather_outputs(dy, outputs, chunk)
            self._multiply(
                (chunk.banks, p.window, chunk.positions, p.kernels),
                self._banks(filters[chunk.bank_box]),
                _swap(self._matrix(outputs, p.kernels, chunk)),
                self._matrix(windows, p.window, chunk),
            )
            target = planes = dx[chunk.planes]
            if staged:
                target = (arrays.clear(sums) if chunk.begins_image else sums).reshape(planes.shape)
            pixels, footprint = chunk.footprint
            arguments = (windows, accumulate, _planes(target), footprint, chunk.of_windows)
            _launch(col2im, pixels, target, *arguments)
            if staged and chunk.ends_image:
                arrays.copy(target, planes)

    def _weight_gradient(self, dy: Array, x: Array, gradient: Array, workspace: Array) -> None:
        p = self._problem
        windows, outputs, sums = self._buffers("w", workspace)
        dw = self._in_tap_order(p.filter_view(gradient))
        for chunk in self._chunks("w"):
            self._gather_windows(x, windows, chunk)
            self._gather_outputs(dy, outputs, chunk)
            self._multiply(
                (chunk.banks, p.window, p.kernels, chunk.positions),
                self._matrix(windows, p.window, chunk),
                self._matrix(outputs, p.kernels, chunk),
                self._banks(sums),
                accumulate=not chunk.begins_bank,
            )
            if chunk.ends_bank:
                shape = (*lengths(chunk.bank_box), *dw.shape[3:])
                finished = sums[: chunk.banks * p.window * p.kernels].reshape(shape)
                arrays.copy(finished, dw[chunk.bank_box])

    def _gather_windows(self, x: Array, matrix: Array, chunk: Chunk) -> None:
        depth = self._problem.channels * self._problem.rows.taps
        self._gather(x, matrix, chunk, depth, chunk.of_windows)

    def _gather_outputs(self, dy: Array, matrix: Array, chunk: Chunk) -> None:
        self._gather(dy, matrix, chunk, self._problem.kernels, chunk.of_outputs)

    def _gather(
        self, source: Array, matrix: Array, chunk: Chunk, depth: int, struct: Array
    ) -> None:
        last = self._problem.channels_last
        im2col = kernels.load(_SOURCE, "im2col", last, matrix.dtype, source.dtype)
        sites = chunk.banks * chunk.positions * depth
        _launch(im2col, sites, matrix, source[chunk.planes], _planes(source), struct)

    def _multiply(
        self, sides: Shape, a: _Stack, b: _Stack, c: _Stack, accumulate: bool = False
    ) -> None:
        """`c[bank, m, n] = sum over k of a[bank, m, k] * b[bank, n, k]`."""
        gemm = _arrange(sides, a[1], b[1], c[1])
        tf32 = self._problem.preferences.tf32
        multiply = cublas.multiplier(gemm, a[0].dtype, c[0].dtype, tf32, accumulate=accumulate)
        multiply(a[0].data.ptr, b[0].data.ptr, c[0].data.ptr)

    def _matrix(self, buffer: Array, depth: int, chunk: Chunk) -> _Stack:
        """A chunk's matrices of `depth` taps or kernels by positions."""
        within = (1, depth) if self._problem.channels_last else (chunk.positions, 1)
        return buffer, (depth * chunk.positions, *within)

    def _banks(self, buffer: Array) -> _Stack:
        """Matrices of taps by kernels."""
        p = self._problem
        return buffer, (p.window * p.kernels, p.kernels, 1)

    def _in_tap_order(self, filters: Array) -> Array:
        """Filters with their taps in the order of a matrix of windows."""
        return filters.transpose(0, 1, 2, 4, 5, 3, 6) if self._problem.channels_last else filters

    def _packed_filters(self, w: Array) -> Array:
        return arrays.contiguous(self._in_tap_order(w), self._operand)

    def _workspace(self) -> Array:
        return arrays.empty((self.workspace_bytes,), np.uint8)

    def _buffers(self, name: str, workspace: Array) -> list[Array]:
        buffers, start = [], 0
        for count, dtype in self._schedules[name].buffers:
            buffers.append(cupy.ndarray((count,), dtype, workspace.data + start))
            start += padded(count * dtype.itemsize)
        return buffers

    def _chunks(self, name: str) -> Iterable[Chunk]:
        if name in self._kept:
            return self._kept[name]
        extents, box, _ = self._schedules[name]
        ordered = ((*b[1:4], b[0], *b[4:]) if name == "x" else b for b in boxes(extents, box))
        chunks = (Chunk(self._problem, part) for part in ordered)
        if count_boxes(extents, box) > _KEPT_CHUNKS:
            return chunks
        return self._kept.setdefault(name, list(chunks))


def _swap(stack: _Stack) -> _Stack:
    array, (bank, row, column) = stack
    return array, (bank, column, row)


@functools.lru_cache(maxsize=1024)
def _arrange(sides: Shape, a: Shape, b: Shape, c: Shape) -> Gemm:
    banks, m, n, k = sides
    gemm = arrange(
        Span(banks, a[0], b[0], c[0]),
        Span(m, a[1], 0, c[1]),
        Span(n, 0, b[1], c[2]),
        Span(k, a[2], b[2]),
    )
    assert gemm is not None  # the matrices are packed
    return gemm


def _planes(array: Array) -> kernels.Struct:
    return _strides_struct(array.strides, array.itemsize)


@functools.lru_cache(maxsize=1024)
def _strides_struct(strides: Shape, itemsize: int) -> kernels.Struct:
    return kernels.by_value(stride // itemsize for stride in strides)


def _launch(kernel: kernels.Kernel, threads: int, *arguments: Array) -> None:
    kernel((ceil_div(threads, _THREADS),), (_THREADS,), (threads, *arguments))
