"""The matrix product with transposes, broadcasting and a scale."""

from typing import Any

import numpy as np

from gpukit._core import checks
from gpukit._core.job import Operand
from gpukit._core.types import Array, Shape
from gpukit._ops.dispatch import run
from gpukit._ops.matmul_checks import Geometry, operators


def matmul(
    x: Array,
    y: Array,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: Array = 1.0,
    precision: str = "full",
    strategy: str = "auto",
    workspace_limit: int | None = None,
    out: Array = None,
) -> Any:
    """Compute ``alpha * op(x) @ op(y)``, with NumPy's rules for batches and vectors.

    Parameters
    ----------
    x, y : array_like
        Real or complex vectors, matrices or stacks of matrices. A broadcast operand is never
        expanded.
    transpose_x, transpose_y : bool
        Swaps that operand's last two axes, without conjugating. Ignored for a vector.
    alpha : scalar
        Scales the product before it is rounded, and does not affect its dtype.
    precision : {"full", "tf32"}
        "tf32" lets a GPU cut float32 operands to 11 significant bits, for speed.
    strategy : str
        "auto", or a name that `strategies` lists.
    workspace_limit : int, optional
        The most bytes of scratch GPU memory to use. Copies for dtype or layout do not count.
    out : array, optional
        Receives the result. It may overlap `x` or `y`.

    Returns
    -------
    array
        Of the shape that `numpy.matmul` gives.

    See Also
    --------
    matmul_grad, matmul_with_flatten

    Examples
    --------
    >>> gk.matmul([[1, 2], [3, 4]], [1, 1], transpose_x=True, alpha=0.5)
    array([2., 3.])
    """
    options = (transpose_x, transpose_y, precision, strategy, workspace_limit)
    return run(_FORWARD, (x, y, alpha), options, out)


def matmul_grad(
    dout: Array,
    x: Array,
    y: Array,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: Array = 1.0,
    precision: str = "full",
    strategy: str = "auto",
    workspace_limit: int | None = None,
    wrt: str | tuple[str, ...] = ("x", "y"),
    out: Array = None,
) -> Any:
    """Compute gradients of ``sum(dout * matmul(x, y, ...))``; for complex data, adjoints.

    Parameters
    ----------
    dout : array_like
        Of the shape of the product.
    x, y, transpose_x, transpose_y, alpha, precision, strategy, workspace_limit
        As for `matmul`. An operand's own gradient reads only its shape and dtype.
    wrt : {"x", "y"} or a tuple of them
        The gradients to compute.
    out : array or tuple of arrays, optional
        Receives them. It may be float32 for a 16-bit operand.

    Returns
    -------
    array or tuple of arrays
        One for each name in `wrt`, of that operand's shape: broadcast axes are summed.

    Examples
    --------
    >>> dx, dy = gk.matmul_grad([1.0, 10.0], np.eye(2), [2.0, 3.0])
    >>> dx
    array([[ 2.,  3.],
           [20., 30.]])
    >>> dy
    array([ 1., 10.])
    """
    options = (wrt, transpose_x, transpose_y, precision, strategy, workspace_limit)
    return run(_GRAD, (dout, x, y, alpha), options, out)


def _read_shapes(x: Operand, y: Operand, for_x: Any, for_y: Any) -> tuple[Geometry, Shape]:
    for operand in (x, y):
        if not operand.shape:
            raise ValueError(f"{operand.name} must have at least one axis, got a scalar")
    x_is_matrix, y_is_matrix = len(x.shape) > 1, len(y.shape) > 1
    transpose_x = checks.flag("transpose_x", for_x) and x_is_matrix
    transpose_y = checks.flag("transpose_y", for_y) and y_is_matrix
    m, k = (x.shape[-2:] if x_is_matrix else (1, *x.shape))[:: -1 if transpose_x else 1]
    inner, n = (y.shape[-2:] if y_is_matrix else (*y.shape, 1))[:: -1 if transpose_y else 1]
    if k != inner:
        raise ValueError(
            f"x of shape {x.shape} (transpose_x={transpose_x}) and y of shape {y.shape} "
            f"(transpose_y={transpose_y}) must agree on the summed axis; got {k} and {inner}"
        )
    try:
        batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    except ValueError:
        raise ValueError(
            f"the batch axes of x and y must broadcast together, got shapes {x.shape} and {y.shape}"
        ) from None
    x_batch, y_batch = ((1,) * (len(batch) - len(o.shape[:-2])) + o.shape[:-2] for o in (x, y))
    shape = batch + (m,) * x_is_matrix + (n,) * y_is_matrix
    return Geometry(x_batch, y_batch, m, n, k, transpose_x, transpose_y), shape


_FORWARD, _GRAD = operators(_read_shapes)
