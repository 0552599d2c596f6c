"""Convolution on a GPU: choosing a strategy, and what all of them share."""

import dataclasses
import functools
from collections.abc import Callable, Iterable

import cupy
import numpy as np

from gpukit._core import dtypes, fft, strategy
from gpukit._core.conv import ConvProblem
from gpukit._core.patches import Patches
from gpukit._core.strategy import Strategy
from gpukit._core.types import Array
from gpukit._cuda import arrays, gemm, kernels, reduce
from gpukit._cuda.conv_choice import prefers_direct
from gpukit._cuda.conv_method import Method
from gpukit._cuda.direct import Direct
from gpukit._cuda.im2col import Im2col
from gpukit._cuda.implicit_gemm import ImplicitGemm
from gpukit._cuda.stencil import Stencil

_BIAS_SUMS = (0, 3, 4)


class _Fft(Method):
    """The "fft" strategy, through cuFFT. It takes its memory a patch at a time."""

    def __init__(self, problem: ConvProblem) -> None:
        self._problem = problem
        self._box, self.workspace_bytes = fft.plan(problem) if problem.passes else ((), 0)

    @functools.cached_property
    def _patches(self) -> Patches:
        return Patches(self._problem, arrays, fft.Fourier(self._problem, cupy, cupy.fft), self._box)

    def forward(self, x: Array, w: Array, bias: Array, y: Array) -> None:
        self._claim()
        self._patches.forward(x, w, bias, y)

    def prepare(self, w: Array) -> tuple[Array, None]:
        self._claim()
        return w, None

    def input_gradient(self, dy: Array, w: Array, gradient: Array, workspace: None) -> None:
        self._patches.input_gradient(dy, w, self._problem.image_view(gradient))

    def weight_gradient(self, dy: Array, x: Array, gradient: Array, workspace: None) -> None:
        self._patches.weight_gradient(dy, x, self._problem.filter_view(gradient))

    def _claim(self) -> None:
        """Leave the workspace in CuPy's pool, or fail before anything is written."""
        arrays.empty((self.workspace_bytes,), np.uint8)


def strategies(problem: ConvProblem) -> list[Strategy]:
    """The ways to run `problem`, best first."""
    return [listed for listed, _ in _candidates(problem, _METHODS)]


def conv2d(problem: ConvProblem) -> Callable[..., None]:
    """The runner, `(x, w, bias, y)`."""
    p, method = problem, _choose(problem)

    def run(x: Array, w: Array, bias: Array, y: Array) -> None:
        y = p.output_view(y)
        if p.has_terms:
            method.forward(method.readable(p.image_view(x)), p.filter_view(w), bias, y)
        else:
            values = arrays.clear(arrays.empty(y.shape[1:3], p.dtype)) if bias is None else bias
            arrays.copy(cupy.broadcast_to(values.reshape(*y.shape[1:3], 1, 1), y.shape), y)

    return run


def conv2d_grad(problem: ConvProblem) -> Callable[..., None]:
    """The runner, `(dout, x, w, bias, *gradients)`."""
    p, methods = problem, _for_each_gradient(problem)
    scratch_size = _bias_scratch(p, sum(m.workspace_bytes for m in set(methods.values())))

    def run(dy: Array, x: Array, w: Array, bias: None, *gradients: Array) -> None:
        dy, scratch = p.output_view(dy), arrays.empty((scratch_size,), dtypes.accumulator(p.dtype))
        x = p.image_view(x) if "w" in methods else None
        for method in methods.values():  # copies too are made before anything is written
            dy, x = method.readable(dy), x if x is None else method.readable(x)
        claimed = {
            method: method.prepare(p.filter_view(w) if method is methods.get("x") else None)
            for method in dict.fromkeys(methods.values())
        }
        for name, gradient in zip(p.wrt, gradients, strict=True):
            if name == "bias":
                reduce.sum_axes(dy, _BIAS_SUMS, gradient, scratch)
            elif not p.has_terms:
                arrays.clear(gradient)
            elif name == "x":
                filters, workspace = claimed[methods[name]]
                methods[name].input_gradient(dy, filters, gradient, workspace)
            else:
                workspace = claimed[methods[name]][1]
                methods[name].weight_gradient(dy, x, gradient, workspace)

    return run


_METHODS: dict[str, Callable[[ConvProblem], Method]] = {
    "im2col": lambda p: Im2col(p, kernels.capability()),
    "direct": lambda p: Direct(p, kernels.most_shared()),
    "implicit_gemm": lambda p: ImplicitGemm(p, gemm.card()),
    "stencil": Stencil,
    "fft": _Fft,
}


def _candidates(p: ConvProblem, names: Iterable[str]) -> list[tuple[Strategy, Method]]:
    methods = {name: _METHODS[name](p) for name in names}
    if {"im2col", "direct"} <= set(methods) and prefers_direct(p, kernels.most_shared()):
        methods = {"direct": methods["direct"]} | methods
    candidates = []
    for name, method in methods.items():
        scratch = _bias_scratch(p, method.workspace_bytes) * dtypes.accumulator(p.dtype).itemsize
        workspace = method.workspace_bytes + scratch
        listed = strategy.needing(name, workspace, p.preferences.workspace_limit)
        candidates.append(
            (Strategy(name, False, method.obstacle) if method.obstacle else listed, method)
        )
    return candidates


def _choose(p: ConvProblem) -> Method:
    names = [name for name in _METHODS if strategy.is_eligible(name, p.preferences.strategy)]
    candidates = dict(_candidates(p, names))
    return candidates[strategy.choose(p.preferences.strategy, list(candidates))]


def _for_each_gradient(p: ConvProblem) -> dict[str, Method]:
    """The method for each pass. With no workspace limit to share, "auto" chooses them apart."""
    together = dict.fromkeys(p.passes, _choose(p))
    if (
        len(p.passes) < 2
        or p.preferences.strategy != "auto"
        or p.preferences.workspace_limit is not None
    ):
        return together
    apart = {name: _choose(dataclasses.replace(p, wrt=(name,))) for name in p.passes}
    return together if type(apart["x"]) is type(apart["w"]) else apart


def _bias_scratch(p: ConvProblem, workspace: int) -> int:
    """The partial sums of the bias gradient, which make do with what the limit leaves."""
    wanted = reduce.scratch_size(p.output_shape, _BIAS_SUMS) * ("bias" in p.wrt)
    if (limit := p.preferences.workspace_limit) is None:
        return wanted
    return min(wanted, max(limit - workspace, 0) // dtypes.accumulator(p.dtype).itemsize)
