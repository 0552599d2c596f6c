import importlib

import numpy as np
import pytest
from helpers import assert_close, on, random, wide

import gpukit as gk

CASES = [
    (
        gk.conv2d,
        {"x": (2, 7, 6), "w": (3, 2, 2, 3)},
        {"padding": "same", "mode": "mirror", "stride": 2},
    ),
    (gk.local_share_conv2d, {"x": (2, 7, 6), "w": (2, 3, 2, 3, 3, 1)}, {"padding": 1}),
    (gk.varying_convolve, {"x": (7, 6), "filters": (2, 2, 3, 3)}, {"mode": "wrap"}),
    (gk.matmul, {"x": (3, 1, 4), "y": (5, 4)}, {"transpose_y": True, "alpha": 0.5}),
    (gk.matmul_with_flatten, {"x": (3, 2, 2), "y": (4, 5)}, {}),
    (gk.rbf_sum, {"weights": (5, 2)}, {"x": np.eye(4, 2), "y": np.eye(5, 2), "kernel": "gaussian"}),
]


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    return importlib.import_module(request.param)


def solvers(xp):
    return importlib.import_module(
        "scipy.sparse.linalg" if xp is np else "cupyx.scipy.sparse.linalg"
    )


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(("f", "shapes", "options"), CASES)
def test_the_map_and_its_adjoint(xp, rng, f, shapes, options, dtype):
    arrays = {name: on(xp, random(rng, shape, dtype)) for name, shape in shapes.items()}
    options = {k: on(xp, v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
    for wrt, shape in shapes.items():
        operator = gk.linear_operator(
            f, **{**arrays, wrt: np.full(shape, np.nan)}, **options, wrt=wrt
        )
        assert isinstance(operator, solvers(xp).LinearOperator)
        u, v = arrays[wrt].ravel(), on(xp, random(rng, operator.shape[0], "complex128"))
        assert_close(operator @ u, f(**arrays, **options).ravel())
        assert np.vdot(wide(v), wide(operator @ u)) == pytest.approx(
            np.vdot(wide(operator.H @ v), wide(u))
        )


def test_conjugate_gradients_on_a_kernel_matrix(xp, rng):
    points, weights = on(xp, rng.random((60, 2)), random(rng, 60))
    operator = gk.linear_operator(
        gk.rbf_sum, points, points, weights, "matern12", 20, wrt="weights"
    )
    solution, failed = solvers(xp).cg(operator, operator @ weights, rtol=1e-12)
    assert not failed
    np.testing.assert_allclose(wide(solution), wide(weights), atol=1e-8)


def test_least_squares_recovers_a_filter(xp, rng):
    image, psf = on(xp, random(rng, (30, 30), "float32"), random(rng, (3, 3), "float32"))
    operator = gk.linear_operator(gk.conv2d, image, np.empty((3, 3)), padding="same", wrt="w")
    assert operator.dtype == np.float32
    solve = solvers(xp).lsqr if xp is np else solvers(xp).lsmr  # CuPy's lsqr takes only matrices
    solution = solve(operator, gk.conv2d(image, psf, padding="same").ravel())[0]
    np.testing.assert_allclose(wide(solution), wide(psf).ravel(), atol=1e-4)


def test_refusals():
    x = np.ones((3, 3))
    with pytest.raises(ValueError, match="bias makes the map affine"):
        gk.linear_operator(gk.conv2d, x, x, [1.0], wrt="x")
    with pytest.raises(ValueError, match="rbf_sum is linear, must be one of 'weights'; got 'x'"):
        gk.linear_operator(gk.rbf_sum, x, x, x, "cubic", wrt="x")
    with pytest.raises(ValueError, match="got inverse_multiquadric"):
        gk.linear_operator(gk.inverse_multiquadric, x, wrt="x")
    with pytest.raises(ValueError, match="summed axis"):
        gk.linear_operator(gk.matmul, x, x[:2], wrt="x")
