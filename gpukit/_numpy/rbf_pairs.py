"""Radial kernels over pairs of points in NumPy: in float64, a cache-sized block at a time."""

import collections
import functools
import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial.distance import cdist

from gpukit._core.boxes import boxes, lengths
from gpukit._core.rbf import PairsProblem, gradient_from_moments, real_columns
from gpukit._core.types import Array, Box, DType, Shape
from gpukit._numpy.radial import RADIAL, Formula, Radius
from gpukit._numpy.threads import over_boxes

#: The pairs in a block, and in the run of blocks that a thread takes at once.
_BLOCK, _TASK = 2**15, 2**19


def rbf_matrix(problem: PairsProblem) -> Callable[..., None]:
    """The runner, `(x, y, None, epsilon, out)`. The rows of `out` may have any stride."""

    def run(x: Array, y: Array, weights: None, epsilon: Array, out: Array) -> None:
        pairs = _Pairs(RADIAL[problem.kernel].value, x, y, _held(epsilon, problem.dtype))

        def fill(task: Box) -> None:
            for block, values in pairs.blocks(task):
                out[block] = values

        for _ in over_boxes(fill, pairs.shape, pairs.task):
            pass

    return run


def rbf_sum(problem: PairsProblem) -> Callable[..., None]:
    """The runner, `(x, y, weights, epsilon, out)`."""
    return functools.partial(_sum, problem)


def rbf_pairs_grad(problem: PairsProblem) -> Callable[..., None]:
    """The runner, `(dout, x, y, weights, epsilon, *gradients)`; `rbf_matrix` has no weights."""

    def slope(radius: Radius) -> Array:
        return np.where(radius.squared == 0, 0.0, RADIAL[problem.kernel].slope(radius))

    @np.errstate(all="ignore")
    def run(
        dout: Array, x: Array, y: Array, weights: Array, epsilon: Array, *gradients: Array
    ) -> None:
        held = _held(epsilon, problem.dtype)
        for name, gradient in zip(problem.wrt, gradients, strict=True):
            if name == "weights":
                _sum(problem, y, x, dout, epsilon, gradient)
                continue
            factors = (
                [dout] if weights is None else [_columns(a, problem.dtype) for a in (dout, weights)]
            )
            if name == "y":
                factors = [dout.T] if weights is None else factors[::-1]
            pairs = _Pairs(slope, y, x, held) if name == "y" else _Pairs(slope, x, y, held)
            moments = _moments(pairs, factors, 2 if name == "epsilon" else 1)
            gradient[...] = gradient_from_moments(name, moments, held)

    return run


class _Pairs:
    """A formula at the distances from `x` to `y`. Among one set of points, each is found once."""

    def __init__(self, formula: Formula, x: Array, y: Array, epsilon: Array) -> None:
        self.x, self.y = (np.ascontiguousarray(points, np.float64) for points in (x, y))
        self._formula, self._epsilon2, self.shape = formula, epsilon * epsilon, (len(x), len(y))
        self._symmetric = np.array_equal(self.x, self.y)
        if self._symmetric:
            side = math.isqrt(_BLOCK)
            self._block: Shape = side, side
            # With the lower half skipped, a task must be larger to repay a second thread.
            self.task: Shape = (2 * side * math.isqrt(_TASK // _BLOCK),) * 2
        else:
            # Long rows suit NumPy, but a block needs several to share each load of the weights.
            columns = max(min(len(y), _BLOCK // min(max(len(x), 1), 16)), 1)
            self._block = _BLOCK // columns, columns
            span = min(max(len(y), 1), _TASK // self._block[0])
            self.task = _TASK // span, span

    def blocks(self, task: Box) -> Iterator[tuple[Box, Array]]:
        """Blocks and their values. A block above a symmetric diagonal brings its mirror image."""
        for parts in boxes(lengths(task), self._block):
            i, j = (
                slice(t.start + p.start, t.start + p.stop) for t, p in zip(task, parts, strict=True)
            )
            if self._symmetric and j.start < i.start:
                continue
            values = self._formula(Radius(self._squared(i, j)))
            yield (i, j), values
            if self._symmetric and i != j:
                yield (j, i), values.T

    def sum_rows(self, term: Callable[[Box, Array], Array], width: int) -> Array:
        """The sum along each row of what `term` gives for its blocks, in a fixed order."""

        def work(task: Box) -> dict[int, Array]:
            by_first_row: dict[int, Array] = collections.defaultdict(float)
            for block, values in self.blocks(task):
                by_first_row[block[0].start] += term(block, values)
            return by_first_row

        totals = np.zeros((len(self.x), width))
        for _, found in over_boxes(work, self.shape, self.task):
            for first, sums in found.items():
                totals[first : first + len(sums)] += sums
        return totals

    def _squared(self, i: slice, j: slice) -> Array:
        if np.ndim(self._epsilon2):
            return cdist(self.x[i], self.y[j], "sqeuclidean", w=self._epsilon2)
        squared = cdist(self.x[i], self.y[j], "sqeuclidean")
        if self._epsilon2 != 1:
            squared *= self._epsilon2
        return squared


@np.errstate(all="ignore")
def _sum(
    problem: PairsProblem, x: Array, y: Array, weights: Array, epsilon: Array, out: Array
) -> None:
    if not (len(y) and out.size):
        out[...] = 0
        return
    columns = _columns(weights, problem.dtype)
    pairs = _Pairs(RADIAL[problem.kernel].value, x, y, _held(epsilon, problem.dtype))
    totals = pairs.sum_rows(lambda block, values: values @ columns[block[1]], columns.shape[1])
    real_columns(out, problem.dtype)[...] = totals


def _moments(pairs: _Pairs, factors: list[Array], power: int) -> Array:
    """`factors` weigh the pairs: as one matrix, or as a row for each target and each centre."""

    def term(block: Box, slopes: Array) -> Array:
        i, j = block
        weights = (
            factors[0][block].astype(float)
            if len(factors) == 1
            else factors[0][i] @ factors[1][j].T
        )
        weights *= slopes
        moments = np.empty((len(weights), pairs.x.shape[1]))
        for axis, (x, y) in enumerate(zip(pairs.x[i].T, pairs.y[j].T, strict=True)):
            moments[:, axis] = np.vecdot(weights, (x[:, None] - y) ** power)
        return moments

    return pairs.sum_rows(term, pairs.x.shape[1])


def _columns(array: Array, dtype: DType) -> Array:
    return real_columns(np.ascontiguousarray(array), dtype).astype(np.float64, copy=False)


def _held(epsilon: Array, dtype: DType) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(epsilon, dtype).astype(np.float64)
