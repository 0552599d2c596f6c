"""The inverse multiquadric on a GPU."""

from collections.abc import Callable

from gpukit._core import dtypes
from gpukit._core.elementwise import ElementwiseProblem, broadcast_axes
from gpukit._core.types import Array
from gpukit._cuda import arrays, reduce
from gpukit._cuda.elementwise import Map

_SOURCE = "rbf/inverse_multiquadric.cu"


def inverse_multiquadric(problem: ElementwiseProblem) -> Callable[..., None]:
    """The runner, `(x, mu, beta, out)`."""
    return Map(_SOURCE, "InverseMultiquadric", problem.shape, problem.dtype).__call__


def inverse_multiquadric_grad(problem: ElementwiseProblem) -> Callable[..., None]:
    """The runner, `(dout, x, mu, beta, *gradients)`."""
    shape, dtype = problem.shape, problem.dtype
    formulas = [f"InverseMultiquadricGrad<WRT_{name.upper()}>" for name in problem.wrt]
    maps = [Map(_SOURCE, formula, shape, dtype) for formula in formulas]

    def run(dout: Array, x: Array, mu: Array, beta: Array, *gradients: Array) -> None:
        summed = [broadcast_axes(gradient.shape, shape) for gradient in gradients]
        if any(summed):
            terms = arrays.empty(shape, dtypes.accumulator(dtype))
            scratches = [reduce.new_scratch(terms, axes) for axes in summed]
        for i, (slope, axes, gradient) in enumerate(zip(maps, summed, gradients, strict=True)):
            if dout.size:
                slope(dout, x, mu, beta, terms if axes else gradient.reshape(shape))
            if axes:
                reduce.sum_axes(terms, axes, gradient, scratches[i])

    return run
