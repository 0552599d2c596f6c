"""The rule by which "auto" chooses how to multiply: a function of the problem alone.

The fused kernels take the shapes that they were made for. Otherwise the product, or each gradient,
goes to cuBLAS unless the GEMM core should be clearly quicker, and on padded copies if those should
be. The costs are an H100's, fitted by the method in docs/performance.md.
"""

import functools
import math
from typing import NamedTuple

from gpukit._core import dtypes
from gpukit._core.matmul import MatmulProblem, factors_and_result
from gpukit._cuda import (
    contraction,
    cublas,
    gemm_costs,
    gemm_shapes,
    long_sums,
    padded_shapes,
    strided_shapes,
)
from gpukit._cuda.gemm_costs import overlapped
from gpukit._cuda.gemm_shapes import Card
from gpukit._cuda.small_shapes import LONGEST_SIDE


class Costs(NamedTuple):
    """Of cuBLAS, in picoseconds."""

    #: For a multiply-add and for a matrix of a batch, by the bytes of an element: 2, 4 and 8.
    multiply_add: tuple[float, float, float]
    matrix: tuple[float, float, float]
    #: How much slower it multiplies 16-bit matrices whose lines are not multiples of 16 bytes.
    misaligned: float
    #: For each byte that it reads or writes, and each that is copied for it.
    byte: float
    copied_byte: float


COSTS = Costs((0.00265, 0.0443, 0.0353), (3150, 2750, 4340), 11.3, 0.408, 0.714)
#: The seconds of a launch, and the host's for each further call.
_LAUNCH, _CALL = 4e-6, 20e-6
#: cuBLAS works in tiles of about so many rows, columns and terms, by the bytes of an element.
_TILES = ((64, 64, 16), (32, 32, 8), (32, 32, 8))
#: The core must be this much quicker, since the estimates are rough.
_MARGIN = 1.2
#: cuBLAS may have this much copied for it at most, if the core can do without.
_MOST_COPIED = 2**24
#: Kernels that are compiled for each shape take at least so many elements, in so many matrices.
_FEWEST_ELEMENTS, _FEWEST_MATRICES = 2**17, 64
#: cuBLAS is as quick on a product with a vector unless lines and sums are this long.
_LONG_LINE, _LONG_SUM = 1024, 64
#: Their gradients leave warps idle if the matrices of a stack are smaller, or lines are shorter.
_FEWEST_IN_A_MATRIX, _SHORT_LINE = 512, 32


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
    short |= stacked and lines * length < _FEWEST_IN_A_MATRIX
    vector = 1 in (p.m, p.n) and (not short if p.wrt else long)
    small = count >= _FEWEST_MATRICES and max(p.m, p.n, p.k) <= LONGEST_SIDE
    return ["small"] * small + ["skinny"] * (tall or vector or (p.k == 1 and not p.wrt))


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
    multiplying = sum(_choice(slab, name, card).seconds for name in names)
    return overlapped(copying + multiplying, host) < unpadded


class _Choice(NamedTuple):
    on_core: bool
    seconds: float


@functools.lru_cache(maxsize=16)
def _choice(p: MatmulProblem, name: str, card: Card) -> _Choice:
    """For one contraction."""
    places = strided_shapes.places(p, name)
    layout = contraction.layout_of(*zip(*(place[1:3] for place in places), strict=True))
    copied = sum(each.nbytes for each, order in zip(places, layout.packed, strict=True) if order)
    library = _Choice(False, _cublas_seconds(p, layout, sum(a.nbytes for a in places), copied))
    forced = copied > _MOST_COPIED or cublas.terms_at_risk(layout.gemm, p.dtype, p.preferences.tf32)
    if strided_shapes.obstacle(p, card) or (library.seconds < 2 * _LAUNCH and not forced):
        return library
    products = strided_shapes.contraction(*places).products
    form = gemm_shapes.format_of(p.dtype, p.preferences.tf32)
    if not (forced or gemm_shapes.suits(form, card, products.kinds[0][2])):
        return library
    most = long_sums.most_parts(products.results, p.dtype, p.preferences.workspace_limit)
    seconds = gemm_costs.seconds(gemm_costs.best_tiling(products, form, card, most), card)
    return _Choice(True, seconds) if forced or _MARGIN * seconds < library.seconds else library


def _cublas_seconds(p: MatmulProblem, layout: contraction.Layout, moved: int, copied: int) -> float:
    """An estimate for a real contraction, from the bytes of its arrays and of their copies."""
    kind = p.dtype.itemsize.bit_length() - 2
    calls, gemm = math.prod(loop.length for loop in layout.loops), layout.gemm
    cost = COSTS.multiply_add[kind]
    if p.preferences.tf32 and p.dtype == dtypes.FLOAT32:
        cost = 2 * COSTS.multiply_add[0]
    if kind == 0 and math.gcd(*gemm.leading) % 8:
        cost *= COSTS.misaligned
    tiled = (
        n if n == 1 else n + -n % tile for n, tile in zip(gemm.sides, _TILES[kind], strict=True)
    )
    each_matrix = overlapped(cost * math.prod(tiled), COSTS.matrix[kind])
    picoseconds = overlapped(calls * gemm.batch.length * each_matrix, COSTS.byte * moved)
    launches = _LAUNCH * (1 + sum(map(bool, layout.packed)))
    seconds = launches + 1e-12 * (picoseconds + COSTS.copied_byte * copied)
    return overlapped(seconds, _CALL * (calls - 1))
