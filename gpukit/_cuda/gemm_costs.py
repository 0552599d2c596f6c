"""The tiling of the GEMM core that should be quickest, by a model of an H100's multiprocessor."""

import math
from collections.abc import Callable
from typing import NamedTuple

from gpukit._core import dtypes
from gpukit._core.boxes import ceil_div
from gpukit._cuda import gemm_shapes
from gpukit._cuda.gemm_operands import Access
from gpukit._cuda.gemm_shapes import Card, Format, Products, Tiling


class Costs(NamedTuple):
    """In cycles, fitted to the times of random products; docs/performance.md has the method."""

    #: Of multiplying, over the tensor cores' peak: by `wgmma`, by `mma.sync`, and in float64.
    group: float = 1.16
    warp: float = 2.21
    double: float = 0.942
    #: Of 128 bytes that either instruction reads from shared memory, or that a feed writes there.
    group_read: float = 1.16
    warp_read: float = 1.05
    write: float = 0.525
    #: For each byte of a box.
    box_byte: float = 0.0171
    #: For each of a gather's asynchronous copies or loads, and each cache line of a warp's.
    copy: float = 0.229
    copy_line: float = 0.0129
    load: float = 0.143
    load_line: float = 0.00315
    #: How much longer a ragged copy takes.
    ragged: float = 1.82
    #: For each element that is split, or turned.
    split: float = 0.128
    turn: float = 0.06
    #: For each gathered stage, and each table of terms.
    stage: float = 440
    table: float = 967
    #: For each tile, by feed.
    boxed_tile: float = 909
    gathered_tile: float = 540
    #: What is left of those waits if two blocks share a multiprocessor.
    paired: float = 0.489
    #: For each store of a run of results, each sector that it does not fill, and each byte.
    store: float = 0.331
    sector: float = 0.36
    stored_byte: float = 0.0189
    #: For each result that its warp trades and stores.
    warp_store: float = 0.2
    #: For each result that has a sector to itself.
    isolated: float = 1.98
    #: For the launch, and each byte that the whole GPU moves to or from its memory.
    launch: float = 4430
    byte: float = 0.000635
    #: For the launch that adds parts, and each byte of those.
    adding: float = 4390
    added_byte: float = 0.000669


COSTS = Costs()
#: Of an H100.
_CYCLES_A_SECOND, _PROCESSORS = 1.75e9, 132
#: No part of a sum has more stages than this, if there is room, so that errors stay small.
_LONGEST_PART = 2048


def best_tiling(products: Products, form: Format, card: Card, most_parts: int) -> Tiling:
    """The tiling that should be quickest. Those that are mostly padding are not tried."""
    tiles = gemm_shapes.tiles(form, card)
    areas = [products.tiles(tile.sides) * tile.rows * tile.columns for tile in tiles]
    most = 4.5 * min(areas)
    tried = (tile for tile, area in zip(tiles, areas, strict=True) if area <= most)
    return min(estimate(tile, products, form, card, most_parts) for tile in tried)


def seconds(tiling: Tiling, card: Card) -> float:
    """Its time on a card the size of an H100, for which the other strategies' estimates are."""
    return tiling.cycles / _CYCLES_A_SECOND * card.processors / _PROCESSORS


