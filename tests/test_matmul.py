import contextlib
import itertools
from unittest import mock

import numpy as np
import pytest
from helpers import BF16, FLOATING, assert_close, assert_equal, on, peak_bytes, random, wide
from hypothesis import given, settings
from hypothesis import strategies as st
from matmul_oracle import in_some_layout, oracle

import gpukit as gk


@settings(max_examples=200)
@given(
    batch=st.lists(
        st.tuples(
            st.sampled_from([2, 3, 2, 3, 7, 0]), st.sampled_from(["xy", "x", "y", "Xy", "xY", "XY"])
        ),
        max_size=3,
    ),
    sides=st.tuples(*[st.sampled_from([5, 2, 1, 8, 3, 0])] * 3),
    ranks=st.tuples(*[st.sampled_from([5, 5, 5, 3, 2, 1])] * 2),
    flags=st.tuples(st.booleans(), st.booleans()),
    alpha=st.sampled_from([1.0, -0.75]),
    dtype=st.sampled_from(FLOATING),
    longest=st.sampled_from([2**30, 2**30, 6]),
    seed=st.integers(0, 999),
)
def test_every_pass(xp, batch, sides, ranks, flags, alpha, dtype, longest, seed):
    """An operand has the batch axes that bear its letter: as a broadcast view, for a capital."""
    rng, (m, n, k) = np.random.default_rng(seed), sides
    hosts, operands = [], []
    for letter, matrix, rank, flag in zip("xy", ((m, k), (k, n)), ranks, flags, strict=True):
        tail = (k,) if rank == 1 else matrix[:: -1 if flag else 1]
        stored = (*(size if letter in who else 1 for size, who in batch), *tail)[-rank:]
        shape = (*(size if letter in who.lower() else 1 for size, who in batch), *tail)[-rank:]
        values = random(rng, stored, dtype)
        hosts.append(np.broadcast_to(values, shape))
        operands.append(xp.broadcast_to(in_some_layout(xp, values, rng), shape))
    options = {"transpose_x": flags[0], "transpose_y": flags[1], "alpha": alpha}
    with contextlib.ExitStack() as stack:  # small limits reach the code that cuts large products
        stack.enter_context(mock.patch("gpukit._numpy.matmul._BLOCK", 20 * longest))
        if xp is not np:
            stack.enter_context(mock.patch("gpukit._cuda.contraction.LONGEST", longest))
        out = gk.matmul(*operands, **options)
        dout = random(rng, out.shape, dtype)
        gradients = gk.matmul_grad(in_some_layout(xp, dout, rng), *operands, **options)
    exact = oracle(*map(wide, (*hosts, dout)), *flags, alpha)
    terms = oracle(*(abs(wide(array)) for array in (*hosts, dout)), *flags, abs(alpha))
    for result, value, size in zip((out, *gradients), exact, terms, strict=True):
        assert result.dtype == dtype
        assert_close(result, value, size)


def test_vectors(xp, rng):
    x, v, stack = (rng.integers(-9, 9, shape) for shape in ((3, 3), 3, (2, 3, 4)))
    assert_equal(gk.matmul_grad(*on(xp, v, x, v), wrt="x"), np.outer(v, v))
    dv = gk.matmul_grad(xp.ones((2, 4)), *on(xp, v, stack), transpose_x=True, wrt="x")
    assert dv.shape == (3,)
    assert_equal(dv, stack.sum((0, 2)))
    assert gk.matmul(*on(xp, v, v)).shape == ()
    assert_equal(gk.matmul_grad(2, *on(xp, v, v), wrt="y"), 2 * v)


def test_a_broadcast_operand_is_never_expanded(xp, rng):
    x, y, dout = on(
        xp, *(random(rng, s) for s in ((64, 8, 1, 100), (8, 100, 100), (64, 8, 1, 100)))
    )
    for stack in (y, xp.broadcast_to(y, (64, 8, 100, 100))):
        with peak_bytes(xp) as peak:
            gk.matmul(x, stack)
            gk.matmul_grad(dout, x, stack, wrt=("x", "y") if stack is y else "x")
        assert peak() < 6 * y.nbytes
    with peak_bytes(xp) as peak:
        gk.matmul_grad(dout, x[0], stack, wrt="x")
        gk.matmul(xp.broadcast_to(x[0, 0], (8000, 100)), x[0, 0, 0])
    assert peak() < 6 * y.nbytes


