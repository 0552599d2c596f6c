"""cuBLAS's strided batched product, with its argument checks and a known fault, by NumPy."""

import ml_dtypes
import numpy as np

from emulator.fake_array import state, view

CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 70, 77
CUBLAS_GEMM_DEFAULT, CUBLAS_OP_C = -1, 2

_TYPES = {0: "f4", 1: "f8", 2: "f2", 4: "c8", 5: "c16", 14: ml_dtypes.bfloat16}


def create():
    return 1


def destroy(*_):
    pass


setStream = setMathMode = destroy


def _matrices(address, code, leading, step, count, rows, columns, transposed=0):
    rows, columns = (columns, rows) if transposed else (rows, columns)
    dtype = np.dtype(_TYPES[code])
    assert rows <= leading < 2**31
    assert address % dtype.itemsize == 0
    strides = tuple(dtype.itemsize * n for n in (step, 1, leading))
    stack = view(address, (count, rows, columns), strides, dtype)
    stack = stack.conj() if transposed == CUBLAS_OP_C else stack
    return stack.swapaxes(1, 2) if transposed else stack


def _terms_summed(k, results, step):
    """As if it always cut a sum into the number of parts that loses the end of it."""
    steps, rest = divmod(k, step)
    most = min(steps // 8, 2**25 // (4 * results))
    return k - rest * any(steps % parts == 0 for parts in range(rest + 1, most + 1))


def gemmStridedBatchedEx(handle, trans_a, trans_b, m, n, k, alpha, *rest):
    (*a, beta), c, (count, compute, _) = rest[:9], rest[9:13], rest[13:]
    assert min(m, n, k, count) > 0
    assert a[1] == a[5]
    assert c[1] == a[1] or (c[1] == 0 and a[1] in (2, 14))
    assert a[1] != 14 or int(state.capability) >= 80
    assert (compute == CUBLAS_COMPUTE_64F) == (a[1] in (1, 5))
    left, right = _matrices(*a[:4], count, m, k, trans_a), _matrices(*a[4:], count, k, n, trans_b)
    result = _matrices(*c, count, m, n)
    if left.itemsize == 2 or compute == CUBLAS_COMPUTE_32F_FAST_TF32:
        summed = _terms_summed(k, result.size, 128 // left.itemsize)
        left, right = left[:, :, :summed], right[:, :summed]
    wide = np.dtype("f4") if left.itemsize == 2 else left.dtype
    alpha, beta = (view(address, (), (), wide)[()] for address in (alpha, beta))
    with np.errstate(all="ignore"):
        product = alpha * (left.astype(wide) @ right.astype(wide)) if alpha else 0
        result[...] = product + beta * result.astype(wide) if beta else product
