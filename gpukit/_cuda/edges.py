"""Extending images by an edge mode, and the adjoint of that."""

import functools
import math

import numpy as np

from gpukit._core import memory
from gpukit._core.boxes import ceil_div
from gpukit._core.conv import MODES, ConvProblem
from gpukit._core.types import Array, DType, Shape
from gpukit._cuda import arrays, kernels

_THREADS, _SQUARE = 256, 64


def channels_last(shape: Shape, dtype: DType) -> Array:
    """A new array `(N, G, C, H, W)` that lies in memory as `(N, H, W, G, C)`."""
    return arrays.empty((shape[0], *shape[3:], *shape[1:3]), dtype).transpose(0, 3, 4, 1, 2)


def repack(x: Array, packed: Array, before: Shape = (0, 0), mode: str = "nearest") -> Array:
    """Fill `packed`, from `channels_last`, with `x` and the margins that `mode` puts around it."""
    blocks, plan = _plan_repack(x.shape, x.strides, x.itemsize, packed.shape[3:], before, mode)
    kernel = kernels.load("conv/repack.cu", "repack", f"u{8 * x.itemsize}")
    kernel((blocks,), (_THREADS,), (packed, x, plan))
    return packed


@functools.lru_cache(maxsize=256)
def _plan_repack(
    shape: Shape, strides: Shape, itemsize: int, extended: Shape, before: Shape, mode: str
) -> tuple[int, np.ndarray]:
    pixels, depth = shape[0] * math.prod(extended), math.prod(shape[1:3])
    fields = [stride // itemsize for stride in strides]
    for length, size, margin in zip(extended, shape[3:], before, strict=True):
        fields += [*kernels.divisor(length), size, margin]
    squares = ceil_div(pixels, _SQUARE), ceil_div(depth, _SQUARE)
    fields += [*kernels.divisor(shape[2]), *kernels.divisor(squares[1]), pixels, depth]
    fields += [MODES.index(mode), abs(strides[2]) < abs(strides[4])]
    return math.prod(squares), kernels.by_value(fields)


def fold(p: ConvProblem, extended: Array, dx: Array) -> None:
    """Add up each pixel's aliases in the contiguous gradient of the extended images."""
    sides = [[*kernels.divisor(a.size), a.before, a.extended] for a in (p.rows, p.columns)]
    structs = (memory.element_strides(dx), *map(kernels.divisor, dx.shape[1:3]), *sides)
    arguments = (dx.size, dx, extended, *map(kernels.by_value, structs), MODES.index(p.mode))
    kernel = kernels.load("conv/direct.cu", "fold_edges", dx.dtype)
    kernel((ceil_div(dx.size, _THREADS),), (_THREADS,), arguments)