@pytest.mark.device
@pytest.mark.parametrize("strategy", ["auto", "cublas"])
def test_a_long_bfloat16_sum_over_a_batch_is_within_the_bound(strategy):
    problem = gk.verify.Problem(
        "matmul_grad", "long", {"x": [8, 24], "y": [87381, 24, 1]}, "bfloat16"
    )
    inputs = problem.inputs(0)
    dx = gk.matmul_grad(**{k: gk.asarray(a) for k, a in inputs.items()}, wrt="x", strategy=strategy)
    dout, y = wide(inputs["dout"][..., 0]), wide(inputs["y"][..., 0])
    assert_close(dx, dout.T @ y, abs(dout).T @ abs(y))


@pytest.mark.device
@pytest.mark.parametrize("dtype", [np.float16, BF16, np.float32])
@pytest.mark.parametrize("terms", [2305, 8648, 11528, 57608])
def test_cublas_does_not_lose_the_end_of_a_long_sum(cupy, rng, dtype, terms):
    """Cut into equal parts of whole steps, each of these lengths leaves a few terms over."""
    x, y = np.zeros((8, terms), dtype), rng.integers(1, 3, (terms, 16)).astype(dtype)
    x[:, [0, -9, -8, -1]] = rng.integers(1, 4, (8, 4))
    expected = 2 * wide(x) @ wide(y)
    options = {"alpha": 2.0, "strategy": "cublas", "precision": "tf32"}
    for left, right in itertools.product((False, True), repeat=2):
        a, b = (on(cupy, m.T.copy() if turn else m) for m, turn in ((x, left), (y, right)))
        for _ in range(2):
            product = gk.matmul(a, b, transpose_x=left, transpose_y=right, **options)
            assert_equal(product, expected)


@pytest.mark.device
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_im2col_does_not_lose_the_last_pixels_of_a_weight_gradient(cupy, layout):
    x = np.zeros((1, 88, 131, 8), np.float16)  # 11,528 pixels
    x[0, -1, -8:] = 1
    x = on(cupy, x if layout == "NHWC" else x.transpose(0, 3, 1, 2))
    w = cupy.zeros((8, 1, 1, 8) if layout == "NHWC" else (8, 8, 1, 1), np.float16)
    dw = gk.conv2d_grad(x, x, w, layout=layout, strategy="im2col", wrt="w")
    assert_equal(dw, 8)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_16_bit_sums_are_float32_until_the_end(xp, dtype):
    big = np.full((2, 1, 8192), 64, dtype)
    x = on(xp, big)
    for alpha in (2.0**-20, on(xp, np.array(2.0**-20))):
        assert_equal(gk.matmul(x, x, transpose_y=True, alpha=alpha).ravel(), [32, 32])
    big[..., 4096:] = -64
    assert_equal(gk.matmul(x, on(xp, big), transpose_y=True).ravel(), [0, 0])
    out = xp.empty((1, 1), "float32")
    gk.matmul_grad(x, x[0, :, :1], x, wrt="x", out=out)
    assert_equal(out, [[2 * 8192 * 64 * 64]])


def test_float32_is_not_rounded_to_tf32(xp):
    x, eye = xp.full((256, 256), 1 + 2**-12, "float32"), xp.eye(256, dtype="float32")
    assert_equal(gk.matmul(x, eye), 1 + 2**-12)


def test_zeros_are_terms_of_the_sum(xp):
    x = on(xp, [[np.nan, 1.0], [1.0, 1.0]])
    assert_equal(gk.matmul(x, xp.zeros((2, 2))), [[np.nan, np.nan], [0, 0]])
    assert_equal(gk.matmul(x, xp.zeros(2)), [np.nan, 0])
    assert_equal(gk.matmul(x, xp.ones(2), alpha=0), [np.nan, 0])


