"""The names of the radial kernels, and the records of problems over pairs of points."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from gpukit._core import checks
from gpukit._core.types import Array, DType

KERNELS = (
    "linear",
    "thin_plate_spline",
    "cubic",
    "quintic",
    "multiquadric",
    "inverse_multiquadric",
    "inverse_quadratic",
    "gaussian",
    "matern12",
    "matern32",
    "matern52",
)


def kernel_name(value: Any, argument: str = "kernel") -> str:
    """One of `KERNELS`, in whatever case it was given."""
    return checks.choice(argument, value.lower() if isinstance(value, str) else value, KERNELS)


@dataclass(frozen=True)
class PairsProblem:
    """`rbf_matrix` or `rbf_sum`, or the gradients in `wrt`.

    Points reach a backend in `dtype`, which is float32 or float64, and so do weights and a sum's
    `dout` unless they are complex. Complex columns are summed as twice as many real ones.
    """

    kernel: str
    dtype: DType
    wrt: tuple[str, ...] = ()


def real_columns(array: Array, dtype: DType) -> Array:
    """A contiguous real or complex array `(n, ...)` as a real view `(n, columns)`."""
    columns = array.size // len(array) if len(array) else 0
    return (
        array.reshape(-1)
        .view(dtype)
        .reshape(len(array), columns * array.itemsize // dtype.itemsize)
    )


def gradient_from_moments(name: str, moments: Array, epsilon: Array) -> Array:
    """A gradient from the sums of slopes times differences, which are squared for "epsilon"."""
    if name != "epsilon":
        return moments * (epsilon * epsilon)
    return (moments.sum(0) if getattr(epsilon, "ndim", 0) else moments.sum()) * epsilon


class LocalFits(NamedTuple):
    """Many interpolation problems of `k` points each, as contiguous float64 arrays."""

    kernel: str
    #: `(dims, count, k)`, already scaled by epsilon.
    points: Array
    #: `(terms, count, k)`.
    monomials: Array
    #: `(count, k)`.
    smoothing: Array
    #: `(columns, count, k)`.
    values: Array


def complete_system(matrix: Array, smoothing: Array, monomials: Array) -> None:
    """Fill in a fit's contiguous matrix, of which only the kernel's values are there yet."""
    size, n = len(matrix), len(matrix) - len(monomials)
    matrix.reshape(-1)[: n * size : size + 1] += smoothing
    matrix[n:, :n], matrix[:n, n:], matrix[n:, n:] = monomials, monomials.T, 0
