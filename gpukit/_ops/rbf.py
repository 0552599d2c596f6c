"""Radial kernels as element-wise functions."""

from typing import Any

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
from gpukit._core.rbf import kernel_name
from gpukit._core.types import Array, DType
from gpukit._ops.dispatch import Operator, run


def rbf(r: Array, kernel: str, epsilon: Array = 1.0, *, out: Array = None) -> Any:
    """Compute the radial kernel ``phi(epsilon * abs(r))``, element by element.

    ======================== ==================================================
    "linear"                 ``-r``
    "thin_plate_spline"      ``r**2 * log(r)``
    "cubic"                  ``r**3``
    "quintic"                ``-r**5``
    "multiquadric"           ``-sqrt(1 + r**2)``
    "inverse_multiquadric"   ``1 / sqrt(1 + r**2)``
    "inverse_quadratic"      ``1 / (1 + r**2)``
    "gaussian"               ``exp(-r**2)``
    "matern12"               ``exp(-r)``
    "matern32"               ``(1 + a) * exp(-a)``, with ``a = sqrt(3) * r``
    "matern52"               ``(1 + a + a**2 / 3) * exp(-a)``, with ``a = sqrt(5) * r``
    ======================== ==================================================

    Parameters
    ----------
    r : array_like
        Real distances.
    kernel : str
        One of the names above.
    epsilon : scalar
        The inverse of the length scale. Its sign does not matter, nor does its dtype.
    out : array, optional
        Receives the result. It may be `r`.

    Returns
    -------
    array
        Of the shape of `r`.

    See Also
    --------
    rbf_grad, rbf_matrix, rbf_sum

    Examples
    --------
    >>> gk.rbf([0.0, -1.0, 1.5], "cubic", epsilon=2)
    array([ 0.,  8., 27.])
    """
    return run(_FORWARD, (r, epsilon), (kernel,), out)


def rbf_grad(
    dout: Array,
    r: Array,
    kernel: str,
    epsilon: Array = 1.0,
    *,
    wrt: str | tuple[str, ...] = "r",
    out: Array = None,
) -> Any:
    """Compute gradients of ``sum(dout * rbf(r, kernel, epsilon))``. A distance of 0 gives 0.

    Parameters
    ----------
    dout : array_like
        Of the shape of `r`.
    r, kernel, epsilon
        As for `rbf`.
    wrt : {"r", "epsilon"} or a tuple of them
        The gradients to compute.
    out : array or tuple of arrays, optional
        Receives them. It may be float32 for a 16-bit operand.

    Returns
    -------
    array or tuple of arrays
        One for each name in `wrt`, of that operand's shape.

    Examples
    --------
    >>> gk.rbf_grad([1.0, 1.0], [-1.0, 2.0], "cubic")
    array([-3., 12.])
    """
    return run(_GRAD, (dout, r, epsilon), (kernel, wrt), out)


def _input_dtypes(epsilon: Operand, *data: Operand) -> dict[str, DType]:
    require_real(*data, epsilon)
    require_shape(epsilon, (), "that of a scalar")
    dtype = result_dtype(data)
    return {operand.name: dtype for operand in data} | {"epsilon": dtypes.accumulator(dtype)}


def _describe(r: Operand, epsilon: Operand, kernel: Any) -> Job:
    inputs = _input_dtypes(epsilon, r)
    dtype = inputs["r"]
    problem = ElementwiseProblem(r.shape, dtype, kernel=kernel_name(kernel))
    return Job(
        problem, dtype, inputs, (Result(r.shape, dtype),), settings=("epsilon",), in_place=True
    )


def _describe_grad(dout: Operand, r: Operand, epsilon: Operand, kernel: Any, wrt: Any) -> Job:
    inputs = _input_dtypes(epsilon, dout, r)
    require_shape(dout, r.shape, "that of r")
    dtype, names = inputs["r"], checks.gradient_names(wrt, ("r", "epsilon"))
    results = tuple(gradient_of(r if n == "r" else epsilon, dtype, n == "epsilon") for n in names)
    problem = ElementwiseProblem(r.shape, dtype, names, kernel_name(kernel))
    single = isinstance(wrt, str)
    return Job(problem, dtype, inputs, results, single, ("epsilon",), in_place=len(names) == 1)


_FORWARD = Operator("rbf", "rbf", ("r", "epsilon"), _describe)
_GRAD = Operator("rbf", "rbf_grad", ("dout", "r", "epsilon"), _describe_grad)
