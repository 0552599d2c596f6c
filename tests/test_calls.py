"""The rules that every function keeps."""

import threading
from fractions import Fraction

import numpy as np
import pytest
from helpers import BF16, FLOATING, assert_equal, assert_same_bits, on

import gpukit as gk

#: Each takes two 6 x 6 arrays and gives one.
CALLS = {
    "inverse_multiquadric": gk.inverse_multiquadric,
    "inverse_multiquadric_grad": gk.inverse_multiquadric_grad,
    "rbf_grad": lambda a, b, **k: gk.rbf_grad(a, b, "cubic", **k),
    "rbf_matrix": lambda a, b, **k: gk.rbf_matrix(a, b, "cubic", **k),
    "rbf_sum": lambda a, b, **k: gk.rbf_sum(a, b, b, "linear", **k),
    "rbf_sum_dy": lambda a, b, **k: gk.rbf_sum_grad(a, a, b, b, "cubic", wrt="y", **k),
    "matmul": gk.matmul,
    "matmul_grad": lambda a, b, **k: gk.matmul_grad(a, b, b, wrt="y", **k),
    "varying": lambda a, b, **k: gk.varying_convolve(
        a, b.reshape(2, 2, 3, 3), blend="nearest", **k
    ),
    "flatten": gk.matmul_with_flatten,
    "conv2d": lambda a, b, **k: gk.conv2d(a, b, padding="same", **k),
    "conv2d_dx": lambda a, b, **k: gk.conv2d_grad(a, b, b, padding="same", wrt="x", **k),
    "conv2d_dw": lambda a, b, **k: gk.conv2d_grad(a, b, b, padding="same", wrt="w", **k),
}


@pytest.fixture(params=CALLS)
def call(request):
    return CALLS[request.param]


@pytest.fixture
def pair(rng):
    """Small whole numbers, so that sums are exact in any order."""
    return rng.integers(-4, 5, (2, 6, 6)).astype(np.float32)


def misaligned(xp, array):
    raw = np.concatenate([np.zeros(1, np.uint8), array.view(np.uint8).ravel()])
    return on(xp, raw)[1:].view(array.dtype).reshape(array.shape)


VIEWS = {
    "reversed": lambda xp, a: on(xp, a[::-1, ::-1])[::-1, ::-1],
    "transposed": lambda xp, a: on(xp, a.T.copy()).T,
    "sliced": lambda xp, a: on(xp, np.pad(a, ((1, 0), (0, 1))))[1:, :6],
    "offset": lambda xp, a: on(xp, np.pad(a.ravel(), (1, 0)))[1:].reshape(6, 6),
    "odd address": misaligned,
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_give_the_result_of_copies(xp, call, pair, view):
    expected = call(*on(xp, *pair))
    a, b, out = (VIEWS[view](xp, array) for array in (*pair, np.zeros((6, 6), np.float32)))
    assert call(a, b, out=out) is out
    assert_equal(out, expected)
    assert_equal(a, pair[0])
    assert_equal(b, pair[1])


def test_broadcast_views(xp, call, pair):
    value, row = on(xp, pair[0, 0, 0], pair[1, 0].astype(np.int8))
    a, b = xp.broadcast_to(value, (6, 6)), xp.broadcast_to(row, (6, 6))
    assert_equal(call(a, b), call(a.copy(), b.copy()))


def test_out_may_overlap_an_input(xp, call, pair):
    expected = call(*on(xp, *pair))
    for start in (0, 7, 36):
        room = on(xp, pair.ravel())
        out = room[start : start + 36].reshape(6, 6)
        assert_equal(call(*room.reshape(2, 6, 6), out=out), expected)


@pytest.mark.parametrize("dtype", [">f8", ">f4", ">i2"])
def test_big_endian_data(xp, call, pair, dtype):
    native = pair.astype(np.dtype(dtype).newbyteorder("="))
    assert_same_bits(call(pair[0].astype(dtype), on(xp, native[1])), call(*on(xp, *native)))
    assert_equal(gk.asarray(pair.astype(dtype)), pair)


def test_a_big_endian_out(call, pair):
    assert_equal(call(*pair, out=np.empty((6, 6), ">f4")), call(*pair))


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("bool", "int8", "float64"),
        ("uint8", "float16", "float16"),
        ("int16", "float16", "float32"),
        ("int32", "float32", "float64"),
        (BF16, "int8", BF16),
        (BF16, "float16", "float32"),
        (BF16, "float64", "float64"),
        (BF16, "complex64", "complex64"),
        ("float64", "complex64", "complex128"),
    ],
)
def test_promotion(xp, a, b, expected):
    x, y = on(xp, np.ones((2, 3), a), np.ones((3, 2), b))
    result = gk.matmul(x, y)
    assert result.dtype == expected
    assert_equal(result, np.full((2, 2), 3))
    for operand, gradient in zip((x, y), gk.matmul_grad(result, x, y), strict=True):
        assert gradient.dtype == (operand.dtype if operand.dtype.name in FLOATING else expected)
        assert_equal(gradient, 6)


def test_dout_promotes_and_a_real_operand_gets_the_real_part(xp):
    x, y = xp.ones((1, 1), "float16"), xp.full((1, 1), 2, "int8")
    dx, dy = gk.matmul_grad(xp.full((1, 1), 3 + 4j, "complex64"), x, y)
    assert (dx.dtype, dy.dtype) == (np.float16, np.float32)
    assert_equal(dx, [[6]])
    assert_equal(dy, [[3]])


