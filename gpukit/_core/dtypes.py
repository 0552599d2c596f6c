"""The supported dtypes and how they promote."""

from collections.abc import Iterable

import ml_dtypes
import numpy as np

from gpukit._core.types import DType

FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)

HALVES = (FLOAT16, BFLOAT16)
REALS = (*HALVES, FLOAT32, FLOAT64)
COMPLEXES = (COMPLEX64, COMPLEX128)
FLOATING = (*REALS, *COMPLEXES)


def native(dtype: DType) -> DType:
    """`dtype` in this machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def checked(name: str, dtype: DType) -> DType:
    """The native form of the dtype of argument `name`, if gpukit can compute with it."""
    if dtype.kind in "biu" or native(dtype) in FLOATING:
        return native(dtype)
    what = {"U": "strings", "S": "strings", "T": "strings", "O": "Python objects"}
    raise TypeError(
        f"{name} holds {what.get(dtype.kind, 'an unsupported type')} (dtype {dtype}); expected "
        "bool, integers, float16, bfloat16, float32, float64, complex64 or complex128"
    )


def promote(strong: Iterable[DType], weak: Iterable[DType] = ()) -> DType:
    """The floating dtype of a result, by NumPy 2's rules; `weak` are those of Python scalars."""
    arrays = set(strong)
    scalars = [dtype.type(0).item() for dtype in weak]
    # NumPy does not know bfloat16, which promotes as float16 does, except with float16 itself.
    known = [FLOAT16 if dtype == BFLOAT16 else dtype for dtype in arrays]
    result = np.result_type(*known, *scalars)
    if result == FLOAT16 and BFLOAT16 in arrays:
        return FLOAT32 if FLOAT16 in arrays else BFLOAT16
    return result if result in FLOATING else FLOAT64


def accumulator(dtype: DType) -> DType:
    """The dtype in which arithmetic on `dtype` is done."""
    return FLOAT32 if dtype in HALVES else dtype


def real(dtype: DType) -> DType:
    """The dtype of the real part."""
    return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}.get(dtype, dtype)


def words(dtype: DType) -> int:
    """The 32-bit registers that a sum of `dtype` takes."""
    return accumulator(dtype).itemsize // 4
