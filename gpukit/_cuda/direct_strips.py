"""Cutting one axis of a convolution into the strips and pieces of cuda_src/conv/strips.cuh.

With `g = gcd(stride, dilation)`, outputs `dilation / g` apart and taps `stride / g` apart both move
the same number of pixels. So each phase of outputs and taps is a unit-stride correlation.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukit._core.boxes import ceil_div
from gpukit._core.conv import Axis, bank_weights, fold
from gpukit._core.patches import windows_with_any
from gpukit._core.types import Array


class Piece(NamedTuple):
    """The kernels' `Piece`."""

    strip: int
    source: int
    bank: int
    tap: int
    taps: int
    reach_begin: int
    reach_end: int


@dataclass(frozen=True)
class Walk:
    """One axis of the forward pass or, if `adjoint`, of the input gradient."""

    axis: Axis
    mode: str
    adjoint: bool
    #: "NEITHER", "SOURCES" or "RESULTS".
    weigh: str
    #: The most taps in a piece.
    most_taps: int

    @property
    def extends(self) -> bool:
        """Whether the results are the gradient of the extended image, which must then be folded."""
        return self.adjoint and self.mode != "constant"

    @property
    def results(self) -> int:
        """How many results there are."""
        return (
            self.axis.extended
            if self.extends
            else self.axis.size
            if self.adjoint
            else self.axis.outputs
        )

    @property
    def steps(self) -> tuple[int, int, int]:
        """Between neighbouring sources, results and taps of a piece."""
        common = math.gcd(self.axis.stride, self.axis.dilation)
        outputs, taps = self.axis.dilation // common, self.axis.stride // common
        pixels = outputs * self.axis.stride
        return (outputs, pixels, -taps) if self.adjoint else (pixels, outputs, taps)

    @property
    def splits(self) -> int:
        """How many pieces each phase of the taps makes."""
        return ceil_div(ceil_div(self.axis.taps, abs(self.steps[2])), self.most_taps)

    @property
    def width(self) -> int:
        """The taps in the longest piece. No piece has more than one fewer."""
        return ceil_div(ceil_div(self.axis.taps, abs(self.steps[2])), self.splits)

    @property
    def segments(self) -> int:
        """About how many runs of results cannot share a strip."""
        cells = 1 if self.weigh == "SOURCES" else self.axis.tiles
        return min(cells * self.steps[1], self.results)

    def blend(self) -> tuple[Array, Array]:
        """The blend at each pixel of the side that is weighed."""
        lower, share = self.axis.blend()
        if self.weigh == "RESULTS" and self.extends:
            pixels = fold(np.arange(self.results) - self.axis.before, self.axis.size, self.mode)
            return lower[pixels], share[pixels]
        return lower, share

    def cut(self, length: int) -> tuple[list[tuple[int, int, int, int]], list[Piece]]:
        """The strips, of at most `length` results, and their pieces."""
        blend = None if self.weigh == "NEITHER" else self.blend()
        strips: list[tuple[int, int, int, int]] = []
        pieces: list[Piece] = []
        for tile, results in self._strips(length, blend):
            before = len(pieces)
            for source, taps in self._taps(results.start):
                for bank, begin, end in self._banks(tile, results, source, len(taps), blend):
                    pieces.append(
                        Piece(len(strips), source, bank, taps.start, len(taps), begin, end)
                    )
            strips.append((results.start, len(results), before, len(pieces) - before))
        return strips, pieces

    def _strips(self, length: int, blend: Array) -> Iterator[tuple[int, range]]:
        borders, step = [0, self.results], self.steps[1]
        if self.weigh == "RESULTS":
            borders[1:1] = (np.flatnonzero(np.diff(blend[0])) + 1).tolist()
        elif self.weigh == "NEITHER":
            borders[1:1] = map(self.axis.tile_start, range(1, self.axis.tiles))
        for tile, (begin, end) in enumerate(itertools.pairwise(borders)):
            for first in range(begin, min(begin + step, end)):
                phase = range(first, end, step)
                yield from ((tile, phase[at : at + length]) for at in range(0, len(phase), length))

    def _taps(self, result: int) -> Iterator[tuple[int, range]]:
        """Each run of taps that reaches a result, with the source that its first tap reads."""
        axis, step = self.axis, abs(self.steps[2])
        pixel = result if self.extends else result + axis.before
        for first in range(min(step, axis.taps)):
            if self.adjoint and (pixel - first * axis.dilation) % axis.stride:
                continue
            phase = range(first, axis.taps, step)[:: -1 if self.adjoint else 1]
            ends = (len(phase) * part // self.splits for part in range(self.splits + 1))
            for taps in filter(None, (phase[a:b] for a, b in itertools.pairwise(ends))):
                if self.adjoint:
                    yield (pixel - taps.start * axis.dilation) // axis.stride, taps
                else:
                    yield result * axis.stride + taps.start * axis.dilation - axis.before, taps

    def _banks(
        self, tile: int, results: range, source: int, taps: int, blend: Array
    ) -> Iterator[tuple[int, int, int]]:
        """Each bank that adds to a strip, with the part of the strip that it reaches."""
        if blend is None:
            yield tile, 0, len(results)
            return
        if self.weigh == "RESULTS":
            pixels, taps = np.array(results), 1
        else:
            lines = source + np.arange(len(results) + taps - 1) * self.steps[0]
            pixels = fold(lines, len(blend[0]), "constant" if self.adjoint else self.mode)
        lowers = set(blend[0][pixels[pixels >= 0]].tolist())
        for bank in sorted(lowers | {lower + 1 for lower in lowers}):
            reached = np.flatnonzero(windows_with_any(bank_weights(blend, pixels, bank) > 0, taps))
            if len(reached):
                yield bank, int(reached[0]), int(reached[-1]) + 1
