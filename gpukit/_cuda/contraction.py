"""A contraction (see `gpukit._core.matmul`) as cuBLAS calls, copying as little as it can."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from gpukit._core import dtypes, memory
from gpukit._core.matmul import roles
from gpukit._core.types import Array, DType, Shape, Step
from gpukit._cuda import arrays, cublas, kernels, long_sums, replay
from gpukit._cuda.cublas_shapes import LONGEST, Layout, layout_of

#: The bytes that repacked copies may take by default.
ROOM = 56 * 2**20
#: Copies begin at multiples of so many bytes. Long axes are cut at multiples of so many elements,
#: so that aligned lines stay so.
_ALIGNMENT, _CUT = 256, 64
#: Products of fewer terms cost more to add up one by one than their factors do to repack.
_FEWEST_TERMS = 32

#: From `(a, b, c, alpha)`, the steps of a contraction.
Program: TypeAlias = Callable[[Array, Array, Array, complex], list[Step]]


def prepare(
    a: Array, b: Array, c: Array, alpha: complex, tf32: bool, room: int, conjugate: bool = False
) -> list[Step]:
    """The steps that set `c` to `alpha * sum(a * b)`, with copies of at most `room` bytes.

    They take the conjugate of `b` if asked. All memory is claimed before they run.
    """
    operands = (a, b, c)
    if _too_long(operands):
        room = min(room, ROOM)  # all of it is claimed, however small the copies are
    elif (packing := _packing(operands, conjugate)).nbytes <= room:
        return [_Pieces(alpha, tf32, conjugate, packing.nbytes).whole(operands, packing, False, 0)]
    room = max(room, 8 * _ALIGNMENT)  # half of which holds an element of each array
    pieces = _Pieces(alpha, tf32, conjugate, room)
    return pieces.in_turn(operands) or list(pieces.steps(operands, False, 0))


def program(a: Array, b: Array, c: Array, tf32: bool, conjugate: bool) -> Program | None:
    """For any arrays whose memory lies as these do, if cuBLAS needs none of them repacked."""
    operands = (a, b, c)
    if a.dtype != cublas.operand_dtype(a.dtype, kernels.capability()):
        return None
    if max(array.size for array in operands) > LONGEST:
        return None
    layout = layout_of((a.shape, b.shape, c.shape), tuple(map(memory.element_strides, operands)))
    if any(layout.packed) or _would_round_twice(layout, c.dtype):
        return None
    if conjugate and not layout.gemm.can_conjugate:
        return None
    multiply = functools.partial(_multiply, layout, tf32, conjugate)
    return lambda *given: [functools.partial(multiply, given[:3], given[3], False)]


def _would_round_twice(layout: Layout, result: DType) -> bool:
    return result in dtypes.HALVES and cublas.terms_at_risk(layout.gemm, result, False) > 0


def _multiply(
    layout: Layout,
    tf32: bool,
    conjugate: bool,
    operands: Sequence[Array],
    alpha: complex,
    accumulate: bool,
) -> None:
    factors, result = operands[0].dtype, operands[2].dtype
    multiply = cublas.multiplier(layout.gemm, factors, result, tf32, alpha, accumulate, conjugate)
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


class _Packing(NamedTuple):
    """A layout, the dtypes in which cuBLAS takes the arrays, and the bytes of each one's copy."""

    layout: Layout
    dtypes: tuple[DType, ...]
    sizes: list[int]

    @property
    def nbytes(self) -> int:
        return sum(self.sizes)


def _packing(operands: Sequence[Array], conjugate: bool) -> _Packing:
    a, b, c = operands
    dtype = cublas.operand_dtype(a.dtype, kernels.capability())
    wanted = (dtype, dtype, c.dtype if dtype == a.dtype else dtype)
    strides = tuple(
        memory.element_strides(array) if array.dtype == want else None
        for array, want in zip(operands, wanted, strict=True)
    )
    layout = layout_of((a.shape, b.shape, c.shape), strides)
    if conjugate and layout.packed[1] is None and not layout.gemm.can_conjugate:
        own = tuple(memory.axis_order(b))  # it is copied soonest in the order that it has
        strides = (strides[0], memory.strides_in_order(b.shape, own), strides[2])
        layout = layout_of((a.shape, b.shape, c.shape), strides)
        if layout.packed[1] is None:
            layout = layout._replace(packed=(layout.packed[0], own, layout.packed[2]))
    if _would_round_twice(layout, wanted[2]):
        wanted = (dtype, dtype, dtypes.FLOAT32)
        layout = layout_of((a.shape, b.shape, c.shape), (*strides[:2], None))
    sizes = [
        0 if order is None else _bytes_of_copy(array, want)
        for array, order, want in zip(operands, layout.packed, wanted, strict=True)
    ]
    return _Packing(layout, wanted, sizes)


def _bytes_of_copy(array: Array, dtype: DType) -> int:
    size = array.size * dtype.itemsize
    return size + -size % _ALIGNMENT


