"""Recognising other libraries' arrays, and converting those on the host without a copy.

No framework is imported here: one whose arrays are passed in has been imported already.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukit._core import dtypes
from gpukit._core.types import Array

_DLPACK_GPU = (2, 13)  # kDLCUDA, kDLCUDAManaged


@contextlib.contextmanager
def needing_extra(name: str) -> Iterator[None]:
    """Around the imports of `gpukit.<name>`: a missing module's error names the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"gpukit.{name} needs gpukit's {name} extra ({error}); in a clone of gpukit, run "
            f'pip install ".[{name}]"',
            name=error.name,
        ) from error


def kind_of(value: Any) -> str:
    """The library whose array a result takes after: "torch", "jax", "cupy" or "numpy"."""
    for kind, name in (("cupy", "ndarray"), ("torch", "Tensor"), ("jax", "Array")):
        if isinstance(value, getattr(sys.modules.get(kind), name, ())):
            return kind
    return "cupy" if is_on_gpu(value, "") else "numpy"


def is_on_gpu(value: Any, kind: str) -> bool:
    """Whether `value`, an array of the given kind, lies in GPU memory."""
    if kind in ("numpy", "cupy"):
        return kind == "cupy"
    if kind == "torch":
        return bool(value.is_cuda)
    if kind == "jax":
        return any(device.platform != "cpu" for device in value.devices())
    if hasattr(value, "__dlpack_device__") and not isinstance(value, np.ndarray):
        return value.__dlpack_device__()[0] in _DLPACK_GPU
    return hasattr(value, "__cuda_array_interface__")


def plain(name: str, value: Any, kind: str) -> Any:
    """`value` as an array whose memory holds its values; an error if it is more than that."""
    if kind == "torch":
        if value.requires_grad:
            raise TypeError(
                f"{name} is a tensor that requires grad, and this function is not recorded by "
                f"autograd; use the forward functions of gpukit.torch, or pass {name}.detach()"
            )
        if value.layout != sys.modules["torch"].strided:
            raise TypeError(f"{name} is a {value.layout} tensor; expected a dense one")
        if value._is_zerotensor():  # Autograd makes these, and they have no memory.
            return value.new_zeros(()).expand(value.shape)
        return value.resolve_conj().resolve_neg()
    if kind == "jax" and isinstance(value, sys.modules["jax"].core.Tracer):
        raise TypeError(
            f"{name} is being traced by JAX, and this function needs its values; use the forward "
            "functions of gpukit.jax, or call it outside jit, grad and vmap"
        )
    return value


def to_numpy(name: str, value: Any, kind: str) -> Array:
    """A host array-like as a NumPy array."""
    if kind == "torch" and value.dtype == sys.modules["torch"].bfloat16:
        return value.view(sys.modules["torch"].int16).numpy().view(dtypes.BFLOAT16)
    if _has_masked_entries(value):
        raise ValueError(f"{name} has masked entries; fill them first, as with {name}.filled(0)")
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise (ValueError if isinstance(error, ValueError) else TypeError)(
            f"{name} cannot be converted to an array: {error}"
        ) from error


def from_numpy(array: Array, kind: str) -> Array:
    """A NumPy array as a host array of the given kind."""
    if kind == "torch":
        torch = sys.modules["torch"]
        if array.dtype == dtypes.BFLOAT16:
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array)
    if kind == "jax":
        jax = sys.modules["jax"]
        return jax.device_put(array, jax.devices("cpu")[0])
    return array


def _has_masked_entries(value: Any) -> bool:
    masked = sys.modules.get("numpy.ma")
    if masked is None:
        return False
    if isinstance(value, list | tuple):
        containers = (list, tuple, masked.MaskedArray)
        nested = any(issubclass(kind, containers) for kind in set(map(type, value)))
        return nested and any(map(_has_masked_entries, value))
    return isinstance(value, masked.MaskedArray) and bool(masked.is_masked(value))
