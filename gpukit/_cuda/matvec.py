"""The "skinny" strategy for products with a side of 1; see matmul/vector.cu and outer.cu."""

import math
from typing import NamedTuple

from gpukit._core.boxes import ceil_div
from gpukit._core.matmul import MatmulProblem
from gpukit._core.types import Array, DType, Step
from gpukit._cuda import arrays, kernels, long_sums, matrices
from gpukit._cuda.compiler import template

#: As in those files.
_THREADS, _OUTER_PACKS = 256, 4
#: A lane takes at most so many columns of rows that are not aligned, as each takes a register.
_SINGLE_LOADS = 4
#: Sums are cut into parts until this many warps share the work, or none has more terms than this.
_WARPS, _PART_TERMS = 2**14, 2**15
#: No part has fewer terms than a block or a warp takes at once.
_FEWEST_DOWN, _FEWEST_ALONG = 64, 1024
#: No block takes less than a patch of 8 x 8, or what there is of one.
_MOST_PATCHES = 2**31


class _Factor(NamedTuple):
    """An operand, which a kernel reads as it is or as its conjugate."""

    array: Array
    conjugated: bool = False

    @property
    def element(self) -> DType | str:
        return template("Conjugate", self.array.dtype) if self.conjugated else self.array.dtype

    def contiguous(self) -> "_Factor":
        return self._replace(array=arrays.contiguous(self.array))


