"""The products of `benchmarks.matmul` with every size one less, so that no line is aligned."""

from collections.abc import Iterator

from benchmarks import matmul, measure
from benchmarks.publish import Row
from gpukit.verify import Problem


def rows() -> Iterator[Row]:
    """The product, and both gradients together. JAX, slow to compile, has only the gradients."""
    problems = measure.problems("matmul_grad", ("float16", "float32", "float64"))
    return matmul.compare([_one_less(problem) for problem in problems], ("dx+dy",))


def _one_less(p: Problem) -> Problem:
    shapes = {name: [max(size - 1, 1) for size in p.spec[name]] for name in "xy"}
    return Problem(p.family, p.name, {**p.spec, **shapes}, p.dtype)
