"""Radial kernels between every target and every centre: as a matrix, or summed with weights."""

from typing import Any

from gpukit._core import checks, dtypes
from gpukit._core.job import (
    Job,
    Operand,
    Result,
    gradient_of,
    require_real,
    require_shape,
    result_dtype,
)
from gpukit._core.rbf import PairsProblem, kernel_name
from gpukit._core.types import Array, DType, Shape
from gpukit._ops.dispatch import Operator, run


def rbf_matrix(x: Array, y: Array, kernel: str, epsilon: Array = 1.0, *, out: Array = None) -> Any:
    """Compute ``phi(norm(epsilon * (x[i] - y[j])))`` for every pair of points.

    Distances come from differences, so they are accurate far from the origin, and a point's
    distance to itself is exactly 0.

    Parameters
    ----------
    x, y : array_like
        Real targets ``(M, D)`` and centres ``(N, D)``.
    kernel : str
        A name that `rbf` takes.
    epsilon : scalar or array_like
        The inverse of the length scale: one value, or one for each of the `D` axes.
    out : array, optional
        Receives the result.

    Returns
    -------
    array
        ``(M, N)``.

    See Also
    --------
    rbf_matrix_grad, rbf_sum

    Examples
    --------
    >>> gk.rbf_matrix([[0, 0], [3, 4]], [[3, 4]], "cubic")
    array([[125.],
           [  0.]])
    """
    return run(_MATRIX, (x, y, None, epsilon), (kernel,), out)


def rbf_matrix_grad(
    dout: Array,
    x: Array,
    y: Array,
    kernel: str,
    epsilon: Array = 1.0,
    *,
    wrt: str | tuple[str, ...] = ("x", "y"),
    out: Array = None,
) -> Any:
    """Compute gradients of ``sum(dout * rbf_matrix(x, y, kernel, epsilon))``.

    Parameters
    ----------
    dout : array_like
        ``(M, N)``.
    x, y, kernel, epsilon
        As for `rbf_matrix`. A pair at distance 0 adds 0 to each gradient.
    wrt : {"x", "y", "epsilon"} or a tuple of them
        The gradients to compute.
    out : array or tuple of arrays, optional
        Receives them. It may be float32 for a 16-bit operand.

    Returns
    -------
    array or tuple of arrays
        One for each name in `wrt`, of that operand's shape.

    Examples
    --------
    >>> gk.rbf_matrix_grad([[1.0]], [[3, 4]], [[0, 0]], "cubic", wrt="x")
    array([[45., 60.]])
    """
    return run(_MATRIX_GRAD, (dout, x, y, None, epsilon), (kernel, wrt), out)


def rbf_sum(
    x: Array, y: Array, weights: Array, kernel: str, epsilon: Array = 1.0, *, out: Array = None
) -> Any:
    """Compute ``rbf_matrix(x, y, kernel, epsilon) @ weights`` without storing the matrix.

    Parameters
    ----------
    x, y : array_like
        Real targets ``(M, D)`` and centres ``(N, D)``.
    weights : array_like
        Real or complex, ``(N, ...)``.
    kernel, epsilon
        As for `rbf_matrix`.
    out : array, optional
        Receives the result.

    Returns
    -------
    array
        ``(M, ...)``.

    See Also
    --------
    rbf_sum_grad, RBFInterpolator

    Examples
    --------
    >>> gk.rbf_sum([[0], [1]], [[0], [2]], [10, 5], "inverse_quadratic")
    array([11. ,  7.5])
    """
    return run(_SUM, (x, y, weights, epsilon), (kernel,), out)


