"""The "fft" strategy: correlating patches by Fourier transforms, for NumPy or CuPy arrays.

A patch is cut into tiles that are transformed together, so the filter's transform is only the size
of a tile. Spectra are `(G, channels, images and tiles, frequencies)`.
"""

import functools
import math
from typing import Any, NamedTuple, TypeAlias

from gpukit._core import dtypes, memory
from gpukit._core.boxes import ceil_div
from gpukit._core.conv import ConvProblem
from gpukit._core.patches import patch_box
from gpukit._core.strategy import DEFAULT_WORKSPACE
from gpukit._core.types import Array, Shape

#: Tiles are at least so many pixels and so many halos apart, which keeps their overlap small.
_SHORTEST_HOP, _FEWEST_HALOS = 256, 7
_DENSE = (1, 1)


class Cut(NamedTuple):
    """Along one axis, tiles that start `hop` apart and are transformed at length `size`."""

    tiles: int
    hop: int
    halo: int
    size: int


#: Along the rows, and along the columns.
Cuts: TypeAlias = tuple[Cut, Cut]


def fast_length(n: int) -> int:
    """The first even length from `n` on with no prime factor above 5, or above 7 once."""
    odd = [3**i * 5**j * 7**k for i in range(6) for j in range(4) for k in range(2)]
    return min(2 * factor << (ceil_div(n, 2 * factor) - 1).bit_length() for factor in odd)


