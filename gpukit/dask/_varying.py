"""`varying_convolve`, a chunk at a time.

Moving the nodes to each window would not do. In the scatter form a pixel of padding keeps the
weights of the pixel that it repeats, which no nodes can say, and moved nodes may round a tie the
other way. So a window takes its weights from the whole image, as a table.
"""

import functools
import math
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np

from gpukit._core.conv import Axis, ConvProblem, fold
from gpukit._core.job import Job, Operand, Result
from gpukit._core.types import Array, Shape
from gpukit._ops import varying
from gpukit._ops.dispatch import Inspect, Operator, run
from gpukit.dask import _graph as graph
from gpukit.dask._windows import Window, gather, take, windows


@dataclass(frozen=True)
class _WindowAxis(Axis):
    """An axis with no padding, whose blend is given for each pixel of the side that is weighed."""

    #: The banks of the whole grid that reach the window, which its own number from 0.
    banks: Shape = ()
    #: The bytes of the int64 and float64 tables, which hash and pickle as a block.
    lower: bytes = b""
    share: bytes = b""

    def blend(self) -> tuple[Array, Array]:
        """For each weighed pixel, its lower bank and the share of it that goes to the next."""
        return np.frombuffer(self.lower, np.int64), np.frombuffer(self.share, np.float64)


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
) -> da.Array:
    """Convolve chunked images with a grid of filters, such as PSFs, blended without seams.

    Parameters
    ----------
    x : dask.array.Array or array_like
        Images ``(..., H, W)``, chunked along any axes.
    filters : array_like or dask.array.Array
        ``(GH, GW, R, S)``. They are held whole, once, by every worker that needs them.
    nodes, form, blend, mode
        As for `gpukit.varying_convolve`. Positions are those in the whole image.
    strategy, workspace_limit
        As for `gpukit.varying_convolve`, for each chunk.

    Returns
    -------
    dask.array.Array
        With the shape and chunks of `x`.

    Examples
    --------
    >>> import dask.array as da
    >>> import gpukit.dask
    >>> x = da.from_array(np.array([[0, 0, 1, 0, 0]]), chunks=2)
    >>> filters = np.array([[1, 2, 3], [10, 20, 30]]).reshape(1, 2, 1, 3)
    >>> gpukit.dask.varying_convolve(x, filters, nodes=([0], [1, 3])).compute()
    array([[ 0. ,  5.5, 11. , 16.5,  0. ]])
    """
    x, filters = graph.lazy("x", x), graph.lazy("filters", filters)
    p: ConvProblem = varying.varying_convolve(
        graph.stand_in(x),
        graph.stand_in(filters),
        nodes,
        form=form,
        blend=blend,
        mode=mode,
        strategy=strategy,
        workspace_limit=workspace_limit,
        out=Inspect,
    ).job.problem
    meta, filters = graph.result_meta(p.dtype, x=x, filters=filters), graph.rechunk(filters, -1)
    chunks, axes = list(x.chunks), []
    for dim, axis in enumerate((p.rows, p.columns), x.ndim - 2):
        parts, weights = windows(axis, x.chunks[dim]), axis.blend()
        x, chunks[dim] = gather(x, dim, parts, p.mode), [len(part.outputs) for part in parts]
        axes.append([_window_axis(p, axis, weights, part) for part in parts])
    layer = graph.Layer("varying_convolve", x, filters, p)

    def task(index: Shape) -> graph.Task:
        convolve = functools.partial(_convolve, p, axes[0][index[-2]], axes[1][index[-1]])
        return convolve, graph.chunk_key(x, index), graph.first_key(filters)

    return layer.array(task, chunks, meta)


def _window_axis(
    p: ConvProblem, axis: Axis, blend: tuple[Array, Array], window: Window
) -> _WindowAxis:
    # Zeros may take any weights. Those of the nearest pixel bring in no further bank.
    sources = fold(window.lines, axis.size, "nearest" if p.mode == "constant" else p.mode)
    lower, share = (table[sources if p.scatter else window.outputs] for table in blend)
    banks = np.union1d(lower, lower[share > 0] + 1).tolist() or [0]
    return _WindowAxis(
        size=len(window.lines),
        outputs=len(window.outputs),
        taps=axis.taps,
        tiles=len(banks),
        nodes=tuple(np.take(axis.nodes or (), banks).tolist()),
        linear=axis.linear,
        banks=tuple(banks),
        lower=np.searchsorted(banks, lower).astype(np.int64).tobytes(),
        share=share.tobytes(),
    )


def _convolve(
    whole: ConvProblem, rows: _WindowAxis, columns: _WindowAxis, x: Array, filters: Array
) -> Array:
    images = math.prod(x.shape[:-2])
    problem = replace(whole, images=images, rows=rows, columns=columns, mode="constant")
    filters = take(1, np.array(columns.banks), take(0, np.array(rows.banks), filters))
    return run(_WINDOW, (x, filters, None), (problem,), None)


def _describe(x: Operand, filters: Operand, bias: None, p: ConvProblem) -> Job:
    """The whole call has been checked already."""
    result = Result((*x.shape[:-2], p.rows.outputs, p.columns.outputs), p.dtype)
    return Job(p, p.dtype, {"x": p.dtype, "filters": p.dtype}, (result,))


_WINDOW = Operator("conv", "conv2d", ("x", "filters", "bias"), _describe, ("bias",))
