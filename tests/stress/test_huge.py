"""Operands past 2**31 elements. tests/test_gpu.py has `inverse_multiquadric`, `matmul` and LARS."""

import numpy as np
import pytest
from helpers import assert_equal

import gpukit as gk
from gpukit._ops import operands

pytestmark = pytest.mark.stress

SIDE = 128


@pytest.fixture
def require_memory(xp):
    """A function that skips the test unless so many bytes are free."""

    def require(size):
        if xp is not np and not hasattr(xp, "emulated"):
            xp.get_default_memory_pool().free_all_blocks()
        if operands.backend("arrays", xp is not np).free_memory() < size:
            pytest.skip(f"this needs {size / 2**30:.0f} GiB of free memory")

    return require


@pytest.fixture
def huge(xp, scaled, require_memory):
    """float16 images of zeros, with a 3 in the last pixel of the last."""
    count = scaled(2**31 // SIDE**2) + 1
    require_memory(22 * count * SIDE**2)
    images = xp.zeros((count, 1, SIDE, SIDE), "float16")
    images[-1, 0, -1, -1] = 3
    return images


def assert_marked(result, value):
    """The marker reached the last element, and not the first."""
    flat = result.reshape(-1)
    assert_equal(flat[-1:], [value])
    assert_equal(flat[:1], [0])


def test_radial_functions(xp, huge):
    points, origin, one = huge.reshape(-1, 1), xp.zeros((1, 1), "float16"), xp.ones(1, "float16")
    assert_marked(gk.rbf(huge, "cubic"), 27)
    assert_marked(gk.rbf_grad(huge, huge, "cubic"), 81)
    assert_marked(gk.rbf_matrix(origin, points, "linear"), -3)
    assert_marked(gk.rbf_matrix(points[-SIDE:], points[-len(points) // SIDE :] * 0, "linear"), -3)
    assert_marked(gk.rbf_sum(points, origin, one, "linear"), -3)
    assert_equal(gk.rbf_sum(origin, points, points, "linear"), [[-9]])


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("conv2d", (1, 1, 3, 3)),
        ("local_share_conv2d", (2, 2, 1, 3, 3, 1)),
        ("varying_convolve", (2, 2, 3, 3)),
    ],
)
def test_convolutions(xp, huge, name, shape):
    f, f_grad, w = getattr(gk, name), getattr(gk, f"{name}_grad"), xp.full(shape, 2, "float16")
    options = {} if name == "varying_convolve" else {"padding": 1}
    for strategy in available(xp, f_grad, huge, huge, w, **options):
        assert_marked(f(huge, w, **options, strategy=strategy), 6)
        dx, dw = f_grad(huge, huge, w, **options, strategy=strategy)
        assert_marked(dx, 6)
        assert_equal(dw.reshape(-1, 9)[-1, 4], 9)
        del dx


def test_products(xp, huge):
    y = xp.ones((SIDE**2, 2), "float16")
    for strategy in available(xp, gk.matmul_with_flatten, huge, y):
        assert_marked(gk.matmul_with_flatten(huge, y, strategy=strategy), 3)
    dout = gk.matmul_with_flatten(huge, y)
    for strategy in available(xp, gk.matmul_with_flatten_grad, dout, huge, y):
        dx, dy = gk.matmul_with_flatten_grad(dout, huge, y, strategy=strategy)
        assert_marked(dx, 6)
        assert_marked(dy, 9)
        del dx


def available(xp, f, *args, **options):
    names = [s.name for s in gk.strategies(f, *args, **options) if s.available]
    assert names
    return [names[0], *{"fft"} & set(names)] if xp is np else names  # the host has no others


def test_a_dense_fit(xp, rng, scaled, require_memory):
    count = int(scaled(2**31) ** 0.5) + 64
    require_memory(16 * count**2)
    points = xp.asarray(rng.random((count, 2)))
    values, device = xp.sin(5 * points[:, 0]), "cpu" if xp is np else "cuda"
    fit = gk.RBFInterpolator(points, values, solver="dense", device=device)
    assert float(abs(fit(points) - values).max()) < 1e-9