@functools.lru_cache(maxsize=256)
def cuts_of(lengths: Shape, halos: Shape, whole: bool) -> Cuts:
    """The tiles of a patch. Their hops cover its outputs or, if `whole`, all its pixels."""

    def along(length: int, halo: int) -> Cut:
        tiles = max((length - halo) // max(_SHORTEST_HOP, _FEWEST_HALOS * halo), 1)
        hop = ceil_div(length if whole else length - halo, tiles)
        return Cut(tiles, hop, halo, fast_length(min(hop + halo, length)))

    rows, columns = map(along, lengths, halos)
    return rows._replace(size=1) if lengths[0] == 1 else rows, columns


def plan(problem: ConvProblem) -> tuple[Shape, int]:
    """The box of `patch_box`, and the bytes that its patches, tiles and spectra take."""
    p, itemsize = problem, dtypes.accumulator(problem.dtype).itemsize
    # A transform holds a patch, its tiles, their spectra and the library's scratch. The weight
    # gradient holds a second patch and its spectra meanwhile.
    copies = 4 * max(p.channels, p.kernels) + (p.channels + p.kernels) * ("w" in p.passes)

    def cost(box: Shape) -> int:
        images, groups = box[:2]
        lengths = p.rows.reach(box[2]), p.columns.reach(box[3])
        rows, columns = cuts_of(lengths, _halos(p), "x" in p.passes)
        tiles = copies * images * rows.tiles * columns.tiles + 3 * p.channels * p.kernels
        return groups * tiles * rows.size * (columns.size + 2) * itemsize

    limit = p.preferences.workspace_limit
    if limit is None:  # patches smaller than the filter would be nearly all halo
        limit = max(
            DEFAULT_WORKSPACE,
            cost((1, 1, min(p.rows.taps, p.rows.outputs), min(p.columns.taps, p.columns.outputs))),
        )
    box = patch_box(p, cost, limit)
    return box, cost(box)


class Fourier:
    """A `Method`. `arrays` and `spectra` are the backend's modules of those names."""

    def __init__(self, problem: ConvProblem, arrays: Any, spectra: Any) -> None:
        self._arrays, self._spectra, axes = arrays, spectra, (problem.rows, problem.columns)
        self._dtype, self._halos = dtypes.accumulator(problem.dtype), _halos(problem)
        self._strides = tuple(axis.stride for axis in axes)
        self._dilations = tuple(axis.dilation for axis in axes)

    def forward(self, patch: Array, bank: Array) -> Array:
        """Tiles overlap by a halo, which is where their results wrap around and are dropped."""
        cuts = cuts_of(patch.shape[3:], self._halos, False)
        filters = bank.transpose(0, 1, 4, 2, 3)[..., ::-1, ::-1]
        product = self._spectra.products(
            self._of_filters(filters, cuts), self._of_patch(patch, cuts), _scale(cuts)
        )
        tiles = _by_place(self._inverse(product, cuts), cuts)
        kept = (slice(c.halo, c.halo + c.hop) for c in cuts)
        outputs = (
            slice(0, n - c.halo, step)
            for n, c, step in zip(patch.shape[3:], cuts, self._strides, strict=True)
        )
        return _joined(tiles[(..., *kept)])[(..., *outputs)]

    def input_gradient(self, dy: Array, bank: Array, patch_size: Shape) -> Array:
        """Tiles do not overlap, and each result spills a halo into the next."""
        rows, columns = cuts = cuts_of(patch_size, self._halos, True)
        filters = bank.transpose(0, 4, 1, 2, 3)
        product = self._spectra.products(
            self._of_filters(filters, cuts), self._of_outputs(dy, cuts, 1), _scale(cuts)
        )
        tiles = _by_place(self._inverse(product, cuts), cuts)
        lines = tiles.transpose(0, 1, 2, 4, 6, 3, 5), tiles.swapaxes(4, 5)
        for c, view in zip(cuts, lines, strict=True):
            if c.tiles > 1:
                view[..., 1:, : c.halo] += view[..., :-1, c.hop : c.hop + c.halo]
        return _joined(tiles[..., : rows.hop, : columns.hop])[(..., *map(slice, patch_size))]

    def weight_gradient(self, dy: Array, patch: Array) -> Array:
        """Each tile of the patch is convolved with its own outputs, reversed."""
        cuts = cuts_of(patch.shape[3:], self._halos, False)
        product = self._spectra.products(
            self._of_patch(patch, cuts).swapaxes(1, 2),
            self._of_outputs(dy, cuts, -1).swapaxes(1, 2),
            _scale(cuts),
        )
        taps = (
            slice(c.hop - 1, c.hop + c.halo, step)
            for c, step in zip(cuts, self._dilations, strict=True)
        )
        return self._inverse(product, cuts)[(..., *taps)].transpose(0, 1, 3, 4, 2)

    def _of_filters(self, filters: Array, cuts: Cuts) -> Array:
        return self._transform(filters, self._dilations, cuts)

    def _of_patch(self, patch: Array, cuts: Cuts) -> Array:
        widths = tuple(c.hop + c.halo for c in cuts)
        return self._transform(self._tiles(patch, _DENSE, cuts, widths), _DENSE, cuts)

    def _of_outputs(self, dy: Array, cuts: Cuts, direction: int) -> Array:
        forwards = slice(None, None, direction)
        widths = tuple(c.hop for c in cuts)
        return self._transform(
            self._tiles(dy, self._strides, cuts, widths)[..., forwards, forwards], _DENSE, cuts
        )

    def _tiles(self, planes: Array, steps: Shape, cuts: Cuts, widths: Shape) -> Array:
        """A view `(G, channels, N, tile rows, tile columns, *widths)` of planes, once spread."""
        room = tuple((c.tiles - 1) * c.hop + w for c, w in zip(cuts, widths, strict=True))
        if planes.shape[3:] != room or not planes.flags.c_contiguous:
            planes = self._spread(planes, steps, room)
        (rows, columns), (n, g, c) = cuts, planes.shape[:3]
        image, group, channel, line, _ = memory.c_strides(planes.shape, 1)
        shape = (g, c, n, rows.tiles, columns.tiles, *widths)
        return self._arrays.strided(
            planes, shape, (group, channel, image, rows.hop * line, columns.hop, line, 1)
        )

    def _spread(self, planes: Array, steps: Shape, size: Shape) -> Array:
        """New planes of zeros, in which the elements of `planes` lie `steps` apart."""
        spread = self._arrays.xp.zeros((*planes.shape[:-2], *size), planes.dtype)
        places = (
            slice(0, (n - 1) * step + 1, step)
            for n, step in zip(planes.shape[-2:], steps, strict=True)
        )
        self._arrays.copy(planes, spread[(..., *places)])
        return spread

    def _transform(self, planes: Array, steps: Shape, cuts: Cuts) -> Array:
        planes = self._spread(planes, steps, (cuts[0].size, cuts[1].size))
        spectra = self._spectra.transform(planes)
        return spectra.reshape(*spectra.shape[:2], -1, math.prod(spectra.shape[-2:]))

    def _inverse(self, product: Array, cuts: Cuts) -> Array:
        product = product.reshape(*product.shape[:3], cuts[0].size, -1)
        return self._spectra.inverse(product, cuts[1].size, self._dtype)


def _halos(p: ConvProblem) -> Shape:
    return tuple((axis.taps - 1) * axis.dilation for axis in (p.rows, p.columns))


def _scale(cuts: Cuts) -> float:
    """What the transforms leave out."""
    return 1 / (cuts[0].size * cuts[1].size)


def _by_place(tiles: Array, cuts: Cuts) -> Array:
    """With the axis of images and tiles as `(N, tile rows, tile columns)`."""
    return tiles.reshape(*tiles.shape[:2], -1, cuts[0].tiles, cuts[1].tiles, *tiles.shape[3:])


def _joined(tiles: Array) -> Array:
    """The planes `(N, G, channels, height, width)` that these tiles make, side by side."""
    g, c, n, rows, columns, height, width = tiles.shape
    return tiles.transpose(2, 0, 1, 3, 5, 4, 6).reshape(n, g, c, rows * height, columns * width)
