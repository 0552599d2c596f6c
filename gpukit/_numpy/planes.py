"""Correlating single planes at unit stride, a patch at a time.

Windows are gathered along the columns only. One matrix product then applies every row of the
filter, and shifted rows are added: `R + S` copies of each pixel instead of `R * S`. A large
filter is applied in pieces, as those copies would not fit in memory.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpukit._core import dtypes
from gpukit._core.boxes import boxes, ceil_div
from gpukit._core.conv import ConvProblem
from gpukit._core.patches import patch_box
from gpukit._core.types import Array, Box, Shape

_PATCH_BYTES, _FEWEST_OUTPUTS = 2**21, 1024
#: The longest side of a piece of the filter.
_PIECE = 64
#: Patches keep a table of the pixels along each axis, which gathering windows does not need.
_LONGEST_SIDE = 2**24


def suits(p: ConvProblem) -> bool:
    """Whether this method takes `p`, and has patches large enough to repay the loop over them."""
    steps = (
        p.channels,
        p.kernels,
        p.rows.stride,
        p.rows.dilation,
        p.columns.stride,
        p.columns.dilation,
    )
    many = p.images * p.groups * p.rows.slots * p.columns.slots >= _FEWEST_OUTPUTS
    short = max(p.rows.extended, p.columns.extended) <= _LONGEST_SIDE
    return p.varying or (set(steps) == {1} and many and short)


def plan(p: ConvProblem) -> Shape:
    """The box of `patch_box`."""
    (r, s), itemsize = _piece((p.rows.taps, p.columns.taps)), dtypes.accumulator(p.dtype).itemsize
    limit = max(_PATCH_BYTES, 16 * r * s * (r + s) * itemsize)
    return patch_box(p, lambda b: b[0] * b[1] * (b[2] + r) * (b[3] + s) * (r + s) * itemsize, limit)


def method(p: ConvProblem) -> "Planes | InPieces":
    """The `Method` for `p`."""
    return Planes() if max(p.rows.taps, p.columns.taps) <= _PIECE else InPieces()


class Planes:
    """A `Method`."""

    def forward(self, patch: Array, bank: Array) -> Array:
        (n, g, _, height, _), (r, s) = patch.shape, bank.shape[2:4]
        by_row = (bank[:, 0, :, :, 0].copy() @ _shifted(patch, s).reshape(n, g, s, -1)).reshape(
            n, g, r, height, -1
        )
        outputs = by_row[:, :, :1, : height - r + 1]
        for tap in range(1, r):
            outputs += by_row[:, :, tap : tap + 1, tap : height - r + 1 + tap]
        return outputs

    def input_gradient(self, dy: Array, bank: Array, patch_size: Shape) -> Array:
        (n, g, _, rows, columns), (r, s) = dy.shape, bank.shape[2:4]
        if not np.isfinite(bank).all():  # it must not meet the zeros around another bank's outputs
            patch = np.zeros((n, g, 1, *patch_size), dy.dtype)
            for i, j in np.ndindex(r, s):
                patch[..., i : i + rows, j : j + columns] += dy * bank[:, :, i, j, :, None]
            return patch
        padded = np.pad(dy, [(0, 0)] * 3 + [(r - 1, r - 1), (s - 1, s - 1)])
        return self.forward(padded, bank[:, :, ::-1, ::-1])

    def weight_gradient(self, dy: Array, patch: Array) -> Array:
        n, g, _, rows, columns = dy.shape
        shifted, flat = (
            _shifted(patch, patch.shape[4] - columns + 1),
            np.ascontiguousarray(dy).reshape(n, g, -1, 1),
        )
        taps = range(patch.shape[3] - rows + 1)
        by_row = [
            shifted[..., tap : tap + rows, :].reshape(n, g, -1, rows * columns) @ flat
            for tap in taps
        ]
        return np.stack(by_row, axis=2).sum(axis=0)[:, None]


class InPieces:
    """A `Method` that adds up what `Planes` gives for each piece of the filter."""

    def forward(self, patch: Array, bank: Array) -> Array:
        size = np.subtract(patch.shape[3:], bank.shape[2:4]) + 1
        pieces = _pieces(bank.shape[2:4], size.tolist())
        parts = (Planes().forward(patch[pixels], bank[taps]) for taps, pixels in pieces)
        return sum(parts, next(parts))

    def input_gradient(self, dy: Array, bank: Array, patch_size: Shape) -> Array:
        patch = np.zeros((*dy.shape[:3], *patch_size), dy.dtype)
        for taps, pixels in _pieces(bank.shape[2:4], dy.shape[3:]):
            patch[pixels] += Planes().input_gradient(dy, bank[taps], patch[pixels].shape[3:])
        return patch

    def weight_gradient(self, dy: Array, patch: Array) -> Array:
        size = (np.subtract(patch.shape[3:], dy.shape[3:]) + 1).tolist()
        bank = np.empty((dy.shape[1], 1, *size, 1), dy.dtype)
        for taps, pixels in _pieces(size, dy.shape[3:]):
            bank[taps] = Planes().weight_gradient(dy, patch[pixels])
        return bank


def _piece(taps: Shape) -> Shape:
    """The sides of the pieces of a filter, which are about equal."""
    return tuple(ceil_div(side, ceil_div(side, _PIECE)) for side in taps)


def _pieces(taps: Shape, outputs: Shape) -> Iterator[tuple[Box, Box]]:
    """The index of each piece in a bank, and of the pixels that it reads in a patch."""
    every = slice(None)
    for box in boxes(taps, _piece(taps)):
        pixels = (slice(t.start, t.stop + n - 1) for t, n in zip(box, outputs, strict=True))
        yield (every, every, *box), (every, every, every, *pixels)


def _shifted(patch: Array, taps: int) -> Array:
    """`(N, G, taps, height, outputs)`: the patch, moved left by each tap."""
    windows = sliding_window_view(patch[:, :, 0], taps, axis=3)
    return np.ascontiguousarray(windows.transpose(0, 1, 4, 2, 3))