def rbf_sum_grad(
    dout: Array,
    x: Array,
    y: Array,
    weights: Array,
    kernel: str,
    epsilon: Array = 1.0,
    *,
    wrt: str | tuple[str, ...] = "weights",
    out: Array = None,
) -> Any:
    """Compute gradients of ``sum(dout * rbf_sum(x, y, weights, ...))``; if complex, adjoints.

    Parameters
    ----------
    dout : array_like
        Of the shape of `rbf_sum`'s result.
    x, y, weights, kernel, epsilon
        As for `rbf_sum`. A pair at distance 0 adds 0 to the gradients for `x`, `y` and `epsilon`.
    wrt : {"x", "y", "weights", "epsilon"} or a tuple of them
        The gradients to compute.
    out : array or tuple of arrays, optional
        Receives them. It may be float32 for a 16-bit operand.

    Returns
    -------
    array or tuple of arrays
        One for each name in `wrt`, of that operand's shape.

    Examples
    --------
    >>> gk.rbf_sum_grad([1, 0], [[0], [1]], [[0], [2]], [10, 5], "inverse_quadratic")
    array([1. , 0.2])
    """
    return run(_SUM_GRAD, (dout, x, y, weights, epsilon), (kernel, wrt), out)


def _result_shape(x: Operand, y: Operand, weights: Operand | None, epsilon: Operand) -> Shape:
    require_real(x, y, epsilon)
    if len(x.shape) != 2 or len(y.shape) != 2 or x.shape[1] != y.shape[1]:
        raise ValueError(
            f"x and y must have shapes (M, D) and (N, D), got {x.shape} and {y.shape}; "
            "for points on a line, use x[:, None]"
        )
    if epsilon.shape not in ((), x.shape[1:]):
        raise ValueError(
            f"epsilon must be a scalar or have shape {x.shape[1:]}, got {epsilon.shape}"
        )
    if weights is None:
        return x.shape[0], y.shape[0]
    if weights.shape[:1] != y.shape[:1]:
        raise ValueError(
            f"weights must have one row for each of the {y.shape[0]} centres, "
            f"got shape {weights.shape}"
        )
    return x.shape[0], *weights.shape[1:]


def _input_dtypes(dtype: DType) -> dict[str, DType]:
    wide = dtypes.accumulator(dtype)
    return dict.fromkeys(("x", "y", "epsilon"), dtypes.real(wide)) | {"weights": wide, "dout": wide}


def _describe(
    x: Operand, y: Operand, weights: Operand | None, epsilon: Operand, kernel: Any
) -> Job:
    shape = _result_shape(x, y, weights, epsilon)
    dtype = result_dtype((x, y, weights, epsilon if epsilon.shape else None))
    inputs = _input_dtypes(dtype)
    result = Result(shape, dtype, written=None if weights is None else inputs["weights"])
    problem = PairsProblem(kernel_name(kernel), inputs["x"])
    return Job(problem, dtype, inputs, (result,), settings=("epsilon",))


def _describe_grad(
    dout: Operand,
    x: Operand,
    y: Operand,
    weights: Operand | None,
    epsilon: Operand,
    kernel: Any,
    wrt: Any,
) -> Job:
    require_shape(dout, _result_shape(x, y, weights, epsilon), "that of the result")
    by_name = {o.name: o for o in (x, y, weights, epsilon) if o is not None}
    names = checks.gradient_names(wrt, tuple(by_name))
    dtype = result_dtype((dout, x, y, weights, epsilon if epsilon.shape else None))
    inputs = _input_dtypes(dtype)
    results = tuple(
        gradient_of(by_name[n], dtype, n == "epsilon")._replace(written=inputs[n]) for n in names
    )
    if weights is None:
        require_real(dout)
        inputs["dout"] = dtype  # the size of the matrix, so it is widened a block at a time
    if names == ("weights",):
        del inputs["weights"]
    problem = PairsProblem(kernel_name(kernel), inputs["x"], names)
    return Job(problem, dtype, inputs, results, isinstance(wrt, str), ("epsilon",))


_OPERANDS = ("x", "y", "weights", "epsilon")
_MATRIX = Operator("rbf_pairs", "rbf_matrix", _OPERANDS, _describe, ("weights",))
_MATRIX_GRAD = Operator(
    "rbf_pairs", "rbf_pairs_grad", ("dout", *_OPERANDS), _describe_grad, ("weights",)
)
_SUM = Operator("rbf_pairs", "rbf_sum", _OPERANDS, _describe)
_SUM_GRAD = Operator("rbf_pairs", "rbf_pairs_grad", ("dout", *_OPERANDS), _describe_grad)
