"""One pass of a zero-padded convolution, as the GEMM core sees it; see cuda_src/gemm/patches.cu."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukit._core import memory
from gpukit._core.conv import Axis, ConvProblem
from gpukit._core.types import Array, DType, Shape
from gpukit._cuda import arrays, gemm, gemm_boxes, gemm_shapes, kernels, patch_runs
from gpukit._cuda.gemm import Launch
from gpukit._cuda.gemm_boxes import Boxes, Grid
from gpukit._cuda.gemm_shapes import Card, Index, Placed, Products, access
from gpukit._cuda.patch_runs import Runs

#: An input gradient has a run for each phase of the stride.
_LONGEST_STRIDE = 256


def obstacle(p: ConvProblem) -> str:
    """Why the view cannot address `p`, if it cannot."""
    if max(map(math.prod, (p.image_shape, p.output_shape, p.filter_shape))) > memory.LONGEST_SPAN:
        return "it takes arrays of fewer than 2^31 elements"
    if _farthest(p.rows) << _column_bits(p) >= 2**30:
        return "the padded image is too large for its 32-bit positions"
    if "x" in p.passes and max(p.rows.stride, p.columns.stride) > _LONGEST_STRIDE:
        return f"its input gradient takes strides of at most {_LONGEST_STRIDE}"
    return ""


def _farthest(axis: Axis) -> int:
    """A bound on how far any source lies from either end of the axis."""
    return max(axis.size, axis.extended) + axis.before


def _column_bits(p: ConvProblem) -> int:
    return _farthest(p.columns).bit_length() + 1


class _Matrix(NamedTuple):
    """An array's two indices, and what else can be added to its addresses."""

    first: Index
    second: Index
    offsets: list[int]

    @property
    def transposed(self) -> "_Matrix":
        return _Matrix(self.second, self.first, self.offsets)


