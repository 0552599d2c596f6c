"""Cutting a convolution into chunks that fit a workspace, and describing them to the kernels."""

import functools
import math
from typing import NamedTuple

import numpy as np

from gpukit._core import dtypes
from gpukit._core.boxes import largest_box, lengths
from gpukit._core.conv import MODES, Axis, ConvProblem, fold
from gpukit._core.strategy import DEFAULT_WORKSPACE
from gpukit._core.types import Box, DType, Shape
from gpukit._cuda import cublas_shapes, kernels

#: Each buffer starts on a multiple of this many bytes, as cuBLAS's fastest kernels need.
ALIGNMENT = 16


class Schedule(NamedTuple):
    """The chunks of one pass, and the element count and dtype of each of its buffers."""

    extents: Shape
    box: Shape
    buffers: tuple[tuple[int, DType], ...]

    @property
    def workspace_bytes(self) -> int:
        """The size of the buffers together."""
        return sum(padded(count * dtype.itemsize) for count, dtype in self.buffers)


def padded(size: int) -> int:
    """A size in bytes, rounded up to the alignment."""
    return size + -size % ALIGNMENT


def schedule(problem: ConvProblem, name: str, operand: DType) -> Schedule:
    """The largest chunks within the limit for the pass that gives "y", "x" or "w".

    The passes that read windows order a chunk's axes `(G, TH, TW, N, row slot, column slot)`, so
    that a bank is finished before the next begins. The pass for "x" puts `N` first, so that an
    image is.
    """
    p, wide = problem, dtypes.accumulator(problem.dtype)
    extents = (*p.banks, *p.positions)
    if name == "x":
        extents = (p.images, *p.banks, *p.positions[1:])

    def plan(box: Shape) -> Schedule:
        windows, products = math.prod(box) * p.window, math.prod(box) * p.kernels
        if name == "y":
            return Schedule(extents, box, ((windows, operand), (products, wide)))
        if name == "w":
            sums = math.prod(box[:3]) * p.window * p.kernels
            return Schedule(extents, box, ((windows, operand), (products, operand), (sums, wide)))
        # A 16-bit image that takes several chunks is summed in float32.
        sums = math.prod(box[:2]) * p.channels * p.rows.size * p.columns.size
        sums *= box[2:] != extents[2:] and p.dtype in dtypes.HALVES
        return Schedule(extents, box, ((windows, wide), (products, operand), (sums, wide)))

    limit = p.preferences.workspace_limit
    if limit is None:
        limit = DEFAULT_WORKSPACE
        smallest = plan((1,) * 6).workspace_bytes
        limit += smallest if smallest > limit // 2 else 0
    best = plan(
        largest_box(
            extents, lambda b: plan(b).workspace_bytes, min(limit, 2 * cublas_shapes.LONGEST)
        )
    )
    if name == "x" and best.workspace_bytes > limit:
        return min(best, plan((1, 1, *extents[2:])), key=lambda s: s.workspace_bytes)
    return best


class Chunk:
    """A box of banks and positions, as slices in the order `(G, TH, TW, N, row, column)`."""

    def __init__(self, problem: ConvProblem, box: Box) -> None:
        self._problem, self._box, self._shape = problem, box, lengths(box)
        self.bank_box = box[:3]
        #: Cuts an array `(N, G, ...)` down to the chunk's images and groups.
        self.planes = box[3], box[0]
        self.banks, self.positions = math.prod(self._shape[:3]), math.prod(self._shape[3:])
        self.begins_bank = all(part.start == 0 for part in box[3:])
        self.ends_bank = tuple(part.stop for part in box[3:]) == problem.positions
        within_image = (*box[1:3], *box[4:])
        self.begins_image = all(part.start == 0 for part in within_image)
        ends = (*problem.banks[1:], *problem.positions[1:])
        self.ends_image = tuple(part.stop for part in within_image) == ends

    @functools.cached_property
    def of_windows(self) -> kernels.Struct:
        """The kernels' `Chunk` for the images."""
        p = self._problem
        return self._struct(p.rows, p.columns, p.channels)

    @functools.cached_property
    def of_outputs(self) -> kernels.Struct:
        """The kernels' `Chunk` for the outputs."""
        p = self._problem
        return self._struct(p.rows.of_outputs, p.columns.of_outputs, p.kernels)

    @functools.cached_property
    def footprint(self) -> tuple[int, kernels.Struct]:
        """The number of pixels to which the chunk adds, and the kernels' `Footprint`."""
        p, box = self._problem, self._box
        top, height = self._reach(p.rows, box[1], box[4])
        left, width = self._reach(p.columns, box[2], box[5])
        pixels = self._shape[0] * self._shape[3] * p.channels * height * width
        return pixels, kernels.by_value([top, left, *kernels.divisors(height, width)])

    def _reach(self, axis: Axis, tiles: slice, slots: slice) -> tuple[int, int]:
        """The first and the number of the pixels along one axis that hold all the chunk's reads."""
        if self.begins_image and self.ends_image:
            return 0, axis.size
        first = axis.tile_start(tiles.start) + slots.start
        last = axis.tile_start(tiles.stop - 1) + slots.stop - 1
        low = first * axis.stride - axis.before
        high = last * axis.stride + (axis.taps - 1) * axis.dilation - axis.before
        # What lies beyond either edge folds back, and two image lengths of it reach every pixel.
        before = np.arange(low, min(high + 1, 0, low + 2 * axis.size))
        after = np.arange(max(low, axis.size, high - 2 * axis.size), high + 1)
        ends = np.clip([low, high], 0, axis.size - 1)
        pixels = fold(np.concatenate([before, ends, after]), axis.size, self._problem.mode)
        pixels = pixels[pixels >= 0]
        return int(pixels.min()), int(np.ptp(pixels)) + 1

    def _struct(self, rows: Axis, columns: Axis, channels: int) -> kernels.Struct:
        fields, box, shape = [], self._box, self._shape
        for axis, tiles, slots in ((rows, 1, 4), (columns, 2, 5)):
            fields += [axis.size, axis.dilation, axis.before]
            fields += kernels.divisors(axis.outputs, axis.taps, axis.stride, axis.tiles)
            fields += [
                box[tiles].start,
                box[slots].start,
                *kernels.divisors(shape[tiles], shape[slots]),
            ]
        fields += [*kernels.divisors(shape[3], channels), MODES.index(self._problem.mode)]
        return kernels.by_value(fields)
