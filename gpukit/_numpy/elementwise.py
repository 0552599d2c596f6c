"""Running a formula over arrays in float64, a block at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gpukit._core import dtypes
from gpukit._core.boxes import largest_box, tracked_boxes
from gpukit._core.elementwise import ElementwiseProblem, broadcast_axes
from gpukit._core.types import Array, Box

_BLOCK = 2**14


def runner(formula: Callable[..., Array], problem: ElementwiseProblem) -> Callable[..., None]:
    """A runner `(*operands, out)`."""

    @np.errstate(all="ignore")
    def run(*given: Array) -> None:
        for box, block in _blocks(problem, given[:-1]):
            given[-1][box] = formula(*block)

    return run


def gradient_runner(
    slopes: Callable[..., Iterable[Array]], problem: ElementwiseProblem
) -> Callable[..., None]:
    """A runner `(dout, *operands, *gradients)`: a slope for each, summed over broadcast axes."""
    shape, count = problem.shape, len(problem.wrt)

    @np.errstate(all="ignore")
    def run(*given: Array) -> None:
        views = [g.reshape((1,) * (len(shape) - g.ndim) + g.shape) for g in given[-count:]]
        summed = [broadcast_axes(view.shape, shape) for view in views]
        totals = [np.zeros(v.shape) if axes else v for v, axes in zip(views, summed, strict=True)]
        for box, block in _blocks(problem, given[:-count]):
            for slope, total, axes in zip(slopes(*block), totals, summed, strict=True):
                if axes:
                    place = tuple(slice(None) if a in axes else part for a, part in enumerate(box))
                    total[place] += slope.sum(axes, keepdims=True)
                else:
                    total[box] = slope
        for view, total in zip(views, totals, strict=True):
            if total is not view:
                view[...] = total

    return run


def _blocks(
    problem: ElementwiseProblem, operands: Iterable[Any]
) -> Iterator[tuple[Box, list[Array]]]:
    """Each block of the result, with the operands' values there."""
    shape, held = problem.shape, dtypes.accumulator(problem.dtype).type
    full: list[Array] = [
        np.float64(held(a)) if type(a) is float else np.broadcast_to(a, shape) for a in operands
    ]
    block = largest_box(shape, math.prod, _BLOCK)
    for box in tracked_boxes(shape, block):
        yield box, [np.asarray(a[box] if a.ndim else a, np.float64) for a in full]
