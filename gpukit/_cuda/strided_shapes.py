"""A contraction's products for the GEMM core: pure functions of sizes and strides."""

import functools
import math
from typing import NamedTuple

from gpukit._core import memory
from gpukit._core.matmul import MatmulProblem, factors_and_result, roles
from gpukit._core.types import Shape
from gpukit._cuda import gemm_boxes, gemm_operands, gemm_shapes
from gpukit._cuda.gemm_operands import Index, Placed, dense
from gpukit._cuda.gemm_shapes import Card, Products

#: The length of `Axes::axes` in cuda_src/gemm/strided.cu.
AXES = 6


def obstacle(p: MatmulProblem, card: Card) -> str:
    """Why the core cannot run `p`, if it cannot."""
    sizes = map(math.prod, (p.x_shape, p.y_shape, (*p.batch, p.m, p.n)))
    if max(sizes) > memory.LONGEST_SPAN:
        return "it takes arrays of fewer than 2^31 elements"
    if sum(length > 1 for length in p.batch) >= AXES:
        return f"it takes at most {AXES - 1} batch axes"
    return gemm_shapes.obstacle(p.dtype, card)


def places(p: MatmulProblem, name: str) -> tuple[Placed, Placed, Placed]:
    """Where the arrays of `contraction_shapes` lie if the caller's are contiguous."""
    rank = len(p.batch)
    kept, turned = range(rank + 3), (*range(rank), rank + 2, rank + 1, rank)
    x_shape, y_shape, out_shape = p.contraction_shapes("out")
    x = dense(p.dtype, x_shape, turned if p.transpose_x else kept)
    y = dense(p.dtype, y_shape, kept if p.transpose_y else turned)
    out = dense(p.dtype, out_shape)
    return factors_and_result(name, x, y, out)


class Contraction(NamedTuple):
    """Merged axes, each `(length, strides...)`, and the products that they make."""

    #: Of the three arrays; of each factor and the result; and of both factors.
    batch: list[Shape]
    sides: tuple[list[Shape], list[Shape]]
    terms: list[Shape]
    products: Products


def contraction(a: Placed, b: Placed, c: Placed) -> Contraction:
    """`c = sum(a * b)`."""
    arrays, size = (a, b, c), a.dtype.itemsize
    lengths, found = tuple(map(max, a.shape, b.shape, c.shape)), roles(a.shape, b.shape, c.shape)

    def merged(axes: Shape, *sharing: Placed) -> list[Shape]:
        columns = (lengths, *(array.strides for array in sharing))
        return memory.merge_axes(*(tuple(column[i] for i in axes) for column in columns))

    def index(axes: list[Shape], array: int) -> Index:
        return Index([(axis[0], axis[1 + array]) for axis in axes])

    def offsets(array: int) -> list[int]:
        return [arrays[array].alignment, *gemm_operands.strides(index(batch, array))]

    batch, terms = merged(found.batch, a, b, c), merged(found.summed, a, b)
    sides = merged(found.rows, a, c), merged(found.columns, b, c)
    operands = [(index(sides[i], 0), index(terms, i), offsets(i)) for i in (0, 1)]
    first, second = (gemm_operands.access(*each, size, False) for each in operands)
    left, right = (
        functools.cache(functools.partial(gemm_boxes.matrices, arrays[i], *operands[i]))
        for i in (0, 1)
    )
    written = index(sides[0], 1), index(sides[1], 1)
    runs = gemm_operands.runs_of_results(*written, offsets(2))
    isolated = gemm_operands.are_isolated(*written, c.dtype.itemsize)
    count, rows, columns, summed = (math.prod(lengths[i] for i in axes) for axes in found)
    kinds = ((count, rows, summed),)
    products = Products(
        kinds,
        columns,
        (first, second),
        (left, right),
        runs,
        isolated,
        c.dtype.itemsize,
        c.dtype != a.dtype,
        a.nbytes + b.nbytes,
    )
    return Contraction(batch, sides, terms, products)
