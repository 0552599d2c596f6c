import functools
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from helpers import BF16, assert_close, assert_equal, assert_same_bits, on, random, wide

import gpukit as gk
from gpukit._core.conv import MODES


@pytest.fixture(params=["im2col", "direct", "implicit_gemm"])
def each(request):
    """The convolutions and their gradients, with one of the exact strategies."""
    names = ("conv2d", "conv2d_grad", "local_share_conv2d", "local_share_conv2d_grad")
    return SimpleNamespace(
        **{n: functools.partial(getattr(gk, n), strategy=request.param) for n in names}
    )


takes_complex = pytest.mark.parametrize("each", ["im2col", "direct"], indirect=True)
#: The emulator would take minutes over so many tiles of the GEMM core.
many_products = pytest.mark.parametrize(
    "each",
    ["im2col", "direct", pytest.param("implicit_gemm", marks=pytest.mark.gpu)],
    indirect=True,
)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("image", [(9, 12), (1, 1), (2, 3)])
def test_modes_are_those_of_ndimage_at_any_depth(xp, each, rng, mode, image):
    x, w = random(rng, image), random(rng, (7, 5))
    result = each.conv2d(*on(xp, x, w), padding="same", mode=mode)
    terms = scipy.ndimage.correlate(abs(x), abs(w), mode=mode)
    assert_close(result, scipy.ndimage.correlate(x, w, mode=mode), terms)


@takes_complex
@pytest.mark.parametrize("padding", ["valid", "full"])
def test_flip_gives_true_convolution(xp, each, rng, padding):
    x, w = random(rng, (8, 7), "complex128"), random(rng, (3, 4), "complex128")
    terms = scipy.signal.convolve2d(abs(x), abs(w), padding)
    result = each.conv2d(*on(xp, x, w), padding=padding, flip=True)
    assert_close(result, scipy.signal.convolve2d(x, w, padding), terms)


def test_same_puts_an_odd_pixel_after(xp, each):
    ones = xp.ones((4, 4))
    assert_equal(each.conv2d(ones, ones, padding="same")[0], [9, 12, 9, 6])
    dx, dw = each.conv2d_grad(ones, ones, ones, padding="same")
    assert_equal(dx[0], [4, 6, 8, 6])
    assert_equal(dw[0], [9, 12, 9, 6])
    assert each.conv2d(xp.ones((7, 8)), ones, padding="same", stride=3).shape == (3, 3)


@pytest.mark.parametrize("mode", MODES)
def test_a_filter_larger_than_the_image(xp, each, mode):
    x, w = xp.full((1, 1), 2.0), xp.ones((4, 4))
    copies = 1 if mode == "constant" else 16
    assert_equal(each.conv2d(x, w, padding="same", mode=mode), [[2 * copies]])
    assert_equal(each.conv2d_grad(x, x, w, padding="same", mode=mode, wrt="x"), [[2 * copies]])


def test_a_long_stride_over_deep_padding_is_quick(xp):
    options = {"padding": 5 * 2**34, "stride": 5 * 2**34, "mode": "wrap"}
    dx = gk.conv2d_grad(xp.ones((3, 3)), xp.ones((5, 5)), xp.ones((1, 1)), **options, wrt="x")
    assert_equal(dx, np.pad([[9]], (0, 4)))


def test_one_nan_reaches_nine_outputs(xp, each):
    x = np.ones((2, 1, 8, 8), np.float32)
    x[0, 0, 4, 4] = np.nan
    x, w = on(xp, x, np.zeros((1, 1, 3, 3), np.float32))  # a zero weight is still a term
    for result in (
        each.conv2d(x, w, padding="same"),
        each.conv2d_grad(x, x, w, padding="same", wrt="x"),
    ):
        assert np.isnan(wide(result)).sum((1, 2, 3)).tolist() == [9, 0]


