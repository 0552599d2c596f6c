"""Long sums cut into parts, which different blocks compute and a second launch adds in order."""

import math
from collections.abc import Callable

from gpukit._core import dtypes
from gpukit._core.types import Array, DType
from gpukit._cuda import arrays, reduce

#: The parts of a sum take at most this much memory, unless `workspace_limit` allows less.
_PART_BYTES = 2**25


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
    return shares, lambda: add_parts(shares, result)


def add_parts(parts: Array, result: Array) -> None:
    """Add up the rows of `parts`, into a contiguous result."""
    reduce.sum_axes(parts, (0,), result, parts[0, :0])