def test_an_operands_own_gradient_reads_only_its_shape(xp):
    ones, nans = xp.ones((3, 3)), np.broadcast_to(np.nan, (3, 3))
    assert_equal(gk.matmul_grad(ones, nans, ones, wrt="x"), 3)
    assert_equal(gk.conv2d_grad(ones[:1, :1], ones, nans, wrt="w"), 1)
    assert_equal(gk.conv2d_grad(ones[:1, :1], nans, nans, wrt="bias"), [1])


def test_work_follows_the_data(xp, call, pair):
    result = call(pair[0].astype(float).tolist(), on(xp, pair[1].astype(float)))
    assert type(result) is xp.ndarray
    assert result.flags.c_contiguous
    assert_same_bits(result, call(*on(xp, *pair.astype(float))))


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (np.full((6, 6), "a"), TypeError, "holds strings"),
        (np.full((6, 6), None), TypeError, "holds Python objects"),
        (np.ones((6, 6), "m8[s]"), TypeError, "unsupported type"),
        (np.ma.masked_equal(np.eye(6), 0), ValueError, "has masked entries"),
        (list(np.ma.masked_equal(np.eye(6), 0)), ValueError, "has masked entries"),
        ([[1.0], [1.0, 2.0]], ValueError, "cannot be converted"),
    ],
)
def test_bad_operands_are_refused_by_name(xp, call, bad, error, message):
    with pytest.raises(error, match=f"^(x|dout) .*{message}"):
        call(bad, xp.ones((6, 6)))


def test_a_masked_array_with_nothing_masked_is_an_array(call, pair):
    assert_same_bits(call(np.ma.array(pair[0]), pair[1]), call(*pair))


def test_bad_outs_are_refused(xp, call, pair):
    a, b = on(xp, *pair)
    for out, error, message in [
        (xp.zeros((6, 5), "float32"), ValueError, r"out must have shape \(6, 6\), got \(6, 5\)"),
        (xp.zeros((6, 6)), TypeError, "out must have dtype float32, got float64"),
        (xp.broadcast_to(xp.zeros(6, "float32"), (6, 6)), ValueError, "read-only"),
        (pair[0].tolist(), TypeError, "must be a NumPy, CuPy or PyTorch array"),
    ]:
        with pytest.raises(error, match=message):
            call(a, b, out=out)


def test_wrt_and_its_outs(xp):
    x, good = xp.ones((2, 2)), xp.zeros((2, 2))
    assert isinstance(gk.matmul_grad(x, x, x, wrt=("y",)), tuple)
    for options, error, message in [
        ({"wrt": "z"}, ValueError, "wrt must be one of 'x', 'y'"),
        ({"wrt": ()}, ValueError, "at least one"),
        ({"wrt": ("x", "x")}, ValueError, "each once"),
        ({"out": good}, TypeError, "tuple of 2 arrays"),
        ({"out": (good, good.T)}, ValueError, "share memory"),
        ({"out": (good, xp.zeros(2))}, ValueError, r"out\[1\] must have shape"),
    ]:
        with pytest.raises(error, match=message):
            gk.matmul_grad(x, x, x, **options)
    assert_equal(good, 0)


@pytest.mark.device
def test_an_out_is_never_copied_between_devices(cupy, call, pair):
    with pytest.raises(ValueError, match="out is on the host"):
        call(*on(cupy, *pair), out=pair[0].copy())
    with pytest.raises(ValueError, match="out is on GPU 0"):
        call(*pair, out=on(cupy, pair[0]))


@pytest.mark.device
def test_two_gpus(cupy, call, pair):
    if not hasattr(cupy, "emulated") and cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("one GPU")
    with cupy.cuda.Device(1):
        a, b = on(cupy, *pair)
    result = call(a, b)
    assert result.data.device_id == 1
    assert_same_bits(result, call(*on(cupy, *pair)))
    with pytest.raises(ValueError, match=r"on GPU 1 but \w+ is on GPU 0"):
        call(a, on(cupy, pair[1]))


def test_threads_share_plans_safely(xp, call, pair):
    a, b = on(xp, *pair)
    results = []
    threads = [threading.Thread(target=lambda: results.append(call(a, b))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == 4
    for result in results:
        assert_same_bits(result, call(a, b))


def test_asarray_and_asnumpy(xp):
    host = np.arange(3)
    array = gk.asarray(host, "cpu" if xp is np else "cuda")
    assert type(array) is xp.ndarray
    assert array.dtype == host.dtype
    assert gk.asarray(array, "cpu" if xp is np else "auto") is array
    assert gk.asnumpy(host) is host
    assert_equal(gk.asarray(array[::-1], "cpu"), [2, 1, 0])
    with pytest.raises(ValueError, match="device must be one of"):
        gk.asarray(host, "gpu")


def test_odd_options_are_judged_by_name_and_value():
    with pytest.raises(TypeError, match="skip_nonfinite must be True or False"):
        gk.LARS([np.ones(2)], 0.1, skip_nonfinite=np.ones(2))
    with pytest.raises(TypeError, match="problem must be"):
        gk.verify.check([1])
    assert gk.conv2d(np.ones((1, 41)), np.ones((1, 1)), stride=Fraction(10)).shape == (1, 5)
