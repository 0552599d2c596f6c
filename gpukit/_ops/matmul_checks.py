"""The checks that `matmul` and `matmul_with_flatten` share."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from gpukit._core import checks, dtypes, strategy
from gpukit._core.job import Job, Operand, Result, gradient_of, require_shape, result_dtype
from gpukit._core.matmul import STRATEGIES, MatmulProblem
from gpukit._core.types import DType, Shape
from gpukit._ops.dispatch import Operator


class Geometry(NamedTuple):
    """The leading fields of a `MatmulProblem`."""

    x_batch: Shape
    y_batch: Shape
    m: int
    n: int
    k: int
    transpose_x: bool = False
    transpose_y: bool = False


#: From `x`, `y` and an option for each, the geometry and the shape of the product.
ShapeReader: TypeAlias = Callable[[Operand, Operand, Any, Any], tuple[Geometry, Shape]]


def operators(read_shapes: ShapeReader) -> tuple[Operator, Operator]:
    """The forward and gradient operators of a product whose shapes `read_shapes` reads."""
    grad = functools.partial(_describe_grad, read_shapes)
    return (
        Operator(
            "matmul", "matmul", ("x", "y", "alpha"), functools.partial(_describe, read_shapes)
        ),
        Operator("matmul", "matmul_grad", ("dout", "x", "y", "alpha"), grad),
    )


def _describe(read: ShapeReader, x: Operand, y: Operand, alpha: Operand, *options: Any) -> Job:
    dtype = result_dtype((x, y))
    problem, shape = _problem(read, dtype, x, y, *options)
    inputs = {"x": dtype, "y": dtype, "alpha": _alpha_dtype(alpha, dtype)}
    return Job(problem, dtype, inputs, (Result(shape, dtype),), settings=("alpha",))


def _describe_grad(
    read: ShapeReader, dout: Operand, x: Operand, y: Operand, alpha: Operand, wrt: Any, *rest: Any
) -> Job:
    dtype = result_dtype((dout, x, y))
    problem, shape = _problem(read, dtype, x, y, *rest)
    require_shape(dout, shape, "that of the product")
    names = checks.gradient_names(wrt, ("x", "y"))
    inputs = dict.fromkeys(("dout", *("y" if name == "x" else "x" for name in names)), dtype)
    return Job(
        replace(problem, wrt=names),
        dtype,
        inputs | {"alpha": _alpha_dtype(alpha, dtype)},
        tuple(gradient_of(x if name == "x" else y, dtype) for name in names),
        single=isinstance(wrt, str),
        settings=("alpha",),
        conjugated=("alpha",),  # the runners conjugate x and y as they read them
    )


def _problem(
    read: ShapeReader, dtype: DType, x: Operand, y: Operand, for_x: Any, for_y: Any, *how: Any
) -> tuple[MatmulProblem, Shape]:
    geometry, shape = read(x, y, for_x, for_y)
    preferences = strategy.preferences(how[0], how[1], how[2], STRATEGIES)
    if dtype in dtypes.HALVES:  # whose partial sums may be widened to float32 and multiplied
        preferences = replace(preferences, tf32=False)
    return MatmulProblem(*geometry, dtype, preferences), shape


def _alpha_dtype(alpha: Operand, dtype: DType) -> DType:
    require_shape(alpha, (), "that of a scalar")
    if alpha.dtype in dtypes.COMPLEXES and dtype not in dtypes.COMPLEXES:
        raise TypeError(f"alpha must be real when x and y are, got dtype {alpha.dtype}")
    return dtypes.accumulator(dtype)
