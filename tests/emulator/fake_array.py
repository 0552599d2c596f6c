"""A device array in host memory. Like CuPy's, it refuses to mix with NumPy arrays."""

import ctypes
import functools
import math
from types import SimpleNamespace

import numpy as np

#: `limit` caps one allocation, `peak` is the largest so far, and `device` is current.
state = SimpleNamespace(limit=2**32, peak=0, device=0, capability="90")

#: NumPy holds on to freed blocks below this size, where the sanitizer would allow their use.
_KEPT_BY_NUMPY = 1024
_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p


class _Block:
    def __init__(self, size):
        self.address = _libc.malloc(size)
        self._free = functools.partial(_libc.free, ctypes.c_void_p(self.address))

    def __del__(self):
        self._free()


def _allocate(size):
    if size >= _KEPT_BY_NUMPY:
        return np.empty(size, np.uint8)
    block = _Block(size)
    return view(block.address, (size,), (1,), np.dtype(np.uint8), block)


class Pointer:
    def __init__(self, owner, ptr, device_id):
        self.owner, self.ptr, self.device_id = owner, ptr, device_id

    def __add__(self, offset):
        return Pointer(self.owner, self.ptr + offset, self.device_id)

    def memset_async(self, value, size):
        view(self.ptr, (size,), (1,), np.dtype(np.uint8), self.owner)[...] = value


def view(address, shape, strides, dtype, owner=None):
    """A NumPy array over existing memory."""
    interface = {"version": 3, "data": (address, False), "shape": tuple(shape)}
    interface |= {"strides": strides, "typestr": f"|V{dtype.itemsize}"}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        dtype, self._device = np.dtype(dtype), state.device
        if memptr is not None:
            self._host = view(memptr.ptr, shape, strides, dtype, memptr.owner)
            return
        size = math.prod(shape) * dtype.itemsize
        if size > state.limit:
            raise MemoryError(f"Out of memory allocating {size:,} bytes")
        state.peak = max(state.peak, size)
        memory = _allocate(size)
        memory.fill(0xFF)  # a NaN in every floating type, which shows up anything left unwritten
        self._host = memory.view(dtype).reshape(shape)

    @property
    def data(self):
        return Pointer(self._host, self._host.ctypes.data, self._device)

    @property
    def _c_contiguous(self):
        return self._host.flags.c_contiguous

    def get(self):
        return self._host.copy()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return lift(getattr(ufunc, method))(*inputs, **kwargs)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._host, name)
        if callable(value):
            return lift(value, self._device)
        return wrap(value, self._device)

    def __getitem__(self, index):
        index = unwrap(index if isinstance(index, tuple) else (index,), strict=False)
        ellipsis = () if any(part is ... for part in index) else (...,)
        return wrap(self._host[(*index, *ellipsis)], self._device)

    def __setitem__(self, index, value):
        self._host[unwrap(index, strict=False)] = unwrap(value)

    def __len__(self):
        return len(self._host)

    def __bool__(self):
        return bool(self._host)

    def __int__(self):
        return int(self._host)

    def __float__(self):
        return float(self._host)

    def __repr__(self):
        return f"emulated {self._host!r}"


def wrap(value, device=None):
    if isinstance(value, tuple) and value and isinstance(value[0], np.ndarray):
        return tuple(wrap(part, device) for part in value)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = ndarray.__new__(ndarray)
    array._host, array._device = np.asarray(value), state.device if device is None else device
    return array


def unwrap(value, strict=True):
    if isinstance(value, list | tuple):
        return type(value)(unwrap(part, strict) for part in value)
    if strict and isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    return value._host if isinstance(value, ndarray) else value


def lift(function, device=None):
    """A NumPy function for device arrays."""

    def lifted(*args, **kwargs):
        kwargs = {name: unwrap(value) for name, value in kwargs.items()}
        with np.errstate(all="ignore"):
            return wrap(function(*unwrap(args), **kwargs), device)

    return lifted
