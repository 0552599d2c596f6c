"""How the GEMM core tiles a product and reads its operands: pure functions of sizes and strides."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gpukit._core import dtypes
from gpukit._core.boxes import ceil_div
from gpukit._core.types import DType, Shape
from gpukit._cuda.compiler import spelling, template

#: As in cuda_src/gemm/core.cuh.
THREADS, TABLE_BYTES = 512, 15 * 2**10

#: `(rows, columns, warps down the rows)`. The last list needs the registers that Hopper can move.
_WARPGROUP_TILES = ((128, 128, 8), (64, 256, 4), (256, 64, 8), (128, 64, 8), (64, 128, 4))
_WARP_TILES = (
    *((128, 64, 4), (64, 128, 2), (64, 64, 4)),
    *((256, 32, 8), (32, 256, 1), (128, 32, 4), (32, 128, 2)),
    *((256, 16, 8), (16, 256, 1), (128, 16, 8), (16, 128, 1)),
)
_LARGE_FLOAT64_TILES = ((128, 128, 2), (256, 64, 4), (64, 256, 1))

#: Single loads are served by the L1 cache, which gets what shared memory leaves.
_RING_BYTES_BESIDE_L1 = 148 * 2**10
_MOST_STAGES = 8
#: Estimates for one multiprocessor: the bytes that it gathers and stores in a cycle, and the cycles
#: that start a tile and that launch the sum of the parts.
_GATHERED, _STORED, _TILE_CYCLES, _SUM_CYCLES = 40, 24, 1000, 6000

#: `(length, stride in elements)` for each digit of an index, from the fastest.
Digits: TypeAlias = Sequence[tuple[int, int]]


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


class Products(NamedTuple):
    """So many products, each of `sides[0]` by `sides[1]` sums."""

    number: int
    sides: tuple[int, int]
    terms: int
    #: The side along which results are neighbours in memory, if there is one.
    contiguous: int | None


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


def best_tiling(products: Products, form: Format, card: Card, most_parts: int) -> Tiling:
    """The tiling that should be quickest."""
    return min(tilings(products, form, card, most_parts))


def tilings(products: Products, form: Format, card: Card, most_parts: int) -> list[Tiling]:
    """Every tiling that the GPU can run, with an estimate of its time."""
    tiles = [("WARP", *tile) for tile in _WARP_TILES]
    if card.capability == 90 and form.dtype == dtypes.FLOAT64:
        tiles += [("WARP", *tile) for tile in _LARGE_FLOAT64_TILES]
    elif card.capability == 90:
        tiles += [("WARPGROUP", *tile) for tile in _WARPGROUP_TILES]
    return [
        _estimate(Tiling(0, *tile, swapped, 1), products, form, card, most_parts)
        for tile in tiles
        if 2 * sum(tile[1:3]) * form.depth * form.stored_bytes + TABLE_BYTES <= card.shared_bytes
        for swapped in (False, True)
    ]


def _estimate(
    tiling: Tiling, products: Products, form: Format, card: Card, most_parts: int
) -> Tiling:
    tiles = products.number * math.prod(map(ceil_div, products.sides, tiling.sides))
    area, stages = tiling.rows * tiling.columns, ceil_div(products.terms, form.depth)
    at_peak = tiling.cores == "WARPGROUP" or form.dtype == dtypes.FLOAT64
    multiply = area / form.rate / (1 if at_peak else 0.6)
    gather = (tiling.rows + tiling.columns) * form.stored_bytes / _GATHERED
    stage = form.depth * (max(multiply, gather) + min(multiply, gather) / 4)
    stores_runs = products.contiguous == int(not tiling.swapped)
    store = area * (form.dtype.itemsize if stores_runs else 16) / _STORED
    results = products.number * math.prod(products.sides) * dtypes.accumulator(form.dtype).itemsize

    def with_parts(parts: int) -> Tiling:
        waves = ceil_div(tiles * parts, card.processors)
        cycles = waves * (_TILE_CYCLES + ceil_div(stages, parts) * stage + store)
        if parts > 1:
            cycles += _SUM_CYCLES + parts * results / (_STORED * card.processors)
        return tiling._replace(cycles=cycles, parts=parts)

    # The core adds up its own partial sums one after another, so a part is kept to a few thousand.
    fewest = ceil_div(stages, 2048)
    wanted = {max(waves * card.processors // tiles, fewest) for waves in range(5)}
    return min(with_parts(max(min(parts, most_parts, stages), 1)) for parts in wanted)


class Placed(NamedTuple):
    """All that a launch depends on in an array. Strides and the alignment are in elements."""

    dtype: DType
    shape: Shape
    strides: Shape
    alignment: int


class Index(NamedTuple):
    """The rows or the terms of an array."""

    digits: Digits
    #: If not 0, the digits hold only within runs of this length.
    period: int = 0


class Access(NamedTuple):
    """How the loaders read an operand; see cuda_src/gemm/gather.cuh."""

    along: str
    width: int
    fenced: bool


def run_length(index: Index, offsets: Sequence[int]) -> int:
    """A length that cuts `index` into contiguous, aligned runs, with any of `offsets` added."""
    length = 1
    others: list[int] = []
    for count, stride in index.digits:
        if count > 1 and stride == length and not others:
            length *= count
        elif count > 1:
            others.append(stride)
    return math.gcd(length, index.period, *others, *offsets)


def strides(index: Index) -> list[int]:
    """The offsets that `index` can add."""
    return [stride for count, stride in index.digits if count > 1]


def runs_of_results(first: Index, second: Index, offsets: Sequence[int]) -> tuple[int, int]:
    """The `run_length` along each side of the results."""
    along_first = run_length(first, [*offsets, *strides(second)])
    return along_first, run_length(second, [*offsets, *strides(first)])


def access(rows: Index, terms: Index, offsets: Sequence[int], size: int, fenced: bool) -> Access:
    """Loads of 16 bytes if possible, or else single ones in the direction that reads least."""
    width = 16 // size
    for along, index, other in (("BY_TERM", terms, rows), ("BY_ROW", rows, terms)):
        if run_length(index, [*offsets, *strides(other)]) % width == 0:
            return Access(along, width, fenced)
    by_row = _scatter(tuple(rows.digits), size) < _scatter(tuple(terms.digits), size)
    return Access("BY_ROW" if by_row else "BY_TERM", 1, fenced)


@functools.lru_cache(maxsize=256)
def _scatter(digits: Digits, size: int) -> float:
    """The cache lines and sectors that a warp's load touches, for each of its elements."""
    index = np.arange(min(math.prod(count for count, _ in digits), 32))
    addresses = np.zeros_like(index)
    for count, stride in digits:
        index, digit = np.divmod(index, max(count, 1))
        addresses += digit * stride * size
    return (4 * len(set(addresses // 128)) + len(set(addresses // 32))) / max(len(addresses), 1)


class Feed(NamedTuple):
    """How stages reach shared memory: template arguments, and whether any load is a single one."""

    arguments: tuple[str, ...]
    singly: bool


def gather(reads: Sequence[Access], form: Format) -> Feed:
    """The feed in which the loaders read A and B so."""
    if form == (dtypes.FLOAT32, False):  # TF32 tiles cannot be transposed
        reads = [read._replace(width=1) if read.along == "BY_ROW" else read for read in reads]
    arguments = ("Gather", *(template("Access", *read) for read in reads))
    return Feed(arguments, any(read.width == 1 for read in reads))


class Kernel(NamedTuple):
    """An instance of the core: its template arguments after the view, and its shared memory."""

    arguments: tuple[str, ...]
    shared_bytes: int


def kernel(tiling: Tiling, form: Format, out: DType, feed: Feed, run: int, card: Card) -> Kernel:
    """The instance whose columns of results have runs of `run`."""
    depth = min(form.depth, 32) if feed.singly else form.depth  # single loads take a register each
    stage = (tiling.rows + tiling.columns) * depth * form.stored_bytes
    stages = min((card.shared_bytes - TABLE_BYTES) // stage, _MOST_STAGES)
    if feed.singly:
        stages = min(stages, max(_RING_BYTES_BESIDE_L1 // stage, 3))
    per_warp = tiling.columns * tiling.row_warps // 8
    run = 8 if run % 8 == 0 and out.itemsize == 2 and per_warp >= 32 else 2 - run % 2
    shape = (tiling.cores, tiling.rows, tiling.columns, tiling.row_warps, depth, stages)
    arguments = (
        "Split" if form.split else template("Plain", form.dtype),
        spelling(out),
        template("Shape", *shape),
        *feed.arguments,
        str(run),
    )
    return Kernel(arguments, stages * stage + TABLE_BYTES)
