"""The checks that `conv2d` and `local_share_conv2d` share."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from gpukit._core import checks, strategy
from gpukit._core.boxes import ceil_div
from gpukit._core.conv import MODES, STRATEGIES, Axis, ConvProblem
from gpukit._core.job import Job, Operand, Result, gradient_of, require_shape, result_dtype
from gpukit._core.types import DType, Shape
from gpukit._ops import limits
from gpukit._ops.dispatch import Operator

Pair: TypeAlias = int | tuple[int, int]
Padding: TypeAlias = Pair | tuple[tuple[int, int], tuple[int, int]] | str


class Filters(NamedTuple):
    """What the shape of `w` says. Channels and kernels are those of one group."""

    groups: int
    channels: int
    kernels: int
    taps: Shape
    tiles: Shape | None = None


#: Reads `(x, w, channels_last, groups)`.
FilterReader: TypeAlias = Callable[[Operand, Operand, bool, Any], Filters]


def operators(read_filters: FilterReader) -> tuple[Operator, Operator]:
    """The forward and gradient operators of a convolution whose `w` is read by `read_filters`."""
    forward = functools.partial(_describe, read_filters)
    grad = functools.partial(_describe_grad, read_filters)
    return (
        Operator("conv", "conv2d", ("x", "w", "bias"), forward, ("bias",)),
        Operator("conv", "conv2d_grad", ("dout", "x", "w", "bias"), grad, ("bias",)),
    )


def check_filter_size(problem: ConvProblem, name: str) -> None:
    """Refuse filters, the argument `name`, or a padding for transforms that is beyond a limit."""
    axes = problem.rows, problem.columns
    limits.FILTER_SIDE.check(max(axis.taps for axis in axes), name)
    limits.FILTER_TAPS.check(math.prod(axis.taps for axis in axes), name)
    if problem.preferences.strategy == "fft" and problem.has_terms:
        limits.FFT_PADDING.check(max(axis.extended - axis.size for axis in axes), "x")
        if problem.mode in ("reflect", "mirror", "wrap"):
            copies = math.prod(max(a.extended // a.size, 1) for a in axes if a.size > 1)
            limits.FFT_COPIES.check(copies, "x")


def _describe(read: FilterReader, x: Operand, w: Operand, bias: Operand | None, *rest: Any) -> Job:
    dtype = result_dtype((x, w, bias))
    problem, shape = _problem(read, dtype, x, w, bias, *rest)
    return Job(problem, dtype, dict.fromkeys(("x", "w", "bias"), dtype), (Result(shape, dtype),))


def _describe_grad(
    read: FilterReader,
    dout: Operand,
    x: Operand,
    w: Operand,
    bias: Operand | None,
    wrt: Any,
    *rest: Any,
) -> Job:
    dtype = result_dtype((dout, x, w, bias))
    problem, shape = _problem(read, dtype, x, w, bias, *rest)
    require_shape(dout, shape, "that of the convolution's result")
    names = checks.gradient_names(wrt, ("x", "w", "bias"))
    bias = bias or Operand("bias", (problem.groups * problem.kernels,), dtype, x.device, "numpy")
    results = tuple(gradient_of({"x": x, "w": w, "bias": bias}[name], dtype) for name in names)
    read_for = {"x": "w", "w": "x", "bias": "dout"}
    inputs = dict.fromkeys(("dout", *(read_for[name] for name in names)), dtype)
    problem = replace(problem, wrt=names)
    return Job(problem, dtype, inputs, results, isinstance(wrt, str), conjugated=("x", "w"))


def _problem(
    read_filters: FilterReader,
    dtype: DType,
    x: Operand,
    w: Operand,
    bias: Operand | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    mode: Any,
    flip: Any,
    layout: Any,
    *how: Any,
) -> tuple[ConvProblem, Shape]:
    """The forward problem, and the shape of its result."""
    channels_last = checks.choice("layout", layout, ("NCHW", "NHWC")) == "NHWC"
    filters = read_filters(x, w, channels_last, groups)
    if 0 in filters.taps:
        raise ValueError(f"w must have at least one row and column of taps, got shape {w.shape}")
    if len(w.shape) == 2:
        shape = (1, *x.shape, 1) if channels_last else (1, 1, *x.shape)
    elif len(x.shape) in (3, 4):
        shape = (1, *x.shape)[-4:]
    else:
        axes = ", ".join(layout)
        raise ValueError(f"x must have shape ({axes}), with or without N; got {x.shape}")
    images, channels, *size = (shape[0], shape[3], *shape[1:3]) if channels_last else shape
    if channels != filters.groups * filters.channels:
        raise ValueError(
            f"x of shape {x.shape} has {channels} channels in layout {layout!r}, but w of shape "
            f"{w.shape} takes {filters.groups * filters.channels} ({filters.channels} in each of "
            f"{filters.groups} groups)"
        )
    kernels = filters.groups * filters.kernels
    if bias is not None:
        require_shape(bias, (kernels,), "one value for each output channel")
    mode = checks.choice("mode", mode, MODES)
    rows, columns = map(
        functools.partial(_axis, mode),
        ("rows", "columns"),
        size,
        filters.taps,
        checks.pair("stride", stride, 1),
        checks.pair("dilation", dilation, 1),
        _padding(padding),
        filters.tiles or (1, 1),
    )
    problem = ConvProblem(
        images,
        filters.groups,
        filters.channels,
        filters.kernels,
        rows,
        columns,
        mode,
        checks.flag("flip", flip),
        channels_last,
        filters.tiles is not None,
        dtype,
        strategy.preferences(how[0], how[1], how[2], STRATEGIES),
    )
    check_filter_size(problem, "w")
    plane = (rows.outputs, columns.outputs)
    if len(w.shape) == 2:
        return problem, plane
    shape = (images, *plane, kernels) if channels_last else (images, kernels, *plane)
    return problem, shape[-len(x.shape) :]


def _padding(padding: Any) -> tuple[Any, Any]:
    """For the rows and for the columns, a name or `(before, after)`."""
    if isinstance(padding, str):
        return (checks.choice("padding", padding, ("valid", "same", "full")),) * 2
    if not isinstance(padding, tuple):
        padding = (padding, padding)
    if len(padding) != 2:
        raise ValueError(
            "padding must be a whole number, (h, w), ((top, bottom), (left, right)), 'valid', "
            f"'same' or 'full'; got {padding!r}"
        )
    return checks.pair("padding", padding[0], 0), checks.pair("padding", padding[1], 0)


def _axis(
    mode: str, name: str, size: int, taps: int, stride: int, dilation: int, padding: Any, tiles: int
) -> Axis:
    reach = (taps - 1) * dilation + 1
    if padding == "same":
        total = max((ceil_div(size, stride) - 1) * stride + reach - size, 0)
        padding = (total // 2, total - total // 2)
    before, after = {"valid": (0, 0), "full": (reach - 1, reach - 1)}.get(padding, padding)
    padded = before + size + after
    limits.PADDED_SIDE.check(stride, "stride")
    limits.PADDED_SIDE.check(dilation, "dilation")
    limits.PADDED_SIDE.check(padded, f"the {name} of x with padding")
    if padded < reach and size > 0:
        raise ValueError(
            f"w spans {reach} {name}, but x has only {padded} with its padding; use more padding, "
            "such as padding='same', or a smaller filter"
        )
    outputs = max((padded - reach) // stride + 1, 0)
    if size == 0 and outputs > 0 and mode != "constant":
        raise ValueError(f"x has no {name} for mode={mode!r} to extend; use mode='constant'")
    if tiles > outputs > 0:
        raise ValueError(
            f"w has {tiles} {name} of tiles, but the output has only {outputs} {name}; "
            "use at most one tile for each pixel"
        )
    return Axis(size, outputs, taps, stride, dilation, before, tiles)
