"""Matrix products on a GPU."""

import functools
from collections.abc import Callable

import cupy

from gpukit._core import dtypes, strategy
from gpukit._core.matmul import MatmulProblem, computed_shape, without_copies
from gpukit._core.strategy import Strategy
from gpukit._core.types import Array, Shape
from gpukit._cuda import arrays, contraction, reduce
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
    a, b = without_copies(a, b, c.shape, _sum_over)
    shape, wide = computed_shape(a.shape, b.shape, c.shape), dtypes.accumulator(c.dtype)
    widened = a.dtype != b.dtype or (a.dtype == wide != c.dtype)
    if widened:
        a, b = arrays.convert(a, wide), arrays.convert(b, wide)
    # cuBLAS takes alpha from the host, and skips the product, NaNs and all, if it is 0.
    late = isinstance(alpha, cupy.ndarray) or not 1e-37 < abs(alpha) < 1e38
    if shape == c.shape and not (late or widened):
        return contraction.prepare(a, b, c, alpha, tf32)
    product, scale = arrays.empty(shape, wide), arrays.convert(alpha, wide) if late else None
    steps = contraction.prepare(a, b, product, 1.0 if late else alpha, tf32)
    return [
        *steps,
        functools.partial(arrays.copy, cupy.broadcast_to(product, c.shape), c, scale=scale),
    ]


def _sum_over(factor: Array, axes: Shape) -> Array:
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(factor.shape))
    sums = arrays.empty(shape, dtypes.accumulator(factor.dtype))
    reduce.sum_axes(factor, axes, sums, reduce.new_scratch(factor, axes))
    return sums
