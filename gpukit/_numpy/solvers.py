"""The linear algebra under interpolation, on the host."""

import contextlib

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csr_array

from gpukit._core.rbf import LocalFits
from gpukit._core.types import Array, Box
from gpukit._numpy.radial import RADIAL, Radius
from gpukit._numpy.threads import over_boxes

#: The matrix entries of the local fits that are solved together.
_BLOCK = 2**16


class Factors:
    """The LU factors of a symmetric float64 matrix, which they overwrite."""

    def __init__(self, matrix: Array) -> None:
        self._lu, self._pivots, info = lapack.dgetrf(matrix.T, overwrite_a=True)
        self.singular = info != 0

    def solve(self, sides: Array) -> Array:
        """The solution for each row of `sides`."""
        # SciPy shifts the pivots in place around the call, so threads must not share them.
        return lapack.dgetrs(self._lu, self._pivots.copy(), sides.T)[0].T


class Sparse:
    """A square matrix with equally many entries in each row."""

    def __init__(self, columns: Array, values: Array) -> None:
        starts = np.arange(len(columns) + 1) * columns.shape[1]
        self._matrix = csr_array((values.ravel(), columns.ravel(), starts), (len(columns),) * 2)

    def gram_product(self, vectors: Array) -> Array:
        """`Z.T @ Z @ v`, for each row `v`."""
        return (self._matrix.T @ (self._matrix @ vectors.T)).T


def fit_locally(fits: LocalFits) -> tuple[Array, Array]:
    """The coefficients `(columns, count, k + terms)` and misfits `(columns, count, k)`.

    Those of a singular system are not finite.
    """
    columns, count, k = fits.values.shape
    n, diagonal = k + len(fits.monomials), np.arange(k)
    coefficients, misfits = np.empty((columns, count, n)), np.empty((columns, count, k))

    def work(box: Box) -> None:
        (part,) = box
        squared = np.zeros((part.stop - part.start, k, k))
        for coordinates in fits.points[:, part]:
            difference = coordinates[:, :, None] - coordinates[:, None, :]
            squared += np.square(difference, out=difference)
        matrices, sides = np.zeros((len(squared), n, n)), np.zeros((len(squared), n, columns))
        matrices[:, :k, :k] = RADIAL[fits.kernel].value(Radius(squared))
        matrices[:, diagonal, diagonal] += fits.smoothing[part]
        matrices[:, k:, :k] = fits.monomials[:, part].swapaxes(0, 1)
        matrices[:, :k, k:] = matrices[:, k:, :k].mT
        sides[:, :k] = fits.values[:, part].transpose(1, 2, 0)
        solutions = _solve_each(matrices, sides)
        coefficients[:, part] = solutions.transpose(2, 0, 1)
        misfits[:, part] = (sides[:, :k] - matrices[:, :k] @ solutions).transpose(2, 0, 1)

    for _ in over_boxes(work, (count,), (max(_BLOCK // n**2, 1),)):
        pass
    return coefficients, misfits


def _solve_each(matrices: Array, sides: Array) -> Array:
    with contextlib.suppress(np.linalg.LinAlgError):
        return np.linalg.solve(matrices, sides)
    if len(matrices) == 1:
        return np.full_like(sides, np.nan)
    return np.concatenate(list(map(_solve_each, matrices[:, None], sides[:, None])))
