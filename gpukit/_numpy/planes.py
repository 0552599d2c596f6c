"""Correlating single planes at unit stride, a patch at a time.

Windows are gathered along the columns only. One matrix product then applies every row of the
filter, and shifted rows are added: `R + S` copies of each pixel instead of `R * S`.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpukit._core import dtypes
from gpukit._core.conv import ConvProblem
from gpukit._core.patches import patch_box
from gpukit._core.types import Array, Shape

_PATCH_BYTES, _FEWEST_OUTPUTS = 2**21, 1024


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
    return set(steps) == {1} and (
        p.varying or p.images * p.groups * p.rows.slots * p.columns.slots >= _FEWEST_OUTPUTS
    )


def plan(p: ConvProblem) -> Shape:
    """The box of `patch_box`."""
    r, s, itemsize = p.rows.taps, p.columns.taps, dtypes.accumulator(p.dtype).itemsize
    limit = max(_PATCH_BYTES, 16 * r * s * (r + s) * itemsize if r * s < 2**14 else 2**28)
    return patch_box(p, lambda b: b[0] * b[1] * (b[2] + r) * (b[3] + s) * (r + s) * itemsize, limit)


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


def _shifted(patch: Array, taps: int) -> Array:
    """`(N, G, taps, height, outputs)`: the patch, moved left by each tap."""
    windows = sliding_window_view(patch[:, :, 0], taps, axis=3)
    return np.ascontiguousarray(windows.transpose(0, 1, 4, 2, 3))
