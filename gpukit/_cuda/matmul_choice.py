"""The rule by which "auto" chooses how to multiply: a function of the problem alone.

The fused kernels take the shapes that they were made for. Otherwise the product, or each gradient,
goes to cuBLAS unless the GEMM core should be quicker, and on padded copies if those should
be. The costs are an H100's, fitted by the method in docs/performance.md.
"""

import functools
import math
import operator
from typing import NamedTuple

from gpukit._core import dtypes
from gpukit._core.matmul import MatmulProblem, factors_and_result
from gpukit._cuda import (
    cublas,
    gemm_costs,
    gemm_shapes,
    long_sums,
    padded_shapes,
    strided_shapes,
)
from gpukit._cuda.cublas_shapes import Gemm, Layout, layout_and_copies
from gpukit._cuda.gemm_costs import overlapped
from gpukit._cuda.gemm_shapes import Card
from gpukit._cuda.small_shapes import LONGEST_SIDE


class Costs(NamedTuple):
    """Of cuBLAS, in picoseconds."""

    #: By the bytes of an element, 2, 4 and 8: for a multiply-add; how much slower that is in lines
    #: that are not multiples of 16 bytes; and for a matrix of a batch.
    multiply_add: tuple[float, float, float] = (0.00283, 0.0441, 0.0365)
    misaligned: tuple[float, float, float] = (5.61, 1, 1.28)
    matrix: tuple[float, float, float] = (2620, 2010, 3970)
    #: For each term in a batch, whose sums are not cut into parts.
    term: float = 10900
    #: With a vector: for a matrix of a batch, a result and a multiply-add.
    vector: tuple[float, float, float] = (929, 25.3, 1.87)
    #: For each byte that it reads or writes, in aligned lines and in others, and each copied.
    byte: float = 0.433
    misaligned_byte: float = 0.619
    copied_byte: float = 0.863


COSTS = Costs()
#: The seconds of a launch, and the host's for each further call.
_LAUNCH, _CALL = 4e-6, 20e-6
#: cuBLAS works in tiles of about so many rows, columns and terms, by the bytes of an element.
_TILES = ((128, 32, 32), (64, 32, 16), (32, 64, 32))
#: The estimates are rough. So padded copies must be this much quicker, and so must the core where
#: cuBLAS is at its best: on the tensor cores, with aligned lines.
_MARGIN = 1.2
#: Larger copies for cuBLAS than this may be made in pieces, which is so many times slower.
_LARGE_COPY, _PIECEMEAL = 2**24, 2.5
#: Kernels that are compiled for each shape take at least so many elements, in so many matrices.
_FEWEST_ELEMENTS, _FEWEST_MATRICES = 2**17, 64
#: cuBLAS is as quick on a product with a vector unless lines and sums are this long.
_LONG_LINE, _LONG_SUM = 128, 64
#: Their gradients leave lanes idle if lines are shorter.
_SHORT_LINE = 32


def fused(p: MatmulProblem) -> list[str]:
    """Which of "small" and "skinny" to take if they can run, in order."""
    count = math.prod(p.batch)
    if count * max(p.m * p.k, p.k * p.n, p.m * p.n) < _FEWEST_ELEMENTS:
        return []
    tall = math.prod(p.y_batch) == 1 and max(p.n, p.k) <= LONGEST_SIDE
    lines, length = (p.x_shape if p.n == 1 else p.y_shape)[-2:]
    long = length >= _LONG_LINE and lines > 1 and p.k >= _LONG_SUM and p.dtype.itemsize < 8
    stacked = p.x_batch == p.y_batch
    short = (length if stacked else p.k) < _SHORT_LINE
    vector = 1 in (p.m, p.n) and (not short if p.wrt else long)
    outer = p.k == 1 < max(p.m, p.n) and (not p.wrt or math.prod(p.x_shape) == 1)
    many = count >= _FEWEST_MATRICES
    # A warp is through with a single line sooner than cuBLAS is with any matrix of a batch.
    single_lines = stacked and (p.m, p.n, p.k).count(1) >= 2 and (many or bool(p.wrt))
    small = many and max(p.m, p.n, p.k) <= LONGEST_SIDE and (p.transpose_x or not tall)
    return ["small"] * small + ["skinny"] * (tall or vector or outer or single_lines)


def prefers_core(p: MatmulProblem, name: str, card: Card) -> bool:
    """Whether the contraction that gives "out", "x" or "y" goes to the GEMM core."""
    return not strided_shapes.obstacle(p, card) and _choice(p, name, card).on_core


