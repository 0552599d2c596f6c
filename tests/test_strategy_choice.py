"""The rules by which "auto" chooses a strategy, and the sweep that checks them."""

import json
import time

import numpy as np
import pytest
from helpers import assert_close, assert_same_bits, on, random, wide
from tilings import replanned

import gpukit as gk
from gpukit._cuda import conv_choice, implicit_gemm_routes
from gpukit._cuda.gemm_shapes import Card
from gpukit._ops.dispatch import Inspect

HOPPER, AMPERE, TURING = Card(90, 132, 227 * 2**10), Card(86, 84, 99 * 2**10), Card(75, 40, 2**16)


def problem(f, a, b, wrt, dtype="float32", **options):
    a, b = (np.broadcast_to(np.zeros((), dtype), shape) for shape in (a, b))
    plan = f(a, b, **options, out=Inspect)
    dout = np.broadcast_to(a.flat[0], plan.job.results[0].shape)
    f_grad = getattr(gk, f"{f.__name__}_grad")
    return (f_grad(dout, a, b, **options, wrt=wrt, out=Inspect) if wrt else plan).job.problem


@pytest.mark.parametrize(
    ("x", "w", "options", "card", "expected"),
    [
        ((3, 1, 1500, 1700), (1, 1, 13, 21), {"padding": "same"}, HOPPER, "direct"),
        ((40, 70, 50, 60), (70, 1, 5, 5), {"groups": 70, "padding": 2}, HOPPER, "stencil"),
        ((40, 70, 50, 60), (70, 1, 5, 5), {"groups": 70, "stride": 2}, HOPPER, "direct"),
        ((30, 48, 40, 40), (80, 48, 3, 3), {}, HOPPER, "implicit_gemm"),
        ((30, 48, 40, 40), (80, 48, 3, 3), {"dtype": "float16"}, AMPERE, "implicit_gemm"),
        ((30, 256, 20, 20), (300, 256, 3, 3), {}, AMPERE, "im2col"),
        ((30, 256, 20, 20), (300, 256, 3, 3), {"dtype": "float16"}, TURING, "im2col"),
        ((30, 48, 40, 40), (80, 48, 3, 3), {"dtype": "complex64"}, HOPPER, "im2col"),
        ((20, 3, 200, 240), (90, 3, 11, 11), {"stride": 4}, HOPPER, "implicit_gemm"),
    ],
)
def test_each_pass_of_a_convolution_goes_where_it_should(x, w, options, card, expected):
    problems = (problem(gk.conv2d, x, w, wrt, **options) for wrt in (None, "x", "w"))
    assert [conv_choice.ranked(p, card)[0] for p in problems] == [expected] * 3


@pytest.mark.parametrize(
    ("x", "w", "wrt", "options"),
    [
        ((1, 1, 1, 2**24), (1, 1, 1, 2**22), "x", {"stride": (1, 256), "dtype": "float16"}),
        ((1, 64, 7, 2**20), (1, 64, 1, 2**20), None, {"dilation": (2**40, 1), "mode": "wrap"}),
    ],
)
def test_extreme_shapes_are_planned_at_once(x, w, wrt, options):
    p, start = problem(gk.conv2d, x, w, wrt, **options), time.process_time()
    assert {"direct", "im2col"} <= set(conv_choice.ranked(p, HOPPER))
    assert time.process_time() - start < 3


@pytest.mark.parametrize(
    ("x", "stride"), [((3, 1, 32768, 32768), 32768), ((2049, 64, 128, 128), 4)]
)
def test_images_past_32_bits_stay_off_the_core_though_their_padded_copy_fits(x, stride):
    options = {"padding": 1, "stride": stride, "mode": "reflect"}
    p = problem(gk.conv2d, x, (64, x[1], 3, 3), None, "float16", **options)
    assert "fewer than 2^31" in implicit_gemm_routes.obstacle(p, HOPPER)
    assert "implicit_gemm" not in conv_choice.ranked(p, HOPPER)


def test_many_tiles_with_long_filters_are_planned_at_once():
    shapes = (1, 1, 1, 2**16), (1, 1, 2**14, 1, 1, 2**14, 1)
    p, start = problem(gk.local_share_conv2d, *shapes, "x", "float16"), time.process_time()
    assert "im2col" in conv_choice.ranked(p, HOPPER)
    assert time.process_time() - start < 3