def estimate(tile: Tiling, products: Products, form: Format, card: Card, most_parts: int) -> Tiling:
    """`tile` with its best number of parts and its cycles, which are infinite if it cannot run."""
    cycles_in = _model(tile, products, form, card)
    tiles, stages = products.tiles(tile.sides), products.mean_stages(tile.sides, form.depth)
    places = card.processors * gemm_shapes.blocks_of(tile, products, form, card)
    wanted = {max(waves * places // tiles, math.ceil(stages / _LONGEST_PART)) for waves in range(4)}
    allowed = {max(min(parts, most_parts, int(stages)), 1) for parts in wanted}
    return min(tile._replace(cycles=cycles_in(parts), parts=parts) for parts in allowed)


def _model(tile: Tiling, products: Products, form: Format, card: Card) -> Callable[[int], float]:
    """The cycles of a launch, from its number of parts."""
    tiles, costs = products.tiles(tile.sides), COSTS
    boxed = gemm_shapes.has_boxes(tile, products, form)
    blocks = gemm_shapes.blocks_of(tile, products, form, card)
    depth = gemm_shapes.depth_of(form, () if boxed else products.reads, blocks)
    stages, results = products.mean_stages(tile.sides, depth), products.results
    wide = dtypes.accumulator(form.dtype).itemsize

    def cycles(parts: int) -> float:
        if not gemm_shapes.can_run(tile._replace(parts=parts), products, form):
            return math.inf
        waves = ceil_div(tiles * parts, card.processors)
        waits = costs.paired if min(blocks, waves) > 1 else 1
        own = math.ceil(stages / parts) if parts > 1 else stages
        start = costs.gathered_tile + costs.table * math.ceil(own * depth / 256)
        size = wide if parts > 1 else products.result_bytes
        each = (
            (costs.boxed_tile if boxed else start * waits)
            + own * _stage_cycles(tile, products, form, depth, None if boxed else waits)
            + _store_cycles(tile, products, size) * results / tiles
        )
        memory = costs.byte * (products.read_bytes + results * products.result_bytes)
        adding = costs.adding + costs.added_byte * parts * results * wide
        return costs.launch + overlapped(waves * each, memory) + adding * (parts > 1)

    return cycles


def overlapped(*times: float) -> float:
    """The time of things that happen at once, but not perfectly so."""
    return float(sum(time**4 for time in times) ** 0.25)


def _stage_cycles(
    tile: Tiling, products: Products, form: Format, depth: int, waits: float | None
) -> float:
    """Of the tensor cores, shared memory and the feed. `waits` is None for boxes."""
    costs, lines = COSTS, tile.rows + tile.columns
    across = tile.columns * tile.row_warps // 8
    if tile.cores == "WARPGROUP":
        pace = costs.group
        read = costs.group_read * tile.rows * tile.columns / (64 * across) * (64 + across)
    else:
        pace = costs.double if form.dtype == dtypes.FLOAT64 else costs.warp
        read = costs.warp_read * 8 * (tile.rows // tile.row_warps + across)
    multiply = pace * tile.rows * tile.columns * depth / form.rate
    shared = (read * (1 + form.split) + costs.write * lines) * depth * form.stored_bytes / 128
    if waits is None:
        return overlapped(multiply, shared, costs.box_byte * lines * depth * form.stored_bytes)
    sides = zip(tile.sides, products.reads, strict=True)
    gathering = depth * sum(side * _element_cycles(each, form) for side, each in sides)
    return overlapped(multiply, shared, costs.stage * waits + gathering)


def _element_cycles(read: Access, form: Format) -> float:
    costs = COSTS
    if gemm_shapes.is_copied(read, form):
        slowed = costs.ragged if read.ragged and read.width * form.dtype.itemsize == 16 else 1
        return slowed * (costs.copy + costs.copy_line * read.lines) / read.width
    encoding = costs.split if form.split else costs.turn * (read.width > 1)
    return (costs.load + costs.load_line * read.lines) / read.width + encoding


def _store_cycles(tile: Tiling, products: Products, size: int) -> float:
    """For each result. A warp's store covers eight rows, and four runs along each."""
    down, along = products.runs[:: -1 if tile.swapped else 1]
    run = gemm_shapes.store_run(tile, along, size)
    sectors = 0 if run > 1 else 1 / min(down.whole, 8)
    return (
        (COSTS.warp_store if run == gemm_shapes.WARP_RUN else COSTS.store / run)
        + COSTS.sector * sectors
        + COSTS.stored_byte * size
        + COSTS.isolated * products.isolated
    )
