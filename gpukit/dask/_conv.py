"""`conv2d`, a chunk at a time."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask.array as da

from gpukit._core import dtypes
from gpukit._core.conv import ConvProblem
from gpukit._core.types import Array, Box, DType, Shape
from gpukit._ops import conv
from gpukit._ops.conv_checks import Padding, Pair
from gpukit._ops.dispatch import Inspect
from gpukit.dask import _graph as graph
from gpukit.dask._windows import gather, windows


class _Slab(NamedTuple):
    """One chunk of the result's channels: how many groups it has, and what they read."""

    groups: int
    kernels: slice
    #: For each chunk of the image's channels, its place within a group. Several need a sum.
    channels: dict[int, slice]


def conv2d(
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    mode: str = "constant",
    flip: bool = False,
    layout: str = "NCHW",
    precision: str = "full",
    strategy: str = "auto",
    workspace_limit: int | None = None,
) -> da.Array:
    """Cross-correlate chunked images with a bank of filters.

    Parameters
    ----------
    x : dask.array.Array or array_like
        Images, chunked along any axes.
    w, bias : array_like or dask.array.Array
        Each is held whole, once, by every worker that needs it.
    stride, padding, dilation, groups, mode, flip, layout, precision
        As for `gpukit.conv2d`.
    strategy, workspace_limit
        As for `gpukit.conv2d`, for each chunk.

    Returns
    -------
    dask.array.Array
        Each output lies in the chunk of its window's centre. No chunk divides a group's filters.

    Examples
    --------
    >>> import dask.array as da
    >>> import gpukit.dask
    >>> x = da.ones((3, 4), chunks=2)
    >>> gpukit.dask.conv2d(x, np.ones((3, 3)), padding="same").compute()
    array([[4., 6., 6., 4.],
           [6., 9., 9., 6.],
           [4., 6., 6., 4.]])
    """
    x, w = graph.lazy("x", x), graph.lazy("w", w)
    bias = None if bias is None else graph.lazy("bias", bias)
    how: dict[str, Any] = {"flip": flip, "layout": layout, "precision": precision}
    how |= {"strategy": strategy, "workspace_limit": workspace_limit}
    job = conv.conv2d(
        *map(graph.stand_in, (x, w, bias)),
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        mode=mode,
        out=Inspect,
        **how,
    ).job
    filters = [graph.rechunk(array, -1) for array in (w, bias) if array is not None]
    return _convolve(
        job.problem, x, filters, how, graph.result_meta(job.dtype, x=x, w=w, bias=bias)
    )


def _convolve(
    p: ConvProblem, x: da.Array, filters: list[da.Array], how: dict[str, Any], meta: Array
) -> da.Array:
    """`filters` is `w` and perhaps a bias, each in one chunk."""
    last = p.channels_last and x.ndim > 2
    depth, height = (x.ndim - 1, x.ndim - 3) if last else (x.ndim - 3, x.ndim - 2)
    chunks = list(x.chunks)
    rows, columns = windows(p.rows, chunks[height]), windows(p.columns, chunks[height + 1])
    chunks[height : height + 2] = ([len(part.outputs) for part in a] for a in (rows, columns))
    if x.ndim > 2:
        x = graph.rechunk(x, {depth: _split_at_groups(p, x.chunks[depth])})
        slabs = _slabs(p, x.chunks[depth])
        chunks[depth] = [part.groups * p.kernels for part in slabs]
    x = gather(gather(x, height, rows, p.mode), height + 1, columns, p.mode)
    layer = graph.Layer("conv2d", x, *filters, p)
    w, *bias = map(graph.first_key, filters)

    def task(index: Shape) -> graph.Task:
        row, column = rows[index[height]], columns[index[height + 1]]
        options: dict[str, Any] = how | {
            "stride": (row.stride, column.stride),
            "dilation": (row.dilation, column.dilation),
        }
        if x.ndim == 2:
            run = functools.partial(conv.conv2d, **options)
            return run, graph.chunk_key(x, index), w, *bias
        part, terms = slabs[index[depth]], list[graph.Task]()
        dtype = p.dtype if len(part.channels) == 1 else dtypes.accumulator(p.dtype)
        for chunk, channels in part.channels.items():
            box = (part.kernels, *[slice(None)] * (2 if last else 0), channels)
            run = functools.partial(_term, box, dtype, groups=part.groups, **options)
            key = graph.chunk_key(x, (*index[:depth], chunk, *index[depth + 1 :]))
            terms.append((run, key, w) if terms else (run, key, w, *bias))
        return layer.sum(terms, p.dtype)

    return layer.array(task, chunks, meta)


def _split_at_groups(p: ConvProblem, lengths: Sequence[int]) -> Shape:
    """Chunks of the channels that each hold whole groups, or a part of one."""
    cuts, size = graph.borders(lengths), max(p.channels, 1)
    return graph.between(c for cut in cuts for c in (cut - cut % size, cut, cut + -cut % size))


def _slabs(p: ConvProblem, lengths: Sequence[int]) -> list[_Slab]:
    if not p.channels:
        return [_Slab(p.groups, slice(None), {0: slice(None)})]
    found: dict[int, _Slab] = {}
    for chunk, (start, stop) in enumerate(itertools.pairwise(graph.borders(lengths))):
        (first, offset), count = divmod(start, p.channels), max((stop - start) // p.channels, 1)
        kernels = slice(first * p.kernels, (first + count) * p.kernels)
        part = found.setdefault(first, _Slab(count, kernels, {}))
        part.channels[chunk] = slice(offset, offset + (stop - start) // count)
    return list(found.values())


def _term(box: Box, dtype: DType, x: Array, w: Array, bias: Array = None, **options: Any) -> Array:
    """Convolve with a box of the filters, whose conversion makes the result `dtype`."""
    bias = None if bias is None else bias[box[0]]
    return conv.conv2d(x, graph.converted(w[box], dtype), bias, **options)