class _Pieces:
    """Halves a contraction until cuBLAS can take each piece and its copies fit in `room` bytes.

    The pieces use one block of memory in turn.
    """

    def __init__(self, alpha: complex, tf32: bool, conjugate: bool, room: int) -> None:
        self._alpha, self._tf32, self._conjugate, self._room = alpha, tf32, conjugate, room
        self._block: Array = None

    def steps(self, operands: Sequence[Array], accumulate: bool, held: int) -> Iterator[Step]:
        """The first `held` bytes of the block are in use."""
        a, b, c = operands
        if not (axes := _too_long(operands)):
            packing = _packing(operands, self._conjugate)
            if held + packing.nbytes <= self._room:
                yield self.whole(operands, packing, accumulate, held)
                return
            axes = _cheapest_to_cut(operands, packing)
        axis = axes[0]
        if c.shape[axis] == 1 and c.dtype in dtypes.HALVES:  # the halves add up in float32
            size = _bytes_of_copy(c, dtypes.FLOAT32)
            if 2 * size <= self._room:
                wide = self._place(held, c.shape, memory.axis_order(c), dtypes.FLOAT32)
                yield from self.steps((a, b, wide), False, held + size)
                yield functools.partial(arrays.copy, wide, c)
                return
            axis = c.shape.index(max(c.shape))
        first, second = _halves(operands, axis)
        yield from self.steps(first, accumulate, held)
        yield from self.steps(second, accumulate or c.shape[axis] == 1, held)

    def in_turn(self, operands: Sequence[Array]) -> list[Step]:
        """A sum over a batch, added up a few products at a time if that saves repacking `a`.

        Otherwise there are no steps. Each of the few has its own part of the result.
        """
        a, b, c = operands
        *outer, inner = roles(a.shape, b.shape, c.shape).summed or (0,)
        extents = tuple(map(max, a.shape, b.shape))
        if not outer or extents[inner] < _FEWEST_TERMS or _too_long(operands):
            return []
        axis, wide = max(outer, key=extents.__getitem__), dtypes.accumulator(c.dtype)
        size = _bytes_of_copy(c, wide)
        count = min(self._room // (2 * size), extents[axis])
        if count < 2 and c.dtype == wide:
            count, held, parts = 1, 0, c[None]
        elif count:
            order = (0, *(1 + i for i in memory.axis_order(c)))
            held, parts = count * size, self._place(0, (count, *c.shape), order, wide)
        else:
            return []

        def turn(first: int) -> list[Array]:
            factors = [_cut(factor, axis, slice(first, first + count)) for factor in (a, b)]
            return [*factors, parts[: extents[axis] - first].swapaxes(0, 1 + axis)[0]]

        if _packing(turn(0), self._conjugate).layout.packed[0] is not None:
            return []
        firsts = range(0, extents[axis], count)
        steps = [step for first in firsts for step in self.steps(turn(first), first > 0, held)]
        return [*steps, functools.partial(long_sums.add_parts, parts, c)] if held else steps

    def whole(
        self, operands: Sequence[Array], packing: _Packing, accumulate: bool, held: int
    ) -> Step:
        """A piece that needs no cutting."""
        layout, used = packing.layout, list(operands)
        for i, order in enumerate(layout.packed):
            if order is not None:
                used[i] = self._place(held, used[i].shape, order, packing.dtypes[i])
                held += packing.sizes[i]

        def run() -> None:
            for i in range(2 + accumulate):
                if used[i] is not operands[i]:
                    arrays.copy(operands[i], used[i], self._conjugate and i == 1)
            conjugate = self._conjugate and used[1] is operands[1]
            _multiply(layout, self._tf32, conjugate, used, self._alpha, accumulate)
            if used[2] is not operands[2]:
                arrays.copy(used[2], operands[2])

        return run

    def _place(self, offset: int, shape: Shape, order: Sequence[int], dtype: DType) -> Array:
        if self._block is None:
            self._block = arrays.empty((self._room,), "uint8")
        strides = tuple(step * dtype.itemsize for step in memory.strides_in_order(shape, order))
        return arrays.ndarray(shape, dtype, self._block.data + offset, strides)


def _groups(operands: Sequence[Array]) -> list[tuple[int, Shape]]:
    """The batch, the rows, the columns and the sum: the length of each, and its axes."""
    shapes = [array.shape for array in operands]
    extents = tuple(map(max, *shapes))
    return [(math.prod(extents[axis] for axis in axes), axes) for axes in roles(*shapes)]


def _too_long(operands: Sequence[Array]) -> Shape:
    """The axes of a side that is too long for cuBLAS, if there is one."""
    if max(array.size for array in operands) <= LONGEST:
        return ()
    return next((axes for length, axes in _groups(operands) if length > LONGEST), ())


def _cheapest_to_cut(operands: Sequence[Array], packing: _Packing) -> Shape:
    """Axes of the largest copy. Both halves read the array that lacks them: none, or the least."""
    largest = operands[packing.sizes.index(max(packing.sizes))]
    (_, batch), *sides = _groups(operands)
    return batch or max(side for side in sides if side[1] and largest.shape[side[1][0]] > 1)[1]


def _halves(operands: Sequence[Array], axis: int) -> Iterator[list[Array]]:
    middle = max(array.shape[axis] for array in operands) // 2
    if middle >= 2 * _CUT:
        middle -= middle % _CUT
    for half in (slice(middle), slice(middle, None)):
        yield [_cut(array, axis, half) for array in operands]


def _cut(array: Array, axis: int, part: slice) -> Array:
    return array[(slice(None),) * axis + (part,)] if array.shape[axis] > 1 else array
