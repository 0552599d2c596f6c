"""Products that need more repacked or conjugated than there is room for."""

import contextlib
from unittest import mock

import numpy as np
import pytest
from helpers import BF16, FLOATING, assert_close, assert_equal, on, peak_bytes, random, wide
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matmul_oracle import in_some_layout, oracle
from test_strategy_choice import HOPPER, TURING, problem
from tilings import replanned

import gpukit as gk

BATCHES = [((), ()), ((5,), ()), ((), (7,)), ((3, 1), (1, 4)), ((2, 1, 3), (2, 5, 1))]


@contextlib.contextmanager
def room_of(size):
    with mock.patch("gpukit._cuda.contraction.ROOM", size), replanned():
        yield


@pytest.mark.device
@settings(max_examples=60)
@given(
    batches=st.sampled_from(BATCHES),
    sides=st.permutations([3, 14, 45]) | st.permutations([1, 2, 700]),
    flags=st.tuples(st.booleans(), st.booleans()),
    dtype=st.sampled_from(FLOATING),
    seed=st.integers(0, 999),
)
def test_every_pass_in_pieces(cupy, batches, sides, flags, dtype, seed):
    rng, (m, n, k) = np.random.default_rng(seed), sides
    x = random(rng, (*batches[0], *(m, k)[:: -1 if flags[0] else 1]), dtype)
    y = random(rng, (*batches[1], *(k, n)[:: -1 if flags[1] else 1]), dtype)
    dout = random(rng, (*np.broadcast_shapes(*batches), m, n), dtype)
    exact = oracle(*map(wide, (x, y, dout)), *flags, -0.75)
    terms = oracle(*(abs(wide(array)) for array in (x, y, dout)), *flags, 0.75)
    options = {"transpose_x": flags[0], "transpose_y": flags[1], "alpha": -0.75}
    options["strategy"] = "cublas"
    with room_of(0):
        for _ in range(2):  # the second call may be replayed
            arrays = [
                in_some_layout(cupy, a, rng) if seed % 2 else on(cupy, a) for a in (dout, x, y)
            ]
            results = (gk.matmul(*arrays[1:], **options), *gk.matmul_grad(*arrays, **options))
            for result, value, size in zip(results, exact, terms, strict=True):
                assert_close(result, value, size)


@pytest.mark.device
@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.parametrize(("rows", "n"), [(2, 8), (48, 8), (2, 32), (4, 32), (48, 32)])
def test_the_pieces_of_a_16_bit_sum_add_up_in_float32(cupy, dtype, rows, n):
    """In 16 bits, the ones would be lost beside the first term, which the last cancels."""
    dout = np.zeros((128, rows, n), dtype)
    dout[0, :, 0], dout[1:-1, :, 0], dout[-1, :, 0] = 2**15, 1, -(2**15)
    operands = on(cupy, dout, np.ones((rows, 40), dtype), np.ones((128, 40, n), dtype))
    with room_of(0):
        dx = gk.matmul_grad(*operands, wrt="x", strategy="cublas")
    assert_equal(dx, np.full((rows, 40), 126))


