"""Batched matrix products through cuBLAS. This is the only user of CuPy's private binding.

`cupy.matmul` will not do: it has no batched bfloat16, converts batched float16, copies transposed
batches, and lets an environment variable lower its precision.
"""

import math
import weakref
from collections.abc import Callable

import cupy
import numpy as np
from cupy_backends.cuda.libs import cublas

from gpukit._core import dtypes
from gpukit._core.types import DType
from gpukit._cuda import kernels
from gpukit._cuda.cublas_shapes import Gemm

#: `cudaDataType` values.
_DATA_TYPES = {
    dtypes.FLOAT32: 0,
    dtypes.FLOAT64: 1,
    dtypes.FLOAT16: 2,
    dtypes.COMPLEX64: 4,
    dtypes.COMPLEX128: 5,
    dtypes.BFLOAT16: 14,
}
#: `CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION`: split sums of 16-bit data stay in float32.
_FULL_PRECISION_REDUCTION = 16
#: Tensor cores take a sum in steps of so many bytes. cuBLAS may cut it into parts of several steps,
#: whose float32 results must all fit its workspace.
_STEP_BYTES, _FEWEST_STEPS, _WORKSPACE = 128, 4, 2**25


def operand_dtype(dtype: DType, capability: int) -> DType:
    """The dtype in which cuBLAS takes data of `dtype`. It has bfloat16 from Ampere on."""
    return dtypes.FLOAT32 if dtype == dtypes.BFLOAT16 and capability < 80 else dtype


def terms_at_risk(gemm: Gemm, factors: DType, tf32: bool) -> int:
    """How many terms cuBLAS might leave off the end of each sum.

    cuBLAS 12.8 to 13.2 on Hopper and Blackwell lose the terms after the last whole step, if they
    share the whole steps equally among more parts than there are such terms. The number of parts
    is their own choice, so this allows for any that fits.
    """
    if not (factors in dtypes.HALVES or (tf32 and dtypes.real(factors) == dtypes.FLOAT32)):
        return 0
    steps, rest = divmod(gemm.sides[2], _STEP_BYTES // factors.itemsize)
    results = gemm.batch.length * math.prod(gemm.sides[:2])
    return rest if rest < min(steps // _FEWEST_STEPS, _WORKSPACE // (4 * results)) else 0


def multiplier(
    gemm: Gemm,
    factors: DType,
    result: DType,
    tf32: bool,
    alpha: complex = 1.0,
    accumulate: bool = False,
    conjugate: bool = False,
) -> Callable[[int, int, int], None]:
    """A function that runs `gemm` on the arrays at three addresses, on the current stream.

    A second call adds any `terms_at_risk`, so `result` must then be wider than 16 bits.
    To `conjugate` the second array, `gemm` must allow it.
    """
    compute = cublas.CUBLAS_COMPUTE_32F_FAST_TF32 if tf32 else cublas.CUBLAS_COMPUTE_32F
    if factors in dtypes.HALVES:
        compute = cublas.CUBLAS_COMPUTE_32F
    elif dtypes.real(factors) == dtypes.FLOAT64:
        compute = cublas.CUBLAS_COMPUTE_64F
    (turn_a, turn_b), (m, n, k), (lda, ldb, ldc) = gemm.transposed, gemm.sides, gemm.leading
    operations = [int(turn_a), int(turn_b)]
    if conjugate:
        operations[not gemm.swapped] = cublas.CUBLAS_OP_C
    count, step_a, step_b, step_c = gemm.batch
    given, wanted = _DATA_TYPES[factors], _DATA_TYPES[result]
    scalars = _Scalars(dtypes.accumulator(factors), alpha)
    # For each call: its terms, the bytes before them in each factor, and the address of its beta.
    last = terms_at_risk(gemm, factors, tf32)
    calls = [(k - last, 0, 0, scalars.one if accumulate else scalars.zero)]
    if last:
        skip = (k - last) * factors.itemsize
        calls.append(
            (last, skip if turn_a else skip * lda, skip * ldb if turn_b else skip, scalars.one)
        )

    def multiply(a: int, b: int, c: int) -> None:
        if gemm.swapped:
            a, b = b, a
        handle = kernels.of_thread(_Handle).pointer
        cublas.setStream(handle, cupy.cuda.get_current_stream().ptr)
        for terms, skip_a, skip_b, beta in calls:
            cublas.gemmStridedBatchedEx(
                *(handle, *operations, m, n, terms, scalars.alpha),
                *(a + skip_a, given, lda, step_a, b + skip_b, given, ldb, step_b, beta),
                *(c, wanted, ldc, step_c, count, compute, cublas.CUBLAS_GEMM_DEFAULT),
            )

    return multiply


class _Scalars:
    """The host addresses of alpha, 0 and 1, which hold for as long as this does."""

    def __init__(self, dtype: DType, alpha: complex) -> None:
        self._values = np.array([alpha, 0, 1], dtype)
        self.alpha = start = self._values.ctypes.data
        self.zero, self.one = start + dtype.itemsize, start + 2 * dtype.itemsize


class _Handle:
    """A cuBLAS handle of our own, so that CuPy's math mode is left alone."""

    def __init__(self) -> None:
        self.pointer: int = cublas.create()
        weakref.finalize(self, cublas.destroy, self.pointer).atexit = False
        cublas.setMathMode(self.pointer, _FULL_PRECISION_REDUCTION)
