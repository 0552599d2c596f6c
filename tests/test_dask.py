"""Chunked calls equal the single-array call, however the chunks fall."""

import itertools

import numpy as np
import pytest
from helpers import FLOATING, assert_close, assert_equal, on, random, wide
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import gpukit as gk
from gpukit._core.conv import MODES

da = pytest.importorskip("dask.array")
gkd = pytest.importorskip("gpukit.dask", exc_type=ModuleNotFoundError)

SEEDS = st.integers(0, 2**32)


@pytest.fixture(scope="module", autouse=True)
def _let_dask_join_emulated_chunks(pytestconfig):
    """Dask makes the same registration itself for the real CuPy."""
    if pytestconfig.getoption("--emulate"):
        cupy = __import__("cupy")
        da.dispatch.concatenate_lookup.register(cupy.ndarray, cupy.concatenate)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def chunked(xp, rng, array):
    """`array` cut at random into up to four chunks an axis, some of them empty."""
    cuts = (np.sort(rng.integers(0, n + 1, rng.integers(4))) for n in array.shape)
    chunks = [np.diff([0, *at, n]).tolist() for at, n in zip(cuts, array.shape, strict=True)]
    lazy = da.from_array(array, tuple(map(tuple, chunks)))
    return lazy.map_blocks(xp.asarray, meta=on(xp, lazy._meta))


def perhaps_chunked(xp, rng, array):
    return (chunked(xp, rng, array), on(xp, array), array)[rng.integers(3)]


def computed(xp, lazy):
    """The values on the host, once each chunk is seen to be what the array says it is."""
    assert type(lazy._meta) is xp.ndarray
    result, blocks = np.empty(lazy.shape, lazy.dtype), lazy.to_delayed().ravel()
    edges = (itertools.accumulate(lengths, initial=0) for lengths in lazy.chunks)
    boxes = itertools.product(*(itertools.starmap(slice, itertools.pairwise(e)) for e in edges))
    for box, block in zip(boxes, da.compute(*blocks, scheduler="sync"), strict=True):
        assert type(block) is xp.ndarray
        assert (block.shape, block.dtype) == (result[box].shape, lazy.dtype)
        result[box] = gk.asnumpy(block)
    return result


def assert_matches(xp, lazy, f, arrays, **options):
    """Compare with `f`, which is linear in each of `arrays`, in double precision."""
    assert lazy.dtype == f(*arrays, **options).dtype
    terms = f(*(abs(wide(array)) for array in arrays), **options)
    assert_close(computed(xp, lazy), f(*map(wide, arrays), **options), terms)


@settings(max_examples=120)
@given(
    seed=SEEDS,
    dtype=st.sampled_from(FLOATING),
    sizes=st.tuples(*[st.integers(1, 3)] * 3),
    image=pairs(1, 12),
    taps=pairs(1, 5),
    ndim=st.sampled_from([2, 3, 4]),
    biased=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "stride": pairs(1, 4),
            "dilation": pairs(1, 4),
            "padding": st.sampled_from(["valid", "same", "full"])
            | st.tuples(pairs(0, 15), pairs(0, 15)),
            "groups": st.integers(1, 4),
            "mode": st.sampled_from(MODES),
            "flip": st.booleans(),
            "layout": st.sampled_from(["NCHW", "NHWC"]),
        }
    ),
)
def test_conv2d(xp, seed, dtype, sizes, image, taps, ndim, biased, options):
    rng, (images, channels, kernels) = np.random.default_rng(seed), sizes
    groups = options["groups"] = options["groups"] if ndim > 2 else 1
    x = random(rng, (images, groups * channels, *image)[-ndim:], dtype)
    w = random(rng, (groups * kernels, channels, *taps) if ndim > 2 else taps, dtype)
    if options["layout"] == "NHWC" and ndim > 2:
        x, w = np.moveaxis(x, -3, -1), np.moveaxis(w, -3, -1)
    rest = [w, random(rng, len(w) if ndim > 2 else 1, dtype)][: 1 + biased]
    try:
        gk.conv2d(x, *rest, **options)
    except ValueError:
        assume(False)
    lazy = gkd.conv2d(chunked(xp, rng, x), *(perhaps_chunked(xp, rng, a) for a in rest), **options)
    assert_matches(xp, lazy, gk.conv2d, [x, *rest], **options)


