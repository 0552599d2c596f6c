"""The geometry of a matrix product and its gradients.

All three are one operation, a contraction of arrays that have the same axes:

    x    (batch..., m, 1, k)
    y    (batch..., 1, n, k)
    out  (batch..., m, n, 1)

The result is `a * b`, summed over every axis on which the result has length 1. So `dx` contracts
`dout` with `y`, and the axes along which `x` was broadcast join the sum: nothing is ever expanded.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpukit._core import dtypes
from gpukit._core.strategy import Preferences
from gpukit._core.types import Array, DType, Shape

STRATEGIES = ("cublas", "gemm", "padded", "small", "skinny")


@dataclass(frozen=True)
class MatmulProblem:
    """A product, or the gradients in `wrt`. The two batch shapes have one rank."""

    x_batch: Shape
    y_batch: Shape
    m: int
    n: int
    k: int
    transpose_x: bool
    transpose_y: bool
    dtype: DType
    preferences: Preferences
    wrt: tuple[str, ...] = ()

    @property
    def batch(self) -> Shape:
        """The batch shape of the product."""
        return tuple(j if i == 1 else i for i, j in zip(self.x_batch, self.y_batch, strict=True))

    @property
    def has_terms(self) -> bool:
        """Whether there is anything to multiply."""
        return 0 not in (*self.batch, self.m, self.n, self.k)

    @property
    def x_shape(self) -> Shape:
        """The caller's `x` as a stack of matrices."""
        return *self.x_batch, *(self.m, self.k)[:: -1 if self.transpose_x else 1]

    @property
    def y_shape(self) -> Shape:
        """The caller's `y` as a stack of matrices."""
        return *self.y_batch, *(self.k, self.n)[:: -1 if self.transpose_y else 1]

    @property
    def result_bytes(self) -> int:
        """Of the product, or of the gradients."""
        shapes = (self.contraction_shapes(name)[2] for name in self.wrt or ("out",))
        return sum(map(math.prod, shapes)) * self.dtype.itemsize

    @property
    def conjugates(self) -> bool:
        """Whether `x` and `y` are read as their conjugates, as they are for complex gradients."""
        return bool(self.wrt) and self.dtype in dtypes.COMPLEXES

    def contraction_shapes(self, name: str) -> tuple[Shape, Shape, Shape]:
        """Of the two factors and the result that give "out", or the gradient for "x" or "y"."""
        x, y = (*self.x_batch, self.m, 1, self.k), (*self.y_batch, 1, self.n, self.k)
        out = (*self.batch, self.m, self.n, 1)
        return factors_and_result(name, x, y, out)

    def x_view(self, x: Array) -> Array:
        """The caller's `x`, or its gradient, as `(batch..., m, 1, k)`."""
        if self.transpose_x:
            return x.reshape(*self.x_batch, self.k, 1, self.m).swapaxes(-1, -3)
        return x.reshape(*self.x_batch, self.m, 1, self.k)

    def y_view(self, y: Array) -> Array:
        """The caller's `y`, or its gradient, as `(batch..., 1, n, k)`."""
        if self.transpose_y:
            return y.reshape(*self.y_batch, 1, self.n, self.k)
        return y.reshape(*self.y_batch, 1, self.k, self.n).swapaxes(-1, -2)

    def out_view(self, out: Array) -> Array:
        """The caller's product, or its gradient, as `(batch..., m, n, 1)`."""
        return out.reshape(*self.batch, self.m, self.n, 1)

    def views(self, name: str, a: Array, b: Array, c: Array) -> tuple[Array, Array, Array]:
        """The caller's arrays in the order of `contraction_shapes`, with those shapes."""
        if name == "out":
            return self.x_view(a), self.y_view(b), self.out_view(c)
        if name == "x":
            return self.out_view(a), self.y_view(b), self.x_view(c)
        return self.out_view(a), self.x_view(b), self.y_view(c)


class Roles(NamedTuple):
    """The axes of a contraction `c = sum(a * b)`, by their part in a batched matrix product."""

    batch: Shape
    rows: Shape
    columns: Shape
    summed: Shape


def factors_and_result(name: str, x: Any, y: Any, out: Any) -> tuple[Any, Any, Any]:
    """Which of the three is which in the contraction that gives "out", "x" or "y"."""
    return {"out": (x, y, out), "x": (out, y, x), "y": (out, x, y)}[name]


def roles(a: Shape, b: Shape, c: Shape) -> Roles:
    """Sort the axes of a contraction by which of the three shapes have them."""
    found: tuple[list[int], ...] = ([], [], [], [])
    for axis, (i, j, k) in enumerate(zip(a, b, c, strict=True)):
        if (i, j, k) != (1, 1, 1):
            found[3 if k == 1 else 0 if i == j else 1 if j == 1 else 2].append(axis)
    return Roles(*map(tuple, found))


def without_copies(
    a: Array, b: Array, c: Shape, sum_over: Callable[[Array, Shape], Array]
) -> list[Array]:
    """The factors, without the copies that broadcast views make.

    Along an axis of the result, one copy will do. Along a summed batch axis, the other factor is
    summed first, by `sum_over`, which keeps the axes and gives the accumulator's dtype.
    """
    factors = [a, b]
    for own in (0, 1):
        factor = factors[own]
        repeated = [i for i, s in enumerate(factor.strides) if s == 0 and factor.shape[i] > 1]
        dropped = [axis for axis in repeated if c[axis] > 1 or axis < len(c) - 3]
        if dropped:
            factors[own] = factor[
                tuple(slice(0, 1 if i in dropped else None) for i in range(len(c)))
            ]
        if summed := tuple(axis for axis in dropped if c[axis] == 1):
            factors[1 - own] = sum_over(factors[1 - own], summed)
    return factors


def computed_shape(a: Shape, b: Shape, c: Shape) -> Shape:
    """The part of a result that factors of shapes `a` and `b` give. The rest repeats it."""
    return tuple(1 if i == j == 1 else k for i, j, k in zip(a, b, c, strict=True))