class Pass:
    """The products that give "y", "x" or "w". The source image is their first side."""

    def __init__(self, p: ConvProblem, name: str, card: Card, most_parts: int = 1) -> None:
        self._problem, self._name = p, name
        self._form = gemm_shapes.format_of(p.dtype, p.preferences.tf32)
        cut = patch_runs.of_inputs if name == "x" else patch_runs.of_outputs
        self._runs = rows, columns = cut(p.rows), cut(p.columns)
        self._fenced = rows.overhang or columns.overhang
        self._channels, self._kernels = (p.channels, p.kernels)[:: -1 if name == "x" else 1]
        pixels = p.images * np.outer(rows.pixels, columns.pixels)
        windows = self._channels * np.outer(rows.taps, columns.taps)
        self._lines, terms = (windows, pixels) if name == "w" else (pixels, windows)
        if name == "w":
            contiguous: int | None = int(p.tiled)
        elif p.channels_last:
            contiguous = 1
        else:
            contiguous = 0 if columns.steps[0] == 1 and columns.pixels.mean() >= 4 else None
        sides = (math.ceil(self._lines.mean()), self._kernels)
        products = Products(p.groups * pixels.size, sides, math.ceil(terms.mean()), contiguous)
        self.tiling = gemm_shapes.best_tiling(products, self._form, card, most_parts)
        self._launcher = arrays.per_stream(self._upload)

    def __call__(self, sources: Array, results: Array, filters: Array, bias: Array = None) -> None:
        """Run on the views of `ConvProblem`, whose filters go from the sources to the results.

        A weight gradient writes its first part to `filters`, and the others after it.
        """
        other, written = (results, filters) if self._name == "w" else (filters, results)
        launch = self._launcher()(*map(gemm.placed, (sources, results, filters)))
        launch(written, (sources, other), bias)

    def prepare(self) -> None:
        """Put the tables on the GPU."""
        self._launcher()

    def _upload(self) -> Callable[[Placed, Placed, Placed], Launch]:
        cells = patch_runs.cells(self._lines, self.tiling.sides[0], self._name == "x")
        tables = [arrays.upload(table) for table in (*map(_table, self._runs), cells)]
        return functools.lru_cache(maxsize=16)(functools.partial(self._launch, tables))

    def _launch(self, tables: list[Array], source: Placed, result: Placed, w: Placed) -> Launch:
        p, tiling, bits = self._problem, self.tiling, _column_bits(self._problem)
        (s_image, s_group, s_channel, *s_plane) = source.strides
        (r_image, r_group, r_kernel, *r_plane) = result.strides
        w_group, w_channel, w_kernel = w.strides[::3]
        fields = []
        for i, (axis, runs) in enumerate(zip((p.rows, p.columns), self._runs, strict=True)):
            position = (1 << bits, 1)[i] * self._fenced
            fields += [tables[i].data.ptr, *runs.steps, s_plane[i], position, r_plane[i]]
            fields += [w.strides[1 + i], w.strides[4 + i], axis.tiles if self._name == "x" else 1]
            fields += kernels.divisor(runs.sources)
        counts = len(tables[2]), -(-self._kernels // tiling.sides[1])
        fields += [tables[2].data.ptr, *(f for n in counts for f in kernels.divisor(n))]
        fields += [*kernels.divisor(self._channels), p.images, self._kernels, tiling.sides[1]]
        fields += [s_image, r_image, 0, s_group, r_group, w_group]
        fields += [s_channel, 0, w_channel, 0, r_kernel, w_kernel]
        channels_fastest = abs(s_channel) <= min(map(abs, s_plane))
        fields += [self._name == "w", channels_fastest, tiling.swapped]
        last = [runs.sources - 1 for runs in self._runs]
        fields += [(last[0] << bits) + last[1], 2**31 + (1 << bits - 1)]
        first, second, written = self._matrices(source, result, w, channels_fastest)
        size, other = self._form.dtype.itemsize, result if self._name == "w" else w
        reads = access(*first, size, self._fenced), access(*second, size, False)
        boxes = self._source_boxes(source, first, channels_fastest), self._boxes(other, second)
        tiles, runs_of_results = p.groups * math.prod(counts), gemm_shapes.runs_of_results(*written)
        view = gemm.View("Patches", fields, tiles, reads, boxes, runs_of_results)
        out: DType = (w if self._name == "w" else result).dtype
        return Launch(view, tiling, self._form, out, math.prod(p.filter_shape))

    def _source_boxes(self, array: Placed, matrix: _Matrix, channels_fastest: bool) -> Boxes | None:
        lines = self.tiling.sides[0]
        if not self._fenced and (found := gemm_boxes.matrices(array, *matrix, lines)):
            return found
        if not channels_fastest or self._channels % self._form.depth:  # a box holds one tap
            return None
        rows, columns = (_grid(runs, runs.steps[1], runs.reaches) for runs in self._runs)
        along = "BY_ROW" if self._name == "w" else "BY_TERM"
        return rows and columns and gemm_boxes.windows(array, (rows, columns), along, lines)

    def _boxes(self, array: Placed, matrix: _Matrix) -> Boxes | None:
        """Of the filters or, in a weight gradient, of the outputs' gradient."""
        lines = self.tiling.sides[1]
        if (found := gemm_boxes.matrices(array, *matrix, lines)) or self._name != "w":
            return found
        rows, columns = (_grid(runs, runs.steps[0], runs.result) for runs in self._runs)
        return rows and columns and gemm_boxes.windows(array, (rows, columns), "BY_ROW", lines)

    def _matrices(
        self, source: Placed, result: Placed, w: Placed, channels_fastest: bool
    ) -> tuple[_Matrix, _Matrix, _Matrix]:
        """The two sides, each by its lines and its terms, and what is written."""
        p, (rows, columns) = self._problem, self._runs
        many = len(rows.pixels) * len(columns.pixels) > 1

        def pixels(array: Placed, step: int, fenced: bool) -> Index:
            digits = [
                (int(runs.pixels.max()), runs.steps[step] * stride)
                for runs, stride in ((columns, array.strides[4]), (rows, array.strides[3]))
            ]
            period = 1 if fenced else _gcd(columns.pixels) * many
            return Index([*digits, (p.images, array.strides[0])], period)

        def window(steps: Shape, step: int, broken: bool) -> Index:
            digits = [
                (int(runs.taps.max()), runs.steps[step] * stride)
                for runs, stride in ((columns, steps[2]), (rows, steps[1]))
            ]
            digits.insert(0 if channels_fastest else 2, (self._channels, steps[0]))
            return Index(digits, (self._channels if channels_fastest else 1) * broken)

        def origins(array: Placed, field: str, first_stride: int) -> list[int]:
            plane = array.strides[first_stride : first_stride + 2]
            return [_gcd(getattr(r, field)) * s for r, s in zip(self._runs, plane, strict=True)]

        banks = [stride for n, stride in zip(p.banks, w.strides, strict=False) if n > 1]
        grouped = p.groups > 1
        in_source = _Matrix(
            pixels(source, 1, self._fenced),
            window(source.strides[2:], 3, many or self._fenced),
            [source.alignment, source.strides[1] * grouped, *origins(source, "source", 3)],
        )
        in_result = _Matrix(
            pixels(result, 0, False),
            Index([(self._kernels, result.strides[2])]),
            [result.alignment, result.strides[1] * grouped, *origins(result, "result", 3)],
        )
        in_filters = _Matrix(
            window(w.strides[3:6], 2, many or len(banks) > grouped),
            Index([(self._kernels, w.strides[6])]),
            [w.alignment, *banks, *origins(w, "tap", 4)],
        )
        if self._name == "w":
            return in_source.transposed, in_result.transposed, in_filters
        return in_source, in_filters.transposed, in_result


def _grid(runs: Runs, step: int, starts: np.ndarray) -> Grid | None:
    """The grid that every run's pixels lie on, if they are equally many."""
    if not starts.size or np.ptp(runs.pixels):
        return None
    return Grid(int(runs.pixels[0]), step, range(starts.min(), starts.max() + 1))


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


def _gcd(values: np.ndarray) -> int:
    return int(np.gcd.reduce(values))
