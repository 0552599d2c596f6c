"""The inverse multiquadric in NumPy: in float64, a block at a time."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpukit._core import dtypes, progress
from gpukit._core.boxes import boxes, count_boxes, largest_box
from gpukit._core.elementwise import ElementwiseProblem, broadcast_axes
from gpukit._core.types import Array, Box

_BLOCK = 2**14


class _Terms(NamedTuple):
    """`d = x - mu` and `beta` times `scale`, and `r`, the inverse multiquadric of those."""

    d: Array
    beta: Array
    r: Array
    scale: Array


def inverse_multiquadric(problem: ElementwiseProblem) -> Callable[..., None]:
    """The runner, `(x, mu, beta, out)`."""

    @np.errstate(all="ignore")
    def run(x: Array, mu: Array, beta: Array, out: Array) -> None:
        for box, block in _blocks(problem, x, mu, beta):
            terms = _terms(*block)
            out[box] = terms.r * terms.scale

    return run


def inverse_multiquadric_grad(problem: ElementwiseProblem) -> Callable[..., None]:
    """The runner, `(dout, x, mu, beta, *gradients)`."""
    shape = problem.shape

    @np.errstate(all="ignore")
    def run(dout: Array, x: Array, mu: Array, beta: Array, *gradients: Array) -> None:
        views = [g.reshape((1,) * (len(shape) - g.ndim) + g.shape) for g in gradients]
        summed = [broadcast_axes(view.shape, shape) for view in views]
        totals = [np.zeros(v.shape) if axes else v for v, axes in zip(views, summed, strict=True)]
        for box, (weight, *block) in _blocks(problem, dout, x, mu, beta):
            d, width, r, scale = _terms(*block)
            for name, total, axes in zip(problem.wrt, totals, summed, strict=True):
                cosine = np.where(r == 0, 0.0, (width if name == "beta" else d) * r)
                slope = cosine * r * r * scale * (weight if name == "mu" else -weight) * scale
                if axes:
                    place = tuple(slice(None) if a in axes else part for a, part in enumerate(box))
                    total[place] += slope.sum(axes, keepdims=True)
                else:
                    total[box] = slope
        for view, total in zip(views, totals, strict=True):
            if total is not view:
                view[...] = total

    return run


def _blocks(problem: ElementwiseProblem, *operands: Any) -> Iterator[tuple[Box, list[Array]]]:
    """Each block of the result, with the operands' values there in float64."""
    shape, held = problem.shape, dtypes.accumulator(problem.dtype).type
    full: list[Array] = [
        np.float64(held(a)) if type(a) is float else np.broadcast_to(a, shape) for a in operands
    ]
    block = largest_box(shape, math.prod, _BLOCK)
    for box in progress.tracked(boxes(shape, block), count_boxes(shape, block)):
        yield box, [np.asarray(a[box] if a.ndim else a, np.float64) for a in full]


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