def test_a_nan_stays_in_its_tile_when_tiles_are_uneven(xp, each):
    x, w = np.ones((1, 1, 5, 5)), np.ones((2, 2, 1, 1, 1, 1))
    x[0, 0, 4, 4], w[1, 0] = np.nan, np.inf
    dx, dw = each.local_share_conv2d_grad(*on(xp, np.ones_like(x), x, w))
    assert_equal(dw.ravel(), [9, 6, 6, np.nan])
    assert (wide(dx) == np.inf).sum() + (wide(dx) == 1).sum() == 25
    assert (wide(dx) == np.inf).sum() == 6


def test_small_cases_that_break_other_libraries(xp, each):
    box = xp.ones((3, 3), "uint8")
    result = each.conv2d(xp.full((3, 3), 200, "uint8"), box)
    assert result.dtype == np.float64
    assert_equal(result, [[1800]])
    assert_close(each.conv2d(xp.ones((3, 3)), xp.full((3, 3), 1e-17)), [[9e-17]])
    dx = each.conv2d_grad(
        xp.ones((1, 1, 2, 2)), xp.ones((1, 1, 6, 6)), xp.ones((1, 1, 3, 3)), stride=2, wrt="x"
    )
    assert_equal(dx[0, 0], np.outer([1, 1, 2, 1, 1, 0], [1, 1, 2, 1, 1, 0]))


@takes_complex
def test_the_other_operand_is_conjugated(xp, each):
    one, i = xp.ones((1, 1), "complex64"), xp.full((1, 1), 1j, "complex64")
    assert_equal(each.conv2d_grad(one, one, i, wrt="x"), [[-1j]])


def test_float32_is_not_rounded_to_tf32(xp, each):
    x = xp.full((2, 64, 16, 16), 1 + 2**-12, "float32")
    w = xp.eye(64, dtype="float32").reshape(64, 64, 1, 1)
    assert_equal(each.conv2d(x, w), 1 + 2**-12)
    assert_equal(each.conv2d_grad(x, x, w, wrt="x"), 1 + 2**-12)
    assert abs(wide(each.conv2d(x, w, precision="tf32")) - 1).max() <= 2**-10


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_partial_sums_of_16_bit_data_stay_in_float32(xp, dtype):
    """Added one small chunk at a time in 16 bits, these sums would stall."""
    x, w = on(xp, np.ones((1, 1, 64, 64), dtype), np.ones((1, 1, 1, 1), dtype))
    dw, db = gk.conv2d_grad(x, x, w, workspace_limit=200, wrt=("w", "bias"))
    assert_equal(dw.ravel(), [4096])
    assert_equal(db, [4096])
    pixel = x[..., :1, :1]
    padding = ((0, 63), (0, 63))
    dx = gk.conv2d_grad(x, pixel, w, padding=padding, mode="nearest", workspace_limit=200, wrt="x")
    assert_equal(dx.ravel(), [4096])


def test_float32_outs_for_16_bit_gradients(xp, each):
    x, w = on(xp, np.full((1, 1, 30, 30), 300, np.float16), np.full((1, 1, 1, 1), 300, np.float16))
    for limit in (None, 4000):
        out = tuple(xp.empty(shape, "float32") for shape in (x.shape, w.shape, (1,)))
        each.conv2d_grad(x, x, w, wrt=("x", "w", "bias"), out=out, workspace_limit=limit)
        for result, expected in zip(out, (90000, 900 * 90000, 900 * 300), strict=True):
            assert_close(result, np.full(result.shape, expected))


@pytest.mark.parametrize(
    ("image", "taps", "options"),
    [
        ((150, 290), (35, 33), {}),
        ((70, 75), (127, 127), {"mode": "wrap"}),
        ((99, 140), (9, 37), {"stride": (1, 2), "dilation": (3, 1)}),
    ],
)
def test_large_filters_over_many_blocks(xp, rng, image, taps, options):
    spec = {"x": [1, 1, *image], "w": [1, 1, *taps], "padding": "same", **options}
    report = gk.verify.check(
        gk.verify.Problem("conv2d", "large", spec),
        seeds=0,
        device="cpu" if xp is np else "cuda",
        strategy="direct",
    )
    assert report.ok, report


