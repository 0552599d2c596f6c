"""The tiles and instances of the GEMM core: pure functions of sizes and strides."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpukit._core import dtypes
from gpukit._core.boxes import ceil_div
from gpukit._core.types import DType
from gpukit._cuda.compiler import spelling, template
from gpukit._cuda.gemm_operands import Access, Run

#: As in cuda_src/gemm/ring.cuh and core.cuh.
THREADS, TABLE_BYTES = 512, 15 * 2**10
_FEWEST_SPLIT_TERMS = 32
#: As in store.cuh, and the odd runs of results that repay it.
WARP_RUN, _SHORTEST_WARP_RUN = 32, 9

#: `(rows, columns, warps down the rows)`.
_WARPGROUP_TILES = ((128, 128, 8), (64, 256, 4), (256, 64, 8), (128, 64, 8), (64, 128, 4))
_WARP_TILES = (
    *((128, 64, 4), (64, 128, 2), (64, 64, 4)),
    *((256, 32, 8), (32, 256, 1), (128, 32, 4), (32, 128, 2)),
    *((256, 16, 8), (16, 256, 1), (128, 16, 8), (16, 128, 1)),
)
#: These need the registers that Hopper can move to the multipliers, for one set of sums.
_LARGEST_TILES = ((128, 192, 8), (128, 256, 4), (256, 128, 8))
_LARGEST_FLOAT64_TILES = ((128, 128, 2), (256, 64, 4), (64, 256, 1))

#: Narrow loads are served by the L1 cache, which gets what shared memory leaves.
_RING_BYTES_BESIDE_L1 = 148 * 2**10
_MOST_STAGES = 8
#: Two blocks have registers for so many sums each. The driver keeps some shared memory.
_SMALL_TILE, _RESERVED_BYTES = 4096, 2**10
#: Tensor cores round their sums toward zero. Up to so many terms, 16-bit and TF32 results hide it;
#: past that, and for float32 results, the core adds up sums of `_SPAN` terms itself.
_HIDDEN_TERMS, _SPAN = 2**14, 256


class Card(NamedTuple):
    """What the choices depend on in a GPU."""

    capability: int
    processors: int
    shared_bytes: int


class Format(NamedTuple):
    """How a dtype goes through the tensor cores; see cuda_src/gemm/formats.cuh."""

    dtype: DType
    split: bool

    @property
    def stored_bytes(self) -> int:
        """Of an element in shared memory."""
        return 6 if self.split else self.dtype.itemsize

    @property
    def depth(self) -> int:
        """The most terms in a stage."""
        return 32 if self.split else 128 // self.dtype.itemsize

    @property
    def rate(self) -> float:
        """The multiply-adds in a cycle of one of Hopper's multiprocessors, at its peak."""
        return 2048 / 6 if self.split else {2: 2048, 4: 1024, 8: 128}[self.dtype.itemsize]


def format_of(dtype: DType, tf32: bool) -> Format:
    """The format for a real dtype."""
    return Format(dtype, dtype == dtypes.FLOAT32 and not tf32)


def obstacle(dtype: DType, card: Card) -> str:
    """Why the core cannot multiply this dtype on this GPU, if it cannot."""
    if card.capability < 80:
        return "it needs a GPU of compute capability 8.0 or later"
    return "it does not take complex data" if dtype in dtypes.COMPLEXES else ""


def suits(form: Format, card: Card, terms: float) -> bool:
    """Whether "auto" may use the core for sums of so many terms.

    Shorter ones would be less accurate split than in plain float32. And only on data-centre cards
    are tensor cores quick enough to repay the split, or any quicker in float64.
    """
    if form.split and terms < _FEWEST_SPLIT_TERMS:
        return False
    return card.capability in (80, 90) or not (form.split or form.dtype == dtypes.FLOAT64)