def test_alpha_keeps_subnormals(xp):
    x = xp.full((1, 1), 2.0**50, "float32")
    assert_equal(gk.matmul(x, x, alpha=2.0**-140), 2.0**-40)
    assert_equal(gk.matmul(1 / x, 1 / x, alpha=xp.full((), 2.0**-40)), 2.0**-140)


def test_a_complex_alpha_is_conjugated_in_gradients(xp):
    one = xp.ones((1, 1), "complex64")
    for alpha in (1j, on(xp, np.array(1j))):
        assert_equal(gk.matmul(one, one, alpha=alpha), [[1j]])
        assert_equal(gk.matmul_grad(one, one, one, alpha=alpha, wrt="x"), [[-1j]])


def test_out_may_be_an_input(xp):
    x = xp.ones((2, 64, 64), "float32")
    assert gk.matmul(x, x, out=x) is x
    assert_equal(x, 64)
    x, y = xp.full((3, 3), 2.0), xp.full((3, 3), 5.0)
    gk.matmul_grad(xp.ones((3, 3)), x, y, out=(x, y))
    assert_equal(x, 15)
    assert_equal(y, 6)


def test_flatten(xp, rng):
    x, y, dout = (rng.integers(-9, 9, s) for s in ((2, 3, 4, 5), (10, 2, 3, 2), (2, 3, 3, 2)))
    options = {"x_num_col_dims": 2, "y_num_col_dims": 2}
    a, b, d = x.reshape(6, 20), y.reshape(20, 6), dout.reshape(6, 6)
    operands = in_some_layout(xp, x, rng), in_some_layout(xp, y, rng)
    assert_equal(gk.matmul_with_flatten(*operands, **options), (a @ b).reshape(dout.shape))
    dy, dx = gk.matmul_with_flatten_grad(on(xp, dout), *operands, **options, wrt=("y", "x"))
    assert_equal(dx, (d @ b.T).reshape(x.shape))
    assert_equal(dy, (a.T @ d).reshape(y.shape))


def test_refusals(xp):
    x = xp.ones((2, 3))
    with pytest.raises(ValueError, match="summed axis; got 3 and 2"):
        gk.matmul(x, x)
    with pytest.raises(ValueError, match="batch axes"):
        gk.matmul(xp.ones((2, 3, 3)), xp.ones((4, 3, 3)))
    with pytest.raises(ValueError, match="y must have at least one axis"):
        gk.matmul(x, 2.0)
    with pytest.raises(ValueError, match=r"alpha must have shape \(\)"):
        gk.matmul(x, x.T, alpha=[1, 2])
    with pytest.raises(TypeError, match="alpha must be real"):
        gk.matmul(x, x.T, alpha=1j)
    with pytest.raises(ValueError, match="strategy must be one of 'auto', 'cublas'"):
        gk.matmul(x, x.T, strategy="im2col")
    with pytest.raises(ValueError, match="x_num_col_dims must be less than the 2 axes"):
        gk.matmul_with_flatten(x, x, x_num_col_dims=2)
    with pytest.raises(ValueError, match="equally many elements"):
        gk.matmul_with_flatten(x, x)


@pytest.mark.device
def test_cards_whose_cublas_has_no_bfloat16_use_float32(cupy):
    specs = {
        "matmul_grad": {"x": [2, 1, 5, 6], "y": [3, 6, 4]},
        "conv2d": {"x": [2, 3, 6, 5], "w": [2, 3, 2, 2]},
    }
    from gpukit._cuda import cublas

    on_turing = cublas.operand_dtype(BF16, 75)
    with mock.patch.object(cublas, "operand_dtype", return_value=on_turing):
        report = gk.verify.check(
            [gk.verify.Problem(f, "turing", s, "bfloat16") for f, s in specs.items()]
        )
    assert on_turing == np.float32
    assert report.ok, report
