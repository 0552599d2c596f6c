"""The rule by which "auto" orders the strategies: a pure function of the problem.

Each strategy has an estimate of its seconds on an H100. The costs are fitted to the times of random
problems, by the method in docs/performance.md. Only their ratios matter.
"""

import math
from typing import NamedTuple

from gpukit._core import dtypes
from gpukit._core.boxes import ceil_div
from gpukit._core.conv import ConvProblem
from gpukit._cuda import gemm_shapes, implicit_gemm_routes, stencil_shapes
from gpukit._cuda.direct_shapes import shape_of
from gpukit._cuda.gemm_costs import overlapped
from gpukit._cuda.gemm_shapes import Card


class DirectCosts(NamedTuple):
    """In picoseconds of the whole GPU."""

    multiply_add: float
    #: For an element staged or stored, and more if it has a sector or a cache line to itself.
    element: float
    sector: float
    line: float
    staging: float
    block: float
    #: The blocks that it takes to fill the GPU.
    blocks: float


class StencilCosts(NamedTuple):
    """In picoseconds of the whole GPU, for each thread that does it."""

    multiply_add: float
    #: For a load, and each cache line that a warp's load touches.
    load: float
    line: float
    #: For each line that a warp's access to results touches, and for a patch.
    result_line: float
    patch: float
    #: The threads that it takes to fill the GPU.
    threads: float


#: For the forward pass and the input gradient, and then for the weight gradient.
DIRECT = (
    DirectCosts(0.0369, 1.03, 0.586, 4.33, 3480, 4450, 139),
    DirectCosts(0.0345, 1.58, 0.224, 3.19, 5220, 134, 751),
)
STENCIL = (
    StencilCosts(0.0435, 0.107, 0.0602, 0.565, 14.1, 23500),
    StencilCosts(0.0496, 0.485, 0.0232, 0.0644, 11.3, 143000),
)
_LAUNCH_SECONDS, _BYTES_A_SECOND = 3e-6, 3e12

#: Seconds in "im2col" for an element of its matrices, by pass. A stride slows the input gradient.
_ELEMENT_COSTS, _STRIDED_INPUT_GRADIENT = {"y": 12e-12, "w": 12e-12, "x": 20e-12}, 2.6
#: Its multiply-adds in a second, by the dtype's size, and what its further launches cost the host.
_PRODUCTS = {2: 200e12, 4: 25e12, 8: 20e12, 16: 5e12}
_IM2COL_SECONDS = 60e-6
#: A call takes the host this long, so no strategy is worth planning to beat one that is quicker.
_HOST_SECONDS = 12e-6
#: "direct" and "stencil" take one channel at a time, so they are for few on one side or the other.
_FEW_CHANNELS = 16
#: What a block of "direct" must keep in the L2 cache to come back for the next channel, at most.
_CACHED_BYTES = 2**17


def ranked(p: ConvProblem, card: Card) -> list[str]:
    """The strategies that "auto" may take for `p`, from the quickest."""
    seconds = {"direct": sum(direct_seconds(p, name, card) for name in p.passes)}
    seconds["im2col"] = sum(im2col_seconds(p, name) for name in p.passes)
    # "stencil" is compiled for each filter size and padding, which small problems do not repay.
    if seconds["direct"] > _HOST_SECONDS:
        if min(p.channels, p.kernels) > _FEW_CHANNELS:
            del seconds["direct"]
        elif not stencil_shapes.obstacle(p):
            seconds["stencil"] = sum(stencil_seconds(p, name) for name in p.passes)
        if not implicit_gemm_routes.obstacle(p, card) and _suits_core(p, card):
            routes = implicit_gemm_routes.plan(p, card).values()
            seconds["implicit_gemm"] = sum(route.seconds for route in routes)
    return sorted(seconds, key=seconds.__getitem__)


def _suits_core(p: ConvProblem, card: Card) -> bool:
    taps = p.rows.taps * p.columns.taps / (p.rows.stride * p.columns.stride)
    terms = {"y": p.window, "x": p.kernels * max(taps, 1), "w": math.prod(p.positions)}
    form = gemm_shapes.format_of(p.dtype, p.preferences.tf32)
    return all(gemm_shapes.suits(form, card, terms[name]) for name in p.passes)


