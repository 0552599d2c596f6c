"""The linear algebra under interpolation, on a GPU."""

import cupy
import numpy as np

from gpukit._core.boxes import ceil_div
from gpukit._core.rbf import LocalFits, PairsProblem, complete_system
from gpukit._core.types import Array
from gpukit._cuda import arrays, kernels
from gpukit._cuda.cusolver import Factors
from gpukit._cuda.rbf import struct_name
from gpukit._cuda.rbf_pairs import rbf_matrix

__all__ = ["Factors", "Sparse", "fit_locally"]

#: The bytes for the matrices that are solved at once, when they are too large for shared memory.
_SPILL_BYTES = 2**28
#: A system with more unknowns than this gets the whole GPU, through cuSOLVER.
_MOST_IN_A_BLOCK = 512


class Sparse:
    """A square matrix with equally many entries in each row. It keeps its transpose too."""

    def __init__(self, columns: Array, values: Array) -> None:
        size, width = columns.shape
        columns, values, bounds = columns.ravel(), values.ravel(), cupy.arange(size + 1)
        self._rows = bounds * width, columns, values
        order = columns.argsort()
        starts = cupy.searchsorted(columns[order], bounds.astype(np.int32))
        transposed = values[order]
        order //= width
        self._columns = starts, order.astype(np.int32), transposed

    def gram_product(self, vectors: Array) -> Array:
        """`Z.T @ Z @ v`, for each row `v`."""
        kernel = kernels.load("common/sparse.cu", "sparse_product", vectors.dtype)
        for matrix in (self._rows, self._columns):
            source, vectors = arrays.contiguous(vectors), arrays.empty(vectors.shape, vectors.dtype)
            arguments = (vectors, source, *vectors.shape[::-1], *matrix)
            kernel((ceil_div(vectors.size, 8),), (256,), arguments)
        return vectors


def fit_locally(fits: LocalFits) -> tuple[Array, Array]:
    """The coefficients `(columns, count, k + terms)` and misfits `(columns, count, k)`.

    Those of a singular system are not finite.
    """
    columns, count, k = fits.values.shape
    n = k + len(fits.monomials)
    results = [arrays.empty((columns, count, length), np.float64) for length in (n, k)]
    if n > _MOST_IN_A_BLOCK:
        for i in range(count):
            results[0][:, i], results[1][:, i] = _fit_one(fits, i)
        return results[0], results[1]
    size = 8 * n * ((n + columns) | 1)
    in_shared = size <= kernels.most_shared()
    blocks = min(count, 2**30 if in_shared else max(_SPILL_BYTES // size, 1))
    spill = None if in_shared else arrays.empty((blocks, size), np.uint8)
    held = [*map(arrays.contiguous, fits[1:]), *results]
    struct = kernels.by_value(
        [*(a.data.ptr for a in held), count, k, len(fits.points), n - k, columns]
    )
    kernel = kernels.load("rbf/local_fit.cu", "local_fit", struct_name(fits.kernel), in_shared)
    kernel((blocks,), (128,), (struct, spill), size * in_shared)
    return results[0], results[1]


def _fit_one(fits: LocalFits, i: int) -> tuple[Array, Array]:
    points, monomials = arrays.contiguous(fits.points[:, i].T), fits.monomials[:, i]
    k, n = len(points), len(points) + len(monomials)
    matrix, sides = cupy.zeros((n, n)), cupy.zeros((len(fits.values), n))
    rbf_matrix(PairsProblem(fits.kernel, matrix.dtype))(points, points, None, 1.0, matrix[:k, :k])
    complete_system(matrix, fits.smoothing[i], monomials)
    sides[:, :k] = fits.values[:, i]
    coefficients = Factors(matrix.copy()).solve(sides)
    return coefficients, sides[:, :k] - coefficients @ matrix[:, :k]
