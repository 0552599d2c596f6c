"""Listing the ways to run a call."""

import inspect
from collections.abc import Callable
from typing import Any

from gpukit._core.strategy import Strategy
from gpukit._ops import operands
from gpukit._ops.dispatch import Inspect


def strategies(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Strategy]:
    """List the strategies of a convolution or product for one call, without running it.

    Parameters
    ----------
    f : callable
        A gpukit function that takes ``strategy=``.
    *args, **kwargs
        The call's arguments. Only the arrays' shapes, dtypes and device matter.

    Returns
    -------
    list of Strategy
        Records with `name`, `available`, `reason` and `workspace_bytes`. Host arrays run the
        NumPy path under any available name, and take no GPU workspace.

    Examples
    --------
    >>> gk.strategies(gk.matmul, np.ones((2, 3)), np.ones((3, 4)))
    [Strategy(name='cublas', available=True, reason='', workspace_bytes=0)]
    """
    ours = inspect.isfunction(f) and f.__module__.startswith("gpukit.")
    if not ours or "strategy" not in inspect.signature(f).parameters:
        name = getattr(f, "__name__", repr(f))
        raise TypeError(f"f must be a gpukit function with strategies, such as conv2d; got {name}")
    plan = f(*args, **{**kwargs, "out": Inspect})
    with operands.backend("arrays", plan.device >= 0).using(plan.device):
        return plan.module.strategies(plan.job.problem)
