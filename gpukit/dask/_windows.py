"""Giving each chunk of a convolution's result the window of the extended image that it reads.

Rows are gathered first and columns second, so corners need no tasks of their own. A neighbour's
lines are cut out where it lives, and only they travel.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import dask.array as da
import numpy as np

from gpukit._core.boxes import ceil_div
from gpukit._core.conv import Axis, fold
from gpukit._core.types import Array, Shape
from gpukit.dask._graph import Layer, Task, backend_of, between, borders, chunk_key

#: Deep padding is cut into chunks like the image's own, but none shorter than this.
_LEAST_PADDING_CHUNK = 256


class Window(NamedTuple):
    """Along one axis, the outputs of a chunk and the lines of which they are the correlation."""

    outputs: range
    #: Indices of the image, which may lie outside it.
    lines: np.ndarray
    stride: int
    dilation: int


def windows(axis: Axis, lengths: Sequence[int]) -> list[Window]:
    """The windows for an image in chunks of `lengths`. An output goes with its centre's chunk."""
    reach = (axis.taps - 1) * axis.dilation
    shift = reach // 2 - axis.before
    starts = [ceil_div(start - shift, axis.stride) for start in borders(lengths)[1:-1]]
    chunks = between([0, *(start for start in starts if 0 < start < axis.outputs), axis.outputs])
    longest = max(2 * ceil_div(max(lengths), axis.stride), axis.taps, _LEAST_PADDING_CHUNK)
    return [
        _window(axis, range(start, min(start + longest, end)))
        for begin, end in itertools.pairwise(borders(chunks))
        for start in range(begin, end, longest) or [0]
    ]


def gather(x: da.Array, dim: int, parts: Sequence[Window], mode: str) -> da.Array:
    """`x` with one chunk along axis `dim` for each of the windows `parts`."""
    reads = [_reads(fold(part.lines, x.shape[dim], mode), x.chunks[dim]) for part in parts]
    layer = Layer("window", x, dim, [part.lines for part in parts], mode)

    def task(index: Shape) -> Task:
        (pieces, order), keys = reads[index[dim]], []
        for chunk, lines in pieces.items():
            key = chunk_key(x, (*index[:dim], chunk, *index[dim + 1 :]))
            if len(lines) < x.chunks[dim][chunk]:
                key = layer.add("halo", (functools.partial(take, dim, lines), key))
            keys.append(key)
        return functools.partial(_join, dim, order), *keys

    chunks = (*x.chunks[:dim], [len(part.lines) for part in parts], *x.chunks[dim + 1 :])
    return layer.array(task, chunks, x._meta)


def take(dim: int, lines: Array, chunk: Array) -> Array:
    """A copy of some lines. A view would keep the whole chunk in memory."""
    arrays, device = backend_of(chunk)
    with arrays.using(device):
        return chunk[(*[slice(None)] * dim, lines)]


def _window(axis: Axis, outputs: range) -> Window:
    starts = np.arange(outputs.start, outputs.stop) * axis.stride - axis.before
    taps = np.arange(axis.taps) * axis.dilation
    if outputs and starts[-1] + taps[-1] - starts[0] < len(starts) * len(taps):
        lines = np.arange(starts[0], starts[-1] + taps[-1] + 1)
        return Window(outputs, lines, axis.stride, axis.dilation)
    # Most of the span would go unread, so each output gets its own taps, side by side.
    return Window(outputs, np.add.outer(starts, taps).ravel(), axis.taps, 1)


def _reads(pixels: Array, lengths: Sequence[int]) -> tuple[dict[int, Array], Array]:
    """The lines to take from each chunk, and the order that makes `pixels` of them if any must.

    -1 is a line of zeros, both in `pixels` and in the order.
    """
    wanted, starts = np.unique(pixels[pixels >= 0]), np.array(borders(lengths))
    chunks, firsts = np.unique(np.searchsorted(starts, wanted, "right") - 1, return_index=True)
    pieces = {
        int(chunk): lines - starts[chunk]
        for chunk, lines in zip(chunks, np.split(wanted, firsts)[1:], strict=True)
    }
    order = np.where(pixels < 0, -1, np.searchsorted(wanted, pixels))
    # A window that is all padding still needs the other axes of some chunk.
    return pieces or {0: wanted}, None if np.array_equal(pixels, wanted) else order


def _join(dim: int, order: Array, *pieces: Array) -> Array:
    if order is None and len(pieces) == 1:
        return pieces[0]
    (arrays, device), *_ = map(backend_of, pieces)  # which checks them all
    shape, xp = pieces[0].shape, arrays.xp
    with arrays.using(device):
        if order is None:
            return xp.concatenate(pieces, dim)
        zeros = xp.zeros((*shape[:dim], 1, *shape[dim + 1 :]), pieces[0].dtype)
        return take(dim, order, xp.concatenate([*pieces, zeros], dim))
