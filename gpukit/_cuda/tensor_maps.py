"""Describing tensors to Hopper's tensor memory accelerator, through the driver."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import c_int, c_int64, c_void_p
from typing import Any

import cupy

from gpukit._cuda import kernels, probe
from gpukit._cuda.gemm_boxes import Tensor

#: Unsigned integers by their size, as the accelerator would round TF32 where the cores truncate it.
_DATA_TYPES = {2: 1, 4: 2}
#: No interleaving, a swizzle of 128 bytes, L2 fetches of 128 bytes, and zeros outside the tensor.
_STYLE = (0, 3, 2, 0)
_WORDS = 16


def encode(tensor: Tensor, address: int) -> list[int]:
    """The words of the `CUtensorMap` of `tensor`, for the array at `address`."""
    size, room = tensor.itemsize, (c_int64 * (2 * _WORDS))()
    aligned = (c_int64 * _WORDS).from_buffer(room, -ctypes.addressof(room) % 128)
    memory = (
        _DATA_TYPES[size],
        len(tensor.lengths),
        c_void_p(address + tensor.origin * size),
        _array(tensor.lengths, c_int64),
        _array([stride * size for stride in tensor.strides], c_int64),
    )
    if tensor.grid is None:
        name, box = "cuTensorMapEncodeTiled", [_array((*tensor.box, 1)), _array((1, 1, 1))]
    else:
        name, (first, last, steps) = "cuTensorMapEncodeIm2col", tensor.grid
        box = [_array(first), _array(last), *tensor.box, _array((1, *steps, 1))]
    cupy.cuda.runtime.setDevice(kernels.current_device())  # a new thread has no context yet
    if status := _function(name)(aligned, *memory, *box, *_STYLE):
        raise RuntimeError(f"the driver refused {tensor} with error {status}; use another strategy")
    return list(aligned)


def _array(values: Sequence[int], kind: Any = c_int) -> Any:
    return (kind * len(values))(*values)


@functools.cache
def _function(name: str) -> Callable[..., int]:
    """The driver's own function: the wrapper in `cuda.bindings` does not align the map."""
    driver = probe.load_driver()
    if not hasattr(driver, name):
        raise RuntimeError(f"the driver lacks {name}; use another strategy")
    return getattr(driver, name)
