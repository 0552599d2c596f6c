"""Gathering a convolution's windows into a matrix, and the adjoint of that."""

import functools
from typing import Any

import numpy as np

from gpukit._core.conv import Axis, fold
from gpukit._core.types import Array, DType


class Reads:
    """Along one axis, the pixel that each tap reads for some slots of some tiles."""

    def __init__(self, axis: Axis, mode: str, tiles: slice, slots: slice) -> None:
        starts = axis.tile_start(np.arange(tiles.start, tiles.stop + 1))[:, None, None]
        outputs = starts[:-1] + np.arange(slots.start, slots.stop)
        index = outputs * axis.stride + np.arange(axis.taps)[:, None] * axis.dilation - axis.before
        read = np.where(outputs < starts[1:], fold(index, axis.size, mode), -1)
        real = read[read >= 0]
        low, high = (real.min(), real.max()) if real.size else (0, -1)
        #: The pixels that are read, in order, and those between them if that is no great waste.
        self.pixels = np.arange(low, high + 1) if high - low < real.size else np.unique(real)
        places = read - low if high - low < real.size else np.searchsorted(self.pixels, read)
        #: By `(tile, tap, slot)`, an index into `pixels`; one past its end for a zero.
        self.index = np.where(read >= 0, places, len(self.pixels))

    @functools.cached_property
    def sums(self) -> Any:
        """The sparse matrix that adds up the reads of each pixel."""
        from scipy.sparse import csr_array

        index = self.index.ravel()
        (reads,) = np.nonzero(index < len(self.pixels))
        entries = np.ones(len(reads), np.float32), (index[reads], reads)
        return csr_array(entries, shape=(len(self.pixels), len(index)))


def gather(planes: Array, rows: Reads, columns: Reads, dtype: DType) -> Array:
    """From planes `(N, G, C, H, W)`, the matrices `(G, TH, TW, C * R * S, N * rows * columns)`."""
    n, g, c = planes.shape[:3]
    (th, r, i), (tw, s, j) = rows.index.shape, columns.index.shape
    patch = np.zeros((g, c, n, len(rows.pixels) + 1, len(columns.pixels) + 1), dtype)
    patch[..., :-1, :-1] = planes[_select(rows, columns)].transpose(1, 2, 0, 3, 4)
    # One element at a time along the columns, while the array is small; then whole runs of them.
    runs = patch.take(columns.index, axis=4).transpose(0, 4, 1, 5, 2, 3, 6)  # g tw c s n h j
    height = patch.shape[3]
    first = np.arange(g * tw * c * s * n).reshape(g, 1, tw, c, 1, s, n, 1) * height
    index = first + rows.index.reshape(th, 1, 1, r, 1, 1, i)
    matrix = runs.reshape(-1, j).take(index, axis=0)
    return matrix.reshape(g, th, tw, c * r * s, n * i * j)


def scatter_add(matrix: Array, planes: Array, rows: Reads, columns: Reads) -> None:
    """Add each element of a matrix like `gather`'s to the pixel that `gather` would read."""
    n, g, c = planes.shape[:3]
    (th, r, i), (tw, s, j) = rows.index.shape, columns.index.shape
    height, width = len(rows.pixels), len(columns.pixels)
    by_row = matrix.reshape(g, th, tw, c, r, s, n, i, j).transpose(1, 4, 7, 6, 0, 3, 2, 5, 8)
    lines = rows.sums @ by_row.reshape(th * r * i, -1)
    patch = columns.sums @ lines.reshape(height * n * g * c, tw * s * j).T
    planes[_select(rows, columns)] += patch.reshape(width, height, n, g, c).transpose(2, 3, 4, 1, 0)


def place(matrix: Array, planes: Array, rows: Reads, columns: Reads) -> None:
    """Write a matrix like `gather`'s to `planes`, for reads of one tap that meet no pixel twice."""
    n, g, k = planes.shape[:3]
    (th, _, i), (tw, _, j) = rows.index.shape, columns.index.shape
    patch = matrix.reshape(g, th, tw, k, n, i, j).transpose(4, 0, 3, 1, 5, 2, 6)
    patch = patch.reshape(n, g, k, th * i, tw * j)
    for axis, reads in ((3, rows), (4, columns)):
        if reads.index.size > len(reads.pixels):
            patch = patch.compress(reads.index.ravel() < len(reads.pixels), axis)
    planes[_select(rows, columns)] = patch


def _select(rows: Reads, columns: Reads) -> tuple[Any, ...]:
    """The index of the pixels that are read, with slices where they are consecutive."""
    r, c = (
        slice(p[0], p[-1] + 1) if len(p) and p[-1] - p[0] + 1 == len(p) else p
        for p in (rows.pixels, columns.pixels)
    )
    both_scattered = isinstance(r, np.ndarray) and isinstance(c, np.ndarray)
    return ..., rows.pixels[:, None] if both_scattered else r, c
