"""The inverse multiquadric in NumPy."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpukit._core.elementwise import ElementwiseProblem
from gpukit._core.types import Array
from gpukit._numpy.elementwise import gradient_runner, runner


class _Terms(NamedTuple):
    """`d = x - mu` and `beta` times `scale`, and `r`, the inverse multiquadric of those."""

    d: Array
    beta: Array
    r: Array
    scale: Array


def inverse_multiquadric(problem: ElementwiseProblem) -> Callable[..., None]:
    """The runner, `(x, mu, beta, out)`."""

    def value(x: Array, mu: Array, beta: Array) -> Array:
        terms = _terms(x, mu, beta)
        return terms.r * terms.scale

    return runner(value, problem)


def inverse_multiquadric_grad(problem: ElementwiseProblem) -> Callable[..., None]:
    """The runner, `(dout, x, mu, beta, *gradients)`."""

    def slopes(dout: Array, x: Array, mu: Array, beta: Array) -> Iterator[Array]:
        d, width, r, scale = _terms(x, mu, beta)
        for name in problem.wrt:
            cosine = np.where(r == 0, 0.0, (width if name == "beta" else d) * r)
            yield cosine * r * r * scale * (dout if name == "mu" else -dout) * scale

    return gradient_runner(slopes, problem)


def _terms(x: Array, mu: Array, beta: Array) -> _Terms:
    d = x - mu
    squares = d * d + beta * beta
    if squares.min() > 2.0**-600 and squares.max() < 2.0**600:
        return _Terms(d, beta, 1 / np.sqrt(squares), 1.0)
    size = np.fmax(abs(d), abs(beta))
    scale = np.where(size > 2.0**300, 2.0**-600, np.where(size < 2.0**-300, 2.0**600, 1.0))
    d = np.where(scale < 1, x * scale - mu * scale, d * scale)  # x - mu can overflow
    beta = beta * scale
    return _Terms(d, beta, 1 / np.sqrt(d * d + beta * beta), scale)
