import ml_dtypes
import numpy as np
import pytest
from helpers import REALS, assert_close, assert_equal, assert_same_bits, on, random, wide

import gpukit as gk

NAMES = ("x", "mu", "beta")


def exact(x, mu=0.0, beta=1.0):
    with np.errstate(all="ignore"):
        return 1 / np.hypot(wide(x) - wide(mu), wide(beta))


@pytest.mark.parametrize("dtype", REALS)
def test_every_alignment_and_length(xp, rng, dtype):
    host = random(rng, 4200, dtype)
    buffer = on(xp, host)
    for start, length, shift in [
        (0, 4097, 0),
        (1, 1024, 0),
        (3, 4100, 3),
        (0, 9, 5),
        (2, 1, 1),
        (1, 0, 0),
    ]:
        room = on(xp, np.full(4200, 7, dtype))
        out = room[shift : shift + length]
        assert gk.inverse_multiquadric(buffer[start : start + length], 0.5, 2, out=out) is out
        assert_close(out, exact(host[start : start + length], 0.5, 2))
        assert_equal(room[:shift], 7)
        assert_equal(room[shift + length :], 7)


@pytest.mark.parametrize("dtype", REALS)
def test_both_kernels_agree_over_the_whole_range(xp, rng, dtype):
    """Random bit patterns hold subnormals, huge values, infinities and NaNs."""
    size, info = np.dtype(dtype).itemsize, ml_dtypes.finfo(dtype)
    x, mu, beta, dout = rng.integers(0, 256, (4, 3000 * size), np.uint8).view(dtype)
    tiny = (rng.integers(0, 40, 500) * float(info.smallest_subnormal)).astype(dtype)
    x[:500], mu[:1000], beta[250:750], dout[:1500] = tiny, 0, tiny, 1
    dense = on(xp, dout, x, mu, beta)
    strided = [on(xp, np.repeat(array, 2))[::2] for array in (dout, x, mu, beta)]
    assert_equal(gk.inverse_multiquadric(*dense[1:]), gk.inverse_multiquadric(*strided[1:]))
    for name in NAMES:
        slopes = [gk.inverse_multiquadric_grad(*arrays, wrt=name) for arrays in (dense, strided)]
        assert_equal(*slopes)
    with np.errstate(all="ignore"):
        x, mu, beta = (wide(array).astype(np.longdouble) for array in (x, mu, beta))
        expected = (1 / np.sqrt((x - mu) ** 2 + beta**2)).astype(np.float64)
        assert_close(gk.inverse_multiquadric(*dense[1:]), expected)


@pytest.mark.parametrize(
    ("dtype", "x", "mu", "beta", "expected"),
    [
        ("float32", 1e30, 0, 1, 1e-30),
        ("float32", 3e-30, 0, 4e-30, 2e29),
        ("float32", 2.0**127, -(2.0**127), 1, 2.0**-128),
        ("float32", 2.0**-127, 0, 0, 2.0**127),
        ("float16", 60000, 0, 1, 1 / 60000),
        ("float16", 0, 1e5, 1, 1e-5),  # mu does not fit a float16, but is held in float32
        ("float64", 1e300, 0, 1, 1e-300),
        ("float64", 2.0**1023, -(2.0**1023), 1, 2.0**-1024),
        ("float64", 1e308, 1e308, 1e-300, 1e300),
        ("float64", 1, 1, 0, np.inf),
        ("float64", np.inf, 0, 1, 0),
    ],
)
def test_right_wherever_representable(xp, dtype, x, mu, beta, expected):
    result = gk.inverse_multiquadric(on(xp, np.full(3, x, dtype)), mu, beta)
    assert_close(result, np.full(3, expected))


def test_gradient_far_from_the_centre_and_close_to_it(xp):
    x, dout = on(xp, np.float32([1e15, 2.0**-60, np.inf, 0]), np.ones(4, np.float32))
    slope = gk.inverse_multiquadric_grad(dout, x, 0, 2.0**-100)
    assert_close(slope, [-1 / float(np.float32(1e15)) ** 2, -(2.0**120), 0, 0])


