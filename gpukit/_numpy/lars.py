"""A LARS step in NumPy, a block at a time so that no temporary is the size of a tensor."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpukit._core import dtypes, progress
from gpukit._core.boxes import boxes, largest_box
from gpukit._core.lars import LarsProblem, Settings, Tensor
from gpukit._core.types import Array

_BLOCK = 2**15


class _Norm(NamedTuple):
    """The number `value * 2**exponent`, which may be too large for a float."""

    value: np.float64
    exponent: int


def lars(problem: LarsProblem) -> Callable[..., Array]:
    """The runner, `(tensors, grads, addresses of the grads, settings) -> applied`."""
    return _step


@np.errstate(all="ignore")
def _step(tensors: Sequence[Tensor], grads: Sequence[Array], _: Array, settings: Settings) -> Array:
    count, rescale = len(tensors), settings.rescale_grad
    grad_norms = [_norm(grad) for grad in grads]
    if settings.skip_nonfinite and not all(
        np.isfinite(norm.value * rescale) for norm in grad_norms
    ):
        return np.array(False)
    rates, decays, adapts = (
        np.broadcast_to(value, count)
        for value in (settings.learning_rate, settings.weight_decay, settings.adapt)
    )
    for i in progress.tracked(range(count), count):
        param, velocity, master = tensors[i]
        weights, rate = param if master is None else master, rates[i]
        grad_norm = abs(rescale) * grad_norms[i].value
        if adapts[i] and grad_norm > 0 and (norm := _norm(weights)).value > 0:
            # Dividing through by |p| leaves only ratios, which are finite even if norms are not.
            ratio = np.ldexp(grad_norm / norm.value, grad_norms[i].exponent - norm.exponent)
            floor = np.ldexp(settings.epsilon / norm.value, -norm.exponent)
            rate = rate * (settings.lars_coeff / (ratio + decays[i] + floor))
        wide = np.float64 if 8 in (grads[i].itemsize, param.itemsize) else np.float32
        # The rate itself may not fit a float32, so it is applied as two factors.
        half = math.frexp(rate)[1] // 2
        small_rate, boost = wide(np.ldexp(rate, -half)), wide(np.ldexp(1.0, half))
        for p, w, v, g in _blocks(param, weights, velocity, grads[i]):
            held = w.astype(dtypes.native(v.dtype))
            pull = wide(rescale) * g.astype(wide) + wide(decays[i]) * held
            v[...] = wide(settings.momentum) * v + small_rate * pull * boost
            w[...] = held - v
            if master is not None:
                p[...] = w
    return np.array(True)


def _norm(array: Array) -> _Norm:
    def scaled(exponent: int) -> np.float64:
        total = np.float64(0)
        for (block,) in _blocks(array):
            flat = block.astype(np.float64, order="C").ravel()
            flat = np.ldexp(flat, -exponent) if exponent else flat
            total += flat @ flat
        return np.sqrt(total)

    plain = scaled(0)
    if array.itemsize < 8 or 2.0**-400 < plain < 2.0**400:
        return _Norm(plain, 0)
    exponent = -600 if plain < 1 else 600
    return _Norm(scaled(exponent), exponent)


def _blocks(*arrays: Array) -> Iterator[Sequence[Array]]:
    shape = arrays[0].shape
    if arrays[0].size <= _BLOCK:
        yield arrays
        return
    for box in boxes(shape, largest_box(shape, math.prod, _BLOCK)):
        yield [array[box] for array in arrays]
