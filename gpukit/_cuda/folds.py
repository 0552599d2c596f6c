"""The last steps of an input gradient, which add up each pixel's shares; see conv/fold.cu."""

import math

from gpukit._core import memory
from gpukit._core.boxes import ceil_div
from gpukit._core.conv import MODES, Axis, ConvProblem
from gpukit._core.types import Array
from gpukit._cuda import kernels

_THREADS, _ROWS = 256, 4


def fold_edges(p: ConvProblem, extended: Array, dx: Array) -> None:
    """Add up each pixel's aliases in the contiguous gradient of the extended images."""
    sides = [[*kernels.divisor(a.size), a.before, a.extended] for a in (p.rows, p.columns)]
    structs = (memory.element_strides(dx), *map(kernels.divisor, dx.shape[1:3]), *sides)
    arguments = (dx.size, dx, extended, *map(kernels.by_value, structs), MODES.index(p.mode))
    kernel = kernels.load("conv/fold.cu", "fold_edges", dx.dtype)
    kernel((ceil_div(dx.size, _THREADS),), (_THREADS,), arguments)


def fold_columns(axis: Axis, shares: Array, dx: Array) -> None:
    """Add up the contiguous `shares` of each tap along `axis`, `(N, G, C * S, H, OW)`."""
    images, groups, channels, rows, columns = dx.shape
    lengths = (columns, ceil_div(rows, _ROWS), channels, groups)
    threads, common = images * math.prod(lengths), math.gcd(axis.stride, axis.dilation)
    fields = kernels.divisors(*lengths, axis.stride)
    fields += [threads, rows, axis.outputs, axis.taps, axis.dilation, axis.before]
    fields += [axis.stride // common, axis.dilation // common, *memory.element_strides(dx)]
    kernel = kernels.load("conv/fold.cu", "fold_columns", dx.dtype)
    kernel((ceil_div(threads, _THREADS),), (_THREADS,), (dx, shares, kernels.by_value(fields)))
