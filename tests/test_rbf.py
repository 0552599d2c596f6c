import tracemalloc
from unittest import mock

import numpy as np
import pytest
from helpers import REALS, assert_close, assert_equal, on, random, wide
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import xlogy

import gpukit as gk
from gpukit import verify

PHI = {
    "linear": lambda r: -r,
    "thin_plate_spline": lambda r: xlogy(r**2, r),
    "cubic": lambda r: r**3,
    "quintic": lambda r: -(r**5),
    "multiquadric": lambda r: -np.hypot(1, r),
    "inverse_multiquadric": lambda r: 1 / np.hypot(1, r),
    "inverse_quadratic": lambda r: 1 / (1 + r**2),
    "gaussian": lambda r: np.exp(-(r**2)),
    "matern12": lambda r: np.exp(-r),
    # Halves of the exponential keep it from being subnormal before the product is.
    "matern32": lambda r: (1 + 3**0.5 * r) * (half := np.exp(-(3**0.5) * r / 2)) * half,
    "matern52": lambda r: (
        (1 + 5**0.5 * r + 5 * r**2 / 3) * (half := np.exp(-(5**0.5) * r / 2)) * half
    ),
}


def values_and_terms(kernel, r):
    """phi, and its size together with what a rounding of r does to it."""
    phi = PHI[kernel]
    return phi(r), abs(phi(r)) + abs(phi(r * (1 + 1e-6)) - phi(r)) / 1e-6


def radii(x, y, epsilon):
    return np.linalg.norm((wide(x)[:, None] - wide(y)) * wide(epsilon), axis=2)


@pytest.mark.parametrize("kernel", PHI)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_kernel_over_a_wide_range(xp, rng, kernel, dtype):
    r = np.r_[0, 1, 0.5, 10 ** rng.uniform(-7, 5, 600), rng.uniform(0, 30, 400)].astype(dtype)
    exact, terms = values_and_terms(kernel, 2 * wide(r))
    assert_close(gk.rbf(on(xp, -r), kernel, 2), exact, terms)
    x, origin = on(xp, r[:, None], np.zeros((1, 1), dtype))
    terms += np.finfo(dtype).tiny / np.finfo(dtype).eps  # sums may flush subnormal values
    assert_close(gk.rbf_sum(x, origin, xp.ones(1, dtype), kernel, 2), exact, terms)
    extremes = gk.rbf_sum(
        on(xp, np.array([[np.nan], [np.inf]] * 40, dtype)), origin, xp.ones(1, dtype), kernel
    )
    limit = PHI[kernel](1e30)
    assert_equal(extremes[:2], [np.nan, limit * np.inf if abs(limit) > 1 else 0])


@pytest.mark.parametrize("kernel", PHI)
def test_each_kernels_gradients_match_finite_differences(xp, rng, kernel):
    operands = {
        "x": random(rng, (70, 2)),
        "y": random(rng, (9, 2)),
        "weights": random(rng, 9),
        "epsilon": np.array(0.8),
    }
    dout = random(rng, 70)

    def loss(x, y, weights, epsilon):
        return dout @ PHI[kernel](radii(x, y, epsilon)) @ weights

    *arrays, epsilon = on(xp, dout, *operands.values())
    for name, slope in zip(
        operands, gk.rbf_sum_grad(*arrays, kernel, epsilon, wrt=tuple(operands)), strict=True
    ):
        step = 1e-6 * random(rng, operands[name].shape)
        up, down = (loss(**{**operands, name: operands[name] + s}) for s in (step, -step))
        assert np.vdot(wide(slope), step) == pytest.approx((up - down) / 2, rel=1e-6)
    r = np.r_[0, random(rng, 69)]
    dr, depsilon = gk.rbf_grad(*on(xp, dout, r), kernel, 0.8, wrt=("r", "epsilon"))
    along = (PHI[kernel](abs(0.8 * r + 1e-6)) - PHI[kernel](abs(0.8 * r - 1e-6))) / 2e-6 * dout
    np.testing.assert_allclose(wide(dr), 0.8 * along, rtol=1e-6, atol=1e-9)
    assert wide(depsilon) == pytest.approx(r @ along, rel=1e-6)


