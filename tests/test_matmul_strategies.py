"""The strategies of `matmul` that use gpukit's own kernels."""

import numpy as np
import pytest
from helpers import FLOATING, REALS, assert_close, assert_equal, assert_same_bits, on, random, wide
from hypothesis import given, settings
from hypothesis import strategies as st
from matmul_oracle import in_some_layout, oracle
from tilings import only, replanned

import gpukit as gk
from gpukit.verify._families import FAMILIES

pytestmark = pytest.mark.device

SMALL, LONG = st.sampled_from([4, 1, 2, 3, 7, 10, 24, 32]), st.sampled_from([64, 33, 130, 2500])
STACKED = st.sampled_from([(), (3,), (2, 35), (0,)]).map(lambda batch: (batch, batch))
ONE = st.just(1)
#: For each kernel, its strategy, the operands' batches, and m, n and k.
KINDS = {
    "gemm": (
        "gemm",
        st.sampled_from([((), ()), ((2,), (2,)), ((3, 1), (2,)), ((2, 1, 2), (3, 1)), ((0,), ())]),
        st.tuples(SMALL, SMALL, SMALL | LONG),
    ),
    "small": ("small", STACKED, st.tuples(SMALL, SMALL, SMALL)),
    "shared": (
        "small",
        st.sampled_from([((), (3,)), ((1, 1), (2, 35)), ((2, 35), ()), ((), (1200,)), ((), (0,))]),
        st.tuples(SMALL, SMALL, SMALL),
    ),
    "tall": ("skinny", st.sampled_from([((), ()), ((3,), ())]), st.tuples(LONG, SMALL, SMALL)),
    "vector": (
        "skinny",
        st.sampled_from([((), ()), ((2,), (2,))]),
        st.tuples(SMALL, ONE, LONG) | st.tuples(ONE, LONG, SMALL) | st.tuples(ONE, SMALL, LONG),
    ),
    "outer": ("skinny", STACKED, st.tuples(SMALL | LONG, SMALL | LONG, ONE)),
}


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=14)
@given(data=st.data(), flags=st.tuples(st.booleans(), st.booleans()), seed=st.integers(0, 999))
def test_every_pass(cupy, kind, data, flags, seed):
    name, batches, sides = KINDS[kind]
    rng, (x_batch, y_batch), (m, n, k) = (
        np.random.default_rng(seed),
        *map(data.draw, (batches, sides)),
    )
    dtype, flags = (
        rng.choice(REALS if name == "gemm" else FLOATING),
        (flags[0] and kind != "tall", flags[1]),
    )
    x = random(rng, (*x_batch, *(m, k)[:: -1 if flags[0] else 1]), dtype)
    y = random(rng, (*y_batch, *(k, n)[:: -1 if flags[1] else 1]), dtype)
    dout = random(rng, (*np.broadcast_shapes(x_batch, y_batch), m, n), dtype)

    def placed(array):
        layouts = (
            lambda: on(cupy, array),
            lambda: on(cupy, np.append(array.dtype.type(0), array))[1:].reshape(array.shape),
            lambda: on(cupy, np.ascontiguousarray(array.mT)).swapaxes(-1, -2),
            lambda: in_some_layout(cupy, array, rng),
        )
        return layouts[rng.choice([0, 0, 1, 2, 3])]()

    options = {"transpose_x": flags[0], "transpose_y": flags[1], "strategy": name}
    options["alpha"] = on(cupy, np.array(-0.75)) if seed % 3 == 0 else -0.75
    options["workspace_limit"] = 1000 if seed % 4 == 0 else None
    operands = [placed(array) for array in (dout, x, y)]
    results = (gk.matmul(*operands[1:], **options), *gk.matmul_grad(*operands, **options))
    exact = oracle(*map(wide, (x, y, dout)), *flags, -0.75)
    terms = oracle(*(abs(wide(array)) for array in (x, y, dout)), *flags, 0.75)
    for result, value, size in zip(results, exact, terms, strict=True):
        assert result.dtype == dtype
        assert_close(result, value, size)
    assert_same_bits(results[2], gk.matmul_grad(*operands, **options)[1])