def test_gradients_match_finite_differences(xp, rng):
    operands = {"x": random(rng, (3, 1, 5)), "mu": random(rng, (4, 1)), "beta": np.array(0.7)}
    dout = random(rng, (3, 4, 5))
    slopes = gk.inverse_multiquadric_grad(*on(xp, dout, *operands.values()), wrt=NAMES)
    for name, slope in zip(NAMES, slopes, strict=True):
        step = 1e-6 * random(rng, operands[name].shape)
        up, down = (exact(**{**operands, name: operands[name] + s}) for s in (step, -step))
        assert slope.shape == operands[name].shape
        assert np.vdot(wide(slope), step) == pytest.approx(np.vdot(dout, up - down) / 2, rel=1e-7)


@pytest.mark.parametrize(
    "shapes", [((70, 600), (600,)), ((70, 600), (70, 1)), ((9, 50, 40), (50, 1)), ((40000,), (1,))]
)
def test_long_sums_over_broadcast_axes(xp, rng, shapes):
    x, mu = (random(rng, shape, "float32") for shape in shapes)
    dout = random(rng, shapes[0], "float32")
    terms = wide(dout) * (wide(x) - mu) * exact(x, mu) ** 3
    padded = (1,) * (x.ndim - mu.ndim) + mu.shape
    axes = tuple(axis for axis, n in enumerate(padded) if n == 1)
    result = gk.inverse_multiquadric_grad(*on(xp, dout, x, mu), wrt="mu")
    assert_close(result, terms.sum(axes).reshape(mu.shape), abs(terms).sum(axes).reshape(mu.shape))


def test_a_float32_out_holds_a_sum_that_float16_cannot(xp):
    x, dout = on(xp, np.zeros(70000, np.float16), np.ones(70000, np.float16))
    assert_equal(gk.inverse_multiquadric_grad(dout, x, wrt="beta"), -np.inf)
    assert_equal(
        gk.inverse_multiquadric_grad(dout, x, wrt="beta", out=xp.empty((), "float32")), -70000
    )


def test_scalar_spellings_agree_and_keep_the_dtype(xp, rng):
    x = on(xp, random(rng, 9, "float16"))
    expected = gk.inverse_multiquadric(x, 5.0, 5.0)
    for five in (
        5,
        np.float32(5),
        np.int64(5),
        np.array(5.0),
        on(xp, np.array(5.0)),
        on(xp, np.array(5)),
    ):
        assert_same_bits(gk.inverse_multiquadric(x, five, five), expected)
        assert gk.inverse_multiquadric_grad(x, x, five, wrt="mu").dtype == np.float16
    assert gk.inverse_multiquadric(x, on(xp, np.array([5.0]))).dtype == np.float64


def test_in_place_and_scalars_and_empty(xp, rng):
    host = random(rng, 2000, "float32")
    x = on(xp, host)
    assert_close(gk.inverse_multiquadric(x, out=x), exact(host))
    assert_equal(gk.inverse_multiquadric(on(xp, np.array(3.0)), beta=4), 0.2)
    assert gk.inverse_multiquadric(0, on(xp, host)).dtype == np.float32
    empty = xp.empty((0, 3))
    assert gk.inverse_multiquadric(empty).shape == (0, 3)
    dx, dmu = gk.inverse_multiquadric_grad(empty, empty, xp.ones(3), wrt=("x", "mu"))
    assert dx.shape == (0, 3)
    assert_equal(dmu, np.zeros(3))


def test_refusals(xp):
    x = xp.ones(3)
    with pytest.raises(ValueError, match=r"broadcast.*\(3,\), \(2,\)"):
        gk.inverse_multiquadric(x, xp.ones(2))
    with pytest.raises(TypeError, match="beta must be real"):
        gk.inverse_multiquadric(x, beta=1j)
    with pytest.raises(TypeError, match="mu must be an array, got None"):
        gk.inverse_multiquadric(x, None)
    with pytest.raises(ValueError, match=r"dout must have shape \(3,\)"):
        gk.inverse_multiquadric_grad(xp.ones(1), x)