@settings(max_examples=24)
@given(
    m=st.sampled_from([1, 64, 130, 257, 0]),
    n=st.sampled_from([3, 129, 256, 1100, 0]),
    dims=st.sampled_from([3, 1, 8, 9, 33, 0]),
    columns=st.sampled_from([(), (2, 2), (17,), (0,)]),
    dtype=st.sampled_from([*REALS, "complex64"]),
    per_axis=st.booleans(),
)
def test_matrix_and_sum_in_every_regime(xp, m, n, dims, columns, dtype, per_axis):
    rng, real = np.random.default_rng(2), dtype.replace("complex64", "float32")
    x, y, weights = (
        random(rng, (dims, m), real).T,
        random(rng, (n, dims), real),
        random(rng, (n, *columns), dtype),
    )
    epsilon = rng.uniform(0.1, 0.5, dims).astype(real) if per_axis else 0.25
    exact, terms = values_and_terms("matern32", radii(x, y, epsilon))
    points = on(xp, x.T).T, on(xp, y)
    assert_close(gk.rbf_matrix(*points, "matern32", epsilon), exact, terms)
    result = gk.rbf_sum(*points, weights, "matern32", epsilon)
    assert result.dtype == dtype
    assert_close(
        result, np.tensordot(exact, wide(weights), 1), np.tensordot(terms, abs(wide(weights)), 1)
    )


@pytest.mark.parametrize(("dims", "columns"), [(3, 5), (10, 1)])
def test_gradients_with_complex_weights_and_an_epsilon_for_each_axis(xp, rng, dims, columns):
    x, y, epsilon = random(rng, (40, dims)), random(rng, (50, dims)), rng.uniform(0.2, 1, dims)
    y[7] = x[3]  # where this kernel's slope is infinite
    weights, dout = (random(rng, (n, columns), "complex128") for n in (50, 40))
    r, differences, dmatrix = radii(x, y, epsilon), x[:, None] - y, (dout @ weights.conj().T).real
    pulls = (dmatrix * np.divide(-np.exp(-r), r, where=r > 0, out=np.zeros_like(r)))[
        ..., None
    ] * differences
    expected = (
        pulls.sum(1) * epsilon**2,
        -pulls.sum(0) * epsilon**2,
        (pulls * differences).sum((0, 1)) * epsilon,
    )
    wrt = ("x", "y", "epsilon")
    with mock.patch("gpukit._numpy.rbf_pairs._BLOCK", 300):
        *of_sum, dweights = gk.rbf_sum_grad(
            *on(xp, dout, x, y, weights), "matern12", epsilon, wrt=(*wrt, "weights")
        )
        of_matrix = gk.rbf_matrix_grad(*on(xp, dmatrix, x, y), "matern12", epsilon, wrt=wrt)
    for result, value in zip(
        (*of_sum, *of_matrix, dweights), (*expected, *expected, np.exp(-r).T @ dout), strict=True
    ):
        np.testing.assert_allclose(gk.asnumpy(result), value, rtol=1e-10, atol=1e-13, strict=True)


@pytest.mark.parametrize("n", [1, 10, 11, 40, 41, 97])
@pytest.mark.parametrize("epsilon", [0.7, (0.5, 2.0)])
def test_the_numpy_path_among_one_set_of_points(rng, n, epsilon):
    """It mirrors blocks there. The same centres in another order take the general path."""
    x, weights, dout, dmatrix = (random(rng, (n, columns)) for columns in (2, 3, 3, n))
    wrt, back = ("x", "y", "epsilon"), slice(None, None, -1)

    def results(order):
        rest = x[order], weights[order], "cubic", epsilon
        dx, dy, depsilon, dweights = gk.rbf_sum_grad(dout, x, *rest, wrt=(*wrt, "weights"))
        return (
            gk.rbf_matrix(x, x[order], "cubic", epsilon)[:, order],
            gk.rbf_matrix_grad(dmatrix[:, order], x, x[order], "cubic", epsilon, wrt="x"),
            *(gk.rbf_sum(x, *rest), dx, dy[order], depsilon, dweights[order]),
        )

    with mock.patch.multiple("gpukit._numpy.rbf_pairs", _BLOCK=100, _TASK=400):
        for mirrored, general in zip(results(slice(None)), results(back), strict=True):
            np.testing.assert_allclose(mirrored, general, rtol=1e-11, atol=1e-11, strict=True)


