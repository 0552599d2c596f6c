"""The geometry of a convolution. `conv2d` is the locally shared layer with one tile.

Backends see every layout through the same views:

    images   (N, G, C, H, W)            C channels in each of G groups
    outputs  (N, G, K, OH, OW)
    filters  (G, TH, TW, C, R, S, K)    already flipped, if the call asks for that
"""

from dataclasses import dataclass

import numpy as np

from gpukit._core.boxes import ceil_div
from gpukit._core.strategy import Preferences
from gpukit._core.types import Array, DType, Shape

#: The order is that of `Mode` in cuda_src/conv/edges.cuh.
MODES = ("constant", "reflect", "mirror", "nearest", "wrap")
STRATEGIES = ("im2col", "direct", "implicit_gemm", "stencil", "fft")


@dataclass(frozen=True)
class Axis:
    """The rows or the columns. Tap `r` of output `o` reads `o * stride + r * dilation - before`."""

    size: int
    outputs: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    tiles: int = 1
    #: For `varying_convolve`, where each bank sits. Without nodes, banks have solid tiles.
    nodes: tuple[float, ...] | None = None
    linear: bool = False

    @property
    def slots(self) -> int:
        """The outputs of the largest tile. A smaller tile leaves its last slot unused."""
        return ceil_div(self.outputs, self.tiles)

    @property
    def of_outputs(self) -> "Axis":
        """The axis along which the outputs themselves are read, one each."""
        return Axis(self.outputs, self.outputs, tiles=self.tiles)

    @property
    def extended(self) -> int:
        """The length of the part of the extended image that the outputs span."""
        return (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def reach(self, outputs: int) -> int:
        """How many pixels of the extended axis so many neighbouring outputs read."""
        return self.extended - (self.outputs - outputs) * self.stride

    def blend(self) -> tuple[Array, Array]:
        """For each output, its lower bank and the share of it that goes to the next bank."""
        pixels = np.arange(self.outputs)
        if self.nodes is None:
            return pixels * self.tiles // max(self.outputs, 1), np.zeros(self.outputs)
        nodes = np.array(self.nodes)
        if not self.linear:
            return np.searchsorted((nodes[:-1] + nodes[1:]) / 2, pixels), np.zeros(self.outputs)
        lower = np.maximum(np.searchsorted(nodes, pixels, "right") - 1, 0)
        gaps = np.diff(nodes, append=np.inf)
        return lower, np.maximum(pixels - nodes[lower], 0) / gaps[lower]

    def tile_start(self, tile: Array) -> Array:
        """The first output of a tile, or of an array of tiles."""
        return ceil_div(tile * self.outputs, self.tiles)


def fold(index: Array, size: int, mode: str) -> Array:
    """The pixels that indices of the extended image stand for; -1 for a zero."""
    if mode == "constant":
        return np.where((index >= 0) & (index < size), index, -1)
    if mode == "nearest" or size == 1:
        return np.clip(index, 0, size - 1)
    if mode == "wrap":
        return index % size
    period = 2 * size if mode == "reflect" else 2 * size - 2
    index = index % period
    return np.where(index < size, index, period - index - (mode == "reflect"))


def bank_weights(blend: tuple[Array, Array], pixels: Array, bank: int) -> Array:
    """The weight of `bank` at each of `pixels`; 0 at -1."""
    lower, share = blend[0][pixels], blend[1][pixels]
    return ((lower == bank) * (1 - share) + (lower + 1 == bank) * share) * (pixels >= 0)


@dataclass(frozen=True)
class ConvProblem:
    """A convolution, or the gradients in `wrt`."""

    images: int
    groups: int
    channels: int
    kernels: int
    rows: Axis
    columns: Axis
    mode: str
    flip: bool
    channels_last: bool
    #: Whether the caller's filters are those of `local_share_conv2d`.
    tiled: bool
    dtype: DType
    preferences: Preferences
    wrt: tuple[str, ...] = ()
    #: Whether a bank's weight belongs to the source pixel, rather than to the output.
    scatter: bool = False

    @property
    def varying(self) -> bool:
        """Whether this is a `varying_convolve`."""
        return self.rows.nodes is not None

    @property
    def has_terms(self) -> bool:
        """Whether there is anything to multiply."""
        sizes = (self.window, self.kernels, *self.positions, self.rows.size, self.columns.size)
        return 0 not in sizes

    @property
    def passes(self) -> tuple[str, ...]:
        """Which of "y", "x" and "w" need products."""
        return tuple(name for name in self.wrt or ("y",) if name != "bias" and self.has_terms)

    @property
    def window(self) -> int:
        """The number of terms in each output."""
        return self.channels * self.rows.taps * self.columns.taps

    @property
    def banks(self) -> Shape:
        """The grid of filter banks, `(G, TH, TW)`."""
        return self.groups, self.rows.tiles, self.columns.tiles

    @property
    def positions(self) -> Shape:
        """The grid of output positions that share a bank, `(N, row slots, column slots)`."""
        return self.images, self.rows.slots, self.columns.slots

    @property
    def extends(self) -> bool:
        """Whether any window reaches into a margin that an edge mode fills."""
        padded = any(a.before or a.extended > a.size for a in (self.rows, self.columns))
        return padded and self.mode != "constant"

    @property
    def image_shape(self) -> Shape:
        """Of `image_view`."""
        return self.images, self.groups, self.channels, self.rows.size, self.columns.size

    @property
    def output_shape(self) -> Shape:
        """Of `output_view`."""
        return self.images, self.groups, self.kernels, self.rows.outputs, self.columns.outputs

    @property
    def filter_shape(self) -> Shape:
        """Of `filter_view`."""
        return *self.banks, self.channels, self.rows.taps, self.columns.taps, self.kernels

    def image_view(self, x: Array) -> Array:
        """The caller's images, or their gradient, as `(N, G, C, H, W)`."""
        return self._planes(x, self.channels, self.rows.size, self.columns.size)

    def output_view(self, y: Array) -> Array:
        """The caller's outputs, or their gradient, as `(N, G, K, OH, OW)`."""
        return self._planes(y, self.kernels, self.rows.outputs, self.columns.outputs)

    def filter_view(self, w: Array) -> Array:
        """The caller's filters, or their gradient, as `(G, TH, TW, C, R, S, K)`."""
        c, k, r, s = self.channels, self.kernels, self.rows.taps, self.columns.taps
        if self.tiled:
            w = w.reshape(*self.banks, c, r, s, k)
        elif self.channels_last:
            w = w.reshape(*self.banks, k, r, s, c).transpose(0, 1, 2, 6, 4, 5, 3)
        else:
            w = w.reshape(*self.banks, k, c, r, s).transpose(0, 1, 2, 4, 5, 6, 3)
        return w[..., ::-1, ::-1, :] if self.flip else w

    def _planes(self, array: Array, depth: int, height: int, width: int) -> Array:
        if self.channels_last:
            array = array.reshape(self.images, height, width, self.groups, depth)
            return array.transpose(0, 3, 4, 1, 2)
        return array.reshape(self.images, self.groups, depth, height, width)
