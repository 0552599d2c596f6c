"""Later calls of a plan replay the launches of its first, on their own arrays."""

import numpy as np
import pytest
from helpers import assert_same_bits, on, random
from tilings import replanned, route

import gpukit as gk

pytestmark = pytest.mark.device

IMAGES = (2, 8, 6, 6), (2, 8, 6, 6), (8, 8, 3, 3)
STACKS = (3, 8, 8), (3, 8, 8), (8, 8)
ALL = {"padding": 1, "flip": True, "wrt": ("x", "w", "bias")}
CALLS = [
    *((gk.conv2d_grad, IMAGES, ALL | {"strategy": s}) for s in ("direct", "stencil")),
    (gk.conv2d_grad, IMAGES, ALL | {"strategy": "implicit_gemm", "mode": "wrap"}),
    (gk.matmul_grad, ((3, 8, 7), (3, 8, 9), (9, 7)), {"strategy": "padded"}),
    *((gk.matmul_grad, STACKS, {"strategy": s}) for s in ("cublas", "gemm", "skinny")),
]


def refuse(*_):
    raise AssertionError("the runner was called again")


def afresh(f, *operands, **options):
    with replanned():
        return f(*operands, **options)


@pytest.mark.parametrize(("f", "shapes", "options"), CALLS)
def test_a_replay_gives_the_same_bits(cupy, rng, monkeypatch, f, shapes, options):
    first, second = (on(cupy, *(random(rng, s, "float16") for s in shapes)) for _ in range(2))
    with route("x", "dy", "w", "dx", "parts"):
        expected = afresh(f, *second, **options)
        f(*first, **options)
        monkeypatch.setattr("gpukit._cuda.replay._record", refuse)
        monkeypatch.setattr("gpukit._cuda.replay.keep", refuse)
        monkeypatch.setattr("gpukit._cuda.replay.call", refuse)
        results = f(*second, **options)
    for result, value in zip(results, expected, strict=True):
        assert_same_bits(result, value)


@pytest.mark.parametrize("strategy", ["cublas", "gemm", "small"])
def test_what_a_tape_must_not_be_mistaken_for(cupy, rng, strategy):
    x, y, z = on(cupy, *random(rng, (3, 8, 8), "float32"))
    shifted = on(cupy, random(rng, 65, "float32"))[1:].reshape(8, 8)
    two, three = (on(cupy, np.array(value, "float32")) for value in (2, 3))
    calls = [(x, x, 1.0), (x, y, 1.0), (z, z, 1.0), (y.T, z, 1.0), (shifted, z, 1.0)]
    calls += [(x, y, alpha) for alpha in (2.0, 0.0, -0.0, 1e-40, 1e-40, two, three)]
    expected = [afresh(gk.matmul, a, b, alpha=alpha, strategy=strategy) for a, b, alpha in calls]
    for (a, b, alpha), value in zip(calls, expected, strict=True):
        assert_same_bits(gk.matmul(a, b, alpha=alpha, strategy=strategy), value)


def test_a_call_of_many_launches_is_not_kept(cupy, monkeypatch):
    from gpukit._cuda import replay

    tapes, record = [], replay._record
    monkeypatch.setattr(replay, "_record", lambda *a: tapes.append(record(*a)) or tapes[-1])
    dy, x, w = cupy.ones((40, 1, 4, 4)), cupy.ones((40, 1, 4, 4)), cupy.ones((1, 1, 3, 3))
    options = {"padding": 1, "mode": "wrap", "strategy": "direct", "workspace_limit": 288}
    for _ in range(2):
        assert (gk.conv2d_grad(dy, x, w, wrt="x", **options) == 9).all()
    assert [(tape.spoilt, len(tape.steps)) for tape in tapes] == [(True, replay._MOST_STEPS)]


def test_a_gradient_that_is_cleared_first_is_cleared_again(cupy):
    dout, x, y = cupy.ones((2, 0)), cupy.ones((2, 3)), cupy.ones((3, 0))
    for _ in range(2):
        out = cupy.ones((2, 3))
        assert not gk.matmul_grad(dout, x, y, wrt="x", out=out).any()
