"""Radial kernels over pairs of points on a GPU."""

from collections.abc import Callable
from typing import NamedTuple

from gpukit._core import dtypes
from gpukit._core.boxes import boxes, ceil_div, lengths
from gpukit._core.rbf import PairsProblem, gradient_from_moments, real_columns
from gpukit._core.types import Array, DType
from gpukit._cuda import arrays, contraction, kernels, reduce
from gpukit._cuda.rbf import struct_name
from gpukit._cuda.rbf_shapes import NARROW_DIMS, centres_per_block, narrow_shape

_POWERS_OF_ONE_PLUS = ("Multiquadric", "InverseMultiquadric", "InverseQuadratic")
#: The pairs, and the most centres, in one block of the gradients that have no fused kernel.
_MOMENT_PAIRS, _MOMENT_CENTRES = 2**22, 2**12


class _Pairs(NamedTuple):
    """Contiguous targets and centres, with epsilon as a float or a contiguous array."""

    kernel: str
    x: Array
    y: Array
    epsilon: Array

    @property
    def per_axis(self) -> bool:
        return type(self.epsilon) is not float and self.epsilon.ndim == 1

    def scaling(self, power: int) -> str:
        """The `Scaling` of cuda_src/rbf/narrow.cu. Shifting needs an epsilon of moderate size."""
        moderate = type(self.epsilon) is float and 2**-20 < abs(self.epsilon) < 2**20
        if moderate and not power and self.kernel in _POWERS_OF_ONE_PLUS:
            return "SHIFTED"
        return "BY_AXIS" if self.per_axis else "UNIFORM"

    def struct(self) -> kernels.Struct:
        """The kernels' `Pairs`."""
        x, y, epsilon = self.x, self.y, self.epsilon
        scale = (epsilon, 0) if type(epsilon) is float else (0.0, epsilon.data.ptr)
        return kernels.by_value([x.data.ptr, y.data.ptr, len(x), *y.shape, *scale])

    def swapped(self) -> "_Pairs":
        return self._replace(x=self.y, y=self.x)


def rbf_matrix(problem: PairsProblem) -> Callable[..., None]:
    """The runner, `(x, y, None, epsilon, out)`. The rows of `out` may have any stride."""
    return lambda x, y, _, epsilon, out: _fill(_pairs(problem, x, y, epsilon), out, slope=False)


def rbf_sum(problem: PairsProblem) -> Callable[..., None]:
    """The runner, `(x, y, weights, epsilon, out)`."""

    def run(x: Array, y: Array, weights: Array, epsilon: Array, out: Array) -> None:
        dtype = problem.dtype
        _sum(_pairs(problem, x, y, epsilon), _columns(weights, dtype), real_columns(out, dtype))

    return run


def rbf_pairs_grad(problem: PairsProblem) -> Callable[..., None]:
    """The runner, `(dout, x, y, weights, epsilon, *gradients)`; `rbf_matrix` has no weights."""
    dtype = problem.dtype

    def gradient(name: str, pairs: _Pairs, dout: Array, weights: Array, like: Array) -> Array:
        if name == "weights":
            result = arrays.empty(like.shape, like.dtype)
            _sum(pairs.swapped(), _columns(dout, dtype), real_columns(result, dtype))
            return result
        factors = [dout] if weights is None else [_columns(a, dtype) for a in (dout, weights)]
        if name == "y":
            pairs, factors = pairs.swapped(), [dout.T] if weights is None else factors[::-1]
        moments = _moments(pairs, factors, 2 if name == "epsilon" else 1)
        return gradient_from_moments(name, moments, pairs.epsilon)

    def run(
        dout: Array, x: Array, y: Array, weights: Array, epsilon: Array, *gradients: Array
    ) -> None:
        pairs, named = _pairs(problem, x, y, epsilon), zip(problem.wrt, gradients, strict=True)
        # Nothing is written until everything that could run out of memory is done.
        results = [gradient(name, pairs, dout, weights, like) for name, like in named]
        for result, target in zip(results, gradients, strict=True):
            arrays.copy(result, target)

    return run