def test_a_nan_tap_or_pixel_reaches_only_its_own_sums(xp, each):
    x, w = np.ones((1, 1, 40, 40)), np.ones((2, 2, 1, 3, 3, 1))
    x[0, 0, 39, 39], w[0, 0, 0, 0, 0] = np.nan, np.nan
    dx, dw = each.local_share_conv2d_grad(*on(xp, np.ones((1, 1, 38, 38)), x, w))
    assert np.argwhere(np.isnan(wide(dw))).tolist() == [[1, 1, 0, 2, 2, 0]]
    assert (np.isnan(wide(dx))[0, 0] == np.pad(np.ones((19, 19), bool), (0, 21))).all()


def test_tiles_cut_the_output_and_one_tile_is_conv2d(xp, each, rng):
    gains = xp.arange(6.0).reshape(3, 2, 1, 1, 1, 1)
    expected = 2 * (np.arange(7) * 3 // 7)[:, None] + np.arange(5) * 2 // 5
    assert_equal(each.local_share_conv2d(xp.ones((1, 7, 5)), gains)[0], expected)
    x, w = on(xp, rng.integers(-9, 9, (3, 6, 6)), rng.integers(-9, 9, (4, 3, 2, 3)))
    assert_equal(each.local_share_conv2d(x, w.transpose(1, 2, 3, 0)[None, None]), each.conv2d(x, w))


@many_products
@pytest.mark.parametrize("shape", [(65536, 1, 3, 3), (1, 65536, 1, 1)])
def test_more_images_or_groups_than_a_grid_axis_holds(xp, each, shape):
    x = (xp.arange(np.prod(shape)) % 11).astype("float32").reshape(shape)
    w = xp.full((shape[1], 1, 1, 1), 2, "float32")
    assert_equal(each.conv2d(x, w, groups=shape[1]), 2 * x)
    dx, dw = each.conv2d_grad(xp.ones(shape, "float32"), x, w, groups=shape[1])
    assert_equal(dx, 2)
    assert_equal(dw.ravel(), x.sum((0, 2, 3)))


@many_products
def test_256_by_256_tiles(xp, each, rng):
    x, w = on(xp, *rng.integers(-9, 9, (2, 1, 256, 256)).astype("float32"))
    assert_equal(each.local_share_conv2d(x, w.reshape(256, 256, 1, 1, 1, 1)), x * w)


@pytest.mark.parametrize(
    ("x", "w", "y"),
    [
        ((0, 2, 4, 4), (3, 2, 3, 3), (0, 3, 4, 4)),
        ((1, 0, 4, 4), (3, 0, 3, 3), (1, 3, 4, 4)),
        ((1, 2, 4, 4), (0, 2, 3, 3), (1, 0, 4, 4)),
        ((1, 2, 0, 4), (3, 2, 3, 3), (1, 3, 0, 4)),
        ((1, 2, 0, 4), (3, 2, 1, 3), (1, 3, 2, 4)),
    ],
)
def test_empty_operands(xp, each, x, w, y):
    operands = xp.ones(x), xp.ones(w), xp.full(w[0], 5.0)
    assert_equal(each.conv2d(*operands, padding=1), np.full(y, 5))
    dx, dw, db = each.conv2d_grad(xp.ones(y), *operands, padding=1, wrt=("x", "w", "bias"))
    assert_equal(dx, np.zeros(x))
    assert_equal(dw, np.zeros(w))
    assert_equal(db, np.full(w[0], y[0] * y[2] * y[3]))


def test_spellings_of_options_agree(xp, rng):
    x, w = on(xp, random(rng, (9, 9)), random(rng, (3, 3)))
    expected = gk.conv2d(x, w, stride=2, padding=1)
    for two, one in [
        ([2, 2], [[1, 1], [1, 1]]),
        (np.int8(2), (1, (1, 1))),
        (np.array([2, 2]), np.array(1)),
    ]:
        assert_same_bits(gk.conv2d(x, w, stride=two, padding=one), expected)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"stride": 0}, ValueError, "stride must be at least 1, got 0"),
        ({"stride": 1.5}, TypeError, "stride must be a whole number"),
        ({"stride": {}}, TypeError, "stride must be a whole number, got {}"),
        ({"dilation": (1, 2, 3)}, ValueError, "dilation must be one whole number or two"),
        ({"dilation": 3}, ValueError, "w spans 7 rows, but x has only 5"),
        ({"padding": -1}, ValueError, "padding must be at least 0"),
        ({"padding": "half"}, ValueError, "padding must be one of 'valid'"),
        ({"padding": 2**50}, ValueError, "limited to"),
        ({"padding": 2**24}, MemoryError, "TiB.*smaller batches"),
        ({"padding": 2**30}, MemoryError, "no machine has that much"),
        ({"groups": 2}, ValueError, "groups must divide the 3 filters"),
        ({"groups": 3}, ValueError, "has 2 channels.*takes 6"),
        ({"mode": "edge"}, ValueError, "mode must be one of"),
        ({"flip": "yes"}, TypeError, "flip must be True or False"),
        ({"layout": "NHWC"}, ValueError, "has 5 channels in layout 'NHWC'"),
        ({"precision": "half"}, ValueError, "precision must be one of"),
        ({"strategy": "winograd"}, ValueError, "strategy must be one of 'auto', 'im2col'"),
        ({"workspace_limit": -1}, ValueError, "workspace_limit must be at least 0"),
        ({"bias": [1.0]}, ValueError, r"bias must have shape \(3,\)"),
    ],
)
def test_refusals(xp, options, error, message):
    with pytest.raises(error, match=message):
        gk.conv2d(xp.ones((1, 2, 5, 5)), xp.ones((3, 2, 3, 3)), **options)


