"""The "fft" strategy: correlating patches by Fourier transforms, for NumPy or CuPy arrays."""

import functools
from typing import Any

from gpukit._core import dtypes
from gpukit._core.conv import Axis, ConvProblem
from gpukit._core.patches import patch_box
from gpukit._core.strategy import DEFAULT_WORKSPACE
from gpukit._core.types import Array, Shape


@functools.lru_cache(maxsize=256)
def fast_length(n: int) -> int:
    """The first length from `n` on with no prime factor above 5, or above 7 once."""
    odd = [3**i * 5**j * 7**k for i in range(6) for j in range(4) for k in range(2)]
    return min(factor << (-(-n // factor) - 1).bit_length() for factor in odd)


def plan(problem: ConvProblem) -> tuple[Shape, int]:
    """The box of `patch_box`, and the bytes that its patches, spectra and products take."""
    p, itemsize = problem, dtypes.accumulator(problem.dtype).itemsize

    def side(axis: Axis, outputs: int) -> int:
        return fast_length(axis.extended - (axis.outputs - outputs) * axis.stride) + 2

    def cost(box: Shape) -> int:
        images, groups, rows, columns = box
        planes = groups * (4 * images * (p.channels + p.kernels) + 3 * p.channels * p.kernels)
        return planes * side(p.rows, rows) * side(p.columns, columns) * itemsize

    limit = p.preferences.workspace_limit
    if limit is None:  # patches smaller than the filter would be nearly all halo
        limit = max(
            DEFAULT_WORKSPACE,
            cost((1, 1, min(p.rows.taps, p.rows.outputs), min(p.columns.taps, p.columns.outputs))),
        )
    box = patch_box(p, cost, limit)
    return box, cost(box)


class Fourier:
    """A `Method`. `fft` is `scipy.fft` or `cupy.fft`."""

    def __init__(self, problem: ConvProblem, xp: Any, fft: Any) -> None:
        self._xp, self._axes = xp, (problem.rows, problem.columns)
        is_complex = problem.dtype in dtypes.COMPLEXES
        self._fft, self._inverse = (fft.fft2, fft.ifft2) if is_complex else (fft.rfft2, fft.irfft2)
        #: Where a correlation's outputs begin within a convolution with the reversed filter.
        self._halo = [(axis.taps - 1) * axis.dilation for axis in self._axes]
        self._strides, self._dilations = (
            [getattr(a, key) for a in self._axes] for key in ("stride", "dilation")
        )

    def forward(self, patch: Array, bank: Array) -> Array:
        size = tuple(map(fast_length, patch.shape[3:]))
        filters = self._spectrum(
            bank.transpose(0, 4, 1, 2, 3)[..., ::-1, ::-1], self._dilations, size
        )
        spectra = self._fft(patch, size)
        product = self._sum(
            spectra[:, :, c, None] * filters[:, :, c] for c in range(patch.shape[2])
        )
        outputs = map(slice, self._halo, patch.shape[3:], self._strides)
        return self._inverse(product, size)[(..., *outputs)]

    def input_gradient(self, dy: Array, bank: Array, patch_size: Shape) -> Array:
        size = tuple(map(fast_length, patch_size))
        filters = self._spectrum(bank.transpose(0, 1, 4, 2, 3), self._dilations, size)
        spectra = self._spectrum(dy, self._strides, size)
        product = self._sum(spectra[:, :, k, None] * filters[:, :, k] for k in range(dy.shape[2]))
        return self._inverse(product, size)[(..., *map(slice, patch_size))]

    def weight_gradient(self, dy: Array, patch: Array) -> Array:
        size = tuple(map(fast_length, patch.shape[3:]))
        outputs, spectra = (
            self._spectrum(dy[..., ::-1, ::-1], self._strides, size),
            self._fft(patch, size),
        )
        product = self._sum(
            x[:, :, None] * y[:, None] for x, y in zip(spectra, outputs, strict=True)
        )
        firsts = [n - 1 - halo for n, halo in zip(patch.shape[3:], self._halo, strict=True)]
        taps = map(slice, firsts, patch.shape[3:], self._dilations)
        return self._inverse(product, size)[(..., *taps)].transpose(0, 1, 3, 4, 2)

    def _spectrum(self, planes: Array, steps: list[int], size: Shape) -> Array:
        """The transform of planes whose elements lie `steps` apart."""
        spread = self._xp.zeros((*planes.shape[:-2], *size), planes.dtype)
        places = (
            slice(0, (n - 1) * step + 1, step)
            for n, step in zip(planes.shape[-2:], steps, strict=True)
        )
        spread[(..., *places)] = planes
        return self._fft(spread)

    @staticmethod
    def _sum(terms: Any) -> Array:
        total = next(terms)
        for term in terms:
            total += term
        return total