def prefers_padding(p: MatmulProblem, card: Card) -> bool:
    """Whether aligned copies should repay their cost."""
    padding = p.has_terms and not padded_shapes.obstacle(p) and padded_shapes.padding(p)
    if not padding or cublas.operand_dtype(p.dtype, card.capability) != p.dtype:
        return False
    names, slab = p.wrt or ("out",), padding.slab
    sizes = {name: math.prod(shape) for name, shape in padded_shapes.shapes(slab).items()}
    copies = [*names, *{f for name in names for f in factors_and_result(name, *sizes)[:2]}]
    moved = 2 * p.dtype.itemsize * sum(sizes[name] for name in copies)
    copying = len(copies) * _LAUNCH + 1e-12 * COSTS.byte * moved
    unpadded = sum(_choice(p, name, card).seconds for name in names) / _MARGIN / padding.slabs
    host = _CALL * (1 + len(names))
    if max(copying, host) > unpadded:
        return False
    choices = [_choice(slab, name, card) for name in names]
    if any(choice.copied > _LARGE_COPY for choice in choices):
        return False  # a slab has so little room for them that they would be made in many pieces
    return overlapped(copying + sum(choice.seconds for choice in choices), host) < unpadded


class _Choice(NamedTuple):
    on_core: bool
    seconds: float
    #: The bytes that are repacked for cuBLAS.
    copied: int = 0


@functools.lru_cache(maxsize=16)
def _choice(p: MatmulProblem, name: str, card: Card) -> _Choice:
    """For one contraction."""
    places = strided_shapes.places(p, name)
    layout, copied = layout_and_copies(places)
    moved = sum(each.nbytes for each in places)
    library = _Choice(False, _cublas_seconds(p, layout, moved, copied), copied)
    at_risk = cublas.terms_at_risk(layout.gemm, p.dtype, p.preferences.tf32)
    unfit = at_risk or copied > _LARGE_COPY
    unbeatable = library.seconds < 2 * _LAUNCH or _at_the_memory_rate(p, layout)
    if strided_shapes.obstacle(p, card) or (unbeatable and not unfit):
        return library
    products = strided_shapes.contraction(*places).products
    form = gemm_shapes.format_of(p.dtype, p.preferences.tf32)
    if not (unfit or gemm_shapes.suits(form, card, products.kinds[0][2])):
        return library
    most = long_sums.most_parts(products.results, p.dtype, p.preferences.workspace_limit)
    seconds = gemm_costs.seconds(gemm_costs.best_tiling(products, form, card, most), card)
    at_its_best = not form.split and _is_aligned(p, layout.gemm)
    margin = 1 / _PIECEMEAL if copied > _LARGE_COPY else _MARGIN if at_its_best else 1
    return _Choice(True, seconds) if at_risk or seconds * margin < library.seconds else library


def _at_the_memory_rate(p: MatmulProblem, layout: Layout) -> bool:
    """Whether cuBLAS gets one float32 or float64 matrix, aligned or not, and a vector."""
    *results, terms = layout.gemm.sides
    single = layout.gemm.batch.length == 1 and not layout.loops and not any(layout.packed)
    long = min(max(results), terms) >= _LONG_SUM
    return single and 1 in results and long and p.dtype.itemsize >= 4


def _is_aligned(p: MatmulProblem, gemm: Gemm) -> bool:
    return math.gcd(*gemm.leading) * p.dtype.itemsize % 16 == 0


def _matrix_picoseconds(p: MatmulProblem, gemm: Gemm) -> float:
    """For one matrix of a batch."""
    (m, n, k), kind = gemm.sides, p.dtype.itemsize.bit_length() - 2
    if 1 in (m, n):
        return overlapped(*map(operator.mul, COSTS.vector, (1, m * n, m * n * k)))
    cost = COSTS.multiply_add[kind]
    if p.preferences.tf32 and p.dtype == dtypes.FLOAT32:
        cost = 2 * COSTS.multiply_add[0]
    if not _is_aligned(p, gemm):
        cost *= COSTS.misaligned[kind]
    tiled = (side + -side % tile for side, tile in zip(gemm.sides, _TILES[kind], strict=True))
    return overlapped(cost * math.prod(tiled), COSTS.matrix[kind])


def _cublas_seconds(p: MatmulProblem, layout: Layout, moved: int, copied: int) -> float:
    """An estimate for a real contraction, from the bytes of its arrays and of their copies."""
    calls, gemm = math.prod(loop.length for loop in layout.loops), layout.gemm
    whole_sums = gemm.batch.length > 1 and 1 not in gemm.sides[:2]
    picoseconds = overlapped(
        calls * gemm.batch.length * _matrix_picoseconds(p, gemm),
        moved * (COSTS.byte if _is_aligned(p, gemm) else COSTS.misaligned_byte),
        COSTS.term * gemm.sides[2] * whole_sums,
    )
    launches = _LAUNCH * (1 + sum(map(bool, layout.packed)))
    seconds = launches + 1e-12 * (picoseconds + COSTS.copied_byte * copied)
    return overlapped(seconds, _CALL * (calls - 1))