def test_refusals_of_shapes(xp):
    with pytest.raises(ValueError, match="w must have shape"):
        gk.conv2d(xp.ones((1, 5, 5)), xp.ones((3, 3)))
    with pytest.raises(ValueError, match="x must have shape"):
        gk.conv2d(xp.ones((5, 5)), xp.ones((1, 1, 3, 3)))
    with pytest.raises(ValueError, match="w must have shape"):
        gk.local_share_conv2d(xp.ones((1, 5, 5)), xp.ones((1, 1, 3, 3)))
    with pytest.raises(ValueError, match="6 rows of tiles, but the output has only 5"):
        gk.local_share_conv2d(xp.ones((1, 5, 5)), xp.ones((6, 1, 1, 1, 1, 1)))
    with pytest.raises(ValueError, match=r"dout must have shape \(3, 3\)"):
        gk.conv2d_grad(xp.ones((5, 5)), xp.ones((5, 5)), xp.ones((3, 3)))


@pytest.mark.device
def test_strategies_say_why_not_and_how_much(cupy):
    x, w = cupy.ones((4, 3, 32, 32), "float32"), cupy.ones((8, 3, 3, 3), "float32")

    def im2col(**options):
        return {s.name: s for s in gk.strategies(gk.conv2d, x, w, **options)}["im2col"]

    assert im2col() == gk.Strategy("im2col", True, "", 4 * 30 * 30 * (27 + 8) * 4)
    assert 5000 < im2col(workspace_limit=10000).workspace_bytes <= 10000
    starved = im2col(workspace_limit=10)
    assert not starved.available
    assert f"at least {starved.workspace_bytes} bytes" in starved.reason
    assert im2col(workspace_limit=starved.workspace_bytes).available
    with pytest.raises(ValueError, match="im2col: it needs a workspace_limit"):
        gk.conv2d(x, w, strategy="im2col", workspace_limit=10)
    huge = cupy.broadcast_to(cupy.ones((), "float32"), (64, 3, 4096, 4096))
    assert max(s.workspace_bytes for s in gk.strategies(gk.conv2d, huge, w)) <= 256 * 2**20
    with pytest.raises(TypeError, match="with strategies"):
        gk.strategies(gk.inverse_multiquadric, x)


def test_the_numpy_path_checks_names_and_has_bounded_memory():
    x, w = np.ones((512, 512), np.float32), np.ones((21, 21), np.float32)
    gk.conv2d_grad(x[:1, :1], x[:21, :21], w, strategy="direct")  # imports what it needs
    tracemalloc.start()
    gk.conv2d_grad(gk.conv2d(x, w), x, w)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 24 * 2**20  # all the windows at once would be 400 MB
