"""The tensor-core GEMM core: each tile and way of loading, split float32, and the choices."""

import itertools

import numpy as np
import pytest
from helpers import BF16, assert_close, assert_equal, assert_same_bits, on, random, wide
from tilings import only, products

import gpukit as gk
from gpukit._core import dtypes
from gpukit._cuda import gemm_costs, gemm_operands, gemm_shapes
from gpukit._cuda.gemm_operands import Access, Index, dense
from gpukit._cuda.gemm_shapes import Card, Format
from gpukit._cuda.strided_shapes import contraction
from gpukit.verify._bounds import error_bound, error_ratios

HOPPER = Card(90, 132, 227 * 2**10)
OTHERS = [Card(80, 108, 163 * 2**10), Card(86, 84, 99 * 2**10), Card(120, 170, 99 * 2**10)]
FORMATS = {
    "float16": Format(np.dtype("float16"), False),
    "bfloat16": Format(BF16, False),
    "tf32": Format(dtypes.FLOAT32, False),
    "split": Format(dtypes.FLOAT32, True),
    "float64": Format(dtypes.FLOAT64, False),
}


def tiles_of(form):
    return [tiling[1:5] for tiling in gemm_shapes.tiles(form, HOPPER)[::2]]


def multiply(cupy, x, y, **options):
    return gk.asnumpy(gk.matmul(*on(cupy, x, y), strategy="gemm", **options))


#: Each tile, in the formats that have it, taken in turn; and the large ones in all.
TILES = [
    (name, tile)
    for turn, (name, form) in enumerate(FORMATS.items())
    for i, tile in enumerate(tiles_of(form))
    if (i % 5 == turn or tile[1:3] in ((128, 128), (64, 256))) and tile[2] != 192
]
#: Those are gathered. Each tile that the accelerator feeds follows, in its formats in turn.
CASES = [(*each, False) for each in TILES] + [
    (name, tile, True)
    for name, tile in zip(
        itertools.cycle(["float16", "bfloat16", "tf32"]),
        tiles_of(FORMATS["float16"])[-8:] + tiles_of(FORMATS["float16"])[-8:-4],
    )
]


