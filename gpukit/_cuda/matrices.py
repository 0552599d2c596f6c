"""What the kernels in cuda_src/matmul share: dense stacks of matrices, alpha, and sums in parts."""

import math
from collections.abc import Callable

import cupy
import numpy as np

from gpukit._core import dtypes
from gpukit._core.types import Array, DType, Shape
from gpukit._cuda import arrays, kernels, reduce

#: The parts of a sum take at most this much memory, unless `workspace_limit` allows less.
_PART_BYTES = 2**25


def dense(array: Array, shape: Shape, transposed: bool) -> tuple[Array, bool]:
    """An operand as a contiguous stack, and whether that holds the transposes of its matrices.

    `shape` is that of the caller's stack, which holds transposes if `transposed`.
    """
    if array.flags.c_contiguous:
        return array, transposed
    array = array.reshape(shape)
    turned = array.swapaxes(-1, -2)
    if turned.flags.c_contiguous:
        return turned, not transposed
    return arrays.contiguous(array), transposed


def are_aligned(*operands: Array) -> bool:
    """Whether each array, other than None, begins at a multiple of 16 bytes."""
    return all(array is None or array.data.ptr % 16 == 0 for array in operands)


def alpha_argument(alpha: Array) -> np.ndarray:
    """An `Alpha`, from a number or a 0-d array on the GPU."""
    if isinstance(alpha, cupy.ndarray):
        return kernels.by_value([alpha.data.ptr, 0.0, 0.0])
    return kernels.by_value([0, alpha.real, alpha.imag])


def most_parts(size: int, dtype: DType, limit: int | None) -> int:
    """How many parts a result of `size` elements has room for."""
    room = _PART_BYTES if limit is None else min(limit, _PART_BYTES)
    return max(room // max(size * dtypes.accumulator(dtype).itemsize, 1), 1)


def part_bytes(parts: int, size: int, dtype: DType) -> int:
    """The workspace of a result in parts."""
    return parts * size * dtypes.accumulator(dtype).itemsize * (parts > 1)


def in_parts(result: Array, parts: int) -> tuple[Array, Callable[[], None]]:
    """Where a kernel writes the parts of a contiguous result, and the step that adds them up."""
    if result is None or parts == 1:
        return result, lambda: None
    shares = arrays.empty((parts, math.prod(result.shape)), dtypes.accumulator(result.dtype))
    return shares, lambda: reduce.sum_axes(shares, (0,), result, shares[0, :0])