class Products(NamedTuple):
    """The products of one launch. Pairs are for their first side and their second."""

    #: How many there are with each length of the first side and number of terms.
    kinds: tuple[tuple[int, int, int], ...]
    second_side: int
    reads: tuple[Access, Access]
    #: From a tile's length along that side, its `Boxes` or None.
    boxes: tuple[Callable[[int], Any], Callable[[int], Any]]
    runs: tuple[Run, Run]
    #: As `gemm_operands.are_isolated` says.
    isolated: bool
    #: Of each result, once its parts are added.
    result_bytes: int
    #: Whether the caller gets float32 results of 16-bit data.
    widened: bool
    #: The bytes of both operands.
    read_bytes: int

    def tiles(self, sides: tuple[int, int]) -> int:
        """How many tiles of these sides cover the results."""
        along_first = sum(count * ceil_div(lines, sides[0]) for count, lines, _ in self.kinds)
        return max(along_first * ceil_div(self.second_side, sides[1]), 1)

    @property
    def results(self) -> int:
        """In all the products."""
        return sum(count * lines for count, lines, _ in self.kinds) * self.second_side

    def mean_stages(self, sides: tuple[int, int], depth: int) -> float:
        """Of such tiles."""
        stages = sum(n * ceil_div(m, sides[0]) * ceil_div(k, depth) for n, m, k in self.kinds)
        return stages * ceil_div(self.second_side, sides[1]) / self.tiles(sides)

    def needs_spans(self, form: Format, parts: int) -> bool:
        """Whether the tensor cores' own rounding would show in whole parts of the sums."""
        long = max(terms for _, _, terms in self.kinds) > parts * _HIDDEN_TERMS
        return form.dtype != dtypes.FLOAT64 and (long or self.widened)


class Tiling(NamedTuple):
    """The tiles of the results, and the parts of their sums."""

    cycles: float
    cores: str
    rows: int
    columns: int
    row_warps: int
    #: Whether the second side gives the rows.
    swapped: bool
    parts: int

    @property
    def sides(self) -> tuple[int, int]:
        """The tile's length along each side."""
        return (self.columns, self.rows) if self.swapped else (self.rows, self.columns)


@functools.cache
def tiles(form: Format, card: Card) -> list[Tiling]:
    """Every tile that the GPU can run, either way round."""
    found: list[tuple[str, int, int, int]] = [("WARP", *tile) for tile in _WARP_TILES]
    if card.capability == 90 and form.dtype == dtypes.FLOAT64:
        found += [("WARP", *tile) for tile in _LARGEST_FLOAT64_TILES]
    elif card.capability == 90:
        largest = [] if form.split else list(_LARGEST_TILES)
        found += [("WARPGROUP", *tile) for tile in [*largest, *_WARPGROUP_TILES]]
    return [
        Tiling(0, *tile, swapped, 1)
        for tile in found
        if 2 * sum(tile[1:3]) * form.depth * form.stored_bytes + TABLE_BYTES <= card.shared_bytes
        for swapped in (False, True)
    ]


def is_largest(tiling: Tiling, form: Format) -> bool:
    """Whether the multipliers have no registers for a second set of sums."""
    return tiling[2:5] in (_LARGEST_FLOAT64_TILES if form.dtype.itemsize == 8 else _LARGEST_TILES)


def has_boxes(tiling: Tiling, products: Products, form: Format) -> bool:
    """Whether the accelerator can feed such tiles. It cannot split float32."""
    sides = zip(products.boxes, tiling.sides, strict=True)
    return tiling.cores == "WARPGROUP" and not form.split and all(of(side) for of, side in sides)


def is_copied(read: Access, form: Format) -> bool:
    """Whether gathered elements go straight to shared memory, and not through registers."""
    if form.dtype == dtypes.FLOAT32:
        return not form.split and read.width > 1 and read.along == "BY_TERM"
    return read.width * form.dtype.itemsize >= 8