@settings(max_examples=120)
@given(
    seed=SEEDS,
    dtype=st.sampled_from(FLOATING),
    planes=st.sampled_from([(), (3,), (2, 2)]),
    image=pairs(1, 14),
    grid=pairs(1, 5),
    taps=pairs(1, 9),
    placed=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "form": st.sampled_from(["scatter", "gather"]),
            "blend": st.sampled_from(["linear", "nearest"]),
            "mode": st.sampled_from(MODES),
        }
    ),
)
def test_varying_convolve(xp, seed, dtype, planes, image, grid, taps, placed, options):
    rng = np.random.default_rng(seed)
    x, filters = random(rng, (*planes, *image), dtype), random(rng, (*grid, *taps), dtype)
    if placed:  # in tenths of a pixel, on and off the image, so that some ties are near ties
        options["nodes"] = [
            np.sort(rng.choice(np.arange(-30, 10 * size + 30), count, replace=False)) / 10
            for size, count in zip(image, grid, strict=True)
        ]
    lazy = gkd.varying_convolve(chunked(xp, rng, x), perhaps_chunked(xp, rng, filters), **options)
    assert_matches(xp, lazy, gk.varying_convolve, [x, filters], **options)


@settings(max_examples=60)
@given(
    seed=SEEDS,
    dtype=st.sampled_from(FLOATING),
    counts=pairs(0, 30),
    dims=st.integers(1, 3),
    columns=st.sampled_from([(), (3,), (2, 2)]),
    by_axis=st.booleans(),
)
def test_rbf_sum(xp, seed, dtype, counts, dims, columns, by_axis):
    rng = np.random.default_rng(seed)
    x, y = (random(rng, (count, dims), dtype).real for count in counts)
    weights = random(rng, (len(y), *columns), dtype)
    epsilon = rng.uniform(0.5, 2, dims).astype(x.dtype) if by_axis else 0.5
    rest = [perhaps_chunked(xp, rng, array) for array in (y, weights)]
    scale = perhaps_chunked(xp, rng, epsilon) if by_axis else epsilon
    lazy = gkd.rbf_sum(chunked(xp, rng, x), *rest, "inverse_multiquadric", scale)

    def plain(weights):
        return gk.rbf_sum(x, y, weights, "inverse_multiquadric", epsilon)

    assert_matches(xp, lazy, plain, [weights])


@pytest.mark.parametrize("neighbors", [None, 12])
@pytest.mark.parametrize(("columns", "dtype"), [((), "float32"), ((2, 3), "complex128")])
def test_evaluate(xp, rng, neighbors, columns, dtype):
    y, x = rng.random((40, 2)), rng.random((50, 2), np.float32)
    fit = gk.RBFInterpolator(y, random(rng, (40, *columns), dtype), neighbors)
    result = computed(xp, gkd.evaluate(fit, chunked(xp, rng, x)))
    np.testing.assert_allclose(result, fit(x), rtol=0, atol=1e-10, strict=True)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("form", ["scatter", "gather"])
def test_chunks_of_one_pixel_under_a_filter_larger_than_the_image(rng, form, mode):
    x, filters = random(rng, (4, 5)), random(rng, (2, 3, 11, 12))
    options = {"nodes": ([-1.5, 2], [0.3, 1, 7]), "form": form, "mode": mode}
    lazy = gkd.varying_convolve(da.from_array(x, 1), filters, **options)
    assert_matches(np, lazy, gk.varying_convolve, [x, filters], **options)


