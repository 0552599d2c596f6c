"""What a fit is made of, checked: the points, their values and the options."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukit._core import dtypes
from gpukit._core.job import Operand, require_real
from gpukit._core.rbf import kernel_name, real_columns
from gpukit._core.types import HOST, Array, DType, Shape
from gpukit._interpolate.polynomial import monomial_powers
from gpukit._ops import limits, operands
from gpukit._ops.devices import asnumpy

SCALE_INVARIANT = ("linear", "thin_plate_spline", "cubic", "quintic")
#: The lowest degree with which each kernel's system is definite; -1 for the rest.
LEAST_DEGREE = {"linear": 0, "multiquadric": 0, "thin_plate_spline": 1, "cubic": 1, "quintic": 2}
#: An infinite smoothing, which takes a point out of the fit, is held as this.
IGNORED = 1e150


@dataclass(frozen=True)
class Model:
    """Everything but the values, on the device that does the work."""

    device: int
    #: `(n, dims)`.
    points: Array
    #: `(n,)`.
    smoothing: Array
    kernel: str
    #: A float, or a host array with one for each axis.
    epsilon: Any
    degree: int
    powers: np.ndarray
    neighbors: int | None
    #: The relative size of rounding errors in the points, which may have come as float32.
    resolution: float

    @property
    def advice(self) -> str:
        """What to do about a system that is too ill-conditioned."""
        if self.kernel in SCALE_INVARIANT:
            return (
                "The system is ill-conditioned, as it is when points nearly coincide: use a "
                "positive `smoothing`, the default `degree`, or a less smooth kernel."
            )
        return (
            "The system is ill-conditioned, as it is when a kernel is much wider than the spacing "
            "of the points: use a larger `epsilon`, a positive `smoothing`, or 'thin_plate_spline'."
        )

    def backend(self, module: str) -> Any:
        """A module of the backend for this device."""
        return operands.backend(module, self.device != HOST)

    @property
    def xp(self) -> Any:
        """NumPy or CuPy."""
        return self.backend("arrays").xp

    def scaled(self, differences: Array) -> Array:
        """Differences `(dims, ...)` times epsilon."""
        if np.ndim(self.epsilon) == 0:
            return differences * self.epsilon
        return differences * self.xp.asarray(self.epsilon).reshape(
            -1, *[1] * (differences.ndim - 1)
        )

    def in_metric(self, points: Array) -> Array:
        """Points `(n, dims)` in coordinates where the nearest are those nearest to the kernel."""
        return points if np.ndim(self.epsilon) == 0 else self.scaled((points - self.points[0]).T).T


@dataclass(frozen=True)
class Values:
    """The data as real columns `(columns, n)`, and the form that the caller gave it."""

    columns: Array
    shape: Shape
    dtype: DType


def to_device(device: int, array: Array, operand: Operand, dtype: DType) -> Array:
    """A private, contiguous copy of `array` on `device`, which is current."""
    arrays = operands.arrays_on(device)
    array = array if operand.device in (device, HOST) else asnumpy(array)
    return arrays.copy(arrays.convert(array, dtype), arrays.empty(array.shape, dtype))


def require_finite(xp: Any, name: str, rows: Array, largest: float = 1e150) -> None:
    """Refuse an array `(n, columns)` that holds a NaN, or a value whose square overflows."""
    good = (abs(rows) <= largest).all(axis=1)
    if not good.all():
        row = int(xp.flatnonzero(~good)[0])
        raise ValueError(
            f"`{name}` must be finite, but row {row} holds a NaN or a value beyond {largest:.2g}."
        )


def make_values(model: Model, d: Any) -> Values:
    """Check `d`, and copy it to the model's device."""
    array, operand = operands.adopt_array("d", d)
    if operand.shape[:1] != (len(model.points),):
        raise ValueError(f"Expected the first axis of `d` to have length {len(model.points)}.")
    dtype = dtypes.COMPLEX128 if operand.dtype in dtypes.COMPLEXES else dtypes.FLOAT64
    rows = real_columns(to_device(model.device, array, operand, dtype), dtypes.FLOAT64)
    require_finite(model.xp, "d", rows, float(np.finfo(float).max))
    return Values(model.xp.ascontiguousarray(rows.T), operand.shape[1:], dtype)