def can_run(tiling: Tiling, products: Products, form: Format) -> bool:
    """Only boxes fill a side that is no power of two, and the largest tiles leave few registers."""
    if not is_largest(tiling, form) or form.dtype == dtypes.FLOAT64:
        return not _crowds_loaders(tiling, products, form)
    has_room = tiling.columns == 192 and form.dtype in dtypes.HALVES
    single_stores = products.runs[not tiling.swapped].aligned % 2
    if (single_stores and not has_room) or products.needs_spans(form, tiling.parts):
        return False
    gathers = tiling.columns != 192 and all(is_copied(read, form) for read in products.reads)
    return gathers or has_boxes(tiling, products, form)


def _crowds_loaders(tiling: Tiling, products: Products, form: Format) -> bool:
    """In TF32, a loader that turns one operand spills if it also reads a long side singly."""
    if tiling.cores != "WARP" or form.dtype != dtypes.FLOAT32 or form.split:
        return False
    turns = any(read.width > 1 and not is_copied(read, form) for read in products.reads)
    sides = zip(tiling.sides, products.reads, strict=True)
    return turns and any(side >= 128 and read.width == 1 for side, read in sides)


def blocks_of(tiling: Tiling, products: Products, form: Format, card: Card) -> int:
    """The blocks on a multiprocessor. Small tiles are quickly done, and two hide their set-up."""
    small = tiling.cores == "WARP" and tiling.rows * tiling.columns <= _SMALL_TILE
    sides = zip(tiling.sides, products.reads, strict=True)
    copied = all(side <= 32 or is_copied(read, form) for side, read in sides)
    return 2 if card.capability == 90 and small and copied else 1


def depth_of(form: Format, reads: Sequence[Access], blocks: int) -> int:
    """The terms in a stage. Single loads take a register each."""
    shallow = blocks > 1 or any(read.width == 1 for read in reads)
    return min(form.depth, 32) if shallow else form.depth


def store_run(tiling: Tiling, along: Run, size: int) -> int:
    """How many results one store takes, if the columns have such runs."""
    run, per_warp = along.aligned, tiling.columns * tiling.row_warps // 8
    crowded = size == 8 and tiling.rows * tiling.columns <= _SMALL_TILE  # trading would spill
    if run % 2 and along.whole >= _SHORTEST_WARP_RUN and per_warp >= WARP_RUN and not crowded:
        return WARP_RUN
    return 8 if run % 8 == 0 and size == 2 and per_warp >= 32 else 2 - run % 2


class Kernel(NamedTuple):
    """An instance of the core: its template arguments after the view, and its shared memory."""

    arguments: tuple[str, ...]
    shared_bytes: int
    #: On a multiprocessor.
    blocks: int


def kernel(tiling: Tiling, products: Products, form: Format, out: DType, card: Card) -> Kernel:
    """The instance that writes `out`."""
    order = -1 if tiling.swapped else 1
    reads: Sequence[Access] = products.reads
    if has_boxes(tiling, products, form):
        boxes = [of(side) for of, side in zip(products.boxes, tiling.sides, strict=True)]
        feed, operands, reads = "Boxes", [each.kind for each in boxes], ()
    else:
        feed, operands = "Gather", [template("Access", *read[:3]) for read in reads]
    blocks = blocks_of(tiling, products, form, card)
    depth = depth_of(form, reads, blocks)
    stage = (tiling.rows + tiling.columns) * depth * form.stored_bytes
    room = (card.shared_bytes + _RESERVED_BYTES) // blocks - _RESERVED_BYTES - TABLE_BYTES
    stages = min(room // stage, _MOST_STAGES)
    if any(read.width * form.dtype.itemsize < 16 for read in reads):
        stages = min(stages, max(_RING_BYTES_BESIDE_L1 // blocks // stage, 3))
    span = _SPAN * products.needs_spans(form, tiling.parts)
    arguments = (
        "Split" if form.split else template("Plain", form.dtype, span),
        spelling(out),
        template("Shape", *tiling[1:5], depth, stages, blocks),
        feed,
        *operands[::order],
        str(store_run(tiling, products.runs[::order][1], out.itemsize)),
    )
    return Kernel(arguments, stages * stage + TABLE_BYTES, blocks)
