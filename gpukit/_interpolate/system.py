"""The linear system of a global fit, and its dense solver.

    (A + diag(smoothing)) weights + P polynomial = values,    P.T weights = 0

Vectors are rows here: `(columns, n)`.
"""

import numpy as np

from gpukit._core import dtypes, memory
from gpukit._core.boxes import boxes
from gpukit._core.rbf import PairsProblem, complete_system
from gpukit._core.types import Array
from gpukit._interpolate.model import Model
from gpukit._interpolate.polynomial import Frame, orthonormalize, rank_error
from gpukit._ops import operands
from gpukit._ops.devices import asnumpy
from gpukit._ops.matmul import matmul
from gpukit._ops.rbf_pairs import rbf_sum

#: A GPU is waited for after this many pairs, a fraction of a second, so that Ctrl-C is heard.
PAIRS_AT_ONCE = 2**37
#: The share of free memory that a dense matrix may take; the rest is for the solver's workspace.
_DENSE_SHARE = 0.8


class System:
    """The system's parts, less the matrix `A`, which is applied without being stored."""

    def __init__(self, model: Model) -> None:
        self.model, xp = model, model.xp
        self.frame = Frame.around(xp, xp.ascontiguousarray(model.points.T))
        self.monomials = self.frame.monomials(xp, model.points.T, model.powers)
        self._basis, rank = orthonormalize(xp, self.monomials, self.frame.noise(model.resolution))
        if rank < len(model.powers):
            raise rank_error(int(rank), len(model.powers), "the data point coordinates")

    def product(self, weights: Array) -> Array:
        """`(A + diag(smoothing)) weights`."""
        model, n = self.model, len(self.model.points)
        result, columns = weights * model.smoothing, model.xp.ascontiguousarray(weights.T)
        box = (max(PAIRS_AT_ONCE // n, 1),)
        for (rows,) in boxes((n,), box):
            sums = rbf_sum(model.points[rows], model.points, columns, model.kernel, model.epsilon)
            result[:, rows] += sums.T
            model.backend("arrays").synchronize()
        return result

    def detrend(self, vectors: Array) -> Array:
        """`vectors` less their least-squares polynomials."""
        return vectors - matmul(matmul(vectors, self._basis, transpose_y=True), self._basis)

    def trend(self, vectors: Array) -> Array:
        """The coefficients `(columns, terms)` of the least-squares polynomials."""
        triangle, sides = (
            asnumpy(matmul(self._basis, a, transpose_y=True)) for a in (self.monomials, vectors)
        )
        return self.model.xp.asarray(np.linalg.solve(triangle, sides).T)


def dense_bytes(model: Model) -> int:
    """The size of the dense matrix."""
    return 8 * (len(model.points) + len(model.powers)) ** 2


def dense_fits(model: Model) -> bool:
    """Whether there is memory for a dense fit."""
    return dense_bytes(model) <= _DENSE_SHARE * model.backend("arrays").free_memory()


def require_dense_fits(model: Model) -> None:
    """Refuse a dense fit for which there is no memory."""
    if not dense_fits(model):
        free = memory.format_bytes(model.backend("arrays").free_memory())
        needed, where = memory.format_bytes(dense_bytes(model)), operands.place(model.device)
        raise MemoryError(
            f"A dense fit of {len(model.points):,} points needs {needed} and some workspace, but "
            f"{where} has {free} free. Use "
            "solver='iterative' (best with thin_plate_spline, linear or cubic), or neighbors=50."
        )


class Dense:
    """The whole matrix, assembled by one kernel and factored in place."""

    def __init__(self, model: Model, monomials: Array) -> None:
        self._xp, n = model.xp, len(model.points)
        self._size = size = n + len(monomials)
        arrays = model.backend("arrays")
        matrix = arrays.empty((size, size), dtypes.FLOAT64)
        fill = model.backend("rbf_pairs").rbf_matrix(PairsProblem(model.kernel, dtypes.FLOAT64))
        epsilon = model.xp.asarray(model.epsilon) if np.ndim(model.epsilon) else model.epsilon
        fill(model.points, model.points, None, epsilon, matrix[:n, :n])
        complete_system(matrix, model.smoothing, monomials)
        self._factors = model.backend("solvers").Factors(matrix)
        if self._factors.singular:
            raise np.linalg.LinAlgError(f"Singular matrix. {model.advice}")

    def weights(self, values: Array) -> Array:
        """The weights that fit `values`."""
        sides = self._xp.zeros((len(values), self._size))
        sides[:, : values.shape[1]] = values
        return self._factors.solve(sides)[:, : values.shape[1]]
