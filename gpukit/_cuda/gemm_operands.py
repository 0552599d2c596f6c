"""How the GEMM core can read and write strided arrays: pure functions of sizes and strides."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gpukit._core import memory
from gpukit._core.types import DType, Shape

#: `(length, stride in elements)` for each digit of an index, from the fastest.
Digits: TypeAlias = Sequence[tuple[int, int]]


class Placed(NamedTuple):
    """All that a launch depends on in an array. Strides and the alignment are in elements."""

    dtype: DType
    shape: Shape
    strides: Shape
    alignment: int

    @property
    def nbytes(self) -> int:
        """Of its elements."""
        return math.prod(self.shape) * self.dtype.itemsize


def dense(dtype: DType, shape: Shape, order: Sequence[int] = ()) -> Placed:
    """A new array whose axes lie in memory in `order`, from the slowest."""
    strides = memory.strides_in_order(shape, order or range(len(shape)))
    return Placed(dtype, shape, strides, 16 // dtype.itemsize)


class Index(NamedTuple):
    """The rows or the terms of an array."""

    digits: Digits
    #: If not 0, the digits hold only within runs of this length.
    period: int = 0


class Access(NamedTuple):
    """How the loaders read an operand; see cuda_src/gemm/gather.cuh."""

    along: str
    width: int
    fenced: bool
    #: About how many cache lines a warp's load touches.
    lines: float = 4
    #: Whether its runs begin or end in the middle of 32-byte sectors.
    ragged: bool = False


def _leading(index: Index) -> tuple[int, list[int]]:
    """The length that its first digits cover contiguously, and the strides of the others."""
    length = 1
    others: list[int] = []
    for count, stride in index.digits:
        if count > 1 and stride == length and not others:
            length *= count
        elif count > 1:
            others.append(stride)
    return math.gcd(length, index.period), others


def run_length(index: Index, offsets: Sequence[int]) -> int:
    """A length that cuts `index` into contiguous, aligned runs, with any of `offsets` added."""
    length, others = _leading(index)
    return math.gcd(length, *others, *offsets)


def strides(index: Index) -> list[int]:
    """The offsets that `index` can add."""
    return [stride for count, stride in index.digits if count > 1]


class Run(NamedTuple):
    """The lengths of the contiguous runs of results along one side, and of their aligned pieces."""

    whole: int
    aligned: int


def runs_of_results(first: Index, second: Index, offsets: Sequence[int]) -> tuple[Run, Run]:
    """Along each side."""
    return (
        Run(_leading(first)[0], run_length(first, [*offsets, *strides(second)])),
        Run(_leading(second)[0], run_length(second, [*offsets, *strides(first)])),
    )


def are_isolated(first: Index, second: Index, size: int) -> bool:
    """Whether no result shares a 32-byte sector with its neighbour along either side."""
    steps = [*strides(first)[:1], *strides(second)[:1]]
    return bool(steps) and min(map(abs, steps)) * size >= 32


def access(rows: Index, terms: Index, offsets: Sequence[int], size: int, fenced: bool) -> Access:
    """Loads of 16 or 8 bytes if possible, or else single ones in the direction that reads least."""
    ways = (("BY_TERM", terms, rows), ("BY_ROW", rows, terms))
    for width in (16 // size, 4) if size == 2 else (16 // size,):
        for along, index, other in ways:
            if run_length(index, [*offsets, *strides(other)]) % width == 0:
                ragged = run_length(index, strides(other)) * size % 32 > 0
                return Access(
                    along, width, fenced, _lines(tuple(index.digits), size, width), ragged
                )
    lines, along = min((_lines(tuple(index.digits), size, 1), way) for way, index, _ in ways)
    return Access(along, 1, fenced, lines)


@functools.lru_cache(maxsize=256)
def _lines(digits: Digits, size: int, width: int) -> float:
    """The cache lines that a warp's load touches, with a little for each of their sectors."""
    index = np.arange(0, min(math.prod(count for count, _ in digits), 32 * width), width)
    addresses = np.zeros_like(index)
    for count, stride in digits:
        if count > 1:
            index, digit = np.divmod(index, count)
            addresses += digit * stride * size
    touched = len(set(addresses // 128)) + len(set(addresses // 32)) / 4
    return 32 * touched / max(len(addresses), 1)
