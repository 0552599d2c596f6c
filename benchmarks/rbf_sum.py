"""`rbf_sum` against KeOps."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import cupy
import torch
from pykeops.torch import Genred

import gpukit as gk
from benchmarks import measure
from benchmarks.publish import Row
from gpukit.verify._results import exact_and_bound

EPSILON = 0.75
#: In KeOps's language, where `e` is epsilon squared.
FORMULAS = {
    "inverse_multiquadric": "Rsqrt(IntCst(1) + e * SqDist(x, y)) * w",
    "gaussian": "Exp(-e * SqDist(x, y)) * w",
    "thin_plate_spline": "IntInv(2) * XLogX(e * SqDist(x, y)) * w",
}


def rows() -> Iterator[Row]:
    """The inverse multiquadric on every problem, and all three kernels on the first two."""
    for problem in measure.problems("rbf_sum", ("float32", "float64")):
        for kernel in list(FORMULAS)[: 3 if problem.name in ("cloud_3d", "field_2d") else 1]:
            yield _row(
                replace(problem, spec={**problem.spec, "kernel": kernel, "epsilon": EPSILON})
            )


def keops(spec: Any, x: Any, y: Any, weights: Any) -> dict[str, measure.Call]:
    """KeOps in each of its two schemes. The second splits the centres, at a cost in memory."""
    variables = [
        f"x = Vi({spec['d']})",
        f"y = Vj({spec['d']})",
        f"w = Vj({spec['c']})",
        "e = Pm(1)",
    ]
    routine = Genred(FORMULAS[spec["kernel"]], variables, reduction_op="Sum", axis=1)
    tensors = [*map(torch.from_dlpack, (x, y, weights, cupy.full(1, EPSILON**2, x.dtype)))]
    schemes = ["GPU_1D", "GPU_2D"] if len(x) * len(y) < 2**32 else ["GPU_1D"]
    return {f"KeOps {s}": functools.partial(routine, *tensors, backend=s) for s in schemes}


def _row(problem: gk.verify.Problem) -> Row:
    inputs, kernel = measure.MACHINE.inputs(problem), problem.spec["kernel"]
    x, y, weights = (inputs[name] for name in ("x", "y", "weights"))
    ours, peers = (
        functools.partial(gk.rbf_sum, x, y, weights, kernel, EPSILON),
        keops(problem.spec, x, y, weights),
    )
    sample = slice(None, None, len(x) // 16)
    exact, bound = exact_and_bound(
        problem, inputs | {"x": x[sample], "dout": inputs["dout"][sample]}, "out"
    )
    measure.check(ours()[sample], exact, bound)
    for name, call in peers.items():
        measure.check_peer(name, call()[sample], exact, 1e-3 if x.itemsize == 4 else 1e-11)
    ms = measure.wall_ms(ours, 0.15)
    row = {"problem": problem.name, "kernel": kernel, "dtype": problem.dtype, "gpukit ms": ms}
    return row | measure.versus(
        ms, {name: measure.wall_ms(call, 0.15) for name, call in peers.items()}
    )
