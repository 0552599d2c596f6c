"""`matmul` and `matmul_grad` against PyTorch, CuPy and jitted JAX."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import torch

import gpukit as gk
from benchmarks import measure
from benchmarks.publish import Row
from gpukit.verify import Problem
from gpukit.verify._families import FAMILIES

_COMPILING_THREADS = 6


def rows() -> Iterator[Row]:
    """The product, and both gradients together. The first row is all host time."""
    x, y = (measure.MACHINE.random((16, 16), cupy.dtype("float32")) for _ in "xy")
    measure.check_peer("CuPy", cupy.matmul(x, y), gk.matmul(x, y), 1e-5)
    ms, theirs = (measure.wall_ms(functools.partial(f, x, y)) for f in (gk.matmul, cupy.matmul))
    row: Row = {"problem": "16 x 16", "dtype": "float32", "pass": "out", "gpukit ms": ms}
    yield row | {"floor ms": None} | measure.versus(ms, {"CuPy": theirs})
    yield from compare(list(measure.problems("matmul_grad", measure.DTYPES)), ("out", "dx+dy"))


def compare(problems: Sequence[Problem], with_jax: Sequence[str]) -> Iterator[Row]:
    """The rows of `problems`, with JAX among the peers of the passes in `with_jax`.

    JAX takes seconds to tune each program, so several are compiled at once, before any timing.
    """
    lowered = [_lowered(problem, name) for problem in problems for name in with_jax]
    with ThreadPoolExecutor(_COMPILING_THREADS) as pool:
        list(pool.map(lambda program: program.compile(), lowered))

    def peers(problem: Problem, tensors: dict[str, Any], name: str) -> dict[str, measure.Call]:
        calls = _eager_calls(problem, tensors, name)
        return calls | ({"JAX": _jax_call(problem, tensors, name)} if name in with_jax else {})

    for problem in problems:
        yield from measure.compare(problem, peers)


def _product(transpose_y: bool, x: Any, y: Any) -> Any:
    return x @ (y.swapaxes(-1, -2) if transpose_y else y)


def _eager_calls(problem: Problem, tensors: dict[str, Any], name: str) -> dict[str, measure.Call]:
    product = functools.partial(_product, problem.spec.get("transpose_y", False))
    operands = [tensors[key] for key in "xy"]
    if name == "out":
        calls: dict[str, measure.Call] = {"PyTorch": functools.partial(product, *operands)}
        if problem.dtype != "bfloat16":  # which CuPy's batched product refuses
            calls["CuPy"] = functools.partial(product, *map(cupy.from_dlpack, operands))
        return calls
    leaves = [tensor.detach().requires_grad_() for tensor in operands]
    arguments = (product(*leaves), leaves, tensors["dout"])
    return {"PyTorch": functools.partial(torch.autograd.grad, *arguments, retain_graph=True)}


def _jax_call(problem: Problem, tensors: dict[str, Any], name: str) -> functools.partial[Any]:
    import jax

    keys = ("x", "y") if name == "out" else ("x", "y", "dout")
    arrays = [jax.numpy.from_dlpack(tensors[key]) for key in keys]
    return functools.partial(_jitted(problem.spec.get("transpose_y", False), name), *arrays)


@functools.cache
def _jitted(transpose_y: bool, name: str) -> Callable[..., Any]:
    """Kept, as JAX finds a compiled program by its function."""
    import jax

    product = functools.partial(_product, transpose_y)
    return jax.jit(product if name == "out" else lambda x, y, dout: jax.vjp(product, x, y)[1](dout))


def _lowered(problem: Problem, name: str) -> Any:
    shapes, dtype = FAMILIES[problem.family].shapes(problem.spec), getattr(torch, problem.dtype)
    tensors = {key: torch.empty(shape, dtype=dtype, device="cuda") for key, shape in shapes.items()}
    call: Any = _jax_call(problem, tensors, name)
    return call.func.lower(*call.args)
