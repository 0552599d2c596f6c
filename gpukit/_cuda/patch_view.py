"""One pass of a zero-padded convolution, as the GEMM core sees it; see cuda_src/gemm/patches.cu."""

import functools
import math
from collections.abc import Callable

import numpy as np

from gpukit._core.boxes import ceil_div
from gpukit._core.types import Array
from gpukit._cuda import arrays, gemm, gemm_costs, kernels, patch_runs, patch_shapes
from gpukit._cuda.gemm import Launch
from gpukit._cuda.gemm_operands import Placed
from gpukit._cuda.gemm_shapes import Card
from gpukit._cuda.patch_runs import Runs
from gpukit._cuda.patch_shapes import Patches


class Pass:
    """The launches of `patches`, whose sums are cut into at most `most_parts`."""

    def __init__(self, patches: Patches, card: Card, most_parts: int) -> None:
        self._patches, self._card, self._most_parts = patches, card, most_parts
        self._launcher = arrays.per_stream(self._upload)

    def prepare(
        self, sources: Array, results: Array, filters: Array, widened: bool
    ) -> tuple[Launch, Array, tuple[Array, Array]]:
        """The launch for the views of `ConvProblem`, the array that it writes, and its two sides.

        The filters go from the sources to the results. A weight gradient writes its first part to
        `filters`, and the others after it.
        """
        other, written = (results, filters) if self._patches.name == "w" else (filters, results)
        places = gemm.placed(sources), gemm.placed(results), gemm.placed(filters)
        return self._launcher()(*places, widened), written, (sources, other)

    def _upload(self) -> Callable[[Placed, Placed, Placed, bool], Launch]:
        patches = self._patches
        runs = [arrays.upload(_table(each)) for each in patches.runs]

        held: dict[int, Array] = {}  # by a tile's length, of which there are few

        def cells(length: int) -> Array:
            if length not in held:  # threads that race must all point into the one that is held
                table = patch_runs.cells(patches.lines, length, patches.name == "x")
                held.setdefault(length, arrays.upload(table))
            return held[length]

        return functools.lru_cache(maxsize=16)(functools.partial(self._launch, runs, cells))

    def _launch(
        self,
        tables: list[Array],
        cells_of: Callable[[int], Array],
        source: Placed,
        result: Placed,
        w: Placed,
        widened: bool,
    ) -> Launch:
        patches, p, name = self._patches, self._patches.problem, self._patches.name
        products = patches.products(source, result, w, widened)
        tiling = gemm_costs.best_tiling(products, patches.form, self._card, self._most_parts)
        cells, bits = cells_of(tiling.sides[0]), patch_shapes.column_bits(p)
        (s_image, s_group, s_channel, *s_plane) = source.strides
        (r_image, r_group, r_kernel, *r_plane) = result.strides
        w_group, w_channel, w_kernel = w.strides[::3]
        fields = []
        for i, (axis, runs) in enumerate(zip((p.rows, p.columns), patches.runs, strict=True)):
            position = (1 << bits, 1)[i] * patches.fenced
            fields += [tables[i].data.ptr, *runs.steps, s_plane[i], position, r_plane[i]]
            fields += [w.strides[1 + i], w.strides[4 + i], axis.tiles if name == "x" else 1]
            fields += kernels.divisor(runs.sources)
        counts = len(cells), ceil_div(patches.kernels, tiling.sides[1]), patches.channels
        fields += [cells.data.ptr, *kernels.divisors(*counts)]
        fields += [p.images, patches.kernels, tiling.sides[1]]
        fields += [s_image, r_image, 0, s_group, r_group, w_group]
        fields += [s_channel, 0, w_channel, 0, r_kernel, w_kernel]
        fields += [name == "w", patch_shapes.has_channels_fastest(source), tiling.swapped]
        last = [runs.sources - 1 for runs in patches.runs]
        fields += [(last[0] << bits) + last[1], 2**31 + (1 << bits - 1)]
        view, out = gemm.View("Patches", fields, products), (w if name == "w" else result).dtype
        return Launch(view, tiling, patches.form, out, math.prod(p.filter_shape))


def _table(runs: Runs) -> np.ndarray:
    """The array of `Run`."""
    columns = (column.tolist() for column in runs[:6])
    return np.array(
        [
            [*start, *kernels.divisor(pixels), taps, *kernels.divisor(taps)[1:]]
            for *start, pixels, taps in zip(*columns, strict=True)
        ],
        np.int64,
    )
