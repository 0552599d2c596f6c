"""The polynomial part of an interpolant.

Coordinates come first here: points are `(dims, ..., k)` and monomials `(terms, ..., k)`, where the
middle axes count separate sets of `k` points.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from gpukit._core.types import Array

#: Coordinates may have been rounded more coarsely than their dtype shows: printed, or recentred.
_EARLIER_ROUNDING = 1e-8


def monomial_powers(dims: int, degree: int) -> np.ndarray:
    """The exponents `(terms, dims)` of every monomial up to `degree`, in SciPy's order."""
    factors = (
        axes
        for d in range(degree + 1)
        for axes in itertools.combinations_with_replacement(range(dims), d)
    )
    return np.array(
        [np.bincount(np.array(axes, int), minlength=dims) for axes in factors], int
    ).reshape(-1, dims)


class Frame(NamedTuple):
    """The shift and scale that take a set of points into the cube from -1 to 1."""

    shift: Array
    scale: Array

    @classmethod
    def around(cls, xp: Any, points: Array) -> "Frame":
        """The frame of each set."""
        low, high = points.min(axis=-1, keepdims=True), points.max(axis=-1, keepdims=True)
        return cls((high + low) / 2, xp.where(high > low, (high - low) / 2, 1.0))

    def monomials(
        self, xp: Any, points: Array, powers: np.ndarray, axis: int | None = None
    ) -> Array:
        """Every monomial at `points`, or its derivative along `axis`."""
        inside = (points - self.shift) / self.scale
        values = xp.ones((len(powers), *points.shape[1:]))
        for value, exponents in zip(values, map(np.copy, powers), strict=True):
            if axis is not None:
                value *= int(exponents[axis]) / self.scale[axis]
                exponents[axis] -= 1
            for factor in np.flatnonzero(exponents).tolist():
                for _ in range(exponents[factor]):
                    value *= inside[factor]
        return values

    def noise(self, resolution: float) -> Array:
        """How far within the frame rounding may have moved points, for each set."""
        own = resolution * (1 + abs(self.shift) / self.scale).max(axis=0)[..., 0]
        return own + _EARLIER_ROUNDING


def orthonormalize(xp: Any, monomials: Array, noise: Array) -> tuple[Array, Array]:
    """An orthonormal basis of each set's monomials, and their rank above the points' noise."""
    basis, rank = monomials.copy(), xp.zeros(monomials.shape[1:-1], int)
    least = noise * monomials.shape[-1] ** 0.5
    for term, vector in enumerate(basis):
        for _ in range(2 if term else 0):  # a second pass removes what rounding left
            vector -= (basis[:term] * (basis[:term] * vector).sum(axis=-1, keepdims=True)).sum(
                axis=0
            )
        length = xp.sqrt((vector * vector).sum(axis=-1))
        independent = length > (least if term else 0)
        vector /= xp.where(independent, length, np.inf)[..., None]
        rank += independent
    return basis, rank


def rank_error(rank: int, terms: int, points: str, advice: str = "") -> np.linalg.LinAlgError:
    """The error for `points` that do not determine the polynomial."""
    return np.linalg.LinAlgError(
        f"Singular matrix. The matrix of monomials evaluated at {points} does not have full column "
        f"rank ({rank}/{terms}): the geometry is degenerate, as when points lie on one line or "
        f"plane. {advice}Lower `degree` (with a kernel that allows it), or drop a redundant "
        "coordinate."
    )
