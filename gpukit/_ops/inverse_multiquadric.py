"""The inverse multiquadric as an element-wise function."""

from typing import Any

import numpy as np

from gpukit._core import checks, dtypes
from gpukit._core.elementwise import ElementwiseProblem
from gpukit._core.job import (
    Job,
    Operand,
    Result,
    gradient_of,
    require_real,
    require_shape,
    result_dtype,
)
from gpukit._core.types import Array, DType, Shape
from gpukit._ops.dispatch import Operator, run

_SETTINGS = ("mu", "beta")


def inverse_multiquadric(x: Array, mu: Array = 0.0, beta: Array = 1.0, *, out: Array = None) -> Any:
    """Compute ``1 / sqrt((x - mu)**2 + beta**2)``, element by element.

    No intermediate overflows or underflows: the result is right wherever it is representable.

    Parameters
    ----------
    x : array_like
        Real values.
    mu, beta : float or array_like
        The centre and the width, which broadcast against `x`. Scalars and 0-d arrays do not
        affect the result's dtype.
    out : array, optional
        Receives the result. It may be `x`.

    Returns
    -------
    array
        Of the broadcast shape, and of the kind of array that went in.

    See Also
    --------
    inverse_multiquadric_grad

    Examples
    --------
    >>> gk.inverse_multiquadric([0.0, 3.0], beta=4.0)
    array([0.25, 0.2 ])
    """
    return run(_FORWARD, (x, mu, beta), (), out)


def inverse_multiquadric_grad(
    dout: Array,
    x: Array,
    mu: Array = 0.0,
    beta: Array = 1.0,
    *,
    wrt: str | tuple[str, ...] = "x",
    out: Array = None,
) -> Any:
    """Compute gradients of ``sum(dout * inverse_multiquadric(x, mu, beta))``.

    Parameters
    ----------
    dout : array_like
        Of the shape of `inverse_multiquadric`'s result.
    x, mu, beta
        As for `inverse_multiquadric`.
    wrt : {"x", "mu", "beta"} or a tuple of them
        The gradients to compute.
    out : array or tuple of arrays, optional
        Receives them. It may be float32 for a 16-bit operand.

    Returns
    -------
    array or tuple of arrays
        One for each name in `wrt`, of that operand's shape: broadcast axes are summed.

    Examples
    --------
    >>> gk.inverse_multiquadric_grad([1.0, 1.0], [0.0, 3.0], beta=4.0, wrt=("x", "beta"))
    (array([-0.   , -0.024]), array(-0.0945))
    """
    return run(_GRAD, (dout, x, mu, beta), (wrt,), out)


def _broadcast(x: Operand, mu: Operand, beta: Operand) -> Shape:
    try:
        return np.broadcast_shapes(x.shape, mu.shape, beta.shape)
    except ValueError:
        raise ValueError(
            f"x, mu and beta must broadcast together, got shapes {x.shape}, {mu.shape} and "
            f"{beta.shape}"
        ) from None


def _input_dtypes(*operands: Operand) -> dict[str, DType]:
    """The promoted dtype for data, and its accumulator for settings of one value."""
    require_real(*operands)
    data = [o for o in operands if o.shape or o.name not in _SETTINGS]
    dtype = result_dtype(data)
    return {o.name: dtype if o in data else dtypes.accumulator(dtype) for o in operands}


def _describe(x: Operand, mu: Operand, beta: Operand) -> Job:
    inputs, shape = _input_dtypes(x, mu, beta), _broadcast(x, mu, beta)
    dtype = inputs["x"]
    problem = ElementwiseProblem(shape, dtype)
    return Job(problem, dtype, inputs, (Result(shape, dtype),), settings=_SETTINGS, in_place=True)


def _describe_grad(dout: Operand, x: Operand, mu: Operand, beta: Operand, wrt: Any) -> Job:
    inputs, shape = _input_dtypes(dout, x, mu, beta), _broadcast(x, mu, beta)
    require_shape(dout, shape, "that of the result")
    dtype = inputs["x"]
    by_name = {"x": x, "mu": mu, "beta": beta}
    names = checks.gradient_names(wrt, tuple(by_name))
    results = tuple(gradient_of(by_name[name], dtype, name in _SETTINGS) for name in names)
    problem = ElementwiseProblem(shape, dtype, names)
    return Job(
        problem, dtype, inputs, results, isinstance(wrt, str), _SETTINGS, in_place=len(names) == 1
    )


_NAME = "inverse_multiquadric"
_FORWARD = Operator(_NAME, _NAME, ("x", "mu", "beta"), _describe)
_GRAD = Operator(_NAME, f"{_NAME}_grad", ("dout", "x", "mu", "beta"), _describe_grad)