@pytest.mark.parametrize(
    ("name", "x", "y", "flags", "dtype"),
    [
        ("small", (9, 24, 8), (9, 8, 32), (False, False), "float16"),
        ("small", (3, 24, 16), (3, 8, 24), (True, True), "bfloat16"),
        ("skinny", (1100, 24), (16, 24), (False, True), "float16"),
        ("skinny", (2, 37, 8), (8, 8), (False, False), "bfloat16"),
        ("small", (19, 23, 9), (19, 9, 31), (False, False), "bfloat16"),
        ("small", (3, 17, 10), (3, 8, 17), (True, True), "float16"),
        ("small", (5, 12, 20), (5, 20, 16), (False, False), "float16"),
        ("skinny", (1101, 15), (15, 27), (False, False), "float16"),
        ("small", (70, 9, 24), (9, 8), (True, False), "bfloat16"),
    ],
)
def test_16_bit_sides_of_8_or_more_on_the_tensor_cores(cupy, rng, name, x, y, flags, dtype):
    options = {"transpose_x": flags[0], "transpose_y": flags[1], "alpha": 0.5}
    x, y = random(rng, x, dtype), random(rng, y, dtype)
    dout = random(rng, gk.matmul(x, y, **options).shape, dtype)
    operands, options["strategy"] = on(cupy, dout, x, y), name
    results = (gk.matmul(*operands[1:], **options), *gk.matmul_grad(*operands, **options))
    exact = oracle(*map(wide, (x, y, dout)), *flags, 0.5)
    terms = oracle(*(abs(wide(array)) for array in (x, y, dout)), *flags, 0.5)
    for result, value, size in zip(results, exact, terms, strict=True):
        assert_close(result, value, size)
    x.flat[-1] = np.inf
    spoilt = gk.matmul(on(cupy, x), operands[2], **options)
    assert np.sum(~np.isfinite(wide(spoilt))) == spoilt.shape[-1]


CALLS = [
    ("gemm", (40, 40), (40, 40)),
    ("padded", (3, 41, 39), (39, 40)),
    ("small", (5, 7, 7), (5, 7, 7)),
    ("small", (5, 7), (400, 7, 3)),
    ("small", (5, 7), (400, 7, 1)),
    ("skinny", (1030, 7), (7, 7)),
    ("skinny", (130, 40), (40,)),
    ("skinny", (40,), (40, 2100)),
    ("skinny", (3, 70, 1), (1, 41)),
]


@pytest.mark.parametrize(("name", "x", "y"), CALLS)
def test_one_gradient_of_16_bit_data_in_float32(cupy, name, x, y):
    x, y = (cupy.full(shape, 300, "float16") for shape in (x, y))
    dout = cupy.full((gk.asnumpy(x).astype(int) @ gk.asnumpy(y)).shape, 300, "float16")
    exact = oracle(*map(wide, (x, y, dout)), False, False, 1)
    for wrt, operand, expected in zip("xy", (x, y), exact[1:], strict=True):
        out = cupy.empty(operand.shape, "float32")
        assert_close(gk.matmul_grad(dout, x, y, strategy=name, wrt=wrt, out=out), expected)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("name", "x", "y"), CALLS[2:])
def test_complex_gradients_conjugate_the_other_operand(cupy, rng, name, x, y, transposed):
    x, y = (random(rng, shape, "complex64") for shape in (x, y))
    dout, alpha = random(rng, (x @ y).shape, "complex64"), 0.6 - 0.8j
    exact = oracle(*map(wide, (x, y, dout)), False, False, alpha)
    terms = oracle(*(abs(wide(array)) for array in (x, y, dout)), False, False, 1)
    options = {"strategy": name, "alpha": alpha, "transpose_y": transposed}
    operands = on(cupy, dout, x, y.mT.copy() if transposed and y.ndim > 1 else y)
    dx, dy = map(gk.asnumpy, gk.matmul_grad(*operands, **options))
    results = gk.matmul(*operands[1:], **options), dx, dy.mT if transposed and y.ndim > 1 else dy
    for result, value, size in zip(results, exact, terms, strict=True):
        assert_close(result, value, size)