def make_model(
    device: int, y: Any, smoothing: Any, kernel: Any, epsilon: Any, degree: Any, neighbors: Any
) -> Model:
    """Check the arguments as SciPy does and further, and copy them to `device`."""
    array, points = operands.adopt_array("y", y)
    require_real(points)
    if len(points.shape) != 2:
        raise ValueError("`y` must be a 2-dimensional array.")
    n, dims = points.shape
    if not (n and dims):
        raise ValueError(
            f"At least 1 data point and 1 dimension are required; `y` has shape {points.shape}."
        )
    limits.POINTS.check(n, "`y`")
    limits.DIMENSIONS.check(dims, "`y`")
    weights, described = operands.adopt_array("smoothing", smoothing)
    require_real(described)
    if described.shape not in ((), (n,)):
        raise ValueError(f"Expected `smoothing` to be a scalar or have shape ({n},).")
    kernel = kernel_name(kernel, "`kernel`")
    epsilon, degree = _epsilon(epsilon, kernel, dims), _degree(degree, kernel)
    neighbors = None if neighbors is None else _neighbors(neighbors, n)
    terms = min(math.comb(min(degree, limits.POINTS.most) + dims, dims), 2**64)
    if terms > (neighbors or n):
        raise ValueError(
            f"At least {terms} data points are required when `degree` is {degree} and the number "
            f"of dimensions is {dims}."
        )
    limits.DEGREE.check(degree, "`degree`")
    limits.TERMS.check(terms, f"a polynomial of degree {degree} in {dims} dimensions")
    xp = operands.arrays_on(device).xp
    model = Model(
        device,
        to_device(device, array, points, dtypes.FLOAT64),
        xp.minimum(xp.full(n, IGNORED), to_device(device, weights, described, dtypes.FLOAT64)),
        kernel,
        epsilon,
        degree,
        monomial_powers(dims, degree),
        neighbors,
        2.0**-22 if points.dtype in dtypes.REALS[:3] else 2.0**-48,
    )
    require_finite(xp, "y", model.points)
    require_finite(xp, "smoothing", model.smoothing[:, None])
    return model


def require_distinct(model: Model) -> None:
    """Refuse two equal points that both have no smoothing, as they make the system singular."""
    xp = model.xp
    rows = xp.flatnonzero(model.smoothing == 0)
    if len(rows) < 2:
        return
    rows = rows[xp.lexsort(xp.ascontiguousarray(model.points[rows].T) + 0.0)]  # -0.0 + 0.0 is 0.0
    ordered = model.points[rows]
    repeats = xp.flatnonzero((ordered[1:] == ordered[:-1]).all(axis=1))
    if len(repeats):
        first = int(repeats[rows[repeats + 1].argmin()])
        a, b = sorted(asnumpy(rows[first : first + 2]).tolist())
        raise np.linalg.LinAlgError(
            f"Singular matrix: rows {a} and {b} of `y` are the same point ({len(repeats)} repeated "
            "in all). Average the values at repeated points, or pass a positive `smoothing`."
        )


def _number(name: str, value: Any) -> np.ndarray:
    array, operand = operands.adopt_array(name, value)
    require_real(operand)
    return asnumpy(array).astype(float)


def _epsilon(epsilon: Any, kernel: str, dims: int) -> Any:
    if epsilon is None and kernel not in SCALE_INVARIANT:
        raise ValueError(
            f"`epsilon` must be specified if `kernel` is not one of {SCALE_INVARIANT}."
        )
    value = _number("epsilon", 1.0 if epsilon is None else epsilon)
    if value.shape not in ((), (dims,)) or not np.isfinite(value).all():
        raise ValueError(
            f"`epsilon` must be one finite value or {dims}, one for each axis; got {epsilon!r}."
        )
    return value if value.ndim else float(value)


def _degree(degree: Any, kernel: str) -> int:
    least = LEAST_DEGREE.get(kernel, -1)
    if degree is None:
        return max(least, 0)
    value = _number("degree", degree)
    if value.ndim or not -2 < value < np.inf:
        raise ValueError(f"`degree` must be at least -1, and one finite number; got {degree!r}.")
    if -1 < int(value) < least:
        warnings.warn(
            f"`degree` should not be below {least} except -1 when `kernel` is '{kernel}': the fit "
            "may have no unique solution, and `smoothing` may not smooth.",
            UserWarning,
            stacklevel=4,
        )
    return int(value)


def _neighbors(neighbors: Any, n: int) -> int:
    value = _number("neighbors", neighbors)
    if value.ndim or not value >= 1:
        raise ValueError(f"`neighbors` must be None or a number of at least 1, got {neighbors!r}.")
    count = int(min(float(value), n))
    limits.NEIGHBORS.check(count, "`neighbors`")
    return count
