"""The "direct" strategy, for few channels in a group: tiles in shared memory, sums in registers."""

import itertools
import math
import operator
from typing import NamedTuple

import cupy
import numpy as np

from gpukit._core import dtypes
from gpukit._core.boxes import boxes, ceil_div, largest_box
from gpukit._core.conv import MODES, ConvProblem
from gpukit._core.memory import element_strides
from gpukit._core.strategy import DEFAULT_WORKSPACE
from gpukit._core.types import Array, Step
from gpukit._cuda import arrays, folds, kernels, long_sums
from gpukit._cuda.conv_method import Method
from gpukit._cuda.direct_shapes import THREADS, Shape, shape_of
from gpukit._cuda.direct_strips import Walk

#: A weight gradient is shared among about this many blocks.
_WEIGHT_BLOCKS = 2048
#: The host lists every strip along an axis.
_MOST_STRIPS = 2**16


class _Table(NamedTuple):
    """One axis on the device: its arrays, the kernels' `AxisPlan`, and the blocks along it."""

    held: list[Array]
    fields: list[int]
    blocks: int


class Direct(Method):
    """One problem's passes."""

    def __init__(self, problem: ConvProblem, most_shared: int) -> None:
        self._problem = p = problem
        self._shapes = {name: shape_of(p, name, most_shared) for name in p.passes}
        self._wide, limit = dtypes.accumulator(p.dtype), p.preferences.workspace_limit
        self._tables = arrays.per_stream(self._upload)
        self.obstacle, self.workspace_bytes = "", 0
        for shape in self._shapes.values():
            for walk, length in (
                (shape.rows, shape.height),
                (shape.columns, shape.runs * shape.run),
            ):
                if (
                    walk.segments + walk.results // length
                ) * walk.splits > _MOST_STRIPS or walk.splits * walk.axis.taps > 2**20:
                    self.obstacle = "an axis of the image or the filter is too long for it"
        if "x" in self._shapes and self._shapes["x"].rows.extends:
            plane = p.channels * p.rows.extended * p.columns.extended * self._wide.itemsize
            room = DEFAULT_WORKSPACE if limit is None else limit
            self._planes = largest_box(
                (p.images, p.groups), lambda box: math.prod(box) * plane, room
            )
            self.workspace_bytes = math.prod(self._planes) * plane
        if "w" in self._shapes:
            shape, size = self._shapes["w"], math.prod(p.banks) * p.window * p.kernels
            blocks = math.prod(p.banks) * p.channels * ceil_div(p.kernels, shape.chunk)
            blocks *= shape.rows.splits * shape.columns.splits
            tiles = (
                p.images
                * ceil_div(p.rows.slots, shape.height)
                * ceil_div(p.columns.slots, shape.runs * shape.run)
            )
            room = long_sums.most_parts(size, p.dtype, limit)
            # However many blocks there are, a thread's own sum is kept short where there is room.
            self._shares = max(
                min(max(_WEIGHT_BLOCKS // blocks, tiles // 64), tiles, room, 65535), 1
            )
            shares = long_sums.part_bytes(self._shares, size, p.dtype)
            self.workspace_bytes = max(self.workspace_bytes, shares)

    def forward(self, x: Array, w: Array, bias: Array, y: Array) -> None:
        """Convolve, from and to the views of `ConvProblem`."""
        self._correlate("y", x, w, None if bias is None else arrays.contiguous(bias), y)

    def gradients(self, dy: Array, x: Array, w: Array, dx: Array, dw: Array) -> list[Step]:
        """Both use the one workspace in turn."""
        self._tables()
        workspace = arrays.empty((self.workspace_bytes,), np.uint8)
        steps: list[Step] = []
        if dx is not None:
            steps.append(lambda: self._input_gradient(dy, w, dx, workspace))
        if dw is not None:
            steps.append(lambda: self._weight_gradient(dy, x, dw, workspace))
        return steps

    def _input_gradient(self, dy: Array, w: Array, gradient: Array, workspace: Array) -> None:
        p, w = self._problem, w.swapaxes(3, 6)
        dx = p.image_view(gradient)
        if not self._shapes["x"].rows.extends:
            self._correlate("x", dy, w, None, dx)
            return
        for planes in boxes((p.images, p.groups), self._planes):
            target = dx[planes]
            shape = (*target.shape[:3], p.rows.extended, p.columns.extended)
            extended = cupy.ndarray(shape, self._wide, workspace.data)
            self._correlate("x", dy[planes], w[planes[1]], None, extended)
            folds.fold_edges(p, extended, target)

    def _weight_gradient(self, dy: Array, x: Array, gradient: Array, workspace: Array) -> None:
        shape, shares = self._shapes["w"], gradient
        if self._shares > 1:
            shares = cupy.ndarray((self._shares, *gradient.shape), self._wide, workspace.data)
        if self._problem.varying:  # a node may reach no pixel
            arrays.clear(shares)
        first = self._problem.filter_view(shares[0] if self._shares > 1 else gradient)
        plan, blocks = self._plan("w", x, first, dy)
        kernel = self._kernel("direct_weights", shape, x, shares)
        arguments = (first, gradient.size, x, dy, plan)
        kernel((blocks * x.shape[2], self._shares), (THREADS,), arguments, shape.shared_bytes)
        if self._shares > 1:
            long_sums.add_parts(shares, gradient)

    def _correlate(self, name: str, sources: Array, w: Array, bias: Array, results: Array) -> None:
        shape = self._shapes[name]
        plan, blocks = self._plan(name, sources, w, results)
        kernel = self._kernel("direct", shape, sources, results)
        kernel(
            (blocks * len(results),),
            (THREADS,),
            (results, sources, w, bias, plan),
            shape.shared_bytes,
        )

    def _kernel(self, name: str, shape: Shape, sources: Array, results: Array) -> kernels.Kernel:
        parameters = (shape.columns.width, shape.chunk, shape.run, shape.rows.weigh)
        return kernels.load(f"conv/{name}.cu", name, sources.dtype, results.dtype, *parameters)

    def _plan(
        self, name: str, sources: Array, w: Array, results: Array
    ) -> tuple[kernels.Struct, int]:
        """The kernels' `Direct`, and the blocks for each image or, for "w", each source channel."""
        shape, (rows, columns) = self._shapes[name], self._tables()[name]
        images, groups, channels = results.shape[:3]
        chunks, mode = (
            ceil_div(channels, shape.chunk),
            "constant" if name == "x" else shape.rows.mode,
        )
        fields = [
            *rows.fields,
            *columns.fields,
            *element_strides(sources),
            *element_strides(results),
            *element_strides(w),
        ]
        fields += [*kernels.divisors(groups, chunks), images, sources.shape[2], channels]
        fields += [MODES.index(mode), *kernels.divisor(shape.height), shape.pitch]
        fields.append(shape.height + shape.rows.width - 1)
        return kernels.by_value(fields), rows.blocks * columns.blocks * groups * chunks

    def _upload(self) -> dict[str, tuple[_Table, _Table]]:
        return {
            name: (
                _table(s.rows, s.height, name == "w"),
                _table(s.columns, s.runs * s.run, name == "w"),
            )
            for name, s in self._shapes.items()
        }


def _table(walk: Walk, length: int, by_taps: bool) -> _Table:
    strips, pieces = walk.cut(length)
    groups = []
    if by_taps:
        taps = operator.attrgetter("bank", "tap")
        pieces.sort(key=taps)
        sizes = [len(list(group)) for _, group in itertools.groupby(pieces, taps)]
        groups = list(zip(itertools.accumulate(sizes, initial=0), sizes, strict=False))
    tables = [np.array(rows, np.int64) for rows in (strips, pieces, groups, ())]
    if walk.weigh != "NEITHER":
        lower, share = walk.blend()
        tables[3] = np.stack([lower, share.view(np.int64)], axis=1)
    held, count = list(map(arrays.upload, tables)), len(groups if by_taps else strips)
    sources = walk.axis.outputs if walk.adjoint else walk.axis.size
    return _Table(
        held, [*(a.data.ptr for a in held), *kernels.divisor(count), sources, *walk.steps], count
    )
