"""Convolution on a GPU: choosing a strategy, and what all of them share."""

import functools
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from gpukit._core import dtypes, fft, strategy
from gpukit._core.conv import ConvProblem
from gpukit._core.patches import Patches
from gpukit._core.strategy import Strategy
from gpukit._core.types import Array
from gpukit._cuda import arrays, kernels, reduce
from gpukit._cuda.conv_choice import prefers_direct
from gpukit._cuda.direct import Direct
from gpukit._cuda.im2col import Im2col

_BIAS_SUMS = (0, 3, 4)


class _Fft:
    """The "fft" strategy, through cuFFT. It takes its memory a patch at a time."""

    obstacle = ""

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
    return [listed for listed, _ in _candidates(problem)]


def conv2d(problem: ConvProblem) -> Callable[..., None]:
    """The runner, `(x, w, bias, y)`."""
    p, method = problem, _choose(problem)

    def run(x: Array, w: Array, bias: Array, y: Array) -> None:
        y = p.output_view(y)
        if p.has_terms:
            method.forward(p.image_view(x), p.filter_view(w), bias, y)
        else:
            values = arrays.clear(arrays.empty(y.shape[1:3], p.dtype)) if bias is None else bias
            arrays.copy(cupy.broadcast_to(values.reshape(*y.shape[1:3], 1, 1), y.shape), y)

    return run


def conv2d_grad(problem: ConvProblem) -> Callable[..., None]:
    """The runner, `(dout, x, w, bias, *gradients)`."""
    p, method = problem, _choose(problem)

    def run(dy: Array, x: Array, w: Array, bias: None, *gradients: Array) -> None:
        dy, scratch = (
            p.output_view(dy),
            arrays.empty((_bias_scratch(p, method),), dtypes.accumulator(p.dtype)),
        )
        filters, workspace = method.prepare(p.filter_view(w) if "x" in p.passes else None)
        for name, gradient in zip(p.wrt, gradients, strict=True):
            if name == "bias":
                reduce.sum_axes(dy, _BIAS_SUMS, gradient, scratch)
            elif not p.has_terms:
                arrays.clear(gradient)
            elif name == "x":
                method.input_gradient(dy, filters, gradient, workspace)
            else:
                method.weight_gradient(dy, p.image_view(x), gradient, workspace)

    return run


def _candidates(p: ConvProblem) -> list[tuple[Strategy, Any]]:
    direct = Direct(p, kernels.most_shared())
    methods: dict[str, Any] = {"im2col": Im2col(p, kernels.capability()), "direct": direct}
    if prefers_direct(p, direct.instructions):
        methods = dict(reversed(methods.items()))
    candidates = []
    for name, method in (methods | {"fft": _Fft(p)}).items():
        workspace = (
            method.workspace_bytes + _bias_scratch(p, method) * dtypes.accumulator(p.dtype).itemsize
        )
        listed = strategy.needing(name, workspace, p.preferences.workspace_limit)
        candidates.append(
            (Strategy(name, False, method.obstacle) if method.obstacle else listed, method)
        )
    return [*candidates, (strategy.unimplemented("implicit_gemm"), None)]


def _choose(p: ConvProblem) -> Any:
    candidates = dict(_candidates(p))
    return candidates[strategy.choose(p.preferences.strategy, list(candidates))]


def _bias_scratch(p: ConvProblem, method: Any) -> int:
    """The partial sums of the bias gradient, which make do with what the limit leaves."""
    outputs = (p.images, p.groups, p.kernels, p.rows.outputs, p.columns.outputs)
    wanted, limit = (
        reduce.scratch_size(outputs, _BIAS_SUMS) * ("bias" in p.wrt),
        p.preferences.workspace_limit,
    )
    if limit is None:
        return wanted
    return min(
        wanted, max(limit - method.workspace_bytes, 0) // dtypes.accumulator(p.dtype).itemsize
    )
