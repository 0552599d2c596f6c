"""Matrix products on a GPU."""

import functools
import math
from collections.abc import Callable
from typing import Any

import cupy

from gpukit._core import dtypes, strategy
from gpukit._core.matmul import STRATEGIES, MatmulProblem, computed_shape, without_copies
from gpukit._core.strategy import Strategy
from gpukit._core.types import Array, DType, Shape
from gpukit._cuda import arrays, contraction, gemm_shapes, long_sums, reduce, strided_view
from gpukit._cuda.contraction import Program, Step
from gpukit._cuda.matvec import Matvec
from gpukit._cuda.small import Small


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
        self._programs: dict[tuple[str, DType], Program | None] = {}

    def product(self, x: Array, y: Array, alpha: Array, out: Array) -> None:
        for step in self._steps("out", x, y, out, alpha):
            step()

    def gradients(
        self, dout: Array, x: Array, y: Array, alpha: Array, dx: Array, dy: Array
    ) -> None:
        steps = []
        for name in self._problem.wrt:
            other, gradient = (y, dx) if name == "x" else (x, dy)
            steps += self._steps(name, dout, other, gradient, alpha)
        for step in steps:
            step()

    def _steps(self, name: str, a: Array, b: Array, c: Array, alpha: Array) -> list[Step]:
        """Contiguous, aligned arrays always lie the same way, so their program is kept."""
        p = self._problem
        aligned = not (a.data.ptr | b.data.ptr | c.data.ptr) % 16
        if aligned and a.flags.c_contiguous and b.flags.c_contiguous and not _is_late(alpha):
            if (key := (name, c.dtype)) not in self._programs:
                views = p.views(name, a, b, c)
                self._programs[key] = self._program(name, *views) if p.has_terms else None
            if program := self._programs[key]:
                return program(a, b, c, alpha)
        return _prepare(functools.partial(self._contract, name), *p.views(name, a, b, c), alpha)

    def _program(self, name: str, a: Array, b: Array, c: Array) -> Program | None:
        return contraction.program(a, b, c, self._problem.preferences.tf32)

    def _contract(self, name: str, a: Array, b: Array, c: Array, alpha: Any) -> list[Step]:
        return contraction.prepare(a, b, c, alpha, self._problem.preferences.tf32)


class _OnTensorCores(_Contractions):
    """The same through gpukit's own core, which cuts long sums into parts where there is room."""

    def __init__(self, problem: MatmulProblem) -> None:
        super().__init__(p := problem)
        self.obstacle, limit = strided_view.obstacle(p), p.preferences.workspace_limit
        form = gemm_shapes.format_of(p.dtype, p.preferences.tf32)
        self._parts: dict[str, int] = {}
        for name in () if self.obstacle else p.wrt or ("out",):
            shapes = p.contraction_shapes(name)
            size = math.prod(shapes[2])
            left = None if limit is None else limit - self.workspace_bytes
            most = long_sums.most_parts(size, p.dtype, left)
            self._parts[name] = strided_view.parts_wanted(shapes, form, most)
            self.workspace_bytes += long_sums.part_bytes(self._parts[name], size, p.dtype)

    def _program(self, name: str, a: Array, b: Array, c: Array) -> Program:
        return strided_view.program(a, b, c, self._problem.preferences.tf32, self._parts[name])

    def _contract(self, name: str, a: Array, b: Array, c: Array, alpha: Any) -> list[Step]:
        a, b = arrays.within_reach(a), arrays.within_reach(b)
        return self._program(name, a, b, c)(a, b, c, alpha)


def _is_late(alpha: Array) -> bool:
    """cuBLAS takes alpha from the host, and skips the product, NaNs and all, if it is 0."""
    return isinstance(alpha, cupy.ndarray) or not 1e-37 < abs(alpha) < 1e38


def _prepare(contract: Program, a: Array, b: Array, c: Array, alpha: Array) -> list[Step]:
    if not (a.size and b.size):
        return [functools.partial(arrays.clear, c)]
    a, b = without_copies(a, b, c.shape, _sum_over)
    shape, wide = computed_shape(a.shape, b.shape, c.shape), dtypes.accumulator(c.dtype)
    widened = a.dtype != b.dtype or (a.dtype == wide != c.dtype)
    if widened:
        a, b = arrays.convert(a, wide), arrays.convert(b, wide)
    late = _is_late(alpha)
    if shape == c.shape and not (late or widened):
        return contract(a, b, c, alpha)
    product, scale = arrays.empty(shape, wide), arrays.convert(alpha, wide) if late else None
    steps = contract(a, b, product, 1.0 if late else alpha)
    return [
        *steps,
        functools.partial(arrays.copy, cupy.broadcast_to(product, c.shape), c, scale=scale),
    ]


def _sum_over(factor: Array, axes: Shape) -> Array:
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(factor.shape))
    sums = arrays.empty(shape, dtypes.accumulator(factor.dtype))
    reduce.sum_axes(factor, axes, sums, reduce.new_scratch(factor, axes))
    return sums
