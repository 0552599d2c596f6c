"""A contraction (see `gpukit._core.matmul`) as cuBLAS calls, copying as little as it can."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from gpukit._core import dtypes, memory
from gpukit._core.matmul import roles
from gpukit._core.types import Array, DType, Shape, Step
from gpukit._cuda import arrays, cublas, kernels, replay
from gpukit._cuda.cublas import Gemm, Span

#: Axes that cuBLAS cannot take are looped over here, if that takes no more calls than this.
_MOST_CALLS = 32
_LONGEST = cublas.LONGEST

#: From `(a, b, c, alpha)`, the steps of a contraction.
Program: TypeAlias = Callable[[Array, Array, Array, complex], list[Step]]


class Layout(NamedTuple):
    """A contraction's cuBLAS calls, and the order of axes for each array that must be repacked."""

    gemm: Gemm
    loops: tuple[Span, ...]
    packed: tuple[Shape | None, ...]


def prepare(a: Array, b: Array, c: Array, alpha: complex, tf32: bool) -> list[Step]:
    """The steps that set `c` to `alpha * sum(a * b)`. All memory is claimed before they run."""
    dtype = cublas.operand_dtype(a.dtype, kernels.capability())
    summed = roles(a.shape, b.shape, c.shape).summed
    if math.prod(a.shape[axis] for axis in summed) > _LONGEST and c.dtype in dtypes.HALVES:
        wide = arrays.empty_like(c, dtypes.FLOAT32)
        return [*prepare(a, b, wide, alpha, tf32), functools.partial(arrays.copy, wide, c)]
    steps = []
    for *piece, accumulate in _pieces(a, b, c, False):
        steps += _steps(piece, dtype, alpha, accumulate, tf32)
    return steps


def program(a: Array, b: Array, c: Array, tf32: bool) -> Program | None:
    """For any arrays whose memory lies as these do, if cuBLAS needs none of them repacked."""
    operands = (a, b, c)
    if a.dtype != cublas.operand_dtype(a.dtype, kernels.capability()):
        return None
    if max(array.size for array in operands) > _LONGEST:
        return None
    layout = layout_of((a.shape, b.shape, c.shape), tuple(map(memory.element_strides, operands)))
    if any(layout.packed) or _would_round_twice(layout, c.dtype):
        return None
    return lambda *given: [functools.partial(_multiply, layout, given[:3], tf32, given[3], False)]


def _would_round_twice(layout: Layout, result: DType) -> bool:
    return result in dtypes.HALVES and cublas.terms_at_risk(layout.gemm, result, False) > 0


def _multiply(
    layout: Layout, operands: Sequence[Array], tf32: bool, alpha: complex, accumulate: bool
) -> None:
    factors, result = operands[0].dtype, operands[2].dtype
    multiply = cublas.multiplier(layout.gemm, factors, result, tf32, alpha, accumulate)
    offsets = [(0, 0, 0)]
    for loop in layout.loops:
        steps = loop.a * factors.itemsize, loop.b * factors.itemsize, loop.c * result.itemsize
        offsets = [
            (i + n * steps[0], j + n * steps[1], k + n * steps[2])
            for i, j, k in offsets
            for n in range(loop.length)
        ]

    def run(addresses: tuple[int, ...]) -> None:
        a, b, c = addresses
        for i, j, k in offsets:
            multiply(a + i, b + j, c + k)

    replay.call(run, *operands)


def _pieces(a: Array, b: Array, c: Array, add: bool) -> Iterator[tuple[Array, Array, Array, bool]]:
    """Halve a contraction until no side is too long for cuBLAS."""
    if max(a.size, b.size, c.size) > _LONGEST:
        extents = tuple(map(max, a.shape, b.shape))
        for group in roles(a.shape, b.shape, c.shape):
            if math.prod(extents[axis] for axis in group) > _LONGEST:
                axis = max(group, key=extents.__getitem__)
                middle = extents[axis] // 2
                for half in (slice(middle), slice(middle, None)):
                    cut = (slice(None),) * axis + (half,)
                    x, y, z = (
                        array[cut] if array.shape[axis] > 1 else array for array in (a, b, c)
                    )
                    yield from _pieces(x, y, z, add or (z is c and half.start is not None))
                return
    yield a, b, c, add


def _steps(
    operands: list[Array], dtype: DType, alpha: complex, accumulate: bool, tf32: bool
) -> list[Step]:
    a, b, c = operands
    wanted = (dtype, dtype, c.dtype if dtype == a.dtype else dtype)
    strides = tuple(
        memory.element_strides(array) if array.dtype == want else None
        for array, want in zip(operands, wanted, strict=True)
    )
    layout = layout_of((a.shape, b.shape, c.shape), strides)
    if _would_round_twice(layout, wanted[2]):
        wanted = (dtype, dtype, dtypes.FLOAT32)
        layout = layout_of((a.shape, b.shape, c.shape), (*strides[:2], None))
    _, _, z = used = [
        array if order is None else arrays.empty_in_order(array.shape, order, want)
        for array, order, want in zip(operands, layout.packed, wanted, strict=True)
    ]

    def run() -> None:
        for source, target in zip(operands[: 2 + accumulate], used, strict=False):
            if source is not target:
                arrays.copy(source, target)
        _multiply(layout, used, tf32, alpha, accumulate)
        if z is not c:
            arrays.copy(z, c)

    return [run]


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
        found = _arrange(
            *([spans[axis] for axis in group] for group in (batch, rows, columns, summed))
        )
        if found is not None:
            return Layout(*found, tuple(orders))
    raise AssertionError("three packed arrays always fit")


def _packed_order(rank: int, strides: Shape | None, batch: Shape, one: Shape, two: Shape) -> Shape:
    """An order of axes that makes a matrix of two groups, with the fastest axis in the last."""
    if strides and one and two:
        fastest = min((*one, *two), key=lambda axis: abs(strides[axis]) or math.inf)
        one, two = (two, one) if fastest in one else (one, two)
    order = (*batch, *one, *two)
    return (*(axis for axis in range(rank) if axis not in order), *order)


def _arrange(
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
        gemm = cublas.arrange(inner, m, n, k)
        if gemm is not None and math.prod(loop.length for loop in loops) <= _MOST_CALLS:
            return gemm, tuple(loops)
    return None


def _merge(spans: list[Span]) -> list[Span]:
    """The fewest spans that walk the same elements; at least one."""
    merged = memory.merge_axes(*zip(*spans, strict=True)) if spans else []
    return [Span(*axis) for axis in merged] or [Span()]
