"""Convolution with a filter that changes smoothly over the image."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpukit._core import checks, strategy
from gpukit._core.conv import MODES, STRATEGIES, Axis, ConvProblem
from gpukit._core.job import Job, Operand, Result, gradient_of, require_shape, result_dtype
from gpukit._core.types import Array, DType
from gpukit._ops import limits
from gpukit._ops.conv_checks import check_filter_size
from gpukit._ops.devices import asnumpy
from gpukit._ops.dispatch import Operator, run
from gpukit._ops.operands import adopt_array


def varying_convolve(
    x: Array,
    filters: Array,
    nodes: tuple[Array, Array] | None = None,
    *,
    form: str = "scatter",
    blend: str = "linear",
    mode: str = "constant",
    strategy: str = "auto",
    workspace_limit: int | None = None,
    out: Array = None,
) -> Any:
    """Convolve images with a grid of filters, such as PSFs, blended so that there are no seams.

    Parameters
    ----------
    x : array_like
        Real or complex images, ``(..., H, W)``.
    filters : array_like
        ``(GH, GW, R, S)``, each centred at ``(R // 2, S // 2)``. This is a true convolution.
    nodes : (array_like, array_like), optional
        The filters' rows and columns in pixels: increasing, but perhaps uneven or fractional. The
        default is the centres of equal tiles.
    form : {"scatter", "gather"}
        With ``t[n]`` the weight map of node `n`, "scatter" is ``sum(conv(t[n] * x, filter[n]))``:
        a filter belongs to the source pixel, and flux is kept. "gather" is
        ``sum(t[n] * conv(x, filter[n]))``: a flat image stays flat.
    blend : {"linear", "nearest"}
        Weights are bilinear and constant beyond the outer nodes, or 1 at the nearest node, with
        ties going to the lower.
    mode, strategy, workspace_limit, out
        As for `conv2d`.

    Returns
    -------
    array
        Of the shape of `x`.

    See Also
    --------
    varying_convolve_grad, local_share_conv2d

    Examples
    --------
    >>> filters = np.array([[1, 2, 3], [10, 20, 30]]).reshape(1, 2, 1, 3)
    >>> gk.varying_convolve([[0, 0, 1, 0, 0]], filters, nodes=([0], [1, 3]))
    array([[ 0. ,  5.5, 11. , 16.5,  0. ]])
    """
    options = (_on_host(nodes), form, blend, mode, strategy, workspace_limit)
    return run(_FORWARD, (x, filters, None), options, out)


def varying_convolve_grad(
    dout: Array,
    x: Array,
    filters: Array,
    nodes: tuple[Array, Array] | None = None,
    *,
    form: str = "scatter",
    blend: str = "linear",
    mode: str = "constant",
    strategy: str = "auto",
    workspace_limit: int | None = None,
    wrt: str | tuple[str, ...] = ("x", "filters"),
    out: Array = None,
) -> Any:
    """Compute gradients of ``sum(dout * varying_convolve(x, filters, ...))``: exact adjoints.

    Parameters
    ----------
    dout : array_like
        Of the shape of `x`.
    x, filters, nodes, form, blend, mode, strategy, workspace_limit
        As for `varying_convolve`. An operand's own gradient reads only its shape and dtype.
    wrt : {"x", "filters"} or a tuple of them
        The gradients to compute.
    out : array or tuple of arrays, optional
        Receives them. It may be float32 for a 16-bit operand.

    Returns
    -------
    array or tuple of arrays
        One for each name in `wrt`, of that operand's shape.

    Examples
    --------
    >>> filters = np.array([[1, 2, 3], [10, 20, 30]]).reshape(1, 2, 1, 3)
    >>> impulse = [[0, 0, 1, 0, 0]]
    >>> gk.varying_convolve_grad(impulse, impulse, filters, nodes=([0], [1, 3]), wrt="x")
    array([[ 0.,  3., 11., 10.,  0.]])
    """
    options = (wrt, _on_host(nodes), form, blend, mode, strategy, workspace_limit)
    return run(_GRAD, (dout, x, filters, None), options, out)


def _on_host(nodes: Any) -> Any:
    if nodes is None:
        return None
    if not hasattr(nodes, "__len__") or getattr(nodes, "ndim", 1) == 0 or len(nodes) != 2:
        raise ValueError(f"nodes must be a pair (rows, columns) of positions, got {nodes!r}")
    return tuple(asnumpy(adopt_array(f"nodes[{i}]", each)[0]) for i, each in enumerate(nodes))


def _describe(x: Operand, filters: Operand, bias: None, *options: Any) -> Job:
    dtype = result_dtype((x, filters))
    inputs = {"x": dtype, "filters": dtype}
    return Job(_problem(dtype, x, filters, *options), dtype, inputs, (Result(x.shape, dtype),))


def _describe_grad(
    dout: Operand, x: Operand, filters: Operand, bias: None, wrt: Any, *options: Any
) -> Job:
    dtype = result_dtype((dout, x, filters))
    problem = _problem(dtype, x, filters, *options)
    require_shape(dout, x.shape, "that of x")
    names = checks.gradient_names(wrt, ("x", "filters"))
    return Job(
        replace(problem, wrt=tuple("x" if name == "x" else "w" for name in names)),
        dtype,
        dict.fromkeys(("dout", *("filters" if name == "x" else "x" for name in names)), dtype),
        tuple(gradient_of(x if name == "x" else filters, dtype) for name in names),
        single=isinstance(wrt, str),
        conjugated=("x", "filters"),
    )


def _problem(
    dtype: DType,
    x: Operand,
    filters: Operand,
    nodes: Any,
    form: Any,
    blend: Any,
    mode: Any,
    *how: Any,
) -> ConvProblem:
    if len(x.shape) < 2:
        raise ValueError(f"x must have shape (..., H, W), got {x.shape}")
    if len(filters.shape) != 4 or 0 in filters.shape:
        raise ValueError(f"filters must have shape (GH, GW, R, S) with none 0, got {filters.shape}")
    limits.VARYING_SIDE.check(max(x.shape[-2:]), "x")
    limits.NODES.check(max(filters.shape[:2]), "filters")
    linear = checks.choice("blend", blend, ("linear", "nearest")) == "linear"
    rows, columns = (
        Axis(
            size,
            size,
            taps,
            1,
            1,
            taps - 1 - taps // 2,
            count,
            _nodes(name, given, size, count),
            linear,
        )
        for name, given, size, count, taps in zip(
            ("rows", "columns"),
            nodes or (None, None),
            x.shape[-2:],
            filters.shape[:2],
            filters.shape[2:],
            strict=True,
        )
    )
    problem = ConvProblem(
        images=math.prod(x.shape[:-2]),
        groups=1,
        channels=1,
        kernels=1,
        rows=rows,
        columns=columns,
        mode=checks.choice("mode", mode, MODES),
        flip=True,
        channels_last=False,
        tiled=True,
        dtype=dtype,
        preferences=strategy.preferences("full", how[0], how[1], STRATEGIES),
        scatter=checks.choice("form", form, ("scatter", "gather")) == "scatter",
    )
    check_filter_size(problem, "filters")
    return problem


def _nodes(name: str, given: Any, size: int, count: int) -> tuple[float, ...]:
    if given is None:
        return tuple((i + 0.5) * size / count - 0.5 for i in range(count))
    positions = np.array(given)
    if positions.shape != (count,) or positions.dtype.kind == "c":
        raise ValueError(
            f"nodes must give {count} real {name}, one for each of the filters'; got {given!r}"
        )
    if not (np.isfinite(positions).all() and (positions[1:] > positions[:-1]).all()):
        raise ValueError(f"the {name} of nodes must be finite and increasing, got {given!r}")
    return tuple(map(float, positions))


_FORWARD = Operator("conv", "conv2d", ("x", "filters", "bias"), _describe, ("bias",))
_GRAD = Operator("conv", "conv2d_grad", ("dout", "x", "filters", "bias"), _describe_grad, ("bias",))