def direct_seconds(p: ConvProblem, name: str, card: Card) -> float:
    """An estimate for one pass."""
    work, costs = shape_of(p, name, card.shared_bytes).work, DIRECT[name == "w"]
    depths = (p.channels, p.kernels)[:: -1 if name == "x" else 1]
    steps = (1, p.columns.stride) if name == "x" else (p.columns.stride, 1)
    gaps = [s * _apart(p, depth) * p.dtype.itemsize for s, depth in zip(steps, depths, strict=True)]
    sectors, lines = (
        work.sources * min(gaps[0] / size, 1) + work.results * min(gaps[1] / size, 1)
        for size in (32, 128)
    )
    picoseconds = (
        costs.multiply_add
        * work.multiply_adds
        * dtypes.words(p.dtype)
        * (1 + (p.dtype in dtypes.COMPLEXES))
        + costs.element * (work.sources + work.results)
        + costs.sector * sectors
        + costs.line * lines
        + costs.staging * work.stagings
        + costs.block * work.blocks
    )
    pixel_bytes = depths[0] * p.dtype.itemsize * p.channels_last
    if pixel_bytes * work.sources / work.stagings > _CACHED_BYTES:
        picoseconds += work.sources * 32e12 / _BYTES_A_SECOND
    idle = overlapped(1, costs.blocks / (work.stagings if name == "w" else work.blocks))
    return _with_memory(p, name, 1e-12 * picoseconds * idle)


def stencil_seconds(p: ConvProblem, name: str) -> float:
    """An estimate for one pass."""
    patch, costs = stencil_shapes.patch_of(p, name, not p.channels_last), STENCIL[name == "w"]
    sources, results = (p.channels, p.kernels)[:: -1 if name == "x" else 1]
    rows, columns = (p.image_shape if name == "x" else p.output_shape)[3:]
    patches = p.images * p.groups * results // patch.channels
    patches *= ceil_div(rows, patch.rows) * ceil_div(columns, patch.run)

    def lines(depth: int) -> float:
        near = stencil_shapes.has_near_groups(p)
        return min(1 + (depth if near else patch.run * _apart(p, depth)) * p.dtype.itemsize / 4, 32)

    width, taps = 4 if patch.wide else 1, patch.channels * p.rows.taps * p.columns.taps
    loads = (patch.rows + p.rows.taps - 1) * ceil_div(patch.run + p.columns.taps - 1, width)
    each_source = costs.multiply_add * taps * patch.rows * patch.run * dtypes.words(p.dtype)
    each_source += (costs.load + costs.line * lines(sources)) * loads
    each_source += costs.load * taps * (name != "w")
    once = costs.result_line * lines(results) * patch.channels * patch.rows * patch.run / width
    picoseconds = sources * each_source + (once + costs.patch) * (sources if name == "w" else 1)
    idle = overlapped(1, costs.threads / (patches * (sources if name == "w" else 1)))
    return _with_memory(p, name, 1e-12 * patches * picoseconds * idle)


def im2col_seconds(p: ConvProblem, name: str) -> float:
    """An estimate for one pass."""
    positions = math.prod((*p.banks, *p.positions))
    moving = (
        positions
        * (p.window + p.kernels)
        * _ELEMENT_COSTS[name]
        * max(dtypes.words(p.dtype) / 1.5, 1)
    )
    if name == "x" and p.rows.stride * p.columns.stride > 1:
        moving *= _STRIDED_INPUT_GRADIENT
    products = positions * max(p.window, 32) * max(p.kernels, 32)  # cuBLAS pads to its tiles
    return moving + products / _PRODUCTS[p.dtype.itemsize] + _IM2COL_SECONDS


def _with_memory(p: ConvProblem, name: str, seconds: float) -> float:
    size = (math.prod(p.image_shape) + math.prod(p.output_shape)) * p.dtype.itemsize
    return _LAUNCH_SECONDS * (1 + (name == "w")) + overlapped(seconds, size / _BYTES_A_SECOND)


def _apart(p: ConvProblem, depth: int) -> int:
    """The distance between neighbouring pixels of a plane, with so many channels in a group."""
    return p.groups * depth if p.channels_last else 1
