"""Agreement with Paddle and MegEngine; see data/golden/README.md."""

import json

import numpy as np
import pytest
from helpers import ROOT, on

import gpukit as gk


def cases(*files):
    found = []
    for file in files:
        with np.load(ROOT / "tests/data/golden" / f"{file}.npz") as stored:
            for case in json.loads(str(stored["meta"]))["cases"]:
                name = case.pop("name")
                arrays = {
                    k.partition(".")[2]: stored[k] for k in stored if k.startswith(f"{name}.")
                }
                found.append(pytest.param(case, arrays, id=f"{file}-{name}"))
    return pytest.mark.parametrize(("case", "arrays"), found)


def assert_agrees(result, expected):
    tolerance = 1e-12 if expected.dtype == np.float64 else 1e-4
    np.testing.assert_allclose(gk.asnumpy(result), expected, tolerance, tolerance, strict=True)


def as_paddle_holds_it(value):
    return np.float32(value).tolist()


@cases("matmul_grad", "matmul_grad_edge", "legacy_matmul_grad", "matmul_with_flatten_grad")
def test_products(xp, case, arrays):
    f, f_grad = gk.matmul, gk.matmul_grad
    if "x_num_col_dims" in case:
        f, f_grad = gk.matmul_with_flatten, gk.matmul_with_flatten_grad
    options = {k: as_paddle_holds_it(v) if k == "alpha" else v for k, v in case.items()}
    dout, x, y = on(xp, arrays["dout"], arrays["x"], arrays["y"])
    results = (f(x, y, **options), *f_grad(dout, x, y, **options))
    for key, result in zip(("out", "dx", "dy"), results, strict=True):
        assert_agrees(result, arrays[key])


@cases("local_share", "local_conv2d")
def test_local_share(xp, case, arrays):
    options = {"stride": case["stride"], "padding": case["padding"]}
    dy, x, w = on(xp, arrays["dy"], arrays["x"], arrays["w"])
    bias = arrays["bias"].ravel() if "bias" in arrays else None
    results = (
        gk.local_share_conv2d(x, w, bias, **options),
        *gk.local_share_conv2d_grad(dy, x, w, **options),
    )
    for key, result in zip(("y", "dx", "dw"), results, strict=True):
        assert_agrees(result, arrays[key])


@cases("lars_momentum")
def test_lars(xp, case, arrays):
    numbers = range(case["tensors"])
    params, velocities = (
        [on(xp, arrays[f"{key}{i}"]) for i in numbers] for key in ("param", "velocity")
    )
    options = {
        key: as_paddle_holds_it(case[key])
        for key in ("lars_coeff", "epsilon", "rescale_grad", "weight_decay")
    }
    options |= {
        "momentum": as_paddle_holds_it(case["mu"]),
        "adapt": [d > 0 for d in case["weight_decay"]],
    }
    for step in range(case["steps"]):
        grads = [on(xp, arrays[f"grad{i}"][step]) for i in numbers]
        gk.lars_momentum(params, grads, velocities, arrays["lr"][step], **options)
    for i in numbers:
        assert_agrees(params[i], arrays[f"param_out{i}"])
        assert_agrees(velocities[i], arrays[f"velocity_out{i}"])