def _pairs(problem: PairsProblem, x: Array, y: Array, epsilon: Array) -> _Pairs:
    epsilon = epsilon if type(epsilon) is float else arrays.contiguous(epsilon)
    return _Pairs(struct_name(problem.kernel), arrays.contiguous(x), arrays.contiguous(y), epsilon)


def _columns(array: Array, dtype: DType) -> Array:
    return real_columns(arrays.contiguous(array), dtype)


def _fill(pairs: _Pairs, out: Array, slope: bool) -> None:
    kernel = kernels.load(
        "rbf/wide.cu", "pair_matrix", pairs.kernel, out.dtype, pairs.per_axis, slope
    )
    (m, n), stride = out.shape, out.strides[0] // out.itemsize
    span = centres_per_block(n, ceil_div(m, 128), fewest=512)
    kernel((ceil_div(m, 128) * ceil_div(n, span),), (256,), (out, stride, span, pairs.struct()))


def _sum(pairs: _Pairs, weights: Array, out: Array, dout: Array = None, power: int = 0) -> None:
    """A kernel sum or, in few dimensions and with `dout`, a moment."""
    (m, dims), (n, columns), dtype = pairs.x.shape, weights.shape, out.dtype
    if 0 in (out.size, weights.size):
        arrays.clear(out)
        return
    if 0 < dims <= NARROW_DIMS:
        chunk, held = narrow_shape(dims, columns, m, dtype.itemsize, power > 0)
        parameters = (pairs.kernel, dtype, dims, chunk, held, pairs.scaling(power), power)
        kernel = kernels.load("rbf/narrow.cu", "narrow_sum", *parameters)
        targets, threads, last = 32 * held, 128, [dout]
    else:
        kernel = kernels.load("rbf/wide.cu", "wide_sum", pairs.kernel, dtype, pairs.per_axis)
        chunk, targets, threads, last = 16, 128, 256, []
    chunks = ceil_div(columns, chunk)
    blocks = ceil_div(m, targets) * chunks
    span = centres_per_block(n, blocks)
    splits = ceil_div(n, span)
    parts = splits * (chunks if power else 1)
    sums = out if parts == 1 else arrays.empty((parts, *out.shape), dtype)
    struct = kernels.by_value([weights.data.ptr, columns, span])
    kernel((blocks, splits), (threads,), (sums, pairs.struct(), struct, *last))
    if parts > 1:
        reduce.sum_axes(sums, (0,), out, reduce.new_scratch(sums, (0,)))


def _moments(pairs: _Pairs, factors: list[Array], power: int) -> Array:
    """`factors` weigh the pairs: as one matrix, or as a row for each target and each centre."""
    (m, dims), n, dtype = pairs.x.shape, len(pairs.y), pairs.x.dtype
    if len(factors) == 2 and dims <= NARROW_DIMS:
        moments = arrays.empty((m, dims), dtype)
        _sum(pairs, factors[1], moments, factors[0], power)
        return moments
    totals = arrays.clear(arrays.empty((m, dims), dtypes.FLOAT64))
    if not (totals.size and n and factors[0].size):
        return totals
    kernel = kernels.load("rbf/moments.cu", "moments", dtype, power)
    width = min(n, _MOMENT_CENTRES)
    for i, j in boxes((m, n), (_MOMENT_PAIRS // width, width)):
        block = pairs._replace(x=pairs.x[i], y=pairs.y[j])
        slopes, weights = (arrays.empty(lengths((i, j)), dtype) for _ in range(2))
        _fill(block, slopes, slope=True)
        if len(factors) == 1:
            arrays.copy(factors[0][i, j], weights)
        else:
            views = factors[0][i, None], factors[1][None, j], weights[..., None]
            for step in contraction.prepare(*views, 1.0, False, contraction.ROOM):
                step()
        warps = len(slopes) * ceil_div(dims, 4)
        kernel((ceil_div(warps, 8),), (256,), (totals[i], block.struct(), slopes, weights))
    return totals
