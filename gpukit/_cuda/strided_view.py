"""A contraction (see `gpukit._core.matmul`) on the GEMM core; see cuda_src/gemm/strided.cu."""

import functools
import math

from gpukit._core import dtypes, memory
from gpukit._core.boxes import ceil_div
from gpukit._core.matmul import MatmulProblem, roles
from gpukit._core.types import Array, Shape
from gpukit._cuda import gemm, gemm_boxes, gemm_shapes, kernels, long_sums
from gpukit._cuda.contraction import Program, Step
from gpukit._cuda.gemm import Launch
from gpukit._cuda.gemm_shapes import Card, Format, Index, Placed, Products, Tiling

#: The length of `Axes::axes`.
_AXES = 6


def obstacle(p: MatmulProblem) -> str:
    """Why the core cannot run `p`, if it cannot."""
    sizes = map(math.prod, (p.x_shape, p.y_shape, (*p.batch, p.m, p.n)))
    if max(sizes) > memory.LONGEST_SPAN:
        return "it takes arrays of fewer than 2^31 elements"
    if sum(length > 1 for length in p.batch) >= _AXES:
        return f"it takes at most {_AXES - 1} batch axes"
    return gemm_shapes.obstacle(p.dtype, gemm.card())


def parts_wanted(shapes: tuple[Shape, Shape, Shape], form: Format, most: int) -> int:
    """Into how many parts, up to `most`, a contraction of these shapes would cut its sums."""
    return _tiling(shapes, 1, form, gemm.card(), most).parts


def program(a: Array, b: Array, c: Array, tf32: bool, most_parts: int) -> Program:
    """For any arrays whose memory lies as these do. `c` views all of a contiguous array."""
    places, shapes = tuple(map(gemm.placed, (a, b, c))), (a.shape, b.shape, c.shape)
    launch, parts = _launch(kernels.current_device(), gemm.card(), shapes, places, tf32, most_parts)

    def steps(a: Array, b: Array, c: Array, alpha: complex) -> list[Step]:
        written, add_parts = long_sums.in_parts(c, parts)
        return [functools.partial(launch, written, (a, b), None, alpha.real), add_parts]

    return steps


def _tiling(
    shapes: tuple[Shape, Shape, Shape], contiguous: int, form: Format, card: Card, most_parts: int
) -> Tiling:
    lengths = tuple(map(max, *shapes))
    batch, rows, columns, terms = (math.prod(lengths[i] for i in axes) for axes in roles(*shapes))
    products = Products(batch, (rows, columns), terms, contiguous)
    return gemm_shapes.best_tiling(products, form, card, most_parts)


@functools.lru_cache(maxsize=1024)
def _launch(
    device: int,
    card: Card,
    shapes: tuple[Shape, Shape, Shape],
    places: tuple[Placed, Placed, Placed],
    tf32: bool,
    most_parts: int,
) -> tuple[Launch, int]:
    lengths, (a, b, c), found = tuple(map(max, *shapes)), places, roles(*shapes)

    def merged(axes: Shape, *arrays: Placed) -> list[Shape]:
        columns = (lengths, *(array.strides for array in arrays))
        return memory.merge_axes(*(tuple(column[i] for i in axes) for column in columns))

    def index(axes: list[Shape], array: int) -> Index:
        return Index([(axis[0], axis[1 + array]) for axis in axes])

    def offsets(array: int) -> list[int]:
        return [places[array].alignment, *gemm_shapes.strides(index(batch, array))]

    batch, terms = merged(found.batch, a, b, c), merged(found.summed, a, b)
    sides = merged(found.rows, a, c), merged(found.columns, b, c)
    form = gemm_shapes.format_of(a.dtype, tf32)
    operands = [(index(sides[i], 0), index(terms, i), offsets(i)) for i in (0, 1)]
    first, second = (gemm_shapes.access(*each, a.dtype.itemsize, False) for each in operands)
    runs = gemm_shapes.runs_of_results(index(sides[0], 1), index(sides[1], 1), offsets(2))
    contiguous = int(not any(axis[2] == 1 for axis in sides[0]))
    tiling = _tiling(shapes, contiguous, form, card, most_parts)
    left, right = (gemm_boxes.matrices(places[i], *operands[i], tiling.sides[i]) for i in (0, 1))
    if tiling.swapped:
        sides = sides[::-1]
        batch, terms = ([(n, j, i, *rest) for n, i, j, *rest in axes] for axes in (batch, terms))
    fields = kernels.layout_fields(batch, 3, _AXES)
    for axes in (*sides, terms):
        fields += kernels.layout_fields(axes, 2, _AXES)
    sizes = [math.prod(axis[0] for axis in axes) for axes in (batch, *sides)]
    tiles = ceil_div(sizes[1], tiling.rows), ceil_div(sizes[2], tiling.columns)
    fields += [*kernels.divisor(tiles[0]), *kernels.divisor(tiles[1])]
    fields += [tiling.rows, tiling.columns, 0, 0]
    count = sizes[0] * math.prod(tiles)
    view = gemm.View("Strided", fields, count, (first, second), (left, right), runs)
    out = c.dtype if tiling.parts == 1 else dtypes.accumulator(c.dtype)
    return Launch(view, tiling, form, out, math.prod(shapes[2])), tiling.parts
