"""`matmul` and `matmul_grad` against PyTorch and jitted JAX."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks import measure
from benchmarks.publish import Row
from gpukit.verify import Problem


def rows() -> Iterator[Row]:
    """The product, and both gradients together."""
    for problem in measure.problems("matmul_grad", measure.DTYPES):
        yield from measure.compare(problem, _peers)


def _peers(problem: Problem, tensors: dict[str, Any], name: str) -> dict[str, measure.Call]:
    import jax

    def product(x: Any, y: Any) -> Any:
        return x @ (y.mT if problem.spec.get("transpose_y") else y)

    operands = [tensors[key] for key in ("x", "y", "dout")]
    arrays = [jax.numpy.from_dlpack(tensor) for tensor in operands]
    if name == "out":
        return {
            "PyTorch": functools.partial(product, *operands[:2]),
            "JAX": functools.partial(jax.jit(product), *arrays[:2]),
        }
    leaves = [tensor.detach().requires_grad_() for tensor in operands[:2]]
    return {
        "PyTorch": functools.partial(
            torch.autograd.grad, product(*leaves), leaves, operands[2], retain_graph=True
        ),
        "JAX": functools.partial(
            jax.jit(lambda x, y, dout: jax.vjp(product, x, y)[1](dout)), *arrays
        ),
    }
