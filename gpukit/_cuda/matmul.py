"""Matrix products on a GPU."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import cupy

from gpukit._core import dtypes, memory, strategy
from gpukit._core.matmul import STRATEGIES, MatmulProblem, computed_shape, without_copies
from gpukit._core.strategy import Strategy
from gpukit._core.types import Array, DType, Shape, Step
from gpukit._cuda import (
    arrays,
    contraction,
    gemm,
    gemm_costs,
    gemm_shapes,
    long_sums,
    matmul_choice,
    reduce,
    replay,
    strided_shapes,
    strided_view,
)
from gpukit._cuda.contraction import Program
from gpukit._cuda.matvec import Matvec, Outer
from gpukit._cuda.padded import Padded
from gpukit._cuda.small import Small


def strategies(problem: MatmulProblem) -> list[Strategy]:
    """The ways to run `problem`, best first."""
    names = dict.fromkeys([*_ranked(problem), *STRATEGIES])
    return [_listed(name, _method(name, problem)) for name in names]


def matmul(problem: MatmulProblem) -> Callable[..., None]:
    """The runner, `(x, y, alpha, out)`."""
    return replay.recorded(_choose(problem).product)


def matmul_grad(problem: MatmulProblem) -> Callable[..., None]:
    """The runner, `(dout, x, y, alpha, *gradients)`."""
    method = _choose(problem)

    def run(dout: Array, x: Array, y: Array, alpha: Array, *gradients: Array) -> None:
        named = dict(zip(problem.wrt, gradients, strict=True))
        method.gradients(dout, x, y, alpha, named.get("x"), named.get("y"))

    return replay.recorded(run)


def _method(name: str, p: MatmulProblem) -> Any:
    if name == "cublas" or not p.has_terms:
        return _Contractions(p)
    if name == "gemm":
        return _Contractions(p, p.wrt or ("out",))
    if name == "padded":
        return Padded(p, lambda slab: _Contractions(slab, _on_core(slab), in_slab=True).steps)
    if name == "small":
        return Small(p)
    tall = Small(p, tall=True)
    if not tall.obstacle:
        return tall
    fitting: list[Any] = [Outer(p)] if p.k == 1 else []
    fitting += [Matvec(p)] if 1 in (p.m, p.n) else []
    return min(fitting, key=lambda method: bool(method.obstacle), default=tall)


def _listed(name: str, method: Any) -> Strategy:
    if method.obstacle:
        return Strategy(name, False, method.obstacle)
    return Strategy(name, workspace_bytes=method.workspace_bytes)


def _on_core(p: MatmulProblem) -> list[str]:
    names = p.wrt or ("out",)
    return [n for n in names if p.has_terms and matmul_choice.prefers_core(p, n, gemm.card())]


def _ranked(p: MatmulProblem) -> list[str]:
    """The order of "auto". With "gemm" first, one of two gradients may yet go to cuBLAS."""
    pads = matmul_choice.prefers_padding(p, gemm.card())
    return [*matmul_choice.fused(p), *["padded"] * pads, *["gemm"] * bool(_on_core(p)), "cublas"]


def _choose(p: MatmulProblem) -> Any:
    wanted = p.preferences.strategy
    if wanted != "auto":
        method = _method(wanted, p)
        return strategy.first_available(wanted, [(_listed(wanted, method), method)])
    for name in matmul_choice.fused(p):
        if not (method := _method(name, p)).obstacle:
            return _Unless(_repeats, p, method)
    if matmul_choice.prefers_padding(p, gemm.card()):
        return _Unless(
            lambda a: a.dtype != p.dtype or not a.flags.c_contiguous, p, _method("padded", p)
        )
    return _Contractions(p, _on_core(p))


def _repeats(array: Array) -> bool:
    return memory.without_repeats(array).size < array.size


class _Unless:
    """A method, except for `unfit` arrays, which it would copy and contractions take in place."""

    def __init__(self, unfit: Callable[[Array], bool], problem: MatmulProblem, method: Any) -> None:
        self._unfit, self._method = unfit, method
        self._otherwise = functools.cache(lambda: _Contractions(problem, _on_core(problem)))

    def product(self, x: Array, y: Array, *rest: Array) -> None:
        self._for(x, y).product(x, y, *rest)

    def gradients(self, dout: Array, x: Array, y: Array, alpha: Array, *results: Array) -> None:
        self._for(dout, x, y, *results).gradients(dout, x, y, alpha, *results)

    def _for(self, *operands: Array) -> Any:
        unfit = any(self._unfit(array) for array in operands if array is not None)
        return self._otherwise() if unfit else self._method


class _Contractions:
    """The product and each gradient as a contraction of its own.

    Those in `on_core` go through gpukit's own core, which cuts long sums into parts where there is
    room, and the others through cuBLAS.
    """

    def __init__(
        self, problem: MatmulProblem, on_core: Sequence[str] = (), in_slab: bool = False
    ) -> None:
        self._problem = p = problem
        self._in_slab = in_slab
        self._programs: dict[tuple[str, DType], Program | None] = {}
        self.obstacle = strided_shapes.obstacle(p, gemm.card()) if on_core else ""
        self.workspace_bytes, limit = 0, p.preferences.workspace_limit
        form = gemm_shapes.format_of(p.dtype, p.preferences.tf32)
        self._parts: dict[str, int] = {}
        for name in () if self.obstacle else on_core:
            products = strided_shapes.contraction(*strided_shapes.places(p, name)).products
            left = None if limit is None else limit - self.workspace_bytes
            most = long_sums.most_parts(products.results, p.dtype, left)
            parts = self._parts[name] = gemm_costs.best_tiling(
                products, form, gemm.card(), most
            ).parts
            self.workspace_bytes += long_sums.part_bytes(parts, products.results, p.dtype)

    def product(self, x: Array, y: Array, alpha: Array, out: Array) -> None:
        for step in self.steps("out", x, y, out, alpha):
            step()

    def gradients(
        self, dout: Array, x: Array, y: Array, alpha: Array, dx: Array, dy: Array
    ) -> None:
        steps = []
        for name in self._problem.wrt:
            other, gradient = (y, dx) if name == "x" else (x, dy)
            steps += self.steps(name, dout, other, gradient, alpha)
        for step in steps:
            step()

    def steps(self, name: str, a: Array, b: Array, c: Array, alpha: Array) -> list[Step]:
        """Of one result. The program for contiguous, aligned arrays is kept."""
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
        p, tf32 = self._problem, self._problem.preferences.tf32
        if name in self._parts:
            return strided_view.program(a, b, c, tf32, self._parts[name])
        return contraction.program(a, b, c, tf32, p.conjugates)

    def _contract(self, name: str, a: Array, b: Array, c: Array, alpha: Any) -> list[Step]:
        p, tf32 = self._problem, self._problem.preferences.tf32
        if name not in self._parts:
            return contraction.prepare(a, b, c, alpha, tf32, self._room(), p.conjugates)
        a, b = arrays.within_reach(a), arrays.within_reach(b)
        return strided_view.program(a, b, c, tf32, self._parts[name])(a, b, c, alpha)

    def _room(self) -> int:
        """The bytes that cuBLAS's copies may take for one result."""
        p = self._problem
        limit = p.preferences.workspace_limit or 0
        if self._in_slab:
            return limit
        return max(p.result_bytes + contraction.ROOM, limit) // max(len(p.wrt), 1)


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
    # Laid out as `c` is, so that cuBLAS adds in the same order wherever alpha comes from.
    product = arrays.empty_like(c, wide, shape)
    scale = arrays.convert(alpha, wide) if late else None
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
