"""The matrix product of two arrays that are each folded into a matrix."""

import math
from typing import Any

from gpukit._core import checks
from gpukit._core.job import Operand
from gpukit._core.types import Array, Shape
from gpukit._ops.dispatch import run
from gpukit._ops.matmul_checks import Geometry, operators


def matmul_with_flatten(
    x: Array,
    y: Array,
    *,
    x_num_col_dims: int = 1,
    y_num_col_dims: int = 1,
    precision: str = "full",
    strategy: str = "auto",
    workspace_limit: int | None = None,
    out: Array = None,
) -> Any:
    """Fold `x` and `y` into matrices and multiply them.

    Parameters
    ----------
    x, y : array_like
        Real or complex arrays with at least two axes.
    x_num_col_dims, y_num_col_dims : int
        How many leading axes of that operand become its rows. The rest become its columns.
    precision, strategy, workspace_limit, out
        As for `matmul`.

    Returns
    -------
    array
        Of shape ``x.shape[:x_num_col_dims] + y.shape[y_num_col_dims:]``.

    See Also
    --------
    matmul_with_flatten_grad

    Examples
    --------
    >>> features, weights = np.ones((5, 4, 3, 3)), np.ones((36, 10))
    >>> gk.matmul_with_flatten(features, weights).shape
    (5, 10)
    """
    options = (x_num_col_dims, y_num_col_dims, precision, strategy, workspace_limit)
    return run(_FORWARD, (x, y, 1.0), options, out)


def matmul_with_flatten_grad(
    dout: Array,
    x: Array,
    y: Array,
    *,
    x_num_col_dims: int = 1,
    y_num_col_dims: int = 1,
    precision: str = "full",
    strategy: str = "auto",
    workspace_limit: int | None = None,
    wrt: str | tuple[str, ...] = ("x", "y"),
    out: Array = None,
) -> Any:
    """Compute gradients of ``sum(dout * matmul_with_flatten(x, y, ...))``.

    Parameters
    ----------
    dout : array_like
        Of the shape of the product.
    x, y, x_num_col_dims, y_num_col_dims
        As for `matmul_with_flatten`.
    precision, strategy, workspace_limit, wrt, out
        As for `matmul_grad`.

    Returns
    -------
    array or tuple of arrays
        One for each name in `wrt`, of that operand's shape. For complex data they are adjoints.

    Examples
    --------
    >>> features, weights = np.ones((5, 4, 3, 3)), np.ones((36, 10))
    >>> gk.matmul_with_flatten_grad(np.ones((5, 10)), features, weights, wrt="x").shape
    (5, 4, 3, 3)
    """
    options = (wrt, x_num_col_dims, y_num_col_dims, precision, strategy, workspace_limit)
    return run(_GRAD, (dout, x, y, 1.0), options, out)


def _fold(operand: Operand, count: Any) -> tuple[Shape, Shape]:
    """The axes that become rows, and those that become columns."""
    name = f"{operand.name}_num_col_dims"
    count = checks.integer(name, count, 1)
    if count >= len(operand.shape):
        raise ValueError(
            f"{name} must be less than the {len(operand.shape)} axes of {operand.name}, which has "
            f"shape {operand.shape}; got {count}"
        )
    return operand.shape[:count], operand.shape[count:]


def _read_shapes(x: Operand, y: Operand, for_x: Any, for_y: Any) -> tuple[Geometry, Shape]:
    (rows, x_summed), (y_summed, columns) = _fold(x, for_x), _fold(y, for_y)
    if math.prod(x_summed) != math.prod(y_summed):
        raise ValueError(
            f"the last axes of x, {x_summed}, and the first axes of y, {y_summed}, must hold "
            "equally many elements; check x_num_col_dims and y_num_col_dims"
        )
    geometry = Geometry((), (), math.prod(rows), math.prod(columns), math.prod(x_summed))
    return geometry, rows + columns


_FORWARD, _GRAD = operators(_read_shapes)