def test_nearest_nodes_break_ties_as_in_the_whole_image():
    x, filters = np.ones((1, 300)), np.arange(150.0).reshape(1, -1, 1, 1)
    options = {"nodes": ([0], np.arange(150) * 2 + np.resize([0.1, -0.1], 150)), "blend": "nearest"}
    lazy = gkd.varying_convolve(da.from_array(x, 7), filters, **options)
    assert_equal(lazy.compute(), gk.varying_convolve(x, filters, **options))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "options",
    [
        {"padding": ((700, 2), (0, 600))},
        {"padding": "same", "dilation": 2**30},
        {"padding": 2**31, "stride": 2**30 + 1},
    ],
    ids=["padding", "dilation", "stride"],
)
def test_far_reaching_windows_stay_small(rng, mode, options):
    x, w = random(rng, (7, 9)), random(rng, (3, 3))
    lazy = gkd.conv2d(da.from_array(x, 4), w, mode=mode, **options)
    assert max(lazy.chunksize) <= 256
    assert_matches(np, lazy, gk.conv2d, [x, w], mode=mode, **options)


def test_fft(rng):
    x, filters = random(rng, (30, 40)), random(rng, (2, 3, 9, 8))
    for name, w, options in [
        ("conv2d", filters[0, 0], {"padding": "same"}),
        ("varying_convolve", filters, {}),
        ("varying_convolve", filters, {"form": "gather"}),
    ]:
        lazy = getattr(gkd, name)(da.from_array(x, 13), w, mode="wrap", strategy="fft", **options)
        expected = getattr(gk, name)(x, w, mode="wrap", **options)
        np.testing.assert_allclose(lazy.compute(), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("x", "w"),
    [
        ((0, 2, 4, 4), (2, 1, 3, 3)),
        ((2, 0, 4, 4), (2, 0, 3, 3)),
        ((2, 2, 0, 4), (2, 1, 3, 3)),
        ((2, 2, 4, 4), (0, 1, 3, 3)),
        ((0, 0, 0, 0), (2, 0, 3, 3)),
    ],
)
@pytest.mark.parametrize("padding", ["same", 2])
def test_empty_arrays(xp, rng, x, w, padding):
    x, w, bias, filters = (random(rng, shape) for shape in (x, w, w[0], (2, 2, 3, 3)))
    lazy = gkd.conv2d(chunked(xp, rng, x), w, bias, groups=2, padding=padding)
    assert_matches(xp, lazy, gk.conv2d, [x, w, bias], groups=2, padding=padding)
    lazy = gkd.varying_convolve(chunked(xp, rng, x), filters, mode="wrap" if x.size else "constant")
    assert computed(xp, lazy).shape == x.shape


@pytest.mark.parametrize("dtype", ["uint8", "bool", ">f4", ">i2"])
def test_narrow_and_big_endian_chunks(dtype):
    x = np.full((2, 5, 5), 200).astype(dtype)
    lazy = gkd.conv2d(da.from_array(x, (1, 2, 3)), np.ones((1, 2, 3, 3), dtype), padding=1)
    assert_matches(np, lazy, gk.conv2d, [x, np.ones((1, 2, 3, 3), dtype)], padding=1)


def test_a_nan_on_a_border_reaches_only_its_own_outputs():
    x = np.ones((8, 8))
    x[4, 4] = np.nan
    for lazy in (
        gkd.conv2d(da.from_array(x, 4), np.ones((3, 3)), padding="same"),
        gkd.varying_convolve(da.from_array(x, 4), np.ones((2, 2, 3, 3))),
    ):
        assert np.isnan(lazy.compute()).sum() == 9


def test_sixteen_bit_partial_sums_round_once(xp):
    # The first chunk's sum overflows float16, and the ones after it would each round away.
    values = np.array([60000, 60000, -60000, -60000, 2048, 0, *[1, 0] * 20], np.float16)
    weights = da.from_array(values, 2).map_blocks(xp.asarray, meta=on(xp, values[:0]))
    points = np.zeros((len(values), 1), np.float16)
    for lazy in (
        gkd.rbf_sum(points[:1], points, weights, "gaussian"),
        gkd.conv2d(weights[:, None, None], np.ones((1, len(values), 1, 1), np.float16)),
    ):
        assert lazy.dtype == np.float16
        assert computed(xp, lazy).item() == 2068


def test_a_device_operand_beside_host_chunks_decides(xp, rng):
    x, w = random(rng, (9, 9)), random(rng, (3, 3))
    assert_matches(xp, gkd.conv2d(da.from_array(x, 4), on(xp, w)), gk.conv2d, [x, w])
