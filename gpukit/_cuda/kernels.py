"""Loading kernels, and packing their launch arguments.

CuPy passes a Python int as an int64, a float as a double, None as a null pointer and an array as
the address of its first element.
"""

import functools
import math
import struct
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import cupy
import numpy as np

from gpukit._core.types import DType, Shape
from gpukit._cuda import compiler, replay

#: Called as `(grid, block, args)` or `(grid, block, args, shared_bytes)`, on the current stream.
Kernel: TypeAlias = Callable[..., None]
#: An argument that is passed by value.
Struct: TypeAlias = Any
#: CuPy would put a bare NumPy array in this wrapper at every launch, which takes microseconds.
_struct = getattr(cupy.cuda.function, "CNumpyArray", np.asarray)

#: The number of axes in a `Layout`, in cuda_src/common/index.cuh.
_LAYOUT_AXES = 40
_MOST_SHARED = "MaxSharedMemoryPerBlockOptin"

Handle = TypeVar("Handle")
_local = threading.local()

current_device: Callable[[], int] = cupy.cuda.runtime.getDevice


def capability() -> int:
    """The compute capability of the current GPU, such as 90."""
    return int(cupy.cuda.Device().compute_capability)


def of_thread(make: Callable[[], Handle]) -> Handle:
    """This thread's own library handle on the current GPU, made on first use."""
    handles, key = vars(_local).setdefault("handles", {}), (make, current_device())
    if key not in handles:
        handles[key] = make()
    return handles[key]


def load(source: str, name: str, *parameters: Any) -> Kernel:
    """The kernel `name<parameters...>` of a file in `cuda_src`, on the current GPU."""
    return _load(current_device(), source, name, parameters)


@functools.cache
def _load(device: int, source: str, name: str, parameters: tuple[Any, ...]) -> Kernel:
    return functools.partial(replay.launch, _function(device, source, name, parameters).kernel)


def registers(source: str, name: str, *parameters: Any) -> int:
    """The registers with which each thread of that kernel starts."""
    return _function(current_device(), source, name, parameters).num_regs


@functools.cache
def _function(device: int, source: str, name: str, parameters: tuple[Any, ...]) -> Any:
    instance = compiler.template(name, *parameters)
    path, symbol = compiler.cached_kernel(source, instance, compiler.architecture(capability()))
    kernel = cupy.RawModule(path=str(path)).get_function(symbol)
    kernel.max_dynamic_shared_size_bytes = (
        _attributes(device)[_MOST_SHARED] - kernel.shared_size_bytes
    )
    return kernel


def most_shared() -> int:
    """The bytes of shared memory that one block can have on the current GPU."""
    return _attributes(current_device())[_MOST_SHARED]


def processors() -> int:
    """The multiprocessors of the current GPU."""
    return _attributes(current_device())["MultiProcessorCount"]


@functools.cache
def _attributes(device: int) -> dict[str, int]:
    return cupy.cuda.Device(device).attributes


def by_value(fields: Iterable[int | float]) -> Struct:
    """A struct of 8-byte integers, pointers and doubles, as one kernel argument."""
    values = tuple(fields)
    data = struct.pack("".join("d" if type(v) is float else "q" for v in values), *values)
    return _struct(np.frombuffer(data, _opaque(len(data))))


@functools.cache
def _opaque(size: int) -> DType:
    return np.dtype(f"V{size}")


def divisor(value: int) -> Shape:
    """The fields of a `Divisor`."""
    value = max(value, 1)
    shift = (value - 1).bit_length()
    magic = 2**64 * (2**shift - value) // value + 1
    return value, magic - 2**64 if magic >= 2**63 else magic, shift


def divisors(*values: int) -> list[int]:
    """The fields of several in a row."""
    return [field for value in values for field in divisor(value)]


def axis_fields(axes: Sequence[Shape]) -> list[int]:
    """The fields of an array of `Axis`, from `(length, strides...)` for each."""
    return [field for length, *strides in axes for field in (*divisor(length), *strides)]


def layout(axes: Sequence[Shape], arrays: int) -> Struct:
    """A `Layout<arrays>`, from `(length, strides...)` for each axis."""
    return by_value(layout_fields(axes, arrays, _LAYOUT_AXES))


def layout_fields(axes: Sequence[Shape], arrays: int, room: int) -> list[int]:
    """A size, a rank and an array of `room` elements of `Axis<arrays>`."""
    unused = [0] * (3 + arrays) * (room - len(axes))
    return [math.prod(axis[0] for axis in axes), len(axes), *axis_fields(axes), *unused]
