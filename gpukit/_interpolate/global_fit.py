"""One interpolant through all the points."""

import functools
from dataclasses import dataclass

import numpy as np

from gpukit._core import progress
from gpukit._core.boxes import tracked_boxes
from gpukit._core.types import HOST, Array
from gpukit._interpolate import iterative
from gpukit._interpolate.model import IGNORED, LEAST_DEGREE, Model, Values
from gpukit._interpolate.polynomial import Frame
from gpukit._interpolate.preconditioner import Preconditioner
from gpukit._interpolate.system import PAIRS_AT_ONCE, Dense, System, dense_fits, require_dense_fits
from gpukit._ops.matmul import matmul
from gpukit._ops.rbf_pairs import rbf_sum, rbf_sum_grad

#: Past this many points, on the host and on a GPU, iterating is several times quicker than
#: factoring for the kernels, dimensions and column counts with which it converges quickly.
_HOST_DENSE, _GPU_DENSE = 12_000, 60_000
_QUICK_KERNELS, _QUICK_DIMS, _QUICK_COLUMNS = ("linear", "thin_plate_spline", "cubic"), 3, 8
#: Values that differ from a polynomial by less than this share of their norm are one, to rounding.
_ROUNDING = 16 * 2.0**-52
#: The numbers in one batch of targets, their monomials and their results.
_HOST_BATCH, _GPU_BATCH = 2**20, 2**26


@dataclass(frozen=True)
class Interpolant:
    """The coefficients of a global fit."""

    model: Model
    frame: Frame
    #: `(n, columns)` and `(columns, terms)`.
    weights: Array
    polynomial: Array

    def evaluate(self, x: Array, gradient: bool) -> Array:
        """Values `(targets, columns)` or gradients `(targets, dims, columns)`."""
        (count, dims), (columns, terms) = x.shape, self.polynomial.shape
        result = self.model.xp.empty((count, dims, columns) if gradient else (count, columns))
        numbers = _HOST_BATCH if self.model.device == HOST else _GPU_BATCH
        targets = min(numbers // (terms + dims * (1 + columns)), PAIRS_AT_ONCE // len(self.weights))
        batch = (max(targets, 1),)
        for rows in tracked_boxes((count,), batch):
            result[rows] = self._gradients(x[rows]) if gradient else self._values(x[rows])
            if count > batch[0]:
                self.model.backend("arrays").synchronize()
        return result

    def _values(self, x: Array) -> Array:
        model = self.model
        return rbf_sum(x, model.points, self.weights, model.kernel, model.epsilon) + self._trend(x)

    def _gradients(self, x: Array) -> Array:
        model, xp = self.model, self.model.xp
        result, ones = (
            xp.stack([self._trend(x, axis) for axis in range(x.shape[1])], axis=1),
            xp.ones(len(x)),
        )
        for c, weights in enumerate(progress.tracked(self.weights.T, self.weights.shape[1])):
            result[..., c] += rbf_sum_grad(
                ones, x, model.points, weights, model.kernel, model.epsilon, wrt="x"
            )
        return result

    def _trend(self, x: Array, axis: int | None = None) -> Array:
        monomials = self.frame.monomials(self.model.xp, x.T, self.model.powers, axis)
        with progress.part(0, 0):  # too little work to count
            return matmul(monomials, self.polynomial, transpose_x=True, transpose_y=True)


class GlobalSolver:
    """Fits any values at one model's points, keeping the factors or the preconditioner."""

    def __init__(self, model: Model, wanted: str, tol: float, method: str) -> None:
        self._model, self._wanted, self._tol = model, wanted, tol
        #: "dense" or "iterative".
        self.method = method

    @functools.cached_property
    def _system(self) -> System:
        return System(self._model)

    @functools.cached_property
    def _dense(self) -> Dense:
        require_dense_fits(self._model)
        return Dense(self._model, self._system.monomials)

    @functools.cached_property
    def _preconditioner(self) -> Preconditioner:
        return Preconditioner(self._system)

    @np.errstate(all="ignore")
    def fit(self, values: Values) -> tuple[Interpolant, float]:
        """The interpolant and its residual."""
        system, xp = self._system, self._model.xp
        # Scaling each column by a power of two keeps sums of squares in range, and is exact.
        largest = abs(values.columns).max(axis=1, keepdims=True)
        units = xp.exp2(xp.floor(xp.log2(xp.where(largest > 0, largest, 1.0))))
        data = values.columns / units
        varying = system.detrend(system.detrend(data))
        whole, scales = iterative.norms(xp, data), iterative.norms(xp, varying)
        scales = xp.where(scales > _ROUNDING * whole, scales, xp.where(whole > 0, whole, 1.0))
        weights, product = self._solve(varying, scales) if len(data) else (varying, varying)
        residual = iterative.relative_misfit(xp, system.detrend(varying - product), scales)
        polynomial = system.trend(data - product) * units
        return Interpolant(
            self._model, system.frame, xp.ascontiguousarray((weights * units).T), polynomial
        ), residual

    def _solve(self, values: Array, scales: Array) -> tuple[Array, Array]:
        """The weights, and the system's product with them."""
        if self.method == "iterative":
            try:
                with progress.part(0, 0.15):
                    preconditioner = self._preconditioner
                with progress.part(0.15, 1):
                    return iterative.conjugate_gradients(
                        self._system, preconditioner, values, scales, self._tol
                    )
            except np.linalg.LinAlgError:
                if self._wanted != "auto" or not dense_fits(self._model):
                    raise
        with progress.part(0, 0.9):
            weights = self._dense.weights(values)
        self.method = "dense"
        with progress.part(0.9, 1, counted=True):
            return weights, self._system.product(weights)


def choose_method(model: Model, wanted: str, columns: int) -> str:
    """The solver that `wanted` means for this problem, or an error if it cannot run."""
    least = LEAST_DEGREE.get(model.kernel, -1)
    definite = model.degree >= least and bool(
        ((model.smoothing >= 0) & (model.smoothing < IGNORED)).all()
    )
    if wanted == "iterative" and not definite:
        raise ValueError(
            f"solver='iterative' needs a `degree` of at least {least} for kernel '{model.kernel}', "
            "and no negative or infinite `smoothing`; otherwise use solver='dense'."
        )
    n, dims = model.points.shape
    quick = model.kernel in _QUICK_KERNELS and dims <= _QUICK_DIMS and columns <= _QUICK_COLUMNS
    large = n > (_HOST_DENSE if model.device == HOST else _GPU_DENSE)
    if wanted == "iterative" or (
        wanted == "auto" and definite and ((quick and large) or not dense_fits(model))
    ):
        return "iterative"
    require_dense_fits(model)
    return "dense"
