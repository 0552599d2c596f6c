"""The rule by which "auto" chooses a convolution's strategy, and the sweep that checks it."""

import json

import numpy as np
import pytest
from helpers import assert_close, assert_same_bits, on, random, wide

import gpukit as gk
from gpukit._cuda import conv_choice
from gpukit._ops.dispatch import Inspect

HOPPER_SHARED = 227 * 2**10


def problem(x, w, wrt, **options):
    x, w = (np.broadcast_to(np.float32(0), shape) for shape in (x, w))
    plan = gk.conv2d(x, w, **options, out=Inspect)
    dy = np.broadcast_to(np.float32(0), plan.job.results[0].shape)
    return (gk.conv2d_grad(dy, x, w, **options, wrt=wrt, out=Inspect) if wrt else plan).job.problem


@pytest.mark.parametrize(
    ("x", "w", "options", "direct"),
    [
        ((3, 1, 1500, 1700), (1, 1, 13, 21), {"padding": "same"}, (True, True, True)),
        ((40, 70, 50, 60), (70, 1, 5, 5), {"groups": 70}, (True, True, True)),
        ((5, 3, 900, 700), (3, 3, 5, 5), {}, (True, True, True)),
        ((30, 48, 40, 40), (80, 48, 3, 3), {}, (False, False, False)),
        ((20, 3, 200, 240), (90, 3, 11, 11), {"stride": 4}, (True, True, False)),
    ],
)
def test_few_channels_go_to_direct_pass_by_pass(x, w, options, direct):
    problems = (problem(x, w, wrt, **options) for wrt in (None, "x", "w"))
    assert tuple(conv_choice.prefers_direct(p, HOPPER_SHARED) for p in problems) == direct


@pytest.mark.device
def test_each_gradient_can_have_its_own_strategy(cupy, rng, monkeypatch):
    monkeypatch.setattr("gpukit._cuda.conv.prefers_direct", lambda p, _: "x" in p.wrt)
    arrays = [random(rng, s, "float32") for s in ((2, 5, 17, 9), (2, 3, 19, 11), (5, 3, 3, 3))]
    dy, x, w = on(cupy, *arrays)
    dw, db, dx = gk.conv2d_grad(dy, x, w, wrt=("w", "bias", "x"))
    assert_same_bits(dx, gk.conv2d_grad(dy, x, w, wrt="x", strategy="direct"))
    assert_same_bits(dw, gk.conv2d_grad(dy, x, w, wrt="w", strategy="im2col"))
    assert_close(db, wide(dy).sum((0, 2, 3)), abs(wide(dy)).sum((0, 2, 3)))


@pytest.mark.device
@pytest.mark.parametrize("family", ["conv2d", "local_share", "matmul_grad"])
def test_the_sweep_checks_and_times_every_strategy(family, capsys):
    from benchmarks import sweep

    assert sweep.main([family, "--random", "1", "--elements", "500"]) == 0
    *rows, summary = map(json.loads, capsys.readouterr().out.splitlines())
    assert all(len(row["ms"]) >= 3 for row in rows)
    assert summary["auto over best"]["worst"] >= 1
