"""The "stencil" strategy against the NumPy path."""

import numpy as np
import pytest
from helpers import REALS, assert_close, assert_equal, on, random, wide
from hypothesis import given, settings
from hypothesis import strategies as st
from matmul_oracle import in_some_layout

import gpukit as gk
from gpukit._core.conv import MODES

pytestmark = pytest.mark.device


def every_pass(x, w, bias, dy, wrt, **options):
    return gk.conv2d(x, w, bias, **options), *gk.conv2d_grad(dy, x, w, **options, wrt=wrt)


@settings(max_examples=25)
@given(seed=st.integers(0, 9999))
def test_every_pass(cupy, seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    n, g, c, k = pick((2, 1, 1, 1), (1, 9, 1, 1), (2, 1, 3, 3), (1, 2, 2, 8), (1, 8, 1, 2))
    image, taps = (pick(7, 19, 40), pick(8, 9, 44)), pick((3, 3), (1, 1), (2, 5), (7, 7), (5, 4))
    options = {
        "padding": pick("same", "same", "full", 0, ((0, 9), (6, 1))),
        "mode": pick("constant", pick(*MODES)),
        "layout": pick("NCHW", "NCHW", "NHWC"),
        "flip": pick(False, True),
        "groups": g,
    }
    dtype, wrt = pick(*REALS), ("x", "w") if options["mode"] == "constant" else ("w",)
    order = (0, 2, 3, 1) if options["layout"] == "NHWC" else (0, 1, 2, 3)
    shapes = (n, g * c, *image), (g * k, c, *taps)
    x, w = (random(rng, [shape[axis] for axis in order], dtype) for shape in shapes)
    arrays = x, w, random(rng, g * k, dtype), random(rng, gk.conv2d(x, w, **options).shape, dtype)
    exact = every_pass(*map(wide, arrays), wrt, **options)
    terms = every_pass(*(abs(wide(array)) for array in arrays), wrt, **options)
    placed = [in_some_layout(cupy, a, rng) if seed % 3 == 0 else on(cupy, a) for a in arrays]
    limit = pick(None, None, 0)
    results = every_pass(*placed, wrt, **options, strategy="stencil", workspace_limit=limit)
    for result, value, size in zip(results, exact, terms, strict=True):
        assert result.dtype == dtype
        assert_close(result, value, size)


@pytest.mark.parametrize("width", [10, 11, 14])
def test_a_nan_in_the_last_row_reaches_only_its_own_sums(cupy, width):
    x, w = np.ones((1, 1, 11, width), np.float32), np.ones((1, 1, 3, 3), np.float32)
    x[0, 0, -1, -1] = np.nan
    arrays = x, w, np.zeros(1, np.float32), np.ones((1, 1, 9, width - 2), np.float32)
    results = every_pass(*on(cupy, *arrays), ("x", "w"), strategy="stencil")
    for result, expected in zip(results, every_pass(*arrays, ("x", "w")), strict=True):
        assert_equal(result, expected)
    assert np.isnan(wide(results[2])).sum() == 1


def test_misaligned_images_and_float32_gradients(cupy):
    x, w = cupy.full(1025, 300, "float16")[1:].reshape(32, 32), cupy.full((1, 1), 300, "float16")
    out = cupy.empty((32, 32), "float32"), cupy.empty((1, 1), "float32")
    gk.conv2d_grad(x, x, w, strategy="stencil", out=out)
    assert_equal(out[0], 90000)
    assert_close(out[1], [[1024 * 90000]])


@pytest.mark.parametrize(
    ("taps", "options", "reason"),
    [
        ((3, 3), {"stride": 2}, "no stride or dilation"),
        ((1, 10), {}, "9 along a side"),
        ((3, 3), {"mode": "wrap"}, "only mode='constant'"),
    ],
)
def test_it_says_what_it_cannot_run(cupy, taps, options, reason):
    x, w = cupy.ones((1, 1), "float32"), cupy.ones(taps, "float32")
    with pytest.raises(ValueError, match=reason):
        gk.conv2d_grad(x, x, w, padding="same", **options, strategy="stencil")


def test_no_gradient_is_written_if_a_copy_does_not_fit(cupy, monkeypatch):
    def refuse(array):
        raise MemoryError

    x, w = cupy.ones((32, 32), "float32"), cupy.ones((1, 1), "float32")
    out = cupy.zeros_like(x), cupy.zeros_like(w)
    monkeypatch.setattr("gpukit._cuda.arrays.contiguous", refuse)
    with pytest.raises(MemoryError):
        gk.conv2d_grad(x, x[:, ::-1], w, strategy="stencil", out=out)
    monkeypatch.undo()
    assert_equal(out[0], 0)
