"""Matrix products on a GPU."""

import functools
from collections.abc import Callable

import cupy

from gpukit._core import dtypes, strategy
from gpukit._core.matmul import MatmulProblem, computed_shape, distinct
from gpukit._core.strategy import Strategy
from gpukit._core.types import Array
from gpukit._cuda import arrays, contraction
from gpukit._cuda.contraction import Step


def strategies(problem: MatmulProblem) -> list[Strategy]:
    """The ways to run `problem`."""
    return [Strategy("cublas")]


def matmul(problem: MatmulProblem) -> Callable[..., None]:
    """The runner, `(x, y, alpha, out)`."""
    strategy.choose(problem.preferences.strategy, strategies(problem))

    def run(x: Array, y: Array, alpha: Array, out: Array) -> None:
        views = problem.x_view(x), problem.y_view(y), problem.out_view(out)
        for step in _prepare(*views, alpha, problem.preferences.tf32):
            step()

    return run


def matmul_grad(problem: MatmulProblem) -> Callable[..., None]:
    """The runner, `(dout, x, y, alpha, *gradients)`."""
    strategy.choose(problem.preferences.strategy, strategies(problem))

    def run(dout: Array, x: Array, y: Array, alpha: Array, *gradients: Array) -> None:
        steps = []
        for name, gradient in zip(problem.wrt, gradients, strict=True):
            a, b, c = problem.gradient_views(name, dout, x, y, gradient)
            steps += _prepare(a, b, c, alpha, problem.preferences.tf32)
        for step in steps:
            step()

    return run


def _prepare(a: Array, b: Array, c: Array, alpha: Array, tf32: bool) -> list[Step]:
    if not (a.size and b.size):
        return [functools.partial(arrays.clear, c)]
    a, b = distinct(a, c.shape), distinct(b, c.shape)
    shape = computed_shape(a.shape, b.shape, c.shape)
    # cuBLAS takes alpha from the host, and skips the product, NaNs and all, if it is 0.
    late = isinstance(alpha, cupy.ndarray) or not 1e-37 < abs(alpha) < 1e38
    if shape == c.shape and not late:
        return contraction.prepare(a, b, c, alpha, tf32)
    product = arrays.empty(shape, dtypes.accumulator(c.dtype))
    steps = contraction.prepare(a, b, product, 1.0 if late else alpha, tf32)
    if late:
        steps.append(
            functools.partial(cupy.multiply, product, arrays.convert(alpha, product.dtype), product)
        )
    return [*steps, functools.partial(arrays.copy, cupy.broadcast_to(product, c.shape), c)]
