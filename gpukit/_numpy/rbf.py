"""Element-wise radial kernels in NumPy."""

from collections.abc import Callable, Iterator

import numpy as np

from gpukit._core.elementwise import ElementwiseProblem
from gpukit._core.types import Array
from gpukit._numpy.elementwise import gradient_runner, runner
from gpukit._numpy.radial import RADIAL, Radius


def rbf(problem: ElementwiseProblem) -> Callable[..., None]:
    """The runner, `(r, epsilon, out)`."""

    def value(r: Array, epsilon: Array) -> Array:
        t = abs(r * epsilon)
        return RADIAL[problem.kernel].value(Radius(t * t, t))

    return runner(value, problem)


def rbf_grad(problem: ElementwiseProblem) -> Callable[..., None]:
    """The runner, `(dout, r, epsilon, *gradients)`."""

    def slopes(dout: Array, r: Array, epsilon: Array) -> Iterator[Array]:
        t = r * epsilon
        along_t = np.where(t == 0, 0.0, RADIAL[problem.kernel].slope(Radius(t * t, abs(t)))) * t
        return (along_t * (epsilon if name == "r" else r) * dout for name in problem.wrt)

    return gradient_runner(slopes, problem)
