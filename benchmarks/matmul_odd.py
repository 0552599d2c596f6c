"""The products of `benchmarks.matmul` with every size one less, so that no line is aligned."""

from collections.abc import Iterator
from typing import Any

from benchmarks import matmul, measure
from benchmarks.publish import Row
from gpukit.verify import Problem


def rows() -> Iterator[Row]:
    """The product, and both gradients together."""
    for p in measure.problems("matmul_grad", ("float16", "float32", "float64")):
        shapes = {name: [max(size - 1, 1) for size in p.spec[name]] for name in "xy"}
        yield from measure.compare(Problem(p.family, p.name, {**p.spec, **shapes}, p.dtype), _peers)


def _peers(problem: Problem, tensors: dict[str, Any], name: str) -> dict[str, measure.Call]:
    """JAX takes seconds to compile each, so it has only the gradients."""
    calls = matmul.peers(problem, tensors, name)
    return {peer: call for peer, call in calls.items() if (peer, name) != ("JAX", "out")}
