"""Choosing how to convolve on a GPU."""

from collections.abc import Callable

from gpukit._core import strategy
from gpukit._core.conv import STRATEGIES, ConvProblem
from gpukit._core.strategy import Strategy
from gpukit._cuda import kernels
from gpukit._cuda.im2col import Im2col


def strategies(problem: ConvProblem) -> list[Strategy]:
    """The ways to run `problem`, best first."""
    workspace = Im2col(problem, kernels.capability()).workspace_bytes
    im2col = strategy.needing("im2col", workspace, problem.preferences.workspace_limit)
    return [im2col if name == "im2col" else strategy.unimplemented(name) for name in STRATEGIES]


def conv2d(problem: ConvProblem) -> Callable[..., None]:
    """The runner, `(x, w, bias, y)`."""
    strategy.choose(problem.preferences.strategy, strategies(problem))
    return Im2col(problem, kernels.capability()).forward


def conv2d_grad(problem: ConvProblem) -> Callable[..., None]:
    """The runner, `(dout, x, w, bias, *gradients)`."""
    strategy.choose(problem.preferences.strategy, strategies(problem))
    return Im2col(problem, kernels.capability()).backward
