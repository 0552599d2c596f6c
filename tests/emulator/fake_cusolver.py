"""The functions of cuSOLVER that gpukit calls, by LAPACK. They take ctypes' values."""

import numpy as np
from scipy.linalg import lapack

from emulator.fake_array import view


def _succeed(*_):
    return 0


cusolverDnCreate = cusolverDnDestroy = cusolverDnSetStream = _succeed
cusolverDnCreateParams = cusolverDnDestroyParams = cusolverDnSetAdvOptions = _succeed
cusolverDnXgetrf_bufferSize = _succeed


def _matrix(address, rows, columns, leading):
    return view(address.value, (rows.value, columns.value), (8, 8 * leading.value), np.dtype("f8"))


def _vector(address, length, dtype):
    return view(address.value, (length,), None, np.dtype(dtype))


def cusolverDnXgetrf(handle, params, m, n, a_type, a, lda, pivots, *rest):
    matrix = _matrix(a, m, n, lda)
    matrix[...], _vector(pivots, n.value, "i8")[...], _vector(rest[-1], 1, "i4")[0] = lapack.dgetrf(
        matrix
    )
    return 0


def cusolverDnXgetrs(handle, params, trans, n, count, a_type, a, lda, pivots, b_type, b, ldb, info):
    sides = _matrix(b, n, count, ldb)
    sides[...] = lapack.dgetrs(_matrix(a, n, n, lda), _vector(pivots, n.value, "i8"), sides, trans)[
        0
    ]
    return 0