def test_gradients_over_several_blocks_of_centres(xp):
    problem = verify.Problem("rbf_sum", "long", {"m": 3, "n": 4200, "d": 9, "c": 1, "epsilon": 0.5})
    assert verify.check(problem, device="cpu" if xp is np else "cuda", seeds=0).ok


@pytest.mark.parametrize("epsilon", [0, 1e-15, -0.3, 1e12])
def test_any_size_of_epsilon(xp, rng, epsilon):
    x, y = (random(rng, (n, 2), "float32") for n in (5, 9))
    for kernel in ("multiquadric", "inverse_quadratic"):
        exact = PHI[kernel](radii(x, y, np.float32(epsilon))).sum(axis=1)
        assert_close(gk.rbf_sum(*on(xp, x, y), xp.ones(9, "float32"), kernel, epsilon), exact)


def test_distances_come_from_differences(xp):
    points = on(xp, np.float32([[512695], [512804]]))
    assert_close(
        gk.rbf_matrix(points, points, "linear", 0.1), -np.float32(0.1) * wide([[0, 109], [109, 0]])
    )
    assert_close(gk.rbf_sum(points, points, xp.ones(2, "float32"), "linear"), [-109, -109])
    assert_equal(gk.rbf_matrix(points, points, "thin_plate_spline", 0.1).diagonal(), 0)


def test_float32_is_right_wherever_representable(xp):
    r = on(xp, np.float32([2.0**100, 0, 2.0**-100, 0]))[::2]
    assert_close(gk.rbf(r, "inverse_multiquadric"), [2.0**-100, 1])
    assert_close(gk.rbf(r, "linear"), [-(2.0**100), -(2.0**-100)])
    assert_close(gk.rbf_grad(r * 0 + 1, r, "linear"), [-1, -1])


@pytest.mark.parametrize("dims", [1, 9])
def test_float32_sums_over_millions_of_centres(xp, dims):
    n = 2**15 if hasattr(xp, "emulated") else 2**22
    x, y = xp.zeros((3, dims), "float32"), xp.ones((n, dims), "float32")
    weights = xp.full(n, 0.1, "float32")
    assert_close(
        gk.rbf_sum(x, y, weights, "inverse_quadratic"),
        np.full(3, n * wide(weights[0]) / (1 + dims)),
    )


def test_the_numpy_path_never_stores_the_matrix(rng):
    x = rng.random((3000, 2))
    gk.rbf_sum(x[:1], x, x, "gaussian")
    tracemalloc.start()
    gk.rbf_sum_grad(gk.rbf_sum(x, x, x, "gaussian"), x, x, x, "gaussian", wrt="x")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000**2 / 4


def test_refusals(xp):
    x = xp.ones((4, 2))
    for call, error, message in [
        (lambda: gk.rbf(x, "bessel"), ValueError, "kernel must be one of 'linear'"),
        (lambda: gk.rbf(x, "cubic", [1, 2]), ValueError, r"epsilon must have shape \(\)"),
        (lambda: gk.rbf_matrix(x, x[:, 0], "cubic"), ValueError, r"\(M, D\) and \(N, D\)"),
        (lambda: gk.rbf_matrix(x, x * 1j, "cubic"), TypeError, "y must be real"),
        (lambda: gk.rbf_matrix(x, x, "cubic", [1, 2, 3]), ValueError, r"shape \(2,\), got \(3,\)"),
        (lambda: gk.rbf_sum(x, x, x.T, "cubic"), ValueError, "each of the 4 centres"),
        (lambda: gk.rbf_sum(x, x, None, "cubic"), TypeError, "weights must be an array"),
        (
            lambda: gk.rbf_matrix_grad(x, x, x, "cubic"),
            ValueError,
            r"dout must have shape \(4, 4\)",
        ),
        (
            lambda: gk.rbf_matrix_grad(x @ x.T, x, x, "cubic", wrt="weights"),
            ValueError,
            "wrt must be",
        ),
    ]:
        with pytest.raises(error, match=message):
            call()
