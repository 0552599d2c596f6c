"""Matrix products in NumPy."""

import math
from collections.abc import Callable

import numpy as np

from gpukit._core import dtypes, progress
from gpukit._core.boxes import boxes, halved_to_fit, tracked_boxes
from gpukit._core.matmul import STRATEGIES, MatmulProblem, computed_shape, roles, without_copies
from gpukit._core.strategy import Strategy
from gpukit._core.types import Array, Box, Shape

#: The most elements of the factors and the result that are converted or repacked at a time.
_BLOCK = 2**24


def strategies(problem: MatmulProblem) -> list[Strategy]:
    """Every name runs the same code here."""
    return [Strategy(name) for name in STRATEGIES]


def matmul(problem: MatmulProblem) -> Callable[..., None]:
    """The runner, `(x, y, alpha, out)`."""

    def run(x: Array, y: Array, alpha: complex, out: Array) -> None:
        _contract(problem.x_view(x), problem.y_view(y), problem.out_view(out), alpha)

    return run


def matmul_grad(problem: MatmulProblem) -> Callable[..., None]:
    """The runner, `(dout, x, y, alpha, *gradients)`."""

    def run(dout: Array, x: Array, y: Array, alpha: complex, *gradients: Array) -> None:
        for name, gradient in progress.tracked(
            zip(problem.wrt, gradients, strict=True), len(gradients)
        ):
            views = problem.views(name, dout, y if name == "x" else x, gradient)
            _contract(*views, alpha, problem.conjugates)

    return run


@np.errstate(all="ignore")
def _contract(a: Array, b: Array, c: Array, alpha: complex, conjugate: bool = False) -> None:
    """Set `c` to `alpha * sum(a * b)`, with the conjugate of `b` if asked."""
    if not (a.size and b.size):
        c[...] = 0
        return
    wide = dtypes.accumulator(a.dtype)
    if (
        a.shape[1:2] == b.shape[:1] == c.shape[2:] == (1,)
        and c.dtype == a.dtype == wide
        and alpha == 1
        and not conjugate
    ):
        matrices = a[:, 0], b[0].T
        if all(m.flags.forc and m.flags.aligned for m in matrices):  # BLAS can take it as it is
            np.matmul(*matrices, out=c[..., 0])
            return
    a, b = without_copies(a, b, c.shape, lambda f, axes: f.sum(axes, wide, keepdims=True))
    shape = computed_shape(a.shape, b.shape, c.shape)
    extents = tuple(map(max, a.shape, b.shape))
    box = _block(extents, a.shape, b.shape, shape)
    outer = tuple(map(min, extents, shape))
    inner = tuple(n // kept for n, kept in zip(extents, outer, strict=True))
    for place in tracked_boxes(outer, box):
        total = None
        for part in boxes(inner, box):
            cut = tuple(p if n > 1 else q for p, q, n in zip(place, part, outer, strict=True))
            other = _cut(b, cut).conj() if conjugate else _cut(b, cut)
            product = _product(_cut(a, cut), other, _cut(c, place, shape).shape)
            total = product if total is None else np.add(total, product, out=total)
        assert total is not None
        _cut(c, place, shape)[...] = total if alpha == 1 else total * total.dtype.type(alpha)


def _block(extents: Shape, *shapes: Shape) -> Shape:
    """A box of the contraction for which all three arrays are small."""

    def cost(box: Shape) -> int:
        return sum(math.prod(map(min, box, shape)) for shape in shapes)

    return halved_to_fit(extents, cost, _BLOCK)


def _cut(array: Array, box: Box, shape: Shape | None = None) -> Array:
    """`array[box]`, but whole along the axes on which `shape`, by default its own, is 1."""
    lengths = array.shape if shape is None else shape
    return array[
        tuple(part if n > 1 else slice(None) for part, n in zip(box, lengths, strict=True))
    ]


def _product(a: Array, b: Array, c: Shape) -> Array:
    """One block, by one batched matrix product in the accumulator's dtype."""
    shape = computed_shape(a.shape, b.shape, c)
    batch, rows, columns, summed = roles(a.shape, b.shape, shape)
    product = np.matmul(_fold(a, batch, rows, summed), _fold(b, batch, summed, columns))
    order = _completed((*batch, *rows, *columns), len(shape))
    return product.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _fold(array: Array, *groups: Shape) -> Array:
    """`array` as a stack of matrices that BLAS can read, with one axis for each group."""
    sides = [math.prod(array.shape[axis] for axis in group) for group in groups]
    stack = array.transpose(_completed(sum(groups, ()), array.ndim)).reshape(sides)
    stack = stack.astype(dtypes.accumulator(array.dtype), copy=False)
    matrix = stack[0].flags
    return stack if matrix.aligned and matrix.forc else stack.copy()


def _completed(order: Shape, rank: int) -> Shape:
    return (*order, *(axis for axis in range(rank) if axis not in order))
