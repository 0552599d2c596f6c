"""Products of small matrices: the "small" strategy, and "skinny" for a tall `x`."""

import functools
import math
from dataclasses import replace

from gpukit._core import dtypes
from gpukit._core.boxes import ceil_div
from gpukit._core.matmul import MatmulProblem
from gpukit._core.types import Array
from gpukit._cuda import arrays, kernels, long_sums, matrices, small_shapes
from gpukit._cuda.small_shapes import LONGEST_SIDE, Shape, Stored

#: A tall matrix is cut into slices of this many rows, for threads and for tensor cores.
_SLICES = (4, 16)
#: The gradient of a shared `y` has about this many parts, or more to keep each to so many rows.
_PARTS, _PART_ROWS = 1024, 2**15
#: Transposed stacks can have a few more gaps, of so many bytes in all.
_MORE_GAPS = 2**12

_shape_of = functools.lru_cache(maxsize=256)(small_shapes.shape_of)


def _mirrored(p: MatmulProblem) -> MatmulProblem:
    """The transpose of the product, which is that of `y` transposed times that of `x`."""
    return replace(
        p,
        x_batch=p.y_batch,
        y_batch=p.x_batch,
        m=p.n,
        n=p.m,
        transpose_x=not p.transpose_y,
        transpose_y=not p.transpose_x,
        wrt=tuple("y" if name == "x" else "x" for name in p.wrt),
    )


class Small:
    """One problem's kernel. If `tall`, the rows of all of `x` are one matrix, with one `y`."""

    def __init__(self, problem: MatmulProblem, tall: bool = False) -> None:
        #: The kernel shares only its `y`, so it is given a shared `x` in that place.
        self._mirrors = not tall and math.prod(problem.x_batch) == 1 < math.prod(problem.y_batch)
        self._out_shape = (*problem.batch, problem.m, problem.n)
        self._problem = p = _mirrored(problem) if self._mirrors else problem
        self._one_y = tall or math.prod(p.y_batch) == 1 < math.prod(p.x_batch)
        self._tall = tall = tall or (self._one_y and p.m == 1)  # a stack of rows is a tall matrix
        self._capability = kernels.capability()
        by_warp = small_shapes.has_tensor_cores(p.dtype, (p.n, p.k), self._capability)
        self._m = _SLICES[by_warp] if tall else p.m
        self._rows = math.prod(p.batch) * p.m
        self.obstacle, self.workspace_bytes, self._parts = self._obstacle(), 0, 1
        if self._one_y and "y" in p.wrt:
            wanted = max(min(_PARTS, self._rows // 512), ceil_div(self._rows, _PART_ROWS), 1)
            room = long_sums.most_parts(p.k * p.n, p.dtype, p.preferences.workspace_limit)
            self._parts = min(wanted, room)
            self.workspace_bytes = long_sums.part_bytes(self._parts, p.k * p.n, p.dtype)

    def _obstacle(self) -> str:
        p = self._problem
        if max(self._m, p.n, p.k) > LONGEST_SIDE:
            whose = "y" if self._tall else "each matrix"
            return f"the sides of {whose} must be at most {LONGEST_SIDE}"
        if self._tall and (math.prod(p.y_batch) != 1 or (p.transpose_x and min(p.m, p.k) > 1)):
            return "it takes one matrix y and an x that is not transposed"
        if not self._one_y and p.x_batch != p.y_batch:
            return "it broadcasts only a single matrix"
        if not p.has_terms:
            return ""
        # Gradients of 16-bit data may be asked for in float32.
        operand, result = Stored(p.dtype, False), Stored(dtypes.accumulator(p.dtype), False)
        stored = (operand, operand, operand, result, result)
        largest = _shape_of(self._m, p.n, p.k, stored, self._one_y, True, self._capability)
        fits = largest.shared_bytes + _MORE_GAPS <= kernels.most_shared()
        return "" if fits else "this GPU has too little shared memory for it"

    def product(self, x: Array, y: Array, alpha: Array, out: Array) -> None:
        """Multiply. To the kernel this is a `dx`, with `x` for `dout` and `y` transposed."""
        x, y = (y, x) if self._mirrors else (x, y)
        p, (y, by_columns), absent = self._problem, self._y(y), (None, False)
        result = out, self._mirrors and not self._tall
        arguments = [self._x(x), absent, (y, not by_columns), result, absent]
        self._launch(p.k, p.n, arguments, alpha)

    def gradients(
        self, dout: Array, x: Array, y: Array, alpha: Array, dx: Array, dy: Array
    ) -> None:
        """Those of `dx` and `dy` that are not None."""
        x, y, dx, dy = (y, x, dy, dx) if self._mirrors else (x, y, dx, dy)
        p, absent = self._problem, (None, False)
        parts, add_parts = long_sums.in_parts(dy, self._parts)
        arguments = [
            self._rows_of(dout, self._out_shape, self._mirrors),
            absent if dy is None else self._x(x),
            absent if dx is None else self._y(y),
            (dx, p.transpose_x and not self._tall),
            (parts, p.transpose_y),
        ]
        self._launch(p.n, p.k, arguments, alpha)
        add_parts()

    def _x(self, x: Array) -> tuple[Array, bool]:
        return self._rows_of(x, self._problem.x_shape, self._problem.transpose_x)

    def _y(self, y: Array) -> tuple[Array, bool]:
        return matrices.dense(y, self._problem.y_shape, self._problem.transpose_y)

    def _rows_of(
        self, array: Array, shape: tuple[int, ...], transposed: bool
    ) -> tuple[Array, bool]:
        if self._tall:
            return arrays.contiguous(array), False
        return matrices.dense(array, shape, transposed)

    def _launch(self, n: int, k: int, arguments: list[tuple[Array, bool]], alpha: Array) -> None:
        dout, x, y, dx, dy = (array for array, _ in arguments)
        conjugates = self._problem.conjugates
        stored = tuple(
            None if array is None else Stored(array.dtype, turned, conjugates and place in (1, 2))
            for place, (array, turned) in enumerate(arguments)
        )
        aligned = matrices.are_aligned(dout, x, dx, *(() if self._one_y else (y, dy)))
        shape: Shape = _shape_of(self._m, n, k, stored, self._one_y, aligned, self._capability)
        blocks = ceil_div(self._rows, shape.matrices * self._m)
        grid = self._parts if self._one_y and dy is not None else min(blocks, 2**30)
        kernel = kernels.load("matmul/small.cu", "small", *shape.arguments)
        values = (dx, dy, dout, x, y, self._rows, matrices.alpha_argument(alpha))
        kernel((grid,), (shape.threads,), values, shape.shared_bytes)
