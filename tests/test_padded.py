"""The "padded" strategy of `matmul`, and its slabs."""

import math
from unittest import mock

import numpy as np
import pytest
from helpers import assert_close, assert_equal, assert_same_bits, on, random, wide
from hypothesis import given, settings
from hypothesis import strategies as st
from matmul_oracle import in_some_layout, oracle
from test_strategy_choice import problem
from tilings import replanned

import gpukit as gk

pytestmark = pytest.mark.device

SIDES = st.sampled_from([9, 2, 3, 16, 37, 70])
BATCHES = [((), ()), ((5,), (5,)), ((4,), ()), ((), (3,)), ((1, 5, 1), (2,)), ((2,), (3, 1))]


def in_slabs(count):
    from gpukit._cuda import padded_shapes

    return mock.patch.object(padded_shapes, "padding", lambda p: padded_shapes._cut(p, count, 0))


@settings(max_examples=60)
@given(
    batches=st.sampled_from(BATCHES),
    sides=st.tuples(SIDES, st.sampled_from([7, 2, 33, 130]), SIDES),
    flags=st.tuples(st.booleans(), st.booleans()),
    slabs=st.integers(1, 4),
    seed=st.integers(0, 999),
)
def test_every_pass_in_any_number_of_slabs(cupy, batches, sides, flags, slabs, seed):
    rng, (m, n, k) = np.random.default_rng(seed), sides
    dtype = rng.choice(["float16", "bfloat16", "float32"])
    x = random(rng, (*batches[0], *(m, k)[:: -1 if flags[0] else 1]), dtype)
    y = random(rng, (*batches[1], *(k, n)[:: -1 if flags[1] else 1]), dtype)
    dout = random(rng, (*np.broadcast_shapes(*batches), m, n), dtype)
    operands = [in_some_layout(cupy, a, rng) if seed % 2 else on(cupy, a) for a in (dout, x, y)]
    options = {"transpose_x": flags[0], "transpose_y": flags[1], "strategy": "padded"}
    options["alpha"] = on(cupy, np.array(-0.75)) if seed % 3 == 0 else -0.75
    with in_slabs(slabs), replanned():
        results = (gk.matmul(*operands[1:], **options), *gk.matmul_grad(*operands, **options))
        for wrt, result in zip("xy", results[1:], strict=True):
            assert_same_bits(gk.matmul_grad(*operands, wrt=wrt, **options), result)
    exact = oracle(*map(wide, (x, y, dout)), *flags, -0.75)
    terms = oracle(*(abs(wide(array)) for array in (x, y, dout)), *flags, 0.75)
    for result, value, size in zip(results, exact, terms, strict=True):
        assert_close(result, value, size)


@pytest.mark.parametrize("start", range(1, 9))
def test_nothing_is_written_beside_a_result(cupy, start):
    around = cupy.zeros(5 * 11 + 20, "float16")
    out = around[start : start + 55].reshape(5, 11)
    gk.matmul(
        cupy.ones((5, 3), "float16"), cupy.ones((3, 11), "float16"), strategy="padded", out=out
    )
    assert_equal(around, np.repeat([0, 3, 0], [start, 55, 20 - start]))


def test_auto_takes_views_and_wider_results_in_place(cupy, rng, monkeypatch):
    monkeypatch.setattr("gpukit._cuda.matmul_choice.prefers_padding", lambda *_: True)
    resize = mock.Mock(side_effect=AssertionError)
    monkeypatch.setattr("gpukit._cuda.padded._resize", resize)
    x = on(cupy, random(rng, (9, 9), "float16"))
    with replanned():
        assert_same_bits(gk.matmul(x.T, x), gk.matmul(x.T, x, strategy="cublas"))
        dx = gk.matmul_grad(x, x, x, wrt="x", out=cupy.empty((9, 9), "float32"))
        assert_close(dx, wide(x) @ wide(x).T, abs(wide(x)) @ abs(wide(x)).T)
        with pytest.raises(AssertionError):
            gk.matmul(x, x)


@pytest.mark.parametrize("wrt", [None, "x", ("x", "y")])
@pytest.mark.parametrize(
    ("x", "y"),
    [((5001, 3999), (3999, 4001)), ((70, 501, 999), (999, 1001)), ((501, 499), (300, 499, 251))],
)
def test_the_workspace_is_within_the_results_and_64_mb_or_the_limit(x, y, wrt):
    from gpukit._cuda import padded_shapes

    p = problem(gk.matmul, x, y, wrt, "float16")
    results = sum(2 * math.prod(padded_shapes.shapes(p)[name]) for name in p.wrt or ("out",))
    assert padded_shapes.padding(p).workspace_bytes(p) < results + 64e6
    roomy = problem(gk.matmul, x, y, wrt, "float16", workspace_limit=10**9)
    assert padded_shapes.padding(roomy).slabs == 1
    assert padded_shapes.obstacle(problem(gk.matmul, x, y, wrt, "float16", workspace_limit=10**6))
