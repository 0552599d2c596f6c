"""Any function that is linear in an argument, as an operator for iterative solvers."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukit._core import checks, dtypes
from gpukit._core.types import HOST, Array, DType
from gpukit._ops import operands
from gpukit._ops.dispatch import Inspect
from gpukit._ops.gradients import GRADIENTS

_LINEAR = {f: gradient for f, gradient in GRADIENTS.items() if gradient.linear}


def linear_operator(f: Callable[..., Any], /, *args: Any, wrt: str, **kwargs: Any) -> Any:
    """Make the map from one flattened argument of `f` to its flattened result.

    Parameters
    ----------
    f : callable
        A gpukit convolution or product, or `rbf_sum`.
    *args, **kwargs
        Its arguments, without `bias` or `out`. The one that `wrt` names supplies only its shape.
        The others decide the dtype and the device. Those elsewhere are copied there once; those
        already there are shared, so leave them unchanged while you use the operator.
    wrt : str
        An argument in which `f` is linear.

    Returns
    -------
    LinearOperator
        SciPy's for host arrays and CuPy's for device arrays, with the exact adjoint.

    Examples
    --------
    >>> blur = gk.linear_operator(gk.conv2d, np.empty((1, 3)), [[1.0, 2.0]], wrt="x")
    >>> blur @ np.array([1.0, 0.0, 1.0]), blur.H @ np.array([1.0, 1.0])
    (array([1., 2.]), array([1., 3., 2.]))
    """
    if not inspect.isfunction(f) or f not in _LINEAR:
        names = ", ".join(function.__name__ for function in _LINEAR)
        name = getattr(f, "__name__", repr(f))
        if inspect.isfunction(f) and f not in GRADIENTS:
            name += f" from {f.__module__}"
        raise (ValueError if callable(f) else TypeError)(
            f"f must be linear in an argument, as gpukit's {names} are; got {name}"
        )
    f_grad, linear = _LINEAR[f].f_grad, _LINEAR[f].linear
    checks.choice(f"wrt, an argument in which {f.__name__} is linear,", wrt, linear)
    fixed = inspect.signature(f).bind(*args, **kwargs).arguments
    for name, why in (
        ("bias", "makes the map affine"),
        ("out", "would be shared by every product"),
    ):
        if fixed.pop(name, None) is not None:
            raise ValueError(f"{name} {why}, so a linear operator cannot have one; leave it out")
    shape = operands.adopt_array(wrt, fixed.pop(wrt))[1].shape

    def stand_in(dtype: DType | type) -> Array:
        return np.broadcast_to(np.zeros((), dtype), shape)

    plan = f(**fixed, **{wrt: stand_in(bool)}, out=Inspect)  # bool promotes to any dtype
    result = plan.job.results[0]
    arrays = operands.arrays_on(plan.device)
    with arrays.using(plan.device):
        for name in fixed.keys() & plan.job.inputs.keys():
            array, operand = operands.adopt_array(name, fixed[name])
            if operand.shape or operand.device != HOST:
                fixed[name] = arrays.convert(array, operand.dtype)

    def forward(vector: Array) -> Array:
        return f(**fixed, **{wrt: vector.reshape(shape)}).reshape(-1)

    def adjoint(vector: Array) -> Array:
        like = stand_in(dtypes.promote([result.dtype, dtypes.checked("vector", vector.dtype)]))
        return f_grad(vector.reshape(result.shape), **fixed, **{wrt: like}, wrt=wrt).reshape(-1)

    sides = math.prod(result.shape), math.prod(shape)
    return arrays.linear_operator_class()(
        sides, matvec=forward, rmatvec=adjoint, dtype=result.dtype
    )
