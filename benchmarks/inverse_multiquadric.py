"""`inverse_multiquadric` against a copy, `torch.compile` and a bare `ElementwiseKernel`."""

import statistics
from collections.abc import Iterator

import cupy
import torch

import gpukit as gk
from benchmarks import measure
from benchmarks.publish import Row
from gpukit.verify._results import exact_and_bound

_BARE = cupy.ElementwiseKernel(
    "T x, T mu, T beta", "T y", "y = rsqrt((x - mu) * (x - mu) + beta * beta)", "bare"
)
_compiled = torch.compile(lambda x: torch.rsqrt((x - 0.25) ** 2 + 2.25), dynamic=False)


def rows() -> Iterator[Row]:
    """The large problem in each dtype, and the tiny one in float32."""
    for problem in measure.problems("rbf", ("float16", "bfloat16", "float32", "float64")):
        if problem.name == "large" or problem.dtype == "float32":
            yield _row(
                gk.verify.Problem(
                    "rbf", problem.name, {**problem.spec, "mu": 0.25, "beta": 1.5}, problem.dtype
                )
            )


def _row(problem: gk.verify.Problem) -> Row:
    inputs = measure.MACHINE.inputs(problem)
    x, tensor, spare = inputs["x"], torch.from_dlpack(inputs["x"]), inputs["dout"]
    exact, bound = exact_and_bound(problem, inputs, "out")
    measure.check(gk.inverse_multiquadric(x, 0.25, 1.5), exact, bound)
    calls = {"gpukit": lambda: gk.inverse_multiquadric(x, 0.25, 1.5)}
    if problem.name == "large":
        peer = "torch.compile"
        calls |= {peer: lambda: _compiled(tensor), "copy": lambda: cupy.copyto(spare, x)}
    else:
        peer = "ElementwiseKernel"
        calls[peer] = lambda: _BARE(x, 0.25, 1.5)
    measure.check_peer(peer, calls[peer](), exact, 1e-2)
    rounds = [{name: measure.wall_ms(call) for name, call in calls.items()} for _ in range(3)]
    ms = {name: statistics.median(times[name] for times in rounds) for name in calls}
    row = {"problem": problem.name, "dtype": problem.dtype, "gpukit ms": ms["gpukit"]}
    row["% of a copy's bandwidth"] = 100 * ms["copy"] / ms["gpukit"] if "copy" in ms else None
    return row | measure.versus(ms["gpukit"], {peer: ms[peer]})
