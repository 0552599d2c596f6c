"""The shape of a kernel for small matrices, a pure function of their sides; see matmul/small.cu."""

import math
from typing import NamedTuple

from gpukit._core import dtypes
from gpukit._core.boxes import ceil_div
from gpukit._core.types import DType
from gpukit._cuda.compiler import template

#: The longest side, as the kernel is compiled for each.
LONGEST_SIDE = 32
_MOST_THREADS = 256
#: Four blocks with this much shared memory fit on one of Hopper's multiprocessors.
_BLOCK_BYTES = 54 * 2**10
#: On the tensor cores, six blocks fit or, with a `dy`, five.
_WARP_BYTES = 36 * 2**10, 44 * 2**10


class Stored(NamedTuple):
    """How an array holds its matrices."""

    dtype: DType
    transposed: bool
    conjugated: bool = False

    @property
    def argument(self) -> str:
        """As the kernel's template takes it."""
        element = template("Conjugate", self.dtype) if self.conjugated else self.dtype
        return template("Stored", element, self.transposed)


#: `dout`, `x`, `y`, `dx` and `dy`; None for those that are not read or written.
Arrays = tuple[Stored | None, ...]


class Shape(NamedTuple):
    """An instance of the kernel."""

    arguments: tuple[object, ...]
    #: The matrices that a block takes at once.
    matrices: int
    threads: int
    shared_bytes: int


def shape_of(
    m: int, n: int, k: int, stored: Arrays, one_y: bool, aligned: bool, capability: int
) -> Shape:
    """The instance for these sides. With `one_y`, every matrix has the same `y` and `dy`."""
    dtype = min((s.dtype for s in stored if s), key=lambda each: each.itemsize)
    by_warp = has_tensor_cores(dtype, (m, n, k), capability)
    steps = [16 if by_warp else _patch_side(side, dtype) for side in (m, n, k)]
    across = [ceil_div(side, step) for side, step in zip((m, n, k), steps, strict=True)]
    of_x, of_y = across[0] * across[2], across[2] * across[1]
    tasks = max(of_x * bool(stored[3]), of_y * bool(stored[4]))
    lanes = 32 if by_warp else 1
    matrices = ((m, n), (m, k), (k, n), (m, k), (k, n))

    def shared_bytes(count: int) -> int:
        counts = (count, count, 1 if one_y else count, count, 0 if one_y else count)
        return sum(map(_stack_bytes, stored, matrices, counts))

    # Each block's stacks begin at a multiple of 16 bytes.
    per_word = max(16 // math.gcd(16, i * j * dtype.itemsize) for i, j in matrices)
    # Warps are so quick that a block takes all that it can hold.
    each = shared_bytes(2) - shared_bytes(1)
    wanted = _WARP_BYTES[bool(stored[4])] // each if by_warp else _MOST_THREADS // tasks
    at_once = max(wanted // per_word, 1) * per_word
    counts = [
        *range(4 * at_once * (one_y and not by_warp), at_once, -at_once),
        *range(at_once, 0, -per_word),
    ]
    count = next((c for c in counts if shared_bytes(c) <= _BLOCK_BYTES), per_word)
    threads = min(ceil_div(count * tasks * lanes, 32) * 32, _MOST_THREADS)
    shared = shared_bytes(count)
    if one_y and stored[4]:
        shares = Stored(dtypes.accumulator(dtype), stored[4].transposed)
        shared = max(shared, _stack_bytes(shares, (k, n), threads // lanes // of_y))
    sides = (template("Side", *pair) for pair in zip((m, n, k), steps, strict=True))
    arrays = (s.argument if s else "Absent" for s in stored)
    return Shape((*sides, count, threads, one_y, aligned, *arrays), count, threads, shared)


def has_tensor_cores(dtype: DType, sides: tuple[int, ...], capability: int) -> bool:
    """Whether warps multiply such matrices on the tensor cores."""
    return dtype in dtypes.HALVES and capability >= 80 and min(sides) >= 8


def _patch_side(side: int, dtype: DType) -> int:
    """Up to 4, and 3 where that wastes less. Complex numbers have room for only 2."""
    if dtype in dtypes.COMPLEXES or side <= 4:
        return min(side, 2 if dtype in dtypes.COMPLEXES else 4)
    return 3 if side % 4 and ceil_div(side, 3) * 3 < ceil_div(side, 4) * 4 - 1 else 4


def _stack_bytes(stored: Stored | None, sides: tuple[int, int], count: int) -> int:
    """The size of a `Stack`."""
    if not (stored and count):
        return 16
    size = math.prod(sides) * stored.dtype.itemsize
    pieces = 1 if any(side % 4 for side in sides) else sides[stored.transposed] // 4
    return ceil_div(count * (size + 16 * pieces * (size // pieces % 32 == 0)), 16) * 16
