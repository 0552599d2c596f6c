"""The eleven radial kernels: phi(r), and its slope phi'(r) / r."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukit._core.types import Array


class Radius:
    """Scaled distances in float64, made from their squares or from themselves."""

    def __init__(self, squared: Array, length: Array = None) -> None:
        self.squared = squared
        if length is not None:
            self.length = length

    @functools.cached_property
    def length(self) -> Array:
        """The distances."""
        return np.sqrt(self.squared)


Formula = Callable[[Radius], Array]


class RadialKernel(NamedTuple):
    """One kernel's formulas. The slope at distance 0 is for the caller to replace."""

    value: Formula
    slope: Formula


def _log_squared(r: Radius) -> Array:
    # The smallest normal number keeps the logarithm finite, and so the value 0, at r = 0.
    return np.log(r.squared + 2.0**-1022)


def _decaying(nu2: int, polynomial: Callable[[Array], Array]) -> Formula:
    def formula(r: Radius) -> Array:
        a = np.minimum(math.sqrt(nu2) * r.length, 2000)  # so that infinity gives 0, not NaN
        root = np.exp(-a / 2)  # so that nothing is subnormal before the product is
        return polynomial(a) * root * root

    return formula


RADIAL = {
    "linear": RadialKernel(lambda r: -r.length, lambda r: -1 / r.length),
    "thin_plate_spline": RadialKernel(
        lambda r: _log_squared(r) * r.squared * 0.5, lambda r: _log_squared(r) + 1
    ),
    "cubic": RadialKernel(lambda r: r.squared * r.length, lambda r: 3 * r.length),
    "quintic": RadialKernel(
        lambda r: -r.squared * r.squared * r.length, lambda r: -5 * r.squared * r.length
    ),
    "multiquadric": RadialKernel(
        lambda r: -np.sqrt(1 + r.squared), lambda r: -1 / np.sqrt(1 + r.squared)
    ),
    "inverse_multiquadric": RadialKernel(
        lambda r: 1 / np.sqrt(1 + r.squared), lambda r: -((1 + r.squared) ** -1.5)
    ),
    "inverse_quadratic": RadialKernel(
        lambda r: 1 / (1 + r.squared), lambda r: -2 / (1 + r.squared) ** 2
    ),
    "gaussian": RadialKernel(lambda r: np.exp(-r.squared), lambda r: -2 * np.exp(-r.squared)),
    "matern12": RadialKernel(lambda r: np.exp(-r.length), lambda r: -np.exp(-r.length) / r.length),
    "matern32": RadialKernel(_decaying(3, lambda a: 1 + a), _decaying(3, lambda a: -3)),
    "matern52": RadialKernel(
        _decaying(5, lambda a: 1 + a + a * a / 3), _decaying(5, lambda a: -5 / 3 * (1 + a))
    ),
}
