"""The "implicit_gemm" strategy: windows gathered straight into the tensor cores' tiles.

The core pads with zeros and reads any strides. So copies are made for two reasons only: an edge
mode needs the extended images, and a copy in another order can turn single loads into wide ones.
"""

import dataclasses
import math
from typing import NamedTuple

from gpukit._core import dtypes
from gpukit._core.conv import ConvProblem
from gpukit._core.strategy import DEFAULT_WORKSPACE
from gpukit._core.types import Array, DType, Shape
from gpukit._cuda import arrays, edges, gemm_shapes, long_sums, patch_view
from gpukit._cuda.conv_method import Method
from gpukit._cuda.gemm_shapes import Card
from gpukit._cuda.patch_view import Pass

#: By default the workspace is at most this many times the operands and the result together.
_ROOM = 3
#: Filters are worth copying if at least this many pixels use them.
_MANY_PIXELS = 1024


class _Buffer(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class _Workspace(dict[str, Array]):
    """One call's buffers. Both gradients use the copy of `dy`."""

    has_dy = False


class ImplicitGemm(Method):
    """One problem's passes."""

    def __init__(self, problem: ConvProblem, card: Card) -> None:
        self._problem = p = problem
        self._extends = p.has_terms and p.extends
        inner = _without_margins(p) if self._extends else p
        self._buffers: dict[str, _Buffer] = {}
        self.obstacle = gemm_shapes.obstacle(p.dtype, card) or patch_view.obstacle(inner)
        if p.varying:
            self.obstacle = "it does not blend filters"
        if self.obstacle:
            return
        wide, limit = dtypes.accumulator(p.dtype), p.preferences.workspace_limit
        operands = sum(map(math.prod, (p.image_shape, p.output_shape, p.filter_shape)))
        room = _ROOM * operands * p.dtype.itemsize if limit is None else limit
        if self._extends and {"y", "w"} & set(p.passes):
            self._buffers["x"] = _Buffer(inner.image_shape, p.dtype)
        if self._extends and "x" in p.passes:
            self._buffers["dx"] = _Buffer(inner.image_shape, wide)
        if limit is None and self._bytes_so_far() > max(room, DEFAULT_WORKSPACE):
            self.obstacle = "the extended images are too large for the default workspace"
        self._passes = {name: Pass(inner, name, card) for name in p.passes if name != "w"}
        if "w" in p.passes:
            part = math.prod(p.filter_shape) * wide.itemsize
            self._passes["w"] = Pass(inner, "w", card, (room - self._bytes_so_far()) // part)
            if (parts := self._passes["w"].tiling.parts) > 1:
                self._buffers["parts"] = _Buffer((parts, math.prod(p.filter_shape)), wide)
        for name, shape in _helpful_copies(p).items():
            if self._bytes_so_far() + math.prod(shape) * p.dtype.itemsize <= room:
                self._buffers.setdefault(name, _Buffer(shape, p.dtype))
        self.workspace_bytes = self._bytes_so_far()

    def readable(self, images: Array) -> Array:
        """The core's offsets are 32-bit."""
        return arrays.within_reach(images)

    def forward(self, x: Array, w: Array, bias: Array, y: Array) -> None:
        """Convolve, from and to the views of `ConvProblem`."""
        workspace = self._claim()
        bias = None if bias is None else arrays.contiguous(bias)
        self._passes["y"](self._images(x, workspace), y, self._filters(w, workspace), bias)

    def prepare(self, w: Array) -> tuple[Array, _Workspace]:
        """Claim the memory for the gradients: the filters as they take them, and the workspace."""
        workspace = self._claim()
        return None if w is None else self._filters(w.swapaxes(3, 6), workspace), workspace

    def input_gradient(self, dy: Array, w: Array, gradient: Array, workspace: _Workspace) -> None:
        """The adjoint in the images."""
        dx = self._problem.image_view(gradient)
        self._passes["x"](self._outputs(dy, workspace), workspace.get("dx", dx), w)
        if self._extends:
            edges.fold(self._problem, workspace["dx"], dx)

    def weight_gradient(self, dy: Array, x: Array, gradient: Array, workspace: _Workspace) -> None:
        """The adjoint in the filters."""
        parts = workspace.get("parts")
        first = self._problem.filter_view(gradient if parts is None else parts[0])
        self._passes["w"](self._images(x, workspace), self._outputs(dy, workspace), first)
        if parts is not None:
            long_sums.add_parts(parts, gradient)

    def _bytes_so_far(self) -> int:
        return sum(buffer.nbytes for buffer in self._buffers.values())

    def _claim(self) -> _Workspace:
        for each in self._passes.values():
            each.prepare()
        return _Workspace(
            (name, (edges.channels_last if name in ("x", "dy") else arrays.empty)(*buffer))
            for name, buffer in self._buffers.items()
        )

    def _images(self, x: Array, workspace: _Workspace) -> Array:
        p = self._problem
        if self._extends:
            return edges.repack(x, workspace["x"], (p.rows.before, p.columns.before), p.mode)
        return edges.repack(x, workspace["x"]) if "x" in workspace else x

    def _outputs(self, dy: Array, workspace: _Workspace) -> Array:
        if "dy" not in workspace:
            return dy
        if not workspace.has_dy:
            edges.repack(dy, workspace["dy"])
            workspace.has_dy = True
        return workspace["dy"]

    def _filters(self, w: Array, workspace: _Workspace) -> Array:
        if "w" in workspace:
            return arrays.copy(w, workspace["w"].reshape(w.shape))
        return arrays.within_reach(w)


def _without_margins(p: ConvProblem) -> ConvProblem:
    """The same convolution, of images that have been extended."""
    rows, columns = (dataclasses.replace(a, size=a.extended, before=0) for a in (p.rows, p.columns))
    return dataclasses.replace(p, rows=rows, columns=columns, mode="constant")


def _helpful_copies(p: ConvProblem) -> dict[str, Shape]:
    """The operands that are quicker to read from a copy, with their shapes.

    Images are copied to channels last, and filters so that the channels that come out are last.
    """
    width, taps = 16 // p.dtype.itemsize, p.rows.taps * p.columns.taps
    wide_x, wide_dy = p.channels % width == 0, p.kernels % width == 0
    # Wider types multiply slowly enough to hide single loads, unless tiles cut the rows short.
    tiled = math.prod(p.banks[1:]) > 1
    turns = not p.channels_last and (tiled or (p.dtype in dtypes.HALVES and taps > 1))
    copies = {}
    if turns and wide_x and {"y", "w"} & set(p.passes):
        copies["x"] = p.image_shape
    wide_planes = not tiled and math.prod(p.output_shape[3:]) % width == 0
    if turns and wide_dy and ("x" in p.passes or ("w" in p.passes and not wide_planes)):
        copies["dy"] = p.output_shape
    if not p.tiled and taps > 1 and math.prod(p.positions) >= _MANY_PIXELS:
        in_order = not (p.channels_last or p.flip or p.extends or "x" in copies)
        wide_as_given = wide_x if p.channels_last else in_order and p.window % width == 0
        if ("y" in p.passes and wide_dy and not wide_as_given) or (
            "x" in p.passes and wide_x and not p.channels_last
        ):
            copies["w"] = p.filter_shape
    return copies