@pytest.mark.device
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
def test_copies_keep_to_their_room_or_to_a_larger_limit(cupy, dtype):
    dout, x, y = (cupy.ones(shape, dtype) for shape in ((1024, 64, 16), (64, 2), (1024, 2, 16)))
    peaks = []
    for limit in (None, 2**40):
        options = {"wrt": "x", "strategy": "cublas", "workspace_limit": limit}
        with room_of(dout.nbytes // 32):
            gk.matmul_grad(dout, x, y, **options)
            with peak_bytes(cupy) as peak:
                dx = gk.matmul_grad(dout, x, y, **options)
        assert_equal(dx, np.full(x.shape, 1024 * 16))
        peaks.append(peak())
    assert 4 * peaks[0] < dout.nbytes < peaks[1]


@pytest.mark.device
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
@pytest.mark.parametrize("x_batch", [(), (3, 1)])
@pytest.mark.parametrize("parts", [1, 4])
def test_a_sum_of_long_products_is_added_up_in_turn(cupy, rng, dtype, x_batch, parts):
    x, y = random(rng, (*x_batch, 32, 8), dtype), random(rng, (27, 8, 40), dtype)
    dout = random(rng, (x @ y).shape, dtype)
    exact = oracle(*map(wide, (x, y, dout)), False, False, -0.75)[1]
    terms = oracle(*(abs(wide(array)) for array in (x, y, dout)), False, False, 0.75)[1]
    operands, room = on(cupy, dout, x, y), 2 * parts * x.size * max(x.itemsize, 4)
    with room_of(room - x.nbytes), mock.patch("gpukit._cuda.arrays.copy") as copy:
        for _ in range(2):  # the second call is replayed
            dx = gk.matmul_grad(*operands, wrt="x", alpha=-0.75, strategy="cublas")
            assert_close(dx, exact, terms)
    copy.assert_not_called()


@pytest.mark.device
def test_a_padded_workspace_counts_what_its_slabs_repack():
    from gpukit._cuda import padded_shapes

    p = problem(gk.matmul, (3001, 1001), (4, 1001, 509), "x", "float16", workspace_limit=10**9)
    padding = padded_shapes.padding(p)
    copies = sum(2 * np.prod(shape) for shape in padded_shapes.shapes(padding.slab).values())
    assert padding.workspace_bytes(p) == copies + padded_shapes._PART_BYTES


@pytest.mark.device
def test_padding_is_not_chosen_if_cublas_would_repack_much_of_the_copies():
    from gpukit._cuda import matmul_choice

    p = problem(gk.matmul, (3001, 2999), (4, 2999, 1001), "x", "float16", workspace_limit=10**9)
    assert matmul_choice.prefers_padding(p, HOPPER)
    assert not matmul_choice.prefers_padding(p, TURING)


@settings(max_examples=40)
@given(
    batches=st.sampled_from(BATCHES),
    sides=st.permutations([3, 14, 45]) | st.permutations([1, 2, 700]),
    flags=st.tuples(st.booleans(), st.booleans()),
    room=st.sampled_from([0, 2**20]),
    seed=st.integers(0, 999),
)
@example(batches=((), ()), sides=(700, 1, 1), flags=(False, False), room=0, seed=0)
def test_gradients_that_conjugate_in_pieces(xp, batches, sides, flags, room, seed):
    rng, (m, n, k), dtype = np.random.default_rng(seed), sides, np.complex64
    x = random(rng, (*batches[0], *(m, k)[:: -1 if flags[0] else 1]), dtype)
    y = random(rng, (*batches[1], *(k, n)[:: -1 if flags[1] else 1]), dtype)
    dout = random(rng, (*np.broadcast_shapes(*batches), m, n), dtype)
    alpha = (1, 0.6 - 0.8j)[seed % 3 > 0]
    exact = oracle(*map(wide, (x, y, dout)), *flags, alpha)[1:]
    terms = oracle(*(abs(wide(array)) for array in (x, y, dout)), *flags, 1)[1:]
    options = {"transpose_x": flags[0], "transpose_y": flags[1], "alpha": alpha}
    options["strategy"] = "cublas"
    pieces = mock.patch("gpukit._numpy.matmul._BLOCK", room + 500) if xp is np else room_of(room)
    with pieces:
        for name, value, size in [*zip("xy", exact, terms, strict=True)] * 2:  # perhaps replayed
            arrays = [in_some_layout(xp, a, rng) if seed % 2 else on(xp, a) for a in (dout, x, y)]
            assert_close(gk.matmul_grad(*arrays, **options, wrt=name), value, size)


@pytest.mark.parametrize(
    ("strategy", "transpose_x"), [("auto", False), ("auto", True), ("cublas", True)]
)
def test_the_conjugate_of_a_large_operand_is_never_made_whole(xp, strategy, transpose_x):
    x = xp.full((2**13, 32)[:: -1 if transpose_x else 1], 1j, np.complex64)
    y, dout, small = xp.ones((32, 1), x.dtype), xp.ones((2**13, 1), x.dtype), x.nbytes // 16
    options = {"wrt": "y", "strategy": strategy, "transpose_x": transpose_x}
    with mock.patch("gpukit._numpy.matmul._BLOCK", small // 8) if xp is np else room_of(small):
        gk.matmul_grad(dout, x, y, **options)
        with peak_bytes(xp) as peak:
            dy = gk.matmul_grad(dout, x, y, **options)
    assert_equal(dy, np.full(y.shape, -1j * len(dout)))
    assert peak() < x.nbytes // 2


@pytest.mark.device
def test_cublas_takes_the_adjoints_of_plain_matrices_in_place(cupy):
    dout, x, y = (cupy.full((3, 64, 64), value, np.complex64) for value in (1, 2j, 3j))
    with replanned(), mock.patch("gpukit._cuda.arrays.copy") as copy:
        dx, dy = gk.matmul_grad(dout, x, y, strategy="cublas")
    assert_equal(dx, np.full(x.shape, -3j * 64))
    assert_equal(dy, np.full(y.shape, -2j * 64))
    copy.assert_not_called()
