"""`matmul` and `matmul_grad` against PyTorch, CuPy and jitted JAX."""

import functools
from collections.abc import Iterator
from typing import Any

import cupy
import torch

import gpukit as gk
from benchmarks import measure
from benchmarks.publish import Row
from gpukit.verify import Problem


def rows() -> Iterator[Row]:
    """The product, and both gradients together. The first row is all host time."""
    x, y = (measure.MACHINE.random((16, 16), cupy.dtype("float32")) for _ in "xy")
    measure.check_peer("CuPy", cupy.matmul(x, y), gk.matmul(x, y), 1e-5)
    ms, theirs = (measure.wall_ms(functools.partial(f, x, y)) for f in (gk.matmul, cupy.matmul))
    row: Row = {"problem": "16 x 16", "dtype": "float32", "pass": "out", "gpukit ms": ms}
    yield row | {"floor ms": None} | measure.versus(ms, {"CuPy": theirs})
    for problem in measure.problems("matmul_grad", measure.DTYPES):
        yield from measure.compare(problem, peers)


def peers(problem: Problem, tensors: dict[str, Any], name: str) -> dict[str, measure.Call]:
    """Each peer's call for a pass."""
    import jax

    def product(x: Any, y: Any) -> Any:
        return x @ (y.swapaxes(-1, -2) if problem.spec.get("transpose_y") else y)

    operands = [tensors[key] for key in ("x", "y", "dout")]
    arrays = [jax.numpy.from_dlpack(tensor) for tensor in operands]
    if name == "out":
        calls: dict[str, measure.Call] = {
            "PyTorch": functools.partial(product, *operands[:2]),
            "JAX": functools.partial(jax.jit(product), *arrays[:2]),
        }
        if problem.dtype != "bfloat16":  # which CuPy's batched product refuses
            calls["CuPy"] = functools.partial(product, *map(cupy.from_dlpack, operands[:2]))
        return calls
    leaves = [tensor.detach().requires_grad_() for tensor in operands[:2]]
    return {
        "PyTorch": functools.partial(
            torch.autograd.grad, product(*leaves), leaves, operands[2], retain_graph=True
        ),
        "JAX": functools.partial(
            jax.jit(lambda x, y, dout: jax.vjp(product, x, y)[1](dout)), *arrays
        ),
    }
