"""Making, converting and exchanging CuPy arrays, all on the current stream."""

import contextlib
import functools
import math
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import cupy
import numpy as np

from gpukit._core import dtypes, memory
from gpukit._core.boxes import ceil_div
from gpukit._core.types import Array, DType, Shape
from gpukit._cuda import kernels, replay

_COPY_THREADS, _COPY_ITEMS = 256, 4

Held = TypeVar("Held")

xp = cupy
ndarray = cupy.ndarray
current_device = kernels.current_device


def empty(shape: Shape, dtype: Any) -> Array:
    """A new C-contiguous array."""
    return replay.scratch(ndarray(shape, dtype))


def empty_in_order(shape: Shape, order: Sequence[int], dtype: DType) -> Array:
    """A new array whose axes lie in memory in `order`, from the slowest."""
    packed = empty(tuple(shape[axis] for axis in order), dtype)
    return packed.transpose(tuple(map(order.index, range(len(order)))))


def empty_like(array: Array, dtype: DType, shape: Shape | None = None) -> Array:
    """A new array whose axes lie in the order of those of `array`."""
    return empty_in_order(array.shape if shape is None else shape, memory.axis_order(array), dtype)


def strided(array: Array, shape: Shape, steps: Shape) -> Array:
    """A view from the first element of `array` on, with strides in elements."""
    return ndarray(shape, array.dtype, array.data, tuple(step * array.itemsize for step in steps))


def using(device: int) -> contextlib.AbstractContextManager[Any]:
    """Make `device` current."""
    return cupy.cuda.Device(device)


def synchronize() -> None:
    """Wait for the current stream."""
    cupy.cuda.get_current_stream().synchronize()


def per_stream(make: Callable[[], Held]) -> Callable[[], Held]:
    """Memoise device tables for each stream, as they are filled and freed in stream order."""
    of_stream = functools.lru_cache(maxsize=8)(lambda stream: make())
    lock = threading.Lock()

    def held() -> Held:
        with lock:  # the loser of a race would get tables that nothing keeps alive
            tables = of_stream(cupy.cuda.get_current_stream().ptr)
        replay.keep(tables)
        return tables

    return held


def free_memory() -> int:
    """The bytes that new arrays could take on the current GPU."""
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.Device().mem_info[0] + pool.free_bytes()
    return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free


def view_of(value: Any) -> Array:
    """Any library's GPU array as a CuPy array. The current stream waits for its producer."""
    if isinstance(value, cupy.ndarray):
        return value
    if not hasattr(value, "__dlpack__"):
        return cupy.asarray(value)
    with using(value.__dlpack_device__()[1]):
        return cupy.from_dlpack(value)


def export(array: Array, kind: str) -> Array:
    """A CuPy array as an array of the given kind, whose library waits for the current stream."""
    if kind == "torch":
        return sys.modules["torch"].from_dlpack(array)
    return sys.modules["jax"].numpy.from_dlpack(array) if kind == "jax" else array


def hand_back(kind: str) -> None:
    """Make a library wait for the current stream before it reuses or reads memory that it lent."""
    if kind == "torch":
        torch, stream = sys.modules["torch"], cupy.cuda.get_current_stream().ptr
        device = current_device()
        theirs = torch.cuda.current_stream(device)
        if theirs.cuda_stream != stream:
            ours = torch.cuda.ExternalStream(stream, device) if stream else None
            theirs.wait_stream(ours or torch.cuda.default_stream(device))
    elif kind == "jax":
        export(empty((1,), dtypes.FLOAT32), kind)


def upload(array: Array) -> Array:
    """A C-contiguous copy of a host array."""
    return cupy.asarray(np.asarray(array, dtypes.native(array.dtype), order="C"))


def download(array: Array) -> np.ndarray:
    """A host copy."""
    with using(array.data.device_id):
        return contiguous(array).get()


def convert(value: Any, dtype: DType, conjugate: bool = False) -> Array:
    """An array or number as an aligned CuPy array of `dtype`. Broadcast axes stay broadcast."""
    if isinstance(value, ndarray):
        if value.dtype == dtype and not conjugate and is_aligned(value):
            return value
        source = memory.without_repeats(value)
    else:
        with np.errstate(over="ignore"):
            value = np.asarray(value) if isinstance(value, np.ndarray) else np.asarray(value, dtype)
        source = upload(memory.without_repeats(value))
    if source.dtype != dtype or conjugate or not is_aligned(source):
        source = copy(source, empty(source.shape, dtype), conjugate)
    return source if source.shape == value.shape else cupy.broadcast_to(source, value.shape)