def test_a_large_strided_input_gradient_is_written_with_its_channels_last():
    shapes, options = ((70, 128, 54, 58), (128, 128, 3, 3)), {"stride": 2, "padding": 1}
    p = problem(gk.conv2d, *shapes, "x", precision="tf32", **options)
    assert "turned" in implicit_gemm_routes.plan(p, HOPPER)["x"].buffers


def test_short_float32_sums_are_not_split():
    shapes = (64, 24, 64, 64), (256, 24, 1, 1)
    assert "implicit_gemm" not in conv_choice.ranked(problem(gk.conv2d, *shapes, None), HOPPER)
    halves = problem(gk.conv2d, *shapes, None, "float16")
    assert conv_choice.ranked(halves, HOPPER)[0] == "implicit_gemm"


@pytest.mark.device
def test_each_gradient_can_have_its_own_strategy(cupy, rng, monkeypatch):
    monkeypatch.setattr(
        conv_choice, "ranked", lambda p, _: ["direct" if "x" in p.wrt else "im2col"]
    )
    arrays = [random(rng, s, "float32") for s in ((2, 5, 17, 9), (2, 3, 19, 11), (5, 3, 3, 3))]
    dy, x, w = on(cupy, *arrays)
    with replanned():
        dw, db, dx = gk.conv2d_grad(dy, x, w, wrt=("w", "bias", "x"))
    assert_same_bits(dx, gk.conv2d_grad(dy, x, w, wrt="x", strategy="direct"))
    assert_same_bits(dw, gk.conv2d_grad(dy, x, w, wrt="w", strategy="im2col"))
    assert_close(db, wide(dy).sum((0, 2, 3)), abs(wide(dy)).sum((0, 2, 3)))


@pytest.mark.device
@pytest.mark.parametrize(
    ("x", "y", "dtype", "card", "expected"),
    [
        ((3001, 2999), (2999, 3100), "float32", HOPPER, "x y"),
        ((3000, 3000), (3000, 3104), "float16", HOPPER, ""),
        ((3001, 2999), (2999, 3100), "float64", HOPPER, "x y"),
        ((3000, 3000), (3000, 3104), "float64", HOPPER, ""),
        ((3001, 2999), (2999, 3100), "float32", AMPERE, ""),
        ((400, 600), (200, 600, 304), "float64", HOPPER, "x"),
        ((30, 1, 200, 120), (31, 120, 296), "float16", HOPPER, "x y"),
        ((3, 1), (100000, 1, 48), "float64", HOPPER, ""),
        ((4, 520), (4600, 520, 7), "float16", HOPPER, "x y"),
        ((90001, 5, 7), (90001, 7, 3), "float64", HOPPER, "small"),
        ((3, 3), (90001, 3, 3), "float32", HOPPER, "small"),
        ((90001, 3, 3), (3, 3), "float32", HOPPER, "skinny"),
        ((900001, 13), (13, 17), "float32", HOPPER, "skinny"),
        ((9001, 7001), (7001,), "float16", HOPPER, "skinny"),
        ((20000, 1, 90), (20000, 90, 8), "float64", HOPPER, ""),
        ((20000, 1, 90), (20000, 90, 1), "float64", HOPPER, "skinny"),
        ((40000, 1, 3), (40000, 3, 90), "float64", HOPPER, "skinny"),
        ((40000, 5, 50), (40000, 50, 1), "float16", HOPPER, "skinny"),
        ((1, 1), (100000, 1, 41), "float32", HOPPER, "skinny"),
        ((16, 16), (16, 16), "float32", HOPPER, ""),
        ((11528, 128), (128, 128), "bfloat16", HOPPER, "y"),
        ((11520, 128), (128, 128), "bfloat16", HOPPER, ""),
    ],
)
def test_the_gradients_of_a_product_go_where_they_should(x, y, dtype, card, expected):
    from gpukit._cuda import matmul_choice

    p = problem(gk.matmul, x, y, ("x", "y"), dtype)
    on_core = [name for name in "xy" if matmul_choice.prefers_core(p, name, card)]
    assert (matmul_choice.fused(p)[:1] or on_core) == expected.split()


