"""Launching the tensor-core GEMM core, for any view."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpukit._core.types import Array, DType, Shape
from gpukit._cuda import gemm_boxes, gemm_shapes, kernels, tensor_maps
from gpukit._cuda.compiler import CompileError
from gpukit._cuda.gemm_boxes import Boxes
from gpukit._cuda.gemm_shapes import THREADS, Access, Card, Format, Placed, Tiling


def card() -> Card:
    """The current GPU."""
    return Card(kernels.capability(), kernels.processors(), kernels.most_shared())


def placed(array: Array) -> Placed:
    """Where `array` lies."""
    return _placed(array.dtype, array.shape, array.strides, array.data.ptr % 16)


@functools.lru_cache(maxsize=256)
def _placed(dtype: DType, shape: Shape, strides: Shape, address: int) -> Placed:
    size = dtype.itemsize
    steps = tuple(stride // size for stride in strides)
    return Placed(dtype, shape, steps, math.gcd(address, 16) // size)


class View(NamedTuple):
    """A view's struct in `cuda_src/gemm`, and what it makes of the operands' two sides."""

    name: str
    fields: Sequence[int]
    tiles: int
    reads: tuple[Access, Access]
    #: If both sides have boxes, the accelerator may copy those instead.
    boxes: tuple[Boxes | None, Boxes | None]
    #: The length of the contiguous runs of results along each side.
    runs: tuple[int, int]


class Launch:
    """One instance of the core, with its view."""

    def __init__(
        self, view: View, tiling: Tiling, form: Format, out: DType, part_stride: int
    ) -> None:
        self._order, gpu = -1 if tiling.swapped else 1, card()
        run = math.gcd(view.runs[:: self._order][1], part_stride * (tiling.parts > 1))
        boxes = [each for each in view.boxes[:: self._order] if each]
        if len(boxes) == 2 and gemm_boxes.usable(tiling, form):
            feed = gemm_boxes.feed(boxes)
            self._arguments = [_argument_maker(each) for each in boxes]
        else:
            feed, self._arguments = gemm_shapes.gather(view.reads[:: self._order], form), []
        instance = gemm_shapes.kernel(tiling, form, out, feed, run, gpu)
        source = f"gemm/{view.name.lower()}.cu"
        names = (source, "gemm", view.name, *instance.arguments)
        self._kernel = kernels.load(*names)
        if gpu.capability == 90 and kernels.registers(*names) * THREADS != 2**16:
            # Its warps trade registers, and would wait forever for those that the block lacks.
            raise CompileError(
                "this NVRTC gives the GEMM core too few registers; use another strategy"
            )
        self._grid = (min(view.tiles * tiling.parts, gpu.processors),)
        self._shared_bytes = instance.shared_bytes
        schedule = [*kernels.divisor(view.tiles), *kernels.divisor(tiling.parts), part_stride]
        self._structs = kernels.by_value(view.fields), kernels.by_value(schedule)

    def __call__(
        self, c: Array, sides: tuple[Array, Array], bias: Array = None, scale: float = 1.0
    ) -> None:
        """Multiply the operands of the two sides."""
        a, b = sides[:: self._order]
        if self._arguments:
            a, b = self._arguments[0](a.data.ptr), self._arguments[1](b.data.ptr)
        arguments = (c, a, b, bias, scale, *self._structs)
        self._kernel(self._grid, (THREADS,), arguments, self._shared_bytes)


def _argument_maker(boxes: Boxes) -> Callable[[int], np.ndarray]:
    """From an operand's address, its `Matrices` or `Windows`. A memory pool repeats addresses."""
    tensor = boxes.tensor
    if boxes.matrix:
        fields = [
            *kernels.divisor(boxes.matrix[0]),
            *kernels.divisor(boxes.matrix[1]),
            tensor.origin,
        ]
    else:
        assert tensor.grid
        fields = [*tensor.grid[0], *tensor.grid[2]]
    fields += [0] * (16 - len(fields))

    @functools.lru_cache(maxsize=16)
    def argument(address: int) -> np.ndarray:
        return kernels.by_value([*tensor_maps.encode(tensor, address), *fields])

    return argument
