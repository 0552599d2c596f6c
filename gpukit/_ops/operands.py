"""Arrays in: whatever the caller passed, as a NumPy or CuPy array, with no copy."""

import functools
import importlib
import sys
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from gpukit._core import dtypes, frameworks, memory
from gpukit._core.job import Operand
from gpukit._core.types import HOST, Array, DType, Shape

#: The fields of an `Operand` after its name. A bare tuple, as one is built for every argument.
Signature: TypeAlias = tuple[Shape, DType, int, str]

_NUMBERS: dict[type, Signature] = {
    number: ((), np.dtype(number), HOST, "python") for number in (bool, int, float, complex)
}
#: CuPy's array type, once one has been seen.
_device_array: type | None = None


@functools.cache
def backend(module: str, on_gpu: bool) -> Any:
    """One module of the CUDA backend, or its NumPy twin."""
    return importlib.import_module(f"gpukit.{'_cuda' if on_gpu else '_numpy'}.{module}")


def arrays_on(device: int) -> Any:
    """The module that makes and converts the arrays of a device."""
    return backend("arrays", device != HOST)


def adopt(name: str, value: Any) -> tuple[Array, Signature | None]:
    """Argument `name` as an array, a Python number or None, and all but its values."""
    global _device_array
    cls = type(value)
    if cls is _device_array:
        return value, (value.shape, value.dtype, value.data.device_id, "cupy")
    if cls in _NUMBERS:
        return value, _NUMBERS[cls]
    if cls is np.ndarray:
        return value, (value.shape, value.dtype, HOST, "numpy")
    if value is None:
        return None, None
    kind = frameworks.kind_of(value)
    value = frameworks.plain(name, value, kind)
    if not frameworks.is_on_gpu(value, kind):
        array = frameworks.to_numpy(name, value, kind)
        return array, (array.shape, array.dtype, HOST, kind)
    require_gpu(f"{name} is on a GPU")
    _device_array = sys.modules["cupy"].ndarray
    array = backend("arrays", True).view_of(value)
    return array, (array.shape, array.dtype, array.data.device_id, kind)


def operand(name: str, signature: Signature | None) -> Operand:
    """The checked form of a signature."""
    if signature is None:
        raise TypeError(f"{name} must be an array, got None")
    shape, dtype, device, kind = signature
    if device != HOST and not dtype.isnative:
        raise TypeError(f"{name} has dtype {dtype} on a GPU, where only native byte order works")
    return Operand(name, shape, dtypes.checked(name, dtype), device, kind)


def adopt_array(name: str, value: Any) -> tuple[Array, Operand]:
    """Argument `name` as an array, checked."""
    array, signature = adopt(name, value)
    described = operand(name, signature)
    return np.asarray(array, described.dtype) if described.kind == "python" else array, described


def adopt_writable(name: str, value: Any) -> tuple[Array, Operand]:
    """Argument `name` as an array through which the caller's own memory can be written."""
    array, described = adopt_array(name, value)
    if described.kind == "jax":
        raise TypeError(f"{name} is written in place, and a JAX array cannot be; use CuPy or NumPy")
    if described.kind == "torch" and (value.is_conj() or value.is_neg()):
        raise ValueError(f"{name} is written in place, and a lazily conjugated view cannot be")
    if described.kind in ("numpy", "python") and not isinstance(value, np.ndarray):
        raise TypeError(
            f"{name} is written in place, so it must be a NumPy, CuPy or PyTorch array; "
            f"got {type(value).__name__}"
        )
    read_only = described.device == HOST and not array.flags.writeable
    if read_only or (not array.flags.c_contiguous and memory.region(array).repeats()):
        why = "read-only" if read_only else "a read-only view whose elements share memory"
        raise ValueError(f"{name} is written in place, but it is {why}; pass a writable array")
    return array, described


def leader(operands: Iterable[Operand]) -> Operand:
    """The operand that decides where a call runs and what kind of array comes back."""
    operands = list(operands)
    on_gpu = [operand for operand in operands if operand.device != HOST]
    for other in on_gpu[1:]:
        if other.device != on_gpu[0].device:
            raise ValueError(
                f"{on_gpu[0].name} is on {place(on_gpu[0].device)} but {other.name} is on "
                f"{place(other.device)}; copy them to one GPU"
            )
    return (on_gpu or operands)[0]


def place(device: int) -> str:
    """A device number in words."""
    return "the host" if device == HOST else f"GPU {device}"


def require_gpu(why: str) -> None:
    """Raise unless a GPU is usable, starting the message with `why` one is needed."""
    obstacle = backend("probe", True).obstacle()
    if obstacle is not None:
        raise RuntimeError(f"{why}, but gpukit cannot use one: {obstacle.reason}. {obstacle.fix}")
