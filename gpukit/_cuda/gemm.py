"""Launching the tensor-core GEMM core, for any view."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from gpukit._core.types import Array, DType
from gpukit._cuda import gemm_shapes, kernels
from gpukit._cuda.compiler import CompileError
from gpukit._cuda.gemm_shapes import THREADS, Access, Card, Format, Tiling


def card() -> Card:
    """The current GPU."""
    return Card(kernels.capability(), kernels.processors(), kernels.most_shared())


class Placed(NamedTuple):
    """All that a launch depends on in an array. Strides and the alignment are in elements."""

    dtype: DType
    strides: tuple[int, ...]
    alignment: int


def placed(array: Array) -> Placed:
    """Where `array` lies."""
    return _placed(array.dtype, array.strides, array.data.ptr % 16)


@functools.lru_cache(maxsize=256)
def _placed(dtype: DType, strides: tuple[int, ...], address: int) -> Placed:
    size = dtype.itemsize
    return Placed(dtype, tuple(stride // size for stride in strides), math.gcd(address, 16) // size)


class View(NamedTuple):
    """A view's struct in `cuda_src/gemm`, and what it makes of the operands' two sides."""

    name: str
    fields: Sequence[int]
    tiles: int
    reads: tuple[Access, Access]
    #: The length of the contiguous runs of results along each side.
    runs: tuple[int, int]


class Launch:
    """One instance of the core, with its view."""

    def __init__(
        self, view: View, tiling: Tiling, form: Format, out: DType, part_stride: int
    ) -> None:
        self._order, gpu = -1 if tiling.swapped else 1, card()
        run = math.gcd(view.runs[:: self._order][1], part_stride * (tiling.parts > 1))
        instance = gemm_shapes.kernel(tiling, form, out, view.reads[:: self._order], run, gpu)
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
        arguments = (c, *sides[:: self._order], bias, scale, *self._structs)
        self._kernel(self._grid, (THREADS,), arguments, self._shared_bytes)
