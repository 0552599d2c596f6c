"""The "skinny" strategy for a matrix and a vector; see cuda_src/matmul/vector.cu."""

import math
from collections.abc import Callable

from gpukit._core.boxes import ceil_div
from gpukit._core.matmul import MatmulProblem
from gpukit._core.types import Array
from gpukit._cuda import arrays, kernels, long_sums, matrices
from gpukit._cuda.compiler import template

_THREADS = 256
#: A lane takes at most so many columns of rows that are not aligned, as each takes a register.
_SINGLE_LOADS = 4
#: Sums are cut into parts until this many warps share the work, or none has more terms than this.
_WARPS, _PART_TERMS = 2**14, 2**15
#: No part has fewer terms than a block or a warp takes at once.
_FEWEST_DOWN, _FEWEST_ALONG = 64, 1024
#: No block takes less than a patch of 8 x 8, or what there is of one.
_MOST_PATCHES = 2**31


class Matvec:
    """`out[i] = alpha * sum over k of matrix[i][k] * vector[k]`, with either as the matrix."""

    def __init__(self, problem: MatmulProblem) -> None:
        self._problem = p = problem
        self._matrix_is_x = p.n == 1 and (p.m > 1 or math.prod(p.y_batch) == 1)
        batches, self._outputs = (p.x_batch, p.y_batch), p.m if self._matrix_is_x else p.n
        own, other = batches if self._matrix_is_x else batches[::-1]
        self._count = math.prod(own)
        self._shape = p.x_shape if self._matrix_is_x else p.y_shape
        #: Whether the caller's matrix has `k` for its rows.
        self._by_terms = p.transpose_x if self._matrix_is_x else not p.transpose_y
        self.obstacle, self._folds = "", own != other
        if self._folds:  # one vector serves a stack, which is then one taller matrix
            self._count, self._outputs = 1, self._count * self._outputs
            if math.prod(other) != 1 or (self._by_terms and min(self._shape[-2:]) > 1):
                self.obstacle = "it broadcasts only a vector that the stack's rows are summed with"
            self._by_terms = False
        if self._count * ceil_div(self._outputs, 8) * ceil_div(p.k, 8) >= _MOST_PATCHES:
            self.obstacle = "the stack would need more blocks than a launch has"
        size = self._count * (p.k if p.wrt else self._outputs)
        self._room = long_sums.most_parts(size, p.dtype, p.preferences.workspace_limit)
        parts = max(self._parts(by_terms, not p.wrt) for by_terms in (False, True))
        sums = not p.wrt or ("y" if self._matrix_is_x else "x") in p.wrt
        self.workspace_bytes = long_sums.part_bytes(min(parts, self._room), size, p.dtype) * sums

    def product(self, x: Array, y: Array, alpha: Array, out: Array) -> None:
        """Multiply."""
        matrix, vector = (x, y) if self._matrix_is_x else (y, x)
        matrix, by_terms = self._dense(matrix)
        self._prepare(by_terms, True, None, out, matrix, None, arrays.contiguous(vector), alpha)()

    def gradients(
        self, dout: Array, x: Array, y: Array, alpha: Array, dx: Array, dy: Array
    ) -> None:
        """Those of `dx` and `dy` that are not None."""
        matrix, vector, outer, sums = (x, y, dx, dy) if self._matrix_is_x else (y, x, dy, dx)
        matrix, by_terms = (None, self._by_terms) if sums is None else self._dense(matrix)
        vector = None if outer is None else arrays.contiguous(vector)
        operands = (matrix, arrays.contiguous(dout), vector, alpha)
        passes = [(by_terms, outer, sums)]
        if by_terms != self._by_terms and outer is not None:  # the gradient lies the other way
            passes = [(by_terms, None, sums), (self._by_terms, outer, None)]
        for step in [self._prepare(lies, False, *results, *operands) for lies, *results in passes]:
            step()

    def _dense(self, matrix: Array) -> tuple[Array, bool]:
        if self._folds:
            return arrays.contiguous(matrix), False
        return matrices.dense(matrix, self._shape, self._by_terms)

    def _parts(self, by_terms: bool, forward: bool) -> int:
        """Into how many parts the sums of a pass are cut."""
        kept, summed = (self._outputs, self._problem.k)[:: 1 if forward else -1]
        if by_terms == forward:
            warps, fewest = 8 * ceil_div(kept * self._problem.dtype.itemsize, 512), _FEWEST_DOWN
        else:
            warps, fewest = kept, _FEWEST_ALONG
        wanted = max(_WARPS // max(self._count * warps, 1), ceil_div(summed, _PART_TERMS))
        return max(min(wanted, summed // fewest), 1)

    def _prepare(self, by_terms: bool, forward: bool, *arguments: Array) -> Callable[[], None]:
        """One pass over a matrix that lies so."""
        outer, sums, matrix, dout, vector, alpha = arguments
        dtype, down = self._problem.dtype, by_terms == forward
        rows, columns = (self._outputs, self._problem.k)[:: -1 if by_terms else 1]
        u, v = (vector, dout) if by_terms else (dout, vector)
        width = 16 // dtype.itemsize
        aligned = columns % width == 0 and matrices.are_aligned(outer, matrix, v)
        width = width if aligned else min(width, _SINGLE_LOADS)
        parts = self._parts(by_terms, forward)
        parts = parts if sums is None else min(parts, self._room)
        sums, add_parts = long_sums.in_parts(sums, parts)
        lines = ceil_div(columns, 32 * width) if down else rows
        length = (
            ceil_div(rows, parts) if down else ceil_div(columns, 32 * width * parts) * 32 * width
        )
        fields = [
            self._count,
            rows,
            columns,
            *kernels.divisor(lines),
            *kernels.divisor(parts),
            length,
        ]
        types = [dtype if result is None else result.dtype for result in (outer, sums)]
        name, lane = "sum_down" if down else "sum_along", template("Lane", width, aligned)
        kernel = kernels.load("matmul/vector.cu", name, dtype, *types, lane)
        blocks = ceil_div(self._count * parts * lines, 1 if down else _THREADS // 32)

        def run() -> None:
            values = (
                outer,
                sums,
                matrix,
                u,
                v,
                matrices.alpha_argument(alpha),
                kernels.by_value(fields),
            )
            kernel((blocks,), (_THREADS,), values)
            add_parts()

        return run
