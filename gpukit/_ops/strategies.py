"""Listing the ways to run a call."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from gpukit._core.memory import format_bytes
from gpukit._core.strategy import Strategy
from gpukit._core.tables import html_table, table
from gpukit._ops import operands
from gpukit._ops.dispatch import Inspect

_HEADER = ("name", "available", "workspace", "reason")


class _Strategies(list[Strategy]):
    """A list that shows as a table."""

    def __repr__(self) -> str:
        return table(_HEADER, self._cells(), labels=len(_HEADER))

    def _repr_html_(self) -> str:
        return html_table(_HEADER, self._cells(), labels=len(_HEADER))

    def _cells(self) -> list[tuple[str, ...]]:
        return [
            (s.name, "yes" if s.available else "no", format_bytes(s.workspace_bytes), s.reason)
            for s in self
        ]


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
        Records with `name`, `available`, `reason` and `workspace_bytes`, the available ones first.
        Host arrays run the NumPy path under any available name, and take no GPU workspace. The
        list shows as a table.

    Examples
    --------
    >>> gk.strategies(gk.matmul, np.ones((2, 3)), np.ones((3, 4)))
    name    available  workspace  reason
    cublas  yes        0 bytes
    gemm    yes        0 bytes
    padded  yes        0 bytes
    small   yes        0 bytes
    skinny  yes        0 bytes
    >>> gk.strategies(gk.matmul, np.ones((2, 3)), np.ones((3, 4)))[0]
    Strategy(name='cublas', available=True, reason='', workspace_bytes=0)
    """
    ours = inspect.isfunction(f) and f.__module__.startswith("gpukit.")
    if not (ours and {"strategy", "out"} <= set(inspect.signature(f).parameters)):
        name = getattr(f, "__name__", repr(f))
        raise TypeError(f"f must be a gpukit function with strategies, such as conv2d; got {name}")
    describe = functools.partial(f, *args, **{**kwargs, "out": Inspect})
    plan = describe()
    with operands.arrays_on(plan.device).using(plan.device):
        listed = plan.module.strategies(plan.job.problem)
    checked = (_within_limits(each, describe) for each in listed)
    return _Strategies(sorted(checked, key=lambda each: not each.available))


def _within_limits(listed: Strategy, describe: Callable[..., Any]) -> Strategy:
    """A strategy may have limits of its own, which are checked before any backend is asked."""
    try:
        describe(strategy=listed.name)
    except ValueError as error:
        return Strategy(listed.name, False, str(error))
    return listed
