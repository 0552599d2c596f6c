"""Launching the tensor-core GEMM core, for any view."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpukit._core.types import Array, DType, Shape
from gpukit._cuda import gemm_shapes, kernels, replay, tensor_maps
from gpukit._cuda.compiler import CompileError
from gpukit._cuda.gemm_boxes import Boxes
from gpukit._cuda.gemm_operands import Placed
from gpukit._cuda.gemm_shapes import THREADS, Card, Format, Products, Tiling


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
    """A view's struct in `cuda_src/gemm`, and its products."""

    name: str
    fields: Sequence[int]
    products: Products


class Launch:
    """One instance of the core, with its view. Parts of the sums are `part_stride` apart."""

    def __init__(
        self, view: View, tiling: Tiling, form: Format, out: DType, part_stride: int
    ) -> None:
        self.parts, self._order, gpu = tiling.parts, -1 if tiling.swapped else 1, card()
        products, self._arguments = view.products, []
        if gemm_shapes.has_boxes(tiling, products, form):
            sides = zip(products.boxes, tiling.sides, strict=True)
            self._arguments = [_argument_maker(of(side)) for of, side in sides][:: self._order]
        instance = gemm_shapes.kernel(tiling, products, form, out, gpu)
        names = (f"gemm/{view.name.lower()}.cu", "gemm", view.name, *instance.arguments)
        self._kernel = kernels.load(*names)
        trades = gpu.capability == 90 and instance.blocks == 1
        if trades and kernels.registers(*names) * THREADS != 2**16:
            # Its warps trade registers, and would wait forever for those that the block lacks.
            raise CompileError(
                "this NVRTC gives the GEMM core too few registers; use another strategy"
            )
        tiles = products.tiles(tiling.sides)
        self._grid = (min(tiles * tiling.parts, instance.blocks * gpu.processors),)
        self._shared_bytes = instance.shared_bytes
        schedule = [*kernels.divisors(tiles, tiling.parts), part_stride]
        self._structs = kernels.by_value(view.fields), kernels.by_value(schedule)

    def __call__(
        self, c: Array, sides: tuple[Array, Array], bias: Array = None, scale: float = 1.0
    ) -> None:
        """Multiply the operands of the two sides."""
        replay.call(functools.partial(self._launch, scale), c, *sides[:: self._order], bias)

    def _launch(self, scale: float, addresses: tuple[Any, ...]) -> None:
        c, a, b, bias = addresses
        if self._arguments:
            a, b = self._arguments[0](a), self._arguments[1](b)
        arguments = (c, a, b, bias, scale, *self._structs)
        self._kernel(self._grid, (THREADS,), arguments, self._shared_bytes)


def _argument_maker(boxes: Boxes) -> Callable[[int], kernels.Struct]:
    """From an operand's address, its `Matrices` or `Windows`. A memory pool repeats addresses."""
    tensor = boxes.tensor
    if boxes.matrix:
        fields = [*kernels.divisors(*boxes.matrix[:2]), tensor.origin]
    else:
        assert tensor.grid
        fields = [*tensor.grid[0], *tensor.grid[2]]
    fields += [0] * (16 - len(fields))

    @functools.lru_cache(maxsize=16)
    def argument(address: int) -> kernels.Struct:
        return kernels.by_value([*tensor_maps.encode(tensor, address), *fields])

    return argument