@pytest.mark.device
@pytest.mark.parametrize(("name", "tile", "boxes"), CASES, ids=str)
def test_each_tile_over_its_edges(cupy, rng, name, tile, boxes):
    case, dtype, tf32 = CASES.index((name, tile, boxes)), FORMATS[name].dtype, name == "tf32"
    flags = {"transpose_x": case % 2 == 1, "transpose_y": case % 4 > 1}
    if boxes and tf32:  # which cannot be transposed on its way
        flags = {"transpose_x": False, "transpose_y": True}
    odd = case % 3 == 0 and not boxes  # which leaves no wide load or store
    m, n, k = tile[1] + 8 - odd, tile[2] + 8 - odd, 584 - odd
    x, y = random(rng, (m, k), dtype), random(rng, (k, n), dtype)
    stored = [
        np.ascontiguousarray(a.T if t else a) for a, t in zip((x, y), flags.values(), strict=True)
    ]
    choice = (*tile, case % 7 == 3)
    with only(lambda t: t[1:6] == choice, 1 + case % 5 // 4, boxes) as feeds:
        result = multiply(cupy, *stored, **flags, precision="tf32" if tf32 else "full")
    assert feeds[0].startswith("Boxes" if boxes else "Gather")
    exact, terms = wide(x) @ wide(y), abs(wide(x)) @ abs(wide(y))
    assert error_ratios(result, exact, error_bound(exact, terms, dtype, tf32)).max() <= 1


@pytest.fixture(params=["WARP", "WARPGROUP"])
def cores(request):
    with only(lambda tiling: tiling.cores == request.param and tiling[2:4] == (128, 64)):
        yield


@pytest.mark.device
@pytest.mark.parametrize("terms", [32, 4096])
@pytest.mark.parametrize("data", ["normal", "positive", "wide", "tiny"])
def test_split_float32_is_as_accurate_as_float32(cupy, cores, rng, terms, data):
    x, y = random(rng, (2, 24, terms))
    if data == "positive":
        x, y = abs(x), abs(y)
    elif data == "wide":
        x, y = (a * 2.0 ** rng.integers(-40, 40, a.shape) for a in (x, y))
    elif data == "tiny":  # down among the subnormals, where bfloat16 runs out of bits
        x, y = x * 2.0**-124, y * 2.0**100
    x, y = x.astype(np.float32), y.astype(np.float32)
    plain = np.cumsum(x[:, None] * y, axis=2, dtype=np.float32)[..., -1]
    exact, size = wide(x) @ wide(y).T, abs(wide(x)) @ abs(wide(y)).T
    ours, theirs = (abs(r - exact) / size for r in (multiply(cupy, x, y, transpose_y=True), plain))
    assert ours.mean() <= 2 * theirs.mean()
    assert ours.max() <= 2 * theirs.max()


@pytest.mark.device
def test_split_float32_keeps_what_is_not_finite_or_nearly_so(cupy, cores, rng):
    largest, least = np.finfo(np.float32).max, 2.0**-149
    x, y = rng.integers(1, 4, (2, 16, 96)).astype(np.float32)
    x[0, 5], x[1, 40], x[2, 70], x[3, [5, 90]] = np.inf, -np.inf, np.nan, (np.inf, -np.inf)
    y[0, 5], y[1, 5], y[2, 40], y[3, 5] = 0, -1, np.inf, least
    x[4], x[5], y[:, 0] = 0, 0, 1
    x[4, 0], x[5, 0] = largest, 3 * least
    with np.errstate(all="ignore"):
        expected = (wide(x)[:, None] * wide(y)).sum(axis=2).astype(np.float32)
    assert_equal(multiply(cupy, x, y, transpose_y=True), expected)
    assert (expected[4, 0], expected[5, 0], expected[0, 3]) == (largest, 3 * least, np.inf)


@pytest.mark.device
def test_long_16_bit_sums_do_not_drift_toward_zero(cupy, rng):
    x, y = abs(random(rng, (2, 16384, 8), "float16"))
    results = [cupy.empty((8, 8), "float32") for _ in range(2)]
    for out in results:
        options = {"strategy": "gemm", "workspace_limit": 0, "wrt": "y", "out": out}
        gk.matmul_grad(*on(cupy, y, x, x[:8]), **options)
    assert_close(results[0], wide(x).T @ wide(y))
    assert_same_bits(*results)


@pytest.mark.parametrize("card", OTHERS)
@pytest.mark.parametrize("form", FORMATS.values(), ids=FORMATS)
def test_other_cards_get_the_portable_loop_within_their_memory(card, form):
    size = form.dtype.itemsize
    square = products((4096, 4096), 4096, [Access("BY_TERM", 16 // size, False)] * 2, size)
    for tiling in gemm_shapes.tiles(form, card):
        kernel = gemm_shapes.kernel(tiling, square, form, form.dtype, card)
        assert tiling.cores == "WARP"
        assert kernel.shared_bytes <= card.shared_bytes
        assert not kernel.arguments[2].endswith(" 1, 1>"), "a ring needs two stages"
    assert "compute capability 8.0" in gemm_shapes.obstacle(form.dtype, Card(75, 40, 2**16))


def test_tilings_follow_the_product():
    def best(sides, terms, runs=(1, 8), widened=False, most_parts=1000):
        found = products(sides, terms, [Access("BY_TERM", 8, False)] * 2, 2, runs, (1, 1), widened)
        return gemm_costs.best_tiling(found, FORMATS["float16"], HOPPER, most_parts)

    assert sorted(best((4096, 4096), 4096).sides) == [128, 256]
    # Sums that the core must add up itself take a second set of registers.
    assert best((4096, 4096), 4096, widened=True).sides == (128, 128)
    assert best((4096, 4096), 2**15, most_parts=1).sides == (128, 128)
    assert best((10**6, 64), 576, runs=(8, 1)).swapped
    assert best((10**6, 16), 400).sides[1] <= 64
    assert best((576, 64), 10**6).parts >= 20


def test_results_in_unaligned_lines_are_stored_by_the_warp():
    def run_of(n):
        shapes = (900, 1, 120), (1, n, 120), (900, n, 1)
        found = contraction(*(dense(dtypes.FLOAT32, shape) for shape in shapes)).products
        tiling = gemm_costs.best_tiling(found, FORMATS["split"], HOPPER, 1)
        return gemm_shapes.store_run(tiling, found.runs[not tiling.swapped], 4)

    assert [run_of(n) for n in (9001, 9000)] == [gemm_shapes.WARP_RUN, 2]


def test_wide_loads_need_every_address_aligned():
    def access(rows, terms, *offsets):
        return gemm_operands.access(Index(rows), Index(terms), [8, *offsets], 2, False)[:2]

    assert access([(9, 64)], [(4, 1), (16, 4)]) == ("BY_TERM", 8)
    assert access([(64, 1)], [(9, 64)]) == ("BY_ROW", 8)
    assert access([(64, 1)], [(9, 68)]) == ("BY_ROW", 4)
    assert access([(62, 1)], [(9, 64)]) == ("BY_ROW", 1)
    assert access([(9, 64)], [(64, 1)], 2) == ("BY_TERM", 1)
    assert access([(9, 64)], [(64, -1)]) == ("BY_TERM", 1)
