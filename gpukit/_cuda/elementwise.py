"""Running a formula over arrays: vectorised if they are contiguous, by CuPy's loop if not."""

import functools
import math
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from gpukit._core import dtypes
from gpukit._core.boxes import ceil_div
from gpukit._core.elementwise import ElementwiseProblem, broadcast_axes
from gpukit._core.types import Array, DType, Shape
from gpukit._cuda import arrays, compiler, kernels, reduce

#: `MAP_THREADS` and `MAP_PACKS` in cuda_src/common/map.cuh.
_THREADS, _PACKS = 128, 2


class Map:
    """`out = formula(*operands)`, for Python floats and arrays that broadcast to `shape`."""

    def __init__(self, source: str, formula: str, shape: Shape, dtype: DType) -> None:
        self._source, self._formula, self._shape, self._dtype = source, formula, shape, dtype
        self._size = math.prod(shape)
        #: By the strides of the operands and the result: a kernel and its grid.
        self._launches: dict[tuple[Any, ...], tuple[kernels.Kernel, Shape]] = {}

    def __call__(self, *given: Array) -> None:
        """Run on `(*operands, out)`, where `out` is C-contiguous."""
        key: tuple[Any, ...] = ()
        for array in given:
            key += (None if type(array) is float else array.strides,)
        launch = self._launches.get(key)
        if launch is None:
            *operands, out = given
            launch = self._plan(operands, out)
            if launch is None:
                return self._run_strided(operands, out)
            if len(self._launches) < 16 and out.ndim:  # strides show an item size, unless 0-d
                self._launches[key] = launch
        return launch[0](launch[1], (_THREADS,), (self._size, given[-1], *given[:-1]))

    def _plan(self, operands: list[Array], out: Array) -> tuple[kernels.Kernel, Shape] | None:
        forms = []
        for operand in operands:
            if type(operand) is float:
                forms.append(compiler.template("HostScalar", self._dtype))
            elif operand.shape == self._shape and operand.flags.c_contiguous and operand.ndim:
                forms.append(compiler.template("Dense", operand.dtype))
            elif operand.size == 1:
                forms.append(compiler.template("DeviceScalar", operand.dtype))
            else:
                return None
        kernel = kernels.load(self._source, "map", self._formula, out.dtype, *forms)
        return kernel, (ceil_div(out.nbytes, _THREADS * _PACKS * 16),)

    def _run_strided(self, operands: list[Array], out: Array) -> None:
        scalar = dtypes.accumulator(self._dtype).type
        with np.errstate(over="ignore"):
            inputs = [scalar(a) if type(a) is float else _as_bits(a) for a in operands]
        arguments = (*inputs, _as_bits(out))
        types = tuple(argument.dtype.name for argument in arguments)
        _strided_kernel(self._source, self._formula, self._dtype, types)(*arguments)


def _as_bits(array: Array) -> Array:
    return array.view(np.uint16) if array.itemsize == 2 else array


@functools.cache
def _strided_kernel(source: str, formula: str, dtype: DType, types: tuple[str, ...]) -> Any:
    names = [f"in{i}" for i in range(len(types) - 1)]
    element = f"map_element<{formula}, {compiler.spelling(dtype)}>(out, {', '.join(names)})"
    return cupy.ElementwiseKernel(
        ", ".join(map("{} {}".format, types, names)),
        f"{types[-1]} out",
        f"using namespace gk; {element}",
        f"gpukit_{formula.partition('<')[0]}",
        preamble=compiler.source_text(source),
    )


def runner(source: str, formula: str, problem: ElementwiseProblem) -> Callable[..., None]:
    """A runner `(*operands, out)`. A bound method is quicker to call than its object."""
    return Map(source, formula, problem.shape, problem.dtype).__call__


def gradient_runner(
    source: str, formulas: list[str], problem: ElementwiseProblem
) -> Callable[..., None]:
    """A runner `(dout, *operands, *gradients)`: a formula for each, summed over broadcast axes."""
    shape, dtype = problem.shape, problem.dtype
    maps = [Map(source, formula, shape, dtype) for formula in formulas]

    def run(*given: Array) -> None:
        operands, gradients = given[: -len(maps)], given[-len(maps) :]
        summed = [broadcast_axes(gradient.shape, shape) for gradient in gradients]
        if any(summed):
            terms = arrays.empty(shape, dtypes.accumulator(dtype))
            scratches = [reduce.new_scratch(terms, axes) for axes in summed]
        for i, (slope, axes, gradient) in enumerate(zip(maps, summed, gradients, strict=True)):
            if 0 not in shape:
                slope(*operands, terms if axes else gradient.reshape(shape))
            if axes:
                reduce.sum_axes(terms, axes, gradient, scratches[i])

    return run