class _Stack(NamedTuple):
    """Dense matrices that are stored by rows."""

    matrices: int
    rows: int
    columns: int
    dtype: DType

    @property
    def obstacle(self) -> str:
        patches = self.matrices * ceil_div(self.rows, 8) * ceil_div(self.columns, 8)
        return "the stack would need more blocks than a launch has" * (patches >= _MOST_PATCHES)

    @property
    def _of_columns(self) -> bool:
        """Lanes spread along rows, so a single column is taken as the row that it is in memory."""
        return self.columns == 1 < self.rows

    def _transposed(self) -> "_Stack":
        return self._replace(rows=self.columns, columns=self.rows)

    def parts(self, down: bool, limit: int | None) -> int:
        """Into how many parts the sums down its columns, or along its rows, are cut."""
        if self._of_columns:
            return self._transposed().parts(not down, limit)
        if down:
            warps, terms = 8 * ceil_div(self.columns * self.dtype.itemsize, 512), self.rows
        else:
            warps, terms = self.rows, self.columns
        wanted = max(_WARPS // max(self.matrices * warps, 1), ceil_div(terms, _PART_TERMS))
        room = long_sums.most_parts(self._results(down), self.dtype, limit)
        return max(min(wanted, terms // (_FEWEST_DOWN if down else _FEWEST_ALONG), room), 1)

    def workspace_bytes(self, down: bool, limit: int | None) -> int:
        return long_sums.part_bytes(self.parts(down, limit), self._results(down), self.dtype)

    def _results(self, down: bool) -> int:
        return self.matrices * (self.columns if down else self.rows)

    def sums(
        self,
        down: bool,
        limit: int | None,
        out: Array,
        matrix: _Factor,
        vector: _Factor,
        alpha: Array,
    ) -> list[Step]:
        """One pass that weighs the rows, or the columns, by `vector` and adds them."""
        if self._of_columns:
            return self._transposed().sums(not down, limit, out, matrix, vector, alpha)
        if down and self.rows == 1:  # nothing is added
            return [self.outer(out, vector, matrix, alpha)]
        vector, parts = vector.contiguous(), self.parts(down, limit)
        width = 16 // self.dtype.itemsize
        in_packs = [matrix.array] if down else [matrix.array, vector.array]
        aligned = self.columns % width == 0 and matrices.are_aligned(*in_packs)
        width = width if aligned else min(width, _SINGLE_LOADS)
        out, add_parts = long_sums.in_parts(out, parts)
        strips = ceil_div(self.columns, 32 * width)
        lines = strips if down else self.rows
        length = ceil_div(self.rows, parts) if down else ceil_div(strips, parts) * 32 * width
        plan = kernels.by_value([*self[:3], *kernels.divisors(lines, parts), length])
        name, lane = "sum_down" if down else "sum_along", template("Lane", width, aligned)
        kernel = kernels.load(
            "matmul/vector.cu", name, matrix.element, vector.element, out.dtype, lane
        )
        blocks = ceil_div(self.matrices * parts * lines, 1 if down else _THREADS // 32)
        values = (out, matrix.array, vector.array, matrices.alpha_argument(alpha), plan)
        return [lambda: kernel((blocks,), (_THREADS,), values), add_parts]

    def outer(self, out: Array, u: _Factor, v: _Factor, alpha: Array) -> Step:
        """Fills `out`, which is such a stack, with columns `u`, or one for all, times rows `v`."""
        u_step = self.rows * (u.array.size > self.rows)
        if self._of_columns:
            stack = (self.matrices, 1) if u_step else (1, self.matrices)
            return _Stack(*stack, self.rows, self.dtype).outer(out, v, u, alpha)
        plan = kernels.by_value([out.size, *kernels.divisors(self.rows, self.columns), u_step])
        kernel = kernels.load("matmul/outer.cu", "outer", u.element, v.element, out.dtype)
        blocks = ceil_div(ceil_div(out.nbytes, 16) + 1, _THREADS * _OUTER_PACKS)
        values = (
            out,
            u.contiguous().array,
            v.contiguous().array,
            matrices.alpha_argument(alpha),
            plan,
        )
        return lambda: kernel((blocks,), (_THREADS,), values)


def _run(steps: list[Step]) -> None:
    for step in steps:
        step()


class Matvec:
    """`out[i] = alpha * sum over k of matrix[i][k] * vector[k]`, with either as the matrix."""

    def __init__(self, problem: MatmulProblem) -> None:
        self._problem = p = problem
        self._limit = p.preferences.workspace_limit
        self._matrix_is_x = p.n == 1 and (p.m > 1 or math.prod(p.y_batch) == 1)
        batches, outputs = (p.x_batch, p.y_batch), p.m if self._matrix_is_x else p.n
        own, other = batches if self._matrix_is_x else batches[::-1]
        count = math.prod(own)
        self._shape = p.x_shape if self._matrix_is_x else p.y_shape
        #: Whether the caller's matrix has `k` for its rows.
        self._by_terms = p.transpose_x if self._matrix_is_x else not p.transpose_y
        self.obstacle, self._folds = "", own != other
        if self._folds:  # one vector serves a stack, which is then one taller matrix
            count, outputs = 1, count * outputs
            if math.prod(other) != 1 or (self._by_terms and min(self._shape[-2:]) > 1):
                self.obstacle = "it broadcasts only a vector that the stack's rows are summed with"
            self._by_terms = False
        #: By whether `k` gives the rows.
        self._stacks = _Stack(count, outputs, p.k, p.dtype), _Stack(count, p.k, outputs, p.dtype)
        self.obstacle = self._stacks[0].obstacle or self.obstacle
        sums = not p.wrt or ("y" if self._matrix_is_x else "x") in p.wrt
        self.workspace_bytes = sums * max(
            self._stacks[by_terms].workspace_bytes(by_terms != bool(p.wrt), self._limit)
            for by_terms in (False, True)
        )

    def product(self, x: Array, y: Array, alpha: Array, out: Array) -> None:
        """Multiply."""
        matrix, vector = (x, y) if self._matrix_is_x else (y, x)
        matrix, by_terms = self._dense(matrix)
        factors = _Factor(matrix), _Factor(vector)
        _run(self._stacks[by_terms].sums(by_terms, self._limit, out, *factors, alpha))

    def gradients(
        self, dout: Array, x: Array, y: Array, alpha: Array, dx: Array, dy: Array
    ) -> None:
        """Those of `dx` and `dy` that are not None."""
        matrix, vector, outer, sums = (x, y, dx, dy) if self._matrix_is_x else (y, x, dy, dx)
        dout, conjugates, steps = _Factor(dout).contiguous(), self._problem.conjugates, []
        if sums is not None:
            matrix, by_terms = self._dense(matrix)
            stack, other = self._stacks[by_terms], _Factor(matrix, conjugates)
            steps += stack.sums(not by_terms, self._limit, sums, other, dout, alpha)
        if outer is not None:
            other = _Factor(vector, conjugates)
            u, v = (other, dout) if self._by_terms else (dout, other)
            steps.append(self._stacks[self._by_terms].outer(outer, u, v, alpha))
        _run(steps)

    def _dense(self, matrix: Array) -> tuple[Array, bool]:
        if self._folds:
            return arrays.contiguous(matrix), False
        return matrices.dense(matrix, self._shape, self._by_terms)


class Outer:
    """Products of a column and a row, for which `k` is 1."""

    def __init__(self, problem: MatmulProblem) -> None:
        p, limit = problem, problem.preferences.workspace_limit
        count = math.prod(p.y_batch)
        self._stack = _Stack(count, math.prod(p.batch) // max(count, 1) * p.m, p.n, p.dtype)
        self._limit, self._conjugates = limit and limit // max(len(p.wrt), 1), p.conjugates
        self.obstacle = self._stack.obstacle
        one_x = math.prod(p.x_batch) == 1 and not p.wrt
        if not (p.x_batch == p.y_batch or count == 1 or one_x):
            self.obstacle = "in outer products it broadcasts only a single y or, forward, x"
        self.workspace_bytes = sum(
            self._stack.workspace_bytes(name == "y", self._limit) for name in p.wrt
        )

    def product(self, x: Array, y: Array, alpha: Array, out: Array) -> None:
        """Multiply."""
        self._stack.outer(out, _Factor(x), _Factor(y), alpha)()

    def gradients(
        self, dout: Array, x: Array, y: Array, alpha: Array, dx: Array, dy: Array
    ) -> None:
        """Those of `dx` and `dy` that are not None."""
        dout, steps = _Factor(dout).contiguous(), []
        for down, gradient, operand in ((False, dx, y), (True, dy, x)):
            if gradient is not None:
                other = _Factor(operand, self._conjugates)
                steps += self._stack.sums(down, self._limit, gradient, dout, other, alpha)
        _run(steps)