@pytest.mark.parametrize(("name", "x", "y"), CALLS)
def test_what_is_not_finite_reaches_only_its_own_sums(cupy, name, x, y):
    x, y = np.ones(x, np.float32), np.ones(y, np.float32)
    dout = np.ones_like(x @ y)
    x.flat[-1], y.flat[0], dout.flat[-1] = np.inf, np.nan, -np.inf
    with np.errstate(all="ignore"):
        exact = oracle(*map(wide, (x, y, dout)), False, False, 1)
    x, y, dout = on(cupy, x, y, dout)
    results = (gk.matmul(x, y, strategy=name), *gk.matmul_grad(dout, x, y, strategy=name))
    for result, expected in zip(results, exact, strict=True):
        assert_equal(result, expected)


@pytest.mark.parametrize("start", range(8))
@pytest.mark.parametrize(("m", "n"), [(35, 1), (33, 3), (3, 37), (2, 2100)])
def test_outer_products_fill_a_result_at_any_address_and_no_more(cupy, rng, m, n, start):
    shapes = ((3, 1, 3)[start % 3], m, 1), ((3, 3, 1)[start % 3], 1, n)
    x, y = (rng.integers(1, 9, shape).astype("float16") for shape in shapes)
    around = cupy.zeros(3 * m * n + 20, "float16")
    out = around[start : start + 3 * m * n].reshape(3, m, n)
    gk.matmul(*on(cupy, x, y), strategy="skinny", out=out)
    assert_equal(around, np.pad((x * y).ravel(), (start, 20 - start)))


@pytest.mark.parametrize("flags", [(False, False), (True, False), (False, True), (True, True)])
@pytest.mark.parametrize(
    ("x_batch", "y_batch", "m", "n", "k"),
    [
        ((5,), (5,), 1, 1, 70),
        ((), (), 1, 1, 4099),
        ((5,), (5,), 70, 1, 1),
        ((2,), (2,), 4099, 1, 1),
        ((5,), (5,), 1, 70, 1),
        ((), (5,), 1, 70, 1),
    ],
)
def test_two_sides_of_1_keep_the_lanes_busy(
    cupy, rng, monkeypatch, x_batch, y_batch, m, n, k, flags
):
    """No such product has sums down columns, which would be single or of one term."""
    from gpukit._cuda import kernels

    load, loaded = kernels.load, set()
    monkeypatch.setattr(kernels, "load", lambda *a, **k: loaded.add(a[1]) or load(*a, **k))
    x = random(rng, (*x_batch, *(m, k)[:: -1 if flags[0] else 1]), "float32")
    y = random(rng, (*y_batch, *(k, n)[:: -1 if flags[1] else 1]), "float32")
    dout = random(rng, (*y_batch, m, n), "float32")
    operands = on(cupy, dout, x, y)
    options = {"transpose_x": flags[0], "transpose_y": flags[1], "alpha": 3, "strategy": "skinny"}
    with replanned():
        results = (gk.matmul(*operands[1:], **options), *gk.matmul_grad(*operands, **options))
    assert "outer" in loaded
    assert "sum_down" not in loaded
    exact = oracle(*map(wide, (x, y, dout)), *flags, 3)
    terms = oracle(*(abs(wide(array)) for array in (x, y, dout)), *flags, 3)
    for result, value, size in zip(results, exact, terms, strict=True):
        assert_close(result, value, size)


def test_the_harness_takes_only_strategies_that_fit_every_pass(cupy):
    spec = {"x": [900_000, 3, 48], "y": [900_000, 48, 3]}
    shapes, zero = FAMILIES["matmul_grad"].shapes(spec), cupy.zeros((), "float32")
    inputs = {name: cupy.broadcast_to(zero, shape) for name, shape in shapes.items()}
    assert "padded" in [s.name for s in gk.strategies(gk.matmul_grad, **inputs) if s.available]
    assert sorted(FAMILIES["matmul_grad"].strategies(spec, inputs)) == ["cublas", "gemm"]


