"""Matrix products on a GPU."""

import functools
import math
from collections.abc import Callable
from typing import Any

import cupy

from gpukit._core import dtypes, strategy
from gpukit._core.matmul import STRATEGIES, MatmulProblem, computed_shape, without_copies
from gpukit._core.strategy import Strategy
from gpukit._core.types import Array, Shape
from gpukit._cuda import arrays, contraction, gemm_shapes, long_sums, reduce, strided_view
from gpukit._cuda.contraction import Step
from gpukit._cuda.matvec import Matvec
from gpukit._cuda.small import Small

#: From `(a, b, c, alpha, tf32)`, the steps of a contraction.
_Contract = Callable[..., list[Step]]


def strategies(problem: MatmulProblem) -> list[Strategy]:
    """The ways to run `problem`."""
    return [_listed(name, _method(name, problem)) for name in STRATEGIES]


def matmul(problem: MatmulProblem) -> Callable[..., None]:
    """The runner, `(x, y, alpha, out)`."""
    return _choose(problem).product


def matmul_grad(problem: MatmulProblem) -> Callable[..., None]:
    """The runner, `(dout, x, y, alpha, *gradients)`."""
    method = _choose(problem)

    def run(dout: Array, x: Array, y: Array, alpha: Array, *gradients: Array) -> None:
        named = dict(zip(problem.wrt, gradients, strict=True))
        method.gradients(dout, x, y, alpha, named.get("x"), named.get("y"))

    return run


def _method(name: str, p: MatmulProblem) -> Any:
    if name == "cublas" or not p.has_terms:
        return _Contractions(p)
    if name == "gemm":
        return _OnTensorCores(p)
    if name == "small":
        return Small(p)
    tall = Small(p, tall=True)
    return Matvec(p) if tall.obstacle and 1 in (p.m, p.n) else tall


def _listed(name: str, method: Any) -> Strategy:
    if method.obstacle:
        return Strategy(name, False, method.obstacle)
    return Strategy(name, workspace_bytes=method.workspace_bytes)


def _choose(p: MatmulProblem) -> Any:
    wanted = p.preferences.strategy
    methods = {name: _method(name, p) for name in STRATEGIES if strategy.is_eligible(name, wanted)}
    return methods[strategy.choose(wanted, [_listed(*item) for item in methods.items()]).name]


class _Contractions:
    """The product and each gradient as a contraction of its own, through cuBLAS."""

    obstacle, workspace_bytes = "", 0

    def __init__(self, problem: MatmulProblem) -> None:
        self._problem = problem
        self._contract: dict[str, _Contract] = dict.fromkeys(("out", "x", "y"), contraction.prepare)

    def product(self, x: Array, y: Array, alpha: Array, out: Array) -> None:
        p = self._problem
        views = p.x_view(x), p.y_view(y), p.out_view(out)
        for step in _prepare(self._contract["out"], *views, alpha, p.preferences.tf32):
            step()

    def gradients(
        self, dout: Array, x: Array, y: Array, alpha: Array, dx: Array, dy: Array
    ) -> None:
        p, steps = self._problem, []
        for name in p.wrt:
            views = p.gradient_views(name, dout, x, y, dx if name == "x" else dy)
            steps += _prepare(self._contract[name], *views, alpha, p.preferences.tf32)
        for step in steps:
            step()


class _OnTensorCores(_Contractions):
    """The same through gpukit's own core, which cuts long sums into parts where there is room."""

    def __init__(self, problem: MatmulProblem) -> None:
        super().__init__(p := problem)
        self.obstacle, limit = strided_view.obstacle(p), p.preferences.workspace_limit
        form = gemm_shapes.format_of(p.dtype, p.preferences.tf32)
        for name in () if self.obstacle else p.wrt or ("out",):
            shapes = p.contraction_shapes(name)
            size, left = (
                math.prod(shapes[2]),
                None if limit is None else limit - self.workspace_bytes,
            )
            parts = strided_view.parts_wanted(
                shapes, form, long_sums.most_parts(size, p.dtype, left)
            )
            self._contract[name] = functools.partial(strided_view.prepare, most_parts=parts)
            self.workspace_bytes += long_sums.part_bytes(parts, size, p.dtype)


def _prepare(
    contract: _Contract, a: Array, b: Array, c: Array, alpha: Array, tf32: bool
) -> list[Step]:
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
        return contract(a, b, c, alpha, tf32)
    product, scale = arrays.empty(shape, wide), arrays.convert(alpha, wide) if late else None
    steps = contract(a, b, product, 1.0 if late else alpha, tf32)
    return [
        *steps,
        functools.partial(arrays.copy, cupy.broadcast_to(product, c.shape), c, scale=scale),
    ]


def _sum_over(factor: Array, axes: Shape) -> Array:
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(factor.shape))
    sums = arrays.empty(shape, dtypes.accumulator(factor.dtype))
    reduce.sum_axes(factor, axes, sums, reduce.new_scratch(factor, axes))
    return sums