@pytest.mark.device
@pytest.mark.parametrize(
    ("x", "y", "dtype", "card", "expected"),
    [
        ((3001, 2999), (2999, 3100), "float16", HOPPER, True),
        ((3001, 2999), (2999, 3100), "float16", TURING, True),
        ((3001, 2999), (2999, 3100), "bfloat16", TURING, False),
        ((40, 500, 1001), (1001, 999), "bfloat16", HOPPER, True),
        ((3001, 3000), (3000, 3104), "float16", HOPPER, False),
        ((3001, 2999), (2999, 3100), "float64", HOPPER, False),
        ((301, 299), (299, 310), "float16", HOPPER, False),
        ((9001, 7001), (7001, 3), "float16", HOPPER, False),
    ],
)
def test_only_much_work_on_misaligned_lines_is_padded(x, y, dtype, card, expected):
    from gpukit._cuda import matmul_choice

    for wrt in (None, ("x", "y")):
        assert matmul_choice.prefers_padding(problem(gk.matmul, x, y, wrt, dtype), card) == expected


@pytest.mark.device
@pytest.mark.parametrize(
    ("x", "y"),
    [
        ((900, 70, 1), (900, 1, 9)),
        ((70, 1), (900, 1, 9)),
        ((1, 1), (9000, 1, 90)),
        ((9000, 70, 1), (9000, 1, 1)),
        ((70, 1), (9000, 1, 1)),
    ],
)
def test_stacks_of_outer_products_get_their_own_kernel(x, y):
    from gpukit._cuda import matmul, matvec

    p = problem(gk.matmul, x, y, None, "float32")
    assert next(s.name for s in matmul.strategies(p) if s.available) == "skinny"
    assert isinstance(matmul._method("skinny", p), matvec.Outer)


@pytest.mark.device
@pytest.mark.parametrize("wrt", [None, ("x", "y")], ids=["product", "gradients"])
@pytest.mark.parametrize("sides", [(40, 1, 1), (1, 40, 1), (1, 1, 40)], ids=str)
def test_stacks_of_single_lines_are_kept_from_cublas(sides, wrt):
    from gpukit._cuda import matmul

    m, n, k = sides
    p = problem(gk.matmul, (9000, m, k), (9000, k, n), wrt, "float64")
    assert next(s.name for s in matmul.strategies(p) if s.available) == "skinny"


@pytest.mark.device
@pytest.mark.parametrize(
    ("x", "y", "dtype"),
    [
        ((16000, 8000), (8000,), "float64"),
        ((16001, 8003), (8003,), "float64"),
        ((16001,), (16001, 8003), "float64"),
        ((800, 170, 120), (120, 1), "float32"),
    ],
)
def test_one_matrix_times_a_vector_is_kept_from_the_core(x, y, dtype):
    from gpukit._cuda import matmul_choice

    assert not matmul_choice.prefers_core(problem(gk.matmul, x, y, None, dtype), "out", HOPPER)


@pytest.mark.device
def test_one_gradient_on_the_core_and_one_through_cublas(cupy, rng, monkeypatch):
    monkeypatch.setattr("gpukit._cuda.matmul_choice.prefers_core", lambda p, name, _: name == "y")
    operands = on(cupy, *(random(rng, s, "float32") for s in ((3, 9, 40), (3, 9, 33), (33, 40))))
    with replanned():
        results = gk.matmul_grad(*operands)
        assert gk.strategies(gk.matmul_grad, *operands)[0].name == "gemm"
    for result, wrt, name in zip(results, "xy", ("cublas", "gemm"), strict=True):
        assert_same_bits(result, gk.matmul_grad(*operands, wrt=wrt, strategy=name))


@pytest.mark.device
@pytest.mark.parametrize("family", ["conv2d", "local_share", "matmul_grad"])
def test_the_sweep_checks_and_times_every_strategy(family, capsys):
    from benchmarks import sweep

    assert sweep.main([family, "--random", "1", "--elements", "500"]) == 0
    *rows, summary = map(json.loads, capsys.readouterr().out.splitlines())
    assert all(len(row["ms"]) >= 3 for row in rows)
    assert summary["auto over best"]["worst"] >= 1