def is_aligned(array: Array) -> bool:
    """Whether every element's address is a multiple of its size, as kernels need."""
    size = array.itemsize
    return math.gcd(size, array.data.ptr, *array.strides) == size


def contiguous(array: Array, dtype: DType | None = None) -> Array:
    """`array`, copied if that is needed to make it C-contiguous and of `dtype`."""
    dtype = array.dtype if dtype is None else dtype
    if array.flags.c_contiguous and array.dtype == dtype:
        return array
    return copy(array, empty(array.shape, dtype))


def within_reach(array: Array) -> Array:
    """`array` or, if it is a view that 32-bit offsets cannot span, a copy."""
    fits = _span(array.shape, array.strides) < memory.LONGEST_SPAN * array.itemsize
    return array if fits else contiguous(array)


@functools.lru_cache(maxsize=256)
def _span(shape: Shape, strides: Shape) -> int:
    return sum((length - 1) * abs(stride) for length, stride in zip(shape, strides, strict=True))


def clear(array: Array) -> Array:
    """Fill a contiguous array with zeros."""
    if array.size:
        replay.spoil()
        array.data.memset_async(0, array.nbytes)
    return array


def copy(source: Array, target: Array, conjugate: bool = False, scale: Array = None) -> Array:
    """Copy between arrays of one shape that do not overlap; return `target`.

    Values are converted, and a real target gets the real part. `scale` is a 0-d array of the
    source's dtype, which must then be an accumulator's.
    """
    if not target.size:
        return target
    if source.dtype == target.dtype and not conjugate and scale is None:
        alignment = math.gcd(16, source.data.ptr, target.data.ptr)
        word, blocks, layout = _plan_move(
            target.shape, target.strides, source.strides, target.itemsize, alignment
        )
        kernel = kernels.load("common/copy.cu", "copy", word, word)
    elif not is_aligned(target):
        return copy(copy(source, empty(target.shape, target.dtype), conjugate, scale), target)
    else:
        source = convert(source, source.dtype)
        blocks, layout = _plan_conversion(target.shape, target.strides, source.strides)
        kernel = kernels.load("common/copy.cu", "copy", target.dtype, source.dtype)
    kernel((blocks,), (_COPY_THREADS,), (target, source, conjugate, scale, layout))
    return target


@functools.lru_cache(maxsize=1024)
def _plan_conversion(shape: Shape, target: Shape, source: Shape) -> tuple[int, kernels.Struct]:
    axes = memory.merge_axes(shape, target, source)
    return ceil_div(math.prod(shape), _COPY_THREADS * _COPY_ITEMS), kernels.layout(axes, 2)


@functools.lru_cache(maxsize=1024)
def _plan_move(
    shape: Shape, target: Shape, source: Shape, itemsize: int, alignment: int
) -> tuple[str, int, kernels.Struct]:
    """See the elements as runs of bytes, and those as the widest words that fit."""
    outer = memory.merge_axes(shape, target, source)
    run = itemsize
    if outer and outer[0][1:] == (itemsize, itemsize):
        run *= outer.pop(0)[0]
    word = math.gcd(alignment, run, *(stride for axis in outer for stride in axis[1:]))
    return f"u{8 * word}", *_plan_conversion(*zip((run // word, word, word), *outer, strict=True))


def addresses_if_like(
    many: Sequence[Any], likes: Sequence[tuple[Shape, DType]], device: int
) -> np.ndarray | None:
    """The addresses of C-contiguous arrays on `device` with these shapes and dtypes; else None."""
    # One pass with no calls, as a model can have thousands. `flags` would make an object for each.
    found = [
        pointer.ptr
        for array, (shape, dtype) in zip(many, likes, strict=True)
        if type(array) is ndarray
        and array._c_contiguous
        and array.dtype is dtype
        and array.shape == shape
        and (pointer := array.data).device_id == device
    ]
    return np.array(found, np.int64) if len(found) == len(likes) else None


def linear_operator_class() -> Any:
    """The `LinearOperator` that solvers of CuPy arrays take."""
    from cupyx.scipy.sparse.linalg import LinearOperator

    return LinearOperator
