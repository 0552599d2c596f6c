"""The equivalents in docs/migrating.md. Paddle's and MegEngine's are in test_golden.py."""

import pytest
from helpers import random
from numpy.testing import assert_allclose
from scipy import ndimage, signal, spatial

import gpukit as gk
from gpukit._core.conv import MODES


def assert_agree(*pairs):
    for ours, theirs in pairs:
        assert_allclose(ours, theirs, rtol=0, atol=1e-11)


@pytest.mark.parametrize(("r", "s"), [(3, 5), (4, 2)])
def test_scipy(rng, r, s):
    x, w, z = random(rng, (9, 11)), random(rng, (r, s)), random(rng, (r, s), "complex128")
    centred = (r // 2, (r - 1) // 2), (s // 2, (s - 1) // 2)
    for m in MODES:
        assert_agree(
            (gk.conv2d(x, w, padding="same", mode=m, flip=True), ndimage.convolve(x, w, mode=m)),
            (gk.conv2d(x, w, padding=centred, mode=m), ndimage.correlate(x, w, mode=m)),
        )
    symmetric = signal.convolve2d(x, z, "same", boundary="symm")
    assert_agree(
        (gk.conv2d(x, z, padding="full", flip=True), signal.convolve2d(x, z)),
        (gk.conv2d(x, z, padding=centred, mode="reflect", flip=True), symmetric),
        (gk.conv2d(x, z.conj(), padding="same"), signal.correlate2d(x, z, "same")),
        (
            gk.conv2d(x, z, padding=centred, flip=True, strategy="fft"),
            signal.fftconvolve(x, z, "same"),
        ),
        (-gk.rbf_matrix(x, x[:4], "linear"), spatial.distance.cdist(x, x[:4])),
    )


def test_pytorch(rng):
    torch = pytest.importorskip("torch")
    functional, grad = torch.nn.functional, torch.nn.grad
    shapes = (2, 4, 9, 9), (6, 4, 3, 3), (2, 6, 7, 7)
    x, w, y = (torch.from_numpy(random(rng, shape, "complex128")) for shape in shapes)
    for theirs, mode in {"reflect": "mirror", "replicate": "nearest", "circular": "wrap"}.items():
        padded = functional.pad(x.real, [2] * 4, theirs)
        assert_agree(
            (gk.conv2d(x.real, w.real, padding=2, mode=mode), functional.conv2d(padded, w.real))
        )
    last = gk.conv2d(x.permute(0, 2, 3, 1), w.permute(0, 2, 3, 1), layout="NHWC")
    dx, dw = gk.conv2d_grad(y.real, x.real, w.real)
    assert_agree(
        (last.permute(0, 3, 1, 2), functional.conv2d(x, w)),
        (dx, grad.conv2d_input(x.shape, w.real, y.real)),
        (dw, grad.conv2d_weight(x.real, w.shape, y.real)),
        (gk.conv2d_grad(y, x, w.conj(), wrt="x"), functional.conv_transpose2d(y, w)),
        (gk.matmul(x, x[0, 0], transpose_y=True), functional.linear(x, x[0, 0])),
    )


def test_pylops(rng, monkeypatch):
    monkeypatch.setenv("CUPY_PYLOPS", "0")
    pylops = pytest.importorskip("pylops")
    filtering = pylops.signalprocessing
    x, hs, nodes = random(rng, (21, 26)), random(rng, (3, 2, 5, 3)), ([3, 9, 15], [4, 20])
    for ours, theirs in [
        (
            gk.linear_operator(gk.varying_convolve, x, hs, nodes, wrt="x"),
            filtering.NonStationaryConvolve2D(x.shape, hs, *nodes),
        ),
        (
            gk.linear_operator(gk.varying_convolve, x, hs, nodes, wrt="filters"),
            filtering.NonStationaryFilters2D(x, hs.shape[2:], *nodes),
        ),
        (
            gk.linear_operator(gk.conv2d, x, hs[0, 0], padding="same", flip=True, wrt="x"),
            filtering.Convolve2D(x.shape, hs[0, 0], offset=(2, 1)),
        ),
        (gk.linear_operator(gk.matmul, x, x[0], wrt="y"), pylops.MatrixMult(x)),
    ]:
        u, v = (random(rng, n) for n in ours.shape)
        assert_agree((ours.matvec(v), theirs.matvec(v)), (ours.rmatvec(u), theirs.rmatvec(u)))
