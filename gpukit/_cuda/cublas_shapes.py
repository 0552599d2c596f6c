"""How cuBLAS can address a contraction, and what it needs repacked: pure functions of strides."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from gpukit._core import memory
from gpukit._core.matmul import roles
from gpukit._core.types import Shape
from gpukit._cuda.gemm_operands import Placed

#: The longest side, batch and leading dimension, well within the binding's 32-bit arguments.
LONGEST = 2**30
#: Axes that cuBLAS cannot take are looped over, if that takes no more calls than this.
_MOST_CALLS = 32


class Span(NamedTuple):
    """One axis of `c[batch, m, n] = sum over k of a[batch, m, k] * b[batch, n, k]`.

    It has a length and, in elements, a stride in each array: 0 in an array that lacks the axis.
    """

    length: int = 1
    a: int = 0
    b: int = 0
    c: int = 0


class Gemm(NamedTuple):
    """A product in cuBLAS's column-major terms. If `swapped`, `b` is its first factor."""

    swapped: bool
    transposed: tuple[bool, bool]
    sides: tuple[int, int, int]
    leading: tuple[int, int, int]
    batch: Span

    @property
    def can_conjugate(self) -> bool:
        """Whether `b` can be read as its conjugate, which cuBLAS offers only with a transpose."""
        return self.transposed[not self.swapped]


class Layout(NamedTuple):
    """A contraction's cuBLAS calls, and the order of axes for each array that must be repacked."""

    gemm: Gemm
    loops: tuple[Span, ...]
    packed: tuple[Shape | None, ...]


def arrange(batch: Span, m: Span, n: Span, k: Span) -> Gemm | None:
    """The call that computes a product in place; None if cuBLAS cannot address its layout."""
    if min(batch[1:]) < 0:
        return None
    swapped = _leading(m.length, m.c, n.length, n.c) is None
    if swapped:
        batch, m, n, k = (Span(s.length, s.b, s.a, s.c) for s in (batch, n, m, k))
    a, b = _factor(m.length, m.a, k.length, k.a), _factor(k.length, k.b, n.length, n.b)
    c = _leading(m.length, m.c, n.length, n.c)
    if a is None or b is None or c is None:
        return None
    return Gemm(swapped, (a[0], b[0]), (m.length, n.length, k.length), (a[1], b[1], c), batch)


def _leading(rows: int, row_stride: int, columns: int, column_stride: int) -> int | None:
    """The leading dimension of a matrix, if it is column-major."""
    if rows > 1 and row_stride != 1:
        return None
    if columns == 1:
        return rows
    return column_stride if rows <= column_stride <= LONGEST else None


def _factor(
    rows: int, row_stride: int, columns: int, column_stride: int
) -> tuple[bool, int] | None:
    """Whether a matrix is stored transposed, and its leading dimension."""
    if leading := _leading(rows, row_stride, columns, column_stride):
        return False, leading
    leading = _leading(columns, column_stride, rows, row_stride)
    return (True, leading) if leading else None


@functools.lru_cache(maxsize=1024)
def layout_of(shapes: tuple[Shape, Shape, Shape], strides: tuple[Shape | None, ...]) -> Layout:
    """The layout that repacks the fewest elements. An array with no strides must be repacked."""
    batch, rows, columns, summed = roles(*shapes)

    def cost(repack: tuple[bool, ...]) -> int:
        return sum(math.prod(shape) for shape, yes in zip(shapes, repack, strict=True) if yes)

    for repack in sorted(itertools.product((False, True), repeat=3), key=cost):
        if any(given is None and not yes for given, yes in zip(strides, repack, strict=True)):
            continue
        orders, actual = [], []
        for shape, given, yes, groups in zip(
            shapes,
            strides,
            repack,
            ((rows, summed), (columns, summed), (rows, columns)),
            strict=True,
        ):
            order = _packed_order(len(shape), given, batch, *groups) if yes else None
            orders.append(order)
            if order is not None:
                given = memory.strides_in_order(shape, order)
            actual.append([s if n > 1 else 0 for n, s in zip(shape, given or (), strict=True)])
        spans = list(map(Span, map(max, *shapes), *actual))
        found = _largest_call(
            *([spans[axis] for axis in group] for group in (batch, rows, columns, summed))
        )
        if found is not None:
            return Layout(*found, tuple(orders))
    raise AssertionError("three packed arrays always fit")


def layout_and_copies(places: Sequence[Placed]) -> tuple[Layout, int]:
    """For arrays that lie so, the layout and the bytes that it repacks."""
    layout = layout_of(*zip(*((each.shape, each.strides) for each in places), strict=True))
    packed = (each for each, order in zip(places, layout.packed, strict=True) if order)
    return layout, sum(each.nbytes for each in packed)


def _packed_order(rank: int, strides: Shape | None, batch: Shape, one: Shape, two: Shape) -> Shape:
    """An order of axes that makes a matrix of two groups, with the fastest axis in the last."""
    if strides and one and two:
        fastest = min((*one, *two), key=lambda axis: abs(strides[axis]) or math.inf)
        one, two = (two, one) if fastest in one else (one, two)
    order = (*batch, *one, *two)
    return (*(axis for axis in range(rank) if axis not in order), *order)


def _largest_call(
    batch: list[Span], rows: list[Span], columns: list[Span], summed: list[Span]
) -> tuple[Gemm, tuple[Span, ...]] | None:
    """The largest cuBLAS call that these axes allow, and the axes that are left to loop over."""
    k, *unfolded = _merge(summed)
    if unfolded:
        return None
    rows, columns = _merge(rows), _merge(columns)
    for m, n in sorted(itertools.product(rows, columns), key=lambda p: -p[0].length * p[1].length):
        # Along the other runs of rows or columns, one factor has stride 0: they can be a batch.
        others = [span for span in (*rows, *columns) if span is not m and span is not n]
        inner, *loops = sorted(_merge([*batch, *others]), reverse=True)
        gemm = arrange(inner, m, n, k)
        if gemm is not None and math.prod(loop.length for loop in loops) <= _MOST_CALLS:
            return gemm, tuple(loops)
    return None


def _merge(spans: list[Span]) -> list[Span]:
    """The fewest spans that walk the same elements; at least one."""
    merged = memory.merge_axes(*zip(*spans, strict=True)) if spans else []
    return [Span(*axis) for axis in merged] or [Span()]