@pytest.mark.parametrize("name", ["cublas", "gemm"])
def test_tf32_is_not_used_for_the_widened_sums_of_16_bit_data(cupy, rng, name):
    dout, x = random(rng, (4, 16, 16), "float16"), random(rng, (16, 16), "float16")
    stack = cupy.broadcast_to(on(cupy, x), dout.shape)
    dy = gk.matmul_grad(on(cupy, dout), stack, stack[0], wrt="y", strategy=name, precision="tf32")
    assert_close(dy, wide(x).T @ wide(dout).sum(0), abs(wide(x)).T @ abs(wide(dout)).sum(0))


@pytest.mark.parametrize("name", ["cublas", "gemm"])
def test_one_plan_serves_new_values_and_layouts(cupy, rng, name):
    layouts = (
        lambda a: on(cupy, a),
        lambda a: on(cupy, np.append(a[0, 0, :1], a))[1:].reshape(a.shape),
        lambda a: on(cupy, np.ascontiguousarray(a.mT)).swapaxes(1, 2),
        lambda a: on(cupy, a),
    )
    for alpha, place in enumerate(layouts, start=1):
        x, y, dout = (rng.integers(-9, 9, (n, 8, 8)).astype("float32") for n in (1, 3, 3))
        operands, options = list(map(place, (dout, x, y))), {"alpha": alpha, "strategy": name}
        results = (gk.matmul(*operands[1:], **options), *gk.matmul_grad(*operands, **options))
        for result, expected in zip(results, oracle(x, y, dout, False, False, alpha), strict=True):
            assert_equal(result, expected)


@pytest.mark.parametrize("transpose_y", [False, True])
def test_the_parts_of_a_long_sum_lie_as_its_result_does(cupy, rng, transpose_y):
    dout, whole = random(rng, (2, 300, 40), "float32")
    x, y = whole[:, :24], np.ones((40, 24) if transpose_y else (24, 40), np.float32)
    operands = on(cupy, dout), on(cupy, whole)[:, :24], on(cupy, y)
    with only(lambda tiling: True, parts=3):
        dy = gk.matmul_grad(*operands, wrt="y", transpose_y=transpose_y, strategy="gemm")
    exact, terms = wide(x).T @ wide(dout), abs(wide(x)).T @ abs(wide(dout))
    assert_close(dy.T if transpose_y else dy, exact, terms)


def listed(cupy, x, y, **options):
    x, y = (cupy.broadcast_to(cupy.ones((), "float32"), shape) for shape in (x, y))
    dout = cupy.broadcast_to(
        x[(0,) * x.ndim],
        (*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1]),
    )
    return {s.name: s for s in gk.strategies(gk.matmul_grad, dout, x, y, **options)}


def test_strategies_say_why_not(cupy):
    square = listed(cupy, (99, 99), (99, 99))
    assert [name for name, s in square.items() if s.available] == ["cublas", "gemm", "padded"]
    assert "already" in listed(cupy, (99, 96), (96, 96))["padded"].reason
    assert "workspace" in listed(cupy, (99, 99), (99, 99), workspace_limit=9)["padded"].reason
    assert "at most 32" in square["small"].reason
    assert "broadcast" in listed(cupy, (2, 1, 4, 4), (3, 4, 4))["small"].reason
    assert "one matrix y" in listed(cupy, (2, 99, 4), (2, 4, 4))["skinny"].reason
    assert "2^31" in listed(cupy, (2**16, 2**15), (2**15, 2))["gemm"].reason
    assert "blocks" in listed(cupy, (2**31, 1, 1), (2**31, 1, 1))["skinny"].reason
    with pytest.raises(ValueError, match="gemm: it does not take complex data"):
        gk.matmul(cupy.ones(2, "complex64"), cupy.ones(2), strategy="gemm")


@pytest.mark.parametrize("limit", [None, 0, 10**5])
def test_workspaces_are_bounded(cupy, limit):
    shapes = [
        ((4 * 10**6, 16), (16, 16)),
        ((2**14, 2**13), (2**13, 1)),
        ((32, 1, 256, 128), (32, 128, 256)),
    ]
    for x, y in shapes:
        sizes = [s.workspace_bytes for s in listed(cupy, x, y, workspace_limit=limit).values()]
        assert max(sizes) <= (64 * 2**20 if limit is None else limit)
