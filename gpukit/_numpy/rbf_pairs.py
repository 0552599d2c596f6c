"""Radial kernels over pairs of points in NumPy: in float64, a cache-sized block at a time."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial.distance import cdist

from gpukit._core.boxes import boxes, lengths
from gpukit._core.rbf import PairsProblem, gradient_from_moments, real_columns
from gpukit._core.types import Array, Box, DType, Shape
from gpukit._numpy.radial import RADIAL, Radius
from gpukit._numpy.threads import over_boxes

#: The pairs in a block, and in the run of blocks that a thread takes at once.
_BLOCK, _TASK = 2**15, 2**19


def rbf_matrix(problem: PairsProblem) -> Callable[..., None]:
    """The runner, `(x, y, None, epsilon, out)`. The rows of `out` may have any stride."""

    def run(x: Array, y: Array, weights: None, epsilon: Array, out: Array) -> None:
        pairs = _Pairs(x, y, _held(epsilon, problem.dtype))

        def fill(task: Box) -> None:
            for block, radius in pairs.blocks(task):
                out[block] = RADIAL[problem.kernel].value(radius)

        for _ in over_boxes(fill, pairs.shape, pairs.task):
            pass

    return run


def rbf_sum(problem: PairsProblem) -> Callable[..., None]:
    """The runner, `(x, y, weights, epsilon, out)`."""
    return functools.partial(_sum, problem)


def rbf_pairs_grad(problem: PairsProblem) -> Callable[..., None]:
    """The runner, `(dout, x, y, weights, epsilon, *gradients)`; `rbf_matrix` has no weights."""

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
            pairs = _Pairs(y, x, held) if name == "y" else _Pairs(x, y, held)
            moments = _moments(problem.kernel, pairs, factors, 2 if name == "epsilon" else 1)
            gradient[...] = gradient_from_moments(name, moments, held)

    return run


class _Pairs:
    def __init__(self, x: Array, y: Array, epsilon: Array) -> None:
        self.x, self.y = (np.ascontiguousarray(points, np.float64) for points in (x, y))
        self._epsilon2, self.shape = epsilon * epsilon, (len(x), len(y))
        # Long rows suit NumPy, but a block needs several to share each load of the weights.
        columns = max(min(len(y), _BLOCK // min(max(len(x), 1), 16)), 1)
        self._block = _BLOCK // columns, columns
        span = min(max(len(y), 1), _TASK // self._block[0])
        self.task: Shape = _TASK // span, span

    def blocks(self, task: Box) -> Iterator[tuple[Box, Radius]]:
        for parts in boxes(lengths(task), self._block):
            i, j = (
                slice(t.start + p.start, t.start + p.stop) for t, p in zip(task, parts, strict=True)
            )
            if np.ndim(self._epsilon2):
                squared = cdist(self.x[i], self.y[j], "sqeuclidean", w=self._epsilon2)
            else:
                squared = cdist(self.x[i], self.y[j], "sqeuclidean")
                if self._epsilon2 != 1:
                    squared *= self._epsilon2
            yield (i, j), Radius(squared)

    def sum_rows(self, term: Callable[[Box, Radius], Array], width: int) -> Array:
        """The sum along each row of what `term` gives for its blocks, in a fixed order."""

        def work(task: Box) -> Array:
            sums, first = np.zeros((lengths(task)[0], width)), task[0].start
            for block, radius in self.blocks(task):
                sums[block[0].start - first : block[0].stop - first] += term(block, radius)
            return sums

        totals = np.zeros((len(self.x), width))
        for task, sums in over_boxes(work, self.shape, self.task):
            totals[task[0]] += sums
        return totals


@np.errstate(all="ignore")
def _sum(
    problem: PairsProblem, x: Array, y: Array, weights: Array, epsilon: Array, out: Array
) -> None:
    if not (len(y) and out.size):
        out[...] = 0
        return
    columns, value = _columns(weights, problem.dtype), RADIAL[problem.kernel].value
    pairs = _Pairs(x, y, _held(epsilon, problem.dtype))
    totals = pairs.sum_rows(lambda block, r: value(r) @ columns[block[1]], columns.shape[1])
    real_columns(out, problem.dtype)[...] = totals


def _moments(kernel: str, pairs: _Pairs, factors: list[Array], power: int) -> Array:
    """`factors` weigh the pairs: as one matrix, or as a row for each target and each centre."""

    def term(block: Box, radius: Radius) -> Array:
        i, j = block
        weights = np.where(radius.squared == 0, 0.0, RADIAL[kernel].slope(radius))
        weights *= (
            factors[0][block].astype(float)
            if len(factors) == 1
            else factors[0][i] @ factors[1][j].T
        )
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
